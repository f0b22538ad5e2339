"""How an owner's writes are committed. The runs on one event loop share commits, and each checks its run's epoch."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from surefoot.errors import RunBusyError, RunCancelledError, SurefootError
from surefoot.journal import owner as owners
from surefoot.journal.codec import encode
from surefoot.journal.schema import Connection
from surefoot.journal.store import Journal, RunRow
from surefoot.types import Json

HEARTBEAT = 2.0  # An idle owner renews its lease, and so learns of a cancellation, about this often.

# The worst that may have happened to the owner for a write still to be made. What survives a takeover by another
# owner survives a cancellation too. Nothing survives the run's deletion.
Survives = Literal["nothing", "cancellation", "takeover"]

_APPEND = "INSERT INTO entries VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"


class _Batch:
    """What one run adds to one commit."""

    __slots__ = ("entries", "lost", "outcomes", "statements", "waiters")

    def __init__(self) -> None:
        self.entries: list[tuple[str, int, int, str]] = []
        self.outcomes: list[tuple[str, int, int, str]] = []  # The entries that even a replaced owner may write.
        self.statements: list[tuple[str, Sequence[Any], Survives]] = []
        self.waiters: list[asyncio.Future[None]] = []
        self.lost: SurefootError | None = None


class Committer(ABC):
    """Queues one run's entries and statements, and commits them in order for as long as the run is ours."""

    def __init__(self, journal: Journal, row: RunRow, *, new: bool) -> None:
        self.row = row
        self.failure: SurefootError | None = None  # Once set, nothing new may start.
        self.on_cancel: Callable[[], object] | None = None
        self.new = new
        self._seq = 0
        self._batch: _Batch | None = None
        self._flying: _Batch | None = None
        self._unwritten: _Batch | None = None
        self._group = _Group.join(journal, self)
        owners.active.add(row.owner)

    def append(self, entry: Json | bytes, *, outcome: bool = False) -> None:
        """Queue an entry. It is committed soon, or by `flush`. `outcome` marks the result of a started effect."""
        self._seq += 1
        data = entry if isinstance(entry, bytes) else encode(entry)
        batch, row = self._batch or self._open_batch(), (self.row.id, self.row.epoch, self._seq, data.decode())
        batch.entries.append(row)
        if outcome:
            batch.outcomes.append(row)

    async def flush(self, *, durable: bool = False) -> None:
        """Return once all that is queued is committed under our epoch; raise if it cannot be."""
        if durable:
            self._open_batch()
            self._group.durable = True
        await self._commit()
        if not self.failure and time.time() - self.row.updated > 2 * HEARTBEAT:
            self._open_batch()  # We may have been frozen since the epoch was checked, and replaced.
            await self._commit()
        if self.failure:
            raise self.failure

    async def _commit(self) -> None:
        batch = self._batch or self._flying
        if batch and not self._group.commit_alone():
            batch.waiters.append(waiter := self._group.loop.create_future())
            await waiter

    def release(self) -> None:
        owners.active.discard(self.row.owner)
        self.on_cancel = None
        self._group.leave(self)

    def execute(self, sql: str, values: Sequence[Any], *, survives: Survives = "nothing") -> None:
        """Queue a statement. It must be safe to repeat, since a commit whose reply was lost is sent again."""
        self._open_batch().statements.append((sql, values, survives))

    @abstractmethod
    def lock_row(self, db: Connection, now: float) -> Any:
        """Create or renew the run's row, which locks it. The cursor's `rowcount` says whether the run is ours."""

    def _open_batch(self) -> _Batch:
        if self._batch is None:
            self._batch, self._unwritten = self._unwritten or _Batch(), None
            self._group.enqueue(self)
        return self._batch

    def _write(self, db: Connection, batch: _Batch, owned: bool) -> None:
        row = self.row
        entries, statements, batch.lost = batch.entries, batch.statements, None
        if not owned:
            db.execute("UPDATE runs SET epoch = epoch WHERE id = ?", (row.id,))  # Keeps a deletion out until we commit.
            found = db.execute("SELECT status FROM runs WHERE id = ?", (row.id,)).fetchone()
            cancelled = not found or found[0] == "cancelled"
            if cancelled:
                batch.lost = RunCancelledError(f"Run {row.id} was cancelled. Only `resume` takes it further.")
            else:
                batch.lost = RunBusyError(f"Another owner has taken run {row.id}. Ask for its result later.")
            ours = found and not self.new
            entries = batch.outcomes if ours else []
            allowed = ("takeover", "cancellation") if cancelled else ("takeover",)
            statements = [s for s in statements if ours and s[2] in allowed]
        if entries:
            db.executemany(_APPEND, entries)
        for sql, values, _ in statements:
            db.execute(sql, values)

    def _settle(self, batch: _Batch, now: float, error: SurefootError | None) -> None:
        self._flying = None
        if error := error or batch.lost:
            first, self.failure = self.failure is None, self.failure or error
            if first and self.on_cancel and isinstance(error, RunCancelledError) and not batch.waiters:
                self.on_cancel()
        else:
            self.new, self.row.updated = False, now
        for waiter in batch.waiters:
            if not waiter.done():
                waiter.set_result(None)
        if error and not batch.lost:
            # Later entries build on these, so they go again with the next commit: the journal never has a gap.
            later = self._batch or _Batch()
            later.entries[:0], later.outcomes[:0] = batch.entries, batch.outcomes
            later.statements[:0] = batch.statements
            self._unwritten = None if self._batch else later


