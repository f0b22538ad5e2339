"""What follows when a journal is restored from a backup, and so knows nothing of what happened after that was made."""

import time

from surefoot.journal.codec import encode
from surefoot.journal.controls import holds
from surefoot.journal.controls.holds import Hold
from surefoot.journal.db.connection import Connection
from surefoot.journal.log.entries import Restored
from surefoot.journal.store import Journal

_REASON = "The journal was restored from a backup, and lacks the runs, decisions and counts that came after it."


def note_restore(journal: Journal, db: Connection, by: str | None = None) -> tuple[Hold, int]:
    """Hold all side effects, and mark each unfinished run as one that may have gone further than the journal says.

    Gives the hold, and the number of those runs.
    """
    hold = next((hold for hold in holds.read(db) if hold.reason == _REASON), None)
    if hold is None:
        hold = Hold.new(reason=_REASON, by=by)
        holds.add(db, journal.audit, hold)
    count = _append(db, {"type": "restored", "at": time.time()}, "status != 'done' AND trial IS NULL")
    journal.db.catch_up_with_mark(db)
    return hold, count


def note_checked(db: Connection, run_id: str) -> None:
    """Store a person's word that a run did nothing after the backup, so that its side effects need not be doubted."""
    _append(db, {"type": "restored", "at": None}, "id = ?", run_id)


def _append(db: Connection, entry: Restored, condition: str, *values: str) -> int:
    """Add an entry to the runs that meet a condition, after all that their latest owners wrote. Gives their number."""
    sql = f"INSERT INTO entries SELECT id, epoch, ?, ? FROM runs WHERE {condition}"
    count: int = db.execute(sql, (time.time_ns(), encode(entry).decode(), *values)).rowcount
    return count
