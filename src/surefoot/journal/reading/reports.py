"""What runs have spent, for the command line and the viewer."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from functools import cached_property
from heapq import nlargest, nsmallest

from surefoot.journal.db.connection import Connection
from surefoot.journal.log.folding import Spend
from surefoot.journal.money import spending
from surefoot.journal.money.spending import BATCH, HIDDEN, QUARTER, Labels, RunSpending
from surefoot.journal.store import Journal
from surefoot.types import Json

DELETED = "(deleted runs)"  # In place of a label's value that only deleted runs had.
UNLABELLED = "(no label)"

_FIGURES = "calls, cost, input_tokens, output_tokens, estimates, cached_tokens"
_SUMS = ", ".join(f"COALESCE(SUM({column}), 0)" for column in _FIGURES.split(", "))
_OF_A_VALUE = "SELECT first_call, run_id FROM spending WHERE label = ? AND value = ? AND first_call >= ?"
# The runs that lack a label's value, plain and hashed. With the order and a limit, SQLite merges the three in one pass.
_WITHOUT_A_VALUE = f"""SELECT run_id FROM (
    SELECT first_call, run_id FROM spending WHERE label = '' AND value = '' AND first_call >= ?
    EXCEPT {_OF_A_VALUE} EXCEPT {_OF_A_VALUE} ORDER BY 1, 2 LIMIT {2**62})"""


@dataclass(slots=True)
class Sum:
    """Some model calls, and what they came to."""

    calls: int = 0
    spend: Spend = field(default_factory=Spend)
    cached_tokens: int = 0  # The part of the input that providers read from their caches.

    def add(self, other: "Sum", sign: int = 1) -> None:
        self.calls += sign * other.calls
        self.spend.add(other.spend, sign)
        self.cached_tokens += sign * other.cached_tokens

    @property
    def cached_share(self) -> float:
        """How much of the input came from a provider's cache, from 0 to 1."""
        return self.cached_tokens / self.spend.input_tokens if self.spend.input_tokens else 0.0

    def facts(self) -> Json:
        """Its figures, as `surefoot cost --json` prints them."""
        usage = self.spend.usage() | {"cached_tokens": self.cached_tokens}
        return {"calls": self.calls, **usage, "cost_is_exact": not self.spend.estimates}


Table = dict[str, Sum]


@dataclass(slots=True)
class Breakdown:
    """A total, divided in three ways. Days are this machine's, in order. Agents and models are dearest first."""

    total: Sum
    by_agent: Table
    by_model: Table
    by_day: Table


@dataclass(slots=True)
class Ranking:
    """The dearest values of a label. Only `total` has tokens."""

    total: Sum
    values: Table
    others: Sum  # With the values that only deleted runs had.
    unlabelled: Sum


async def total_spend(journal: Journal, labels: Labels, since: float = 0) -> Sum:
    """All model calls that started since then, in runs that have all of these labels."""
    return await journal.db.read(lambda db: _ModelCalls(db, journal.key, labels, since).total())


async def breakdown(journal: Journal, labels: Labels, since: float = 0) -> Breakdown:
    """The same calls as `total_spend`, by agent, by model and by day."""
    return await journal.db.read(lambda db: _ModelCalls(db, journal.key, labels, since).breakdown())


async def spend_by_label(journal: Journal, label: str, labels: Labels, since: float = 0) -> Table:
    """The same calls by the value of `label`, dearest first. It adds up to the total, with UNLABELLED and DELETED."""
    return await journal.db.read(lambda db: _ModelCalls(db, journal.key, labels, since).by_label(label))


async def rank_by_label(journal: Journal, label: str, labels: Labels, since: float, most: int) -> Ranking:
    """The head of `spend_by_label`, and several times quicker where the label has many values."""
    return await journal.db.read(lambda db: _ModelCalls(db, journal.key, labels, since).rank(label, most))


async def label_names(journal: Journal) -> list[str]:
    """The labels that runs with any spending have had."""

    def work(db: Connection) -> list[str]:
        names = [""]  # From one to the next, since DISTINCT would read every row.
        while name := db.execute("SELECT MIN(label) FROM spending WHERE label > ?", names[-1:]).fetchone()[0]:
            names.append(name)
        return names[1:]

    return await journal.db.read(work)


