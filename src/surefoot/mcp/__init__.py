"""The tools of an MCP server, over stdio or streamable HTTP, on the official SDK.

A connection belongs to the event loop that opened it, while runs come from any loop or thread. So all connections live
on one loop in a thread of its own, and only that loop touches them.
"""

import asyncio
import importlib.util
import logging
import math
import os
import re
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

from surefoot.errors import UsageError, missing_extra
from surefoot.journal.codec import digest
from surefoot.mcp.connection import Connection
from surefoot.tools import Tool, Toolset, ToolSource, tool_with_schema
from surefoot.types import PLANNING_TOOLS, Json

__all__ = ["MCPServer"]

T = TypeVar("T")
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process id, since a fork does not copy threads.


class MCPServer(Toolset):
    """List it in an agent's `tools`. Runs that overlap share one connection, which closes when the last of them ends.

    `requires_approval` and `idempotent` are True for all its tools, or a list of the server's own names for them.
    `requires_approval` may also map names to functions of the arguments. `timeout` is for each call.
    """

    def __init__(
        self,
        *,
        command: Sequence[str | os.PathLike[str]] | None = None,
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        prefix: str = "",
        requires_approval: bool | Collection[str] | Mapping[str, bool | Callable[[Json], Any]] = False,
        idempotent: bool | Collection[str] = False,
        timeout: float | None = 300,
        connect_timeout: float = 60,
    ) -> None:
        if not importlib.util.find_spec("mcp"):  # It takes a second to import, which a replay need not spend.
            raise missing_extra("mcp", "MCPServer")
        if (command is None) == (url is None):
            raise UsageError("Give an MCPServer either command=[...], to start it, or url=..., to reach it.")
        if (env or cwd) if command is None else headers:
            raise UsageError("env and cwd go with an MCPServer's command, and headers with its url.")
        if not isinstance(prefix, str) or not re.fullmatch(r"[A-Za-z0-9_-]{0,32}", prefix):
            raise UsageError(f"prefix must be up to 32 ASCII letters, digits, '_' and '-', not {prefix!r:.80}.")
        for name, seconds in {"timeout": 1 if timeout is None else timeout, "connect_timeout": connect_timeout}.items():
            if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
                raise UsageError(f"{name} must be a number of seconds above zero, not {seconds!r:.80}.")
        self._command, self._url, self._cwd = [] if command is None else _words(command), url, cwd
        # Errors are stored, so they name no more than this: arguments and the rest of a URL may hold a key.
        self._name = _host(url) if url is not None else os.path.basename(self._command[0])
        self._env = _texts(env, "env", r"[^\0]*")
        self._headers = _texts(headers, "headers", r"(?:[!-~]+(?: +[!-~]+)*)?")
        rules = {"requires_approval": requires_approval, "idempotent": idempotent}
        self._rules = {name: _rule(rule, name) for name, rule in rules.items()}
        self._prefix, self._timeout, self._connect_timeout = prefix, timeout, connect_timeout
        super().__init__(_Source(self))
        self._holders = 0
        self._connection: Connection | None = None

    def __repr__(self) -> str:
        return f"MCPServer({self._name})"

    def __enter__(self) -> Self:
        """Keep the connection, once a run has opened it, until the block ends. So does `async with`."""
        _submit(self._acquire())
        return self

    def __exit__(self, *_: object) -> None:
        _submit(self._release()).result()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(asyncio.wrap_future(_submit(self._release())))

    async def _acquire(self) -> None:
        self._holders += 1

    async def _release(self) -> None:
        self._holders -= 1
        if not self._holders and (connection := self._current()):
            self._connection = None
            connection.retire()
            await asyncio.wait([connection.task])

    async def _describe(self) -> list[Json]:
        tools = await asyncio.wrap_future(_submit(self._use(Connection.tools)))
        for option, rule in self._rules.items():
            if isinstance(rule, dict) and (unknown := rule.keys() - tools.keys()):  # A misspelt name would fail open.
                raise UsageError(
                    f"{option} names {', '.join(sorted(unknown))}, which the MCP server {self._name} does not have. "
                    f"Its tools: {', '.join(tools) or 'none'}."
                )
        taken = Counter(map(_accepted, tools))
        return [
            {"name": name, "description": tool.description or "", "parameters": {"properties": {}} | tool.input_schema}
            | ({"clashes": True} if name != _accepted(name) and taken[_accepted(name)] > 1 else {})
            for name, tool in tools.items()
        ]

    def _tool(self, description: Json) -> Tool:
        own = description["name"]
        name = _accepted(self._prefix + own)
        if description.get("clashes") or len(name) > 64 or name in PLANNING_TOOLS:
            name = f"{name[:57]}_{digest(own.encode(), 3)}"

        async def call(**arguments: Any) -> str:
            return await asyncio.wrap_future(_submit(self._use(lambda connection: connection.call(own, arguments))))

        options: Json = {key: r.get(own, False) if isinstance(r, dict) else r for key, r in self._rules.items()}
        options |= {"name": name, "description": description["description"], "timeout": self._timeout}
        return tool_with_schema(call, description["parameters"], **options)

    def _current(self) -> Connection | None:
        mine = self._connection and self._connection.task.get_loop() is asyncio.get_running_loop()
        return self._connection if mine else None

    async def _use(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        """Do `work` once, on a connection that has just answered: a death found before sending costs nothing."""
        while True:
            connection = self._connection = self._current() or Connection(self)
            async with connection.in_use() as alive:
                if alive:
                    return await work(connection)
            if self._connection is connection:
                self._connection = None
            connection.retire()

    def _hide_keys(self, text: str) -> str:
        """A server that complains of a key may quote it."""
        keys = {**{name: value.rpartition(" ")[2] for name, value in self._headers.items()}, **self._env}
        for name, value in sorted(keys.items(), key=lambda item: -len(item[1])):
            text = text.replace(value, f"[{name}]") if len(value) >= 8 else text
        return text


class _Source(ToolSource):
    def __init__(self, server: MCPServer) -> None:
        self.server = server

    def hold(self) -> MCPServer:
        return self.server

    async def describe(self) -> list[Json]:
        return await self.server._describe()

    def tool(self, description: Json) -> Tool:
        return self.server._tool(description)


def _submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Run `work` on the connections' loop. What is submitted first starts first."""
    if os.getpid() not in _loops:
        new = asyncio.new_event_loop()
        if _loops.setdefault(os.getpid(), new) is new:
            logging.getLogger("mcp").addHandler(logging.NullHandler())  # Or each stray line prints a traceback.
            threading.Thread(target=new.run_forever, name="surefoot-mcp", daemon=True).start()
        else:
            new.close()
    return asyncio.run_coroutine_threadsafe(work, _loops[os.getpid()])


def _accepted(name: str) -> str:
    return re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)


