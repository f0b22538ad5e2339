"""Counting what waits, for metrics. Each count is there even when it is zero, so that an alert on it can end."""

import time
from typing import NamedTuple, get_args

from surefoot.journal.db.connection import Connection
from surefoot.journal.pending import UNDECIDED
from surefoot.types import PendingKind


class OpenItems(NamedTuple):
    """The undecided items of one kind."""

    total: int = 0
    first_asked: float | None = None


def tickets_by_state(db: Connection) -> dict[str, int]:
    """How many submitted runs are `running`, `ready` for a slot, `set_aside`, or `waiting` for anything else."""
    state = (
        "CASE WHEN worker IS NOT NULL THEN 'running' WHEN set_aside = 1 THEN 'set_aside' "
        "WHEN due <= ? THEN 'ready' "
        # Temporal holds such a run in its own queue, so it is not due here.
        "WHEN task_queue != '' AND not_before <= ? "
        "AND (SELECT status FROM runs WHERE runs.id = queue.run_id) = 'queued' THEN 'ready' ELSE 'waiting' END"
    )
    rows = db.execute(f"SELECT {state}, COUNT(*) FROM queue GROUP BY 1", (time.time(), time.time()))
    return dict.fromkeys(("ready", "running", "waiting", "set_aside"), 0) | dict(rows.fetchall())


def items_by_kind(db: Connection) -> dict[str, OpenItems]:
    """The stored items that nobody has decided, by kind."""
    rows = db.execute(f"SELECT kind, COUNT(*), MIN(asked) FROM pending WHERE {UNDECIDED} GROUP BY kind", (time.time(),))
    return dict.fromkeys(get_args(PendingKind), OpenItems()) | {kind: OpenItems(*rest) for kind, *rest in rows}
