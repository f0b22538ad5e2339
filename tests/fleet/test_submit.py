"""Submitting runs to a worker in the test's own process."""

import asyncio
import math
import subprocess
import sys
from contextlib import asynccontextmanager
from functools import partial

import pytest
from pydantic import BaseModel
from temporalio.client import WorkflowFailureError

from surefoot import Agent, ModelSettings, configure, decorators, runs, tool
from surefoot.errors import GuardrailBlockedError, RunCancelledError, SurefootError, UsageError
from surefoot.guardrails import PIIGuard, SecretsGuard
from surefoot.skills import Skill, StepResult
from surefoot.temporal import RunHandle, serve, submit
from surefoot.testing import FunctionModel, TestModel
from tests.fleet.test_conformance import Held, parrot
from tests.fleet.waiting import reaches, until
from tests.support import warm
from tests.support.ports import free_port
from tests.support.servers import query

pytestmark = [pytest.mark.xdist_group("fleet"), pytest.mark.usefixtures("url")]
KEY = "AKIA" + "Q7W3E5R2T6Y4U2I7"


@pytest.fixture
def send(client, queue):
    return partial(submit, client, task_queue=queue)


@pytest.fixture
def worker(temporal, queue):
    @asynccontextmanager
    async def serving(*targets, **options):
        task = asyncio.create_task(serve(targets, address=temporal.address, task_queue=queue, **options))
        try:
            yield task
        finally:
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    return serving


def command_line(url, *arguments):
    done = warm.python("-m", "surefoot", "runs", *arguments, env={"SUREFOOT_DB": url})
    return done.stdout + done.stderr


def workflow(client, handle):
    return client.get_workflow_handle(f"surefoot-{handle.run_id}")


def dump(url, *tables):
    return str([query(url, f"SELECT * FROM {table}") for table in tables])


async def test_one_run_id_runs_once(send, worker, client, queue):
    paid = []
    agent = Agent("clerk", llm=TestModel(), tools=[tool(lambda: paid.append(1), name="pay")])
    handles = await asyncio.gather(*(send("clerk", "Pay.", run_id=queue) for _ in range(5)))
    assert [run.id for run in await runs.list(status="queued")] == [queue]
    with pytest.raises(UsageError, match="Only a worker"):
        await agent.resume(queue)
    async with worker(agent):
        results = [await handle.result() for handle in handles]
        results += [await (await send("clerk", "Pay.", run_id=queue)).result(), await RunHandle(client, queue).result()]
    assert results == [await agent.resume(queue)] * 7 and paid == [1]
    assert not agent.memory.messages
    for name, task in [("clerk", "Pay more."), ("other", "Pay.")]:
        with pytest.raises(UsageError, match="new run_id"):
            await send(name, task, run_id=queue)


async def test_results_of_typed_agents_and_skills(send, worker):
    class Order(BaseModel):
        email: str

    echo = FunctionModel(lambda messages, info: messages[-1]["content"])
    targets = [decorators.Agent(echo, name=kind.__name__, output_type=kind) for kind in (str, list[int], Order)]
    steps = [Skill("double", fn=lambda ctx: StepResult(ctx.entry["to"] * 2, {"sure": True}), record=True)]
    async with worker(*targets, Skill("mail", steps=steps)):
        assert (await (await send("str", "[1]")).result()).output == "[1]"
        assert (await (await send("list", '{"result": [1]}')).result()).output == [1]
        order = await send("Order", '{"email": "kim@example.org"}')
        assert (await order.result()).output == {"email": "kim@example.org"}
        assert (await order.result(Order)).output == Order(email="kim@example.org")
        result = await (await send("mail", {"to": ["kim@example.org"]})).result()
    assert (result.value, result.resolved_by, result.metadata) == (["kim@example.org"] * 2, ("double",), {"sure": True})


async def test_the_options_of_a_run_reach_the_agent(send, worker):
    def say(messages, info):
        return f"{[m['content'] for m in messages if m['role'] == 'user']} {info['settings'].seed}"

    async with worker(Agent("a", llm=FunctionModel(say))):
        await (await send("a", "one", conversation_id="c")).result()
        handle = await send("a", "two", conversation_id="c", settings=ModelSettings(seed=7), cost_budget=0.5)
        assert (await handle.result()).content == "['one', 'two'] 7" and (await runs.get(handle.run_id)).budget == 0.5
        handle = await send("a", "b", message_history=[{"role": "user", "content": "a"}])
        assert (await handle.result()).content == "['a', 'b'] None"


