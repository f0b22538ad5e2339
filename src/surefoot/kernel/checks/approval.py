"""Having people decide. What they approved is what runs, or they are asked again."""

import asyncio
import time
from collections.abc import Awaitable
from decimal import Decimal
from typing import NoReturn

from surefoot.guardrails.scrubbing import personal_fields, scrub_unread
from surefoot.journal.codec import as_text
from surefoot.journal.controls.people import LOOK_UP, person_key
from surefoot.journal.controls.policy import Policy
from surefoot.journal.pending import PendingItem, defaults_of
from surefoot.kernel import failures
from surefoot.kernel.checks import coverage
from surefoot.kernel.checks.proposal import NotRun, Proposal, Refused, SwitchedOff
from surefoot.kernel.same_call import steady_values
from surefoot.kernel.slot import Slot
from surefoot.tools import Approval, Tool, approval_rule_of, mechanics_of
from surefoot.tools.as_run import altered_by_validators, as_it_will_run
from surefoot.types import Json, Message, PendingKind, copied, text_of

# A worker looks again at a tool that is switched off after half as long as it has waited, within these seconds.
_SOONEST_LOOK = 1.0
_LATEST_LOOK = 300.0
_EDITED = "A person edited this call before approving it. It ran with these arguments:"


def carry_over(call: Proposal) -> None:
    """Take up what earlier passes asked about this call. It pauses if that is still undecided."""
    slot = call.slot
    asked = _standing_items(slot)
    if not asked:
        if _items(slot):
            call.reasons.append("The run was cancelled after this was first asked.")
        return
    if asked[-1].verdict == "denied":
        call.approval = asked[-1]
        return
    what = f"the approval of {slot.name} (effect {slot.address})"
    if call.found is None:
        raise slot.run.replay.outstanding.dispute(slot.address, what)
    outdated: list[tuple[Json, Json]] = []  # Each is an item's arguments, and the values that a deploy has changed.
    for item in reversed(asked):  # After a deploy has been rolled back, an older one applies again.
        arguments = call.scope.unmask(item.current_arguments)
        try:
            changed = coverage.differences(call, item, arguments)
        except Exception:  # A validator in a parameter's type may raise anything.
            continue
        if not changed and item.verdict != "denied":
            call.approval = item
            if item.exact or item.edited is not None:
                call.arguments = arguments
                call.is_fixed = True
            slot.decision(item, arguments)
            return
        outdated.append((arguments, changed))
    if not outdated:
        fix = f"Its arguments no longer fit {call.found.name}. Make the tool take them again, or deny or cancel it."
        raise slot.run.replay.outstanding.dispute(slot.address, what, fix)
    _note_deploy(call, *outdated[0], exact=asked[-1].exact)


def take_turn(call: Proposal) -> Awaitable[None] | None:
    """Have approved calls of one tool go one at a time, so that the rules for each see what the last one did."""
    scope = call.scope
    if call.approval and call.has_side_effect and (scope.setup.rules("before_tool") or "tool_call" in scope.handlers):
        return _wait_for_turn(call)
    return None


async def _wait_for_turn(call: Proposal) -> None:
    side_effects = call.scope.run.side_effects
    if not any(map(call.address.is_beneath, side_effects.started)):  # The call around this one may hold the turn.
        turn = side_effects.turns.setdefault(call.slot.name, asyncio.Lock())
        await turn.acquire()
        call.turn = turn


def check_denial(call: Proposal) -> None:
    """Refuse a call that a person or the time-out has denied."""
    if call.approval and call.approval.verdict == "denied":
        decision = call.slot.decision(call.approval, call.arguments)
        if decision.get("timed_out"):
            raise Refused("Nobody approved this call in time, so it is denied.")
        raise Refused(f"A person denied this call. {call.scope.unmask(decision.get('reason', ''))}".strip())


async def check(call: Proposal) -> None:
    """Pause for approval, unless the call needs none or has all that it needs.

    An approval answers any `call.reasons`. It is asked for again only if it no longer covers the call.
    """
    approved = call.approval
    if approved is None:
        if call.reasons or call.excesses or await _is_required(call):
            await _ask(call)
        return
    if not call.is_fixed and call.scope.scrub(call.arguments) != approved.arguments:
        await _ask(call)
    elif not call.slot.attempts and (shortfall := await _shortfall(call, approved)):
        call.reasons.append(shortfall)
        await _ask(call)
    elif approved.policy and call.slot.attempts and _was_rerun_by_another(call, approved):
        call.reasons.append("It may have run already. Someone who had not approved it has said that it did not.")
        await _ask(call)


async def reconsider(call: Proposal, refusal: Refused | NotRun) -> None:
    """Pause in place of a refusal that would use up an approval for a cause that can be mended."""
    approved = call.approval
    if approved is None or approved.verdict != "approved":
        return
    if isinstance(refusal, SwitchedOff):
        _wait_until_switched_on(call)
    if isinstance(refusal, Refused) and approved.edited is not None and not call.slot.attempts:
        await _ask_as_before_edit(call, approved, refusal)
    why = f"A call of {approved.tool} was approved, and did not run."
    call.slot.run.recorder.also(lambda writer: writer.call_attention(why))


