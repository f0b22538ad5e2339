"""Unfinished runs of names that some code does not know, as after an agent was renamed."""

from collections.abc import Collection
from typing import NamedTuple

from surefoot.journal.db.connection import Connection, marks

_NAMED_AT_MOST = 10


class UnclaimedRuns(NamedTuple):
    """The unfinished runs of one agent or skill."""

    agent: str
    total: int
    run_ids: list[str]  # The oldest few.

    def __str__(self) -> str:
        more = self.total - len(self.run_ids)
        return f"{self.agent} ({', '.join(self.run_ids)}{f' and {more:,} more' if more else ''})"


def unclaimed_runs(db: Connection, names: Collection[str], task_queue: str | None = None) -> list[UnclaimedRuns]:
    """Those that belong to none of `names`. With a `task_queue`, only the runs that were submitted to it."""
    where = "status IN ('queued', 'running', 'paused', 'crashed') AND trial IS NULL"
    values = []
    if task_queue is not None:
        where += " AND id IN (SELECT run_id FROM queue WHERE task_queue = ?)"
        values.append(task_queue)
    others = f"agent NOT IN ({marks(list(names))})"
    totals = db.execute(
        f"SELECT agent, COUNT(*) FROM runs WHERE {where} AND {others} GROUP BY agent", [*values, *names]
    )
    oldest = f"SELECT id FROM runs WHERE {where} AND agent = ? ORDER BY started LIMIT {_NAMED_AT_MOST}"
    return [
        UnclaimedRuns(agent, total, [run_id for (run_id,) in db.execute(oldest, [*values, agent])])
        for agent, total in sorted(totals.fetchall())
    ]
