"""Embedded workers in processes that are killed."""

import asyncio
import json
import random

import pytest

from surefoot import Agent, runs
from surefoot.errors import SurefootError
from surefoot.worker import Worker
from tests.fleet.waiting import reaches, until
from tests.support import ROOT, warm
from tests.support.provider import Call, Provider, Say
from tests.worker.app import front, shop
from tests.worker.processes import kill_at_random, workers_in


@pytest.fixture
def workers(tmp_path):
    with workers_in(tmp_path) as made:
        yield made


async def test_random_kills_lose_no_run_and_repeat_no_side_effect(workers):
    killed, _ = await kill_at_random(workers, 60, 2, random.Random(1))
    assert killed


async def test_timers_expiries_and_the_order_of_turns_survive_a_restart(workers):
    submitter = Worker([shop])
    (workers.folder / "stuck").touch()
    timed = [await submitter.submit(shop, f"{task} look") for task in ("nap", "rush")]
    tasks = ["look", "ship", "look look"]
    turns = [await submitter.submit(shop, task, conversation_id="c") for task in tasks]
    first = workers.start()
    await until(lambda: workers.log().count("is paused") == 2)
    first.kill()
    first.wait()
    (workers.folder / "stuck").unlink()
    workers.start()
    assert [(await handle.result()).content for handle in turns] == [", ".join(tasks[: n + 1]) for n in range(3)]
    assert [(await handle.result()).tool_calls_failed for handle in timed] == [[], ["rush"]]
    assert sorted(row[1] for row in workers.ledger()) == ["nap", "ship"]
    assert "look" not in workers.log() and f"Run {turns[0].run_id} of shop is taken up after a crash." in workers.log()


async def test_a_handoff_on_postgres_outlives_a_kill_and_an_approval(workers, postgres, monkeypatch):
    monkeypatch.setenv("SUREFOOT_DB", postgres.schema())
    (workers.folder / "stuck").touch()
    handle = await Worker([front]).submit(front, "charge transfer_to_shop ship look refund")
    first = workers.start("front")
    await anext(event async for event in runs.follow(handle.run_id) if getattr(event, "tool", "") == "look")
    first.kill()
    (workers.folder / "stuck").unlink()
    workers.start("front")
    await runs.approve(handle.run_id, (await reaches(handle, "paused")).pending[0].id)
    assert (await handle.result()).agent_name == "shop"
    assert [row[1] for row in workers.ledger()] == ["charge", "ship", "refund"]


async def test_a_follower_ends_with_exactly_the_answer_across_the_workers_death(workers):
    answer = " ".join(f"word{n} kim{n}@example.org" for n in range(40))

    def brain(request):
        return answer if request.results else Say("Shipping.", [Call("ship")])

    def shown(events):
        settled, open_text = "", ""
        for event in events:
            open_text += event.text if event.type == "text" else ""
            if event.type in ("retry", "model_call"):
                settled, open_text = settled + open_text * (event.type == "model_call"), ""
        return settled + open_text

    with Provider(brain, faults=[None, "stall"]) as provider:
        env = {"STREAMING_MODEL": json.dumps(provider.model_arguments())}
        handle = await Worker([Agent("writer")]).submit("writer", "Ship it.")
        doomed, events = workers.start("writer", **env), []
        while not events or events[-1].type != "result":  # It reconnects after every event.
            async for event in runs.follow(handle.run_id, after=events[-1].id if events else None):
                events.append(event)
                break
            if doomed.poll() is None and "word5 " in shown(events):
                assert (await runs.get(handle.run_id)).status == "running"
                doomed.kill()
                doomed.wait()
                workers.start("writer", **env)
    kinds = [event.type for event in events]
    assert shown(events) == "Shipping." + answer and events[-1].result.content == answer
    assert [kinds.count(kind) for kind in ("tool_call", "tool_return", "retry", "model_call")] == [1, 1, 1, 2]
    assert events == [event async for event in runs.follow(handle.run_id)]


async def test_each_pending_item_is_announced_through_kills(workers):
    (workers.folder / "deaf").touch()
    handle = await Worker([shop]).submit(shop, "refund")
    first = workers.start(options=["--notify", "tests.worker.app:tell"])
    await until((workers.folder / "ringing").exists)
    first.kill()
    first.wait()
    (workers.folder / "deaf").unlink()
    # This one was never submitted, and its process dies before it can ask anyone about its payment.
    code = "from tests.worker.app import *; Agent('a', llm=FunctionModel(brain), tools=[tool(explode.fn)])"
    warm.python("-c", f"{code}.run_sync('explode', run_id='own')", env={"PYTHONPATH": str(ROOT)})
    workers.start(options=["--notify", "tests.worker.app:tell"])
    expected = {(handle.run_id, "pending", "approval"), ("own", "pending", "unknown_outcome")}
    await until(lambda: set(workers.ledger()) == expected)


@pytest.mark.parametrize("task", ["explode", "smoulder"])
async def test_a_run_that_keeps_killing_its_worker_fails_alone(workers, task):
    submitter = Worker([shop])
    innocent, guilty = await submitter.submit(shop, "look"), await submitter.submit(shop, task)
    (workers.folder / "stuck").touch()

    async def restart():
        while True:
            process = workers.start(THINKING="0")
            await until(lambda process=process: process.poll() is not None)

    supervisor = asyncio.create_task(restart())
    try:
        with pytest.raises(SurefootError, match="died 5 times"):
            await guilty.result()
        (workers.folder / "stuck").unlink()
        assert (await innocent.result()).content == "look"
    finally:
        supervisor.cancel()
    assert len(workers.started) == 6 and "died 5 times" in (await runs.get(guilty.run_id)).problem


async def test_the_doubts_of_a_run_that_is_given_up_are_in_the_inbox(workers):
    handle = await Worker([shop]).submit(shop, "charge")
    (workers.folder / "hold").touch()
    process = workers.start(THINKING="0")
    await until(workers.ledger)
    process.kill()

    async def has_failed():
        return (await runs.get(handle.run_id)).status == "failed"

    async def has_ended():
        return process.poll() is not None or await has_failed()

    while not await has_failed():  # Each worker dies before the run's code has come to the call.
        process = workers.start(options=["--deps", "tests.worker.app:fatal_deps"])
        await until(has_ended)
    run = await runs.get(handle.run_id)
    assert "died 5 times" in run.problem and [item.kind for item in run.pending] == ["unknown_outcome"]
    assert await runs.pending() == run.pending
