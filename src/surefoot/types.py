"""The plain data that every layer shares."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Generic, Literal, NotRequired, TypedDict, TypeVar

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_json

__all__ = ["AgentResult", "AgentRunResult", "Message", "Pending", "Reply", "ToolCall", "Usage"]

T = TypeVar("T")
Json = dict[str, Any]
Finish = Literal["stop", "tool_calls", "length", "refusal"]
StopReason = Literal["answer", "max_turns", "stall", "length", "interrupted"]
PendingKind = Literal["approval", "unknown_outcome", "input", "held"]
# Who wrote a message. `engine` is Surefoot itself, and `code` a strategy or a skill's step.
Origin = Literal["user", "instructions", "model", "tool", "engine", "code"]

PLANNING_TOOLS = frozenset({"decompose", "update_step"})


class Message(TypedDict):
    """An OpenAI-shaped chat message. `content` is text, or a list of `text`, `image_url` and `file` parts."""

    role: str
    content: Any
    tool_calls: NotRequired[list[Json]]
    tool_call_id: NotRequired[str]
    is_error: NotRequired[bool]
    provider_data: NotRequired[Json]  # Opaque: signed reasoning and the like, for the provider that made it.


def copied(value: T) -> T:
    """A deep copy of JSON data."""
    if isinstance(value, dict):
        copy = {**value}
        for key, item in value.items():
            if type(item) is not str:
                copy[key] = copied(item)
        return copy  # type: ignore[return-value]
    return [*map(copied, value)] if isinstance(value, list) else value  # type: ignore[return-value]


def well_formed(text: str) -> str:
    """The text with `?` for each lone surrogate, which neither JSON, a database nor a provider takes."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def result_message(call_id: str, content: str | list[Json], *, failed: bool = False) -> Message:
    """The message that answers a tool call."""
    message: Message = {"role": "tool", "tool_call_id": call_id, "content": content}
    if failed:
        message["is_error"] = True
    return message


def text_of(message: Mapping[str, Any]) -> str:
    """A message's text, without its images and files."""
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)


def with_text(message: Mapping[str, Any] | None, text: str) -> str | list[Json]:
    """A message's content with other text, and the same images and files."""
    content = message and message.get("content")
    files = [part for part in content if "text" not in part] if isinstance(content, list) else []
    if not files:
        return text
    return [{"type": "text", "text": text}, *files] if text else files


def rough_tokens(message: Mapping[str, Any]) -> int:
    """A guess at a message's tokens, for deciding what to trim or summarise. The budget never relies on it."""
    size = len(well_formed(text_of(message)).encode())
    size += sum(len(call["function"]["arguments"]) + 40 for call in message.get("tool_calls") or ())
    media = sum("text" not in part for part in message["content"]) if isinstance(message.get("content"), list) else 0
    return size // 4 + 4 + 1000 * media


class Sealed(dict[str, Any]):
    """A message or tool spec that never changes again, so that what is derived from it can be kept on it."""

    # A model's notes go into `__dict__`. They are often absent, and looking for an empty slot raises an error inside.
    __slots__ = ("__dict__", "correction", "digest", "origin", "size")
    digest: str  # Set by the kernel: the name under which the journal stores it.
    correction: bool  # Set on a user message that is Surefoot's feedback to the model, and no new task.
    origin: Origin | None  # Set by the kernel. None for a message that format 1 stored.
    size: int  # Set by the kernel: its length as JSON.
    checked: Any  # Set by a model on a message that a later request may go on from: what it found valid.
    wire: Any = None  # Set by a model, which keeps the encoded form here.
    halves: "tuple[Sealed, Sealed]"  # Of instructions: the static part and the rest. See models/caching.py.
    found_by: str  # Of a tool that only some requests offer: the call that brought it in, if any.


def digests(messages: Iterable[Sealed]) -> list[str]:
    """The names under which the journal stores these messages."""
    return [message.digest for message in messages]


@dataclass(frozen=True, slots=True)
class Billing:
    """What a reply says of its own price, beside its token counts."""

    tier: str = ""  # The provider's name for the service tier.
    regional: bool = False
    long_cache_tokens: int | None = None  # Of the cache writes, those kept for an hour or more.
    image_tokens: int = 0  # Of the output.
    dollars: float | None = None


