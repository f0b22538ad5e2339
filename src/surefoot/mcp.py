"""The tools of an MCP server, over stdio or streamable HTTP, on the official SDK.

A connection belongs to the event loop that opened it, while runs come from any loop or thread. So all connections live
on one loop in a thread of its own, and only that loop touches them.
"""

import asyncio
import contextvars
import importlib.util
import json
import logging
import math
import os
import re
import threading
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

from surefoot.engine.failures import ConnectionLost
from surefoot.engine.threads import in_thread
from surefoot.errors import ModelRetry, SurefootError, UsageError, missing_extra
from surefoot.guardrails import cut
from surefoot.journal.codec import digest
from surefoot.models.vendors import is_loopback
from surefoot.tools import Tool, ToolSource
from surefoot.types import PLANNING_TOOLS, Json

__all__ = ["MCPServer"]

T = TypeVar("T")
_MOST_PAGES = 1000
_LARGEST_EVENT = 64 * 2**20
_PING_WAIT = 2.0
_CLOSE_WAIT = 10.0  # More than the SDK takes to kill a child that will not exit.

_log = logging.getLogger("surefoot.mcp")
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process id, since a fork does not copy threads.


class MCPServer(ToolSource):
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
        self._holders = 0
        self._connection: _Connection | None = None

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

    def _hold(self) -> Self:
        return self

    async def _acquire(self) -> None:
        self._holders += 1

    async def _release(self) -> None:
        self._holders -= 1
        if not self._holders and (connection := self._current()):
            self._connection = None
            connection.retire()
            await asyncio.wait([connection.task])

    async def _describe(self) -> list[Json]:
        tools = await asyncio.wrap_future(_submit(self._use(_Connection.tools)))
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
        return Tool(call, **options, _schema=description["parameters"])

    def _current(self) -> "_Connection | None":
        mine = self._connection and self._connection.task.get_loop() is asyncio.get_running_loop()
        return self._connection if mine else None

    async def _use(self, work: "Callable[[_Connection], Awaitable[T]]") -> T:
        """Do `work` once, on a connection that has just answered: a death found before sending costs nothing."""
        while True:
            connection = self._connection = self._current() or _Connection(self)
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


