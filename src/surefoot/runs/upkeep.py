"""Exporting, stopping and deleting stored runs."""

import os
from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import Path

from surefoot.config import check_flag, check_id, check_labels
from surefoot.errors import JournalError, RunBusyError, UsageError
from surefoot.journal import open_journal
from surefoot.journal.reading.export import export_text
from surefoot.journal.upkeep import pruning
from surefoot.journal.upkeep.audit_erasure import erase_records_of_run
from surefoot.journal.upkeep.erasure import Erasure
from surefoot.runs.listing import moment


async def export(run_id: str, path: str | os.PathLike[str]) -> None:
    """Write a run, masked, to `path` as JSON Lines, for `surefoot.testing.replay`.

    Raises:
        UsageError: If there is no such run.
        JournalError: If the file cannot be written.
    """
    write_file(Path(path), export_text(await (await open_journal()).load(run_id)).encode(), JournalError)


def write_file(file: Path, data: bytes, failure: type[Exception] = UsageError) -> None:
    """Write a file, making its folder if need be. Raises `failure` if that cannot be done."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    except OSError as error:
        raise failure(f"Cannot write {file}: {error.strerror}.") from None


async def cancel(run_id: str) -> None:
    """Stop a run. Its owner starts nothing more, and is interrupted within a few seconds.

    Raises:
        UsageError: If there is no such run, or it is done.
    """
    journal = await open_journal()
    await journal.load(run_id)
    if not await journal.cancel(run_id):
        raise UsageError(f"Run {run_id} is done, so there is nothing to cancel.")


async def delete(run_id: str) -> None:
    """Delete a run, with the values behind its placeholders and the personal part of its audit records.

    Raises:
        UsageError: If there is no such run.
        RunBusyError: If it is still running.
    """
    journal = await open_journal()
    row = (await journal.load(run_id)).row
    if row.state() == "running" or not await journal.delete([row]):
        raise RunBusyError(f"Run {run_id} is still running. Cancel it first.")
    await erase_records_of_run(journal, row)


async def delete_conversation(conversation_id: str) -> None:
    """Delete a conversation's history, with the values behind its placeholders. Its runs keep what they saw."""
    await (await open_journal()).delete_conversation(check_id(conversation_id, "conversation_id"))


async def erase(labels: Mapping[str, str] | None = None, conversation_id: str | None = None) -> int:
    """Stop and delete the runs that match, with their conversations, forks and masked values. Gives their number.

    Args:
        labels: Labels that a run must have.
        conversation_id: The conversation that it belongs to.

    Raises:
        UsageError: If neither is given.
    """
    wanted = check_labels({} if labels is None else labels)
    if conversation_id is not None:
        check_id(conversation_id, "conversation_id")
    elif not wanted:
        raise UsageError("Say what to erase, with labels such as {'customer': 'c7'} or with a conversation_id.")
    return await Erasure(await open_journal(), wanted, conversation_id).carry_out()


async def prune(older_than: datetime | timedelta, conversations: bool = False) -> int:
    """Delete the runs that are done, failed or cancelled and have not changed since, and give their number.

    A run with a call in doubt stays until someone has said what happened.

    Args:
        older_than: A moment, or a time ago.
        conversations: Also delete the conversations that have been idle since then, with their masked values.
    """
    if not isinstance(older_than, datetime | timedelta):
        raise UsageError(f"older_than must be a timedelta or a datetime, not {older_than!r}.")
    check_flag(conversations, "conversations")
    before = moment(older_than, "older_than")
    return await pruning.prune(await open_journal(), before, with_conversations=conversations)
