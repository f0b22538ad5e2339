"""The shop's agents on pydantic-ai, LangChain and openai-agents, each with its adapter and its real model client.

The frameworks are slow to import, so only the shop's processes load this file, by way of loops.py.
"""

import os
import pickle
from contextlib import suppress
from functools import cache
from pathlib import Path

import agents
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from surefoot import Price
from surefoot.adapters import langchain, openai_agents
from surefoot.adapters.pydantic_ai import Surefoot
from tests.simulation.shop.settings import LONGEST_REPLY

agents.set_tracing_disabled(True)  # Either would send traces to its vendor.
os.environ["LANGSMITH_TRACING"] = "false"
_LOOPBACK = {"verify": False, "trust_env": False}  # Loading certificates is slow, and nothing here uses TLS.


def _connection(parts):
    url = parts.settings.model["base_url"].removesuffix("/v1")
    headers = {"x-pid": str(os.getpid())}
    return {"base_url": f"{url}/v1", "api_key": parts.settings.model["api_key"], "default_headers": headers}


@cache
def _async_http(parts):
    return openai.DefaultAsyncHttpxClient(**_LOOPBACK)


def _client(parts):
    return openai.AsyncOpenAI(**_connection(parts), http_client=_async_http(parts))


def _adapter_options(parts):
    return {"tools": parts.rules_for_adapters, "prices": {"fake": Price(*parts.settings.model["price"])}}


@cache
def pydantic_agent(parts):
    return pydantic_ai.Agent(
        OpenAIChatModel("fake", provider=OpenAIProvider(openai_client=_client(parts))),
        instructions=parts.instructions,
        tools=parts.tools_for_frameworks,
        model_settings={"max_tokens": LONGEST_REPLY},
        capabilities=[Surefoot(**_adapter_options(parts))],
    )


@cache
def langchain_graph(parts):
    """Its retries make an answer of any error that they get to see."""
    http = {"http_client": openai.DefaultHttpxClient(**_LOOPBACK), "http_async_client": _async_http(parts)}
    model = ChatOpenAI(model="fake", max_tokens=LONGEST_REPLY, **_connection(parts), **http)
    middleware = [ModelRetryMiddleware(initial_delay=0.01), langchain.Surefoot(**_adapter_options(parts))]
    return create_agent(model, parts.tools_for_frameworks, system_prompt=parts.instructions, middleware=middleware)


def graph_with_checkpoints(parts, thread):
    saver = FileSaver(Path(parts.settings.folder, f"thread {thread}"))
    return langchain_graph(parts).copy({"checkpointer": saver}).with_config(configurable={"thread_id": thread})


@cache
def sdk_agent(parts):
    agent = agents.Agent(
        "clerk",
        instructions=parts.instructions,
        tools=[agents.function_tool(each) for each in parts.tools_for_frameworks],
        model=agents.OpenAIResponsesModel("fake", _client(parts)),
        model_settings=agents.ModelSettings(max_tokens=LONGEST_REPLY),
    )
    return openai_agents.protect(agent, **_adapter_options(parts))


async def stream_sdk_agent(parts, task):
    result = agents.Runner.run_streamed(sdk_agent(parts), task, max_turns=100)
    async for _ in result.stream_events():
        pass
    return result.final_output


class FileSaver(InMemorySaver):
    """One thread's checkpoints, in a file. They fall behind the journal on a kill, and while the disk is full."""

    def __init__(self, path):
        super().__init__()
        self._path = path
        if path.exists():
            storage, writes, blobs = pickle.loads(path.read_bytes())
            for thread, spaces in storage.items():
                self.storage[thread].update(spaces)
            self.writes.update(writes)
            self.blobs.update(blobs)

    def put(self, *arguments):
        config = super().put(*arguments)
        storage = {thread: dict(spaces) for thread, spaces in self.storage.items()}
        draft = self._path.with_name(f"draft {os.getpid()}")
        with suppress(OSError):
            draft.write_bytes(pickle.dumps((storage, dict(self.writes), dict(self.blobs))))
            draft.replace(self._path)
        return config
