"""Anthropic Messages."""

import re
from typing import Any

import orjson

from surefoot.errors import UsageError
from surefoot.models.failures import broken
from surefoot.models.media import media_of
from surefoot.models.providers import exact
from surefoot.models.providers.protocol import (
    CONTINUE,
    EMPTY,
    Protocol,
    Wire,
    arguments_json,
    array,
    files_of,
    given,
    parts_of,
    result_text,
    stops,
    thought_hash,
    turns,
)
from surefoot.models.providers.reader import Endings, Reader, Speaker, count, text_of
from surefoot.models.request import Messages, Request
from surefoot.types import Billing, Json, Usage

_ENDINGS: Endings = {
    **dict.fromkeys(("end_turn", "stop_sequence", "tool_use"), "stop"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("schema_enforcement_failed", "pause_turn", "server_timeout"), "again"),
    "refusal": "refusal",
}
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_BUDGETS = {"minimal": 1024, "low": 1024, "medium": 4096, "high": 10_000}
_DELTAS = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}


class Anthropic(Protocol):
    kind = dialect = "anthropic"
    tool_name = re.compile(r"[A-Za-z0-9_-]{1,128}")
    valid_id = re.compile(r"[A-Za-z0-9_-]{1,64}")
    _declares_past_tools = False

    def learn(self, refusal: str, request: Request) -> bool:
        # Some servers refuse past calls when no tools are offered.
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

    def _items(self, messages: Messages, index: int) -> list[Json]:
        message = messages[index]
        role, content = message["role"], message.get("content")
        if role == "tool":
            result = {"type": "tool_result", "tool_use_id": self.call_id(message["tool_call_id"])}
            text = result_text(content)
            body = [self._part(part) for part in parts_of(content)] if files_of(content) else text.strip() and text
            return [{**result, "content": body or EMPTY, "is_error": bool(message.get("is_error"))}]
        if role != "assistant":
            return [self._part(part) for part in parts_of(content) or parts_of(EMPTY if role == "user" else "")]
        blocks: list[Json] = []
        for kind, value, native in self._parts(message):
            if kind == "keep":
                if thought_hash(native) not in self.traits.stale_thoughts:
                    blocks.append(native)
            elif kind == "text":
                blocks += parts_of(value)
            else:
                call = {"id": self.call_id(value["id"]), "name": value["function"]["name"]}
                blocks.append({"type": "tool_use", **call, "input": orjson.Fragment(arguments_json(value))})
        while blocks and "thinking" in blocks[-1]["type"]:  # A message may not end in thought.
            blocks.pop()
        return blocks

    def _fields(self, request: Request, wires: list[Wire], tools: list[Wire], schema: Json | None) -> Json:
        settings = request.settings
        opening = b'{"role":"user","content":[', b'{"role":"assistant","content":['
        system, messages = turns(wires, *opening, {"type": "text", "text": CONTINUE})
        fields: Json = {
            "model": self.name,
            "system": system,
            "messages": messages,
            "cache_control": {"type": "ephemeral"},
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "stop_sequences": stops(settings),
            "stream": request.stream or None,
        }
        choice = "auto" if request.must_call else settings.tool_choice
        if not tools and self._declares_past_tools:
            used = {
                call["function"]["name"] for message in request.messages for call in message.get("tool_calls") or ()
            }
            tools, choice = [self._encode_tool({"name": name}) for name in sorted(used)], "none"
        if tools:
            fields["tools"] = array(tools)
            if choice:
                fields["tool_choice"] = (
                    {"type": _CHOICES[choice]} if choice in _CHOICES else {"type": "tool", "name": choice}
                )
        config: Json = {"format": {"type": "json_schema", "schema": schema}} if schema else {}
        fields["thinking"] = self._thinking(request, config)
        fields["output_config"] = config or None
        return fields

    def _thinking(self, request: Request, config: Json) -> Json | None:
        settings, thinking = request.settings, None
        effort, most = request.effort, settings.max_tokens
        if isinstance(settings.extra, dict) and isinstance(own := settings.extra.get("thinking"), dict):
            thinking = dict(own)
        elif effort == "none":
            thinking = {"type": self.traits.thinking_off}
        elif effort and self.traits.thinking_budget:
            budget = _BUDGETS.get(effort, _BUDGETS["high"])
            thinking = {"type": "enabled", "budget_tokens": max(1024, min(budget, most // 2)) if most else budget}
        elif effort:
            thinking, config["effort"] = {"type": "adaptive"}, "low" if effort == "minimal" else effort
        if thinking and isinstance(tokens := thinking.get("budget_tokens"), int):
            request.min_cap = tokens + 1
            if most and most <= tokens:
                raise UsageError(f"max_tokens must be above the thinking budget of {tokens} tokens for {self.id}.")
        return thinking

    def _part(self, part: Json) -> Json:
        if part["type"] == "text":
            return {"type": "text", "text": part["text"]}
        media = media_of(part)
        inline = {"type": "base64", "media_type": media.mime, "data": media.data}
        source = inline if media.data else {"type": "url", "url": media.url}
        return {"type": "image" if media.is_image else "document", "source": source}


class AnthropicReader(Reader):
    parse = staticmethod(exact.loads)

    def __init__(self, protocol: Speaker, request: Request) -> None:
        super().__init__(protocol, request)
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._counts: Json = {}
        self._reason: Any = None

    def whole(self, data: Json) -> None:
        if data.get("error"):
            raise self._failure(data)
        self._named(data.get("id"), data.get("model"))
        self._count(data.get("usage"))
        self._blocks = dict(enumerate(data["content"]))
        self._reason = data.get("stop_reason")
        self._end()

    def _end(self) -> None:
        self.ended = True
        if self._reason:
            self._stopped(self._reason, _ENDINGS)

    def event(self, data: Json) -> str | None:
        kind = data.get("type")
        if kind == "content_block_delta":
            delta = data["delta"]
            field = _DELTAS.get(delta["type"], "partial_json")
            piece = text_of(delta.get(field))
            if piece:
                self._pieces.setdefault((data["index"], field), []).append(piece)
                self.progressed = True
            return piece if field == "text" else None
        if kind == "content_block_start":
            self.progressed = True
            block = self._blocks[data["index"]] = data["content_block"]
            return text_of(block.get("text"))
        if kind == "message_start":
            self._named(data["message"].get("id"), data["message"].get("model"))
            self._counts = dict(data["message"].get("usage") or {})
        elif kind == "message_delta":
            self._reason = data["delta"].get("stop_reason") or self._reason
            self._count(data.get("usage"))
        elif kind == "message_stop":
            self._end()
        elif kind == "error" or data.get("error"):
            raise self._failure(data)
        return None

    def _count(self, usage: Json | None) -> None:
        if usage:
            counts = self._counts = self._counts | given(usage)
            read, written = count(counts, "cache_read_input_tokens"), count(counts, "cache_creation_input_tokens")
            fresh = count(counts, "input_tokens")
            self.usage = Usage(fresh + read + written, count(counts, "output_tokens"), read, written)
            self.usage.reasoning_tokens = count(counts.get("output_tokens_details"), "thinking_tokens")
            writes, region = counts.get("cache_creation"), counts.get("inference_geo") or "global"
            self.usage.billing = Billing(
                regional=region not in ("global", "not_available"),
                long_cache_tokens=count(writes, "ephemeral_1h_input_tokens") if writes else None,
            )

    def _close(self) -> None:
        if not self._reason:
            raise broken(self.protocol.id, "it has no stop reason")
        # A model that chooses to say nothing still spends a token on ending its turn.
        if not self._blocks and self.finish == "stop" and not count(self._counts, "output_tokens"):
            raise broken(self.protocol.id, "it has no content")
        for (index, field), pieces in self._pieces.items():
            block = self._blocks[index]
            block[field] = (block.get(field) or "") + "".join(pieces)
        for block in self._blocks.values():
            if block["type"] == "text":
                self._text(block["text"])
            elif block["type"] == "tool_use":
                self._call(block.get("id"), block.get("name"), block.get("partial_json") or block.get("input"))
            elif block["type"] == "redacted_thinking" or (block["type"] == "thinking" and block.get("signature")):
                self._keep(block)
