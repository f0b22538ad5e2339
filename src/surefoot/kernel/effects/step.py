"""A skill's recorded step. It is a side effect like a tool call, but gives a value, and its errors are its caller's."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from surefoot.bridge.threads import Errands
from surefoot.errors import SurefootError, UsageError
from surefoot.guardrails.scrubbing import read_error
from surefoot.journal.codec import as_text, plain
from surefoot.journal.log.entries import Returned
from surefoot.kernel import checks, failures, outcomes
from surefoot.kernel.checks.proposal import Proposal, propose
from surefoot.kernel.effects import late, waiting
from surefoot.kernel.effects.carrying_out import carry_out, earlier_outcome, let_go
from surefoot.kernel.effects.outcome import CallOutcome, InDoubt
from surefoot.kernel.effects.record import as_stored
from surefoot.kernel.effects.running import next_try
from surefoot.kernel.scope import Scope
from surefoot.tools import Tool, Wait
from surefoot.tools.context import step_key
from surefoot.tools.results import ToolResult
from surefoot.types import Json, ToolCall


@dataclass(slots=True)
class RecordedStep:
    """All that the kernel needs of a step with `record=True`."""

    tool: Tool  # Its names and its `reconcile`. Its `fn` takes no arguments.
    is_async: bool
    arguments: Json  # What it works on, for the record and for people.
    identity: list[str]  # Those of the arguments that tell it from another step of the same name.
    as_data: Callable[[object], object]  # Turns what `fn` returns into what is stored.
    from_supplied: Callable[[object], object]  # The same for a result that a person or a look-up supplies.
    from_awaited: Callable[[object], object]  # The same for the value of a wait, which is None if nothing came.
    errands: Errands | None  # Set if a sync `fn` has to run in the thread that is waiting for the step.


async def take_step(scope: Scope, step: RecordedStep) -> Any:
    """Run a step at most once, or serve its recorded value. Gives that as JSON data, with real values.

    What the step raises is recorded and raised again, unless it leaves the step in doubt: then this pauses.
    """
    call = propose(scope, ToolCall("", step.tool.name, plain(step.arguments)), step.tool, only=step.identity)
    slot = call.slot
    if slot.is_served:
        if slot.attempts:
            slot.run.side_effects.started[slot.address] = slot.name
        return scope.unmask(plain(slot.recorded()["value"]))

    slot.enter()
    try:
        outcome = await earlier_outcome(call) or await carry_out(call, checks.FOR_STEPS, partial(_run, step))
        if outcome.failed:
            await _fail(call, outcome)
        value = outcome.value.value if isinstance(outcome.value, ToolResult) else outcome.value
        if wait := outcome.returned_wait:
            outcome.wait = await waiting.begin(slot, wait)
        if outcome.wait:
            came = await waiting.value_of(slot, outcome.wait, call.arguments)
            value = step.from_awaited(None if isinstance(came, waiting.NothingCame) else came)
        elif outcome.is_supplied:
            value = step.from_supplied(value)
        masked = await as_stored(slot, value, is_users=True)
        await slot.finish({"value": masked})
    finally:
        let_go(call)
    return scope.unmask(plain(masked))


async def _run(step: RecordedStep, call: Proposal) -> CallOutcome:
    slot = call.slot
    outside = sys.exception()
    token = step_key.set(slot.head["key"])
    try:
        return CallOutcome(await call.scope.at(next_try(call)).inside(partial(_enter, step, call)))
    except Exception as error:
        if failures.stopper(error):
            raise
        if outcomes.ending_of(error, outside=outside) is outcomes.Ending.IN_DOUBT:
            await read_error(call.scope.setup.guards, slot.run.vault, error)
            raise InDoubt(error) from None
        return CallOutcome(None, failed=True, error=error)
    finally:
        step_key.reset(token)


async def _enter(step: RecordedStep, call: Proposal) -> object:
    def call_sync() -> object:
        return step.as_data(step.tool.fn())

    if step.is_async:
        value = step.tool.fn()
    elif step.errands:
        value = await step.errands(call_sync, lambda value: late.record_late(call.slot, _as_returned(value)))
    else:
        value = await late.run_side_effect_in_thread(call.slot, _as_returned, call_sync)
    return step.as_data(await value) if inspect.isawaitable(value) else value


async def _fail(call: Proposal, outcome: CallOutcome) -> None:
    """Record the step's failure, and raise it."""
    if isinstance(outcome.error, Exception):
        await call.slot.fail(outcome.error)
        raise outcome.error
    if outcome.is_supplied:  # It failed in the case that an evaluation takes its results from.
        error: Exception = SurefootError(str(outcome.value))
    else:
        error = UsageError(str(outcome.value).removeprefix("Error: "))
    await call.slot.fail(error, again=outcome.is_supplied)
    raise error


def _as_returned(value: object) -> Returned | None:
    with suppress(ValueError, RecursionError):  # What cannot be stored leaves the step in doubt.
        if not isinstance(value, Wait) and isinstance(data := plain(value), dict):
            return {"text": as_text(data), "failed": False, "value": data}
    return None