async def test_the_workers_guards_see_the_task_and_temporal_sees_nothing(send, worker, client, url):
    class Quoting:
        def check_input(self, messages):
            raise GuardrailBlockedError(f"Refused: {messages[-1]['content']}")

    guards = {"pii": [PIIGuard("block")], "secrets": [SecretsGuard("block")], "own": [Quoting(), "secrets", "pii"]}
    handles = [await send(name, f"Tulips for kim@example.org, {KEY}") for name in ("own", "parrot")]
    handles += [await send("pii", "Tulips for kim@example.org"), await send("secrets", f"Tulips {KEY}")]
    assert not any(text in dump(url, "runs", "entries") for text in ("kim@", KEY))
    async with worker(parrot(), *(Agent(name, llm=TestModel(), guardrails=each) for name, each in guards.items())):
        own, plain, *blocked = await asyncio.gather(*(handle.result() for handle in handles), return_exceptions=True)
    assert "kim@example.org" in str(own) and own.run_id == handles[0].run_id and "kim@example.org" in plain.content
    assert [error.guard_type for error in blocked] == ["pii", "secrets"]
    assert "kim@" not in dump(url, "runs", "entries") and KEY not in dump(url, "runs", "entries", "vault")
    for handle in handles:
        history = b"".join(e.SerializeToString() for e in (await workflow(client, handle).fetch_history()).events)
        assert handle.run_id.encode() in history and not any(word in history for word in (b"Tulips", b"Refused"))


async def test_a_run_that_could_not_start_says_why_and_is_not_lost(send, worker, queue, monkeypatch):
    def broken(run_id):
        raise ConnectionError(f"No bank for {run_id}.")

    monkeypatch.setattr("surefoot.worker.runner.OFFERED_FOR", 0)
    monkeypatch.setattr("surefoot.worker.outages.LONGEST_OUTAGE", 0)
    async with worker(Agent("other", llm=TestModel())):
        with pytest.raises(UsageError, match=r"no agent or skill named 'parrot'\. It has: other"):
            await (handle := await send("parrot", "Hi.", run_id=queue)).result()
    async with worker(parrot(), deps=broken):
        await reaches(handle, "failed")
        with pytest.raises(ConnectionError, match=f"No bank for {queue}"):
            await handle.result()
    async with worker(parrot()):
        assert (await (await send("parrot", "Hi.", run_id=queue, cost_budget=9)).result()).content == "Hi."
    assert (await runs.get(queue)).budget == 9


async def test_a_worker_with_another_journal_says_so(send, worker, url, db):
    configure(db=db)
    async with worker(parrot()):
        await (await send("parrot", "Hi.")).result()
        configure(db=url)
        with pytest.raises(UsageError, match="same SUREFOOT_DB"):
            await (await send("parrot", "Hi.")).result()


@pytest.mark.parametrize("how", ["handle", "journal", "temporal"])
async def test_cancelling_stops_a_run_whether_it_is_running_or_paused(send, worker, client, how):
    held, paid = Held(), []
    asks = Agent("asks", llm=TestModel(), tools=[tool(lambda: paid.append(1), name="pay", requires_approval=True)])
    async with worker(held.agent, asks, grace=0):
        handles = [await send("held", "Go."), await send("asks", "Pay.")]
        waiters = [asyncio.create_task(handle.result()) for handle in handles]
        await held.entered.wait()
        await reaches(handles[1], "paused")
        for handle in handles:
            ways = {"handle": handle, "temporal": workflow(client, handle)}
            await (ways[how].cancel() if how in ways else runs.cancel(handle.run_id))
        if how == "handle":  # It lets the side effect finish.
            held.release.set()
        for handle, waiter in zip(handles, waiters, strict=True):
            with pytest.raises(RunCancelledError):
                await waiter
            with pytest.raises(WorkflowFailureError):
                await workflow(client, handle).result()
        held.release.set()
        with pytest.raises(RunCancelledError):
            await (await send("held", "Go.", run_id=handles[0].run_id)).result()
    assert "second" not in held.done and not paid
    assert [run.status for run in await runs.list()] == ["cancelled"] * 2


async def test_a_worker_that_stops_lets_a_call_end_and_hands_the_run_over(send, worker, caplog):
    caplog.set_level("INFO", "surefoot.temporal")
    errors = []
    held = Held(on_error=errors.append)
    async with worker(held.agent, grace=4) as serving:
        handle = await send("held", "Go.")
        await held.entered.wait()
        serving.cancel()
        await until(lambda: "handed to another worker" in caplog.text)
        held.release.set()
        await asyncio.wait([serving])
    assert (await runs.get(handle.run_id)).status == "queued" and held.done == ["first"]
    async with worker(held.agent):
        assert (await handle.result()).content == "Done."
    assert held.done == ["first", "second"] and not errors


async def test_a_call_that_outlasts_the_grace_is_an_unknown_outcome_and_not_a_cancellation(send, worker):
    held = Held()
    async with worker(held.agent, grace=0):
        handle = await send("held", "Go.")
        await held.entered.wait()
    assert (await runs.get(handle.run_id)).status == "queued"
    async with worker(held.agent):
        (item,) = (await reaches(handle, "paused")).pending
        await runs.resolve(handle.run_id, item.id, result="It went through.")
        assert (await handle.result()).content == "Done." and held.done == ["second"]


