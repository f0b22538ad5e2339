"""The tools of an MCP server, over stdio or streamable HTTP, on the official SDK.

A connection belongs to the event loop that opened it, while runs come from any loop or thread. So all connections live
on one loop in a thread of its own, and only that loop touches them.
"""

import asyncio
import importlib.util
import logging
import os
import re
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from datetime import timedelta
from typing import Any, Self, TypeVar

from surefoot.errors import SurefootError, UsageError, missing_extra
from surefoot.journal.codec import digest
from surefoot.limits import Limit
from surefoot.mcp.connection import Connection
from surefoot.mcp.options import Endpoint, ToolRules, all_or_named, approval_rules, limits_by_tool, names_by_tool
from surefoot.models.tool_schemas import portable, with_portable_characters
from surefoot.tools import File, Tool, Toolset, ToolSource
from surefoot.tools.options import ApprovalRule, check_seconds
from surefoot.tools.tool import tool_of_server
from surefoot.types import PLANNING_TOOLS, Json

__all__ = ["MCPServer"]

T = TypeVar("T")
_RELIST_WAIT = 2.0  # A server that is busy with another run's call must not hold this run up for longer.
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process id, since a fork does not copy threads.


class MCPServer(Toolset):
    """List it in an agent's `tools`. Runs that overlap share one connection, which closes when the last of them ends.

    An option of `tool`, such as `readonly`, is True for all its tools, or a list of the server's own names for them.
    `requires_approval` may also map names to rules; `limits`, `targets` and `trusted_fields` map them to lists.
    `timeout` is for each call.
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
        requires_approval: bool | Collection[str] | Mapping[str, bool | ApprovalRule] = False,
        idempotent: bool | Collection[str] = False,
        readonly: bool | Collection[str] = False,
        limits: Mapping[str, Sequence[Limit]] | None = None,
        untrusted: bool | Collection[str] = False,
        trusted_fields: Mapping[str, str | Sequence[str]] | None = None,
        targets: Mapping[str, str | Sequence[str]] | None = None,
        timeout: float | timedelta | None = 300,
        connect_timeout: float | timedelta = 60,
    ) -> None:
        if not importlib.util.find_spec("mcp"):  # It takes a second to import, which a replay need not spend.
            raise missing_extra("mcp", "MCPServer")
        if not isinstance(prefix, str) or not re.fullmatch(r"[A-Za-z0-9_-]{0,32}", prefix):
            raise UsageError(f"prefix must be up to 32 ASCII letters, digits, '_' and '-', not {prefix!r:.80}.")
        self._timeout = check_seconds(timeout, "timeout")
        if (connect_seconds := check_seconds(connect_timeout, "connect_timeout")) is None:
            raise UsageError("connect_timeout must be a number of seconds above zero: it cannot be lifted.")
        self._endpoint = Endpoint.of(command, url, cwd, env, headers, connect_seconds)
        self._prefix = prefix
        self._rules = ToolRules(
            {
                "requires_approval": approval_rules(requires_approval),
                "idempotent": all_or_named(idempotent, "idempotent"),
                "readonly": all_or_named(readonly, "readonly"),
                "limits": limits_by_tool(limits, self._name_of),
                "untrusted": all_or_named(untrusted, "untrusted"),
                "trusted_fields": names_by_tool(trusted_fields, "trusted_fields"),
                "targets": names_by_tool(targets, "targets"),
            }
        )
        self._holders = 0
        self._connection: Connection | None = None
        super().__init__(_Source(self))

    def __repr__(self) -> str:
        return f"MCPServer({self._endpoint.name})"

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
        self._rules.check_names(self._endpoint.name, tools)
        return self._described(tools)

    async def _describe_again(self) -> list[Json] | None:
        """Servers need not announce a change to their tools, and many do not. So they are asked."""
        if connection := self._current():
            with suppress(SurefootError, TimeoutError):
                async with asyncio.timeout(_RELIST_WAIT):
                    return self._described(await connection.tools()) if connection.is_open else None
        return None

    def _described(self, tools: Json) -> list[Json]:
        mended = {name: with_portable_characters(name) for name in tools}
        taken = Counter(mended.values())
        return [
            {"name": name, "description": tool.description or "", "parameters": portable(tool.input_schema)}
            | ({"clashes": True} if name != mended[name] and taken[mended[name]] > 1 else {})
            for name, tool in tools.items()
        ]

    def _name_of(self, own: str, clashes: bool = False) -> str:
        """What the model calls one of the server's tools."""
        name = with_portable_characters(self._prefix + own)
        if clashes or len(name) > 64 or name in PLANNING_TOOLS:
            name = f"{name[:57]}_{digest(own.encode(), 3)}"
        return name

    def _tool(self, description: Json) -> Tool:
        own = description["name"]
        name = self._name_of(own, description.get("clashes", False))

        async def call(**arguments: Any) -> str | list[str | File]:
            return await asyncio.wrap_future(_submit(self._use(lambda connection: connection.call(own, arguments))))

        async def current_schema() -> Json:
            found = (await asyncio.wrap_future(_submit(self._use(Connection.tools)))).get(own)
            return portable(found.input_schema) if found else description["parameters"]  # The server will refuse it.

        options = self._rules.options_of(own)
        options |= {"name": name, "description": description["description"], "timeout": self._timeout}
        return tool_of_server(call, description["parameters"], current_schema, **options)

    def _current(self) -> Connection | None:
        mine = self._connection and self._connection.task.get_loop() is asyncio.get_running_loop()
        return self._connection if mine else None

    async def _use(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        """Do `work` once, on a connection that has just answered: a death found before sending costs nothing."""
        while True:
            connection = self._connection = self._current() or Connection(self._endpoint)
            async with connection.in_use() as alive:
                if alive:
                    return await work(connection)
            if self._connection is connection:
                self._connection = None
            connection.retire()


class _Source(ToolSource):
    def __init__(self, server: MCPServer) -> None:
        self.server = server
        self.reads_untrusted = bool(server._rules.by_option["untrusted"])
        self.identity = digest(repr(server._endpoint.command or server._endpoint.url).encode(), 4)

    def hold(self) -> MCPServer:
        return self.server

    async def describe(self) -> list[Json]:
        return await self.server._describe()

    async def describe_again(self) -> list[Json] | None:
        return await asyncio.wrap_future(_submit(self.server._describe_again()))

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
