"""What the guards that work by pattern share. They keep nothing of a run, so one serves any number of runs."""

import asyncio
import logging
import os
from collections.abc import Callable
from dataclasses import replace
from operator import is_
from typing import Any

from pydantic_core import from_json, to_json

from surefoot.errors import GuardrailBlockedError, UsageError
from surefoot.guardrails.context import active, report
from surefoot.guardrails.placeholders import INT_CARD
from surefoot.guardrails.text import (
    MARGIN,
    SLICE,
    Span,
    TextFilter,
    merged,
    plain_view,
    regex,
    scan,
    scan_between,
    slices,
    splice,
    unescape,
    walk,
)
from surefoot.guardrails.vault import Vault
from surefoot.types import Json, Message, Reply

Swap = Callable[[str, str], str]  # (kind, matched text) -> what stands in its place

KEY_OUTSIDE_RUNS = os.urandom(16)  # For a guard that is called outside any run.
_MEDIA_PARTS = ("image_url", "file", "input_audio")
_MEDIA = r"data:(?:image/[\w.+-]+|application/pdf);base64,"
# Pydantic's errors quote a long input by its two ends. Half of a key or an address is past recognising, so it goes.
_QUOTED_ENDS = r"(?s)input_value=((?:(?!, input_type=).){8,80}?\.\.\.(?:(?!, input_type=).){8,80}), input_type="
_FRAGMENT = "fragment"


def find_fragments(text: str) -> list[Span]:
    """Where a pydantic error quotes the two ends of a long input."""
    if "input_value=" not in text:
        return []
    return [(*match.span(1), _FRAGMENT) for match in regex(_QUOTED_ENDS).finditer(text)]


def has_text_only(message: Message) -> bool:
    """Whether a message has nothing to guard besides its content."""
    return "tool_calls" not in message and "name" not in message


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)


def is_media(text: str, key: Any) -> bool:
    """Whether a text under this key is the data of an image or a PDF, which guards do not read."""
    return key in ("url", "file_data") and bool(regex(_MEDIA).match(text))


def texts_of(content: Any) -> list[str]:
    """What can be read in a message's content."""
    texts: list[str] = []

    def note(leaf: Any, key: Any) -> Any:
        if isinstance(leaf, str):
            texts.append(leaf)
        return leaf

    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict) or part.get("type") not in _MEDIA_PARTS:
            walk(part["text"] if _is_text_part(part) else part, note)
    return texts


def said_in(message: Message) -> list[Any]:
    """The texts of a message, its author's name and the arguments of its calls."""
    said: list[Any] = [*texts_of(message.get("content")), message.get("name") if message["role"] != "tool" else None]
    for call in message.get("tool_calls") or ():
        arguments = call.get("function", {}).get("arguments")
        try:
            said.append(from_json(arguments))
        except (ValueError, TypeError):
            said.append(arguments)
    return said


def checked_choice(value: Any, name: str, choices: tuple[str, ...]) -> str:
    """The value, if it is one of the choices. Raises UsageError otherwise."""
    if value not in choices:
        raise UsageError(f"Unknown {name} {value!r}. Choose from: {', '.join(choices)}.")
    return str(value)


