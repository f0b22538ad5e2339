"""The ids under which the journal keeps what a caller names. They hold a hash of the caller, so none is shared."""

from surefoot.callers import Caller
from surefoot.journal.codec import digest, encode


def caller_key(caller: Caller) -> str:
    """What tells one caller from another: a hash of its name and labels."""
    return _hash(caller)


def run_id_prefix(caller: Caller) -> str:
    """What all the run ids of one caller start with, so that its open runs can be counted from an index."""
    return caller_key(caller)[:8]


def stored_run_id(caller: Caller, *key: str) -> str:
    """The id of the run that this caller knows by `key`."""
    return run_id_prefix(caller) + _hash(caller, *key)


def stored_conversation_id(caller: Caller, given: str) -> str:
    """The id of the conversation that this caller calls `given`."""
    return f"{caller_key(caller)}:{given}"


def given_conversation_id(stored: str) -> str:
    """Undo `stored_conversation_id`."""
    return stored.partition(":")[2]


def _hash(caller: Caller, *key: str) -> str:
    return digest(encode([caller.name, sorted(caller.labels.items()), *key]), 12)
