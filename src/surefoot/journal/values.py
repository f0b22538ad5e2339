"""The table `vault`: real values that nothing shows. Each has a holder, and goes when that does."""

from collections.abc import Iterable, Sequence
from typing import Final

from surefoot.journal.connection import Connection

SUBMITTED: Final = "submitted"  # The name under which a queued run's task waits.


def of_run(run_id: str) -> str:
    return f"run {run_id}"


def of_answers(run_id: str) -> str:
    """The values that have come for a run's waits, by item, until its guards have seen them."""
    return f"answers {run_id}"


def of_signal(key: str) -> str:
    return f"signal {key}"


class Values:
    """Every value passes through here on its way in and out."""

    def keep(self, db: Connection, holder: str, pairs: Iterable[tuple[str, str]]) -> None:
        db.executemany("INSERT INTO vault VALUES (?, ?, ?) ON CONFLICT DO NOTHING", [(holder, *pair) for pair in pairs])

    def read(self, db: Connection, holders: str, parameters: Sequence[object]) -> dict[str, str]:
        """By name. `holders` is SQL: a `?`, or a query that lists them."""
        return dict(db.execute(f"SELECT placeholder, value FROM vault WHERE holder IN ({holders})", parameters))

    def drop(self, db: Connection, holder: str, name: str) -> None:
        db.execute("DELETE FROM vault WHERE holder = ? AND placeholder = ?", (holder, name))

    def drop_all(self, db: Connection, holders: Sequence[str]) -> None:
        db.executemany("DELETE FROM vault WHERE holder = ?", [(holder,) for holder in holders])
