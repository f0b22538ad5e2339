"""What holds and the audit record add to the entries of a side effect. Neither costs a commit of its own."""

import time
from collections.abc import Sequence
from functools import partial

from surefoot.journal.controls import holds
from surefoot.journal.controls.audit import AuditKind, AuditRecord, Outcome
from surefoot.journal.controls.holds import SETTLING_TIME, Hold, SideEffect
from surefoot.journal.controls.policy import Excess
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import EffectEntry, Head, arguments_of
from surefoot.journal.writing.writes import Condition
from surefoot.kernel.scope import Scope


class Oversight:
    """Watches over one call or step that has a side effect. Its Slot asks it about each entry that it writes.

    A `started` entry is written only if no hold stops it. The entry that first says how an attempt ended takes the
    call's audit record with it.
    """

    __slots__ = ("_address", "_head", "_names", "_scope", "_start", "_started_at", "excesses", "lacks_record")

    def __init__(self, scope: Scope, address: Address, head: Head, names: Sequence[str]) -> None:
        """`names` are today's name of the tool or step, and then any others that it has had."""
        self._scope = scope
        self._address = address
        self._head = head
        self._names = names
        self._start: Condition | None = None
        self._started_at = 0.0
        self.excesses: Sequence[Excess] = ()  # The Limits that the call is about to pass, with approval.
        past = scope.run.log.effects.get(address)
        self.lacks_record = past is not None and past.was_cut_off  # An attempt has begun, and has no outcome yet.

    def condition_for(self, entry: EffectEntry) -> Condition | None:
        """What has to be judged or added in the commit that writes this entry, if anything."""
        step = entry["type"]
        if step == "started":
            self._started_at = time.monotonic()
            self._start = Condition()
            self._start.side_effect = partial(_side_effect, self._scope, self._names)
            if self.excesses:
                self._start.records = [self._record("limit", "passed", each.sentence()) for each in self.excesses]
            return self._start
        if step == "withdrawn" and (start := self._start):
            return Condition(lambda counts: start.met)  # There is nothing to withdraw if a hold kept it from starting.
        records = self.records_for(entry)
        if not records:
            return None
        if records[0].outcome == "failed":
            self._scope.run.recorder.writer.call_attention(f"A call of {self._names[0]} failed.")
        condition = Condition()
        condition.records = records
        return condition

    def records_for(self, entry: EffectEntry) -> list[AuditRecord]:
        """The call's audit record, if this entry is the first to give its outcome."""
        if not self.lacks_record or entry["type"] not in ("returned", "finished"):
            return []
        self.lacks_record = False
        return [self._record("call", "failed" if self._has_failed(entry) else "done")]

    @property
    def held_by(self) -> Hold | None:
        """After the flush of a `started` entry: the hold that kept it from being written."""
        return self._start.held_by if self._start else None

    @property
    def is_start_stale(self) -> bool:
        """Whether the start was judged so long ago that `runs.hold` may have stopped waiting for the call to begin."""
        return time.monotonic() - self._started_at > SETTLING_TIME / 2

    async def find_hold(self) -> Hold | None:
        """The first of the holds that are on now which stops the call."""
        current = await self._scope.run.recorder.journal.db.read(holds.read)
        return holds.first_to_stop(current, _side_effect(self._scope, self._names))

    def _has_failed(self, entry: EffectEntry) -> bool:
        if "returned" in entry:
            return entry["returned"]["failed"]
        if "error" in entry:
            return entry["error"]["type"] != "GuardrailBlockedError"  # A guard blocks a result, and not the deed.
        message = (entry["result"] or {}).get("message")
        return message is not None and "is_error" in self._scope.run.log.contents[message]

    def _record(self, kind: AuditKind, outcome: Outcome, reason: str | None = None) -> AuditRecord:
        scope = self._scope
        row = scope.run.recorder.writer.row
        approved = scope.approval_at(self._address)
        record = AuditRecord(kind)
        record.run_id = row.id
        record.tool = self._names[0]
        record.arguments = arguments_of(self._head)
        record.agent = row.agent
        record.labels = scope.shared.labels
        record.conversation_id = row.conversation_id
        record.effect = self._address
        record.outcome = outcome
        record.reason = reason
        if scope.shared.requesters:
            record.requested_by = scope.shared.requesters[-1]
        if approved:
            record.arguments = scope.scrub(approved.will_run)
            record.approved_by = scope.unmask(approved.approvers)
        return record


def _side_effect(scope: Scope, names: Sequence[str]) -> SideEffect:
    return SideEffect(names, scope.agent_names, scope.shared.labels)
