"""The tables, the same on SQLite and PostgreSQL, and how an older database is brought up to date."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

from surefoot.errors import JournalError

T = TypeVar("T")

# MIGRATIONS[n] takes a database from version n to n + 1. Once released, an item never changes: add another.
MIGRATIONS: list[list[str]] = [
    [
        """CREATE TABLE runs (
            id TEXT PRIMARY KEY, agent TEXT NOT NULL, task TEXT NOT NULL, status TEXT NOT NULL,
            epoch BIGINT NOT NULL, owner TEXT NOT NULL, claimed DOUBLE PRECISION NOT NULL,
            started DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
            cost DOUBLE PRECISION NOT NULL, budget DOUBLE PRECISION)""",
        "CREATE INDEX runs_by_start ON runs (started)",
        "CREATE INDEX runs_by_status ON runs (status, started)",
        "CREATE INDEX runs_by_agent ON runs (agent, started)",
        """CREATE TABLE entries (
            run_id TEXT NOT NULL, epoch BIGINT NOT NULL, seq BIGINT NOT NULL, data TEXT NOT NULL,
            PRIMARY KEY (run_id, epoch, seq))""",
        """CREATE TABLE pending (
            run_id TEXT NOT NULL, id TEXT NOT NULL, asked DOUBLE PRECISION NOT NULL, item TEXT NOT NULL,
            decision TEXT, PRIMARY KEY (run_id, id))""",
        """CREATE TABLE conversations (
            id TEXT NOT NULL, exchange TEXT NOT NULL, position BIGINT NOT NULL, messages TEXT NOT NULL,
            PRIMARY KEY (id, exchange))""",
        """CREATE TABLE vault (
            holder TEXT NOT NULL, placeholder TEXT NOT NULL, value TEXT NOT NULL,
            PRIMARY KEY (holder, placeholder))""",
    ]
]
VERSION = len(MIGRATIONS)


class Connection(Protocol):
    """The part of a driver that the queries use. Parameters are written `?`."""

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Any: ...
    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> Any: ...


class Database(Protocol):
    """A back end. `work` may be run again if the connection is lost, so it has to be safe to repeat."""

    async def read(self, work: Callable[[Connection], T]) -> T:
        """Run `work` on one snapshot."""

    async def write(self, work: Callable[[Connection], T], *, durable: bool = True) -> T:
        """Run `work` in a transaction. Without `durable` it survives a crash, but maybe not a power cut."""

    def try_write(self, work: Callable[[Connection], object], *, durable: bool) -> bool:
        """Like `write`, if that is possible without waiting. Says whether it was."""


def migrate(db: Connection) -> bytes:
    """Bring the schema up to date, inside the caller's transaction. Returns the key for placeholders."""
    db.execute("CREATE TABLE IF NOT EXISTS surefoot (name TEXT PRIMARY KEY, value TEXT NOT NULL)")
    meta = {"version": "0", "key": os.urandom(32).hex()} | dict(db.execute("SELECT name, value FROM surefoot"))
    version = int(meta["version"])
    if version > VERSION:
        raise JournalError(
            f"The journal has format version {version}, and this Surefoot reads up to {VERSION}. Upgrade Surefoot."
        )
    if version < VERSION:
        for statements in MIGRATIONS[version:]:
            for statement in statements:
                db.execute(statement)
        db.executemany(
            "INSERT INTO surefoot VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
            [("version", str(VERSION)), ("key", meta["key"])],
        )
    return bytes.fromhex(meta["key"])
