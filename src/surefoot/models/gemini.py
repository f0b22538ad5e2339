"""Google's Gemini API."""

import base64
import re
from typing import Any
from urllib.parse import quote

import orjson

from surefoot.errors import ProviderError, UsageError
from surefoot.models import exact
from surefoot.models.failures import broken
from surefoot.models.media import media_of
from surefoot.models.protocol import (
    CONTINUE,
    EMPTY,
    Protocol,
    Wire,
    arguments_json,
    array,
    given,
    parts_of,
    stops,
    text_of,
    turns,
)
from surefoot.models.reader import Reader, count
from surefoot.models.request import Messages, Request
from surefoot.models.vendors import Vendor
from surefoot.types import Json, Usage

_UNSIGNED = base64.b64encode(b"skip_thought_signature_validator").decode()  # For calls that others made.
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 4096, "high": 12_288}
_REFUSED = re.compile(r"SAFETY|RECITATION|PROHIBITED|BLOCKLIST|SPII|MODEL_ARMOR|LANGUAGE")
_BAD_CALLS = ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS")
_FAILED = ("OTHER", "MALFORMED_RESPONSE", "MISSING_THOUGHT_SIGNATURE")


class Gemini(Protocol):
    dialect = "gemini"
    tool_name = re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}")

    def __init__(self, vendor: Vendor, name: str, *, own_price: bool = False) -> None:
        super().__init__(vendor, name.removeprefix("models/"), own_price=own_price)
        self._before_3 = self.name.startswith(("gemini-1", "gemini-2"))
        if self._before_3:
            self.native_output = "alone"

    def path(self, stream: bool) -> str:
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"/v1beta/models/{quote(self.name, safe='')}:{method}"

    def headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def reader(self, request: Request) -> "GeminiReader":
        return GeminiReader(self, request)

    def _without_cap(self, fields: Json) -> bytes:
        config = orjson.dumps(fields.pop("generationConfig"))[1:]
        return b"{%b%b,%b" % (b"" if config == b"}" else b",", config, orjson.dumps(fields)[1:])

    def _head(self, cap: int) -> bytes:
        return b'{"generationConfig":{"maxOutputTokens":%d' % cap

    def _tool(self, spec: Json) -> Json:
        return {"name": spec["name"], "description": spec["description"], "parametersJsonSchema": spec["parameters"]}

    def _items(self, messages: Messages, index: int) -> list[Json]:
        message = messages[index]
        role, content = message["role"], message.get("content")
        if role == "tool":
            id = message["tool_call_id"]
            response = {"error" if message.get("is_error") else "output": text_of(content)}
            named = {"id": self.call_id(id), "name": _called(messages, index, id)}
            return [{"functionResponse": {**named, "response": response}}]
        if role != "assistant":
            return [_part(part) for part in parts_of(content) or parts_of(EMPTY if role == "user" else "")]
        parts: list[Json] = []
        signature = {"thoughtSignature": _UNSIGNED}  # Only the first call of a message needs one.
        for kind, value, native in self._parts(message):
            if kind == "keep":
                parts.append(native)
            elif kind == "call":
                arguments = orjson.Fragment(arguments_json(value))
                call = {"id": self.call_id(value["id"]), "name": value["function"]["name"], "args": arguments}
                parts.append({"functionCall": call, **signature, **native})
                signature = {}
            elif value or native:
                parts.append({"text": value, **native})
        return parts

    def _fields(self, request: Request, wires: list[Wire], tools: list[Wire], schema: Json | None) -> Json:
        settings = request.settings
        system, contents = turns(wires, b'{"role":"user","parts":[', b'{"role":"model","parts":[', {"text": CONTINUE})
        config = {
            "temperature": settings.temperature,
            "topP": settings.top_p,
            "seed": settings.seed,
            "stopSequences": stops(settings),
            "thinkingConfig": self._thinking(settings.reasoning_effort),
            "responseMimeType": "application/json" if schema else None,
            "responseJsonSchema": schema,
        }
        fields: Json = {
            "generationConfig": given(config),
            "systemInstruction": system and {"parts": system},
            "contents": contents,
        }
        if tools:
            fields["tools"] = [{"functionDeclarations": array(tools)}]
            if choice := settings.tool_choice:
                mode = (
                    {"mode": _MODES[choice]} if choice in _MODES else {"mode": "ANY", "allowedFunctionNames": [choice]}
                )
                fields["toolConfig"] = {"functionCallingConfig": mode}
        return fields

    def _thinking(self, effort: str | None) -> Json | None:
        if not effort:
            return None
        if effort not in _BUDGETS:
            raise UsageError(f"reasoning_effort for {self.id} must be one of: {', '.join(_BUDGETS)}.")
        if self._before_3 or effort == "none":
            return {"thinkingBudget": _BUDGETS[effort]}
        return {"thinkingLevel": effort.upper()}


