"""The tickets of submitted runs: what a worker needs to know besides the run itself, and when to look at it next.

A run has a ticket from its submission until a worker has seen that it ended. `due` is only a reminder to look: what
happens then is decided from the run as it is stored. Whatever may let a run go on calls `wake` in the same commit.
"""

import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from typing import Literal

from surefoot.journal import owner as owners
from surefoot.journal.db.connection import Connection, marks

EMBEDDED = ""  # The task queue of the runs that no Temporal server knows of.

# "cancel" lets a side effect under way finish. "interrupt" does too, and keeps the run's message in its conversation.
Stop = Literal["cancel", "interrupt"]


@dataclass(slots=True)
class Ticket:
    run_id: str
    agent: str
    task_queue: str = EMBEDDED
    lease: float = owners.LEASE  # A worker that is silent for this many seconds loses the run.
    conversation_id: str | None = None
    place: int = 0  # Its order among the runs of its conversation.
    in_line: int = 0  # 1 while it has its conversation's turn or waits for it.
    due: float | None = None
    version: int = 0  # Grows when it is woken, taken or given back, so that nobody acts on an old reading.
    worker: str | None = None  # Who has taken it, as an owner's name.
    taken: float = 0.0
    crashes: int = 0  # How many workers in a row have died with it while it got no further.
    progress: int = 0  # How many of its effects had ended when it was last taken.
    outage: float | None = None  # Since when its model's provider has been failing.
    not_before: float = 0.0  # When to ask that provider again.
    stop: Stop | None = None
    set_aside: int = 0  # 1 if the code that last took it could not resume it.

    def is_attended(self, last_write: float) -> bool:
        """Whether a worker that is alive has it. `last_write` is the time of the run's last commit."""
        heard = max(self.taken, last_write)
        return bool(
            self.worker and time.time() - heard < self.lease and owners.is_alive(self.worker, self.taken, heard)
        )


_NAMES = [field.name for field in fields(Ticket)]
COLUMNS = ", ".join(f"queue.{name}" for name in _NAMES)


def find(db: Connection, run_id: str) -> Ticket | None:
    row = db.execute(f"SELECT {COLUMNS} FROM queue WHERE run_id = ?", (run_id,)).fetchone()
    return Ticket(*row) if row else None


def add(db: Connection, ticket: Ticket) -> None:
    """Give a run a ticket, at the end of its conversation's line."""
    if ticket.conversation_id is not None:
        lock_conversation(db, ticket.conversation_id)
        last = db.execute("SELECT MAX(place) FROM queue WHERE conversation_id = ?", (ticket.conversation_id,))
        ticket.place, ticket.in_line = (last.fetchone()[0] or 0) + 1, 1
    db.execute(
        f"INSERT INTO queue ({', '.join(_NAMES)}) VALUES ({marks(_NAMES)}) ON CONFLICT DO NOTHING", astuple(ticket)
    )
    if ticket.conversation_id is not None and _give_turn(db, ticket.conversation_id, awake=ticket) != ticket.run_id:
        db.execute("UPDATE queue SET due = NULL WHERE run_id = ? AND version = ?", (ticket.run_id, ticket.version))


def wake(db: Connection, run_id: str) -> None:
    """Have a worker look at the run, if it is a submitted one."""
    db.execute("UPDATE queue SET due = ?, set_aside = 0, version = version + 1 WHERE run_id = ?", (time.time(), run_id))


def ask_to_stop(db: Connection, run_id: str, how: Stop | None) -> None:
    db.execute("UPDATE queue SET stop = ? WHERE run_id = ?", (how, run_id))
    wake(db, run_id)


def leave_line(db: Connection, run_id: str) -> None:
    """A cancelled run that no worker has gives up its turn at once: its agent may have no workers left."""
    if (ticket := find(db, run_id)) and ticket.conversation_id is not None:
        lock_conversation(db, ticket.conversation_id)
        db.execute("UPDATE queue SET in_line = 0 WHERE run_id = ? AND worker IS NULL", (run_id,))
        _give_turn(db, ticket.conversation_id)


