"""The SQLite back end. Its commits are short, so they run on the event loop; waiting for a lock does not."""

import asyncio
import atexit
import os
import random
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from surefoot.errors import JournalError
from surefoot.journal.schema import Connection

T = TypeVar("T")
LOCK_TIMEOUT = 10.0


class _Busy(Exception):
    """Another connection holds the lock."""


class SQLite:
    def __init__(self, path: str) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._db: sqlite3.Connection | None = None
        self._durable: bool | None = None
        self._pid = os.getpid()
        atexit.register(self.close)

    async def read(self, work: Callable[[Connection], T]) -> T:
        return await self._patiently(work, "BEGIN", bool(self._durable))

    async def write(self, work: Callable[[Connection], T], *, durable: bool = True) -> T:
        return await self._patiently(work, "BEGIN IMMEDIATE", durable)

    def try_write(self, work: Callable[[Connection], object], *, durable: bool) -> bool:
        try:
            self._transact(work, "BEGIN IMMEDIATE", durable)
        except _Busy:
            return False
        return True

    def erase_history(self) -> None:
        """Empty the write-ahead log, which may still hold deleted rows. It gives way to other connections."""
        with self._lock, suppress(sqlite3.Error):
            if self._db:
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    async def _patiently(self, work: Callable[[Connection], T], begin: str, durable: bool) -> T:
        deadline, pause = time.monotonic() + LOCK_TIMEOUT, 0.001
        while True:
            late = time.monotonic() > deadline
            try:
                return self._transact(work, begin, durable)
            except _Busy:
                if late:
                    raise JournalError(
                        f"The journal {self.path} has been locked by another process for {LOCK_TIMEOUT:g} seconds. "
                        "End that process or its transaction, then try again."
                    ) from None
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))
            pause = min(pause * 2, 0.025)

    def _transact(self, work: Callable[[Connection], T], begin: str, durable: bool) -> T:
        with self._lock:
            try:
                db = self._db or self._connect()
                if durable is not self._durable:
                    db.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
                    self._durable = durable
                db.execute(begin)
                try:
                    result = work(db)
                    db.execute("COMMIT")
                except BaseException:
                    db.rollback()
                    raise
                return result
            except (sqlite3.Error, OSError) as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                    raise _Busy from None
                raise JournalError(
                    f"The journal {self.path} cannot be used: {error}. Fix that, or choose another with SUREFOOT_DB."
                ) from error

    def _connect(self) -> sqlite3.Connection:
        if self.path != ":memory:" and not os.path.exists(self.path):
            os.makedirs(os.path.dirname(self.path), mode=0o700, exist_ok=True)
            os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
        db = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA secure_delete = ON")  # A deleted run's personal data is overwritten.
        except sqlite3.Error:
            db.close()
            raise
        self._db = db
        return db

    def close(self) -> None:
        """Give the file handles back. The next use opens the file again."""
        if self._pid == os.getpid():  # A forked child must leave its parent's connection alone.
            with self._lock:
                if self._db:
                    self._db.close()
                self._db = self._durable = None
