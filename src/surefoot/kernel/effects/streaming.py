"""Telling a run's listeners of a reply's text: piece by piece as it comes, or whole."""

from collections.abc import Awaitable

from surefoot.events import Event, PartialEvent, TextEvent
from surefoot.kernel.ceiling import mid_reply
from surefoot.kernel.effects.partial import PartialOutput
from surefoot.kernel.effects.question import Question
from surefoot.kernel.scope import Scope


def should_stream(scope: Scope, question: Question) -> bool:
    """Whether somebody listens, and the guards can judge a reply before they have seen all of it."""
    return (scope.hears("text") or question.partial is not None) and scope.setup.guards.streams


async def tell_whole(scope: Scope, question: Question, text: str, *, is_complete: bool) -> None:
    """Tell of a guarded reply that was not streamed."""
    if text and scope.hears("text"):
        await scope.emit(TextEvent(scope.run.id, scope.path, text))
    partial = _partial_for(question)
    if partial and partial.feed(text, is_last=is_complete):
        await scope.emit(PartialEvent(scope.run.id, scope.path, partial.data))


class Relay:
    """Takes the pieces of one streamed reply, and passes them on to the listeners, guarded and unmasked."""

    def __init__(self, scope: Scope, question: Question) -> None:
        self.characters = 0  # How many have come.
        self._scope = scope
        unmasker = scope.run.vault.unmasker() if scope.run.vault.values else None
        self._filters = [stage for stage in (scope.setup.guards.stream_filter(), unmasker) if stage]
        self._partial = _partial_for(question)
        self._has_handlers = "text" in scope.handlers or (self._partial is not None and "partial" in scope.handlers)

    def __call__(self, text: str) -> Awaitable[None] | None:
        """Take a piece. If handlers have to hear of it, this gives something to await before the next."""
        self.characters += len(text)
        for stage in self._filters:
            text = stage.feed(text)
        if not text:
            return None
        if self._partial or self._has_handlers:
            return self._emit(text)
        # This is the usual case, and it runs for every few characters.
        self._scope.publish(TextEvent(self._scope.run.id, self._scope.path, text))
        return None

    async def close(self, *, is_complete: bool) -> None:
        """Pass on what the filters have held back."""
        text = ""
        for stage in self._filters:
            text = stage.feed(text) + stage.flush()
        if handling := self._emit(text, is_last=is_complete):
            await handling

    def _emit(self, text: str, *, is_last: bool = False) -> Awaitable[None] | None:
        scope = self._scope
        events: list[Event] = [TextEvent(scope.run.id, scope.path, text)] if text else []
        if self._partial and self._partial.feed(text, is_last=is_last):
            events.append(PartialEvent(scope.run.id, scope.path, self._partial.data))
        if self._has_handlers:
            return self._notify(events)
        for event in events:
            scope.publish(event)
        return None

    async def _notify(self, events: list[Event]) -> None:
        token = mid_reply.set(True)
        try:
            for event in events:
                await self._scope.emit(event)
        finally:
            mid_reply.reset(token)


def _partial_for(question: Question) -> PartialOutput | None:
    return PartialOutput(wrapped=question.partial == "wrapped") if question.partial else None
