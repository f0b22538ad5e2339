"""OpenAI's Chat Completions, with an agent's name as the model. The client brings the history, and sees only text."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Literal

from fastapi import Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from surefoot.guardrails.outsiders import outsider_in
from surefoot.journal import open_journal
from surefoot.journal.codec import as_text
from surefoot.server import starting
from surefoot.server.access import Access
from surefoot.server.gate import CallersAccess, StreamingAccess, ThreadRoute, gated_router
from surefoot.server.messages import ONLY_IMAGES_AND_PDFS, UserMessage, content_part
from surefoot.server.problems import STOPPING, Refusal, invalid
from surefoot.server.protocols.answers import TextStart, answer_parts, describe, text_of_output
from surefoot.server.protocols.brought_history import recall
from surefoot.server.protocols.paused_turns import pause_opening, with_what_followed
from surefoot.server.retries import Attendance, Attended
from surefoot.server.shapes import (
    ErrorBody,
    IdempotencyKey,
    Problem,
    ServedError,
    ServedPause,
    ServedResult,
    ServedText,
    Upload,
)
from surefoot.server.starting import RunRequest
from surefoot.server.streams import EventStream, served_events
from surefoot.types import Json

router = gated_router("OpenAI", ThreadRoute)


class ImageUrl(BaseModel):
    """An image in a message."""

    url: str


class CompletionFile(BaseModel):
    """A document in a message."""

    file_data: str | None = None
    filename: str | None = None


class CompletionPart(BaseModel):
    """A part of a message's content."""

    type: str
    text: str = ""
    image_url: ImageUrl | None = None
    file: CompletionFile | None = None

    def upload(self) -> Upload:
        """The file of a part that is no text. Raises a 422 if it is of another kind."""
        if self.image_url:
            return Upload(url=self.image_url.url)
        if not (self.file and self.file.file_data):
            raise invalid(f"{ONLY_IMAGES_AND_PDFS} Send each as an image_url part, or as a file part with file_data.")
        data = self.file.file_data
        return Upload(url=data if ":" in data[:8] else f"data:;base64,{data}", name=self.file.filename)


class CompletionMessage(BaseModel):
    """A message as an OpenAI client sends it."""

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[CompletionPart] | None = None

    def said(self) -> UserMessage:
        """Its text and, if it is the user's, its files."""
        if not isinstance(self.content, list):
            return UserMessage(self.content or "")
        text = "\n".join(part.text for part in self.content if part.type == "text")
        files = [part.upload() for part in self.content if part.type != "text" and self.role == "user"]
        return UserMessage(text, files)


class StreamOptions(BaseModel):
    """What a client wants of a stream besides the text."""

    include_usage: bool | None = None


