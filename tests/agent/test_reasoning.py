"""The `reasoning` event: what a provider lets one read of its model's thoughts."""

import sqlite3
from contextlib import closing

import pytest

from surefoot import Agent, runs
from surefoot.guardrails import ModelGuard, PIIGuard, TopicGuard
from surefoot.testing import FunctionModel
from surefoot.worker import Worker
from tests.support.provider import Provider


class Shouting:
    def check_output(self, reply):
        return reply.text.upper()


async def told(reply, **options):
    """The reasoning and the text of a run whose model thinks between tags."""
    with Provider(lambda request: reply) as provider:
        events = [event async for event in Agent("a", llm=provider.model(), **options).stream("Go")]
    kinds = [event.type for event in events if event.type in ("reasoning", "text")]
    assert kinds == sorted(kinds)
    return ["".join(event.text for event in events if event.type == kind) for kind in ("reasoning", "text")]


@pytest.mark.parametrize("protocol", ["chat", "anthropic", "gemini"])
async def test_a_handler_hears_the_same_reasoning_streamed_or_not(protocol):
    heard = []
    with Provider(thinking=True) as provider:
        agent = Agent("a", llm=provider.model(protocol), memory=False)
        agent.on("reasoning")(lambda event: heard.append(event.text))
        await agent.run("Go")
        *_, last = [event async for event in agent.stream("Go")]
    assert [text[:13] for text in heard] == ["Let me think."] * 2 and last.result.content == "Hello."


@pytest.mark.parametrize("action, shown", [("mask", "kim@example.org"), ("redact", "[REDACTED_EMAIL]")])
async def test_personal_data_in_it_is_treated_as_in_text(action, shown):
    reply = "<think>Mail kim@example.org.</think>Mail kim@example.org."
    assert await told(reply, guardrails=[PIIGuard(action=action)]) == [f"Mail {shown}."] * 2


async def test_a_guard_of_your_own_sees_it():
    assert await told("<think>Let me see.</think>Done.", guardrails=[Shouting()]) == ["LET ME SEE.", "DONE."]


async def test_what_a_guard_blocks_is_withheld_and_the_run_goes_on():
    assert await told("<think>Not the merger.</think>Done.", guardrails=[TopicGuard(["merger"])]) == ["", "Done."]


async def test_a_judge_is_not_paid_for_reasoning_that_nobody_asked_for():
    judge = FunctionModel(lambda messages, info: '{"violates_policy": false}')
    assert await told("<think>Let me see.</think>Done.", guardrails=[ModelGuard("Be kind.", judge)]) == ["", "Done."]
    assert judge.calls == 2  # The task and the answer.


async def test_followers_get_it_and_the_journal_has_it_masked(db):
    reply = '<think>Zofia Wójcik is at kim@example.org.</think>{"name": "Zofia Wójcik"}'
    with Provider(lambda request: reply) as provider:
        agent = Agent("a", llm=provider.model(), guardrails=[PIIGuard(fields=["name"])])
        async with Worker([agent]) as worker:
            await (await worker.submit(agent, "Who?", run_id="r")).result()
    thoughts = [event.text async for event in runs.follow("r") if event.type == "reasoning"]
    assert thoughts == ["Zofia Wójcik is at kim@example.org."]
    with closing(sqlite3.connect(db)) as connection:
        stored = str(connection.execute("SELECT * FROM events").fetchall())
    assert "reasoning" in stored and "Zofia" not in stored and "kim@" not in stored
