"""Tools: functions that a model may call, and the rules on who may call what."""

from surefoot.tools.approval import Approval
from surefoot.tools.context import RunContext
from surefoot.tools.files import File
from surefoot.tools.options import ToolOptions
from surefoot.tools.policy import Permissions, PolicyRules, ToolAccessPolicy, rules_of
from surefoot.tools.reconciling import Happened, NotHappened
from surefoot.tools.source import Toolset, ToolSource, source_of
from surefoot.tools.tool import (
    Mechanics,
    Tool,
    approval_rule_of,
    as_tool,
    decoded_arguments,
    delegating_tool,
    has_side_effect,
    limited,
    mechanics_of,
    tool,
    tool_name,
    tool_with_schema,
)
from surefoot.tools.waits import Wait

__all__ = [
    "Approval",
    "File",
    "Happened",
    "Mechanics",
    "NotHappened",
    "Permissions",
    "PolicyRules",
    "RunContext",
    "Tool",
    "ToolAccessPolicy",
    "ToolOptions",
    "ToolSource",
    "Toolset",
    "Wait",
    "approval_rule_of",
    "as_tool",
    "decoded_arguments",
    "delegating_tool",
    "has_side_effect",
    "limited",
    "mechanics_of",
    "rules_of",
    "source_of",
    "tool",
    "tool_name",
    "tool_with_schema",
]
