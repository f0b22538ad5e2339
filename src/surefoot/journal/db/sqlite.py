"""The SQLite back end. A short transaction runs on the event loop; what waits for a lock or the disk does not.

No commit syncs. One that has to survive a power cut is followed by a sync of the write-ahead log, which is all that
SQLite's `synchronous = FULL` adds, and which serves every commit made before it.
"""

import asyncio
import logging
import math
import os
import sqlite3
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from surefoot.errors import JournalError
from surefoot.journal.db.connection import SET_FACT, Connection
from surefoot.journal.db.database import Database, Work
from surefoot.journal.db.jobs import Job, TryAgain, holding
from surefoot.journal.db.sqlite_file import MEMORY, SQLiteFile, connections

T = TypeVar("T")
LOCK_TIMEOUT = 10.0
_CHECKPOINT_ROWS = 1000  # After this many changed rows the log is copied into the file, and starts again.
# A sync runs on the event loop only if it usually takes less than this, since handing it to a thread has a cost too.
_QUICK_SYNC, _QUICK_SYNC_ALONE = 0.001, 0.005
_BRIEF_READ = 50_000  # A query that takes more steps than this, a few milliseconds' worth, starts again in a thread.
_PASSING = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_INTERRUPT)
_READERS_GRACE = 1.0  # How long a deletion waits for readers before it leaves emptying the log for later.

# The fact `unswept` says that the log may hold deleted data, so that any process can finish what another could not.
_FIND_MARK = "SELECT value FROM surefoot WHERE name = 'unswept'"
_DROP_MARK = "DELETE FROM surefoot WHERE name = 'unswept' AND value = ?"


