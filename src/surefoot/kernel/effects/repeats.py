"""A call whose answer was lost may have acted. If the model repeats it, the tool gets the same idempotency key."""

import re

from surefoot.errors import OutcomeUnknown
from surefoot.journal.log.address import Address
from surefoot.kernel.checks.proposal import Proposal
from surefoot.kernel.slot import Slot
from surefoot.limits.values import key_text
from surefoot.tools import Tool, mechanics_of
from surefoot.types import Json

# HTTP clients and vendors' SDKs do not derive these errors from Python's own, so they are known by their names.
_LOST = re.compile(r"Time(d?[oO]ut)|Connect|Disconnect|Deadline|^(Transport|Network|Protocol|ClientPayload)Error$")


def is_lost(error: BaseException | None) -> bool:
    """Whether it is a time-out or a connection error, or was raised because of one."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, OutcomeUnknown) or any(_LOST.search(kind.__name__) for kind in type(error).__mro__):
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def repeated_by(call: Proposal) -> Address | None:
    """The lost call that this one repeats. One that is entered again keeps the key that it had."""
    slot, lost = call.slot, call.slot.run.side_effects.lost_calls
    if slot.past and slot.past.attempts:
        return slot.past.repeats
    return lost.get(_identity(call.tool, call.arguments)) if lost else None


def key_address(slot: Slot) -> Address:
    """The address that a call's idempotency key is made from."""
    return Address(slot.head.get("repeats") or (slot.past and slot.past.repeats) or slot.address)


def note(slot: Slot, tool: Tool, arguments: Json, *, is_lost: bool, has_failed: bool) -> None:
    """Take in how a call ended, live or as recorded. A lost one is forgotten once a repeat of it has a result."""
    lost = slot.run.side_effects.lost_calls
    if is_lost or (lost and not has_failed):
        identity = _identity(tool, slot.arguments_then(arguments) if slot.is_served else arguments)
        if is_lost:
            lost.setdefault(identity, key_address(slot))
        elif lost.get(identity) == key_address(slot):
            del lost[identity]


def _identity(tool: Tool, arguments: Json) -> str:
    """The same for calls that give the tool the same values, however the model spells them."""
    try:
        values = mechanics_of(tool).validate(arguments)
        again = mechanics_of(tool).validate(arguments)
    except Exception:  # A recorded call may no longer fit the tool.
        return key_text([tool.name, arguments])
    # A default that is made anew each time, such as an id or the time, is left out.
    steady = {name: value for name, value in values.items() if key_text(value) == key_text(again[name])}
    return key_text([tool.name, arguments | steady])
