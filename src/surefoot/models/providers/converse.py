"""Amazon Bedrock's Converse API: its requests and replies. `bedrock.py` carries them through boto3."""

import base64
import re
from collections.abc import Sequence

import orjson

from surefoot.errors import UsageError
from surefoot.models.failures import broken
from surefoot.models.media import media_of
from surefoot.models.providers import breakpoints
from surefoot.models.providers.anthropic import thinking_for
from surefoot.models.providers.content import (
    CONTINUE,
    EMPTY,
    AnyMessage,
    arguments_json,
    files_of,
    given,
    parts_of,
    result_text,
    spoken_parts,
    text_part,
    thought_hash,
)
from surefoot.models.providers.protocol import Protocol, stop_sequences, tool_choice
from surefoot.models.providers.reader import Endings, Reader, Speaker, count, shared_billing
from surefoot.models.providers.wire import EncodedPrompt, Turns, array
from surefoot.models.request import Messages, Request
from surefoot.types import Json, ModelSettings, Usage

_ENDINGS: Endings = {
    **dict.fromkeys(("end_turn", "stop_sequence", "tool_use"), "stop"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("guardrail_intervened", "content_filtered"), "refusal"),
    **dict.fromkeys(("malformed_model_output", "malformed_tool_use"), "again"),
}
_TURNS = Turns(b'{"role":"user","content":[', b'{"role":"assistant","content":[', {"text": CONTINUE})


class Converse(Protocol):
    """Builds the arguments of boto3's `converse`, as JSON. Files and redacted reasoning are still base64 in it."""

    kind = "converse"
    valid_id = re.compile(r"[A-Za-z0-9_-]{1,64}")

    def path(self, stream: bool) -> str:
        return "/converse-stream" if stream else "/converse"

    def reader(self, request: Request) -> "ConverseReader":
        return ConverseReader(self, request)

    def prepare(
        self, messages: Messages, tools: Sequence[Json], settings: ModelSettings, output: Json | None, stream: bool
    ) -> Request:
        # Converse refuses past calls unless tools are offered, and it has no way to forbid the use of those.
        if not tools or settings.tool_choice == "none":
            return super().prepare([*map(_with_calls_as_text, messages)], (), settings, output, stream)
        return super().prepare(messages, tools, settings, output, stream)

    def _tool(self, spec: Json) -> Json:
        description = spec["description"] or None  # An empty one is refused.
        fields = {"name": spec["name"], "description": description, "inputSchema": {"json": spec["parameters"]}}
        return {"toolSpec": given(fields)}

    def _must_follow_results(self, part: Json) -> bool:
        return True  # Only some models take a file inside a result.

    def _part(self, part: Json) -> Json:
        if part["type"] == "text":
            return {"text": part["text"]}
        media = media_of(part)
        if not media.data:
            raise UsageError("Bedrock takes no file by URL. Pass its bytes")
        source = {"bytes": media.data}
        if media.is_image:
            return {"image": {"format": media.mime.removeprefix("image/"), "source": source}}
        return {"document": {"format": "pdf", "name": "document", "source": source}}

    def _items(self, messages: Messages, index: int) -> list[Json]:
        message = messages[index]
        if message["role"] == "tool":
            text = result_text(message.get("content"))
            content = [{"text": text if text.strip() else EMPTY}]
            return [{"toolResult": {"toolUseId": self._call_id(message["tool_call_id"]), "content": content}}]
        if message["role"] == "assistant":
            return self._assistant_blocks(message)
        return [self._part(part) for part in spoken_parts(message)]

    def _assistant_blocks(self, message: AnyMessage) -> list[Json]:
        blocks: list[Json] = []
        for kind, value, native in self._assistant_parts(message):
            if kind == "text":
                blocks += map(self._part, parts_of(value))
            elif kind == "call":
                call = {"toolUseId": self._call_id(value["id"]), "name": value["function"]["name"]}
                blocks.append({"toolUse": {**call, "input": orjson.Fragment(arguments_json(value))}})
            elif thought_hash(native) not in self.traits.stale_thoughts:
                reasoning = {"redactedContent": native["data"]} if "data" in native else {"reasoningText": native}
                blocks.append({"reasoningContent": reasoning})
        while blocks and "reasoningContent" in blocks[-1]:  # A message may not end in thought.
            blocks.pop()
        return blocks

    def _takes_breakpoints(self) -> bool:
        # Bedrock denies access to a request that asks to cache for a model that cannot.
        return self.traits.cache_rules == "claude" and not re.search(r"claude-(3|v2|instant)", self.name)

    def _add_breakpoints(self, request: Request, prompt: EncodedPrompt) -> None:
        """Here a breakpoint is a block of its own."""
        lifetime = breakpoints.cache_control(request.settings).get("ttl")
        marker = orjson.dumps({"cachePoint": given({"type": "default", "ttl": lifetime})})
        end = (prompt.messages, len(prompt.messages) - 1)
        for wires, position in [*breakpoints.for_claude(prompt), end]:
            if wires[position].data:
                wires[position] = wires[position].with_data(wires[position].data + b"," + marker)

    def _fields(self, request: Request, prompt: EncodedPrompt) -> Json:
        settings = request.settings
        system, turns = _TURNS.join(prompt.messages)
        config = {
            "temperature": settings.temperature,
            "topP": settings.top_p,
            "stopSequences": stop_sequences(settings),
        }
        return {
            "system": system,
            "messages": turns,
            "inferenceConfig": given(config),
            "toolConfig": _tool_config(request, prompt),
            "additionalModelRequestFields": self._thinking(request),
        }

    def _thinking(self, request: Request) -> Json | None:
        if not request.effort:
            return None
        may_be_claude = self.traits.cache_rules == "claude" or "arn:" in self.name  # An ARN need not name its model.
        if may_be_claude:
            thinking, effort = thinking_for(request, self.id)
            return given({"thinking": thinking, "output_config": {"effort": effort} if effort else None})
        if request.effort == "none":
            return None
        raise UsageError(
            f"On Bedrock only Claude takes reasoning_effort. Put the field that {self.id} has for it in "
            'ModelSettings(extra={"additionalModelRequestFields": ...}).'
        )


