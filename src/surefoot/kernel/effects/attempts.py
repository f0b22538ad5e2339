"""Paying for one model call: each attempt is reserved, written ahead, sent and settled."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass

from surefoot.errors import BudgetExceededError, ProviderError, UsageError
from surefoot.events import Event, PartialEvent, RetryEvent, TextEvent
from surefoot.journal.codec import encode
from surefoot.journal.log.folding import Spend
from surefoot.kernel.budget import Exceeded, Grant, Quote, mid_reply
from surefoot.kernel.effects.admission import start_attempt
from surefoot.kernel.failures import Pause
from surefoot.kernel.output import Output
from surefoot.kernel.partial import PartialOutput
from surefoot.kernel.scope import Scope
from surefoot.kernel.slot import Slot
from surefoot.models import Client, Offer, Request, client_of, offer_for
from surefoot.types import Json, ModelSettings, Reply, Sealed, Usage

OVERHEAD = 2048  # The part of an input bound that is only a margin.
_LONGEST_IN_SLOT = 2.0  # Seconds of a provider's Retry-After that a submitted run waits without stepping aside.


class _Relay:
    """Passes streamed text on to the run's listeners, guarded and unmasked."""

    def __init__(self, scope: Scope, typed: Output | None) -> None:
        self.scope = scope
        self.chars = 0
        unmasker = scope.execution.vault.unmasker() if scope.execution.vault.values else None
        self.filters = [f for f in (scope.setup.guards.stream_filter(), unmasker) if f]
        self.partial = PartialOutput(wrapped=typed.wrapped) if typed else None
        self.handled = "text" in scope.handlers or (typed is not None and "partial" in scope.handlers)

    def __call__(self, text: str) -> Awaitable[None] | None:
        self.chars += len(text)
        for stage in self.filters:
            text = stage.feed(text)
        if self.partial or self.handled:
            return self._emit(text) if text else None
        if text:  # This is the usual case, and it runs for every few characters.
            self.scope.publish(TextEvent(self.scope.execution.run_id, self.scope.path, text))
        return None

    async def close(self, *, is_whole: bool) -> None:
        text = ""
        for stage in self.filters:
            text = stage.feed(text) + stage.flush()
        if pending := self._emit(text, is_last=is_whole):
            await pending

    def _emit(self, text: str, *, is_last: bool = False) -> Awaitable[None] | None:
        scope = self.scope
        events: list[Event] = [TextEvent(scope.execution.run_id, scope.path, text)] if text else []
        if self.partial and self.partial.feed(text, is_last=is_last):
            events.append(PartialEvent(scope.execution.run_id, scope.path, self.partial.data))
        if self.handled:
            return self._notify(events)
        for event in events:
            scope.publish(event)
        return None

    async def _notify(self, events: list[Event]) -> None:
        token = mid_reply.set(True)
        try:
            for event in events:
                await self.scope.emit(event)
        finally:
            mid_reply.reset(token)


@dataclass(slots=True)
class Paid:
    """A reply, with what its attempt came to."""

    reply: Reply
    spend: Spend
    is_settled: bool  # The journal has been told of `spend`.
    cut_by: Exceeded | None  # Set if a budget cut it short.


@dataclass(slots=True)
class Question:
    messages: list[Sealed]
    tools: Sequence[Json]
    settings: ModelSettings
    output: Json | None
    stream: bool
    measured: int | None  # A bound on its input tokens that rests on the provider's own count.
    typed: Output | None  # Set if someone listens for `partial` events.

    def prepare(self, client: Client, feedback: str | None) -> tuple[Request, int]:
        """The request, and the tightest bound on its input tokens."""
        messages = [*self.messages, Sealed(role="user", content=feedback)] if feedback else self.messages
        request = client.prepare(messages, self.tools, self.settings, self.output, self.stream)
        if not self.measured:
            return request, request.input_bound
        # An output schema moves into the prompt if the provider turns out to refuse it.
        extra = 2 * len(encode([self.output, feedback])) if self.output or feedback else 0
        return request, min(request.input_bound, self.measured + extra)


