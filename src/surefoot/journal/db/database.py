"""What the journal needs of SQLite or PostgreSQL."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from surefoot.errors import JournalError
from surefoot.journal.db.backlog import CommitBacklog
from surefoot.journal.db.connection import Connection, Row
from surefoot.journal.db.jobs import Job, TryAgain
from surefoot.pool import ThreadPool

T = TypeVar("T")
# The body of a transaction. It may run in any thread, and again after a commit whose outcome was not learnt.
Work = Callable[[Connection], T]

THREADS = 4  # For each journal in each process, at most. On PostgreSQL each has a connection.
FROZEN = "surefoot_journal_was_moved"  # What the database says when a write meets a table that `freeze` has closed.
MOVED = (
    "This journal has been copied with `surefoot journal copy`, and starts nothing more. Set SUREFOOT_DB to the copy."
)


class Database(ABC):
    """A back end: SQLite or PostgreSQL. It belongs to the process that made it, and to no thread or event loop.

    Queries use `read`, `write` and `erase`, which wait out a short outage and then raise `JournalError`. The blocking
    methods beneath them make one attempt, and raise `TryAgain` where another might succeed. Run those as a `job`.
    """

    longest_pause: float  # Between two attempts, in seconds.
    locking_rows: str  # What ends a SELECT, if nobody else may change its rows until the transaction ends.

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._threads = ThreadPool("surefoot-journal", idle_seconds=5.0, most=THREADS)
        self._abandoned: list[Callable[[], bool]] = []  # For each job whose caller left: whether it has finished.
        self.backlog = CommitBacklog(self._threads)

    # What the queries use.

    async def read(self, work: Work[T]) -> T:
        """Run `work` on one snapshot of the journal, and give what it returns."""
        return await self._run(lambda: self.snapshot(work))

    async def write(self, work: Work[T], *, durable: bool = True) -> T:
        """Run `work` in a transaction. Without `durable` it survives a crash, but maybe not a power cut."""
        result = await self._run(lambda: self.commit(work), at_once=self.can_commit_at_once())
        if durable:
            await self.sync()
        return result

    def write_later(self, run_id: str, work: Work[object], *, holds_result: bool = False) -> None:
        """Commit `work` for a run as soon as the journal takes it, however long that is. Nobody waits for this.

        It comes after any `write` that was cancelled, so it can clear up after one that may have been committed.
        """

        def attempt() -> None:
            if not all(has_finished() for has_finished in self._abandoned):
                raise TryAgain
            self.commit(work)

        self.backlog.add(run_id, attempt, holds_result=holds_result)

    @abstractmethod
    async def erase(self, work: Work[T]) -> T:
        """Like `write`, for work that may be long and removes personal data, which then leaves the log too."""

    @abstractmethod
    async def compact(self) -> None:
        """Remove the last traces of what was erased, as far as that is up to us. Other runs go on meanwhile."""

    @abstractmethod
    async def sync(self, *, alone: bool = False) -> None:
        """Return once all that this process has committed is on the disk. `alone`: the loop has no other run."""

    @abstractmethod
    def lock(self, db: Connection, names: Iterable[str]) -> None:
        """Keep other transactions that lock any of these names waiting until this one ends."""

    # Single attempts, and the jobs that repeat them.

    @property
    @abstractmethod
    def patience(self) -> float:
        """For how many seconds an outage is waited out."""

    @property
    @abstractmethod
    def patience_with_result(self) -> float:
        """The same for a commit that holds a result, which cannot be had again."""

    @abstractmethod
    def snapshot(self, work: Work[T]) -> T:
        """One blocking attempt at a transaction that only reads."""

    @abstractmethod
    def commit(self, work: Work[T]) -> T:
        """One blocking attempt at a transaction. It survives a crash, and after `sync` a power cut too."""

    @abstractmethod
    def commit_alone(self, work: Work[T]) -> T:
        """Like `commit`, for a migration or a copy: it may take long, and no other such work runs meanwhile."""

    @abstractmethod
    def can_commit_at_once(self) -> bool:
        """Whether `commit` is expected to be quick enough for an event loop."""

    def sync_now(self) -> None:  # noqa: B027
        """A blocking `sync`."""

    def job(self, attempt: Callable[[], T]) -> Job[T]:
        """A job that repeats `attempt` with this back end's patience. It is not started yet."""
        return Job(attempt, self.patience, self.longest_pause)

    async def in_thread(self, attempt: Callable[[], T]) -> T:
        """Run `attempt` as a job, and give what it returns. If this is cancelled, the job goes on."""
        return await self.start(self.job(attempt)).result()

    def start(self, job: Job[T]) -> Job[T]:
        """Hand a job to one of this back end's threads, and give it back."""
        self._check_process()
        self._threads.start(job.run)
        return job

    # Opening.

    @abstractmethod
    def is_open(self) -> bool:
        """False when the journal has to be opened again, because what was found on opening it may be out of date."""

    @abstractmethod
    def is_open_elsewhere(self, *, by_this_release: bool = False) -> bool:
        """Whether a process of an older release, or of any `by_this_release`, may have the journal open. It blocks."""

    @abstractmethod
    def has_table(self, db: Connection, table: str) -> bool: ...

    def resume_upkeep(self, db: Connection) -> None:  # noqa: B027
        """Take up, in the background, any clearing away of erased data that another process left unfinished."""

    # Noticing a restore. That needs a mark outside the database, which only SQLite has a place for.

    def advance_mark(self, db: Connection) -> None:  # noqa: B027
        """Note that a side effect follows this transaction. Raises `JournalError` if the journal `is_behind_mark`."""

    def is_behind_mark(self, db: Connection) -> bool:
        """Whether side effects have started that this journal does not know of, as when it is an older backup."""
        return False

    def catch_up_with_mark(self, db: Connection) -> None:  # noqa: B027
        """Accept the journal as it is now, so that it is no longer behind the mark."""

    # Copying.

    @abstractmethod
    def keep_writers_out(self, db: Connection, tables: Sequence[str]) -> None:
        """Let nobody else change these tables until the transaction ends."""

    @abstractmethod
    def stream(self, db: Connection, query: str) -> Iterator[Row]:
        """The rows of a query, of which only a few are in memory at a time. Read one stream to its end first."""

    @abstractmethod
    def insert_all(self, db: Connection, table: str, columns: Sequence[str], rows: Iterable[Row]) -> None:
        """Insert any number of rows, in the quickest way that the database has."""

    @abstractmethod
    def freeze(self, db: Connection, table: str) -> None:
        """Have the database refuse to add or change a row of this table, for good and for every process."""

    async def _run(self, attempt: Callable[[], T], *, at_once: bool = False) -> T:
        """Repeat `attempt` in a thread. With `at_once`, first try it right here on the event loop."""
        if at_once:
            try:
                return attempt()
            except TryAgain:
                pass
        job = self.start(self.job(attempt))
        try:
            return await job.result()
        finally:
            if not job.finished:
                job.unwanted = True
                unfinished = [has_finished for has_finished in self._abandoned if not has_finished()]
                self._abandoned = [*unfinished, lambda: job.finished]

    def _check_process(self) -> None:
        if self._pid != os.getpid():
            raise JournalError("This run belongs to the process that this one was forked from. Start a new run here.")
