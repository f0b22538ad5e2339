"""Waiting until other runs' reservations of a Budget or a Limit have settled."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from surefoot.journal.money.counters import Counter, Level
from surefoot.kernel.slot import Slot
from surefoot.limits import waiting

_BRIEF = 0.1  # Seconds that a run waits before it offers to step aside.


async def wait_for_room(
    slot: Slot, wanted: Sequence[Counter], is_decided: Callable[[list[Level]], bool], *, may_step_aside: bool = True
) -> list[Level]:
    """The counters' levels, once `is_decided` accepts them or waiting cannot change them.

    A worker's run steps aside if that takes long, so that one tenant's runs do not fill all the slots. A guard's
    call never does, since it may be judging a reply that would have to be paid for again.
    """
    run = slot.run
    journal = run.recorder.journal
    if may_step_aside and not slot.address.in_aside and run.can_step_aside(slot.address):
        with suppress(TimeoutError):
            async with asyncio.timeout(_BRIEF):
                return await waiting.wait_until(journal, wanted, is_decided)
        levels = await waiting.read_levels(journal, wanted)
        if is_decided(levels):
            return levels
        run.step_aside(slot.address, waiting.NoRoomError("Other runs hold what is left of a Budget or a Limit."))
    return await waiting.wait_until(journal, wanted, is_decided)
