"""One tool call, from the request to the guarded and recorded result."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from surefoot.bridge.threads import in_thread
from surefoot.errors import GuardrailBlockedError
from surefoot.events import ToolCallEvent, ToolReturnEvent
from surefoot.guardrails.scrubbing import read_at_once, scrub_unread
from surefoot.journal.log.entries import Result
from surefoot.kernel import failures, outcomes, tracing
from surefoot.kernel.checks import FOR_TOOLS, PLAIN, Check, approval, dry_run, provenance
from surefoot.kernel.checks.proposal import Proposal, Refused, propose
from surefoot.kernel.effects import late, waiting
from surefoot.kernel.effects.carrying_out import carry_out, earlier_outcome, let_go
from surefoot.kernel.effects.outcome import CallOutcome
from surefoot.kernel.effects.running import longest_result, run_tool
from surefoot.kernel.guarding import guard_input
from surefoot.kernel.mode import Mode
from surefoot.kernel.replay import mismatch
from surefoot.kernel.scope import Scope
from surefoot.tools import Tool, mechanics_of
from surefoot.tools.results import ToolResult, result_of
from surefoot.types import Sealed, ToolCall, result_message, text_of

_NOT_NEEDED = nullcontext()


@dataclass(slots=True)
class CallResult:
    """What a tool call came to. It is built from the same stored data whether it was made now or long ago."""

    message: Sealed  # For the model. It is masked.
    stored: Result
    is_served: bool
    has_run: bool  # False if a rule or a person kept the tool from running.
    error: BaseException | None = None  # What the tool raised, if it did so just now.

    @property
    def failed(self) -> bool:
        return bool(self.message.get("is_error"))

    @property
    def ends_run(self) -> bool:
        """Whether a steering rule ends the run, with the message's text as its answer."""
        return self.stored.get("interrupts", False)


@dataclass(slots=True)
class _GuardedResult:
    """A tool's result once the handlers and guards have seen it."""

    message: Sealed
    stored: Result
    event: ToolReturnEvent | None  # As the handlers have left it.


async def call_tool(
    scope: Scope,
    request: ToolCall,
    tool: Tool | None,
    *,
    key: str | None = None,
    keeps_value: bool = False,
    checks: Sequence[Check] = FOR_TOOLS,
) -> CallResult:
    """Make a tool call, or serve the result that is recorded for it. `tool` is None if the request names none.

    A refusal and the tool's own failure are results too. It pauses where it has to wait, and raises
    GuardrailBlockedError if a guard blocks the result. With a `key`, the call is known by that and not by its place.
    With `keeps_value`, a result that is not text is stored as data too, and so is the tool's error.
    """
    call = propose(scope, request, tool, key=key)
    slot = call.slot
    # `busy` keeps the run open if users' code stops waiting for the call. Where commits are batched, no such code runs.
    with _NOT_NEEDED if scope.batches_commits else scope.run.busy():
        if slot.is_served:
            return await _serve(call)

        slot.enter()
        with tracing.span("call", scope, call):
            try:
                outcome = await _resume_call(call) if slot.address in scope.run.replay.past else None
                if outcome is None:
                    # The checks, the write-ahead with its count, the tool itself, and any doubt that it leaves.
                    outcome = await carry_out(call, checks, run_tool)

                # A tool that returns a Wait gets its result later. Until then, this pauses.
                if wait := outcome.returned_wait:
                    outcome.wait = await waiting.begin(slot, wait)
                if outcome.wait:
                    came = await waiting.value_of(slot, outcome.wait, slot.arguments_then(call.arguments))
                    outcome = CallOutcome(came.text if isinstance(came, waiting.NothingCame) else came)

                try:
                    guarded = await _guard(call, outcome, keeps_value)
                except BaseException as error:
                    await _keep_for_a_resume(call, outcome, error)
                    raise
                await slot.finish(guarded.stored)
            finally:
                let_go(call)

    result = _result(call, guarded.message, guarded.stored, is_served=False)
    result.error = outcome.error
    if guarded.event:
        scope.publish(guarded.event, slot.address)
    return result


async def _resume_call(call: Proposal) -> CallOutcome | None:
    """Go on with a call that an earlier pass has begun, or has put to a person.

    Gives its outcome if a value came late, or a doubt is settled now. It pauses on an approval that is undecided.
    """
    _check_that_it_is_the_recorded_call(call)
    outcome = await earlier_outcome(call)
    if outcome is None:
        _restore_approval(call)
    return outcome


def _check_that_it_is_the_recorded_call(call: Proposal) -> None:
    """Raise TurnedBack if changed code has come to an unfinished call that it cannot carry on with."""
    slot = call.slot
    replay = slot.run.replay
    node = replay.past[slot.address]
    if slot.past and slot.past.returned:
        return
    is_tool_gone = call.found is None and slot.past and not slot.past.side_effect
    if is_tool_gone and replay.outstanding.unclaimed_beneath(slot.address):
        raise replay.outstanding.dispute(slot.address, f"the tool {slot.name} (effect {slot.address})")
    # Only a strict resume comes to another call's address. A fork may hold just what lay beneath this one.
    if node.role == "call" and not call.identity.is_recorded_at(node):
        raise replay.outstanding.dispute(slot.address, f"what was asked about effect {slot.address}")


