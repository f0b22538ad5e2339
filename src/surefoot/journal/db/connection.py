"""What the queries need of a database driver."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

# The table `surefoot` holds facts about the journal as a whole, by name.
SET_FACT = "INSERT INTO surefoot VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"


class Connection(Protocol):
    """The part of a driver that the queries use. Parameters are written `?`."""

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Any: ...
    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> Any: ...


def marks(values: Sequence[object]) -> str:
    """The parameters for `IN (...)`."""
    return ", ".join("?" * len(values))
