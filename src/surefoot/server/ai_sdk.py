"""The AI SDK's UI message stream, which `useChat` reads. One run is one assistant's message, with the run's id."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Literal

from fastapi import Response
from pydantic import BaseModel, Field, StrictBool

from surefoot.journal.codec import as_text
from surefoot.server.access import UNDER_WAY, Access
from surefoot.server.answers import ONLY_TEXT, Part, PauseId, TextEnd, TextStart, answer_parts, call_id_of
from surefoot.server.gate import StreamingAccess, gated_router
from surefoot.server.problems import STOPPING, invalid
from surefoot.server.shapes import ClientId, Decision, Failed, Paused, Result, Text, ToolCall, ToolReturn
from surefoot.server.streams import EVENT_STREAM, EventStream
from surefoot.types import Json

router = gated_router("AI SDK")
_WITHOUT_RESULT = ("input-available", "approval-requested", "approval-responded")


class UIApproval(BaseModel):
    id: str
    approved: StrictBool | None = None
    reason: str | None = None


class UIPart(BaseModel):
    type: str
    text: str = ""
    state: str | None = None
    tool_call_id: str = Field(default="", alias="toolCallId")
    approval: UIApproval | None = None


class UIMessage(BaseModel):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[UIPart]


class UIChatRequest(BaseModel):
    id: ClientId
    messages: list[UIMessage] = Field(min_length=1)
    message_id: str | None = Field(default=None, alias="messageId")


@router.post("/agents/{name}/ai-sdk", response_class=Response, responses=EVENT_STREAM)
async def send_messages(name: str, body: UIChatRequest, access: StreamingAccess) -> Response:
    """Only the last message is believed: a user's text, or the decisions on an assistant's tool parts."""
    access.check_target(name, converses=True)
    message = next((each for each in body.messages if each.id == body.message_id), body.messages[-1])
    if message.role == "assistant":
        return await _go_on(access, message)
    if message.role != "user" or any(part.type == "file" for part in message.parts):
        raise invalid(ONLY_TEXT)
    task = "\n".join(part.text for part in message.parts if part.type == "text")
    run_id = access.run_id("ai-sdk", name, body.id, message.id, task)
    return _stream(access, await access.start(name, task, run_id, conversation=body.id))


@router.get("/agents/{name}/ai-sdk/{chat}/stream", response_class=Response, responses={**EVENT_STREAM, 204: {}})
async def resume_stream(name: str, chat: str, access: StreamingAccess) -> Response:
    """The message that is under way or paused, from its start. 204 if there is none."""
    access.check_target(name, converses=True)
    rows = await access.runs_in(chat, name)
    found = [row for row in rows if row.status in UNDER_WAY] or [row for row in rows[:1] if row.status == "paused"]
    return _stream(access, found[0].id) if found else Response(status_code=204)


async def _go_on(access: Access, message: UIMessage) -> Response:
    run_id, after, denied = None, 0, set()
    for part in message.parts:
        if part.state != "approval-responded" or not (approval := part.approval) or approval.approved is None:
            continue
        pause = PauseId.parse(approval.id)
        row = await access.run(pause.run_id)
        decision = (
            Decision(verdict="approve") if approval.approved else Decision(verdict="deny", reason=approval.reason)
        )
        await access.decide(row, pause.item_id, decision)
        run_id, after = row.id, max(after, pause.event_id)
        if not approval.approved:
            denied.add(part.tool_call_id)
    if run_id is None:
        raise invalid("The last message must be the user's, or hold a response to an approval.")
    open_calls = {part.tool_call_id for part in message.parts if part.state in _WITHOUT_RESULT}
    return _stream(access, run_id, after, open_calls, denied)


def _stream(
    access: Access, run_id: str, after: int = 0, open_calls: set[str] | None = None, denied: set[str] | None = None
) -> Response:
    writer = _Writer(denied or set(), in_step=bool(after))

    async def lines() -> AsyncGenerator[str, None]:
        yield as_text({"type": "start", "messageId": run_id})
        async with aclosing(answer_parts(access, run_id, after, open_calls or ())) as parts:
            async for part in parts:
                for chunk in writer.chunks(part):
                    yield as_text(chunk)
        yield "[DONE]"

    cut_off = as_text({"type": "error", "errorText": STOPPING.message})
    return EventStream(lines(), if_cut_off=cut_off, headers={"x-vercel-ai-ui-message-stream": "v1"})


class _Writer:
    def __init__(self, denied: set[str], *, in_step: bool) -> None:
        self._denied, self._in_step = denied, in_step
        self._step_is_over = not in_step  # What the model says after a result is a new step.
        self._text_id = ""

    def chunks(self, part: Part) -> Iterator[Json]:
        # The client sends approvals only when no other call of their step is open, as a sub-agent's caller would be.
        is_asked_for_sub_agent = isinstance(part, ToolCall) and bool(part.scope)
        if isinstance(part, TextStart | ToolCall) and (self._step_is_over or is_asked_for_sub_agent):
            yield from self._end_step()
            self._in_step, self._step_is_over = True, False
            yield {"type": "start-step"}
        match part:
            case TextStart():
                self._text_id = str(part.id)
                yield {"type": "text-start", "id": self._text_id}
            case Text():
                yield {"type": "text-delta", "id": self._text_id, "delta": part.text}
            case TextEnd():  # The protocol cannot take text back, so it is marked for the page to hide.
                mark = {"providerMetadata": {"surefoot": {"void": True}}} if part.void else {}
                yield {"type": "text-end", "id": self._text_id, **mark}
            case ToolCall():
                call = {"toolCallId": part.call_id, "toolName": part.tool, "input": part.arguments or {}}
                yield {"type": "tool-input-available", **call, "providerExecuted": True}
            case ToolReturn():
                self._step_is_over = True
                yield self._output(part) | {"toolCallId": part.call_id}
            case Paused():
                yield from self._pause(part)
            case Result():
                yield from self._end_step()
                yield {"type": "finish", "finishReason": "stop"}
            case Failed() if part.error.type == "cancelled":
                yield {"type": "abort", "reason": part.error.message}
            case Failed():
                yield {"type": "error", "errorText": part.error.message}

    def _end_step(self) -> Iterator[Json]:
        if self._in_step:
            yield {"type": "finish-step"}

    def _output(self, returned: ToolReturn) -> Json:
        if returned.call_id in self._denied:
            return {"type": "tool-output-denied"}
        if returned.failed:
            return {"type": "tool-output-error", "errorText": as_text(returned.result or "The call failed.")}
        return {"type": "tool-output-available", "output": returned.result}

    def _pause(self, paused: Paused) -> Iterator[Json]:
        for item in paused.pending:
            data = item.model_dump(mode="json", by_alias=True)
            if item.kind == "approval":
                asked = {"approvalId": str(PauseId.of(paused, item)), "toolCallId": call_id_of(item)}
                yield {"type": "tool-approval-request", **asked, "approvalDescriptor": data}
            else:
                yield {"type": "data-pending", "id": item.id, "data": data}
        yield from self._end_step()
        yield {"type": "finish", "finishReason": "tool-calls"}
