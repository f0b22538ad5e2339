"""Crossing between sync and async code."""

import asyncio
import concurrent.futures
import contextvars
import os
import queue
import threading
from collections import defaultdict
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from surefoot.bridge.loops import run_here
from surefoot.bridge.signals import came_from_handler
from surefoot.errors import Pause, RunCancelledError
from surefoot.journal.db.jobs import call_on, wake

T = TypeVar("T")
_Outcome = tuple[Any, BaseException | None]
_Inbox = queue.SimpleQueue[Callable[[], None]]
_IDLE_SECONDS = 1.0  # A thread with nothing to do ends after this long.
_idle: defaultdict[int, list[_Inbox]] = defaultdict(list)  # By process, since a fork leaves the threads behind.


class ThreadCall(Generic[T]):
    """A function at work in an idle thread or a new one. There is no limit, so blocked calls never hold up others."""

    def __init__(self, fn: Callable[[], T]) -> None:
        self._loop = asyncio.get_running_loop()
        self._outcome: concurrent.futures.Future[_Outcome] = concurrent.futures.Future()
        self._waiter: asyncio.Future[None] | None = None
        _use_idle_thread(partial(self._work, fn))

    def _work(self, fn: Callable[[], T]) -> None:
        try:
            self._outcome.set_result((fn(), None))
        except BaseException as error:
            self._outcome.set_result((None, error))
        with suppress(RuntimeError):  # The loop is gone: nobody waits.
            self._loop.call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def result(self) -> T:
        """It may be awaited again after a cancellation."""
        if not self._outcome.done():
            self._waiter = self._loop.create_future()
            await self._waiter
        return _unwrapped(self._outcome.result())  # type: ignore[no-any-return]

    def pass_outcome_to(self, receiver: Callable[[T, BaseException | None], object]) -> None:
        """For a caller that has stopped waiting. `receiver` gets the value and the error, in a thread."""
        _start_thread(lambda: receiver(*self._outcome.result()))


def _start_thread(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), name="surefoot", daemon=True)
    thread.start()
    return thread


def _use_idle_thread(work: Callable[[], None]) -> None:
    idle, in_context = _idle[os.getpid()], partial(contextvars.copy_context().run, work)
    try:
        idle.pop().put(in_context)
    except IndexError:
        inbox = _Inbox()
        inbox.put(in_context)
        threading.Thread(target=_serve, args=(inbox, idle), name="surefoot", daemon=True).start()


def _serve(inbox: _Inbox, idle: list[_Inbox]) -> None:
    while True:
        try:
            work = inbox.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            with suppress(ValueError):  # If it is not listed, work is on its way.
                idle.remove(inbox)
                return
            continue
        work()
        del work  # An idle thread must not keep a run's data alive.
        asyncio.set_event_loop(None)  # Nor hand the next function a loop that this one has closed.
        idle.append(inbox)


async def in_thread(fn: Callable[[], T]) -> T:
    return await ThreadCall(fn).result()


def _unwrapped(outcome: _Outcome) -> Any:
    value, error = outcome
    if error:
        raise error
    return value


class Errands:
    """Sync functions that work on a loop hands back to the thread which is blocked waiting for that work."""

    def __init__(self) -> None:
        self.queue: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    async def __call__(self, fn: Callable[[], Any], keep: Callable[[Any], None] | None = None) -> Any:
        """If this is cancelled and `fn` then returns, `keep` gets the value, in a thread."""
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        outcomes: list[_Outcome] = []
        done: asyncio.Future[None] = loop.create_future()

        def errand() -> None:
            if done.cancelled():
                return
            try:
                outcomes.append((context.run(fn), None))
            except (Exception, Pause) as error:
                if came_from_handler(error):  # The function was cut off, and may have had its effect.
                    raise
                outcomes.append((None, error))
            if keep and done.cancelled() and outcomes[0][1] is None:
                _start_thread(partial(keep, outcomes[0][0])).join()  # This thread may have a running loop.
            call_on(loop, wake, [done])

        self.queue.put(errand)
        await done
        return _unwrapped(outcomes[0])


def block_on(
    work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None, errands: Errands | None = None
) -> T:
    """The one way that sync code waits for async work: on another thread's `loop`, or else on this thread's own."""
    if loop is None:
        return run_here(work)
    # No concurrent.futures here: a signal handler that raises could leave one of its locks held, and stop the loop.
    waiting = (errands or Errands()).queue
    tasks: list[asyncio.Task[T]] = []

    def begin() -> None:
        tasks.append(task := loop.create_task(work))
        task.add_done_callback(lambda _: waiting.put(None))

    try:
        loop.call_soon_threadsafe(begin)
        for errand in iter(waiting.get, None):
            errand()
    except BaseException:
        call_on(loop, lambda: tasks[0].cancel() if tasks else work.close())
        raise
    if tasks[0].cancelled():
        raise RunCancelledError("The run that this code belongs to was cancelled.")
    return tasks[0].result()
