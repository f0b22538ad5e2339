"""Settling a call that may or may not have happened.

Only evidence ends a doubt. In this order, that is: a decision that has been stored, the tool's own look-up, the result
of a repeat under the same idempotency key, or a person. Until there is some, the call is a pending `unknown_outcome`.
"""

import asyncio
import time
from functools import partial
from typing import NoReturn

from surefoot.errors import OutcomeUnknown, SurefootError
from surefoot.guardrails import cut
from surefoot.guardrails.scrubbing import personal_fields
from surefoot.journal import doubts as stored_doubts
from surefoot.journal import owner as owners
from surefoot.journal.controls.people import LOOK_UP
from surefoot.journal.log.entries import Decision
from surefoot.journal.log.folding import RecordedEffect
from surefoot.journal.pending import PendingItem, decided_at
from surefoot.kernel.checks.proposal import Proposal
from surefoot.kernel.effects import restored
from surefoot.kernel.effects.look_up import as_result, look_up
from surefoot.kernel.effects.outcome import CallOutcome, InDoubt
from surefoot.tools import Happened, NotHappened
from surefoot.types import Json

MOST_ATTEMPTS = 3  # After this many that each ended in doubt, no more are made unless a person says so.
FIRST_INTERVAL = 1.0  # Seconds until a worker tries to settle a doubt again. Each time it doubles,
LONGEST_INTERVAL = 900.0  # up to this.
_BEFORE_A_REPEAT = 0.1  # Seconds. The other side may still be busy with the first request.
_MOST_NOTES = 10
_LONGEST_NOTE = 2_000


class OwnerLost(SurefootError):
    """Recorded as the end of an attempt whose process died, or was replaced, before it could say how that ended."""


async def settle_earlier(call: Proposal) -> CallOutcome | None:
    """Settle a call that an earlier pass began and did not finish, by what today's tool offers.

    Gives the outcome if the call turns out to have happened, and None if it is to be attempted again. Otherwise it
    pauses.
    """
    slot = call.slot
    assert slot.past
    arguments = slot.arguments_then(call.arguments)
    item = slot.unknown_outcome(arguments)
    # Declaring a tool readonly in a later deploy says nothing of what its old code did.
    if not (call.has_side_effect or slot.past.side_effect or item.decision):
        _count_once(call)
        return None
    if item.decision:
        return _decided(call, item, arguments)
    call.arguments = arguments
    call.is_fixed = True
    is_key_good = call.found is not None and _is_key_good(call, slot.past)
    if is_key_good and _was_unwound_by_inner_pause(call, slot.past):
        _count_once(call)
        return None
    if not (is_key_good or (call.found and call.found.reconcile)) or slot.run.mode.ends_with_recording:
        item.next_try_at = None
        _pause(call, item, arguments)
    await slot.run.go_live(slot.address, "harmless")
    return await _settle(call, [], may_repeat=True, can_enter_again=True)


async def settle_new(call: Proposal, doubt: InDoubt) -> CallOutcome | None:
    """Settle an attempt that has just ended in doubt.

    Gives the outcome if the call turns out to have happened, and None if it is to be attempted again. In that case
    `call.is_repeat` says whether the doubt still stands. Otherwise it pauses.
    """
    call.slot.lose(doubt.error, was_refused=doubt.was_refused)
    what = "A repeat under the same key was turned down" if doubt.was_refused else "The attempt ended"
    note = f"{what} with {type(doubt.error).__name__}: {doubt.error}".removesuffix(": ")
    reason = str(doubt.error) if isinstance(doubt.error, OutcomeUnknown) else None
    # Work with side effects that this pass has done inside the tool can only be found again by a resume.
    can_enter_again = not call.slot.run.side_effects.started_beneath(call.address)
    outcome = await _settle(call, [note], reason, may_repeat=not doubt.was_refused, can_enter_again=can_enter_again)
    if outcome is None and call.is_repeat:
        await asyncio.sleep(_BEFORE_A_REPEAT)
    return outcome


def leave_for_later(call: Proposal, note: str) -> NoReturn:
    """Pause on the doubt without trying to settle it now."""
    item = call.slot.unknown_outcome(call.arguments)
    _add_notes(call, item, [note])
    can_settle_itself = call.found and (call.found.reconcile or call.found.key_lasts)
    item.next_try_at = _next_try(item) if can_settle_itself else None
    _pause(call, item, call.arguments)


async def _settle(
    call: Proposal, notes: list[str], reason: str | None = None, *, may_repeat: bool, can_enter_again: bool
) -> CallOutcome | None:
    """Try the evidence in order, and give what `settle_new` does. `notes` tell a person what has been tried.

    `can_enter_again` says whether this pass may run the tool once more at all, and `may_repeat` whether it may do so
    while the doubt stands, under the same key.
    """
    tool = call.tool
    effect, item = await _as_stored(call)
    if reason and not item.reason:
        item.reason = call.scope.scrub(cut(reason, _LONGEST_NOTE))
    has_attempts_left = effect.doubt.count < max(MOST_ATTEMPTS, tool.retries + 1)
    next_try: float | None = None

    if tool.reconcile and effect.was_cut_off and not item.decision:
        asked_at = time.time()
        answer = await look_up(call)
        believed_from = _has_ended_at(effect) + tool.reconcile_after
        next_try = _next_try(item)
        if isinstance(answer, Happened):
            effect, item = await _decide(call, item, answer)
        elif not isinstance(answer, NotHappened):
            notes.append(answer)
        elif restored.may_have_had_another_key(call, effect):
            notes.append("reconcile found nothing, but before the restore this call may have had another key.")
            next_try = None
        elif asked_at < believed_from:
            notes.append("reconcile found nothing, but the request may still be on its way.")
            next_try = min(next_try, believed_from)
        elif not has_attempts_left:
            notes.append(f"reconcile found nothing. After {effect.doubt.count} attempts, a person has to decide.")
            next_try = None
        elif can_enter_again:
            effect, item = await _decide(call, item, answer)

    if effect.returned:  # The attempt itself has answered after all, and the audit record says so.
        if call.slot.oversight:
            call.slot.oversight.lacks_record = False
        return CallOutcome.stored(call.scope, effect.returned)
    if effect.was_cut_off and item.decision and (can_enter_again or item.verdict == "resolved"):
        return _decided(call, item, call.arguments)
    if effect.was_cut_off and _is_key_good(call, effect) and has_attempts_left:
        if may_repeat and can_enter_again:
            _add_notes(call, item, notes)
            call.is_repeat = True
            _count_once(call)
            return None
        next_try = next_try or _next_try(item)
    _add_notes(call, item, notes)
    item.next_try_at = next_try
    return _pause(call, item, call.arguments)


