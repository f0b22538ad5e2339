"""Google's Gemini API."""

import base64
import re
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import orjson

from surefoot.errors import ProviderError, UsageError
from surefoot.models.endpoint import Endpoint
from surefoot.models.failures import broken
from surefoot.models.families import EFFORTS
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
    turns,
)
from surefoot.models.providers.reader import Endings, Reader, count, text_of, tier_of
from surefoot.models.request import Messages, Request
from surefoot.types import Billing, Json, Usage

_UNSIGNED = base64.b64encode(b"skip_thought_signature_validator").decode()  # For calls that others made.
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 4096, "high": 12_288}
_ENDINGS: Endings = {
    "stop": "stop",
    "max_tokens": "length",
    **dict.fromkeys(("safety", "recitation", "prohibited_content", "blocklist", "spii", "language"), "refusal"),
    **dict.fromkeys(("model_armor", "image_safety", "image_recitation", "image_prohibited_content"), "refusal"),
    **dict.fromkeys(("other", "malformed_response", "missing_thought_signature"), "again"),
}
_BAD_CALLS = ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS")


class Gemini(Protocol):
    kind = dialect = "gemini"
    tool_name = re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}")

    def __init__(self, at: Endpoint) -> None:
        super().__init__(replace(at, name=at.name.removeprefix("models/")))

    def path(self, stream: bool) -> str:
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"/v1beta/models/{quote(self.name, safe='')}:{method}"

    def headers(self, key: str, is_token: bool) -> dict[str, str]:
        if key.startswith("ya29."):  # How Google's OAuth tokens begin. A function may as well return an API key.
            return super().headers(key, is_token)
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
            response = {"error" if message.get("is_error") else "output": result_text(content)}
            named = {"id": self.call_id(id), "name": _called(messages, index, id)}
            files = [self._part(part) for part in files_of(content)]
            return [{"functionResponse": given({**named, "response": response, "parts": files or None})}]
        if role != "assistant":
            return [self._part(part) for part in parts_of(content) or parts_of(EMPTY if role == "user" else "")]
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

    def _moves(self, part: Json) -> bool:
        media = media_of(part)
        return self.traits.tool_files == "after" or not media.data or media.mime == "image/gif"

    def _part(self, part: Json) -> Json:
        if part["type"] == "text":
            return {"text": part["text"]}
        media = media_of(part)
        if media.data:
            return {"inlineData": {"mimeType": media.mime, "data": media.data}}
        return {"fileData": {"mimeType": media.mime, "fileUri": media.url}}

    def _fields(self, request: Request, wires: list[Wire], tools: list[Wire], schema: Json | None) -> Json:
        settings = request.settings
        system, contents = turns(wires, b'{"role":"user","parts":[', b'{"role":"model","parts":[', {"text": CONTINUE})
        config = {
            "temperature": settings.temperature,
            "topP": settings.top_p,
            "seed": settings.seed,
            "stopSequences": stops(settings),
            "thinkingConfig": self._thinking(request.effort),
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
            if choice := "auto" if request.must_call else settings.tool_choice:
                mode = (
                    {"mode": _MODES[choice]} if choice in _MODES else {"mode": "ANY", "allowedFunctionNames": [choice]}
                )
                fields["toolConfig"] = {"functionCallingConfig": mode}
        return fields

    def _thinking(self, effort: str | None) -> Json | None:
        if not effort:
            return None
        if effort not in EFFORTS:
            raise UsageError(f"reasoning_effort for {self.id} must be one of: {', '.join(EFFORTS)}.")
        if self.traits.thinking_budget or effort == "none":
            return {"thinkingBudget": _BUDGETS.get(effort, _BUDGETS["high"])}
        return {"thinkingLevel": effort.upper()}


def _called(messages: Messages, index: int, id: str) -> Any:
    for earlier in range(index - 1, -1, -1):
        for call in messages[earlier].get("tool_calls") or ():
            if call["id"] == id:
                return call["function"]["name"]
    raise UsageError(f"no call with the id {id!r} comes before this result")


class GeminiReader(Reader):
    parse = staticmethod(exact.loads)
    reads_to_end = True  # There is no end marker, and usage may follow the finish reason.
    _drew = False

    def whole(self, data: Json) -> None:
        self.event(data)
        if not self.ended:
            raise broken(self.protocol.id, "it has no finished candidate")

    def event(self, data: Json) -> str | None:
        if data.get("error"):
            raise self._failure(data)
        self._named(data.get("responseId") or self.response_id, data.get("modelVersion") or self.response_model)
        candidate = (data.get("candidates") or [{}])[0]
        text = ""
        for part in (candidate.get("content") or {}).get("parts") or ():
            text += self._part(part)
        reason = candidate.get("finishReason")
        if reason:
            self.ended = True
            self._stopped(reason, _ENDINGS)
        elif (data.get("promptFeedback") or {}).get("blockReason"):
            self.ended, self.finish = True, "refusal"
        if self.ended and (usage := data.get("usageMetadata")):
            self.usage = self._usage(usage)
        if reason in _BAD_CALLS:
            raise self._bad_call(reason, candidate.get("finishMessage"))
        return text

    def _usage(self, usage: Json) -> Usage:
        written, thought = count(usage, "candidatesTokenCount"), count(usage, "thoughtsTokenCount")
        drawn = written if self._drew else 0
        if kinds := usage.get("candidatesTokensDetails"):
            drawn = sum(count(kind, "tokenCount") for kind in kinds if kind.get("modality") == "IMAGE")
        tokens = count(usage, "promptTokenCount"), written + thought, count(usage, "cachedContentTokenCount")
        billing = Billing(tier_of(usage, "serviceTier"), image_tokens=drawn)
        return Usage(*tokens, reasoning_tokens=thought, billing=billing)

    def _part(self, part: Json) -> str:
        self._drew |= "inlineData" in part
        self.progressed |= any(map(part.get, ("text", "functionCall", "inlineData")))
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

    def _bad_call(self, reason: str, message: Any) -> ProviderError:
        error = self._failure({"error": {"message": f"{reason} {message or ''}"}})
        error.retryable, error.retry_after, error.outage = True, 0, False
        error.feedback = f"Your tool call was rejected ({reason}). Call only offered tools, with valid arguments."
        return error
