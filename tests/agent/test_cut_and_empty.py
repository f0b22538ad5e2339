"""A reply that was cut off or says nothing is never taken for an answer."""

import pytest
from pydantic import BaseModel

from surefoot import Agent, ModelSettings, runs
from surefoot.errors import ContextWindowExceededError, OutputValidationError
from surefoot.skills import Skill, StepResult, arun_skill, lm
from surefoot.testing import FunctionModel, replay
from tests.support.provider import Provider
from tests.support.scripts import calls, in_turn, script

SHORT = ModelSettings(max_tokens=16)
LONG = "You should refund the whole order, but only if " * 20


class Verdict(BaseModel):
    refund: bool


async def test_the_run_itself_marks_a_cut_answer_and_those_that_could_not_raise():
    with Provider(lambda request: LONG) as provider:
        writer = Agent("writer", llm=provider.model(), settings=SHORT, memory=False)
        assert (await writer.run("Go")).stop_reason == "length"

        result = await Agent("boss", llm=script(calls(("writer", {"task": "Go"}))), tools=[writer.as_tool()]).run("Go")
        assert result.tool_calls_failed == ["writer"] and "cut off" in result.content and "refund" not in result.content

        ask = lm(provider.model())(
            lambda ctx, call: StepResult(call([{"role": "user", "content": "Go"}], max_tokens=16))
        )
        for step in (writer.as_skill(), Skill("ask", ask)):
            with pytest.raises(OutputValidationError, match="cut off") as error:
                await arun_skill(step, "Go")
            assert LONG.startswith(error.value.text)


async def test_a_resume_asks_for_a_cut_answer_again():
    with Provider(lambda request: LONG) as provider:
        with pytest.raises(OutputValidationError):
            await arun_skill(Agent("w", llm=provider.model(), settings=SHORT).as_skill(), "Go", run_id="r")
        assert (await Agent("w", llm=provider.model()).as_skill().resume("r")).value == LONG


@pytest.mark.parametrize(
    ("kind", "text"), [(int, "12" * 200), (Verdict, '{"refund": true} On second thoughts, ' + LONG)]
)
async def test_a_cut_reply_is_never_a_value(kind, text):
    with Provider(lambda request: text) as provider, pytest.raises(OutputValidationError, match="cut off"):
        await Agent("a", llm=provider.model(), settings=SHORT).run("Go", response_model=kind)


async def test_an_empty_reply_is_asked_for_again_once(tmp_path):
    def look() -> str:
        return "seen"

    agent = Agent("a", llm=(model := in_turn(calls("look"), "", "Found it.")), tools=[look], max_turns=2)
    assert (await agent.run("Go", run_id="r")).content == "Found it."
    assert [message["role"] for message in model.seen[-1]] == ["system", "user", "assistant", "tool", "user"]
    await runs.export("r", tmp_path / "r")
    assert (await replay(agent, tmp_path / "r")).content == "Found it."

    silent = in_turn(calls("look"), "", " ", "Too late.")
    assert ((await Agent("a", llm=silent, tools=[look]).run("Go")).content.strip(), silent.calls) == ("", 3)


async def test_an_empty_summary_never_replaces_the_history():
    summaries = ["", "", "They talked about teapots."]

    def answer(messages, info):
        if messages[0]["content"].startswith("Summarise"):
            return summaries.pop(0) if len(summaries) > 1 else summaries[0]
        if len(str(messages)) > 3000:
            raise ContextWindowExceededError("Too long.", 400)
        return messages[1]["content"][:80]

    agent = Agent("a", llm=FunctionModel(answer))
    await agent.run("teapots " * 300, conversation_id="c")
    with pytest.raises(OutputValidationError, match="empty summary"):
        await agent.run("And cups? " * 60, conversation_id="c", run_id="r")
    assert (await agent.run("Hi", conversation_id="c")).content.startswith("teapots")
    assert "They talked about teapots." in (await agent.resume("r")).content
