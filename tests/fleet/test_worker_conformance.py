"""What a Worker has to do, asked of all three back ends: embedded on SQLite, embedded on PostgreSQL, and Temporal."""

import asyncio
import sqlite3
import time
from collections import Counter
from contextlib import closing
from datetime import timedelta
from functools import partial
from typing import Literal

import pytest
from cryptography.fernet import Fernet
from pydantic import BaseModel
from temporalio.client import Client

from surefoot import Agent, RunContext, Wait, configure, decorators, runs, tool
from surefoot.errors import (
    JournalError,
    ProviderError,
    ReplayMismatchError,
    RunBusyError,
    RunCancelledError,
    RunPaused,
    UsageError,
)
from surefoot.skills import Skill, StepResult
from surefoot.testing import FunctionModel
from surefoot.worker import Worker
from tests.fleet.test_conformance import Held
from tests.fleet.waiting import reaches, until
from tests.support.provider import Call, Provider
from tests.support.scripts import calls, in_turn, script, task_of
from tests.support.servers import query

pytestmark = pytest.mark.xdist_group("fleet")


@pytest.fixture(params=["sqlite", "postgres", "temporal"])
def backend(request):
    return request.param


@pytest.fixture
def make(backend, request, queue):
    """Makes workers that share a journal, and on Temporal a task queue."""
    if backend != "sqlite":
        request.getfixturevalue("url")
    fleet = {"temporal": request.getfixturevalue("client"), "task_queue": queue} if backend == "temporal" else {}
    return partial(Worker, grace=0, **fleet)


@pytest.fixture
def sql(backend, request, db):
    def ask(statement):
        with closing(sqlite3.connect(db)) as connection:
            return connection.execute(statement).fetchall()

    return ask if backend == "sqlite" else partial(query, request.getfixturevalue("url"))


def clerk(*tools, name="clerk", **controls):
    """Calls all its tools at once, and answers with their results."""
    return Agent(name, llm=script(calls(*(each.name for each in tools))), tools=tools, **controls)


bystander = Agent("bystander", llm=FunctionModel(lambda messages, info: "Hello."))


async def has_looked(worker):
    """Wait until a run that is submitted now has ended. Whatever was due before it has been taken up by then."""
    await (await worker.submit(bystander, "Hello.")).result()


async def followed(run_id, after=None):
    return [event async for event in runs.follow(run_id, after=after)]


async def question(handle):
    (item,) = (await followed(handle.run_id))[-1].pending
    return item


class Talker:
    """Answers with all that the user has said. It holds a message that starts with "hold" until `release`."""

    def __init__(self):
        self.entered, self.release = asyncio.Event(), asyncio.Event()
        self.busy = self.most_at_once = 0

        async def brain(messages, info):
            self.busy += 1
            self.most_at_once = max(self.most_at_once, self.busy)
            try:
                if task_of(messages).startswith("hold"):
                    self.entered.set()
                    await self.release.wait()
                await asyncio.sleep(0.01)
            finally:
                self.busy -= 1
            if task_of(messages) == "ask" and messages[-1]["role"] == "user":
                return calls("ask")
            return " ".join(message["content"] for message in messages if message["role"] == "user")

        self.agent = Agent("talker", llm=FunctionModel(brain), tools=[tool(lambda: Wait("Well?"), name="ask")])


async def test_a_run_is_stored_by_submit_and_taken_up_by_a_later_worker(make, queue):
    class Order(BaseModel):
        size: int

    seen = []
    typed = decorators.Agent(script(calls("look"), '{"size": 3}'), name="typed", output_type=Order)

    @typed.tool
    def look(ctx: RunContext) -> None:
        seen.append((ctx.deps, ctx.labels))

    skill = Skill("twice", fn=lambda ctx: StepResult(ctx.entry * 2), record=True)
    submitter, labels = make([typed, skill]), {"tenant": "acme"}
    handles = [await submitter.submit(typed, "Go.", run_id=queue, labels=labels) for _ in range(2)]
    doubled = await submitter.submit("twice", [1])
    assert [run.id for run in await runs.list(status="queued", labels=labels)] == [queue]
    with pytest.raises(UsageError, match="new"):
        await submitter.submit(typed, "Go.", run_id=queue, labels={"tenant": "other"})
    async with make([typed, skill], deps=lambda run_id, labels: (run_id, labels.get("tenant"))):
        assert [(await handle.result()).output for handle in handles] == [Order(size=3)] * 2
        assert (await doubled.result()).value == [1, 1]
    assert seen == [((queue, "acme"), labels)]