def _called(messages: Messages, index: int, id: str) -> Any:
    for earlier in range(index - 1, -1, -1):
        for call in messages[earlier].get("tool_calls") or ():
            if call["id"] == id:
                return call["function"]["name"]
    raise UsageError(f"no call with the id {id!r} comes before this result")


def _part(part: Json) -> Json:
    if part["type"] == "text":
        return {"text": part["text"]}
    media = media_of(part)
    if media.data:
        return {"inlineData": {"mimeType": media.mime, "data": media.data}}
    return {"fileData": {"mimeType": media.mime, "fileUri": media.url}}


class GeminiReader(Reader):
    parse = staticmethod(exact.loads)
    reads_to_end = True  # There is no end marker, and usage may follow the finish reason.

    def whole(self, data: Json) -> None:
        self.event(data)
        if not self.ended:
            raise broken(self.protocol.id, "it has no finished candidate")

    def event(self, data: Json) -> str | None:
        if data.get("error"):
            raise self._failure(data)
        candidate = (data.get("candidates") or [{}])[0]
        text = ""
        for part in (candidate.get("content") or {}).get("parts") or ():
            text += self._part(part)
        reason = candidate.get("finishReason")
        if reason:
            self.ended = True
            self.finish = "length" if reason == "MAX_TOKENS" else "refusal" if _REFUSED.search(reason) else "stop"
        elif (data.get("promptFeedback") or {}).get("blockReason"):
            self.ended, self.finish = True, "refusal"
        if self.ended and (usage := data.get("usageMetadata")):
            output = count(usage, "candidatesTokenCount") + count(usage, "thoughtsTokenCount")
            self.usage = Usage(count(usage, "promptTokenCount"), output, count(usage, "cachedContentTokenCount"))
        if reason in _BAD_CALLS or reason in _FAILED:
            raise self._stopped(reason, candidate.get("finishMessage"))
        return text

    def _part(self, part: Json) -> str:
        native = {"thoughtSignature": part["thoughtSignature"]} if part.get("thoughtSignature") else {}
        if call := part.get("functionCall"):
            self._call(call.get("id"), call.get("name"), call.get("args"), native)
        elif part.get("thought") or "text" not in part:
            if native and not part.keys() - {"text", "thought", "thoughtSignature"}:
                self._keep(part)
        else:
            text = text_of(part["text"])
            if not native and self.layout and self.layout[-1][::2] == ["text", {}]:
                self.texts.append(text)
                self.layout[-1][1] += len(text)
            else:
                self._text(text, native)
            return text
        return ""

    def _stopped(self, reason: str, message: Any) -> ProviderError:
        error = self._failure({"error": {"message": f"{reason} {message or ''}"}})
        error.retryable = True
        if reason in _BAD_CALLS:
            error.retry_after = 0
            error.feedback = f"Your tool call was rejected ({reason}). Call only offered tools, with valid arguments."
        return error
