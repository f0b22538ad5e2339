"""An open journal, and the runs in it: reading, claiming, cancelling and deleting them.

What a run's owner writes while it works goes through writing/writer.py instead.
"""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from surefoot.config import check_id
from surefoot.errors import RunBusyError, UsageError
from surefoot.journal import conversations, files, pending
from surefoot.journal import owner as owners
from surefoot.journal.codec import decode, encode, fingerprint
from surefoot.journal.controls.audit import AuditLog, AuditRecord
from surefoot.journal.controls.policy import SignOff
from surefoot.journal.db.connection import Connection, marks
from surefoot.journal.db.database import Database
from surefoot.journal.db.jobs import Job, JournalUnavailableError
from surefoot.journal.deciding import Decider
from surefoot.journal.log import format_1, format_2, table
from surefoot.journal.log.entries import Decision, EffectEntry
from surefoot.journal.log.folding import HISTORY, Log, fold
from surefoot.journal.money import counters, spending
from surefoot.journal.pending import PendingItem
from surefoot.journal.privacy.values import SUBMITTED, Values, of_answers, of_run
from surefoot.journal.queue import tickets

RUN_COLUMNS = (
    "id, agent, task, status, epoch, owner, claimed, started, updated, cost, max_cost, "
    "labels, conversation_id, problem, trial, attention, requested_by"
)
# The tables whose rows simply go with their run. Each has a column `run_id`.
_TABLES_OF_A_RUN = (
    "entries",
    "pending",
    "labels",
    "inner_labels",
    "notices",
    "events",
    "answers",
    "chat_messages",
    "requests",
)


@dataclass(slots=True)
class RunRow:
    """A run's row in the table `runs`: what lists show of it, and who owns it. Times are Unix times."""

    id: str
    agent: str  # The name of its agent or skill.
    task: str  # Its first characters, masked.
    status: str  # As it is stored. `state` also knows whether the run has crashed.
    epoch: int  # Grows with each claim and cancellation. An owner can write only under the epoch that it claimed.
    owner: str  # Its latest one. See owner.py.
    claimed: float  # When that owner took it.
    started: float
    updated: float  # Its owner renews this every few seconds.
    cost: float  # It may be behind until the run is done: see `browsing.renew_costs`.
    budget: float | None  # None if it has no ceiling.
    stored_labels: str | None = None
    conversation_id: str | None = None
    problem: str | None = None  # Why it cannot go on as it is.
    trial: str | None = None  # The trial of an evaluation that it belongs to.
    attention: str | None = None  # What went wrong in it that its status does not tell.
    requested_by: str | None = None  # Masked.

    @property
    def labels(self) -> dict[str, str]:
        return decode(self.stored_labels) if self.stored_labels else {}

    def check_stands_alone(self) -> None:
        """Raise UsageError if the run is a trial of an evaluation. By itself that would run its tools for real."""
        if self.trial:
            raise UsageError(f"Run {self.id} is a trial of an evaluation. Only `evals.evaluate` takes it further.")

    def state(self) -> str:
        """The stored status, or `crashed` if that is `running` and the owner is dead."""
        return "crashed" if self.seems_abandoned() else self.status

    def seems_abandoned(self) -> bool:
        """Whether it says `running`, and its owner is gone.

        The owner may also have ended the run and left after this row was read. Only a row that is read again tells.
        """
        return self.status == "running" and not owners.is_alive(self.owner, self.claimed, self.updated)


@dataclass(slots=True)
class StoredRun:
    """All that the journal holds of one run, as of one moment."""

    row: RunRow
    log: Log
    pending: dict[str, PendingItem] = field(default_factory=dict)  # By id, oldest first.
    values: dict[str, str] = field(default_factory=dict)  # By placeholder.

    def all_items(self) -> dict[str, PendingItem]:
        """`pending`, and the side effects that were cut off before anyone could be asked about them."""
        cut_off = () if self.row.state() in ("running", "done") else pending.cut_off_items(self.log)
        return self.pending | {item.id: item for item in cut_off if item.id not in self.pending}

    def open_items(self) -> list[PendingItem]:
        """The items that still wait for someone."""
        return [item for item in self.all_items().values() if pending.is_open(item, self.log)]


