"""openai-agents made durable with DBOS on SQLite, for adapters.py."""

from functools import cache
from typing import Any

from dbos import DBOS
from dbos_openai_agents import DBOSRunner

from . import MAX_TURNS, Tool, openai_agents
from .openai_agents import connect

__all__ = ["build", "connect", "run"]


def build(model: Any, tools: list[Tool]) -> Any:
    DBOS(config={"name": "bench", "system_database_url": "sqlite:///dbos.db", "log_level": "ERROR"})
    agent = openai_agents.build(model, [DBOS.step(name=tool.__name__)(tool) for tool in tools])

    @DBOS.workflow()
    async def answer(prompt: str) -> str:
        return str((await DBOSRunner.run(agent, prompt, max_turns=MAX_TURNS)).final_output)

    return answer


async def run(agent: Any, prompt: str) -> str:
    _launch()
    return str(await agent(prompt))


_launch = cache(DBOS.launch)
