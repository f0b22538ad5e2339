"""What the queries need of a database driver."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol


class Connection(Protocol):
    """The part of a driver that the queries use. Parameters are written `?`."""

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Any: ...
    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> Any: ...


def marks(values: Sequence[object]) -> str:
    """The parameters for `IN (...)`."""
    return ", ".join("?" * len(values))
