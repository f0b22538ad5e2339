"""What tokens cost, in whole picodollars (1e-12 USD), so that sums never drift."""

import importlib.util
import math
import os
import sys
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from surefoot.errors import UsageError
from surefoot.types import Json, Usage

_DAY = 86_400


@dataclass(frozen=True, slots=True)
class Price:
    """Dollars per million tokens. Cache reads and writes cost the same as other input unless given."""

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


class Tier(NamedTuple):
    """The rates of every token in a request that has more than `above` input tokens."""

    above: int
    input: int
    output: int
    cached: int
    write: int
    request: int
    image: int  # For the output tokens of a picture that the model draws.

    @property
    def long_write(self) -> int:
        """For a cache entry that is kept for an hour or more, at both Anthropic and OpenAI."""
        return max(self.write, 2 * self.input)


class Period(NamedTuple):
    """Tiers that hold from `start` (Unix time) on or, with an `end`, daily between those seconds of the UTC day."""

    start: float
    end: float | None
    tiers: list[Tier]

    def holds(self, now: float) -> bool:
        if self.end is None:
            return now >= self.start
        return (now - self.start) % _DAY < (self.end - self.start) % _DAY


class Pricing:
    """One model's rates. Of the periods that hold, the last counts."""

    def __init__(self, periods: list[Period], service_tiers: "dict[str, Pricing] | None" = None) -> None:
        self._periods = periods
        self.service_tiers = service_tiers or {}  # The rates of "priority", "flex" and the like.

    @classmethod
    def of(cls, price: Price) -> "Pricing":
        return cls([Period(0, None, [_tier(-1, price.input, price.output, price.cached_input, price.cache_write)])])

    def _tiers(self, now: float) -> list[Tier]:
        for period in self._periods[:0:-1]:
            if period.holds(now):
                return period.tiers
        return self._periods[0].tiers

    def first_tier(self) -> Tier:
        """Today's rates for a short request."""
        return self._tiers(time.time())[0]

    def cost(self, usage: Usage, *, long_cache: bool = False) -> int:
        """What one request with this usage costs now. `long_cache` counts if the reply says nothing of that."""
        for tier in reversed(self._tiers(time.time())):
            if usage.input_tokens > tier.above:
                break
        written, said = usage.cache_write_tokens, usage.billing
        if not (written or said.image_tokens or usage.cached_tokens > usage.input_tokens):
            fresh, cache = usage.input_tokens - usage.cached_tokens, usage.cached_tokens * tier.cached
            return fresh * tier.input + cache + usage.output_tokens * tier.output + tier.request
        long = written * long_cache if said.long_cache_tokens is None else min(written, said.long_cache_tokens)
        drawn = min(usage.output_tokens, said.image_tokens)
        fresh = max(0, usage.input_tokens - usage.cached_tokens - written)
        cache = usage.cached_tokens * tier.cached + (written - long) * tier.write + long * tier.long_write
        output = (usage.output_tokens - drawn) * tier.output + drawn * tier.image
        return fresh * tier.input + cache + output + tier.request

    def rates(self, input_bound: int, *, long_cache: bool = False) -> tuple[int, int, int]:
        """The dearest input, output and per-request rates that a request could meet, if it ends within the hour."""
        now, periods = time.time(), self._periods
        input = output = request = 0
        for tier in periods[0].tiers if len(periods) == 1 else self._tiers(now) + self._tiers(now + 3600):
            if input_bound > tier.above:
                input = max(input, tier.input, tier.cached, tier.long_write if long_cache else tier.write)
                output = max(output, tier.output, tier.image)
                request = max(request, tier.request)
        return input, output, request


class Listing(NamedTuple):
    """A model's entry in the price table."""

    pricing: Pricing | None
    window: int | None


def _tier(
    above: int, input: Any, output: Any, cached: Any, write: Any, per_thousand_requests: Any = None, image: Any = None
) -> Tier:
    def per_token(rate: Any, otherwise: Any = None) -> int:
        return round(Decimal(str((otherwise if rate is None else rate) or 0)) * 10**6)

    rates = per_token(input), per_token(output), per_token(cached, input), per_token(write, input)
    return Tier(above, *rates, round((per_thousand_requests or 0) * 10**9), per_token(image, output))


FREE = Pricing.of(Price(0, 0))
UNPRICED = Pricing.of(Price(15, 75))


def own_table() -> object:
    """The price table that the application has put in place of the packaged one, as `UpdatePrices` does, or None."""
    return getattr(sys.modules.get("genai_prices.data_snapshot"), "_custom_snapshot", None)