class SQLite(Database):
    def __init__(self, path: str) -> None:
        super().__init__()
        self.path = path
        self.file = SQLiteFile(path)
        self._long_jobs: set[int] = set()  # The threads that hold the connection for longer than a loop may wait.
        self._commits = self._synced = 0  # How many commits were made, and how many of them are on the disk.
        self._syncing: Job[None] | None = None
        self._sync_failed = False
        self._sync_time = math.inf  # A moving average, once there has been one.
        self._sweeping: Job[None] | None = None
        self._next_checkpoint = 0  # In changed rows, as the connection counts them.
        self._next_erase = 0.0

    def prepare(self, work: Work[T]) -> T:
        def prepare(db: sqlite3.Connection) -> T:
            result = self._transact(work, True, db)
            self._resume_sweep(db)
            return result

        return self._use_for_long(prepare)

    async def read(self, work: Work[T]) -> T:
        def briefly(db: sqlite3.Connection) -> T:
            def limited(_: Connection) -> T:
                # Any true value ends the query. A handler written in Python would swallow a signal's exception.
                db.set_progress_handler(os.getpid, _BRIEF_READ)
                try:
                    return work(db)
                finally:
                    db.set_progress_handler(None, 0)

            return self._transact(limited, False, db)

        if not self._long_jobs:
            with suppress(TryAgain):
                return self._use(briefly)
        return await self._run(lambda: self._use_for_long(partial(self._transact, work, False)))

    async def erase(self, work: Work[T]) -> T:
        def marked(db: Connection) -> T:
            _mark(db)
            return work(db)

        def erase(db: sqlite3.Connection) -> T:
            began = time.monotonic()
            result = self._transact(marked, True, db)
            # One erasure after another, as in a prune, would leave other processes no moment to take the lock.
            self._next_erase = time.monotonic() + min(time.monotonic() - began, 0.1)
            return result

        await asyncio.sleep(self._next_erase - time.monotonic())
        result = await self._run(lambda: self._use_for_long(erase))
        await self._sweep_soon()
        return result

    async def compact(self) -> None:
        """Deleting overwrites a row, but not the copies that it left in unused space as it moved between pages."""

        def compact(db: sqlite3.Connection) -> None:
            db.execute("VACUUM")
            self._transact(_mark, True, db)

        await self._run(lambda: self._use_for_long(compact))
        await self._sweep_soon()

    async def _sweep_soon(self) -> None:
        await self.sync()
        behind = self._sweeping and not self._sweeping.finished
        try:
            await self.start(Job(self._sweep, 0 if behind else _READERS_GRACE, 0.05)).result()
        except JournalError:
            if not behind:
                logging.getLogger("surefoot").warning(
                    "Another connection is reading %s, so what was deleted stays in its files until that ends.",
                    self.path,
                )
            self._sweep_later()

    def commit(self, work: Work[T]) -> T:
        if self.file.needs_checkpoint:
            return self._use_for_long(partial(self._write_after_checkpoint, work))
        return self._use(partial(self._transact, work, True))

    def can_commit_at_once(self) -> bool:
        return not (self._long_jobs or self.file.needs_checkpoint)

    async def sync(self, *, alone: bool = False) -> None:
        wanted = self._commits
        while self._synced < wanted:
            if self._sync_time < (_QUICK_SYNC_ALONE if alone else _QUICK_SYNC) and not self._long_jobs:
                await self._run(self._sync, at_once=True)
                continue
            if not self._syncing or self._syncing.finished:
                self._syncing = self.start(self.job(self._sync))
            await self._syncing.result()

    def lock(self, db: Connection, names: Iterable[str]) -> None:
        """A transaction that writes has the whole file to itself."""

    def job(self, attempt: Callable[[], T]) -> Job[T]:
        return Job(attempt, LOCK_TIMEOUT, 0.025)

    def is_open(self) -> bool:
        return self.file.is_open()

    def _use(self, work: Callable[[sqlite3.Connection], T]) -> T:
        self._check_process()
        try:
            return holding(connections.lock, partial(self.file.use, work))
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from error

    def _use_for_long(self, work: Callable[[sqlite3.Connection], T]) -> T:
        self._long_jobs.add(me := threading.get_ident())
        try:
            return self._use(work)
        finally:
            self._long_jobs.discard(me)

    def _transact(self, work: Work[T], writes: bool, db: sqlite3.Connection) -> T:
        try:
            with db:  # It rolls back in C, where no signal handler runs.
                db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                result = work(db)
                db.execute("COMMIT")
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # A half-read cursor keeps its snapshot, which bars writes.
            db.set_progress_handler(None, 0)
            db.rollback()
            raise
        if writes:
            self._commits += 1
            if db.total_changes > self._next_checkpoint:
                self.file.needs_checkpoint = self.path != MEMORY
        return result

    def _write_after_checkpoint(self, work: Work[T], db: sqlite3.Connection) -> T:
        """The two go together because the first write to a log that starts again syncs too."""
        db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        self._resume_sweep(db)
        before = db.total_changes
        result = self._transact(work, True, db)
        if db.total_changes > before:
            self._next_checkpoint, self.file.needs_checkpoint = before + _CHECKPOINT_ROWS, False
        return result

    def _sync(self) -> None:
        commits, began = self._commits, time.monotonic()
        if self._sync_failed:  # The system may have dropped pages of the log, and would not say so a second time.
            self._use_for_long(self._empty_log)
            self._sync_failed = False
        try:
            self.file.sync()
        except OSError as error:
            self._sync_failed, self._sync_time = True, math.inf
            raise self._explain(error) from error
        took = time.monotonic() - began
        self._sync_time = took if self._sync_time == math.inf else 0.85 * self._sync_time + 0.15 * took
        if not self.file.is_open():
            self._use(lambda db: self.file.refuse_if_moved())
        self._synced = commits

    def _empty_log(self, db: sqlite3.Connection) -> None:
        self.file.needs_checkpoint = self.path != MEMORY
        if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
            raise self._locked()

    def _sweep(self) -> None:
        """Empty the log of deleted rows. That is not possible while another connection is reading."""

        def sweep(db: sqlite3.Connection) -> None:
            if marks := db.execute(_FIND_MARK).fetchall():
                self._empty_log(db)
                db.execute(_DROP_MARK, marks[0])

        self._use_for_long(sweep)

    def _resume_sweep(self, db: sqlite3.Connection) -> None:
        if db.execute(_FIND_MARK).fetchall():
            self._sweep_later()

    def _sweep_later(self) -> None:
        if not self._sweeping or self._sweeping.finished:
            self._sweeping = self.start(Job(self._sweep, math.inf, 0.5))

    def _explain(self, error: Exception) -> Exception:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _PASSING:
            return self._locked()
        return JournalError(
            f"The journal {self.path} cannot be used: {error}. Fix that, or choose another with SUREFOOT_DB."
        )

    def _locked(self) -> TryAgain:
        return TryAgain(
            f"The journal {self.path} has been locked by another process for {LOCK_TIMEOUT:g} seconds. "
            "End that process or its transaction, then try again."
        )


def _mark(db: Connection) -> None:
    db.execute(SET_FACT, ("unswept", os.urandom(8).hex()))
