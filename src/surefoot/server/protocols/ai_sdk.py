"""The AI SDK's requests, which `useChat` makes. One run is one assistant's message, and has the run's id."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import Annotated, Literal

from fastapi import Query, Request, Response
from pydantic import BaseModel, Field, JsonValue, StrictBool

from surefoot.journal.codec import as_text
from surefoot.server import decisions
from surefoot.server.access import UNDER_WAY, Access
from surefoot.server.conversations.threads import ChatThread
from surefoot.server.conversations.turns import read_turns
from surefoot.server.gate import CallersAccess, StreamingAccess, ThreadRoute, gated_router
from surefoot.server.messages import UserMessage
from surefoot.server.problems import STOPPING, invalid
from surefoot.server.protocols.ai_sdk_chunks import ChunkWriter, messages_of
from surefoot.server.protocols.answers import PauseId, answer_parts
from surefoot.server.shapes import ClientId, NewDecision, Upload
from surefoot.server.streams import EVENT_STREAM, EventStream
from surefoot.types import Json

router = gated_router("AI SDK", ThreadRoute)
_WITHOUT_RESULT = ("input-available", "approval-requested", "approval-responded")
# Nothing in a request tells the versions apart, and version 6 fails on a chunk that it does not know.
ClientVersion = Annotated[int, Query(ge=6, description="The client's major version. From 7, void text is taken back.")]


class UIApproval(BaseModel):
    """The request for an approval on a tool part, with the user's response if there is one."""

    id: str
    approved: StrictBool | None = None
    reason: str | None = None


class UIPart(BaseModel):
    """A part of a message: a text, a file or a tool call. Only the fields that the server reads are here."""

    type: str
    text: str = ""
    url: str = ""
    filename: str | None = None
    state: str | None = None
    tool_call_id: str = Field(default="", alias="toolCallId")
    approval: UIApproval | None = None


class UIMessage(BaseModel):
    """A message as `useChat` keeps it."""

    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[UIPart]


class UIChatRequest(BaseModel):
    """What `DefaultChatTransport` posts."""

    id: ClientId
    messages: list[UIMessage] = Field(min_length=1)
    message_id: str | None = Field(default=None, alias="messageId")
    context: JsonValue = Field(default=None, description="What the user's page shows. It goes with a new message.")


@router.post("/agents/{name:path}/ai-sdk", response_class=Response, responses=EVENT_STREAM)
async def send_messages(
    name: str, body: UIChatRequest, access: StreamingAccess, version: ClientVersion = 6
) -> Response:
    """Send the last message: a user's, or the decisions on an assistant's tool parts."""
    thread = await ChatThread.open(access, "ai-sdk", name, body.id)
    ids = [message.id for message in body.messages]
    place = ids.index(body.message_id) if body.message_id in ids else len(ids) - 1
    last = body.messages[place]
    if last.role == "assistant":
        return await _go_on(access, last, version)
    if last.role != "user":
        raise invalid("The last message must be the user's, or hold a response to an approval.")
    text = "\n".join(part.text for part in last.parts if part.type == "text")
    files = [Upload(url=part.url, name=part.filename) for part in last.parts if part.type == "file"]
    run_id = await thread.send(last.id, UserMessage(text, files, body.context), ids[:place])
    return _stream(access, run_id, ChunkWriter(version))


@router.get(
    "/agents/{name:path}/ai-sdk/{chat:path}/stream", response_class=Response, responses={**EVENT_STREAM, 204: {}}
)
async def resume_stream(name: str, chat: str, access: StreamingAccess, version: ClientVersion = 6) -> Response:
    """The message that is under way or paused, from its start. 204 if there is none."""
    run_id = _resumable(await ChatThread.open(access, "ai-sdk", name, chat))
    return _stream(access, run_id, ChunkWriter(version)) if run_id else Response(status_code=204)


@router.get("/agents/{name:path}/ai-sdk/{chat:path}/messages")
async def get_messages(name: str, chat: str, access: CallersAccess, request: Request) -> list[Json]:
    """The whole chat, for `useChat({messages})`. It lacks only the answer that `resume` brings."""
    thread = await ChatThread.open(access, "ai-sdk", name, chat)
    resumable = _resumable(thread)
    turns = await read_turns(access, thread.outline)
    messages = [message for turn in turns for message in messages_of(turn, request.scope["root_path"])]
    return [message for message in messages if message["id"] != resumable]


def _resumable(thread: ChatThread) -> str | None:
    """The id of the last run that is under way, or else of the last turn if that is paused."""
    runs = [row.run for row in thread.rows()]
    if under_way := [run for run in runs if run.status in UNDER_WAY]:
        return under_way[-1].id
    return runs[-1].id if runs and runs[-1].status == "paused" else None


async def _go_on(access: Access, message: UIMessage, version: int) -> Response:
    """Store the decisions in an assistant's message, and stream the rest of it."""
    pauses = []
    denied_calls = set()
    for part in message.parts:
        approval = part.approval
        if part.state != "approval-responded" or approval is None or approval.approved is None:
            continue
        pause = PauseId.parse(approval.id)
        row = await access.run(pause.run_id)
        if approval.approved:
            await decisions.decide(access, row, pause.item_id, NewDecision(verdict="approve", version=pause.version))
        else:
            await decisions.decide(access, row, pause.item_id, NewDecision(verdict="deny", reason=approval.reason))
            denied_calls.add(part.tool_call_id)
        pauses.append(PauseId(row.id, pause.event_id, pause.item_id))
    if not pauses:
        raise invalid("The last message must be the user's, or hold a response to an approval.")
    after = max(pause.event_id for pause in pauses)
    open_calls = {part.tool_call_id for part in message.parts if part.state in _WITHOUT_RESULT}
    writer = ChunkWriter(version, denied_calls, is_in_step=True)
    return _stream(access, pauses[-1].run_id, writer, after, open_calls)


def _stream(
    access: Access, run_id: str, writer: ChunkWriter, after: int = 0, open_calls: Iterable[str] = ()
) -> Response:
    async def lines() -> AsyncGenerator[str, None]:
        yield as_text({"type": "start", "messageId": run_id})
        async with aclosing(answer_parts(access, run_id, after, open_calls)) as parts:
            async for part in parts:
                for chunk in writer.chunks(part):
                    yield as_text(chunk)
        yield "[DONE]"

    cut_off = as_text({"type": "error", "errorText": STOPPING.message})
    return EventStream(lines(), if_cut_off=cut_off, headers={"x-vercel-ai-ui-message-stream": "v1"})
