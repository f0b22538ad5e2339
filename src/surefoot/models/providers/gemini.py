"""Google's Gemini API. It caches the start of a prompt by itself, and takes no breakpoints."""

import base64
import re
from dataclasses import replace
from urllib.parse import quote

import orjson

from surefoot.errors import ProviderError, UsageError
from surefoot.models.endpoint import Endpoint
from surefoot.models.failures import broken
from surefoot.models.families import EFFORTS
from surefoot.models.media import media_of
from surefoot.models.providers import exact
from surefoot.models.providers.content import (
    CONTINUE,
    AnyMessage,
    arguments_json,
    content_text,
    files_of,
    given,
    result_text,
    spoken_parts,
)
from surefoot.models.providers.protocol import Protocol, stop_sequences, tool_choice
from surefoot.models.providers.reader import Endings, Reader, count, shared_billing, tier_of
from surefoot.models.providers.wire import EncodedPrompt, Turns, array
from surefoot.models.request import Messages, Request
from surefoot.types import Json, Usage

_UNSIGNED = base64.b64encode(b"skip_thought_signature_validator").decode()  # For calls that another model made.
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_THINKING_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 4096, "high": 12_288}
_ENDINGS: Endings = {
    "stop": "stop",
    "max_tokens": "length",
    **dict.fromkeys(("safety", "recitation", "prohibited_content", "blocklist", "spii", "language"), "refusal"),
    **dict.fromkeys(("model_armor", "image_safety", "image_recitation", "image_prohibited_content"), "refusal"),
    **dict.fromkeys(("other", "malformed_response", "missing_thought_signature"), "again"),
}
_BAD_CALLS = ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS")
_TURNS = Turns(b'{"role":"user","parts":[', b'{"role":"model","parts":[', {"text": CONTINUE})


class Gemini(Protocol):
    """Builds requests for `generateContent`."""

    kind = "gemini"
    dialect = "gemini"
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

    def _head(self, cap: int) -> bytes:
        return b'{"generationConfig":{"maxOutputTokens":%d' % cap

    def _without_cap(self, fields: Json) -> bytes:
        """The cap belongs inside `generationConfig`, which `_head` leaves open. So the rest of that comes first."""
        config = fields.pop("generationConfig")
        rest_of_config = b"," + orjson.dumps(config)[1:] if config else b"}"
        return b"{%b,%b" % (rest_of_config, orjson.dumps(fields)[1:])

    def _tool(self, spec: Json) -> Json:
        return {"name": spec["name"], "description": spec["description"], "parametersJsonSchema": spec["parameters"]}

    def _items(self, messages: Messages, index: int) -> list[Json]:
        message = messages[index]
        if message["role"] == "tool":
            return [self._result(message, _name_of_call(messages, index))]
        if message["role"] == "assistant":
            return self._model_parts(message)
        return [self._part(part) for part in spoken_parts(message)]

    def _result(self, message: AnyMessage, tool_name: str) -> Json:
        content = message.get("content")
        result = {
            "id": self._call_id(message["tool_call_id"]),
            "name": tool_name,
            "response": {"error" if message.get("is_error") else "output": result_text(content)},
            "parts": [self._part(part) for part in files_of(content)] or None,
        }
        return {"functionResponse": given(result)}

    def _model_parts(self, message: AnyMessage) -> list[Json]:
        parts: list[Json] = []
        signature = {"thoughtSignature": _UNSIGNED}  # Only the first call of a message needs one.
        for kind, value, native in self._assistant_parts(message):
            if kind == "keep":
                parts.append(native)
            elif kind == "call":
                arguments = orjson.Fragment(arguments_json(value))
                call = {"id": self._call_id(value["id"]), "name": value["function"]["name"], "args": arguments}
                parts.append({"functionCall": call, **signature, **native})
                signature = {}
            elif value or native:
                parts.append({"text": value, **native})
        return parts

    def _must_follow_results(self, part: Json) -> bool:
        media = media_of(part)
        return self.traits.tool_files == "after" or not media.data or media.mime == "image/gif"

    def _part(self, part: Json) -> Json:
        if part["type"] == "text":
            return {"text": part["text"]}
        media = media_of(part)
        if media.data:
            return {"inlineData": {"mimeType": media.mime, "data": media.data}}
        return {"fileData": {"mimeType": media.mime, "fileUri": media.url}}

    def _fields(self, request: Request, prompt: EncodedPrompt) -> Json:
        settings = request.settings
        system, turns = _TURNS.join(prompt.messages)
        config = {
            "temperature": settings.temperature,
            "topP": settings.top_p,
            "seed": settings.seed,
            "stopSequences": stop_sequences(settings),
            "thinkingConfig": self._thinking(request.effort),
            "responseMimeType": "application/json" if prompt.schema else None,
            "responseJsonSchema": prompt.schema,
        }
        fields: Json = {
            "generationConfig": given(config),
            "systemInstruction": {"parts": system} if system else None,
            "contents": turns,
        }
        if prompt.tools:
            fields["tools"] = [{"functionDeclarations": array(prompt.tools)}]
            if choice := tool_choice(request):
                named_choice = {"mode": "ANY", "allowedFunctionNames": [choice]}
                mode = {"mode": _MODES[choice]} if choice in _MODES else named_choice
                fields["toolConfig"] = {"functionCallingConfig": mode}
        return fields

    def _thinking(self, effort: str | None) -> Json | None:
        if not effort:
            return None
        if effort not in EFFORTS:
            raise UsageError(f"reasoning_effort for {self.id} must be one of: {', '.join(EFFORTS)}.")
        if self.traits.thinking_budget or effort == "none":
            return {"thinkingBudget": _THINKING_BUDGETS.get(effort, _THINKING_BUDGETS["high"])}
        return {"thinkingLevel": effort.upper()}


