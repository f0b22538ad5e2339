"""The table `entries`. A row holds the entries that a run wrote together, as JSON with one to a line.

An owner numbers its entries from 1, and a row has the number of its last. Writing a row costs more than all else that
is done for an entry, and a commit usually has three.
"""

from collections.abc import Iterator

from surefoot.journal.codec import decode
from surefoot.journal.db.connection import Connection
from surefoot.journal.log.entries import Entry
from surefoot.types import Json

SEPARATOR = "\n"  # JSON as it is stored never has one of its own.
# It takes the run's id, an epoch, the number of the row's last entry, and the entries.
INSERT = "INSERT INTO entries VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"


def read_entries(db: Connection, run_id: str) -> Iterator[Entry]:
    """A run's entries, in order. On PostgreSQL the query shares a round trip with any made before the first is used."""
    rows = db.execute("SELECT data FROM entries WHERE run_id = ? ORDER BY epoch, seq", (run_id,))

    def decoded() -> Iterator[Entry]:  # A generator expression would ask for the rows at once.
        for (data,) in rows:
            yield from decode(f"[{data.replace(SEPARATOR, ',')}]")

    return decoded()


def first_entry(db: Connection, run_id: str) -> Json:
    """The first entry of a run, which is empty if it has none."""
    row = db.execute("SELECT data FROM entries WHERE run_id = ? ORDER BY epoch, seq LIMIT 1", (run_id,)).fetchone()
    entry: Json = decode(row[0].partition(SEPARATOR)[0]) if row else {}
    return entry


def entries_after(db: Connection, run_id: str, place: tuple[int, int]) -> Iterator[tuple[int, int, Entry]]:
    """The entries that follow a place, which is an epoch and a number. Each comes after its own epoch and number."""
    sql = "SELECT epoch, seq, data FROM entries WHERE run_id = ? AND (epoch, seq) > (?, ?) ORDER BY epoch, seq"
    for epoch, last, data in db.execute(sql, (run_id, *place)):
        lines = data.split(SEPARATOR)
        for seq, line in enumerate(lines, last - len(lines) + 1):
            if (epoch, seq) > place:
                yield epoch, seq, decode(line)


def last_written(db: Connection, run_id: str, epoch: int, at_most: int) -> int:
    """The number of the last entry that is stored of an epoch, or 0. `at_most` leaves out those that came late."""
    sql = "SELECT MAX(seq) FROM entries WHERE run_id = ? AND epoch = ? AND seq <= ?"
    return db.execute(sql, (run_id, epoch, at_most)).fetchone()[0] or 0
