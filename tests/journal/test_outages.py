"""What a tool returned while the journal was unavailable is stored when it is back."""

import asyncio
import resource
import signal
import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest

from surefoot import Limit, runs, tool
from surefoot.errors import JournalError
from surefoot.journal import open_journal
from surefoot.worker import Worker
from tests.journal.helpers import Child, eventually, gaps, posix, sql
from tests.journal.shop import clerk
from tests.support.servers import PostgresServer

pytestmark = posix


class Outage:
    """An agent whose tool begins an outage of the journal just before it returns."""

    def __init__(self, begin, end):
        self.paid = 0
        self.end = end
        self.limit = Limit(5)

        async def pay() -> str:
            self.paid += 1
            begin()
            return "Paid to kim@example.org"

        self.agent = clerk(tools=[tool(pay, limits=[self.limit])])

    async def assert_paid_once(self, result):
        assert (result.content, self.paid, await self.limit.used()) == ("Paid to kim@example.org", 1, 1)
        assert (await runs.get("r")).decisions == [] and not gaps()


def limit_file_size(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@contextmanager
def outage_of(kind, db, monkeypatch):
    if kind == "locked":
        with closing(sqlite3.connect(db, isolation_level=None, timeout=30)) as other:
            yield Outage(lambda: other.execute("BEGIN IMMEDIATE"), other.rollback)
    elif kind == "full":
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        yield Outage(lambda: limit_file_size(1), lambda: limit_file_size(resource.RLIM_INFINITY))
    else:
        with PostgresServer(for_tests=True) as server:
            monkeypatch.setenv("SUREFOOT_DB", server.url())
            yield Outage(server.stop, server.start)


async def until(condition):
    await asyncio.to_thread(eventually, condition)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("surefoot.journal.db.sqlite.LOCK_TIMEOUT", 0.05)
    monkeypatch.setattr("surefoot.journal.db.postgres.PATIENCE", 0.3)


@pytest.mark.parametrize("kind", ["locked", "full"])
def test_a_run_that_holds_a_result_waits_longer_than_others(kind, db, monkeypatch, caplog):
    async def main():
        with outage_of(kind, db, monkeypatch) as outage:
            run = asyncio.create_task(outage.agent.run("Pay.", run_id="r"))
            await until(lambda: "waits to store a result" in caplog.text)
            outage.end()
            await outage.assert_paid_once(await run)

    monkeypatch.setattr("surefoot.journal.db.sqlite.SQLite.patience_with_result", 60)
    Child(lambda: asyncio.run(main())).result()


@pytest.mark.parametrize("kind", ["locked", "full", "stopped"])
def test_a_result_is_stored_even_after_its_run_has_given_up(kind, db, monkeypatch):
    async def main():
        with outage_of(kind, db, monkeypatch) as outage:
            with pytest.raises(JournalError):
                await outage.agent.run("Pay.", run_id="r")
            outage.end()
            await until(lambda: sql("SELECT 1 FROM entries WHERE data LIKE '%Paid to%'"))  # Nobody has asked for it.
            await outage.assert_paid_once(await outage.agent.resume("r"))

    Child(lambda: asyncio.run(main())).result()


def test_a_workers_run_goes_on_after_a_long_outage_and_nobody_is_asked(db, monkeypatch):
    async def main():
        journal = await open_journal()
        with outage_of("locked", db, monkeypatch) as outage:
            async with Worker([outage.agent]) as worker:
                handle = await worker.submit(outage.agent, "Pay.", run_id="r")
                await until(lambda: journal.db.backlog.has("r"))
                outage.end()
                await outage.assert_paid_once(await handle.result())

    Child(lambda: asyncio.run(main())).result()


def test_so_is_what_a_cancelled_function_goes_on_to_return(db):
    def pay() -> str:
        entered.set()
        go_on.wait()
        return "Paid."

    async def main():
        journal = await open_journal()
        agent = clerk(tools=[pay])
        run = asyncio.create_task(agent.run("Pay.", run_id="r"))
        await until(entered.is_set)
        run.cancel()
        await asyncio.wait([run])
        assert len((await runs.get("r")).pending) == 1
        with closing(sqlite3.connect(db, isolation_level=None, timeout=30)) as other:
            other.execute("BEGIN IMMEDIATE")
            go_on.set()
            await until(lambda: journal.db.backlog.has("r"))
        assert (await runs.get("r")).pending == [] and (await agent.resume("r")).content == "Paid."

    entered, go_on = threading.Event(), threading.Event()
    Child(lambda: asyncio.run(main())).result()
