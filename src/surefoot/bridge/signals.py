"""Signal handlers that raise, such as Ctrl-C's and that of Celery's soft time limit.

Python raises their exception at whatever line the main thread has reached. Inside an event loop that may be in the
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
    """Between `hold` and `restore`, the first exception of a handler goes to `error` and `stop` is called.

    Any later one is raised as usual, so that a second Ctrl-C gets out of a run that is slow to stop.
    """

    def __init__(self, stop: Callable[[], object]) -> None:
        self.error: BaseException | None = None
        self.cut_off: asyncio.Task[object] | None = None  # The task that was stopped at once, in the middle of a line.
        self._stop, self._pid, self._is_holding = stop, os.getpid(), True
        self._replaced: list[tuple[int, _Handler, _Handler]] = []

    def hold(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        for number in _NUMBERS:
            if callable(handler := signal.getsignal(number)):
                self._replaced.append((number, handler, ours := partial(self._handle, handler)))
                signal.signal(number, ours)

    def restore(self) -> None:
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
    """Such a task may be blocking the loop, and so would not see a cancellation."""
    while frame:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package in ("surefoot", "asyncio"):
            break
        if package not in sys.stdlib_module_names:
            with suppress(RuntimeError):  # The loop has not started, or has stopped.
                return asyncio.current_task()
        frame = frame.f_back
    return None
