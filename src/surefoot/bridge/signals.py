"""Stopping a run cleanly when a signal handler raises, as those of Ctrl-C and of Celery's soft time limit do.

Python raises the exception at whatever line the main thread has reached. Inside an event loop that may be in the
loop's own bookkeeping, or in a callback whose errors are only logged, or in a tool, where it would pass for the tool's
failure and the run would go on. So while sync code waits for a run, the exception is held back, the run is cancelled,
and the caller gets the exception once the run has stored that.
"""

import asyncio
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FrameType

_Handler = Callable[[int, FrameType | None], object]
_NAMES = "SIGINT SIGTERM SIGHUP SIGQUIT SIGABRT SIGALRM SIGVTALRM SIGPROF SIGXCPU SIGUSR1 SIGUSR2 SIGBREAK"
_NUMBERS: list[int] = [getattr(signal, name) for name in _NAMES.split() if hasattr(signal, name)]


class HeldSignals:
    """A wrapper round the process's signal handlers that holds back the first exception that one of them raises.

    Between `hold` and `restore`, that exception goes to `error`, and `stop` is called. Any later one is raised as
    usual, so that a second Ctrl-C gets out of a run that is slow to stop.
    """

    def __init__(self, stop: Callable[[], object]) -> None:
        self.error: BaseException | None = None
        self.cut_off: asyncio.Task[object] | None = None  # The task that was stopped at once, in the middle of a line.
        self._stop = stop
        self._pid = os.getpid()
        self._is_holding = True
        self._replaced: list[tuple[int, _Handler, _Handler]] = []  # The signal, its own handler, and our wrapper.

    def hold(self) -> None:
        """Wrap the handlers. Only the main thread runs them, so in any other this does nothing."""
        if threading.current_thread() is not threading.main_thread():
            return
        for number in _NUMBERS:
            if callable(handler := signal.getsignal(number)):
                ours = partial(self._handle, handler)
                self._replaced.append((number, handler, ours))
                signal.signal(number, ours)

    def restore(self) -> None:
        """Put the handlers back. It may be called twice."""
        self._is_holding = False
        for number, handler, ours in self._replaced:
            if signal.getsignal(number) is ours:  # A tool may have set a handler of its own.
                signal.signal(number, handler)

    def _handle(self, handler: _Handler, number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as error:
            if self.error or not self._is_holding or self._pid != os.getpid():
                raise
            self.error = error
            self._stop()
            if task := _task_in_users_code(frame):
                self.cut_off = task
                raise asyncio.CancelledError from None


def came_from_handler(error: BaseException) -> bool:
    """Whether a signal handler raised it, so that it says nothing about the code that it came out of."""
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in _NUMBERS}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


def _task_in_users_code(frame: FrameType | None) -> asyncio.Task[object] | None:
    """The current task, if the signal arrived in users' code and not in Surefoot's or asyncio's.

    Such a task may be blocking the loop, as with `time.sleep` in an async tool, and would never see a cancellation.
    So it has to be stopped where it stands, which would be unsafe in the middle of a commit or of the loop's own
    work. Only the stack tells the two apart.
    """
    while frame:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package in ("surefoot", "asyncio"):
            break
        if package not in sys.stdlib_module_names:
            with suppress(RuntimeError):  # The loop has not started, or has stopped.
                return asyncio.current_task()
        frame = frame.f_back
    return None
