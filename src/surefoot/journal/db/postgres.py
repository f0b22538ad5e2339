"""The PostgreSQL back end: a few threads with a connection each, so that it belongs to no event loop."""

import atexit
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakSet

from surefoot.errors import JournalError, UsageError, missing_extra
from surefoot.journal.db.connection import Connection, Row
from surefoot.journal.db.database import FROZEN, MOVED, Database, Work
from surefoot.journal.db.jobs import JournalUnavailableError, TryAgain
from surefoot.types import well_formed

try:
    import psycopg
    from psycopg.adapt import Transformer
    from psycopg.conninfo import conninfo_to_dict
except ImportError:
    raise missing_extra("postgres", "A postgresql:// journal") from None

T = TypeVar("T")
PATIENCE = 60.0  # How many seconds an outage may last before it becomes an error.

_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"
# They are set for each transaction, because a connection pooler may give every one another connection.
_SETTINGS = (
    "SET LOCAL idle_in_transaction_session_timeout = '5s'",  # It frees the locks of a process that has frozen.
    "SET LOCAL lock_timeout = '10s'",
    "SET LOCAL extra_float_digits = 3",  # With 0, which some hosts set, a time would be read back rounded.
)
_SEARCH_PATH = re.compile(r"(?:^|\s)(?:-c\s*|--)search[_-]path=((?:\\.|\S)+)")
# One lock for each schema, since each may hold a journal.
_LOCK_SCHEMA = f"""SELECT pg_advisory_xact_lock({int.from_bytes(b"sure")}, oid::int)
    FROM pg_namespace WHERE nspname = current_schema()"""
_LOCKS_FROM = int.from_bytes(b"sure") << 32  # Far from the numbers of the application's own advisory locks.
# A deadlock or serialisation failure, a lock that was not free, and a server that has become a standby.
_PASSING = ("40", "55P03", "25006")
# A full disk or too little memory, a cancelled statement, and an I/O error. They may pass too, but not so soon.
_OUTAGES = ("53", "57", "58")
# What connections are called, which tells a migration whether a process of format 1 or 2 is still there.
_OLDER_APPLICATION = "surefoot"
_APPLICATION = "surefoot 3"
# The URL may change these. They notice a server that has vanished without closing the connection.
_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 20_000}
_FIXED = {"client_encoding": "utf8", "fallback_application_name": _APPLICATION}


