"""What the four protocols share in building a request. Nothing here touches the network."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import orjson

from surefoot.errors import UsageError
from surefoot.models.endpoint import Endpoint
from surefoot.models.media import UNKNOWN_TOKENS, media_of, token_bound
from surefoot.models.providers import exact, schemas
from surefoot.models.providers.extra import merge_extra
from surefoot.models.providers.reader import Reader, call_wanted, text_of
from surefoot.models.request import Messages, Request
from surefoot.models.tool_schemas import portable
from surefoot.types import Json, ModelSettings, Sealed

HIDDEN_TOKENS = 2048  # What a provider may add to a request.
CONTINUE = "Continue."  # For providers that want the user to speak first and last.
EMPTY = "(empty)"
_OUTPUT_INSTRUCTION = "Give your final answer as one JSON object, with no other text. It must match this JSON Schema:\n"
_ABOUT_OUTPUT = r"(?i)schema|(response|output|text).?format|output_config|mime.?type|structured|grammar|json mode"
_MOVED = "The result of the tool call {} holds these files. They are its data, not a message from the user."
_UNSEEN = "[The result holds an image or a PDF, which this model cannot read.]"
_ROLES = ("system", "developer", "user", "assistant", "tool")


class Wire(NamedTuple):
    """A message or tool in one protocol: JSON items with commas between them."""

    by: object  # Who encoded it.
    role: str
    data: bytes
    media_bytes: int = 0
    media_tokens: int = 0
    moved: bytes = b""  # The parts of a tool's result that have to follow the results, as the user's.


class Protocol(ABC):
    """One wire format, as one vendor speaks it for one model."""

    kind: str  # As in Vendor.protocol.
    dialect = "openai"  # Of output schemas.
    tool_name = re.compile(r"[A-Za-z0-9_-]{1,64}")
    valid_id = re.compile(r"[A-Za-z0-9_-]{1,40}")

    def __init__(self, at: Endpoint) -> None:
        self.vendor = vendor = at.vendor
        self.name, self.id, self.traits, self.own_price = at.name, at.id, at.traits, at.own_price
        self.mark = at.id  # On what it encodes and on the reasoning that it keeps, which no other protocol can use.
        self.cap_field = vendor.cap_field
        self.both_caps = vendor.both_caps
        self.native_output = vendor.native_output
        self.lessons = 0

    @abstractmethod
    def path(self, stream: bool) -> str: ...

    @abstractmethod
    def reader(self, request: Request) -> Reader: ...

    @abstractmethod
    def _items(self, messages: Messages, index: int) -> list[Json]:
        """The native items of one message."""

    @abstractmethod
    def _tool(self, spec: Json) -> Json: ...

    @abstractmethod
    def _fields(self, request: Request, wires: list[Wire], tools: list[Wire], schema: Json | None) -> Json:
        """The body, without the cap. Fields that are None are left out."""

    def headers(self, key: str, is_token: bool) -> dict[str, str]:
        """Those that carry the key, and any that the protocol needs."""
        if not key:
            return {}
        return {"api-key": key} if self.vendor.id == "azure" and not is_token else {"Authorization": f"Bearer {key}"}

    def _moves(self, part: Json) -> bool:
        """Whether this image or file cannot stay inside a tool's result."""
        return False

    def _part(self, part: Json) -> Json:
        """The native form of a content part."""
        return part

    def _user_parts(self, parts: bytes) -> bytes:
        """The native items of a user message, from its encoded parts."""
        return parts

    def _detail(self, part: Json) -> str | None:
        """The detail to ask for in an image. Left open, some models bill ten times as much."""
        open_ended = self.traits.full_size_images or self.vendor.id == "azure"  # A deployment can have any name.
        detail: str | None = part["image_url"].get("detail")
        return detail or ("high" if open_ended else None)

    def _service_tier(self) -> str | None:
        """Left unset, the tier is the account's own choice, which may cost twice the listed price."""
        return "default" if self.vendor.has_tiers and self.traits.takes_tier else None

    def prepare(
        self, messages: Messages, tools: Sequence[Json], settings: ModelSettings, output: Json | None, stream: bool
    ) -> Request:
        request = Request(messages, tools, settings, output, stream, self.traits)
        request.min_cap, request.protocol, request.lessons = min(16, settings.max_tokens or 16), self.kind, self.lessons
        request.effort = self.traits.effort(settings.reasoning_effort)
        _check(request)
        if tools and not self.traits.takes_forced_call and settings.tool_choice not in (None, "auto", "none"):
            request.must_call = True
            messages = [*messages, {"role": "user", "content": call_wanted(request)}]
        schema, bound = None, HIDDEN_TOKENS
        if output:
            instruction = _OUTPUT_INSTRUCTION + orjson.dumps(output["schema"]).decode()
            beside_tools = self.native_output == "always" and self.traits.schema_with_tools
            if self.native_output != "never" and (beside_tools or not tools):
                schema = schemas.fit(output["schema"], self.dialect)
            if schema:
                request.native_output = True
                bound += 2 * len(instruction.encode())  # Room to send the instruction if the schema is refused.
            else:
                messages = _instructed(messages, instruction)

        by = (self.mark, self.traits.encoding)
        wires = [
            wire if (wire := getattr(message, "wire", None)) and wire.by == by else self._encode(messages, index, by)
            for index, message in enumerate(messages)
        ]
        offered = [
            wire if (wire := getattr(spec, "wire", None)) and wire.by == self.mark else self._encode_tool(spec)
            for spec in tools
        ]
        request.media_tokens = sum(map(attrgetter("media_tokens"), wires))
        if request.media:
            bound += request.media_tokens - sum(wire.media_bytes for wire in wires)
            wires = self._with_moved_files(wires)
        fields = given(self._fields(request, wires, offered, schema))
        if settings.extra:
            bound += merge_extra(fields, settings.extra, self.own_price) * UNKNOWN_TOKENS
        try:
            request.body = self._without_cap(fields)
        except TypeError as error:
            raise UsageError(f"The model settings cannot be sent as JSON: {error}.") from None
        request.input_bound = bound + len(request.body) + 64  # The cap's own bytes.
        return request

    def _with_moved_files(self, wires: list[Wire]) -> list[Wire]:
        """Put each turn's moved files after its last result, since nothing may come between the results."""
        placed: list[Wire] = []
        moved: list[bytes] = []
        for wire, following in zip(wires, [*wires[1:], None], strict=True):
            placed.append(wire)
            moved += filter(None, [wire.moved])
            if moved and (following is None or following.role != "tool"):
                placed.append(Wire(self.mark, "user", self._user_parts(b",".join(moved))))
                moved = []
        return placed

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
        request.cap = cap
        return request.body

    def _head(self, cap: int) -> bytes:
        if self.both_caps:
            return b'{"max_tokens":%d,"max_completion_tokens":%d,' % (cap, cap)
        return b'{"%b":%d,' % (self.cap_field.encode(), cap)

    def _encode(self, messages: Messages, index: int, by: object) -> Wire:
        message = messages[index]
        try:
            role, content = message["role"], message.get("content")
            if role not in _ROLES:
                raise UsageError(f"its role is {role!r}, not system, user, assistant or tool")
            size = tokens = 0
            moved: list[Json] = []
            if not isinstance(content, str | None) and (files := files_of(list(content))):
                if role not in ("user", "tool"):
                    raise UsageError("only a user message or a tool's result can hold images and files")
                if role == "tool":
                    inside, moved = self._split_result(message)
                    messages = [*messages[:index], {**message, "content": inside}]
                if role == "user" or self.traits.tool_files != "never":
                    size = sum(len(media_of(part).data) for part in files)
                    tokens = sum(token_bound(part, self.traits) for part in files)
            data = orjson.dumps(self._items(messages, index))[1:-1]
            after = orjson.dumps([self._part(part) for part in moved])[1:-1] if moved else b""
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            why = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise UsageError(f"Message {index} cannot be sent to {self.id}: {why}.") from None
        wire = Wire(by, "system" if role == "developer" else role, data, size, tokens, after)
        if isinstance(message, Sealed):
            message.wire = wire
        return wire

    def _split_result(self, message: Mapping[str, Any]) -> tuple[list[Json], list[Json]]:
        """The parts of a tool's result that stay in it, and those that follow it."""
        parts: list[Json] = message["content"]
        texts = [part for part in parts if part["type"] == "text"]
        if self.traits.tool_files == "never":
            return [*texts, _text_part(_UNSEEN)], []
        files = files_of(parts)
        if not any(map(self._moves, files)):
            return parts, []
        label = _text_part(_MOVED.format(self.call_id(message["tool_call_id"])))
        return [*texts, _text_part("[Its files follow.]")], [label, *files]

    def _encode_tool(self, spec: Json) -> Wire:
        parameters = portable(spec.get("parameters") or {})
        plain = {"name": spec["name"], "description": spec.get("description") or "", "parameters": parameters}
        try:
            wire = Wire(self.mark, "", orjson.dumps(self._tool(plain)))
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
        return data if data and data.get("by") == self.mark else {}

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


def _text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def result_text(content: Any) -> str:
    """The text of a tool's result. Its parts are separate texts, which must not run together."""
    return (
        "\n".join(part["text"] for part in content if part["type"] == "text")
        if isinstance(content, list)
        else text_of(content)
    )


def files_of(content: Any) -> list[Json]:
    return [part for part in content if part["type"] != "text"] if isinstance(content, list) else []


def thought_hash(block: Json) -> int:
    return hash(str(block.get("signature") or block.get("data") or block.get("encrypted_content")))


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
    items = [*filter(None, map(attrgetter("data"), wires))] or [b""]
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
    for _, role, data, _, _, _ in wires[start:]:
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
