"""A framework's request to its model, in the form that the journal stores and the budget measures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pydantic_core import from_json, to_json

from surefoot.types import Json, Message, ToolCall


@dataclass(slots=True)
class Prompt:
    """All that a request shows to the model. It only describes the request: the framework sends its own."""

    max_tokens: int | None = None  # The user's own cap on the output.
    settings: Mapping[str, object] = field(default_factory=dict)  # Looked at for what makes a request dearer.
    tools: list[Json] = field(default_factory=list)
    output: Json | None = None  # The name and schema of a typed answer.
    messages: list[Message] = field(default_factory=list)
    images: int = 0
    is_measurable: bool = True  # False if it holds a document, or continues a conversation that the provider keeps.
    reasoning_bytes: int = 0  # Of earlier reasoning that is sent back.
    has_shown_text: bool = False  # The adapter sets it once a streamed reply has begun. No other attempt may follow.
    untrusted: set[str] = field(default_factory=set)  # The tools that are declared to return outsiders' text.

    def add_tool(self, name: str, description: str | None, schema: Json) -> None:
        self.tools.append({"name": name, "description": description or "", "parameters": schema})

    def add(
        self,
        role: str,
        text: str,
        *,
        calls: Sequence[ToolCall] = (),
        call_id: str = "",
        images: int = 0,
        documents: int = 0,
    ) -> None:
        """Add a message. Its images and other files are only counted."""
        message: Message = {"role": role, "content": text}
        if calls:
            message["tool_calls"] = [_as_listed(call) for call in calls]
        if role == "tool":
            message["tool_call_id"] = call_id
        if images or documents:
            message["content"] = [{"type": "text", "text": text}, {"type": "text", "text": "[files]"}]
            self.images += images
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


def _as_listed(call: ToolCall) -> Json:
    arguments = to_json(call.arguments, fallback=str).decode()
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
