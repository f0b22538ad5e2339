"""LLM agents that can be left alone with money and real systems."""

import threading
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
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

# Each name is imported when it is first used, so that a command which only reads the journal starts quickly.
_MODULE_OF = {
    "Agent": "agent",
    "AgentResult": "types",
    "Approval": "tools",
    "Budget": "limits",
    "ContextPolicy": "conversation.context_policy",
    "ConversationMemory": "memory",
    "File": "tools",
    "GuardrailPipeline": "guardrails",
    "Happened": "tools",
    "Limit": "limits",
    "Model": "models",
    "ModelRetry": "errors",
    "ModelSettings": "types",
    "NotHappened": "tools",
    "Price": "models",
    "RunContext": "tools",
    "SharedMemorySpace": "memory",
    "Tool": "tools",
    "ToolAccessPolicy": "tools",
    "Wait": "tools",
    "configure": "config",
    "open_run": "blocks",
    "tool": "tools",
}

# Two threads that import the same packages in different orders can each be handed a half-made module.
_one_thread_at_a_time = threading.RLock()

if not TYPE_CHECKING:  # A type checker should still catch a misspelt name.

    def __getattr__(name: str) -> object:
        if name in _MODULE_OF:
            with _one_thread_at_a_time:
                globals()[name] = getattr(import_module(f"surefoot.{_MODULE_OF[name]}"), name)
            return globals()[name]
        if name in ("evals", "runs", "testing"):  # Others come back here as they load, which could deadlock.
            with _one_thread_at_a_time:
                return import_module(f"surefoot.{name}")
        if name.isidentifier() and not name.startswith("_") and find_spec(f"surefoot.{name}"):
            return import_module(f"surefoot.{name}")
        raise AttributeError(f"module 'surefoot' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals().keys() | __all__]
