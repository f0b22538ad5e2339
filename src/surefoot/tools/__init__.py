"""Tools: functions that a model may call, and the rules on who may call what."""

from surefoot.tools.context import RunContext
from surefoot.tools.policy import Permissions, ToolAccessPolicy
from surefoot.tools.tool import Tool, ToolSource, tool

__all__ = ["Permissions", "RunContext", "Tool", "ToolAccessPolicy", "ToolSource", "tool"]