def wake_set_aside(db: Connection, task_queue: str, agents: Sequence[str]) -> None:
    """A worker that has just started may have the code that these runs lacked."""
    sql = "UPDATE queue SET due = ?, set_aside = 0, version = version + 1 WHERE set_aside = 1 AND task_queue = ?"
    db.executemany(f"{sql} AND agent = ?", [(time.time(), task_queue, agent) for agent in agents])


def retry_set_aside(db: Connection, task_queue: str, agents: Sequence[str]) -> None:
    """In a rolling deploy, a worker that is leaving may have set aside again the runs that its successor woke.

    They stay marked, since there may be no successor.
    """
    sql = "UPDATE queue SET due = ?, version = version + 1 WHERE set_aside = 1 AND task_queue = ? AND agent = ?"
    db.executemany(sql, [(time.time(), task_queue, agent) for agent in agents])


def take(db: Connection, ticket: Ticket, worker: str) -> Literal["taken", "in line", "changed"]:
    """Give the run to `worker`, unless another run has its conversation's turn or its ticket has changed."""
    conversation, current = ticket.conversation_id, (ticket.run_id, ticket.version)
    if conversation is not None:
        lock_conversation(db, conversation)
        db.execute("UPDATE queue SET in_line = 1 WHERE run_id = ? AND version = ?", current)
        if _give_turn(db, conversation, awake=ticket) != ticket.run_id:
            parked = db.execute("UPDATE queue SET due = NULL, worker = NULL WHERE run_id = ? AND version = ?", current)
            return "in line" if parked.rowcount else "changed"
    db.execute(
        "UPDATE queue SET worker = ?, taken = ?, crashes = ?, progress = ?, outage = ?, due = NULL, set_aside = 0, "
        "version = version + 1 WHERE run_id = ? AND version = ?",
        (worker, time.time(), ticket.crashes, ticket.progress, ticket.outage, *current),
    )
    ours = db.execute("SELECT 1 FROM queue WHERE run_id = ? AND worker = ?", (ticket.run_id, worker))
    return "taken" if ours.fetchone() else "changed"


def put_back(db: Connection, ticket: Ticket, *, keep_turn: bool) -> bool:
    """Leave the run alone until `ticket.due`. Does nothing and returns False if the ticket has changed."""
    if ticket.conversation_id is not None:
        lock_conversation(db, ticket.conversation_id)
    changed = db.execute(
        "UPDATE queue SET worker = NULL, due = ?, in_line = ?, outage = ?, not_before = ?, set_aside = ?, "
        "crashes = ?, version = version + 1 WHERE run_id = ? AND version = ?",
        (
            *(ticket.due, ticket.in_line if keep_turn else 0, ticket.outage, ticket.not_before, ticket.set_aside),
            *(ticket.crashes, ticket.run_id, ticket.version),
        ),
    )
    if ticket.conversation_id is not None:
        _give_turn(db, ticket.conversation_id)
    return bool(changed.rowcount)


def remove(db: Connection, ticket: Ticket) -> bool:
    """Drop the ticket of a run that has ended. Does nothing and returns False if the ticket has changed."""
    if ticket.conversation_id is not None:
        lock_conversation(db, ticket.conversation_id)
    removed = db.execute("DELETE FROM queue WHERE run_id = ? AND version = ?", (ticket.run_id, ticket.version))
    if ticket.conversation_id is not None:
        _give_turn(db, ticket.conversation_id)
    return bool(removed.rowcount)


def forget(db: Connection, run_id: str) -> None:
    """Drop the ticket of a run that is being deleted."""
    while (ticket := find(db, run_id)) and not remove(db, ticket):
        pass


def due_for_agents(db: Connection, agents: Sequence[str], limit: int) -> list[str]:
    """The embedded runs of those agents that have been due the longest. Runs that are not due cost it nothing."""
    sql = "SELECT due, run_id FROM queue WHERE task_queue = '' AND agent = ? AND due <= ? AND worker IS NULL"
    found = [db.execute(f"{sql} ORDER BY due LIMIT {limit:d}", (agent, time.time())) for agent in agents]
    return [run_id for _, run_id in sorted(row for rows in found for row in rows)[:limit]]


