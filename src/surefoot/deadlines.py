"""Time limits on waiting, which share one timer for each event loop.

`asyncio.timeout` sets and cancels a timer of its own each time, though nearly every wait ends long before that is due.
A streamed reply is waited for once for every few characters.
"""

import asyncio
import math
import threading
from contextvars import Context
from types import TracebackType


class Deadline:
    """A time after which a `with` block is cancelled, and raises TimeoutError, just as under `asyncio.timeout`.

    It may be entered any number of times, by one task at a time. Its time also runs between those blocks.
    """

    __slots__ = ("_cancelling", "_task", "_watch", "has_expired", "when")

    def __init__(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        watch = _this_thread.watch
        if watch is None or watch.loop is not loop:
            watch = _Watch(loop)
            _this_thread.watch = watch
        self._watch = watch
        self.when = loop.time() + seconds  # On the loop's clock.
        self.has_expired = False  # Whether it has cancelled the latest block.

    def restart(self, seconds: float) -> None:
        """Move it to this many seconds from now. Call this only between blocks."""
        self.when = self._watch.loop.time() + seconds

    def __enter__(self) -> "Deadline":
        watch = self._watch
        task = asyncio.current_task(watch.loop)
        assert task, "Only a task can be cancelled."
        self._task = task
        self._cancelling = task.cancelling()
        self.has_expired = False
        watch.waiting[self] = None
        if self.when < watch.next_look:
            watch.look_at(self.when)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if not self.has_expired:
            del self._watch.waiting[self]
            return
        is_also_cancelled = self._task.uncancel() > self._cancelling
        if isinstance(error, asyncio.CancelledError) and not is_also_cancelled:
            raise TimeoutError from error

    def _expire(self) -> None:
        self.has_expired = True
        self._task.cancel()


class _Watch:
    """The deadlines whose blocks are open on one event loop. Its timer is due no later than the first of them."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.waiting: dict[Deadline, None] = {}  # A set that keeps its order.
        self.next_look = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def look_at(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        self.next_look = when
        # The timer outlives the block that set it, and must not keep that run's context variables alive.
        self._timer = self.loop.call_at(when, self._look, context=Context())

    def _look(self) -> None:
        now = max(self.loop.time(), self.next_look)  # A loop may run a timer one tick of its clock early.
        self._timer = None
        self.next_look = math.inf
        for deadline in [deadline for deadline in self.waiting if deadline.when <= now]:
            del self.waiting[deadline]
            deadline._expire()
        if self.waiting:
            self.look_at(min(deadline.when for deadline in self.waiting))


class _ThisThread(threading.local):
    """The watch of the loop that this thread ran last. An earlier loop's is kept alive by its own timer."""

    watch: _Watch | None = None


_this_thread = _ThisThread()
