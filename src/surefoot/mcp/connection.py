"""One connection to an MCP server, and what its results hold."""

import asyncio
import base64
import contextvars
import json
import logging
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from surefoot.bridge.threads import in_thread
from surefoot.errors import OutcomeUnknown, RemoteToolError, SurefootError, missing_extra
from surefoot.guardrails import cut
from surefoot.mcp.options import Endpoint
from surefoot.models.vendors import is_loopback
from surefoot.tools import File
from surefoot.tools.files import can_be_shown
from surefoot.types import Json

_MOST_PAGES = 1000
_LARGEST_EVENT = 64 * 2**20
_PING_WAIT = 2.0
_CLOSE_WAIT = 10.0  # More than the SDK takes to kill a child that will not exit.

_log = logging.getLogger("surefoot.mcp")


class Connection:
    """One session with a server. The SDK must enter and leave it in one task, which is `task`."""

    def __init__(self, server: Endpoint) -> None:
        self.server = server
        self.client: Any = None
        self.problem = ""  # Why it could not be opened.
        self.hint = ""  # The server's last line of stderr, or its last HTTP status.
        self.users = 0
        self.retired = False
        self.settled, self.done = asyncio.Event(), asyncio.Event()
        self.errors: dict[str, str] = {}
        self.task = asyncio.create_task(self._live(), context=contextvars.Context())

    @property
    def is_open(self) -> bool:
        return self.settled.is_set() and not (self.retired or self.task.done())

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
            async with asyncio.timeout(self.server.connect_timeout):
                for _ in range(_MOST_PAGES):
                    page = await self.client.list_tools(cursor=cursor)
                    found |= {tool.name: tool for tool in page.tools}
                    if not (cursor := page.next_cursor):
                        return found
            why = f"the list has over {_MOST_PAGES} pages"
        except Exception as error:
            why = _line(self._why(error))
        raise SurefootError(f"The MCP server {self.server.name} did not list its tools: {why}.")

    async def call(self, name: str, arguments: Json) -> str | list[str | File]:
        from mcp import MCPError
        from mcp.types import PARSE_ERROR

        try:
            result = await self.client.call_tool(name, arguments)
        except Exception as error:
            why = self._why(error)
            # The SDK reports a broken event stream and an unreadable answer as if the server had sent an error.
            if type(error) is not MCPError or error.code == PARSE_ERROR or why.startswith("SSE stream"):
                raise OutcomeUnknown(f"The MCP server {self.server.name} gave no answer to this call.") from None
            raise RemoteToolError(why) from None
        pieces = _pieces(result)
        text = "\n".join(piece for piece in pieces if isinstance(piece, str))
        if result.is_error:
            raise RemoteToolError(self.server.hide_keys(text) or "The tool failed, and did not say why.")
        return pieces if any(isinstance(piece, File) for piece in pieces) else text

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

            async with asyncio.timeout(server.connect_timeout) as clock:
                transport = self._stdio() if server.command else self._http()
                async with Client(self._relay(transport), cache=None, validate_tool_results=False) as self.client:
                    clock.reschedule(None)
                    self.settled.set()
                    await self.done.wait()
                    clock.reschedule(asyncio.get_running_loop().time() + _CLOSE_WAIT)
        except ImportError:
            self.problem = str(missing_extra("mcp", "MCPServer"))
        except Exception as error:
            why = _line(self._why(error) + (f" ({self.hint})" if self.hint else ""))
            failed, check = ("did not start", "command") if server.command else ("is out of reach", "url and headers")
            self.problem = f"The MCP server {server.name} {failed}: {why}. Check its {check}."
        finally:
            self.settled.set()

    @asynccontextmanager
    async def _stdio(self) -> AsyncIterator[Any]:
        from mcp import StdioServerParameters, stdio_client

        server, (program, *arguments) = self.server, self.server.command
        parameters = StdioServerParameters(command=program, args=arguments, env=server.env, cwd=server.cwd)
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
                if line := self.server.hide_keys(line.strip()):
                    _log.debug("%s: %s", self.server.name, line)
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

        url = str(self.server.url)
        options: Json = {"headers": self.server.headers, "timeout": None, "trust_env": not is_loopback(url)}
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
        text = f"no answer in {self.server.connect_timeout:g} seconds" if type(error) is TimeoutError else str(error)
        return self.server.hide_keys(self.errors.pop(text, text)) or type(error).__name__


def _pieces(result: Any) -> list[str | File]:
    """A result's texts, images and PDFs. Of a sound or any other binary file, the model is told that there was one."""
    pieces: list[str | File] = []
    for block in result.content:
        item = getattr(block, "resource", block)
        if hasattr(item, "text"):
            pieces.append(item.text)
        elif block.type == "resource_link":
            pieces.append(f"[link: {block.name}, {block.uri}]")
        else:
            pieces.append(_file(item) or f"[{item.mime_type or block.type} content left out]")
    text, data = "\n".join(piece for piece in pieces if isinstance(piece, str)), result.structured_content
    # Most servers repeat structured content as text, or make it by wrapping the text or a value under one key.
    wrapped = isinstance(data, dict) and (list(data) == ["result"] or list(data.values()) == [text])
    repeated = data is None or (bool(text) and wrapped)
    with suppress(ValueError, RecursionError):
        repeated = repeated or json.loads(text) == data
    return pieces if repeated else [*pieces, json.dumps(data, ensure_ascii=False)]


def _file(item: Any) -> File | None:
    with suppress(ValueError):  # Not base64.
        file = File(base64.b64decode(item.blob if hasattr(item, "blob") else item.data))
        return file if can_be_shown(file) else None
    return None


def _line(text: str) -> str:
    return cut(" ".join(re.sub(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f-\x9f]", " ", text).split()), 400).rstrip(".")
