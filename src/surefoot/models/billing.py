"""The most that one attempt can cost, and what it came to. Money is in picodollars."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

from surefoot.errors import UnpricedModelError
from surefoot.journal.codec import PICO
from surefoot.models.client import Client
from surefoot.models.prices import UNPRICED, Pricing
from surefoot.models.request import Request
from surefoot.types import Usage

REGIONAL = 110  # Percent of the listed price, for a request that is kept within one region.
_DEARER_TIERS = ("priority", "fast", "ultrafast")
_UNLISTED_TIER = 200  # Percent, for one of those that the price table lacks.
_CACHE_WRITE = 125  # Percent of the price of other input.
_warned: set[str] = set()


class Bill(NamedTuple):
    charged: int  # What counts against the ceiling. It exceeds `cost` where the true price could.
    cost: int
    exact: bool


@dataclass(slots=True)
class Offer:
    """An attempt costs at most `fixed`, and `rate` for each output token. Its cap can be from `least` to `most`."""

    fixed: int
    rate: int
    least: int
    most: int
    _request: Request
    _pricing: Pricing
    _priced: bool

    def bill(self, usage: Usage, reserved: int) -> Bill:
        """What an attempt with this usage came to, going by what its reply says of its own price."""
        terms, said = self._request.terms, usage.billing
        if said.dollars is not None:
            cost = round(said.dollars * PICO)
            self._reserve_more_if_needed(usage, cost)
            return Bill(cost, cost, True)
        pricing, percent, exact = self._pricing, terms.percent, self._priced and not terms.states_cost
        if said.tier and not terms.price_covers_tier:
            if said.tier in pricing.service_tiers:
                pricing = pricing.service_tiers[said.tier]
            elif said.tier in _DEARER_TIERS:
                percent, exact = percent * _UNLISTED_TIER // 100, False
            elif said.tier == "flex":
                exact = False
        if said.regional and terms.maybe_regional:
            percent = percent * REGIONAL // 100
        if terms.own_price and (said.image_tokens or percent != 100):
            exact = False  # The user's own rates may or may not be meant for this.
        cost = _scaled(pricing.cost(usage, long_cache=terms.long_cache), percent)
        if usage.estimated:
            return Bill(reserved, min(cost, reserved), False)
        if pricing is not self._pricing or percent != terms.percent or said.long_cache_tokens:
            self._reserve_more_if_needed(usage, cost)
        if terms.states_cost:  # It should have, and did not: the host may have been a dearer one.
            return Bill(_scaled(cost, self._request.markup) + terms.fee, cost, False)
        return Bill(_scaled(cost, terms.unseen_percent), cost, exact and terms.unseen_percent == 100)

    def _reserve_more_if_needed(self, usage: Usage, cost: int) -> None:
        """A provider that bills more than was asked for is likely to do so again."""
        request = self._request
        if cost and not request.media_tokens and not usage.estimated:
            input_rate, output_rate, fee = _dearest(self._pricing, request, usage.input_tokens)
            expected = usage.input_tokens * input_rate + usage.output_tokens * output_rate + fee
            if 0 < expected < cost * 0.999:  # A stated cost is rounded.
                request.traits.markup = max(request.traits.markup, -(-100 * cost // expected))


def offer_for(client: Client, request: Request, input_bound: int, *, budget_is_chosen: bool) -> Offer:
    """What this request can cost. Raises UnpricedModelError if that is unknown and the user has set a budget."""
    known, terms = client.pricing(), request.terms
    if known is None:
        remedy = (
            f"Give it one: Model({client.id!r}, price=Price(input=..., output=...)), in dollars per million tokens."
        )
        rates = " and ".join(f"${rate * 10**6 / PICO:g}" for rate in UNPRICED.rates(1)[:2])
        _object(f"No price is known for {client.id}", f"it is counted at {rates}", remedy, budget_is_chosen)
    pricing = known or UNPRICED
    input_rate, output_rate, fee = _dearest(pricing, request, input_bound)
    if terms.unbounded and output_rate:
        _object(terms.unbounded[0], "the default budget may be passed", terms.unbounded[1], budget_is_chosen)
    markup, most = request.markup, request.settings.max_tokens or client.default_cap
    fixed = _scaled(fee + input_rate * input_bound, markup) + terms.fee
    return Offer(fixed, _scaled(output_rate, markup), min(most, request.min_cap), most, request, pricing, bool(known))


def _dearest(pricing: Pricing, request: Request, input_tokens: int) -> tuple[int, int, int]:
    """The highest input, output and per-request rates that this request could meet."""
    terms = request.terms
    percent = terms.percent * terms.unseen_percent * (REGIONAL if terms.maybe_regional else 100) // 10_000
    if terms.any_tier and not terms.price_covers_tier:
        if "priority" in pricing.service_tiers:
            pricing = pricing.service_tiers["priority"]
        else:
            percent = percent * _UNLISTED_TIER // 100
    input, output, fee = pricing.rates(input_tokens, long_cache=terms.long_cache)
    if request.caches and terms.states_cost:  # A gateway bills writes to the cache, whether or not they are listed.
        input = max(input, _scaled(pricing.first_tier().input, _CACHE_WRITE))
    if terms.host_limit == (0, 0) and percent == 100:
        return input, output, fee
    input, output = max(input, terms.host_limit[0]), max(output, terms.host_limit[1])
    return _scaled(input, percent), _scaled(output, percent), _scaled(fee, percent)


def _scaled(amount: int, percent: int) -> int:
    return -(-amount * percent // 100)


def _object(problem: str, otherwise: str, remedy: str, budget_is_chosen: bool) -> None:
    if budget_is_chosen:
        raise UnpricedModelError(f"{problem}, so cost_budget or a Budget cannot be kept. {remedy}")
    if problem not in _warned:
        _warned.add(problem)
        warnings.warn(f"{problem}, so {otherwise}. {remedy}", stacklevel=3)
