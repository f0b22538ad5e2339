"""A reply from before a deploy may call a tool by a name that it no longer has.

The framework would tell its model that there is no such tool, and the model would then make the call a second time.
"""

from collections.abc import Mapping
from typing import Any

from surefoot.blocks.foreign.request import ForeignRequest
from surefoot.errors import ReplayMismatchError
from surefoot.journal.log.folding import Log, RecordedEffect
from surefoot.types import Sealed

_NAMES = ("name", "tool_name")  # The fields in which the frameworks keep the name of a called tool,
_ARGUMENTS = ("args", "arguments", "input")  # and those in which they keep its arguments.


def with_todays_names(data: Any, renamed: Mapping[str, str]) -> Any:
    """A framework's form of a reply, in which each call has the name that its tool has now."""
    if isinstance(data, list):
        return [with_todays_names(item, renamed) for item in data]
    if not isinstance(data, dict):
        return data
    fields = dict(data)
    for field, value in data.items():
        if field in _NAMES and isinstance(value, str):
            fields[field] = renamed.get(value, value)
        elif field not in _ARGUMENTS:
            fields[field] = with_todays_names(value, renamed)
    return fields


def check_that_its_tools_remain(log: Log, recorded: RecordedEffect, reply: Sealed, today: ForeignRequest) -> None:
    """Raise ReplayMismatchError if a served reply calls a tool that was on offer then, and is unknown now."""
    called = {call["function"]["name"] for call in reply.get("tool_calls", ())}
    unknown = called - {tool["name"] for tool in today.tools} - today.renamed.keys()
    if not unknown:
        return
    offered_then = {tool["name"] for tool in log.tools(recorded.request)}
    harmless = {effect.name for effect in log.effects.values() if effect.side_effect is False and effect.attempts}
    if gone := (unknown & offered_then) - harmless:
        name = min(gone)
        raise ReplayMismatchError(
            f"The reply at effect {recorded.address} calls {name}, which this agent no longer has. If it was renamed, "
            f'give it formerly="{name}". Otherwise resume with the code that made the run, or cancel it.'
        )
