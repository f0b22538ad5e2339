"""Finding runs, and all that waits for someone."""

import time
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import get_args

from surefoot.config import check_count, check_id, check_labels
from surefoot.errors import UsageError
from surefoot.journal import Journal, chats, open_journal
from surefoot.journal.db.connection import Connection
from surefoot.journal.reading import browsing, reports
from surefoot.journal.reading.selection import Where
from surefoot.journal.store import RunRow
from surefoot.runs.reading import RunSummary, pending_of, summary_of
from surefoot.types import Pending, PendingKind

STATUSES = ("queued", "running", "paused", "done", "failed", "cancelled", "crashed")
BATCH = 100  # Runs that are read in one go.

Moment = datetime | timedelta | float


async def list_runs(
    agent: str | None = None,
    status: str | None = None,
    since: Moment | None = None,
    limit: int = 50,
    *,
    labels: Mapping[str, str] | None = None,
    conversation_id: str | None = None,
    before: str | None = None,
    needs_attention: bool = False,
) -> list[RunSummary]:
    """Give the stored runs that match all of these filters, the newest first.

    Args:
        agent: The name of an agent or a skill.
        status: "queued", "running", "paused", "done", "failed", "cancelled" or "crashed".
        since: A moment, or a time ago.
        limit: The most runs to give.
        labels: Labels that a run must have.
        conversation_id: The conversation that it belongs to.
        before: The id of the last run of the page before.
        needs_attention: Only the runs that someone should look at: those that have failed or crashed, are set aside, or
            wait for a person, and any in which a side effect failed or an approved call did not run.

    Raises:
        UsageError: If a filter is wrong, or `before` names no run.
    """
    journal = await open_journal()
    where = await journal.db.read(partial(browsing.matching, labels=check_labels({} if labels is None else labels)))
    if needs_attention:
        await where.needing_attention(journal)
    if conversation_id is not None:
        where.in_conversation(check_id(conversation_id, "conversation_id"))
    if before is not None:
        last = await journal.rows_of([check_id(before, "before")])
        if not last:
            raise UsageError(f"before must be the id of a run, and there is no run {before!r} in this journal.")
        where.listed_after(last[0].started, before)
    if agent is not None:
        where.of_agent(check_id(agent, "agent"))
    return [summary_of(row) for row in await page_rows(where, status, since, limit)]


async def page_rows(where: Where, status: str | None, since: Moment | None, limit: int) -> list[RunRow]:
    """The newest runs that meet a condition and these filters. Raises UsageError if a filter is wrong."""
    if status not in (None, *STATUSES):
        raise UsageError(f"There is no status {status!r}. Choose from: {', '.join(STATUSES)}.")
    check_count(limit, "limit")
    has_owner = status in ("running", "crashed")  # Only looking at the owner tells these apart.
    if status and has_owner:
        where.with_status(status, "running")
    elif status:
        where.with_status(status)
    if since is not None:
        where.started_since(moment(since, "since"))
    journal = await open_journal()
    found = await where.rows(journal, None if has_owner else limit)
    rows = [row for row in found if not has_owner or row.state() == status][:limit]
    if unfinished := [row for row in rows if row.status != "done"]:
        await journal.db.read(partial(browsing.renew_costs, rows=unfinished))
    return rows


async def pending(labels: Mapping[str, str] | None = None, kind: PendingKind | None = None) -> list[Pending]:
    """Give all that waits for someone, the oldest first. That includes side effects that a crash has cut off.

    Args:
        labels: Only the items of runs that have all of these labels.
        kind: Only the items of this kind: "approval", "unknown_outcome", "input" or "held".

    Raises:
        UsageError: If there is no such kind.
    """
    if kind not in (None, *get_args(PendingKind)):
        raise UsageError(f"There is no kind {kind!r} of pending item. Choose from: {', '.join(get_args(PendingKind))}.")
    journal = await open_journal()
    asking = Where().labelled(labels).with_undecided_items()
    rows = await asking.rows(journal)
    # These may have a doubt with no stored item: one whose repeat was held back, or one that a crash has left.
    rows += await Where().labelled(labels).ready_to_go_on().rows(journal)
    stopped = Where().labelled(labels).with_status("running", "crashed")
    rows += [row for row in await stopped.rows(journal) if row.state() == "crashed"]
    ids = list(dict.fromkeys(row.id for row in rows))
    items = []
    for start in range(0, len(ids), BATCH):
        items += await journal.db.read(partial(_pending_in, journal, ids[start : start + BATCH]))
    wanted = (item for item in items if kind in (None, item.kind))
    return sorted(wanted, key=lambda item: (item.asked_at is not None, item.asked_at, item.run_id, item.id))


async def cost(labels: Mapping[str, str] | None = None, since: Moment | None = None) -> float:
    """Give what model calls have cost, in dollars. Deleted runs are included.

    Args:
        labels: Only runs that have all of these labels.
        since: A moment, or a time ago.
    """
    start = 0 if since is None else moment(since, "since")
    total = await reports.total_spend(await open_journal(), check_labels({} if labels is None else labels), start)
    return total.spend.dollars


def _pending_in(journal: Journal, run_ids: list[str], db: Connection) -> list[Pending]:
    found = (chats.read_for_showing(journal, db, run_id) for run_id in run_ids)
    return [item for stored in found if stored for item in pending_of(stored)]


def moment(value: object, name: str) -> float:
    """A datetime, a time ago or a Unix time, as a Unix time. Raises UsageError for anything else."""
    if isinstance(value, timedelta):
        return time.time() - value.total_seconds()
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise UsageError(f"{name} must be a datetime, a timedelta or a Unix time, not {value!r}.")
    return float(value)
