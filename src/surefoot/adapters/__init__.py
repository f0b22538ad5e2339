"""Surefoot's guarantees for an agent on another framework. docs/adapters.md is the guide.

Import the one that you need: `pydantic_ai`, `langchain` or `openai_agents`. Each has an extra of the same name.
"""

from surefoot.blocks.foreign import ToolRules, tool_context

__all__ = ["ToolRules", "tool_context"]
