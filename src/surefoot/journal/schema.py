"""What a back end offers, and how its database is brought up to date."""

import os

from surefoot.errors import JournalError
from surefoot.journal.connection import Connection as Connection
from surefoot.journal.migrations import MIGRATIONS

VERSION = len(MIGRATIONS)


def migrate(db: Connection) -> bytes:
    """Bring the schema up to date, inside the caller's transaction. Returns the key for placeholders."""
    db.execute("CREATE TABLE IF NOT EXISTS surefoot (name TEXT PRIMARY KEY, value TEXT NOT NULL)")
    meta = {"version": "0", "key": os.urandom(32).hex()} | dict(db.execute("SELECT name, value FROM surefoot"))
    try:
        version, key = int(meta["version"]), bytes.fromhex(meta["key"])
    except ValueError:
        raise JournalError("The journal cannot be used: its table `surefoot` is damaged. Restore a backup.") from None
    if version > VERSION:
        raise JournalError(
            f"The journal has format version {version}, and this Surefoot reads up to {VERSION}. Upgrade Surefoot."
        )
    if version < VERSION:
        for steps in MIGRATIONS[version:]:
            for step in steps:
                if isinstance(step, str):
                    db.execute(step)
                else:
                    step(db)
        db.executemany(
            "INSERT INTO surefoot VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
            [("version", str(VERSION)), ("key", meta["key"])],
        )
    return key
