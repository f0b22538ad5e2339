"""Waits with no worker: a run pauses, and a resume takes the value."""

import asyncio
import time
from datetime import date, timedelta
from typing import Literal

import pytest
from pydantic import BaseModel, field_validator

from surefoot import Agent, Limit, Wait, runs, tool
from surefoot.errors import BudgetExceededError, GuardrailBlockedError, RunPaused, UsageError
from surefoot.guardrails import TopicGuard
from surefoot.skills import Skill, StepResult, arun_skill
from surefoot.strategies import NoActionAgentStrategy
from surefoot.testing import replay
from surefoot.tools import waits
from tests.support.scripts import calls, in_turn, script, stored_bytes

KEY = "AKIA" + "Q7W3E5R2T6Y4U2I7"


class Parcel(BaseModel):
    size: Literal["S", "L"]
    count: int = 1

    @field_validator("count")
    @classmethod
    def _few(cls, count):
        if count > 9:
            raise ValueError("at most 9")
        return count


def asker(wait, entered=None, **controls):
    def ask():
        (entered if entered is not None else []).append(1)
        return wait()

    return Agent("asker", llm=script(calls("ask")), tools=[ask], memory=False, **controls)


async def paused(work):
    with pytest.raises(RunPaused) as caught:
        await work
    (item,) = caught.value.pending
    return item


async def test_the_tool_is_entered_once_and_the_answer_passes_the_guards(db, tmp_path):
    entered, told = [], []
    agent = asker(lambda: Wait("Where should kim@example.org's parcel go?"), entered)
    agent.on("paused")(told.append)
    item = await paused(agent.run("Go.", run_id="r"))
    assert (item.kind, item.prompt, item.schema) == ("input", "Where should kim@example.org's parcel go?", {})
    assert told[0].pending == [item] == await runs.pending(kind="input")
    assert await paused(agent.resume("r")) == item
    assert [check.verdict for check in await runs.check(agent)] == ["continues"]
    with pytest.raises(UsageError, match="Use answer"):
        await runs.approve("r", item.id)
    for _ in range(2):
        await runs.answer("r", item.id, f"To lou@example.org, {KEY}", by="kim")
    with pytest.raises(UsageError, match="first decision stands"):
        await runs.answer("r", item.id, "Elsewhere.")
    assert (await agent.resume("r")).content == "To lou@example.org, [REDACTED_SECRET]"
    assert "@example" not in str(agent._model.seen) + str(await runs.get("r"))
    assert entered == [1]
    await runs.export("r", tmp_path / "run.jsonl")
    for tools in ("recorded", "live"):
        await replay(agent, tmp_path / "run.jsonl", tools=tools)
    await runs.delete_conversation("none")  # It empties the write-ahead log.
    assert entered == [1, 1] and KEY.encode() not in stored_bytes(db)


async def test_a_guard_can_block_an_answer():
    agent = asker(lambda: Wait("Well?"), guardrails=[TopicGuard(["tulips"])])
    await runs.answer("r", (await paused(agent.run("Go.", run_id="r"))).id, "Tulips.")
    with pytest.raises(GuardrailBlockedError):
        await agent.resume("r")


@pytest.mark.parametrize("found", ["in memory", "by name", "only its schema"])
async def test_a_value_that_does_not_fit_puts_the_question_again(found, monkeypatch):
    agent = asker(lambda: Wait("Which parcel?", type=Parcel, timeout=600))
    first = item = await paused(agent.run("Go.", run_id="r"))
    if found != "in memory":  # As in another process.
        waits._types.clear()
    if found == "only its schema":
        monkeypatch.delitem(globals(), "Parcel")
    wrong = [({"size": "XL"}, "size"), ({"size": "S", "count": 10}, "at most 9")]
    for value, reason in wrong[: 1 if found == "only its schema" else 2]:
        await runs.answer("r", item.id, value)
        item = await paused(agent.resume("r"))
        assert reason in item.reason and item.id != first.id and item.expires_at == first.expires_at
    await runs.answer("r", item.id, {"size": "L", "count": 2})
    assert (await agent.resume("r")).content == '{"size":"L","count":2}'


async def test_an_early_signal_needs_no_pause_and_is_kept_for_seven_days(monkeypatch, db):
    agent = asker(lambda: Wait(key="paid-by-kim"))
    await runs.signal("paid-by-kim", {"a": 1, "b": 2})
    assert (await agent.run("Go.")).content == '{"a":1,"b":2}'
    await runs.signal("paid-by-kim", {"b": 2, "a": 1})  # A repeat.
    item = await paused(agent.run("Go.", run_id="cancelled"))
    await runs.cancel("cancelled")
    await runs.signal("paid-by-kim", "second")  # It must not be lost on the cancelled run.
    assert (item.key, (await agent.run("Go.")).content) == ("paid-by-kim", "second")
    await runs.signal("paid-by-kim", "stale")
    monkeypatch.setattr("surefoot.journal.signals.KEPT_FOR", 0)
    assert (await paused(agent.resume("cancelled"))).id != item.id


