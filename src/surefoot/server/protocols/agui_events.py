"""What an AG-UI client is sent: the events of an answer, and the messages of a stored turn.

The id of each message that is made here starts with its run's id, and ends with the id of its first event.
"""

from collections.abc import Iterator, Sequence

from ag_ui import core as ag

from surefoot.journal.codec import as_text
from surefoot.server.conversations.files import file_path
from surefoot.server.conversations.shapes import TextPart, Turn
from surefoot.server.protocols.answers import AnswerPart, PauseId, TextEnd, TextStart, call_id_of, describe, is_event_id
from surefoot.server.shapes import (
    Item,
    ServedError,
    ServedPause,
    ServedResult,
    ServedText,
    ServedToolCall,
    ServedToolReturn,
)
from surefoot.types import Json

APPROVAL_SCHEMA: Json = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "editedArgs": {"type": "object"}, "reason": {"type": "string"}},
    "required": ["approved"],
}
_RESOLUTION_SCHEMA: Json = {"type": "object", "properties": {"value": {}, "rerun": {"type": "boolean"}}}
_SCHEMAS = {"approval": APPROVAL_SCHEMA, "unknown_outcome": _RESOLUTION_SCHEMA}
_REASONS = {"approval": "tool_call", "input": "input_required"}


def messages_of(turn: Turn, root_path: str) -> list[ag.Message]:
    """A stored turn, as the messages that a client would have who had followed it."""
    messages: list[ag.Message] = [_user_message(turn, root_path)]
    reply = None
    for part in turn.parts:
        if isinstance(part, TextPart):
            reply = ag.AssistantMessage(id=f"{turn.run_id}.{part.id}", content=part.text)
            messages.append(reply)
        elif not part.scope or part.cards:  # A sub-agent's call shows only if it was asked about.
            if reply is None:
                reply = ag.AssistantMessage(id=f"{turn.run_id}.{part.id}")
                messages.append(reply)
            _add_call(reply, part.call_id, part.tool, part.arguments)
            if part.state not in ("running", "waiting", "in_doubt"):
                message_id = f"{turn.run_id}.result.{part.result_id or part.id}"
                messages.append(_tool_message(message_id, part.call_id, part.result, failed=part.state != "done"))
                reply = None
    return messages


def _user_message(turn: Turn, root_path: str) -> ag.UserMessage:
    parts: list[ag.ContentPart] = [ag.TextPart(text=turn.text)]
    for number, file in enumerate(turn.files):
        if file.is_kept:
            source = ag.UrlSource(value=file_path(root_path, turn.run_id, number), mime_type=file.media_type)
            kind = ag.ImagePart if file.media_type.startswith("image/") else ag.DocumentPart
            parts.append(kind(source=source, metadata={"filename": file.name}))
    ending = turn.model_dump(mode="json", include={"run_id", "status", "error"})
    content = parts if len(parts) > 1 else turn.text
    return ag.UserMessage(id=turn.message_id, content=content, metadata={"surefoot": ending})


def _add_call(reply: ag.AssistantMessage, call_id: str, tool: str, arguments: Json | None) -> ag.ToolCall:
    call = ag.ToolCall(id=call_id, function=ag.FunctionCall(name=tool, arguments=as_text(arguments or {})))
    reply.tool_calls = [*(reply.tool_calls or ()), call]
    return call


def _tool_message(message_id: str, call_id: str, result: object, *, failed: bool) -> ag.ToolMessage:
    if result is None:  # The caller may not see it.
        result = "Failed." if failed else "Done."
    return ag.ToolMessage(id=message_id, tool_call_id=call_id, content=as_text(result))


