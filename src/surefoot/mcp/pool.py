"""Keeping one live connection to an MCP server for all the runs that use it.

A connection belongs to the event loop that opened it, while runs come from any loop or thread. So all connections live
on one loop in a thread of its own, and only that loop touches them.
"""

import asyncio
import logging
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import TypeVar

from surefoot.mcp.connection import ServerConnection
from surefoot.mcp.options import ServerAddress

T = TypeVar("T")
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process id, since a fork does not copy threads.


class ConnectionPool:
    """Opens a connection when one is needed, replaces it if it dies or hangs, and closes it after its last holder.

    Its methods may be called from any thread.
    """

    def __init__(self, address: ServerAddress) -> None:
        self._address = address
        self._holders = 0
        self._connections: list[ServerConnection] = []  # The last is the current one. The others are closing.

    def hold(self) -> None:
        """Keep the connection, once there is one, until `release`."""
        _submit(self._hold())

    def release(self) -> Future[None]:
        """Undo one `hold`. After the last, the future is done once any child process has exited."""
        return _submit(self._release())

    async def use(self, work: Callable[[ServerConnection], Awaitable[T]]) -> T:
        """Do `work` once, on a connection that has just answered. Raises OutageError if there is none to be had."""
        return await asyncio.wrap_future(_submit(self._use(work)))

    async def use_if_open(self, work: Callable[[ServerConnection], Awaitable[T]]) -> T | None:
        """Do `work` on the connection that is open now. Gives None if there is none."""
        return await asyncio.wrap_future(_submit(self._use_if_open(work)))

    async def _hold(self) -> None:
        self._holders += 1

    async def _release(self) -> None:
        self._holders -= 1
        if self._holders:
            return
        closing = self._live_connections()
        self._connections = []
        for connection in closing:
            connection.retire()
        if closing:
            await asyncio.wait([connection.task for connection in closing])

    async def _use(self, work: Callable[[ServerConnection], Awaitable[T]]) -> T:
        while True:
            connection = self._current()
            if connection is None:
                connection = ServerConnection(self._address)
                self._connections = [*self._live_connections(), connection]
            async with connection.in_use() as is_alive:
                if is_alive:
                    return await work(connection)
            connection.retire()

    async def _use_if_open(self, work: Callable[[ServerConnection], Awaitable[T]]) -> T | None:
        connection = self._current()
        return await work(connection) if connection and connection.is_open else None

    def _current(self) -> ServerConnection | None:
        return next((connection for connection in self._live_connections() if not connection.is_retired), None)

    def _live_connections(self) -> list[ServerConnection]:
        """Leaves out those that have closed, and those of the process that this one was forked from."""
        loop = asyncio.get_running_loop()
        return [each for each in self._connections if each.task.get_loop() is loop and not each.task.done()]


def _submit(work: Coroutine[object, None, T]) -> Future[T]:
    """Run `work` on the connections' loop. What is submitted first starts first."""
    if os.getpid() not in _loops:
        new = asyncio.new_event_loop()
        if _loops.setdefault(os.getpid(), new) is new:
            logging.getLogger("mcp").addHandler(logging.NullHandler())  # Or each stray line prints a traceback.
            threading.Thread(target=new.run_forever, name="surefoot-mcp", daemon=True).start()
        else:
            new.close()
    return asyncio.run_coroutine_threadsafe(work, _loops[os.getpid()])