async def test_after_its_deadline_nothing_can_be_decided_even_with_no_worker():
    paid = []
    pay = tool(lambda: paid.append(1), name="pay", requires_approval=True, approval_timeout=0.05)
    agent = Agent("a", llm=script(calls("pay")), tools=[pay])
    item = await paused(agent.run("Pay.", run_id="r"))
    await asyncio.sleep(max(0, item.expires_at.timestamp() - time.time()) + 0.01)
    assert await runs.pending() == []
    with pytest.raises(UsageError, match="timed out"):
        await runs.approve("r", item.id)
    assert "Nobody approved" in (await agent.resume("r")).content and not paid


async def test_a_sub_agent_and_a_skills_step_can_wait():
    entered = []
    inner = asker(lambda: Wait("Well?"), entered)
    outer = Agent("outer", llm=script(calls(("asker", {"task": "Ask."}))), tools=[inner.as_tool()])
    await runs.answer("r", (await paused(outer.run("Go.", run_id="r"))).id, "Fine.")
    assert (await outer.resume("r")).content == "Fine."

    ask = Skill("ask", fn=lambda ctx: entered.append(2) or Wait("How many?", type=int), record=True)
    skill = Skill("order", steps=[ask, Skill("double", fn=lambda ctx: StepResult(ctx.prev.value * 2))])
    await runs.answer("s", (await paused(arun_skill(skill, "Go.", run_id="s"))).id, "21")
    assert (await arun_skill(skill, "Go.", run_id="s")).value == 42 and entered == [1, 2]
    with pytest.raises(UsageError, match="record=True"):
        await arun_skill(Skill("ask", fn=lambda ctx: Wait("Well?")), "Go.")


async def test_a_wait_outlives_a_deploy_and_counts_once_against_a_limit():
    def version(name, **options):
        def charge(order: str):
            entered.append(name)
            return Wait(key=order)

        made = tool(charge, name=name, limits=[limit], **options)
        return Agent("a", f"Use {name}.", llm=script(calls(("charge", {"order": "A1"}))), tools=[made], memory=False)

    entered, limit = [], Limit(1, per="order", name="charges")
    await paused(version("charge").run("Go.", run_id="r"))
    assert "limit" in (await version("charge").run("Go.")).content
    await runs.signal("A1", "Paid.")
    assert (await version("bill", formerly="charge").resume("r")).content == "Paid."
    assert entered == ["charge"] and await limit.used(order="A1") == 1


async def test_a_bug_in_new_code_does_not_fail_a_run_that_waits():
    class Broken(NoActionAgentStrategy):
        async def run(self):
            raise KeyError("Oops.")

    item = await paused(asker(lambda: Wait("Well?"), []).run("Go.", run_id="r"))
    with pytest.raises(KeyError):
        await Agent("asker", llm=script(), strategy=Broken).resume("r")
    run = await runs.get("r")
    assert (run.status, run.pending) == ("paused", [item]) and "Oops" in run.problem


async def test_a_time_out_beyond_the_calendar_is_none():
    pay = tool(lambda: None, name="pay", requires_approval=True, approval_timeout=1e12)
    for agent in (
        asker(lambda: Wait("Well?", timeout=timedelta.max)),
        Agent("a", llm=script(calls("pay")), tools=[pay]),
    ):
        await paused(agent.run("Go."))
    assert [item.expires_at for item in await runs.pending()] == [None, None]


async def test_a_signal_goes_to_the_run_that_took_a_failed_ones_place(either):
    wait = tool(lambda: Wait(key="paid"), name="wait")
    broke = Agent("broke", llm=in_turn(BudgetExceededError("Spent.", 1, 1)))
    failing = Agent("a", llm=script(calls("wait", ("broke", {"task": "Go."}))), tools=[wait, broke])
    with pytest.raises(BudgetExceededError):
        await failing.run("Go.")
    await paused((second := asker(wait.fn)).run("Go.", run_id="r"))
    assert len(await runs.pending()) == 2
    await runs.signal("paid", "Yes.")
    assert (await second.resume("r")).content == "Yes."


async def test_bad_waits_and_values_are_refused():
    for options, words in [
        ({}, "needs a prompt"),
        ({"prompt": " "}, "prompt"),
        ({"key": 7}, "key"),
        ({"timeout": -1}, "timeout"),
        ({"prompt": "Well?", "type": asyncio.Lock}, "JSON data"),
    ]:
        with pytest.raises(UsageError, match=words):
            Wait(**options)
    for key, value, words in [("", 1, "key"), ("k", object(), "JSON"), ("k", "x" * 1_000_001, "limit")]:
        with pytest.raises(UsageError, match=words):
            await runs.signal(key, value)


class Delivery(BaseModel, strict=True):
    day: date


async def test_a_strict_type_takes_an_answer_that_came_as_json():
    agent = asker(lambda: Wait(prompt="When?", type=Delivery))
    with pytest.raises(RunPaused) as paused:
        await agent.run("Go", run_id="r")
    await runs.answer("r", paused.value.pending[0].id, {"day": "2026-01-02"})
    assert (await agent.resume("r")).content == '{"day":"2026-01-02"}'
