"""Hours, days, weeks and months by the calendar of a time zone."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Literal, get_args

from surefoot.errors import UsageError

PeriodName = Literal["hour", "day", "week", "month"]


@dataclass(frozen=True, slots=True)
class Period:
    """`name` tells it from all others of its length. A day, a week or a month has the same name in every zone."""

    name: str
    ends: float | None


ALL_TIME = Period("", None)


def check_period(period: PeriodName | None) -> PeriodName | None:
    if period is not None and period not in get_args(PeriodName):
        raise UsageError(f"period must be 'hour', 'day', 'week', 'month' or None (all time), not {period!r:.80}.")
    return period


def check_zone(name: object) -> tzinfo:
    if name == "UTC":
        return UTC
    from zoneinfo import ZoneInfo

    try:
        return name if isinstance(name, ZoneInfo) else ZoneInfo(name)  # type: ignore[arg-type]
    except (LookupError, ValueError, TypeError, OSError):
        raise UsageError(
            f"timezone must be a name from the IANA database, such as 'Europe/Oslo', not {name!r:.80}. "
            "If this system has no such database, install the package tzdata."
        ) from None


def current_period(length: PeriodName | None, zone: tzinfo) -> Period:
    return period_at(time.time() // 60 * 60, length, zone)  # Periods start on whole minutes, so this can be cached.


def is_past(moment: float | None) -> bool:
    return moment is not None and moment <= time.time()


@lru_cache(maxsize=256)
def period_at(moment: float, length: PeriodName | None, zone: tzinfo) -> Period:
    if length is None:
        return ALL_TIME
    local = datetime.fromtimestamp(moment, zone)
    if length == "hour":
        # Named in UTC, because the clock shows the same hour twice when summer time ends.
        start = datetime.fromtimestamp(moment // 1 - local.minute * 60 - local.second, UTC)
        return Period(start.isoformat(), start.timestamp() + 3600)
    midnight = datetime(local.year, local.month, local.day, tzinfo=zone)
    if length == "day":
        return Period(f"{local:%Y-%m-%d}", (midnight + timedelta(days=1)).timestamp())
    if length == "week":
        year, week, _ = local.isocalendar()
        next_monday = midnight + timedelta(days=7 - local.weekday())
        return Period(f"{year}-W{week:02}", next_monday.timestamp())
    next_month = (midnight.replace(day=1) + timedelta(days=32)).replace(day=1)
    return Period(f"{local:%Y-%m}", next_month.timestamp())
