"""Makes a new SQLite journal's tables in their final shape, since most tests begin with one.

The migrations alter those tables many times, which takes four times as long. They run once in each test process, and
for real in every program that a test starts.
"""

import os
import sqlite3
from contextlib import closing
from functools import cache

from surefoot.journal.migrations import schema

_by_migrations = schema.create_tables


@cache
def _statements(version):
    with closing(sqlite3.connect(":memory:")) as db:
        _by_migrations(db, version)
        assert db.total_changes == 1, "The migrations now add more rows than the salt. Add those below too."
        return [sql for (sql,) in db.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")]


def _create_tables(db, version):
    if not isinstance(db, sqlite3.Connection) or db.execute("SELECT 1 FROM sqlite_master").fetchall():
        _by_migrations(db, version)
        return
    for statement in _statements(version):
        db.execute(statement)
    db.execute("INSERT INTO surefoot VALUES ('salt', ?)", (os.urandom(16).hex(),))


def take_the_short_way():
    schema.create_tables = _create_tables
