"""Telling a run that kills its worker from the runs that only die with it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from surefoot.errors import JournalError, SurefootError
from surefoot.journal.queue.tickets import Ticket

SUSPECT_AFTER = 2  # A run that this many workers in a row have died with, while it got no further, is a suspect.
MOST_CRASHES = 5  # After this many it is given up.
MARGIN = 5.0  # Seconds. How long a run lived is known only to within a heartbeat or two.
_LOOK_ROUND = 0.3  # Seconds to wait for other suspects to come up, before choosing the first.
_STILL_WAITING = 3.0  # A suspect that has not come up for this long has gone to another worker.


class Suspects:
    """Lets one suspect run at a time, so that a death is counted against no other.

    A run that kills its worker does so about as long after each start. So a suspect that lives twice as long as it
    did last time is cleared, and the next may start. The one that was started last before the death goes first.
    """

    def __init__(self) -> None:
        self._on_trial: str | None = None
        self._waiting: dict[str, tuple[float, float]] = {}  # How long each lived, and when it last came up.
        self._not_before = 0.0

    def may_start(self, run_id: str, lived: float) -> bool:
        """Whether it is this suspect's turn. `lived` is the seconds from its last start to its last sign of life."""
        now = time.monotonic()
        self._waiting = {name: seen for name, seen in self._waiting.items() if seen[1] > now - _STILL_WAITING}
        if not self._waiting:
            self._not_before = now + _LOOK_ROUND
        self._waiting[run_id] = (lived, now)
        shortest = min(self._waiting, key=lambda name: self._waiting[name][0])
        return self._on_trial is None and now >= self._not_before and shortest == run_id

    @contextmanager
    def trial(self, run_id: str, lived: float, clear: Callable[[], Awaitable[object]]) -> Iterator[None]:
        """Keep other suspects waiting until the block ends, or this one has lived long enough and `clear` is called."""

        def end_trial() -> None:
            if self._on_trial == run_id:
                self._on_trial = None

        async def acquit() -> None:
            await asyncio.sleep(2 * lived + MARGIN)
            with suppress(JournalError):  # It then stays a suspect.
                await clear()
            end_trial()

        self._on_trial = run_id
        del self._waiting[run_id]
        timer = asyncio.create_task(acquit())
        try:
            yield
        finally:
            timer.cancel()
            end_trial()


def verdict_on(ticket: Ticket) -> SurefootError | None:
    """The error that a run fails with if it has killed too many workers."""
    if ticket.crashes < MOST_CRASHES:
        return None
    return SurefootError(
        f"Run {ticket.run_id} was set aside, because its worker died {ticket.crashes} times in a row while it got no "
        "further. Find what it does that kills the process, and then submit it again with the same run_id."
    )
