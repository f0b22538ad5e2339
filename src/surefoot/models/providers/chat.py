"""Requests for OpenAI Chat Completions, and for the servers that copy it."""

import re

import orjson

from surefoot.errors import UsageError
from surefoot.models.endpoint import Endpoint
from surefoot.models.media import media_of
from surefoot.models.providers import breakpoints
from surefoot.models.providers.chat_reader import ChatReader
from surefoot.models.providers.content import CONTINUE, AnyMessage, arguments_json, content_text, result_text, text_part
from surefoot.models.providers.protocol import GENERAL_CHOICES, Protocol, output_name, tool_choice
from surefoot.models.providers.wire import EncodedPrompt, Wire, array
from surefoot.models.request import Messages, Request
from surefoot.types import Json

_OPENAI = ("openai", "azure")
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")


class Chat(Protocol):
    """Builds requests for `/chat/completions`."""

    kind = "chat"
    valid_id = re.compile(r"[\w.:-]{1,40}", re.ASCII)  # Some models read the tool's name out of their own ids.

    def __init__(self, at: Endpoint) -> None:
        super().__init__(at)
        if at.vendor.id == "mistral":
            self.valid_id = _MISTRAL_ID

    def path(self, stream: bool) -> str:
        return "/chat/completions"

    def reader(self, request: Request) -> ChatReader:
        return ChatReader(self, request)

    def _tool(self, spec: Json) -> Json:
        return {"type": "function", "function": spec}

    def _items(self, messages: Messages, index: int) -> list[Json]:
        message = messages[index]
        role = message["role"]
        content = message.get("content")
        if role == "tool":
            id = self._call_id(message["tool_call_id"])
            return [{"role": role, "content": result_text(content), "tool_call_id": id}]

        if role == "assistant":
            item = self._assistant_item(message)
            if self.vendor.id == "mistral" and not item["content"] and "tool_calls" not in item:
                return []
        elif role == "user" and isinstance(content, list) and content:
            item = {"role": role, "content": [self._part(part) for part in content]}
        else:
            item = {"role": "system" if role == "developer" else role, "content": content_text(content)}
        if message.get("name") and self.vendor.id in _OPENAI:  # Some others refuse a speaker's name.
            item["name"] = re.sub(r"[\s<>|/\\]", "_", str(message["name"]))[:64]
        return [item]

    def _assistant_item(self, message: AnyMessage) -> Json:
        item: Json = {"role": "assistant", "content": content_text(message.get("content"))}
        if calls := message.get("tool_calls"):
            item["content"] = item["content"] or None
            item["tool_calls"] = [*map(self._call, calls)]
        if self.vendor.id == "deepseek":
            item["reasoning_content"] = ""  # It is required, also on messages that other models wrote.
        if own := self._own_data(message):
            of_calls = [native for kind, _, native in own.get("parts", ()) if kind == "call"]
            for call, native in zip(item.get("tool_calls", ()), of_calls, strict=False):
                call.update(native)
            item.update(own.get("fields", ()))
        return item

    def _call(self, call: Json) -> Json:
        function = {"name": call["function"]["name"], "arguments": arguments_json(call)}
        return {"id": self._call_id(call["id"]), "type": "function", "function": function}

    def _must_follow_results(self, part: Json) -> bool:
        return True

    def _user_message(self, parts: bytes) -> bytes:
        return b'{"role":"user","content":[%b]}' % parts

    def _part(self, part: Json) -> Json:
        if part["type"] == "image_url" and (detail := self._detail(part)):
            return {**part, "image_url": {**part["image_url"], "detail": detail}}
        if part["type"] != "file":
            return part
        media = media_of(part)
        if self.vendor.id == "mistral":
            return {"type": "document_url", "document_url": media.url}
        if not media.data and self.vendor.id in _OPENAI:
            raise UsageError("Chat Completions takes no PDF by URL. Pass its bytes, or use openai-responses/")
        return part

    def _takes_breakpoints(self) -> bool:
        if self.vendor.chooses_host:
            return self.traits.cache_rules is not None
        return self.traits.cache_rules == "openai" and self.vendor.has_tiers

    def _add_breakpoints(self, request: Request, prompt: EncodedPrompt) -> None:
        if self.vendor.chooses_host:  # OpenRouter takes Claude's form for any model, and translates it.
            field = "cache_control"
            marker = breakpoints.cache_control(request.settings)
        else:
            field = "prompt_cache_breakpoint"
            marker = {"mode": "explicit"}

        if self.traits.cache_rules == "openai":
            places = breakpoints.for_openai(prompt)
        else:
            places = breakpoints.for_claude(prompt)
            if "cache_control" not in (request.settings.extra or ()):  # The user's own is the one at the end.
                places.append((prompt.messages, len(prompt.messages) - 1))
        for wires, position in places:
            if wires is prompt.tools:
                wires[position] = wires[position].with_field(field, marker)
            else:
                wires[position] = _with_marked_text(wires[position], field, marker)

    def _fields(self, request: Request, prompt: EncodedPrompt) -> Json:
        settings = request.settings
        is_mistral = self.vendor.id == "mistral"
        fields: Json = {
            "model": self.name,
            "messages": array(_in_mistral_order(prompt.messages) if is_mistral else prompt.messages),
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "random_seed" if is_mistral else "seed": settings.seed,
            "stop": settings.stop,
            "reasoning_effort": request.effort,
            "service_tier": self._service_tier(),
        }
        if prompt.tools:
            choice = tool_choice(request)
            fields["tools"] = array(prompt.tools)
            is_general = choice in GENERAL_CHOICES
            fields["tool_choice"] = choice if is_general else {"type": "function", "function": {"name": choice}}
        if prompt.schema:
            named = {"name": output_name(request), "schema": prompt.schema, "strict": True}
            fields["response_format"] = {"type": "json_schema", "json_schema": named}
        if request.stream:
            fields["stream"] = True
            fields["stream_options"] = None if is_mistral else {"include_usage": True}
        if settings.extra and breakpoints.is_turned_off(settings) and self._takes_breakpoints():
            # OpenAI has a breakpoint of its own unless told otherwise. OpenRouter has no such option.
            fields["prompt_cache_options"] = None if self.vendor.chooses_host else {"mode": "explicit"}
        return fields


def _with_marked_text(wire: Wire, field: str, marker: Json) -> Wire:
    """The message with a breakpoint on its last text. Only a part can carry one, so plain text becomes a part."""
    message = orjson.loads(wire.data)
    content = message["content"] or ""
    parts = [text_part(content)] if isinstance(content, str) else content
    texts = [part for part in parts if part["type"] == "text" and part["text"].strip()]
    if not texts:
        return wire
    texts[-1][field] = marker
    return wire.with_data(orjson.dumps(message | {"content": parts}))


def _in_mistral_order(wires: list[Wire]) -> list[Wire]:
    """Mistral wants an assistant message after tool results, and none at the end."""

    def said(role: str, text: str) -> Wire:
        return Wire(None, role, orjson.dumps({"role": role, "content": text}))

    ordered: list[Wire] = []
    for wire in wires:
        if ordered and ordered[-1].role == "tool" and wire.role in ("user", "system"):
            ordered.append(said("assistant", "OK."))
        if wire.data:
            ordered.append(wire)
    if not ordered or ordered[-1].role in ("assistant", "system"):
        ordered.append(said("user", CONTINUE))
    return ordered
