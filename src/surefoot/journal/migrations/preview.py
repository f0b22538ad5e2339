"""A copy of the unfinished runs of a format 1 journal, for looking at them while the older release is still at work."""

from surefoot.journal.db.connection import Connection, marks
from surefoot.journal.migrations.schema import FACTS, MIGRATIONS
from surefoot.journal.migrations.steps import take_steps

Tables = dict[str, list[tuple[object, ...]]]

_UNFINISHED = "FROM runs WHERE status != 'done'"
# In format 1 each run has its own copy of its conversation.
_ROWS = {
    "surefoot": "SELECT * FROM surefoot",
    "runs": f"SELECT * {_UNFINISHED}",
    "entries": f"SELECT * FROM entries WHERE run_id IN (SELECT id {_UNFINISHED})",
    "pending": f"SELECT * FROM pending WHERE run_id IN (SELECT id {_UNFINISHED})",
    "vault": f"SELECT * FROM vault WHERE holder IN (SELECT 'run ' || id {_UNFINISHED})",
}


def read(db: Connection) -> Tables | None:
    """None if the journal has another format."""
    if db.execute("SELECT value FROM surefoot WHERE name = 'version'").fetchall() != [("1",)]:
        return None
    return {table: db.execute(sql).fetchall() for table, sql in _ROWS.items()}


def write(tables: Tables, db: Connection) -> None:
    take_steps(db, [FACTS, *MIGRATIONS[0]])
    for table, rows in tables.items():
        if rows:
            db.executemany(f"INSERT INTO {table} VALUES ({marks(rows[0])})", rows)
