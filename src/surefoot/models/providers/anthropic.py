"""Anthropic Messages."""

import re

import orjson

from surefoot.errors import UsageError
from surefoot.models.failures import broken
from surefoot.models.media import media_of
from surefoot.models.providers import breakpoints, exact
from surefoot.models.providers.content import (
    CONTINUE,
    EMPTY,
    AnyMessage,
    arguments_json,
    content_text,
    files_of,
    given,
    parts_of,
    result_text,
    spoken_parts,
    text_part,
    thought_hash,
)
from surefoot.models.providers.protocol import Protocol, group_by_finder, stop_sequences, tool_choice
from surefoot.models.providers.reader import Endings, Reader, Speaker, count, shared_billing
from surefoot.models.providers.wire import EncodedPrompt, Turns, Wire, array
from surefoot.models.request import Messages, Request
from surefoot.types import Json, Usage

_ENDINGS: Endings = {
    **dict.fromkeys(("end_turn", "stop_sequence", "tool_use"), "stop"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("schema_enforcement_failed", "pause_turn", "server_timeout"), "again"),
    "refusal": "refusal",
}
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_THINKING_BUDGETS = {"minimal": 1024, "low": 1024, "medium": 4096, "high": 10_000}
_SMALLEST_BUDGET = 1024
_DELTA_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}
_TURNS = Turns(b'{"role":"user","content":[', b'{"role":"assistant","content":[', text_part(CONTINUE))


