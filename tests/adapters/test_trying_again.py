"""A user says to try again while a payment is in doubt, in a history that a framework or a block keeps."""

import urllib.request

import pytest

from surefoot import Agent, open_run, runs
from surefoot.errors import ToolCallError
from tests.adapters.desk import paused
from tests.adapters.frameworks import LangChain, OpenAIAgents, PydanticAI
from tests.doubts.bank import Bank
from tests.support.provider import Call

TASK = "Pay INV-7 to kim@example.org."


def obliging(request):
    """It pays whenever the user has spoken last, with a memo if the user says to hurry."""
    last = request.messages[-1]
    if last["role"] == "tool":
        return last["content"]
    return Call("pay", {"invoice": "INV-7", "memo": "Urgent" if "hurry" in last["content"] else ""})


def as_messages(said):
    return [{"role": "user", "content": text} for text in said]


def on_pydantic_ai(provider, pay):
    from pydantic_ai.messages import ModelRequest

    agent = PydanticAI(provider.url, [pay]).agent

    async def turn(run, said):
        history = [ModelRequest.user_text_prompt(text) for text in said[:-1]]
        return (await agent.run(said[-1], message_history=history)).output

    return turn


def on_langchain(provider, pay):
    graph = LangChain(provider.url, [pay]).agent

    async def turn(run, said):
        return (await graph.ainvoke({"messages": as_messages(said)}))["messages"][-1].text

    return turn


def on_openai_agents(provider, pay):
    agent = OpenAIAgents(provider.url, [pay])
    return lambda run, said: agent.run(as_messages(said))


def in_a_loop(provider, pay):
    async def turn(run, said):
        (call,) = (await run.ask(provider.model(), as_messages(said), tools=[pay])).tool_calls
        try:
            return await run.call(pay, call.arguments)
        except ToolCallError as error:
            return str(error)

    return turn


def by_an_agent(provider, pay):
    agent = Agent("clerk", llm=provider.model(), tools=[pay])

    async def turn(run, said):
        return (await agent.run(said[-1], message_history=as_messages(said[:-1]))).content

    return turn


@pytest.mark.parametrize("way", [on_pydantic_ai, on_langchain, on_openai_agents, in_a_loop, by_an_agent])
async def test_a_later_turn_does_not_repeat_a_call_in_doubt(way, provider):
    provider.brain = obliging

    def pay(invoice: str, memo: str) -> str:
        """Pay an invoice."""
        with urllib.request.urlopen(f"{bank.url}/{200 if bank.paid else 504}", b"{}", timeout=60):
            return "Paid."

    answer = way(provider, pay)

    async def turn(*said, **options):
        async with open_run("desk", **options) as run:
            return await answer(run, said)

    with Bank() as bank:
        doubt = await paused(turn("Hello.", TASK, run_id="first"))
        assert "may have taken effect" in await turn("Hello.", TASK, "Try again.")
        assert "may have taken effect" in await turn("Hello.", TASK, TASK)
        for said in (["Hello.", TASK, "Try again, and hurry."], ["Do pay."]):
            asked = await paused(turn(*said))
            assert asked.kind == "approval" and asked.reason.count("(run first)") == 1
        assert bank.paid == ["504"]

        assert await turn("Good day.", TASK, "And hurry.") == "Paid."  # Another conversation, and another call.
        assert await turn("Hello.", TASK, "Try again.", labels={"tenant": "globex"}) == "Paid."
        await runs.resolve("first", doubt.id, result="Paid.")
        await turn("Hello.", TASK, run_id="first")
        assert await turn("Hello.", TASK, "As much again.") == "Paid."
