"""A call on its way through the checks, and the ways in which a check can stop it."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from surefoot.journal.controls.policy import Excess
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import Head
from surefoot.journal.pending import PendingItem
from surefoot.kernel.same_call import CallIdentity
from surefoot.kernel.scope import Scope
from surefoot.kernel.slot import Slot
from surefoot.limits.demands import Demand
from surefoot.tools import Tool, decoded_arguments, has_side_effect
from surefoot.types import Json, ToolCall


class NotRun(Exception):
    """Raise in a check to give the call this result without running it."""

    def __init__(self, result: object, *, failed: bool = False, ends_run: bool = False) -> None:
        self.result = result
        self.failed = failed
        self.ends_run = ends_run


class Refused(Exception):
    """Raise in a check to stop the call. The model gets the message as an error."""


class SwitchedOff(Refused):
    """The tool's `enabled` is false for now. A call that has been approved waits for that to change."""


@dataclass(slots=True)
class Proposal:
    """A tool call, or a skill's recorded step, that has been asked for. Each check is given this."""

    scope: Scope
    slot: Slot
    request: ToolCall
    identity: CallIdentity
    found: Tool | None  # None if no tool has that name, and none had it formerly.
    arguments: Json  # As they will run: a rule, a handler or a person may have changed them.
    has_side_effect: bool  # A tool that is gone is taken to have had one, unless its record says otherwise.
    # What the function will get, defaults included. These are Python objects, such as models and dates, and not JSON.
    values: dict[str, Any] = field(default_factory=dict)
    is_fixed: bool = False  # A person has seen `arguments`, or they have been sent before. Nothing may change them.
    approval: PendingItem | None = None  # What an earlier pass asked a person, if that still applies.
    # A check adds one to have a person decide. While there is an `approval`, they are taken as answered by it.
    reasons: list[str] = field(default_factory=list)
    demands: list[Demand] = field(default_factory=list)  # What its tool's Limits are to count.
    excesses: list[Excess] = field(default_factory=list)  # The Limits that it can pass only with approval.
    rule_verdicts: dict[Tool, bool] = field(default_factory=dict)  # So that a `requires_approval` rule is asked once.
    is_counted: bool = False  # An earlier attempt has been counted by the Limits, and that stands for this one.
    is_repeat: bool = False  # An earlier attempt is in doubt, and this one goes under the same idempotency key.
    tries: int = 0  # How often its function has been entered at an address of its own.
    turn: asyncio.Lock | None = None  # Held while other approved calls of the same tool have to wait for this one.

    @property
    def address(self) -> Address:
        return self.slot.address

    @property
    def is_new_side_effect(self) -> bool:
        """Whether it has a side effect, and has neither been attempted nor been put to a person."""
        return self.has_side_effect and not (self.slot.attempts or self.approval)

    @property
    def name(self) -> str:
        """Today's name of the tool, for which rules and handlers are written."""
        return self.found.name if self.found else self.request.name

    @property
    def tool(self) -> Tool:
        """The tool. Raises Refused if there is none."""
        if self.found is None:
            setup = self.scope.setup
            names = ", ".join(name for name in setup.tools if not setup.forbids(name)) or "none"
            raise Refused(f"There is no tool named {self.request.name}. The tools are: {names}.")
        return self.found


def propose(
    scope: Scope, request: ToolCall, tool: Tool | None, *, key: str | None = None, only: list[str] | None = None
) -> Proposal:
    """Give a call its place in the run: that of its `key`, or of the same call in the run's past, or else the next.

    `only` names the arguments that tell it from other calls, if not all do. Raises UsageError if the key is another
    call's, and ReplayMismatchError if the run's mode does not allow what is asked.
    """
    masked = scope.scrub(request.arguments)
    names = (tool.name, *tool.formerly) if tool else ()
    identity = CallIdentity(request.name, request.arguments, masked, tool, scope.run.vault, names, only)
    address = scope.place("call", identity.is_recorded_at, key=key)
    head: Head = {"kind": "call", "name": request.name, "request": {"arguments": masked}}
    slot = Slot(scope, address, head)
    slot.call_id = request.id or None
    if tool:
        arguments = decoded_arguments(tool, request.arguments)
        acts = has_side_effect(tool)
    else:
        arguments = request.arguments
        acts = not (slot.past and slot.past.side_effect is False)
    if acts:
        slot.oversee(names or (request.name,))
    return Proposal(scope, slot, request, identity, tool, arguments, acts)
