"""What can happen to a SQLite journal's files."""

import asyncio
import os
import shutil
import signal
import sqlite3
import warnings
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from surefoot import runs
from surefoot.errors import JournalError
from tests.journal.helpers import Child, eventually, posix, sql, status_elsewhere
from tests.journal.shop import clerk, payments
from tests.support.scripts import script, stored_bytes

pytestmark = posix


def pay_with_the_default_journal(home, largest_file=None, agent=None):
    """In a child process. Returns the warnings."""
    import resource

    from surefoot.journal import opening

    del os.environ["SUREFOOT_DB"]
    os.environ.update(HOME=str(home), XDG_DATA_HOME=str(home))
    opening._default_path.cache_clear()
    if largest_file:  # To the journal this is a full disk.
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        (agent or clerk()).run_sync("Pay.", run_id="r")
    return [str(warning.message) for warning in caught if warning.category is UserWarning]


@pytest.mark.parametrize("trouble", ["not a database", "cut short", "odd version", "odd key", "full disk", "link"])
def test_memory_never_stands_in_for_a_default_journal_that_exists(tmp_path, trouble):
    assert Child(pay_with_the_default_journal, tmp_path).result() == []
    (path,) = tmp_path.rglob("journal.db")
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("UPDATE surefoot SET value = 'x' WHERE 'odd ' || name = ?", (trouble,))
    if trouble in ("not a database", "cut short"):
        path.write_bytes(path.read_bytes()[:5000] if trouble == "cut short" else b"?" * 9000)
    elif trouble == "link":
        path.unlink()
        path.symlink_to(tmp_path / "not-mounted" / "journal.db")
    with pytest.raises(JournalError, match="cannot be used"):
        Child(pay_with_the_default_journal, tmp_path, 100 if trouble == "full disk" else None).result()
    assert payments() == ["r"]


def test_memory_stands_in_where_there_can_be_no_default_journal_but_no_side_effect_starts(tmp_path):
    (home := tmp_path / "a-file").touch()
    (warning,) = Child(pay_with_the_default_journal, home, None, clerk(llm=script("Hello."))).result()
    assert "kept in memory" in warning
    with pytest.raises(JournalError, match=r"Not a directory.*SUREFOOT_DB=:memory:"):
        Child(pay_with_the_default_journal, home).result()
    assert payments() == []


def test_side_effects_start_in_a_memory_journal_that_was_chosen(monkeypatch):
    monkeypatch.setenv("SUREFOOT_DB", ":memory:")
    assert Child(lambda: clerk().run_sync("Pay.", run_id="r").content).result() == "paid" and payments() == ["r"]


def remove(*ends):
    return lambda db, backup: [Path(f"{db}{end}").unlink() for end in ends]


@pytest.mark.parametrize(
    ("move", "kept"),
    [
        pytest.param(remove(""), [], id="deleted"),
        pytest.param(remove("", "-wal", "-shm"), [], id="all deleted"),
        pytest.param(lambda db, backup: shutil.rmtree(db.parent), [], id="folder deleted"),
        pytest.param(remove("-wal"), ["before", "lately", "r"], id="log deleted"),
        pytest.param(remove("-shm"), ["before", "lately", "r"], id="index deleted"),
        pytest.param(lambda db, backup: backup.replace(db), ["before"], id="replaced"),
    ],
)
def test_no_side_effect_starts_once_the_files_are_not_those_that_others_see(tmp_path, monkeypatch, move, kept):
    monkeypatch.setenv("SUREFOOT_DB", str(db := tmp_path / "data" / "journal.db"))
    clerk().run_sync("Pay.", run_id="before")
    sql(f"VACUUM INTO '{(backup := tmp_path / 'backup')}'")
    clerk().run_sync("Pay.", run_id="lately")
    agent = clerk()
    agent.on("tool_call")(lambda event: move(db, backup) and None)
    with pytest.raises(JournalError, match="deleted or replaced"):
        agent.run_sync("Pay.", run_id="r")
    holds = asyncio.run(runs.holds())
    assert len(holds) == (kept == ["before"])  # The backup is noticed.
    for hold in holds:
        asyncio.run(runs.release(hold.id))
    clerk().run_sync("Pay.", run_id="after")
    assert payments() == ["before", "lately", "after"]
    seen = Child(lambda: (sql("PRAGMA integrity_check"), sql("SELECT id FROM runs ORDER BY started"))).result()
    assert seen == ([("ok",)], [(name,) for name in [*kept, "after"]])


def test_a_journal_that_is_moved_away_between_runs_takes_all_its_runs_along(db, tmp_path, monkeypatch):
    clerk().run_sync("Pay.", run_id="old")
    db.rename(tmp_path / "archive.db")
    clerk().run_sync("Pay.", run_id="new")
    assert status_elsewhere("new") == "done" and sql("SELECT id FROM runs") == [("new",)]
    monkeypatch.setenv("SUREFOOT_DB", str(tmp_path / "archive.db"))
    assert sql("SELECT id, status FROM runs") == [("old", "done")]


@pytest.mark.parametrize("deleter", ["lives on", "has ended"])
def test_a_deleted_value_leaves_the_log_once_a_reader_has_finished(db, deleter, caplog, monkeypatch):
    monkeypatch.setattr("surefoot.journal.db.sqlite._READERS_GRACE", 0.01)
    clerk().run_sync("Pay kim@example.org", run_id="r")

    def read():
        with closing(sqlite3.connect(db, isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM runs").fetchall()
            reading.touch()
            eventually(lambda: not reading.exists())
            reader.execute("COMMIT")
            signal.pause()  # As the last connection it would empty the log by closing.

    def holds_the_value():  # Closing a file in this process would drop its locks on it.
        return Child(lambda: b"kim@example.org" in stored_bytes(db)).result()

    reading = db.with_name("reading")
    reader = Child(read)
    try:
        eventually(reading.exists)
        if deleter == "lives on":
            asyncio.run(runs.delete("r"))
            assert "stays in its files" in caplog.text
        else:
            Child(lambda: asyncio.run(runs.delete("r"))).result()
        assert holds_the_value()
        reading.unlink()
        assert asyncio.run(runs.list()) == []
        eventually(lambda: not holds_the_value())
    finally:
        reader.kill()


async def test_other_runs_go_on_while_20_000_are_pruned(db):
    await clerk().run("Pay.", run_id="model")
    with closing(sqlite3.connect(db)) as other, other:
        columns = [row[1] for row in other.execute("PRAGMA table_info(runs)")]
        picked = ", ".join({"id": "'old-' || n", "started": "n", "updated": "n"}.get(name, name) for name in columns)
        numbers = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 20000)"
        other.execute(f"INSERT INTO runs {numbers} SELECT {picked} FROM numbers, runs")
    pruning, left = asyncio.create_task(runs.prune(timedelta(days=1))), []
    while not pruning.done() and len(set(left) - {0, 200}) < 2:
        await clerk().run("Pay.")
        left += sql("SELECT count(*) FROM runs WHERE id LIKE 'old-%' AND started % 100 = 0")[0]
        await asyncio.sleep(0.005)
    assert await pruning == 20_000
    assert len(set(left) - {0, 200}) == 2 and len(await runs.list(limit=20_000)) == 1 + len(left)


def test_no_side_effect_starts_once_the_file_has_been_emptied(db):
    agent = clerk()
    agent.on("tool_call")(lambda event: os.truncate(db, 0))
    with pytest.raises(JournalError, match="deleted or replaced"):
        agent.run_sync("Pay.", run_id="r")
    assert payments() == []
