"""What the four protocols share in building a request. Nothing here touches the network."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from surefoot.errors import UsageError
from surefoot.models import exact, schemas
from surefoot.models.extra import merge_extra
from surefoot.models.media import UNKNOWN_TOKENS, media_of, token_bound
from surefoot.models.request import Messages, Request
from surefoot.models.vendors import Vendor
from surefoot.types import Json, ModelSettings, Sealed

if TYPE_CHECKING:
    from surefoot.models.reader import Reader

HIDDEN_TOKENS = 2048  # What a provider may add to a request.
CONTINUE = "Continue."  # For providers that want the user to speak first and last.
EMPTY = "(empty)"
_OUTPUT_INSTRUCTION = "Give your final answer as one JSON object, with no other text. It must match this JSON Schema:\n"
_ABOUT_OUTPUT = r"(?i)schema|(response|output|text).?format|output_config|mime.?type|structured|grammar|json mode"
_ROLES = ("system", "developer", "user", "assistant", "tool")


class Wire(NamedTuple):
    """A message or tool in one protocol: JSON items with commas between them."""

    by: str
    role: str
    data: bytes
    media_bytes: int = 0
    media_tokens: int = 0


class Protocol(ABC):
    """One wire format, as one vendor speaks it for one model."""

    dialect = "openai"  # Of output schemas.
    tool_name = re.compile(r"[A-Za-z0-9_-]{1,64}")
    valid_id = re.compile(r"[A-Za-z0-9_-]{1,40}")

    def __init__(self, vendor: Vendor, name: str, *, own_price: bool = False) -> None:
        self.vendor = vendor
        self.name = name
        self.id = f"{vendor.id}/{name}"
        self.own_price = own_price
        self.cap_field = vendor.cap_field
        self.both_caps = vendor.both_caps
        self.native_output = vendor.native_output
        self.lessons = 0

    @abstractmethod
    def path(self, stream: bool) -> str: ...

    @abstractmethod
    def reader(self, request: Request) -> "Reader": ...

    @abstractmethod
    def _items(self, messages: Messages, index: int) -> list[Json]:
        """The native items of one message."""

    @abstractmethod
    def _tool(self, spec: Json) -> Json: ...

    @abstractmethod
    def _fields(self, request: Request, wires: list[Wire], tools: list[Wire], schema: Json | None) -> Json:
        """The body, without the cap. Fields that are None are left out."""

    def headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def prepare(
        self, messages: Messages, tools: Sequence[Json], settings: ModelSettings, output: Json | None, stream: bool
    ) -> Request:
        request = Request(messages, tools, settings, output, stream, min_cap=min(16, settings.max_tokens or 16))
        request.lessons = self.lessons
        _check(request)
        schema, bound = None, HIDDEN_TOKENS
        if output:
            instruction = _OUTPUT_INSTRUCTION + orjson.dumps(output["schema"]).decode()
            if self.native_output == "always" or (self.native_output == "alone" and not tools):
                schema = schemas.fit(output["schema"], self.dialect)
            if schema:
                request.native_output = True
                bound += 2 * len(instruction.encode())  # Room to send the instruction if the schema is refused.
            else:
                messages = _instructed(messages, instruction)

        by = self.id
        wires = [
            wire if (wire := getattr(message, "wire", None)) and wire[0] == by else self._encode(messages, index)
            for index, message in enumerate(messages)
        ]
        offered = [
            wire if (wire := getattr(spec, "wire", None)) and wire[0] == by else self._encode_tool(spec)
            for spec in tools
        ]
        fields = given(self._fields(request, wires, offered, schema))
        if settings.extra:
            bound += merge_extra(fields, settings.extra, self.own_price) * UNKNOWN_TOKENS
        try:
            request.body = self._without_cap(fields)
        except TypeError as error:
            raise UsageError(f"The model settings cannot be sent as JSON: {error}.") from None
        if media_tokens := sum(map(itemgetter(4), wires)):
            request.media = True
            bound += media_tokens - sum(wire.media_bytes for wire in wires)
        request.input_bound = bound + len(request.body) + 64  # The cap's own bytes.
        return request

    def learn(self, refusal: str, request: Request) -> bool:
        """If a refusal is of something that we chose ourselves, choose otherwise from now on and return True."""
        if self.vendor.cap_field == "max_tokens" and re.search(r"(?i)use .?max_completion_tokens", refusal):
            self.cap_field, self.both_caps = "max_completion_tokens", False
        elif request.native_output and re.search(_ABOUT_OUTPUT, refusal):
            self.native_output = "never"
        else:
            return False
        return True

    def _without_cap(self, fields: Json) -> bytes:
        return orjson.dumps(fields)

    def body(self, request: Request, cap: int) -> bytes:
        """The bytes to send. They replace the request's own, so that a call under way holds one copy."""
        head = self._head(cap)
        request.body, request.head = b"".join((head, memoryview(request.body)[request.head :])), len(head)
        return request.body  # type: ignore[no-any-return]

    def _head(self, cap: int) -> bytes:
        if self.both_caps:
            return b'{"max_tokens":%d,"max_completion_tokens":%d,' % (cap, cap)
        return b'{"%b":%d,' % (self.cap_field.encode(), cap)

    def _encode(self, messages: Messages, index: int) -> Wire:
        message = messages[index]
        try:
            role, content = message["role"], message.get("content")
            if role not in _ROLES:
                raise UsageError(f"its role is {role!r}, not system, user, assistant or tool")
            size = tokens = 0
            if not isinstance(content, str | None):
                for media in [media_of(part) for part in content if part["type"] != "text"]:
                    if role != "user":
                        raise UsageError("only a user message can hold images and files")
                    size += len(media.data)
                    tokens += token_bound(media, self.name)
            data = orjson.dumps(self._items(messages, index))[1:-1]
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            why = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise UsageError(f"Message {index} cannot be sent to {self.id}: {why}.") from None
        wire = Wire(self.id, "system" if role == "developer" else role, data, size, tokens)
        if isinstance(message, Sealed):
            message.wire = wire
        return wire

    def _encode_tool(self, spec: Json) -> Wire:
        parameters = spec.get("parameters") or {"type": "object", "properties": {}}
        plain = {"name": spec["name"], "description": spec.get("description") or "", "parameters": parameters}
        try:
            wire = Wire(self.id, "", orjson.dumps(self._tool(plain)))
        except TypeError as error:
            raise UsageError(f"The schema of tool {spec['name']!r} is not JSON: {error}.") from None
        if isinstance(spec, Sealed):
            spec.wire = wire
        return wire

    def call_id(self, id: str) -> str:
        """An id that this provider takes. Nine letters and digits suit them all."""
        return id if self.valid_id.fullmatch(id) else hashlib.sha256(id.encode()).hexdigest()[:9]

    def _own_data(self, message: Mapping[str, Any]) -> Json:
        data = message.get("provider_data")
        return data if data and data.get("by") == self.id else {}

    def _parts(self, message: Mapping[str, Any]) -> Iterator[tuple[str, Any, Json]]:
        """An assistant message in its original order, as ("keep" | "text" | "call", value, native fields).

        Text and calls come from the message itself, because a guard may have rewritten them.
        """
        text, calls = text_of(message.get("content")), list(message.get("tool_calls") or ())
        layout = self._own_data(message).get("parts", ())
        lengths = [size for kind, size, _ in layout if kind == "text"]
        unchanged = sum(lengths) == len(text)
        for kind, size, native in layout:
            if kind == "keep":
                yield kind, None, native
            elif kind == "text":
                end = size if unchanged else len(text)
                yield kind, text[:end], native
                text = text[end:]
            elif calls:
                if text and not lengths:
                    yield "text", text, {}
                    text = ""
                yield kind, calls.pop(0), native
        if text:
            yield "text", text, {}
        for call in calls:
            yield "call", call, {}