def look_up(provider: str, name: str) -> Listing:
    """A model's pricing and context window, by genai-prices.

    Loading that table takes longer than the rest of start-up, so each model's entry is kept in the cache folder.
    """
    if own_table():
        return _read(_extract(provider, name))
    path, stamp = _cache_file(provider, name)
    with suppress(OSError, ValueError, LookupError, TypeError):
        entry = orjson.loads(path.read_bytes())
        if entry["stamp"] == stamp:
            return _read(entry)
    entry = _extract(provider, name)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(orjson.dumps({"stamp": stamp, **entry}))  # A torn file is not JSON, so it is made again.
    return _read(entry)


def _cache_file(provider: str, name: str) -> tuple[Path, str]:
    """Where an entry is kept, and a stamp that changes with the table and with this code."""
    import platformdirs

    spec = importlib.util.find_spec("genai_prices")
    stamp = f"{provider}/{name}"
    try:
        for file in (Path((spec and spec.origin) or "").with_name("data.py"), __file__):
            status = os.stat(file)
            stamp += f" {status.st_size} {status.st_mtime_ns}"
    except (OSError, ValueError):  # A frozen application has no such files: never trust an entry.
        stamp += f" {time.time_ns()}"
    key = zlib.crc32(f"{sys.prefix} {provider}/{name}".encode())
    return platformdirs.user_cache_path("surefoot") / "prices" / f"{key:08x}.json", stamp


def _read(entry: Json) -> Listing:
    def periods(rows: list[Any]) -> list[Period]:
        return [Period(start, end, [Tier(*tier) for tier in tiers]) for start, end, tiers in rows]

    if not entry["periods"]:
        return Listing(None, entry["window"])
    service_tiers = {name: Pricing(periods(rows)) for name, rows in entry["service_tiers"].items()}
    return Listing(Pricing(periods(entry["periods"]), service_tiers), entry["window"])


def _extract(provider: str, name: str) -> Json:
    from genai_prices.data_snapshot import get_snapshot

    try:
        model = get_snapshot().find_provider_model(name, None, provider, None)[1]
    except LookupError:
        return {"periods": [], "window": None}
    dated = (
        [(p.constraint, p.prices) for p in model.prices] if isinstance(model.prices, list) else [(None, model.prices)]
    )
    periods = [(*_when(constraint), _tiers(prices)) for constraint, prices in dated]
    # An entry with no token rates is either free or not known, and only the name tells which.
    known = any(prices.input_mtok is not None for _, prices in dated) or name.endswith(":free")
    return {"periods": periods if known else [], "service_tiers": _service_tiers(model), "window": model.context_window}


def _service_tiers(model: Any) -> Json:
    """The periods of each service tier. The table gives a tier as dated changes to the standard prices."""
    variants = [variant for variant in model.price_variants or () if variant.when.keys() == {"service_tier"}]
    dated = [*variants, *(model.prices if isinstance(model.prices, list) else ())]
    starts = sorted({0, *(start for start, end in (_when(each.constraint) for each in dated) if end is None)})
    return {
        tier: [
            (start, None, _tiers(model.get_prices(datetime.fromtimestamp(start, UTC), {"service_tier": tier})))
            for start in starts
        ]
        for tier in {variant.when["service_tier"] for variant in variants} - {"default"}
    }


def _when(constraint: Any) -> tuple[float, float | None]:
    if constraint is None:
        return 0, None
    if hasattr(constraint, "start_date"):
        return datetime.combine(constraint.start_date, datetime.min.time(), UTC).timestamp(), None
    day = datetime.now(UTC).date()
    start, end = (datetime.combine(day, t, t.tzinfo or UTC) for t in (constraint.start_time, constraint.end_time))
    return start.timestamp() % _DAY, end.timestamp() % _DAY


def _tiers(prices: Any) -> list[list[int]]:
    rates = (prices.input_mtok, prices.output_mtok, prices.cache_read_mtok, prices.cache_write_mtok)
    others = (prices.requests_kcount, prices.output_image_mtok)
    starts = sorted({-1} | {tier.start for rate in rates for tier in getattr(rate, "tiers", ())})

    def at(rate: Any, start: int) -> Any:
        reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
        return reached[-1] if reached else getattr(rate, "base", rate)

    return [list(_tier(start, *(at(rate, start) for rate in (*rates, *others)))) for start in starts]
