"""From any Python value to JSON data, reading no more of it than a result has room for."""

import asyncio
import datetime
import enum
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping, Sequence, Set
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from surefoot.tools.credentials import LEFT_OUT, aliases_of_credentials, is_credential
from surefoot.tools.files import Attached, Attachments, File
from surefoot.tools.objects import UNKNOWN, Pairs, known_contents, left_out, plain_contents
from surefoot.types import Json, well_formed

DEEPEST = 100
MOST_VALUES = 1_000_000  # Each takes time and memory, however short its text is.


class Conversion:
    """One value's conversion. It may run in any thread; async iterators are read on `loop`."""

    def __init__(self, room: int, loop: asyncio.AbstractEventLoop) -> None:
        self.room = room  # In characters. What is taken from it is never more than the JSON text will have.
        self.attachments = Attachments()
        self.values_read = 0
        self.stopped_early = False
        self.is_abandoned = False
        self.used_up = False  # The value holds an iterator, so it cannot be read a second time.
        self.unreadable: list[object] = []
        self._loop = loop
        self._reading: Future[list[Any]] | None = None
        self._enclosing: list[int] = []  # The ids of the values that the current one lies within.
        self._is_in_object = False  # If so, credentials are left out.
        self._credential_aliases: set[str] = set()

    def abandon(self) -> None:
        """Nobody waits for the result any more, so stop at the next item."""
        self.is_abandoned = True
        self.room = -(2**62)
        if self._reading:
            self._reading.cancel()

    def data(self, value: Any) -> Any:
        """The value as JSON data. Files in it are added to `attachments`."""
        self.room -= 1
        self.values_read += 1
        if type(value) is str:
            self.room -= len(value)
            return well_formed(value)
        if value is None or type(value) in (int, float, bool):
            return value
        if id(value) in self._enclosing:
            return left_out(value, "it is the one that this is part of")
        if len(self._enclosing) >= DEEPEST:
            return left_out(value, "it is nested too deeply")
        self._enclosing.append(id(value))
        was_in_object = self._is_in_object
        try:
            return self._opened(value)
        finally:
            self._is_in_object = was_in_object
            self._enclosing.pop()

    async def async_items(self, source: AsyncIterable[Any]) -> list[Any]:
        """The items of an async iterator as JSON data, as far as there is room. It is closed afterwards."""
        self.used_up = True
        items = []
        iterator = aiter(source)
        try:
            async for item in iterator:
                items.append(self.data(item))
                if self._is_full():
                    break
        finally:
            if close := getattr(iterator, "aclose", None):
                await close()
        return items

    def _opened(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return self._items(value)
        if isinstance(value, Pairs):
            return self._mapping(value.items)
        if isinstance(value, Mapping):
            self._is_in_object |= not isinstance(value, dict)  # Such as a database's row, or `os.environ`.
            return self._mapping(value.items())
        if isinstance(value, enum.Enum):
            return self.data(value.value)
        if isinstance(value, File | Attached | bytes | bytearray | memoryview):
            text = self.attachments.add(value.file if isinstance(value, Attached) else value)
            return text if isinstance(text, Attached) else self.data(text)
        if isinstance(value, str):
            return self.data(str.__str__(value))
        if not isinstance(value, type) and (contents := known_contents(value)) is not UNKNOWN:
            self._is_in_object = True
            self._credential_aliases |= aliases_of_credentials(value.__class__)
            self.used_up |= isinstance(value, Iterator)
            return self._items(contents) if isinstance(contents, Iterator) else self.data(contents)
        if isinstance(value, Set):
            with suppress(TypeError):
                value = sorted(value)  # The same in every process, so that a replay with live tools matches.
            return self._items(value)
        if isinstance(value, Iterator | Sequence):
            self.used_up |= isinstance(value, Iterator)
            return self._items(value)
        if isinstance(value, AsyncIterable) and not isinstance(value, Iterable):
            return self._from_loop(value)
        if isinstance(value, datetime.datetime) and type(value) is not datetime.datetime:
            return self.data(value.isoformat())  # It may have nanoseconds.
        with suppress(ValueError, TypeError):  # Decimals, dates, UUIDs, paths, addresses and the like.
            return self.data(to_jsonable_python(value))
        if (contents := plain_contents(value)) is UNKNOWN:
            self.unreadable.append(value)
            return left_out(value)
        self._is_in_object = True
        return self.data(contents)

    def _items(self, source: Iterable[Any]) -> list[Any]:
        items = []
        for item in source:
            items.append(self.data(item))
            if self._is_full():
                if isinstance(source, Iterator) and (close := getattr(source, "close", None)):
                    close()
                break
        return items

    def _mapping(self, pairs: Iterable[tuple[Any, Any]]) -> Json:
        mapping: Json = {}
        for key, value in pairs:
            name = _as_key(self.data(key))
            shown = LEFT_OUT if self._is_credential(name, value) else value
            if name in mapping:
                name = f"{name} ({len(mapping) + 1})"
            mapping[name] = self.data(shown)
            if self._is_full():
                break
        return mapping

    def _is_credential(self, name: str, value: object) -> bool:
        if not self._is_in_object or value is None or isinstance(value, bool):  # `has_password` gives nothing away.
            return False
        return is_credential(name) or name in self._credential_aliases

    def _from_loop(self, source: AsyncIterable[Any]) -> Any:
        with suppress(RuntimeError):
            if asyncio.get_running_loop() is self._loop:  # Waiting for the loop here would block it for good.
                return left_out(source, "it is an async iterator inside another")
        self._reading = asyncio.run_coroutine_threadsafe(self.async_items(source), self._loop)
        return self._reading.result()

    def _is_full(self) -> bool:
        self.stopped_early |= self.room < 0 or self.values_read > MOST_VALUES
        return self.stopped_early


def _as_key(key: Any) -> str:
    if isinstance(key, list):
        return ",".join(map(_as_key, key))
    return str(key).lower() if isinstance(key, bool) else str(key)
