"""Nothing that a framework or its user catches turns the end of a run into an answer."""

import asyncio

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    ToolRetryMiddleware,
    wrap_model_call,
)
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.test import TestModel as FreeModel

from surefoot import open_run, runs
from surefoot.adapters import langchain
from surefoot.adapters.pydantic_ai import Surefoot
from surefoot.errors import BudgetExceededError, GuardrailBlockedError, UsageError
from surefoot.guardrails import TopicGuard
from tests.adapters.desk import TASK, script
from tests.adapters.frameworks import PRICES, THREE, LangChain, OpenAIAgents, PydanticAI
from tests.support.provider import Call

INPUT = {"messages": [("user", TASK)]}
STOPS = {
    BudgetExceededError: {"cost_budget": 0.00001},
    GuardrailBlockedError: {"guardrails": [TopicGuard(["INV-7"])]},
}


@wrap_model_call
async def apologise(request, handler):
    try:
        return await handler(request)
    except Exception:
        return AIMessage("Sorry.")


class Apologise(AbstractCapability):
    async def on_model_request_error(self, ctx, *, request_context, error):
        return pydantic_ai.ModelResponse([pydantic_ai.TextPart("Sorry.")])


def graph_with(url, middleware, tools=(), rules=None, **options):
    last = langchain.Surefoot(tools=rules, prices=PRICES)
    return create_agent(LangChain.model(None, url, "fake"), tools, middleware=[middleware, last], **options)


def pydantic_agent(model, *capabilities):
    return pydantic_ai.Agent(model, capabilities=[*capabilities, Surefoot(prices=PRICES)])


def catchers(url):
    """Each runs an agent that catches whatever its model call raises."""
    model = PydanticAI.model(None, url, "fake")
    fallback = ModelFallbackMiddleware(LangChain.model(None, url, "fake"))
    return [
        lambda: graph_with(url, ModelRetryMiddleware()).ainvoke(INPUT),
        lambda: asyncio.to_thread(graph_with(url, ModelRetryMiddleware()).invoke, INPUT),
        lambda: graph_with(url, fallback).ainvoke(INPUT),
        lambda: graph_with(url, apologise).ainvoke(INPUT),
        lambda: pydantic_agent(model, Apologise()).run(TASK),
        lambda: pydantic_agent(FallbackModel(model, FreeModel(), fallback_on=(Exception,))).run(TASK),
    ]


@pytest.mark.parametrize("stop", STOPS)
async def test_retries_fallbacks_and_error_handlers_do_not_swallow_a_stop(provider, stop):
    for number, work in enumerate(catchers(provider.url)):
        with pytest.raises(stop):
            async with open_run("desk", run_id=f"r{number}", **STOPS[stop]):
                pytest.fail(f"Agent {number} has answered: {await work()}")
        assert (await runs.get(f"r{number}")).error.startswith(stop.__name__)
    assert not provider.requests


async def test_a_thread_keeps_no_made_up_answer_and_goes_on_with_more_money(provider):
    provider.brain = lambda request: "Hello."
    graph = graph_with(provider.url, apologise, checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "t"}}
    with pytest.raises(BudgetExceededError):
        async with open_run("desk", run_id="r", cost_budget=0.00001):
            await graph.ainvoke(INPUT, thread)
    async with open_run("desk", run_id="r", cost_budget=1):
        assert [message.text for message in (await graph.ainvoke(None, thread))["messages"]] == [TASK, "Hello."]


@pytest.mark.parametrize("outer", ["LangChain's tool retries", "a failure function", "a tool that catches"])
async def test_a_sub_agents_spent_budget_is_no_tool_error(provider, outer):
    clerk = PydanticAI(provider.url, instructions="Clerk. " * 10_000)

    async def delegate() -> str:
        """Ask the clerk."""
        try:
            return await clerk.run(TASK)
        except Exception:
            if outer == "a tool that catches":
                return "It did not work."
            raise

    rules = {"delegate": {"runs_agent": True}}
    provider.brain = lambda request: (
        "Paid." if request.system.startswith("Clerk") else script(Call("delegate"))(request)
    )

    async def handle(cost_budget):
        async with open_run("desk", run_id="r", cost_budget=cost_budget):
            if outer == "a failure function":
                made = agents.function_tool(delegate, failure_error_function=lambda ctx, error: "It did not work.")
                return await OpenAIAgents(provider.url, [made], rules=rules).run(TASK)
            graph = graph_with(provider.url, ToolRetryMiddleware(), [delegate], rules)
            return (await graph.ainvoke(INPUT))["messages"][-1].text

    with pytest.raises(BudgetExceededError):
        await handle(0.05)
    assert await handle(5) == "Paid."


@pytest.mark.parametrize("framework", THREE)
async def test_a_spent_budget_ends_the_run_even_if_the_signal_is_caught(framework, provider):
    with pytest.raises(BudgetExceededError):
        async with open_run("desk", run_id="r", cost_budget=0.00001):
            await asyncio.gather(framework(provider.url).run(TASK), return_exceptions=True)
    assert (await runs.get("r")).status == "failed"


async def test_retries_do_not_swallow_a_refusal(provider):
    with pytest.raises(UsageError, match="open_run"):
        await graph_with(provider.url, ModelRetryMiddleware()).ainvoke(INPUT)
    with pytest.raises(UsageError, match="provider's own tool"):
        async with open_run("desk"):
            await graph_with(provider.url, ModelRetryMiddleware(), [{"type": "web_search"}]).ainvoke(INPUT)
