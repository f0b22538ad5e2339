"""The connection to a SQLite journal, which crosses no fork and outlives no deletion or replacement of its files."""

import atexit
import os
import sqlite3
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TypeVar

from surefoot.errors import JournalError
from surefoot.journal.db.jobs import holding
from surefoot.journal.db.sqlite_locks import INDEX, LOG, FileLocks, drop_inherited_files, sync_to_disk

T = TypeVar("T")
MEMORY = ":memory:"


class SQLiteFile:
    """This process's one connection to a SQLite file. It is opened on first use, and again after each `close`.

    Call `use`, `refuse_if_moved`, `is_open_elsewhere` and `close` with `connections.lock` held.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.needs_checkpoint = path != MEMORY  # If so, the next write may have to wait for the disk.
        self.locks: FileLocks | None = None  # None while closed, in memory, on Windows and without a log.
        self._moved = False
        self._db: sqlite3.Connection | None = None
        self._real_path = path  # SQLite keeps the log beside the file that a link leads to.
        self._has_log = False
        self._inodes: list[tuple[str, int]] = []  # The path and inode of the main file, the log and its index.

    def use(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Call `work` with the connection. Raises `JournalError` if the file is no longer the one that was opened."""
        if self._moved or (self._inodes and not self._are_in_place(self._inodes[:1])):
            self.refuse_if_moved()
        return work(self._db or self._connect())

    def refuse_if_moved(self) -> None:
        if self.has_moved():
            self.close()
            raise JournalError(
                f"The journal {self.path} was deleted or replaced while it was in use, so this run cannot go on. "
                "Runs that start from now on use the file that is there."
            )

    def is_open(self) -> bool:
        return self._db is not None and not self._moved and self._are_in_place(self._inodes)

    def has_moved(self) -> bool:
        """Whether other processes would find other files than ours under these names. Once true, it stays so.

        `use` looks at the main file only, which is enough for a commit that no side effect waits for.
        """
        self._moved = self._moved or not self._are_in_place(self._inodes)
        return self._moved

    def is_open_elsewhere(self) -> bool:
        """Whether any other connection has the file open, even an idle one. Finding out closes ours."""
        self.close()
        with closing(sqlite3.connect(self.path, timeout=0, isolation_level=None)) as probe:
            try:
                probe.execute("PRAGMA locking_mode = EXCLUSIVE")
                probe.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
                    return True
                raise
        return False

    def sync(self) -> None:
        """Have the disk store the write-ahead log, and with it every commit so far."""
        if not self._has_log:
            return
        try:
            log = os.open(self._real_path + LOG, os.O_RDWR)
        except FileNotFoundError:  # The last connection has synced it into the main file.
            return
        try:
            sync_to_disk(log)
        finally:
            os.close(log)  # That drops the process's locks on it, but SQLite keeps none on the log.

    def close(self) -> None:
        """The next use opens the file again."""
        db = self._db
        if db is None or db.in_transaction:  # A signal handler may fork in the middle of one.
            return
        if self.has_moved() and self._log_is_ours():
            # Left behind, it would be taken for the log of whatever file comes next, and damage that.
            with suppress(sqlite3.Error):
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        self._inodes = self._inodes[:1]
        self.needs_checkpoint = self.path != MEMORY
        locks = self.locks
        self.locks = None
        self._db = None
        if locks:
            locks.close_with(db)
        else:
            db.close()
        connections.open.pop(self, None)

    def _are_in_place(self, inodes: list[tuple[str, int]]) -> bool:
        try:
            for path, inode in inodes:
                found = os.stat(path)
                is_emptied = not found.st_size and path is self.path and self._has_log  # As `> journal.db` does.
                if found.st_ino != inode or is_emptied:
                    return False
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError:  # A server that has dropped its privileges may be unable to look.
            pass
        return True

    def _log_is_ours(self) -> bool:
        """False if another process may have written to the log for the sake of a file that has replaced ours."""
        try:
            log = os.stat(self._real_path + LOG)
            file = os.stat(self.path)
        except OSError:
            return True
        inodes = dict(self._inodes)
        same_file = file.st_ino == inodes[self.path]
        same_log = log.st_ino == inodes.get(self._real_path + LOG)
        return same_log and (same_file or log.st_mtime_ns <= file.st_ctime_ns)

    def _connect(self) -> sqlite3.Connection:
        if self.path == MEMORY:
            self._db = sqlite3.connect(MEMORY, isolation_level=None, check_same_thread=False)
            return self._db
        connections.close_inherited()
        if not os.path.exists(self.path):
            os.makedirs(os.path.dirname(self.path), mode=0o700, exist_ok=True)
            os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
        self._real_path = os.path.realpath(self.path)
        db = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            self._has_log = db.execute("PRAGMA journal_mode = WAL").fetchall() == [("wal",)]
            db.execute(f"PRAGMA synchronous = {'NORMAL' if self._has_log else 'FULL'}")
            db.execute("PRAGMA fullfsync = ON")  # Without it, a sync on macOS reaches only the drive's cache.
            db.execute("PRAGMA wal_autocheckpoint = 10000")  # For huge rows. As a rule a thread does it long before.
            db.execute("PRAGMA secure_delete = ON")  # A deleted run's personal data is overwritten.
            db.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()  # The first read makes the log and its index.
            paths = [self.path, *(self._real_path + end for end in (LOG, INDEX) if self._has_log)]
            self._inodes = [(path, os.stat(path).st_ino) for path in paths]
            if self._has_log and sys.platform != "win32":
                self.locks = FileLocks(self._real_path)
            connections.open[self] = os.getpid()
        except BaseException:
            db.close()
            raise
        self._db = db
        return db


class _Connections:
    """All of this process's connections to files.

    They are closed before a fork. A child would believe that it held the locks of an inherited connection, even on a
    connection of its own, and so another process would delete the log that the child was writing to.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.open: dict[SQLiteFile, int] = {}  # With the id of the process that opened each.
        atexit.register(self.close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._before_fork, after_in_parent=self._in_parent, after_in_child=self._in_child
            )

    def close(self) -> None:
        holding(self.lock, lambda: self._close(inherited=False))

    def close_inherited(self) -> None:
        """A server that forks in C, as uWSGI does, gives no notice beforehand."""
        self._close(inherited=True)

    def _close(self, *, inherited: bool) -> None:
        for file, pid in list(self.open.items()):
            if (pid != os.getpid()) == inherited:
                file.close()

    def _before_fork(self) -> None:
        self.lock.acquire()
        self._close(inherited=False)

    def _in_parent(self) -> None:
        self.lock.release()

    def _in_child(self) -> None:
        drop_inherited_files()
        self.lock = threading.RLock()


connections = _Connections()
