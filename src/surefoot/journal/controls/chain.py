"""The hash chain that shows whether the audit record has been changed.

One chain would make every commit wait for the one before it. So there are several, called lanes, and a commit adds to
the first that no other commit is using. SQLite has one writer at a time, and so one lane.

A lane's state is a keyed hash of its previous state and its newest row. The row keeps the first half of that state as
its `link`, and `audit_lanes` keeps the whole. So without the key, a lane cannot even be cut back to an earlier row.

A row's personal columns enter the chain only as a digest. An erasure puts that digest in their place, with a keyed mark
which says that Surefoot did it.
"""

import re
import sqlite3
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple

from surefoot.errors import JournalError, UsageError
from surefoot.journal.codec import encode
from surefoot.journal.db.connection import Connection

HALF = 32  # Hex digits in a link, in the digest of the personal columns, and in an erasure's mark.

_HEAD = re.compile(r"(\d{1,18}(?:\.\d{1,18})*)-[0-9a-f]{32}", re.ASCII)
_LAST_POSITION = "(SELECT MAX(position) FROM audit WHERE audit.lane = audit_lanes.lane)"
_FIRST_LANE = f"SELECT lane, length, state, {_LAST_POSITION} FROM audit_lanes ORDER BY lane LIMIT 1"
_FREE_LANE = f"{_FIRST_LANE} FOR UPDATE SKIP LOCKED"
_SAVE = "UPDATE audit_lanes SET length = ?, state = ? WHERE lane = ?"
_SAVE_IF_UNCHANGED = f"{_SAVE} AND state = ?"
_HIGHEST_LANE = "SELECT MAX(lane) FROM audit_lanes UNION ALL SELECT MAX(lane) FROM audit"


class AuditRow(NamedTuple):
    """A row of the table `audit`."""

    lane: int
    position: int  # From 1.
    at: int  # Microseconds since 1970.
    kind: str
    tool: str | None
    facts: str  # JSON.
    # The personal columns. They are None once the row has been erased.
    run_id: str | None
    conversation_id: str | None
    labels: str | None  # JSON.
    details: str | None  # JSON, with a random salt, so that an erased row's digest cannot confirm a guess.
    erased: str | None
    link: str

    @property
    def id(self) -> str:
        return f"{self.lane}-{self.position}"


COLUMNS = ", ".join(AuditRow.__annotations__)


@dataclass(slots=True)
class Lane:
    """One chain, as far as it has been written or checked."""

    number: int
    length: int = 0
    state: str = ""

    def advance(self, key: bytes, row: Sequence[object], personal_digest: str) -> str:
        """Take in the next row, and return the link that it must have."""
        # A BLAKE2 hash cannot be extended, so the key may simply go first. That takes half the time of an HMAC.
        self.state = blake2b(key + encode((self.state, row[:6], personal_digest))).hexdigest()[: 2 * HALF]
        self.length += 1
        return self.state[:HALF]


class _AskedAhead(threading.local):
    """The query for a lane that this thread's transaction has queued, and has not used yet."""

    db: Connection | None = None
    fetch: Callable[[], tuple[int, int, str, int | None] | None]


_asked_ahead = _AskedAhead()


def ask_for_lane(db: Connection) -> None:
    """Say early that this transaction will take a lane. On PostgreSQL that then costs no round trip of its own."""
    if not isinstance(db, sqlite3.Connection):
        _asked_ahead.fetch = db.execute(_FREE_LANE).fetchone
        _asked_ahead.db = db


def take_lane(db: Connection) -> Lane:
    """Lock a lane that no other transaction is using. If there is none, begin one."""
    sql = _FIRST_LANE if isinstance(db, sqlite3.Connection) else _FREE_LANE
    found = _asked_ahead.fetch() if _asked_ahead.db is db else db.execute(sql).fetchone()
    _asked_ahead.db = None  # Its answer is out of date once the lane has been added to.
    while not found:
        numbers = [number for (number,) in db.execute(_HIGHEST_LANE) if number is not None]
        db.execute("INSERT INTO audit_lanes VALUES (?, 0, '') ON CONFLICT DO NOTHING", (max(numbers, default=-1) + 1,))
        found = db.execute(sql).fetchone()
    number, length, state, last_position = found
    return Lane(number, max(length, last_position or 0), state)  # A lane that was tampered with still takes records.


