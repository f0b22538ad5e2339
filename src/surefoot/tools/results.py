"""Calling a tool's function, and the one conversion of what it returns to a message's content."""

import asyncio
import inspect
import io
import logging
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from surefoot.guardrails import cut
from surefoot.journal.codec import decode
from surefoot.tools.conversion import MOST_VALUES, Conversion
from surefoot.tools.files import Attached, File
from surefoot.tools.tool import Tool, mechanics_of
from surefoot.types import Json

LONGEST_RESULT = 10_000_000  # Characters. An agent sets a long result aside, so this only stops one with no end.

InThread = Callable[[Callable[[], Any]], Awaitable[Any]]
_SCALARS = (str, int, float, bool, type(None))
_log = logging.getLogger("surefoot.tools")


@dataclass(slots=True)
class ToolResult:
    """What a tool has returned, both as it is and as the content of a message."""

    value: Any  # For handlers: what the tool returned or, if reading used that up, what was read.
    content: str | list[Json]  # Text, or `text`, `image_url` and `file` parts. Within the limit, and not yet guarded.
    failed: bool = False  # The tool ran to its end, but what it returned holds no data.

    def data(self) -> object:
        """The result as JSON data: a text stays text, and a dict a dict. One that holds files is its list of parts."""
        if isinstance(self.content, str) and not isinstance(self.value, str):
            with suppress(ValueError, RecursionError):  # It was cut, or it is the text of a file.
                return decode(self.content)
        return self.content

    @property
    def is_cut(self) -> bool:
        """If so, the guards have not seen all of `value`."""
        last = self.content if isinstance(self.content, str) else self.content[-1].get("text", "")
        return last.endswith((" characters]", " values]")) and last.rpartition("\n")[2].startswith("[cut: ")


async def call_function(
    tool: Tool,
    positional: list[Any],
    keywords: Json,
    limit: int,
    in_thread: InThread,
    *,
    unconverted: tuple[type, ...] = (),
) -> ToolResult:
    """Call the function and read all that it returns. Await this under the tool's time-out.

    It raises what the function raises, or a generator that it returned. A value of one of the types `unconverted` comes
    back with no content.
    """
    if mechanics_of(tool).is_async:
        value = await tool.fn(*positional, **keywords)
    else:
        loop = asyncio.get_running_loop()
        conversion = Conversion(limit, loop)

        def call_and_read() -> Any:  # In one thread, since a database's cursor may work only in the one that made it.
            value = tool.fn(*positional, **keywords)
            if isinstance(value, unconverted) or inspect.isawaitable(value) or _is_async_only(value):
                return value
            # If the call has been given up meanwhile, a finished value is still read whole, for the journal.
            is_late = conversion.is_abandoned and not isinstance(value, Iterator)
            reading = Conversion(limit, loop) if is_late else conversion
            result = _converted(value, reading, limit)
            if reading.is_abandoned:
                raise asyncio.CancelledError  # Only a part of it has been read.
            return result

        value = await _until_cancelled(in_thread(call_and_read), conversion)
        if isinstance(value, ToolResult):
            return value
        if inspect.isawaitable(value):
            value = await value
    if inspect.iscoroutine(value):  # A forgotten `await`. Dropping it would report work that was never done.
        value = await value
    return ToolResult(value, "") if isinstance(value, unconverted) else await result_of(value, limit, in_thread)


async def result_of(value: Any, limit: int, in_thread: InThread) -> ToolResult:
    """Any value as a result: also one that a handler or a person put in the place of the tool's."""
    if type(value) is str:
        return ToolResult(value, shortened(value, limit))
    conversion = Conversion(limit, asyncio.get_running_loop())
    if _is_small(value):
        return _converted(value, conversion, limit)
    if _is_async_only(value):
        items = await conversion.async_items(value)
        return ToolResult(items, _content(items, items, conversion, limit))
    result: ToolResult = await _until_cancelled(in_thread(lambda: _converted(value, conversion, limit)), conversion)
    return result


def shortened(text: str, limit: int) -> str:
    """The text, cut to `limit` characters with a note that says so if it is longer."""
    return text if len(text) <= limit else f"{cut(text, limit)}\n[cut: the result had {len(text):,} characters]"


async def _until_cancelled(work: Awaitable[Any], conversion: Conversion) -> Any:
    try:
        return await work
    except asyncio.CancelledError:
        conversion.abandon()
        raise


def _is_async_only(value: Any) -> bool:
    return isinstance(value, AsyncIterable) and not isinstance(value, Iterable)


def _is_small(value: Any) -> bool:
    """Whether it is flat and short enough to be converted on the event loop."""
    if type(value) not in (dict, list, tuple):
        return type(value) in _SCALARS
    items = value.values() if type(value) is dict else value
    return len(items) < 100 and all(type(item) in _SCALARS for item in items)


def _converted(value: Any, conversion: Conversion, limit: int) -> ToolResult:
    if isinstance(value, str) and not isinstance(value, Attached):
        return ToolResult(value, shortened(str.__str__(value), limit))
    data = conversion.data(value)
    if conversion.unreadable:
        kinds = ", ".join(sorted({type(item).__name__ for item in conversion.unreadable}))
        _log.warning("A tool's result holds a value with no data to show (%s). Return a dict or text instead.", kinds)
        if conversion.unreadable[0] is value:
            problem = f"Error: The tool ran to its end, but returned an object with no data to show ({kinds})."
            return ToolResult(value, problem, failed=True)
    return ToolResult(data if conversion.used_up else value, _content(value, data, conversion, limit))


def _content(value: Any, data: Any, conversion: Conversion, limit: int) -> str | list[Json]:
    """The content for a value whose JSON data is `data`: text, or parts if it holds files."""
    files = conversion.attachments.parts
    is_bare = isinstance(data, str) and isinstance(value, File | bytes | bytearray | memoryview | io.IOBase)
    items = data if isinstance(data, list) else [data]
    pieces: list[str | Json]
    if files and len(files) == sum(isinstance(item, Attached) for item in items):  # Text and files keep their order.
        pieces = [_piece(item) for item in items]
    else:
        pieces = [data if is_bare else _json(data), *files]

    parts: list[Json] = []
    room = limit
    for piece in pieces:
        if isinstance(piece, str):
            if text := cut(piece, max(room, 0)):
                parts.append({"type": "text", "text": text})
            room -= len(piece)
        else:
            parts.append(piece)
    if conversion.stopped_early and not is_bare:
        bound = f"{MOST_VALUES:,} values" if conversion.values_read > MOST_VALUES else f"{limit:,} characters"
        parts.append({"type": "text", "text": f"[cut: the result had more than {bound}]"})
    elif room < 0:
        parts.append({"type": "text", "text": f"[cut: the result had {limit - room:,} characters]"})
    return parts if files else "\n".join(part["text"] for part in parts)


def _piece(item: object) -> str | Json:
    """An item of a list with files in it: a file's content part, or else text."""
    if isinstance(item, Attached):
        return item.part
    return item if isinstance(item, str) else _json(item)


def _json(data: Any) -> str:
    return to_json(data, inf_nan_mode="strings").decode()
