"""What users stored with any release must open, whole, in this one.

To add a format version, run `python -m tests.formats.test_formats` and commit the new files. Never remake old ones.
"""

import asyncio
import contextlib
import sqlite3
from pathlib import Path

import pytest

from surefoot import Agent, configure, runs, tool
from surefoot.errors import RunPaused
from surefoot.journal import export, schema
from surefoot.skills import Skill, StepResult, arun_skill, lm
from surefoot.testing import FunctionModel, TestModel, replay
from tests.agent.test_plans import node, planner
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


async def make(db):
    configure(db=db)
    for run_id in ("paused", "done"):
        with contextlib.suppress(RunPaused):
            await desk([]).run("Refund kim@example.org", run_id=run_id, conversation_id=run_id)
    await approve_and_resume(desk([]), "done")
    await sums().run("2 + 2", run_id="typed", response_model=int)
    await arun_skill(pipeline([]), "Charged twice", run_id="skill")
    for run_id in ("done", "typed", "skill"):
        await runs.export(run_id, HERE / f"export-{export.VERSION}-{run_id}.jsonl")
    with contextlib.closing(sqlite3.connect(db)) as connection:
        connection.execute("UPDATE runs SET owner = 'elsewhere| 1 0'")
        (HERE / f"journal-{schema.VERSION}.sql").write_text("\n".join(connection.iterdump()) + "\n", encoding="utf-8")


@pytest.mark.parametrize("version", [1])
async def test_a_stored_journal_opens_and_its_runs_go_on(version, db):
    with contextlib.closing(sqlite3.connect(db)) as connection:
        connection.executescript((HERE / f"journal-{version}.sql").read_text(encoding="utf-8"))
    ran = []
    stored = await desk(ran).run("Refund kim@example.org", run_id="done")
    assert "c for kim@example.org" in stored.content and (await runs.get("done")).decisions[0]["by"] == "lee"
    assert ((await approve_and_resume(desk(ran), "paused")).content, ran) == (stored.content, ["b", "c"])
    assert await sums().resume("typed", response_model=int) == 4
    assert ((await arun_skill(pipeline(ran), "Charged twice", run_id="skill")).value, ran) == ("billing", ["b", "c"])
    recall = Agent("a", llm=FunctionModel(lambda messages, info: messages[1]["content"]))
    assert (await recall.run("Again?", conversation_id="done")).content == "Refund kim@example.org"


@pytest.mark.parametrize("version", [1])
async def test_stored_exports_replay(version):
    ran = []
    assert (await replay(desk(ran), HERE / f"export-{version}-done.jsonl")).tool_calls_made == ["work", "clerk"] * 3
    assert await replay(sums(), HERE / f"export-{version}-typed.jsonl", response_model=int) == 4
    assert ((await replay(pipeline(ran), HERE / f"export-{version}-skill.jsonl")).value, ran) == ("billing", [])


if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(make(Path(folder, "journal.db")))