def note_stricter_policy(call: Proposal) -> None:
    """For `runs.check`: add a reason if a policy that applies to every call asks more than this one was given."""
    if call.approval and not call.slot.attempts:
        always = [rule for tool in _declarations(call) if (rule := _policy_of(tool)) and rule.when is True]
        if not _satisfies(call.approval, _strictest(call, always)):
            call.reasons.append(_needs_more(call))


async def check_step(call: Proposal) -> None:
    """A fork repeats a skill's step only if a person says so. A step has no signature, and cannot be edited."""
    if call.scope.run.is_fork:
        asked = _standing_items(call.slot)
        item = asked[-1] if asked else call.slot.new_item("approval", call.arguments)
        if call.slot.decision(item, call.arguments)["verdict"] == "denied":
            raise Refused(f"A person refused to let this fork repeat {call.slot.name}.")


async def with_note_on_edit(slot: Slot, result: Message) -> Message:
    """A call's masked result. If a person changed the call, it first tells the model what ran."""
    note = _recorded_note(slot) if slot.run.mode.is_replay else await _note_on_edit(slot)
    if note is None:
        return result
    content = result["content"]
    if isinstance(content, str):
        return {**result, "content": f"{note}\n{content}"}
    return {**result, "content": [{"type": "text", "text": note}, *content]}


async def _note_on_edit(slot: Slot) -> str | None:
    asked = _items(slot)
    ran = slot.scope.approval_at(slot.address)
    if ran is None or ran.current_arguments == asked[0].arguments or all(item.edited is None for item in asked):
        return None
    # The process that stored the edit did not have this run's guards.
    masked = await scrub_unread(slot.scope.setup.guards, slot.run.vault, slot.scope.unmask(ran.will_run))
    return f"{_EDITED} {as_text(masked)}"


def _recorded_note(slot: Slot) -> str | None:
    """A replay has no pending items, but its recorded result has the note."""
    assert slot.past and slot.past.result
    first_line = text_of(slot.run.log.contents[slot.past.result["message"]]).partition("\n")[0]
    return first_line if first_line.startswith(_EDITED) else None


async def _ask(call: Proposal) -> NoReturn:
    """Store an item that shows the call as it would run, and pause on it."""
    scope = call.scope
    tool = call.tool
    item = call.slot.new_item("approval", call.arguments)
    item.tool = tool.name
    item.personal_fields = personal_fields(scope.setup.guards)
    item.expires_at = tool.approval_timeout and item.asked_at + tool.approval_timeout
    item.values = scope.scrub(steady_values(tool, call.arguments))
    item.defaults = scope.scrub(defaults_of(tool.spec))
    if (shown := scope.scrub(as_it_will_run(tool, call.arguments))) != item.will_run:
        item.shown = shown
    item.excesses = call.excesses or None
    reasons = [*scope.scrub(call.reasons), *(excess.sentence() for excess in call.excesses)]
    item.reason = " ".join(reasons) or None
    item.policy = await _policy_for(call)
    if earlier := _items(call.slot):
        item.replaces = earlier[-1].id
    call.slot.pause(item, call.arguments)


async def _ask_as_before_edit(call: Proposal, approved: PendingItem, refusal: Refused) -> None:
    original = call.scope.unmask(approved.arguments) if approved.exact else call.request.arguments
    try:
        call.values = mechanics_of(call.tool).validate(original)
    except Exception:  # Then there is nothing to go back to.
        return
    call.arguments = original
    call.excesses = []
    call.rule_verdicts.clear()
    call.reasons.append(f"The edit could not run, so this is the call as it was before. {refusal}")
    await _ask(call)


async def _shortfall(call: Proposal, approved: PendingItem) -> str | None:
    """Why an approval of these very arguments is still not enough, if it is not."""
    if approved.edited is not None:
        shown = call.scope.unmask(approved.will_run)
        if altered := altered_by_validators(call.tool, call.arguments, shown):
            return f"{call.tool.name} does not take the edit as it was typed. It would run with {_listed(altered)}."
    return None if _satisfies(approved, await _policy_for(call)) else _needs_more(call)


def _was_rerun_by_another(call: Proposal, approved: PendingItem) -> bool:
    """Whether a doubt since this approval was ended with `rerun` by a person who is not one of its approvers.

    On that word alone, the requester could have one approved payment made twice.
    """
    approvers = {signature.person for signature in approved.tally.signatures}
    for doubt in _items(call.slot, "unknown_outcome"):
        if doubt.decision and doubt.verdict == "rerun" and doubt.asked_at >= approved.asked_at:
            name = call.scope.unmask(doubt.decision["by"]) or ""
            if name != LOOK_UP and person_key(call.scope.run.vault.key, name) not in approvers:
                return True
    return False


