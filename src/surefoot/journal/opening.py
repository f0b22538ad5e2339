"""Finding and opening the journal that the settings name."""

import os
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial

from surefoot.config import setting
from surefoot.errors import JournalError, UsageError
from surefoot.journal.db.connection import Connection
from surefoot.journal.db.database import Database
from surefoot.journal.db.jobs import Job
from surefoot.journal.db.sqlite import SQLite
from surefoot.journal.db.sqlite_file import MEMORY, connections
from surefoot.journal.migrations import preview
from surefoot.journal.migrations.schema import migrate
from surefoot.journal.privacy.encryption import Cipher, unlock
from surefoot.journal.privacy.values import Values
from surefoot.journal.store import Journal
from surefoot.journal.writing.commits import release_stranded

_Secrets = tuple[bytes, Cipher | None]

# Both by process id and target, so that a forked child starts afresh.
_databases: dict[tuple[int, str], Database] = {}
_journals: dict[tuple[int, str], Journal] = {}
# By database and encryption keys. The runs that start at the same moment share one.
_opening: dict[tuple[Database, tuple[str, ...]], Job[_Secrets]] = {}
_copy: ContextVar[Journal | None] = ContextVar("surefoot_journal_copy", default=None)


async def open_journal() -> Journal:
    """The journal that the settings name. It is the same object for as long as it is the same journal."""
    if copy := _copy.get():
        return copy
    release_stranded()
    chosen = setting("db")
    place = (os.getpid(), chosen or _default_path())
    known = _journals.get(place)
    keys: tuple[str, ...] = setting("encryption_key", ())
    if known and known.db.is_open() and _keys_of(known) == keys:
        return known
    is_optional = not chosen and not known and not _holds_anything(place[1])
    try:
        return await _open(place, place[1], keys)
    except JournalError as error:
        if not is_optional or error.__cause__ is None:  # One that is locked can be written.
            raise
        if place not in _journals:
            warnings.warn(f"{error} Until then runs are kept in memory, and will not survive a crash.", stacklevel=2)
    return await _open(place, MEMORY, keys)


@asynccontextmanager
async def without_upgrading() -> AsyncIterator[None]:
    """For reading unfinished runs. An upgrade would stop the older release, so its journal is copied to memory."""
    place, tables, copy = (os.getpid(), setting("db") or _default_path()), None, None
    if place not in _journals:
        with suppress(JournalError):  # There is no journal yet, or `open_journal` is about to say what is wrong.
            tables = await _database(place).read(preview.read)
    if tables:
        await (db := SQLite(MEMORY)).write(partial(preview.write, tables))
        key, _ = await db.write(partial(_prepare, ()))
        copy = Journal(db, key, Values())
    token = _copy.set(copy)
    try:
        yield
    finally:
        _copy.reset(token)


@cache
def _default_path() -> str:
    from platformdirs import user_data_dir

    return os.path.join(user_data_dir("surefoot", appauthor=False), "journal.db")


def _holds_anything(path: str) -> bool:
    """If so it may know of side effects, which a journal in memory would repeat."""
    with suppress(OSError):
        return os.path.getsize(path) > 0
    return os.path.islink(path)  # It may lead to a disk that is not mounted.


def _keys_of(journal: Journal) -> tuple[str, ...]:
    return journal.values.cipher.keys if journal.values.cipher else ()


async def _open(place: tuple[int, str], target: str, keys: tuple[str, ...]) -> Journal:
    db = _database((place[0], target))
    job = _opening.get((db, keys))
    if job is None or job.finished:
        job = _opening[db, keys] = db.start(db.job(lambda: db.prepare(partial(_prepare, keys))))
    key, cipher = await job.result()
    known = _journals.get(place)
    if not known or (known.db, known.key, _keys_of(known)) != (db, key, keys):
        known = _journals[place] = Journal(db, key, Values(cipher))
    return known


def _prepare(keys: tuple[str, ...], db: Connection) -> _Secrets:
    try:
        migrate(db)
        return unlock(db, keys)
    except UsageError:
        raise
    except (ValueError, KeyError) as error:
        raise JournalError("The journal cannot be used: its contents are damaged. Restore a backup.") from error


def _database(place: tuple[int, str]) -> Database:
    """One for each process, however many runs open the journal at the same moment."""
    known, target = _databases.get(place), place[1]
    if isinstance(known, SQLite) and known.file.has_moved():
        connections.close()
        _databases.pop(place, None)
    elif known:
        return known
    if target.startswith(("postgresql://", "postgres://")):
        from surefoot.journal.db.postgres import Postgres

        return _databases.setdefault(place, Postgres(target))
    if "://" in target:
        raise UsageError(f"db must be a path, ':memory:' or a postgresql:// URL, not a {target.split(':')[0]}:// URL.")
    connections.close()  # A test suite may use a new file for each test.
    return _databases.setdefault(place, SQLite(target if target == MEMORY else _absolute(target)))


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))
