"""Upkeep of a large journal: `python -m benchmarks.journal copy` or `erase`.

`copy` moves 100,000 runs from SQLite to PostgreSQL, is killed once on the way, and goes on with a paused run there.
`erase` erases one customer from a SQLite journal of 3 GB, while another process makes one run after another.
"""

import asyncio
import multiprocessing
import os
import random
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from multiprocessing.synchronize import Event
from pathlib import Path

from surefoot import Agent, Limit, configure, runs, tool
from surefoot.errors import RunPaused
from surefoot.journal import open_journal
from surefoot.journal.controls.audit import AuditRecord
from surefoot.testing import FunctionModel
from surefoot.types import Json
from tests.support.servers import PostgresServer

RUNS = 100_000
BYTES = 3 * 10**9
KEY = "the key of the benchmark"
LIMIT = Limit(1, per="order")


@tool(requires_approval=lambda arguments: arguments["order"] == 2, limits=[LIMIT])
def refund(order: int) -> str:
    return "Refunded to kim@example.org"


def think(messages: list[Json], info: Json) -> str | Json:
    if messages[-1]["role"] == "tool":
        return str(messages[-1]["content"])
    return {"tool_calls": [{"name": "refund", "arguments": {"order": int(messages[-1]["content"].split()[0])}}]}


desk = Agent("desk", llm=FunctionModel(think), tools=[refund], memory=False)


def multiply_runs(path: Path) -> None:
    """Copy the runs `done` and `paused`, of which one in fifty is the second."""
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(
            f"""CREATE TEMP TABLE n AS
            WITH RECURSIVE up (i) AS (SELECT 3 UNION ALL SELECT i + 1 FROM up WHERE i < {RUNS})
            SELECT printf('run-%06d', i) AS copy, IIF(i % 50, 'done', 'paused') AS source FROM up"""
        )
        keys = dict.fromkeys(("entries", "pending", "labels", "spending"), "run_id") | {"runs": "id", "vault": "holder"}
        for table, key in keys.items():
            prefix = "'run ' || " if table == "vault" else ""
            columns = [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (table,))]
            picked = ", ".join(f"{prefix}copy" if name == key else name for name in columns)
            db.execute(f"INSERT INTO {table} SELECT {picked} FROM n CROSS JOIN {table} ON {key} = {prefix}source")


async def copy(path: Path) -> None:
    configure(encryption_key=KEY)
    await desk.run("1 for lee@example.org", run_id="done", labels={"tenant": "acme"})
    with suppress(RunPaused):
        await desk.run("2 for lee@example.org", run_id="paused", labels={"tenant": "acme"})
    multiply_runs(path)
    journal = await open_journal()
    await journal.db.write(lambda db: journal.audit.append(db, [AuditRecord("call", tool="refund")] * RUNS))
    head = await runs.verify_audit()
    with PostgresServer() as server:
        command = [sys.executable, "-m", "surefoot", "journal", "copy", str(path), server.url()]
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(command, timeout=6)
        began = time.monotonic()
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        print(f"{path.stat().st_size / 1e6:.0f} MB in {time.monotonic() - began:.0f} s, {cpu:.0f} s of its own CPU")
        configure(db=server.url())
        assert await runs.verify_audit(head) == head and await LIMIT.used(order=1) == 1
        await runs.approve("run-099950", (await runs.get("run-099950")).pending[0].id)
        print("A paused run goes on there:", (await desk.resume("run-099950")).content)


def keep_running(path: Path, stop: Event) -> None:
    configure(db=path)
    times = []
    while not stop.wait(0.02):
        began = time.monotonic()
        desk.run_sync(f"{random.randrange(10, 10**7)} again")
        times.append(time.monotonic() - began)
    times.sort()
    print(f"  {len(times)} other runs: median {times[len(times) // 2] * 1e3:.0f} ms, longest {times[-1] * 1e3:.0f} ms")


async def erase(path: Path) -> None:
    for number, customer in enumerate(("first", "second")):
        await desk.run(f"{number} for {customer}@example.org", labels={"customer": customer})
    with closing(sqlite3.connect(path)) as db:
        while path.stat().st_size < BYTES:  # Fifty runs at a time, whose entries alternate.
            names = [os.urandom(12).hex() for _ in range(50)]
            rows = [(name, seq, "x" * random.randrange(100, 1500)) for seq in range(200) for name in names]
            with db:
                db.executemany("INSERT INTO entries VALUES (?, 1, ?, ?)", rows)
    context = multiprocessing.get_context("fork")
    for customer in ("first", "second"):
        stop = context.Event()
        other = context.Process(target=keep_running, args=(path, stop))
        other.start()
        began = time.monotonic()
        cpu_before = time.process_time()
        await runs.erase(labels={"customer": customer})
        took = f"{time.monotonic() - began:.0f} s, {time.process_time() - cpu_before:.0f} s of CPU"
        print(f"The {customer} erasure of {path.stat().st_size / 1e9:.1f} GB: {took}", flush=True)
        stop.set()
        other.join()
        assert other.exitcode == 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        configure(db=Path(folder, "journal.db"))
        asyncio.run({"copy": copy, "erase": erase}[sys.argv[1]](Path(folder, "journal.db")))