class _Connection:
    """One session with a server. The SDK must enter and leave it in one task, which is `task`."""

    def __init__(self, server: MCPServer) -> None:
        self.server = server
        self.client: Any = None
        self.problem = ""  # Why it could not be opened.
        self.hint = ""  # The server's last line of stderr, or its last HTTP status.
        self.users = 0
        self.retired = False
        self.settled, self.done = asyncio.Event(), asyncio.Event()
        self.errors: dict[str, str] = {}
        self.task = asyncio.create_task(self._live(), context=contextvars.Context())

    def retire(self) -> None:
        """Close as soon as no call is under way."""
        self.retired = True
        if not self.users and not self.done.is_set():
            self.done.set()
            if not self.settled.is_set():
                self.task.cancel()

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[bool]:
        """Gives whether the server is there. Raises if this is a new connection, and it cannot be opened."""
        self.users += 1
        try:
            new = not self.settled.is_set()
            await self.settled.wait()
            if new and self.problem:
                raise SurefootError(self.problem)
            yield new or (not self.task.done() and await self._answers())
        finally:
            self.users -= 1
            if self.retired:
                self.retire()

    async def tools(self) -> Json:
        found: Json = {}
        cursor = None
        try:
            async with asyncio.timeout(self.server._connect_timeout):
                for _ in range(_MOST_PAGES):
                    page = await self.client.list_tools(cursor=cursor)
                    found |= {tool.name: tool for tool in page.tools}
                    if not (cursor := page.next_cursor):
                        return found
            why = f"the list has over {_MOST_PAGES} pages"
        except Exception as error:
            why = _line(self._why(error))
        raise SurefootError(f"The MCP server {self.server._name} did not list its tools: {why}.")

    async def call(self, name: str, arguments: Json) -> str:
        from mcp import MCPError
        from mcp.types import PARSE_ERROR

        try:
            result = await self.client.call_tool(name, arguments)
        except Exception as error:
            why = self._why(error)
            # The SDK reports a broken event stream and an unreadable answer as if the server had sent an error.
            if type(error) is not MCPError or error.code == PARSE_ERROR or why.startswith("SSE stream"):
                raise ConnectionLost(f"The MCP server {self.server._name} gave no answer to this call.") from None
            raise ModelRetry(why) from None
        if result.is_error:
            raise ModelRetry(self.server._hide_keys(_text(result)) or "The tool failed, and did not say why.")
        return _text(result)

    async def _answers(self) -> bool:
        from mcp import MCPError
        from mcp.types import METHOD_NOT_FOUND

        session, version = self.client.session, self.client.protocol_version
        try:
            async with asyncio.timeout(_PING_WAIT):  # A server that is only busy may be silent.
                await (session.send_discover(version) if session.discover_result else session.send_ping())
        except TimeoutError:
            pass
        except Exception as error:
            self._why(error)
            return type(error) is MCPError and error.code == METHOD_NOT_FOUND
        return True

    async def _live(self) -> None:
        server = self.server
        try:
            from mcp import Client

            async with asyncio.timeout(server._connect_timeout) as clock:
                transport = self._stdio() if server._command else self._http()
                async with Client(self._relay(transport), cache=None, validate_tool_results=False) as self.client:
                    clock.reschedule(None)
                    self.settled.set()
                    await self.done.wait()
                    clock.reschedule(asyncio.get_running_loop().time() + _CLOSE_WAIT)
        except ImportError:
            self.problem = str(missing_extra("mcp", "MCPServer"))
        except Exception as error:
            why = _line(self._why(error) + (f" ({self.hint})" if self.hint else ""))
            failed, check = ("did not start", "command") if server._command else ("is out of reach", "url and headers")
            self.problem = f"The MCP server {server._name} {failed}: {why}. Check its {check}."
        finally:
            self.settled.set()

    @asynccontextmanager
    async def _stdio(self) -> AsyncIterator[Any]:
        from mcp import StdioServerParameters, stdio_client

        server, (program, *arguments) = self.server, self.server._command
        cwd = os.fspath(server._cwd) if server._cwd else None
        parameters = StdioServerParameters(command=program, args=arguments, env=server._env, cwd=cwd)
        reading, writing = os.pipe()
        listener = asyncio.ensure_future(in_thread(lambda: self._listen(reading)))
        try:
            with open(writing, "w") as stderr:
                async with stdio_client(parameters, stderr) as streams:
                    yield streams
        finally:
            await asyncio.wait([listener], timeout=0.5)  # For its last words. A grandchild may keep the pipe open.

    def _listen(self, pipe: int) -> None:
        with open(pipe, encoding="utf-8", errors="replace") as stderr:
            while line := stderr.readline(2**16):
                if line := self.server._hide_keys(line.strip()):
                    _log.debug("%s: %s", self.server._name, line)
                    if "error" in line.lower() or "error" not in self.hint.lower():  # Node's last line is its version.
                        self.hint = line

    @asynccontextmanager
    async def _http(self) -> AsyncIterator[Any]:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        async def check(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                self.hint = f"HTTP {response.status_code}" if response.is_error else ""
                if response.is_server_error and self.settled.is_set():  # Perhaps a gateway's, while the call goes on.
                    raise httpx2.ReadError(self.hint)

        url = str(self.server._url)
        options: Json = {"headers": self.server._headers, "timeout": None, "trust_env": not is_loopback(url)}
        async with (
            httpx2.AsyncClient(**options, event_hooks={"response": [check]}) as http,
            streamable_http_client(
                url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=_LARGEST_EVENT
            ) as streams,
        ):
            yield streams

    @asynccontextmanager
    async def _relay(self, transport: Any) -> AsyncIterator[Any]:
        """The SDK copies an error's text into spans of its own, unmasked. So it gets a stand-in: see `_why`."""
        import anyio

        async def forward(source: Any) -> None:
            with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for item in source:
                    if error := getattr(getattr(item, "message", None), "error", None):
                        self.errors[stand_in := f"MCP error {error.code} ({os.urandom(4).hex()})"] = error.message
                        error.message = stand_in
                    await sender.send(item)

        sender, receiver = anyio.create_memory_object_stream[Any]()
        async with transport as (read, write), anyio.create_task_group() as tasks:
            tasks.start_soon(forward, read)
            yield receiver, write
            tasks.cancel_scope.cancel()

    def _why(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        text = f"no answer in {self.server._connect_timeout:g} seconds" if type(error) is TimeoutError else str(error)
        return self.server._hide_keys(self.errors.pop(text, text)) or type(error).__name__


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


def _text(result: Any) -> str:
    """A result as a model can read it. Of an image, a sound or a binary file it is only told that there was one."""
    parts = []
    for block in result.content:
        item = getattr(block, "resource", block)
        if hasattr(item, "text"):
            parts.append(item.text)
        elif block.type == "resource_link":
            parts.append(f"[link: {block.name}, {block.uri}]")
        else:
            parts.append(f"[{item.mime_type or block.type} content left out]")
    text, data = "\n".join(parts), result.structured_content
    # Most servers repeat structured content as text, or make it by wrapping the text or a value under one key.
    wrapped = isinstance(data, dict) and (list(data) == ["result"] or list(data.values()) == [text])
    repeated = data is None or (bool(text) and wrapped)
    with suppress(ValueError, RecursionError):
        repeated = repeated or json.loads(text) == data
    return text if repeated else "\n".join([*parts, json.dumps(data, ensure_ascii=False)])


def _line(text: str) -> str:
    return cut(" ".join(re.sub(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f-\x9f]", " ", text).split()), 400).rstrip(".")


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