def _words(command: Any) -> list[str]:
    if not (isinstance(command, list | tuple) and command and all(isinstance(w, str | os.PathLike) for w in command)):
        raise UsageError("command must be a list: the program, then each argument, as in ['python', 'server.py'].")
    return [os.fspath(word) for word in command]


def _host(url: Any) -> str:
    with suppress(ValueError):
        if isinstance(url, str) and (parts := urlsplit(url)).scheme in ("http", "https") and parts.hostname:
            return parts.netloc.rpartition("@")[2]
    raise UsageError("An MCPServer's url must start with http:// or https://, and name a host.")


def _texts(given: Any, option: str, pattern: str) -> dict[str, str]:
    if not isinstance(given, Mapping | None):
        raise UsageError(f"{option} must be a dict, not a {type(given).__name__}.")
    for name, value in (given or {}).items():
        if not isinstance(name, str) or not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise UsageError(f"{option}[{name!r:.80}] must be plain text. Is it None, or does it end in a line break?")
    return dict(given or {})


def _rule(given: Any, option: str) -> bool | Json:
    if isinstance(given, list | tuple | set | frozenset) and all(isinstance(name, str) for name in given):
        return dict.fromkeys(given, True)
    if option == "requires_approval" and isinstance(given, Mapping):
        if all(isinstance(name, str) and (isinstance(rule, bool) or callable(rule)) for name, rule in given.items()):
            return dict(given)
        raise UsageError("A requires_approval dict maps tool names to True, False or a function of the arguments.")
    if not isinstance(given, bool):
        raise UsageError(f"{option} must be True, False or a list of tool names, not {given!r:.80}.")
    return given
