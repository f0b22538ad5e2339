"""One session with an MCP server."""

import asyncio
import contextvars
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, cast

from surefoot.errors import OutageError, missing_extra
from surefoot.guardrails import cut
from surefoot.mcp import failures, results
from surefoot.mcp.options import ServerAddress
from surefoot.mcp.transports import Transport, delivery
from surefoot.tools import File
from surefoot.types import Json

if TYPE_CHECKING:
    from mcp import Client
    from mcp.client._transport import TransportStreams
    from mcp.types import RequestParamsMeta, Tool

KEY_IN_META = "surefoot/idempotency-key"
HUNG_AFTER = 5.0  # Seconds for which a server with no call to work on may leave a ping unanswered.
_MOST_PAGES = 1000
_CLOSE_WAIT = 10.0  # More than the SDK takes to kill a child that will not exit.


class MisconfiguredError(OutageError):
    """The server cannot be used for a reason that waiting is unlikely to mend, such as a wrong command or key."""


class ServerConnection:
    """A session that opens as soon as it is made, and that any number of calls share.

    The SDK must enter and leave a session in one task, which is `task`.
    """

    _client: "Client"

    def __init__(self, address: ServerAddress) -> None:
        self._address = address
        self._transport = Transport(address)
        self._problem: tuple[type[Exception], str] | None = None  # Why it could not be opened.
        self._users = 0
        self._calls_in_flight = 0
        self.is_retired = False
        self._opened = asyncio.Event()  # Also set if it could not be.
        self._closing = asyncio.Event()
        self._error_texts: dict[str, str] = {}  # By their stand-ins: see `_without_error_texts`.
        self.task = asyncio.create_task(self._live(), context=contextvars.Context())

    @property
    def is_open(self) -> bool:
        return self._opened.is_set() and not (self.is_retired or self.task.done())

    async def instructions(self) -> str:
        """What the server says about how to use it."""
        return self._client.instructions or ""

    def retire(self) -> None:
        """Take no more work, and close as soon as none is under way."""
        self.is_retired = True
        if not self._users and not self._closing.is_set():
            self._closing.set()
            if not self._opened.is_set():
                self.task.cancel()

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[bool]:
        """Keep it from closing. Gives whether the server has just answered, and so can be sent a call.

        Raises OutageError if this is a new connection, and it cannot be opened.
        """
        self._users += 1
        try:
            is_new = not self._opened.is_set()
            await self._opened.wait()
            if is_new and self._problem:
                kind, message = self._problem
                raise kind(message)
            yield is_new or (self.is_open and await self._answers_ping())
        finally:
            self._users -= 1
            if self.is_retired:
                self.retire()

    async def tools(self) -> "dict[str, Tool]":
        """The server's tools, by name. Raises OutageError if it does not list them."""
        found: dict[str, Tool] = {}
        cursor = None
        try:
            async with asyncio.timeout(self._address.connect_timeout):
                for _ in range(_MOST_PAGES):
                    page = await self._client.list_tools(cursor=cursor)
                    found |= {tool.name: tool for tool in page.tools}
                    if not (cursor := page.next_cursor):
                        return found
            reason = f"the list has over {_MOST_PAGES} pages"
        except Exception as error:
            reason = _one_line(self._reason(error))
            if isinstance(error, TimeoutError):
                self.retire()
        raise OutageError(f"The MCP server {self._address.name} did not list its tools: {reason}.")

    async def call(self, name: str, arguments: Json, key: str, timeout: float | None) -> str | list[str | File]:
        """Call a tool once, under an idempotency key.

        Raises RemoteToolError if the tool failed or the server refused the call, OutageError if it was not taken and
        may be sent again later, and OutcomeUnknown if it may have run.
        """
        server = self._address.name
        delivery.set(sent := failures.Delivery())
        clock = asyncio.timeout(timeout)
        self._calls_in_flight += 1
        try:
            async with clock:
                meta = cast("RequestParamsMeta", {KEY_IN_META: key})
                result = await self._client.call_tool(name, arguments, meta=meta)
        except Exception as error:
            if clock.expired():
                self.retire()  # A server may hang in its tools, and still answer pings.
                failure: Exception = failures.no_answer(server, f"it timed out after {timeout:g} seconds")
            else:
                failure = failures.failure_of_call(server, error, self._reason(error), sent)
        else:
            pieces = results.pieces_of(result)
            text = results.joined_text(pieces)
            if not result.is_error:
                return pieces if any(isinstance(piece, File) for piece in pieces) else text
            failure = failures.failure_of_result(server, self._transport.hide_keys(text))
        finally:
            self._calls_in_flight -= 1
        raise failure  # Outside the handler, so that the SDK's error is not taken for its cause.

    async def _answers_ping(self) -> bool:
        """A server that is at work on a call may be silent until that ends, so it is given longer."""
        loop = asyncio.get_running_loop()
        give_up_at = loop.time() + self._address.connect_timeout
        ping = asyncio.create_task(self._ping())
        try:
            while True:
                was_busy = self._calls_in_flight > 0
                await asyncio.wait([ping], timeout=HUNG_AFTER)
                if ping.done():
                    return ping.result()
                if self.is_retired or loop.time() > give_up_at or not (was_busy or self._calls_in_flight):
                    return False
        finally:
            ping.cancel()

    async def _ping(self) -> bool:
        from mcp import MCPError
        from mcp.types import METHOD_NOT_FOUND

        session = self._client.session
        try:
            if session.discover_result:
                await session.send_discover(self._client.protocol_version)
            else:
                await session.send_ping()
        except Exception as error:
            self._error_texts.pop(str(error), None)
            return type(error) is MCPError and error.code == METHOD_NOT_FOUND
        return True

    async def _live(self) -> None:
        try:
            from mcp import Client

            async with (
                asyncio.timeout(self._address.connect_timeout) as clock,
                Client(self._without_error_texts(), cache=None, validate_tool_results=False) as self._client,
            ):
                clock.reschedule(None)
                self._opened.set()
                await self._closing.wait()
                clock.reschedule(asyncio.get_running_loop().time() + _CLOSE_WAIT)
        except ImportError:
            self._problem = (MisconfiguredError, str(missing_extra("mcp", "MCPServer")))
        except Exception as error:
            self._problem = self._failure_to_open(_first_of(error))
        finally:
            self._opened.set()

    def _failure_to_open(self, error: BaseException) -> tuple[type[Exception], str]:
        name = self._address.name
        hint = self._transport.hint
        reason = _one_line(self._reason(error) + (f" ({hint})" if hint else ""))
        if self._address.command:
            is_mistake = isinstance(error, FileNotFoundError | PermissionError)
            message = f"The MCP server {name} did not start: {reason}. Check its command."
        else:
            is_mistake = self._transport.last_status in (401, 403)
            credentials = "auth" if self._address.auth else "headers"
            message = f"The MCP server {name} is out of reach: {reason}. Check its url and {credentials}."
        return (MisconfiguredError if is_mistake else OutageError), message

    @asynccontextmanager
    async def _without_error_texts(self) -> "AsyncIterator[TransportStreams]":
        """The transport, with a stand-in for the text of each error: the SDK copies that into its spans, unmasked."""
        import anyio
        from mcp.shared.message import SessionMessage

        sender, receiver = anyio.create_memory_object_stream[SessionMessage | Exception]()

        async def forward() -> None:
            with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for item in read:
                    if error := getattr(getattr(item, "message", None), "error", None):
                        stand_in = f"MCP error {error.code} ({os.urandom(4).hex()})"
                        self._error_texts[stand_in] = error.message
                        error.message = stand_in
                    await sender.send(item)

        async with self._transport.open() as (read, write), anyio.create_task_group() as tasks:
            tasks.start_soon(forward)
            yield receiver, write
            tasks.cancel_scope.cancel()

    def _reason(self, error: BaseException) -> str:
        """What went wrong, in the server's own words if it gave any, and without keys."""
        import httpx2

        error = _first_of(error)
        if type(error) is TimeoutError:
            return f"no answer in {self._address.connect_timeout:g} seconds"
        text = self._error_texts.pop(str(error), str(error))
        if isinstance(error.__cause__, httpx2.ConnectError):
            text = str(error.__cause__) or text
        return self._transport.hide_keys(text) or type(error).__name__


def _first_of(error: BaseException) -> BaseException:
    """The error itself, or the first in a group."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _one_line(text: str) -> str:
    printable = re.sub(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f-\x9f]", " ", text)
    return cut(" ".join(printable.split()), 400).rstrip(".")
