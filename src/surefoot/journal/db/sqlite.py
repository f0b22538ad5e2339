"""The SQLite back end. A short transaction runs on the event loop; what waits for a lock or the disk does not.

No commit syncs. One that has to survive a power cut is followed by a sync of the write-ahead log, which is all that
SQLite's `synchronous = FULL` adds, and which serves every commit made before it.
"""

import asyncio
import errno
import logging
import math
import os
import sqlite3
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from surefoot.errors import JournalError
from surefoot.journal.db import sqlite_scrub
from surefoot.journal.db.connection import Connection, Row, get_fact, marks, set_fact
from surefoot.journal.db.database import FROZEN, MOVED, Database, Work
from surefoot.journal.db.jobs import Job, JournalUnavailableError, TryAgain, holding
from surefoot.journal.db.sqlite_file import MEMORY, SQLiteFile, connections
from surefoot.journal.db.sqlite_locks import FileLocks, sync_to_disk

T = TypeVar("T")
LOCK_TIMEOUT = 10.0
_CHECKPOINT_ROWS = 1000  # After this many changed rows the log is copied into the file, and starts again.
# A sync runs on the event loop only if it usually takes less than this, since handing it to a thread has a cost too.
_QUICK_SYNC = 0.001
_QUICK_SYNC_ALONE = 0.005
_BRIEF_READ = 50_000  # A query that takes more steps than this, a few milliseconds' worth, starts again in a thread.
_PASSING = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_INTERRUPT)
_OUTAGES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_NOMEM)
_READERS_GRACE = 1.0  # How long a deletion waits for readers before it leaves clearing up for later.
_SCRUB_BYTES = 8 << 20  # How much of the file one step of a scrub goes through.
_SCRUB_ABANDONED = 5.0  # Another process takes up a scrub that has been silent for this many seconds.

# Facts in the table `surefoot`. The last two let any process finish what another could not.
_MARK = "mark"  # The journal's own copy of the number in the mark file.
_UNSWEPT = "unswept"  # The log may hold deleted rows.
_UNSCRUBBED = "unscrubbed "  # With a random name after it: a scrub is under way. Its value is when it last wrote.

_ADVANCE_MARK = f"UPDATE surefoot SET value = ? WHERE name = '{_MARK}' AND value = ?"


@dataclass(slots=True)
class _Scrub:
    """One pass through the file that overwrites the stale copies of rows. See sqlite_scrub.py."""

    fact: str = field(default_factory=lambda: _UNSCRUBBED + os.urandom(8).hex())
    earlier: list[str] | None = None  # The facts of the passes that this one makes needless. None until it begins.
    offset: int = 0
    pause: float = 0.0  # How long to leave the journal to others before the next step.


