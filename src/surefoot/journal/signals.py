"""Signals: values from outside, such as a webhook's, for the waits on a key.

A signal's key, identity and labels are stored as keyed hashes. Its value is in the vault until a wait takes it.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from surefoot.errors import UsageError
from surefoot.journal import conversations
from surefoot.journal.codec import decode, encode
from surefoot.journal.db.connection import Connection
from surefoot.journal.log.entries import Decision
from surefoot.journal.pending import UNDECIDED, decided_at
from surefoot.journal.privacy.values import of_answers, of_signal
from surefoot.journal.queue import tickets as queue
from surefoot.journal.store import Journal

KEPT_FOR = 7 * 86_400.0

Receipt = Literal["delivered", "kept", "repeat", "late"]

_WAITS = "FROM pending JOIN runs ON runs.id = pending.run_id WHERE signal = ?"
_TIMED_OUT = """(decision LIKE '%"verdict":"expired"%' OR (decision IS NULL AND void = 0 AND expires <= ?))"""


@dataclass(frozen=True, slots=True)
class Signal:
    """One signal, as it is about to be sent."""

    key: str  # From `key_of`.
    value: str  # As JSON.
    value_key: str  # The same for equal values.
    labels: Mapping[str, str]  # It reaches only runs that have all of these.
    sent: float = field(default_factory=time.time)


def key_of(journal: Journal, key: str) -> str:
    """A wait's key, as it is stored."""
    return journal.fingerprint(f"signal {key}".encode())


def send(journal: Journal, signal: Signal, db: Connection) -> Receipt:
    """Deliver a signal, or keep it for a wait that has yet to begin. Raises UsageError if it could be for anyone."""
    journal.db.lock(db, [of_signal(signal.key)])
    drop_old(journal, db)
    labels = conversations.hashed(journal.key, signal.labels)
    if receipt := _earlier_receipt(db, signal, labels):
        return receipt
    sql = f"SELECT DISTINCT runs.labels {_WAITS} AND {UNDECIDED}"
    waiting = {_hashed(journal, stored) for (stored,) in db.execute(sql, (signal.key, signal.sent))}
    timed_out = _given_up(journal, db, signal)
    if not any(_covers(each, labels) for each in waiting):
        if any(_covers(each, labels) for each in timed_out):
            return "late"
    elif not labels and len(waiting | timed_out) > 1:
        raise UsageError(
            "Runs with different labels wait for this key, or have just done so, so the signal was not sent. "
            "Say whose it is with labels=, or --label on the command line."
        )
    signal_id = f"{signal.value_key} {labels}"
    db.execute(
        "INSERT INTO signals (key, id, sent, delivered, value_key, labels) VALUES (?, ?, ?, 0, ?, ?)",
        (signal.key, signal_id, signal.sent, signal.value_key, labels),
    )
    journal.values.keep(db, of_signal(signal.key), [(signal_id, signal.value)])
    return "delivered" if signal_id in deliver(journal, signal.key, db) else "kept"


def deliver(journal: Journal, key: str, db: Connection) -> list[str]:
    """Give the kept signals of a key to its waits, one to each: the oldest first, but those of failed runs last.

    Returns the ids of the signals that were delivered.
    """
    journal.db.lock(db, [of_signal(key)])  # Otherwise a signal and its wait could each miss the other.
    now = time.time()
    sql = "SELECT id, labels FROM signals WHERE key = ? AND delivered = 0 AND sent > ? ORDER BY sent, id"
    kept: dict[str, str] = dict(db.execute(sql, (key, now - KEPT_FOR)).fetchall())
    if not kept:
        return []
    sql = f"SELECT run_id, pending.id, runs.labels {_WAITS} AND {UNDECIDED} ORDER BY runs.status = 'failed', asked"
    delivered = []
    for run_id, item_id, stored_labels in db.execute(sql, (key, now)).fetchall():
        labels = _hashed(journal, stored_labels)
        signal_id = next((name for name, wanted in kept.items() if _covers(labels, wanted)), None)
        if signal_id is None or not _mark_answered(db, run_id, item_id, now):
            continue
        value = journal.values.read(db, "?", [of_signal(key)])[signal_id]
        journal.values.keep(db, of_answers(run_id), [(item_id, value)])
        journal.values.drop(db, of_signal(key), signal_id)
        db.execute("UPDATE signals SET delivered = 1, labels = ? WHERE key = ? AND id = ?", (labels, key, signal_id))
        queue.wake(db, run_id)
        delivered.append(signal_id)
        del kept[signal_id]
    return delivered


def drop_old(journal: Journal, db: Connection) -> None:
    """Forget the signals that were sent over `KEPT_FOR` ago."""
    _drop(journal, db, "sent <= ?", [time.time() - KEPT_FOR])


def erase(journal: Journal, labels: Mapping[str, str], db: Connection) -> None:
    """Forget the signals that were sent with all of these labels, or delivered to a run that has them."""
    _drop(journal, db, *conversations.has_hashed(journal.key, labels))


def _drop(journal: Journal, db: Connection, condition: str, values: list[float] | list[str]) -> None:
    kept = db.execute(f"SELECT key, id FROM signals WHERE {condition} AND delivered = 0", values)
    for key, signal_id in kept.fetchall():
        journal.values.drop(db, of_signal(key), signal_id)
    db.execute(f"DELETE FROM signals WHERE {condition}", values)


def _earlier_receipt(db: Connection, signal: Signal, labels: str) -> Receipt | None:
    """What to say if this value has already been sent to those whom the signal is for."""
    sql = "SELECT labels, sent = ?, delivered FROM signals WHERE key = ? AND value_key = ?"
    for reached, is_this_one, is_delivered in db.execute(sql, (signal.sent, signal.key, signal.value_key)).fetchall():
        if not _covers(reached, labels):
            continue
        if is_this_one:  # Its commit went through, but the reply was lost.
            return "delivered" if is_delivered else "kept"
        return "repeat"
    return None


def _given_up(journal: Journal, db: Connection, signal: Signal) -> set[str]:
    """The labels under which a wait for the key has lately timed out, and no other has begun since."""
    sql = (
        f"SELECT runs.labels {_WAITS} GROUP BY runs.labels "
        f"HAVING MAX(CASE WHEN expires > ? AND {_TIMED_OUT} THEN expires END) >= MAX(asked)"
    )
    rows = db.execute(sql, (signal.key, signal.sent - KEPT_FOR, signal.sent))
    return {_hashed(journal, stored) for (stored,) in rows}


def _mark_answered(db: Connection, run_id: str, item_id: str, now: float) -> bool:
    """False if a person has just answered it."""
    decision: Decision = {"verdict": "answered", "by": "a signal", "at": decided_at()}
    sql = f"UPDATE pending SET decision = ? WHERE run_id = ? AND id = ? AND {UNDECIDED}"
    return bool(db.execute(sql, (encode(decision).decode(), run_id, item_id, now)).rowcount)


def _hashed(journal: Journal, stored_labels: str | None) -> str:
    return conversations.hashed(journal.key, decode(stored_labels or "{}"))


def _covers(labels: str, wanted: str) -> bool:
    """Whether one set of hashed labels has all those of another."""
    return set(wanted.split()) <= set(labels.split())