class Anthropic(Protocol):
    """Builds requests for `/v1/messages`."""

    kind = "anthropic"
    dialect = "anthropic"
    tool_name = re.compile(r"[A-Za-z0-9_-]{1,128}")
    valid_id = re.compile(r"[A-Za-z0-9_-]{1,64}")
    _declares_past_tools = False  # Some servers refuse past calls in a request that offers no tools.

    def learn(self, refusal: str, request: Request) -> bool:
        if not request.tools and re.search(r"must define .?tools|tools.? param|toolConfig", refusal):
            self._declares_past_tools = True
            return True
        return super().learn(refusal, request)

    def path(self, stream: bool) -> str:
        return "/v1/messages"

    def headers(self, key: str, is_token: bool) -> dict[str, str]:
        carrier = super().headers(key, is_token) if is_token else given({"x-api-key": key or None})
        return {**carrier, "anthropic-version": "2023-06-01"}

    def reader(self, request: Request) -> "AnthropicReader":
        return AnthropicReader(self, request)

    def _tool(self, spec: Json) -> Json:
        return {"name": spec["name"], "description": spec["description"], "input_schema": spec["parameters"]}

    def _part(self, part: Json) -> Json:
        if part["type"] == "text":
            return text_part(part["text"])
        media = media_of(part)
        inline = {"type": "base64", "media_type": media.mime, "data": media.data}
        source = inline if media.data else {"type": "url", "url": media.url}
        return {"type": "image" if media.is_image else "document", "source": source}

    def _items(self, messages: Messages, index: int) -> list[Json]:
        message = messages[index]
        if message["role"] == "tool":
            return [self._result(message)]
        if message["role"] == "assistant":
            return self._assistant_blocks(message)
        return [self._part(part) for part in spoken_parts(message)]

    def _result(self, message: AnyMessage) -> Json:
        content = message.get("content")
        body: str | list[Json]
        if files_of(content):
            body = [self._part(part) for part in parts_of(content)]
        else:
            text = result_text(content)
            body = text if text.strip() else EMPTY
        id = self._call_id(message["tool_call_id"])
        return {"type": "tool_result", "tool_use_id": id, "content": body, "is_error": bool(message.get("is_error"))}

    def _assistant_blocks(self, message: AnyMessage) -> list[Json]:
        blocks: list[Json] = []
        for kind, value, native in self._assistant_parts(message):
            if kind == "text":
                blocks += parts_of(value)
            elif kind == "call":
                call = {"id": self._call_id(value["id"]), "name": value["function"]["name"]}
                blocks.append({"type": "tool_use", **call, "input": orjson.Fragment(arguments_json(value))})
            elif thought_hash(native) not in self.traits.stale_thoughts:
                blocks.append(native)
        while blocks and "thinking" in blocks[-1]["type"]:  # A message may not end in thought.
            blocks.pop()
        return blocks

    def _takes_breakpoints(self) -> bool:
        return True

    def _add_breakpoints(self, request: Request, prompt: EncodedPrompt) -> None:
        """The one at the end of the transcript is the body's own `cache_control`."""
        marker = breakpoints.cache_control(request.settings)
        for wires, position in breakpoints.for_claude(prompt):
            wires[position] = wires[position].with_field("cache_control", marker)

    def _add_occasional_tools(self, request: Request, messages: Messages, prompt: EncodedPrompt) -> None:
        """A found tool is deferred: it is no part of the prompt until a result refers to it."""
        may_defer = self.traits.takes_late_tools and bool(prompt.tools)  # At least one tool must not be deferred.
        if not may_defer:
            super()._add_occasional_tools(request, messages, prompt)
            return
        for index, specs in group_by_finder(request.tools, messages).items():
            tools = [self._encoded_tool(spec) for spec in specs]
            if index is not None and not files_of(messages[index].get("content")):
                tools = [tool.with_field("defer_loading", True) for tool in tools]
                # A result that holds references may hold nothing else.
                references = [{"type": "tool_reference", "tool_name": spec["name"]} for spec in specs]
                result = self._result(messages[index]) | {"content": references}
                prompt.messages[index] = Wire(None, "tool", orjson.dumps(result))
                request.has_late_tools = True
            prompt.tools += tools

    def _fields(self, request: Request, prompt: EncodedPrompt) -> Json:
        settings = request.settings
        system, turns = _TURNS.join(prompt.messages)
        thinking, effort = thinking_for(request, self.id)
        output_format = {"type": "json_schema", "schema": prompt.schema} if prompt.schema else None
        return {
            "model": self.name,
            "system": system,
            "messages": turns,
            "cache_control": {"type": "ephemeral"} if request.caches else None,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "stop_sequences": stop_sequences(settings),
            "stream": request.stream or None,
            **self._tool_fields(request, prompt.tools),
            "thinking": thinking,
            "output_config": given({"format": output_format, "effort": effort}) or None,
        }

    def _tool_fields(self, request: Request, tools: list[Wire]) -> Json:
        choice = tool_choice(request)
        if not tools and self._declares_past_tools:
            calls = (call for message in request.messages for call in message.get("tool_calls") or ())
            names = sorted({call["function"]["name"] for call in calls})
            tools = [self._encoded_tool({"name": name}) for name in names]
            choice = "none"
        if not tools:
            return {}
        if not choice:
            return {"tools": array(tools)}
        native_choice = {"type": _CHOICES[choice]} if choice in _CHOICES else {"type": "tool", "name": choice}
        return {"tools": array(tools), "tool_choice": native_choice}


