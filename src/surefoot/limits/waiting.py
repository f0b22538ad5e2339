"""Waiting until others' reservations have settled.

They may belong to any process, so the counters are polled. The calls on one event loop that wait for the same counters
stand in a line, and only the first of them polls.
"""

import asyncio
import random
from collections.abc import Callable, Sequence
from weakref import WeakValueDictionary

from surefoot.errors import OutageError
from surefoot.journal import Journal
from surefoot.journal.money import counters
from surefoot.journal.money.counters import Counter, Level
from surefoot.limits.periods import is_past

FIRST_PAUSE = 0.004  # Seconds.
LONGEST_PAUSE = 0.1

_lines: WeakValueDictionary[tuple[object, ...], asyncio.Lock] = WeakValueDictionary()


class NoRoomError(OutageError):
    """Other runs have reserved what is left of a Budget or a Limit. A worker's run steps aside with this."""


async def read_levels(journal: Journal, wanted: Sequence[Counter]) -> list[Level]:
    """How full each of these counters is now."""
    return await counters.read_levels(journal.db, wanted)


async def wait_until(journal: Journal, wanted: Sequence[Counter], ready: Callable[[list[Level]], bool]) -> list[Level]:
    """Return the counters' levels once `ready` accepts them, or nothing is under way, or a period has ended."""
    key = (journal, asyncio.get_running_loop(), *(counter.id for counter in wanted))
    line = _lines.setdefault(key, asyncio.Lock())
    pause = FIRST_PAUSE
    async with line:
        while True:
            # The first pause lets the call ahead take its room, so that the whole line does not rush for the same.
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))
            found = await read_levels(journal, wanted)
            if ready(found) or all(level.used == level.settled for level in found) or has_ended(wanted):
                return found
            pause = min(pause * 2, LONGEST_PAUSE)


def has_ended(wanted: Sequence[Counter]) -> bool:
    return any(is_past(counter.ends) for counter in wanted)
