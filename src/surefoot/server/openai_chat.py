"""OpenAI's Chat Completions, with an agent's name as the model. The client brings the history, and sees only text."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Literal

from fastapi import Header, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from surefoot.journal import open_journal
from surefoot.journal.codec import as_text
from surefoot.server.access import Access
from surefoot.server.answers import ONLY_TEXT, TextStart, answer_parts, describe, text_of_output
from surefoot.server.gate import CallersAccess, StreamingAccess, gated_router
from surefoot.server.problems import STOPPING, Refusal, invalid
from surefoot.server.shapes import ErrorBody, Failed, Paused, Result, Text
from surefoot.server.streams import EventStream, served_events
from surefoot.types import Json

router = gated_router("OpenAI")


class CompletionPart(BaseModel):
    type: str
    text: str = ""


class CompletionMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[CompletionPart] | None = None

    def text(self) -> str:
        if not isinstance(self.content, list):
            return self.content or ""
        if self.role == "user" and any(part.type != "text" for part in self.content):
            raise invalid(ONLY_TEXT)
        return "\n".join(part.text for part in self.content)


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class CompletionRequest(BaseModel):
    """Tools and settings are the agent's own, so a client's are ignored."""

    model: str
    messages: list[CompletionMessage] = Field(min_length=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None


class ListedModel(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "surefoot"


class ModelList(BaseModel):
    data: list[ListedModel]
    object: Literal["list"] = "list"


@router.get("/v1/models")
async def list_models(access: CallersAccess) -> ModelList:
    return ModelList(data=[ListedModel(id=name) for name in access.agents()])


@router.post("/v1/chat/completions", responses={200: {"content": {"text/event-stream": {}}}})
async def complete_chat(
    body: CompletionRequest,
    access: StreamingAccess,
    idempotency_key: Annotated[str, Header(description="The same one again starts no second run.")] = "",
) -> Response:
    """The completion's id is the run's."""
    access.check_target(body.model, converses=True)
    *earlier, last = body.messages
    if last.role != "user":
        raise invalid("The last message must be the user's.")
    run_id = access.run_id("run", idempotency_key) if idempotency_key else None
    run_id = await access.start(body.model, last.text(), run_id, history=_history(earlier) or None)
    head: Json = {"id": run_id, "created": int(time.time()), "model": body.model}
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        chunks = _chunks(access, head | {"object": "chat.completion.chunk"}, with_usage)
        return EventStream(chunks, if_cut_off=ErrorBody(error=STOPPING).model_dump_json())
    message = {"role": "assistant", "content": await _whole_answer(access, run_id), "refusal": None}
    choice = {"index": 0, "message": message, "finish_reason": "stop", "logprobs": None}
    return JSONResponse(head | {"object": "chat.completion", "choices": [choice], "usage": await _usage(run_id)})


def _history(messages: list[CompletionMessage]) -> list[Json]:
    """A client speaks only as the user: it cannot give the agent instructions, or say what a tool returned."""
    spoken = [(message.role, message.text()) for message in messages if message.role not in ("tool", "function")]
    return [{"role": role if role == "assistant" else "user", "content": text} for role, text in spoken if text.strip()]


async def _whole_answer(access: Access, run_id: str) -> str:
    async with aclosing(served_events(access, run_id, 0)) as served:
        async for event in served:
            match event:
                case Result():
                    return text_of_output(event)
                case Paused():
                    return _pause_sentence(run_id, event)
                case Failed():
                    raise Refusal(event.error.model_copy(update={"run_id": run_id}))
    raise AssertionError("A stream from the start ends with one of those.")


async def _chunks(access: Access, head: Json, with_usage: bool) -> AsyncGenerator[str, None]:
    def chunk(delta: Json, finish: str | None = None) -> str:
        return as_text(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    yield chunk({"role": "assistant", "content": ""})
    gap, next_gap = "", ""
    is_typed = access.is_typed(head["model"])
    async with aclosing(answer_parts(access, head["id"])) as parts:
        async for part in parts:
            match part:
                case TextStart() | Text() if is_typed:
                    pass  # The client parses all that it gets, so it must get no remark or rejected draft.
                case Result() if is_typed:
                    yield chunk({"content": text_of_output(part)})
                case TextStart():  # Text cannot be taken back here, so each reply is a paragraph, void or not.
                    gap, next_gap = next_gap, "\n\n"
                case Text():
                    yield chunk({"content": gap + part.text})
                    gap = ""
                case Paused():
                    yield chunk({"content": next_gap + _pause_sentence(head["id"], part)})
                case Failed():
                    yield ErrorBody(error=part.error).model_dump_json()
                    return
    yield chunk({}, "stop")
    if with_usage:
        yield as_text(head | {"choices": [], "usage": await _usage(head["id"])})
    yield "[DONE]"


def _pause_sentence(run_id: str, paused: Paused) -> str:
    return " ".join([f"This request is paused (run {run_id}).", *map(describe, paused.pending)])


async def _usage(run_id: str) -> Json:
    spend = (await (await open_journal()).load(run_id)).log.spend()
    sent, written = spend.input_tokens, spend.output_tokens
    return {"prompt_tokens": sent, "completion_tokens": written, "total_tokens": sent + written}
