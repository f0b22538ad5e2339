"""The journal under what its surroundings do: tools that read its files, clocks, disks and hosted databases."""

import asyncio
import fcntl
import os
import random
import re
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress

import psutil
import pytest

from surefoot import configure, runs, tool
from surefoot.errors import JournalError
from surefoot.journal import open_journal
from tests.journal.helpers import Child, command, eventually, everything_stored, posix, sql
from tests.journal.shop import clerk, payments
from tests.support.servers import PASSWORD, PgBouncer, query

pytestmark = posix
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's locks and /proc")


def read_every_file(folder):
    for path in folder.iterdir():
        with suppress(OSError), path.open("rb") as file:
            file.read(100)


@linux
def test_a_tool_may_read_the_journals_files_while_other_processes_come_and_go(db):
    def visit():
        code = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('SELECT * FROM runs').connection.close()"
        subprocess.run([sys.executable, "-c", code, db], check=True)

    def search() -> str:
        read_every_file(db.parent)
        visit()  # It would take itself for the last, and delete the log.
        return "found"

    def main():
        return [clerk(tools=[tool(search, name="pay")]).run_sync("Pay.").content for _ in range(3)]

    assert Child(main).result() == ["found"] * 3
    assert sql("PRAGMA integrity_check") == [("ok",)] and sql("SELECT status FROM runs") == [("done",)] * 3


def test_processes_that_lose_sqlites_locks_in_mid_commit_damage_nothing(db, monkeypatch):
    def work(name):
        def read_on():
            while True:
                read_every_file(db.parent)

        async def main():
            await runs.list()
            threading.Thread(target=read_on, daemon=True).start()
            for number in range(25):
                await clerk().run("Pay.", run_id=f"{name}{number}")
                await runs.list()

        sys.setswitchinterval(1e-5)
        asyncio.run(main())

    monkeypatch.setattr("surefoot.journal.db.sqlite._CHECKPOINT_ROWS", 30)
    asyncio.run(runs.list())
    for child in [Child(work, name) for name in "abc"]:
        child.result()
    assert sql("PRAGMA integrity_check") == [("ok",)]
    assert len(set(payments())) == len(payments()) == len(asyncio.run(runs.list(status="done", limit=99))) == 75


def test_no_checkpoint_runs_while_another_process_commits(db, tmp_path):
    """In SQLite before 3.51.3 that can lose commits. A checkpoint shows as growth of the main file."""

    def commit_slowly():
        def work(connection):
            committing.touch()
            eventually(lambda: not committing.exists())

        clerk().run_sync("Pay " + "x" * 200_000)
        asyncio.run(asyncio.run(open_journal()).db.write(work))
        signal.pause()

    def try_a_first_commit():  # It begins with a checkpoint.
        patch.setattr("surefoot.journal.db.sqlite.LOCK_TIMEOUT", 0.05)
        with suppress(JournalError):
            clerk().run_sync("Pay.")
        return db.stat().st_size

    committing, patch = tmp_path / "committing", pytest.MonkeyPatch()
    writer = Child(commit_slowly)
    try:
        eventually(committing.exists)
        size = db.stat().st_size
        assert Child(try_a_first_commit).result() == size
        committing.unlink()
        assert eventually(lambda: Child(try_a_first_commit).result() > size)
    finally:
        writer.kill()


@linux
async def test_where_only_a_full_sync_reaches_the_disk_a_side_effect_waits_for_one(monkeypatch):
    def as_on_macos(file, request, *rest):
        if request == 51:
            synced.append((os.readlink(f"/dev/fd/{file}")[-4:], payments()))
        else:
            real(file, request, *rest)

    real, synced = fcntl.fcntl, []
    monkeypatch.setattr("surefoot.journal.db.sqlite_locks._FULL_SYNC", 51)
    monkeypatch.setattr(fcntl, "fcntl", as_on_macos)
    await clerk().run("Pay.")
    assert synced == [("-wal", [])]
    assert await (await open_journal()).db.read(lambda db: db.execute("PRAGMA fullfsync").fetchall()) == [(1,)]


@linux
@pytest.mark.parametrize("step", [30, 3600, -3600])
def test_a_living_process_stays_alive_when_the_clock_steps_and_a_dead_one_is_dead(either, tmp_path, step):
    def hang():
        agent = clerk()
        agent.on("tool_call")(lambda event: entered.touch() or signal.pause())
        agent.run_sync("Pay.", run_id="r")

    def status_after_the_step():
        now, boot = time.time, psutil.boot_time()
        time.time = lambda: now() + step
        psutil._pslinux.boot_time = lambda: boot + step  # The kernel moves that with the clock.
        psutil._pslinux.BOOT_TIME = None
        return asyncio.run(runs.get("r")).status

    entered = tmp_path / "entered"
    owner = Child(hang)
    try:
        eventually(entered.exists)
        assert Child(status_after_the_step).result() == "running"
    finally:
        owner.kill()
    assert Child(status_after_the_step).result() == "crashed"


