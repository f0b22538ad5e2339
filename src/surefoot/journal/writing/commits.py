"""How an owner's writes are committed. The runs on one event loop share commits, and each checks its run's epoch.

An exception may arrive at any line, from a signal handler, and any task may be cancelled. So a write leaves its queue
only after it has been committed, each change to a queue is one step, and committing a write twice does no harm.
"""

import asyncio
import itertools
import logging
import math
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from surefoot.errors import JournalError, RunCancelledError, SurefootError
from surefoot.journal import owner as owners
from surefoot.journal.codec import encode
from surefoot.journal.db.connection import Connection
from surefoot.journal.db.jobs import Job, JournalUnavailableError, TryAgain, holding
from surefoot.journal.log.entries import Entry
from surefoot.journal.store import Journal, RunRow
from surefoot.journal.writing.writes import Commit, Condition, Survives, Write, make, why_lost
from surefoot.pool import call_on, wake

HEARTBEAT = 2.0  # An idle owner renews its lease, and so learns of a cancellation, about this often.

_DISOWN = "UPDATE runs SET owner = ? WHERE id = ? AND owner = ? AND status = 'running'"


class Committer(ABC):
    """The queue of one owner's writes. They are committed in order, for as long as the run is still that owner's.

    `append`, `execute` and `queue` add to it and return at once. `flush` waits until all of that is committed.
    """

    def __init__(self, journal: Journal, row: RunRow, *, new: bool) -> None:
        self.journal = journal
        self.row = row
        self.new = new  # Its row has yet to be created.
        self.failure: SurefootError | None = None  # Once set, nothing new may start.
        self.on_cancel: Callable[[], object] | None = None  # Called if a commit that nobody awaits finds it cancelled.
        self.ended = False  # Whether a write has been queued that gives the run another status than `running`.
        self.is_owner = True  # As the commit that is under way has found.
        self.paid: dict[int, Write] = {}  # The entries that say what was spent, once a commit has taken them up.
        self._writes = [Write(0, 0)]  # The last write that was committed, then all that are still to be.
        self._tried = 0  # The number of the last write whose commit has ended, well or badly.
        self._flushing = 0  # How many tasks are in `flush`.
        self._released = False
        self._met_outage = False  # Whether its last failed commit may succeed when it is tried again.
        self._number = next(_numbers)
        self._maker = asyncio.current_task()
        self._group = _Group.of(journal)
        self._group.members.add(self)  # Not before it is whole: from here on, others may release it.
        owners.active.add(row.owner)

    @abstractmethod
    def lock_row(self, db: Connection, now: float) -> Callable[[], object]:
        """Lock the run's row, and create or renew it if that is due. The function given says whether the run is ours.

        On PostgreSQL nothing is sent until that is called.
        """

    def append(self, entry: Entry, outcome: bool = False, condition: Condition | None = None) -> None:
        """Queue an entry. It is committed soon, or by `flush`. `outcome` marks the result of a started effect."""
        last = self._writes[-1]
        survives: Survives = "takeover" if outcome else "nothing"
        paid = entry if "spend" in entry else None
        self._writes.append(Write(last.number + 1, last.seq + 1, survives, encode(entry).decode(), condition, paid))
        if self not in self._group.behind:
            self._group.enqueue(self)

    def execute(self, sql: str, values: Sequence[Any], *, survives: Survives = "nothing") -> None:
        """Queue a statement. It must be safe to repeat, since a commit whose outcome was not learnt is sent again."""
        last = self._writes[-1]
        self._writes.append(Write(last.number + 1, last.seq, survives, statement=(sql, values)))
        self._group.enqueue(self)

    def queue(self, work: Callable[[Connection], object], *, survives: Survives = "nothing") -> None:
        """Like `execute`, for a function. It may be called in any thread."""
        last = self._writes[-1]
        write = Write(last.number + 1, last.seq, survives)
        write.work = work
        self._writes.append(write)
        self._group.enqueue(self)

    async def flush(self, *, durable: bool = False) -> None:
        """Return once all that is queued is committed under our epoch; raise if it cannot be.

        `durable` is for when a side effect follows: the commit then survives a power cut too.
        """
        self._flushing += 1
        try:
            if durable:
                self._prepare_for_side_effect()
            alone = len(self._group.members) == 1
            wanted = self._writes[-1].number
            if alone:  # With nobody to share a commit with, there is no reason to wait for the loop's next turn.
                self._group.commit_now()
            if self._tried < wanted:
                await self._wait(wanted)
            if durable and not self.failure:
                await self.journal.db.sync(alone=alone)
            if not self.failure and abs(time.time() - self.row.updated) > 2 * HEARTBEAT:
                self._check_epoch()  # We may have been frozen since the epoch was checked, and replaced.
                await self._wait(self._writes[-1].number)
        except JournalError as error:
            self.failure = self.failure or error
        finally:
            self._flushing -= 1
        if self.failure:
            raise self.failure

    def release(self) -> None:
        """Give up the run. What is still queued is committed in the background, even if the event loop closes."""
        self.on_cancel = None
        if not self._released:
            owners.active.discard(self.row.owner)
            if len(self._writes) > 1 and not self._is_behind():  # The caller has been told that these writes failed.
                self._group.let_go_after_failure(self)
            elif self.row.status == "running" and not self.ended:
                self._writes.append(self._disowning())
            self._released = True
        self._group.leave(self)

    def _check_epoch(self) -> None:
        """Have a commit renew the lease, and find out whether the run is still ours."""
        last = self._writes[-1]
        self._writes.append(Write(last.number + 1, last.seq))
        self._group.enqueue(self)

    def _prepare_for_side_effect(self) -> None:
        if self.journal.why_in_memory:
            raise JournalError(
                f"{self.journal.why_in_memory} No side effect starts without a journal that outlives the process. "
                "To run without one all the same, set SUREFOOT_DB=:memory:."
            )
        self.queue(self.journal.db.advance_mark)

    def _disowning(self) -> Write:
        """The write that says that the run has no owner. Other processes would take us for it while this one lives."""
        last = self._writes[-1]
        return Write(last.number + 1, last.seq, statement=(_DISOWN, (owners.NOBODY, self.row.id, self.row.owner)))

    def _has_unstored_result(self) -> bool:
        return any(write.holds_result() for write in self._writes[1:])

    def _shut_out(self) -> None:
        """Release the run on behalf of a task that can no longer do so, and let that task start nothing more."""
        self.failure = self.failure or why_lost(self.row.id, cancelled=True)
        self.release()

    def _is_behind(self) -> bool:
        """Whether it has writes that no commit has tried yet."""
        return self._tried < self._writes[-1].number

    async def _wait(self, wanted: int) -> None:
        while self._tried < wanted:
            self._group.enqueue(self)
            waiter = self._group.loop.create_future()
            self._group.waiters.append(waiter)
            await waiter


