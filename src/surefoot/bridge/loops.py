"""The event loops that sync callers' runs live on: one for each thread, and one in the background for skills."""

import asyncio
import atexit
import os
import threading
import weakref
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from surefoot.bridge.signals import HeldSignals
from surefoot.journal.writing.commits import release_stranded

T = TypeVar("T")
_WIND_UP_SECONDS = 2.0  # How long the tasks of a loop that is being thrown away have to end.

_local = threading.local()
_background: dict[int, asyncio.AbstractEventLoop] = {}  # By process: a forked child has none of its parent's threads.
_starting = threading.Lock()  # Held while the background loop is started.
_made: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()  # Every loop that this process has made.
_inherited: list[asyncio.AbstractEventLoop] = []  # In a forked child, those that its parent made.


def running_loop() -> asyncio.AbstractEventLoop | None:
    """The event loop that is running in this thread, if there is one."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def run_here(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` to its end on this thread's own loop."""
    mine = getattr(_local, "loop", None)
    if mine is None or mine.pid != os.getpid() or mine.loop.is_closed():
        mine = _ThreadLoop()
        _local.loop = mine
    return mine.run(work)


class _ThreadLoop:
    """One thread's event loop. It is kept between calls, so that connections are too, and closes with its thread."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.loop = _new_loop()
        weakref.finalize(self, _close_with_thread, self.loop, self.pid)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` to its end. If a signal handler raises meanwhile, cancel `work`, and then raise that error."""

        def cancel() -> None:
            if task and task is not signals.cut_off:
                task.cancel()

        task: asyncio.Task[T] | None = None
        signals = HeldSignals(lambda: self.loop.call_soon_threadsafe(cancel))
        try:
            try:
                signals.hold()
                task = self.loop.create_task(work)
                result = self.loop.run_until_complete(task)
            finally:
                signals.restore()
        except BaseException as error:
            signals.restore()  # Again, in case the error was raised inside the first call.
            if task is None:
                work.close()
            has_ended = task is not None and task.done()
            # The loop was stopped at some line, so its tasks may be in any state. They must not go on in a later call.
            if not has_ended or signals.cut_off or isinstance(error, KeyboardInterrupt | SystemExit):
                self._throw_away()
            if signals.error is None or not has_ended:
                raise
        if signals.error:
            raise signals.error
        return result

    def _throw_away(self) -> None:
        """Close the loop, so that the thread's next call makes a new one."""
        _local.loop = None
        try:
            _wind_up(self.loop, _WIND_UP_SECONDS)
        finally:
            release_stranded()


def _close_with_thread(loop: asyncio.AbstractEventLoop, pid: int) -> None:
    if pid == os.getpid() and not (running_loop() or loop.is_running() or loop.is_closed()):
        _wind_up(loop)


def background_loop() -> asyncio.AbstractEventLoop:
    """The loop that the runs of sync skills live on. It keeps their leases fresh while a step blocks."""
    with _starting:
        if os.getpid() not in _background:
            loop = _new_loop()
            thread = threading.Thread(target=_serve, args=(loop,), name="surefoot-skills", daemon=True)
            thread.start()
            atexit.register(_stop, loop, thread)
            _background[os.getpid()] = loop
        return _background[os.getpid()]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # A step raised it. Its task hands it to whoever waits.
            loop.run_forever()
            break
    _wind_up(loop)


def _stop(loop: asyncio.AbstractEventLoop, thread: threading.Thread) -> None:
    if thread.is_alive():
        loop.call_soon_threadsafe(loop.stop)
        thread.join(5)


def _wind_up(loop: asyncio.AbstractEventLoop, seconds: float | None = None) -> None:
    """Cancel a loop's tasks, give them `seconds` to end, and close it.

    Unlike `asyncio.Runner.close` this starts no thread, which is not allowed as the interpreter exits.
    """

    async def end_tasks() -> None:
        if tasks:
            await asyncio.wait(tasks, timeout=seconds)
        await loop.shutdown_asyncgens()

    try:
        tasks = asyncio.all_tasks(loop)
        for task in tasks:
            task.cancel()
        ending = loop.create_task(end_tasks())
        while not ending.done():  # An interrupted call may have left a request to stop behind.
            ending.add_done_callback(lambda _: loop.stop())
            loop.run_forever()
    finally:
        loop.close()


def _new_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    _made.add(loop)
    return loop


def _leave_loops_to_parent() -> None:
    """In a forked child, detach each loop from the epoll object that it shares with the parent.

    Otherwise closing the child's copy of a loop would unregister the parent's sockets.
    """
    global _starting
    _starting = threading.Lock()
    _inherited.extend(_made)  # That keeps their connections from being collected, and closed, too.
    for loop in _inherited:
        with suppress(AttributeError, ValueError, OSError), open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), loop._selector.fileno(), inheritable=False)  # type: ignore[attr-defined]
    _made.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_loops_to_parent)
