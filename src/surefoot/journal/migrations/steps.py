"""The steps that a migration is made of. Each must work on both SQLite and PostgreSQL."""

import sqlite3
from collections.abc import Callable

from surefoot.journal.db.connection import Connection

Step = str | Callable[[Connection], None]  # A statement, or a function that moves data.


def take_steps(db: Connection, steps: list[Step]) -> None:
    """Run the steps in order, inside the caller's transaction."""
    for step in steps:
        if isinstance(step, str):
            db.execute(step)
        else:
            step(db)


def in_key_order(create_table: str) -> Step:
    """Have SQLite keep the rows in the primary key's index: one page less to write, and none to look up in a scan."""
    return lambda db: db.execute(create_table + " WITHOUT ROWID" * isinstance(db, sqlite3.Connection))
