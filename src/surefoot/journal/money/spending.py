"""Keeping the table `spending`, which sums up the model calls in each run's entries so that reports need not read them.

A run is summed up when an execution ends, and `runs.summed` is then the time of that execution's claim. While the two
differ, the run's rows are out of date, and a report reads its entries instead. So a model call costs no extra write.
Each sum is stored once for each of the run's labels, and once with no label. The rows outlive their run.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import orjson

from surefoot.journal.db.connection import Connection, marks
from surefoot.journal.log.folding import Spend, usage_of
from surefoot.journal.money.counters import key_hash
from surefoot.types import Json

QUARTER = 900  # No row spans the turn of a quarter of an hour, so none spans a midnight in any time zone.
BATCH = 500
MARK = '"spend":['  # Every entry that says what was spent has this text.
HIDDEN = "\x01"  # Starts a hash that stands for a deleted run's id or label. Real ones are printable.

Labels = Mapping[str, str]

_INSERT = "INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"


@dataclass(slots=True)
class Call:
    """A model call with all its attempts. `at` is when the first one started."""

    agent: str
    model: str
    at: float
    attempts: int = 0
    cached_tokens: int = 0  # The part of its input that the provider read from its cache.
    spend: Spend = field(default_factory=Spend)
    reserved: Spend | None = None  # What its latest attempt counts at, until an entry says what that came to.


@dataclass(slots=True)
class RunSpending:
    """Like a Log, but of nothing except money, and several times quicker to build."""

    labels: dict[str, str] = field(default_factory=dict)
    _calls: dict[str, Call] = field(default_factory=dict)

    def add(self, entry: Json) -> None:
        if "spend" not in entry:  # The word was only in a tool's arguments.
            return
        started, spend = entry["type"] == "started", Spend(*entry["spend"])
        if (call := self._calls.get(entry["address"])) is None:
            if not started:
                return
            call = self._calls[entry["address"]] = Call(entry["agent"], entry["name"], entry["at"])
        call.spend.add(spend)
        if "usage" in (entry.get("result") or ()):
            call.cached_tokens += usage_of(entry["result"]).cached_tokens
        if started:
            call.attempts, call.model, call.reserved = call.attempts + 1, entry["name"], spend
        elif call.reserved:
            call.spend.add(call.reserved, -1)
            call.attempts, call.reserved = call.attempts - (entry["type"] == "withdrawn"), None

    def calls(self) -> list[Call]:
        return [call for call in self._calls.values() if call.attempts]


def sum_up(db: Connection, run_id: str) -> None:
    """Bring a run's rows up to date. If it is running, its owner will do so again. The caller has locked its row."""
    _replace_rows(db, [run_id])
    db.execute("UPDATE runs SET summed = claimed WHERE id = ? AND status != 'running'", (run_id,))


def insert(db: Connection, run_id: str, labels: Labels, entries: Iterable[str]) -> None:
    """Give a run its first rows, from all its entries that say what was spent. It reads nothing."""
    run = RunSpending(dict(labels))
    for data in entries:
        run.add(orjson.loads(data))
    db.executemany(_INSERT, list(_rows(run_id, run)))


def catch_up(db: Connection, run_ids: Sequence[str]) -> None:
    """Sum up those of these runs that are behind, since they are about to be deleted."""
    behind = f"id IN ({marks(run_ids)}) AND summed != claimed"
    if run_ids and db.execute(f"UPDATE runs SET epoch = epoch WHERE {behind}", run_ids).rowcount:  # That locks them.
        _replace_rows(db, [run_id for (run_id,) in db.execute(f"SELECT id FROM runs WHERE {behind}", run_ids)])


def detach(db: Connection, secret: bytes, run_ids: Sequence[str]) -> None:
    """Keep what deleted runs spent, without their ids or the values of their labels."""
    if not run_ids:
        return
    stand_ins = {run_id: HIDDEN + os.urandom(12).hex() for run_id in run_ids}
    named = db.execute(
        f"SELECT DISTINCT run_id, label, value FROM spending WHERE run_id IN ({marks(run_ids)})", run_ids
    )
    db.executemany(
        "UPDATE spending SET run_id = ?, value = ? WHERE run_id = ? AND label = ?",
        [(stand_ins[run], name and hidden(secret, name, value), run, name) for run, name, value in named.fetchall()],
    )


def hidden(secret: bytes, label: str, value: str) -> str:
    return HIDDEN + key_hash(secret, label, value)


def backfill(db: Connection) -> None:
    """Sum up again all the runs of a journal of an earlier format."""
    after = ""
    while batch := db.execute("SELECT id FROM runs WHERE id > ? ORDER BY id LIMIT ?", (after, BATCH)).fetchall():
        _replace_rows(db, [run_id for (run_id,) in batch])
        (after,) = batch[-1]
    db.execute("UPDATE runs SET summed = claimed")


def read_runs(db: Connection, run_ids: Sequence[str]) -> dict[str, RunSpending]:
    """The runs' labels, and their model calls from those of their entries that say what was spent."""
    among = f"run_id IN ({marks(run_ids)})"
    # An evaluation's trial has the labels of the run that it tries again, but its cost is not that tenant's.
    sql = f"SELECT run_id, name, value FROM labels JOIN runs ON id = run_id WHERE {among} AND trial IS NULL"
    labels = db.execute(sql, run_ids)
    sql = f"SELECT run_id, data FROM entries WHERE {among} AND data LIKE ? ORDER BY run_id, epoch, seq"
    entries = db.execute(sql, (*run_ids, f"%{MARK}%"))
    found = {run_id: RunSpending() for run_id in run_ids}
    for run_id, name, value in labels:
        found[run_id].labels[name] = value
    for run_id, data in entries:
        found[run_id].add(orjson.loads(data))
    return found


def _replace_rows(db: Connection, run_ids: Sequence[str]) -> None:
    db.execute(f"DELETE FROM spending WHERE run_id IN ({marks(run_ids)})", run_ids)
    db.executemany(_INSERT, [row for run_id, run in read_runs(db, run_ids).items() for row in _rows(run_id, run)])


def _rows(run_id: str, run: RunSpending) -> Iterator[tuple[object, ...]]:
    groups: dict[tuple[str, str, float], list[Call]] = {}
    for call in run.calls():
        groups.setdefault((call.agent, call.model, call.at // QUARTER), []).append(call)
    for part, ((agent, model, _), group) in enumerate(groups.items()):
        spend, times = Spend(), [call.at for call in group]
        for call in group:
            spend.add(call.spend)
        # The cost is a float, which is exact up to $9,000, because SQLite's sum of integers overflows at $9 million.
        figures = (len(group), float(spend.cost), spend.input_tokens, spend.output_tokens, spend.estimates)
        cached_tokens = sum(call.cached_tokens for call in group)
        for label, value in (("", ""), *run.labels.items()):
            yield (label, value, min(times), run_id, part, max(times), agent, model, *figures, cached_tokens)
