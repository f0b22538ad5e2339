"""A conversation that is held inside a skill's step is named by each run, and not copied."""

import sqlite3
from contextlib import closing, suppress
from datetime import timedelta

import pytest

from surefoot import Agent, runs, tool
from surefoot.errors import RunPaused
from surefoot.skills import Skill, StepResult, arun_skill
from surefoot.testing import FunctionModel
from tests.support.scripts import calls, replayed, results, script, since_task, task_of


def inbox(times=1):
    """Its answer is all that the user has said so far."""

    def answer(messages, info):
        if task_of(messages) == "Refund" and not results(since_task(messages)):
            return calls("refund")
        return "|".join(message["content"][:30] for message in messages if message["role"] == "user")

    agent = Agent("desk", llm=FunctionModel(answer), tools=[tool(lambda: "", name="refund", requires_approval=True)])

    async def reply(ctx):
        return StepResult([(await agent.run(ctx.entry, conversation_id="c")).content for _ in range(times)][-1])

    return Skill("inbox", reply)


async def test_later_turns_do_not_store_an_earlier_one_again(db):
    await arun_skill(inbox(), "x" * 30 + " the first turn")
    await arun_skill(inbox(), "Second")
    await runs.prune(timedelta(0))
    for n in range(3):
        await arun_skill(inbox(), "More", run_id=f"r{n}")
    with closing(sqlite3.connect(db)) as reader:
        assert reader.execute("SELECT data FROM entries WHERE data LIKE '%the first turn%'").fetchall() == []
    assert len(await runs.conversation("c")) == 10


@pytest.mark.parametrize("times", [1, 2])
async def test_a_paused_turn_keeps_its_history_and_replays(either, tmp_path, times):
    await arun_skill(inbox(), "I am kim@example.org", run_id="first")
    with pytest.raises(RunPaused):
        await arun_skill(inbox(times), "Refund", run_id="r")
    if times == 1:
        await runs.delete("first")
        await runs.delete_conversation("c")
    for _ in range(times):
        await runs.approve("r", (await runs.pending())[0].id)
        with suppress(RunPaused):
            result = await inbox(times).resume("r")
    assert result.value == "I am kim@example.org" + "|Refund" * times
    assert (await replayed(inbox(times), "r", tmp_path)).value.endswith("|Refund" * times)


async def test_a_fork_from_any_point_answers_and_is_erased_with_the_conversation(either):
    clerk = Agent("clerk", llm=FunctionModel(lambda messages, info: f"{len(messages)} messages"))

    async def ask() -> str:
        return (await clerk.run("Go", conversation_id="c")).content

    desk = Agent("desk", llm=script(calls("ask")), tools=[tool(ask, readonly=True)], memory=False)
    for run_id in ("first", "r"):
        await desk.run("Go", run_id=run_id)
    points = range(len((await runs.get("r")).effects) + 1)
    answers = [(await desk.fork("r", at=at)).content for at in points]
    assert answers == ["6 messages"] * 3 + ["4 messages"] * 3
    await runs.erase(conversation_id="c")
    assert await runs.list() == []
