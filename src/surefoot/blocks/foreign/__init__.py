"""What an adapter needs in order to make another framework's model calls and tool calls the effects of an open run.

Nothing here knows any one framework. An adapter describes each call, passes a function that makes it, and converts
what comes back.
"""

from surefoot.blocks.foreign.adapter import Adapter, is_under_a_budget
from surefoot.blocks.foreign.client import ForeignModel, Prices, Send
from surefoot.blocks.foreign.request import ForeignRequest, reply_with, tool_call
from surefoot.blocks.foreign.stopping import in_providers_hands, refusal, stopping_the_run
from surefoot.blocks.foreign.tools import ForeignTool, ToolOutput, ToolRules, in_own_form, tool_context

__all__ = [
    "Adapter",
    "ForeignModel",
    "ForeignRequest",
    "ForeignTool",
    "Prices",
    "Send",
    "ToolOutput",
    "ToolRules",
    "in_own_form",
    "in_providers_hands",
    "is_under_a_budget",
    "refusal",
    "reply_with",
    "stopping_the_run",
    "tool_call",
    "tool_context",
]
