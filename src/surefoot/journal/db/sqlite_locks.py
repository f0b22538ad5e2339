"""Locks of our own on a SQLite journal, beside SQLite's, and the mark file that one of them lives on.

SQLite's locks are POSIX record locks. A process loses all that it has on a file as soon as any of its code closes that
file, as a tool does that reads every file in a folder. Other processes then write at the same time, or delete the log
under it. The locks here belong to a descriptor, which nobody else closes.

They also keep a checkpoint from running while another process commits. SQLite before 3.51.3 can lose commits that way:
https://sqlite.org/wal.html#walresetbug
"""

import os
import sqlite3
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar, TypeVarTuple

if sys.platform != "win32":
    import fcntl

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
# What SQLite adds to a database's name for its write-ahead log, and for that log's index.
LOG = "-wal"
INDEX = "-shm"

# The bytes that every SQLite connection holds a read lock on, to show that it is there: their offset and number.
_PRESENCE_IN_DATABASE = (0x40000002, 510)
_PRESENCE_IN_INDEX = (128, 1)
_MARK_DIGITS = 20
# Only macOS has this request. There, fsync reaches no further than the drive's cache.
_FULL_SYNC: int | None = None if sys.platform == "win32" else getattr(fcntl, "F_FULLFSYNC", None)


@dataclass(frozen=True, slots=True)
class _Descriptors:
    """Our descriptors of the two files that SQLite keeps locks on."""

    database: int
    index: int

    def close(self) -> None:
        os.close(self.database)
        os.close(self.index)


# Descriptors that cannot be closed yet, as that would drop the locks of another connection in this process.
# They are kept by process id, device and inode, and used again.
_spare: dict[tuple[int, int, int], _Descriptors] = {}


class FileLocks:
    """The locks that go with one open connection. None waits: a lock that is taken raises `BlockingIOError`.

    The mark is a number in a hidden file beside the journal. It grows with each side effect, as does a number in the
    journal, so a journal whose number is smaller has been replaced by an older one.
    """

    def __init__(self, path: str) -> None:
        self._pid = os.getpid()
        self._mark = _open_mark(path)
        self._log = os.open(path + LOG, os.O_RDONLY)  # SQLite keeps no locks on the log.
        self._files = _open_descriptors(path)
        self._show_presence(fcntl.F_RDLCK)

    @property
    def database(self) -> int:
        """A descriptor of the main file, for reading and writing. Do not close it."""
        return self._files.database

    def reading(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Call `work` while no other process moves pages from the log into the main file."""
        return _holding(self._log, fcntl.LOCK_SH, work, arguments)

    def writing(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Call `work` while no other process writes."""
        return _holding(self._mark, fcntl.LOCK_EX, work, arguments)

    def without_readers(self, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Call `work` while no other process reads. A checkpoint needs this and `writing`."""
        return _holding(self._log, fcntl.LOCK_EX, work, arguments)

    def log_is_empty(self) -> bool:
        return os.fstat(self._log).st_size == 0

    def read_mark(self) -> int:
        digits = os.pread(self._mark, _MARK_DIGITS, 0)
        return int(digits) if digits.isdigit() else 0

    def write_mark(self, number: int) -> None:
        os.pwrite(self._mark, b"%0*d" % (_MARK_DIGITS, number), 0)

    def close_with(self, db: sqlite3.Connection) -> None:
        """Give up the locks, and close the connection that they went with."""
        is_inherited = self._pid != os.getpid()  # Then the locks are still the parent's.
        if not is_inherited:
            self._show_presence(fcntl.F_UNLCK)  # Or SQLite would never find that it is the last, and clear up.
        db.close()
        os.close(self._mark)
        os.close(self._log)
        if is_inherited:
            self._files.close()
            return
        _spare[_identity(os.fstat(self._files.database))] = self._files
        for identity, files in list(_spare.items()):
            if os.fstat(files.index).st_nlink == 0:  # The last connection has deleted it.
                _spare.pop(identity).close()

    def _show_presence(self, kind: int) -> None:
        """Repeat SQLite's lasting locks as locks of our descriptors, which every SQLite sees. Only Linux has such."""
        if sys.platform != "linux":
            return
        for file, (start, length) in (
            (self._files.database, _PRESENCE_IN_DATABASE),
            (self._files.index, _PRESENCE_IN_INDEX),
        ):
            with suppress(OSError):  # Some sandboxes lack them.
                fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0))


def sync_to_disk(file: int) -> None:
    """Return once what was written to a file would survive a power cut."""
    if _FULL_SYNC is not None:
        with suppress(OSError):  # Not every file system has it.
            fcntl.fcntl(file, _FULL_SYNC)
            return
    getattr(os, "fdatasync", os.fsync)(file)


def drop_inherited_files() -> None:
    """Close the spare descriptors in a child that was just forked, and so has no locks to lose."""
    while _spare:
        _spare.popitem()[1].close()


def _holding(file: int, kind: int, work: Callable[[*Arguments], T], arguments: tuple[*Arguments]) -> T:
    """Call `work` with a lock held. Unlike a `finally`, this gives it back wherever a signal's exception lands."""
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
        result = work(*arguments)
        fcntl.flock(file, fcntl.LOCK_UN)
    except BaseException:
        fcntl.flock(file, fcntl.LOCK_UN)
        raise
    return result


def _open_mark(path: str) -> int:
    """The mark is hidden, so that a backup of `journal.db*` leaves it out. Whoever may use the journal may use it."""
    folder, name = os.path.split(path)
    journal = os.stat(path)
    mark = os.open(os.path.join(folder, f".{name}.mark"), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    with suppress(OSError):
        os.fchmod(mark, journal.st_mode & 0o666)
        os.fchown(mark, journal.st_uid, journal.st_gid)
    return mark


def _open_descriptors(path: str) -> _Descriptors:
    spare = _spare.pop(_identity(os.stat(path)), None)
    if spare is None:
        return _Descriptors(os.open(path, os.O_RDWR), os.open(path + INDEX, os.O_RDONLY))
    if os.path.samestat(os.fstat(spare.index), os.stat(path + INDEX)):
        return spare
    os.close(spare.index)
    return _Descriptors(spare.database, os.open(path + INDEX, os.O_RDONLY))


def _identity(file: os.stat_result) -> tuple[int, int, int]:
    return os.getpid(), file.st_dev, file.st_ino
