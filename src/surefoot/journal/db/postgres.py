"""The PostgreSQL back end: a few threads with a connection each, so that it belongs to no event loop."""

import atexit
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakSet

from surefoot.errors import JournalError, UsageError, missing_extra
from surefoot.journal.db.connection import Connection
from surefoot.journal.db.database import Database, Work
from surefoot.journal.db.jobs import Job, TryAgain
from surefoot.types import well_formed

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
except ImportError:
    raise missing_extra("postgres", "A postgresql:// journal") from None

T = TypeVar("T")
PATIENCE = 60.0  # How many seconds an outage may last before it becomes an error.

# Only for the transaction, so that they hold behind a connection pooler. The first frees a frozen process's locks.
_LIMITS = "SET LOCAL idle_in_transaction_session_timeout = '5s'; SET LOCAL lock_timeout = '10s'"
_READ = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_LIMITS}"
_WRITE = f"BEGIN ISOLATION LEVEL READ COMMITTED; {_LIMITS}"
_MIGRATE = f"{_WRITE}; SELECT pg_advisory_xact_lock({int.from_bytes(b'surefoot')})"
_LOCKS_FROM = int.from_bytes(b"sure") << 32  # Far from the numbers of the application's own advisory locks.
# A deadlock or serialisation failure, a lock that was not free, and a server that has become a standby.
_PASSING = ("40", "55P03", "25006")
# The URL may change these. They notice a server that has vanished without closing the connection.
_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 20_000}
_FIXED = {"client_encoding": "utf8", "fallback_application_name": "surefoot"}


class Postgres(Database):
    """Every commit is durable: one that a restart lost would leave a gap in a run that is still going."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self._options: dict[str, Any] = _DEFAULTS | _parse(url) | _FIXED
        self._idle: list[psycopg.Connection[Any]] = []
        self._reached = False  # Until then a failure to connect is more likely a wrong URL than an outage.
        atexit.register(self._close)

    def prepare(self, work: Work[T]) -> T:
        return self._transact(work, _MIGRATE)

    async def read(self, work: Work[T]) -> T:
        return await self._run(lambda: self._transact(work, _READ))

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

    def job(self, attempt: Callable[[], T]) -> Job[T]:
        return Job(attempt, PATIENCE, 0.5)

    def is_open(self) -> bool:
        return True

    def _transact(self, work: Work[T], begin: str) -> T:
        db = None
        try:
            db = self._connection()
            transaction = _Transaction(db, begin)
            result = work(transaction)
            transaction.execute("COMMIT")
            transaction.send()
        except BaseException as error:
            lost = self._reached if db is None else db.closed
            if db:
                db.close()  # That rolls back.
            if not isinstance(error, psycopg.Error):
                raise
            # The rest of the server's message may quote a row.
            reason = error.diag.message_primary or str(error).strip().partition("\n")[0]
            if lost or (error.sqlstate or "").startswith(_PASSING):
                raise TryAgain(_unusable(f"{reason} (tried for {PATIENCE:g} seconds)")) from None
            raise _unusable(reason) from None
        self._idle.append(db)
        return result

    def _connection(self) -> psycopg.Connection[Any]:
        try:
            return self._idle.pop()
        except IndexError:
            _connections.add(db := psycopg.connect(autocommit=True, prepare_threshold=None, **self._options))
        if (encoding := db.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            db.close()
            raise _unusable(f"its encoding is {encoding}, and it has to be UTF8")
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
    """Holds statements back until a result is needed, and then sends them all as one message.

    A pipeline would save the same round trips, but the server never times out a client that freezes in one.
    """

    def __init__(self, db: psycopg.Connection[Any], begin: str) -> None:
        self._cursor = psycopg.ClientCursor(db)
        self._held = [_Statement(self, sql) for sql in begin.split(";")]

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> "_Statement":
        if parameters:
            sql = self._cursor.mogrify(sql.replace("%", "%%").replace("?", "%s"), list(map(_escape, parameters)))
        self._held.append(statement := _Statement(self, sql))
        return statement

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        for row in rows:
            self.execute(sql, row)

    def send(self) -> None:
        held, self._held, cursor = self._held, [], self._cursor
        cursor.execute(well_formed(";".join(statement.sql for statement in held)).encode())
        for statement in held:
            rows = cursor.fetchall() if cursor.rownumber is not None else []
            statement.outcome = cursor.rowcount, [tuple(map(_unescape, row)) for row in rows]
            cursor.nextset()


class _Statement:
    """What the queries use of a cursor."""

    def __init__(self, transaction: _Transaction, sql: str) -> None:
        self._transaction, self.sql = transaction, sql
        self.outcome: tuple[int, list[tuple[Any, ...]]] | None = None

    def _sent(self) -> tuple[int, list[tuple[Any, ...]]]:
        if self.outcome is None:
            self._transaction.send()
        assert self.outcome
        return self.outcome

    @property
    def rowcount(self) -> int:
        return self._sent()[0]

    def fetchall(self) -> list[tuple[Any, ...]]:
        return self._sent()[1]

    def fetchone(self) -> tuple[Any, ...] | None:
        return next(iter(self), None)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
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


def _unusable(reason: str) -> JournalError:
    return JournalError(
        f"The PostgreSQL journal cannot be used: {reason}. Fix that, or choose another with SUREFOOT_DB."
    )
