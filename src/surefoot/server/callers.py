"""Who is calling, and the ids under which the journal keeps what they name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from surefoot.config import check_id, check_labels
from surefoot.errors import UsageError
from surefoot.journal.codec import digest, encode


@dataclass(frozen=True, slots=True)
class Caller:
    """Its runs get `labels`, and it sees only runs that have all of them. So a caller with no labels sees every run.

    `name` and `labels` together tell callers apart: each has conversation ids and run ids of its own.
    """

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    can_approve: bool = False

    def __post_init__(self) -> None:
        check_id(self.name, "A Caller's name")
        object.__setattr__(self, "labels", MappingProxyType(check_labels(self.labels)))
        if not isinstance(self.can_approve, bool):  # The text "false", from a header or a token, would be true.
            raise UsageError(f"can_approve must be True or False, not {self.can_approve!r:.80}.")


def run_id_prefix(caller: Caller) -> str:
    """What all the run ids of one caller start with, so that its open runs can be counted from an index."""
    return _hash(caller)[:8]


def stored_run_id(caller: Caller, *key: str) -> str:
    return run_id_prefix(caller) + _hash(caller, *key)


def stored_conversation_id(caller: Caller, given: str) -> str:
    return f"{_hash(caller)}:{given}"


def _hash(caller: Caller, *key: str) -> str:
    return digest(encode([caller.name, sorted(caller.labels.items()), *key]), 12)
