# requires: --editable=..
"""Surefoot as it comes: journal, budget and default guardrails all on."""

from collections.abc import AsyncIterator

from surefoot import Agent, ContextPolicy, Model, tool

from . import API_KEY, INSTRUCTIONS, MAX_TURNS, MODEL, Tool


def connect(base_url: str) -> Model:
    return Model(f"openai/{MODEL}", base_url=base_url, api_key=API_KEY)


def build(model: Model, tools: list[Tool]) -> Agent:
    return Agent("bench", INSTRUCTIONS, llm=model, tools=tools, memory=False, max_turns=MAX_TURNS)


def showing_all(agent: Agent) -> Agent:
    return agent.clone(context=ContextPolicy(largest_result=None))


async def run(agent: Agent, prompt: str) -> str:
    return (await agent.run(prompt)).content


def readonly(function: Tool) -> Tool:
    return tool(function, readonly=True)


async def converse(agent: Agent, prompt: str, conversation: str) -> str:
    return (await agent.run(prompt, conversation_id=conversation)).content


async def stream(agent: Agent, prompt: str) -> AsyncIterator[str]:
    async for event in agent.stream(prompt):
        if event.type == "text":
            yield event.text
