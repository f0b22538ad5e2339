"""Paying for one model call: each attempt is reserved, written ahead, sent and settled."""

import asyncio
import random
import warnings
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass

from surefoot.engine.budget import Grant, Quote, mid_reply
from surefoot.engine.run import Run
from surefoot.engine.slot import Slot
from surefoot.errors import BudgetExceededError, ProviderError, UnpricedModelError, UsageError
from surefoot.events import RetryEvent, TextEvent
from surefoot.journal.codec import PICO, encode
from surefoot.journal.log import Spend
from surefoot.models import UNPRICED, Model, Pricing, Request, client_of
from surefoot.types import Json, ModelSettings, Reply, Sealed, Usage

RETRIES = 3
BACKOFF = 0.4  # Seconds before the first retry, at most. It doubles each time.
LONGEST_WAIT = 60.0  # A provider that asks for more is not waited for.
OVERHEAD = 2048  # The part of an input bound that is only a margin.

_warned: set[str] = set()


class _Relay:
    """Passes streamed text on to the run's listeners, guarded and unmasked."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.chars = 0
        unmasker = run.tape.vault.unmasker() if run.tape.vault.values else None
        self.filters = [f for f in (run.setup.guards.stream_filter(), unmasker) if f]
        self.handled = "text" in run.handlers

    def __call__(self, text: str) -> Awaitable[None] | None:
        self.chars += len(text)
        for stage in self.filters:
            text = stage.feed(text)
        return self._emit(text) if text else None

    async def close(self) -> None:
        text = ""
        for stage in self.filters:
            text = stage.feed(text) + stage.flush()
        if text and (pending := self._emit(text)):
            await pending

    def _emit(self, text: str) -> Awaitable[None] | None:
        run = self.run
        event = TextEvent(run.tape.run_id, run.scope, text)
        if self.handled:
            return self._notify(event)
        for read in run.readers:
            read(event)
        return None

    async def _notify(self, event: TextEvent) -> None:
        token = mid_reply.set(True)
        try:
            await self.run.emit(event)
        finally:
            mid_reply.reset(token)


@dataclass(slots=True)
class Paid:
    """A reply, with what its attempt came to. The journal has yet to be told."""

    reply: Reply
    spend: Spend
    cut_by_budget: bool


@dataclass(slots=True)
class Question:
    messages: list[Sealed]
    tools: Sequence[Json]
    settings: ModelSettings
    output: Json | None
    stream: bool
    measured: int | None  # A bound on its input tokens that rests on the provider's own count.

    def prepare(self, model: Model, feedback: str | None) -> tuple[Request, int]:
        """The request, and the tightest bound on its input tokens."""
        messages = [*self.messages, Sealed(role="user", content=feedback)] if feedback else self.messages
        request = client_of(model).prepare(messages, self.tools, self.settings, self.output, self.stream)
        if not self.measured:
            return request, request.input_bound
        # An output schema moves into the prompt if the provider turns out to refuse it.
        extra = 2 * len(encode([self.output, feedback])) if self.output or feedback else 0
        return request, min(request.input_bound, self.measured + extra)


async def obtain(slot: Slot, question: Question) -> Paid:
    run = slot.run
    model, settings = run.setup.model, run.setup.settings
    feedback: str | None = None
    cut: Paid | None = None
    failed = cut_at = 0
    while True:
        request, bound = question.prepare(model, feedback)
        known = client_of(model).pricing()
        pricing = known or _assumed_pricing(run, model)
        input_rate, output_rate, fee = pricing.rates(bound)
        most = settings.max_tokens or client_of(model).default_cap
        quote = Quote(fee + input_rate * bound, output_rate, min(most, request.min_cap), most)
        try:
            grant = await run.budget.reserve(quote, above=cut_at)
        except BudgetExceededError:
            if cut is None:
                raise
            return cut
        attempt = _Attempt(slot, pricing, known is not None, grant, request, bound)
        try:
            reply, spend = await attempt.send(model)
        except ProviderError as error:
            failed += 1
            if not error.retryable or failed > RETRIES or (error.retry_after or 0) > LONGEST_WAIT:
                raise
            feedback = error.feedback or feedback
            await run.emit(RetryEvent(run.tape.run_id, run.scope, str(error)))
            backoff = BACKOFF * 2 ** (failed - 1) * random.uniform(0.5, 1)
            await asyncio.sleep(backoff if error.retry_after is None else error.retry_after)
            continue
        short = reply.finish == "length" and grant.cap < most
        if not (short and grant.shared):
            return Paid(reply, spend, short)
        slot.settle(spend)
        cut, cut_at = Paid(reply, Spend(), True), grant.cap
        await run.emit(RetryEvent(run.tape.run_id, run.scope, "The reply was cut by its share of the budget."))


@dataclass(slots=True)
class _Attempt:
    slot: Slot
    pricing: Pricing
    priced: bool
    grant: Grant
    request: Request
    bound: int

    async def send(self, model: Model) -> tuple[Reply, Spend]:
        slot, run = self.slot, self.slot.run
        spend = Spend()
        try:
            relay = _Relay(run) if self.request.stream else None
            await slot.start(spend=self._unknown(0))
            try:
                reply = await client_of(model).send(self.request, self.grant.cap, relay)
                if relay:
                    await relay.close()
            except BaseException as error:
                if isinstance(error, ProviderError) and error.usage:
                    spend = self._billed(error.usage)
                elif error.billed if isinstance(error, ProviderError) else not isinstance(error, UsageError):
                    spend = self._unknown(relay.chars if relay else 0)
                slot.lose(error, spend)
                raise
            spend = self._billed(reply.usage)
            return reply, spend
        finally:
            run.budget.settle(self.grant, spend)
            run.tape.show_cost(spend)

    def _billed(self, usage: Usage) -> Spend:
        cost = charged = self.pricing.cost(usage)
        if usage.estimated:
            charged = self.grant.amount
            cost = min(cost, charged)
        return Spend(charged, cost, usage.input_tokens, usage.output_tokens, int(usage.estimated or not self.priced))

    def _unknown(self, chars: int) -> Spend:
        """An attempt with no bill counts at its reservation, and is reported at about four bytes a token."""
        tokens = min(self.bound, max(1, (self.request.input_bound - OVERHEAD) // 4))
        return self._billed(Usage(tokens, (chars + 3) // 4, estimated=True))


def _assumed_pricing(run: Run, model: Model) -> Pricing:
    remedy = f"Give it one: Model({model.id!r}, price=Price(input=..., output=...)), in dollars per million tokens."
    if run.budget.chosen:
        raise UnpricedModelError(f"No price is known for {model.id}, so cost_budget cannot be kept. {remedy}")
    if model.id not in _warned:
        _warned.add(model.id)
        rates = " and ".join(f"${rate * 10**6 / PICO:g}" for rate in UNPRICED.rates(1)[:2])
        warnings.warn(f"No price is known for {model.id}, so it is counted at {rates}. {remedy}", stacklevel=2)
    return UNPRICED
