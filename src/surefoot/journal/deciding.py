"""The changes that are made to pending items: adding, deciding, timing out, voiding and releasing them.

Every interface comes through here. So this is where an item's policy is judged, and where the audit record of each
doubt and decision is written, in the commit that stores it.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace

from surefoot.errors import UsageError
from surefoot.guardrails.vault import Vault
from surefoot.journal import pending
from surefoot.journal.codec import decode, encode
from surefoot.journal.controls import holds
from surefoot.journal.controls.audit import AuditKind, AuditLog, AuditRecord
from surefoot.journal.controls.policy import SignOff, Tally
from surefoot.journal.db.connection import Connection
from surefoot.journal.db.database import Database
from surefoot.journal.log import table
from surefoot.journal.log.entries import Decision
from surefoot.journal.log.folding import fold
from surefoot.journal.money import counters
from surefoot.journal.pending import PendingItem, decided_at
from surefoot.journal.privacy.values import of_run
from surefoot.journal.queue import tickets as queue

_ONE = "run_id = ? AND id = ?"
_OPEN = "decision IS NULL AND void = 0"
_DECIDE = f"UPDATE pending SET decision = ? WHERE {_ONE} AND {_OPEN}"


class Decider:
    """Changes pending items. Each method works inside the caller's transaction, and does no harm if it is repeated."""

    def __init__(self, database: Database, audit: AuditLog) -> None:
        self._database = database
        self._audit = audit

    def add(self, db: Connection, run_id: str, item: PendingItem) -> None:
        """Store an item, unless it is there already."""
        frozen = holds.FrozenHolds(db) if item.hold_id else None
        added = db.execute(pending.ADD, item.row(run_id))
        if frozen and item.hold_id not in [hold.id for hold in frozen.all()]:  # It has ended since it stopped the call.
            self._release(db, run_id, item.id)
        if item.kind == "held" and not item.hold_id:  # Its tool is still switched off, so it waits once more.
            sql = f"UPDATE pending SET decision = NULL, expires = ? WHERE {_ONE}"
            db.execute(sql, (item.expires_at, run_id, item.id))
        if item.kind == "unknown_outcome" and added.rowcount:
            items = pending.read_items(db, run_id).values()
            self._audit.append(db, [self._about(db, run_id).in_doubt(item, items)])
        if item.replaces and added.rowcount:
            earlier = pending.read_items(db, run_id).get(item.replaces)
            if earlier and not earlier.void:
                self._audit.append(db, self._about(db, run_id).voided(earlier, item.reason))

    def decide(
        self,
        db: Connection,
        run_id: str,
        seen: PendingItem,
        decision: Decision,
        values: Mapping[str, Sequence[tuple[str, str]]],
        signature: SignOff | None,
    ) -> Decision | None:
        """Store a decision about an item as it was `seen`, with the real `values` that it brings, by holder.

        Returns:
            The decision that stands. That is this one if it came first, also when the policy needs more approvals.
            None if the item is gone or void.

        Raises:
            UsageError: If the item's policy does not allow the decision. The transaction must then be rolled back.
        """
        self.expire(db, run_id)
        db.execute(f"UPDATE pending SET void = void WHERE {_ONE}", (run_id, seen.id))  # One decision at a time.
        item = pending.read_items(db, run_id).get(seen.id)
        if item is None or item.void:
            return None
        if signature and any(each.token == signature.token for each in item.tally.signatures):
            return decision
        is_approval = decision["verdict"] == "approved"
        if is_approval and item.policy:
            item.policy.check_approver(item.tool, signature)
        if item.decision:
            return item.decision
        for holder, held in values.items():
            self._audit.values.keep(db, holder, held)
        about = self._about(db, run_id)
        if is_approval and signature:
            records = self._approve(db, about, seen, item, decision, signature)
        else:
            records = about.decided(item, decision, signature.roles if signature else ())
            self._close(db, run_id, item, decision)
        self._audit.append(db, records)
        return decision

    def expire(self, db: Connection, run_id: str) -> None:
        """Decide the items whose time is up. Whoever decides an item does this first, so a race has one winner."""
        sql = f"SELECT {pending.COLUMNS} FROM pending WHERE run_id = ? AND {_OPEN} AND expires <= ? ORDER BY id"
        for row in db.execute(sql, (run_id, time.time())).fetchall():
            item = pending.item_of(*row)
            decision: Decision = {
                "verdict": "denied" if item.kind == "approval" else "expired",
                "by": "the time-out",
                "at": decided_at(),
                "timed_out": True,
            }
            is_first = db.execute(_DECIDE, (encode(decision).decode(), run_id, item.id)).rowcount
            if is_first and item.kind == "approval":
                self._audit.append(db, self._about(db, run_id).decided(item, decision, ()))

    def void(self, db: Connection, run_id: str) -> None:
        """The run is cancelled. Whether a cut-off call happened is still worth knowing, so only those items stay."""
        to_void = "run_id = ? AND kind != 'unknown_outcome' AND void = 0"
        db.execute(f"UPDATE pending SET void = void WHERE {to_void}", (run_id,))  # An approval comes before or never.
        items = pending.read_items(db, run_id).values()
        db.execute(f"UPDATE pending SET void = 1 WHERE {to_void}", (run_id,))
        if not any(item.approvers for item in items):
            return
        log = fold(entry for entry in table.read_entries(db, run_id) if "address" in entry)
        now_void = [replace(item, void=True) for item in items]
        lost = pending.voided_among(now_void, log) - pending.voided_among(items, log)
        about = self._about(db, run_id)
        for item in items:
            if item.id in lost:
                self._audit.append(db, about.voided(item, "The run was cancelled."))

    def release_hold(self, db: Connection, hold_id: str, by: str | None) -> None:
        """End a hold, and let the calls that it stopped go on."""
        if holds.remove(db, self._audit, hold_id, by):
            sql = f"SELECT run_id, id FROM pending WHERE kind = 'held' AND {_OPEN} AND item LIKE ? ORDER BY asked"
            for run_id, item_id in db.execute(sql, (f'%"hold_id":"{hold_id}"%',)).fetchall():
                self._release(db, run_id, item_id)

    def _release(self, db: Connection, run_id: str, item_id: str) -> None:
        decision: Decision = {"verdict": "released", "by": "the end of the hold", "at": decided_at()}
        db.execute(_DECIDE, (encode(decision).decode(), run_id, item_id))
        queue.wake(db, run_id)

    def _approve(
        self,
        db: Connection,
        about: "_Records",
        seen: PendingItem,
        item: PendingItem,
        decision: Decision,
        signature: SignOff,
    ) -> list[AuditRecord]:
        """Add one approval to the item's tally, and close the item if it is the last one needed."""
        if item.tally.edits != seen.tally.edits:
            raise UsageError(f"Someone has just edited this call of {item.tool}. Look at it again before you approve.")
        records = []
        if (edited := decision.get("arguments")) is not None:
            if not item.editable:
                raise UsageError(f"This call of {item.tool} cannot be edited. Approve it as it is, or deny it.")
            records += about.voided(item, "The arguments were edited.")
            item.tally = Tally([], edited, item.tally.edits + 1)
        elif any(each.person == signature.person for each in item.tally.signatures):
            raise UsageError(f"That person has already approved this call of {item.tool}. It needs someone else too.")
        item.tally.signatures.append(signature)
        tally = encode(asdict(item.tally)).decode()
        db.execute(f"UPDATE pending SET tally = ? WHERE {_ONE}", (tally, about.run_id, item.id))
        if len(item.tally.signatures) >= (item.policy.count if item.policy else 1):
            self._close(db, about.run_id, item, {**decision, "arguments": item.tally.edited})
        return records + about.decided(item, decision, signature.roles)

    def _close(self, db: Connection, run_id: str, item: PendingItem, decision: Decision) -> None:
        db.execute(_DECIDE, (encode(decision).decode(), run_id, item.id))
        queue.wake(db, run_id)
        if decision["verdict"] == "rerun":
            counters.did_not_act(db, self._database.lock, run_id, item.address)

    def _about(self, db: Connection, run_id: str) -> "_Records":
        sql = "SELECT agent, labels, conversation_id, requested_by FROM runs WHERE id = ?"
        agent, labels, conversation_id, requested_by = db.execute(sql, (run_id,)).fetchone()
        vault = Vault(b"", self._audit.values.read(db, "?", [of_run(run_id)]))
        shared = AuditRecord(
            "approved",
            run_id=run_id,
            agent=agent,
            labels=decode(labels or "{}"),
            conversation_id=conversation_id,
            requested_by=vault.unmask(requested_by),
        )
        return _Records(run_id, shared, vault)


