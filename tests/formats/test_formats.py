"""What users stored with any release must open, whole, in this one. These samples were made by release 057ab00."""

from pathlib import Path

from surefoot import Agent, runs, tool
from surefoot.skills import Skill, StepResult, arun_skill, lm
from surefoot.testing import FunctionModel, TestModel, replay
from tests.agent.test_plans import node, planner
from tests.formats.make_samples import restore
from tests.support.scripts import in_turn, script

HERE = Path(__file__).parent


def desk(ran):
    @tool(requires_approval=lambda arguments: arguments["step"] == "b")
    def work(step: str) -> str:
        """Do a step."""
        ran.append(step)
        return f"{step} for kim@example.org"

    def rounds(step):
        added = [("update_step", {"action": "add_step", "node": node("c", "b")})]
        return [*added * (step == "a"), ("work", {"step": step}), ("clerk", {"task": "File it"})]

    clerk = Agent("clerk", llm=script("Filed."))
    return Agent("desk", llm=planner([node("a"), node("b", "a")], rounds), tools=[work, clerk.as_tool()], memory=False)


def sums():
    return Agent("sums", llm=in_turn("four", "4"))


def pipeline(ran):
    ask = lm(TestModel("billing"))(
        lambda ctx, call: StepResult(call(messages=[{"role": "user", "content": ctx.entry}]))
    )
    send = Skill("send", fn=lambda ctx: StepResult(ran.append("send") or ctx.prev.value), record=True)
    return Skill("inbox", steps=[Skill("ask", fn=ask), send])


async def approve_and_resume(agent, run_id):
    await runs.approve(run_id, (await runs.get(run_id)).pending[0].id, by="lee")
    return await agent.resume(run_id)


async def test_a_stored_journal_opens_and_its_runs_go_on(db):
    restore((HERE / "journal-1.sql").read_text(encoding="utf-8"), str(db))
    ran = []
    stored = await desk(ran).run("Refund kim@example.org", run_id="done")
    assert "c for kim@example.org" in stored.content and (await runs.get("done")).decisions[0]["by"] == "lee"
    assert ((await approve_and_resume(desk(ran), "paused")).content, ran) == (stored.content, ["b", "c"])
    assert await sums().resume("typed", response_model=int) == 4
    assert ((await arun_skill(pipeline(ran), "Charged twice", run_id="skill")).value, ran) == ("billing", ["b", "c"])
    recall = Agent("a", llm=FunctionModel(lambda messages, info: messages[1]["content"]))
    assert (await recall.run("Again?", conversation_id="done")).content == "Refund kim@example.org"


async def test_stored_exports_replay():
    ran = []
    assert (await replay(desk(ran), HERE / "export-1-done.jsonl")).tool_calls_made == ["work", "clerk"] * 3
    assert await replay(sums(), HERE / "export-1-typed.jsonl", response_model=int) == 4
    assert ((await replay(pipeline(ran), HERE / "export-1-skill.jsonl")).value, ran) == ("billing", [])
