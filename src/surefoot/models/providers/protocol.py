"""What the protocols share in building a request. Nothing here touches the network."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import orjson

from surefoot.errors import UsageError
from surefoot.models.caching import finder_of, is_occasional
from surefoot.models.endpoint import Endpoint
from surefoot.models.media import UNKNOWN_TOKENS, media_of, token_bound
from surefoot.models.providers import breakpoints, schemas
from surefoot.models.providers.content import AnyMessage, content_text, files_of, given, text_part
from surefoot.models.providers.extra import merge_extra
from surefoot.models.providers.reader import Reader, call_wanted
from surefoot.models.providers.wire import EncodedPrompt, Wire, encode_items
from surefoot.models.request import HIDDEN_TOKENS, Messages, Request
from surefoot.models.tool_schemas import portable
from surefoot.types import PLANNING_TOOLS, Json, ModelSettings, Sealed

_CAP_BYTES = 64  # Room for the output cap, which is added to the body last.
_OUTPUT_INSTRUCTION = "Give your final answer as one JSON object, with no other text. It must match this JSON Schema:\n"
_ABOUT_OUTPUT = r"(?i)schema|(response|output|text).?format|output_config|mime.?type|structured|grammar|json mode"
_MOVED = "The result of the tool call {} holds these files. They are its data, not a message from the user."
_UNSEEN = "[The result holds an image or a PDF, which this model cannot read.]"
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
GENERAL_CHOICES = (None, "auto", "none", "required")  # The values of `tool_choice` that name no tool.
_MOST_TOOL_LISTS = 64

# One part of an assistant message: its kind, its text or call, and the provider's own fields for it.
# A "keep" part, such as signed reasoning, has only those fields.
AssistantPart = tuple[Literal["keep", "text", "call"], Any, Json]


class _EncodedTools(NamedTuple):
    """The tools of a request, encoded, but for the occasional ones."""

    specs: tuple[Json, ...]  # All of them. While they are kept here, no other object can get one of their ids.
    usual: tuple[Wire, ...]
    static: int  # How many of the first are offered in every request.


class Protocol(ABC):
    """One wire format, as one vendor speaks it for one model.

    `prepare` builds a request from OpenAI-shaped messages, `body` gives the bytes to send, and `reader` collects the
    reply. A subclass supplies its own form of a message (`_items`), a tool (`_tool`) and the whole body (`_fields`).
    """

    kind: str  # As in `Vendor.protocol`.
    dialect = "openai"  # Whose rules an output schema must follow.
    tool_name = re.compile(r"[A-Za-z0-9_-]{1,64}")
    valid_id = re.compile(r"[A-Za-z0-9_-]{1,40}")  # Of a tool call.

    def __init__(self, at: Endpoint) -> None:
        self.vendor = at.vendor
        self.name = at.name
        self.id = at.id
        self.traits = at.traits
        self.own_price = at.own_price
        self.mark = at.id  # Put on the reasoning that it keeps, which no other model can use.
        # Put on the messages that it encodes, and compared by identity. It lasts as long as the traits' `encoding`.
        self._encoder = (self.kind, at.traits.encoding)
        self._tool_lists: dict[tuple[int, ...], _EncodedTools] = {}  # By the ids of their specs.
        # These start as the vendor's, and `learn` may change them.
        self.cap_field = at.vendor.cap_field
        self.both_caps = at.vendor.both_caps
        self.native_output = at.vendor.native_output
        self.lessons = 0  # How often it has. A request that was prepared before a lesson is prepared again.

    @abstractmethod
    def path(self, stream: bool) -> str:
        """What follows the base URL."""

    @abstractmethod
    def reader(self, request: Request) -> Reader:
        """A new reader for the reply to this request."""

    @abstractmethod
    def _items(self, messages: Messages, index: int) -> list[Json]:
        """The native items of `messages[index]`."""

    @abstractmethod
    def _tool(self, spec: Json) -> Json:
        """The native form of a tool's name, description and parameters."""

    @abstractmethod
    def _fields(self, request: Request, prompt: EncodedPrompt) -> Json:
        """The body, without the cap. Fields that are None are left out."""

    def headers(self, key: str, is_token: bool) -> dict[str, str]:
        """The header that carries the key, and any that the protocol needs."""
        if not key:
            return {}
        if self.vendor.id == "azure" and not is_token:
            return {"api-key": key}
        return {"Authorization": f"Bearer {key}"}

    def _takes_breakpoints(self) -> bool:
        """Whether this model, by this route, is told where to cache."""
        return False

    def _add_breakpoints(self, request: Request, prompt: EncodedPrompt) -> None:  # noqa: B027
        """Put the protocol's own breakpoints into the prompt."""

    def _add_occasional_tools(self, request: Request, messages: Messages, prompt: EncodedPrompt) -> None:
        """Add the tools that only some requests offer. `prompt.messages` still has one wire for each message."""
        prompt.tools += [self._encoded_tool(spec) for spec in request.tools if is_occasional(spec)]

    def _must_follow_results(self, part: Json) -> bool:
        """Whether this image or file cannot stay inside a tool's result."""
        return False

    def _part(self, part: Json) -> Json:
        """The native form of a content part."""
        return part

    def _user_message(self, parts: bytes) -> bytes:
        """The native items of a user message, from its encoded parts."""
        return parts

    def _detail(self, part: Json) -> str | None:
        """The detail to ask for in an image. Left open, some models bill ten times as much."""
        if detail := part["image_url"].get("detail"):
            return str(detail)
        may_bill_full_size = self.traits.full_size_images or self.vendor.id == "azure"  # A deployment has any name.
        return "high" if may_bill_full_size else None

    def _service_tier(self) -> str | None:
        """The tier to ask for. Left unset, it is the account's own choice, which may cost twice the listed price."""
        return "default" if self.vendor.has_tiers and self.traits.takes_tier else None

    def prepare(
        self, messages: Messages, tools: Sequence[Json], settings: ModelSettings, output: Json | None, stream: bool
    ) -> Request:
        """Build a request, with a bound on its input tokens. Raises UsageError if it cannot be sent."""
        request = Request(messages, tools, settings, output, stream, self.traits)
        request.protocol = self.kind
        request.lessons = self.lessons
        if settings.max_tokens and settings.max_tokens < request.min_cap:
            request.min_cap = settings.max_tokens
        if settings.reasoning_effort is not None:
            request.effort = self.traits.effort(settings.reasoning_effort)
        request.caches = (
            self.traits.takes_breakpoints and self._takes_breakpoints() and not breakpoints.is_turned_off(settings)
        )
        if not messages:
            raise UsageError("There are no messages to send.")
        if tools and settings.tool_choice not in GENERAL_CHOICES:
            _check_that_it_is_offered(settings.tool_choice, tools)

        prompt = self._prompt(request)
        fields = given(self._fields(request, prompt))
        if settings.extra and merge_extra(fields, settings.extra, self.own_price):
            request.input_bound += UNKNOWN_TOKENS
        try:
            request.body = self._without_cap(fields)
        except TypeError as error:
            raise UsageError(f"The model settings cannot be sent as JSON: {error}.") from None
        request.input_bound += len(request.body) + _CAP_BYTES + HIDDEN_TOKENS  # No token is shorter than a byte.
        return request

    def _prompt(self, request: Request) -> EncodedPrompt:
        """Encode the messages and tools. The tokens that their bytes do not show are added to the request's bound."""
        messages = request.messages
        if request.caches and (halves := getattr(messages[0], "halves", None)):
            messages = [*halves, *messages[1:]]
        if not self.traits.takes_forced_call and request.forces_call:
            request.must_call = True
            messages = [*messages, {"role": "user", "content": call_wanted(request)}]

        schema = None
        if request.output:
            instruction = _OUTPUT_INSTRUCTION + orjson.dumps(request.output["schema"]).decode()
            schema = self._enforceable_schema(request.output, has_tools=bool(request.tools))
            if schema:
                request.native_output = True
                request.input_bound += 2 * len(instruction.encode())  # Room for it, should the schema be refused.
            else:
                messages = with_instruction(messages, instruction)

        tools = self._tool_lists.get(tuple(map(id, request.tools))) or self._encode_tools(request.tools)
        prompt = EncodedPrompt(self._encoded_messages(messages), list(tools.usual), tools.static, schema)
        if len(tools.usual) < len(tools.specs):
            self._add_occasional_tools(request, messages, prompt)

        for wire in prompt.messages:
            if wire.media_tokens:
                request.media_tokens += wire.media_tokens
        if request.media_tokens:
            request.input_bound += request.media_tokens - sum(wire.media_bytes for wire in prompt.messages)
            prompt.messages = self._with_moved_files(prompt.messages)
        if request.caches:
            self._add_breakpoints(request, prompt)
        return prompt

    def _enforceable_schema(self, output: Json, *, has_tools: bool) -> Json | None:
        """The output schema as the provider can enforce it, or None if it has to go into the instructions."""
        if self.native_output == "never":
            return None
        if has_tools and not (self.native_output == "always" and self.traits.schema_with_tools):
            return None
        return schemas.fit(output["schema"], self.dialect)

    def _with_moved_files(self, wires: list[Wire]) -> list[Wire]:
        """Put each turn's moved files after its last result, since nothing may come between the results."""
        placed: list[Wire] = []
        moved: list[bytes] = []
        for wire, following in zip(wires, [*wires[1:], None], strict=True):
            placed.append(wire)
            if wire.moved:
                moved.append(wire.moved)
            if moved and (following is None or following.role != "tool"):
                placed.append(Wire(None, "user", self._user_message(b",".join(moved)), len(moved)))
                moved = []
        return placed

    def learn(self, refusal: str, request: Request) -> bool:
        """If a refusal is of something that we chose ourselves, choose otherwise from now on and return True."""
        if self.vendor.cap_field == "max_tokens" and re.search(r"(?i)use .?max_completion_tokens", refusal):
            self.cap_field = "max_completion_tokens"
            self.both_caps = False
            return True
        if request.native_output and re.search(_ABOUT_OUTPUT, refusal):
            self.native_output = "never"
            return True
        return False

    def body(self, request: Request, cap: int) -> bytes:
        """The bytes to send, with this output cap. They replace the request's own, so that only one copy is held."""
        head = self._head(cap)
        request.body = b"".join((head, memoryview(request.body)[request.head :]))
        request.head = len(head)
        request.cap = cap
        return request.body

    def _without_cap(self, fields: Json) -> bytes:
        """The body as JSON. `_head` takes the place of its opening brace."""
        return orjson.dumps(fields)

    def _head(self, cap: int) -> bytes:
        """The start of the body, which holds the output cap."""
        if self.both_caps:
            return b'{"max_tokens":%d,"max_completion_tokens":%d,' % (cap, cap)
        return b'{"%b":%d,' % (self.cap_field.encode(), cap)

    def _encoded_messages(self, messages: Messages) -> list[Wire]:
        """A wire for each message. A `Sealed` keeps its wire, so a long transcript is encoded only once."""
        if self._encoder[1] is not self.traits.encoding:  # A lesson has changed how they are encoded.
            self._encoder = (self.kind, self.traits.encoding)
        wires = []
        for index, message in enumerate(messages):
            wire = message.wire if type(message) is Sealed else None
            if wire is None or wire.by is not self._encoder:
                try:
                    wire = self._encode(messages, index)
                except (LookupError, TypeError, AttributeError, ValueError) as error:
                    why = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
                    raise UsageError(f"Message {index} cannot be sent to {self.id}: {why}.") from None
                if type(message) is Sealed:
                    message.wire = wire
            wires.append(wire)
        return wires

    def _encode(self, messages: Messages, index: int) -> Wire:
        message = messages[index]
        role = _ROLES.get(message["role"])
        if role is None:
            raise UsageError(f"its role is {message['role']!r}, not system, user, assistant or tool")
        content = message.get("content")
        files = None if content is None or isinstance(content, str) else files_of(list(content))
        if not files:
            items = self._items(messages, index)
            blocks = 1 + len(message.get("tool_calls") or ())  # One item may hold all of these.
            return Wire(self._encoder, role, encode_items(items), blocks if blocks > len(items) else len(items))

        if role not in ("user", "tool"):
            raise UsageError("only a user message or a tool's result can hold images and files")
        moved: list[Json] = []
        if role == "tool":
            inside, moved = self._split_result(message)
            messages = [*messages[:index], {**message, "content": inside}]
            if self.traits.tool_files == "never":
                files = []
        items = self._items(messages, index)
        return Wire(
            self._encoder,
            role,
            encode_items(items),
            len(items),
            media_bytes=sum(len(media_of(part).data) for part in files),
            media_tokens=sum(token_bound(part, self.traits) for part in files),
            moved=encode_items([self._part(part) for part in moved]),
        )

    def _split_result(self, message: AnyMessage) -> tuple[list[Json], list[Json]]:
        """The parts of a tool's result that stay in it, and those that follow it."""
        parts: list[Json] = message["content"]
        texts = [part for part in parts if part["type"] == "text"]
        if self.traits.tool_files == "never":
            return [*texts, text_part(_UNSEEN)], []
        files = files_of(parts)
        if not any(map(self._must_follow_results, files)):
            return parts, []
        label = text_part(_MOVED.format(self._call_id(message["tool_call_id"])))
        return [*texts, text_part("[Its files follow.]")], [label, *files]

    def _encode_tools(self, specs: Sequence[Json]) -> _EncodedTools:
        """Encode a list of tools, and keep it if none of them can change. An agent offers the same each time."""
        usual = [spec for spec in specs if not is_occasional(spec)]
        static = next((index for index, spec in enumerate(usual) if spec["name"] in PLANNING_TOOLS), len(usual))
        tools = _EncodedTools(tuple(specs), tuple(map(self._encoded_tool, usual)), static)
        if all(isinstance(spec, Sealed) for spec in specs):
            if len(self._tool_lists) >= _MOST_TOOL_LISTS:
                self._tool_lists.clear()
            self._tool_lists[tuple(map(id, specs))] = tools
        return tools

    def _encoded_tool(self, spec: Json) -> Wire:
        wire: Wire | None = getattr(spec, "wire", None)
        if wire and wire.by == self.kind:  # A tool has one form for all the models that speak a protocol.
            return wire
        parameters = portable(spec.get("parameters") or {})
        plain = {"name": spec["name"], "description": spec.get("description") or "", "parameters": parameters}
        try:
            wire = Wire(self.kind, "", orjson.dumps(self._tool(plain)))
        except TypeError as error:
            raise UsageError(f"The schema of tool {spec['name']!r} is not JSON: {error}.") from None
        if isinstance(spec, Sealed):
            spec.wire = wire
        return wire

    def _call_id(self, id: str) -> str:
        """A tool call's id in a form that this provider takes. Nine letters and digits suit them all."""
        return id if self.valid_id.fullmatch(id) else hashlib.sha256(id.encode()).hexdigest()[:9]

    def _own_data(self, message: AnyMessage) -> Json:
        """A message's `provider_data`, if this model wrote it."""
        data: Json | None = message.get("provider_data")
        return data if data and data.get("by") == self.mark else {}

    def _assistant_parts(self, message: AnyMessage) -> list[AssistantPart]:
        """The parts of an assistant message, in the order in which the model wrote them.

        That order is in its `provider_data`. Text and calls come from the message itself, because a guard may have
        rewritten them. Text that has changed its length all goes into the first text part.
        """
        text = content_text(message.get("content"))
        calls = list(message.get("tool_calls") or ())
        layout = self._own_data(message).get("parts", ())
        parts: list[AssistantPart] = []
        text_lengths = [length for kind, length, _ in layout if kind == "text"] if layout else []
        is_unchanged = sum(text_lengths) == len(text)
        for kind, length, native in layout:
            if kind == "keep":
                parts.append(("keep", None, native))
            elif kind == "text":
                end = length if is_unchanged else len(text)
                parts.append(("text", text[:end], native))
                text = text[end:]
            elif calls:
                if text and not text_lengths:
                    parts.append(("text", text, {}))
                    text = ""
                parts.append(("call", calls.pop(0), native))
        if text:
            parts.append(("text", text, {}))
        for call in calls:
            parts.append(("call", call, {}))
        return parts


