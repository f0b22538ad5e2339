"""What the chat protocols share: a run's events as the parts of one answer, and the ids that name a pause."""

from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Self

from surefoot.journal.codec import as_text
from surefoot.server.access import Access
from surefoot.server.problems import refusal
from surefoot.server.shapes import (
    Failed,
    Item,
    ModelCall,
    Paused,
    Result,
    Retry,
    ServedEvent,
    Text,
    ToolCall,
    ToolReturn,
)
from surefoot.server.streams import served_events

ONLY_TEXT = "This server takes only text in a user's message."


@dataclass(frozen=True, slots=True)
class PauseId:
    """Names a pending item and the place in the stream where it was asked, so that any process can go on from there."""

    run_id: str
    event_id: int
    item_id: str

    def __str__(self) -> str:
        return f"{self.run_id}.{self.event_id}.{self.item_id}"

    @classmethod
    def of(cls, paused: Paused, item: Item) -> Self:
        return cls(item.run_id, paused.id or 0, item.id)

    @classmethod
    def parse(cls, text: str) -> Self:
        match text.rsplit(".", 2):
            case [run_id, number, item_id] if number.isascii() and number.isdigit() and len(number) < 19:
                return cls(run_id, int(number), item_id)
        raise refusal(404, "not_found", f"The server has not asked about {text!r:.80}.")


@dataclass(frozen=True, slots=True)
class TextStart:
    id: int  # Of its first event, so it is the same in every replay.


@dataclass(frozen=True, slots=True)
class TextEnd:
    void: bool = False  # The reply was cut off or rejected, and another takes its place.


Part = TextStart | Text | TextEnd | ToolCall | ToolReturn | Paused | Result | Failed


async def answer_parts(
    access: Access, run_id: str, after: int = 0, open_calls: Iterable[str] = ()
) -> AsyncGenerator[Part, None]:
    """Text stands between a TextStart and a TextEnd, and a result or a pause always follows its call.

    `open_calls` are the ids of the calls that the client has from before `after`, with no result.
    """
    answer = _Answer(set(open_calls))
    async with aclosing(served_events(access, run_id, after)) as served:
        async for event in served:
            for part in answer.parts(event):
                yield part


class _Answer:
    def __init__(self, open_calls: set[str]) -> None:
        self._open_calls = open_calls
        self._writing: list[str] | None = None
        self._written = ""
        self._scopes: dict[str, str] = {}  # Of the calls that were left out, by their ids.

    def parts(self, event: ServedEvent) -> Iterator[Part]:
        if isinstance(event, Text):
            yield from self._write(event)
            return
        if isinstance(event, ToolCall | ToolReturn) and event.scope and event.call_id not in self._open_calls:
            self._scopes[event.call_id] = event.scope
            return  # A sub-agent's call shows only if it is asked about.
        yield from self._end_text(void=isinstance(event, Retry))
        match event:
            case Retry() | ModelCall():
                return
            case ToolCall():
                yield from self._open(event)
                return
            case ToolReturn():
                yield from self._open(ToolCall(id=event.id, scope="", call_id=event.call_id, tool=event.tool))
                self._open_calls.discard(event.call_id)
            case Paused():
                for item in event.pending:
                    call = ToolCall(id=event.id, scope="", call_id=call_id_of(item), tool=item.tool)
                    call.scope, call.arguments = self._scopes.get(call.call_id, ""), item.arguments
                    yield from self._open(call)
            case Result():
                yield from self._finish(event)
        yield event

    def _write(self, text: Text) -> Iterator[Part]:
        if self._writing is None:
            self._writing = []
            yield TextStart(text.id or 0)
        self._writing.append(text.text)
        yield text

    def _end_text(self, *, void: bool = False) -> Iterator[Part]:
        if self._writing is not None:
            self._written += "" if void else "".join(self._writing)
            self._writing = None
            yield TextEnd(void)

    def _open(self, call: ToolCall) -> Iterator[Part]:
        if call.call_id not in self._open_calls:  # A resume reports a call that it had paused at once more.
            self._open_calls.add(call.call_id)
            yield call

    def _finish(self, result: Result) -> Iterator[Part]:
        """Not every answer is streamed: a steering rule may give it, or an output tool."""
        text, written = text_of_output(result), self._written.strip()
        was_streamed = written.endswith(text.strip() if isinstance(result.output, str) else ("}", "]", text))
        if not was_streamed:
            yield from self._write(Text(id=result.id, text=text))
            yield from self._end_text()


def call_id_of(item: Item) -> str:
    return item.call_id or item.id


def text_of_output(result: Result) -> str:
    return as_text(result.output)


def describe(item: Item) -> str:
    """A sentence for a client that can only show text."""
    if item.kind == "approval":
        return f"{item.tool} needs approval."
    if item.kind == "unknown_outcome":
        return f"Someone has to check whether {item.tool} took effect."
    return item.prompt or f"{item.tool} is waiting for its result."
