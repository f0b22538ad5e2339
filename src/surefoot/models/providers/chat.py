"""OpenAI Chat Completions, and the servers that copy it."""

import re
from functools import lru_cache
from typing import Any

import orjson

from surefoot.errors import UsageError
from surefoot.models.failures import broken
from surefoot.models.media import media_of
from surefoot.models.providers.protocol import (
    CONTINUE,
    Protocol,
    Wire,
    arguments_json,
    array,
    output_name,
    result_text,
)
from surefoot.models.providers.reader import Endings, Reader, Speaker, count, stated_cost, text_of, tier_of
from surefoot.models.providers.think import Thought, after_unopened_thought
from surefoot.models.request import Messages, Request
from surefoot.types import Billing, Json, Usage

_ENDINGS: Endings = {
    **dict.fromkeys(("stop", "tool_calls", "function_call"), "stop"),
    **dict.fromkeys(("eos", "eos_token", "end_turn", "stop_sequence", "tool_use"), "stop"),  # Passed on by gateways.
    **dict.fromkeys(("length", "model_length", "max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "sensitive"), "refusal"),
}
_billing = lru_cache(16)(Billing)  # Nearly all replies say the same.
_FAILED = ("error", "abort", "insufficient_system_resource", "network_error")
_TAKE_NAMES = ("openai", "azure")  # Of speakers. Some others refuse the field.
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
_ANY_ID = re.compile(r"[\w.:-]{1,40}", re.ASCII)  # Some models read the tool's name out of their own ids.


class Chat(Protocol):
    kind = "chat"

    def path(self, stream: bool) -> str:
        return "/chat/completions"

    def reader(self, request: Request) -> "ChatReader":
        return ChatReader(self, request)

    def call_id(self, id: str) -> str:
        valid = _MISTRAL_ID if self.vendor.id == "mistral" else _ANY_ID
        return id if valid.fullmatch(id) else super().call_id(f"#{id}")

    def _tool(self, spec: Json) -> Json:
        return {"type": "function", "function": spec}

    def _items(self, messages: Messages, index: int) -> list[Json]:
        message = messages[index]
        role, content = message["role"], message.get("content")
        item: Json = {"role": "system" if role == "developer" else role, "content": text_of(content)}
        if (name := message.get("name")) and role != "tool" and self.vendor.id in _TAKE_NAMES:
            item["name"] = re.sub(r"[\s<>|/\\]", "_", str(name))[:64]
        if role == "user" and isinstance(content, list) and content:
            item["content"] = [self._part(part) for part in content]
        elif role == "tool":
            item["content"] = result_text(content)
            item["tool_call_id"] = self.call_id(message["tool_call_id"])
        elif role == "assistant":
            calls = [
                {
                    "id": self.call_id(call["id"]),
                    "type": "function",
                    "function": {
                        "name": call["function"]["name"],
                        "arguments": arguments_json(call).decode(),
                    },
                    **native,
                }
                for kind, call, native in self._parts(message)
                if kind == "call"
            ]
            if calls:
                item.update(content=item["content"] or None, tool_calls=calls)
            elif not item["content"] and self.vendor.id == "mistral":
                return []
            if self.vendor.id == "deepseek":
                item["reasoning_content"] = ""  # Required, also on messages that others wrote.
            item.update(self._own_data(message).get("fields", ()))
        return [item]

    def _moves(self, part: Json) -> bool:
        return True

    def _user_parts(self, parts: bytes) -> bytes:
        return b'{"role":"user","content":[%b]}' % parts

    def _part(self, part: Json) -> Json:
        if part["type"] == "image_url" and (detail := self._detail(part)):
            return {**part, "image_url": {**part["image_url"], "detail": detail}}
        if part["type"] != "file":
            return part
        media = media_of(part)
        if self.vendor.id == "mistral":
            return {"type": "document_url", "document_url": media.url}
        if not media.data and self.vendor.id in ("openai", "azure"):
            raise UsageError("Chat Completions takes no PDF by URL. Pass its bytes, or use openai-responses/")
        return part

    def _fields(self, request: Request, wires: list[Wire], tools: list[Wire], schema: Json | None) -> Json:
        settings, mistral = request.settings, self.vendor.id == "mistral"
        fields: Json = {
            "model": self.name,
            "messages": array(_in_mistral_order(wires) if mistral else wires),
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "random_seed" if mistral else "seed": settings.seed,
            "stop": settings.stop,
            "reasoning_effort": request.effort,
            "service_tier": self._service_tier(),
        }
        if tools:
            fields["tools"] = array(tools)
            fields["tool_choice"] = choice = "auto" if request.must_call else settings.tool_choice
            if choice not in (None, "auto", "none", "required"):
                fields["tool_choice"] = {"type": "function", "function": {"name": choice}}
        if schema:
            named = {"name": output_name(request), "schema": schema, "strict": True}
            fields["response_format"] = {"type": "json_schema", "json_schema": named}
        if request.stream:
            fields["stream"] = True
            fields["stream_options"] = None if mistral else {"include_usage": True}
        return fields


def _in_mistral_order(wires: list[Wire]) -> list[Wire]:
    """Mistral wants an assistant message after tool results, and none at the end."""

    def said(role: str, text: str) -> Wire:
        return Wire("", role, orjson.dumps({"role": role, "content": text}))

    ordered: list[Wire] = []
    for wire in wires:
        if ordered and ordered[-1].role == "tool" and wire.role in ("user", "system"):
            ordered.append(said("assistant", "OK."))
        if wire.data:
            ordered.append(wire)
    if not ordered or ordered[-1].role in ("assistant", "system"):
        ordered.append(said("user", CONTINUE))
    return ordered


class ChatReader(Reader):
    def __init__(self, protocol: Speaker, request: Request) -> None:
        super().__init__(protocol, request)
        self._chosen = False
        self._reason: Any = None
        self._latest_usage: Json | None = None
        self._tier = ""
        self._streamed = True
        self._think: Thought | None = Thought(request.traits)  # Until there is visible text.
        self._thought_apart = False  # The reasoning came in a field or between tags, so the text holds none.
        self._fragments: list[Json] = []
        self._by_index: dict[Any, Json] = {}
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._fields: Json = {}

    def whole(self, data: Json) -> None:
        self._streamed = False
        self.event(data, "message")
        self.done()

    def event(self, data: Json, holder: str = "delta") -> str | None:
        text = None
        if not self.response_model:
            self._named(data.get("id"), data.get("model"))
        if choices := data.get("choices"):
            choice = choices[0]
            if delta := choice.get(holder):
                self._chosen = True
                if text := delta.get("content"):
                    self.progressed = True
                    if self._think or type(text) is not str:
                        text = self._visible(text)
                    self.texts.append(text)
                if len(delta) > 1 or not text:
                    text = self._rest(delta, holder == "message") or text
            if reason := choice.get("finish_reason"):
                self._reason = reason
                self.request.traits.ends_with_stop |= reason == "stop"
                self._tier = tier_of(data)
                self._stopped(reason, _ENDINGS)
                if reason in _FAILED and not data.get("error"):
                    data = {**data, "error": choice.get("error") or f"it stopped with finish_reason {reason!r}"}
        if usage := data.get("usage") or ("x_groq" in data and (data["x_groq"] or {}).get("usage")):
            self._latest_usage, self._tier = usage, tier_of(data) or self._tier
            if self._reason or not self._streamed:
                self.usage = self._usage(usage)
        if data.get("error") or data.get("object") == "error":
            raise self._failure(data)
        return text

    def done(self) -> None:
        self.ended = True
        if self._latest_usage and not self.usage:
            self.usage = self._usage(self._latest_usage)

    def _visible(self, content: Any) -> str:
        text = text_of(content)
        if self._think:
            text = self._think.feed(text)
            if text:
                self._thought_apart |= self._think.closed
                self._think = None
        return text

    def _rest(self, delta: Json, whole: bool) -> str | None:
        """Read all but the content. Returns the text of a refusal."""
        for position, fragment in enumerate(delta.get("tool_calls") or ()):
            self._fragment(fragment, position if whole else fragment.get("index"))
        for name in ("reasoning_content", "reasoning"):
            if isinstance(delta.get(name), str):
                self._reasoning.setdefault(name, []).append(delta[name])
                if delta[name]:
                    self._saw_reasoning()
        for detail in delta.get("reasoning_details") or ():
            if any(detail.get(name) for name in ("text", "summary", "data")):
                self._saw_reasoning()
            self._detail(detail, whole)
        if delta.get("extra_content"):
            self._fields["extra_content"] = delta["extra_content"]
        if refusal := text_of(delta.get("refusal")):
            self.finish, self.progressed = "refusal", True
            self.texts.append(refusal)
            return text_of(delta.get("content")) + refusal
        return None

    def _saw_reasoning(self) -> None:
        self.progressed = self._thought_apart = True
        if self._think:
            self._think.expected = False

    def _fragment(self, fragment: Json, index: Any) -> None:
        function = fragment.get("function") or {}
        id, name, arguments = fragment.get("id"), function.get("name"), function.get("arguments")
        call = self._by_index.get(index)
        if call is None or _starts_another(call, id, name, arguments):
            call = self._by_index[index] = {"id": None, "name": None, "arguments": [], "native": {}}
            self._fragments.append(call)
        call["id"], call["name"] = call["id"] or id, call["name"] or name
        if arguments not in (None, ""):
            call["arguments"].append(arguments)
            self.progressed = True
        if fragment.get("extra_content"):
            call["native"]["extra_content"] = fragment["extra_content"]

    def _detail(self, detail: Json, whole: bool) -> None:
        """Streams send the text of one reasoning block in pieces, and its signature last."""
        last = self._details[-1] if self._details and not whole else {}
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if key and all(last.get(name) == detail.get(name) for name in ("type", "index")) and not last.get("signature"):
            text = (last.get(key) or "") + (detail.get(key) or "")
            last.update({name: value for name, value in detail.items() if value}, **{key: text})
        else:
            self._details.append(detail)

    def _close(self) -> None:
        if not self._chosen and self.finish == "stop":  # A refusal or a cut-off may come with no message at all.
            raise broken(self.protocol.id, "it has no choices")
        if self._reason == "tool_calls" and not self._fragments:
            raise broken(self.protocol.id, "it ends in tool calls, but holds none")
        if not self._reason:
            self._end_without_reason()
        if self._think:
            self.texts.append(self._think.rest())
        if not self._thought_apart and (answer := after_unopened_thought("".join(self.texts))) is not None:
            self.texts = [answer]
            self.request.traits.starts_in_thought = True  # So that its later streams do not show the reasoning.
        for call in self._fragments:
            pieces = call["arguments"]
            self._call(call["id"], call["name"], pieces[0] if len(pieces) == 1 else "".join(pieces), call["native"])
        if self._details:
            self._fields["reasoning_details"] = self._details
        else:
            self._fields.update({name: "".join(pieces) for name, pieces in self._reasoning.items()})
        if self._fields and self.protocol.vendor.takes_reasoning:
            self.kept["fields"] = self._fields

    def _end_without_reason(self) -> None:
        """Some vendors never give a reason, and a gateway closes a stream that broke with [DONE] all the same.

        Usage comes last, so it tells them apart.
        """
        written = self.usage.output_tokens if self.usage else 0
        expected = self.request.traits.ends_with_stop and not self._fragments
        if written >= self.request.cap > 0:
            self._stopped("length", _ENDINGS)
        elif self._streamed and (not written or expected):
            self.usage = None  # It may be a running count, and less than what is billed.
            raise broken(self.protocol.id, "the stream ended with no finish reason")
        elif not written and expected:
            raise broken(self.protocol.id, "it has neither a finish reason nor usage")

    def _usage(self, usage: Json) -> Usage:
        input, details = count(usage, "prompt_tokens"), usage.get("prompt_tokens_details")
        # Google leaves reasoning out of completion_tokens.
        output = max(count(usage, "completion_tokens"), count(usage, "total_tokens") - input)
        cached = count(details, "cached_tokens") or count(usage, "num_cached_tokens")
        cache = cached or count(usage, "prompt_cache_hit_tokens"), count(details, "cache_write_tokens")
        reasoning = count(usage.get("completion_tokens_details"), "reasoning_tokens")
        billing = _billing(self._tier, dollars=stated_cost(usage, self.protocol.vendor))
        return Usage(input, output, *cache, reasoning_tokens=reasoning, billing=billing)


def _starts_another(call: Json, id: Any, name: Any, arguments: Any) -> bool:
    """Some servers give every call the same index, and some of those the same id or none."""
    if id and call["id"] and id != call["id"]:
        return True
    if not (name and call["name"]):
        return False
    if name != call["name"]:
        return True
    try:  # The name may simply be repeated in each fragment, so look for whole arguments before it.
        return bool(arguments) and isinstance(orjson.loads("".join(call["arguments"])), dict)
    except (ValueError, TypeError) as error:
        return isinstance(error, TypeError)
