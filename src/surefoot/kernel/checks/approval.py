"""Having a person decide. What they approved is what runs, or they are asked again."""

import asyncio
from decimal import Decimal

from surefoot.journal.codec import as_text
from surefoot.journal.pending import PendingItem, call_key, item_id
from surefoot.kernel import failures
from surefoot.kernel.checks import coverage
from surefoot.kernel.checks.proposal import Proposal, Refused
from surefoot.kernel.same_call import steady_values
from surefoot.kernel.slot import Slot
from surefoot.tools import approval_rule_of
from surefoot.types import Json, copied


def carry_over(call: Proposal) -> None:
    """Take up what earlier executions asked about this call. It pauses if that is still undecided."""
    slot = call.slot
    if not (asked := _asked(slot)):
        if any(item.kind == "approval" for item in slot.run.replay.items_at(slot.address)):
            call.reasons.append("The run was cancelled after this was first asked.")
        return
    if asked[-1].verdict == "denied":
        call.approval = asked[-1]
        return
    what = f"the approval of {slot.name} (effect {slot.address})"
    if call.found is None:
        raise slot.run.replay.outstanding.dispute(slot.address, what)
    outdated: list[tuple[Json, Json]] = []
    for item in reversed(asked):  # After a deploy has been rolled back, an older one applies again.
        edited = item.decision and item.decision.get("arguments")
        arguments = call.scope.unmask(item.arguments if edited is None else edited)
        try:
            changed = coverage.differences(call, item, arguments)
        except Exception:  # A validator in a parameter's type may raise anything.
            continue
        if not changed and item.verdict != "denied":
            call.approval = item
            if item.exact or edited is not None:
                call.arguments, call.is_fixed = arguments, True
            slot.decision(item, arguments)
            return
        outdated.append((arguments, changed))
    if not outdated:
        fix = f"Its arguments no longer fit {call.found.name}. Make the tool take them again, or deny or cancel it."
        raise slot.run.replay.outstanding.dispute(slot.address, what, fix)
    _ask_again(call, *outdated[0], exact=asked[-1].exact)


def _ask_again(call: Proposal, arguments: Json, changed: Json, *, exact: bool) -> None:
    if exact:  # New defaults are spelled out, so that whoever decides sees them among the arguments.
        defaults = coverage.defaults_of(call.tool.spec)
        spelled_out = {name: defaults[name] for name in changed if name in defaults and "." not in name}
        call.arguments, call.is_fixed = arguments | {k: v for k, v in spelled_out.items() if k not in arguments}, True
    listed = ", ".join(f"{name}={as_text([value])[1:-1]}" for name, value in changed.items())
    call.reasons.append(f"{call.tool.name} has changed since this was first asked. It would now run with {listed}.")
    call.slot.run.replay.asked_again.append(call.scope.scrub(call.reasons[-1]))


def _asked(slot: Slot) -> list[PendingItem]:
    """A cancellation voids an approval, unless its call had begun."""
    items = (item for item in slot.run.replay.items_at(slot.address) if item.kind == "approval")
    return [item for item in items if not item.void or item.verdict == "denied" or (item.decision and slot.attempts)]


async def take_turn(call: Proposal) -> None:
    """Have approved calls of one tool go one at a time, so that the rules for each see what the last one did."""
    scope = call.scope
    if not (
        call.approval and call.has_side_effect and (scope.setup.rules("before_tool") or "tool_call" in scope.handlers)
    ):
        return
    side_effects = scope.run.side_effects
    if not any(map(call.address.is_beneath, side_effects.started)):  # The call around this one may hold the turn.
        turn = side_effects.turns.setdefault(call.slot.name, asyncio.Lock())
        await turn.acquire()
        call.turn = turn


async def check_denial(call: Proposal) -> None:
    if call.approval and call.approval.verdict == "denied":
        decision = call.slot.decision(call.approval, call.arguments)
        if decision.get("timed_out"):
            raise Refused("Nobody approved this call in time, so it is denied.")
        raise Refused(f"A person denied this call. {call.scope.unmask(decision.get('reason', ''))}".strip())


async def check(call: Proposal) -> None:
    if call.approval and (call.is_fixed or call.scope.scrub(call.arguments) == call.approval.arguments):
        return
    if call.approval or call.reasons or await _is_required(call):
        item = _new_item(call.slot, call.arguments)
        item.tool, item.call_id = call.tool.name, call.request.id
        item.expires_at = call.tool.approval_timeout and item.asked_at + call.tool.approval_timeout
        item.values = call.scope.scrub(steady_values(call.tool, call.arguments))
        item.defaults = call.scope.scrub(coverage.defaults_of(call.tool.spec))
        item.over_limits = call.over_limits
        item.reason = call.scope.scrub(" ".join(call.reasons)) or None
        call.slot.decision(item, call.arguments)


async def check_step(call: Proposal) -> None:
    """A fork repeats a skill's step only if a person says so. A step has no signature, and cannot be edited."""
    if call.scope.run.is_fork:
        asked = _asked(call.slot)
        item = asked[-1] if asked else _new_item(call.slot, call.arguments)
        if call.slot.decision(item, call.arguments)["verdict"] == "denied":
            raise Refused(f"A person refused to let this fork repeat {call.slot.name}.")


def _new_item(slot: Slot, arguments: Json) -> PendingItem:
    scope, request = slot.scope, slot.head["request"]
    masked, key = scope.scrub(arguments), call_key(slot.name, request)
    earlier = [item.id for item in slot.run.replay.items_at(slot.address)]
    item = PendingItem(
        item_id(slot.address, "approval", key, [masked, earlier]), "approval", slot.name, masked, slot.address, key
    )
    item.exact, item.requested = scope.unmask(masked) == arguments, request["arguments"]
    return item


async def _is_required(call: Proposal) -> bool:
    scope, tool = call.scope, call.tool
    if scope.run.is_fork and call.has_side_effect:
        return True
    for setup in scope.setup.binding():
        rule = tool.name in setup.tools and approval_rule_of(setup.tools[tool.name])
        if callable(rule):
            # It judges the numbers and defaults that the tool would get: "500" is no way around `amount > 100`.
            given = call.arguments
            scalars = {k: v for k, v in call.values.items() if k not in given or isinstance(v, int | float | Decimal)}
            try:
                rule = await scope.hook(rule, scope.context(call.slot.address), copied(given) | scalars)
            except Exception as error:
                if failures.stopper(error):
                    raise
                rule = True
        if rule:
            return True
    return False
