"""The routes for a caller's conversations, and for the cards in them."""

from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from fastapi import Header, Query, Response

from surefoot import cards
from surefoot.guardrails.vault import Vault
from surefoot.journal import chats, open_journal
from surefoot.journal.chats import ConversationRow
from surefoot.server import ids
from surefoot.server.access import UNFINISHED, Access
from surefoot.server.conversations import editing, live
from surefoot.server.conversations.shapes import ChatMessage, ConversationSummary, TextPart, Turn, UnfinishedTurn
from surefoot.server.conversations.turns import Outline, outline_of, read_turns
from surefoot.server.gate import CallersAccess, StreamingAccess, gated_router
from surefoot.server.messages import typed_by_user
from surefoot.server.problems import refusal
from surefoot.server.streams import EVENT_STREAM, EventStream

router = gated_router("Conversations")
_LONGEST_TITLE = 80


@router.get("/conversations")
async def list_conversations(
    access: CallersAccess,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> list[ConversationSummary]:
    """The caller's own conversations. The one that changed last comes first."""
    journal = await open_journal()
    read = partial(chats.conversations, prefix=ids.caller_key(access.caller), limit=limit, offset=offset)
    rows = await journal.db.read(read)
    return [await _summary(access, row) for row in rows if row.first is None or access.sees(row.first)]


async def _summary(access: Access, row: ConversationRow) -> ConversationSummary:
    needs_you = sum(cards.waits_for(access.caller, item) for item in row.open_items)
    return ConversationSummary(
        id=ids.given_conversation_id(row.id),
        title=" ".join((await _first_words(access, row)).split())[:_LONGEST_TITLE],
        agent=access.name_today(row.first.agent) if row.first else None,
        updated_at=datetime.fromtimestamp(row.updated, UTC) if row.updated else None,
        is_under_way=row.is_under_way,
        needs_you=needs_you,
        waiting=len(row.open_items) - needs_you,
    )


async def _first_words(access: Access, row: ConversationRow) -> str:
    """The start of a conversation's first message, or else the name of its first file."""
    if row.first and row.first.task.strip():
        journal = await open_journal()
        values = await journal.db.read(partial(journal.read_values, run_id=row.first.id))
        return str(Vault(b"", values).unmask(typed_by_user({"role": "user", "content": row.first.task})))
    outline = await outline_of(access, ids.given_conversation_id(row.id))
    for turn in await read_turns(access, outline, outline.order[:1]):
        return turn.text or " ".join(file.name for file in turn.files)
    return ""


@router.get("/conversations/{conversation_id:path}/turns")
async def list_turns(conversation_id: str, access: CallersAccess) -> list[Turn]:
    """All of a conversation: each message, what was shown of its answer, its calls and cards, and how it ended."""
    return await read_turns(access, await _existing(access, conversation_id))


@router.get(
    "/conversations/{conversation_id:path}/events", response_class=Response, responses={**EVENT_STREAM, 204: {}}
)
async def follow_conversation(
    conversation_id: str,
    access: StreamingAccess,
    last_event_id: Annotated[str, Header(pattern=r"^([0-9]{1,12}-[0-9a-f]{16})?$")] = "",
) -> Response:
    """The turns as they change, for as long as one is under way. 204 if none is, and nothing has changed."""
    outline = await outline_of(access, conversation_id)
    if last_event_id == live.event_id(outline) and not live.is_under_way(outline):
        return Response(status_code=204)
    return EventStream(live.changes(access, conversation_id, outline, last_event_id))


@router.get("/conversations/{conversation_id:path}/runs")
async def list_open_runs(conversation_id: str, access: CallersAccess) -> list[UnfinishedTurn]:
    """A conversation's runs that are queued, running or paused, oldest first."""
    outline = await outline_of(access, conversation_id)
    statuses = {row.run.id: row.run.state() for row in outline.rows if row.run.status in UNFINISHED}
    turns = await read_turns(access, outline, statuses)
    return [UnfinishedTurn(run_id=turn.run_id, status=statuses[turn.run_id], task=turn.text) for turn in turns]


@router.get("/conversations/{conversation_id:path}")
async def get_conversation(conversation_id: str, access: CallersAccess) -> list[ChatMessage]:
    """Only the texts of a conversation's turns."""
    messages = []
    for turn in await read_turns(access, await _existing(access, conversation_id)):
        messages.append(ChatMessage(role="user", content=turn.text, run_id=turn.run_id))
        replies = (part for part in turn.parts if isinstance(part, TextPart))
        messages += [ChatMessage(role="assistant", content=reply.text, run_id=turn.run_id) for reply in replies]
    return messages


@router.delete("/conversations/{conversation_id:path}", status_code=204)
async def delete_conversation(conversation_id: str, access: CallersAccess) -> None:
    """Delete a conversation, and cancel its unfinished runs."""
    await editing.delete_conversation(access, await _existing(access, conversation_id))


async def _existing(access: Access, conversation_id: str) -> Outline:
    outline = await outline_of(access, conversation_id)
    if not outline.order:
        raise refusal(404, "not_found", "There is no such conversation.")
    return outline