def no_such_run(run_id: str) -> UsageError:
    return UsageError(f"There is no run {run_id!r} in this journal. `surefoot runs list` shows those that exist.")


class Journal:
    """An open journal: its database, and the secrets that were unlocked to use it. `open_journal` gives one.

    The async methods each make their own transaction, and raise `JournalError` if the database cannot be used. Those
    that take a `Connection` work inside the caller's.
    """

    def __init__(self, db: Database, key: bytes, values: Values) -> None:
        self.db = db
        self.key = key  # The secret that placeholders and other keyed hashes are made with.
        self.values = values
        self.why_in_memory: str | None = None  # If it only stands in for a default journal that cannot be made.
        self.audit = AuditLog(key, values)
        self.decider = Decider(db, self.audit)
        self.recent = conversations.Recent()
        self._last_commits: dict[str, Job[None]] = {}

    def fingerprint(self, data: bytes) -> str:
        """Tells whether two things are the same, such as the tasks given for one run id, and gives nothing away."""
        return fingerprint(self.key, data)

    def note_last_commit(self, run_id: str, job: Job[None]) -> None:
        """An owner has left writes to the background. Whoever looks for the run in this process gets to see them."""
        unfinished = {name: other for name, other in self._last_commits.items() if not other.finished}
        self._last_commits = unfinished | {run_id: job}

    async def find(self, run_id: str) -> StoredRun | None:
        """The run with this id, if there is one. What this process has left to store of it is stored first."""
        if job := self._last_commits.get(run_id):
            with suppress(Exception):
                await job.result()
        if self.db.backlog.has(run_id):
            await self.db.in_thread(self.db.backlog.try_now)
        read = partial(self.read_run, run_id=run_id)
        stored = await self.db.read(read)
        if stored and stored.row.seems_abandoned():
            return await self.db.read(read)
        return stored

    async def load(self, run_id: str) -> StoredRun:
        """Like `find`, but raises `UsageError` if there is no such run."""
        if stored := await self.find(check_id(run_id, "run_id")):
            return stored
        raise no_such_run(run_id)

    def read_run(self, db: Connection, run_id: str, *, outline: bool = False) -> StoredRun | None:
        """A whole run. An `outline` lacks its history's messages and the bytes of its files."""
        rows = db.execute(f"SELECT {RUN_COLUMNS} FROM runs WHERE id = ?", (run_id,))
        entries = table.read_entries(db, run_id)
        items = pending.read_items(db, run_id)  # These three share a round trip.
        if (found := rows.fetchone()) is None:
            return None
        row = RunRow(*found)
        log = Log()
        values = self.read_values(db, run_id) if outline else self.values.read(db, "?", [of_run(run_id)])
        stored = StoredRun(row, log, items, values)
        decoded: list[Any] = list(entries)
        if outline:
            log.history = [""] * max((entry.get("history", 0) for entry in decoded), default=0)
            fold(decoded, log)
            return stored
        if row.conversation_id or any(entry.get("name") == HISTORY for entry in decoded):  # A sub-agent's record.
            self._read_history(db, stored)
        fold(decoded, log)
        format_1.fill_in(log)
        format_2.fill_in(log, run_id)
        pending.fill_in_defaults(stored.pending.values(), log)
        files.put_back(db, (body for body in log.contents.values() if isinstance(body, dict)))
        return stored

    def read_values(self, db: Connection, run_id: str) -> dict[str, str]:
        """What all of a run's placeholders stand for. Those from its history are kept with the conversation."""
        return self.values.read(db, f"SELECT ? UNION ALL {conversations.HISTORY_OF_RUN}", [of_run(run_id), run_id])

    def _read_history(self, db: Connection, stored: StoredRun) -> None:
        """Give a run the messages that it started from. It names one version of one conversation at most."""
        sql = "SELECT conversation, version FROM conversation_runs WHERE run_id = ? AND version > 0"
        conversation, version = db.execute(sql, (stored.row.id,)).fetchone() or ("", 0)
        history = conversations.read(db, self.values, conversation, version, recent=self.recent, is_for_model=True)
        stored.log.name_history(history.for_model())
        stored.values = history.values | stored.values

    async def claim(self, seen: RunRow, owner: str) -> StoredRun:
        """Become a run's owner, and give the run. Raises `RunBusyError` if it has changed hands since it was `seen`."""

        def work(db: Connection) -> StoredRun:
            now = time.time()
            db.execute(
                "UPDATE runs SET epoch = epoch + 1, owner = ?, status = 'running', claimed = ?, updated = ?, "
                "problem = NULL WHERE id = ? AND epoch = ? AND status != 'done'",
                (owner, now, now, seen.id, seen.epoch),
            )
            self.decider.expire(db, seen.id)
            stored = self.read_run(db, seen.id)
            if stored is None or (stored.row.owner, stored.row.epoch) != (owner, seen.epoch + 1):
                raise RunBusyError(f"Another owner has just taken run {seen.id}. Ask for its result later.")
            spending.forget(db, seen.id)
            # Workers keep an eye on a submitted run that is resumed by hand, even if it had ended and lost its ticket.
            submitted_to = stored.log.input.get("submitted_to")
            if submitted_to and seen.status in ("failed", "cancelled"):
                tickets.forget(db, seen.id)
                tickets.add(db, tickets.Ticket(seen.id, seen.agent, *submitted_to, seen.conversation_id))
            tickets.wake(db, seen.id)
            return stored

        return await self.db.write(work)

    async def rows(self, where: str = "1 = 1", values: Sequence[Any] = (), limit: int | None = None) -> list[RunRow]:
        """Runs, newest first. `where` is SQL, so code outside the journal uses `Where` instead."""
        sql = f"SELECT {RUN_COLUMNS} FROM runs WHERE {where} ORDER BY started DESC, id DESC"
        sql += "" if limit is None else f" LIMIT {limit:d}"

        def read(db: Connection) -> list[RunRow]:
            return [RunRow(*row) for row in db.execute(sql, values)]

        rows = await self.db.read(read)
        if any(row.seems_abandoned() for row in rows):
            return await self.db.read(read)
        return rows

    async def rows_of(self, run_ids: Iterable[str]) -> list[RunRow]:
        """Those of these runs that exist, however many there are."""
        rest = iter(run_ids)
        found = []
        while chunk := list(islice(rest, 500)):
            found += await self.rows(f"id IN ({marks(chunk)})", chunk)
        return found

    async def ids_starting(self, prefix: str, limit: int) -> list[str]:
        """The ids of the runs that start with a prefix, the shortest first."""
        # LIKE and a range would each follow the database's own idea of case and order.
        sql = f"SELECT id FROM runs WHERE substr(id, 1, {len(prefix):d}) = ? ORDER BY length(id), id LIMIT {limit:d}"
        return await self.db.read(lambda db: [run_id for (run_id,) in db.execute(sql, (prefix,))])

    async def decide(
        self,
        seen: StoredRun,
        item: PendingItem,
        decision: Decision,
        values: dict[str, list[tuple[str, str]]],
        signature: SignOff | None = None,
    ) -> Decision | None:
        """Store a decision and its `values`, by holder, if it is the first. See `Decider.decide`."""
        run_id = seen.row.id

        def work(db: Connection) -> Decision | None:
            is_stored = item.id in seen.pending  # It is not if the owner died before it could ask.
            if not is_stored and lock_run(db, run_id, epoch=seen.row.epoch):
                self.decider.add(db, run_id, item)
            return self.decider.decide(db, run_id, item, decision, values, signature)

        return await self.db.write(work)

    async def cancel(self, run_id: str, how: tickets.Stop | None = None) -> bool:
        """Stop a run, and shut its owner out with a new epoch. False if it is done or gone."""
        sql = "UPDATE runs SET status = 'cancelled', epoch = epoch + 1, updated = ? WHERE id = ? AND status != 'done'"

        def work(db: Connection) -> bool:
            if not db.execute(sql, (time.time(), run_id)).rowcount:
                return False
            self.values.drop(db, of_run(run_id), SUBMITTED)  # If it has not started, it never will.
            tickets.leave_line(db, run_id)
            tickets.ask_to_stop(db, run_id, how)
            self.decider.void(db, run_id)
            stored = self.read_run(db, run_id)
            assert stored
            for item in pending.cut_off_items(stored.log):
                self.decider.add(db, run_id, item)
            return True

        return await self.db.write(work)

    async def add_late_entry(
        self, row: RunRow, entry: EffectEntry, values: list[tuple[str, str]], records: Sequence[AuditRecord] = ()
    ) -> None:
        """Store what a tool returned after its owner had let go of the run. It follows all that owner's entries."""
        seq = time.time_ns()

        def work(db: Connection) -> None:
            if insert_late(db, row, seq, entry):
                self.audit.append(db, records)
                self.values.keep(db, of_run(row.id), values)
                tickets.wake(db, row.id)  # It may be paused on that call's unknown outcome.

        try:
            await self.db.write(work)
        except JournalUnavailableError:
            self.db.write_later(row.id, work, holds_result=True)

    async def delete(self, rows: list[RunRow]) -> int:
        """Delete runs with all that belongs to them, and give their number. One claimed since it was read stays."""

        def work(db: Connection) -> int:
            spending.catch_up(db, {row.id: row.epoch for row in rows})
            sql = "DELETE FROM runs WHERE id = ? AND epoch = ?"
            gone = [row.id for row in rows if db.execute(sql, (row.id, row.epoch)).rowcount]
            spending.detach(db, self.key, gone)
            counters.forget_runs(db, gone)
            conversations.remember_labels(db, self.key, gone)
            for name in _TABLES_OF_A_RUN:
                db.executemany(f"DELETE FROM {name} WHERE run_id = ?", [(run_id,) for run_id in gone])
            for run_id in gone:
                tickets.forget(db, run_id)
                db.execute("UPDATE trials SET texts = NULL WHERE run_id = ?", (run_id,))
            self.values.drop_all(db, [*map(of_run, gone), *map(of_answers, gone)])
            files.release(db, [*map(of_run, gone)])
            conversations.forget_runs(db, self.values, gone)
            left = [db.execute("SELECT 1 FROM runs WHERE id = ?", (row.id,)) for row in rows]
            return sum(not found.fetchone() for found in left)  # Unlike len(gone), the same when this is repeated.

        return await self.db.erase(work)

    async def delete_where(self, where: str, values: Sequence[Any]) -> int:
        """Delete all the runs that meet a condition, in small commits so that other runs are not held up."""
        sql = f"SELECT {RUN_COLUMNS} FROM runs WHERE {where} LIMIT 200"
        total = 0
        while rows := await self.db.read(lambda db: [RunRow(*row) for row in db.execute(sql, values)]):
            total += await self.delete(rows)
        return total

    async def conversation(self, name: str, *, is_for_model: bool = False) -> conversations.History:
        """A conversation as it is now. With `is_for_model`, what its summary stands for is not read."""
        return await self.db.read(
            lambda db: conversations.read(db, self.values, name, recent=self.recent, is_for_model=is_for_model)
        )

    async def delete_conversation(self, name: str) -> None:
        """Delete a conversation's history. Its runs keep what they saw of it."""
        await self.db.erase(lambda db: conversations.delete(db, self.values, name))
        self.recent.forget(name)


def lock_run(db: Connection, run_id: str, **as_seen: object) -> bool:
    """Lock a run's row until the commit. False if there is none, or the columns named no longer have those values."""
    conditions = "".join(f" AND {column} = ?" for column in as_seen)
    sql = f"UPDATE runs SET epoch = epoch WHERE id = ?{conditions}"
    return bool(db.execute(sql, (run_id, *as_seen.values())).rowcount)


def insert_late(db: Connection, row: RunRow, seq: int, entry: EffectEntry) -> bool:
    """Add an entry for an owner that has let go of the run. `seq` is a time in nanoseconds, so it follows all others.

    Returns False if the run has been deleted, or this commit has been made before.
    """
    if not lock_run(db, row.id, started=row.started):
        return False
    return bool(db.execute(table.INSERT, (row.id, row.epoch, seq, encode(entry).decode())).rowcount)
