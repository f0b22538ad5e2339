"""What the owner of a run writes. commits.py gets it into the database."""

import time
from typing import Any

from surefoot.errors import RunBusyError
from surefoot.journal import owner as owners
from surefoot.journal.codec import encode
from surefoot.journal.commits import HEARTBEAT, Committer, give_up_claim
from surefoot.journal.schema import Connection
from surefoot.journal.store import DROP_VALUE, KEEP_VALUES, RUN_COLUMNS, SUBMITTED, Journal, RunRow, StoredRun
from surefoot.types import Json

_CREATE = (
    f"INSERT INTO runs ({RUN_COLUMNS}) VALUES (?, ?, ?, ?, 1, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET "
    "updated = excluded.updated, cost = excluded.cost WHERE runs.epoch = 1 AND runs.owner = excluded.owner"
)
_RENEW = "UPDATE runs SET updated = ?, cost = ?, cost_budget = ? WHERE id = ? AND epoch = ? AND owner = ?"
_END = "UPDATE runs SET status = ?, updated = ?, cost = ?, cost_budget = ? WHERE id = ?"


class Writer(Committer):
    """The right to write one run, from claiming or creating it until `release`."""

    def __init__(self, journal: Journal, row: RunRow, *, new: bool) -> None:
        super().__init__(journal, row, new=new)
        self.is_worker = False  # A run that a worker is kept from finishing goes back to the queue.
        self._shown: tuple[float, float, float | None] = (0.0, 0.0, None)

    @classmethod
    def create(cls, journal: Journal, run_id: str, agent: str) -> "Writer":
        """Own a new run. Its row is written with its first commit, which fails if the id is taken."""
        now = time.time()
        row = RunRow(run_id, agent, "", "running", 1, owners.new_owner(), now, now, now, 0.0, None)
        return cls(journal, row, new=True)

    @classmethod
    async def claim(cls, journal: Journal, seen: RunRow) -> tuple["Writer", StoredRun]:
        owner = owners.new_owner()
        owners.active.add(owner)
        try:
            stored = await journal.claim(seen, owner)
        except RunBusyError:
            owners.active.discard(owner)
            raise
        except BaseException:
            give_up_claim(journal, seen.id, owner)
            raise
        return cls(journal, stored.row, new=False), stored

    def keep_values(self, holder: str, pairs: list[tuple[str, str]]) -> None:
        for pair in pairs:
            self.execute(KEEP_VALUES, (holder, *pair), survives="takeover")

    def add_pending(self, pending_id: str, item: Json) -> None:
        values = (self.row.id, pending_id, time.time(), encode(item).decode())
        self.execute("INSERT INTO pending (run_id, id, asked, item) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", values)

    def drop_pending(self, pending_id: str) -> None:
        self.execute("DELETE FROM pending WHERE run_id = ? AND id = ? AND decision IS NULL", (self.row.id, pending_id))

    def save_exchange(self, conversation: str, exchange: str, messages: str) -> None:
        """Add to a conversation. A resumed run replaces what it added before, and keeps its place."""
        sql = (
            "INSERT INTO conversations SELECT ?, ?, COALESCE(MAX(position), 0) + 1, ? FROM conversations WHERE id = ? "
            "ON CONFLICT (id, exchange) DO UPDATE SET messages = excluded.messages"
        )
        values = (conversation, exchange, messages, conversation)
        self.execute(sql, values, survives="cancellation")

    def drop_submission(self) -> None:
        """A submitted run has started, so its task is now stored as its own guards leave it."""
        self.execute(DROP_VALUE, (f"run {self.row.id}", SUBMITTED))
        self.execute("UPDATE runs SET task = ? WHERE id = ?", (self.row.task, self.row.id))

    def end(self, status: str) -> None:
        self.execute(_END, (status, time.time(), self.row.cost, self.row.budget, self.row.id))
        self.ended = True

    def lock_row(self, db: Connection, now: float) -> Any:
        """Lock the run's row. The cursor's `rowcount` says whether the run is ours."""
        row = self.row
        if now - self._shown[0] > HEARTBEAT / 4:  # Between times the row stays as it is, which saves writing its page.
            self._shown = (now, row.cost, row.budget)
        if self.new:
            given = (row.id, row.agent, row.task, row.status, row.owner, row.claimed, row.started)
            return db.execute(_CREATE, (*given, *self._shown))
        return db.execute(_RENEW, (*self._shown, row.id, row.epoch, row.owner))