@dataclass(slots=True)
class _Unsummed:
    """A model call that a report has to take from its run's entries, because no row that it selects has it."""

    agent: str
    model: str
    at: float
    labels: Labels
    amount: Sum


class _ModelCalls:
    """The model calls that started since a moment in runs with some labels."""

    def __init__(self, db: Connection, secret: bytes, labels: Labels, since: float) -> None:
        self.db = db
        self.secret = secret
        self.labels = labels
        self.since = since
        self.unsummed = self._read_unsummed()

    def total(self) -> Sum:
        where, values = self._where(next(iter(self.labels), ""), self.since)
        total = _sum(self.db.execute(f"SELECT {_SUMS} FROM spending WHERE {where}", values).fetchone())
        for call in self.unsummed:
            total.add(call.amount)
        return total

    def breakdown(self) -> Breakdown:
        # A query for each day, since no SQL that both databases speak knows this machine's time zone.
        label = next(iter(self.labels), "")
        parts = [(call.agent, call.model, date.fromtimestamp(call.at), call.amount) for call in self.unsummed]
        for day in self._days():
            where, values = self._where(label, max(self.since, _start(day)), _start(day + timedelta(days=1)))
            rows = self.db.execute(
                f"SELECT agent, model, {_SUMS} FROM spending WHERE {where} GROUP BY agent, model", values
            )
            parts += [(agent, model, day, _sum(figures)) for agent, model, *figures in rows]
        total = Sum()
        agents = _table()
        models = _table()
        days = _table()
        for agent, model, day, amount in parts:
            for into in (total, agents[agent], models[model], days[day.isoformat()]):
                into.add(amount)
        return Breakdown(total, _dearest_first(agents), _dearest_first(models), dict(sorted(days.items())))

    def by_label(self, label: str) -> Table:
        where, values = self._where(label, self.since)
        rows = self.db.execute(f"SELECT value, {_SUMS} FROM spending WHERE {where} GROUP BY value", values)
        table = _table()
        table.update((value, _sum(rest)) for value, *rest in rows)
        for call in self.unsummed:
            if label in call.labels:
                table[call.labels[label]].add(call.amount)
        rest = self.total()
        for amount in table.values():
            rest.add(amount, -1)
        if hidden := [value for value in table if value.startswith(HIDDEN)]:
            known = {spending.hidden(self.secret, label, value): value for value in (*table, *self.labels.values())}
            for value in hidden:
                table[known.get(value, DELETED)].add(table.pop(value))
        table[UNLABELLED].add(rest)
        return _dearest_first(table)

    def rank(self, label: str, most: int) -> Ranking:
        where, given = self._where(label, self.since)
        sql = f"SELECT value, SUM(cost), SUM(calls) FROM spending WHERE {where} GROUP BY value"
        rows = self.db.execute(sql, given).fetchall()
        costs = Counter({value: int(cost) for value, cost, _ in rows})
        calls = Counter({value: int(count) for value, _, count in rows})
        for call in self.unsummed:
            if label in call.labels:
                costs[call.labels[label]] += call.amount.spend.cost
                calls[call.labels[label]] += 1
        named = {value for value in costs if not value.startswith(HIDDEN)}
        named.update([self.labels[label]] if label in self.labels else ())
        if deleted := costs.keys() - named:
            # Hashing is slow, so it is left to the values that their deleted runs could lift among the dearest.
            floor = min(nlargest(most, map(costs.__getitem__, named)), default=0) - max(map(costs.__getitem__, deleted))
            for value in [value for value in named if costs[value] >= floor]:
                hashed = spending.hidden(self.secret, label, value)
                costs[value] += costs.pop(hashed, 0)
                calls[value] += calls.pop(hashed, 0)
        dearest = nsmallest(most, filter(calls.__getitem__, named), key=lambda value: (-costs[value], value))
        values = {value: Sum(calls.pop(value), Spend(cost=costs.pop(value))) for value in dearest}
        total = self.total()
        others = Sum(calls.total(), Spend(cost=costs.total()))
        unlabelled = Sum(total.calls, Spend(cost=total.spend.cost))
        for amount in (*values.values(), others):
            unlabelled.add(amount, -1)
        return Ranking(total, values, others, unlabelled)

    def _where(self, label: str, start: float, end: float | None = None) -> tuple[str, list[object]]:
        """The condition for the rows of `spending` that are selected, and its values.

        Each sum has a row for every label of its run, and one for the label "". This takes only those for `label`.
        """
        during = ""
        times = []
        if start:
            during += " AND first_call >= ?"
            times.append(start)
        if end:
            during += " AND first_call < ?"
            times.append(end)
        conditions = [f"label = ?{during}"]
        values: list[object] = [label, *times]
        if not label:
            conditions.append("value = ''")
        for name, value in self.labels.items():
            either = (value, spending.hidden(self.secret, name, value))
            if name == label:
                conditions.append("value IN (?, ?)")
                values += either
            elif name in self._common_labels:
                conditions.append(f"run_id NOT IN ({_WITHOUT_A_VALUE})")
                values += (self.since, name, either[0], self.since, name, either[1], self.since)
            else:
                # The time comes first because the rows are in its order, which makes the set quicker to build.
                others = f"SELECT first_call, run_id FROM spending WHERE label = ? AND value IN (?, ?){during}"
                conditions.append(f"(first_call, run_id) IN ({others})")
                values += (name, *either, *times)
        return " AND ".join(conditions), values

    @cached_property
    def _common_labels(self) -> set[str]:
        """The labels of the filter that most runs have. SQLite finds the few without one in half the time."""
        if not isinstance(self.db, sqlite3.Connection):
            return set()
        count = f"SELECT COUNT(*) FROM ({_OF_A_VALUE})"
        (of_all,) = self.db.execute(count, ("", "", self.since)).fetchone()
        counts = {
            name: self.db.execute(count, (name, value, self.since)).fetchone()[0] for name, value in self.labels.items()
        }
        return {name for name, found in counts.items() if found > 0.75 * of_all}

    def _days(self) -> Iterator[date]:
        """The days on which any run, whatever its labels, made a call."""
        sql = "SELECT MIN(first_call) FROM spending WHERE label = '' AND value = '' AND first_call >= ?"
        after = self.since
        while (first := self.db.execute(sql, (after,)).fetchone()[0]) is not None:
            day = date.fromtimestamp(int(first))
            yield day
            after = _start(day + timedelta(days=1))

    def _read_unsummed(self) -> list[_Unsummed]:
        """The calls of the runs that have no rows, and those in a row that began before `since`."""
        without_rows = self.db.execute("SELECT id FROM runs WHERE summed != claimed")
        spanning = self.db.execute(
            "SELECT run_id FROM spending WHERE label = '' AND value = '' AND first_call >= ? AND first_call < ? "
            "AND last_call >= ?",
            (self.since - QUARTER, self.since, self.since),
        )
        has_rows = {run_id: False for (run_id,) in without_rows}
        has_rows |= {run_id: True for (run_id,) in spanning if not run_id.startswith(HIDDEN)}
        run_ids = list(has_rows)
        found: list[_Unsummed] = []
        for start in range(0, len(run_ids), BATCH):
            for run_id, run in spending.read_runs(self.db, run_ids[start : start + BATCH]).items():
                if self.labels.items() <= run.labels.items():
                    found += self._unsummed_of(run, has_rows[run_id])
        return found

    def _unsummed_of(self, run: RunSpending, has_rows: bool) -> Iterator[_Unsummed]:
        for group in run.groups():
            wanted = [call for call in group if call.at >= self.since]
            if has_rows and len(wanted) == len(group):
                continue
            for call in wanted:
                amount = Sum(1, Spend.total(call.charges.rows), call.cached_tokens)
                yield _Unsummed(call.agent, call.model, call.at, run.labels, amount)


def _sum(figures: Sequence[float]) -> Sum:
    calls, cost, input_tokens, output_tokens, estimates, cached_tokens = map(int, figures)
    return Sum(calls, Spend(0, cost, input_tokens, output_tokens, estimates), cached_tokens)


def _table() -> defaultdict[str, Sum]:
    return defaultdict(Sum)


def _start(day: date) -> float:
    return datetime.combine(day, time()).timestamp()


def _dearest_first(table: Table) -> Table:
    names = sorted(sorted(table), key=lambda name: -table[name].spend.cost)
    return {name: table[name] for name in names if table[name].calls}
