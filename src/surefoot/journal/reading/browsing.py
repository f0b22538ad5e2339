"""The queries behind the viewer's pages and the chat page's inbox. Each stays quick with 100,000 runs."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import NamedTuple

from surefoot.config import RANDOM_ID
from surefoot.journal import pending
from surefoot.journal.controls.policy import Policy, SignOff
from surefoot.journal.db.connection import Connection, marks
from surefoot.journal.money import spending
from surefoot.journal.pending import PendingItem
from surefoot.journal.reading.selection import Where
from surefoot.journal.search import folded
from surefoot.journal.store import RUN_COLUMNS, Journal, RunRow
from surefoot.types import PendingKind

COMMON = 5000  # With more runs than this, a label's value counts as common.
MOST_AGENTS = 500
MOST_LABEL_NAMES = 16
_SERVED_ID = 32  # The length of the id that the server gives a run.
_SAMPLE = 1000  # How many of a tenant's latest runs are read to find its agents and label names.

_WITH_LABEL = "FROM labels WHERE name = ? AND value = ?"
# One look into the index for each value, where DISTINCT would read every row.
_DISTINCT = """WITH RECURSIVE found (next) AS (
    SELECT MIN({column}) FROM {table}
    UNION ALL SELECT (SELECT MIN({column}) FROM {table} WHERE {column} > next) FROM found WHERE next IS NOT NULL
) SELECT next FROM found WHERE next IS NOT NULL LIMIT {most}"""


def matching(db: Connection, labels: Mapping[str, str], search: str = "") -> Where:
    """The runs that have these labels and that the search finds, as a condition that is quick to get a page of."""
    where = Where()
    for name, value in labels.items():
        # Gathering all the runs of a common label would take far longer than finding a page of them in order.
        if db.execute(f"SELECT 1 {_WITH_LABEL} LIMIT 1 OFFSET {COMMON}", (name, value)).fetchone():
            where.add(f"EXISTS (SELECT 1 {_WITH_LABEL} AND labels.run_id = runs.id)", name, value)
        else:
            where.labelled({name: value})
    if search.strip():
        _add_search(db, where, search.strip())
    return where


def with_a_problem(where: Where) -> Where:
    """Narrow a condition to the runs that cannot be resumed as they are."""
    return where.add("problem IS NOT NULL")


def _add_search(db: Connection, where: Where, search: str) -> None:
    """Each word has to be somewhere in the task, or the whole search in the id."""
    like = "LIKE" if isinstance(db, sqlite3.Connection) else "ILIKE"  # Either ignores the case of ASCII letters.
    matches = f"{like} ? ESCAPE '!'"
    words = [f"%{_escaped(folded(word))}%" for word in set(search.split())]
    in_task = " AND ".join([f"COALESCE(search_text, task) {matches}"] * len(words))
    # The middle of a random id would match an order's number by chance, so only its start counts.
    in_id = f"id {matches} AND (length(id) NOT IN ({RANDOM_ID}, {_SERVED_ID}) OR id {matches})"
    where.add(f"({in_task} OR {in_id})", *words, f"%{_escaped(search)}%", f"{_escaped(search)}%")


def _escaped(text: str) -> str:
    return text.replace("!", "!!").replace("%", "!%").replace("_", "!_")


def agents_and_label_names(db: Connection, labels: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """Those of all runs. Given labels, those of the latest runs that have them."""
    if not labels:
        agents = db.execute(_DISTINCT.format(column="agent", table="runs", most=MOST_AGENTS))
        names = db.execute(_DISTINCT.format(column="name", table="labels", most=MOST_LABEL_NAMES))
        return [agent for (agent,) in agents], [name for (name,) in names]
    rows = _rows(db, matching(db, labels), f"ORDER BY started DESC LIMIT {_SAMPLE}")
    label_names = sorted({name for row in rows for name in row.labels})
    return sorted({row.agent for row in rows}), label_names[:MOST_LABEL_NAMES]


class Undecided(NamedTuple):
    """An item that waits for a person."""

    asked: float
    run_id: str
    id: str
    kind: PendingKind
    policy: Policy | None = None
    signatures: Sequence[SignOff] = ()  # The approvals that it has so far.


def waiting_for_people(journal: Journal, db: Connection, runs: Where) -> list[Undecided]:
    """The open approvals, unknown outcomes and questions of these runs, the oldest first.

    Timers, signals and held calls need nobody.
    """
    sql = (
        # Decoding an item is the slow part, so one is fetched only if it may have something more to tell.
        "SELECT asked, run_id, id, kind, CASE WHEN kind = 'input' OR item LIKE ? THEN item END, tally FROM pending "
        f"WHERE {pending.UNDECIDED} AND kind != 'held' "
        f"AND EXISTS (SELECT 1 FROM runs WHERE runs.id = pending.run_id AND {' AND '.join(runs.parts)})"
    )
    found = []
    may_be_in_doubt = {row.id for row in _crashed(db, runs)}
    for asked, run_id, item_id, kind, data, tally in db.execute(sql, ('%"policy":%', time.time(), *runs.values)):
        if kind == "unknown_outcome":
            may_be_in_doubt.add(run_id)
        elif data is None:
            found.append(Undecided(asked, run_id, item_id, kind))
        else:
            item = pending.item_of(item_id, kind, asked, None, 0, None, data, tally)
            if kind == "approval" or item.prompt:
                found.append(Undecided(asked, run_id, item_id, kind, item.policy, item.tally.signatures))
    # Only a run's entries say whether a side effect is in doubt: a crash stores no item, and a result may come late.
    for run_id in may_be_in_doubt:
        stored = journal.read_run(db, run_id, outline=True)
        doubts = [item for item in stored.open_items() if item.kind == "unknown_outcome"] if stored else []
        found += [Undecided(item.asked_at, run_id, item.id, item.kind) for item in doubts]
    return sorted(found)


def undecided_items(db: Connection, run_ids: Sequence[str]) -> dict[str, list[PendingItem]]:
    """The stored items that each of these runs waits for."""
    items = defaultdict(list)
    if run_ids:
        sql = (
            f"SELECT run_id, {pending.COLUMNS} FROM pending WHERE run_id IN ({marks(run_ids)}) AND {pending.UNDECIDED}"
        )
        for run_id, *columns in db.execute(sql, (*run_ids, time.time())):
            items[run_id].append(pending.item_of(*columns))
    return items


def _crashed(db: Connection, runs: Where) -> list[RunRow]:
    """Those of these runs whose process has died."""
    rows = _rows(db, deepcopy(runs).with_status("running", "crashed"))
    return [row for row in rows if row.state() == "crashed"]


def renew_costs(db: Connection, rows: Sequence[RunRow]) -> None:
    """Give these rows the cost that their runs' entries show.

    An owner stores the cost in the row only every few seconds, so it may be behind if the owner has not ended the run.
    """
    for start in range(0, len(rows), spending.BATCH):
        batch = rows[start : start + spending.BATCH]
        spent = spending.read_runs(db, [row.id for row in batch])
        for row in batch:
            row.cost = spent[row.id].dollars


def count_writes(db: Connection, run_id: str) -> int:
    """How often a run has added to its entries."""
    count: int = db.execute("SELECT COUNT(*) FROM entries WHERE run_id = ?", (run_id,)).fetchone()[0]
    return count


def _rows(db: Connection, runs: Where, order: str = "") -> list[RunRow]:
    rows = db.execute(f"SELECT {RUN_COLUMNS} FROM runs WHERE {' AND '.join(runs.parts)} {order}", runs.values)
    return [RunRow(*columns) for columns in rows]
