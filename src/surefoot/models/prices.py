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

    def __init__(self, periods: list[Period]) -> None:
        self._periods = periods

    @classmethod
    def of(cls, price: Price) -> "Pricing":
        return cls([Period(0, None, [_tier(-1, price.input, price.output, price.cached_input, price.cache_write)])])

    def _tiers(self, now: float) -> list[Tier]:
        for period in self._periods[:0:-1]:
            if period.holds(now):
                return period.tiers
        return self._periods[0].tiers

    def cost(self, usage: Usage) -> int:
        """What one request with this usage costs now."""
        for tier in reversed(self._tiers(time.time())):
            if usage.input_tokens > tier.above:
                break
        fresh = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
        cache = usage.cached_tokens * tier.cached + usage.cache_write_tokens * tier.write
        return fresh * tier.input + cache + usage.output_tokens * tier.output + tier.request

    def rates(self, input_bound: int) -> tuple[int, int, int]:
        """The dearest input, output and per-request rates that a request could meet, if it ends within the hour."""
        now, periods = time.time(), self._periods
        input = output = request = 0
        for tier in periods[0].tiers if len(periods) == 1 else self._tiers(now) + self._tiers(now + 3600):
            if input_bound > tier.above:
                input = max(input, tier.input, tier.cached, tier.write)
                output = max(output, tier.output)
                request = max(request, tier.request)
        return input, output, request


def _tier(above: int, input: Any, output: Any, cached: Any, write: Any, per_thousand_requests: Any = None) -> Tier:
    per_million = (input, output, input if cached is None else cached, input if write is None else write)
    rates = (round(Decimal(str(rate or 0)) * 10**6) for rate in per_million)
    return Tier._make((above, *rates, round((per_thousand_requests or 0) * 10**9)))


FREE = Pricing.of(Price(0, 0))
UNPRICED = Pricing.of(Price(15, 75))


def look_up(provider: str, name: str) -> tuple[Pricing | None, int | None]:
    """A model's pricing and context window, by genai-prices.

    Loading that table takes longer than the rest of start-up, so each model's entry is kept in the cache folder.
    """
    if "genai_prices" in sys.modules and sys.modules["genai_prices"].data_snapshot._custom_snapshot:
        return _read(_extract(provider, name))  # The application keeps its own table up to date.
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


def _read(entry: Json) -> tuple[Pricing | None, int | None]:
    periods = [Period(start, end, [Tier(*tier) for tier in tiers]) for start, end, tiers in entry["periods"]]
    return Pricing(periods) if periods else None, entry["window"]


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
    return {"periods": periods if known else [], "window": model.context_window}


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
    starts = sorted({-1} | {tier.start for rate in rates for tier in getattr(rate, "tiers", ())})

    def at(rate: Any, start: int) -> Any:
        reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
        return reached[-1] if reached else getattr(rate, "base", rate)

    return [list(_tier(start, *(at(rate, start) for rate in (*rates, prices.requests_kcount)))) for start in starts]
