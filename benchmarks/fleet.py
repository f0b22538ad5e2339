"""Runs per second with one and two workers, and what each run costs the journal.

    python -m benchmarks.fleet [RUNS]

It starts its own PostgreSQL and Temporal, as the tests do. A run is three model calls and two tool calls with side
effects. The model and the tools answer at once, so all that is measured is overhead.
"""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial

import psutil
from temporalio.client import Client

from surefoot import Agent, configure
from surefoot.temporal import submit
from surefoot.testing import FunctionModel
from tests.support.servers import PostgresServer, TemporalServer, query

TASK = "Charge order 1042 and ship it."
TABLES = ("runs", "entries", "vault", "events")


async def charge(order: int) -> str:
    return f"Charged for order {order}."


async def ship(order: int) -> str:
    return f"Shipped order {order}."


def brain(messages, info):
    left = ["charge", "ship"][sum(message["role"] == "tool" for message in messages) :]
    return {"tool_calls": [{"name": left[0], "arguments": {"order": 1042}}]} if left else "Done."


agent = Agent("shop", llm=FunctionModel(brain), tools=[charge, ship], memory=False)


def cpu(server):
    """Seconds, with those of its children."""
    total, parent = 0.0, psutil.Process(server.process.pid)
    for process in (parent, *parent.children()):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def counters(postgres, temporal, workers):
    rows = " + ".join(f"(SELECT count(*) FROM {table})" for table in TABLES)
    sizes = " + ".join(f"pg_total_relation_size('{table}')" for table in TABLES)
    ((commits, added, size),) = query(
        postgres.url(), f"SELECT txid_snapshot_xmax(txid_current_snapshot()), {rows}, {sizes}"
    )
    return {
        "commits": commits,
        "rows": added,
        "kB": size / 1000,
        "worker ms": sum(sum(psutil.Process(worker.pid).cpu_times()[:2]) for worker in workers) * 1000,
        "PostgreSQL ms": cpu(postgres) * 1000,
        "Temporal ms": cpu(temporal) * 1000,
    }


@contextmanager
def fleet(size, address, url):
    options = ["--address", address, "--task-queue", f"fleet-{size}"]
    command = [sys.executable, "-m", "surefoot", "worker", "benchmarks.fleet:agent", *options]
    env = os.environ | {"SUREFOOT_DB": url}
    workers = [subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) for _ in range(size)]
    try:
        yield workers
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


async def load(run, runs, at_once):
    async def lane():
        for _ in range(runs // at_once):
            assert (await run()).tool_calls_made == ["charge", "ship"]

    await asyncio.gather(*(lane() for _ in range(at_once)))
    return runs // at_once * at_once


async def main(runs):
    async def measure(label, run, workers, wanted, at_once):
        before, began = counters(postgres, temporal, workers), time.perf_counter()
        done = await load(run, wanted, at_once)
        rate, after = done / (time.perf_counter() - began), counters(postgres, temporal, workers)
        each = ", ".join(f"{(after[name] - before[name]) / done:.1f} {name}" for name in after)
        print(f"{label}, {at_once} at once: {rate:.1f} runs/s; {each}", flush=True)

    async def submitted(size):
        return await (await submit(client, "shop", TASK, task_queue=f"fleet-{size}")).result()

    print(f"{os.cpu_count()} cores, load {psutil.getloadavg()[0]:.1f}. After the rate, all is per run; ms are CPU.")
    with PostgresServer() as postgres, TemporalServer() as temporal:
        configure(db=postgres.url())
        client = await Client.connect(temporal.address)
        for size, rounds in [(1, [(20, 1), (runs, 50)]), (2, [(runs, 50)])]:
            with fleet(size, temporal.address, postgres.url()) as workers:
                await load(partial(submitted, size), 50, 10)  # Until the workers are up and warm.
                for shape in rounds:
                    await measure(f"{size} worker(s)", partial(submitted, size), workers, *shape)
        await load(partial(agent.run, TASK), 10, 10)
        await measure("No Temporal", partial(agent.run, TASK), [psutil.Process()], runs, 50)


if __name__ == "__main__":
    asyncio.run(main(max(50, int(sys.argv[1])) if sys.argv[1:] else 200))