def group_by_finder(tools: Sequence[Json], messages: Messages) -> dict[int | None, list[Json]]:
    """The occasional tools, by the index of the result that brought each in. The key is None if there is no such."""
    results = {message["tool_call_id"]: index for index, message in enumerate(messages) if message["role"] == "tool"}
    groups: dict[int | None, list[Json]] = {}
    for spec in filter(is_occasional, tools):
        groups.setdefault(results.get(finder_of(spec)), []).append(spec)
    return groups


def tool_choice(request: Request) -> str | None:
    """The `tool_choice` to send. A call that the model cannot be forced to make is asked for in words instead."""
    return "auto" if request.must_call else request.settings.tool_choice


def stop_sequences(settings: ModelSettings) -> list[str] | None:
    return [settings.stop] if isinstance(settings.stop, str) else settings.stop


def output_name(request: Request) -> str:
    """The name of the output type, in the characters that OpenAI takes."""
    name = (request.output or {}).get("name") or "output"
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def _check_that_it_is_offered(choice: str | None, tools: Sequence[Json]) -> None:
    names = [spec["name"] for spec in tools]
    if choice not in names:
        raise UsageError(f"tool_choice is {choice!r}. Choose from: auto, none, required, {', '.join(names)}.")


def with_instruction(messages: Messages, instruction: str) -> Messages:
    """Add an instruction to the first system message, since some chat templates allow only one."""
    first = messages[0]
    if first["role"] != "system":
        return [{"role": "system", "content": instruction}, *messages]
    return [{"role": "system", "content": f"{content_text(first['content'])}\n\n{instruction}"}, *messages[1:]]
