# requires: pydantic-ai-slim[openai,dbos]
"""pydantic-ai made durable with DBOS on SQLite. DBOS registers one agent at launch, so `build` cannot be timed."""

from functools import cache
from typing import Any

from dbos import DBOS
from pydantic_ai import Agent
from pydantic_ai.durable_exec.dbos import DBOSDurability

from . import INSTRUCTIONS, Tool
from .pydantic_ai import LIMITS, connect

__all__ = ["build", "connect", "run"]


def build(model: Any, tools: list[Tool]) -> Any:
    DBOS(config={"name": "bench", "system_database_url": "sqlite:///dbos.db", "log_level": "ERROR"})
    steps = [DBOS.step(name=tool.__name__)(tool) for tool in tools]
    agent = Agent(model, name="bench", instructions=INSTRUCTIONS, tools=steps, capabilities=[DBOSDurability()])

    @DBOS.workflow()
    async def answer(prompt: str) -> str:
        return str((await agent.run(prompt, usage_limits=LIMITS)).output)

    return answer


async def run(agent: Any, prompt: str) -> str:
    _launch()
    return str(await agent(prompt))


_launch = cache(DBOS.launch)
