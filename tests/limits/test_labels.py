"""A run's labels and options, and the tool options that go with them."""

import asyncio
from contextlib import suppress

import pytest

from surefoot import Agent, RunContext, decorators, runs, tool
from surefoot.errors import BudgetExceededError, OutcomeUnknown, RunPaused, UsageError
from surefoot.skills import Skill, StepResult, aiter_skill, arun_skill, iter_skill, run_skill
from surefoot.testing import TestModel
from tests.support.provider import Provider
from tests.support.scripts import calls, script

KIM = {"tenant": "acme", "customer": "c7"}


def whose(ctx: RunContext) -> str:
    return ",".join(ctx.labels.values())


async def test_tools_and_sub_agents_see_the_labels_even_after_a_resume():
    clerk = decorators.Agent(script(calls("whose")), name="clerk", tools=[tool(whose, requires_approval=True)])
    boss = Agent("boss", llm=script(calls("whose", ("clerk", {"task": "Whose?"}))), tools=[whose, clerk.as_tool()])
    with pytest.raises(RunPaused) as paused:
        async for _ in boss.stream("Whose?", labels=KIM, run_id="r"):
            pass
    await runs.approve("r", paused.value.pending[0].id)
    assert (await boss.resume("r")).content == "acme,c7 | acme,c7"
    assert (await runs.get("r")).labels == KIM


def test_every_skill_runner_takes_labels():
    async def in_a_loop():
        await arun_skill(skill, "Whose?", labels=KIM)
        return [step async for step in aiter_skill(skill, "Whose?", labels=KIM)]

    agent = Agent("a", llm=script(calls("whose")), tools=[whose])
    skill = Skill("route", steps=[Skill("pass", lambda ctx: StepResult(None, resolved=False)), agent.as_skill()])
    assert run_skill(skill, "Whose?", labels=KIM).value == "acme,c7"
    list(iter_skill(skill, "Whose?", labels=KIM))
    asyncio.run(in_a_loop())
    assert len(asyncio.run(runs.list(labels=KIM))) == 4


@pytest.mark.parametrize(
    "labels", ["acme", {"tenant": 7}, {"tenant": ""}, {"": "x"}, {"a": "x" * 201}, {f"n{n}": "x" for n in range(17)}]
)
async def test_bad_labels_are_refused(labels):
    for work in (Agent("a", llm=TestModel()).run("Go.", labels=labels), runs.list(labels=labels), runs.cost(labels)):
        with pytest.raises(UsageError, match="label"):
            await work


@pytest.mark.parametrize(
    "other",
    [{"labels": {"tenant": "globex"}}, {"labels": {"tenant": "acme"}}, {"labels": {}}, {"conversation_id": "d"}],
)
async def test_a_run_id_with_other_labels_or_another_conversation_shows_nothing(other):
    given = {"run_id": "r", "labels": KIM, "conversation_id": "private"}
    await Agent("secret-agent", llm=script("The answer.")).run("The task.", **given)
    with pytest.raises(UsageError) as raised:
        await Agent("another", llm=script()).run("Another task.", **given | other)
    assert str(raised.value) == "The run_id r is in use with other labels or another conversation_id. Use a new one."


async def test_filters_match_the_runs_that_have_all_the_labels(either):
    agent = Agent(
        "a", llm=script(calls("whose")), tools=[tool(whose, requires_approval=lambda ctx, _: "customer" in ctx.labels)]
    )
    for run_id, labels in {
        "kim": KIM,
        "acme": {"tenant": "acme"},
        "other": {"tenant": "Acme", "customer": "c7"},
    }.items():
        with suppress(RunPaused):
            await agent.run("Mail kim@example.org", run_id=run_id, labels=labels, conversation_id=f"chat-{run_id}")

    async def listed(**filters):
        return [run.run_id for run in await runs.list(**filters)]

    assert await listed(labels={"tenant": "acme"}) == ["acme", "kim"]
    assert await listed(labels={"tenant": "acme"}, before="acme") == await listed(labels=KIM) == ["kim"]
    assert await listed(conversation_id="chat-other") == ["other"] and await listed(labels={"tenant": "%"}) == []
    assert [item.run_id for item in await runs.pending({"customer": "c7"}, "approval")] == ["kim", "other"]
    assert await runs.pending(KIM, "unknown_outcome") == []
    (item,) = await runs.pending(KIM)
    assert item.asked_at and item.expires_at is None

    detail = await runs.get("acme")
    assert (detail.conversation_id, detail.problem) == ("chat-acme", None) and "kim@" not in str(detail.messages)
    assert (await runs.conversation("chat-acme"))[0]["content"] == "Mail kim@example.org"


async def test_a_run_may_have_its_own_budget_and_turns():
    with Provider() as provider:
        agent = Agent("a", llm=provider.model(), cost_budget=5, memory=False)
        with pytest.raises(BudgetExceededError):
            await agent.run("Go.", cost_budget=0.001, run_id="r")
        with pytest.raises(BudgetExceededError):
            await agent.resume("r")
        await agent.run("Go.")
    agent = Agent("a", llm=script(*[calls("whose")] * 9), tools=[whose], memory=False)
    assert [(await agent.run("Go.", max_turns=most)).stop_reason == "max_turns" for most in (3, None)] == [True, False]


async def test_a_tool_that_cannot_tell_pauses_the_run_unless_it_changes_nothing():
    def ask_bank() -> str:
        raise OutcomeUnknown("No reply.")

    with pytest.raises(RunPaused) as paused:
        await Agent("a", llm=script(calls("ask_bank")), tools=[ask_bank]).run("Go.")
    assert [item.kind for item in paused.value.pending] == ["unknown_outcome"]
    harmless = tool(ask_bank, readonly=True)
    assert "No reply." in (await Agent("a", llm=script(calls("ask_bank")), tools=[harmless]).run("Go.")).content
