"""The journal's queries, other than a running owner's writes (writer.py)."""

import hmac
import time
from dataclasses import dataclass, field
from typing import Any

from surefoot.errors import RunBusyError, UsageError
from surefoot.journal import owner as owners
from surefoot.journal import queue
from surefoot.journal.codec import decode, encode
from surefoot.journal.connection import Connection
from surefoot.journal.database import Database
from surefoot.journal.log import Log, fold
from surefoot.types import Json

RUN_COLUMNS = "id, agent, task, status, epoch, owner, claimed, started, updated, cost, cost_budget"
KEEP_VALUES = "INSERT INTO vault VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
DROP_VALUE = "DELETE FROM vault WHERE holder = ? AND placeholder = ?"
SUBMITTED = "submitted"  # The kind of a run that no worker has started, and the name of its task among masked values.


@dataclass(slots=True)
class RunRow:
    id: str
    agent: str
    task: str  # Its first characters, masked.
    status: str
    epoch: int
    owner: str
    claimed: float
    started: float
    updated: float
    cost: float
    budget: float | None

    def state(self) -> str:
        """The stored status, or `crashed` if that is `running` and the owner is dead."""
        dead = self.status == "running" and not owners.is_alive(self.owner, self.claimed, self.updated)
        return "crashed" if dead else self.status


@dataclass(slots=True)
class StoredRun:
    row: RunRow
    log: Log
    pending: dict[str, Json] = field(default_factory=dict)  # By id. A decided item has a `decision`.
    values: dict[str, str] = field(default_factory=dict)  # By placeholder.


