"""The table `spending`, which sums up the model calls in each run's entries so that reports need not read them.

Each call is in exactly one place. A run is summed up when its owner lets go, and `runs.summed` is then the time of that
owner's claim. The next claim deletes its rows again. So a run whose `summed` is not its `claimed` has no rows, and
a report reads its entries instead. That way a model call costs no extra write.

Each sum is stored once for each of the run's labels, and once with no label. The rows outlive their run.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import orjson

from surefoot.journal.db.connection import Connection, Row, marks
from surefoot.journal.log.entries import EffectEntry
from surefoot.journal.log.folding import Charges, Spend, cached_tokens_of
from surefoot.journal.log.table import SEPARATOR
from surefoot.journal.money.counters import key_hash

QUARTER = 900  # No row spans the turn of a quarter of an hour, so none spans a midnight in any time zone.
BATCH = 500
_MARK = '"spend":['  # Every entry that says what was spent has this text.
HIDDEN = "\x01"  # Starts a hash that stands for a deleted run's id or label. Real ones are printable.

Labels = Mapping[str, str]

_INSERT = "INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"


@dataclass(slots=True)
class BilledCall:
    """A model call, with what all its attempts have cost."""

    agent: str
    model: str
    at: float  # When its first attempt started.
    charges: Charges
    attempts: int = 0
    cached_tokens: int = 0  # The part of its input that the provider read from its cache.


@dataclass(slots=True)
class RunSpending:
    """A run's labels and its model calls. Its Log has those too, but takes several times as long to build."""

    labels: dict[str, str] = field(default_factory=dict)
    _calls: dict[str, BilledCall] = field(default_factory=dict)

    def add(self, entry: EffectEntry) -> None:
        """Take in an entry that has a `spend`."""
        call = self._calls.get(entry["address"])
        step = entry["type"]
        if step == "started":
            if call is None:
                call = BilledCall(entry["agent"], entry["name"], entry["at"], Charges())
                self._calls[entry["address"]] = call
            call.attempts += 1
            call.model = entry["name"]
        elif call is None:
            return
        elif step == "withdrawn" and call.charges.is_reserved:
            call.attempts -= 1
        elif (result := entry.get("result")) and "usage" in result:
            call.cached_tokens += cached_tokens_of(result)
        call.charges.add(entry)

    @property
    def dollars(self) -> float:
        """What all its calls have cost."""
        return Spend.total(row for call in self._calls.values() for row in call.charges.rows).dollars

    def groups(self) -> list[list[BilledCall]]:
        """Its calls as they share rows: by agent, model and quarter of an hour."""
        groups: dict[tuple[str, str, float], list[BilledCall]] = {}
        for call in self._calls.values():
            if call.attempts:
                groups.setdefault((call.agent, call.model, call.at // QUARTER), []).append(call)
        return list(groups.values())


def forget(db: Connection, run_id: str) -> None:
    """Delete the rows of a run that has just been claimed."""
    db.execute("DELETE FROM spending WHERE run_id = ?", (run_id,))


def sum_up(db: Connection, run_id: str) -> None:
    """Give a run its rows, unless it is running, in which case its owner will. The caller has locked the run's row."""
    if db.execute("UPDATE runs SET summed = claimed WHERE id = ? AND status != 'running'", (run_id,)).rowcount:
        _replace_rows(db, [run_id])


def insert(db: Connection, run_id: str, labels: Labels, entries: Iterable[EffectEntry]) -> None:
    """Give a run its first rows, from all its entries that say what was spent. It reads nothing."""
    run = RunSpending(dict(labels))
    for entry in entries:
        run.add(entry)
    db.executemany(_INSERT, list(_rows(run_id, run)))


def catch_up(db: Connection, runs: Mapping[str, int]) -> None:
    """Sum up those of these runs that have no rows, since they are about to be deleted. Each has its epoch.

    One that has been claimed since is not deleted, and so is left alone.
    """
    sql = "UPDATE runs SET summed = claimed WHERE id = ? AND epoch = ? AND summed != claimed"
    updates = {run_id: db.execute(sql, (run_id, epoch)) for run_id, epoch in runs.items()}
    if behind := [run_id for run_id, update in updates.items() if update.rowcount]:
        _replace_rows(db, behind)


def detach(db: Connection, secret: bytes, run_ids: Sequence[str]) -> None:
    """Keep what deleted runs spent, without their ids or the values of their labels."""
    if not run_ids:
        return
    stand_ins = {run_id: HIDDEN + os.urandom(12).hex() for run_id in run_ids}
    named = db.execute(
        f"SELECT DISTINCT run_id, label, value FROM spending WHERE run_id IN ({marks(run_ids)})", run_ids
    )
    changes = []
    for run_id, label, value in named.fetchall():
        hashed = hidden(secret, label, value) if label else ""
        changes.append((stand_ins[run_id], hashed, run_id, label))
    db.executemany("UPDATE spending SET run_id = ?, value = ? WHERE run_id = ? AND label = ?", changes)


def hidden(secret: bytes, label: str, value: str) -> str:
    """What stands for a label's value in the rows of a deleted run."""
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
    entries = db.execute(sql, (*run_ids, f"%{_MARK}%"))
    found = {run_id: RunSpending() for run_id in run_ids}
    for run_id, name, value in labels:
        found[run_id].labels[name] = value
    for run_id, data in entries:
        for line in data.split(SEPARATOR):
            if _MARK in line and "spend" in (entry := orjson.loads(line)):  # A tool's arguments may have the word too.
                found[run_id].add(entry)
    return found


def _replace_rows(db: Connection, run_ids: Sequence[str]) -> None:
    db.execute(f"DELETE FROM spending WHERE run_id IN ({marks(run_ids)})", run_ids)
    db.executemany(_INSERT, [row for run_id, run in read_runs(db, run_ids).items() for row in _rows(run_id, run)])


def _rows(run_id: str, run: RunSpending) -> Iterator[Row]:
    for part, group in enumerate(run.groups()):
        spend = Spend.total([row for call in group for row in call.charges.rows])
        times = [call.at for call in group]
        # The cost is a float, which is exact up to $9,000, because SQLite's sum of integers overflows at $9 million.
        figures = (len(group), float(spend.cost), spend.input_tokens, spend.output_tokens, spend.estimates)
        cached_tokens = sum(call.cached_tokens for call in group)
        shared = (min(times), run_id, part, max(times), group[0].agent, group[0].model, *figures, cached_tokens)
        for label, value in (("", ""), *run.labels.items()):
            yield (label, value, *shared)
