"""What the AI SDK is sent: the chunks of an answer, and the UI messages of a stored turn."""

from collections.abc import Collection, Iterator

from surefoot.journal.codec import as_text
from surefoot.server.conversations.files import file_path
from surefoot.server.conversations.shapes import CallPart, TextPart, Turn
from surefoot.server.protocols.answers import AnswerPart, PauseId, TextEnd, TextStart, call_id_of
from surefoot.server.shapes import ServedError, ServedPause, ServedResult, ServedText, ServedToolCall, ServedToolReturn
from surefoot.types import Json

_FAILED = "The call failed."


def messages_of(turn: Turn, root_path: str) -> list[Json]:
    """A stored turn as the user's message and the assistant's. The second says in its metadata how the turn ended."""
    sent: list[Json] = []
    for number, file in enumerate(turn.files):
        if file.is_kept:
            url = file_path(root_path, turn.run_id, number)
            sent.append({"type": "file", "url": url, "mediaType": file.media_type, "filename": file.name})
    sent.append({"type": "text", "text": turn.text})
    answer: list[Json] = []
    for part in turn.parts:
        if isinstance(part, TextPart):
            answer.append({"type": "text", "text": part.text, "state": "done"})
        elif not part.scope or part.cards:  # A sub-agent's call shows only if it was asked about.
            answer.append(_tool_part(part))
    ending = turn.model_dump(mode="json", include={"status", "stop_reason", "error"})
    return [
        {"id": turn.message_id, "role": "user", "parts": sent},
        {
            "id": turn.run_id,
            "role": "assistant",
            "parts": [{"type": "step-start"}, *answer],
            "metadata": {"surefoot": ending},
        },
    ]


def _tool_part(call: CallPart) -> Json:
    part: Json = {"type": f"tool-{call.tool}", "toolCallId": call.call_id, "input": call.arguments or {}}
    part["providerExecuted"] = True
    match call.state:
        case "done":
            return part | {"state": "output-available", "output": call.result}
        case "declined" | "withdrawn":
            return part | {"state": "output-denied", "approval": {"id": call.cards[-1].id, "approved": False}}
        case "failed":
            return part | {"state": "output-error", "errorText": as_text(call.result or _FAILED)}
        case "stopped":
            return part | {"state": "output-error", "errorText": "The call was stopped."}
    return part | {"state": "input-available"}


class ChunkWriter:
    """Turns the parts of a run's answer into the chunks of a UI message stream."""

    def __init__(self, version: int, denied_calls: Collection[str] = (), *, is_in_step: bool = False) -> None:
        """`is_in_step` says that the client has the start of the message, up to a pause."""
        self._can_take_back = version >= 7
        self._denied_calls = denied_calls
        self._is_in_step = is_in_step
        self._is_step_over = not is_in_step  # What the model says after a result is a new step.
        self._is_step_empty = not is_in_step
        self._text_id = ""

    def chunks(self, part: AnswerPart) -> Iterator[Json]:
        """The chunks for the next part."""
        if self._needs_new_step(part):
            yield from self._end_step()
            self._is_in_step = True
            self._is_step_over = False
            yield {"type": "start-step"}
        self._is_step_empty = False
        match part:
            case TextStart():
                self._text_id = str(part.id)
                yield {"type": "text-start", "id": self._text_id}
            case ServedText():
                yield {"type": "text-delta", "id": self._text_id, "delta": part.text}
            case TextEnd():
                yield self._end_text(part)
            case ServedToolCall():
                call = {"toolCallId": part.call_id, "toolName": part.tool, "input": part.arguments or {}}
                yield {"type": "tool-input-available", **call, "providerExecuted": True}
            case ServedToolReturn():
                self._is_step_over = True
                yield self._output(part) | {"toolCallId": part.call_id}
            case ServedPause():
                yield from self._pause(part)
            case ServedResult():
                yield from self._end_step()
                yield {"type": "finish", "finishReason": part.finish_reason}
            case ServedError() if part.error.type == "cancelled":
                yield {"type": "abort", "reason": part.error.message}
            case ServedError():
                yield {"type": "error", "errorText": part.error.message}

    def _needs_new_step(self, part: AnswerPart) -> bool:
        if isinstance(part, TextStart):  # Only a whole step can be taken back, so a reply begins one.
            return self._is_step_over or not self._is_step_empty
        if isinstance(part, ServedToolCall):
            # The client sends an approval only when no other call of its step is open, as a sub-agent's caller is.
            return self._is_step_over or bool(part.scope)
        return False

    def _end_step(self) -> Iterator[Json]:
        if self._is_in_step:
            yield {"type": "finish-step"}

    def _end_text(self, end: TextEnd) -> Json:
        if not end.void:
            return {"type": "text-end", "id": self._text_id}
        if self._can_take_back:
            self._is_step_empty = True
            return {"type": "reset-step"}
        return {"type": "text-end", "id": self._text_id, "providerMetadata": {"surefoot": {"void": True}}}

    def _output(self, returned: ServedToolReturn) -> Json:
        if returned.call_id in self._denied_calls:
            return {"type": "tool-output-denied"}
        if returned.failed:
            return {"type": "tool-output-error", "errorText": as_text(returned.result or _FAILED)}
        return {"type": "tool-output-available", "output": returned.result}

    def _pause(self, paused: ServedPause) -> Iterator[Json]:
        for item in paused.pending:
            data = item.model_dump(mode="json", by_alias=True)
            if item.kind == "approval":
                asked = {"approvalId": str(PauseId.of(paused, item)), "toolCallId": call_id_of(item)}
                yield {"type": "tool-approval-request", **asked, "approvalDescriptor": data}
            else:
                yield {"type": "data-pending", "id": item.id, "data": data}
        yield from self._end_step()
        yield {"type": "finish", "finishReason": "tool-calls"}
