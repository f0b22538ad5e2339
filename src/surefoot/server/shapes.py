"""The JSON that the server's own routes take and give."""

from datetime import datetime
from typing import Annotated, Literal, TypeVar

from fastapi import Header
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from surefoot.types import Json, PendingKind, StopReason
from surefoot.worker.submission import IfBusy

T = TypeVar("T")
LONGEST_ID = 128

ClientId = Annotated[str, Field(min_length=1, max_length=LONGEST_ID)]
IdempotencyKey = Annotated[str, Header(description="Posting the same one again starts no second run.")]
Omittable = Annotated[T | None, Field(exclude_if=lambda value: value is None)]


class Upload(BaseModel):
    """An image or a PDF that a caller sends."""

    model_config = ConfigDict(extra="forbid")

    url: str = Field(description="A base64 data URL, or an https link for the model's provider to fetch.")
    name: str | None = Field(default=None, description="It is shown in the conversation, and never to the model.")


class FileInfo(BaseModel):
    """A file of a user's message. `GET /runs/{run_id}/files/{number}` gives it, if it `is_kept`."""

    name: str
    media_type: str
    is_kept: bool = True
    link: str | None = None  # Its address, if it was sent as an https link. The server has no copy of such a file.


class NewRun(BaseModel):
    """A request for a run."""

    model_config = ConfigDict(extra="forbid")  # A misspelt `untrusted` must not be dropped in silence.

    task: JsonValue = Field(description="Text for an agent; any JSON for a skill.", examples=["Where is order 1042?"])
    files: list[Upload | str] = Field(default=[], description="The caller's own files. A string is an Upload's url.")
    untrusted: list[Upload | str] | Upload | str | None = Field(
        default=None, description="An outsider's texts and files, such as an email. A string is a text."
    )
    context: JsonValue = Field(default=None, description="What the user's page shows. It counts as the user's data.")
    conversation_id: ClientId | None = None
    run_id: ClientId | None = Field(default=None, description="Posting the same one again starts no second run.")
    replaces: str | None = Field(default=None, description="The run of the turn whose message this is an edit of.")
    if_busy: IfBusy = "queue"


class Accepted(BaseModel):
    """A run has been stored."""

    run_id: str


class NewDecision(BaseModel):
    """A verdict on a pending item."""

    model_config = ConfigDict(extra="forbid")  # A misspelt `arguments` must not approve the call as it stands.

    verdict: Literal["approve", "deny", "answer", "resolve"]
    arguments: dict[str, JsonValue] | None = Field(default=None, description="With approve: in place of the model's.")
    version: str | None = Field(default=None, description="With approve: the item's, as it was shown.")
    reason: str | None = Field(default=None, description="With deny: what the model is told.")
    value: JsonValue = Field(default=None, description="With answer: the answer. With resolve: the result of the call.")
    rerun: bool = Field(
        default=False, strict=True, description="With resolve: the call did not happen, so it is to run."
    )


class Problem(BaseModel):
    """Why a request was refused, or how a run failed."""

    type: str
    message: str
    status: int
    run_id: Omittable[str] = None
    resets_at: Omittable[datetime] = None


class ErrorBody(BaseModel):
    """The body of every error response."""

    error: Problem


class Item(BaseModel):
    """Something that a run waits for."""

    id: str
    run_id: str
    kind: PendingKind
    tool: str
    can_decide: bool = Field(description="Whether this caller may.")
    call_id: Omittable[str] = None
    arguments: Omittable[Json] = None
    reason: Omittable[str] = None
    prompt: Omittable[str] = None
    key: Omittable[str] = None
    answer_schema: Omittable[Json] = Field(default=None, serialization_alias="schema")
    approvals: Omittable[list[str]] = Field(default=None, description="Under a policy: who has approved so far.")
    needs: Omittable[int] = Field(default=None, description="Under a policy: how many people have to, in all.")
    roles: Omittable[list[str]] = Field(default=None, description="Under a policy: those that each must have.")
    editable: Omittable[bool] = None
    version: Omittable[str] = Field(default=None, description="Send it with an approval, to approve only this.")
    hold_id: Omittable[str] = None
    labels: Omittable[dict[str, str]] = Field(default=None, description="Whose run it is. Only in /pending.")
    asked_at: Omittable[datetime] = None
    expires_at: Omittable[datetime] = None


class RunState(BaseModel):
    """How a run stands."""

    run_id: str
    agent: str
    status: str
    output: JsonValue
    pending: list[Item]
    cost: float
    error: Omittable[Problem] = None


class _Event(BaseModel):
    """An event in a run's stream. A client that reconnects sends the last `id` that it got."""

    id: Omittable[int] = None


class ServedText(_Event):
    """A piece of a reply."""

    type: Literal["text"] = "text"
    text: str


class ServedRetry(_Event):
    """The text since the last `model_call` is void."""

    type: Literal["retry"] = "retry"
    reason: Omittable[str] = None


class ServedModelCall(_Event):
    """A reply is complete, so its text stands."""

    type: Literal["model_call"] = "model_call"


class ServedToolCall(_Event):
    """The model has asked for a call."""

    type: Literal["tool_call"] = "tool_call"
    scope: str
    call_id: str
    tool: str
    arguments: Omittable[Json] = None


class ServedToolReturn(_Event):
    """A call has ended."""

    type: Literal["tool_return"] = "tool_return"
    scope: str
    call_id: str
    tool: str
    failed: bool
    result: Omittable[JsonValue] = None


class ServedPause(_Event):
    """The run waits until one of `pending` is settled."""

    type: Literal["paused"] = "paused"
    pending: list[Item]


class ServedResult(_Event):
    """The run is done."""

    type: Literal["result"] = "result"
    output: JsonValue
    cost: float
    stop_reason: Omittable[StopReason] = None

    @property
    def finish_reason(self) -> Literal["stop", "length"]:
        """Why the answer ends, as chat clients name it."""
        return "length" if self.stop_reason == "length" else "stop"


class ServedError(_Event):
    """The run has failed or was cancelled, or cannot be followed just now."""

    type: Literal["error"] = "error"
    error: Problem


ServedEvent = (
    ServedText
    | ServedRetry
    | ServedModelCall
    | ServedToolCall
    | ServedToolReturn
    | ServedPause
    | ServedResult
    | ServedError
)