@dataclass(slots=True)
class Usage:
    """The token counts of a model's reply.

    Attributes:
        input_tokens: All of the input, cache reads and writes included.
        output_tokens: All of the output, reasoning included.
        cached_tokens: The input that was read from the provider's cache.
        cache_write_tokens: The input that was written to it.
        estimated: The provider reported no usage, so these are estimates.
        reasoning_tokens: The output that was reasoning.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    estimated: bool = False
    reasoning_tokens: int = field(default=0, compare=False)
    billing: Billing = field(default=Billing(), repr=False, compare=False)


@dataclass(slots=True)
class ToolCall:
    """A call that the model asked for. If `error` is set its arguments were unreadable, and it must not run."""

    id: str
    name: str
    arguments: Json
    error: str | None = None


@dataclass(slots=True)
class Reply:
    """One complete reply from a model.

    Attributes:
        text: What it wrote.
        tool_calls: The calls that it asked for.
        finish: Why it ended: "stop", "tool_calls", "length" or "refusal".
        usage: Its token counts.
        provider_data: Opaque data, such as signed reasoning, that goes back to the same provider.
        output: The validated value, when an output type was asked for.
        response_id: The provider's own id for the reply, if it gave one.
        response_model: The provider's name for the model that answered.
        reasoning: What the model thought, as far as its provider lets that be read.
    """

    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    finish: Finish = "stop"
    usage: Usage = field(default_factory=Usage)
    provider_data: Json | None = None
    output: Any = None
    response_id: str = field(default="", compare=False)
    response_model: str = field(default="", compare=False)
    reasoning: str = field(default="", compare=False, repr=False)
    _message: Message | None = field(default=None, init=False, repr=False, compare=False)  # See `reply_from`.

    @property
    def content(self) -> str:
        """The same as `text`."""
        return self.text

    @property
    def message(self) -> Message:
        """The reply as a message for a transcript."""
        if self._message is not None:
            return self._message
        message: Message = {"role": "assistant", "content": self.text}
        if self.tool_calls:
            message["content"] = self.text or None
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": to_json(call.arguments).decode()},
                }
                for call in self.tool_calls
            ]
        if self.provider_data:
            message["provider_data"] = self.provider_data
        return message


def reply_from(message: Message, calls: list[ToolCall], finish: Finish, usage: Usage) -> Reply:
    """A reply whose `message` is this very one, which the kernel knows to have passed the guards."""
    reply = Reply(message["content"] or "", calls, finish, usage, message.get("provider_data"))
    reply._message = message
    return reply


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelSettings:
    """Options of a model request. Those left unset are not sent.

    Args:
        max_tokens: The longest reply.
        temperature: How much chance goes into the choice of each token.
        top_p: The share of the likeliest tokens that are chosen from.
        seed: A seed, for providers that take one.
        stop: Text that ends the reply, or a list of such texts.
        tool_choice: "auto", "none", "required" or a tool's name.
        reasoning_effort: How hard a reasoning model thinks, such as "low".
        extra: A provider's own options, which are merged into the request's body.

    Raises:
        ValueError: If `max_tokens` is not a whole number of at least 1.
    """

    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    tool_choice: str | None = None
    reasoning_effort: str | None = None
    extra: Json | None = None

    def __post_init__(self) -> None:
        if self.max_tokens is not None and (type(self.max_tokens) is not int or self.max_tokens < 1):
            raise ValueError(f"max_tokens must be a whole number of at least 1, not {self.max_tokens!r}.")


def given_settings(settings: ModelSettings) -> Json:
    """The settings that are set, by name."""
    return {name: value for name in ModelSettings.__slots__ if (value := getattr(settings, name)) is not None}


def overlaid(settings: ModelSettings, changes: ModelSettings | None) -> ModelSettings:
    """`settings`, with whatever is set in `changes` on top."""
    return replace(settings, **given_settings(changes)) if changes else settings


@dataclass(frozen=True, slots=True)
class Pending:
    """Something that a paused run needs: a decision, an answer, a signal, time, or the end of a hold.

    Attributes:
        id: What `runs.approve`, `deny`, `resolve` and `answer` take, with `run_id`.
        kind: "approval", "unknown_outcome", "input" or "held".
        tool: The name of the tool or step.
        arguments: The call's arguments. Of an approval: what will run, validated and with its defaults.
        reason: Why it is asked, if that is more than the tool's own rule.
        run_id: The run that waits.
        asked_at: When it began to wait.
        expires_at: When it times out, if it does.
        call_id: As in the call's events.
        prompt: Of an input: the question for a person.
        key: Of an input: the key of the signal.
        schema: Of an input: the JSON schema of the value. It is empty if any value will do.
        approvals: Of an approval: who has approved so far.
        has_policy: Of an approval: an `Approval` applies, so approvers must be named.
        needs: Of an approval: how many people have to approve, in all.
        roles: Of an approval: the roles that each of them must have.
        editable: Of an approval: whether the arguments may be changed.
        version: Of an approval: give it to `runs.approve`, to approve only what was shown.
        idempotency_key: Of an unknown outcome: what to look the call up by.
        tried: Of an unknown outcome: the time and result of the latest tries to settle it.
        next_try_at: Of an unknown outcome: when it is tried again, or None if only a person can settle it.
        hold_id: Of a held call: the hold, or None if it waits because its tool is switched off.
    """

    id: str
    kind: PendingKind
    tool: str
    arguments: Json
    reason: str | None = None
    run_id: str = field(default="", compare=False)
    asked_at: datetime | None = field(default=None, compare=False)
    expires_at: datetime | None = field(default=None, compare=False)
    call_id: str | None = field(default=None, compare=False)
    prompt: str | None = None
    key: str | None = None
    schema: Json | None = None
    approvals: list[str] = field(default_factory=list, compare=False)
    has_policy: bool = field(default=False, compare=False)
    needs: int = field(default=1, compare=False)
    roles: list[str] = field(default_factory=list, compare=False)
    editable: bool = field(default=True, compare=False)
    version: str = field(default="", compare=False)
    idempotency_key: str | None = field(default=None, compare=False)
    tried: list[tuple[datetime, str]] = field(default_factory=list, compare=False)
    next_try_at: datetime | None = field(default=None, compare=False)
    hold_id: str | None = field(default=None, compare=False)


class AgentResult(BaseModel):
    """What the classic Agent returns. Cost and tokens include sub-agents and failed attempts.

    Attributes:
        content: The answer.
        agent_name: The agent that answered, after any handoff or fallback.
        total_cost: In dollars.
        trace_id: The run's id.
        tool_calls_made: The names of the tools that were called. Sub-agents' own calls are not listed.
        tool_calls_failed: The names of those whose call failed.
        messages: The transcript.
        stop_reason: Why it ended: "answer", "max_turns", "stall", "length" or "interrupted".
        cost_is_exact: False if a part of the cost is an estimate.
    """

    model_config = ConfigDict(defer_build=True)

    content: str
    agent_name: str
    total_cost: float = 0.0
    total_tokens: int = 0
    turns: int = 0
    trace_id: str = ""
    duration_ms: float = 0.0
    tool_calls_made: list[str] = []
    tool_calls_failed: list[str] = []
    messages: list[Any] = []
    stop_reason: StopReason = "answer"
    cost_is_exact: bool = True


@dataclass(slots=True)
class AgentRunResult(Generic[T]):
    """What the typed Agent returns. The fields that `AgentResult` also has mean the same.

    Attributes:
        output: The answer, as a value of the output type.
        usage: Token counts, by kind.
        cost: In dollars.
        retry_count: How often the model was asked to try again.
    """

    output: T
    usage: Json
    cost: float
    trace_id: str
    retry_count: int
    tool_calls_made: list[str]
    tool_calls_failed: list[str]
    messages: list[Message]
    stop_reason: StopReason
    cost_is_exact: bool
    agent_name: str = ""  # The one that answered, after any handoff or fallback.
