"""Finding and opening the journal that the settings name."""

import os
import warnings
from functools import cache

from surefoot.config import setting
from surefoot.errors import JournalError, UsageError
from surefoot.journal.schema import Database, migrate
from surefoot.journal.sqlite import SQLite
from surefoot.journal.store import Journal

_journals: dict[tuple[int, str], Journal] = {}


@cache
def _default_path() -> str:
    from platformdirs import user_data_dir

    return os.path.join(user_data_dir("surefoot", appauthor=False), "journal.db")


async def _connect(target: str) -> Journal:
    db: Database
    if target.startswith(("postgresql://", "postgres://")):
        from surefoot.journal import postgres

        db = postgres.shared(target, os.getpid())
    elif "://" in target:
        raise UsageError(f"db must be a path, ':memory:' or a postgresql:// URL, not a {target.split(':')[0]}:// URL.")
    else:
        db = SQLite(target if target == ":memory:" else os.path.abspath(os.path.expanduser(target)))
    return Journal(db, await db.write(migrate, durable=False))


async def open_journal() -> Journal:
    """The journal that the settings name, opened once in each process."""
    chosen = setting("db")
    key = (os.getpid(), chosen or _default_path())
    if journal := _journals.get(key):
        return journal
    for other in list(_journals.values()):  # A test suite may use a new file for each test.
        if isinstance(other.db, SQLite) and other.db.path != ":memory:":
            other.db.close()
    try:
        journal = await _connect(key[1])
    except JournalError as error:
        if chosen or error.__cause__ is None:  # A locked or newer journal is not an unwritable one.
            raise
        if key not in _journals:
            warnings.warn(f"{error} Until then runs are kept in memory, and will not survive a crash.", stacklevel=2)
        journal = await _connect(":memory:")
    return _journals.setdefault(key, journal)