def _tool_config(request: Request, prompt: EncodedPrompt) -> Json | None:
    if not prompt.tools:
        return None
    config: Json = {"tools": array(prompt.tools)}
    choice = tool_choice(request)
    if choice == "required":
        config["toolChoice"] = {"any": {}}
    elif choice not in (None, "auto"):
        config["toolChoice"] = {"tool": {"name": choice}}
    return config


def _with_calls_as_text(message: AnyMessage) -> AnyMessage:
    """A message with tool calls, or a tool's result, as an ordinary message that says the same."""
    content = message.get("content")
    if message["role"] == "tool":
        label = f"[Not from the user: the result of the tool call {message['tool_call_id']}]"
        return {"role": "user", "content": [text_part(f"{label}\n{result_text(content)}"), *files_of(content)]}
    if not message.get("tool_calls"):
        return message
    lines = [result_text(content)] if content else []
    for call in message["tool_calls"]:
        lines.append(f"[Tool call {call['id']}: {call['function']['name']} with {arguments_json(call)}]")
    return {"role": "assistant", "content": "\n".join(lines)}


class ConverseReader(Reader):
    """Collects a reply as boto3 gives it. A whole one is read as a stream in which each block has one delta."""

    def __init__(self, protocol: Speaker, request: Request) -> None:
        super().__init__(protocol, request)
        self._tool_uses: dict[int, Json] = {}  # By the block's index.
        self._pieces: dict[int, dict[str, list[str]]] = {}  # By the block's index, and then the kind of content.

    def whole(self, data: Json) -> None:
        for index, block in enumerate(data["output"]["message"]["content"]):
            if "toolUse" in block:
                self._start_call(index, block["toolUse"])
            elif reasoning := block.get("reasoningContent"):
                self._read_delta(index, {"reasoningContent": reasoning.get("reasoningText", reasoning)})
            else:
                self._read_delta(index, block)
        self.event({"messageStop": data, "metadata": data})

    def event(self, data: Json) -> str | None:
        if delta := data.get("contentBlockDelta"):
            return self._read_delta(delta["contentBlockIndex"], delta["delta"])
        if (start := data.get("contentBlockStart")) and "toolUse" in start["start"]:
            self._start_call(start["contentBlockIndex"], start["start"]["toolUse"])
        if stop := data.get("messageStop"):
            self.ended = True
            self._note_stop(stop.get("stopReason"), _ENDINGS)
        if usage := data.get("metadata", {}).get("usage"):
            self.usage = _usage(usage)
        return None

    def _start_call(self, index: int, tool_use: Json) -> None:
        self._tool_uses[index] = tool_use
        self._pieces[index] = {}

    def _read_delta(self, index: int, delta: Json) -> str | None:
        reasoning = delta.get("reasoningContent", {})
        new = {
            "text": delta.get("text"),
            "arguments": delta.get("toolUse", {}).get("input"),
            "thought": reasoning.get("text"),
            "signature": reasoning.get("signature"),
            "redacted": base64.b64encode(reasoning.get("redactedContent", b"")).decode(),
        }
        for kind, piece in new.items():
            if piece:
                self._pieces.setdefault(index, {}).setdefault(kind, []).append(piece)
                self.progressed = True
        self._add_reasoning(new["thought"])
        return str(new["text"]) if new["text"] else None

    def _close(self) -> None:
        if not self._pieces and self.finish == "stop" and not (self.usage and self.usage.output_tokens):
            raise broken(self.protocol.id, "it has no content")
        for index, pieces in self._pieces.items():
            block = {kind: "".join(each) for kind, each in pieces.items()}
            if call := self._tool_uses.get(index):
                self._add_call(call.get("toolUseId"), call.get("name"), block.get("arguments") or call.get("input"))
            elif "text" in block:
                self._add_text(block["text"])
            elif "signature" in block:
                self._keep({"text": block.get("thought", ""), "signature": block["signature"]})
            elif "redacted" in block:
                self._keep({"data": block["redacted"]})


def _usage(usage: Json) -> Usage:
    read = count(usage, "cacheReadInputTokens")
    written = count(usage, "cacheWriteInputTokens")
    writes_by_lifetime = usage.get("cacheDetails") or ()
    long_writes = sum(count(each, "inputTokens") for each in writes_by_lifetime if each.get("ttl") == "1h")
    return Usage(
        input_tokens=count(usage, "inputTokens") + read + written,
        output_tokens=count(usage, "outputTokens"),
        cached_tokens=read,
        cache_write_tokens=written,
        billing=shared_billing(long_cache_tokens=long_writes if writes_by_lifetime else None),
    )
