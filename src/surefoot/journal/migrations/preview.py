"""A copy in memory of an older journal's unfinished runs, for looking at them while its release is still at work."""

from dataclasses import dataclass

from surefoot.journal.db.connection import Connection, Row, marks
from surefoot.journal.migrations.schema import create_tables

_RUNS = "SELECT id FROM runs WHERE status != 'done'"
_OF_RUNS = f"run_id IN ({_RUNS})"
_CONVERSATIONS = f"SELECT conversation FROM conversation_runs WHERE {_OF_RUNS}"
_HOLDERS_1 = "SELECT 'run ' || id FROM runs WHERE status != 'done'"
_HOLDERS_2 = f"""{_HOLDERS_1} UNION SELECT 'answers ' || id FROM runs WHERE status != 'done'
    UNION SELECT id FROM exchanges WHERE conversation IN ({_CONVERSATIONS})"""
_ALL = "1 = 1"

# For each older format, the tables that a check reads, and which of their rows it needs.
_FORMAT_1 = {
    "surefoot": _ALL,
    "runs": "status != 'done'",
    "entries": _OF_RUNS,
    "pending": _OF_RUNS,
    "vault": f"holder IN ({_HOLDERS_1})",
}
_FORMAT_2 = _FORMAT_1 | {
    "vault": f"holder IN ({_HOLDERS_2})",
    "labels": _OF_RUNS,
    "queue": _OF_RUNS,
    "reservations": _OF_RUNS,
    "conversation_runs": _OF_RUNS,
    "conversation_versions": f"id IN ({_CONVERSATIONS})",
    "exchanges": f"conversation IN ({_CONVERSATIONS})",
    "files": f"id IN (SELECT file FROM file_uses WHERE holder IN ({_HOLDERS_2}))",
    "counters": _ALL,
    "renamed_tools": _ALL,
}
_WANTED = {0: {}, 1: _FORMAT_1, 2: _FORMAT_2}


@dataclass(frozen=True, slots=True)
class UnfinishedRuns:
    """The rows that the unfinished runs of a journal need, by table, in the format that they were read in."""

    version: int
    tables: dict[str, list[Row]]

    @classmethod
    def read(cls, db: Connection, version: int) -> "UnfinishedRuns":
        tables = {}
        for table, condition in _WANTED[version].items():
            tables[table] = db.execute(f"SELECT * FROM {table} WHERE {condition}").fetchall()
        return cls(version, tables)

    def write(self, db: Connection) -> None:
        """Make an empty database a journal of that format, with these rows."""
        create_tables(db, self.version)
        for table, rows in self.tables.items():
            if rows:
                db.executemany(f"INSERT INTO {table} VALUES ({marks(rows[0])})", rows)
