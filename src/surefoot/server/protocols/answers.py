"""What the chat protocols share: a run's events as the parts of one answer, and the ids that name a pause."""

from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Self

from surefoot.journal.codec import as_text
from surefoot.server.access import Access
from surefoot.server.problems import refusal
from surefoot.server.shapes import (
    Item,
    ServedError,
    ServedEvent,
    ServedModelCall,
    ServedPause,
    ServedResult,
    ServedRetry,
    ServedText,
    ServedToolCall,
    ServedToolReturn,
)
from surefoot.server.streams import served_events


@dataclass(frozen=True, slots=True)
class PauseId:
    """Names a pending item and the place in the stream where it was asked, so that any process can go on from there."""

    run_id: str
    event_id: int
    item_id: str
    version: str | None = None  # Of the item as it was shown, so that nobody approves an edit that they have not seen.

    def __str__(self) -> str:
        item = f"{self.item_id}~{self.version}" if self.version else self.item_id
        return f"{self.run_id}.{self.event_id}.{item}"

    @classmethod
    def of(cls, paused: ServedPause, item: Item) -> Self:
        """The id of one item of a pause."""
        return cls(item.run_id, paused.id or 0, item.id, item.version)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read an id that a client has sent back. Raises a 404 if it is none of ours."""
        match text.rsplit(".", 2):
            case [run_id, number, item] if is_event_id(number):
                item_id, _, version = item.partition("~")
                return cls(run_id, int(number), item_id, version or None)
        raise refusal(404, "not_found", f"The server has not asked about {text!r:.80}.")


@dataclass(frozen=True, slots=True)
class TextStart:
    """A reply begins."""

    id: int  # Of its first event, so it is the same in every replay.


@dataclass(frozen=True, slots=True)
class TextEnd:
    """A reply is over."""

    void: bool = False  # It was cut off or rejected, and another takes its place.


AnswerPart = (
    TextStart | ServedText | TextEnd | ServedToolCall | ServedToolReturn | ServedPause | ServedResult | ServedError
)


async def answer_parts(
    access: Access, run_id: str, after: int = 0, open_calls: Iterable[str] = ()
) -> AsyncGenerator[AnswerPart, None]:
    """A run's answer from the event after `after`, in the order that chat clients insist on.

    Text stands between a TextStart and a TextEnd, and a result or a pause always follows its call. `open_calls` are
    the ids of the calls that the client already has, with no result.
    """
    answer = _PartMaker(set(open_calls))
    async with aclosing(served_events(access, run_id, after)) as served:
        async for event in served:
            for part in answer.parts(event):
                yield part


class _PartMaker:
    """Turns events into parts, and remembers what the client has been sent."""

    def __init__(self, open_calls: set[str]) -> None:
        self._open_calls = open_calls
        self._writing: list[str] | None = None  # The pieces of the reply under way.
        self._written = ""  # The text of the replies that stand.
        self._hidden_scopes: dict[str, str] = {}  # Of the calls that were left out, by their ids.

    def parts(self, event: ServedEvent) -> Iterator[AnswerPart]:
        if isinstance(event, ServedText):
            yield from self._write(event)
            return
        if (
            isinstance(event, ServedToolCall | ServedToolReturn)
            and event.scope
            and event.call_id not in self._open_calls
        ):
            self._hidden_scopes[event.call_id] = event.scope
            return  # A sub-agent's call shows only if it is asked about.
        yield from self._end_text(void=isinstance(event, ServedRetry))
        match event:
            case ServedRetry() | ServedModelCall():
                return
            case ServedToolCall():
                yield from self._open(event)
                return
            case ServedToolReturn():
                yield from self._open(ServedToolCall(id=event.id, scope="", call_id=event.call_id, tool=event.tool))
                self._open_calls.discard(event.call_id)
            case ServedPause():
                for item in event.pending:
                    yield from self._open(self._call_of(item, event))
            case ServedResult():
                yield from self._finish(event)
        yield event

    def _write(self, text: ServedText) -> Iterator[AnswerPart]:
        if self._writing is None:
            self._writing = []
            yield TextStart(text.id or 0)
        self._writing.append(text.text)
        yield text

    def _end_text(self, *, void: bool = False) -> Iterator[AnswerPart]:
        if self._writing is None:
            return
        if not void:
            self._written += "".join(self._writing)
        self._writing = None
        yield TextEnd(void)

    def _call_of(self, item: Item, paused: ServedPause) -> ServedToolCall:
        call_id = call_id_of(item)
        scope = self._hidden_scopes.get(call_id, "")
        return ServedToolCall(id=paused.id, scope=scope, call_id=call_id, tool=item.tool, arguments=item.arguments)

    def _open(self, call: ServedToolCall) -> Iterator[AnswerPart]:
        if call.call_id not in self._open_calls:  # After a pause, a run reports the call that it paused at again.
            self._open_calls.add(call.call_id)
            yield call

    def _finish(self, result: ServedResult) -> Iterator[AnswerPart]:
        """Send the answer if it was not streamed, as when a steering rule or an output tool gave it."""
        text = text_of_output(result)
        endings = text.strip() if isinstance(result.output, str) else ("}", "]", text)
        if not self._written.strip().endswith(endings):
            yield from self._write(ServedText(id=result.id, text=text))
            yield from self._end_text()


def is_event_id(text: str) -> bool:
    """Whether a text is a number that could be an event's id."""
    return text.isascii() and text.isdigit() and len(text) < 19


def call_id_of(item: Item) -> str:
    """The id of the call that an item is shown on. A skill's step has none of its own."""
    return item.call_id or item.id


def text_of_output(result: ServedResult) -> str:
    """A run's answer as text. A typed one is JSON."""
    return as_text(result.output)


def describe(item: Item) -> str:
    """A sentence about an item, for a client that can only show text."""
    match item.kind:
        case "approval":
            return f"{item.tool} needs approval."
        case "unknown_outcome":
            return f"Someone has to check whether {item.tool} took effect."
        case "held":
            return f"{item.tool} is on hold."
    return item.prompt or f"{item.tool} is waiting for its result."
