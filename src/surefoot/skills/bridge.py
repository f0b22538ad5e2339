"""How a sync skill waits for the engine, which is async."""

import asyncio
import atexit
import concurrent.futures
import contextvars
import os
import queue
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from surefoot.engine.failures import Pause
from surefoot.errors import RunCancelledError

T = TypeVar("T")
Caller = Callable[[Callable[[], Any]], Awaitable[Any]]  # Calls a sync function somewhere off the loop.

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process: a forked child has none of its parent's threads.
_starting = threading.Lock()


def background() -> asyncio.AbstractEventLoop:
    """The loop that the runs of sync skills live on. It keeps their leases fresh while a step blocks."""
    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            thread = threading.Thread(target=_serve, args=(loop,), name="surefoot-skills", daemon=True)
            thread.start()
            atexit.register(_stop, loop, thread)
        return _loops[os.getpid()]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # A step's own: its task hands it to whoever waits.
            loop.run_forever()
            break
    if tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.wait(tasks))
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.close()


def _stop(loop: asyncio.AbstractEventLoop, thread: threading.Thread) -> None:
    if thread.is_alive():
        loop.call_soon_threadsafe(loop.stop)
        thread.join(5)


def is_running_here(loop: asyncio.AbstractEventLoop | None) -> bool:
    with suppress(RuntimeError):
        return asyncio.get_running_loop() is loop
    return False


def wait(loop: asyncio.AbstractEventLoop, work: Callable[[Caller], Coroutine[Any, Any, T]]) -> T:
    """Run `work` on another thread's loop. It is given a way to call sync functions back in this thread."""
    jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()

    async def here(fn: Callable[[], Any]) -> Any:
        outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()
        outcome.set_running_or_notify_cancel()
        jobs.put((contextvars.copy_context(), fn, outcome))
        value, error = await asyncio.wrap_future(outcome)
        if error:
            raise error
        return value

    future = asyncio.run_coroutine_threadsafe(work(here), loop)
    future.add_done_callback(lambda _: jobs.put(None))
    try:
        for context, fn, outcome in iter(jobs.get, None):
            try:
                outcome.set_result((context.run(fn), None))
            except (Exception, Pause) as error:
                outcome.set_result((None, error))
    except BaseException:
        future.cancel()
        raise
    if future.cancelled():
        raise RunCancelledError("The skill's run was cancelled.")
    return future.result()
