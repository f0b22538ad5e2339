"""One small interface over the three frameworks, each with its real model client, so that one suite runs on all.

`Framework(url, tools, ...)` builds an agent. `tools` are functions or Surefoot tools; `rules` go to the adapter.
"""

import os
from contextlib import asynccontextmanager

from surefoot import Price
from tests.support.provider import KEY

os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"  # It would send traces to OpenAI.
os.environ["LANGSMITH_TRACING"] = "false"
PRICES = {"fake": Price(3, 15, 0.3, 3.75)}


class PydanticAI:
    def __init__(self, url, tools=(), *, rules=None, instructions="Help.", output=None, model="fake", prices=PRICES):
        from pydantic_ai import Agent

        from surefoot.adapters.pydantic_ai import Surefoot

        self.agent = Agent(
            self.model(url, model),
            instructions=instructions,
            tools=tools,
            output_type=output or str,
            capabilities=[Surefoot(tools=rules, prices=prices)],
        )
        self.options = {}

    def model(self, url, name):
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        return OpenAIChatModel(name, provider=OpenAIProvider(base_url=f"{url}/v1", api_key=KEY))

    async def run(self, task):
        return (await self.agent.run(task, **self.options)).output

    def run_sync(self, task):
        return self.agent.run_sync(task).output

    async def stream(self, task):
        async with self.agent.run_stream(task) as result:
            async for text in result.stream_text(delta=True, debounce_by=None):
                yield text

    @asynccontextmanager
    async def with_mcp(self, command, *arguments):
        from fastmcp.client.transports import StdioTransport
        from pydantic_ai.mcp import MCPToolset

        self.options = {"toolsets": [MCPToolset(StdioTransport(command, list(arguments), keep_alive=False))]}
        yield


class LangChain:
    saver = None
    config = None

    def __init__(self, url, tools=(), *, rules=None, instructions="Help.", output=None, model="fake", prices=PRICES):
        from langchain.agents import create_agent

        from surefoot.adapters.langchain import Surefoot

        def build(more=()):
            self.agent = create_agent(
                self.model(url, model),
                [*tools, *more],
                system_prompt=instructions,
                response_format=output,
                middleware=[Surefoot(tools=rules, prices=prices)],
                checkpointer=self.saver,
            )

        self.build = build
        build()

    def model(self, url, name):
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(model=name, base_url=f"{url}/v1", api_key=KEY)

    def answer(self, state):
        return state.get("structured_response") or state["messages"][-1].text

    async def run(self, task):
        return self.answer(await self.agent.ainvoke({"messages": [("user", task)]}, self.config))

    def run_sync(self, task):
        return self.answer(self.agent.invoke({"messages": [("user", task)]}, self.config))

    async def stream(self, task):
        async for message, _ in self.agent.astream({"messages": [("user", task)]}, self.config, stream_mode="messages"):
            if message.type != "tool" and message.text:
                yield message.text

    @asynccontextmanager
    async def with_mcp(self, command, *arguments):
        from fastmcp import Client
        from fastmcp.client.transports import StdioTransport
        from langchain.mcp import MCPAdapter

        async with MCPAdapter(Client(StdioTransport(command, list(arguments), keep_alive=False))) as server:
            self.build(await server.list_tools())
            yield


class LangChainOnAnthropic(LangChain):
    def model(self, url, name):
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(model=name, base_url=url, api_key=KEY)


class LangGraphWithCheckpoints(LangChain):
    """Its checkpoints lie beside the journal, and each run has a thread. An unfinished one is resumed with None."""

    def __init__(self, *arguments, **options):
        import sqlite3

        from langgraph.checkpoint.sqlite import SqliteSaver

        class Saver(SqliteSaver):  # The async one would belong to one event loop.
            async def aget_tuple(self, *given):
                return self.get_tuple(*given)

            async def aput(self, *given):
                return self.put(*given)

            async def aput_writes(self, *given, **named):
                return self.put_writes(*given, **named)

        self.saver = Saver(sqlite3.connect(os.environ["CHECKPOINTS"], check_same_thread=False))
        self.saver.conn.execute("PRAGMA synchronous=OFF")
        super().__init__(*arguments, **options)

    @property
    def config(self):
        from surefoot.blocks import current_run

        return {"configurable": {"thread_id": getattr(current_run(), "run_id", "none")}}

    async def run(self, task):
        has_begun = (await self.agent.aget_state(self.config)).values
        return self.answer(await self.agent.ainvoke(None, self.config)) if has_begun else await super().run(task)


class OpenAIAgents:
    def __init__(self, url, tools=(), *, rules=None, instructions="Help.", output=None, model="fake", prices=PRICES):
        from agents import Agent, FunctionTool, function_tool

        from surefoot.adapters.openai_agents import protect

        listed = [tool if isinstance(tool, FunctionTool) else function_tool(tool) for tool in tools]
        agent = Agent("desk", instructions=instructions, tools=listed, model=self.model(url, model), output_type=output)
        self.agent = protect(agent, tools=rules, prices=prices)

    def model(self, url, name):
        from agents import OpenAIResponsesModel
        from openai import AsyncOpenAI

        return OpenAIResponsesModel(name, AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY))

    async def run(self, task):
        from agents import Runner

        return (await Runner.run(self.agent, task)).final_output

    def run_sync(self, task):
        from agents import Runner

        return Runner.run_sync(self.agent, task).final_output

    async def stream(self, task):
        from agents import Runner

        async for event in Runner.run_streamed(self.agent, task).stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                yield event.data.delta

    @asynccontextmanager
    async def with_mcp(self, command, *arguments):
        from agents.mcp import MCPServerStdio

        params = {"command": command, "args": list(arguments)}
        async with MCPServerStdio(params, client_session_timeout_seconds=120) as server:
            self.agent.mcp_servers = [server]
            yield


class OpenAIAgentsOnChat(OpenAIAgents):
    def model(self, url, name):
        from agents import OpenAIChatCompletionsModel
        from openai import AsyncOpenAI

        return OpenAIChatCompletionsModel(name, AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY))


THREE = [PydanticAI, LangChain, OpenAIAgents]
FOUR = [*THREE, LangGraphWithCheckpoints]
EACH_CLIENT = [*THREE, LangChainOnAnthropic, OpenAIAgentsOnChat]