class EventWriter:
    """Turns the parts of a run's answer into AG-UI's events.

    It keeps the client's list of messages, because a snapshot of that list is the only way to take text back.
    """

    def __init__(self, body: ag.RunAgentInput, messages: Sequence[ag.Message], run_id: str | None, after: int) -> None:
        """The client is to have `messages`, and then the events of the run that follow `after`."""
        self._body = body
        self._run_id = run_id
        self._messages = [message for message in messages if not self._will_be_sent(message, after)]
        self._reply: ag.AssistantMessage | None = None  # The one that text and calls are being added to.

    def _is_of_run(self, message: ag.Message) -> bool:
        return bool(self._run_id and message.id.startswith(self._run_id))

    def _will_be_sent(self, message: ag.Message, after: int) -> bool:
        number = message.id.rpartition(".")[2]
        return self._is_of_run(message) and is_event_id(number) and int(number) > after

    def open_calls(self) -> set[str]:
        """The ids of the run's calls that the client has without a result."""
        found: set[str] = set()
        for message in self._messages:
            if isinstance(message, ag.AssistantMessage) and self._is_of_run(message):
                found.update(call.id for call in message.tool_calls or ())
            elif isinstance(message, ag.ToolMessage):
                found.discard(message.tool_call_id)
        return found

    def begin(self) -> Iterator[ag.BaseEvent]:
        """The first events. If there is no run to follow, they are all."""
        yield ag.RunStartedEvent(
            thread_id=self._body.thread_id,
            run_id=self._body.run_id,
            protocol_version=ag.PROTOCOL_VERSION,
            metadata={"surefoot": {"run_id": self._run_id}},
        )
        if self._messages != self._body.messages:  # Or the client would add replayed text to what it has.
            yield ag.MessagesSnapshotEvent(messages=self._messages)
        if self._run_id is None:
            yield self._finished(ag.RunFinishedSuccessOutcome())

    def events(self, part: AnswerPart) -> Iterator[ag.BaseEvent]:
        """The events for the next part."""
        match part:
            case TextStart():
                yield ag.TextMessageStartEvent(message_id=self._new_reply(part.id).id, role="assistant")
            case ServedText() if self._reply:
                self._reply.content = (self._reply.content or "") + part.text
                yield ag.TextMessageContentEvent(message_id=self._reply.id, delta=part.text)
            case TextEnd() if self._reply:
                yield ag.TextMessageEndEvent(message_id=self._reply.id)
                if part.void:
                    self._messages.remove(self._reply)
                    self._reply = None
                    yield ag.MessagesSnapshotEvent(messages=self._messages)
            case ServedToolCall():
                yield from self._call(part)
            case ServedToolReturn():
                yield self._result(part)
            case ServedPause():
                interrupts = [_interrupt(part, item) for item in part.pending]
                yield self._finished(ag.RunFinishedInterruptOutcome(interrupts=interrupts))
            case ServedResult():
                finished = self._finished(ag.RunFinishedSuccessOutcome(), part.output)
                finished.metadata = {"surefoot": {"stop_reason": part.stop_reason}}
                yield finished
            case ServedError() if part.error.type == "cancelled":
                yield self._finished(ag.RunFinishedCancelledOutcome())
            case ServedError():
                yield ag.RunErrorEvent(message=part.error.message, code=part.error.type)

    def _new_reply(self, event_id: int | None) -> ag.AssistantMessage:
        self._reply = ag.AssistantMessage(id=f"{self._run_id}.{event_id}")
        self._messages.append(self._reply)
        return self._reply

    def _call(self, part: ServedToolCall) -> Iterator[ag.BaseEvent]:
        reply = self._reply or self._new_reply(part.id)
        call = _add_call(reply, part.call_id, part.tool, part.arguments)
        yield ag.ToolCallStartEvent(tool_call_id=call.id, tool_call_name=part.tool, parent_message_id=reply.id)
        yield ag.ToolCallArgsEvent(tool_call_id=call.id, delta=call.function.arguments)
        yield ag.ToolCallEndEvent(tool_call_id=call.id)

    def _result(self, part: ServedToolReturn) -> ag.BaseEvent:
        message = _tool_message(f"{self._run_id}.result.{part.id}", part.call_id, part.result, failed=part.failed)
        self._messages.append(message)
        self._reply = None
        return ag.ToolCallResultEvent(message_id=message.id, tool_call_id=part.call_id, content=message.content)

    def _finished(self, outcome: ag.RunFinishedOutcome, result: object = None) -> ag.RunFinishedEvent:
        body = self._body
        return ag.RunFinishedEvent(thread_id=body.thread_id, run_id=body.run_id, outcome=outcome, result=result)


def _interrupt(paused: ServedPause, item: Item) -> ag.Interrupt:
    return ag.Interrupt(
        id=str(PauseId.of(paused, item)),
        reason=_REASONS.get(item.kind, f"surefoot:{item.kind}"),
        message=describe(item),
        tool_call_id=call_id_of(item),
        response_schema=_SCHEMAS.get(item.kind, item.answer_schema),
        expires_at=item.expires_at.isoformat() if item.expires_at else None,
        metadata={"surefoot": item.model_dump(mode="json", by_alias=True)},
    )
