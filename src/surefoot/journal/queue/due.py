"""Finding the tickets that a worker should look at. Tickets that are not due cost these queries nothing.

To take turns among tenants, a worker sorts the due tickets into *shares*, one for each value of a label. A ticket
keeps its share only until it is taken or put back, so workers that sort by different labels can serve one queue.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

from surefoot.journal.db.connection import Connection, marks
from surefoot.journal.queue.tickets import COLUMNS, IS_NEW, Ticket

_SORTED_AT_ONCE = 5000
# The conditions of the index `queue_due_by_share`.
_OF_AGENT = "FROM queue WHERE due IS NOT NULL AND task_queue = '' AND agent = ?"
_DUE_IN_SHARE = f"{_OF_AGENT} AND share = ? AND due <= ? AND worker IS NULL ORDER BY due"
# It hops from each share to the next in the index, where DISTINCT would read every ticket.
_SHARES_AFTER = f"""WITH RECURSIVE shares (name) AS (
        SELECT MIN(share) {_OF_AGENT} AND share > ?
        UNION ALL
        SELECT (SELECT MIN(share) {_OF_AGENT} AND share > shares.name) FROM shares WHERE name IS NOT NULL
    ) SELECT name FROM shares WHERE name IS NOT NULL LIMIT ?"""
UNSORTED = ""


class DueRun(NamedTuple):
    """A run whose ticket is due."""

    run_id: str
    is_new: bool  # It can be claimed without a look: see `submitting.claim_new`.


class Backlog(NamedTuple):
    """What one agent has due in the embedded queue."""

    unsorted: list[DueRun]  # The longest due first.
    has_shares: bool


class Taken(NamedTuple):
    """A ticket that a worker has, dead or alive."""

    ticket: Ticket
    status: str  # Of its run.
    last_write: float


def backlogs(db: Connection, agents: Sequence[str], limit: int) -> dict[str, Backlog]:
    """For each agent that has runs due, up to `limit` of those that are in no share."""
    now = time.time()
    sql = f"SELECT run_id, {IS_NEW} {_DUE_IN_SHARE} LIMIT {limit:d}"
    unsorted = [db.execute(sql, (name, UNSORTED, now)) for name in agents]
    shares = [db.execute(f"SELECT MIN(share) {_OF_AGENT} AND share > ''", (name,)) for name in agents]
    found = {}
    for name, rows, share in zip(agents, unsorted, shares, strict=True):
        backlog = Backlog([DueRun(*row) for row in rows], share.fetchone()[0] is not None)
        if backlog.unsorted or backlog.has_shares:
            found[name] = backlog
    return found


def sort_into_shares(db: Connection, agents: Sequence[str], label: str) -> None:
    """Give the due tickets of those agents a share, by their runs' value for `label`. Runs without it share one."""
    value = "SELECT value FROM labels WHERE labels.run_id = queue.run_id AND name = ?"
    sql = (
        f"UPDATE queue SET share = '=' || COALESCE(({value}), '') "
        f"WHERE run_id IN (SELECT run_id {_DUE_IN_SHARE} LIMIT {_SORTED_AT_ONCE}) AND due <= ?"
    )
    now = time.time()
    db.executemany(sql, [(label, agent, UNSORTED, now, now) for agent in agents])


def in_shares(db: Connection, agent: str, after: str, limit: int) -> dict[str, list[DueRun]]:
    """An agent's due runs by share, enough to fill `limit` slots in turn. The share that follows `after` is first."""
    later, first = [db.execute(_SHARES_AFTER, (agent, start, agent, limit)) for start in (after, UNSORTED)]
    shares = list(dict.fromkeys(name for rows in (later, first) for (name,) in rows))[:limit]
    sql = f"SELECT run_id, {IS_NEW} {_DUE_IN_SHARE} LIMIT {limit - len(shares) + 1:d}"
    found = {share: db.execute(sql, (agent, share, time.time())) for share in shares}
    return {share: [DueRun(*row) for row in rows] for share, rows in found.items()}


def on_task_queue(db: Connection, task_queue: str, limit: int) -> list[Ticket]:
    """The tickets that Temporal has to be told of."""
    sql = f"SELECT {COLUMNS} FROM queue WHERE task_queue != '' AND task_queue = ? AND due <= ? AND worker IS NULL"
    return [Ticket(*row) for row in db.execute(f"{sql} ORDER BY due LIMIT {limit:d}", (task_queue, time.time()))]


def reserve(db: Connection, task_queue: str, limit: int, until: float) -> list[Ticket]:
    """The same, and no other worker then finds them before `until`."""
    sql = "UPDATE queue SET due = ? WHERE run_id = ? AND version = ? AND due <= ?"
    tickets = sorted(on_task_queue(db, task_queue, limit), key=lambda ticket: ticket.run_id)
    updates = [db.execute(sql, (until, ticket.run_id, ticket.version, time.time())) for ticket in tickets]
    return [ticket for ticket, update in zip(tickets, updates, strict=True) if update.rowcount]


def drop_reminders(db: Connection, told: Sequence[Ticket]) -> None:
    """Temporal has been told of these. A ticket that has changed meanwhile stays as it is."""
    rows = [(ticket.run_id, ticket.version) for ticket in told]
    db.executemany("UPDATE queue SET due = NULL WHERE run_id = ? AND version = ?", rows)


def taken(db: Connection, task_queue: str) -> list[Taken]:
    """The tickets that workers have."""
    rows = db.execute(
        f"SELECT runs.status, runs.updated, {COLUMNS} FROM queue JOIN runs ON runs.id = queue.run_id "
        "WHERE queue.worker IS NOT NULL AND queue.task_queue = ?",
        (task_queue,),
    )
    return [Taken(Ticket(*ticket), status, updated) for status, updated, *ticket in rows]


def tried_by_others(db: Connection, task_queue: str, agents: Sequence[str], worker: str, limit: int) -> list[Ticket]:
    """The runs that other workers could not go on with, and that this one has not tried. Its code may differ."""
    sql = (
        f"SELECT {COLUMNS} FROM queue WHERE tried_by != '' AND tried_by NOT LIKE ? AND worker IS NULL "
        f"AND task_queue = ? AND agent IN ({marks(agents)}) LIMIT {limit:d}"
    )
    return [Ticket(*row) for row in db.execute(sql, (f"%{worker}%", task_queue, *agents))]
