"""Bringing a journal of release 057ab00 up to date, when that is cut off, raced, or done under an old process."""

import asyncio
import json
import multiprocessing
import os
import signal
import sqlite3
import time

import psycopg
import pytest

from surefoot import runs
from surefoot.journal.migrations.schema import MIGRATIONS
from tests.formats.make_samples import going_on, reading
from tests.journal.helpers import Child, load_release_journal, posix, sql
from tests.support import ROOT

pytestmark = posix
EXPECTED = json.loads((ROOT / "tests/formats/format-1/expected.json").read_text(encoding="utf-8"))
TABLES = ("surefoot", "runs", "entries", "pending", "conversations", "vault")


def contents():
    return [sorted(sql(f"SELECT * FROM {table}"), key=str) for table in TABLES]


def open_the_journal():
    return len(asyncio.run(runs.list(limit=999)))


def assert_whole(tmp_path):
    async def check():
        for run_id, expected in EXPECTED.items():
            if expected["stored"]["status"] in ("done", "paused"):
                assert await reading(run_id) == expected["stored"]
        paused = [name for name, run in EXPECTED.items() if run["stored"]["status"] == "paused" and "going_on" in run]
        for run_id in paused[:2]:
            assert await going_on(run_id, tmp_path) == EXPECTED[run_id]["going_on"]

    asyncio.run(check())


def test_a_migration_that_is_killed_halfway_changes_nothing(either, tmp_path):
    def die(db):
        db.execute("SELECT 1").fetchall()  # The server has had all the statements before this one.
        os.kill(os.getpid(), signal.SIGKILL)

    def spill(db):
        if isinstance(db, sqlite3.Connection):
            db.execute("PRAGMA cache_size = 1")  # As in a large journal, pages are written before the commit.

    def migrate_until(step):
        MIGRATIONS[1][:] = [spill, *MIGRATIONS[1][:step], die]
        open_the_journal()

    load_release_journal()
    before = contents()
    steps = MIGRATIONS[1]
    for step in (2, len(steps) // 2, len(steps)):
        with pytest.raises(EOFError):
            Child(migrate_until, step).result()
    assert contents() == before
    assert_whole(tmp_path)


def test_processes_that_open_an_old_journal_at_once_migrate_it_once(either, tmp_path):
    def note(db):
        with (tmp_path / "migrations").open("a") as notes:
            print(os.getpid(), file=notes)
        time.sleep(0.2)  # The others arrive meanwhile.

    def migrate():
        MIGRATIONS[1].insert(5, note)
        ready.wait()
        return open_the_journal()

    load_release_journal()
    count, ready = len(sql("SELECT id FROM runs")), multiprocessing.get_context("fork").Barrier(3)
    assert [child.result() for child in [Child(migrate) for _ in range(3)]] == [count] * 3
    assert len((tmp_path / "migrations").read_text().split()) == 1
    assert_whole(tmp_path)


# The first statement of each way in which release 057ab00 writes. Deciding, cancelling, deleting, resuming and
# submitting again all begin by reading the run's row.
FIRST_STATEMENTS = [
    "SELECT id, agent, task, status, epoch, owner, claimed, started, updated, cost, budget FROM runs",
    "INSERT INTO runs (id, agent, task, status, epoch, owner, claimed, started, updated, cost, budget) "
    "VALUES ('new', '', '', 'running', 1, '', 0, 0, 0, 0, NULL)",
    "UPDATE runs SET updated = 0, cost = 0, budget = NULL WHERE id = 'none'",
    "DELETE FROM conversations WHERE id = 'none'",
]


def test_no_write_of_the_first_release_gets_through_after_the_migration(either):
    load_release_journal()
    for statement in FIRST_STATEMENTS:
        sql(statement)
    open_the_journal()
    for statement in FIRST_STATEMENTS:
        with pytest.raises((sqlite3.OperationalError, psycopg.ProgrammingError), match=r"budget|conversations"):
            sql(statement)
