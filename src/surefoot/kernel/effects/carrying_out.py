"""Taking a tool call or a recorded step from its checks to an outcome, so that its side effect happens at most once."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from surefoot.callbacks import resolved
from surefoot.errors import OutageError, Pause, SurefootError
from surefoot.journal.codec import plain
from surefoot.kernel import idempotency
from surefoot.kernel.checks import Check, approval, limits
from surefoot.kernel.checks.proposal import NotRun, Proposal, Refused
from surefoot.kernel.effects import doubts, restored
from surefoot.kernel.effects.outcome import CallOutcome, InDoubt
from surefoot.kernel.replay.outstanding import Risk
from surefoot.kernel.run import UnderWay
from surefoot.tools import mechanics_of

# Runs the call's function. It raises InDoubt if nothing says how that ended, and OutageError if nothing was sent.
Attempt = Callable[[Proposal], Awaitable[CallOutcome]]


async def earlier_outcome(call: Proposal) -> CallOutcome | None:
    """What an earlier pass left of an unfinished call: a value that came late, or a doubt that is settled now.

    None if the call is still to be made. It pauses if the call is in doubt, and nothing settles that yet.
    """
    slot = call.slot
    if slot.past is None:
        return None
    outcome = None
    if slot.past.returned:
        outcome = CallOutcome.stored(call.scope, slot.past.returned)
    elif slot.past.was_cut_off:
        outcome = await doubts.settle_earlier(call)
    if outcome:
        slot.run.replay.serve(slot.address)
        await slot.run.go_live(slot.address, "harmless")
    return outcome


async def carry_out(call: Proposal, checks: Sequence[Check], attempt: Attempt) -> CallOutcome:
    """Check the call, write ahead, and make attempts until it has an outcome. It pauses if a person has to decide."""
    slot = call.slot
    await slot.run.go_live(slot.address, _risk(call))
    try:
        for check in checks:
            if waiting := check(call):
                await waiting
        if call.arguments != call.request.arguments:
            slot.head["rewritten"] = call.scope.scrub(plain(call.arguments))
        while (outcome := await _one_attempt(call, attempt)) is None:
            await resolved(limits.check(call))
        slot.check_beneath()
    except (Refused, NotRun, OutageError) as stop:
        outcome = await _stopped(call, stop)
    slot.leave(succeeded=not (outcome.failed or outcome.is_supplied))
    return outcome


def let_go(call: Proposal) -> None:
    """However the call has ended, no other may go on waiting for it."""
    if call.turn:
        call.turn.release()
    if call.slot.reservation:
        call.slot.reservation.leave_in_doubt()
    for observer in call.slot.run.observers:
        observer.on_call_left(call.address)


def _delegates(call: Proposal) -> bool:
    """Whether the tool does nothing but run an agent or a skill."""
    return call.found is not None and mechanics_of(call.found).wraps is not None


def _risk(call: Proposal) -> Risk | None:
    """What the call could do wrong if it went live before the run's past is accounted for."""
    if call.slot.attempts and _delegates(call):
        return None  # It has to be entered again for the agent inside it to come to its own past.
    if not call.has_side_effect:
        return "harmless"
    return "rerun" if call.slot.attempts else "side effect"


async def _one_attempt(call: Proposal, attempt: Attempt) -> CallOutcome | None:
    """Write ahead, and make one attempt. Gives None if it ended in doubt, and another may follow at once."""
    slot = call.slot
    may_have_happened = restored.may_have_happened(call)
    await _write_ahead(call, may_be_repeated=not may_have_happened)
    if call.has_side_effect:
        slot.run.side_effects.started[slot.address] = slot.name
        question = partial(slot.unknown_outcome, call.arguments)
        slot.run.side_effects.under_way[slot.address] = UnderWay(question, call.tool.key_lasts > 0)
    try:
        if may_have_happened:
            raise restored.doubt()
        return await attempt(call)
    except InDoubt as raised:
        doubt = raised
    except OutageError:
        if not _delegates(call):  # A sub-agent may have done work, which a resume has to find again.
            slot.withdraw()
        raise
    except asyncio.CancelledError as cancellation:
        with suppress(Pause, SurefootError):
            slot.lose(cancellation)
            if call.has_side_effect:  # The run must wait for this, even if the code that cancelled it goes on.
                doubts.leave_for_later(call, "The call was cancelled while it was under way.")
        raise
    return await doubts.settle_new(call, doubt)


async def _write_ahead(call: Proposal, *, may_be_repeated: bool) -> None:
    """Every attempt at a side effect starts here. Raises Refused, or pauses, if a Limit has no room for it."""
    slot = call.slot
    run = slot.run
    tool = call.tool
    head = slot.head
    head["side_effect"] = call.has_side_effect
    if "key" not in head:
        may_repeat_another = run.log.lost_keys and not slot.attempts
        inherited = await idempotency.inherited_key(run, call.identity.is_same) if may_repeat_another else None
        head["key"] = inherited or idempotency.key_of(run, slot.address)
    if _delegates(call):
        head["delegates"] = True
    if call.has_side_effect and tool.key_lasts and may_be_repeated:
        head["key_lasts"] = "inf" if tool.key_lasts == math.inf else tool.key_lasts
    head.pop("is_repeat", None)
    if call.is_repeat:
        head["is_repeat"] = True
    if call.demands and not call.is_counted:
        await limits.start(call, durable=call.has_side_effect)
    else:
        await slot.start(durable=call.has_side_effect, wait=not tool.readonly)


async def _stopped(call: Proposal, stop: Refused | NotRun | OutageError) -> CallOutcome:
    """The outcome of a call that was not made."""
    if call.is_counted and call.has_side_effect:  # That it cannot be made now says nothing of the attempt before.
        doubts.leave_for_later(call, f"It could not be repeated. {stop}")
    if not call.slot.attempts:
        call.slot.head.pop("side_effect", None)
    if not isinstance(stop, OutageError):
        await approval.reconsider(call, stop)
    if isinstance(stop, NotRun):
        return CallOutcome(stop.result, failed=stop.failed, ends_run=stop.ends_run, is_supplied=True)
    if isinstance(stop, OutageError):
        call.slot.run.step_aside(call.address, stop)
        if call.approval or _delegates(call):  # The run fails, and a resume still has the approval, or the work.
            raise stop
        return CallOutcome.failure(str(stop), stop)
    return CallOutcome.failure(str(stop), stop.__cause__)
