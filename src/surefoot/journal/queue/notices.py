"""The outbox: what a worker's `notify` has yet to be told.

A notice is written in the commit that it tells of. For a pending item that is the item's own row, which starts as not
`announced` and is moved to `notices` by whichever worker notifies. So a pause costs no more where nobody does.
"""

import time
from collections.abc import Iterable
from typing import Literal, NamedTuple

from surefoot.journal.db.connection import Connection

NoticeKind = Literal["pending", "failed", "set_aside"]

_INSERT = "INSERT INTO notices (run_id, kind, subject, due, tries) VALUES (?, ?, ?, ?, 0)"
_ADD_ONCE = f"{_INSERT} ON CONFLICT DO NOTHING"
_ADD_AGAIN = f"{_INSERT} ON CONFLICT (run_id, kind, subject) DO UPDATE SET due = excluded.due, tries = 0"
_UNANNOUNCED = "FROM pending WHERE announced = 0 AND decision IS NULL AND void = 0"
_THIS_TRY = "run_id = ? AND kind = ? AND subject = ? AND tries = ?"
_MOVED_AT_ONCE = 500


class StoredNotice(NamedTuple):
    """A row of the outbox."""

    run_id: str
    kind: NoticeKind
    subject: str  # A pending item's id. Otherwise what tells one failure of the run from the next.
    tries: int


def add(db: Connection, run_id: str, kind: NoticeKind, subject: str) -> None:
    """Put a notice in the outbox, unless it has been there before."""
    db.execute(_ADD_ONCE, (run_id, kind, subject, time.time()))


def has_work(db: Connection) -> bool:
    """Whether `take` would find anything to do."""
    # With MIN the indexes are used, whatever a planner guesses about how many rows match.
    sql = f"SELECT (SELECT MIN(asked) {_UNANNOUNCED}), (SELECT MIN(due) FROM notices WHERE due IS NOT NULL)"
    first_asked, first_due = db.execute(sql).fetchone()
    return first_asked is not None or (first_due is not None and first_due <= time.time())


def take(db: Connection, limit: int, until: float) -> list[StoredNotice]:
    """Up to `limit` notices that are due. Unless they are marked as sent, they come up again at `until`."""
    now = time.time()
    items = sorted(db.execute(f"SELECT run_id, id, asked {_UNANNOUNCED} ORDER BY asked LIMIT {_MOVED_AT_ONCE}"))
    db.executemany("UPDATE pending SET announced = 1 WHERE run_id = ? AND id = ?", [item[:2] for item in items])
    db.executemany(_ADD_AGAIN, [(run_id, "pending", item_id, min(asked, now)) for run_id, item_id, asked in items])
    sql = f"SELECT run_id, kind, subject, tries FROM notices WHERE due <= ? ORDER BY due LIMIT {limit:d}"
    due = [StoredNotice(*row) for row in sorted(db.execute(sql, (now,)))]
    sql = f"UPDATE notices SET due = ?, tries = tries + 1 WHERE {_THIS_TRY}"
    updates = [db.execute(sql, (until, *notice)) for notice in due]
    won = (notice for notice, update in zip(due, updates, strict=True) if update.rowcount)
    return [notice._replace(tries=notice.tries + 1) for notice in won]


def postpone(db: Connection, notices: Iterable[StoredNotice], until: float) -> None:
    """Have notices that were taken come up again at another time."""
    db.executemany(f"UPDATE notices SET due = ? WHERE {_THIS_TRY} AND due IS NOT NULL", [(until, *n) for n in notices])


def mark_sent(db: Connection, notice: StoredNotice) -> None:
    """Its row stays until its run is deleted, so that `add` knows it."""
    db.execute(f"UPDATE notices SET due = NULL WHERE {_THIS_TRY}", notice)


def unattended_runs(db: Connection) -> list[str]:
    """The runs that are stored as running or crashed, and that no worker would take up if their process died."""
    sql = (
        "SELECT id FROM runs WHERE status IN ('running', 'crashed') AND trial IS NULL "
        "AND NOT EXISTS (SELECT 1 FROM queue WHERE queue.run_id = runs.id)"
    )
    return [run_id for (run_id,) in db.execute(sql)]