async def test_an_approval_wakes_the_run_and_a_follower_gets_each_event_once(make, sql):
    @tool(requires_approval=True)
    def mail(to: str) -> str:
        return f"Sent to {to} and lou@example.org."

    agent = Agent("mailer", llm=script(calls(("mail", {"to": "kim@example.org"}), text="One moment.")), tools=[mail])
    async with make([agent], concurrency=1) as worker:
        handle, other = await worker.submit(agent, "Mail."), await worker.submit(agent, "Mail.")
        before = await followed(handle.run_id)
        await question(other)  # The paused run does not hold the only slot.
        await runs.approve(handle.run_id, before[-1].pending[0].id)
        after = await followed(handle.run_id, before[-1].id)
        assert after[-1].result == await handle.result()
        events = [event for event in before + after if event.type != "guardrail"]
        kinds = [event.type for n, event in enumerate(events) if event.type != events[n - 1].type]
        assert kinds == ["text", "model_call", "tool_call", "paused", "tool_return", "text", "model_call", "result"]
        said = "".join(event.text for event in events if event.type == "text")
        assert said == "One moment.Sent to kim@example.org and lou@example.org."
        assert len({event.call_id for event in events if event.type.startswith("tool")} - {""}) == 1
        whole = await followed(handle.run_id)
        assert whole == before[:-1] + after
        for n, event in enumerate(whole):
            assert await followed(handle.run_id, str(event.id)) == whole[n + 1 :]
        assert "@example" not in str(sql("SELECT * FROM events"))
    for each in (handle, other):
        await runs.delete(each.run_id)
    assert [sql(f"SELECT * FROM {table}") for table in ("events", "queue", "turns", "vault")] == [[]] * 4


async def test_questions_signals_and_timers_outlive_the_worker(make, queue):
    entered = Counter()

    def waiting(name, **options):
        return tool(lambda: entered.update([name]) or Wait(**options), name=name)

    agent = clerk(
        waiting("size", prompt="Which size?", type=Literal["S", "L"]),
        waiting("early", key="early", timeout=timedelta(hours=1)),
        waiting("late", key="late"),
        waiting("never", key="never", timeout=0.6),
        waiting("nap", timeout=0.6),
        tool(lambda: entered.update(["pay"]), name="pay", requires_approval=True, approval_timeout=0.6),
    )
    for _ in range(2):
        await runs.signal("early", {"paid": 1})
    async with make([agent]) as worker:
        await reaches(handle := await worker.submit(agent, "Go."), "paused")
    (size,) = [item for item in await runs.pending(kind="input") if item.prompt]
    assert (size.prompt, size.schema["enum"]) == ("Which size?", ["S", "L"])
    await runs.answer(handle.run_id, size.id, "XL")
    async with make([agent]):
        await until(lambda: _asked_again(size))
        again = await _asked_again(size)
        assert again.prompt == "Which size?" and "'S' or 'L'" in again.reason
        await runs.answer(handle.run_id, again.id, "L")
        for _ in range(2):
            await runs.signal("late", "here")
        *values, never, nap, pay = (await handle.result()).content.split(" | ")
    assert values == ["L", '{"paid":1}', "here"]
    assert "Nothing came" in never and "has passed" in nap and "Nobody approved" in pay
    assert entered == dict.fromkeys(["size", "early", "late", "never", "nap"], 1) and await runs.pending() == []


async def _asked_again(item):
    return next((each for each in await runs.pending(kind="input") if each.prompt and each.id != item.id), None)


async def test_a_signal_that_races_its_waits_reaches_one_of_them_once(make):
    agent = Agent("a", llm=FunctionModel(_wait_for_the_task), tools=[tool(_wait_for, name="wait")])
    async with make([agent]) as worker:

        async def race(n):
            handles = [await worker.submit(agent, f"key-{n}") for _ in range(2)]
            await asyncio.sleep(0.01 * n)
            await asyncio.gather(*(runs.signal(f"key-{n}", "first") for _ in range(2)))
            await runs.signal(f"key-{n}", "second")
            return sorted([(await handle.result()).content for handle in handles])

        assert await asyncio.gather(*map(race, range(4))) == [["first", "second"]] * 4


def _wait_for(key: str, timeout: float = 600):
    return Wait(key=key, timeout=timeout)


def _wait_for_the_task(messages, info):
    return calls(("wait", {"key": task_of(messages)})) if messages[-1]["role"] == "user" else messages[-1]["content"]


