"""Signals, and the values that have come for waits. A signal's key and identity are stored as keyed hashes."""

import time

from surefoot.journal.codec import encode
from surefoot.journal.db.connection import Connection
from surefoot.journal.log.entries import Decision
from surefoot.journal.pending import UNDECIDED, decided_at
from surefoot.journal.privacy.values import of_answers, of_signal
from surefoot.journal.queue import tickets as queue
from surefoot.journal.store import Journal

KEPT_FOR = 7 * 86_400.0


def key_of(journal: Journal, key: str) -> str:
    return journal.fingerprint(f"signal {key}".encode())


def send(journal: Journal, key: str, signal_id: str, value: str, db: Connection) -> None:
    """Keep a signal, unless it is a repeat, and deliver it if something waits for it."""
    journal.db.lock(db, [of_signal(key)])
    drop_old(journal, db)
    sql = "INSERT INTO signals VALUES (?, ?, ?, 0) ON CONFLICT DO NOTHING"
    if db.execute(sql, (key, signal_id, time.time())).rowcount:
        journal.values.keep(db, of_signal(key), [(signal_id, value)])
    deliver(journal, key, db)


def deliver(journal: Journal, key: str, db: Connection) -> None:
    """Give the signals of a key to the waits for it, one to each: the oldest first, but those of failed runs last."""
    journal.db.lock(db, [of_signal(key)])  # Otherwise a signal and its wait could each miss the other.
    now = time.time()
    sql = "SELECT id FROM signals WHERE key = ? AND delivered = 0 AND sent > ? ORDER BY sent, id"
    if not (signal_ids := [signal_id for (signal_id,) in db.execute(sql, (key, now - KEPT_FOR))]):
        return
    has_failed = "(SELECT status FROM runs WHERE runs.id = pending.run_id) = 'failed'"
    sql = f"SELECT run_id, id FROM pending WHERE signal = ? AND {UNDECIDED} ORDER BY {has_failed}, asked"
    waits = db.execute(sql, (key, now))
    decision: Decision = {"verdict": "answered", "by": "a signal", "at": decided_at()}
    for run_id, item_id in waits.fetchall():
        first = f"UPDATE pending SET decision = ? WHERE run_id = ? AND id = ? AND {UNDECIDED}"
        if not db.execute(first, (encode(decision).decode(), run_id, item_id, now)).rowcount:
            continue  # A person has just answered it.
        signal_id = signal_ids.pop(0)
        value = journal.values.read(db, "?", [of_signal(key)])[signal_id]
        journal.values.keep(db, of_answers(run_id), [(item_id, value)])
        journal.values.drop(db, of_signal(key), signal_id)
        db.execute("UPDATE signals SET delivered = 1 WHERE key = ? AND id = ?", (key, signal_id))
        queue.wake(db, run_id)
        if not signal_ids:
            return


def drop_old(journal: Journal, db: Connection) -> None:
    old = (time.time() - KEPT_FOR,)
    for key, signal_id in db.execute("SELECT key, id FROM signals WHERE sent <= ? AND delivered = 0", old).fetchall():
        journal.values.drop(db, of_signal(key), signal_id)
    db.execute("DELETE FROM signals WHERE sent <= ?", old)
