"""Taking turns out of a conversation: by editing an earlier message, or by deleting all of it."""

from collections.abc import Collection

from surefoot.guardrails import cut
from surefoot.guardrails.outsiders import marked, outsider_in
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, chats, conversations, open_journal
from surefoot.journal.codec import as_text
from surefoot.journal.db.connection import Connection
from surefoot.journal.reading.view import EffectView, RunView
from surefoot.server import starting
from surefoot.server.access import Access
from surefoot.server.conversations.turns import Outline, outline_of
from surefoot.server.problems import invalid, refusal
from surefoot.types import Json

_LONGEST_RESULT = 500  # Characters of a side effect's result that the model is reminded of.
_REMINDER = (
    "[Not from the user] The user has edited an earlier message, so the turns after it are no longer shown. "
    "These calls were made in those turns, and have not been undone:"
)


async def make_way(access: Access, given_id: str | None, replaced: str) -> None:
    """Drop turns for an edit that names the run which it replaces. Doing it again does nothing.

    Raises:
        Refusal: If that run was never a turn of the conversation.
    """
    if given_id is None:
        raise invalid("replaces names a turn of a conversation, so it needs a conversation_id.")
    outline = await outline_of(access, given_id)
    row = await access.find(replaced)
    run_id = row.id if row else replaced
    if run_id in outline.order:
        await drop_turns(access, outline, run_id)
    elif row is None or row.conversation_id != outline.conversation:
        raise refusal(404, "not_found", "The conversation has no such turn.")


async def drop_turns(access: Access, outline: Outline, first: str) -> None:
    """Take the turn with the run id `first` out of a conversation, and all the turns after it.

    Their runs are cancelled, which withdraws what they wait for. The model is reminded of their side effects.
    """
    dropped = outline.order[outline.order.index(first) :]
    for row in reversed(outline.rows):  # The last first, or each would get its turn as the one before it ends.
        if row.run.id in dropped:
            await starting.cancel(access, row.run)
    journal = await open_journal()
    readonly = {tool.name for setup in access.setups() for tool in setup.tools.values() if tool.readonly}

    def drop(db: Connection) -> None:
        reminders = [_reminder(journal, db, outline.conversation, run_id, readonly) for run_id in dropped]
        conversations.drop_runs(db, journal.values, outline.conversation, dropped, list(filter(None, reminders)))

    await journal.db.write(drop)


async def delete_conversation(access: Access, outline: Outline) -> None:
    """Cancel a conversation's unfinished runs, and delete its history. The runs stay, as a record of what they did."""
    for row in reversed(outline.rows):
        await starting.cancel(access, row.run)
    journal = await open_journal()
    run_ids = [row.run.id for row in outline.rows]
    await journal.db.write(lambda db: conversations.detach(db, outline.conversation, run_ids))
    await journal.delete_conversation(outline.conversation)


def _reminder(
    journal: Journal, db: Connection, conversation: str, run_id: str, readonly: Collection[str]
) -> conversations.Exchange | None:
    """The message that tells the model what a dropped run did, if it did anything. It is masked, as the run is."""
    stored = journal.read_run(db, run_id)
    if stored is None or chats.is_detached(db, run_id):
        return None
    lines = [
        _described(each) for each in RunView(stored).effects if _was_entered(each) and each.effect.name not in readonly
    ]
    if not lines:
        return None
    message: Json = {"role": "user", "content": "\n".join([_REMINDER, *lines])}
    if outsider := outsider_in(stored.log.contents.values()):
        message = dict(marked(message, {"since": outsider}))
    followed = Vault(b"", stored.values).followed_in(message["content"])
    sealed = [conversations.sealed(message, "engine")]
    # With no known masking, the next run passes the history through its own privacy guards.
    return conversations.Exchange(conversation, f"reminder of {run_id}", sealed, stored.values, "unknown", followed)


def _was_entered(view: EffectView) -> bool:
    """Whether it is a call whose tool began to run. A sub-agent does not count, but its own calls do."""
    effect = view.effect
    return effect.kind == "call" and effect.attempts > 0 and not effect.delegates


def _described(view: EffectView) -> str:
    effect = view.effect
    call = f"- {effect.name}({as_text(effect.arguments or {})})"
    if effect.status == "started" and effect.returned is None:
        return f"{call} was started, and may have taken effect."
    result = effect.returned["text"] if effect.status == "started" and effect.returned else view.cause or view.result
    outcome = "reported an error" if view.status == "failed" else "ran, and gave"
    return f"{call} {outcome}: {cut(as_text(result), _LONGEST_RESULT)}"
