"""The table `requests`: the HTTP requests that started a run which is not known by a chat message.

It lets a request that is posted again find its run, and a later request find the run whose answer it quotes.
A row holds only keyed hashes of what was said, and is deleted with its run.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from surefoot.journal.db.connection import Connection, marks
from surefoot.journal.privacy.values import Values, of_run

_MOST_ALIKE = 20  # Of identical requests, only so many of the latest are looked at.
_MOST_WITH_ONE_ANSWER = 3


@dataclass(frozen=True, slots=True)
class EarlierRequest:
    """A request, and how its run stands."""

    run_id: str
    asked: float
    handler: str  # The process that has the client's connection, as an owner's name.
    was_answered: bool  # Whether the client was sent its answer.
    status: str
    updated: float


@dataclass(frozen=True, slots=True)
class Answered:
    """A run that gave a certain answer."""

    run_id: str
    outsider: str | None  # Where it had first read an outsider's text, if it had.


def add(db: Connection, run_id: str, caller: str, fingerprint: str, handler: str) -> None:
    """Note the request that has just started a run."""
    db.execute(
        "INSERT INTO requests VALUES (?, ?, ?, ?, ?, NULL, NULL) ON CONFLICT DO NOTHING",
        (run_id, caller, fingerprint, time.time(), handler),
    )


def alike(db: Connection, fingerprint: str) -> list[EarlierRequest]:
    """The latest requests with this fingerprint, newest first."""
    rows = db.execute(
        "SELECT run_id, asked, handler, answer, status, updated FROM requests JOIN runs ON runs.id = run_id "
        f"WHERE fingerprint = ? ORDER BY asked DESC LIMIT {_MOST_ALIKE}",
        (fingerprint,),
    )
    return [
        EarlierRequest(run_id, asked, handler, answer is not None, status, updated)
        for run_id, asked, handler, answer, status, updated in rows
    ]


def take_over(db: Connection, run_id: str, handler: str) -> None:
    """Note that the request has been posted again, to this handler."""
    db.execute("UPDATE requests SET handler = ?, asked = ? WHERE run_id = ?", (handler, time.time(), run_id))


def note_unanswered(db: Connection, run_id: str, handler: str) -> None:
    """Note that a handler is done with a request, and has not answered it."""
    db.execute("UPDATE requests SET handler = '' WHERE run_id = ? AND handler = ?", (run_id, handler))


def note_answer(db: Connection, run_id: str, answer: str, outsider: str | None) -> None:
    """Note that the client is being sent its answer. `answer` is the fingerprint of its text, or empty."""
    db.execute("UPDATE requests SET answer = ?, outsider = ? WHERE run_id = ?", (answer, outsider, run_id))


def with_answer(db: Connection, answer: str) -> list[Answered]:
    """Some of the runs whose answer has this fingerprint. Any that read an outsider's text come first."""
    rows = db.execute(
        "SELECT run_id, outsider FROM requests WHERE answer != '' AND answer = ? "
        f"ORDER BY outsider IS NULL, asked DESC LIMIT {_MOST_WITH_ONE_ANSWER}",
        (answer,),
    )
    return [Answered(*row) for row in rows]


def latest_runs(db: Connection, caller: str, limit: int) -> list[str]:
    """The runs of a caller's latest requests, of those that a worker has started."""
    rows = db.execute(
        "SELECT run_id FROM requests JOIN runs ON runs.id = run_id "
        f"WHERE caller = ? AND epoch > 1 ORDER BY asked DESC LIMIT {limit:d}",
        (caller,),
    )
    return [run_id for (run_id,) in rows]


def values_of(db: Connection, vault: Values, run_ids: Iterable[str]) -> dict[str, str]:
    """What the placeholders of these runs stand for."""
    holders: Sequence[str] = [of_run(run_id) for run_id in run_ids]
    return vault.read(db, marks(holders), holders) if holders else {}
