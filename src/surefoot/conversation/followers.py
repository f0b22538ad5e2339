"""Storing a submitted run's events for its followers, each once, however many passes go through the run."""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import partial

from surefoot.errors import SurefootError
from surefoot.events import Event, TextEvent
from surefoot.guardrails.late import masked_late
from surefoot.guardrails.masking import MaskingFilter
from surefoot.guardrails.pipeline import GuardrailPipeline
from surefoot.guardrails.scrubbing import scrub
from surefoot.journal.codec import comparable
from surefoot.journal.following import events
from surefoot.journal.following.events import StoredEvent
from surefoot.journal.following.watching import Poller
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import End
from surefoot.journal.privacy.values import SUBMITTED
from surefoot.kernel import Observer, Run, failures
from surefoot.types import Json

COALESCE = 0.05  # After a reply's first piece, its text is stored at most this often, in seconds.
_NOT_STORED = ("paused", "result", "partial")
_NOT_MASKED = ("scope", "usage", "cost", "failed")  # Fields of events that hold nothing of the run's text.
_ONE_FOR_EACH_EFFECT = ("model_call", "tool_call", "tool_return")


async def observers_for(run: Run) -> list[Observer]:
    """The observer that stores a submitted run's events, whether a worker has it now or it is resumed by hand."""
    if not (run.recorder.is_storing and run.log.was_submitted):
        return []
    earlier: list[StoredEvent] = []
    if run.log.input["kind"] != SUBMITTED:
        earlier = await run.recorder.journal.db.read(partial(events.after, run_id=run.id, event_id=0))
    return [EventStore(run, earlier)]


@dataclass(slots=True)
class _Reply:
    """The text of one scope that has yet to be stored."""

    masking: MaskingFilter
    pieces: list[str] = field(default_factory=list)
    has_begun: bool = False  # Some of the reply has been stored.


