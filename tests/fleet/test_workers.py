"""Worker processes on PostgreSQL and Temporal, killed, frozen and replaced."""

import asyncio
import json
import os
import signal
import threading
from collections import Counter
from pathlib import Path

import pytest

from surefoot import runs
from surefoot.errors import BudgetExceededError
from surefoot.temporal import submit
from tests.fleet.waiting import reaches, until
from tests.support import warm
from tests.support.provider import Call, Provider, Say

pytestmark = pytest.mark.xdist_group("fleet")
APP = Path(__file__).with_name("app.py")


class Fleet:
    def __init__(self, client, address, queue, folder):
        self.client, self.address, self.queue, self.folder, self.workers = client, address, queue, folder, []

    def start(self, target="shop", concurrency=20):
        options = ["--address", self.address, "--task-queue", self.queue, "--concurrency", str(concurrency)]
        command = ["-m", "surefoot", "worker", f"{APP}:{target}", "--deps", f"{APP}:deps", *options]
        self.workers.append(warm.Process(*command, cwd=self.folder))
        return self.workers[-1]

    async def submit(self, task, name="shop"):
        return await submit(self.client, name, task, task_queue=self.queue, take_over_after=5)

    def ledger(self):
        file = self.folder / "ledger"
        lines = file.read_text().splitlines() if file.exists() else []
        return [(run_id, what, int(pid)) for run_id, what, pid in map(str.split, lines)]


@pytest.fixture
def fleet(client, temporal, url, queue, tmp_path):
    made = Fleet(client, temporal.address, queue, tmp_path)
    yield made
    for worker in made.workers:
        worker.kill()
        worker.wait()


async def test_killing_one_of_two_workers_loses_no_run_and_repeats_no_side_effect(fleet):
    handles = await asyncio.gather(*(fleet.submit("charge ship") for _ in range(80)))
    (hold := fleet.folder / "hold").touch()
    doomed, _ = fleet.start(), fleet.start()
    await until(lambda: len({pid for *_, pid in fleet.ledger()}) == 2)
    hold.unlink()
    await until(lambda: sum(pid == doomed.pid for *_, pid in fleet.ledger()) >= 20)
    hold.touch()
    seen = len(fleet.ledger())
    await until(lambda: ("charge", doomed.pid) in [row[1:] for row in fleet.ledger()[seen:]])
    doomed.kill()  # With at least one side effect done and not recorded.
    hold.unlink()

    async def settled():
        return {run.status for run in await runs.list(limit=80)} <= {"done", "paused"}

    await until(settled)
    done = Counter((run_id, what) for run_id, what, _ in fleet.ledger())
    paused = await runs.list(status="paused", limit=80)
    assert 1 <= len(paused) <= 20
    for run in paused:
        (item,) = (await runs.get(run.id)).pending
        assert item.kind == "unknown_outcome"
        await runs.resolve(run.id, item.id, **({"result": None} if done[run.id, item.tool] else {"rerun": True}))
    assert [(await handle.result()).content for handle in handles] == ["Done."] * 80
    effects = sorted((run_id, what) for run_id, what, _ in fleet.ledger())
    assert effects == sorted((handle.run_id, what) for handle in handles for what in ("charge", "ship"))


async def test_a_frozen_worker_that_wakes_after_the_take_over_starts_nothing(fleet):
    (hold := fleet.folder / "hold").touch()
    frozen, handle = fleet.start(concurrency=1), await fleet.submit("charge ship")
    await until(fleet.ledger)
    frozen.send_signal(signal.SIGSTOP)
    successor = fleet.start()
    assert (await reaches(handle, "paused")).pending[0].kind == "unknown_outcome"
    hold.unlink()
    frozen.send_signal(signal.SIGTERM)  # So that it does not take the run up anew, which would be its right.
    frozen.send_signal(signal.SIGCONT)
    # It does record how its call ended, and that settles the unknown outcome with no person.
    assert (await handle.result()).content == "Done."
    assert await asyncio.to_thread(frozen.wait) == 0
    assert [row[1:] for row in fleet.ledger()] == [("charge", frozen.pid), ("ship", successor.pid)]


async def test_an_approval_after_every_worker_was_replaced_finishes_the_run(fleet, capfd):
    old, handle = fleet.start(concurrency=1), await fleet.submit("ship refund")
    (item,) = (await reaches(handle, "paused")).pending
    await (await fleet.submit("")).result()  # The paused run does not hold the only slot.
    old.kill()
    new = fleet.start()
    await runs.approve(handle.run_id, item.id)
    assert (await handle.result()).tool_calls_made == ["ship", "refund"]
    assert [row[1:] for row in fleet.ledger()] == [("ship", old.pid), (f"refund-{new.pid}", new.pid)]
    assert capfd.readouterr().err.count(f" Serving shop on the task queue {fleet.queue}.\n") == 2


async def test_the_budget_holds_across_a_take_over_and_a_crash_of_postgres(fleet, postgres, monkeypatch):
    third, killed = threading.Event(), threading.Event()

    def brain(request):
        if len(provider.requests) >= 3 and not third.is_set():
            third.set()
            killed.wait(60)
            return Say(fill=True)  # Billed in full, and never heard.
        return Say("word " * 400 + os.urandom(4).hex(), [Call("ship", {})])

    with Provider(brain) as provider:
        monkeypatch.setenv("PAID_MODEL", json.dumps(provider.model_arguments()))
        first, handle = fleet.start("spender"), await fleet.submit("Spend.", "spender")
        await until(third.is_set)
        first.kill()
        killed.set()
        postgres.stop()
        postgres.start()
        second = fleet.start("spender")
        with pytest.raises(BudgetExceededError):
            await handle.result()
    assert {pid for *_, pid in fleet.ledger()} == {first.pid, second.pid}
    assert 0.1 < provider.bill <= 0.2