class Postgres(Database):
    """A journal on a PostgreSQL server, which processes on many machines can share.

    Every commit is durable: one that a restart lost would leave a gap in a run that is still going.
    """

    longest_pause = 0.5

    def __init__(self, url: str) -> None:
        super().__init__()
        self._options: dict[str, Any] = _DEFAULTS | _parse(url) | _FIXED
        self._search_path = _take_search_path(self._options)
        self._idle: list[psycopg.Connection[Any]] = []
        self._reached = False  # Until then a failure to connect is more likely a wrong URL than an outage.
        atexit.register(self._close)

    @property
    def patience(self) -> float:
        return PATIENCE

    @property
    def patience_with_result(self) -> float:
        return PATIENCE

    def snapshot(self, work: Work[T]) -> T:
        return self._transact(work, _READ)

    def commit_alone(self, work: Work[T]) -> T:
        def alone(db: Connection) -> T:
            db.execute(_LOCK_SCHEMA)
            db.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            db.execute("SET LOCAL statement_timeout = 0")
            return work(db)

        return self.commit(alone)

    async def erase(self, work: Work[T]) -> T:
        return await self.write(work)

    async def compact(self) -> None:
        """The server's own vacuum does that."""

    def commit(self, work: Work[T]) -> T:
        return self._transact(work, _WRITE)

    def can_commit_at_once(self) -> bool:
        return False

    async def sync(self, *, alone: bool = False) -> None:
        """The server has done so."""

    def lock(self, db: Connection, names: Iterable[str]) -> None:
        for number in sorted({zlib.crc32(well_formed(name).encode()) for name in names}):
            db.execute("SELECT pg_advisory_xact_lock(?)", (_LOCKS_FROM + number,))

    def is_open(self) -> bool:
        return True

    def is_open_elsewhere(self, *, by_this_release: bool = False) -> bool:
        """The server does not say which schema a connection uses, so this looks at the whole database."""
        sql = "SELECT pid, application_name FROM pg_stat_activity WHERE datname = current_database()"
        connected = self.snapshot(lambda db: db.execute(sql).fetchall())
        ours = {db.info.backend_pid for db in list(_connections) if not db.closed}
        names = (_OLDER_APPLICATION, _APPLICATION) if by_this_release else (_OLDER_APPLICATION,)
        return any(name in names and pid not in ours for pid, name in connected)

    def has_table(self, db: Connection, table: str) -> bool:
        sql = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?"
        return bool(db.execute(sql, (table,)).fetchall())

    def keep_writers_out(self, db: Connection, tables: Sequence[str]) -> None:
        db.execute(f"LOCK TABLE {', '.join(tables)} IN EXCLUSIVE MODE").fetchall()

    def stream(self, db: Connection, query: str) -> Iterator[Row]:
        db.execute(f"DECLARE streamed NO SCROLL CURSOR FOR {query}")
        while rows := db.execute("FETCH 200 FROM streamed").fetchall():
            yield from rows
        db.execute("CLOSE streamed")

    def insert_all(self, db: Connection, table: str, columns: Sequence[str], rows: Iterable[Row]) -> None:
        assert isinstance(db, _Transaction)
        db.copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN", rows)

    def freeze(self, db: Connection, table: str) -> None:
        db.execute(f"ALTER TABLE {table} ADD CONSTRAINT {FROZEN} CHECK (false) NOT VALID")

    def _transact(self, work: Work[T], begin: str) -> T:
        db = None
        try:
            db = self._connection()
            transaction = _Transaction(db, [begin, *_SETTINGS])
            if self._search_path:
                transaction.execute("SELECT set_config('search_path', ?, true)", (self._search_path,))
            result = work(transaction)
            transaction.execute("COMMIT")
            transaction.send()
        except BaseException as error:
            lost = self._reached if db is None else db.closed
            if db:
                db.close()  # That rolls back.
            if not isinstance(error, psycopg.Error):
                raise
            raise _explain(error, lost) from None
        self._idle.append(db)
        return result

    def _connection(self) -> psycopg.Connection[Any]:
        try:
            return self._idle.pop()
        except IndexError:
            _connections.add(db := psycopg.connect(autocommit=True, prepare_threshold=None, **self._options))
        if (encoding := db.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            db.close()
            raise JournalError(_unusable(f"its encoding is {encoding}, and it has to be UTF8"))
        self._reached = True
        return db

    def _close(self) -> None:
        while self._idle and self._pid == os.getpid():  # A forked child must not say goodbye for its parent.
            self._idle.pop().close()


def _drop_inherited() -> None:
    """Close a forked child's copies of the sockets, without a word to the server. They stay the parent's."""
    for db in list(_connections):
        with suppress(psycopg.Error), open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), db.fileno(), inheritable=False)  # The driver still counts the number as its own.
    _connections.clear()


_connections: WeakSet[psycopg.Connection[Any]] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_inherited)