def due_on_task_queue(db: Connection, task_queue: str, limit: int) -> list[Ticket]:
    sql = f"SELECT {COLUMNS} FROM queue WHERE task_queue != '' AND task_queue = ? AND due <= ? AND worker IS NULL"
    return [Ticket(*row) for row in db.execute(f"{sql} ORDER BY due LIMIT {limit:d}", (task_queue, time.time()))]


def reserve_due(db: Connection, task_queue: str, limit: int, until: float) -> list[Ticket]:
    """The tickets that are due, which no other worker then finds before `until`."""
    sql = "UPDATE queue SET due = ? WHERE run_id = ? AND due = ?"
    tickets = sorted(due_on_task_queue(db, task_queue, limit), key=lambda ticket: ticket.run_id)
    updates = [db.execute(sql, (until, ticket.run_id, ticket.due)) for ticket in tickets]
    return [ticket for ticket, update in zip(tickets, updates, strict=True) if update.rowcount]


def drop_reminders(db: Connection, run_ids: Sequence[str], postponed_until: float) -> None:
    """Temporal has been told. A run that was woken again meanwhile stays due."""
    rows = [(run_id, postponed_until) for run_id in run_ids]
    db.executemany("UPDATE queue SET due = NULL WHERE run_id = ? AND due = ?", rows)


def taken(db: Connection, task_queue: str) -> list[tuple[Ticket, str, float]]:
    """The tickets that workers have, dead or alive, each with its run's status and the time of its last commit."""
    rows = db.execute(
        f"SELECT runs.status, runs.updated, {COLUMNS} FROM queue JOIN runs ON runs.id = queue.run_id "
        "WHERE queue.worker IS NOT NULL AND queue.task_queue = ?",
        (task_queue,),
    )
    return [(Ticket(*ticket), status, updated) for status, updated, *ticket in rows]


def lock_conversation(db: Connection, conversation: str) -> None:
    """Until the commit, nobody else changes this conversation's line."""
    sql = "INSERT INTO turns VALUES (?, NULL) ON CONFLICT (conversation_id) DO UPDATE SET run_id = turns.run_id"
    db.execute(sql, (conversation,))


def under_way(db: Connection, conversation: str) -> list[str]:
    """The conversation's submitted runs that are running or about to. Paused ones are not among them."""
    rows = db.execute(
        "SELECT queue.run_id FROM queue JOIN runs ON runs.id = queue.run_id "
        "WHERE queue.conversation_id = ? AND queue.in_line = 1 AND runs.status IN ('queued', 'running')",
        (conversation,),
    )
    return [run_id for (run_id,) in rows]


def count_under_way(db: Connection, prefix: str) -> int:
    """How many submitted runs are running or about to, of those whose ids are `prefix` and more hex digits."""
    sql = (
        "SELECT COUNT(*) FROM queue WHERE run_id > ? AND run_id < ? "
        "AND (SELECT status FROM runs WHERE runs.id = queue.run_id) IN ('queued', 'running')"
    )
    return int(db.execute(sql, (prefix, prefix + "g")).fetchone()[0])


def _give_turn(db: Connection, conversation: str, awake: Ticket | None = None) -> str | None:
    """Who has the turn. If its holder has left the line, the first in line gets it, and is woken.

    `awake` is a run that the caller is dealing with, and so needs no waking.
    """
    holder = db.execute("SELECT run_id FROM turns WHERE conversation_id = ?", (conversation,))
    line = db.execute(
        "SELECT run_id FROM queue WHERE conversation_id = ? AND in_line = 1 ORDER BY place", (conversation,)
    )
    waiting: list[str] = [run_id for (run_id,) in line]
    if (run_id := holder.fetchone()[0]) in waiting:
        return str(run_id)
    if not waiting:
        db.execute("DELETE FROM turns WHERE conversation_id = ?", (conversation,))
        return None
    db.execute("UPDATE turns SET run_id = ? WHERE conversation_id = ?", (waiting[0], conversation))
    if awake is None or awake.run_id != waiting[0]:
        wake(db, waiting[0])
    return waiting[0]
