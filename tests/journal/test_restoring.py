"""A journal that comes back from a backup repeats no side effect that was made after that."""

import asyncio
import shutil
from pathlib import Path

import pytest

from surefoot import Happened, Limit, NotHappened, runs, tool
from surefoot.errors import JournalError, RunPaused
from surefoot.worker import Worker
from tests.journal.helpers import Child, command, posix
from tests.journal.shop import clerk, payments
from tests.support.backups import back_up, put_back
from tests.support.scripts import calls, script

pytestmark = posix


class Shop:
    """An agent that pays for two orders, one after the other."""

    def __init__(self, **options):
        self.paid = []
        self.limit = Limit(1, per="order")

        def pay(order: int) -> str:
            self.paid.append(order)
            return f"paid {order}"

        model = script(calls(("pay", {"order": 1})), calls(("pay", {"order": 2})))
        self.agent = clerk(llm=model, tools=[tool(pay, limits=[self.limit], **options)])

    async def question(self, run_id="r"):
        with pytest.raises(RunPaused) as paused:
            await self.agent.resume(run_id)
        (item,) = paused.value.pending
        return item


async def work_on(agent, run_id="r"):
    """Have a worker take a submitted run as far as it goes, and give its last event."""
    async with Worker([agent]):
        return [event async for event in runs.follow(run_id)][-1]


async def release_the_hold():
    (hold,) = await runs.holds()
    assert "restored from a backup" in hold.reason and hold.tool is None
    await runs.release(hold.id)


async def restore(journal, backup):
    put_back(journal, backup)
    code, said = command("journal", "restored", "--by", "lee")
    assert code == 0 and f"surefoot release {(await runs.holds())[0].id}" in said


@pytest.mark.parametrize("options", [{}, {"idempotent": True}])
async def test_a_queued_run_that_has_paid_since_the_backup_pays_nothing_again(either, options):
    shop = Shop(**options)
    await Worker([shop.agent]).submit(shop.agent, "Pay.", run_id="r")
    backup = back_up(either)
    assert (await work_on(shop.agent)).type == "result"
    await restore(either, backup)

    assert (await work_on(shop.agent)).pending[0].kind == "held"
    await release_the_hold()
    for order in (1, 2):
        item = await shop.question()
        assert (item.kind, item.arguments) == ("unknown_outcome", {"order": order}) and "backup" in item.reason
        assert (await shop.question()).id == item.id
        await runs.resolve("r", item.id, f"paid {order}")
    assert (await shop.agent.resume("r")).content == "paid 1 | paid 2" and shop.paid == [1, 2]
    assert [await shop.limit.used(order=order) for order in (1, 2)] == [1, 1]


async def test_a_call_that_had_not_been_made_runs_once_and_a_checked_run_is_not_asked(either):
    shop = Shop()
    await Worker([shop.agent]).submit(shop.agent, "Pay.", run_id="r")
    await restore(either, back_up(either))
    await release_the_hold()
    await runs.resolve("r", (await work_on(shop.agent)).pending[0].id, rerun=True)
    item = await shop.question()
    assert shop.paid == [1] and item.arguments == {"order": 2}
    await runs.resolve("r", item.id, rerun=True)
    assert (await shop.agent.resume("r")).content == "paid 1 | paid 2" and await shop.limit.used(order=1) == 1

    await Worker([clerk()]).submit(clerk(), "Pay.", run_id="checked")
    await restore(either, back_up(either))
    await release_the_hold()
    assert command("journal", "restored", "--checked", "nobody")[0] == 2
    assert command("journal", "restored", "--checked", "checked")[0] == 0
    assert (await work_on(clerk(), "checked")).result.content == "paid" == (await clerk().run("A new run.")).content


async def test_a_decision_to_rerun_from_before_the_backup_is_not_acted_on_twice(either):
    def pay() -> str:
        attempts.append(1)
        if len(attempts) == 1:
            raise TimeoutError
        return "paid"

    attempts = []
    agent = clerk(tools=[pay])
    with pytest.raises(RunPaused) as paused:
        await agent.run("Pay.", run_id="r")
    await runs.resolve("r", paused.value.pending[0].id, rerun=True)
    backup = back_up(either)
    await agent.resume("r")
    await restore(either, backup)
    await release_the_hold()
    with pytest.raises(RunPaused, match="pay"):
        await agent.resume("r")
    assert len(attempts) == 2


async def test_a_look_up_settles_it_unless_its_key_may_be_another(either):
    def look_up(ctx, arguments):
        return Happened("found") if arguments["order"] in found else NotHappened()

    found = set()
    shop = Shop(reconcile=look_up, reconcile_after=0, requires_approval=lambda arguments: arguments["order"] == 1)
    with pytest.raises(RunPaused) as paused:
        await shop.agent.run("Pay.", run_id="r")
    await runs.approve("r", paused.value.pending[0].id)
    await restore(either, back_up(either))
    await release_the_hold()

    item = await shop.question()  # The backup knows the first call, and so its key.
    assert shop.paid == [1] and item.next_try_at is None and "another key" in item.tried[-1][1]
    found.add(2)
    assert (await shop.agent.resume("r")).content == "paid 1 | found" and shop.paid == [1]


@pytest.mark.parametrize("way", ["copied over", "renamed", "after a new one was made"])
def test_an_older_sqlite_file_is_noticed_without_being_told(db, tmp_path, way):
    def in_a_process(work):
        return Child(lambda: asyncio.run(work())).result()

    async def submit():
        await Worker([clerk()]).submit(clerk(), "Pay.", run_id="r")

    async def work_off():
        return await work_on(clerk())

    async def release_and_ask():
        await release_the_hold()
        with pytest.raises(RunPaused) as paused:
            await clerk().resume("r")
        return paused.value.pending[0].kind

    in_a_process(submit)
    backup = back_up(str(db))
    assert in_a_process(work_off).type == "result"
    for path in tmp_path.glob("journal.db*"):
        if path != db or way != "copied over":
            path.unlink()
    if way == "after a new one was made":
        assert in_a_process(runs.holds) == []
        for path in tmp_path.glob("journal.db-*"):
            path.unlink()
    (Path.replace if way == "renamed" else shutil.copyfile)(backup, db)

    assert in_a_process(work_off).pending[0].kind == "held"
    assert in_a_process(release_and_ask) == "unknown_outcome"
    assert in_a_process(runs.holds) == [] and payments() == ["r"]


async def test_so_is_a_restore_under_a_process_that_has_the_journal_open(db):
    await runs.list()
    backup = back_up(str(db))
    await clerk().run("Pay.", run_id="first")
    put_back(str(db), backup)
    with pytest.raises(JournalError, match="replaced by an older one"):
        await clerk().run("Pay.", run_id="first")
    with pytest.raises(RunPaused) as paused:
        await clerk().run("Pay.", run_id="second")
    assert paused.value.pending[0].kind == "held" and payments() == ["first"]


def test_there_has_to_be_a_journal(either):
    code, said = command("journal", "restored")
    assert code == 2 and "There is no journal" in said
