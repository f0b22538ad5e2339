"""A run's events as an async iterator. It only observes the one loop."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from typing import Any, Generic, Self, TypeVar

from surefoot.events import Event, EventOf
from surefoot.kernel import GENTLY

R = TypeVar("R")  # What the run returns.
Start = Callable[[Callable[[Event], None]], Coroutine[Any, Any, object]]


class Stream(Generic[R]):
    """The events of one run, as an async iterator. It raises whatever `run` would.

    The run starts with the first read. Leaving `async with`, closing or dropping the stream cancels it.
    A sync tool with a side effect cannot be stopped, so it is waited for, and its result is recorded.
    """

    def __init__(self, start: Start) -> None:
        self._events = _events(start)

    def __aiter__(self) -> AsyncGenerator[EventOf[R], None]:
        return self._events

    def __anext__(self) -> Awaitable[EventOf[R]]:
        return anext(self._events)

    async def aclose(self) -> None:
        """Cancel the run unless it has ended, and wait until it has."""
        await self._events.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


async def _events(start: Start) -> AsyncGenerator[Event, None]:
    queue: deque[Event] = deque()
    ready = asyncio.Event()

    def put(event: Event) -> None:
        queue.append(event)
        if len(queue) == 1:
            ready.set()

    task = asyncio.create_task(start(put))
    task.add_done_callback(lambda _: ready.set())
    try:
        while True:
            while queue:
                yield queue.popleft()
            if task.done():
                task.result()
                return
            ready.clear()
            await ready.wait()
    finally:
        if not task.done():
            task.cancel(GENTLY)
            await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # The reader has left, so there is nobody to tell.
