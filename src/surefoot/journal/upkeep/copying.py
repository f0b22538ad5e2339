"""Moving a whole journal to another database, so that at no moment can both start a side effect.

1. With writers locked out of the old journal, its rows go to the new one, which is marked as incomplete.
2. The new one is read back and compared.
3. The transaction that has kept writers out freezes the old one, and notes the copy's token.
4. The new one loses its mark.

A copy that is killed before step 3 leaves the old journal as it was. One that is killed later is finished by making it
again, which finds the token in both.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from surefoot.errors import JournalError, RunBusyError, UsageError
from surefoot.journal import owner as owners
from surefoot.journal.db.connection import Connection, Row, drop_fact, get_fact, set_fact
from surefoot.journal.db.database import Database
from surefoot.journal.migrations.schema import VERSION, create_tables, stored_version

# Facts in the table `surefoot`.
_COPIED_AS = "copied_as"  # In the old journal: the token of the copy that has taken its place.
_COPY = "copy"  # In the new one: that token.
_INCOMPLETE = "copy_is_incomplete"
# These tell of one database, and not of the journal in it.
_PORTABLE_FACTS = f"name NOT IN ('mark', 'unswept', '{_COPY}', '{_INCOMPLETE}') AND name NOT LIKE 'unscrubbed %'"


@dataclass(slots=True)
class _Checksum:
    """The number of a table's rows and the sum of their hashes. Neither depends on the rows' order."""

    rows: int = 0
    hashes: int = 0

    def passing(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            self.rows += 1
            self.hashes += hash(row)
            yield row


def refuse_incomplete_copy(db: Connection) -> None:
    """Raise `JournalError` if this is a copy that has not been finished, and whose original may still be in use."""
    if get_fact(db, _INCOMPLETE):
        raise JournalError("The journal is a copy that was not finished. Run `surefoot journal copy` again.")


async def copy_journal(old: Database, new: Database) -> int:
    """Copy an up-to-date journal, check the copy and freeze the original. Gives the number of runs.

    Raises `UsageError` if `new` holds another journal, and `RunBusyError` if a process is working on a run.
    """
    copy = _Copy(old, new)
    token = await old.read(lambda db: get_fact(db, _COPIED_AS))
    if token is None:
        await new.in_thread(partial(copy.check_room, await old.read(_identity)))
        token = await old.in_thread(lambda: old.commit_alone(copy.move))
    await old.sync()
    count = await new.in_thread(lambda: new.commit_alone(partial(copy.finish, token)))
    await new.sync()
    return count


class _Copy:
    """The steps of one copy. Each may be repeated."""

    def __init__(self, old: Database, new: Database) -> None:
        self._old = old
        self._new = new
        self._columns = _tables_and_columns()
        self._tables_of_data = [table for table in self._columns if table != "surefoot"]

    def check_room(self, identity: str | None) -> None:
        """Raise before anybody is locked out, if the new database cannot be used."""
        has_empty_journal = self._new.snapshot(partial(self._has_empty_journal, identity))
        if has_empty_journal and self._new.is_open_elsewhere(by_this_release=True):
            # Such a process would go on hashing with the empty journal's key, and so count Limits afresh.
            raise UsageError("Another process has the database to copy to open. Stop it first, or use a new database.")

    def move(self, old_db: Connection) -> str:
        """Steps 1 to 3, in a transaction of the old journal. Gives the copy's token."""
        self._old.keep_writers_out(old_db, list(self._columns))
        if token := get_fact(old_db, _COPIED_AS):
            return token
        if under_way := owners.runs_under_way(old_db):
            raise RunBusyError(
                f"These runs are under way, and would lose their results: {', '.join(under_way[:10])}. "
                "Stop the journal's processes, then copy it. Paused and queued runs can wait."
            )
        token = os.urandom(12).hex()
        sent = self._new.commit_alone(partial(self._fill, old_db, token))
        self._new.sync_now()
        self._new.commit_alone(partial(self._compare, sent))
        for table in self._tables_of_data:
            self._old.freeze(old_db, table)
        set_fact(old_db, _COPIED_AS, token)
        self._old.advance_mark(old_db)  # A backup that is put in its place is not frozen, and has to be noticed.
        return token

    def finish(self, token: str, new_db: Connection) -> int:
        """Step 4. Gives the number of runs."""
        if not stored_version(self._new, new_db) or get_fact(new_db, _COPY) != token:
            raise UsageError("That journal has been copied to another database already. Copy that one instead.")
        drop_fact(new_db, _INCOMPLETE)
        count: int = new_db.execute("SELECT COUNT(*) FROM runs").fetchall()[0][0]
        return count

    def _has_empty_journal(self, identity: str | None, new_db: Connection) -> bool:
        """False if it has none, or an unfinished copy of the same one. Raises if it has any other."""
        version = stored_version(self._new, new_db)
        if version == 0 or (get_fact(new_db, _INCOMPLETE) and _identity(new_db) == identity):
            return False
        first_rows = (new_db.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchall() for table in self._tables_of_data)
        if version != VERSION or any(first_rows):
            raise UsageError("The database to copy to holds a journal already. Choose an empty one.")
        return True

    def _fill(self, old_db: Connection, token: str, new_db: Connection) -> dict[str, _Checksum]:
        if stored_version(self._new, new_db) == 0:
            create_tables(new_db, VERSION)
        else:
            self._new.keep_writers_out(new_db, list(self._columns))
            self._has_empty_journal(_identity(old_db), new_db)
        sent = {}
        for table, columns in self._columns.items():
            sent[table] = _Checksum()
            new_db.execute(f"DELETE FROM {table}")
            rows = self._old.stream(old_db, self._query(table))
            self._new.insert_all(new_db, table, columns, sent[table].passing(rows))
        set_fact(new_db, _COPY, token)
        set_fact(new_db, _INCOMPLETE, "yes")
        self._new.catch_up_with_mark(new_db)
        return sent

    def _compare(self, sent: dict[str, _Checksum], new_db: Connection) -> None:
        for table, expected in sent.items():
            found = _Checksum()
            for _ in found.passing(self._new.stream(new_db, self._query(table))):
                pass
            if found != expected:
                raise JournalError(
                    f"The copy of the table {table} differs from the original: it has {found.rows:,} rows for "
                    f"{expected.rows:,}. The original is unchanged, and still in use."
                )

    def _query(self, table: str) -> str:
        sql = f"SELECT {', '.join(self._columns[table])} FROM {table}"
        return f"{sql} WHERE {_PORTABLE_FACTS}" if table == "surefoot" else sql


def _identity(db: Connection) -> str | None:
    """Tells one journal from another, since each has a random salt."""
    return get_fact(db, "salt")


def _tables_and_columns() -> dict[str, list[str]]:
    """Those of a new journal. The database itself may hold the application's tables too."""
    with closing(sqlite3.connect(":memory:")) as db:
        create_tables(db, VERSION)
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        sql = "SELECT name FROM pragma_table_info(?)"
        return {table: [column for (column,) in db.execute(sql, (table,))] for (table,) in tables}
