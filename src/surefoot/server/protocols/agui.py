"""AG-UI's requests. One of our runs spans several of its runs: a pause ends one, and `resume` starts the next."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from ag_ui import core as ag
from fastapi import Request, Response
from pydantic import ValidationError

from surefoot.journal import open_journal
from surefoot.server import decisions, starting
from surefoot.server.access import Access
from surefoot.server.conversations.threads import ChatThread
from surefoot.server.conversations.turns import read_turns
from surefoot.server.gate import StreamingAccess, ThreadRoute, gated_router
from surefoot.server.messages import ONLY_IMAGES_AND_PDFS, UserMessage
from surefoot.server.problems import STOPPING, invalid, refusal
from surefoot.server.protocols.agui_events import APPROVAL_SCHEMA, EventWriter, messages_of
from surefoot.server.protocols.answers import PauseId, answer_parts
from surefoot.server.shapes import NewDecision, Upload
from surefoot.server.streams import EVENT_STREAM, EventStream
from surefoot.types import Json, PendingKind

router = gated_router("AG-UI", ThreadRoute)


@router.post("/agents/{name:path}/ag-ui", response_class=Response, responses=EVENT_STREAM)
async def run_agent(name: str, body: ag.RunAgentInput, access: StreamingAccess, request: Request) -> Response:
    """Send the last user's message, or decide with `resume`. With no messages, get the whole thread."""
    thread = await ChatThread.open(access, "ag-ui", name, body.thread_id)
    resumed = [await _resume(access, entry) for entry in body.resume or ()]
    run_id = await _run_for(thread, body, resumed)
    after = max((pause.event_id for pause in resumed if pause.run_id == run_id), default=0)
    messages = body.messages
    if not resumed and not any(isinstance(message, ag.UserMessage) for message in messages):
        turns = await read_turns(access, thread.outline)
        messages = [each for turn in turns for each in messages_of(turn, request.scope["root_path"])]
    writer = EventWriter(body, messages, run_id, after)

    async def lines() -> AsyncGenerator[str, None]:
        for event in writer.begin():
            yield event.model_dump_json(by_alias=True)
        if run_id is None:
            return
        async with aclosing(answer_parts(access, run_id, after, writer.open_calls())) as parts:
            async for part in parts:
                for event in writer.events(part):
                    yield event.model_dump_json(by_alias=True)

    cut_off = ag.RunErrorEvent(message=STOPPING.message, code=STOPPING.type)
    return EventStream(lines(), if_cut_off=cut_off.model_dump_json(by_alias=True))


async def _run_for(thread: ChatThread, body: ag.RunAgentInput, resumed: list[PauseId]) -> str | None:
    """The run to follow, which a new message starts. None if the thread has none."""
    said = [message for message in body.messages if isinstance(message, ag.UserMessage)]
    if said:
        last = said[-1]
        message = _message_of(last, body.context or [])
        known = await thread.find(last.id, message)
        is_resumed = known and any(pause.run_id == known.run.id for pause in resumed)
        if last is body.messages[-1] and not is_resumed:
            return await thread.send(last.id, message, [earlier.id for earlier in said[:-1]])
        if known and not resumed:
            return known.run.id
    if resumed:
        return resumed[-1].run_id
    if rows := thread.rows():
        return rows[-1].run.id
    if said:
        raise invalid("The messages must end with the user's.")
    return None


def _message_of(message: ag.UserMessage, context: list[ag.Context]) -> UserMessage:
    lines = "\n".join(f"{each.description}: {each.value}" for each in context)
    if isinstance(message.content, str):
        return UserMessage(message.content, context=lines)
    texts = [part.text for part in message.content if isinstance(part, ag.TextPart)]
    files = [_upload_of(part) for part in message.content if not isinstance(part, ag.TextPart)]
    return UserMessage("\n".join(texts), files, lines)


def _upload_of(part: object) -> Upload:
    if not isinstance(part, ag.ImagePart | ag.DocumentPart) or isinstance(part.source, ag.FileSource):
        raise invalid(f"{ONLY_IMAGES_AND_PDFS} Send each as data or as a URL.")
    source = part.source
    url = f"data:;base64,{source.value}" if isinstance(source, ag.DataSource) else source.value
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    return Upload(url=url, name=name if isinstance(name, str) else None)


async def _resume(access: Access, entry: ag.ResumeEntry) -> PauseId:
    """Store the decision that an entry of `resume` holds."""
    pause = PauseId.parse(entry.interrupt_id)
    row = await access.run(pause.run_id)
    stored = await (await open_journal()).load(row.id)
    if entry.status == "resolved":
        asked = stored.all_items().get(pause.item_id)
        if asked is None:
            raise refusal(404, "not_found", "The run waits for no such item.")
        await decisions.decide(access, row, asked.id, _decision(asked.kind, entry.payload, pause.version))
    # The client cannot go on without an entry for each interrupt. So it may cancel one that is another's to decide.
    elif (item := access.open_item(stored, pause.item_id)) and item.can_decide:
        if item.kind == "approval":
            await decisions.decide(access, row, item.id, NewDecision(verdict="deny"))
        elif item.kind == "input" and item.prompt:
            await starting.cancel(access, row)
    return PauseId(row.id, pause.event_id, pause.item_id)


def _decision(kind: PendingKind, payload: object, version: str | None) -> NewDecision:
    fields = payload if isinstance(payload, dict) else {"approved": payload}
    given: Json
    if kind == "input":
        given = {"verdict": "answer", "value": payload}
    elif kind == "unknown_outcome":
        given = {"verdict": "resolve"} | {name: fields[name] for name in ("value", "rerun") if name in fields}
    elif fields.get("approved") is True:
        given = {"verdict": "approve", "arguments": fields.get("editedArgs"), "version": version}
    elif fields.get("approved") is False:
        given = {"verdict": "deny", "reason": fields.get("reason")}
    else:
        raise invalid('The payload for an approval must be {"approved": true} or {"approved": false}.')
    if kind == "approval" and (unknown := fields.keys() - APPROVAL_SCHEMA["properties"].keys()):
        raise invalid(f"The payload for an approval takes approved, editedArgs and reason, not {min(unknown)!r:.80}.")
    try:
        return NewDecision.model_validate(given)
    except ValidationError:
        raise invalid("The payload does not fit the interrupt's responseSchema.") from None