def _name_of_call(messages: Messages, index: int) -> str:
    """The name of the tool whose result is `messages[index]`."""
    id = messages[index]["tool_call_id"]
    for earlier in range(index - 1, -1, -1):
        for call in messages[earlier].get("tool_calls") or ():
            if call["id"] == id:
                return str(call["function"]["name"])
    raise UsageError(f"no call with the id {id!r} comes before this result")


class GeminiReader(Reader):
    """Collects a reply. Each event of a stream has the shape of a whole reply, with the next few parts."""

    parse = staticmethod(exact.loads)
    reads_to_end = True  # There is no end marker, and usage may follow the finish reason.
    _has_drawn = False

    def whole(self, data: Json) -> None:
        self.event(data)
        if not self.ended:
            raise broken(self.protocol.id, "it has no finished candidate")

    def event(self, data: Json) -> str | None:
        if data.get("error"):
            raise self._failure(data)
        self._note_names(data.get("responseId") or self.response_id, data.get("modelVersion") or self.response_model)
        candidate = (data.get("candidates") or [{}])[0]
        parts = (candidate.get("content") or {}).get("parts") or ()
        text = "".join(map(self._read_part, parts))
        reason = candidate.get("finishReason")
        if reason:
            self.ended = True
            self._note_stop(reason, _ENDINGS)
        elif (data.get("promptFeedback") or {}).get("blockReason"):
            self.ended = True
            self.finish = "refusal"
        if self.ended and (usage := data.get("usageMetadata")):
            self.usage = self._usage(usage)
        if reason in _BAD_CALLS:
            raise self._bad_call(reason, candidate.get("finishMessage"))
        return text

    def _usage(self, usage: Json) -> Usage:
        written = count(usage, "candidatesTokenCount")
        thought = count(usage, "thoughtsTokenCount")
        drawn = written if self._has_drawn else 0
        if kinds := usage.get("candidatesTokensDetails"):
            drawn = sum(count(kind, "tokenCount") for kind in kinds if kind.get("modality") == "IMAGE")
        counted = Usage(count(usage, "promptTokenCount"), written + thought, count(usage, "cachedContentTokenCount"))
        counted.reasoning_tokens = thought
        counted.billing = shared_billing(tier_of(usage, "serviceTier"), image_tokens=drawn)
        return counted

    def _read_part(self, part: Json) -> str:
        """Take in one part, and return its visible text."""
        if "inlineData" in part:
            self._has_drawn = True
        if part.get("text") or part.get("functionCall") or part.get("inlineData"):
            self.progressed = True
        native = {"thoughtSignature": part["thoughtSignature"]} if part.get("thoughtSignature") else {}
        if call := part.get("functionCall"):
            self._add_call(call.get("id"), call.get("name"), call.get("args"), native)
            return ""
        if part.get("thought") or "text" not in part:
            self._add_reasoning(part.get("text"))
            if native and part.keys() <= {"text", "thought", "thoughtSignature"}:
                self._keep(part)
            return ""

        text = content_text(part["text"])
        last_kind, _, last_native = self.layout[-1] if self.layout else (None, 0, None)
        if last_kind == "text" and not last_native and not native:  # The pieces of a stream make one part.
            self.texts.append(text)
            self.layout[-1][1] += len(text)
        else:
            self._add_text(text, native)
        return text

    def _bad_call(self, reason: str, message: object) -> ProviderError:
        """The model's own mistake, which it is asked at once to correct."""
        error = self._failure({"error": {"message": f"{reason} {message or ''}"}})
        error.retryable = True
        error.retry_after = 0
        error.outage = False
        error.feedback = f"Your tool call was rejected ({reason}). Call only offered tools, with valid arguments."
        return error