async def test_an_answer_that_races_its_time_out_has_one_winner(make):
    agent = clerk(tool(lambda: Wait("Well?", timeout=0.8), name="ask"))
    async with make([agent]) as worker:

        async def race(lead):
            handle = await worker.submit(agent, "Go.")
            await until(lambda: _has_asked(handle))
            detail = await runs.get(handle.run_id)
            accepted = False
            for item in detail.pending:
                await asyncio.sleep(item.expires_at.timestamp() - lead - time.time())
                try:
                    await runs.answer(handle.run_id, item.id, "Yes.")
                    accepted = True
                except UsageError as error:
                    assert "timed out" in str(error)
            assert ((await handle.result()).content == "Yes.") == accepted
            return accepted

        assert (await asyncio.gather(*map(race, [0.8, 0.01, 0.002, 0, -0.05])))[-1] is False


async def _has_asked(handle):
    return (await runs.get(handle.run_id)).status in ("paused", "done")


async def test_the_runs_of_a_conversation_take_turns_and_a_paused_one_steps_aside(make, backend, temporal):
    talker = Talker()
    own_client = {"temporal": await Client.connect(temporal.address)} if backend == "temporal" else {}
    async with make([talker.agent, bystander]) as first, make([talker.agent, bystander], **own_client) as second:
        say = partial(first.submit, talker.agent, conversation_id="c")
        asking, held = await say("ask"), await say("hold")
        later = [
            await each.submit(talker.agent, word, conversation_id="c") for each, word in [(second, "a"), (first, "b")]
        ]
        await talker.entered.wait()
        with pytest.raises(RunBusyError):
            await say("c", if_busy="reject")
        await runs.answer(asking.run_id, (await question(asking)).id, "Fine.")
        await has_looked(first)
        assert (await runs.get(asking.run_id)).status == "paused"  # It has to wait for its turn too.
        talker.release.set()
        answers = [(await handle.result()).content for handle in (held, *later)]
        await asking.result()
        assert [answer.removeprefix("ask ") for answer in answers] == ["hold", "hold a", "hold a b"]
        assert (await (await say("d", if_busy="reject")).result()).content.endswith("b d")
    assert talker.most_at_once == 1 and len(await runs.list("talker")) == 5


async def test_a_cancelled_run_frees_its_conversation_though_its_agent_has_no_worker(make):
    retired, agent = clerk(name="retired"), Talker().agent
    first = await Worker([retired]).submit(retired, "one", conversation_id="c")
    async with make([agent]) as worker:
        second = await worker.submit(agent, "two", conversation_id="c")
        await first.cancel()
        assert (await second.result()).content == "two"


async def test_an_interruption_stops_what_is_under_way_and_keeps_its_messages(make):
    talker = Talker()
    async with make([talker.agent]) as worker:
        say = partial(worker.submit, talker.agent, conversation_id="c")
        stopped = [await say("hold"), await say("queued")]
        await talker.entered.wait()
        assert (await (await say("instead", if_busy="interrupt")).result()).content == "hold queued instead"
        for handle in stopped:
            with pytest.raises(RunCancelledError):
                await handle.result()


async def test_cancelling_lets_a_side_effect_finish_and_starts_nothing_more(make):
    held, talker = Held(), Talker()
    async with make([held.agent, talker.agent]) as worker:
        paying, talking = await worker.submit(held.agent, "Go."), await worker.submit(talker.agent, "hold")
        await held.entered.wait()
        await talker.entered.wait()
        await paying.cancel()
        with pytest.raises(UsageError, match="still under way"):
            await runs.resolve(paying.run_id, (await runs.pending())[0].id, rerun=True)
        await talking.cancel()
        with pytest.raises(RunCancelledError):
            await followed(talking.run_id)  # A model call is not waited for.
        held.release.set()
        with pytest.raises(RunCancelledError):
            await paying.result()
    run = await runs.get(paying.run_id)
    assert (run.status, run.pending, held.done, run.effects[-1].status) == ("cancelled", [], ["first"], "finished")


