"""Crossing between sync and async code."""

import asyncio
import atexit
import concurrent.futures
import contextvars
import inspect
import os
import queue
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from surefoot.engine.failures import Pause
from surefoot.errors import RunCancelledError

T = TypeVar("T")
Caller = Callable[[Callable[[], Any]], Awaitable[Any]]  # Calls a sync function somewhere off the loop.
_Outcome = tuple[Any, BaseException | None]

_local = threading.local()
_background: dict[int, asyncio.AbstractEventLoop] = {}  # By process: a forked child has none of its parent's threads.
_starting = threading.Lock()


async def resolved(value: Any) -> Any:
    """What a user's function gave, sync or async."""
    return await value if type(value) is not str and inspect.isawaitable(value) else value


class ThreadCall(Generic[T]):
    """A function at work in a thread of its own. There is no pool to exhaust, so blocked calls never hold up others."""

    def __init__(self, fn: Callable[[], T]) -> None:
        self._loop = asyncio.get_running_loop()
        self._outcome: concurrent.futures.Future[_Outcome] = concurrent.futures.Future()
        self._waiter: asyncio.Future[None] | None = None
        _start_thread(partial(self._work, fn))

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

    def pass_value_to(self, receiver: Callable[[T], object]) -> None:
        """For a caller that has stopped waiting. `receiver` is called in a thread, unless the function raises."""

        def pass_on() -> None:
            value, error = self._outcome.result()
            if error is None:
                receiver(value)

        _start_thread(pass_on)


def _start_thread(work: Callable[[], None]) -> None:
    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="surefoot", daemon=True).start()


async def in_thread(fn: Callable[[], T]) -> T:
    return await ThreadCall(fn).result()


def _unwrapped(outcome: _Outcome) -> Any:
    value, error = outcome
    if error:
        raise error
    return value


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class Errands:
    """Sync functions that work on a loop hands back to the thread which is blocked waiting for that work."""

    def __init__(self) -> None:
        self.queue: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    async def __call__(self, fn: Callable[[], Any]) -> Any:
        done: concurrent.futures.Future[_Outcome] = concurrent.futures.Future()
        done.set_running_or_notify_cancel()
        context = contextvars.copy_context()

        def errand() -> None:
            try:
                done.set_result((context.run(fn), None))
            except (Exception, Pause) as error:
                done.set_result((None, error))

        self.queue.put(errand)
        return _unwrapped(await asyncio.wrap_future(done))


def block_on(
    work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None, errands: Errands | None = None
) -> T:
    """The one way that sync code waits for async work: on another thread's `loop`, or else on this thread's own."""
    if loop is None:
        mine = getattr(_local, "loop", None)
        if mine is None or mine.pid != os.getpid():
            mine = _local.loop = _ThreadLoop()
        return mine.run(work)
    waiting = (errands or Errands()).queue
    future = asyncio.run_coroutine_threadsafe(work, loop)
    future.add_done_callback(lambda _: waiting.put(None))
    try:
        for errand in iter(waiting.get, None):
            errand()
    except BaseException:
        future.cancel()
        raise
    if future.cancelled():
        raise RunCancelledError("The run that this code belongs to was cancelled.")
    return future.result()


class _ThreadLoop:
    """A thread's own event loop, which keeps its connections between calls and closes with the thread."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self.busy = threading.Lock()
        weakref.finalize(self, _close_thread_loop, self.runner, self.busy, self.pid)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        tasks: list[asyncio.Task[Any] | None] = []

        async def tracked() -> T:
            tasks.append(asyncio.current_task())
            return await work

        with self.busy:
            try:
                return self.runner.run(tracked(), context=contextvars.copy_context())
            except BaseException:
                # A signal handler that raises stops the loop, not the work, which would go on during the next call.
                if unfinished := [task for task in tasks if task and task.cancel()]:
                    self.runner.get_loop().run_until_complete(asyncio.wait(unfinished))
                raise
            finally:
                if not tasks:
                    work.close()


def _close_thread_loop(runner: asyncio.Runner, busy: threading.Lock, pid: int) -> None:
    if pid == os.getpid() and not running_loop() and busy.acquire(blocking=False):
        _wind_up(runner.get_loop())  # Runner.close would start a thread, which is not allowed as the interpreter exits.


def background_loop() -> asyncio.AbstractEventLoop:
    """The loop that the runs of sync skills live on. It keeps their leases fresh while a step blocks."""
    with _starting:
        if os.getpid() not in _background:
            loop = _background[os.getpid()] = asyncio.new_event_loop()
            thread = threading.Thread(target=_serve, args=(loop,), name="surefoot-skills", daemon=True)
            thread.start()
            atexit.register(_stop, loop, thread)
        return _background[os.getpid()]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # A step's own: its task hands it to whoever waits.
            loop.run_forever()
            break
    _wind_up(loop)


def _stop(loop: asyncio.AbstractEventLoop, thread: threading.Thread) -> None:
    if thread.is_alive():
        loop.call_soon_threadsafe(loop.stop)
        thread.join(5)


def _wind_up(loop: asyncio.AbstractEventLoop) -> None:
    if tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.wait(tasks))
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.close()