class Journal:
    def __init__(self, db: Database, key: bytes) -> None:
        self.db = db
        self.key = key

    def fingerprint(self, data: bytes) -> str:
        """Tells whether a run with the same id was given the same task, and gives nothing away."""
        return hmac.digest(self.key, data, "sha256").hex()[:24]

    async def find(self, run_id: str) -> StoredRun | None:
        return await self.db.read(lambda db: load_run(db, run_id))

    async def load(self, run_id: str) -> StoredRun:
        if stored := await self.find(check_id(run_id, "run_id")):
            return stored
        raise UsageError(f"There is no run {run_id!r} in this journal. `surefoot runs list` shows those that exist.")

    async def claim(self, seen: RunRow, owner: str) -> StoredRun:
        """Become the owner, unless someone else has since `seen` was read."""

        def work(db: Connection) -> StoredRun:
            now = time.time()
            db.execute(
                "UPDATE runs SET epoch = epoch + 1, owner = ?, status = 'running', claimed = ?, updated = ? "
                "WHERE id = ? AND epoch = ? AND status != 'done'",
                (owner, now, now, seen.id, seen.epoch),
            )
            queue.wake(db, seen.id)  # So that a worker keeps an eye on a submitted run that is resumed by hand.
            stored = load_run(db, seen.id)
            if stored is None or (stored.row.owner, stored.row.epoch) != (owner, seen.epoch + 1):
                raise RunBusyError(f"Another owner has just taken run {seen.id}. Ask for its result later.")
            return stored

        return await self.db.write(work)

    async def rows(self, where: str = "1 = 1", values: tuple[Any, ...] = (), limit: int | None = None) -> list[RunRow]:
        """Runs, newest first. `where` is SQL written in this package; users' text goes in `values`."""
        sql = f"SELECT {RUN_COLUMNS} FROM runs WHERE {where} ORDER BY started DESC, id DESC"
        sql += "" if limit is None else f" LIMIT {limit:d}"
        return await self.db.read(lambda db: [RunRow(*row) for row in db.execute(sql, values)])

    async def decide(self, run_id: str, pending_id: str, decision: Json, values: list[tuple[str, str]]) -> Json | None:
        """Store a decision if it is the first. Returns the one that stands, or None if the item is gone."""

        def work(db: Connection) -> Json | None:
            key = (run_id, pending_id)
            first = "UPDATE pending SET decision = ? WHERE run_id = ? AND id = ? AND decision IS NULL"
            if db.execute(first, (encode(decision).decode(), *key)).rowcount:
                db.executemany(KEEP_VALUES, [(f"run {run_id}", *pair) for pair in values])
                queue.wake(db, run_id)
            row = db.execute("SELECT decision FROM pending WHERE run_id = ? AND id = ?", key).fetchone()
            return decode(row[0]) if row else None

        return await self.db.write(work)

    async def cancel(self, run_id: str, how: queue.Stop | None = None) -> bool:
        """Stop a run that is not done. The new epoch shuts its owner out."""
        sql = "UPDATE runs SET status = 'cancelled', epoch = epoch + 1, updated = ? WHERE id = ? AND status != 'done'"

        def work(db: Connection) -> bool:
            cancelled = db.execute(sql, (time.time(), run_id))
            db.execute(DROP_VALUE, (f"run {run_id}", SUBMITTED))  # If it has not started, it never will.
            queue.ask_to_stop(db, run_id, how)
            return bool(cancelled.rowcount)

        return await self.db.write(work)

    async def delete(self, rows: list[RunRow]) -> int:
        """Delete runs with all that belongs to them, except any that has been claimed since it was read."""

        def work(db: Connection) -> int:
            sql = "DELETE FROM runs WHERE id = ? AND epoch = ?"
            gone = [(row.id,) for row in rows if db.execute(sql, (row.id, row.epoch)).rowcount]
            db.executemany("DELETE FROM entries WHERE run_id = ?", gone)
            db.executemany("DELETE FROM pending WHERE run_id = ?", gone)
            db.executemany("DELETE FROM events WHERE run_id = ?", gone)
            for (run_id,) in gone:
                queue.forget(db, run_id)
            db.executemany("DELETE FROM vault WHERE holder = ?", [(f"run {run_id}",) for (run_id,) in gone])
            left = [db.execute("SELECT 1 FROM runs WHERE id = ?", (row.id,)) for row in rows]
            return sum(not found.fetchone() for found in left)  # Unlike len(gone), the same when this is repeated.

        return await self.db.erase(work)

    async def conversation(self, name: str) -> tuple[list[Json], dict[str, str]]:
        """A conversation's masked messages, and the values behind its placeholders."""

        def work(db: Connection) -> tuple[list[Json], dict[str, str]]:
            rows = db.execute("SELECT messages FROM conversations WHERE id = ? ORDER BY position, exchange", (name,))
            return [message for (data,) in rows for message in decode(data)], values_of(db, f"conversation {name}")

        return await self.db.read(work)

    async def delete_conversation(self, name: str) -> None:
        def work(db: Connection) -> None:
            db.execute("DELETE FROM conversations WHERE id = ?", (name,))
            db.execute("DELETE FROM vault WHERE holder = ?", (f"conversation {name}",))

        await self.db.erase(work)


def values_of(db: Connection, holder: str) -> dict[str, str]:
    return dict(db.execute("SELECT placeholder, value FROM vault WHERE holder = ?", (holder,)).fetchall())


def load_run(db: Connection, run_id: str) -> StoredRun | None:
    row = db.execute(f"SELECT {RUN_COLUMNS} FROM runs WHERE id = ?", (run_id,)).fetchone()
    if row is None:
        return None
    entries = db.execute("SELECT data FROM entries WHERE run_id = ? ORDER BY epoch, seq", (run_id,)).fetchall()
    items = db.execute("SELECT id, item, decision FROM pending WHERE run_id = ? ORDER BY asked, id", (run_id,))
    pending = {name: decode(item) | {"decision": decision and decode(decision)} for name, item, decision in items}
    return StoredRun(RunRow(*row), fold(decode(data) for (data,) in entries), pending, values_of(db, f"run {run_id}"))


def check_id(value: Any, name: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= 200 or not value.isprintable():
        raise UsageError(f"{name} must be a string of 1 to 200 printable characters, not {value!r:.80}.")
    return value
