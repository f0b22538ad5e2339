"""OpenAI Responses, with nothing stored at the provider."""

import re

import orjson

from surefoot.errors import UsageError
from surefoot.models.endpoint import Endpoint
from surefoot.models.failures import broken
from surefoot.models.media import media_of
from surefoot.models.providers import breakpoints
from surefoot.models.providers.content import (
    AnyMessage,
    arguments_json,
    content_text,
    files_of,
    given,
    result_text,
    thought_hash,
)
from surefoot.models.providers.protocol import GENERAL_CHOICES, Protocol, group_by_finder, output_name, tool_choice
from surefoot.models.providers.reader import Endings, Reader, Speaker, count, shared_billing, stated_cost, tier_of
from surefoot.models.providers.wire import EncodedPrompt, Wire, array, count_opening_system
from surefoot.models.request import Messages, Request
from surefoot.types import Json, Usage

_SMALLEST_CAP = 16
_TEXT_EVENTS = ("response.output_text.delta", "response.refusal.delta")
_REASONING_EVENTS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_INCOMPLETE: Endings = {"max_output_tokens": "length", "max_tokens": "length", "content_filter": "refusal"}
# A list of tools cannot carry a breakpoint, so this message follows it and does.
_AFTER_TOOLS = Wire(None, "system", orjson.dumps({"role": "system", "content": "Those tools are available too."}))


class Responses(Protocol):
    """Builds requests for `/responses`."""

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

    def _part(self, part: Json) -> Json:
        if part["type"] == "text":
            return {"type": "input_text", "text": part["text"]}
        media = media_of(part)
        if media.is_image:
            return {"type": "input_image", "image_url": media.url, "detail": self._detail(part) or "auto"}
        if media.data:
            return {"type": "input_file", "filename": media.filename, "file_data": media.url}
        return {"type": "input_file", "file_url": media.url}

    def _items(self, messages: Messages, index: int) -> list[Json]:
        message = messages[index]
        role = message["role"]
        content = message.get("content")
        if role == "assistant":
            return self._assistant_items(message)
        if role == "tool":
            output = [self._part(part) for part in content or ()] if files_of(content) else result_text(content)
            id = self._call_id(message["tool_call_id"])
            return [{"type": "function_call_output", "call_id": id, "output": output}]
        if role == "user" and isinstance(content, list) and content:
            return [{"role": role, "content": [self._part(part) for part in content]}]
        return [{"role": role, "content": content_text(content)}]

    def _assistant_items(self, message: AnyMessage) -> list[Json]:
        parts = self._assistant_parts(message)
        stale = self.traits.stale_thoughts
        if stale and any(kind == "keep" and thought_hash(native) in stale for kind, _, native in parts):
            # An item's id is refused without the reasoning before it.
            parts = [(kind, value, given(native | {"id": None})) for kind, value, native in parts if kind != "keep"]

        items: list[Json] = []
        for kind, value, native in parts:
            if kind == "keep":
                items.append(native)
            elif kind == "call":
                call = {"call_id": self._call_id(value["id"]), "name": value["function"]["name"]}
                items.append({"type": "function_call", **call, "arguments": arguments_json(value), **native})
            elif "id" in native:
                text = {"type": "output_text", "text": value, "annotations": []}
                item = {"type": "message", "role": "assistant", "status": "completed", "content": [text]}
                items.append(item | native)
            elif value:
                items.append({"type": "message", "role": "assistant", "content": value, **native})
        while items and items[-1]["type"] == "reasoning":  # It is refused without the item that followed it.
            items.pop()
        return items

    def _takes_breakpoints(self) -> bool:
        return self.traits.cache_rules == "openai" and self.vendor.has_tiers

    def _add_breakpoints(self, request: Request, prompt: EncodedPrompt) -> None:
        """OpenAI adds the one at the end of the transcript by itself."""
        for wires, position in breakpoints.for_openai(prompt):
            *earlier, last = orjson.loads(b"[%b]" % wires[position].data)
            part = {"type": "input_text", "text": last["content"], "prompt_cache_breakpoint": {"mode": "explicit"}}
            marked = orjson.dumps([*earlier, last | {"content": [part]}])[1:-1]
            wires[position] = wires[position].with_data(marked)

    def _add_occasional_tools(self, request: Request, messages: Messages, prompt: EncodedPrompt) -> None:
        """They are defined among the messages: after the result that found them, or after the static instructions."""
        if not (self.traits.takes_late_tools and self._takes_breakpoints()):
            super()._add_occasional_tools(request, messages, prompt)
            return
        wires = prompt.messages
        insertions: list[tuple[int, Wire]] = []
        for index, specs in group_by_finder(request.tools, messages).items():
            tools = array(map(self._encoded_tool, specs))
            item = orjson.dumps({"type": "additional_tools", "role": "developer", "tools": tools})
            if index is None:
                after_static = min(1, count_opening_system(wires))
                insertions.append((after_static, _AFTER_TOOLS.with_data(item + b"," + _AFTER_TOOLS.data)))
            else:
                insertions.append((_end_of_results(wires, index), Wire(None, "tools", item)))
        insertions.sort(key=lambda insertion: insertion[0])
        for position, wire in reversed(insertions):  # From the back, so that the other positions stay right.
            wires.insert(position, wire)
        request.has_late_tools = True

    def _fields(self, request: Request, prompt: EncodedPrompt) -> Json:
        settings = request.settings
        if settings.stop:
            raise UsageError(f"{self.id} is asked through Responses, which has no stop sequences. Remove that setting.")
        if request.min_cap < _SMALLEST_CAP:
            raise UsageError(f"max_tokens must be at least {_SMALLEST_CAP} for {self.id}.")
        fields: Json = {
            "model": self.name,
            "input": array(prompt.messages),
            "store": False,
            "include": ["reasoning.encrypted_content"] if self.traits.reasons else None,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "reasoning": {"effort": request.effort} if request.effort else None,
            "service_tier": self._service_tier(),
            "stream": request.stream or None,
            "tools": array(prompt.tools) if prompt.tools else None,
        }
        if request.tools:
            choice = tool_choice(request)
            fields["tool_choice"] = choice if choice in GENERAL_CHOICES else {"type": "function", "name": choice}
        if prompt.schema:
            named = {"name": output_name(request), "schema": prompt.schema, "strict": True}
            fields["text"] = {"format": {"type": "json_schema", **named}}
        if self._takes_breakpoints() and breakpoints.is_turned_off(settings):
            fields["prompt_cache_options"] = {"mode": "explicit"}  # With no breakpoint, nothing is cached.
        return fields


