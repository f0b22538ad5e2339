"""The table `entries`, which has a row for each entry of each run."""

from collections.abc import Iterator

from surefoot.journal.codec import decode
from surefoot.journal.db.connection import Connection
from surefoot.journal.log.entries import Entry

# It takes the run's id, an epoch, a place among that epoch's entries, and the entry as JSON.
INSERT = "INSERT INTO entries VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"


def read_entries(db: Connection, run_id: str) -> Iterator[Entry]:
    """A run's entries, in order. On PostgreSQL the query shares a round trip with any made before the first is used."""
    rows = db.execute("SELECT data FROM entries WHERE run_id = ? ORDER BY epoch, seq", (run_id,))

    def decoded() -> Iterator[Entry]:  # A generator expression would ask for the rows at once.
        for (data,) in rows:
            yield decode(data)

    return decoded()
