"""LangChain with middleware that does nothing, for adapters.py. No adapter can add less than this does."""

from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware

from . import INSTRUCTIONS, Tool
from .langchain import connect, run

__all__ = ["build", "connect", "run"]


class Nothing(AgentMiddleware):
    """Its hooks are plain functions, as the adapter's are. LangChain spends far more around an `async def`."""

    def awrap_model_call(self, request: Any, handler: Any) -> Any:
        return handler(request)

    def awrap_tool_call(self, request: Any, handler: Any) -> Any:
        return handler(request)


def build(model: Any, tools: list[Tool]) -> Any:
    return create_agent(model, tools, system_prompt=INSTRUCTIONS, middleware=[Nothing()])
