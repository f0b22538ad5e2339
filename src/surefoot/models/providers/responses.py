"""OpenAI Responses, with nothing stored at the provider."""

import re

from surefoot.errors import UsageError
from surefoot.models.endpoint import Endpoint
from surefoot.models.failures import broken
from surefoot.models.media import media_of
from surefoot.models.providers.protocol import (
    Protocol,
    Wire,
    arguments_json,
    array,
    files_of,
    given,
    output_name,
    result_text,
    thought_hash,
)
from surefoot.models.providers.reader import Endings, Reader, Speaker, count, stated_cost, text_of, tier_of
from surefoot.models.request import Messages, Request
from surefoot.types import Billing, Json, Usage

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_INCOMPLETE: Endings = {"max_output_tokens": "length", "max_tokens": "length", "content_filter": "refusal"}


class Responses(Protocol):
    kind = "responses"
    valid_id = re.compile(r"[\w.:-]{1,64}", re.ASCII)

    def __init__(self, at: Endpoint) -> None:
        super().__init__(at)
        if at.vendor.protocol != "responses":  # The same id speaks Chat Completions too.
            self.mark = f"{at.vendor.id}-responses/{at.name}"

    def path(self, stream: bool) -> str:
        return "/responses"

    def reader(self, request: Request) -> "ResponsesReader":
        return ResponsesReader(self, request)

    def _tool(self, spec: Json) -> Json:
        return {"type": "function", **spec, "strict": False}

    def _items(self, messages: Messages, index: int) -> list[Json]:
        message = messages[index]
        role, content = message["role"], message.get("content")
        if role == "tool":
            id = self.call_id(message["tool_call_id"])
            output = [self._part(part) for part in content or ()] if files_of(content) else result_text(content)
            return [{"type": "function_call_output", "call_id": id, "output": output}]
        if role == "user" and isinstance(content, list) and content:
            return [{"role": role, "content": [self._part(part) for part in content]}]
        if role != "assistant":
            return [{"role": role, "content": text_of(content)}]
        items: list[Json] = []
        parts, stale = list(self._parts(message)), self.traits.stale_thoughts
        if stale and any(kind == "keep" and thought_hash(native) in stale for kind, _, native in parts):
            # An item's id is refused without the reasoning before it.
            parts = [(kind, value, given(native | {"id": None})) for kind, value, native in parts if kind != "keep"]
        for kind, value, native in parts:
            if kind == "keep":
                items.append(native)
            elif kind == "call":
                call = {"call_id": self.call_id(value["id"]), "name": value["function"]["name"]}
                arguments = arguments_json(value).decode()
                items.append({"type": "function_call", **call, "arguments": arguments, **native})
            elif "id" in native:
                text = {"type": "output_text", "text": value, "annotations": []}
                items.append({"type": "message", "role": role, "status": "completed", "content": [text], **native})
            elif value:
                items.append({"type": "message", "role": role, "content": value, **native})
        while items and items[-1]["type"] == "reasoning":  # Refused without the item that followed it.
            items.pop()
        return items

    def _fields(self, request: Request, wires: list[Wire], tools: list[Wire], schema: Json | None) -> Json:
        settings = request.settings
        if settings.stop:
            raise UsageError(f"{self.id} is asked through Responses, which has no stop sequences. Remove that setting.")
        if request.min_cap < 16:
            raise UsageError(f"max_tokens must be at least 16 for {self.id}.")
        fields: Json = {
            "model": self.name,
            "input": array(wires),
            "store": False,
            "include": ["reasoning.encrypted_content"] if self.traits.reasons else None,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "reasoning": {"effort": request.effort} if request.effort else None,
            "service_tier": self._service_tier(),
            "stream": request.stream or None,
        }
        if tools:
            fields["tools"] = array(tools)
            fields["tool_choice"] = choice = "auto" if request.must_call else settings.tool_choice
            if choice not in (None, "auto", "none", "required"):
                fields["tool_choice"] = {"type": "function", "name": choice}
        if schema:
            fields["text"] = {
                "format": {"type": "json_schema", "name": output_name(request), "schema": schema, "strict": True}
            }
        return fields

    def _part(self, part: Json) -> Json:
        if part["type"] == "text":
            return {"type": "input_text", "text": part["text"]}
        media = media_of(part)
        if media.is_image:
            return {"type": "input_image", "image_url": media.url, "detail": self._detail(part) or "auto"}
        if media.data:
            return {"type": "input_file", "filename": media.filename, "file_data": media.url}
        return {"type": "input_file", "file_url": media.url}


class ResponsesReader(Reader):
    def __init__(self, protocol: Speaker, request: Request) -> None:
        super().__init__(protocol, request)
        self._streamed: list[Json] = []

    def event(self, data: Json) -> str | None:
        kind = data.get("type")
        if data.get("delta") or kind in ("response.output_item.added", "response.output_item.done"):
            self.progressed = True
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            return text_of(data["delta"])
        if kind == "response.output_item.done":
            self._streamed.append(data["item"])
        elif kind in _LAST_EVENTS:
            self.whole({"status": kind.partition(".")[2], **data["response"]})
        elif kind == "error" or data.get("error"):
            raise self._failure(data)
        return None

    def whole(self, data: Json) -> None:
        self._named(data.get("id"), data.get("model"))
        if usage := data.get("usage"):
            self.usage = self._usage(usage, tier_of(data))
        status = data.get("status") or "completed"
        if data.get("error") or status not in ("completed", "incomplete"):
            raise self._failure({"error": data.get("error") or f"the response's status is {status!r}"})
        if status == "incomplete":
            reason = (data.get("incomplete_details") or {}).get("reason")
            self._stopped(reason or "max_output_tokens", _INCOMPLETE)
        listed = data.get("output") or []
        items = self._streamed if len(self._streamed) >= len(listed) else listed
        if not items and status == "completed":
            raise broken(self.protocol.id, "it has no output")
        for item in items:
            self._item(item)
        self.ended = True

    def _usage(self, usage: Json, tier: str) -> Usage:
        details = usage.get("input_tokens_details") or {}
        cache = count(details, "cached_tokens"), count(details, "cache_write_tokens")
        writes = details.get("cache_write_tokens_details")
        long = count(writes, "ttl_12h_tokens") if writes else None
        billing = Billing(tier, long_cache_tokens=long, dollars=stated_cost(usage, self.protocol.vendor))
        reasoning = count(usage.get("output_tokens_details"), "reasoning_tokens")
        tokens = count(usage, "input_tokens"), count(usage, "output_tokens")
        return Usage(*tokens, *cache, reasoning_tokens=reasoning, billing=billing)

    def _item(self, item: Json) -> None:
        # Ids tie an item to the reasoning before it, and are refused without that.
        reasoned = any(kind == "keep" for kind, _, _ in self.layout)
        native = {name: item[name] for name in (("id", "phase") if reasoned else ("phase",)) if item.get(name)}
        if item["type"] == "message":
            parts = item.get("content") or ()
            if any(part["type"] == "refusal" for part in parts):
                self.finish = "refusal"
            visible = (part.get("text") if part["type"] == "output_text" else part.get("refusal") for part in parts)
            self._text("".join(filter(None, visible)), native)
        elif item["type"] == "function_call":
            self._call(item.get("call_id"), item.get("name"), item.get("arguments"), native)
        elif item["type"] == "reasoning" and (item.get("encrypted_content") or item.get("content")):
            self._keep({name: value for name, value in item.items() if value is not None and name != "status"})
