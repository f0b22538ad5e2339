"""The writes that a run's owner queues, and which of them it may still make once it has lost the run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from surefoot.errors import RunBusyError, RunCancelledError, SurefootError
from surefoot.journal.codec import decode
from surefoot.journal.controls import chain
from surefoot.journal.controls.audit import AuditRecord
from surefoot.journal.controls.holds import FrozenHolds, Hold, SideEffect, first_to_stop
from surefoot.journal.db.connection import Connection, Row
from surefoot.journal.log import table
from surefoot.journal.log.entries import Entry
from surefoot.journal.money.counters import Counts
from surefoot.journal.queue import tickets
from surefoot.journal.store import Journal, RunRow, lock_run

# The worst that may have happened to the owner for a write still to be made. What survives a takeover by another
# owner survives a cancellation too. Nothing survives the run's deletion.
Survives = Literal["nothing", "cancellation", "takeover"]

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
class Write:
    """One item in an owner's queue: an entry, a statement or a function. With none, it only has the epoch checked."""

    number: int  # Its place among all the owner's writes.
    seq: int  # Its place among the entries. A write that is no entry has that of the entry before it.
    survives: Survives = "nothing"
    entry: str = ""  # As JSON.
    condition: Condition | None = None
    paid: Entry | None = None  # The entry itself, if it says what was spent.
    statement: tuple[str, Sequence[Any]] | None = None
    work: Callable[[Connection], object] | None = None

    def holds_result(self) -> bool:
        """Whether it is an entry with what a tool or a model gave. That takes decoding it, so ask only in trouble."""
        return bool(self.entry) and decode(self.entry)["type"] in ("returned", "finished")


class Commit:
    """One transaction with the writes of some runs. What they share is locked, read and written once for them all."""

    __slots__ = ("_counts", "_entries", "_holds", "_journal", "db", "records")

    def __init__(self, journal: Journal, db: Connection, conditions: list[Condition]) -> None:
        """Ask for all that the conditions need. On PostgreSQL that shares a round trip with the runs' own checks."""
        self.db = db
        self.records: list[AuditRecord] = []
        self._journal = journal
        self._entries: list[Row] = []
        self._holds: FrozenHolds | None = None
        names: list[str] = []
        has_records = False
        for condition in conditions:
            names += condition.locks
            if condition.side_effect and not self._holds:
                self._holds = FrozenHolds(db)
            if condition.records:
                has_records = True
        if names:
            journal.db.lock(db, names)
        if has_records:
            chain.ask_for_lane(db)
        self._counts = Counts(db, sorted(set(names))) if names else None

    def add(self, row: RunRow, writes: list[Write]) -> None:
        """Make a run's writes. Entries are gathered, since one statement for many of them is cheaper."""
        for write in writes:
            if write.entry:
                values = (row.id, row.epoch, write.seq, write.entry)
                if not write.condition or self._admits(write.condition, values):
                    self._entries.append(values)
            elif write.statement:
                self.db.execute(*write.statement)
            elif write.work:
                self._insert_entries()  # The function may read them.
                write.work(self.db)

    def finish(self) -> None:
        """Write what has been gathered."""
        self._insert_entries()
        if self._counts:
            self._counts.save()
        if self.records:
            self._journal.audit.append(self.db, self.records)

    def _admits(self, condition: Condition, entry: Row) -> bool:
        """Whether an entry is to be inserted. If so, this makes the changes that go with it."""
        if condition.was_sent and self.db.execute(_IS_WRITTEN, entry[:3]).fetchone():
            condition.met = True  # If the entry is there already, so is all that its check did.
            return False
        condition.was_sent = True
        if condition.side_effect and self._holds:
            holds = self._holds.all()
            condition.held_by = first_to_stop(holds, condition.side_effect()) if holds else None
        if condition.held_by:
            condition.met = False
        else:
            condition.met = not condition.check or condition.check(self._counts or Counts(self.db, ()))
        if condition.met:
            self.records += condition.records
        return condition.met

    def _insert_entries(self) -> None:
        if self._entries:
            self.db.executemany(table.INSERT, self._entries)
            self._entries = []


def make(commit: Commit, row: RunRow, writes: list[Write], *, owned: bool, new: bool) -> SurefootError | None:
    """Make those of a run's writes that it still may. Returns why the run is no longer ours, if it is not."""
    if owned:
        commit.add(row, writes)
        return None
    db = commit.db
    lock_run(db, row.id)  # Keeps a deletion out until we commit.
    found = db.execute("SELECT status, started FROM runs WHERE id = ?", (row.id,)).fetchone()
    cancelled = not found or found[0] == "cancelled"
    if found and found[1] == row.started and not new:  # Not a later run that was given the same id.
        allowed = ("takeover", "cancellation") if cancelled else ("takeover",)
        surviving = [write for write in writes if write.survives in allowed]
        commit.add(row, surviving)
        if any(write.holds_result() for write in surviving):
            tickets.wake(db, row.id)  # Its new owner may have paused it to ask for that very result.
    else:
        commit.records += _outcomes_of_deleted_run(writes)
    return why_lost(row.id, cancelled)


def _outcomes_of_deleted_run(writes: list[Write]) -> list[AuditRecord]:
    """A run that is erased in the middle of a side effect still leaves a record of it, with nothing personal."""
    conditions = [write.condition for write in writes if write.condition and write.survives == "takeover"]
    return [replace(record, erased=True) for each in conditions if not each.was_sent for record in each.records]


def why_lost(run_id: str, cancelled: bool) -> SurefootError:
    """The error for an owner who finds that the run is no longer its own."""
    if cancelled:
        return RunCancelledError(f"Run {run_id} was cancelled. Only `resume` takes it further.")
    return RunBusyError(f"Another owner has taken run {run_id}. Ask for its result later.")
