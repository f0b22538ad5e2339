"""Jobs: the journal's work that has to wait: for a lock, a disk or a server.

A job belongs to no task and no event loop, so it reaches its end even when all tasks are cancelled or the loop closes.
"""

import asyncio
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar, TypeVarTuple

from surefoot.errors import JournalError
from surefoot.pool import call_on, wake

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class TryAgain(Exception):
    """A failure that another attempt may get past. Its text is what the user is told if none does."""


class JournalUnavailableError(JournalError):
    """The journal is locked, full or out of reach. Unlike damage, that may pass, and the same write then succeed."""


class Job(Generic[T]):
    """A piece of blocking work for a thread, whose result any event loop can await.

    It calls `attempt` until that stops raising `TryAgain`, or `patience` seconds have passed.
    """

    _result: T

    def __init__(self, attempt: Callable[[], T], patience: float, longest_pause: float) -> None:
        self._attempt = attempt
        self._longest_pause = longest_pause
        self._deadline = time.monotonic() + patience
        self._waiters: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
        self.error: BaseException | None = None
        self.finished = False
        self.unwanted = False  # Once set, no further attempt starts.
        self.on_finish: Callable[[Job[T]], object] | None = None  # Called in the job's thread.

    def run(self) -> None:
        try:
            self._persist()
        except BaseException as error:
            self.error = error
        if self.on_finish:
            self.on_finish(self)
        self.finished = True
        for loop, waiters in list(self._waiters.items()):
            call_on(loop, wake, waiters)
            call_on(loop, wake, waiters)  # In case a signal handler's exception lands in the first.

    async def result(self) -> T:
        """Wait for the job, and give what it returned or raise what it raised. Cancelling this does not stop it."""
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        self._waiters.setdefault(loop, []).append(waiter)
        if not self.finished:
            await waiter
        if self.error:
            raise self.error
        return self._result

    def _persist(self) -> None:
        pause = 0.001
        while not self.unwanted:
            late = time.monotonic() > self._deadline
            try:
                self._result = self._attempt()
                return
            except TryAgain as failure:
                if late:
                    raise JournalUnavailableError(str(failure)) from None
            time.sleep(pause * random.uniform(0.5, 1.5))
            pause = min(pause * 2, self._longest_pause)


def holding(lock: "threading.RLock", work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Call `work` with the lock held. It is given back even if an exception arrives just as the `with` block ends."""
    try:
        with lock:
            return work(*arguments)
    except BaseException:
        with suppress(RuntimeError):  # As a rule it has been given back already.
            lock.release()
        raise
