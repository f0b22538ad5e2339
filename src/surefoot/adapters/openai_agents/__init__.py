"""Surefoot's guarantees for an agent of the OpenAI Agents SDK: `protect(Agent(...))`."""

from surefoot.errors import missing_extra

try:
    from surefoot.adapters.openai_agents.protecting import protect
except ImportError as error:
    raise missing_extra("openai-agents", "surefoot.adapters.openai_agents") from error

__all__ = ["protect"]
