"""LLM agents that can be left alone with money and real systems."""

from surefoot.agent import Agent
from surefoot.config import configure
from surefoot.errors import ModelRetry
from surefoot.guardrails import GuardrailPipeline
from surefoot.memory import ConversationMemory, SharedMemorySpace
from surefoot.models import Model, Price
from surefoot.tools import RunContext, Tool, ToolAccessPolicy, tool
from surefoot.types import AgentResult, ModelSettings

__all__ = [
    "Agent",
    "AgentResult",
    "ConversationMemory",
    "GuardrailPipeline",
    "Model",
    "ModelRetry",
    "ModelSettings",
    "Price",
    "RunContext",
    "SharedMemorySpace",
    "Tool",
    "ToolAccessPolicy",
    "configure",
    "tool",
]
