"""Finding and opening the journal that the settings name."""

import logging
import os
import time
import warnings
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial

from surefoot.config import setting
from surefoot.errors import JournalError, UsageError
from surefoot.journal import owner as owners
from surefoot.journal.db.connection import Connection
from surefoot.journal.db.database import Database
from surefoot.journal.db.jobs import Job, TryAgain
from surefoot.journal.db.sqlite import SQLite
from surefoot.journal.db.sqlite_file import MEMORY, connections
from surefoot.journal.migrations.preview import UnfinishedRuns
from surefoot.journal.migrations.schema import VERSION, migrate, stored_version
from surefoot.journal.privacy import encryption
from surefoot.journal.privacy.values import Values
from surefoot.journal.store import Journal
from surefoot.journal.upkeep.copying import refuse_incomplete_copy
from surefoot.journal.upkeep.restoring import note_restore
from surefoot.journal.writing.commits import release_stranded

Keys = tuple[str, ...]  # The encryption keys that this process was given.
# How long the others that have an older journal open get to leave. They may only be opening it too.
_OTHERS_GRACE = 2.0

# Both by process id and target, so that a forked child starts afresh.
_databases: dict[tuple[int, str], Database] = {}
_journals: dict[tuple[int, str], Journal] = {}
_openings: dict[tuple[Database, Keys], Job[Journal]] = {}  # The runs that start at the same moment share one.
_looked_at: ContextVar[Journal | None] = ContextVar("surefoot_journal_looked_at", default=None)


async def open_journal() -> Journal:
    """The journal that the settings name. It is the same object for as long as it is the same journal.

    One that does not exist is created, and an older one is upgraded if no other process has it open. Raises
    `JournalError` if it cannot be used.
    """
    if looked_at := _looked_at.get():
        return looked_at
    release_stranded()
    chosen = setting("db")
    target = chosen or _default_path()
    keys: Keys = setting("encryption_key", ())
    known = _journals.get((os.getpid(), target))
    if known and known.db.is_open() and known.values.keys == keys:
        return known
    if known and known.why_in_memory:
        return known
    memory_may_stand_in = not chosen and not known and not _holds_anything(target)
    try:
        journal = await _open_at(target, keys)
    except JournalError as error:
        if not memory_may_stand_in or error.__cause__ is None:  # With no cause it was only locked, and so exists.
            raise
        journal = await _stand_in(target, error)
    known = _journals.get((os.getpid(), target))
    if known and (known.db, known.key, known.values.keys) == (journal.db, journal.key, journal.values.keys):
        return known
    _journals[os.getpid(), target] = journal
    return journal


async def _open_at(target: str, keys: Keys) -> Journal:
    """Open the journal at a path or URL, whatever the settings say."""
    database = database_at(target)
    job = _openings.get((database, keys))
    if job is None or job.finished:
        job = database.start(database.job(_Opening(database, keys).attempt))
        _openings[database, keys] = job
    return await job.result()


@asynccontextmanager
async def without_upgrading() -> AsyncIterator[None]:
    """A block for looking at unfinished runs, in which `open_journal` neither creates nor changes the journal.

    Of an older journal it gives a copy in memory, since an upgrade would stop the release that is still at work.
    """
    token = _looked_at.set(_looked_at.get() or await _open_to_look())
    try:
        yield
    finally:
        _looked_at.reset(token)


async def upgrade() -> tuple[int, list[str]]:
    """Bring the journal up to date, even if older processes have it open. They stop at their next commit.

    Returns the format that it had, and the ids of the runs that those processes were working on.
    """
    database = database_at(chosen_target())

    def work(db: Connection) -> tuple[int, list[str]]:
        with _reporting_damage():
            version = migrate(database, db)
        return version, owners.runs_under_way(db) if version < VERSION else []

    found = await database.in_thread(lambda: database.commit_alone(work))
    await database.sync()
    return found


async def existing_database(target: str) -> Database:
    """The back end of a journal that exists and is up to date. Unless it has to be made so, that needs no key.

    Raises `UsageError` if there is no journal at that path or URL.
    """
    database = database_at(target)

    def look(db: Connection) -> tuple[int, bool]:
        version = stored_version(database, db)
        if version:
            refuse_incomplete_copy(db)
        return version, version == VERSION and not database.is_behind_mark(db)

    version, is_ready = (0, False) if _is_missing(database) else await database.read(look)
    if version == 0:
        where = database.path if isinstance(database, SQLite) else "that PostgreSQL URL"  # It may hold a password.
        raise UsageError(f"There is no journal at {where}.")
    if not is_ready:
        await _open_at(target, setting("encryption_key", ()))
    return database


def chosen_target() -> str:
    """The path or URL of the journal that the settings name."""
    return setting("db") or _default_path()