async def test_an_attempt_never_takes_a_run_from_an_owner_that_is_alive(send, worker, client):
    held = Held()
    async with worker(held.agent, grace=0):
        handle = await send("held", "Go.", take_over_after=5)
        await held.entered.wait()
    with pytest.raises(SurefootError) as paused:
        await held.agent.resume(handle.run_id)
    await runs.resolve(handle.run_id, paused.value.pending[0].id, rerun=True)
    held.entered.clear()
    owner = asyncio.create_task(held.agent.resume(handle.run_id))
    await held.entered.wait()

    async def tried_often():
        return (await workflow(client, handle).describe()).raw_description.pending_activities[0].attempt > 3

    async with worker(held.agent):
        await until(tried_often)
        held.release.set()
        assert await owner == await handle.result() and held.done == ["first", "second"]


async def test_an_outage_too_long_for_the_journal_does_not_fail_the_run(send, worker, postgres, monkeypatch, caplog):
    monkeypatch.setattr("surefoot.journal.db.postgres.PATIENCE", 0.1)
    held = Held()
    async with worker(held.agent):
        handle = await send("held", "Go.")
        await held.entered.wait()
        postgres.stop()
        held.release.set()
        try:
            await until(lambda: f"{handle.run_id} will be tried again" in caplog.text)
        finally:
            postgres.start()
        monkeypatch.setattr("surefoot.journal.db.postgres.PATIENCE", 60)
        # The result that could not be stored was kept, so nobody is asked about it.
        assert (await handle.result()).content == "Done." and held.done == ["first", "second"]


async def test_cancelling_a_queued_run_needs_no_worker_and_forgets_its_task(send, url):
    handle = await send("parrot", f"My key is {KEY}")
    await handle.cancel()
    with pytest.raises(RunCancelledError):
        await handle.result()
    assert KEY not in dump(url, "runs", "entries", "vault")


async def test_a_queued_run_is_not_shown_as_having_no_ceiling(send, url):
    for budget, said in [(None, "its agent's own budget"), (2, "a budget of $2"), (math.inf, "no ceiling")]:
        handle = await send("parrot", "Hi.", cost_budget=budget)
        assert said in command_line(url, "show", handle.run_id)
    assert "Start `surefoot worker`" in command_line(url, "resume", handle.run_id)


async def test_the_command_line_leaves_a_decided_run_to_its_worker(send, worker, url):
    @tool(requires_approval=True)
    def pay() -> str:
        return "Paid."

    async with worker(Agent("payer", llm=TestModel(), tools=[pay])):
        await reaches(handle := await send("payer", "Pay."), "paused")
        said = await asyncio.to_thread(command_line, url, "approve", handle.run_id)
        assert "A worker goes on with it" in said and "resume" not in said
        assert (await handle.result()).tool_calls_made == ["pay"]


async def test_a_terminated_workflow_is_reported_and_can_be_started_again(send, worker, client):
    handle = await send("parrot", "Hi.")
    await workflow(client, handle).terminate()
    with pytest.raises(SurefootError, match="Submit it again"):
        await handle.result()
    async with worker(parrot()):
        assert (await (await send("parrot", "Hi.", run_id=handle.run_id)).result()).content == "Hi."


async def test_bad_arguments_are_refused(send, temporal):
    for options in [{"run_id": ""}, {"cost_budget": -1}, {"take_over_after": 1}, {"conversation_id": 3}]:
        with pytest.raises(UsageError, match=next(iter(options))):
            await send("parrot", "Hi.", **options)
    with pytest.raises(UsageError, match="JSON"):
        await send("skill", object())
    assert await runs.list() == []
    for targets, words in [([], "list of agents"), (["parrot"], "list of agents"), ([parrot(), parrot()], "Two")]:
        with pytest.raises(UsageError, match=words):
            await serve(targets, address=temporal.address)
    with pytest.raises(UsageError, match="deps must be a function"):
        await serve([parrot()], address=temporal.address, deps={"shop": 1})
    for where in [{"address": f"127.0.0.1:{free_port()}"}, {"address": temporal.address, "namespace": "absent"}]:
        with pytest.raises(UsageError, match="Cannot use Temporal"):
            await serve([parrot()], **where)
    configure(db=":memory:")
    for attempt in (send("parrot", "Hi."), serve([parrot()], address=temporal.address)):
        with pytest.raises(UsageError, match="in memory"):
            await attempt


@pytest.mark.parametrize(("package", "extra"), [("temporalio", "temporal"), ("psycopg", "postgres")])
def test_a_missing_extra_is_named(package, extra):
    code = (
        f"import asyncio, sys; sys.modules[{package!r}] = None\n"
        "from surefoot import runs; asyncio.run(runs.list())\n"
        "import surefoot.temporal"
    )
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"needs the extra surefoot[{extra}]" in ended.stderr