async def test_an_outage_is_waited_out_without_a_slot_and_within_a_sub_agent(make, monkeypatch):
    down, errors, paid = [True], [], []
    pay = tool(lambda: paid.append(1), name="pay")
    fault = lambda request: "503" if down and request.results else None  # noqa: E731
    with Provider(lambda request: "Paid." if request.results else Call("pay"), faults=fault) as provider:
        payer = Agent("payer", llm=provider.model(retry_for=0), tools=[pay], on_error=errors.append)
        boss = Agent("boss", llm=script(calls(("payer", {"task": "Pay."}))), tools=[payer.as_tool()])
        talker = Talker()
        async with make([boss, payer, talker.agent], concurrency=1) as worker:
            handle = await worker.submit(boss, "Go.")
            await until(lambda: any(request.fault for request in provider.requests))
            assert (await (await worker.submit(talker.agent, "hello")).result()).content == "hello"
            down.clear()
            assert (await handle.result()).content == "Paid." and paid == [1] and not errors
            down.append(True)
            monkeypatch.setattr("surefoot.worker.outages.LONGEST_OUTAGE", 0)
            with pytest.raises(ProviderError):
                await (await worker.submit(payer, "Pay.")).result()


async def test_runs_go_on_across_a_deploy_and_one_that_cannot_is_set_aside(make, sql):
    paid = []

    def version(instructions, name, **options):
        pay = tool(lambda: paid.append(name) or "Paid.", name=name, requires_approval=True, **options)
        return Agent("desk", instructions, llm=script(calls("pay")), tools=[pay])

    async with make([version("Be brief.", "pay")]) as worker:
        handle = await worker.submit("desk", "Pay.")
        item = await question(handle)
    await runs.approve(handle.run_id, item.id)
    async with make([version("Be kind.", "send_money"), bystander]) as worker:
        with pytest.raises(ReplayMismatchError, match="formerly"):
            await handle.result()
        epoch = sql(read_epoch := "SELECT epoch FROM runs WHERE agent = 'desk'")
        await has_looked(worker)
        run = await runs.get(handle.run_id)
        assert (run.status, paid, sql(read_epoch)) == ("paused", [], epoch) and "pay" in run.problem
    async with make([version("Be kind.", "send_money", formerly="pay")]):
        assert (await handle.result()).content == "Paid."
    assert paid == ["send_money"] and (await runs.get(handle.run_id)).problem is None


async def test_a_failed_run_that_is_resumed_by_hand_keeps_its_followers_and_its_workers(make, sql):
    pay = tool(lambda: "Paid.", name="pay", requires_approval=True)
    agent = Agent("desk", llm=in_turn(KeyError("Oops."), calls("pay", text="Paying."), "Done."), tools=[pay])
    async with make([agent]) as worker:
        await reaches(handle := await worker.submit(agent, "Pay.", conversation_id="c"), "failed")
        await until(lambda: not sql("SELECT * FROM queue"))
        with pytest.raises(RunPaused) as paused:
            await agent.resume(handle.run_id)
        await runs.approve(handle.run_id, paused.value.pending[0].id)
        await reaches(handle, "done")
    turns = ["text", "model_call", "tool_call", "tool_return", "text", "model_call", "result"]
    assert [event.type for event in await followed(handle.run_id)] == turns


async def test_a_run_that_a_worker_cannot_read_holds_up_no_other_run_or_follower(make):
    agent, (old, new) = Talker().agent, (Fernet.generate_key().decode() for _ in range(2))
    configure(encryption_key=old)
    await runs.list()
    configure(encryption_key=[new, old])
    unreadable = await make([agent]).submit(agent, "first")
    await runs.cancel((cancelled := await make([agent]).submit(agent, "I am kim@example.org")).run_id)
    configure(encryption_key=old)
    async with make([agent], concurrency=1) as worker:
        handle = await worker.submit(agent, "second")
        failure, result = await asyncio.gather(cancelled.result(), handle.result(), return_exceptions=True)
    assert isinstance(failure, JournalError) and result.content == "second"
    assert (await runs.list(status="queued"))[0].id == unreadable.run_id


async def test_a_worker_leaves_alone_a_run_that_was_not_submitted(make):
    agent = clerk(tool(lambda: "Paid.", name="pay", requires_approval=True))
    async with make([agent]) as worker:
        with pytest.raises(RunPaused) as paused:
            await agent.run("Pay.", run_id="own")
        before = await followed("own")
        assert before[-1].pending[0].id == paused.value.pending[0].id
        await runs.approve("own", paused.value.pending[0].id)
        await question(await worker.submit(agent, "Pay."))
        assert (await runs.get("own")).status == "paused"
        result = await agent.resume("own")
    after = await followed("own", before[-1].id)
    kinds = ["model_call", "paused", "tool_call", "tool_return", "model_call", "result"]
    assert [event.type for event in before + after] == kinds and (after[1].result, after[-1].result) == (
        "Paid.",
        result,
    )