class _Records:
    """Makes the audit records of doubts and decisions in one run."""

    def __init__(self, run_id: str, shared: AuditRecord, vault: Vault) -> None:
        self.run_id = run_id
        self._shared = shared
        self._vault = vault

    def decided(self, item: PendingItem, decision: Decision, roles: Sequence[str]) -> list[AuditRecord]:
        """The record of a decision. The answer to a question has none."""
        verdict = decision["verdict"]
        if verdict in ("approved", "denied"):
            record = self._of(item, verdict, decision["by"])
        elif verdict in ("resolved", "rerun"):
            record = self._of(item, "resolved", decision["by"])
            record.outcome = "happened" if verdict == "resolved" else "did_not_happen"
        else:
            return []
        record.reason = decision.get("reason") or item.reason
        record.roles = roles
        return [record]

    def in_doubt(self, doubt: PendingItem, items: Iterable[PendingItem]) -> AuditRecord:
        """The record of a call that may or may not have happened. `items` are all of its run's, the oldest first."""
        record = self._of(doubt, "call", None)
        record.outcome = "in_doubt"
        for item in items:
            if item.address == doubt.address and item.verdict == "approved":
                record.approved_by = self._vault.unmask(item.approvers)
        return record

    def voided(self, item: PendingItem, why: str | None) -> list[AuditRecord]:
        """A record for each approval that the item has, in the name of whoever gave it."""
        return [replace(self._of(item, "voided", name), reason=why) for name in item.approvers]

    def _of(self, item: PendingItem, kind: AuditKind, by: str | None) -> AuditRecord:
        return replace(
            self._shared,
            kind=kind,
            tool=item.tool,
            arguments=item.will_run,
            by=self._vault.unmask(by),
            labels=item.labels or self._shared.labels,
            effect=item.address,
        )