@pytest.mark.parametrize("seed", range(3))
def test_an_erasure_overwrites_stale_bytes_in_steps_while_another_process_writes(db, tmp_path, monkeypatch, seed):
    def write_on():
        with closing(sqlite3.connect(db, isolation_level=None, timeout=30)) as other:
            for seq in range(100, 10**6):  # Its cache holds the very pages that are being scrubbed.
                other.execute("INSERT INTO entries VALUES (?, 1, ?, 'y')", (rng.choice(names[250:]), seq))
                other.execute("SELECT sum(length(data)) FROM entries").fetchall()
                time.sleep(0.003)
                if stop.exists():
                    break
        return seq - 99

    def traces():
        return set(re.findall(rb"customer-\d{3}", everything_stored())) - {name.encode() for name in names[250:]}

    monkeypatch.setattr("surefoot.journal.db.sqlite._SCRUB_BYTES", 1 << 20)
    asyncio.run(runs.list())
    rng, names, stop = random.Random(seed), [f"customer-{n:03}" for n in range(300)], tmp_path / "stop"
    sizes = [500] * 20 + [9000]  # Some rows overflow their page.
    rows = [(name, seq, "x" * rng.randrange(rng.choice(sizes))) for seq in range(20) for name in rng.sample(names, 300)]
    with closing(sqlite3.connect(db)) as other, other:
        other.execute("PRAGMA secure_delete = ON")
        other.executemany("INSERT INTO entries VALUES (?, 1, ?, ?)", rows)
        other.executemany("DELETE FROM entries WHERE run_id = ?", [(name,) for name in names[:250]])
    sql("PRAGMA wal_checkpoint(TRUNCATE)")
    assert traces()
    kept, size = sql("SELECT * FROM entries ORDER BY run_id, seq"), db.stat().st_size

    writer = Child(write_on)
    asyncio.run(runs.erase(labels={"customer": "nobody"}))
    stop.touch()
    written = writer.result()
    assert not traces() and db.stat().st_size >= size  # A VACUUM would have shrunk it.
    assert sql("PRAGMA integrity_check") == [("ok",)] and sql("SELECT name FROM surefoot WHERE name LIKE 'uns%'") == []
    assert sql("SELECT * FROM entries WHERE seq < 100 ORDER BY run_id, seq") == kept
    assert sql("SELECT count(*) FROM entries WHERE seq >= 100") == [(written,)]


async def test_a_server_that_rounds_floats_changes_no_time(postgres):
    url = postgres.database()
    query(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET extra_float_digits = 0")
    configure(db=url)
    await asyncio.gather(*(clerk().run("Pay.") for _ in range(12)))
    query(url, "UPDATE runs SET started = 1800000000.1234542")
    seen = await runs.list(limit=1)
    while page := await runs.list(limit=1, before=seen[-1].id):
        seen += page
    assert len({run.id for run in seen}) == len(seen) == 12


def test_a_role_that_may_only_read_and_write_rows_can_use_an_up_to_date_journal(postgres, monkeypatch):
    owner = postgres.database()
    query(owner, "CREATE ROLE clerk LOGIN PASSWORD 'rows'; REVOKE ALL ON SCHEMA public FROM PUBLIC")
    query(owner, "GRANT USAGE ON SCHEMA public TO clerk")
    limited = owner.replace(f"surefoot:{PASSWORD}", "clerk:rows")
    monkeypatch.setenv("SUREFOOT_DB", limited)
    assert "permission denied" in command("runs", "list")[1]
    monkeypatch.setenv("SUREFOOT_DB", owner)
    assert command("journal", "upgrade") == (0, "Created a journal of format 3.\n")
    query(owner, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO clerk")
    configure(db=limited, encryption_key="correct horse battery")
    assert clerk().run_sync("Pay kim@example.org", labels={"customer": "c"}, conversation_id="c").content == "paid"
    assert command("rekey")[0] == 0 and asyncio.run(runs.erase(labels={"customer": "c"})) == 1


async def test_journals_in_two_schemas_stay_apart_behind_pgbouncer(postgres):
    with PgBouncer(postgres) as pooler:
        direct = [postgres.schema(), postgres.schema()]
        for number in (0, 1, 0):
            configure(db=direct[number].replace(f":{postgres.port}/", f":{pooler.port}/"))
            await asyncio.gather(*(clerk().run("Pay.") for _ in range(5)))
    assert [query(url, "SELECT count(*) FROM runs WHERE status = 'done'") for url in direct] == [[(10,)], [(5,)]]
