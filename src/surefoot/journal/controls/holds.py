"""Holds, which keep side effects from starting.

A commit that writes `started` reads the holds under a shared lock, and one that adds or ends a hold takes that lock for
itself. So each start comes wholly before a hold or wholly after it, and starts do not wait for each other.
"""

import os
import sqlite3
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime

from surefoot.guardrails.vault import Vault
from surefoot.journal.codec import decode, encode
from surefoot.journal.controls.audit import AuditKind, AuditLog, AuditRecord
from surefoot.journal.db.connection import Connection

# Seconds that ordering a hold waits for earlier calls to enter their tools. A call that has not after half of this
# reads the holds again.
SETTLING_TIME = 2.0

_LOCK = int.from_bytes(b"surehold")  # PostgreSQL's advisory lock. On SQLite a writer has the whole file.


@dataclass(frozen=True, slots=True)
class SideEffect:
    """A side effect that is about to start, as far as a hold can tell it from others."""

    tools: Collection[str]  # Its name, and any that it had formerly.
    agents: Collection[str]  # The names of all the agents and skills that it runs under.
    labels: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Hold:
    """An order that no side effect is to start which matches all of its filters. With none, it stops them all."""

    id: str
    at: datetime
    tool: str | None = None
    agent: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    reason: str = ""
    by: str | None = None

    @classmethod
    def new(
        cls,
        *,
        tool: str | None = None,
        agent: str | None = None,
        labels: Mapping[str, str] | None = None,
        reason: str = "",
        by: str | None = None,
    ) -> "Hold":
        """A hold that is yet to be added."""
        return cls(os.urandom(5).hex(), datetime.now(UTC), tool, agent, dict(labels or {}), reason, by)

    def stops(self, effect: SideEffect) -> bool:
        """Whether it keeps that side effect from starting."""
        return (
            (self.tool is None or self.tool in effect.tools)
            and (self.agent is None or self.agent in effect.agents)
            and self.labels.items() <= effect.labels.items()
        )

    @property
    def scope(self) -> str:
        """What it stops, in words, such as "calls of pay in runs with tenant=acme"."""
        words = f"calls of {self.tool}" if self.tool else "all side effects"
        if self.agent:
            words += f" by {self.agent}"
        if self.labels:
            words += f" in runs with {', '.join(f'{name}={value}' for name, value in self.labels.items())}"
        return words


def add(db: Connection, audit: AuditLog, hold: Hold, masked_values: Collection[tuple[str, str]] = ()) -> None:
    """Put a hold on. `masked_values` are those behind any placeholders in its `reason` and `by`."""
    _lock(db, shared=False)
    data = encode(asdict(hold) | {"at": hold.at.isoformat()}).decode()
    if db.execute("INSERT INTO holds VALUES (?, ?) ON CONFLICT DO NOTHING", (hold.id, data)).rowcount:
        audit.values.keep(db, _holder(hold.id), masked_values)
        by = Vault(b"", dict(masked_values)).unmask(hold.by)
        audit.append(db, [replace(_record("hold", hold, by), reason=hold.reason or None)])


def remove(db: Connection, audit: AuditLog, hold_id: str, by: str | None) -> bool:
    """End a hold. Returns False if it was not on."""
    _lock(db, shared=False)
    found = db.execute("SELECT data FROM holds WHERE id = ?", (hold_id,)).fetchone()
    if found:
        db.execute("DELETE FROM holds WHERE id = ?", (hold_id,))
        audit.values.drop_all(db, [_holder(hold_id)])
        audit.append(db, [_record("release", _hold_of(found[0]), by)])
    return bool(found)


def read(db: Connection) -> list[Hold]:
    """The holds that are on, the oldest first. Their `reason` and `by` are masked."""
    return _holds_of(db.execute("SELECT data FROM holds").fetchall())


def read_unmasked(db: Connection, audit: AuditLog) -> list[Hold]:
    """The same, with real values."""
    found = []
    for hold in read(db):
        vault = Vault(b"", audit.values.read(db, "?", [_holder(hold.id)]))
        found.append(replace(hold, reason=vault.unmask(hold.reason), by=vault.unmask(hold.by)))
    return found


class FrozenHolds:
    """The holds, which nobody can change until this commit ends.

    Make it early and ask it late: on PostgreSQL its query then shares a round trip with the commit's others.
    """

    def __init__(self, db: Connection) -> None:
        _lock(db, shared=True)
        self._rows = db.execute("SELECT data FROM holds")
        self._holds: list[Hold] | None = None

    def all(self) -> list[Hold]:
        if self._holds is None:
            self._holds = _holds_of(self._rows.fetchall())
        return self._holds


def first_to_stop(holds: Iterable[Hold], effect: SideEffect) -> Hold | None:
    for hold in holds:
        if hold.stops(effect):
            return hold
    return None


def _lock(db: Connection, *, shared: bool) -> None:
    if not isinstance(db, sqlite3.Connection):
        db.execute(f"SELECT pg_advisory_xact_lock{'_shared' if shared else ''}({_LOCK})")


def _holds_of(rows: list[tuple[str]]) -> list[Hold]:
    return sorted((_hold_of(data) for (data,) in rows), key=lambda hold: hold.at) if rows else []


def _hold_of(data: str) -> Hold:
    stored = decode(data)
    return Hold(**stored | {"at": datetime.fromisoformat(stored["at"])})


def _holder(hold_id: str) -> str:
    return f"hold {hold_id}"


def _record(kind: AuditKind, hold: Hold, by: str | None) -> AuditRecord:
    return AuditRecord(kind, tool=hold.tool, by=by, agent=hold.agent, labels=hold.labels, hold_id=hold.id)