class _Transaction:
    """A `Connection` that holds statements back until a result is needed, and then sends them all as one message.

    A pipeline would save the same round trips, but the server never times out a client that freezes in one.
    """

    def __init__(self, db: psycopg.Connection[Any], first: Sequence[str]) -> None:
        self._cursor = psycopg.ClientCursor(db)
        self._as_literal = Transformer(db).as_literal  # What `mogrify` uses, but sets up for each call.
        self._held = [_Statement(self, sql) for sql in first]

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> "_Statement":
        if parameters:
            literals = tuple(self._as_literal(_escape(value)).decode() for value in parameters)
            sql = sql.replace("%", "%%").replace("?", "%s") % literals
        self._held.append(statement := _Statement(self, sql))
        return statement

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        for row in rows:
            self.execute(sql, row)

    def copy(self, sql: str, rows: Iterable[Row]) -> None:
        """Feed the rows to a `COPY ... FROM STDIN`."""
        if self._held:
            self.send()
        with self._cursor.copy(sql.encode()) as copy:
            for row in rows:
                copy.write_row([_escape(value) for value in row])

    def send(self) -> None:
        """Send the statements that are held back, and give each its outcome."""
        cursor = self._cursor
        held = self._held
        self._held = []
        cursor.execute(well_formed(";".join(statement.sql for statement in held)).encode())
        for statement in held:
            rows = cursor.fetchall() if cursor.rownumber is not None else []
            statement.outcome = cursor.rowcount, [tuple(map(_unescape, row)) for row in rows]
            cursor.nextset()


class _Statement:
    """A statement that may not have been sent yet. It stands in for a cursor, and using it sends it."""

    def __init__(self, transaction: _Transaction, sql: str) -> None:
        self._transaction = transaction
        self.sql = sql
        self.outcome: tuple[int, list[Row]] | None = None

    def _sent(self) -> tuple[int, list[Row]]:
        if self.outcome is None:
            self._transaction.send()
        assert self.outcome
        return self.outcome

    @property
    def rowcount(self) -> int:
        return self._sent()[0]

    def fetchall(self) -> list[Row]:
        return self._sent()[1]

    def fetchone(self) -> Row | None:
        return next(iter(self), None)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.fetchall())


def _escape(value: Any) -> Any:
    """PostgreSQL's text cannot hold NUL, so it is spelled with U+FFFF, which Unicode keeps for such uses."""
    return value.replace("\uffff", "\uffff1").replace("\0", "\uffff0") if isinstance(value, str) else value


def _unescape(value: Any) -> Any:
    return value.replace("\uffff0", "\0").replace("\uffff1", "\uffff") if isinstance(value, str) else value


def _parse(url: str) -> dict[str, Any]:
    """The driver's own complaints quote the URL, and a password with a stray @ or / is taken for a host or a name."""
    try:
        options = conninfo_to_dict(url)
    except (psycopg.Error, ValueError):
        options = None
    if options is None or any("@" in str(options.get(part)) for part in ("host", "port", "dbname")):
        raise UsageError(
            "db is not a valid URL. Write it as postgresql://user:password@host:5432/database, "
            "and percent-encode any @, /, % or space in the password."
        )
    return options


def _take_search_path(options: dict[str, Any]) -> str | None:
    """Remove the search path from the options that are sent on connecting, where PgBouncer would refuse it."""
    sent = options.get("options", "")
    paths = _SEARCH_PATH.findall(sent)
    if not paths:
        return None
    options["options"] = _SEARCH_PATH.sub("", sent).strip()
    return re.sub(r"\\(.)", r"\1", paths[-1])


def _explain(error: psycopg.Error, connection_was_lost: bool) -> Exception:
    """The exception to raise for the driver's. Only its first line is kept, since the rest may quote a row."""
    reason = error.diag.message_primary or str(error).strip().partition("\n")[0]
    code = error.sqlstate or ""
    if connection_was_lost or code.startswith(_PASSING):
        return TryAgain(_unusable(f"{reason} (tried for {PATIENCE:g} seconds)"))
    if code.startswith(_OUTAGES):
        return JournalUnavailableError(_unusable(reason))
    if error.diag.constraint_name == FROZEN:
        return JournalError(MOVED)
    return JournalError(_unusable(reason))


def _unusable(reason: str) -> str:
    return f"The PostgreSQL journal cannot be used: {reason}. Fix that, or choose another with SUREFOOT_DB."