def _end_of_results(wires: list[Wire], index: int) -> int:
    """The position after the run of tool results that `wires[index]` belongs to."""
    while index < len(wires) and wires[index].role == "tool":
        index += 1
    return index


class ResponsesReader(Reader):
    """Collects a reply, which is a list of items. A stream's last event holds the whole reply again."""

    def __init__(self, protocol: Speaker, request: Request) -> None:
        super().__init__(protocol, request)
        self._streamed_items: list[Json] = []
        self._has_kept_reasoning = False

    def event(self, data: Json) -> str | None:
        kind = data.get("type")
        if data.get("delta") or kind in ("response.output_item.added", "response.output_item.done"):
            self.progressed = True
        if kind in _TEXT_EVENTS:
            return content_text(data["delta"])
        if kind in _REASONING_EVENTS:
            self._add_reasoning(data.get("delta"))
        elif kind == "response.reasoning_summary_part.added" and self.reasoning:
            self._add_reasoning("\n\n")
        elif kind == "response.output_item.done":
            self._streamed_items.append(data["item"])
        elif kind in _LAST_EVENTS:
            self.whole({"status": kind.removeprefix("response."), **data["response"]})
        elif kind == "error" or data.get("error"):
            raise self._failure(data)
        return None

    def whole(self, data: Json) -> None:
        self._note_names(data.get("id"), data.get("model"))
        if usage := data.get("usage"):
            self.usage = self._usage(usage, tier_of(data))
        status = data.get("status") or "completed"
        if data.get("error") or status not in ("completed", "incomplete"):
            raise self._failure({"error": data.get("error") or f"the response's status is {status!r}"})
        if status == "incomplete":
            reason = (data.get("incomplete_details") or {}).get("reason")
            self._note_stop(reason or "max_output_tokens", _INCOMPLETE)

        listed = data.get("output") or []
        items = self._streamed_items if len(self._streamed_items) >= len(listed) else listed
        if not items and status == "completed":
            raise broken(self.protocol.id, "it has no output")
        for item in items:
            self._read_item(item)
        if not self.reasoning:
            self._add_reasoning(_readable_reasoning(items))
        self.ended = True

    def _usage(self, usage: Json, tier: str) -> Usage:
        details = usage.get("input_tokens_details") or {}
        writes_by_lifetime = details.get("cache_write_tokens_details")
        billing = shared_billing(
            tier,
            long_cache_tokens=count(writes_by_lifetime, "ttl_12h_tokens") if writes_by_lifetime else None,
            dollars=stated_cost(usage, self.protocol.vendor),
        )
        counted = Usage(count(usage, "input_tokens"), count(usage, "output_tokens"))
        counted.cached_tokens = count(details, "cached_tokens")
        counted.cache_write_tokens = count(details, "cache_write_tokens")
        counted.reasoning_tokens = count(usage.get("output_tokens_details"), "reasoning_tokens")
        counted.billing = billing
        return counted

    def _read_item(self, item: Json) -> None:
        native = {}
        if self._has_kept_reasoning and item.get("id"):  # An id is refused without the reasoning before it.
            native["id"] = item["id"]
        if item.get("phase"):
            native["phase"] = item["phase"]
        if item["type"] == "message":
            text = ""
            for part in item.get("content") or ():
                if part["type"] == "refusal":
                    self.finish = "refusal"
                text += part.get("text" if part["type"] == "output_text" else "refusal") or ""
            self._add_text(text, native)
        elif item["type"] == "function_call":
            self._add_call(item.get("call_id"), item.get("name"), item.get("arguments"), native)
        elif item["type"] == "reasoning" and (item.get("encrypted_content") or item.get("content")):
            self._keep(given(item | {"status": None}))
            self._has_kept_reasoning = True


def _readable_reasoning(items: list[Json]) -> str:
    """OpenAI's own models give a summary, if asked to. Open models give the reasoning itself."""
    texts = []
    for item in items:
        if item["type"] == "reasoning":
            parts = item.get("content") or item.get("summary") or ()
            texts += [part["text"] for part in parts if isinstance(part, dict) and part.get("text")]
    return "\n\n".join(texts)