class EventStore(Observer):
    """The observer that stores events. Each is named after its effect, so a later pass skips those that are stored."""

    wants_events = True

    def __init__(self, run: Run, earlier: list[StoredEvent]) -> None:
        """`earlier` are the events that other passes have stored."""
        self._recorder = run.recorder
        self._writer = run.recorder.writer
        self._vault = run.vault
        self._count = 0  # The events that this pass has stored.
        self._replies: dict[str, _Reply] = {}  # By scope.
        self._shapes: dict[str, str] = {}  # By scope: how followers are to read a typed answer from the text.
        self._told: Counter[str] = Counter()  # How often this pass has told each kind of event about each address.
        self._timer: asyncio.TimerHandle | None = None
        self._announcing: asyncio.Task[None] | None = None
        self._keys = {event.data["key"] for event in earlier if "key" in event.data}
        # By scope: the text that was stored since its last whole reply, and any retries in between.
        self._unjudged: dict[str, list[StoredEvent]] = {}
        for event in earlier:
            self._note(event)
        self._void_what_was_cut_off(earlier)

    def on_typed_reply(self, scope: str, *, wrapped: bool) -> None:
        """The next reply may be a typed answer. Followers make its `partial` events from its text, which is masked."""
        self._shapes[scope] = "wrapped" if wrapped else "object"

    def has_missed(self, kind: str, about: Address) -> bool:
        return f"{kind} {about}" not in self._keys

    def on_event(self, event: Event, guards: GuardrailPipeline, about: Address | None) -> None:
        if isinstance(event, TextEvent) and about is None:
            self._add_text(event, guards)
            return
        if event.type in _NOT_STORED:
            return
        key = self._key(event.type, about)
        if key in self._keys:
            return

        if event.type == "retry":
            self._replies.pop(event.scope, None)  # What is void and has not been stored never needs to be.
        elif event.type in ("model_call", "text"):  # The reply has ended.
            self._store_text(event.scope, to_the_end=True)
            self._shapes.pop(event.scope, None)
            self._mask_again(event.scope, guards)

        data: Json = {"type": event.type}
        for each in fields(event):
            if each.name in _NOT_MASKED:
                data[each.name] = comparable(getattr(event, each.name))
            elif each.name not in ("run_id", "id"):
                data[each.name] = scrub(guards, self._vault, _as_data(getattr(event, each.name)))
        if key:
            data["key"] = key
            self._keys.add(key)
        self._store(data)

    def on_end(self, end: End) -> None:
        """A reply that was cut off is never judged whole. But its unstored end may give away a name in its start."""
        for scope, reply in self._replies.items():
            reply.masking.feed("".join(reply.pieces))
            reply.masking.flush()
            self._mask_again(scope, reply.masking.guards)
        self._replies.clear()

    def on_close(self) -> None:
        """Text that is left now belongs to a reply that never ended, which no guard has judged whole."""
        self._replies.clear()
        if self._timer:
            self._timer.cancel()

    def _key(self, kind: str, about: Address | None) -> str | None:
        """What names an event in every pass over the run. None for one that only happens live."""
        if about is None:
            return None
        key = f"{kind} {about}"
        if kind in _ONE_FOR_EACH_EFFECT:
            return key
        self._told[key] += 1
        return f"{key} {self._told[key]}"

    def _void_what_was_cut_off(self, earlier: list[StoredEvent]) -> None:
        """Tell followers to drop the text of a reply that a crash cut off. It is asked for again, or served whole."""
        unsettled: dict[str, list[str | None]] = {}
        for event in earlier:
            if event.data["type"] == "text":
                unsettled.setdefault(event.data["scope"], []).append(event.data.get("key"))
            elif event.data["type"] in ("model_call", "retry"):
                unsettled.pop(event.data["scope"], None)
        for scope, keys in unsettled.items():
            if None in keys:
                self._keys -= set(keys)
                self._store({"type": "retry", "scope": scope, "reason": "The worker stopped in the middle of a reply."})

    def _add_text(self, event: TextEvent, guards: GuardrailPipeline) -> None:
        if (reply := self._replies.get(event.scope)) is None:
            reply = _Reply(MaskingFilter(guards, self._vault))
            self._replies[event.scope] = reply
        reply.pieces.append(event.text)
        if not reply.has_begun:
            self._store_text(event.scope)
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(COALESCE, self._store_all_text)

    def _store_all_text(self) -> None:
        self._timer = None
        for scope in self._replies:
            self._store_text(scope)

    def _store_text(self, scope: str, *, to_the_end: bool = False) -> None:
        if (reply := self._replies.get(scope)) is None:
            return
        text = reply.masking.feed("".join(reply.pieces))
        reply.pieces.clear()
        if to_the_end:
            text += self._replies.pop(scope).masking.flush()
        if text:
            reply.has_begun = True
            shape = {"shape": self._shapes[scope]} if scope in self._shapes else {}
            self._store({"type": "text", "scope": scope, "text": text, **shape})

    def _note(self, event: StoredEvent) -> None:
        if event.data["type"] == "model_call":
            self._unjudged.pop(event.data["scope"], None)
        elif event.data["type"] in ("text", "reasoning", "retry"):
            self._unjudged.setdefault(event.data["scope"], []).append(event)

    def _mask_again(self, scope: str, guards: GuardrailPipeline) -> None:
        """The end of a reply may give away a name that its first pieces, which are stored already, had in the clear."""
        stored = self._unjudged.get(scope, [])
        pieces = [event.data.get("text", "\n") for event in stored]
        for event, piece, masked in zip(stored, pieces, masked_late(guards, self._vault, pieces), strict=True):
            if masked != piece:
                event.data["text"] = masked
                self._recorder.also(partial(events.rewrite, event=event))

    def _store(self, data: Json) -> None:
        writer = self._writer
        self._count += 1
        self._recorder.also(lambda writer: events.append(writer, self._count, data))
        self._note(StoredEvent(events.id_of(writer.row.epoch, self._count), data))
        if self._announcing is None and Poller.is_following(writer.journal, writer.row.id):
            self._announcing = asyncio.create_task(self._announce())

    async def _announce(self) -> None:
        """Commit the new events and wake the followers in this process, so that they need not wait for a poll."""
        announced = 0
        with suppress(SurefootError):
            while announced < self._count:
                announced = self._count
                await self._writer.flush()
                Poller.hurry(self._writer.journal, self._writer.row.id)
        self._announcing = None


def _as_data(value: object) -> object:
    return failures.describe(value) if isinstance(value, BaseException) else comparable(value)
