"""The thread pool that runs both the journal's work and users' sync functions, and how a thread wakes an event loop.

`concurrent.futures` is not used because it takes locks in Python code, which a signal handler that raises leaves held.
"""

import asyncio
import queue
import sys
import threading
from collections.abc import Callable
from contextlib import suppress


class ThreadPool:
    """A pool of daemon threads, which start when there is work and end when there is none.

    Args:
        name: The name of each thread.
        idle_seconds: A thread with nothing to do ends after this long.
        most: The most threads at work at once. With no limit, work never waits for other work.
    """

    def __init__(self, name: str, *, idle_seconds: float, most: int = sys.maxsize) -> None:
        self._name = name
        self._idle_seconds = idle_seconds
        self._most = most
        self._work: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._slots = threading.Semaphore(most)  # Only the threads themselves touch it, and they get no signals.
        self._alive: set[int] = set()
        self._idle: set[int] = set()

    def submit(self, work: Callable[[], None]) -> None:
        """Have a thread call `work`, which must not raise.

        Raises:
            RuntimeError: If a new thread is needed and cannot be started. The work stays in the queue.
        """
        self._work.put(work)
        self._grow()

    def start(self, work: Callable[[], None]) -> None:
        """Like `submit`, but if no thread is left and none can start, as when Python exits, do the work in this one."""
        try:
            self.submit(work)
        except RuntimeError:
            with suppress(queue.Empty):
                while not self._alive:
                    self._work.get_nowait()()

    def _grow(self) -> None:
        if self._work.qsize() > len(self._idle) and len(self._alive) < self._most:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()

    def _serve(self) -> None:
        me = threading.get_ident()
        # Work that came just as this thread gave up was counting on it, so it looks once more before it ends.
        while not self._work.empty() and self._slots.acquire(blocking=False):
            self._alive.add(me)
            with suppress(queue.Empty):
                while True:
                    self._do_next(me)
            self._slots.release()
            self._alive.discard(me)

    def _do_next(self, me: int) -> None:
        """Wait for one piece of work and do it. Its own frame, so that an idle thread keeps no run's data alive."""
        self._idle.add(me)
        try:
            work = self._work.get(timeout=self._idle_seconds)
        finally:
            self._idle.discard(me)
        if not self._work.empty():  # Whoever queued that may have counted this thread as idle.
            with suppress(RuntimeError):
                self._grow()
        work()


def call_on(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *arguments: object) -> None:
    """Call something on a loop from any thread, unless the loop has closed and so nobody waits."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *arguments)


def wake(waiters: list[asyncio.Future[None]]) -> None:
    """Let all who await these futures go on, and empty the list."""
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)
    waiters.clear()
