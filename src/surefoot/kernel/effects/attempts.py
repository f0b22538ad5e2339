"""Paying for one model call: each attempt is reserved, written ahead, sent and settled."""

from dataclasses import dataclass
from functools import partial

from surefoot.errors import BudgetExceededError, Pause, ProviderError, UsageError
from surefoot.events import RetryEvent
from surefoot.journal.codec import encode
from surefoot.journal.log.folding import Spend
from surefoot.kernel.ceiling import Exceeded, Grant, Quote
from surefoot.kernel.effects import unseen
from surefoot.kernel.effects.meter import Meter
from surefoot.kernel.effects.question import Question
from surefoot.kernel.effects.streaming import Relay, should_stream
from surefoot.kernel.slot import Slot
from surefoot.models import Client, Offer, Request, client_of, offer_for
from surefoot.types import Reply, Sealed, Usage

OVERHEAD = 2048  # The part of a bound on input tokens that is only a margin.


@dataclass(slots=True)
class Paid:
    """A reply as the provider gave it, with what its attempt came to."""

    reply: Reply
    spend: Spend
    was_streamed: bool  # The listeners have had its text.
    is_settled: bool  # The journal has been told of `spend`.
    cut_by: Exceeded | None  # Set if a budget cut it short. It makes the error to raise.


async def obtain(slot: Slot, question: Question, measured: int | None) -> Paid:
    """Make attempts until one gives a reply. `measured` is a bound on the input tokens, if a tight one is known.

    Raises ProviderError when no further attempt is allowed, and BudgetExceededError when there is no room for one.
    """
    scope = slot.scope
    client = client_of(question.model)
    can_step_aside = not question.has_fallback and scope.run.can_step_aside(slot.address)
    retries = client.retries(has_fallback=can_step_aside or question.has_fallback)
    streams = should_stream(scope, question)
    if question.partial:
        for observer in scope.run.observers:
            observer.on_typed_reply(scope.path, wrapped=question.partial == "wrapped")
    feedback: str | None = None  # What to tell a model whose own mistake made the last attempt fail.
    cut_reply: Paid | None = None  # One that was cut short because other calls held a part of the budget.
    cut_at = 0  # Its output cap, which the next attempt has to exceed.
    while True:
        await retries.wait()
        attempt = _Attempt.prepare(slot, client, question, feedback, measured, streams)
        try:
            grant = await Meter(slot, attempt.quote(), cut_at, attempt.worst_case).start()
        except BudgetExceededError:
            if cut_reply is None:
                raise
            return cut_reply
        try:
            reply, spend = await attempt.send(grant, Relay(scope, question, slot.address) if streams else None)
        except ProviderError as error:
            may_retry = retries.allow(error)
            if can_step_aside and error.outage:
                await _step_aside_if_it_lasts(slot, error, may_retry)
            if not may_retry:
                raise
            feedback = error.feedback or feedback
            await _tell_of_retry(slot, str(error))
            continue
        retries.succeeded()

        is_cut_by_budget = reply.finish == "length" and grant.cap < attempt.offer.most
        asks_again = is_cut_by_budget and grant.shared
        # A reservation ends before the guards run, since a guard that asks a model might have to wait for it.
        settles_now = asks_again or slot.reservation is not None
        if settles_now:
            slot.settle(spend)
        paid = Paid(reply, spend, streams, settles_now, grant.exceeded if is_cut_by_budget else None)
        if not asks_again:
            return paid
        cut_reply = paid
        cut_at = grant.cap
        await _tell_of_retry(slot, "The reply was cut by its share of the budget.")


async def _step_aside_if_it_lasts(slot: Slot, error: ProviderError, may_retry: bool) -> None:
    is_costly = error.billed or slot.address.in_aside  # A guard's model may be judging a reply that was paid for.
    try:
        slot.run.step_aside(slot.address, error, may_retry_now=may_retry, is_costly=is_costly)
    except Pause:
        await _tell_of_retry(slot, str(error))
        raise


async def _tell_of_retry(slot: Slot, reason: str) -> None:
    await slot.scope.emit(RetryEvent(slot.run.id, slot.scope.path, reason))


@dataclass(slots=True)
class _Attempt:
    """One request to a provider, which lacks only its output cap."""

    slot: Slot
    client: Client
    request: Request
    input_bound: int  # No fewer than the input tokens that will be billed.
    offer: Offer

    @classmethod
    def prepare(
        cls, slot: Slot, client: Client, question: Question, feedback: str | None, measured: int | None, streams: bool
    ) -> "_Attempt":
        messages = question.messages
        if feedback:
            messages = [*messages, Sealed(role="user", content=feedback)]
        request = client.prepare(messages, question.tools, question.settings, question.output, streams)
        bound = request.input_bound
        if measured:
            # An output schema moves into the prompt if the provider turns out to refuse it.
            extra = 2 * len(encode([question.output, feedback])) if question.output or feedback else 0
            bound = min(bound, measured + extra)
        scope = slot.scope
        offer = offer_for(client, request, bound, budget_is_chosen=scope.budget.is_chosen or bool(scope.budgets))
        return cls(slot, client, request, bound, offer)

    def quote(self) -> Quote:
        return Quote(self.offer.fixed, self.offer.rate, self.offer.least, self.offer.most)

    def worst_case(self, grant: Grant, characters: int = 0) -> Spend:
        """What an attempt with no bill comes to. It counts at its reservation, and is shown at four bytes a token."""
        input_tokens = min(self.input_bound, max(1, (self.request.input_bound - OVERHEAD) // 4))
        return self._billed(grant, Usage(input_tokens, (characters + 3) // 4, estimated=True))

    async def send(self, grant: Grant, relay: Relay | None) -> tuple[Reply, Spend]:
        """Make the attempt. However it ends, the grant is settled, and a failure is recorded with its cost."""
        spend = Spend()
        if relay:
            self.request.on_reasoning = relay.take_reasoning
        try:
            reply = await self._exchange(grant, relay)
            if relay:
                await relay.close(is_complete=reply.finish != "length")
        except BaseException as error:
            spend = self._cost_of_failure(error, grant, relay.characters if relay else 0)
            self.slot.lose(error, spend)
            raise
        else:
            spend = self._billed(grant, reply.usage)
            return reply, spend
        finally:
            self.slot.scope.budget.settle(grant, spend)
            self.slot.run.recorder.add_cost(spend)

    async def _exchange(self, grant: Grant, relay: Relay | None) -> Reply:
        if self.slot.reservation is None:
            return await self.client.send(self.request, grant.cap, relay)

        def bill(reply: Reply | None) -> Spend:
            if reply:
                return self._billed(grant, reply.usage)
            return self.worst_case(grant, relay.characters if relay else 0)

        return await unseen.send_to_the_end(self.slot, partial(self.client.send, self.request, grant.cap), relay, bill)

    def _cost_of_failure(self, error: BaseException, grant: Grant, characters: int) -> Spend:
        if isinstance(error, ProviderError) and error.usage:
            return self._billed(grant, error.usage)
        is_free = isinstance(error, UsageError) or (isinstance(error, ProviderError) and not error.billed)
        return Spend() if is_free else self.worst_case(grant, characters)

    def _billed(self, grant: Grant, usage: Usage) -> Spend:
        charged, cost, is_exact = self.offer.bill(usage, grant.amount)
        return Spend(charged, cost, usage.input_tokens, usage.output_tokens, int(not is_exact))