class SQLite(Database):
    """A journal in one file, which the processes of one machine can share, or in memory."""

    longest_pause = 0.025
    locking_rows = ""  # A transaction that writes has the whole file to itself.

    def __init__(self, path: str) -> None:
        super().__init__()
        self.path = path
        self.file = SQLiteFile(path)
        self._long_jobs: set[int] = set()  # The threads that hold the connection for longer than a loop may wait.
        self._commits = 0
        self._synced = 0  # How many of those commits are on the disk.
        self._syncing: Job[None] | None = None
        self._sync_failed = False
        self._sync_time = math.inf  # A moving average, once there has been one.
        self._sweeping: Job[None] | None = None
        self._scrubbing: Job[None] | None = None
        self._next_checkpoint = 0  # In changed rows, as the connection counts them.
        self._next_erase = 0.0
        self._new_mark = 0  # What the mark file is to say once the open transaction is committed.
        self._was_restored = False

    @property
    def patience(self) -> float:
        return LOCK_TIMEOUT

    @property
    def patience_with_result(self) -> float:
        return 6 * LOCK_TIMEOUT

    async def read(self, work: Work[T]) -> T:
        def briefly(db: sqlite3.Connection) -> T:
            def limited(_: Connection) -> T:
                # Any true value ends the query. A handler written in Python would swallow a signal's exception.
                db.set_progress_handler(os.getpid, _BRIEF_READ)
                try:
                    return work(db)
                finally:
                    db.set_progress_handler(None, 0)

            return self._read(limited, db)

        if not self._long_jobs:
            with suppress(TryAgain):
                return self._use(briefly)
        return await super().read(work)

    def snapshot(self, work: Work[T]) -> T:
        return self._use_for_long(partial(self._read, work))

    def commit(self, work: Work[T]) -> T:
        if self.file.needs_checkpoint:
            return self._use_for_long(partial(self._write_after_checkpoint, work))
        return self._use(partial(self._write, work))

    def commit_alone(self, work: Work[T]) -> T:
        return self._use_for_long(partial(self._write, work))

    def can_commit_at_once(self) -> bool:
        return not (self._long_jobs or self.file.needs_checkpoint)

    async def sync(self, *, alone: bool = False) -> None:
        wanted = self._commits
        quick_enough = _QUICK_SYNC_ALONE if alone else _QUICK_SYNC
        while self._synced < wanted:
            if self._sync_time < quick_enough and not self._long_jobs:
                await self._run(self.sync_now, at_once=True)
                continue
            if not self._syncing or self._syncing.finished:
                self._syncing = self.start(self.job(self.sync_now))
            await self._syncing.result()

    def lock(self, db: Connection, names: Iterable[str]) -> None:
        """A transaction that writes has the whole file to itself."""

    def is_open(self) -> bool:
        return self.file.is_open() and not self._was_restored

    def is_open_elsewhere(self, *, by_this_release: bool = False) -> bool:
        return self.path != MEMORY and self._use_for_long(lambda db: self.file.is_open_elsewhere())

    def has_table(self, db: Connection, table: str) -> bool:
        return bool(db.execute("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", (table,)).fetchall())

    # Noticing a restore.

    def advance_mark(self, db: Connection) -> None:
        locks = self.file.locks
        if locks is None or self._new_mark:  # Once is enough for all the side effects that share a commit.
            return
        mark = locks.read_mark()
        if db.execute(_ADVANCE_MARK, (mark + 1, mark)).rowcount:  # As a rule the two numbers are the same.
            self._new_mark = mark + 1
            return
        ours = int(get_fact(db, _MARK) or 0)
        if ours < mark:
            self._was_restored = True
            raise JournalError(
                f"The journal {self.path} was replaced by an older one while it was in use, so this run cannot go on."
            )
        self._set_mark(db, ours + 1)

    def is_behind_mark(self, db: Connection) -> bool:
        locks = self.file.locks
        self._was_restored = locks is not None and int(get_fact(db, _MARK) or 0) < locks.read_mark()
        return self._was_restored

    def catch_up_with_mark(self, db: Connection) -> None:
        if locks := self.file.locks:
            self._set_mark(db, locks.read_mark())

    def _set_mark(self, db: Connection, number: int) -> None:
        set_fact(db, _MARK, str(number))
        self._new_mark = number

    # Copying.

    def keep_writers_out(self, db: Connection, tables: Sequence[str]) -> None:
        """A transaction that writes has the whole file to itself."""

    def stream(self, db: Connection, query: str) -> Iterator[Row]:
        rows: Iterator[Row] = db.execute(query)
        return rows

    def insert_all(self, db: Connection, table: str, columns: Sequence[str], rows: Iterable[Row]) -> None:
        db.executemany(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks(columns)})", rows)

    def freeze(self, db: Connection, table: str) -> None:
        for change in ("INSERT", "UPDATE"):
            refuse = f"SELECT RAISE(ABORT, '{FROZEN}')"
            db.execute(f"CREATE TRIGGER frozen_{change}_{table} BEFORE {change} ON {table} BEGIN {refuse}; END")

    # Erasing. Deleted rows stay in the log until a sweep empties it, and their stale copies in the file until a scrub.

    async def erase(self, work: Work[T]) -> T:
        def noting_unswept(db: Connection) -> T:
            set_fact(db, _UNSWEPT, os.urandom(8).hex())
            return work(db)

        def erase(db: sqlite3.Connection) -> T:
            began = time.monotonic()
            result = self._write(noting_unswept, db)
            # One erasure after another, as in a prune, would leave other processes no moment to take the lock.
            self._next_erase = time.monotonic() + min(time.monotonic() - began, 0.1)
            return result

        await asyncio.sleep(self._next_erase - time.monotonic())
        result = await self._run(lambda: self._use_for_long(erase))
        await self.sync()
        is_behind = self._sweeping and not self._sweeping.finished
        try:
            await self.start(Job(self._sweep, 0 if is_behind else _READERS_GRACE, 0.05)).result()
        except JournalError:
            if not is_behind:
                self._warn_of_reader()
            self._sweep_later()
        return result

    async def compact(self) -> None:
        if self.path == MEMORY:
            return
        if not await self._run(lambda: self._use_for_long(self._can_scrub)):
            await self._run(lambda: self._use_for_long(lambda db: db.execute("VACUUM")))
            await self.erase(lambda db: None)
            return
        scrub = _Scrub()
        await self.write(lambda db: set_fact(db, scrub.fact, repr(time.time())))
        try:
            while not await self.start(Job(partial(self._scrub_step, scrub), 3 * _READERS_GRACE, 0.05)).result():
                await asyncio.sleep(scrub.pause)
        except JournalUnavailableError:
            self._warn_of_reader()
            self._scrub_later(scrub)

    def resume_upkeep(self, db: Connection) -> None:
        unfinished = db.execute("SELECT name, value FROM surefoot WHERE name >= 'uns' AND name < 'unt'").fetchall()
        for name, value in unfinished:
            if name == _UNSWEPT:
                self._sweep_later()
            elif self.file.locks and abs(time.time() - float(value)) > _SCRUB_ABANDONED:
                self._scrub_later(_Scrub())

    def _warn_of_reader(self) -> None:
        logging.getLogger("surefoot").warning(
            "Another connection is reading %s, so what was deleted stays in its files until that ends.", self.path
        )

    def _sweep(self) -> None:
        """Empty the log of deleted rows. That is not possible while another connection is reading."""

        def sweep(db: sqlite3.Connection) -> None:
            if token := self._read(lambda _: get_fact(db, _UNSWEPT), db):
                self._empty_log(db)
                sql = "DELETE FROM surefoot WHERE name = ? AND value = ?"  # Not that of a deletion made since.
                self._write(lambda _: db.execute(sql, (_UNSWEPT, token)), db)

        self._use_for_long(sweep)

    def _sweep_later(self) -> None:
        if not self._sweeping or self._sweeping.finished:
            self._sweeping = self.start(Job(self._sweep, math.inf, 0.5))

    def _can_scrub(self, db: sqlite3.Connection) -> bool:
        return self.file.locks is not None and self._read(lambda _: sqlite_scrub.can_scrub(db), db)

    def _scrub_later(self, scrub: _Scrub) -> None:
        def finish() -> None:
            while not self._scrub_step(scrub):
                time.sleep(scrub.pause)

        if not self._scrubbing or self._scrubbing.finished:
            self._scrubbing = self.start(Job(finish, math.inf, 0.5))

    def _scrub_step(self, scrub: _Scrub) -> bool:
        """Take a scrub through the next part of the file. Returns whether it has reached the end."""

        def step(db: sqlite3.Connection) -> bool:
            locks = self.file.locks
            assert locks
            if scrub.earlier is None:
                sql = "SELECT name FROM surefoot WHERE name LIKE ?"
                earlier = self._read(lambda _: db.execute(sql, (f"{_UNSCRUBBED}%",)).fetchall(), db)
                self._empty_log(db)  # From here on, every stale copy is in the main file.
                scrub.earlier = [name for (name,) in earlier]
            if scrub.offset >= os.fstat(locks.database).st_size:
                self._empty_log(db)
                finished = [(name,) for name in (scrub.fact, *scrub.earlier)]
                self._write(lambda _: db.executemany("DELETE FROM surefoot WHERE name = ?", finished), db)
                return True
            self._scrub_part(scrub, locks, db)
            scrub.offset += _SCRUB_BYTES
            return False

        return self._use_for_long(step)

    def _scrub_part(self, scrub: _Scrub, locks: FileLocks, db: sqlite3.Connection) -> None:
        ((page_size,),) = db.execute("PRAGMA page_size").fetchall()
        find = partial(sqlite_scrub.stale_ranges, locks.database, scrub.offset, _SCRUB_BYTES, page_size)

        def overwrite(_: Connection) -> None:
            # With writers locked out and the log empty, no checkpoint can change a page that we have just read.
            if not locks.log_is_empty():
                raise self._locked()
            sqlite_scrub.overwrite(locks.database, find())
            sync_to_disk(locks.database)
            # No cache may write the stale bytes back. This empties ours, and the commit those of other connections.
            db.execute("PRAGMA shrink_memory")
            set_fact(db, scrub.fact, repr(time.time()))

        def empty_log_and_overwrite() -> None:
            locks.without_readers(self._truncate_log, db)
            self._transact(overwrite, True, db)

        scrub.pause = 0.002
        if find():  # Looking needs no lock.
            began = time.monotonic()
            locks.writing(empty_log_and_overwrite)
            scrub.pause = max(time.monotonic() - began, 2 * self.longest_pause)

    # Transactions.

    def _use(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Call `work` with the connection, once no other thread has it."""
        self._check_process()
        try:
            return holding(connections.lock, self.file.use, work)
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from error

    def _use_for_long(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Like `_use`, and meanwhile event loops hand their transactions to threads, so as not to wait for this."""
        thread = threading.get_ident()
        self._long_jobs.add(thread)
        try:
            return self._use(work)
        finally:
            self._long_jobs.discard(thread)

    def _read(self, work: Work[T], db: sqlite3.Connection) -> T:
        if locks := self.file.locks:
            return locks.reading(self._transact, work, False, db)
        return self._transact(work, False, db)

    def _write(self, work: Work[T], db: sqlite3.Connection) -> T:
        if locks := self.file.locks:
            return locks.writing(self._transact, work, True, db)
        return self._transact(work, True, db)

    def _transact(self, work: Work[T], writes: bool, db: sqlite3.Connection) -> T:
        self._new_mark = 0
        try:
            with db:  # It rolls back in C, where no signal handler runs.
                cursor = db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                result = work(db)
                cursor.execute("COMMIT")
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # A half-read cursor keeps its snapshot, which bars writes.
            db.set_progress_handler(None, 0)
            db.rollback()
            raise
        if writes:
            self._commits += 1
            if db.total_changes > self._next_checkpoint:
                self.file.needs_checkpoint = self.path != MEMORY
            if self._new_mark and self.file.locks:
                self.file.locks.write_mark(self._new_mark)
                self._was_restored = False
        return result

    def _write_after_checkpoint(self, work: Work[T], db: sqlite3.Connection) -> T:
        """The two go together because the first write to a log that starts again syncs too."""

        def resuming_upkeep(_: Connection) -> T:
            self.resume_upkeep(db)
            return work(db)

        try:
            self._while_alone(lambda: db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall())
            rows_to_next = _CHECKPOINT_ROWS
        except BlockingIOError:
            rows_to_next = _CHECKPOINT_ROWS // 10
        before = db.total_changes
        result = self._write(resuming_upkeep, db)
        if db.total_changes > before:
            self._next_checkpoint = before + rows_to_next
            self.file.needs_checkpoint = False
        return result

    def _empty_log(self, db: sqlite3.Connection) -> None:
        self._while_alone(partial(self._truncate_log, db))

    def _truncate_log(self, db: sqlite3.Connection) -> None:
        self.file.needs_checkpoint = self.path != MEMORY
        ((was_blocked, _, _),) = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        if was_blocked:
            raise self._locked()

    def _while_alone(self, checkpoint: Callable[[], object]) -> None:
        """Make a checkpoint while no other process reads or writes. Raises `BlockingIOError` if one does."""
        if locks := self.file.locks:
            locks.writing(locks.without_readers, checkpoint)
        else:
            checkpoint()

    def sync_now(self) -> None:
        commits = self._commits
        began = time.monotonic()
        if self._sync_failed:  # The system may have dropped pages of the log, and would not say so a second time.
            self._use_for_long(self._empty_log)
            self._sync_failed = False
        try:
            self.file.sync()
        except OSError as error:
            self._sync_failed = True
            self._sync_time = math.inf
            raise self._explain(error) from error
        took = time.monotonic() - began
        self._sync_time = took if self._sync_time == math.inf else 0.85 * self._sync_time + 0.15 * took
        if not self.file.is_open():
            self._use(lambda db: self.file.refuse_if_moved())
        self._synced = commits

    def _explain(self, error: Exception) -> Exception:
        """The exception to raise for one of SQLite's or the system's."""
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in _PASSING or isinstance(error, BlockingIOError):
            return self._locked()
        if str(error) == FROZEN:
            return JournalError(MOVED)
        message = f"The journal {self.path} cannot be used: {error}. Fix that, or choose another with SUREFOOT_DB."
        if code in _OUTAGES or getattr(error, "errno", 0) == errno.ENOSPC:
            return JournalUnavailableError(message)
        return JournalError(message)

    def _locked(self) -> TryAgain:
        return TryAgain(
            f"The journal {self.path} has been locked by another process for {LOCK_TIMEOUT:g} seconds or more. "
            "End that process or its transaction, then try again."
        )