def _restore_approval(call: Proposal) -> None:
    """Give the call what earlier passes asked a person about it. It pauses if that is still undecided."""
    run = call.slot.run
    approval.carry_over(call)
    if run.mode is Mode.CHECK and call.approval and call.approval.verdict == "approved":
        run.replay.dry_run_checks.append(partial(dry_run, call))
    if call.found and call.found.name != call.slot.name:
        run.replay.changes[call.address] = (call.address, [f"the name of {call.found.name}"])


async def _guard(call: Proposal, outcome: CallOutcome, keeps_value: bool) -> _GuardedResult:
    """Pass an outcome through the handlers and the guards, and store its message."""
    scope = call.scope
    slot = call.slot
    if not isinstance(outcome.value, ToolResult):
        outcome.value = await result_of(outcome.value, longest_result(scope, call.name), in_thread)
    result = outcome.value
    failed = outcome.failed or result.failed

    event = None
    if scope.hears("tool_return"):
        event = ToolReturnEvent(
            slot.run.id, scope.path, call.name, failed, result.value, call_id=call.request.id, error=outcome.error
        )
        await scope.notify(event)
        result = await result_of(event.result, longest_result(scope, call.name), in_thread)

    message = result_message(call.request.id, result.content, failed=failed)
    (masked,) = await guard_input(scope, slot.address, f"out{slot.attempts}", [message])
    if event and ((shown := scope.unmask(masked["content"])) != result.content or result.is_cut):
        event.result = shown  # What a guard took out stays out of the stream too.
    if slot.attempts and (slot.run.replay.items or slot.run.mode.is_replay):  # Otherwise nobody was asked.
        masked = await approval.with_note_on_edit(slot, masked)
    sealed = provenance.sealed_result(slot, call.found, masked)
    stored: Result = {"message": sealed.digest}
    if outcome.ends_run:
        stored["interrupts"] = True
    if keeps_value and outcome.error and slot.attempts:
        stored["raised"] = scope.scrub(failures.describe(outcome.error))
    if keeps_value and not failed and (data := result.data()) != scope.unmask(sealed["content"]):
        stored["value"] = await scrub_unread(scope.setup.guards, slot.run.vault, data)
    return _GuardedResult(sealed, stored, event)


async def _keep_for_a_resume(call: Proposal, outcome: CallOutcome, error: BaseException) -> None:
    """The tool has run, but its result did not get through the guards. Record enough that it does not run again."""
    slot = call.slot
    if isinstance(error, GuardrailBlockedError) and failures.is_verdict(error):
        await slot.fail(error, again=False)
    elif slot.attempts and (returned := late.as_returned(outcome.value)):
        returned["failed"] |= outcome.failed
        read_at_once(call.scope.setup.guards, slot.run.vault, returned["text"])
        slot.set_aside(call.scope.scrub(returned))


def _result(call: Proposal, message: Sealed, stored: Result, *, is_served: bool) -> CallResult:
    provenance.note_result(call.slot, call.request, call.found, message, is_served=is_served)
    has_run = call.slot.attempts > 0
    return CallResult(message, stored, is_served, has_run)


async def _serve(call: Proposal) -> CallResult:
    """The recorded result, for which no check runs and no tool is needed. A recorded failure is raised again."""
    scope = call.scope
    slot = call.slot
    run = slot.run
    assert slot.past
    if _runs_again_in_a_replay(call):
        stored = await _run_again(call)
    else:
        if slot.attempts and (call.has_side_effect or slot.past.side_effect):
            run.side_effects.started[slot.address] = slot.name
        stored = slot.recorded()

    message = run.recorder.stored_result(stored["message"], call.request.id)
    result = _result(call, message, stored, is_served=True)
    if scope.was_missed("tool_return", slot.address):
        text = scope.unmask(text_of(message))
        call_id = call.request.id
        scope.publish(
            ToolCallEvent(run.id, scope.path, slot.name, call.request.arguments, call_id=call_id), slot.address
        )
        scope.publish(
            ToolReturnEvent(run.id, scope.path, slot.name, result.failed, text, call_id=call_id), slot.address
        )
    return result


def _runs_again_in_a_replay(call: Proposal) -> bool:
    """A replay goes through a sub-agent again, so that a change to it shows. With live tools, all that ran do."""
    past = call.slot.past
    mode = call.slot.run.mode
    if not (mode.is_replay and call.found and past and past.result and past.attempts):
        return False
    if past.decision and past.decision["verdict"] == "resolved":  # The result is not the tool's own.
        return False
    return mode is Mode.LIVE_REPLAY or mechanics_of(call.found).wraps == "agent"


async def _run_again(call: Proposal) -> Result:
    """Run a recorded call in a replay, and give its recorded result. Raises ReplayMismatchError if they differ."""
    slot = call.slot
    run = slot.run
    past = slot.past
    assert past and past.result
    call.arguments = slot.arguments_then(call.request.arguments)
    try:
        for check in PLAIN:
            check(call)
        outcome = await run_tool(call)
    except Refused as refusal:
        outcome = CallOutcome.failure(str(refusal))
    # The value of a wait came from outside, so there is nothing to compare. A sub-agent's effects were compared.
    if mechanics_of(call.tool).wraps != "agent" and not outcome.returned_wait:
        recorded = run.log.contents[past.result["message"]]
        if outcome.failed and outcomes.MAY_HAVE_ACTED not in text_of(recorded):  # An earlier release had no warning.
            outcome.value = str(outcome.value).removesuffix(outcomes.MAY_HAVE_ACTED)
        now = (await _guard(call, outcome, keeps_value=False)).message
        if not run.replay.matches(past, recorded, now, call.scope.scrub):
            raise mismatch.other_result(past, recorded, now, run.vault)
    return past.result
