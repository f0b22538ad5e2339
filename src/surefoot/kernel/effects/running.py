"""Running a tool's function: its context, its time-out, its thread and its `retries`."""

import logging
import math
import sys
from functools import partial
from typing import Any

from surefoot.bridge.threads import in_thread
from surefoot.deadlines import Deadline
from surefoot.errors import ModelRetry, OutageError, OutcomeUnknown, RemoteToolError
from surefoot.guardrails.scrubbing import read_error
from surefoot.journal.log.address import Address
from surefoot.kernel import failures, outcomes
from surefoot.kernel.checks.proposal import Proposal
from surefoot.kernel.effects import late
from surefoot.kernel.effects.outcome import CallOutcome, InDoubt
from surefoot.kernel.scope import Scope, current
from surefoot.tools import RunContext, Wait, mechanics_of, rules_of
from surefoot.tools.context import inside_own_code
from surefoot.tools.results import LONGEST_RESULT, ToolResult, call_function

_MOST_LOGGED_CAUSES = 10
_log = logging.getLogger("surefoot.tools")


async def run_tool(call: Proposal) -> CallOutcome:
    """Run a tool that has passed the checks, and again after an exception as often as its `retries` allow.

    Raises InDoubt if it may have had its effect all the same, and OutageError if it could not reach its server.
    """
    tool = call.tool
    slot = call.slot
    run = slot.run
    can_be_in_doubt = call.has_side_effect and not run.mode.is_replay
    may_have_acted = False  # A try has failed, and not with ModelRetry.
    while True:
        scope = slot.scope.at(next_try(call))
        clock = Deadline(math.inf if tool.timeout is None else tool.timeout)
        outside = sys.exception()
        try:
            with clock:
                result = await _enter(call, scope)
            if can_be_in_doubt and (status := outcomes.unanswered_status(result.value)):
                raise OutcomeUnknown(f"{tool.name} got a reply with the status {status}.")
            return CallOutcome(result)
        except BaseException as raised:
            if stop := failures.stopper(raised):
                raise stop from stop.__cause__
            error = raised
        if clock.has_expired:
            run.abandon_tool(scope.address)
            error = TimeoutError(f"{tool.name} timed out after {tool.timeout:g} seconds.")
        slot.check_beneath()
        has_done_something = may_have_acted or run.provenance.has_delegated(slot.address)
        if isinstance(error, OutageError) and (mechanics_of(tool).wraps or not has_done_something):
            raise error
        if isinstance(error, OutageError) and not (call.has_side_effect or may_have_acted):
            # An agent inside it is stuck. Told so, the model would go on without that work, or its approval.
            raise failures.RunStopped(f"{error} Resume the run once it is back.") from error
        await read_error(scope.setup.guards, run.vault, error)

        if can_be_in_doubt and outcomes.ending_of(error, outside=outside) is outcomes.Ending.IN_DOUBT:
            raise InDoubt(error)
        acted_beneath = run.side_effects.started_beneath(slot.address)  # Another try would repeat these.
        is_hint = isinstance(error, ModelRetry)
        may_have_acted |= not is_hint or isinstance(error, RemoteToolError) or bool(acted_beneath)
        if not (is_hint or clock.has_expired):
            _log.warning("The tool %s raised in run %s.", tool.name, run.id, exc_info=_masked(scope, error))
        if is_hint or acted_beneath or call.tries > tool.retries:
            break
        if slot.oversight and await slot.oversight.find_hold():  # Another try would be a new start.
            break

    if call.is_repeat:
        raise InDoubt(error, was_refused=True)
    if slot.reservation:
        slot.reservation.has_acted = may_have_acted
    if isinstance(error, ModelRetry):
        return CallOutcome.failure(error.message, error)
    problem = str(error) if clock.has_expired else f"{type(error).__name__}: {error}"
    if call.has_side_effect and outcomes.is_accident(error):
        problem += outcomes.MAY_HAVE_ACTED
    if acted_beneath:
        problem = f"It failed after these tools had run: {', '.join(acted_beneath)}. {problem}"
    return CallOutcome.failure(problem, error)


def next_try(call: Proposal) -> Address:
    """Where the work that the call's function starts is to stand. Each try has its own place.

    A function that is entered again on a resume goes on with the try that it had got to, and finds its work there.
    """
    if call.tries:
        call.tries += 1
        return call.address.retried(call.tries)
    call.tries = 1
    replay = call.slot.run.replay
    recorded = replay.past.get(call.slot.address)
    if recorded is None:
        return call.slot.address
    beneath = recorded.children
    latest = max(beneath, key=lambda address: address.attempt or 0, default=None)
    if latest is None or latest.attempt is None:
        return call.address
    for failed in beneath.keys() - {latest}:
        replay.serve(failed)
    call.tries = latest.attempt
    return latest


def context_of(call: Proposal) -> RunContext[Any]:
    """The RunContext for the call's function, or for its `reconcile`."""
    context = call.scope.context(call.address)
    context.idempotency_key = call.slot.head.get("key", context.idempotency_key)
    return context


def longest_result(scope: Scope, tool: str) -> int:
    """The most characters of this tool's result that are kept."""
    longest = LONGEST_RESULT
    for policy in scope.setup.policies():
        longest = min(longest, rules_of(policy).caps.get(tool, longest))
    return longest


async def _enter(call: Proposal, scope: Scope) -> ToolResult:
    tool = call.tool
    positional, keywords = mechanics_of(tool).signature.bind(call.arguments, call.values, partial(context_of, call))
    thread = partial(late.run_side_effect_in_thread, call.slot, late.as_returned) if call.has_side_effect else in_thread
    outer_scope = current.set(scope)
    outer_code = inside_own_code.set(tool)
    try:
        return await call_function(
            tool, positional, keywords, longest_result(scope, tool.name), thread, unconverted=(Wait,)
        )
    finally:
        inside_own_code.reset(outer_code)
        current.reset(outer_scope)


def _masked(scope: Scope, error: BaseException, causes: int = _MOST_LOGGED_CAUSES) -> BaseException:
    """A copy for the log, with the same class and traceback. The original's message may quote what the guards hide."""
    copy = failures.revive(scope.scrub(failures.describe(error))).with_traceback(error.__traceback__)
    if causes and (cause := error.__cause__ or (not error.__suppress_context__ and error.__context__)):
        copy.__cause__ = _masked(scope, cause, causes - 1)
    return copy
