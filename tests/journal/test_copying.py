"""`surefoot journal copy` moves all of a journal, and at no moment can both copies pay."""

import asyncio
import os
import signal

import pytest

from surefoot import configure, runs, tool
from surefoot.cli import main
from surefoot.errors import JournalError, RunPaused
from surefoot.journal.db.postgres import Postgres
from surefoot.journal.upkeep import copying
from surefoot.worker import Worker
from tests.formats import test_format_2 as samples
from tests.formats.make_samples import restore
from tests.journal.helpers import Child, command, eventually, posix
from tests.journal.shop import clerk, pay, payments
from tests.support.servers import query

pytestmark = posix


@pytest.fixture(params=["to sqlite", "to postgres"])
def new(request, tmp_path):
    if request.param == "to sqlite":
        return str(tmp_path / "new" / "journal.db")
    return request.getfixturevalue("postgres").schema()


def careful():
    return clerk(tools=[tool(pay, requires_approval=True)])


def pause(run_id):
    with pytest.raises(RunPaused):
        careful().run_sync("Pay kim@example.org \0 \uffff.", run_id=run_id)


async def finish(run_id):
    await samples.approve(run_id)
    return (await careful().resume(run_id)).content


async def test_a_journal_goes_on_where_it_was_copied_to_and_not_where_it_was(either, new):
    restore((samples.FOLDER / "journal.sql").read_text(encoding="utf-8"), either)
    configure(encryption_key=samples.KEY)
    shop = samples.Shop()
    await clerk().run("Pay \0 \uffff.", run_id="odd")
    await runs.release((await runs.hold(tool="refund")).id)

    async def readings():
        listed = await runs.list(limit=99)
        whole = [await runs.get(run.id) for run in listed]
        return whole, await runs.conversation("album"), await runs.cost(), await runs.audit()

    before, head = await readings(), await runs.verify_audit()
    configure(encryption_key=None)  # Copying needs none.
    code, said = command("journal", "copy", either, new)
    assert code == 0 and said.startswith("Copied "), said
    configure(encryption_key=samples.KEY)

    assert await readings() == before
    submission = Worker([shop.desk]).submit(shop.desk, "pay", labels=samples.ACME)
    for attempt in (shop.run("refund it"), samples.approve("handoff"), submission):
        with pytest.raises(JournalError, match="has been copied"):
            await attempt

    configure(db=new)
    assert await readings() == before and await runs.verify_audit(head) == head
    assert "limit" in (await shop.run("refund it again")).content
    await samples.approve("handoff")
    await shop.desk.resume("handoff")
    assert shop.acts == ["write off"] and await runs.verify_audit(head) != head
    assert command("journal", "copy", either, new)[0] == 0 and (await runs.get("handoff")).status == "done"


@pytest.mark.parametrize("step", ["_fill", "_compare", "move", "finish"])
def test_a_copy_that_is_killed_loses_nothing_and_can_be_made_again(db, postgres, monkeypatch, step):
    def copy_until_killed():
        def then_die(*arguments):
            real(*arguments)
            os.kill(os.getpid(), signal.SIGKILL)

        real = getattr(copying._Copy, step)
        setattr(copying._Copy, step, then_die)
        main(["journal", "copy", str(db), new])

    new = postgres.schema()
    pause("first")
    pause("second")
    with pytest.raises(EOFError):
        Child(copy_until_killed).result()
    if step != "finish":
        assert asyncio.run(finish("first")) == "paid"
    with monkeypatch.context() as patch:
        patch.setenv("SUREFOOT_DB", new)
        if step != "_fill":
            assert "copy that was not finished" in command("runs", "list")[1]

    assert command("journal", "copy", str(db), new)[0] == 0
    configure(db=new)
    for run in asyncio.run(runs.list(status="paused")):
        assert asyncio.run(finish(run.id)) == "paid"
    assert sorted(payments()) == ["first", "second"]


def test_a_copy_that_differs_is_not_taken_into_use(db, postgres, monkeypatch):
    def lossy(self, connection, table, columns, rows):
        rows = [tuple(round(value) if isinstance(value, float) else value for value in row) for row in rows]
        insert_all(self, connection, table, columns, rows)

    insert_all = Postgres.insert_all
    monkeypatch.setattr(Postgres, "insert_all", lossy)
    pause("r")
    code, said = command("journal", "copy", str(db), postgres.schema())
    assert code == 1 and "differs from the original" in said and asyncio.run(finish("r")) == "paid"


def test_what_would_lose_or_double_something_is_refused(db, new, tmp_path):
    def refusal(*paths):
        code, said = command("journal", "copy", *map(str, paths))
        assert code != 0
        return said

    def pay_slowly():
        agent = clerk()
        agent.on("tool_call")(lambda event: entered.touch() or (eventually(go_on.exists) and None))
        return agent.run_sync("Pay.", run_id="busy").content

    entered, go_on = tmp_path / "entered", tmp_path / "go-on"
    assert "no journal at" in refusal(db, new) and not db.exists()
    busy = Child(pay_slowly)
    eventually(entered.exists)
    assert "under way, and would lose their results: busy" in refusal(db, new)
    go_on.touch()
    assert busy.result() == "paid"
    assert "holds a journal already" in refusal(db, db) and "must each be" in refusal(db, ":memory:")

    def wait_at_the_new_one():
        configure(db=new)
        asyncio.run(runs.list())
        go_on.unlink()
        signal.pause()

    early = Child(wait_at_the_new_one)
    eventually(lambda: not go_on.exists())
    assert "Stop it first" in refusal(db, new)
    early.kill()
    if "://" in new:  # Also those that earlier tests have left, on other schemas.
        query(new, "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name ~ 'surefoot'")
    assert command("journal", "copy", str(db), new)[0] == 0  # An empty journal is no obstacle.
    assert "another database already" in refusal(db, tmp_path / "third.db")
