"""Working out, once, what the entries of format 1 leave unsaid, so that the code above the journal need not ask."""

from collections.abc import Mapping

from surefoot.journal.log.address import Address
from surefoot.journal.log.folding import Log, RecordedEffect
from surefoot.types import text_of

_MISFIT = "That answer does not fit the schema: "


def fill_in(log: Log) -> None:
    """Give the effects that format 1 recorded their `again` and `delegates`, and mark them as approximate."""
    if not log.unexplained:
        return
    asks = [effect for effect in log.effects.values() if effect.kind == "ask"]
    before: dict[Address, RecordedEffect] = {}  # For each model call, the one before it in its scope.
    latest: dict[Address, RecordedEffect] = {}
    for ask in sorted(asks, key=lambda effect: effect.address.order):
        if earlier := latest.get(ask.address.parent):
            before[ask.address] = earlier
        latest[ask.address.parent] = ask
    for address in log.unexplained & log.effects.keys():
        effect = log.effects[address]
        effect.is_approximate = True
        if effect.kind == "ask":
            effect.again = address in before and _follows_up(log, before[address], effect)
        else:
            effect.delegates = _delegates(log.effects, effect)
    log.unexplained.clear()


def _follows_up(log: Log, earlier: RecordedEffect, ask: RecordedEffect) -> bool:
    """Whether a request was made because the one before it failed, or because its reply was sent back."""
    sent = log.message_ids(ask.request)
    if earlier.error:
        is_next = ask.address.number == (earlier.address.number or 0) + 1
        return earlier.agent != ask.agent or (is_next and log.message_ids(earlier.request) == sent)
    for effect in log.effects.values():
        is_verdict = effect.kind == "record" and effect.name == "invalid" and effect.result
        if is_verdict and effect.address.parent.parent == earlier.address:
            return True
    return bool(sent) and text_of(log.contents.get(sent[-1], {})).startswith(_MISFIT)


def _delegates(effects: Mapping[Address, RecordedEffect], call: RecordedEffect) -> bool:
    """Whether a call was of a tool that `as_tool` made: it has that one argument, and an agent or a skill inside."""
    if list(call.request["arguments"]) not in (["task"], ["entry"]):
        return False
    return any(address.is_in_scope_beneath(call.address) for address in effects)
