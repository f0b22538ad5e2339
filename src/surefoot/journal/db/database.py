"""What the journal needs of SQLite or PostgreSQL."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TypeVar

from surefoot.errors import JournalError
from surefoot.journal.db.connection import Connection
from surefoot.journal.db.jobs import Job, Threads, TryAgain

T = TypeVar("T")
Work = Callable[[Connection], T]  # It may run in any thread, and again after a commit whose outcome was not learnt.
THREADS = 4  # For each journal in each process, at most. On PostgreSQL each has a connection.


class Database(ABC):
    """A back end. It belongs to the process that made it, and to no thread or event loop."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._threads = Threads(THREADS)
        self._unwanted: list[Callable[[], bool]] = []  # Whether each job that its caller left has finished.

    @abstractmethod
    def prepare(self, work: Work[T]) -> T:
        """One blocking attempt at a migration, in a transaction, while no other process runs one."""

    @abstractmethod
    async def read(self, work: Work[T]) -> T:
        """Run `work` on one snapshot."""

    @abstractmethod
    async def erase(self, work: Work[T]) -> T:
        """Like `write`, for work that may be long and removes personal data, which then leaves the log too."""

    @abstractmethod
    async def compact(self) -> None:
        """Remove the last traces of what was erased, as far as that is up to us. It may rewrite the whole database."""

    @abstractmethod
    def commit(self, work: Work[T]) -> T:
        """One blocking attempt at a transaction. It survives a crash, and after `sync` a power cut too."""

    @abstractmethod
    def can_commit_at_once(self) -> bool:
        """Whether `commit` is expected to be quick enough for an event loop."""

    @abstractmethod
    async def sync(self, *, alone: bool = False) -> None:
        """Return once all that this process has committed is on the disk. `alone`: the loop has no other run."""

    @abstractmethod
    def lock(self, db: Connection, names: Iterable[str]) -> None:
        """Keep other transactions that lock any of these names waiting until this one ends."""

    @abstractmethod
    def job(self, attempt: Callable[[], T]) -> Job[T]:
        """A job with this back end's patience, not yet started."""

    @abstractmethod
    def is_open(self) -> bool:
        """False when what `prepare` found may be out of date."""

    async def write(self, work: Work[T], *, durable: bool = True) -> T:
        """Run `work` in a transaction. Without `durable` it survives a crash, but maybe not a power cut."""
        result = await self._run(lambda: self.commit(work), at_once=self.can_commit_at_once())
        if durable:
            await self.sync()
        return result

    def write_later(self, work: Work[object]) -> None:
        """Clear up after a cancelled `write`, once it is certain whether that was committed. Nobody waits for this."""

        def attempt() -> None:
            if not all(finished() for finished in self._unwanted):
                raise TryAgain
            self.commit(work)

        self.start(self.job(attempt))

    def start(self, job: Job[T]) -> Job[T]:
        self._check_process()
        self._threads.start(job.run)
        return job

    async def _run(self, attempt: Callable[[], T], *, at_once: bool = False) -> T:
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
                self._unwanted = [*(finished for finished in self._unwanted if not finished()), lambda: job.finished]

    def _check_process(self) -> None:
        if self._pid != os.getpid():
            raise JournalError("This run belongs to the process that this one was forked from. Start a new run here.")
