"""Looking a model up in genai-prices.

Loading that table takes longer than the rest of start-up, so each model's entry is kept as JSON in the cache folder.
"""

import importlib.util
import os
import sys
import time
import zlib
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from surefoot.models import prices, vendors
from surefoot.models.prices import DAY, FREE, Dollars, PricePeriod, Pricing, Tier
from surefoot.types import Json

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, ModelPrice

LARGEST_WINDOW = 2**21  # Tokens. It stands in for a context window that is not listed.


class Listing(NamedTuple):
    """A model's entry in the price table. Either part may be unknown."""

    pricing: Pricing | None
    window: int | None


def own_table() -> "DataSnapshot | None":
    """The price table that the application has put in place of the packaged one, as `UpdatePrices` does, or None."""
    get_snapshot = getattr(sys.modules.get("genai_prices.data_snapshot"), "get_snapshot", None)
    if get_snapshot is None:  # Nobody can have replaced it, so do not load it.
        return None
    table: DataSnapshot = get_snapshot()
    packaged = getattr(sys.modules.get("genai_prices.data"), "providers", None)
    return None if table.providers is packaged else table


def listing_of(vendor: vendors.Vendor, name: str, url: str) -> Listing:
    """What is known of a model at this address. One that Ollama runs on this machine is free."""
    if vendor.id == "ollama" and vendors.is_loopback(url) and not name.endswith(("-cloud", ":cloud")):
        return Listing(FREE, None)
    return look_up(vendor.prices, name.removeprefix("models/")) if vendor.prices else Listing(None, None)


def look_up(provider: str, name: str) -> Listing:
    """A model's pricing and context window. `provider` is the name that genai-prices has for it."""
    if own_table():
        return _listing(_entry(provider, name))
    path = _cache_file(provider, name)
    stamp = _stamp(provider, name)
    with suppress(OSError, ValueError, LookupError, TypeError):
        entry = orjson.loads(path.read_bytes())
        if entry["stamp"] == stamp:
            return _listing(entry)
    entry = _entry(provider, name)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(orjson.dumps({"stamp": stamp, **entry}))  # A torn file is not JSON, so it is made again.
    return _listing(entry)


def _cache_file(provider: str, name: str) -> Path:
    import platformdirs

    key = zlib.crc32(f"{sys.prefix} {provider}/{name}".encode())
    return platformdirs.user_cache_path("surefoot", appauthor=False) / "prices" / f"{key:08x}.json"


def _stamp(provider: str, name: str) -> str:
    """Text that changes with the model, with the table, and with the code that reads it."""
    spec = importlib.util.find_spec("genai_prices")
    stamp = f"{provider}/{name}"
    try:
        table_file = Path((spec and spec.origin) or "").with_name("data.py")
        for file in (table_file, prices.__file__, __file__):
            status = os.stat(file)
            stamp += f" {status.st_size} {status.st_mtime_ns}"
    except (OSError, ValueError):  # A frozen application has no such files, and so never trusts an entry.
        stamp += f" {time.time_ns()}"
    return stamp


def _listing(entry: Json) -> Listing:
    def periods(rows: list[Any]) -> list[PricePeriod]:
        return [PricePeriod(start, end, [Tier(*tier) for tier in tiers]) for start, end, tiers in rows]

    if not entry["periods"]:
        return Listing(None, entry["window"])
    service_tiers = {name: Pricing(periods(rows)) for name, rows in entry["service_tiers"].items()}
    return Listing(Pricing(periods(entry["periods"]), service_tiers), entry["window"])


def _entry(provider: str, name: str) -> Json:
    """What the table says of a model, as JSON data."""
    from genai_prices.data_snapshot import get_snapshot

    try:
        _, model = get_snapshot().find_provider_model(name, None, provider, None)
    except LookupError:
        return {"periods": [], "window": None}
    if isinstance(model.prices, list):
        dated = [(each.constraint, each.prices) for each in model.prices]
    else:
        dated = [(None, model.prices)]
    # An entry with no token rates is either free or not known, and only the name tells which.
    is_known = any(price.input_mtok is not None for _, price in dated) or name.endswith(":free")
    periods = [(*_when(constraint), _tiers(price)) for constraint, price in dated] if is_known else []
    return {"periods": periods, "service_tiers": _service_tiers(model), "window": model.context_window}


def _service_tiers(model: "ModelInfo") -> Json:
    """The periods of each service tier. The table gives a tier as dated changes to the standard prices."""
    variants = [variant for variant in model.price_variants or () if variant.when.keys() == {"service_tier"}]
    constraints = [variant.constraint for variant in variants]
    if isinstance(model.prices, list):
        constraints += [each.constraint for each in model.prices]
    starts = sorted({0, *(start for start, end in map(_when, constraints) if end is None)})

    def period(tier: str, start: float) -> tuple[float, None, list[list[int]]]:
        return start, None, _tiers(model.get_prices(datetime.fromtimestamp(start, UTC), {"service_tier": tier}))

    names = {str(variant.when["service_tier"]) for variant in variants} - {"default"}
    return {name: [period(name, start) for start in starts] for name in names}


def _when(constraint: Any) -> tuple[float, float | None]:
    """The start and end of a `PricePeriod`, from a date or from the hours of a day."""
    if constraint is None:
        return 0, None
    if hasattr(constraint, "start_date"):
        return datetime.combine(constraint.start_date, datetime.min.time(), UTC).timestamp(), None
    today = datetime.now(UTC).date()
    start = datetime.combine(today, constraint.start_time, constraint.start_time.tzinfo or UTC)
    end = datetime.combine(today, constraint.end_time, constraint.end_time.tzinfo or UTC)
    return start.timestamp() % DAY, end.timestamp() % DAY


def _tiers(price: "ModelPrice") -> list[list[int]]:
    """A `Tier` for each prompt length at which any rate changes."""
    rates = (price.input_mtok, price.output_mtok, price.cache_read_mtok, price.cache_write_mtok)
    others = (price.requests_kcount, price.output_image_mtok)
    starts = sorted({-1} | {tier.start for rate in rates for tier in getattr(rate, "tiers", ())})
    return [list(Tier.from_dollars(start, *(_rate_at(rate, start) for rate in (*rates, *others)))) for start in starts]


def _rate_at(rate: Any, prompt_length: int) -> Dollars:
    """A rate is a plain number, or has a base and tiers."""
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= prompt_length]
    dollars: Dollars = reached[-1] if reached else getattr(rate, "base", rate)
    return dollars
