"""Storing a run for a worker to start, and a worker's first claim on it."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from surefoot.errors import RunBusyError, UsageError
from surefoot.journal import owner as owners
from surefoot.journal import search
from surefoot.journal.codec import decode, encode
from surefoot.journal.db.connection import Connection
from surefoot.journal.log import table
from surefoot.journal.log.entries import Entry
from surefoot.journal.log.folding import budget_entry, fold
from surefoot.journal.privacy.values import SUBMITTED, of_run
from surefoot.journal.queue import tickets as queue
from surefoot.journal.queue.tickets import Ticket
from surefoot.journal.store import RUN_COLUMNS, Journal, RunRow, StoredRun, lock_run

IfBusy = Literal["queue", "reject", "interrupt"]
# What became of a submission: a new run, one that was there already, a failed one that gets another go, or none.
Stored = Literal["created", "queued", "queued again", "ended"]


@dataclass(frozen=True, slots=True)
class QueuedRun:
    """All that is stored of a run before a worker starts it."""

    ticket: Ticket
    formerly: Sequence[str]  # The other names of its agent.
    labels: Mapping[str, str]
    cost_budget: float | None
    if_busy: IfBusy
    task_key: str | None = None  # Tells it from another task under the same id. None matches any.
    listed_task: str = ""  # Masked.
    values: Sequence[tuple[str, str]] = ()  # For the vault. One of them is the task as it was given.
    on_created: Callable[[Connection], None] | None = None


def create(journal: Journal, run: QueuedRun, db: Connection) -> Stored:
    """Store a run with its ticket. If its id exists, this does what `submit_again` does."""
    ticket = run.ticket
    now = time.time()
    row = {
        "id": ticket.run_id,
        "agent": ticket.agent,
        "task": run.listed_task,
        "search_text": search.search_text(run.listed_task),
        "owner": owners.NOBODY,
        "claimed": now,
        "started": now,
        "updated": now,
        "max_cost": None if run.cost_budget == float("inf") else run.cost_budget,
        "labels": encode(run.labels).decode() if run.labels else None,
        "conversation_id": ticket.conversation_id,
    }
    created = db.execute(
        f"INSERT INTO runs (status, epoch, cost, {', '.join(row)}) VALUES ('queued', 1, 0{', ?' * len(row)}) "
        "ON CONFLICT DO NOTHING",
        list(row.values()),
    )
    journal.values.check_key(db)  # Asked now, it shares a round trip with the insert.
    if not created.rowcount:
        return submit_again(run, db)
    _make_room(db, run)
    assert run.task_key
    where = (ticket.task_queue, ticket.lease)
    _add_entries(db, run, 1, [{"type": "input", "kind": SUBMITTED, "submission": run.task_key, "submitted_to": where}])
    journal.values.insert(db, of_run(ticket.run_id), run.values)
    labels = [(ticket.run_id, name, value, now) for name, value in run.labels.items()]
    db.executemany("INSERT INTO labels VALUES (?, ?, ?, ?)", labels)
    queue.add(db, replace(ticket))
    if run.on_created:
        run.on_created(db)
    return "created"


def submit_again(run: QueuedRun, db: Connection) -> Stored:
    """Leave a stored run as it is, except that a failed one gets another go. Raises UsageError if it is other work."""
    ticket = run.ticket
    run_id = ticket.run_id
    lock_run(db, run_id)  # One submitter at a time.
    row = db.execute("SELECT agent, status, epoch, labels FROM runs WHERE id = ?", (run_id,))
    first = table.first_entry(db, run_id)
    agent, status, epoch, labels = row.fetchone() or (None, None, 0, None)
    is_same = agent in (ticket.agent, *run.formerly) and decode(labels or "{}") == run.labels
    if not is_same or run.task_key not in (None, first.get("submission")):
        raise UsageError(f"Run {run_id} exists, and was not submitted with these arguments. Use a new run_id.")
    if status in ("done", "cancelled"):
        return "ended"
    if status == "failed":
        queue.forget(db, run_id)
        _make_room(db, run)
        db.execute("UPDATE runs SET status = 'queued', epoch = epoch + 1, problem = NULL WHERE id = ?", (run_id,))
        _add_entries(db, run, epoch + 1, [])
    if queue.find(db, run_id) is None:
        queue.add(db, replace(ticket))
    else:  # It goes to the workers that it was last submitted to.
        sql = "UPDATE queue SET task_queue = ?, lease = ? WHERE run_id = ?"
        db.execute(sql, (ticket.task_queue, ticket.lease, run_id))
        queue.wake(db, run_id)
    return "queued again" if status == "failed" else "queued"


def claim_new(journal: Journal, run_id: str, worker: str, owner: str, db: Connection) -> StoredRun:
    """Take a run's ticket and claim the run in one go. It has no past and no conversation, so nothing need be judged.

    Raises RunBusyError unless the run is still just as it was submitted.
    """
    now = time.time()
    db.execute(
        "UPDATE runs SET epoch = 2, owner = ?, status = 'running', claimed = ?, updated = ? "
        "WHERE id = ? AND epoch = 1 AND status = 'queued' "
        f"AND EXISTS (SELECT 1 FROM queue WHERE run_id = ? AND {queue.IS_NEW})",
        (owner, now, now, run_id, run_id),
    )
    db.execute(
        "UPDATE queue SET worker = ?, taken = ?, due = NULL, share = '', version = version + 1 WHERE run_id = ?",
        (worker, now, run_id),
    )
    row = db.execute(f"SELECT {RUN_COLUMNS} FROM runs WHERE id = ? AND owner = ? AND epoch = 2", (run_id, owner))
    entries = table.read_entries(db, run_id)
    values = journal.values.read(db, "?", [of_run(run_id)])
    if (found := row.fetchone()) is None:  # Raising also takes back the change to its ticket.
        raise RunBusyError(f"Run {run_id} has changed since it was submitted.")
    return StoredRun(RunRow(*found), fold(entries), {}, values)


def give_ticket(row: RunRow, task_queue: str, lease: float, db: Connection) -> Ticket:
    """Give a ticket to a submitted run that has none, and return it.

    Format 1 had no tickets. A migration cannot add them, since only Temporal knows which task queue a run is on.
    """
    ticket = Ticket(row.id, row.agent, task_queue, lease)
    queue.add(db, ticket)
    return ticket


def _make_room(db: Connection, run: QueuedRun) -> None:
    """Deal with the conversation's other runs as `if_busy` says."""
    conversation = run.ticket.conversation_id
    if conversation is None or run.if_busy == "queue":
        return
    queue.lock_conversation(db, conversation)
    for run_id in queue.under_way(db, conversation):
        if run.if_busy == "reject":
            raise RunBusyError("The conversation has a run under way. Wait for it, or submit with if_busy='queue'.")
        queue.ask_to_stop(db, run_id, "interrupt")


def _add_entries(db: Connection, run: QueuedRun, epoch: int, entries: list[Entry]) -> None:
    if run.cost_budget is not None:
        entries = [*entries, budget_entry(run.cost_budget)]
    rows = [(run.ticket.run_id, epoch, seq, encode(entry).decode()) for seq, entry in enumerate(entries, 1)]
    db.executemany(table.INSERT, rows)
