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
from surefoot.server.ids import run_id_prefix
from surefoot.server.problems import refusal
from surefoot.worker import Worker

Auth = Callable[[Request], Caller | Awaitable[Caller | None] | None]


@dataclass(slots=True)
class Service:
    worker: Worker
    auth: Auth
    show_tools: bool
    max_open_runs: int
    max_open_streams: int
    max_request_bytes: int
    _streams: Counter[str] = field(default_factory=Counter)
    _locks: WeakValueDictionary[str, asyncio.Lock] = field(default_factory=WeakValueDictionary)
    _holding: "tuple[asyncio.Task[None], asyncio.Event] | None" = None

    def submission_lock(self, caller: Caller) -> asyncio.Lock:
        return self._locks.setdefault(run_id_prefix(caller), asyncio.Lock())

    @contextmanager
    def open_stream(self, caller: Caller) -> Iterator[None]:
        if self._streams[name := run_id_prefix(caller)] >= self.max_open_streams:
            message = f"A caller may have {self.max_open_streams} streams open. Close one first."
            raise refusal(429, "too_many_streams", message)
        self._streams[name] += 1
        try:
            yield
        finally:
            self._streams[name] -= 1
            if not self._streams[name]:
                del self._streams[name]

    async def start(self) -> None:
        """Enter the worker, if nobody has. A mounted app gets no lifespan events, so each request calls this too."""
        if self._holding is None or self._holding[0].done():
            if self.worker.running:
                return
            entered = asyncio.Event()
            # In a context of its own, or all later runs would see the variables of the request that came first.
            task = asyncio.create_task(self._hold(entered), context=contextvars.Context())
            task.add_done_callback(lambda _: entered.set())
            self._holding = task, entered
        task, entered = self._holding
        await entered.wait()
        if task.done():
            task.result()

    async def stop(self) -> None:
        """Hand the runs over, if it was this app that entered the worker."""
        if self._holding:
            (task, _), self._holding = self._holding, None
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    async def _hold(self, entered: asyncio.Event) -> None:
        async with self.worker:
            entered.set()
            await asyncio.Event().wait()
