"""Telling a run's listeners of a reply's text and reasoning: piece by piece as it comes, or whole."""

from collections.abc import Awaitable

from surefoot.errors import GuardrailBlockedError
from surefoot.events import Event, PartialEvent, ReasoningEvent, TextEvent
from surefoot.guardrails import ModelGuard
from surefoot.journal.log.address import Address
from surefoot.kernel.ceiling import mid_reply
from surefoot.kernel.effects.partial import PartialOutput
from surefoot.kernel.effects.question import Question
from surefoot.kernel.guarding import guard_output
from surefoot.kernel.scope import Scope
from surefoot.types import Reply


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


async def tell_reasoning(scope: Scope, effect: Address, word: str, reasoning: str) -> None:
    """Put a model's reasoning through the output guards, and tell of it. For `effect` and `word`, see `guard_input`.

    Reasoning that a guard blocks is only withheld: whether the run goes on must not depend on who listens.
    """
    if not (reasoning.strip() and scope.hears("reasoning")):
        return
    costs_money = any(isinstance(guard, ModelGuard) for guard in scope.setup.guards.guards)
    if costs_money and "reasoning" not in scope.handlers:  # A stream or a worker takes every event, wanted or not.
        return
    unheard = scope.at(effect.aside(word))  # What the guards do to it is no news of the reply.
    unheard.handlers = {}
    unheard.readers = ()
    try:
        guarded = await guard_output(unheard, effect, word, Reply(reasoning))
    except GuardrailBlockedError:
        return
    await scope.emit(ReasoningEvent(scope.run.id, scope.path, scope.unmask(guarded.text)))


class Relay:
    """Takes the pieces of one streamed reply, and passes them on to the listeners, guarded and unmasked."""

    def __init__(self, scope: Scope, question: Question, address: Address) -> None:
        """`address` is that of the model call."""
        self.characters = 0  # How many have come.
        self._scope = scope
        self._address = address
        self._thoughts: list[str] = []  # The pieces of reasoning that have yet to be told.
        unmasker = scope.run.vault.unmasker() if scope.run.vault.values else None
        self._filters = [stage for stage in (scope.setup.guards.stream_filter(), unmasker) if stage]
        self._partial = _partial_for(question)
        self._has_handlers = "text" in scope.handlers or (self._partial is not None and "partial" in scope.handlers)

    def take_reasoning(self, text: str) -> None:
        """Take a piece of reasoning. The pieces are told together, once text follows them or the reply ends."""
        self._thoughts.append(text)

    def __call__(self, text: str) -> Awaitable[None] | None:
        """Take a piece. If handlers have to hear of it, this gives something to await before the next."""
        if self._thoughts:
            return self._tell_thoughts_then(text)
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
        if self._thoughts:
            await self._tell_thoughts_then("")
        text = ""
        for stage in self._filters:
            text = stage.feed(text) + stage.flush()
        if handling := self._emit(text, is_last=is_complete):
            await handling

    async def _tell_thoughts_then(self, text: str) -> None:
        reasoning = "".join(self._thoughts)
        self._thoughts.clear()
        token = mid_reply.set(True)
        try:
            await tell_reasoning(self._scope, self._address, "reasoning", reasoning)
        finally:
            mid_reply.reset(token)
        if text and (handling := self(text)):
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
