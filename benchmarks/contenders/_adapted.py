# requires: --editable=.. pydantic-ai-slim[openai,dbos] langchain langchain-openai langgraph-checkpoint-sqlite openai-agents dbos-openai-agents
"""The frameworks of adapters.py, each with its Surefoot adapter. BENCH_FRAMEWORK says which."""
# ruff: noqa: E501

import importlib
import os
from typing import Any

from surefoot import open_run

from . import INSTRUCTIONS, Tool

FRAMEWORK = os.environ["BENCH_FRAMEWORK"]
plain = importlib.import_module(f"{__package__}.{FRAMEWORK}")
adapter = importlib.import_module(f"surefoot.adapters.{FRAMEWORK}")
connect = plain.connect


def build(model: Any, tools: list[Tool]) -> Any:
    if FRAMEWORK == "pydantic_ai":
        return plain.Agent(model, instructions=INSTRUCTIONS, tools=tools, capabilities=[adapter.Surefoot()])
    if FRAMEWORK == "langchain":
        return plain.create_agent(model, tools, system_prompt=INSTRUCTIONS, middleware=[adapter.Surefoot()])
    return adapter.protect(plain.build(model, tools))


async def run(agent: Any, prompt: str) -> str:
    async with open_run("bench"):
        return str(await plain.run(agent, prompt))
