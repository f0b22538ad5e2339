"""Backing a journal up and putting the backup back, as an operator would, on either database."""

import itertools
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg

_numbers = itertools.count()
_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"


def back_up(journal):
    """Given a journal's path or URL, gives the file or the schema that holds a snapshot of it."""
    name = f"backup_{next(_numbers)}"
    if "://" not in journal:
        _copy_file(journal, backup := Path(journal).with_name(name))
        return backup
    with psycopg.connect(journal) as db:
        db.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        db.execute(f"CREATE SCHEMA {name}")
        for (table,) in db.execute(_TABLES).fetchall():
            db.execute(f"CREATE TABLE {name}.{table} AS TABLE {table}")
    return name


def put_back(journal, backup):
    if "://" not in journal:
        _copy_file(backup, journal)
        return
    with psycopg.connect(journal) as db:
        for (table,) in db.execute(_TABLES).fetchall():
            db.execute(f"DELETE FROM {table}; INSERT INTO {table} TABLE {backup}.{table}")


def _copy_file(source, target):
    with closing(sqlite3.connect(source, timeout=60)) as old, closing(sqlite3.connect(target, timeout=60)) as new:
        old.backup(new)
