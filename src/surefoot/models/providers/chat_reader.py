"""Replies from OpenAI Chat Completions, and from the servers that copy it, each with its own quirks."""

from dataclasses import dataclass
from typing import Any

import orjson

from surefoot.models.failures import broken
from surefoot.models.providers.content import Content, content_text
from surefoot.models.providers.reader import Endings, Reader, Speaker, count, shared_billing, stated_cost, tier_of
from surefoot.models.providers.think import ThinkTags, split_unopened_thought
from surefoot.models.request import Request
from surefoot.types import Json, Usage

_ENDINGS: Endings = {
    **dict.fromkeys(("stop", "tool_calls", "function_call"), "stop"),
    **dict.fromkeys(("eos", "eos_token", "end_turn", "stop_sequence", "tool_use"), "stop"),  # Passed on by gateways.
    **dict.fromkeys(("length", "model_length", "max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "sensitive"), "refusal"),
}
_FAILED = ("error", "abort", "insufficient_system_resource", "network_error")
_DETAIL_TEXT = {"reasoning.text": "text", "reasoning.summary": "summary"}  # Where each kind of detail has its text.
_REASONING_FIELDS = frozenset({"reasoning_content", "reasoning", "reasoning_details"})


@dataclass(slots=True)
class _PartialCall:
    """A tool call whose fragments are still arriving."""

    id: object
    name: object
    arguments: list[Any]  # Pieces of JSON text. A few servers send one object instead.
    native: Json | None = None

    def ends_before(self, id: object, name: object, arguments: object) -> bool:
        """Whether a fragment with this call's index is the start of another call.

        Some servers give every call the same index, and some of those give them all the same id or none.
        """
        if id and self.id and id != self.id:
            return True
        if not (name and self.name):
            return False
        if name != self.name:
            return True
        # The name may simply be repeated in each fragment, so this is another call only after whole arguments.
        return bool(arguments) and self._has_whole_arguments()

    def _has_whole_arguments(self) -> bool:
        if not all(isinstance(piece, str) for piece in self.arguments):
            return True
        try:
            return isinstance(orjson.loads("".join(self.arguments)), dict)
        except ValueError:
            return False


class ChatReader(Reader):
    """Collects a reply. A whole one is read as one chunk, which has a `message` in place of a `delta`."""

    def __init__(self, protocol: Speaker, request: Request) -> None:
        super().__init__(protocol, request)
        self._is_streamed = True
        self._has_choice = False
        self._finish_reason: object = None
        self._latest_usage: Json | None = None
        self._tier = ""
        self._has_visible_text = False
        self._tags: ThinkTags | None = None  # It holds text back, from the first content until some is visible.
        self._reasoning_came_apart = False  # In a field or between tags, so the text holds none.
        self._partial_calls: list[_PartialCall] = []  # Of a stream.
        self._calls_by_index: dict[object, _PartialCall] = {}
        # These go back to the provider with the message.
        self._reasoning_fields: dict[str, list[str]] = {}
        self._reasoning_details: list[Json] = []
        self._other_fields: Json = {}

    def whole(self, data: Json) -> None:
        self._is_streamed = False
        self.event(data)
        self.ended = True

    def event(self, data: Json) -> str | None:
        text = None
        if not self.response_model and ("model" in data or "id" in data):
            self._note_names(data.get("id"), data.get("model"))
        if choices := data.get("choices"):
            choice = choices[0]
            if delta := choice.get("delta" if self._is_streamed else "message"):
                self._has_choice = True
                if text := delta.get("content"):
                    self.progressed = True
                    if not self._has_visible_text or type(text) is not str:
                        text = self._visible(text)
                    self.texts.append(text)
                if len(delta) > 1 or not text:  # Most chunks hold nothing but text.
                    text = self._read_rest(delta) or text
            if reason := choice.get("finish_reason"):
                self._note_finish(reason, data)
                if reason in _FAILED and not data.get("error"):
                    data = {**data, "error": choice.get("error") or f"it stopped with finish_reason {reason!r}"}
        if usage := data.get("usage") or ("x_groq" in data and (data["x_groq"] or {}).get("usage")):
            self._latest_usage = usage
            self._tier = tier_of(data) or self._tier
            if self._finish_reason or not self._is_streamed:
                self.usage = self._usage(usage)
        if data.get("error") or data.get("object") == "error":
            raise self._failure(data)
        return text

    def done(self) -> None:
        self.ended = True
        if self._latest_usage and not self.usage:
            self.usage = self._usage(self._latest_usage)

    def _note_finish(self, reason: object, data: Json) -> None:
        self._finish_reason = reason
        self._tier = tier_of(data)
        if reason == "stop":
            self.request.traits.ends_with_stop = True
        self._note_stop(reason, _ENDINGS)

    def _visible(self, content: Content) -> str:
        """The content without the reasoning that a server has left in it."""
        if isinstance(content, list):  # Mistral's reasoning comes as parts.
            for part in content:
                if part["type"] == "thinking":
                    self._add_reasoning(content_text(part.get("thinking")))
        text = content_text(content)
        if self._has_visible_text:
            return text
        if not self._tags:
            is_expected = self.request.traits.starts_in_thought and not self._reasoning_came_apart
            if not is_expected and text[:1].isalnum():  # No tag starts so.
                self._has_visible_text = True
                return text
            self._tags = ThinkTags(self.reasoning, expected=is_expected)
        text = self._tags.feed(text)
        if text:
            self._reasoning_came_apart |= self._tags.closed
            self._has_visible_text = True
            self._tags = None
        return text

    def _read_rest(self, delta: Json) -> str | None:
        """Read all but the content. If this is a refusal, return the text to show."""
        for call in delta.get("tool_calls") or ():
            self._read_call(call)
        if not _REASONING_FIELDS.isdisjoint(delta):
            self._read_reasoning(delta)
        if delta.get("extra_content"):
            self._other_fields["extra_content"] = delta["extra_content"]
        if not delta.get("refusal"):
            return None
        refusal = content_text(delta["refusal"])
        self.finish = "refusal"
        self.progressed = True
        self.texts.append(refusal)
        return content_text(delta.get("content")) + refusal

    def _read_call(self, fragment: Json) -> None:
        """Read a whole call, or in a stream a fragment of one."""
        function = fragment.get("function") or {}
        id = fragment.get("id")
        name = function.get("name")
        arguments = function.get("arguments")
        native = {"extra_content": fragment["extra_content"]} if fragment.get("extra_content") else None
        if not self._is_streamed:
            self._add_call(id, name, arguments, native)
            return

        index = fragment.get("index")
        call = self._calls_by_index.get(index)
        if call is None or ((id or name) and call.ends_before(id, name, arguments)):
            call = _PartialCall(id, name, [])
            self._calls_by_index[index] = call
            self._partial_calls.append(call)
        if id or name or native:  # Most fragments hold nothing but arguments.
            call.id = call.id or id
            call.name = call.name or name
            call.native = native or call.native
        if arguments is not None and arguments != "":
            call.arguments.append(arguments)
            self.progressed = True

    def _read_reasoning(self, delta: Json) -> None:
        readable = ""
        for name in ("reasoning_content", "reasoning"):
            piece = delta.get(name)
            if isinstance(piece, str):
                self._reasoning_fields.setdefault(name, []).append(piece)
                readable = readable or piece
            elif isinstance(piece, dict):  # As any-llm gives it.
                readable = readable or piece.get("content") or ""
        details = delta.get("reasoning_details") or ()
        if details:  # OpenRouter sends the same text in both places.
            readable = readable or "".join(detail.get("text") or detail.get("summary") or "" for detail in details)
        if readable or any(detail.get("data") for detail in details):
            self._add_reasoning(readable)
            self.progressed = True
            self._reasoning_came_apart = True
            if self._tags:
                self._tags.expected = False
        for detail in details:
            self._add_detail(detail)

    def _add_detail(self, detail: Json) -> None:
        """A stream sends the text of one block of reasoning in pieces, and its signature last."""
        last = self._reasoning_details[-1] if self._reasoning_details and self._is_streamed else {}
        text_field = _DETAIL_TEXT.get(detail.get("type", ""))
        is_same_block = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if not text_field or not is_same_block or last.get("signature"):
            self._reasoning_details.append(detail)
            return
        text = (last.get(text_field) or "") + (detail.get(text_field) or "")
        last.update({name: value for name, value in detail.items() if value})
        last[text_field] = text

    def _close(self) -> None:
        for call in self._partial_calls:
            arguments = call.arguments[0] if len(call.arguments) == 1 else "".join(call.arguments)
            self._add_call(call.id, call.name, arguments, call.native)
        if not self._has_choice and self.finish == "stop":  # A refusal or a cut-off may come with no message at all.
            raise broken(self.protocol.id, "it has no choices")
        if self._finish_reason == "tool_calls" and not self.calls:
            raise broken(self.protocol.id, "it ends in tool calls, but holds none")
        if not self._finish_reason:
            self._end_without_reason()

        if self._tags:
            self.texts.append(self._tags.rest())
        if self.texts and not self._reasoning_came_apart and (halves := split_unopened_thought("".join(self.texts))):
            thought, answer = halves
            self._add_reasoning(thought)
            self.texts = [answer]
            self.request.traits.starts_in_thought = True  # So that its later streams do not show the reasoning.

        fields = self._other_fields
        if self._reasoning_details:
            fields["reasoning_details"] = self._reasoning_details
        elif self._reasoning_fields:
            fields.update({name: "".join(pieces) for name, pieces in self._reasoning_fields.items()})
        if fields and self.protocol.vendor.takes_reasoning:
            self.kept["fields"] = fields

    def _end_without_reason(self) -> None:
        """Judge a reply that has no finish reason.

        Some vendors never give one, but a gateway also closes a broken stream with [DONE]. Usage comes last in a whole
        reply, so it tells the two apart.
        """
        written = self.usage.output_tokens if self.usage else 0
        reason_was_due = self.request.traits.ends_with_stop and not self.calls
        if written >= self.request.cap > 0:
            self._note_stop("length", _ENDINGS)
        elif self._is_streamed and (not written or reason_was_due):
            self.usage = None  # It may be a running count, and less than what is billed.
            raise broken(self.protocol.id, "the stream ended with no finish reason")
        elif not written and reason_was_due:
            raise broken(self.protocol.id, "it has neither a finish reason nor usage")

    def _usage(self, usage: Json) -> Usage:
        input_tokens = count(usage, "prompt_tokens")
        output_tokens = count(usage, "completion_tokens")
        total = count(usage, "total_tokens")
        if total > input_tokens + output_tokens:  # Google leaves reasoning out of completion_tokens.
            output_tokens = total - input_tokens
        details = usage.get("prompt_tokens_details")
        cached_tokens = (
            count(details, "cached_tokens")
            or count(usage, "num_cached_tokens")  # Mistral
            or count(usage, "prompt_cache_hit_tokens")  # DeepSeek
        )
        counted = Usage(input_tokens, output_tokens, cached_tokens, count(details, "cache_write_tokens"))
        counted.reasoning_tokens = count(usage.get("completion_tokens_details"), "reasoning_tokens")
        counted.billing = shared_billing(self._tier, dollars=stated_cost(usage, self.protocol.vendor))
        return counted