_Batch = tuple[Committer, list[Write]]


class _Group:
    """The owners of one journal on one event loop, who share their commits.

    A commit runs on the loop if it is quick, and otherwise in a thread.
    """

    def __init__(self, journal: Journal, loop: asyncio.AbstractEventLoop) -> None:
        self.journal = journal
        self.loop = loop
        self.members: set[Committer] = set()
        self.waiters: list[asyncio.Future[None]] = []  # All are woken when a commit ends, and look for themselves.
        self.behind: dict[Committer, None] = {}  # The members with writes for the next commit, as an ordered set.
        self._cancelled: list[Committer] = []
        self.lock = threading.RLock()  # One commit at a time, in whichever thread.
        self._job: Job[None] | None = None  # When it finishes, the loop takes up what was queued meanwhile.
        self._scheduled = False
        self._timer = loop.call_later(HEARTBEAT, self._beat)

    @classmethod
    def of(cls, journal: Journal) -> "_Group":
        """The group of the running event loop."""
        key = (journal, asyncio.get_running_loop())
        group = _groups.get(key) or _groups.setdefault(key, cls(*key))
        if group._timer.cancelled() or group._timer.when() < group.loop.time() - HEARTBEAT:
            group._timer.cancel()  # An exception may have kept it from setting itself again.
            group._timer = group.loop.call_later(HEARTBEAT / 2, group._beat)
        return group

    def leave(self, member: Committer) -> None:
        """Take a member out. A thread commits what it has left, since the loop may be about to close."""
        if member._is_behind() and _groups.get((self.journal, self.loop)) is self:
            self.behind[member] = None
            self._commit_in_thread()
            if self._job:
                self.journal.note_last_commit(member.row.id, self._job)
        self.members.discard(member)
        if not self.members and _groups.get((self.journal, self.loop)) is self:
            self._timer.cancel()
            del _groups[self.journal, self.loop]

    def enqueue(self, member: Committer) -> None:
        """Have a member's writes go with the next commit, and see that there is one."""
        self.behind[member] = None
        if not self._scheduled and (not self._job or self._job.finished):
            self.loop.call_soon(self._advance)
            self._scheduled = True

    def commit_now(self) -> None:
        """Make or start a commit, unless one is under way."""
        if not self.behind or (self._job and not self._job.finished):
            return None
        if not self.journal.db.can_commit_at_once():
            return self._commit_in_thread()
        try:
            holding(self.lock, self._commit_all)
        except (TryAgain, JournalUnavailableError):
            self._commit_in_thread()
        except SurefootError as error:
            self._fail(error)

    def let_go_after_failure(self, member: Committer) -> None:
        """Give up a run whose last writes have failed. If an outage kept a result out, they are tried until it ends."""
        run = member.row
        if member.new or not (member._met_outage and member._has_unstored_result()):
            give_up_claim(self.journal, run.id, run.owner)
            return
        writes = [*member._writes[1:], member._disowning()]

        def attempt() -> None:
            try:
                self.journal.db.commit(lambda db: self._write_all([(member, writes)], time.time(), db))
            except JournalError as error:
                if not isinstance(error, JournalUnavailableError):
                    give_up_claim(self.journal, run.id, run.owner)
                raise
            owners.active.discard(run.owner)

        owners.active.add(run.owner)  # Until then the run is not one that crashed, and its call is not in doubt.
        self.journal.db.backlog.add(run.id, attempt, holds_result=True)

    def _commit_in_thread(self) -> None:
        job = Job(_PatientCommit(self).attempt, math.inf, self.journal.db.longest_pause)
        job.on_finish = self._finish_job
        try:
            self._job = self.journal.db.start(job)
        except JournalError as error:
            self._fail(error)

    def _finish_job(self, job: Job[None]) -> None:
        if error := job.error:
            self._fail(error if isinstance(error, SurefootError) else _unexpected(error))
        job.finished = True
        call_on(self.loop, self._advance)

    def _advance(self) -> None:
        """On the loop: commit what is queued, and tell those who wait for a commit or have been cancelled."""
        self._scheduled = False
        try:
            if self.behind:
                self.commit_now()
        except Exception as error:  # No caller is there to take it, and the runs must not wait for ever.
            self._fail(_unexpected(error))
            raise
        finally:
            while self._cancelled:
                member = self._cancelled.pop()
                if member.on_cancel and not member._flushing:
                    member.on_cancel()
            if self.waiters:
                wake(self.waiters)

    def _beat(self) -> None:
        """Renew the leases of the members that have not written for a while."""
        self._timer = self.loop.call_later(HEARTBEAT / 2, self._beat)
        now = time.time()
        for member in list(self.members):
            is_due = abs(now - member.row.updated) > HEARTBEAT  # The clock may have been set back.
            if is_due and not member.failure and not member._is_behind():
                member._check_epoch()
        self._advance()

    def _commit_all(self) -> None:
        """One attempt at committing all that is queued. It may run in any thread."""
        batches: list[_Batch] = []
        for member in self.behind.copy():
            if member._released and member.new:  # It has done nothing, and its id may be in use again.
                self._give_up(member, why_lost(member.row.id, cancelled=True))
            else:
                batches.append((member, member._writes[1:]))
        if not batches:
            return
        if len(batches) > 1:  # Rows are locked in order, so that two processes do not deadlock.
            batches.sort(key=lambda batch: batch[0].row.id)
        now = time.time()
        lost = self.journal.db.commit(partial(self._write_all, batches, now))
        for member, writes in batches:
            if member not in lost:
                member.new = False
                member.row.updated = now
            elif member.failure is None:
                member.failure = lost[member]
                if isinstance(member.failure, RunCancelledError):
                    self._cancelled.append(member)
            del member._writes[: len(writes)]
            member._writes[0].work = None  # It may refer to the member, which only the collector could then free.
            member._tried = member._writes[0].number
            self.behind.pop(member, None)
            if len(member._writes) > 1:
                self.behind[member] = None

    def _write_all(self, batches: list[_Batch], now: float, db: Connection) -> dict[Committer, SurefootError]:
        """The body of a commit. Returns the members whose runs are no longer theirs, with the reasons."""
        checks = []
        conditions = []
        for member, writes in batches:  # All the checks come first, to share one round trip.
            checks.append((member, writes, member.lock_row(db, now)))
            for write in writes:
                if write.condition:
                    conditions.append(write.condition)
                if write.paid:
                    member.paid[write.number] = write
        commit = Commit(self.journal, db, conditions)
        lost = {}
        for member, writes, is_ours in checks:
            member.is_owner = bool(is_ours())
            if error := make(commit, member.row, writes, owned=member.is_owner, new=member.new):
                lost[member] = error
        commit.finish()
        return lost

    def _fail(self, error: SurefootError) -> None:
        for member in self.behind.copy():
            self._give_up(member, error)

    def _give_up(self, member: Committer, error: SurefootError) -> None:
        """Tell a member that its commit has failed. Its writes go with its next one: later entries build on them."""
        member.failure = member.failure or error
        self.behind.pop(member, None)
        member._tried = member._writes[-1].number
        member._met_outage = isinstance(error, JournalUnavailableError)
        if member._released and not member.new:  # It has no next commit.
            self.let_go_after_failure(member)


