"""LLM agents that can be left alone with money and real systems."""

from importlib import import_module
from typing import TYPE_CHECKING

from surefoot.agent import Agent
from surefoot.blocks import open_run
from surefoot.config import configure
from surefoot.conversation.context_policy import ContextPolicy
from surefoot.errors import ModelRetry
from surefoot.guardrails import GuardrailPipeline
from surefoot.limits import Budget, Limit
from surefoot.memory import ConversationMemory, SharedMemorySpace
from surefoot.models import Model, Price
from surefoot.tools import Approval, File, Happened, NotHappened, RunContext, Tool, ToolAccessPolicy, Wait, tool
from surefoot.types import AgentResult, ModelSettings

__all__ = [
    "Agent",
    "AgentResult",
    "Approval",
    "Budget",
    "ContextPolicy",
    "ConversationMemory",
    "File",
    "GuardrailPipeline",
    "Happened",
    "Limit",
    "Model",
    "ModelRetry",
    "ModelSettings",
    "NotHappened",
    "Price",
    "RunContext",
    "SharedMemorySpace",
    "Tool",
    "ToolAccessPolicy",
    "Wait",
    "configure",
    "open_run",
    "tool",
]
_ON_DEMAND = ("decorators", "mcp", "otel", "runs", "skills", "temporal", "testing", "worker")

if not TYPE_CHECKING:  # A type checker should still catch a misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _ON_DEMAND:
            raise AttributeError(f"module 'surefoot' has no attribute {name!r}")
        return import_module(f"surefoot.{name}")
