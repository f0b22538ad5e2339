"""Asking a tool's `reconcile` what became of a call."""

import asyncio
import inspect
from functools import partial

from surefoot.bridge.threads import in_thread
from surefoot.callbacks import resolved
from surefoot.guardrails.scrubbing import read_error, scrub_unread
from surefoot.kernel import failures
from surefoot.kernel.checks.proposal import Proposal
from surefoot.kernel.effects.running import context_of, longest_result
from surefoot.tools import Happened, NotHappened, mechanics_of
from surefoot.tools.results import result_of
from surefoot.types import Json, copied

# A look-up has as long as its tool's `timeout`, within these bounds.
SHORTEST_TIME = 2.0
LONGEST_TIME = 30.0


async def look_up(call: Proposal) -> Happened | NotHappened | str:
    """What `reconcile` says. If it cannot tell, raises or hangs, this gives a sentence that says so."""
    reconcile = call.tool.reconcile
    assert reconcile
    ask = partial(reconcile, context_of(call), _validated(call))

    async def ask_anywhere() -> object:
        return await resolved(ask() if inspect.iscoroutinefunction(reconcile) else await in_thread(ask))

    seconds = min(max(call.tool.timeout or LONGEST_TIME, SHORTEST_TIME), LONGEST_TIME)
    try:
        async with asyncio.timeout(seconds) as clock:
            answer = await call.scope.hook(ask_anywhere)
    except Exception as error:
        if isinstance(error, failures.BROKEN):
            raise
        if clock.expired():
            return f"reconcile gave no answer within {seconds:g} seconds."
        await read_error(call.scope.setup.guards, call.slot.run.vault, error)
        return f"reconcile raised {type(error).__name__}: {error}"
    if isinstance(answer, Happened | NotHappened):
        return answer
    if answer is None:
        return "reconcile could not tell."
    return f"reconcile returned a {type(answer).__name__}. It has to return Happened(result), NotHappened() or None."


async def as_result(call: Proposal, happened: Happened) -> object:
    """What the look-up has found, as masked JSON data for the journal."""
    result = await result_of(happened.result, longest_result(call.scope, call.tool.name), in_thread)
    return await scrub_unread(call.scope.setup.guards, call.slot.run.vault, result.data())


def _validated(call: Proposal) -> Json:
    try:
        return mechanics_of(call.tool).validate(copied(call.arguments))
    except Exception:  # A deploy may have changed the tool's parameters since the call was made.
        return copied(call.arguments)