def thinking_for(request: Request, model: str) -> tuple[Json | None, str | None]:
    """Claude's `thinking`, and the effort that goes with it. A budget also sets the smallest output cap."""
    extra = request.settings.extra
    max_tokens = request.settings.max_tokens
    effort = request.effort
    thinking: Json
    if isinstance(extra, dict) and isinstance(extra.get("thinking"), dict):
        thinking = dict(extra["thinking"])
    elif not effort:
        return None, None
    elif effort == "none":
        return {"type": request.traits.thinking_off}, None
    elif not request.traits.thinking_budget:
        return {"type": "adaptive"}, "low" if effort == "minimal" else effort
    else:
        tokens = _THINKING_BUDGETS.get(effort, _THINKING_BUDGETS["high"])
        if max_tokens:
            tokens = max(_SMALLEST_BUDGET, min(tokens, max_tokens // 2))
        thinking = {"type": "enabled", "budget_tokens": tokens}

    budget = thinking.get("budget_tokens")
    if isinstance(budget, int):
        request.min_cap = budget + 1
        if max_tokens and max_tokens <= budget:
            raise UsageError(f"max_tokens must be above the thinking budget of {budget} tokens for {model}.")
    return thinking, None


class AnthropicReader(Reader):
    """Collects a reply, which is a list of blocks. A stream opens each block, and then sends its fields in pieces."""

    parse = staticmethod(exact.loads)

    def __init__(self, protocol: Speaker, request: Request) -> None:
        super().__init__(protocol, request)
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}  # By the block's index and the field's name.
        self._counts: Json = {}  # The provider's usage so far.
        self._stop_reason: object = None

    def whole(self, data: Json) -> None:
        if data.get("error"):
            raise self._failure(data)
        self._note_names(data.get("id"), data.get("model"))
        self._count(data.get("usage"))
        self._blocks = dict(enumerate(data["content"]))
        for block in self._blocks.values():
            self._add_reasoning(block.get("thinking"))
        self._stop_reason = data.get("stop_reason")
        self._end()

    def event(self, data: Json) -> str | None:
        kind = data.get("type")
        if kind == "content_block_delta":
            return self._delta(data["index"], data["delta"])
        if kind == "content_block_start":
            self.progressed = True
            block = data["content_block"]
            self._blocks[data["index"]] = block
            self._add_reasoning(block.get("thinking"))
            return content_text(block.get("text"))
        if kind == "message_start":
            message = data["message"]
            self._note_names(message.get("id"), message.get("model"))
            self._counts = dict(message.get("usage") or {})
        elif kind == "message_delta":
            self._stop_reason = data["delta"].get("stop_reason") or self._stop_reason
            self._count(data.get("usage"))
        elif kind == "message_stop":
            self._end()
        elif kind == "error" or data.get("error"):
            raise self._failure(data)
        return None

    def _delta(self, index: int, delta: Json) -> str | None:
        field = _DELTA_FIELDS.get(delta["type"], "partial_json")
        piece = content_text(delta.get(field))
        if not piece:
            return None
        self._pieces.setdefault((index, field), []).append(piece)
        self.progressed = True
        if field == "text":
            return piece
        if field == "thinking":
            self._add_reasoning(piece)
        return None

    def _end(self) -> None:
        self.ended = True
        if self._stop_reason:
            self._note_stop(self._stop_reason, _ENDINGS)

    def _count(self, usage: Json | None) -> None:
        """Take in a usage object. In a stream, each count replaces the one before it."""
        if not usage:
            return
        counts = (self._counts | given(usage)) if self._counts else usage
        self._counts = counts
        read = count(counts, "cache_read_input_tokens")
        written = count(counts, "cache_creation_input_tokens")
        writes_by_lifetime = counts.get("cache_creation")
        billing = shared_billing(
            regional=(counts.get("inference_geo") or "global") not in ("global", "not_available"),
            long_cache_tokens=count(writes_by_lifetime, "ephemeral_1h_input_tokens") if writes_by_lifetime else None,
        )
        self.usage = Usage(
            count(counts, "input_tokens") + read + written, count(counts, "output_tokens"), read, written
        )
        self.usage.reasoning_tokens = count(counts.get("output_tokens_details"), "thinking_tokens")
        self.usage.billing = billing

    def _close(self) -> None:
        if not self._stop_reason:
            raise broken(self.protocol.id, "it has no stop reason")
        # A model that chooses to say nothing still spends a token on ending its turn.
        if not self._blocks and self.finish == "stop" and not count(self._counts, "output_tokens"):
            raise broken(self.protocol.id, "it has no content")
        for (index, field), pieces in self._pieces.items():
            block = self._blocks[index]
            block[field] = (block.get(field) or "") + "".join(pieces)
        for block in self._blocks.values():
            if block["type"] == "text":
                self._add_text(block["text"])
            elif block["type"] == "tool_use":
                self._add_call(block.get("id"), block.get("name"), block.get("partial_json") or block.get("input"))
            elif block["type"] == "redacted_thinking" or (block["type"] == "thinking" and block.get("signature")):
                self._keep(block)
