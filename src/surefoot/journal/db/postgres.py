"""The PostgreSQL back end: a few threads with a connection each, so that it belongs to no event loop."""

import atexit
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar
from weakref import WeakSet

from surefoot.errors import JournalError, SurefootError, UsageError, missing_extra
from surefoot.journal.db.connection import Connection, Row
from surefoot.journal.db.database import FROZEN, MOVED, Database, Work
from surefoot.journal.db.jobs import JournalUnavailableError, TryAgain
from surefoot.types import well_formed

try:
    import psycopg
    from psycopg import generators
    from psycopg.adapt import Transformer
    from psycopg.conninfo import conninfo_to_dict
    from psycopg.errors import error_from_result
    from psycopg.pq import ExecStatus, TransactionStatus
    from psycopg.pq.abc import PGresult
except ImportError:
    raise missing_extra("postgres", "A postgresql:// journal") from None

T = TypeVar("T")
PATIENCE = 60.0  # How many seconds an outage may last before it becomes an error.

_READ = b"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_WRITE = b"BEGIN ISOLATION LEVEL READ COMMITTED"
# They are set for each transaction, because a connection pooler may give every one another connection.
_SETTINGS = (
    b"SET LOCAL idle_in_transaction_session_timeout = '5s'",  # It frees the locks of a process that has frozen.
    b"SET LOCAL lock_timeout = '10s'",
    b"SET LOCAL extra_float_digits = 3",  # With 0, which some hosts set, a time would be read back rounded.
)
_SEARCH_PATH = re.compile(r"(?:^|\s)(?:-c\s*|--)search[_-]path=((?:\\.|\S)+)")
# Its three parts are what stands before, in and after its one row. A statement that updates cannot take several.
_PLAIN_INSERT = re.compile(r"(INSERT INTO [^?]+ VALUES )(\([^()]+\))((?: ON CONFLICT DO NOTHING)?)")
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
    locking_rows = " FOR UPDATE"

    def __init__(self, url: str) -> None:
        super().__init__()
        self._options: dict[str, Any] = _DEFAULTS | _parse(url) | _FIXED
        self._search_path = _take_search_path(self._options)
        self._idle: list[_ServerSession] = []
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

    def _transact(self, work: Work[T], begin: bytes) -> T:
        session = None
        try:
            session = self._session()
            transaction = _Transaction(session, [begin, *_SETTINGS])
            if self._search_path:
                transaction.execute("SELECT set_config('search_path', ?, true)", (self._search_path,))
            result = work(transaction)
            if begin is _READ:
                session.end_without_waiting()
            else:
                transaction.execute("COMMIT")
                transaction.send()
        except BaseException as error:
            lost = self._reached if session is None else session.db.closed
            if session and isinstance(error, SurefootError) and session.roll_back():
                self._idle.append(session)
            elif session:
                session.db.close()  # That rolls back too.
            if not isinstance(error, psycopg.Error):
                raise
            raise _explain(error, lost) from None
        self._idle.append(session)
        return result

    def _session(self) -> "_ServerSession":
        try:
            return self._idle.pop()
        except IndexError:
            _connections.add(db := psycopg.connect(autocommit=True, prepare_threshold=None, **self._options))
        if (encoding := db.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            db.close()
            raise JournalError(_unusable(f"its encoding is {encoding}, and it has to be UTF8"))
        self._reached = True
        return _ServerSession(db)

    def _close(self) -> None:
        while self._idle and self._pid == os.getpid():  # A forked child must not say goodbye for its parent.
            self._idle.pop().db.close()


def _drop_inherited() -> None:
    """Close a forked child's copies of the sockets, without a word to the server. They stay the parent's."""
    for db in list(_connections):
        with suppress(psycopg.Error), open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), db.fileno(), inheritable=False)  # The driver still counts the number as its own.
    _connections.clear()


_connections: WeakSet[psycopg.Connection[Any]] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_inherited)


