"""What can be said of a Budget or a Limit without a run."""

import math
import random
from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from surefoot import Agent, Budget, Limit, configure, tool
from surefoot.errors import UsageError
from surefoot.limits.periods import period_at


def refund(order: int, amount: Decimal) -> str:
    return "ok"


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: Budget(-1), "zero or more"),
        (lambda: Budget(math.nan), "zero or more"),
        (lambda: Budget("200"), "must be a number"),
        (lambda: Budget(True), "must be a number"),
        (lambda: Budget(1, period="year"), "'hour', 'day', 'week', 'month'"),
        (lambda: Budget(1, period=timedelta(days=1)), "'hour', 'day', 'week', 'month'"),
        (lambda: Budget(1, timezone="Oslo"), "Europe/Oslo"),
        (lambda: Budget(1, timezone="Europe"), "Europe/Oslo"),
        (lambda: Budget(1, timezone=None), "Europe/Oslo"),
        (lambda: Budget(1, per={"tenant": "acme"}), "a name or a list"),
        (lambda: Budget(1, per=["tenant", ""]), "Each name in per"),
        (lambda: Budget(1, name=""), "name"),
        (lambda: Budget(lambda: 1), "function of the labels"),
        (lambda: Limit(2.5), "give of="),
        (lambda: Limit(1, over="ask"), "'deny' or 'approve'"),
        (lambda: tool(refund, limits=[Limit(5, of="sum")]), "They are: order, amount"),
        (lambda: tool(refund, limits=[Budget(5)]), "list of Limit"),
        (lambda: tool(refund, limits=1), "list of Limit"),
        (lambda: Agent("a", budgets=[Limit(1)]), "list of Budget"),
        (lambda: Agent("a", budgets=200), "list of Budget"),
        (lambda: configure(budgets=[200]), "list of Budget"),
    ],
)
def test_a_mistake_is_named_where_it_is_made(make, advice):
    with pytest.raises(UsageError, match=advice):
        make()


async def test_used_needs_exactly_the_keys():
    budget, limit = Budget(1, per=["tenant", "team"]), Limit(1, per="order")
    with pytest.raises(UsageError, match=r"used\(team=..., tenant=...\)"):
        await budget.used(tenant="acme")
    with pytest.raises(UsageError, match="on no tool"):
        await limit.used(order=1)
    tool(refund, limits=[limit])
    with pytest.raises(UsageError, match=r"release\(order=...\)"):
        await limit.release()
    assert (await limit.used(order=1), await budget.used(tenant="acme", team="x")) == (0, 0)


@pytest.mark.parametrize(("length", "count"), [("hour", 72), ("day", 5), ("week", 54), ("month", 14)])
def test_periods_follow_each_other_with_no_gap_when_the_clocks_change(length, count):
    changes = {
        "America/New_York": ["03-08", "11-01"],
        "America/Havana": ["03-08", "11-01"],  # At midnight, which is skipped or comes twice.
        "America/Santiago": ["04-05", "09-06"],
        "Australia/Lord_Howe": ["04-05", "10-04"],  # By half an hour.
        "Asia/Kathmandu": ["12-31"],
    }
    chance = random.Random(18)
    for zone, day in ((ZoneInfo(name), day) for name, days in changes.items() for day in days):
        period, seen = period_at(datetime.fromisoformat(f"2026-{day}T00Z").timestamp() - 129_600, length, zone), set()
        for _ in range(count):
            following = period_at(ends := period.ends, length, zone)
            assert period_at(ends - 0.001, length, zone).name == period.name != following.name
            assert period_at(chance.uniform(ends, following.ends), length, zone).name == following.name
            seen.add((period := following).name)
        assert len(seen) == count
