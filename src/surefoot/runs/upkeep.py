"""Exporting, stopping and deleting stored runs."""

import os
from datetime import datetime, timedelta
from pathlib import Path

from surefoot.config import check_id
from surefoot.errors import JournalError, RunBusyError, UsageError
from surefoot.journal import counters, open_journal, signals
from surefoot.journal.export import export_text
from surefoot.runs.listing import moment
from surefoot.types import well_formed


async def export(run_id: str, path: str | os.PathLike[str]) -> None:
    """Write a run, masked, as a JSON Lines file for `surefoot.testing.replay`."""
    text, file = export_text(await (await open_journal()).load(run_id)), Path(path)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(well_formed(text).encode())
    except OSError as error:
        raise JournalError(f"Cannot write {file}: {error.strerror}.") from None


async def cancel(run_id: str) -> None:
    """Stop a run. Its owner starts nothing more, and is interrupted within a few seconds."""
    journal = await open_journal()
    await journal.load(run_id)
    if not await journal.cancel(run_id):
        raise UsageError(f"Run {run_id} is done, so there is nothing to cancel.")


async def delete(run_id: str) -> None:
    """Delete a run, with the values behind its placeholders."""
    journal = await open_journal()
    row = (await journal.load(run_id)).row
    if row.state() == "running" or not await journal.delete([row]):
        raise RunBusyError(f"Run {run_id} is still running. Cancel it first.")


async def delete_conversation(conversation_id: str) -> None:
    """Delete a conversation's history, with the values behind its placeholders. Its runs keep what they saw."""
    await (await open_journal()).delete_conversation(check_id(conversation_id, "conversation_id"))


async def prune(older_than: datetime | timedelta) -> int:
    """Delete the runs that are done, failed or cancelled and have not changed since. Returns how many."""
    if not isinstance(older_than, datetime | timedelta):
        raise UsageError(f"older_than must be a timedelta or a datetime, not {older_than!r}.")
    journal, total = await open_journal(), 0
    where, values = "status IN ('done', 'failed', 'cancelled') AND updated <= ?", (moment(older_than, "older_than"),)
    while rows := await journal.rows(where, values, 200):  # In small commits, so that running agents are not held up.
        total += await journal.delete(rows)
    await journal.db.write(lambda db: counters.drop_ended(db, *values))
    await journal.db.write(lambda db: signals.drop_old(journal, db))
    return total
