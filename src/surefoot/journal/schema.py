"""What a back end offers, and how its database is brought up to date."""

import os
import sqlite3

from surefoot.errors import JournalError
from surefoot.journal.connection import SET_FACT
from surefoot.journal.connection import Connection as Connection
from surefoot.journal.migrations import MIGRATIONS

VERSION = len(MIGRATIONS)


def migrate(db: Connection) -> None:
    """Bring the schema up to date, inside the caller's transaction."""
    db.execute("CREATE TABLE IF NOT EXISTS surefoot (name TEXT PRIMARY KEY, value TEXT NOT NULL)")
    version = int(dict(db.execute("SELECT name, value FROM surefoot").fetchall()).get("version", "0"))
    if version > VERSION:
        raise JournalError(
            f"The journal has format version {version}, and this Surefoot reads up to {VERSION}. Upgrade Surefoot."
        )
    if version < VERSION:
        if not isinstance(db, sqlite3.Connection):  # A step may work for long on the rows that it has read.
            db.execute("SET LOCAL idle_in_transaction_session_timeout = '10min'")
        for steps in MIGRATIONS[version:]:
            for step in steps:
                if isinstance(step, str):
                    db.execute(step)
                else:
                    step(db)
        db.execute(SET_FACT, ("version", str(VERSION)))
    if version == 0:
        db.execute(SET_FACT, ("key", os.urandom(32).hex()))  # Placeholders are hashed with it.