class PatternGuard:
    """The base of the guards that find spans of text in messages, and take their `action` on each.

    A subclass gives `_find`. The rest of this class takes a message apart, down to each text in it, and puts it
    together again. A method returns the very object that it was given if nothing changed, so callers compare with `is`.
    The methods that end in `_at_once` do the same work without letting the event loop run in between.
    """

    name: str
    action: str
    _only_patterns = True  # It has no fields or detectors, so `_find` alone tells that a text is clean.
    _roles: tuple[str, ...] | None = None  # Whose messages it reads; None is everyone's.

    def _find(self, text: str) -> list[Span]:
        """Where the matches stand in a text's plain view, in order."""
        raise NotImplementedError

    def _find_in_whole_text(self, text: str) -> list[Span]:
        """Matches that take the whole text to find, where `_find` sees a slice at a time."""
        return []

    def _refusal(self, kind: str) -> str:
        """The message with which a match of this kind is blocked."""
        raise NotImplementedError

    def _unfinished_length(self, text: str) -> int:
        """How many characters at the end of a stream so far could still become part of a match."""
        raise NotImplementedError

    async def check_input(self, messages: list[Message]) -> list[Message] | None:
        """The messages with what was found replaced, or None if nothing changed."""
        checked = messages
        found: set[str] = set()
        for index, message in enumerate(messages):
            if self._roles and message["role"] not in self._roles:
                continue
            content = message.get("content")
            short = type(content) is str and len(content) <= SLICE and has_text_only(message)
            if short and self._only_patterns and not self._find(plain_view(str(content))[0]):
                continue  # Nearly every message ends here, without the cost of the general case.
            if (changed := await self._message(message, found)) is not message:
                checked = list(messages) if checked is messages else checked
                checked[index] = changed
        if found:
            self._announce(found)
        return None if checked is messages else checked

    async def _check_reply(self, reply: Reply) -> Reply | None:
        found: set[str] = set()
        swap = self._acting_swap(found)
        text = await self._text(reply.text, swap) if reply.text else reply.text
        before: list[Any] = [[call.arguments, call.error] for call in reply.tool_calls]
        after = self._data(before, swap) if before else before
        if found:
            self._announce(found)
        if text is reply.text and after is before:
            return None
        calls = [replace(call, arguments=a, error=e) for call, (a, e) in zip(reply.tool_calls, after, strict=True)]
        return replace(reply, text=text, tool_calls=calls)

    def _announce(self, found: set[str]) -> None:
        if self.action == "warn":
            logging.getLogger("surefoot").warning("The %s guard let through: %s.", self.name, ", ".join(sorted(found)))
        report(self.name, self.action)

    def _acting_swap(self, found: set[str]) -> Swap:
        """A Swap that takes the guard's action, blocking included, and adds each kind that it meets to `found`."""

        def swap(kind: str, value: str) -> str:
            if self.action == "block" and kind != _FRAGMENT:
                raise GuardrailBlockedError(self._refusal(kind), self.name)
            found.add(kind)
            return self._hide(kind, value)

        return swap

    def _hide(self, kind: str, value: str) -> str:
        """What stands in place of a match: a placeholder, a redaction, or under `warn` the match itself."""
        if self.action == "mask" and kind != _FRAGMENT:
            context = active.get()
            return (context.vault if context else Vault(KEY_OUTSIDE_RUNS)).placeholder(kind, unescape(value))
        if self.action == "warn":
            return value
        return "[REDACTED_CARD]" if kind == INT_CARD else f"[REDACTED_{kind.upper()}]"

    async def _message(self, message: Message, found: set[str]) -> Message:
        swap = self._acting_swap(found)
        content = message.get("content")
        if isinstance(content, list):
            parts = [await self._part(part, swap) for part in content]
            return self._with_content(message, content if all(map(is_, parts, content)) else parts, swap)
        return self._with_content(message, await self._part(content, swap), swap)

    def _message_at_once(self, message: Message, swap: Swap) -> Message:
        content = message.get("content")
        if isinstance(content, list):
            parts = [self._part_at_once(part, swap) for part in content]
            return self._with_content(message, content if all(map(is_, parts, content)) else parts, swap)
        return self._with_content(message, self._part_at_once(content, swap), swap)

    def _with_content(self, message: Message, content: Any, swap: Swap) -> Message:
        """The message with its guarded content, and with its author's name and its calls guarded too."""
        changes: Any = {} if content is message.get("content") else {"content": content}
        name = message.get("name") if message["role"] != "tool" else None
        if (new := self._data(name, lambda kind, value: swap(kind, value).strip("[]"))) is not name:
            changes["name"] = new  # Providers take no brackets in a name.
        calls = message.get("tool_calls") or []
        if (new := [self._call(call, swap) for call in calls]) != calls:
            changes["tool_calls"] = new
        return {**message, **changes} if changes else message

    async def _part(self, part: Any, swap: Swap) -> Any:
        if isinstance(part, str):
            return await self._text(part, swap)
        if _is_text_part(part):
            text = await self._text(part["text"], swap)
            return part if text is part["text"] else {**part, "text": text}
        return self._part_at_once(part, swap)

    def _part_at_once(self, part: Any, swap: Swap) -> Any:
        if _is_text_part(part):
            text = self._leaf(part["text"], None, swap)
            return part if text is part["text"] else {**part, "text": text}
        if not isinstance(part, dict) or part.get("type") not in _MEDIA_PARTS:
            return self._data(part, swap)
        name = file.get("filename") if isinstance(file := part.get("file"), dict) else None
        new = self._leaf(name, None, swap)
        return part if new is name else {**part, "file": {**part["file"], "filename": new}}

    def _call(self, call: Json, swap: Swap) -> Json:
        arguments = call.get("function", {}).get("arguments")
        try:
            data = from_json(arguments)  # orjson would round long integers.
        except (ValueError, TypeError):
            new = self._data(arguments, swap)
        else:
            new = arguments if (changed := self._data(data, swap)) is data else to_json(changed).decode()
        return call if new is arguments else {**call, "function": {**call["function"], "arguments": new}}

    async def _text(self, text: str, swap: Swap) -> str:
        """A text with its matches swapped. A long one is read in slices, so that other runs are not held up."""
        if len(text) <= SLICE:
            return self._leaf(text, None, swap)  # type: ignore[no-any-return]
        pieces = []
        for start, end, spans in slices(self._find, text, self._find_in_whole_text(text)):
            pieces.append(splice(text, spans, swap, start, end))
            await asyncio.sleep(0)
        return text if (new := "".join(pieces)) == text else new

    def _data(self, value: Any, swap: Swap) -> Any:
        return walk(value, lambda leaf, key: self._leaf(leaf, key, swap))

    def _leaf(self, leaf: Any, key: Any, swap: Swap) -> Any:
        """One text of nested data, with its matches swapped. `key` is the one that it stands under."""
        if not isinstance(leaf, str) or is_media(leaf, key):
            return leaf
        # A key is read as its value's label, as it would be in JSON text: {"ssn": "123456789"}.
        label = f'{key[-48:]}: "' if isinstance(key, str) else ""
        skip = len(label)
        spans = [(max(a - skip, 0), b - skip, kind) for a, b, kind in scan(self._find, label + leaf) if b > skip]
        if not self._only_patterns:
            spans = merged(spans + self._find_in_whole_text(leaf))
        if not spans:
            return leaf
        new = splice(leaf, spans, swap)
        return leaf if new == leaf else new


