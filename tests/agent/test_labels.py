"""Labels, the options of one run, and finding runs again."""

import pytest

from surefoot import Agent, RunContext, configure, runs, tool
from surefoot.errors import BudgetExceededError, RunPaused, UsageError
from surefoot.skills import arun_skill
from surefoot.testing import FunctionModel, TestModel, replay
from tests.support.provider import Provider
from tests.support.scripts import calls


@pytest.fixture(params=["sqlite", "postgres"])
def journal(request):
    if request.param == "postgres":
        configure(db=request.getfixturevalue("postgres").schema())


async def test_tools_see_the_labels_in_sub_agents_skills_resumes_forks_and_replays(tmp_path):
    seen = []

    @tool(requires_approval=lambda ctx, arguments: ctx.labels["tenant"] == "acme", readonly=True)
    def look(ctx: RunContext):
        seen.append(dict(ctx.labels))

    clerk = Agent("clerk", llm=TestModel(), tools=[look])
    boss = Agent("boss", llm=TestModel(), tools=[clerk.as_tool()], memory=False)
    await arun_skill(clerk.as_skill(), "Go", labels={"tenant": "globex"})
    with pytest.raises(RunPaused) as paused:
        await boss.run("Go", run_id="r", labels={"tenant": "acme"})
    await runs.approve("r", paused.value.pending[0].id)
    await boss.resume("r")
    await runs.export("r", tmp_path / "r")
    await replay(boss, tmp_path / "r", tools="live")
    assert seen == [{"tenant": "globex"}, {"tenant": "acme"}, {"tenant": "acme"}]
    assert (await runs.get((await boss.fork("r", at=5)).trace_id)).labels == {"tenant": "acme"}


async def test_runs_are_found_by_label_and_conversation_and_in_pages(journal):
    agent = Agent("a", llm=TestModel(), tools=[tool(lambda: 1, name="pay", requires_approval=True)])
    for n in range(6):
        labels = {"tenant": "acme" if n < 4 else "acme'; --", "plan": "pro" if n % 2 else "free"}
        with pytest.raises(RunPaused):
            await agent.run("Go", run_id=f"r{n}", labels=labels, conversation_id=f"c{n % 3}")

    async def found(**filters):
        return [run.run_id for run in await runs.list(**filters)]

    assert await found(labels={"tenant": "acme", "plan": "pro"}) == ["r3", "r1"]
    assert await found(conversation_id="c1") == ["r4", "r1"]
    assert await found(labels={"tenant": "acme"}, before="r3", limit=2) == ["r2", "r1"]
    assert [item.run_id for item in await runs.pending({"tenant": "acme'; --"})] == ["r4", "r5"]
    assert await runs.pending(kind="unknown_outcome") == []
    run = await runs.get("r1")
    assert (run.conversation_id, run.messages[0]["content"], run.pending[0].asked_at >= run.started_at) == (
        "c1",
        "Go",
        True,
    )


async def test_an_id_with_other_labels_tells_nothing_of_its_run():
    await Agent("secret-agent", llm=TestModel()).run("Hi", run_id="r", labels={"tenant": "acme"})
    for labels in ({"tenant": "globex"}, {}):
        with pytest.raises(UsageError, match="other labels") as error:
            await Agent("b", llm=TestModel()).run("Other", run_id="r", labels=labels)
        assert "acme" not in str(error.value) and "secret" not in str(error.value)


@pytest.mark.parametrize(
    "labels", [["acme"], {"tenant": 7}, {"": "x"}, {"t": "x" * 201}, dict.fromkeys("abcdefghijklmnopq", "x")]
)
async def test_bad_labels_are_refused(labels):
    with pytest.raises(UsageError, match="label"):
        await Agent("a", llm=TestModel()).run("Hi", labels=labels)


async def test_a_runs_own_budget_and_turns_outlast_a_pause():
    model = FunctionModel(lambda messages, info: calls(("pay", {"n": len(messages)})) if info["tools"] else "Done.")
    agent = Agent("a", llm=model, tools=[tool(lambda n: n, name="pay", requires_approval=True)])
    with pytest.raises(RunPaused) as paused:
        await agent.run("Go", run_id="r", max_turns=1, cost_budget=0.5)
    await runs.approve("r", paused.value.pending[0].id)
    assert ((await agent.resume("r")).stop_reason, (await runs.get("r")).budget) == ("max_turns", 0.5)
    with Provider() as provider, pytest.raises(BudgetExceededError):
        await Agent("b", llm=provider.model(), cost_budget=5).run("Go", cost_budget=1e-9)
