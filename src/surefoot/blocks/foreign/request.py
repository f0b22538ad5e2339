"""A framework's request and its reply, in the form that the journal stores and the budget measures."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pydantic_core import from_json, to_json

from surefoot.types import Json, Message, Reply, ToolCall, Usage


@dataclass(slots=True)
class ForeignRequest:
    """All that a request shows to the model. It only describes the request: the framework sends its own."""

    max_tokens: int | None = None  # The user's own cap on the output.
    settings: Mapping[str, object] = field(default_factory=dict)  # Looked at for what makes a request dearer.
    tools: list[Json] = field(default_factory=list)
    output: Json | None = None  # The name and schema of a typed answer.
    messages: list[Message] = field(default_factory=list)
    images: int = 0
    is_measurable: bool = True  # False if it holds a document, or continues a conversation that the provider keeps.
    message_bytes: int = 0  # The size of `messages`, which the `Asker` works out.
    masked_bytes: int = 0  # By how much masking has made them shorter. The provider gets them whole.
    reasoning_bytes: int = 0  # Of earlier reasoning that is sent back.
    has_shown_text: bool = False  # The adapter sets it once a streamed reply has begun. No other attempt may follow.
    vouches: bool = True  # False if code has made its text out of other messages, which may be outsiders'.
    untrusted: set[str] = field(default_factory=set)  # The tools that are declared to return outsiders' text.
    renamed: dict[str, str] = field(default_factory=dict)  # From a tool's former name to its present one.

    def add_tool(self, name: str, description: str | None, schema: Json) -> None:
        self.tools.append({"name": name, "description": description or "", "parameters": schema})

    def add(
        self,
        role: str,
        text: str,
        *,
        calls: Sequence[ToolCall] = (),
        call_id: str = "",
        images: Sequence[object] = (),
        documents: Sequence[object] = (),
    ) -> None:
        """Add a message. Its images and other files are not stored. The user's are told apart by a checksum."""
        message: Message = {"role": role, "content": text}
        if calls:
            message["tool_calls"] = [_as_listed(call) for call in calls]
        if role == "tool":
            message["tool_call_id"] = call_id
        if images or documents:
            note = "[files]"
            if role == "user":
                files = to_json([images, documents], bytes_mode="base64", fallback=str)
                note = f"[files {checksum(files)}]"
            message["content"] = [{"type": "text", "text": text}, {"type": "text", "text": note}]
            self.images += len(images)
            self.is_measurable &= not documents
        self.messages.append(message)


def tool_call(call_id: str, name: str, arguments: str | Json | None) -> ToolCall:
    """A call that a model has asked for, with its arguments as data or as the JSON text that it wrote."""
    if not isinstance(arguments, str):
        return ToolCall(call_id, name, arguments or {})
    try:
        data = from_json(arguments or "{}")
    except ValueError:
        data = None
    if isinstance(data, dict):
        return ToolCall(call_id, name, data)
    return ToolCall(call_id, name, {"unreadable": arguments}, "The arguments are not a JSON object.")


def reply_with(text: str, calls: list[ToolCall], usage: Usage, own_form: Json) -> Reply:
    """What a `Send` gives. `own_form` is the framework's reply as JSON data, which is what a resume gives back."""
    return Reply(text, calls, "tool_calls" if calls else "stop", usage, own_form)


def checksum(data: bytes) -> str:
    """A word that tells this data from other data, and that no guard takes for a number."""
    return f"crc{zlib.crc32(data):x}"


def _as_listed(call: ToolCall) -> Json:
    arguments = to_json(call.arguments, fallback=str).decode()
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
