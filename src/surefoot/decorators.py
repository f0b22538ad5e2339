"""The typed Agent: `Agent[Deps, Out]`, with tools, validators and instructions added by decorators."""

from surefoot.agent.typed import Agent
from surefoot.errors import ModelRetry
from surefoot.tools import RunContext
from surefoot.types import AgentRunResult

__all__ = ["Agent", "AgentRunResult", "ModelRetry", "RunContext"]
