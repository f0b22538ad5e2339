"""What follows when a journal is restored from a backup, and so knows nothing of what happened after that was made."""

import time

from surefoot.journal.db.connection import Connection
from surefoot.journal.store import Journal


def note_restore(journal: Journal, db: Connection, by: str | None = None) -> int:
    """Mark each unfinished run as one that may have gone further. Returns how many there are."""
    db.execute("DELETE FROM restored_runs")
    sql = "INSERT INTO restored_runs SELECT id, ? FROM runs WHERE status != 'done' AND trial IS NULL"
    count: int = db.execute(sql, (time.time(),)).rowcount
    journal.db.catch_up_with_mark(db)
    return count
