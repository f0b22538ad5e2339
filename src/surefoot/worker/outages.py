"""Waiting out an outage of anything that a run needs: a provider, an MCP server, its deps, or room in a Budget."""

import random
import time
from dataclasses import dataclass

from surefoot.errors import OutageError, ProviderError
from surefoot.journal.queue.tickets import Ticket
from surefoot.kernel import OutagePolicy
from surefoot.limits.waiting import NoRoomError

LONGEST_OUTAGE = 3600.0  # Seconds after which the error takes its course.
LONGEST_BACKOFF = 60.0  # Seconds between two tries, at most, unless each may be billed.
_LONGEST_IN_SLOT = 2.0  # Seconds of a provider's Retry-After that a run waits without stepping aside.


@dataclass(slots=True)
class Outage(OutagePolicy):
    """A worker's policy for one attempt: the run keeps its slot for only a few retries, and then is queued again."""

    since: float | None  # When an earlier attempt first met the outage. If one did, a provider is asked just once.
    error: Exception | None = None  # Set when this attempt steps aside.
    is_costly: bool = False  # Each further try may be billed.
    requeues = True

    def can_wait(self) -> bool:
        return self._lasted() < LONGEST_OUTAGE

    def should_wait_for(self, error: Exception, *, may_retry_now: bool, is_costly: bool) -> bool:
        if may_retry_now and self.since is None and _retry_after(error) <= _LONGEST_IN_SLOT:
            return False
        if self.error is None or not isinstance(error, NoRoomError):  # A real outage sets the pace.
            self.error = error
        self.is_costly |= is_costly
        return True

    @property
    def is_lack_of_room(self) -> bool:
        """Whether the run has stepped aside only because others hold what is left of a Budget or a Limit."""
        return isinstance(self.error, NoRoomError)

    @property
    def cause(self) -> str:
        """What the run has stepped aside for, in words for the log."""
        if self.is_lack_of_room:
            return "room in a Budget or a Limit"
        if isinstance(self.error, ProviderError):
            return "its model's provider"
        if isinstance(self.error, OutageError):
            return "a server that is out of reach"
        return f"its deps, which raised {type(self.error).__name__}"

    def postpone(self, ticket: Ticket) -> None:
        """Note on the ticket when to try again. The longer the outage has lasted, the longer that is from now."""
        lasted = self._lasted()
        usual = max(lasted, 2.0) if self.is_costly else min(max(lasted / 4, 1.0), LONGEST_BACKOFF)
        backoff = max(usual * random.uniform(0.5, 1), _retry_after(self.error))
        ticket.outage = self.since or time.time()
        ticket.not_before = time.time() + min(backoff, max(LONGEST_OUTAGE - lasted, 0))

    def _lasted(self) -> float:
        return time.time() - self.since if self.since else 0


def _retry_after(error: Exception | None) -> float:
    return (error.retry_after or 0) if isinstance(error, ProviderError) else 0
