"""What imports.py does, for a shop that has agents on other frameworks.

These build most of their types on first use. So each is run once here, with no adapter and so with no journal.
"""

import asyncio

import agents
import openai
import pydantic_ai

from tests.simulation.shop import frameworks, imports  # noqa: F401
from tests.support.provider import KEY, Call, Provider


def look() -> str:
    """Look."""
    return "Nothing."


async def run_each_once(url):
    async with openai.AsyncOpenAI(base_url=url, api_key=KEY) as client:
        model = frameworks.OpenAIChatModel("fake", provider=frameworks.OpenAIProvider(openai_client=client))
        await pydantic_ai.Agent(model, tools=[look]).run("Look.")
        agent = agents.Agent("a", tools=[agents.function_tool(look)], model=agents.OpenAIResponsesModel("fake", client))
        async for _ in agents.Runner.run_streamed(agent, "Look.").stream_events():
            pass
    graph = frameworks.create_agent(frameworks.ChatOpenAI(model="fake", base_url=url, api_key=KEY), [look])
    graph.invoke({"messages": ["Look."]})


with Provider(lambda request: "Done." if request.results else Call("look")) as provider:
    asyncio.run(run_each_once(f"{provider.url}/v1"))
