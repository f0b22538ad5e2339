"""The audit record: what each side effect came to, and who decided what. Only an erasure ever changes a record."""

import os
import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal

from surefoot.guardrails.detectors.pii import find_pii
from surefoot.guardrails.placeholders import PATTERN_KINDS
from surefoot.journal.codec import decode, encode, fingerprint
from surefoot.journal.controls import chain
from surefoot.journal.controls.chain import AuditRow, Lane
from surefoot.journal.db.connection import Connection, marks
from surefoot.journal.privacy.values import Values
from surefoot.types import Json

AuditKind = Literal["call", "approved", "denied", "voided", "resolved", "hold", "release", "limit"]
Outcome = Literal["done", "failed", "in_doubt", "happened", "did_not_happen", "passed", "released"]
StoredName = str | dict[str, str] | None  # The name itself, or {"in_vault": its fingerprint}.

_IN_VAULT = '{"in_vault":'
_EPOCH = datetime.fromtimestamp(0, UTC)
_INSERT = f"INSERT INTO audit ({chain.COLUMNS}) VALUES ({marks([*AuditRow.__annotations__])})"
_PERSONAL_KINDS = [kind.lower() for kind in PATTERN_KINDS]


@dataclass(slots=True)
class AuditRecord:
    """One thing that was done or decided. `arguments` and `reason` are masked, and names are not."""

    kind: AuditKind
    at: datetime = _EPOCH  # When it was committed. The journal sets this, and `id`.
    run_id: str | None = None
    tool: str | None = None  # The tool, or the skill's step.
    arguments: Json | None = None  # As the call ran, or as it was decided on.
    by: str | None = None  # Who decided. None for a call.
    id: str = ""
    agent: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    conversation_id: str | None = None
    effect: str | None = None  # The call's address in its run, which all the records about one call share.
    outcome: Outcome | None = None  # Of a `call`, a `resolved` or a `limit`.
    reason: str | None = None
    requested_by: str | None = None
    approved_by: Sequence[str] = ()  # Of a `call`: those whose approvals it ran on.
    roles: Sequence[str] = ()  # Those that `by` decided with.
    hold_id: str | None = None
    erased: bool = False  # Its run, conversation, labels, arguments, reason and requester have been blanked.


def _holder_of(record_id: str) -> str:
    """The holder in the vault of those names in a record that are personal data."""
    return f"audit {record_id}"