def database_at(target: str) -> Database:
    """The back end for a path or URL. There is one for each process, however many runs open it at once."""
    place = (os.getpid(), target)
    known = _databases.get(place)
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
    path = target if target == MEMORY else os.path.abspath(os.path.expanduser(target))
    return _databases.setdefault(place, SQLite(path))


def _is_missing(database: Database) -> bool:
    """Whether it is a SQLite file that does not exist, and that any use would create."""
    return isinstance(database, SQLite) and database.path != MEMORY and not os.path.lexists(database.path)


class _Opening:
    """The opening of one journal. It writes only if the journal is missing, of an older format or newly restored."""

    def __init__(self, database: Database, keys: Keys) -> None:
        self._database = database
        self._keys = keys
        self._needs_writing = False
        self._may_upgrade = False
        self._others_seen_at: float | None = None

    def attempt(self) -> Journal:
        """One blocking attempt. It goes on from where the one before it got to."""
        with _reporting_damage():
            if not self._needs_writing:
                if journal := self._database.snapshot(self._as_it_is):
                    return journal
                self._needs_writing = True
            if not self._may_upgrade:
                self._check_alone()
                self._may_upgrade = True
            return self._database.commit_alone(self._put_right)

    def _as_it_is(self, db: Connection) -> Journal | None:
        if stored_version(self._database, db) != VERSION or self._database.is_behind_mark(db):
            return None
        self._database.resume_upkeep(db)
        return _unlocked(self._database, db, self._keys)

    def _check_alone(self) -> None:
        """Raise if the journal is an older one that another process is using, since an upgrade would stop that."""

        def look(db: Connection) -> tuple[int, bool]:
            version = stored_version(self._database, db)
            return version, 0 < version < VERSION and bool(owners.runs_under_way(db))

        version, has_runs_under_way = self._database.commit_alone(look)  # It waits for an upgrade that has begun.
        if version in (0, VERSION) or not (has_runs_under_way or self._database.is_open_elsewhere()):
            return
        self._others_seen_at = self._others_seen_at or time.monotonic()
        message = (
            f"The journal has format {version}, and another process is using it, which an upgrade to format "
            f"{VERSION} would stop. Stop the processes of the older release, or run `surefoot journal upgrade`."
        )
        if time.monotonic() - self._others_seen_at < _OTHERS_GRACE:
            raise TryAgain(message)
        raise JournalError(message)

    def _put_right(self, db: Connection) -> Journal:
        is_new = migrate(self._database, db) == 0
        journal = _unlocked(self._database, db, self._keys)
        if is_new and journal.values.cipher:
            encryption.seal(db, journal.values.cipher)
        if not is_new and self._database.is_behind_mark(db):
            note_restore(journal, db)
            logging.getLogger("surefoot").warning(
                "The journal is older than the one that was here before, so it is taken for a restored backup, and "
                "all side effects are on hold. Find out what happened since the backup, then see `surefoot holds`."
            )
        return journal


def _unlocked(database: Database, db: Connection, keys: Keys) -> Journal:
    refuse_incomplete_copy(db)
    key, cipher = encryption.unlock(db, keys)
    return Journal(database, key, Values(cipher))


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (ValueError, KeyError) as error:
        raise JournalError("The journal cannot be used: its contents are damaged. Restore a backup.") from error


async def _open_to_look() -> Journal:
    database = database_at(chosen_target())
    keys: Keys = setting("encryption_key", ())
    memory = SQLite(MEMORY)

    def look(db: Connection) -> Journal | UnfinishedRuns:
        version = stored_version(database, db)
        return _unlocked(database, db, keys) if version == VERSION else UnfinishedRuns.read(db, version)

    def copy_to_memory(unfinished: UnfinishedRuns, db: Connection) -> Journal:
        unfinished.write(db)
        migrate(memory, db)
        return _unlocked(memory, db, keys)

    with _reporting_damage():
        found = UnfinishedRuns(0, {}) if _is_missing(database) else await database.read(look)
        return found if isinstance(found, Journal) else await memory.write(partial(copy_to_memory, found))


async def _stand_in(target: str, error: JournalError) -> Journal:
    """A journal in memory, for when there is no default one and none can be made. Agents can answer, but not act."""
    memory = SQLite(MEMORY)
    journal = await memory.in_thread(_Opening(memory, ()).attempt)
    journal.why_in_memory = str(error)
    known = _journals.setdefault((os.getpid(), target), journal)
    if known is journal:
        warnings.warn(f"{error} Until then runs are kept in memory, and no side effect can start.", stacklevel=3)
    return known


@cache
def _default_path() -> str:
    from platformdirs import user_data_dir

    return os.path.join(user_data_dir("surefoot", appauthor=False), "journal.db")


def _holds_anything(path: str) -> bool:
    """If so it may hold conversations and runs, which a journal in memory would know nothing of."""
    with suppress(OSError):
        return os.path.getsize(path) > 0
    return os.path.islink(path)  # It may lead to a disk that is not mounted.
