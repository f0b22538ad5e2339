"""Once a pause has reached users' code, that code can start nothing new.

A tool, a step or a block may catch a pause, with a bare `except:` or as the result of another task or thread. The call
that waits may still run, so a fallback would pay a second time. Nothing tells a fallback from parallel work but when it
begins. So the pause is kept back until the code's other calls have ended, and whatever comes after it has to wait too.
"""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from surefoot.errors import Pause
from surefoot.journal.log.address import Address
from surefoot.kernel.replay.outstanding import TurnedBack
from surefoot.kernel.run import CallsOfCode, Run

T = TypeVar("T")

_QUIET = 0.01  # Seconds with no call under way, after which all parallel calls are taken to have begun.
_MOST_ROUNDS = 6000  # Of that length. A parallel call may be waiting for a lock that the paused one's caller holds.


async def call_for_code(run: Run, code: Address, work: Awaitable[T]) -> T:
    """Await work that users' code has asked for, and give its result. `code` is the address of that code's scope.

    The work must not come here again with the same `code`, since a pause in it would then wait for itself.
    """
    calls = run.side_effects.calls_of_code.setdefault(code, CallsOfCode())
    calls.begun += 1
    try:
        try:
            return await work
        finally:
            calls.ended += 1
    except Pause as pause:
        has_to_wait = not isinstance(pause, TurnedBack)  # That one stops all new work by itself.
        try:
            if calls.begun > calls.ended or code not in run.side_effects.paused_code:
                await _let_the_others_end(run, code, calls)
        except asyncio.CancelledError:
            calls.has_lost_a_pause |= has_to_wait
            raise
        finally:
            if has_to_wait:
                run.side_effects.paused_code.add(code)
        raise
    except asyncio.CancelledError:  # The code has stopped waiting, which may have left a call in doubt.
        if any(address.is_beneath(code) for address in run.waiting):
            run.side_effects.paused_code.add(code)
        raise


def has_met_a_pause(run: Run, code: Address) -> bool:
    """Whether a pause has reached the code at this address, or code that it has called."""
    side_effects = run.side_effects
    if not (side_effects.paused_code or side_effects.kept_back):
        return False
    # Code may cancel a call that has paused, and go on before that call's task has run again.
    paused = [address for waiting, address in side_effects.kept_back.copy().items() if waiting.cancelled()]
    paused += side_effects.paused_code.copy()  # Both are copied, since this may not be the run's thread.
    return any(address == code or address.is_beneath(code) for address in paused)


def stay_paused(run: Run, address: Address) -> None:
    """Raise Pause if the code that asks for work at this address has met a pause.

    Work that an earlier pass has begun goes on. It was parallel then, and this pass has to come to it.
    """
    has_any = run.side_effects.paused_code or run.side_effects.kept_back
    if has_any and has_met_a_pause(run, address.parent) and address not in run.replay.past:
        raise Pause


def stands_for_a_pause(run: Run, error: BaseException | None) -> bool:
    """Whether this is a time-out around a call that had paused. It came only as the pause was kept back."""
    if not (run.waiting and isinstance(error, TimeoutError)):
        return False
    return any(calls.has_lost_a_pause for calls in run.side_effects.calls_of_code.values())


async def _let_the_others_end(run: Run, code: Address, calls: CallsOfCode) -> None:
    """One task looks for all the calls that have paused, since those may be thousands."""
    if calls.quiet is None or calls.quiet.done():
        calls.quiet = asyncio.create_task(_until_quiet(calls))
    waiting = asyncio.shield(calls.quiet)
    run.side_effects.kept_back[waiting] = code
    try:
        await waiting
    finally:
        del run.side_effects.kept_back[waiting]


async def _until_quiet(calls: CallsOfCode) -> None:
    for _ in range(_MOST_ROUNDS):
        ended_before = calls.ended
        await asyncio.sleep(_QUIET)
        if calls.begun == ended_before:
            return
