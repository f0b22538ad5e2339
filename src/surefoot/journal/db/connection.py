"""What the queries need of a database driver, and the facts that a journal keeps about itself."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

Row = tuple[Any, ...]


class Connection(Protocol):
    """One open transaction, on either database. Parameters are written `?`.

    `execute` gives a cursor, with `fetchone`, `fetchall`, `rowcount` and iteration. On PostgreSQL no statement is sent
    until one of those is used, so a query that makes several statements first saves round trips.
    """

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Any: ...
    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> Any: ...


def marks(values: Sequence[object]) -> str:
    """One `?` for each value, as `IN (...)` and `VALUES (...)` need them."""
    return ", ".join("?" * len(values))


def get_fact(db: Connection, name: str) -> str | None:
    """A fact about the journal as a whole, such as its version, from the table `surefoot`."""
    rows = db.execute("SELECT value FROM surefoot WHERE name = ?", (name,)).fetchall()
    return rows[0][0] if rows else None


def set_fact(db: Connection, name: str, value: str) -> None:
    sql = "INSERT INTO surefoot VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    db.execute(sql, (name, value))


def drop_fact(db: Connection, name: str) -> None:
    db.execute("DELETE FROM surefoot WHERE name = ?", (name,))
