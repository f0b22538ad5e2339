"""The two ways to an MCP server: a child process, and streamable HTTP."""

import asyncio
import logging
import os
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from surefoot.bridge.threads import in_thread
from surefoot.mcp.failures import Delivery
from surefoot.mcp.options import ServerAddress
from surefoot.models.vendors import is_loopback

if TYPE_CHECKING:
    import httpx2
    from mcp.client._transport import TransportStreams

_LARGEST_EVENT = 64 * 2**20
_log = logging.getLogger("surefoot.mcp")

# The call that is being sent. The SDK sends each request in the context of the task that made it.
delivery: ContextVar[Delivery | None] = ContextVar("surefoot_mcp_delivery", default=None)


class Transport:
    """One way to a server, and what it has shown that could explain a failure."""

    def __init__(self, address: ServerAddress) -> None:
        self._address = address
        self._tokens: deque[str] = deque(maxlen=8)  # The last that were sent.
        self.hint = ""  # The child's last line of stderr, or the last HTTP status if that was an error.
        self.last_status = 0

    def open(self) -> "AbstractAsyncContextManager[TransportStreams]":
        """Start or reach the server, for as long as the block lasts."""
        return self._stdio() if self._address.command else self._http()

    def hide_keys(self, text: str) -> str:
        """`text` without the keys that the server was given. One that complains of a key may quote it."""
        keys = [(name, value.rpartition(" ")[2]) for name, value in self._address.headers.items()]
        keys += self._address.env.items()
        keys += [("Authorization", token) for token in self._tokens]
        for name, value in sorted(keys, key=lambda key: -len(key[1])):
            if len(value) >= 8:
                text = text.replace(value, f"[{name}]")
        return text

    @asynccontextmanager
    async def _stdio(self) -> "AsyncIterator[TransportStreams]":
        from mcp import StdioServerParameters, stdio_client

        address = self._address
        program, *arguments = address.command
        parameters = StdioServerParameters(command=program, args=arguments, env=address.env, cwd=address.cwd)
        reading, writing = os.pipe()
        listener = asyncio.ensure_future(in_thread(lambda: self._read_stderr(reading)))
        try:
            with open(writing, "w") as stderr:
                async with stdio_client(parameters, stderr) as streams:
                    yield streams
        finally:
            await asyncio.wait([listener], timeout=0.5)  # For its last words. A grandchild may keep the pipe open.

    def _read_stderr(self, pipe: int) -> None:
        with open(pipe, encoding="utf-8", errors="replace") as stderr:
            while line := stderr.readline(2**16):
                if line := self.hide_keys(line.strip()):
                    _log.debug("%s: %s", self._address.name, line)
                    if "error" in line.lower() or "error" not in self.hint.lower():  # Node's last line is its version.
                        self.hint = line

    @asynccontextmanager
    async def _http(self) -> "AsyncIterator[TransportStreams]":
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        from surefoot.mcp.auth import TokenAuth

        address = self._address
        url = str(address.url)
        auth = address.auth
        if auth is not None and not isinstance(auth, httpx2.Auth):
            auth = TokenAuth(auth, address.connect_timeout)
        http = httpx2.AsyncClient(
            headers=address.headers,
            auth=auth,
            timeout=httpx2.Timeout(None, connect=address.connect_timeout),
            trust_env=not is_loopback(url),
            event_hooks={"request": [self._note_request], "response": [self._note_response]},
        )
        options = {"keep_open_on_network_error": True, "max_sse_event_size": _LARGEST_EVENT}
        async with http, streamable_http_client(url, http_client=http, **options) as streams:  # type: ignore[arg-type]
            yield streams

    async def _note_request(self, request: "httpx2.Request") -> None:
        token = request.headers.get("Authorization", "").rpartition(" ")[2]
        if token and token not in self._tokens:
            self._tokens.append(token)
        if _carries_message(request) and (call := delivery.get()):
            call.status = None  # The 401 of its first try says nothing of the second.

    async def _note_response(self, response: "httpx2.Response") -> None:
        if not _carries_message(response.request):
            return
        self.last_status = response.status_code
        self.hint = f"HTTP {response.status_code}" if response.is_error else ""
        if call := delivery.get():
            call.status = response.status_code


def _carries_message(request: "httpx2.Request") -> bool:
    """False for a request that opens an event stream, and for those of an OAuth sign-in."""
    return request.method == "POST" and "text/event-stream" in request.headers.get("Accept", "")
