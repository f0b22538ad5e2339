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
    was_sent: bool = False  # Of an entry: it was in a commit that may have been made, even if it seemed to fail.

    def holds_result(self) -> bool:
        """Whether it is an entry with what a tool or a model gave. That takes decoding it, so ask only in trouble."""
        return bool(self.entry) and decode(self.entry)["type"] in ("returned", "finished")


class Commit:
    """One transaction with the writes of some runs. What they share is locked, read and written once for them all."""

    __slots__ = ("_counts", "_holds", "_journal", "_rows", "db", "records")

    def __init__(self, journal: Journal, db: Connection, conditions: list[Condition]) -> None:
        """Ask for all that the conditions need. On PostgreSQL that shares a round trip with the runs' own checks."""
        self.db = db
        self.records: list[AuditRecord] = []
        self._journal = journal
        self._rows: list[Row] = []  # For the table `entries`. Those of all the runs share a statement.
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
        """Make a run's writes."""
        lines: list[str] = []
        seq = 0
        stored_up_to = None
        for write in writes:
            if write.entry:
                if write.was_sent:
                    if stored_up_to is None:
                        stored_up_to = table.last_written(self.db, row.id, row.epoch, writes[-1].seq)
                    if write.seq <= stored_up_to:  # That commit was made, with all that its conditions did.
                        continue
                write.was_sent = True
                if not write.condition or self._meets(write.condition):
                    lines.append(write.entry)
                    seq = write.seq
            elif write.statement:
                self.db.execute(*write.statement)
            elif write.work:
                if lines:  # The function may read them.
                    self.db.execute(table.INSERT, (row.id, row.epoch, seq, table.SEPARATOR.join(lines)))
                    lines = []
                write.work(self.db)
        if lines:
            self._rows.append((row.id, row.epoch, seq, table.SEPARATOR.join(lines)))

    def finish(self) -> None:
        """Write what has been gathered."""
        if self._rows:
            self.db.executemany(table.INSERT, self._rows)
        if self._counts:
            self._counts.save()
        if self.records:
            self._journal.audit.append(self.db, self.records)

    def _meets(self, condition: Condition) -> bool:
        """Judge a condition, and if it holds, make the changes that go with its entry."""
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
    outcomes = [write for write in writes if write.survives == "takeover" and not write.was_sent]
    return [replace(record, erased=True) for each in outcomes if each.condition for record in each.condition.records]


def why_lost(run_id: str, cancelled: bool) -> SurefootError:
    """The error for an owner who finds that the run is no longer its own."""
    if cancelled:
        return RunCancelledError(f"Run {run_id} was cancelled. Only `resume` takes it further.")
    return RunBusyError(f"Another owner has taken run {run_id}. Ask for its result later.")
