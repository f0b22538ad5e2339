"""The journal's database, as its operator sees it: something that can be locked, or fill up."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing, suppress

import psutil
import psycopg

from tests.support.servers import query


class SQLite:
    name = "sqlite"

    def __init__(self, folder):
        self.address = str(folder / "journal.db")

    def another_address(self):
        return f"{self.address}.moved"

    @asynccontextmanager
    async def locked(self):
        with closing(sqlite3.connect(self.address, timeout=600, check_same_thread=False)) as connection:
            await asyncio.to_thread(connection.execute, "BEGIN IMMEDIATE")
            yield

    @asynccontextmanager
    async def full(self, pids):
        """The kernel refuses these processes every write to a file."""
        _limit_file_size(pids, 0)
        try:
            yield
        finally:
            _limit_file_size(pids, psutil.RLIM_INFINITY)

    async def cut_connections(self):
        """A file has none."""


def _limit_file_size(pids, size):
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(pid).rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))


class PostgreSQL:
    name = "postgres"

    def __init__(self, server):
        self.address = server.schema()
        self.another_address = server.schema

    @asynccontextmanager
    async def locked(self):
        tables = ", ".join(await self._tables())
        async with await psycopg.AsyncConnection.connect(self.address) as connection:
            while True:
                try:
                    await connection.execute(f"LOCK TABLE {tables} IN EXCLUSIVE MODE NOWAIT")
                    break
                except psycopg.errors.LockNotAvailable:
                    await connection.rollback()
                    await asyncio.sleep(0.005)
            yield

    @asynccontextmanager
    async def full(self, pids):
        """Every insert and update fails with the server's own error for a full disk."""
        function = "CREATE OR REPLACE FUNCTION disk() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {}; END'"
        trigger = "CREATE OR REPLACE TRIGGER disk BEFORE INSERT OR UPDATE ON {} EXECUTE FUNCTION disk()"
        await self._query(function.format("RETURN NULL"))
        for table in await self._tables():
            await self._query(trigger.format(table))
        await self._query(function.format("RAISE disk_full"))
        try:
            yield
        finally:
            await self._query(function.format("RETURN NULL"))

    async def cut_connections(self):
        await self._query("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name ~ '^surefoot'")

    async def _tables(self):
        rows = await self._query("SELECT quote_ident(tablename) FROM pg_tables WHERE schemaname = current_schema()")
        return [name for (name,) in rows]

    async def _query(self, sql):
        return await asyncio.to_thread(query, self.address, sql)