class CompletionRequest(BaseModel):
    """A request for a completion. Tools and settings are the agent's own, so a client's are ignored."""

    model: str
    messages: list[CompletionMessage] = Field(min_length=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    user: str | None = Field(default=None, description="Requests that differ in this are never taken for retries.")


class ListedModel(BaseModel):
    """An agent, described as a model."""

    id: str
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "surefoot"


class ModelList(BaseModel):
    """The agents that are served."""

    data: list[ListedModel]
    object: Literal["list"] = "list"


@router.get("/v1/models")
async def list_models(access: CallersAccess) -> ModelList:
    """The agents."""
    return ModelList(data=[ListedModel(id=name) for name in access.agents()])


@router.post("/v1/chat/completions", responses={200: {"content": {"text/event-stream": {}}}})
async def complete_chat(
    body: CompletionRequest, access: StreamingAccess, attendance: Attended, idempotency_key: IdempotencyKey = ""
) -> Response:
    """Run an agent on the last message. The completion's id is the run's."""
    access.check_target(body.model, converses=True)
    *earlier, last = body.messages
    if last.role != "user":
        raise invalid("The last message must be the user's.")
    message = last.said()
    asked = RunRequest(body.model, access.run_id("run", idempotency_key) if idempotency_key else "", message)
    starting.check(access, asked)
    recalled = await recall(access, _history(earlier), message.text)
    recalled = await with_what_followed(access, recalled)
    asked.history = recalled.history or None
    asked.known_values = recalled.known_values
    run_id = await attendance.start(asked, body.model_dump(include={"model", "messages", "user"}))
    completion = _Completion(access, attendance, run_id, body.model)
    if not body.stream:
        return await completion.whole()
    with_usage = bool(body.stream_options and body.stream_options.include_usage)
    return EventStream(completion.chunks(with_usage), if_cut_off=ErrorBody(error=STOPPING).model_dump_json())


def _history(messages: list[CompletionMessage]) -> list[Json]:
    """The client's earlier messages as a history. Its system messages become the user's, and tools' are dropped."""
    history: list[Json] = []
    for message in messages:
        if message.role in ("tool", "function"):
            continue
        said = message.said()
        role = "assistant" if message.role == "assistant" else "user"
        if said.files:
            text_parts = [{"type": "text", "text": said.text}] if said.text else []
            history.append({"role": role, "content": [*text_parts, *map(content_part, said.files)]})
        elif said.text.strip():
            history.append({"role": role, "content": said.text})
    return history


class _Completion:
    """The response to one request, whole or in chunks."""

    def __init__(self, access: Access, attendance: Attendance, run_id: str, model: str) -> None:
        self._access = access
        self._attendance = attendance
        self._run_id = run_id
        self._model = model
        self._head: Json = {"id": run_id, "created": int(time.time()), "model": model}

    async def whole(self) -> Response:
        """Wait until the run has ended or paused, or the client has gone."""
        ending = asyncio.create_task(self._ending())
        leaving = asyncio.create_task(self._attendance.until_client_leaves())
        try:
            await asyncio.wait([ending, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not ending.done():
                return Response(status_code=499)  # Nobody reads this.
        finally:
            ending.cancel()
            leaving.cancel()
        event = ending.result()
        if isinstance(event, ServedError):
            raise Refusal(await self._failure(event))
        text = text_of_output(event) if isinstance(event, ServedResult) else self._pause_sentence(event)
        usage = await self._note_answer(text)
        message = {"role": "assistant", "content": text, "refusal": None}
        finish_reason = event.finish_reason if isinstance(event, ServedResult) else "stop"
        choice = {"index": 0, "message": message, "finish_reason": finish_reason, "logprobs": None}
        return JSONResponse(self._head | {"object": "chat.completion", "choices": [choice], "usage": usage})

    async def chunks(self, with_usage: bool) -> AsyncGenerator[str, None]:
        """The lines of the stream."""
        yield self._delta({"role": "assistant", "content": ""})
        # A client parses all that it gets of a typed answer, so it must get no remark or rejected draft.
        is_typed = self._access.is_typed(self._model)
        sent: list[str] = []
        gap = ""  # Text cannot be taken back here, so each reply is a paragraph, void or not.
        finish_reason = "stop"
        async with aclosing(answer_parts(self._access, self._run_id)) as parts:
            async for part in parts:
                text = ""
                match part:
                    case TextStart() if sent:
                        gap = "\n\n"
                    case ServedText() if not is_typed:
                        text = gap + part.text
                        gap = ""
                    case ServedResult():
                        text = text_of_output(part) if is_typed else ""
                        finish_reason = part.finish_reason
                    case ServedPause():
                        text = ("\n\n" if sent else "") + self._pause_sentence(part)
                    case ServedError():
                        yield ErrorBody(error=await self._failure(part)).model_dump_json()
                        return
                if text:
                    sent.append(text)
                    yield self._delta({"content": text})
        usage = await self._note_answer("".join(sent))
        yield self._delta({}, finish_reason)
        if with_usage:
            yield self._chunk(choices=[], usage=usage)
        yield "[DONE]"

    async def _ending(self) -> ServedResult | ServedPause | ServedError:
        async with aclosing(served_events(self._access, self._run_id, 0)) as served:
            async for event in served:
                if isinstance(event, ServedResult | ServedPause | ServedError):
                    return event
        raise AssertionError("A stream from the start ends with one of those.")

    async def _failure(self, event: ServedError) -> Problem:
        """The error to send. A cancellation counts as an answer. After any other, a repeat tries the same run again."""
        if event.error.type == "cancelled":
            await self._attendance.note_answer()
        return event.error.model_copy(update={"run_id": self._run_id})

    async def _note_answer(self, text: str) -> Json:
        """Store what a later turn that quotes this answer has to know. Returns the run's usage."""
        journal = await open_journal()
        log = (await journal.load(self._run_id)).log
        await self._attendance.note_answer(text, outsider_in(log.contents.values()))
        spend = log.spend()
        return {
            "prompt_tokens": spend.input_tokens,
            "completion_tokens": spend.output_tokens,
            "total_tokens": spend.total_tokens,
        }

    def _pause_sentence(self, paused: ServedPause) -> str:
        return " ".join([pause_opening(self._run_id), *map(describe, paused.pending)])

    def _delta(self, delta: Json, finish_reason: str | None = None) -> str:
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _chunk(self, **fields: object) -> str:
        return as_text(self._head | {"object": "chat.completion.chunk"} | fields)
