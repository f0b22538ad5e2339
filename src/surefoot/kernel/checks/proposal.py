"""A tool call on its way through the checks."""

from dataclasses import dataclass, field

from surefoot.journal.pending import PendingItem
from surefoot.kernel.scope import Scope
from surefoot.kernel.slot import Slot
from surefoot.limits.limit import Demand
from surefoot.tools import Tool, mechanics_of
from surefoot.types import Json, ToolCall


class NotRun(Exception):
    """Raise in a check to give the call this result without running it."""

    def __init__(self, result: object, *, failed: bool = False, ends_run: bool = False) -> None:
        self.result, self.failed, self.ends_run = result, failed, ends_run


class Refused(Exception):
    """Raise in a check to stop the call. The model gets the message as an error."""


@dataclass(slots=True)
class Proposal:
    scope: Scope
    slot: Slot
    request: ToolCall
    found: Tool | None  # By its name, or one that it had formerly.
    arguments: Json  # As they will run: a rule, a handler or a person may have changed them.
    values: Json = field(default_factory=dict)  # The arguments as validated, defaults included.
    was_shown: bool = False  # A person has seen `arguments`, so nothing else may change them.
    approval: PendingItem | None = None  # The decision that an earlier execution asked for, if it still applies.
    reasons: list[str] = field(default_factory=list)  # A check adds one to have a person decide.
    demands: list[Demand] = field(default_factory=list)  # What its tool's Limits are to count.
    over_limits: list[str] | None = None  # The Limits that a person is asked to let it pass.
    may_have_acted: bool = False  # An attempt has failed, and not with ModelRetry.
    was_lost: bool = False  # An attempt ended in a time-out or a connection error.

    @property
    def tool(self) -> Tool:
        if self.found is None:
            names = ", ".join(name for name in self.scope.setup.tools if not self.scope.setup.forbids(name)) or "none"
            raise Refused(f"There is no tool named {self.request.name}. The tools are: {names}.")
        return self.found


def is_safe_to_repeat(tool: Tool | None) -> bool:
    """A tool that only runs an agent or a skill is, since their own effects are journaled."""
    return bool(tool and (tool.idempotent or mechanics_of(tool).wraps))
