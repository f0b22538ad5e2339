"""The data of the spending page: what model calls cost, and how much of each budget and limit is used."""

from datetime import date, datetime, time, timedelta
from typing import NotRequired, TypedDict

from pydantic import BaseModel, Field

from surefoot.callers import Caller
from surefoot.config import check_id
from surefoot.journal import open_journal
from surefoot.journal.money.counters import Kind
from surefoot.journal.reading import reports
from surefoot.journal.reading.counter_reports import CounterRow, current_counters
from surefoot.viewer.listing import choices_for

MOST_BARS = 10
MOST_VALUES = 25  # Of a label.
MOST_COUNTERS = 10  # Of each budget and limit.


class SpendingQuery(BaseModel):
    """The period and the filters of the spending page."""

    days: int = Field(30, ge=1, le=366)
    by: str | None = None  # The label to sum by.
    labels: dict[str, str] = {}


class Bar(TypedDict):
    """What one day, agent, model or value of a label has cost."""

    name: str
    cost: float
    calls: int
    is_real: bool  # False for a name that stands for the rest, and so is nothing to filter by.


class Gauge(TypedDict):
    """One count of a Budget or a Limit: a CounterRow, with numbers that a browser can read."""

    kind: Kind
    name: str
    rule: str
    keys: dict[str, str]
    used: float
    most: float | None
    resets: float | None
    siblings: int


class LimitsPage(TypedDict):
    """The fullest counts of each Budget and Limit."""

    gauges: list[Gauge]
    label_names: list[str]
    key_names: list[str]  # What the budgets and limits are counted by, which includes tools' arguments.


class SpendingPage(TypedDict):
    """The totals of a period, and how they divide."""

    cost: float
    calls: int
    tokens: int
    cached_share: float  # Of the input, from 0 to 1.
    exact: bool
    label_names: list[str]
    values: NotRequired[list[Bar]]  # Of the label that was asked for, in place of the next three.
    days: NotRequired[list[Bar]]
    agents: NotRequired[list[Bar]]
    models: NotRequired[list[Bar]]
    with_runs: NotRequired[list[str]]  # The agents that have runs of their own, unlike a sub-agent.


async def limits_page(caller: Caller, given: SpendingQuery) -> LimitsPage:
    """A caller with labels sees only the counts that are kept by all of those labels."""
    journal = await open_journal()
    rows = await current_counters(journal, caller.narrowed(given.labels), MOST_COUNTERS)
    key_names = sorted({name for row in rows for name in row.keys} - caller.labels.keys())
    return {"gauges": [*map(_gauge, rows)], "label_names": await _label_names(caller), "key_names": key_names}


async def spending_page(caller: Caller, given: SpendingQuery) -> SpendingPage:
    """What the caller's runs have cost, by day, agent and model, or else by the label `given.by`."""
    journal = await open_journal()
    labels = caller.narrowed(given.labels)
    days = [date.today() - timedelta(days=back) for back in reversed(range(given.days))]
    since = datetime.combine(days[0], time()).timestamp()
    names = await _label_names(caller)
    if given.by:
        ranking = await reports.rank_by_label(journal, check_id(given.by, "by"), labels, since, MOST_VALUES)
        rest = [("(all others)", ranking.others), (reports.UNLABELLED, ranking.unlabelled)]
        values = [_bar(*row) for row in ranking.values.items()]
        values += [_bar(name, amount, is_real=False) for name, amount in rest if amount.calls]
        return {**_totals(ranking.total, names), "values": values}
    spent = await reports.breakdown(journal, labels, since)
    return {
        **_totals(spent.total, names),
        "days": [_bar(day, spent.by_day.get(day, reports.Sum())) for day in map(date.isoformat, days)],
        "agents": _dearest(spent.by_agent),
        "models": _dearest(spent.by_model),
        "with_runs": (await choices_for(caller))["agents"],
    }


async def _label_names(caller: Caller) -> list[str]:
    if caller.labels:
        return (await choices_for(caller))["label_names"]
    return await reports.label_names(await open_journal())  # These include the labels of deleted runs.


def _totals(total: reports.Sum, label_names: list[str]) -> SpendingPage:
    spend = total.spend
    return {
        "cost": spend.dollars,
        "calls": total.calls,
        "tokens": spend.total_tokens,
        "cached_share": total.cached_share,
        "exact": not spend.estimates,
        "label_names": label_names,
    }


def _bar(name: str, amount: reports.Sum, *, is_real: bool = True) -> Bar:
    return {"name": name, "cost": amount.spend.dollars, "calls": amount.calls, "is_real": is_real}


def _dearest(table: reports.Table) -> list[Bar]:
    """A bar for each of the dearest, and one for all the rest."""
    rows = list(table.items())
    rest = reports.Sum()
    if len(rows) <= MOST_BARS + 1:
        return [_bar(*row) for row in rows]
    for _, amount in rows[MOST_BARS:]:
        rest.add(amount)
    others = _bar(f"({len(rows) - MOST_BARS:,} others)", rest, is_real=False)
    return [*(_bar(*row) for row in rows[:MOST_BARS]), others]


def _gauge(row: CounterRow) -> Gauge:
    return {
        "kind": row.kind,
        "name": row.name,
        "rule": row.rule,
        "keys": row.keys,
        "used": float(row.used),
        "most": float(row.most) if row.most.is_finite() else None,
        "resets": row.resets_at,
        "siblings": row.siblings,
    }