class _PatientCommit:
    """A group's commit in a thread. It waits out a short outage, and a longer one if it holds a result."""

    def __init__(self, group: _Group) -> None:
        self._group = group
        self._began = time.monotonic()
        self._holds_result = False

    def attempt(self) -> None:
        db = self._group.journal.db
        waited = time.monotonic() - self._began
        try:
            holding(self._group.lock, self._group._commit_all)
        except (TryAgain, JournalUnavailableError) as outage:
            if isinstance(outage, TryAgain) and waited < db.patience:
                raise
            if waited < db.patience_with_result and self._is_worth_waiting(outage):
                raise TryAgain from None
            raise JournalUnavailableError(str(outage)) from outage.__cause__

    def _is_worth_waiting(self, outage: Exception) -> bool:
        """Whether a run that has not failed yet is waiting to store a result."""
        if not self._holds_result:
            for member in self._group.behind.copy():
                if not member.failure and not member._released and member._has_unstored_result():
                    self._holds_result = True
                    logging.getLogger("surefoot").warning("Run %s waits to store a result. %s", member.row.id, outage)
        return self._holds_result


_groups: dict[tuple[Journal, asyncio.AbstractEventLoop], _Group] = {}
_numbers = itertools.count()  # Tells which committers were made after which.


def release_stranded() -> None:
    """Give up the runs whose event loop was closed under them, so that they can be resumed."""
    for group in _groups.copy().values():
        if group.loop.is_closed():
            for member in list(group.members):
                member._shut_out()
            _groups.pop((group.journal, group.loop), None)


@contextmanager
def releasing_on_error() -> Iterator[None]:
    """If the block raises, give up any run that this task took in it, at whatever line the error came."""
    first = next(_numbers)
    try:
        yield
    except BaseException:
        with suppress(RuntimeError):  # The garbage collector closes a coroutine outside any task.
            task = asyncio.current_task()
            for group in _groups.copy().values():
                for member in [m for m in group.members.copy() if m._maker is task and m._number > first]:
                    member._shut_out()
        raise


def give_up_claim(journal: Journal, run_id: str, owner: str) -> None:
    """Tell other processes that an owner is gone, in case the journal still names it."""
    owners.active.discard(owner)
    journal.db.write_later(run_id, lambda db: db.execute(_DISOWN, (owners.NOBODY, run_id, owner)))


def _unexpected(error: BaseException) -> JournalError:
    failure = JournalError(f"A commit to the journal was interrupted by {type(error).__name__}. Resume the run.")
    failure.__cause__ = error
    return failure


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_groups.clear)  # They are the parent's runs.
