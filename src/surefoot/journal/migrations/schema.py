"""Bringing a database up to date."""

import os
import sqlite3

from surefoot.errors import JournalError
from surefoot.journal.db.connection import SET_FACT, Connection
from surefoot.journal.migrations import format_1, format_2, format_3
from surefoot.journal.migrations.steps import take_steps

# MIGRATIONS[n] takes a database from format n to n + 1. Once released, an item never changes: add another.
MIGRATIONS = [format_1.STEPS, format_2.STEPS, format_3.STEPS]
VERSION = len(MIGRATIONS)
FACTS = "CREATE TABLE IF NOT EXISTS surefoot (name TEXT PRIMARY KEY, value TEXT NOT NULL)"


def migrate(db: Connection) -> None:
    """Bring the schema up to date, inside the caller's transaction."""
    db.execute(FACTS)
    version = int(dict(db.execute("SELECT name, value FROM surefoot").fetchall()).get("version", "0"))
    if version > VERSION:
        raise JournalError(
            f"The journal has format version {version}, and this Surefoot reads up to {VERSION}. Upgrade Surefoot."
        )
    if version < VERSION:
        if not isinstance(db, sqlite3.Connection):  # A step may work for long on the rows that it has read.
            db.execute("SET LOCAL idle_in_transaction_session_timeout = '10min'")
        for steps in MIGRATIONS[version:]:
            take_steps(db, steps)
        db.execute(SET_FACT, ("version", str(VERSION)))
    if version == 0:
        db.execute(SET_FACT, ("key", os.urandom(32).hex()))  # Placeholders are hashed with it.