def save_lane(db: Connection, lane: Lane) -> None:
    """Store how far a lane that was taken has got."""
    db.execute(_SAVE, (lane.length, lane.state, lane.number))


def save_lane_if_unchanged(db: Connection, lane: Lane, state_before: str) -> bool:
    """The same for a lane that was not taken, but is only believed to be in that state. Returns whether it was."""
    return bool(db.execute(_SAVE_IF_UNCHANGED, (lane.length, lane.state, lane.number, state_before)).rowcount)


def read_lanes(db: Connection) -> list[Lane]:
    return [Lane(*row) for row in db.execute("SELECT lane, length, state FROM audit_lanes ORDER BY lane")]


def digest_of_personal(row: Sequence[object]) -> str:
    """The digest of a row's personal columns, as they stand."""
    return blake2b(encode(row[6:10])).hexdigest()[:HALF]


def erasure_mark(key: bytes, personal_digest: str) -> str:
    """What stands in the column `erased` once the personal columns with this digest are gone."""
    return personal_digest + blake2b(encode(["erased", personal_digest]), key=key, digest_size=HALF // 2).hexdigest()


def check_row(key: bytes, lane: Lane, row: AuditRow) -> None:
    """Advance `lane` by its next row. Raises JournalError unless the row is the one that was written there."""
    if row.position != lane.length + 1:
        raise broken(f"{lane.number}-{lane.length + 1}", "is missing")
    try:
        if row.erased is None:
            personal_digest = digest_of_personal(row)
        else:
            personal_digest = row.erased[:HALF]
            if row.erased != erasure_mark(key, personal_digest) or row[6:10] != (None,) * 4:
                raise broken(row.id, "was blanked or changed, and not by an erasure")
        link = lane.advance(key, row, personal_digest)
    except TypeError:  # SQLite lets any column hold any type.
        raise broken(row.id, "was changed") from None
    if link != row.link:
        raise broken(row.id, "was changed or moved")


def check_lanes(db: Connection) -> list[Lane]:
    """All the lanes. Raises JournalError if one is missing, or if a row lies outside them."""
    lanes = read_lanes(db)
    outside: list[tuple[str, tuple[int, ...]]] = [("lane < 0", ()), ("lane >= ?", (len(lanes),))]
    for number, lane in enumerate(lanes):
        if lane.number != number or not isinstance(lane.length, int):
            raise broken(f"{number}-1", "and those after it have lost their chain")
        outside += [("lane = ? AND position < 1", (number,)), ("lane = ? AND position > ?", (number, lane.length))]
    for condition, values in outside:
        sql = f"SELECT lane, position FROM audit WHERE {condition} ORDER BY lane, position LIMIT 1"
        if stray := db.execute(sql, values).fetchone():
            raise broken(f"{stray[0]}-{stray[1]}", "is no part of the chain")
    return lanes


def head_of(lanes: Sequence[Lane]) -> str:
    """A short text that stands for all that these lanes hold: their lengths, and a hash of their states."""
    lanes = lanes or [Lane(0)]
    lengths = ".".join(str(lane.length) for lane in lanes)
    states = encode([lane.state for lane in lanes])
    return f"{lengths}-{blake2b(states, digest_size=HALF // 2).hexdigest()}"


def lengths_in(head: object) -> list[int]:
    """How long each lane was at an earlier head. Raises UsageError if it is none."""
    if not isinstance(head, str) or not (match := _HEAD.fullmatch(head)):
        raise UsageError(f"head must be what an earlier check of the audit record gave, not {head!r:.80}.")
    return [int(length) for length in match[1].split(".")]


def broken(record_id: str, what: str) -> JournalError:
    return JournalError(f"The audit record does not hold: record {record_id} {what}.")