def _check(request: Request) -> None:
    if not request.messages:
        raise UsageError("There are no messages to send.")
    choice = request.settings.tool_choice
    if request.tools and choice not in (None, "auto", "none", "required"):
        names = [spec["name"] for spec in request.tools]
        if choice not in names:
            raise UsageError(f"tool_choice is {choice!r}. Choose from: auto, none, required, {', '.join(names)}.")


def _instructed(messages: Messages, instruction: str) -> Messages:
    # Added to the first message, since some chat templates allow only one system message.
    if messages[0]["role"] == "system":
        instruction, messages = f"{text_of(messages[0]['content'])}\n\n{instruction}", messages[1:]
    return [{"role": "system", "content": instruction}, *messages]


def given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def text_of(content: Any) -> str:
    if not content or isinstance(content, str):
        return content or ""
    return "".join(part["text"] for part in content if part["type"] == "text")


def parts_of(content: Any) -> list[Json]:
    """Content as parts, without the blank ones that providers refuse."""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content or ()
    return [part for part in parts if part["type"] != "text" or part["text"].strip()]


def arguments_of(call: Json) -> Json:
    """A past call's arguments. Unreadable ones are sent as none, since providers refuse them."""
    arguments = call["function"].get("arguments")
    try:
        arguments = exact.loads(arguments.encode()) if isinstance(arguments, str) else arguments
    except ValueError:
        return {}
    return arguments if isinstance(arguments, dict) else {}


def arguments_json(call: Json) -> bytes:
    return exact.dumps(arguments_of(call))


def stops(settings: ModelSettings) -> list[str] | None:
    return [settings.stop] if isinstance(settings.stop, str) else settings.stop


def output_name(request: Request) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", (request.output or {}).get("name") or "output")[:64]


def array(wires: Iterable[Wire]) -> orjson.Fragment:
    items = [*filter(None, map(itemgetter(2), wires))] or [b""]
    items[0] = b"[" + items[0]
    items[-1] += b"]"  # So that a long transcript is copied once.
    return orjson.Fragment(b",".join(items))


def turns(wires: list[Wire], user: bytes, assistant: bytes, filler: Json) -> tuple[Any, orjson.Fragment]:
    """The opening system parts, and the rest as alternating turns that begin and end with the user's.

    `user` and `assistant` are the JSON that opens a turn, up to its first part.
    """
    start = next((index for index, wire in enumerate(wires) if wire.role != "system"), len(wires))
    nudge, openings = orjson.dumps(filler), (b"]}," + user, b"]}," + assistant)
    pieces, replying = [b"[" + user], False
    for _, role, data, _, _ in wires[start:]:
        if not data:
            continue
        if (role == "assistant") is not replying:
            replying = not replying
            if len(pieces) == 1:
                pieces.append(nudge)
            pieces.append(openings[replying])
        elif len(pieces) > 1:
            pieces.append(b",")
        pieces.append(data)
    if replying or len(pieces) == 1:
        pieces += (openings[0] if replying else b"", nudge)
    system = [wire for wire in wires[:start] if wire.data]
    return array(system) if system else None, orjson.Fragment(b"".join([*pieces, b"]}]"]))
