"""Commits that have to wait, and entries that depend on a check."""

import asyncio
import collections
import json
import os
import sqlite3
import threading
import time
from contextlib import closing, suppress
from decimal import Decimal

import pytest

from surefoot import runs
from surefoot.errors import JournalError, RunPaused
from surefoot.guardrails import PIIGuard
from surefoot.journal import open_journal
from surefoot.journal.log.table import entries_after
from surefoot.journal.money.counters import Claim, Counter, Holder
from surefoot.journal.writing.writer import Writer
from surefoot.journal.writing.writes import Condition
from tests.journal.helpers import Child, eventually, gaps, posix, sql, status_elsewhere
from tests.journal.shop import clerk, payments
from tests.support.scripts import script


@posix
@pytest.mark.parametrize("event", ["tool_call", "tool_return"])
@pytest.mark.parametrize("ending", ["asyncio.run", "cancelled twice", "loop closed"])
def test_a_run_resumes_after_its_loop_ended_while_a_commit_waited_for_the_lock(db, event, ending):
    async def main():
        agent, locked = clerk(), asyncio.Event()

        @agent.on(event)
        def lock(_):
            other.execute("BEGIN IMMEDIATE")
            locked.set()

        tasks.append(asyncio.create_task(agent.run("Pay.", run_id="r")))
        await locked.wait()
        await asyncio.sleep(0.02)
        if ending == "cancelled twice":
            tasks[0].cancel()
            await asyncio.sleep(0.01)
        unlock.start()

    tasks = []
    with closing(sqlite3.connect(db, isolation_level=None, check_same_thread=False)) as other:
        unlock = threading.Timer(0.05, other.rollback)
        if ending == "loop closed":
            with closing(asyncio.new_event_loop()) as loop:
                loop.run_until_complete(main())
        else:
            asyncio.run(main())
        unlock.join()
    asyncio.run(runs.list())
    eventually(lambda: status_elsewhere("r") != "running")
    if ending == "loop closed":
        with suppress(Exception):
            tasks[0].get_coro().close()
    assert not gaps()
    assert "paid" in asyncio.run(resolved_resume("r")).content and payments() == ["r"]


async def resolved_resume(run_id):
    for item in (await runs.get(run_id)).pending:
        await runs.resolve(run_id, item.id, **({"result": "paid"} if payments() else {"rerun": True}))
    try:
        return await clerk().resume(run_id)
    except RunPaused:
        return await resolved_resume(run_id)


@pytest.fixture
def syncs(monkeypatch):
    """Each sync to disk is listed, takes 20 ms, and then does what `syncs.then` says."""

    class Syncs(list):
        then = staticmethod(lambda: None)

    def sync(file):
        made.append(threading.current_thread())
        time.sleep(0.02)
        made.then()

    made = Syncs()
    monkeypatch.setattr(os, "fdatasync", sync, raising=False)
    return made


async def test_a_slow_sync_is_shared_and_waited_for_but_not_on_the_loop(syncs):
    syncs.then = (disk := threading.Event()).wait
    paying = asyncio.gather(*(clerk().run("Pay.") for _ in range(20)))
    try:
        while not syncs:
            await asyncio.sleep(0.01)
        await clerk(llm=script("Hello.")).run("Just talk.")
        assert payments() == []
    finally:
        disk.set()
    await paying
    await clerk().run("Pay.")
    assert len(payments()) == 21 and len(syncs) <= 3 and threading.current_thread() not in syncs


async def test_a_side_effect_does_not_start_if_its_sync_fails(syncs):
    def fail():
        raise OSError(5, "Input/output error")

    syncs.then = fail
    with pytest.raises(JournalError, match="Input/output error"):
        await clerk().run("Pay.", run_id="r")
    assert payments() == []
    del syncs.then
    assert "paid" in (await clerk().resume("r")).content and payments() == ["r"]


async def test_the_log_does_not_grow_without_end(db, monkeypatch):
    monkeypatch.setattr("surefoot.journal.db.sqlite._CHECKPOINT_ROWS", 50)
    for _ in range(30):
        await clerk().run("Pay.")
    assert db.with_name("journal.db-wal").stat().st_size < 1_000_000


def take(writer, name, most):
    """Queue an entry that is written if a counter has room for one more."""
    claim = Claim(Counter(name, "limit", name, "calls", "{}", None), Decimal(1), Decimal(most))
    holder = Holder(writer.row.id, "1", writer.row.owner)
    condition = Condition(lambda counts: counts.reserve(holder, [claim]), [name])
    writer.append({"type": name}, condition=condition)
    return condition


def stored_types():
    rows = sql("SELECT data FROM entries ORDER BY run_id, seq")
    return [json.loads(line)["type"] for (data,) in rows for line in data.split("\n")]


@posix
def test_an_entry_and_what_its_check_did_are_committed_together_or_not_at_all(either):
    async def book(name):
        writer = Writer.create(await open_journal(), name, "clerk")
        try:
            seat = take(writer, "seats", 25)
            take(writer, "tries", 100)
            await writer.flush()
            return seat.met
        finally:
            writer.release()

    async def crowd(prefix):
        return sum(await asyncio.gather(*(book(f"{prefix}{n}") for n in range(20))))

    asyncio.run(runs.list())
    children = [Child(lambda prefix: asyncio.run(crowd(prefix)), prefix) for prefix in "ab"]
    assert sum(child.result() for child in children) == 25
    assert sql("SELECT id, used FROM counters ORDER BY id") == [("seats", "25"), ("tries", "40")]
    assert collections.Counter(stored_types()) == {"seats": 25, "tries": 40}


async def test_a_check_is_not_repeated_when_a_commit_that_was_made_is_sent_again(either):
    def unanswered(work):
        monkeypatch.undo()
        commit(work)
        raise JournalError("No answer")

    journal = await open_journal()
    commit, writer = journal.db.commit, Writer.create(journal, "r", "clerk")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(journal.db, "commit", unanswered)
        seat = take(writer, "seats", 25)
        for _ in range(2):
            writer.append({"type": "more"})
            with pytest.raises(JournalError):
                await writer.flush()
    writer.release()
    assert seat.met and sql("SELECT used FROM counters") == [("1",)]
    assert stored_types() == ["seats", "more", "more"]


async def test_entries_that_share_a_row_are_each_read_once_from_any_place(either):
    journal = await open_journal()
    writer = Writer.create(journal, "r", "clerk")
    for names in ("ab", "c", "def"):
        for name in names:
            writer.append({"type": name, "text": "two\nlines"})
        writer.append({"type": "refused"}, condition=Condition(lambda counts: False))
        await writer.flush()
    writer.release()
    found = await journal.db.read(lambda db: list(entries_after(db, "r", (0, 0))))
    assert [entry["type"] for _, _, entry in found] == list("abcdef") and len(sql("SELECT 1 FROM entries")) == 3
    for index, (epoch, seq, _) in enumerate(found, 1):
        place = (epoch, seq)
        assert await journal.db.read(lambda db, place=place: list(entries_after(db, "r", place))) == found[index:]


async def test_a_run_whose_heartbeat_comes_before_its_task_has_been_guarded_is_listed_with_both(monkeypatch):
    def slow_detector(text):
        eventually(lambda: sql("SELECT 1 FROM runs"))
        return []

    monkeypatch.setattr("surefoot.journal.writing.commits.HEARTBEAT", 0.02)
    await clerk(guardrails=[PIIGuard(detectors=[slow_detector])]).run("Pay.", conversation_id="c")
    assert [(run.task, run.conversation_id) for run in await runs.list()] == [("Pay.", "c")]
