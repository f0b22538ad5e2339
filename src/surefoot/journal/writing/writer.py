"""What the owner of a run writes. commits.py gets it into the database."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import cast

from surefoot.errors import RunBusyError
from surefoot.journal import conversations, files, pending, search, submitting
from surefoot.journal import owner as owners
from surefoot.journal.codec import encode
from surefoot.journal.db.connection import Connection
from surefoot.journal.log.entries import EffectEntry
from surefoot.journal.money import spending
from surefoot.journal.pending import PendingItem
from surefoot.journal.privacy.values import SUBMITTED, of_answers, of_run
from surefoot.journal.queue import notices
from surefoot.journal.store import RUN_COLUMNS, Journal, RunRow, StoredRun
from surefoot.journal.writing.commits import HEARTBEAT, Committer, give_up_claim

_CREATE = (
    f"INSERT INTO runs ({RUN_COLUMNS}) VALUES (?, ?, ?, ?, 1, ?, ?, ?, ?, ?, ?, ?, ?, NULL, ?, NULL, NULL) "
    "ON CONFLICT (id) DO UPDATE SET updated = excluded.updated, cost = excluded.cost "
    "WHERE runs.epoch = 1 AND runs.owner = excluded.owner"
)
_IS_OURS = "id = ? AND epoch = ? AND owner = ?"
_RENEW = f"UPDATE runs SET updated = ?, cost = ?, max_cost = ? WHERE {_IS_OURS}"
_END = "UPDATE runs SET status = ?, updated = ?, cost = ?, max_cost = ?, problem = ?, summed = claimed WHERE id = ?"


class Writer(Committer):
    """The right to write one run, from claiming or creating it until `release`."""

    def __init__(self, journal: Journal, row: RunRow, *, new: bool) -> None:
        super().__init__(journal, row, new=new)
        self.joined_conversations: set[str] = set()  # The run's own and its sub-agents', as far as this owner has come.
        self._check = f"SELECT 1 FROM runs WHERE {_IS_OURS}{journal.db.locking_rows}"
        self._is_first = new  # No other owner has asked a model.
        self._last_stored: tuple[float, float, float | None] = (0.0, 0.0, None)  # The row's `updated`, cost and budget.

    @classmethod
    def create(cls, journal: Journal, run_id: str, agent: str, labels: Mapping[str, str] | None = None) -> "Writer":
        """Own a new run. Its row is written with its first commit, which fails if the id is taken."""
        now = time.time()
        row = RunRow(run_id, agent, "", "running", 1, owners.new_owner(), now, now, now, 0.0, None)
        row.stored_labels = encode(labels).decode() if labels else None
        return cls(journal, row, new=True)

    @classmethod
    async def claim(cls, journal: Journal, seen: RunRow) -> tuple["Writer", StoredRun]:
        """Own a stored run, and give it as it is now. Raises `RunBusyError` if another has since it was `seen`."""
        return await cls._claim(journal, seen.id, partial(journal.claim, seen))

    @classmethod
    async def claim_new(cls, journal: Journal, run_id: str, worker: str) -> tuple["Writer", StoredRun]:
        """Own a run that has just been submitted, and give its ticket to `worker`. It raises as `claim` does."""

        async def claim(owner: str) -> StoredRun:
            # A power cut may undo it only with all that the run has done since: a side effect syncs first.
            return await journal.db.write(partial(submitting.claim_new, journal, run_id, worker, owner), durable=False)

        return await cls._claim(journal, run_id, claim)

    @classmethod
    async def _claim(
        cls, journal: Journal, run_id: str, claim: Callable[[str], Awaitable[StoredRun]]
    ) -> tuple["Writer", StoredRun]:
        owner = owners.new_owner()
        owners.active.add(owner)
        try:
            stored = await claim(owner)
            writer = cls(journal, stored.row, new=False)
            writer._is_first = not stored.log.effects
            return writer, stored
        except RunBusyError:
            owners.active.discard(owner)
            raise
        except BaseException:
            give_up_claim(journal, run_id, owner)
            raise

    def note_original(self, original_id: str) -> None:
        """A fork or a trial has a copy of what its original read of a conversation, so erasing that has to find it."""
        sql = "SELECT COALESCE(conversation_id, forked_conversation) FROM runs WHERE id = ?"
        self.execute(f"UPDATE runs SET forked_conversation = ({sql}) WHERE id = ?", (original_id, self.row.id))
        sql = "INSERT INTO inner_labels SELECT ?, labels FROM inner_labels WHERE run_id = ? ON CONFLICT DO NOTHING"
        self.execute(sql, (self.row.id, original_id))

    def note_inner_labels(self, labels: Mapping[str, str], conversation: str | None = None) -> None:
        """If a part of the run has more labels than the whole, let an erasure find it and its conversation by them."""
        if labels == self.row.labels:
            return
        hashes = conversations.hashed(self.journal.key, labels)
        self.execute("INSERT INTO inner_labels VALUES (?, ?) ON CONFLICT DO NOTHING", (self.row.id, hashes))
        if conversation:
            self.execute("INSERT INTO conversation_labels VALUES (?, ?) ON CONFLICT DO NOTHING", (conversation, hashes))

    def index(self) -> None:
        """Let the run be found by its labels, and by the words of its task."""
        row = self.row
        if self._last_stored[0]:  # The row has been written already, as when the run's guards were slow with its task.
            sql = "UPDATE runs SET task = ?, conversation_id = ? WHERE id = ?"
            self.execute(sql, (row.task, row.conversation_id, row.id))
        if text := search.search_text(row.task):
            self.execute(search.STORE, (text, row.id))
        for label in row.labels.items():
            self.execute("INSERT INTO labels VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", (row.id, *label, row.started))

    def keep_values(self, pairs: list[tuple[str, str]]) -> None:
        """Store what some placeholders stand for."""
        self.queue(lambda db: self.journal.values.keep(db, of_run(self.row.id), pairs), survives="takeover")

    def keep_files(self, attached: dict[str, str]) -> None:
        self.queue(lambda db: files.keep(db, of_run(self.row.id), attached), survives="takeover")

    def add_pending(self, item: PendingItem) -> None:
        self.queue(partial(self.journal.decider.add, run_id=self.row.id, item=item))

    def note_requester(self, name: str) -> None:
        """Store who asked for the run. `name` is masked."""
        self.row.requested_by = name
        self.execute("UPDATE runs SET requested_by = ? WHERE id = ?", (name, self.row.id))

    def call_attention(self, why: str) -> None:
        """Have `runs.list(needs_attention=True)` find the run, however it ends. The first reason stays."""
        sql = "UPDATE runs SET attention = ? WHERE id = ? AND attention IS NULL"
        self.execute(sql, (why, self.row.id), survives="takeover")

    def drop_pending(self, pending_id: str) -> None:
        self.execute(pending.DROP, (self.row.id, pending_id))

    def drop_answers(self, item_ids: list[str]) -> None:
        """Delete the values that came for these waits, now that the run has them as its guards leave them."""
        for item_id in item_ids:
            self.queue(partial(self.journal.values.drop, holder=of_answers(self.row.id), name=item_id))

    def join_conversation(self, conversation: str, version: int) -> None:
        """Keep that version of it for this run, and let the run add to it."""
        self.joined_conversations.add(conversation)
        self.execute(conversations.JOIN, (self.row.id, conversation, version))

    def save_exchange(self, exchange: conversations.Exchange) -> None:
        self.queue(
            lambda db: conversations.add(db, self.journal.values, self.row.id, exchange), survives="cancellation"
        )

    def drop_submission(self) -> None:
        """A submitted run has started, so its task is now stored as its own guards leave it."""
        self.queue(lambda db: self.journal.values.drop(db, of_run(self.row.id), SUBMITTED))
        sql = "UPDATE runs SET task = ?, search_text = ?, conversation_id = ? WHERE id = ?"
        self.execute(sql, (self.row.task, search.search_text(self.row.task), self.row.conversation_id, self.row.id))

    def end(self, status: str, problem: str | None = None) -> None:
        """Give the run the status that this owner leaves it in, and sum up what it has spent."""
        values = (status, time.time(), self.row.cost, self.row.budget, problem, self.row.id)
        knows_all = self._is_first and not self.ended  # An owner that ends the run a second time has summed it up.
        self.queue(partial(self._end, values, knows_all), survives="takeover")
        self.ended = True
        if status == "failed":
            self.queue(partial(notices.add, run_id=self.row.id, kind="failed", subject=str(self.row.epoch)))
        if status == "cancelled":
            self.queue(partial(self.journal.decider.void, run_id=self.row.id))

    def _end(self, values: Sequence[object], knows_all: bool, db: Connection) -> None:
        """An owner that has lost the run leaves its status alone, but may have added to what it spent."""
        if self.is_owner:
            db.execute(_END, values)
        if self.is_owner and knows_all:  # Reading the entries back would cost a round trip for each run that ends.
            paid = [write.paid for write in self.paid.values() if not write.condition or write.condition.met]
            labels = {} if self.row.trial else self.row.labels
            spending.insert(db, self.row.id, labels, cast("list[EffectEntry]", paid))
        else:
            spending.sum_up(db, self.row.id)

    def lock_row(self, db: Connection, now: float) -> Callable[[], object]:
        row = self.row
        if abs(now - self._last_stored[0]) > HEARTBEAT / 4:
            self._last_stored = (now, row.cost, row.budget)
        elif not self.new and row.updated >= self._last_stored[0]:  # It is fresh enough, and need not be written.
            find: Callable[[], object] = db.execute(self._check, (row.id, row.epoch, row.owner)).fetchone
            return find
        if self.new:
            given = (row.id, row.agent, row.task, row.status, row.owner, row.claimed, row.started)
            cursor = db.execute(
                _CREATE, (*given, *self._last_stored, row.stored_labels, row.conversation_id, row.trial)
            )
        else:
            cursor = db.execute(_RENEW, (*self._last_stored, row.id, row.epoch, row.owner))
        return lambda: cursor.rowcount