class _Group:
    """The writers of one journal on one event loop."""

    _all: "dict[tuple[Journal, asyncio.AbstractEventLoop], _Group]" = {}  # noqa: RUF012

    def __init__(self, journal: Journal, loop: asyncio.AbstractEventLoop) -> None:
        self.journal, self.loop = journal, loop
        self.writers: set[Committer] = set()
        self.queue: list[Committer] = []
        self.scheduled = self.durable = False
        self.task: asyncio.Task[None] | None = None
        self.timer = loop.call_later(HEARTBEAT, self._beat)

    @classmethod
    def join(cls, journal: Journal, writer: Committer) -> "_Group":
        key = (journal, asyncio.get_running_loop())
        group = cls._all.get(key) or cls._all.setdefault(key, cls(*key))
        group.writers.add(writer)
        return group

    def leave(self, writer: Committer) -> None:
        self.writers.discard(writer)
        if not self.writers:
            self.timer.cancel()
            del self._all[self.journal, self.loop]

    def enqueue(self, writer: Committer) -> None:
        self.queue.append(writer)
        if not self.scheduled:
            self.scheduled = True
            self.loop.call_soon(self._commit_soon)

    def commit_alone(self) -> bool:
        """With nobody to share a commit with, there is no reason to wait for the loop's next turn."""
        return len(self.writers) == 1 and self._commit_now()

    def _beat(self) -> None:
        self.timer = self.loop.call_later(HEARTBEAT / 2, self._beat)
        idle = time.time() - HEARTBEAT
        for writer in self.writers:
            if writer.row.updated < idle and not writer.failure:
                writer._open_batch()

    def _commit_soon(self) -> None:
        self.scheduled = False
        if self.queue and not self.task and not self._commit_now():
            self.task = self.loop.create_task(self._commit_patiently())

    def _commit_now(self) -> bool:
        if self.task:
            return False
        batches = [(writer, writer._batch) for writer in self.queue if writer._batch]
        now, error = time.time(), None
        try:
            if not self.journal.db.try_write(partial(_write_all, batches, now), durable=self.durable):
                return False
        except SurefootError as caught:
            error = caught
        self.queue, self.durable = [], False
        for writer, batch in batches:
            writer._batch = None
            writer._settle(batch, now, error)
        return True

    async def _commit_patiently(self) -> None:
        try:
            while self.queue:
                batches = [(writer, writer._batch) for writer in self.queue if writer._batch]
                now, error, durable = time.time(), None, self.durable
                self.queue, self.durable = [], False
                for writer, batch in batches:
                    writer._batch, writer._flying = None, batch
                try:
                    await self.journal.db.write(partial(_write_all, batches, now), durable=durable)
                except SurefootError as caught:
                    error = caught
                for writer, batch in batches:
                    writer._settle(batch, now, error)
        finally:
            self.task = None


def _write_all(batches: list[tuple[Committer, _Batch]], now: float, db: Connection) -> None:
    # All the checks come first, to share one round trip; in order, so that two owners do not deadlock.
    ordered = sorted(batches, key=lambda pair: pair[0].row.id) if len(batches) > 1 else batches
    checks = [(writer, batch, writer.lock_row(db, now)) for writer, batch in ordered]
    for writer, batch, check in checks:
        writer._write(db, batch, bool(check.rowcount))