class _ServerSession:
    """A connection to the server. It goes beneath the driver's cursors, which take three times as long."""

    def __init__(self, db: psycopg.Connection[Any]) -> None:
        self.db = db
        self._transformer = Transformer(db)
        self._is_owed_a_reply = False

    def fill_in(self, sql: str, parameters: Sequence[Any]) -> bytes:
        """The statement with each `?` replaced by its value, as the driver quotes it."""
        quote = self._transformer.as_literal
        literals = [quote(_escape(value) if isinstance(value, str) else value) for value in parameters]
        return _template(sql) % tuple(literals)

    def run(self, statements: list[bytes]) -> list[PGresult]:
        """Send the statements as one message, and give a result for each. Raises the driver's error if one fails."""
        if self._is_owed_a_reply:
            self.db.wait(generators.execute(self.db.pgconn))
            self._is_owed_a_reply = False
        self.db.pgconn.send_query(b";".join(statements))
        results: list[PGresult] = self.db.wait(generators.execute(self.db.pgconn))
        if results[-1].status == ExecStatus.FATAL_ERROR:  # The server goes no further than the first that fails.
            raise error_from_result(next(each for each in results if each.status == ExecStatus.FATAL_ERROR))
        return results

    def end_without_waiting(self) -> None:
        """End a transaction that has only read. The reply says nothing of use, so the next message picks it up."""
        if self.db.pgconn.transaction_status == TransactionStatus.INTRANS:
            self.db.pgconn.send_query(b"COMMIT")
            self._is_owed_a_reply = True

    def roll_back(self) -> bool:
        """End the transaction, if one has begun. Returns whether the connection can be used again."""
        with suppress(psycopg.Error):
            if self.db.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                self.run([b"ROLLBACK"])
            return not self.db.closed
        return False

    def rows_of(self, result: PGresult) -> list[Row]:
        if not result.ntuples:
            return []
        self._transformer.set_pgresult(result)
        rows = self._transformer.load_rows(0, result.ntuples, _unescaped)
        self._transformer.set_pgresult(None)  # It may be large.
        return rows


class _Transaction:
    """A `Connection` that holds statements back until a result is needed, and then sends them all as one message.

    A pipeline would save the same round trips, but the server never times out a client that freezes in one.
    """

    def __init__(self, session: _ServerSession, first: list[bytes]) -> None:
        self.session = session
        self._held = first
        self._results: list[PGresult] = []  # Where those of the statements that are held back will be put.

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> "_Statement":
        self._held.append(self.session.fill_in(sql, parameters) if parameters else sql.encode())
        return _Statement(self, self._results, len(self._held) - 1)

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        """The rows of an insert go in one statement, which the server plans once."""
        insert = _PLAIN_INSERT.fullmatch(sql)
        if insert is None:
            self._held += [self.session.fill_in(sql, row) for row in rows]
            return
        before, one_row, after = insert.groups()
        if filled_in := [self.session.fill_in(one_row, row) for row in rows]:
            self._held.append(before.encode() + b",".join(filled_in) + after.encode())

    def copy(self, sql: str, rows: Iterable[Row]) -> None:
        """Feed the rows to a `COPY ... FROM STDIN`."""
        if self._held:
            self.send()
        with self.session.db.cursor().copy(sql.encode()) as copy:
            for row in rows:
                copy.write_row([_escape(value) if isinstance(value, str) else value for value in row])

    def send(self) -> None:
        """Send the statements that are held back, and give each its result."""
        self._results += self.session.run(self._held)
        self._held = []
        self._results = []


class _Statement:
    """A statement that may not have been sent yet. It stands in for a cursor, and using it sends it."""

    __slots__ = ("_index", "_results", "_transaction")

    def __init__(self, transaction: _Transaction, results: list[PGresult], index: int) -> None:
        """Its result is at `index` of `results`, which is empty until its message has been sent."""
        self._transaction = transaction
        self._results = results
        self._index = index

    def _result(self) -> PGresult:
        if not self._results:
            self._transaction.send()
        return self._results[self._index]

    @property
    def rowcount(self) -> int:
        return self._result().command_tuples or 0

    def fetchall(self) -> list[Row]:
        return self._transaction.session.rows_of(self._result())

    def fetchone(self) -> Row | None:
        return next(iter(self), None)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.fetchall())


@lru_cache(maxsize=256)
def _template(sql: str) -> bytes:
    return sql.replace("%", "%%").replace("?", "%s").encode()


def _escape(text: str) -> str:
    """PostgreSQL's text cannot hold NUL, so it is spelled with U+FFFF, which Unicode keeps for such uses."""
    return text.replace("\uffff", "\uffff1").replace("\0", "\uffff0")


def _unescaped(values: Sequence[Any]) -> Row:
    """A row with what `_escape` did undone."""
    return tuple(
        [each.replace("\uffff0", "\0").replace("\uffff1", "\uffff") if type(each) is str else each for each in values]
    )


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
