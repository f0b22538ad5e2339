"""Keeping one value for each set of labels, so that tenants who share an agent share nothing else."""

from collections.abc import Mapping
from typing import Generic, TypeVar

T = TypeVar("T")

MOST_LABEL_SETS = 10_000  # A label such as a request's id would otherwise fill the process's memory.


class ByLabels(Generic[T]):
    """A value for each set of labels. Past `MOST_LABEL_SETS`, the one that was put longest ago is dropped."""

    def __init__(self) -> None:
        self._values: dict[frozenset[tuple[str, str]], T] = {}

    def __len__(self) -> int:
        return len(self._values)

    def get(self, labels: Mapping[str, str]) -> T | None:
        """The value for exactly these labels, if there is one."""
        return self._values.get(frozenset(labels.items()))

    def put(self, labels: Mapping[str, str], value: T) -> None:
        """Keep a value, which then counts as the newest."""
        key = frozenset(labels.items())
        self._values.pop(key, None)
        self._values[key] = value
        if len(self._values) > MOST_LABEL_SETS:
            del self._values[next(iter(self._values))]
