"""The JSON that the server's own routes take and give."""

from datetime import datetime
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from surefoot.types import Json
from surefoot.worker.submission import IfBusy

T = TypeVar("T")
LONGEST_ID = 128

# It has to fit in a path, where even an escaped slash ends it.
ClientId = Annotated[str, Field(min_length=1, max_length=LONGEST_ID, pattern=r"^[^/]*$")]
Omittable = Annotated[T | None, Field(exclude_if=lambda value: value is None)]


class NewRun(BaseModel):
    """Any other field, such as labels or a history, is ignored."""

    task: JsonValue = Field(description="Text for an agent; any JSON for a skill.", examples=["Where is order 1042?"])
    conversation_id: ClientId | None = None
    run_id: ClientId | None = Field(default=None, description="Posting the same one again starts no second run.")
    if_busy: IfBusy = "queue"


class Accepted(BaseModel):
    run_id: str


class Decision(BaseModel):
    model_config = ConfigDict(extra="forbid")  # A misspelt `arguments` must not approve the call as it stands.

    verdict: Literal["approve", "deny", "answer", "resolve"]
    arguments: dict[str, JsonValue] | None = Field(default=None, description="With approve: in place of the model's.")
    reason: str | None = Field(default=None, description="With deny: what the model is told.")
    value: JsonValue = Field(default=None, description="With answer: the answer. With resolve: the result of the call.")
    rerun: bool = Field(
        default=False, strict=True, description="With resolve: the call did not happen, so it is to run."
    )


class Problem(BaseModel):
    type: str
    message: str
    status: int
    run_id: Omittable[str] = None
    resets_at: Omittable[datetime] = None


class ErrorBody(BaseModel):
    error: Problem


class Item(BaseModel):
    """Something that a run waits for."""

    id: str
    run_id: str
    kind: Literal["approval", "unknown_outcome", "input", "held"]
    tool: str
    can_decide: bool = Field(description="Whether this caller may.")
    call_id: Omittable[str] = None
    arguments: Omittable[Json] = None
    reason: Omittable[str] = None
    prompt: Omittable[str] = None
    key: Omittable[str] = None
    answer_schema: Omittable[Json] = Field(default=None, serialization_alias="schema")
    labels: Omittable[dict[str, str]] = Field(default=None, description="Whose run it is. Only in /pending.")
    asked_at: Omittable[datetime] = None
    expires_at: Omittable[datetime] = None


class RunState(BaseModel):
    run_id: str
    agent: str
    status: str
    output: JsonValue
    pending: list[Item]
    cost: float
    error: Omittable[Problem] = None


class OpenRun(BaseModel):
    run_id: str
    status: str
    task: str


class ChatMessage(BaseModel):
    role: Literal["user", "assistant"]
    content: str
    run_id: str


class _Event(BaseModel):
    id: Omittable[int] = None


class Text(_Event):
    type: Literal["text"] = "text"
    text: str


class Retry(_Event):
    """The text since the last `model_call` is void."""

    type: Literal["retry"] = "retry"
    reason: Omittable[str] = None


class ModelCall(_Event):
    """A reply is complete, so its text stands."""

    type: Literal["model_call"] = "model_call"


class ToolCall(_Event):
    type: Literal["tool_call"] = "tool_call"
    scope: str
    call_id: str
    tool: str
    arguments: Omittable[Json] = None


class ToolReturn(_Event):
    type: Literal["tool_return"] = "tool_return"
    scope: str
    call_id: str
    tool: str
    failed: bool
    result: Omittable[JsonValue] = None


class Paused(_Event):
    type: Literal["paused"] = "paused"
    pending: list[Item]


class Result(_Event):
    type: Literal["result"] = "result"
    output: JsonValue
    cost: float


class Failed(_Event):
    type: Literal["error"] = "error"
    error: Problem


ServedEvent = Text | Retry | ModelCall | ToolCall | ToolReturn | Paused | Result | Failed
