"""The table `requests`: the HTTP requests that started a run which is not known by a chat message.

It lets a request that is posted again find its run. A row holds only a keyed hash of it, and is deleted with its run.
"""

import time
from dataclasses import dataclass

from surefoot.journal.db.connection import Connection

_MOST_ALIKE = 20  # Of identical requests, only so many of the latest are looked at.


@dataclass(frozen=True, slots=True)
class EarlierRequest:
    """A request, and how its run stands."""

    run_id: str
    asked: float
    handler: str  # The process that has the client's connection, as an owner's name.
    was_answered: bool  # Whether the client was sent its answer.
    status: str
    updated: float


def add(db: Connection, run_id: str, caller: str, fingerprint: str, handler: str) -> None:
    """Note the request that has just started a run."""
    db.execute(
        "INSERT INTO requests VALUES (?, ?, ?, ?, ?, 0) ON CONFLICT DO NOTHING",
        (run_id, caller, fingerprint, time.time(), handler),
    )


def alike(db: Connection, fingerprint: str) -> list[EarlierRequest]:
    """The latest requests with this fingerprint, newest first."""
    rows = db.execute(
        "SELECT run_id, asked, handler, answered, status, updated FROM requests JOIN runs ON runs.id = run_id "
        f"WHERE fingerprint = ? ORDER BY asked DESC LIMIT {_MOST_ALIKE}",
        (fingerprint,),
    )
    return [
        EarlierRequest(run_id, asked, handler, bool(answered), status, updated)
        for run_id, asked, handler, answered, status, updated in rows
    ]


def take_over(db: Connection, run_id: str, handler: str) -> None:
    """Note that the request has been posted again, to this handler."""
    db.execute("UPDATE requests SET handler = ?, asked = ? WHERE run_id = ?", (handler, time.time(), run_id))


def note_unanswered(db: Connection, run_id: str, handler: str) -> None:
    """Note that a handler is done with a request, and has not answered it."""
    db.execute("UPDATE requests SET handler = '' WHERE run_id = ? AND handler = ?", (run_id, handler))


def note_answer(db: Connection, run_id: str) -> None:
    """Note that the client is being sent its answer."""
    db.execute("UPDATE requests SET answered = 1 WHERE run_id = ?", (run_id,))


def latest_runs(db: Connection, caller: str, limit: int) -> list[str]:
    """The runs of a caller's latest requests, of those that a worker has started."""
    rows = db.execute(
        "SELECT run_id FROM requests JOIN runs ON runs.id = run_id "
        f"WHERE caller = ? AND epoch > 1 ORDER BY asked DESC LIMIT {limit:d}",
        (caller,),
    )
    return [run_id for (run_id,) in rows]
