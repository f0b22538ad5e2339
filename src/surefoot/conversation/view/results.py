"""A tool's result as something that can be set aside: its handle, and the short form that the model sees instead."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hashlib import blake2b

from surefoot.guardrails.placeholders import ANY
from surefoot.guardrails.text import regex
from surefoot.journal.log.folding import STANDS_FOR
from surefoot.types import Json, Sealed, text_of, with_text

START_SHOWN = 2_000  # Characters of a large result that the model sees without asking.
NOTE_LENGTH = 100  # About as many characters as the note that names a handle has.
FILE_LENGTH = 4_000  # An image or a file counts as this many characters.
_LONGEST_PLACEHOLDER = 200


@dataclass(frozen=True, slots=True)
class StoredResult:
    """One tool result of a transcript, masked as the journal has it."""

    handle: str
    tool: str
    arguments: str  # Of its call, as JSON text.
    message: Sealed
    text: str
    files: list[Json]

    @classmethod
    def of(cls, message: Sealed, function: Json, occurrence: int) -> "StoredResult":
        """The result in a `tool` message. `function` has the name and the arguments of its call.

        `occurrence` counts the equal messages before it.
        """
        text = text_of(message)
        content = message["content"]
        files = [part for part in content if "text" not in part] if isinstance(content, list) else []
        # A handle has to be the same in every later turn of a conversation, and some providers reuse call ids.
        identity = blake2b(f"{message['tool_call_id']} {occurrence} {text}{files or ''}".encode(), digest_size=5)
        return cls(f"r{identity.hexdigest()}", function["name"], function["arguments"], message, text, files)

    def length_when_shown(self, characters: int | None) -> int:
        """About how much of a request it takes if so many of its characters are shown. None stands for all of them."""
        if characters == 0:
            return NOTE_LENGTH
        text_length = len(self.text) if characters is None else characters + NOTE_LENGTH
        return text_length + FILE_LENGTH * len(self.files)

    def short_form(self, characters: int, reader: str) -> Json:
        """The message with only its first `characters`, and a note. `reader` names the tool that reads on, if any."""
        advice = f" Handle for {reader}: {self.handle}" if reader else ""
        content: str | list[Json]
        if characters:
            start = self.text[: clean_edge(self.text, characters)]
            if reader:
                advice = f" Do not guess what the rest says: call {reader} with a query to search it.{advice}"
            note = f"[Set aside: only the first {len(start)} of {len(self.text)} characters are shown.{advice}]"
            content = with_text(self.message, f"{start}\n{note}")
        else:
            files = f" and {len(self.files)} files" if self.files else ""
            content = f"[Set aside: {len(self.text)} characters{files}.{advice}]"
        provider_data = {**(self.message.get("provider_data") or {}), STANDS_FOR: self.message.digest}
        return {**self.message, "content": content, "provider_data": provider_data}


class ResultFinder:
    """Takes a transcript's messages in order, and pairs each result with the call that it answers."""

    def __init__(self) -> None:
        self._calls: dict[str, Json] = {}  # By id.
        self._seen: Counter[str] = Counter()  # By digest.

    def take(self, message: Sealed) -> StoredResult | None:
        """The result in the next message, or None if it is not a result."""
        if message["role"] == "tool":
            function = self._calls.get(message["tool_call_id"], {"name": "", "arguments": ""})
            occurrence = self._seen[message.digest]
            self._seen[message.digest] += 1
            return StoredResult.of(message, function, occurrence)
        for call in message.get("tool_calls") or ():
            self._calls[call["id"]] = call["function"]
        return None


def results_in(messages: Iterable[Sealed]) -> Iterator[StoredResult]:
    """The results among these messages, oldest first."""
    return filter(None, map(ResultFinder().take, messages))


def clean_edge(text: str, position: int) -> int:
    """The nearest place to cut a masked text, at or before `position`, that is not inside a placeholder."""
    start = max(0, position - _LONGEST_PLACEHOLDER)
    for match in regex(ANY).finditer(text, start, position + _LONGEST_PLACEHOLDER):
        if match.start() < position < match.end():
            return match.start()
    return min(position, len(text))