def _satisfies(approved: PendingItem, policy: Policy | None) -> bool:
    """Whether the policy that the item was approved under asks at least as much as this one."""
    if policy is None:
        return True
    if approved.policy is None or (approved.edited is not None and not policy.editable):
        return False
    had = approved.policy
    return had.count >= policy.count and {*had.roles} >= {*policy.roles} and {*had.excluded} >= {*policy.excluded}


def _needs_more(call: Proposal) -> str:
    return f"The policy of {call.tool.name} asks more of this call than its earlier approval had."


async def _is_required(call: Proposal) -> bool:
    if call.scope.run.is_fork and call.has_side_effect:
        return True
    if not (call.tool.requires_approval or call.scope.setup.earlier):
        return False
    for tool in _declarations(call):
        if await _rule_applies(call, tool):
            return True
    return False


async def _policy_for(call: Proposal) -> Policy | None:
    """What today's code asks of the call, and all that any earlier code asked of it: no deploy loosens that."""
    applying = [rule for tool in _declarations(call) if (rule := _policy_of(tool)) and await _rule_applies(call, tool)]
    return _strictest(call, applying)


def _strictest(call: Proposal, approvals: list[Approval]) -> Policy | None:
    keys = (person_key(call.scope.run.vault.key, name) for name in call.scope.shared.requesters)
    requesters = sorted({key for key in keys if key})
    policies = [item.policy for item in _items(call.slot) if item.policy]
    for approval in approvals:
        roles = [approval.role] if approval.role else []
        policies.append(Policy(approval.count, roles, [] if approval.by_requester else requesters, approval.editable))
    strictest = None
    for policy in policies:
        strictest = policy.with_also(strictest)
    return strictest


def _declarations(call: Proposal) -> list[Tool]:
    """The tool, and any of the same name that the agents before a handoff or a fallback had. Their rules still bind."""
    name = call.tool.name
    return [call.tool, *(setup.tools[name] for setup in call.scope.setup.earlier if name in setup.tools)]


def _policy_of(tool: Tool) -> Approval | None:
    return tool.requires_approval if isinstance(tool.requires_approval, Approval) else None


async def _rule_applies(call: Proposal, tool: Tool) -> bool:
    """Whether the tool's `requires_approval` asks for this call. A rule that raises does."""
    rule = approval_rule_of(tool)
    if not callable(rule):
        return rule
    if tool not in call.rule_verdicts:
        # It judges what the tool would get: "500" is no way around `amount > 100`, nor "usd" around `== "USD"`.
        given = call.arguments
        # Defaults and numbers come as the very objects that it gets, and the rest as data.
        as_objects = {
            name: value
            for name, value in call.values.items()
            if name not in given or isinstance(value, int | float | Decimal)
        }
        try:
            arguments = copied(given | as_it_will_run(call.tool, given)) | as_objects
            verdict = await call.scope.hook(rule, call.scope.context(call.slot.address), arguments)
        except Exception as error:
            if failures.stopper(error):
                raise
            verdict = True
        call.rule_verdicts[tool] = bool(verdict)
    return call.rule_verdicts[tool]


def _wait_until_switched_on(call: Proposal) -> NoReturn:
    """Pause on a `held` item with no hold. For a worker it has a deadline, at which `enabled` is asked again."""
    slot = call.slot
    earlier = (item for item in _items(slot, "held") if item.hold_id is None and not item.void)
    item = next(earlier, None) or slot.new_item("held", call.arguments)
    item.decision = None
    item.reason = f"{call.tool.name} is switched off. The call keeps its approval, and runs once the tool is on again."
    if slot.run.log.was_submitted:
        now = time.time()
        item.expires_at = now + min(max((now - item.asked_at) / 2, _SOONEST_LOOK), _LATEST_LOOK)
    slot.pause(item, call.arguments)


def _note_deploy(call: Proposal, arguments: Json, changed: Json, *, exact: bool) -> None:
    """A deploy has changed what the call would run with, so it is to be asked about again."""
    if exact:
        call.arguments = arguments
        call.is_fixed = True
    reason = f"{call.tool.name} has changed since this was first asked. It would now run with {_listed(changed)}."
    call.reasons.append(reason)
    call.slot.run.replay.asked_again.append(call.scope.scrub(reason))


def _listed(values: Json) -> str:
    return ", ".join(f"{name}={as_text([value])[1:-1]}" for name, value in values.items())


def _items(slot: Slot, kind: PendingKind = "approval") -> list[PendingItem]:
    return [item for item in slot.run.replay.items_at(slot.address) if item.kind == kind]


def _standing_items(slot: Slot) -> list[PendingItem]:
    """The call's approval items that still count. A cancellation voids an approval, unless its call had begun."""
    return [
        item for item in _items(slot) if not item.void or item.verdict == "denied" or (item.decision and slot.attempts)
    ]
