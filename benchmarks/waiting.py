"""What waiting costs a worker, how soon a decision takes effect, what followers cost, and 200 runs under `kill -9`.

    python -m benchmarks.waiting [WAITING_RUNS] [--postgres] [--kills] [--temporal]

The workers are embedded ones, each in a process of its own. One run is paused for real, and the other waiting runs are
copies of its rows, half of them with a time-out that is a day away. The runs under `kill -9` are described in
tests/simulation/unattended.py.
"""

import argparse
import asyncio
import os
import random
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from surefoot import runs
from surefoot.journal import open_journal
from surefoot.worker import Worker
from tests.fleet.waiting import reaches, until
from tests.simulation.unattended import pay_unattended
from tests.support.servers import PostgresServer, TemporalServer
from tests.worker.app import shop
from tests.worker.processes import workers_in

IDLE_SECONDS, DECISIONS, FOLLOWERS = 10, 20, 1000


def ignore(notice):
    """The idle worker's `notify`, so that it also watches the outbox."""


def copy_run(run_id, first, count, db):
    numbers = f"WITH RECURSIVE n(i) AS (SELECT {first} UNION ALL SELECT i + 1 FROM n WHERE i < {first + count - 1}) "
    for table, key in [("runs", "id"), ("entries", "run_id"), ("pending", "run_id"), ("queue", "run_id")]:
        width = len(db.execute(f"SELECT * FROM {table} LIMIT 1").fetchone())
        others = ", ".join(f"c{n}" for n in range(1, width))
        original = f", original(c0, {others}) AS (SELECT * FROM {table} WHERE {key} = '{run_id}') "
        db.execute(f"{numbers}{original} INSERT INTO {table} SELECT 'copy-' || i, {others} FROM n, original")


async def idle_share(processes):
    def seconds():
        return [sum(process.cpu_times()[:2]) for process in processes]

    before = seconds()
    await asyncio.sleep(IDLE_SECONDS)
    return [(now - then) / IDLE_SECONDS for now, then in zip(seconds(), before, strict=True)]


async def waiting(workers, count, server):
    journal = await open_journal()
    process = workers.start(THINKING="0", options=["--notify", "benchmarks.waiting:ignore", "--fair-by", "tenant"])
    await reaches(paused := await Worker([shop]).submit(shop, "refund"), "paused")
    await until(lambda: "is paused" in workers.log())
    await until(lambda: journal.db.read(lambda db: db.execute("SELECT 1 FROM notices").fetchone()))
    for first in range(0, count, 5000):
        await journal.db.write(lambda db, first=first: copy_run(paused.run_id, first, min(5000, count - first), db))
    sql = "UPDATE queue SET due = ? WHERE run_id > 'copy-5' AND run_id < 'copy-:'"
    await journal.db.write(lambda db: db.execute(sql, (time.time() + 86_400,)))
    backends = psutil.Process(server.process.pid).children() if server else []
    own, *others = await idle_share([psutil.Process(process.pid), *backends])
    database = f", and PostgreSQL {sum(others):.2%}" if server else ""
    print(f"{count:,} waiting runs: the idle worker uses {own:.2%} of a core{database}", flush=True)

    delays = []
    for number in range(DECISIONS):
        (item,) = (await runs.get(f"copy-{number}")).pending
        await asyncio.sleep(random.uniform(0, 0.2))
        began = time.perf_counter()
        await runs.approve(f"copy-{number}", item.id)
        while len(workers.ledger()) <= number:
            await asyncio.sleep(0.002)
        delays.append(time.perf_counter() - began)
    middle, most = statistics.median(delays) * 1000, max(delays) * 1000
    print(f"From calling approve to the tool's effect in another process: median {middle:.0f} ms, most {most:.0f} ms")

    for followers in (1, min(FOLLOWERS, count - DECISIONS)):
        await following(journal, [f"copy-{DECISIONS + n}" for n in range(followers)])


async def following(journal, run_ids):
    async def follow(run_id):
        *_, paused = [event async for event in runs.follow(run_id)]
        ready.append(run_id)
        async for _ in runs.follow(run_id, after=paused.id):
            pass

    ready, reads, read = [], [], journal.db.read
    tasks = [asyncio.create_task(follow(run_id)) for run_id in run_ids]
    await until(lambda: len(ready) == len(run_ids))
    await anext(runs.follow(f"copy-{DECISIONS - 1}"))  # Followers are served in order, so the others are now idle.
    journal.db.read = lambda work: reads.append(1) or read(work)
    (share,) = await idle_share([psutil.Process()])
    del journal.db.read
    print(f"{len(run_ids):,} idle follower(s): {len(reads) / IDLE_SECONDS:.1f} reads a second, {share:.2%} of a core")
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def killing(folder, temporal, has_look_up):
    with (folder / "log").open("w") as log:
        tally = await pay_unattended(200, 10, late_one_in=20, log=log, temporal=temporal, has_look_up=has_look_up)
    print(f"200 runs and two workers, {'with' if has_look_up else 'without'} reconcile: {tally}", flush=True)


async def main(options):
    on_postgres = options.postgres or options.temporal
    print(f"{'PostgreSQL' if on_postgres else 'SQLite'}, {os.cpu_count()} cores, load {psutil.getloadavg()[0]:.1f}")
    with ExitStack() as stack:
        server = stack.enter_context(PostgresServer()) if on_postgres else None
        temporal = stack.enter_context(TemporalServer()).address if options.temporal else None

        def new_journal():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            os.environ["SUREFOOT_DB"] = server.database() if server else str(folder / "journal.db")
            return folder

        if not (options.kills or options.temporal):
            with workers_in(new_journal()) as workers:
                await waiting(workers, max(100, options.waiting_runs), server)
        for has_look_up in (True, False):
            await killing(new_journal(), temporal, has_look_up)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("waiting_runs", nargs="?", type=int, default=100_000)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--kills", action="store_true", help="only the runs under kill -9")
    parser.add_argument("--temporal", action="store_true", help="only those, on Temporal workers and PostgreSQL")
    asyncio.run(main(parser.parse_args()))
