"""What follows when a journal is restored from a backup, and so knows nothing of what happened after that was made."""

import time

from surefoot.journal.controls import holds
from surefoot.journal.controls.holds import Hold
from surefoot.journal.db.connection import Connection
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
    db.execute("DELETE FROM restored_runs")
    sql = "INSERT INTO restored_runs SELECT id, ? FROM runs WHERE status != 'done' AND trial IS NULL"
    count: int = db.execute(sql, (time.time(),)).rowcount
    journal.db.catch_up_with_mark(db)
    return hold, count
