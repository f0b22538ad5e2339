"""When a failed attempt is made again, and how the calls of one process back off together."""

import asyncio
import os
import random
import threading
import time
from collections.abc import Hashable
from functools import lru_cache

from surefoot.errors import ProviderError

RETRY_FOR = 30.0  # Seconds for which a busy provider is waited out, unless the Model says otherwise.
RETRIES = 3
BACKOFF = 0.4  # Seconds before the first retry, at most. It doubles with each of the RETRIES.
LONGEST_WAIT = 60.0  # For one of the RETRIES, a provider that asks for more is not waited for.
_CORRECTIONS = 8  # Refusals that taught the client something. They are free, and are not among the RETRIES.
REFUSED = (400, 404, 405, 413, 422)  # The statuses with which a provider objects to a request.
_BUSY = (200, 429, 502, 503, 529)  # 200 is an error inside a reply.

_STREAK = 3  # Fewer refusals in a row than this hold up only the calls that met them.
_LONGEST_PAUSE = 2.0
_DOUBLING = 0.25  # After a pause, the number of calls let through doubles in this many seconds.


class Gate:
    """Holds back the calls to one busy model, from every thread and event loop of the process.

    After a pause it lets one call through, and then ever more until one is refused again. It does not wait for that
    first call's reply, which may take minutes.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._streak = 0  # Refusals since the last reply.
        self._pause = 0.0
        self._opens_at = 0.0
        self._let_through = 0  # Since it opened.
        self._asked_until = 0.0  # The end of the latest wait that the provider asked for.

    def refused(self, retry_after: float | None) -> None:
        """Note that the provider said that it is busy."""
        now = time.monotonic()
        with self._lock:
            self._streak += 1
            if retry_after and retry_after <= LONGEST_WAIT:
                self._asked_until = max(self._asked_until, now + retry_after)
            if self._streak >= _STREAK and now >= self._opens_at:
                self._pause = min(_LONGEST_PAUSE, 2 * self._pause or _DOUBLING)
                self._opens_at = max(now + self._pause, self._asked_until)
                self._let_through = 0

    def answered(self) -> None:
        """Note that the provider gave a reply, which opens the gate."""
        if self._streak:
            with self._lock:
                self._streak = 0
                self._pause = 0.0
                self._opens_at = 0.0

    def enter(self) -> float:
        """Zero if a call may go now. Otherwise, the seconds after which it should ask again."""
        now = time.monotonic()
        if now < self._asked_until:
            return self._asked_until - now + random.uniform(0, _DOUBLING)
        if self._streak < _STREAK:
            return 0
        with self._lock:
            doublings = (now - self._opens_at) / _DOUBLING
            if doublings >= self._let_through.bit_length():
                self._let_through += 1
                return 0
            return max(0, self._opens_at - now) + random.uniform(0.05, 2 * _DOUBLING)


@lru_cache(1024)
def gate_for(place: Hashable) -> Gate:
    """The one gate of a model at an address, however many Model objects name it."""
    return Gate()


if hasattr(os, "register_at_fork"):  # Another thread may hold a gate's lock at that moment.
    os.register_at_fork(after_in_child=gate_for.cache_clear)


def _delay_after(failures: int, asked: float | None) -> float:
    """The seconds to wait. At first the provider's wish decides; later it cannot make us hurry."""
    backoff: float = BACKOFF * 2 ** min(failures - 1, RETRIES) * random.uniform(0.5, 1)
    if asked is None:
        return backoff
    return asked if failures <= RETRIES else max(asked, backoff)


class Retries:
    """The attempts at one model call: `wait` before each, and ask `allow` after each failure."""

    __slots__ = ("_corrected", "_deadline", "_delay", "_failed", "_gate", "_patient", "_retry_for", "_waited_out")

    def __init__(self, gate: Gate | None = None, retry_for: float = RETRY_FOR, patient: bool = False) -> None:
        """Only a `patient` call waits out a busy provider. Others get the usual retries."""
        self._gate = gate or Gate()
        self._retry_for = retry_for
        self._patient = patient
        self._failed = 0  # Failures that count among the RETRIES.
        self._waited_out = 0  # Refusals by a busy provider, which for a patient call do not.
        self._corrected = 0
        self._deadline: float | None = None
        self._delay = 0.0

    async def wait(self) -> None:
        """Sleep until the next attempt may start."""
        if self._delay:
            await asyncio.sleep(self._delay)
            self._delay = 0.0
        # A call whose time is up goes anyway, so that it fails with the provider's own answer.
        while self._patient and (delay := self._gate.enter()) and (left := self._time_left()) > 0:
            await asyncio.sleep(min(delay, left))

    def succeeded(self) -> None:
        self._gate.answered()

    def allow(self, error: ProviderError) -> bool:
        """Whether to make another attempt after this failure."""
        if not error.retryable:
            return False
        asked = error.retry_after
        if asked == 0 and error.status in REFUSED:
            self._corrected += 1
            return self._corrected <= _CORRECTIONS
        # An attempt that may be billed is never repeated for long: waiting would use up the budget.
        busy = error.outage and not error.billed and error.status in _BUSY
        if busy and self._patient:
            self._waited_out += 1
            count = self._waited_out
        else:
            self._failed += 1
            count = self._failed
        self._delay = _delay_after(count, asked)
        usual = count <= RETRIES and (asked or 0) <= LONGEST_WAIT
        if not busy:
            return usual
        self._gate.refused(asked)
        if usual and self._retry_for >= RETRY_FOR:  # Only a shorter time than the default cuts the usual retries short.
            return True
        left = self._time_left()
        self._delay = min(self._delay, left)
        return (usual or self._patient) and left > (asked or 0)

    def _time_left(self) -> float:
        """Of `retry_for`, which starts to run when this is first asked."""
        now = time.monotonic()
        if self._deadline is None:
            self._deadline = now + self._retry_for
        return self._deadline - now
