"""The tickets of submitted runs: what a worker needs to know besides the run itself, and when to look at it next.

A run has a ticket from its submission until a worker has seen that it ended. `due` is only a reminder to look: what
happens then is decided from the run as it is stored. Whatever may let a run go on calls `wake` in the same commit.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Literal

from surefoot.journal import owner as owners
from surefoot.journal.db.connection import Connection, marks

EMBEDDED = ""  # The task queue of the runs that no Temporal server knows of.

# "cancel" lets a side effect under way finish. "interrupt" does too, and keeps the run's message in its conversation.
Stop = Literal["cancel", "interrupt"]


@dataclass(slots=True)
class Ticket:
    """A row of the table `queue`."""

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
    outage: float | None = None  # Since when something that it needs has been down.
    not_before: float = 0.0  # When to try that again.
    stop: Stop | None = None
    set_aside: int = 0  # 1 once all the workers have had their chance, and none could go on with it.
    tried_by: str = ""  # The workers that could not resume it or settle its doubts. The code of others may.

    def is_attended(self, last_write: float) -> bool:
        """Whether a worker that is alive has it. `last_write` is the time of the run's last commit."""
        heard = max(self.taken, last_write)
        if self.worker is None or owners.silence_since(heard) >= self.lease:
            return False
        return owners.is_alive(self.worker, self.taken, heard)


_NAMES = [field.name for field in fields(Ticket)]
COLUMNS = ", ".join(f"queue.{name}" for name in _NAMES)
# Nothing has happened to such a ticket since it was added, and its run need not wait for a turn.
IS_NEW = "version = 0 AND conversation_id IS NULL"
DROP = "DELETE FROM queue WHERE run_id = ? AND conversation_id IS NULL"  # With no turn to pass on, it is that simple.
_WAKE = "UPDATE queue SET due = ?, set_aside = 0, tried_by = '', version = version + 1"


def find(db: Connection, run_id: str) -> Ticket | None:
    """The run's ticket, if it has one."""
    row = db.execute(f"SELECT {COLUMNS} FROM queue WHERE run_id = ?", (run_id,)).fetchone()
    return Ticket(*row) if row else None


def add(db: Connection, ticket: Ticket) -> None:
    """Give a run a ticket, at the end of its conversation's line."""
    if ticket.conversation_id is not None:
        lock_conversation(db, ticket.conversation_id)
        last = db.execute("SELECT MAX(place) FROM queue WHERE conversation_id = ?", (ticket.conversation_id,))
        ticket.place = (last.fetchone()[0] or 0) + 1
        ticket.in_line = 1
    db.execute(
        f"INSERT INTO queue ({', '.join(_NAMES)}) VALUES ({marks(_NAMES)}) ON CONFLICT DO NOTHING",
        attrgetter(*_NAMES)(ticket),
    )
    if ticket.conversation_id is not None and _give_turn(db, ticket.conversation_id, awake=ticket) != ticket.run_id:
        db.execute("UPDATE queue SET due = NULL WHERE run_id = ? AND version = ?", (ticket.run_id, ticket.version))


def wake(db: Connection, run_id: str) -> None:
    """Have a worker look at the run, if it is a submitted one."""
    db.execute(f"{_WAKE} WHERE run_id = ?", (time.time(), run_id))


def end_backoff(db: Connection, run_id: str) -> None:
    """Have a run that is waiting out an outage tried again now."""
    now = time.time()
    db.execute(f"{_WAKE}, not_before = 0 WHERE run_id = ? AND worker IS NULL AND not_before > ?", (now, run_id, now))


def ask_to_stop(db: Connection, run_id: str, how: Stop | None) -> None:
    """Tell the run's worker to stop it. With no `how`, a side effect under way is not waited for."""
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
    sql = f"{_WAKE} WHERE set_aside = 1 AND task_queue = ? AND agent = ?"
    db.executemany(sql, [(time.time(), task_queue, agent) for agent in agents])


def take(db: Connection, ticket: Ticket, worker: str) -> Literal["taken", "in line", "changed"]:
    """Give the run to `worker`, unless another run has its conversation's turn or its ticket has changed."""
    conversation = ticket.conversation_id
    current = (ticket.run_id, ticket.version)
    if conversation is not None:
        lock_conversation(db, conversation)
        db.execute("UPDATE queue SET in_line = 1 WHERE run_id = ? AND version = ?", current)
        if _give_turn(db, conversation, awake=ticket) != ticket.run_id:
            sql = "UPDATE queue SET due = NULL, worker = NULL, tried_by = '' WHERE run_id = ? AND version = ?"
            parked = db.execute(sql, current)
            return "in line" if parked.rowcount else "changed"
    db.execute(
        "UPDATE queue SET worker = ?, taken = ?, crashes = ?, progress = ?, outage = ?, due = NULL, set_aside = 0, "
        "share = '', version = version + 1 WHERE run_id = ? AND version = ?",
        (worker, time.time(), ticket.crashes, ticket.progress, ticket.outage, *current),
    )
    ours = db.execute("SELECT 1 FROM queue WHERE run_id = ? AND worker = ?", (ticket.run_id, worker))
    return "taken" if ours.fetchone() else "changed"


def put_back(db: Connection, ticket: Ticket, *, keep_turn: bool) -> bool:
    """Leave the run alone until `ticket.due`. Does nothing and returns False if the ticket has changed."""
    if ticket.conversation_id is not None:
        lock_conversation(db, ticket.conversation_id)
    values = {
        "due": ticket.due,
        "in_line": ticket.in_line if keep_turn else 0,
        "outage": ticket.outage,
        "not_before": ticket.not_before,
        "set_aside": ticket.set_aside,
        "tried_by": ticket.tried_by,
        "crashes": ticket.crashes,
    }
    changed = db.execute(
        f"UPDATE queue SET worker = NULL, share = '', {', '.join(f'{name} = ?' for name in values)}, "
        "version = version + 1 WHERE run_id = ? AND version = ?",
        (*values.values(), ticket.run_id, ticket.version),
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


def clear_of_crashes(db: Connection, run_id: str) -> None:
    """The run has shown that it was not what killed its workers."""
    db.execute("UPDATE queue SET crashes = 0 WHERE run_id = ?", (run_id,))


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
    holder = db.execute(
        "SELECT run_id FROM turns JOIN queue USING (run_id, conversation_id) WHERE conversation_id = ? AND in_line = 1",
        (conversation,),
    )
    sql = "SELECT run_id FROM queue WHERE conversation_id = ? AND in_line = 1 ORDER BY place LIMIT 1"
    line = db.execute(sql, (conversation,))
    if found := holder.fetchone():
        return str(found[0])
    if (found := line.fetchone()) is None:
        db.execute("DELETE FROM turns WHERE conversation_id = ?", (conversation,))
        return None
    first: str = found[0]
    db.execute("UPDATE turns SET run_id = ? WHERE conversation_id = ?", (first, conversation))
    if awake is None or awake.run_id != first:
        wake(db, first)
    return first
