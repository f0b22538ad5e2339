"""An owner that ends its run just after someone has read the run's row has not crashed."""

import asyncio
import threading

import pytest

from surefoot import Agent, Budget, Limit, ModelRetry, ModelSettings, runs, tool
from surefoot.journal import open_journal, owner
from tests.support.provider import Provider
from tests.support.scripts import calls, script


class Overtaken:
    """Has a run end between one snapshot of the journal and whatever its reader does with that."""

    def __init__(self, monkeypatch):
        self.has_begun = threading.Event()
        self.may_end = threading.Event()
        self.task = None
        self._monkeypatch = monkeypatch

    def block(self):
        self.has_begun.set()
        self.may_end.wait(60)

    async def start(self, work):
        self.task = asyncio.create_task(work)
        await asyncio.to_thread(self.has_begun.wait, 60)

    async def after_next_read_that_shows_it(self):
        database = (await open_journal()).db
        read = database.read
        (name,) = owner.active

        async def overtaken(work):
            found = await read(work)
            if name in repr(found) and not self.task.done():
                self.may_end.set()
                await asyncio.wait([self.task])
            return found

        self._monkeypatch.setattr(database, "read", overtaken)


@pytest.fixture
def race(either, monkeypatch):
    monkeypatch.setattr(owner, "active", set())
    made = Overtaken(monkeypatch)
    yield made
    made.may_end.set()


def clerk(work, **options):
    def pay() -> str:
        work()
        return "paid"

    return Agent("clerk", llm=script(calls(("pay", {}))), tools=[tool(pay, **options)], memory=False)


async def test_its_reservation_is_not_taken_for_spent(race):
    with Provider(lambda request: race.block() or "Done.") as provider:
        settings = ModelSettings(max_tokens=400)
        agent = Agent("desk", llm=provider.model(), budgets=[Budget(0.015)], settings=settings, memory=False)
        await race.start(agent.run("First."))
        await race.after_next_read_that_shows_it()
        assert (await agent.run("Second.")).content == "Done."


async def test_a_count_that_it_gave_back_is_not_taken_for_used(race):

    def decline():
        race.block()
        raise ModelRetry("Declined.")

    await race.start(clerk(decline, limits=[Limit(1)]).run("Pay."))
    await race.after_next_read_that_shows_it()
    assert (await clerk(lambda: None, limits=[Limit(1)]).run("Pay.")).content == "paid"


async def status_of_one():
    return (await runs.get("r")).status


async def status_in_list():
    return (await runs.list())[0].status


async def status_when_followed():
    return "done" if [event.type async for event in runs.follow("r")][-1] == "result" else "unfinished"


@pytest.mark.parametrize("status", [status_of_one, status_in_list, status_when_followed])
async def test_its_run_is_not_shown_as_crashed(race, status):
    await race.start(clerk(race.block).run("Pay.", run_id="r"))
    await race.after_next_read_that_shows_it()
    assert await status() == "done"