async def _as_stored(call: Proposal) -> tuple[RecordedEffect, PendingItem]:
    """The call and its question as the journal has them now. A person or a late answer may have got there first."""
    slot = call.slot
    run = slot.run
    await run.recorder.flush()
    stored = await run.recorder.journal.load(run.id)
    effect = stored.log.effects[slot.address]
    if effect.was_cut_off and _note_what_has_ended(call, effect):
        return await _as_stored(call)
    run.vault.values |= stored.values
    item = slot.unknown_outcome(call.arguments)
    if known := stored.pending.get(item.id):
        item.decision = known.decision
    run.replay.items[item.id] = item
    return effect, item


def _note_what_has_ended(call: Proposal, effect: RecordedEffect) -> bool:
    """Record the end of an attempt whose process is gone, and say whether there was one.

    Nothing tells when exactly it died, so the time that counts is now.
    """
    if effect.doubt.ended_at is None:
        call.slot.lose(OwnerLost("Its process stopped while the call was under way."))
        return True
    gone = [thread for thread, since in effect.doubt.threads.items() if not owners.is_alive(thread, since, since)]
    for thread in gone:
        call.slot.note_stopped(thread)
    return bool(gone)


def _was_unwound_by_inner_pause(call: Proposal, effect: RecordedEffect) -> bool:
    """Whether the tool was left in good order, because an agent or a skill inside it had to stop. That is no doubt."""
    replay = call.slot.run.replay
    has_work_inside = any(not address.word for address in replay.past[call.address].children)
    return has_work_inside and not effect.doubt.count and replay.status_before not in ("crashed", "cancelled")


def _has_ended_at(effect: RecordedEffect) -> float:
    """When the latest attempt could last have sent anything. A function that has timed out in a thread still may."""
    return time.time() if effect.doubt.threads or effect.doubt.ended_at is None else effect.doubt.ended_at


def _is_key_good(call: Proposal, effect: RecordedEffect) -> bool:
    """Whether the other side still remembers the key, by what the tool said then and by what it says now."""
    # An attempt that was recorded as having no side effect has put no bound on its repeats.
    lasted_then = effect.key_lasts if effect.side_effect else call.tool.key_lasts
    return time.time() - effect.started_at < min(lasted_then, call.tool.key_lasts)


async def _decide(
    call: Proposal, item: PendingItem, answer: Happened | NotHappened
) -> tuple[RecordedEffect, PendingItem]:
    """Store what the look-up has found, unless a person has decided first. Gives what stands afterwards."""
    run = call.slot.run
    decision: Decision = {"verdict": "rerun", "by": LOOK_UP, "at": decided_at()}
    if isinstance(answer, Happened):
        decision["verdict"] = "resolved"
        decision["result"] = await as_result(call, answer)
    run.recorder.save_values()
    await run.recorder.flush()
    await stored_doubts.decide_as_owner(run.recorder.journal, run.recorder.writer.row, item, decision)
    return await _as_stored(call)


def _decided(call: Proposal, item: PendingItem, arguments: Json) -> CallOutcome | None:
    """The outcome if the decision is that the call happened. None if it is to be made afresh, and counted afresh."""
    decision = call.slot.decision(item, arguments)
    call.is_repeat = False
    call.is_counted = False
    if decision["verdict"] == "resolved":
        return CallOutcome(call.scope.unmask(decision["result"]), is_supplied=True)
    return None


def _count_once(call: Proposal) -> None:
    """Let what the Limits counted for the earlier attempt stand for the next one."""
    call.is_counted = True
    call.slot.run.side_effects.counted.append(call.address)


def _add_notes(call: Proposal, item: PendingItem, notes: list[str]) -> None:
    new = [(time.time(), call.scope.scrub(cut(note, _LONGEST_NOTE))) for note in notes]
    item.tried = [*(item.tried or ()), *new][-_MOST_NOTES:]


def _next_try(item: PendingItem) -> float:
    """The intervals double, because each is as long as the doubt has lasted so far."""
    now = time.time()
    return now + min(max(now - item.asked_at, FIRST_INTERVAL), LONGEST_INTERVAL)


def _pause(call: Proposal, item: PendingItem, arguments: Json) -> NoReturn:
    slot = call.slot
    item.personal_fields = personal_fields(call.scope.setup.guards)
    slot.run.recorder.also(lambda writer: writer.queue(partial(stored_doubts.update, run_id=slot.run.id, item=item)))
    slot.pause(item, arguments)
