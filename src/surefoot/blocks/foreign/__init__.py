"""What an adapter needs in order to make another framework's model calls and tool calls the effects of an open run.

Nothing here knows any one framework. An adapter describes each call, passes a function that makes it, and converts
what comes back.
"""

from surefoot.blocks.foreign.adapter import Adapter
from surefoot.blocks.foreign.client import ForeignModel, Prices, Send
from surefoot.blocks.foreign.prompt import Prompt, tool_call
from surefoot.blocks.foreign.tools import ForeignTool, ToolOutput, ToolRules, tool_context

__all__ = [
    "Adapter",
    "ForeignModel",
    "ForeignTool",
    "Prices",
    "Prompt",
    "Send",
    "ToolOutput",
    "ToolRules",
    "tool_call",
    "tool_context",
]
