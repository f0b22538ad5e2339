"""The most that one attempt can cost, and what it came to. Money is in picodollars."""

import warnings
from dataclasses import dataclass, replace

from surefoot.errors import UnpricedModelError
from surefoot.journal.codec import PICO
from surefoot.journal.log.folding import Spend
from surefoot.models.client import Client
from surefoot.models.prices import UNPRICED, Pricing, Rates
from surefoot.models.request import HIDDEN_TOKENS, Request, Terms
from surefoot.types import Usage

# In percent of the listed price.
REGIONAL = 110  # For a request that is kept within one region.
_UNLISTED_TIER = 200  # For a dearer service tier that the price table lacks.
_CACHE_WRITE = 125

_DEARER_TIERS = ("priority", "fast", "ultrafast")
_warned: set[str] = set()


@dataclass(slots=True)
class Quote:
    """What one attempt at a request can cost: at most `fixed`, and `rate` for each output token."""

    fixed: int
    rate: int
    least: int  # The smallest output cap that is worth sending.
    most: int  # The cap that is sent if money is no object.
    request: Request
    _input_bound: int
    _pricing: Pricing
    _is_priced: bool  # False if `_pricing` only stands in for an unknown price.

    def cost(self, cap: int) -> int:
        """The worst case with this output cap."""
        return self.fixed + self.rate * cap

    def without_bill(self, reserved: int, characters: int = 0) -> Spend:
        """What an attempt comes to that has no bill, and has sent so many characters.

        It counts at all that was reserved. Its tokens and cost are reported at four bytes a token.
        """
        guessed = (self.request.input_bound - HIDDEN_TOKENS) // 4
        usage = Usage(min(self._input_bound, guessed if guessed > 0 else 1), (characters + 3) // 4)
        return _estimate(usage, _scaled(self._pricing.cost(usage), self.request.terms.percent), reserved)

    def bill(self, usage: Usage, reserved: int) -> Spend:
        """What an attempt with this usage came to, going by what its reply says of its own price."""
        terms = self.request.terms
        if not usage.estimated:
            self._note_tier(usage.billing.tier)
        if usage.billing.dollars is not None:
            cost = round(usage.billing.dollars * PICO)
            self._reserve_more_if_needed(usage, cost)
            return Spend(cost, cost, usage.input_tokens, usage.output_tokens)

        pricing, percent, is_exact = self._price_of(usage)
        cost = _scaled(pricing.cost(usage, long_cache=terms.long_cache), percent)
        if usage.estimated:
            return _estimate(usage, cost, reserved)
        if pricing is not self._pricing or percent != terms.percent or usage.billing.long_cache_tokens:
            self._reserve_more_if_needed(usage, cost)
        charged = cost
        if terms.states_cost:  # The reply should have said, and did not. Its host may have been a dearer one.
            charged = _scaled(cost, self.request.markup) + terms.fee
            is_exact = False
        elif terms.unseen_percent != 100:
            charged = _scaled(cost, terms.unseen_percent)
            is_exact = False
        return Spend(charged, cost, usage.input_tokens, usage.output_tokens, 0 if is_exact else 1)

    def _price_of(self, usage: Usage) -> tuple[Pricing, int, bool]:
        """The rates of a reply's tier, the percent of them that is billed, and whether that is known exactly."""
        terms = self.request.terms
        said = usage.billing
        pricing = self._pricing
        percent = terms.percent
        exact = self._is_priced
        if said.tier and not terms.price_covers_tier:
            if said.tier in pricing.service_tiers:
                pricing = pricing.service_tiers[said.tier]
            elif said.tier in _DEARER_TIERS:
                percent = percent * _UNLISTED_TIER // 100
                exact = False
            elif said.tier == "flex":
                exact = False
        if said.regional and terms.maybe_regional:
            percent = percent * REGIONAL // 100
        if terms.own_price and (said.image_tokens or percent != 100):
            exact = False  # The user's own rates may or may not be meant for this.
        return pricing, percent, exact

    def _note_tier(self, tier: str) -> None:
        """Once a reply has shown the usual tier, the dearer one is no longer reserved. One dearer reply undoes that."""
        traits = self.request.traits
        if self.request.terms.price_covers_tier:
            return
        if tier in _DEARER_TIERS:
            traits.billed_tier = "dearer"
        elif traits.billed_tier is None:
            traits.billed_tier = "usual"

    def _reserve_more_if_needed(self, usage: Usage, cost: int) -> None:
        """A provider that bills more than would be reserved is likely to do so again."""
        request = self.request
        if not cost or request.media_tokens or usage.estimated:
            return
        terms = request.terms
        if terms.has_tiers and request.traits.billed_tier == "dearer":  # That tier is reserved from now on anyway.
            terms = replace(terms, any_tier=True)
        rates = _dearest(self._pricing, terms, usage.input_tokens, caches=request.caches)
        expected = usage.input_tokens * rates.input + usage.output_tokens * rates.output + rates.request
        if 0 < expected < cost * 0.999:  # A stated cost is rounded.
            percent = -(-100 * cost // expected)  # Rounded up.
            request.traits.markup = max(request.traits.markup, percent)


def quote_for(client: Client, request: Request, input_bound: int, *, budget_is_chosen: bool) -> Quote:
    """What a request of at most `input_bound` tokens can cost.

    If that is unknown it raises UnpricedModelError under a budget that the user has chosen, and otherwise warns.
    """
    known = client.pricing()
    pricing = known or UNPRICED
    if known is None:
        stand_in = UNPRICED.rates(1)
        counted_at = f"it is counted at ${stand_in.input * 10**6 / PICO:g} and ${stand_in.output * 10**6 / PICO:g}"
        remedy = (
            f"Give it one: Model({client.id!r}, price=Price(input=..., output=...)), in dollars per million tokens."
        )
        _refuse_or_warn(f"No price is known for {client.id}", counted_at, remedy, budget_is_chosen)
    terms = request.terms
    rates = _dearest(pricing, terms, input_bound, caches=request.caches)
    if terms.unbounded and rates.output:
        problem, remedy = terms.unbounded
        _refuse_or_warn(problem, "the default budget may be passed", remedy, budget_is_chosen)

    most = request.settings.max_tokens or client.default_cap
    fixed = _scaled(rates.request + rates.input * input_bound, request.markup) + terms.fee
    rate = _scaled(rates.output, request.markup)
    least = request.min_cap if request.min_cap < most else most
    return Quote(fixed, rate, least, most, request, input_bound, pricing, known is not None)


def _estimate(usage: Usage, cost: int, reserved: int) -> Spend:
    """What an attempt comes to whose usage is only a guess."""
    return Spend(reserved, cost if cost < reserved else reserved, usage.input_tokens, usage.output_tokens, 1)


def _dearest(pricing: Pricing, terms: Terms, input_tokens: int, *, caches: bool) -> Rates:
    """The highest rates that a request on these terms could meet."""
    percent = terms.percent * terms.unseen_percent * (REGIONAL if terms.maybe_regional else 100) // 10_000
    if terms.any_tier and not terms.price_covers_tier:
        if "priority" in pricing.service_tiers:
            pricing = pricing.service_tiers["priority"]
        else:
            percent = percent * _UNLISTED_TIER // 100
    rates = pricing.rates(input_tokens, long_cache=terms.long_cache)
    if percent == 100 and not terms.states_cost:
        return rates

    host_input, host_output = terms.host_limit
    input_rate = max(rates.input, host_input)
    if caches and terms.states_cost:  # A gateway bills writes to the cache, whether or not their price is listed.
        input_rate = max(input_rate, _scaled(max(pricing.first_tier().input, host_input), _CACHE_WRITE))
    output_rate = max(rates.output, host_output)
    return Rates(_scaled(input_rate, percent), _scaled(output_rate, percent), _scaled(rates.request, percent))


def _scaled(amount: int, percent: int) -> int:
    """That percentage of the amount, rounded up."""
    return amount if percent == 100 else -(-amount * percent // 100)


def _refuse_or_warn(problem: str, otherwise: str, remedy: str, budget_is_chosen: bool) -> None:
    if budget_is_chosen:
        raise UnpricedModelError(f"{problem}, so cost_budget or a Budget cannot be kept. {remedy}")
    if problem not in _warned:
        _warned.add(problem)
        warnings.warn(f"{problem}, so {otherwise}. {remedy}", stacklevel=3)
