"""Bringing a database up to date."""

import os

from surefoot.errors import JournalError
from surefoot.journal.db.connection import Connection, get_fact, set_fact
from surefoot.journal.db.database import Database
from surefoot.journal.migrations import format_1, format_2, format_3
from surefoot.journal.migrations.steps import take_steps

# MIGRATIONS[n] takes a database from format n to n + 1. Once released, an item never changes: add another.
MIGRATIONS = [format_1.STEPS, format_2.STEPS, format_3.STEPS]
VERSION = len(MIGRATIONS)
_CREATE_FACTS = "CREATE TABLE IF NOT EXISTS surefoot (name TEXT PRIMARY KEY, value TEXT NOT NULL)"


def stored_version(database: Database, db: Connection) -> int:
    """The journal's format, or 0 if the database holds no journal. Raises `JournalError` if it is a later one."""
    if not database.has_table(db, "surefoot"):
        return 0
    version = int(get_fact(db, "version") or 0)
    if version > VERSION:
        raise JournalError(
            f"The journal has format version {version}, and this Surefoot reads up to {VERSION}. Upgrade Surefoot."
        )
    return version


def migrate(database: Database, db: Connection) -> int:
    """Create the journal or bring it up to date, inside the caller's transaction. Returns the format that it had."""
    version = stored_version(database, db)
    if version == 0:
        create_tables(db, VERSION)
        set_fact(db, "key", os.urandom(32).hex())  # Placeholders are hashed with it.
        database.catch_up_with_mark(db)  # One may be left from a journal that was deleted.
    else:
        for steps in MIGRATIONS[version:]:
            take_steps(db, steps)
    if version < VERSION:
        set_fact(db, "version", str(VERSION))
    return version


def create_tables(db: Connection, version: int) -> None:
    """Give an empty database the tables of a format."""
    db.execute(_CREATE_FACTS)
    for steps in MIGRATIONS[:version]:
        take_steps(db, steps)
