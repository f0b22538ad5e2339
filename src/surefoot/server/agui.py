"""AG-UI. One of our runs spans several of its runs: each pause ends one, and a POST with `resume` starts the next."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from ag_ui import core as ag
from fastapi import Response
from pydantic import ValidationError

from surefoot.journal.codec import as_text
from surefoot.server import outcomes
from surefoot.server.access import Access
from surefoot.server.answers import ONLY_TEXT, Part, PauseId, TextEnd, TextStart, answer_parts, call_id_of, describe
from surefoot.server.gate import StreamingAccess, gated_router
from surefoot.server.problems import STOPPING, invalid
from surefoot.server.shapes import Decision, Failed, Item, Paused, Result, Text, ToolCall, ToolReturn
from surefoot.server.streams import EVENT_STREAM, EventStream
from surefoot.types import Json

router = gated_router("AG-UI")

_REASONS = {"approval": "tool_call", "input": "input_required", "unknown_outcome": "surefoot:unknown_outcome"}
_APPROVAL: Json = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "editedArgs": {"type": "object"}, "reason": {"type": "string"}},
    "required": ["approved"],
}
_RESOLUTION: Json = {"type": "object", "properties": {"value": {}, "rerun": {"type": "boolean"}}}


@router.post("/agents/{name}/ag-ui", response_class=Response, responses=EVENT_STREAM)
async def run_agent(name: str, body: ag.RunAgentInput, access: StreamingAccess) -> Response:
    """Only the last user's message and `resume` are believed. Posting the same again replays the run."""
    access.check_target(name, converses=True)
    resumed = [await _resume(access, entry) for entry in body.resume or ()]
    run_id, after = await _run_for(access, name, body, resumed), 0
    if pauses := [pause.event_id for pause in resumed if pause.run_id == run_id]:
        after = max(pauses)
    writer = _Writer(body, run_id, after)

    async def lines() -> AsyncGenerator[str, None]:
        for event in writer.begin():
            yield event.model_dump_json(by_alias=True)
        async with aclosing(answer_parts(access, run_id, after, writer.open_calls())) as parts:
            async for part in parts:
                for event in writer.events(part):
                    yield event.model_dump_json(by_alias=True)

    cut_off = ag.RunErrorEvent(message=STOPPING.message, code=STOPPING.type)
    return EventStream(lines(), if_cut_off=cut_off.model_dump_json(by_alias=True))


async def _run_for(access: Access, name: str, body: ag.RunAgentInput, resumed: list[PauseId]) -> str:
    """A run is known by its message, since a client that tries again makes up a new `runId`."""
    said = [message for message in body.messages if isinstance(message, ag.UserMessage)]
    if said:
        task = _text_of(said[-1])
        run_id = access.run_id("ag-ui", name, body.thread_id, said[-1].id, task)
        if said[-1] is body.messages[-1] and all(pause.run_id != run_id for pause in resumed):
            return await access.start(name, task, run_id, conversation=body.thread_id)
        if not resumed and await access.find(run_id):
            return run_id
    if resumed:
        return resumed[-1].run_id
    if latest := await access.runs_in(body.thread_id, name):
        return latest[0].id
    raise invalid("The messages must end with the user's.")


def _text_of(message: ag.UserMessage) -> str:
    if isinstance(message.content, str):
        return message.content
    texts = [part.text for part in message.content if isinstance(part, ag.TextPart)]
    if len(texts) < len(message.content):
        raise invalid(ONLY_TEXT)
    return "\n".join(texts)


async def _resume(access: Access, entry: ag.ResumeEntry) -> PauseId:
    pause = PauseId.parse(entry.interrupt_id)
    row = await access.run(pause.run_id)
    item = await access.open_item(row, pause.item_id)
    if entry.status == "resolved":
        await access.decide(row, pause.item_id, _decision(await outcomes.kind_of(row, pause.item_id), entry.payload))
    # The client cannot go on without an entry for each interrupt, so one that is someone else's to decide is left.
    elif item and item.can_decide and item.kind == "approval":
        await access.decide(row, item.id, Decision(verdict="deny"))
    elif item and item.can_decide and item.kind == "input" and item.prompt:
        await access.cancel(row)
    return PauseId(row.id, pause.event_id, pause.item_id)


def _decision(kind: str, payload: object) -> Decision:
    fields = payload if isinstance(payload, dict) else {"approved": payload}
    given: Json
    if kind == "input":
        given = {"verdict": "answer", "value": payload}
    elif kind == "unknown_outcome":
        given = {"verdict": "resolve"} | {name: fields[name] for name in ("value", "rerun") if name in fields}
    elif fields.get("approved") is True:
        given = {"verdict": "approve", "arguments": fields.get("editedArgs")}
    elif fields.get("approved") is False:
        given = {"verdict": "deny", "reason": fields.get("reason")}
    else:
        raise invalid('The payload for an approval must be {"approved": true} or {"approved": false}.')
    if kind == "approval" and (unknown := fields.keys() - _APPROVAL["properties"].keys()):
        raise invalid(f"The payload for an approval takes approved, editedArgs and reason, not {min(unknown)!r:.80}.")
    try:
        return Decision.model_validate(given)
    except ValidationError:
        raise invalid("The payload does not fit the interrupt's responseSchema.") from None