async def obtain(slot: Slot, question: Question) -> Paid:
    scope = slot.scope
    client = client_of(scope.setup.model)
    can_step_aside = scope.setup.fallback is None and scope.execution.can_wait_out_outage(slot.address)
    retries = client.retries(has_fallback=can_step_aside or scope.setup.fallback is not None)
    feedback: str | None = None
    cut: Paid | None = None
    cut_at = 0
    while True:
        await retries.wait()
        request, bound = question.prepare(client, feedback)
        offer = offer_for(client, request, bound, budget_is_chosen=scope.budget.is_chosen or bool(scope.budgets))
        quote = Quote(offer.fixed, offer.rate, offer.least, offer.most)
        attempt = _Attempt(slot, offer, request, bound)
        try:
            grant = await start_attempt(slot, quote, cut_at, attempt.unknown)
        except BudgetExceededError:
            if cut is None:
                raise
            return cut
        try:
            reply, spend = await attempt.send(client, grant, question)
        except ProviderError as error:
            may_retry = retries.allow(error)
            if can_step_aside and error.outage:
                await _step_aside_if_it_lasts(slot, error, may_retry)
            if not may_retry:
                raise
            feedback = error.feedback or feedback
            await scope.emit(RetryEvent(scope.execution.run_id, scope.path, str(error)))
            continue
        retries.succeeded()
        short = reply.finish == "length" and grant.cap < offer.most
        asks_again = short and grant.shared
        # A reservation ends before the guards run, since one that asks a model might have to wait for it.
        paid = Paid(reply, spend, asks_again or slot.reservation is not None, grant.exceeded if short else None)
        if paid.is_settled:
            slot.settle(spend)
        if not asks_again:
            return paid
        cut, cut_at = paid, grant.cap
        await scope.emit(
            RetryEvent(scope.execution.run_id, scope.path, "The reply was cut by its share of the budget.")
        )


async def _step_aside_if_it_lasts(slot: Slot, error: ProviderError, may_retry: bool) -> None:
    """A submitted run keeps its worker's slot for only the first few retries, and then goes back to the queue."""
    scope, outage = slot.scope, slot.execution.outage
    if may_retry and not outage.is_known and (error.retry_after or 0) <= _LONGEST_IN_SLOT:
        return
    outage.error = error
    outage.is_costly |= (
        error.billed or slot.address.in_aside
    )  # A guard's model may be judging a reply that was paid for.
    outage.stopped.append(slot.address)
    await scope.emit(RetryEvent(scope.execution.run_id, scope.path, str(error)))
    raise Pause from None


@dataclass(slots=True)
class _Attempt:
    slot: Slot
    offer: Offer
    request: Request
    bound: int

    async def send(self, client: Client, grant: Grant, question: Question) -> tuple[Reply, Spend]:
        slot, scope = self.slot, self.slot.scope
        spend = Spend()
        try:
            relay = _Relay(scope, question.typed) if question.stream else None
            try:
                reply = await client.send(self.request, grant.cap, relay)
                if relay:
                    await relay.close(is_whole=reply.finish != "length")
            except BaseException as error:
                if isinstance(error, ProviderError) and error.usage:
                    spend = self._billed(grant, error.usage)
                elif error.billed if isinstance(error, ProviderError) else not isinstance(error, UsageError):
                    spend = self.unknown(grant, relay.chars if relay else 0)
                slot.lose(error, spend)
                raise
            spend = self._billed(grant, reply.usage)
            return reply, spend
        finally:
            scope.budget.settle(grant, spend)
            scope.execution.show_cost(spend)

    def _billed(self, grant: Grant, usage: Usage) -> Spend:
        charged, cost, exact = self.offer.bill(usage, grant.amount)
        return Spend(charged, cost, usage.input_tokens, usage.output_tokens, int(not exact))

    def unknown(self, grant: Grant, chars: int = 0) -> Spend:
        """An attempt with no bill counts at its reservation, and is reported at about four bytes a token."""
        tokens = min(self.bound, max(1, (self.request.input_bound - OVERHEAD) // 4))
        return self._billed(grant, Usage(tokens, (chars + 3) // 4, estimated=True))
