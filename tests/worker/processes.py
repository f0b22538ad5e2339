"""Embedded workers in processes of their own, and killing them at random."""

import asyncio
import os
from collections import Counter
from contextlib import contextmanager

from surefoot import runs
from surefoot.worker import Worker
from tests.fleet.waiting import until
from tests.support import ROOT, warm
from tests.worker.app import shop


class Workers:
    def __init__(self, folder):
        self.folder, self.started = folder, []

    def start(self, target="shop", concurrency=20, options=(), **env):
        command = ["worker", f"tests.worker.app:{target}", "--embedded", "--concurrency", str(concurrency), *options]
        env |= {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
        with (self.folder / "log").open("a") as log:
            process = warm.Process("-m", "surefoot", *command, cwd=self.folder, env=env, stderr=log)
        self.started.append(process)
        return process

    def ledger(self):
        file = self.folder / "ledger"
        return [tuple(line.split()) for line in file.read_text().splitlines()] if file.exists() else []

    def log(self):
        return (self.folder / "log").read_text()


@contextmanager
def workers_in(folder):
    made = Workers(folder)
    try:
        yield made
    finally:
        for process in made.started:
            process.kill()
            process.wait()


async def kill_at_random(workers, count, kills, random):
    """Two workers take `count` runs, and one of them is killed `kills` times. Returns how many needed a person."""
    submitter = Worker([shop])
    handles = [await submitter.submit(shop, "charge ship charge") for _ in range(count)]
    alive = [workers.start(concurrency=5), workers.start(concurrency=5)]

    async def settled():
        return {run.status for run in await runs.list(limit=count)} <= {"done", "paused"}

    killed = 0
    for _ in range(kills):
        pid, effects = str((victim := alive.pop(random.randrange(2))).pid), random.randint(1, count // kills)

        async def has_worked(pid=pid, effects=effects):
            return sum(row[2] == pid for row in workers.ledger()) >= effects or await settled()

        await until(has_worked)
        await asyncio.sleep(random.uniform(0, 0.05))
        killed += not await settled()
        victim.kill()
        alive.append(workers.start(concurrency=5))
    await until(settled)
    done = Counter(row[:2] for row in workers.ledger())
    waiting = await runs.pending()
    assert {item.kind for item in waiting} <= {"unknown_outcome"} and len(waiting) <= 5 * kills
    assert {item.run_id for item in waiting} == {run.id for run in await runs.list(status="paused", limit=count)}
    for item in waiting:
        second = item.tool == "charge" and done[item.run_id, "ship"]
        happened = done[item.run_id, item.tool] == 1 + second
        await runs.resolve(item.run_id, item.id, **({"result": None} if happened else {"rerun": True}))
    await asyncio.gather(*(handle.result() for handle in handles))
    expected = {(handle.run_id, what): times for handle in handles for what, times in [("charge", 2), ("ship", 1)]}
    assert Counter(row[:2] for row in workers.ledger()) == expected
    return killed, len(waiting)
