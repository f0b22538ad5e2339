"""Paying for one model call: each attempt is reserved, written ahead, sent and settled."""

from dataclasses import dataclass

from surefoot.errors import BudgetExceededError, Pause, ProviderError, UsageError
from surefoot.events import RetryEvent
from surefoot.journal.codec import encode
from surefoot.journal.log.folding import Spend
from surefoot.kernel.ceiling import Exceeded, Grant
from surefoot.kernel.effects.meter import BudgetMeter, Meter
from surefoot.kernel.effects.question import Question
from surefoot.kernel.effects.streaming import Relay, should_stream
from surefoot.kernel.slot import Slot
from surefoot.models import Client, Quote, client_of, quote_for
from surefoot.types import Reply, Sealed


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
    has_budgets = bool(scope.budgets)
    while True:
        await retries.wait()
        quote = _prepare(client, question, feedback, measured, streams, has_budgets or scope.ceiling.is_chosen)
        meter = BudgetMeter(slot, quote, cut_at) if has_budgets else Meter(slot, quote, cut_at)
        try:
            grant = await meter.start()
        except BudgetExceededError:
            if cut_reply is None:
                raise
            return cut_reply
        try:
            reply, spend = await _send(client, meter, grant, Relay(scope, question, slot.address) if streams else None)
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

        is_cut_by_budget = reply.finish == "length" and grant.cap < quote.most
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


def _prepare(
    client: Client, question: Question, feedback: str | None, measured: int | None, streams: bool, is_chosen: bool
) -> Quote:
    """Build a request, and work out what it can cost. `is_chosen` says that the user has set a budget."""
    messages = question.messages
    if feedback:
        messages = [*messages, Sealed(role="user", content=feedback)]
    request = client.prepare(messages, question.tools, question.settings, question.output, streams)
    if measured and (question.output or feedback):
        # An output schema moves into the prompt if the provider turns out to refuse it.
        measured += 2 * len(encode([question.output, feedback]))
    bound = measured if measured and measured < request.input_bound else request.input_bound
    return quote_for(client, request, bound, budget_is_chosen=is_chosen)


async def _send(client: Client, meter: Meter, grant: Grant, relay: Relay | None) -> tuple[Reply, Spend]:
    """Make one attempt. However it ends, the grant is settled, and a failure is recorded with its cost."""
    quote = meter.quote
    spend = None
    if relay:
        quote.request.on_reasoning = relay.take_reasoning
    try:
        reply = await meter.send(client, grant, relay)
        if relay:
            await relay.close(is_complete=reply.finish != "length")
    except BaseException as error:
        spend = _cost_of_failure(error, quote, grant, relay.characters if relay else 0)
        meter.slot.lose(error, spend)
        raise
    else:
        spend = quote.bill(reply.usage, grant.amount)
        return reply, spend
    finally:
        meter.settle(grant, spend or Spend())


def _cost_of_failure(error: BaseException, quote: Quote, grant: Grant, characters: int) -> Spend:
    if isinstance(error, ProviderError) and error.usage:
        return quote.bill(error.usage, grant.amount)
    is_free = isinstance(error, UsageError) or (isinstance(error, ProviderError) and not error.billed)
    return Spend() if is_free else quote.without_bill(grant.amount, characters)


async def _step_aside_if_it_lasts(slot: Slot, error: ProviderError, may_retry: bool) -> None:
    is_costly = error.billed or slot.address.in_aside  # A guard's model may be judging a reply that was paid for.
    try:
        slot.run.step_aside(slot.address, error, may_retry_now=may_retry, is_costly=is_costly)
    except Pause:
        await _tell_of_retry(slot, str(error))
        raise


async def _tell_of_retry(slot: Slot, reason: str) -> None:
    await slot.scope.emit(RetryEvent(slot.run.id, slot.scope.path, reason))
