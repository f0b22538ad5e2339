"""The ways across the border between sync and async code.

- `in_thread`: async code awaits a sync function.
- `block_on`: sync code waits for a coroutine.
- `on_loop`: async code awaits a coroutine that has to run on another thread's loop.
"""

import asyncio
import contextvars
import os
import queue
import threading
from collections import defaultdict
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Generic, TypeVar, cast

from surefoot.bridge.loops import run_here, running_loop
from surefoot.bridge.signals import came_from_handler
from surefoot.errors import Pause, RunCancelledError
from surefoot.pool import ThreadPool, call_on, wake

T = TypeVar("T")

# By process, since a fork leaves the threads behind. There is no limit, so blocked calls never hold up others.
_pools: defaultdict[int, ThreadPool] = defaultdict(lambda: ThreadPool("surefoot", idle_seconds=1.0))


class ThreadCall(Generic[T]):
    """A call of a sync function in a thread, in the caller's context. It starts at once, and cannot be stopped."""

    def __init__(self, fn: Callable[[], T]) -> None:
        self._loop = asyncio.get_running_loop()
        self._value = cast("T", None)
        self._error: BaseException | None = None
        self._waiters: list[asyncio.Future[None]] = []
        self._claim = threading.Lock()  # Whoever takes it decides whether `fn` is called.
        self._unfinished = threading.Lock()  # Held until `fn` has ended.
        self._unfinished.acquire()
        try:
            _pools[os.getpid()].submit(partial(contextvars.copy_context().run, self._work, fn))
        except RuntimeError:  # No thread could be started. A call that is reported as failed must not run later.
            if self._claim.acquire(blocking=False):
                raise

    def _work(self, fn: Callable[[], T]) -> None:
        if not self._claim.acquire(blocking=False):
            return
        try:
            self._value = fn()
        except BaseException as error:
            self._error = error
        asyncio.set_event_loop(None)  # The thread's next function must not find a loop that this one has closed.
        self._unfinished.release()
        call_on(self._loop, wake, self._waiters)

    async def result(self) -> T:
        """Give what the function returns, or raise what it raises. It may be awaited again after a cancellation."""
        if self._unfinished.locked():
            waiter = self._loop.create_future()
            self._waiters.append(waiter)
            await waiter
        if self._error:
            raise self._error
        return self._value

    def pass_outcome_to(self, receiver: Callable[[T, BaseException | None], object]) -> None:
        """In place of `result`: once the function has ended, `receiver` gets its value and error, in a thread."""

        def wait_and_pass() -> None:
            with self._unfinished:
                receiver(self._value, self._error)

        _start_thread(wait_and_pass)


def _start_thread(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), name="surefoot", daemon=True)
    thread.start()
    return thread


async def in_thread(fn: Callable[[], T]) -> T:
    """Call `fn` in a thread, and give its result. If this is cancelled, `fn` goes on unseen."""
    return await ThreadCall(fn).result()


async def on_loop(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Await `work` on that loop, which may be this one or another thread's."""
    if loop is running_loop():
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


class Errands:
    """A way for a coroutine to have sync functions called by the thread that waits for it in `block_on`.

    This is how a recorded step of `run_skill` runs in its caller's thread, though its run lives on another.
    """

    def __init__(self) -> None:
        self.queue: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()  # None ends the wait.

    async def __call__(self, fn: Callable[[], T], keep: Callable[[T], None] | None = None) -> T:
        """Have the waiting thread call `fn`, and give its result.

        If this is cancelled and `fn` then returns, `keep` gets the value, in a thread.
        """
        loop = asyncio.get_running_loop()
        context = contextvars.copy_context()
        done: asyncio.Future[None] = loop.create_future()
        value = cast("T", None)
        failure: BaseException | None = None

        def errand() -> None:
            nonlocal value, failure
            if done.cancelled():
                return
            try:
                value = context.run(fn)
            except (Exception, Pause) as error:
                if came_from_handler(error):  # The function was cut off, and may have had its effect.
                    raise
                failure = error
            if keep and done.cancelled() and failure is None:
                _start_thread(partial(keep, value)).join()  # This thread may have a running loop.
            call_on(loop, wake, [done])

        self.queue.put(errand)
        await done
        if failure:
            raise failure
        return value


def block_on(
    work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None, errands: Errands | None = None
) -> T:
    """Wait in sync code for a coroutine, and give its result. If the wait is interrupted, the coroutine is cancelled.

    Args:
        work: The coroutine.
        loop: Another thread's loop to run it on. By default it runs on this thread's own.
        errands: With `loop`, sync functions that `work` hands back to this thread.

    Raises:
        RunCancelledError: If `work` is cancelled on the other loop.
    """
    if loop is None:
        return run_here(work)
    # No concurrent.futures here: a signal handler that raises could leave one of its locks held, and stop the loop.
    inbox = (errands or Errands()).queue
    task: asyncio.Task[T] | None = None

    def begin() -> None:
        nonlocal task
        task = loop.create_task(work)
        task.add_done_callback(lambda _: inbox.put(None))

    try:
        loop.call_soon_threadsafe(begin)
        while errand := inbox.get():
            errand()
    except BaseException:
        call_on(loop, lambda: task.cancel() if task else work.close())
        raise
    assert task
    if task.cancelled():
        raise RunCancelledError("The run that this code belongs to was cancelled.")
    return task.result()