class _Writer:
    """It keeps the client's list of messages, because a snapshot of that is the only way to take text back."""

    def __init__(self, body: ag.RunAgentInput, run_id: str, after: int) -> None:
        self._body, self._run_id = body, run_id
        self._messages = [message for message in body.messages if not self._will_be_sent(message.id, after)]
        self._reply: ag.AssistantMessage | None = None  # The one that text and calls are being added to.

    def _will_be_sent(self, message_id: str, after: int) -> bool:
        """The id of each message that we make starts with the run's id, and ends with its first event's."""
        number = message_id.rpartition(".")[2]
        return message_id.startswith(self._run_id) and number.isdecimal() and len(number) < 19 and int(number) > after

    def open_calls(self) -> set[str]:
        found: set[str] = set()
        for message in self._messages:
            if isinstance(message, ag.AssistantMessage) and message.id.startswith(self._run_id):
                found.update(call.id for call in message.tool_calls or ())
            elif isinstance(message, ag.ToolMessage):
                found.discard(message.tool_call_id)
        return found

    def begin(self) -> Iterator[ag.BaseEvent]:
        body = self._body
        yield ag.RunStartedEvent(
            thread_id=body.thread_id,
            run_id=body.run_id,
            protocol_version=ag.PROTOCOL_VERSION,
            metadata={"surefoot": {"run_id": self._run_id}},
        )
        if len(self._messages) < len(body.messages):  # The client would add the replayed text to what it has.
            yield ag.MessagesSnapshotEvent(messages=self._messages)

    def events(self, part: Part) -> Iterator[ag.BaseEvent]:
        match part:
            case TextStart():
                yield ag.TextMessageStartEvent(message_id=self._new_reply(part.id).id, role="assistant")
            case Text() if self._reply:
                self._reply.content = (self._reply.content or "") + part.text
                yield ag.TextMessageContentEvent(message_id=self._reply.id, delta=part.text)
            case TextEnd() if self._reply:
                yield ag.TextMessageEndEvent(message_id=self._reply.id)
                if part.void:
                    self._messages.remove(self._reply)
                    self._reply = None
                    yield ag.MessagesSnapshotEvent(messages=self._messages)
            case ToolCall():
                yield from self._call(part)
            case ToolReturn():
                content = as_text(part.result) if part.result is not None else "Failed." if part.failed else "Done."
                message = ag.ToolMessage(
                    id=f"{self._run_id}.result.{part.id}", tool_call_id=part.call_id, content=content
                )
                self._messages.append(message)
                self._reply = None
                yield ag.ToolCallResultEvent(message_id=message.id, tool_call_id=part.call_id, content=content)
            case Paused():
                yield self._finished(
                    ag.RunFinishedInterruptOutcome(interrupts=[_interrupt(part, i) for i in part.pending])
                )
            case Result():
                yield self._finished(ag.RunFinishedSuccessOutcome(), part.output)
            case Failed() if part.error.type == "cancelled":
                yield self._finished(ag.RunFinishedCancelledOutcome())
            case Failed():
                yield ag.RunErrorEvent(message=part.error.message, code=part.error.type)

    def _new_reply(self, event_id: int | None) -> ag.AssistantMessage:
        self._reply = ag.AssistantMessage(id=f"{self._run_id}.{event_id}")
        self._messages.append(self._reply)
        return self._reply

    def _call(self, call: ToolCall) -> Iterator[ag.BaseEvent]:
        reply, arguments = self._reply or self._new_reply(call.id), as_text(call.arguments or {})
        made = ag.ToolCall(id=call.call_id, function=ag.FunctionCall(name=call.tool, arguments=arguments))
        reply.tool_calls = [*(reply.tool_calls or ()), made]
        yield ag.ToolCallStartEvent(tool_call_id=call.call_id, tool_call_name=call.tool, parent_message_id=reply.id)
        yield ag.ToolCallArgsEvent(tool_call_id=call.call_id, delta=arguments)
        yield ag.ToolCallEndEvent(tool_call_id=call.call_id)

    def _finished(self, outcome: ag.RunFinishedOutcome, result: object = None) -> ag.RunFinishedEvent:
        body = self._body
        return ag.RunFinishedEvent(thread_id=body.thread_id, run_id=body.run_id, outcome=outcome, result=result)


def _interrupt(paused: Paused, item: Item) -> ag.Interrupt:
    return ag.Interrupt(
        id=str(PauseId.of(paused, item)),
        reason=_REASONS[item.kind],
        message=describe(item),
        tool_call_id=call_id_of(item),
        response_schema={"approval": _APPROVAL, "unknown_outcome": _RESOLUTION}.get(item.kind, item.answer_schema),
        expires_at=item.expires_at.isoformat() if item.expires_at else None,
        metadata={"surefoot": item.model_dump(mode="json", by_alias=True)},
    )
