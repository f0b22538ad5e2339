"""Keeping the threads that a tool starts from escaping its run.

An agent finds the run around it through a context variable, and Python does not hand those to new threads. There the
agent would be a run of its own, with a budget of its own, out of reach of `erase`. So once a process has begun a run,
three methods of the standard library are wrapped. They change nothing for code outside runs.

- A ThreadPoolExecutor that is made inside a run does its work in the context of whoever submits it, and so joins. So
  does an event loop's default one, wherever it was made.
- In a plain thread that is started inside a run, nothing can be started for as long as that run is open.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache, wraps
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from surefoot.bridge.loops import running_loop
from surefoot.errors import UsageError
from surefoot.kernel.scope import Surroundings, current

_pools_of_runs: WeakSet[ThreadPoolExecutor] = WeakSet()
_threads_of_runs: WeakKeyDictionary[threading.Thread, Surroundings] = WeakKeyDictionary()


@cache
def watch_threads() -> None:
    """Wrap the three methods. Only the first call does anything."""
    make_pool = ThreadPoolExecutor.__init__
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit
    start_thread = threading.Thread.start

    @wraps(make_pool)
    def make_and_note(pool: ThreadPoolExecutor, *args: Any, **kwargs: Any) -> None:
        make_pool(pool, *args, **kwargs)
        if current.get():
            _pools_of_runs.add(pool)

    @wraps(submit)
    def submit_in_context(
        pool: ThreadPoolExecutor, fn: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Future[Any]:
        if not current.get():
            return submit(pool, fn, *args, **kwargs)
        # A loop makes its default pool at the first use, so whether that was inside a run is a matter of chance.
        joins = pool in _pools_of_runs or pool is getattr(running_loop(), "_default_executor", None)
        work = (copy_context().run, fn) if joins else (fn,)
        token = current.set(None)  # A thread that the pool starts now will serve others too, so it is not the run's.
        try:
            return submit(pool, *work, *args, **kwargs)
        finally:
            current.reset(token)

    @wraps(start_thread)
    def note_and_start(thread: threading.Thread) -> None:
        if (around := current.get()) and not _is_shared(thread):
            _threads_of_runs[thread] = around
        start_thread(thread)

    ThreadPoolExecutor.__init__ = make_and_note  # type: ignore[assignment,method-assign]
    ThreadPoolExecutor.submit = submit_in_context  # type: ignore[assignment,method-assign]
    threading.Thread.start = note_and_start  # type: ignore[assignment,method-assign]


def _is_shared(thread: threading.Thread) -> bool:
    """Whether a thread goes on to serve other code: one of ours, or a worker of an async library such as anyio."""
    is_plain = type(thread) in (threading.Thread, threading.Timer)
    return thread.name.startswith("surefoot") or (not is_plain and running_loop() is not None)


def surroundings() -> Surroundings | None:
    """What the running code is inside of. Raises UsageError in a thread that has lost sight of its run."""
    around = current.get()
    if around is None and _threads_of_runs:
        lost = _threads_of_runs.get(threading.current_thread())
        if lost and lost.loop:
            raise UsageError(
                "This thread was started inside a run, but does not carry its context, so what it starts would escape "
                "that run's budget. Use a ThreadPoolExecutor, or start it as "
                "threading.Thread(target=contextvars.copy_context().run, args=(fn,))."
            )
    return around
