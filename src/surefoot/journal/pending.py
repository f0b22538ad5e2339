"""What a run has put to a person, and what they decided."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from surefoot.journal.codec import decode, digest, encode
from surefoot.journal.db.connection import Connection
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import Decision, Request
from surefoot.journal.log.folding import Log
from surefoot.types import Json, PendingKind

COLUMNS = "pending.id, kind, asked, expires, void, decision, item"
ADD = (
    "INSERT INTO pending (run_id, id, kind, asked, expires, void, item, signal) VALUES (?, ?, ?, ?, ?, 0, ?, ?) "
    "ON CONFLICT DO NOTHING"
)
UNDECIDED = "decision IS NULL AND void = 0 AND (expires IS NULL OR expires > ?)"  # Give it the time.
DROP = "DELETE FROM pending WHERE run_id = ? AND id = ? AND decision IS NULL"
# Whether a cut-off call happened is worth knowing even of a run that will never go on, so those items stay.
VOID = "UPDATE pending SET void = 1 WHERE run_id = ? AND kind != 'unknown_outcome'"

_IN_ITEM = (
    "tool",
    "arguments",
    "address",
    "key",
    "exact",
    "requested",
    "values",
    "defaults",
    "reason",
    "call_id",
    "over_limits",
)
_IN_INPUT = ("prompt", "wait_key", "schema")


@dataclass(slots=True)
class PendingItem:
    """Its text is masked."""

    id: str
    kind: PendingKind
    tool: str
    arguments: Json  # As they are shown, and as they will run.
    address: Address
    key: str  # Of the call as it was requested: see `call_key`.
    exact: bool = True  # False if a guard took something out of `arguments` for good.
    requested: Json | None = None  # The arguments before a rule or a handler changed them.
    # What an approval covers. Format 1 has neither.
    values: Json | None = None  # The arguments as validated, defaults included.
    defaults: Json | None = None  # These apply too if the person edits an argument away.
    reason: str | None = None
    call_id: str | None = None
    over_limits: list[str] | None = None  # The Limits that approving it lets the call pass.
    # Of an input:
    prompt: str | None = None
    wait_key: str | None = None
    schema: Json | None = None
    signal: str | None = None  # It is only written.
    asked_at: float = field(default_factory=time.time)
    expires_at: float | None = None
    void: bool = False  # The run was cancelled since. Only a denial still holds.
    decision: Decision | None = None

    @property
    def verdict(self) -> str | None:
        return self.decision["verdict"] if self.decision else None

    def row(self, run_id: str) -> tuple[object, ...]:
        """The values for `ADD`."""
        item = {name: value for name in (*_IN_ITEM, *_IN_INPUT) if (value := getattr(self, name)) is not None}
        return run_id, self.id, self.kind, self.asked_at, self.expires_at, encode(item).decode(), self.signal


def read_items(db: Connection, run_id: str) -> dict[str, PendingItem]:
    rows = db.execute(f"SELECT {COLUMNS} FROM pending WHERE run_id = ? ORDER BY asked, id", (run_id,))
    return {row[0]: item_of(*row) for row in rows}


def item_of(
    id: str, kind: PendingKind, asked: float, expires: float | None, void: int, decision: str | None, item: str
) -> PendingItem:
    """From a row of `COLUMNS`."""
    stored = decode(item) | {"kind": kind}
    stored["address"] = Address(stored["address"])
    decided = decode(decision) if decision else None
    return PendingItem(id, **stored, asked_at=asked, expires_at=expires, void=bool(void), decision=decided)


def decided_at() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def expire(db: Connection, run_id: str) -> None:
    """Decide the items whose time is up. Whoever decides an item does this first, so a race has one winner."""
    at = decided_at()
    denied, expired = (
        encode({"verdict": verdict, "by": "the time-out", "at": at, "timed_out": True}).decode()
        for verdict in ("denied", "expired")
    )
    db.execute(
        "UPDATE pending SET decision = CASE WHEN kind = 'approval' THEN ? ELSE ? END "
        "WHERE run_id = ? AND decision IS NULL AND void = 0 AND expires <= ?",
        (denied, expired, run_id, time.time()),
    )


def call_key(name: str, request: Request) -> str:
    return digest(encode([name, request]))


def item_id(address: Address, kind: PendingKind, key: str, about: object) -> str:
    return digest(encode([address, kind, key, about]), 5)


def unknown_outcome(address: Address, name: str, request: Request, attempt: int, arguments: Json) -> PendingItem:
    """It concerns one attempt: a decision about it says nothing of the next."""
    key = call_key(name, request)
    return PendingItem(
        item_id(address, "unknown_outcome", key, attempt), "unknown_outcome", name, arguments, address, key
    )


def cut_off_items(log: Log) -> list[PendingItem]:
    """An item for each side effect that has no outcome. An owner that was killed could not store these."""
    with_work = {address.parent for inner in log.effects for address in inner.lineage() if not address.word}
    items = []
    for effect in log.effects.values():
        # In format 1, a call with effects beneath it is most likely a sub-agent, which is safe to enter again.
        risky = effect.address not in with_work if effect.side_effect is None else effect.side_effect
        if effect.kind == "call" and effect.was_cut_off and risky:
            arguments = effect.arguments or {}
            items.append(unknown_outcome(effect.address, effect.name, effect.request, effect.attempts, arguments))
            items[-1].asked_at = effect.started_at
    return items


def is_open(item: PendingItem, log: Log) -> bool:
    """Whether it still waits for someone. A call's outcome may come in after it was asked about."""
    if item.decision or item.void or (item.expires_at and item.expires_at <= time.time()):
        return False
    effect = log.effects.get(item.address)
    return item.kind != "unknown_outcome" or effect is None or effect.was_cut_off