_LOOK_BACK = 200  # Characters. A password is known by the setting before it, which may be a long host name.


class GuardedStream:
    """A filter that redacts a stream as it arrives, and passes it on to `then`.

    For a guard that blocks, it falls silent at the first match. The check of the whole reply then raises.
    """

    def __init__(self, guard: PatternGuard, then: TextFilter | None = None) -> None:
        self._guard = guard
        self._then = then
        self._shown = ""  # The end of what has gone out, as context for what follows.
        self._held = ""
        self._blocked = False

    def feed(self, text: str) -> str:
        """Take the next piece. Returns what is safe to show so far."""
        self._held += text
        start = max(0, len(self._held) - MARGIN)
        view, back = plain_view(self._held[start:])
        safe = len(view) - self._guard._unfinished_length(view)
        text = self._release(start + (back(safe) if back else safe))
        return self._then.feed(text) if self._then else text

    def flush(self) -> str:
        """The stream has ended. Returns the rest."""
        text = self._release(len(self._held))
        return self._then.feed(text) + self._then.flush() if self._then else text

    def _release(self, length: int) -> str:
        """Let out up to `length` of the held characters, stopping short of a match that goes on past them."""
        if self._blocked:
            self._held = ""
        if self._blocked or not length:
            return ""
        text = self._shown + self._held
        start = len(self._shown)
        end = start + length
        spans = scan_between(self._guard._find, text, start, end)
        if spans and spans[-1][1] > end:
            end = spans.pop()[0]
        if self._guard.action == "block" and any(kind != _FRAGMENT for _, _, kind in spans):
            self._blocked = True
            end = spans[0][0]
            spans = []
        self._shown = text[max(0, end - _LOOK_BACK) : end]
        self._held = text[end:]
        return splice(text, spans, self._guard._hide, start, end)
