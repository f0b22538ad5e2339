"""The writes that a run's owner queues, and which of them it may still make once it has lost the run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from surefoot.errors import RunBusyError, RunCancelledError, SurefootError
from surefoot.journal.codec import decode
from surefoot.journal.controls.audit import AuditRecord
from surefoot.journal.controls.holds import FrozenHolds, Hold, SideEffect, first_to_stop
from surefoot.journal.db.connection import Connection
from surefoot.journal.money.counters import Counts
from surefoot.journal.queue import tickets
from surefoot.journal.store import RunRow

# The worst that may have happened to the owner for a write still to be made. What survives a takeover by another
# owner survives a cancellation too. Nothing survives the run's deletion.
Survives = Literal["nothing", "cancellation", "takeover"]

APPEND = "INSERT INTO entries VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
_IS_WRITTEN = "SELECT 1 FROM entries WHERE run_id = ? AND epoch = ? AND seq = ?"


@dataclass(slots=True)
class Condition:
    """What decides whether an entry is written. After a `flush` that did not raise, `met` says whether it was.

    `check` gets the counters named in `locks`, which no other transaction can change meanwhile. What it does to them is
    committed with the entry, exactly once, so it must do nothing if it returns false. It may be called more than once
    and in any thread.
    """

    check: Callable[[Counts], bool] | None = None
    locks: Sequence[str] = ()
    # If the entry starts a side effect, it is not written while a hold stops that. This is called only if any is on.
    side_effect: Callable[[], SideEffect] | None = None
    records: Sequence[AuditRecord] = ()  # They are added with the entry, exactly once.
    met: bool = False
    held_by: Hold | None = None  # The hold that kept the entry from being written.
    was_sent: bool = False  # In a commit that may have been made, even if it seemed to fail.


@dataclass(slots=True)
class Commit:
    """What the runs in one commit share, so that each of these is read and written once for them all."""

    db: Connection
    counts: Counts
    holds: FrozenHolds | None  # Set if a side effect is to start.
    records: list[AuditRecord] = field(default_factory=list)

    def meets(self, condition: Condition) -> bool:
        """Judge a condition, and if it holds, make the changes that go with its entry."""
        if condition.side_effect and self.holds:
            holds = self.holds.all()
            condition.held_by = first_to_stop(holds, condition.side_effect()) if holds else None
        if condition.held_by or (condition.check and not condition.check(self.counts)):
            return False
        self.records += condition.records
        return True


@dataclass(slots=True)
class Write:
    """One item in an owner's queue: an entry, a statement or a function."""

    number: int  # Its place among all the owner's writes.
    seq: int  # Its place among the entries. A statement has that of the entry before it.
    sql: str  # Empty if it only has the epoch checked.
    values: Sequence[Any] = ()
    survives: Survives = "nothing"
    condition: Condition | None = None
    work: Callable[[Connection], object] | None = None  # In place of `sql`.

    def holds_result(self) -> bool:
        """Whether it is an entry with what a tool or a model gave. That takes decoding it, so ask only in trouble."""
        return self.sql is APPEND and decode(self.values[-1])["type"] in ("returned", "finished")


def make(commit: Commit, row: RunRow, writes: list[Write], *, owned: bool, new: bool) -> SurefootError | None:
    """Make those of a run's writes that it still may. Returns why the run is no longer ours, if it is not."""
    db = commit.db
    lost = None
    if not owned:
        db.execute("UPDATE runs SET epoch = epoch WHERE id = ?", (row.id,))  # Keeps a deletion out until we commit.
        found = db.execute("SELECT status, started FROM runs WHERE id = ?", (row.id,)).fetchone()
        cancelled = not found or found[0] == "cancelled"
        lost = why_lost(row.id, cancelled)
        ours = found and found[1] == row.started and not new  # Not a later run that was given the same id.
        allowed = ("takeover", "cancellation") if cancelled else ("takeover",)
        if not ours:
            commit.records += _outcomes_of_deleted_run(writes)
        writes = [write for write in writes if ours and write.survives in allowed]
    for write in writes:
        if condition := write.condition:
            # If the entry is there already, so is all that its check did.
            if condition.was_sent and db.execute(_IS_WRITTEN, write.values[:3]).fetchone():
                condition.met = True
                continue
            condition.was_sent = True
            condition.met = commit.meets(condition)
            if condition.met:
                db.execute(write.sql, write.values)
        elif write.sql:
            db.execute(write.sql, write.values)
        elif write.work:
            write.work(db)
    if lost and any(write.holds_result() for write in writes):
        tickets.wake(db, row.id)  # Its new owner may have paused it to ask for that very result.
    return lost


def _outcomes_of_deleted_run(writes: list[Write]) -> list[AuditRecord]:
    """A run that is erased in the middle of a side effect still leaves a record of it, with nothing personal."""
    conditions = [write.condition for write in writes if write.condition and write.survives == "takeover"]
    return [replace(record, erased=True) for each in conditions if not each.was_sent for record in each.records]


def why_lost(run_id: str, cancelled: bool) -> SurefootError:
    """The error for an owner who finds that the run is no longer its own."""
    if cancelled:
        return RunCancelledError(f"Run {run_id} was cancelled. Only `resume` takes it further.")
    return RunBusyError(f"Another owner has taken run {run_id}. Ask for its result later.")
