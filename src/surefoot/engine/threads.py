"""Crossing between sync and async code."""

import asyncio
import contextvars
import inspect
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
_local = threading.local()


async def resolved(value: Any) -> Any:
    """What a user's function gave, sync or async."""
    return await value if type(value) is not str and inspect.isawaitable(value) else value


async def in_thread(fn: Callable[[], T]) -> T:
    """Run `fn` in a thread of its own. There is no pool to exhaust, so blocked calls never hold up others."""
    loop = asyncio.get_running_loop()
    done: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def deliver(outcome: tuple[Any, BaseException | None]) -> None:
        if not done.done():
            done.set_result(outcome)

    def work() -> None:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = fn(), None
        except BaseException as error:
            outcome = None, error
        with suppress(RuntimeError):  # The loop is gone: nobody waits.
            loop.call_soon_threadsafe(deliver, outcome)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="surefoot", daemon=True).start()
    value, error = await done
    if error:
        raise error
    return value  # type: ignore[no-any-return]


def loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


class _ThreadLoop:
    """A thread's own event loop, which keeps its connections between calls and closes with the thread."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self.busy = threading.Lock()
        weakref.finalize(self, _close, self.runner, self.busy, self.pid)


def _close(runner: asyncio.Runner, busy: threading.Lock, pid: int) -> None:
    if pid == os.getpid() and not loop_is_running() and busy.acquire(blocking=False):
        loop = runner.get_loop()
        if tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()  # Runner.close would start a thread, which is not allowed while the interpreter exits.


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` to its end on this thread's loop."""
    mine = getattr(_local, "loop", None)
    if mine is None or mine.pid != os.getpid():
        mine = _local.loop = _ThreadLoop()
    with mine.busy:
        return mine.runner.run(work, context=contextvars.copy_context())
