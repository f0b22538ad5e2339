# requires: agno openai sqlalchemy[asyncio]
"""agno made durable: it stores its session in SQLite after each round of tool calls."""

import os

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat

from . import Tool, agno

connect = agno.connect


def build(model: OpenAIChat, tools: list[Tool]) -> Agent:
    return agno.build(model, tools, db=SqliteDb(db_file="sessions.db"), checkpoint="tool-batch")


async def run(agent: Agent, prompt: str) -> str:
    answer = await agent.arun(prompt, session_id=os.urandom(8).hex())
    return str(answer.content)