class AuditLog:
    """Turns records into rows of the chain, and back. All its methods work inside the caller's transaction."""

    def __init__(self, key: bytes, values: Values) -> None:
        self.key = key
        self.values = values
        # SQLite's one lane, as this process last left it. As a rule nobody has added to it since, which saves a query.
        self._last_lane: Lane | None = None

    def append(self, db: Connection, records: Sequence[AuditRecord]) -> None:
        """Add records. The caller sees to it that a commit which is sent again does not add them twice."""
        if not records:
            return
        lane = self._last_lane
        self._last_lane = None
        if lane:
            state_before = lane.state
            rows = [self._next_row(lane, record) for record in records]
        if lane is None or not chain.save_lane_if_unchanged(db, lane, state_before):
            lane = chain.take_lane(db)
            rows = [self._next_row(lane, record) for record in records]
            chain.save_lane(db, lane)
        for row, names in rows:
            db.execute(_INSERT, row)
            if names:
                record_id = f"{row[0]}-{row[1]}"
                self.values.keep(db, _holder_of(record_id), [(f"{record_id} {key}", names[key]) for key in names])
        if isinstance(db, sqlite3.Connection):
            self._last_lane = lane

    def records_of(self, db: Connection, rows: Sequence[AuditRow]) -> list[AuditRecord]:
        """The records that these rows hold."""
        names = self._names_in_vault(db, rows)
        return [_record_of(row, names) for row in rows]

    def erase(self, db: Connection, rows: Iterable[AuditRow]) -> None:
        """Blank the personal part of these rows, in a way that leaves the chain whole."""
        for row in rows:
            mark = chain.erasure_mark(self.key, chain.digest_of_personal(row))
            db.execute(
                "UPDATE audit SET run_id = NULL, conversation_id = NULL, labels = NULL, details = NULL, erased = ? "
                "WHERE lane = ? AND position = ? AND erased IS NULL",
                (mark, row.lane, row.position),
            )
            requester = decode(row.details or "{}").get("requested_by")
            if isinstance(requester, dict):
                self.values.drop(db, _holder_of(row.id), f"{row.id} {requester['in_vault']}")

    def first_with_changed_name(self, db: Connection, rows: Sequence[AuditRow]) -> AuditRow | None:
        """The first of these rows, which are intact themselves, that has a name in the vault that is not."""
        names = self._names_in_vault(db, rows)
        for row in filter(_has_name_in_vault, rows):
            facts = decode(row.facts)
            own = [facts.get("by"), *facts.get("approved_by", ()), decode(row.details or "{}").get("requested_by")]
            for stored in filter(lambda name: isinstance(name, dict), own):
                name = names.get(f"{row.id} {stored['in_vault']}")
                if name is None and row.erased and stored.get("is_requester"):
                    continue
                if name is None or self._fingerprint(name) != stored["in_vault"]:
                    return row
        return None

    def _next_row(self, lane: Lane, record: AuditRecord) -> tuple[list[object], dict[str, str]]:
        """Advance the lane by a record. Returns its row, and the names that go to the vault, by their fingerprints."""
        hidden: dict[str, str] = {}
        facts: Json = {"agent": record.agent, "effect": record.effect, "outcome": record.outcome}
        details: Json = {"salt": os.urandom(8).hex(), "arguments": record.arguments, "reason": record.reason}
        if record.hold_id:
            facts["hold_id"] = record.hold_id
        if record.by or record.approved_by or record.requested_by:
            facts["by"] = self._stored_name(record.by, record, hidden)
            facts["roles"] = list(record.roles)
            facts["approved_by"] = [self._stored_name(name, record, hidden) for name in record.approved_by]
            details["requested_by"] = self._stored_name(record.requested_by, record, hidden)
            if record.erased and record.requested_by:
                hidden.pop(self._fingerprint(record.requested_by), None)
        row: list[object] = [
            lane.number,
            lane.length + 1,
            time.time_ns() // 1000,
            record.kind,
            record.tool,
            encode(facts).decode(),
            record.run_id,
            record.conversation_id,
            encode(record.labels).decode() if record.labels else "{}",
            encode(details).decode(),
            None,
        ]
        personal_digest = chain.digest_of_personal(row)
        if record.erased:
            row[6:] = [None, None, None, None, chain.erasure_mark(self.key, personal_digest)]
        row.append(lane.advance(self.key, row, personal_digest))
        return row, hidden

    def _stored_name(self, name: str | None, record: AuditRecord, hidden: dict[str, str]) -> StoredName:
        """A name such as an email address goes to the vault, where it is encrypted like any other.

        So does that of someone who decides on their own request, since an erasure has to be able to take it out.
        """
        if name is None:
            return None
        is_requester = name == record.requested_by
        decides_for_self = is_requester and name in (record.by, *record.approved_by)
        if not (decides_for_self or find_pii(name, _PERSONAL_KINDS)):
            return name
        stored = {"in_vault": self._fingerprint(name)}
        hidden[stored["in_vault"]] = name
        return stored | {"is_requester": "yes"} if is_requester else stored

    def _fingerprint(self, name: str) -> str:
        return fingerprint(self.key, encode(["name", name]))

    def _names_in_vault(self, db: Connection, rows: Sequence[AuditRow]) -> dict[str, str]:
        """The names that these rows keep in the vault, each under its record's id and its fingerprint."""
        holders = [_holder_of(row.id) for row in filter(_has_name_in_vault, rows)]
        return self.values.read(db, marks(holders), holders) if holders else {}


def microseconds(moment: float) -> int:
    """A Unix time as the column `at` has it."""
    return round(min(max(0.0, moment * 1_000_000), 2.0**62))


def _has_name_in_vault(row: AuditRow) -> bool:
    return _IN_VAULT in row.facts or _IN_VAULT in (row.details or "")


def _record_of(row: AuditRow, names: Mapping[str, str]) -> AuditRecord:
    facts = decode(row.facts)
    details = decode(row.details or "{}")

    def real(name: StoredName) -> str | None:
        return names.get(f"{row.id} {name['in_vault']}") if isinstance(name, dict) else name

    return AuditRecord(
        kind=row.kind,  # type: ignore[arg-type]
        at=_EPOCH + timedelta(microseconds=row.at),
        run_id=row.run_id,
        tool=row.tool,
        arguments=details.get("arguments"),
        by=real(facts.get("by")),
        id=row.id,
        agent=facts["agent"],
        labels=decode(row.labels or "{}"),
        conversation_id=row.conversation_id,
        effect=facts["effect"],
        outcome=facts["outcome"],
        reason=details.get("reason"),
        requested_by=real(details.get("requested_by")),
        approved_by=[name for name in map(real, facts.get("approved_by", ())) if name],
        roles=facts.get("roles", []),
        hold_id=facts.get("hold_id"),
        erased=row.erased is not None,
    )
