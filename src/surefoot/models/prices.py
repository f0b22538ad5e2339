"""What tokens cost, in whole picodollars (1e-12 USD), so that sums never drift."""

import math
import time
from dataclasses import dataclass, fields
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import NamedTuple

from surefoot.errors import UsageError
from surefoot.types import Usage

DAY = 86_400
Dollars = float | Decimal | None


@dataclass(frozen=True, slots=True)
class Price:
    """A model's price, in dollars per million tokens.

    `cached_input` is for tokens that are read from the provider's cache, and `cache_write` for those written to it.
    Each is the same as `input` unless given. Raises UsageError for a rate that is not a number from zero up.
    """

    input: float
    output: float
    cached_input: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is None and field.default is None:
                continue
            if isinstance(value, bool) or not isinstance(value, Real | Decimal) or not 0 <= float(value) < math.inf:
                raise UsageError(f"Price.{field.name} must be dollars per million tokens, zero or more, not {value!r}.")


class Rates(NamedTuple):
    """Picodollars for each input token, for each output token, and for the request itself."""

    input: int
    output: int
    request: int


class Tier(NamedTuple):
    """The rates of every token in a request that has more than `above` input tokens. Long prompts may cost more."""

    above: int
    input: int
    output: int
    cached: int
    write: int
    request: int
    image: int  # For the output tokens of a picture that the model draws.

    @classmethod
    def from_dollars(
        cls,
        above: int,
        input: Dollars,
        output: Dollars,
        cached: Dollars,
        write: Dollars,
        per_thousand_requests: Dollars = None,
        image: Dollars = None,
    ) -> "Tier":
        """From dollars per million tokens. A rate that is not given is that of other input or output."""

        def per_token(rate: Dollars, otherwise: Dollars = None) -> int:
            dollars = otherwise if rate is None else rate
            return round(Decimal(str(dollars or 0)) * 10**6)

        return cls(
            above,
            input=per_token(input),
            output=per_token(output),
            cached=per_token(cached, input),
            write=per_token(write, input),
            request=round((per_thousand_requests or 0) * 10**9),
            image=per_token(image, output),
        )

    @property
    def long_write(self) -> int:
        """The rate for a cache entry that is kept for an hour or more, at both Anthropic and OpenAI."""
        return max(self.write, 2 * self.input)


class PricePeriod(NamedTuple):
    """Tiers that hold from `start` (Unix time) on. With an `end`, they hold daily between those seconds of the day."""

    start: float
    end: float | None
    tiers: list[Tier]

    def holds(self, now: float) -> bool:
        if self.end is None:
            return now >= self.start
        return (now - self.start) % DAY < (self.end - self.start) % DAY


class Pricing:
    """One model's rates. They may change with the date or the hour: of the periods that hold, the last counts."""

    def __init__(self, periods: list[PricePeriod], service_tiers: "dict[str, Pricing] | None" = None) -> None:
        self._periods = periods
        self.service_tiers = service_tiers or {}  # The rates of "priority", "flex" and the like.

    @classmethod
    def of(cls, price: Price) -> "Pricing":
        tier = Tier.from_dollars(-1, price.input, price.output, price.cached_input, price.cache_write)
        return cls([PricePeriod(0, None, [tier])])

    def _tiers(self, seconds_ahead: int = 0) -> list[Tier]:
        """The tiers that hold now, or that much later."""
        if len(self._periods) > 1:
            then = time.time() + seconds_ahead
            for period in reversed(self._periods):
                if period.holds(then):
                    return period.tiers
        return self._periods[0].tiers

    def first_tier(self) -> Tier:
        """Today's rates for a short request."""
        return self._tiers()[0]

    def cost(self, usage: Usage, *, long_cache: bool = False) -> int:
        """What one request with this usage costs now.

        `long_cache` says that long-lived cache entries were asked for. It counts only if the reply does not say.
        """
        for tier in reversed(self._tiers()):
            if usage.input_tokens > tier.above:
                break
        cost = tier.request + usage.cached_tokens * tier.cached + usage.output_tokens * tier.output
        written = usage.cache_write_tokens
        uncached = usage.input_tokens - usage.cached_tokens - written
        if uncached > 0:
            cost += uncached * tier.input
        if written:
            long_written = usage.billing.long_cache_tokens
            if long_written is None:
                long_written = written if long_cache else 0
            long_written = min(long_written, written)
            cost += (written - long_written) * tier.write + long_written * tier.long_write
        if usage.billing.image_tokens:
            cost += min(usage.output_tokens, usage.billing.image_tokens) * (tier.image - tier.output)
        return cost

    def rates(self, input_bound: int, *, long_cache: bool = False) -> Rates:
        """The dearest rates that a request of at most this many input tokens could meet, if it ends within the hour."""
        tiers = self._tiers() + self._tiers(3600) if len(self._periods) > 1 else self._periods[0].tiers
        reached: tuple[Tier, ...] = ()
        for tier in tiers:
            if input_bound > tier.above:
                reached += (tier,)
        return _dearest_of(reached, long_cache)


@lru_cache(256)
def _dearest_of(tiers: tuple[Tier, ...], long_cache: bool) -> Rates:
    input = output = request = 0
    for tier in tiers:
        input = max(input, tier.input, tier.cached, tier.long_write if long_cache else tier.write)
        output = max(output, tier.output, tier.image)
        request = max(request, tier.request)
    return Rates(input, output, request)


FREE = Pricing.of(Price(0, 0))
UNPRICED = Pricing.of(Price(15, 75))  # What a model with no known price is counted at.
