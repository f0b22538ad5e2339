"""Taking turns out of a conversation: by editing an earlier message, or by deleting all of it."""

from collections.abc import Sequence

from surefoot.journal import chats, conversations, open_journal
from surefoot.journal.chats import TurnRow
from surefoot.journal.db.connection import Connection
from surefoot.server import starting
from surefoot.server.access import Access
from surefoot.server.conversations.reminders import Reminder, values_to_mask
from surefoot.server.conversations.turns import Outline, outline_of
from surefoot.server.problems import invalid, refusal


async def make_way(access: Access, given_id: str | None, replaced: str) -> dict[str, str]:
    """Drop the turn of the run `replaced`, and all later ones, for an edit. Doing it again does nothing.

    Returns:
        The same as `drop_turns`.

    Raises:
        Refusal: If that run was never a turn of the conversation.
    """
    if given_id is None:
        raise invalid("replaces names a turn of a conversation, so it needs a conversation_id.")
    outline = await outline_of(access, given_id)
    row = await access.find(replaced)
    run_id = row.id if row else replaced
    if run_id in outline.order:
        return await drop_turns(access, outline, run_id)
    if row is None or row.conversation_id != outline.conversation:
        raise refusal(404, "not_found", "The conversation has no such turn.")
    return {}


async def drop_turns(access: Access, outline: Outline, first: str) -> dict[str, str]:
    """Take the turn with the run id `first` out of a conversation, and all the turns after it.

    Their runs are cancelled, which withdraws what they wait for. The model is reminded of their side effects.

    Returns:
        The values that the next turn has to go on masking, by placeholder.
    """
    dropped = outline.order[outline.order.index(first) :]
    await _cancel(access, [row for row in outline.rows if row.run.id in dropped])
    journal = await open_journal()
    readonly = {tool.name for setup in access.setups() for tool in setup.tools.values() if tool.readonly}
    pruned = [run_id for run_id in outline.pruned if run_id in dropped]

    def drop(db: Connection) -> list[Reminder]:
        history = conversations.read(db, journal.values, outline.conversation) if pruned else conversations.History()
        reminders = [Reminder.of_pruned(run_id, history, readonly) for run_id in pruned]
        for run_id in dropped:
            stored = journal.read_run(db, run_id)
            if stored and not chats.is_detached(db, run_id):  # The same edit may have been posted twice at once.
                reminders.append(Reminder.of_run(stored, readonly))
        instead = [reminder.exchange(outline.conversation) for reminder in reminders if reminder.calls]
        conversations.drop_runs(db, journal.values, outline.conversation, dropped, instead)
        return reminders

    return values_to_mask(await journal.db.write(drop))


async def delete_conversation(access: Access, outline: Outline) -> None:
    """Cancel a conversation's unfinished runs, and delete its history. The runs stay, as a record of what they did."""
    await _cancel(access, outline.rows)
    journal = await open_journal()
    run_ids = [row.run.id for row in outline.rows]
    await journal.db.write(lambda db: conversations.detach(db, outline.conversation, run_ids))
    await journal.delete_conversation(outline.conversation)


async def _cancel(access: Access, rows: Sequence[TurnRow]) -> None:
    """Cancel the runs that could go on, or that wait for anything."""
    journal = await open_journal()
    for row in reversed(rows):  # The last first, or each would get its turn as the one before it ends.
        await starting.cancel(access, row.run)
        stored = await journal.find(row.run.id) if row.run.status == "failed" else None
        if stored and stored.open_items():
            await journal.cancel(row.run.id)
