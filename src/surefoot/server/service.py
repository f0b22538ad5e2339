"""What all requests to one app share."""

import asyncio
import contextvars
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from fastapi import Request

from surefoot.callers import Caller
from surefoot.server.ids import caller_key
from surefoot.server.problems import refusal
from surefoot.worker import Worker

Auth = Callable[[Request], Caller | Awaitable[Caller | None] | None]


@dataclass(frozen=True, slots=True)
class RequestLimits:
    """The options of `create_app` that bound what a caller may send and keep open."""

    max_open_runs: int
    max_open_streams: int
    max_request_bytes: int
    max_files: int
    max_file_bytes: int
    max_history_bytes: int


@dataclass(slots=True)
class Service:
    """An app's worker and settings, and the little that it keeps in memory."""

    worker: Worker
    auth: Auth
    show_tools: bool
    limits: RequestLimits
    _open_streams: Counter[str] = field(default_factory=Counter)
    _locks: WeakValueDictionary[str, asyncio.Lock] = field(default_factory=WeakValueDictionary)
    _keeper: asyncio.Task[None] | None = None  # The task that stays inside the worker, if this app entered it.
    _has_entered: asyncio.Event = field(default_factory=asyncio.Event)

    def submission_lock(self, caller: Caller) -> asyncio.Lock:
        """The lock under which this process starts the caller's runs, one at a time."""
        return self._locks.setdefault(caller_key(caller), asyncio.Lock())

    @contextmanager
    def open_stream(self, caller: Caller) -> Iterator[None]:
        """Count a stream as open for the length of the block. Raises a 429 if the caller has too many."""
        key = caller_key(caller)
        most = self.limits.max_open_streams
        if self._open_streams[key] >= most:
            raise refusal(429, "too_many_streams", f"A caller may have {most} streams open. Close one first.")
        self._open_streams[key] += 1
        try:
            yield
        finally:
            self._open_streams[key] -= 1
            if not self._open_streams[key]:
                del self._open_streams[key]

    async def start(self) -> None:
        """Enter the worker, if nobody has. A mounted app gets no lifespan events, so each request calls this too."""
        if self._keeper is None or self._keeper.done():
            if self.worker.running:
                return
            entered = asyncio.Event()
            self._has_entered = entered
            # In a context of its own, or all later runs would see the variables of the request that came first.
            self._keeper = asyncio.create_task(self._stay_inside_worker(entered), context=contextvars.Context())
            self._keeper.add_done_callback(lambda _: entered.set())
        keeper = self._keeper
        await self._has_entered.wait()
        if keeper.done():
            keeper.result()  # Raises what kept the worker from starting.

    async def stop(self) -> None:
        """Hand the runs over, if it was this app that entered the worker."""
        keeper = self._keeper
        self._keeper = None
        if keeper:
            keeper.cancel()
            with suppress(asyncio.CancelledError):
                await keeper

    async def _stay_inside_worker(self, entered: asyncio.Event) -> None:
        async with self.worker:
            entered.set()
            await asyncio.Event().wait()
