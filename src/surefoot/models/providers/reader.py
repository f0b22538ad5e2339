"""What the four protocols share in reading a reply, whole or streamed. Nothing here touches the network."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any, Literal, Protocol

import orjson

from surefoot.errors import ProviderError
from surefoot.models.failures import broken, failure
from surefoot.models.providers import exact
from surefoot.models.request import Request
from surefoot.models.vendors import Vendor
from surefoot.types import Finish, Json, Reply, ToolCall, Usage

MAX_DEPTH = 64
MALFORMED = (LookupError, TypeError, AttributeError, ValueError)  # What a reply of the wrong shape raises.


# The reasons for stopping that a protocol knows. "again" is a failure that another attempt may not meet.
Endings = Mapping[str, Finish | Literal["again"]]


class Speaker(Protocol):
    """What a reader needs of the protocol that made the request."""

    id: str
    mark: str
    vendor: Vendor

    def call_id(self, id: str) -> str: ...


class Reader(ABC):
    """Collects one reply: call `whole` once or `event` for each event, and then `reply`."""

    reads_to_end = False  # Whether events may follow the ending.
    parse: Callable[[bytes], Any] = staticmethod(orjson.loads)  # Exact where a reply holds arguments as objects.

    def __init__(self, protocol: Speaker, request: Request) -> None:
        self.protocol = protocol
        self.request = request
        self.ended = False  # The reply's ending was seen.
        self.usage: Usage | None = None  # Set only once it is final.
        self.finish: Finish = "stop"
        self.texts: list[str] = []
        self.calls: list[tuple[Any, Any, Any]] = []  # Id, name and arguments, as they came.
        self.layout: list[list[Any]] = []  # [kind, length, native fields] of each part: see Protocol._parts.
        self.kept: Json = {}
        self.begun = False  # An event has been read.
        self.progressed = False  # The model has written something. Whoever watches the time resets it.
        self.response_id = self.response_model = ""
        self._no_answer: ProviderError | None = None

    @abstractmethod
    def whole(self, data: Json) -> None:
        """Read a reply that was not streamed."""

    @abstractmethod
    def event(self, data: Json) -> str | None:
        """Read one event, and return the visible text that it adds."""

    def done(self) -> None:  # noqa: B027
        """The stream said [DONE]."""

    def _close(self) -> None:  # noqa: B027
        """Turn what the stream left into texts and calls."""

    def _text(self, text: str, native: Json | None = None) -> None:
        self.texts.append(text)
        self.layout.append(["text", len(text), native or {}])

    def _call(self, id: Any, name: Any, arguments: Any, native: Json | None = None) -> None:
        self.calls.append((id, name, arguments))
        self.layout.append(["call", 0, native or {}])

    def _keep(self, native: Json) -> None:
        self.layout.append(["keep", 0, native])

    def _failure(self, data: Json) -> ProviderError:
        return failure(self.protocol.id, 200, data, begun=self.begun or not self.request.stream)

    def _named(self, id: object, model: object) -> None:
        self.response_id = id[:200] if isinstance(id, str) else ""
        self.response_model = model[:200] if isinstance(model, str) else ""

    def _stopped(self, reason: object, endings: Endings) -> None:
        """Note why the model stopped. A reason that is not listed gives no answer, once its usage has been read."""
        finish = endings.get(reason.lower()) if isinstance(reason, str) else None
        if finish is None or finish == "again":
            why = f"it stopped with the reason {ascii(reason)[:80]}, which does not mean that it is finished"
            self._no_answer = broken(self.protocol.id, why, retryable=finish == "again")
        elif self.finish == "stop":
            self.finish = finish

    def reply(self) -> Reply:
        if not self.ended:
            raise broken(self.protocol.id, "the stream stopped before its ending")
        if self._no_answer:
            raise self._no_answer
        self._close()
        text, calls = "".join(self.texts), self._tool_calls()
        if self.request.must_call and self.finish == "stop":
            self._check_forced(calls)
        if any(map(itemgetter(2), self.layout)):
            self.kept["parts"] = self.layout
        if self.kept and _too_deep(self.kept):
            raise broken(self.protocol.id, f"it is nested more than {MAX_DEPTH} levels deep", retryable=False)
        usage = self.usage
        if usage is None:
            written = len(text) + sum(len(exact.dumps(call.arguments)) + len(call.name) for call in calls)
            sent = min(self.request.input_bound, len(self.request.body))
            usage = Usage(sent // 4 + 1, written // 4 + 1, estimated=True)
        elif not usage.input_tokens or (not usage.output_tokens and (text or calls)):
            usage.estimated = True  # Some servers fill in zeros.
        finish = "tool_calls" if calls and self.finish == "stop" else self.finish
        kept = {"by": self.protocol.mark, **self.kept} if self.kept else None
        return Reply(text, calls, finish, usage, kept, None, self.response_id, self.response_model)

    def _check_forced(self, calls: list[ToolCall]) -> None:
        choice = self.request.settings.tool_choice
        if not calls or (choice != "required" and any(call.name != choice for call in calls)):
            error = broken(
                self.protocol.id, f"it does not obey tool_choice={choice!r}, which this model cannot be held to"
            )
            error.retry_after, error.feedback = 0, f"Your last reply was discarded. {call_wanted(self.request)}"
            raise error

    def _tool_calls(self) -> list[ToolCall]:
        calls: list[ToolCall] = []
        seen = set()
        for id, name, raw in self.calls:
            # Some servers count from zero in every reply, so an id must be new to the whole conversation.
            if not id or not isinstance(id, str) or id in seen or self._in_history(id):
                id = os.urandom(5).hex()[:9]
            seen.add(id)
            if not name or not isinstance(name, str):
                raise broken(self.protocol.id, "a tool call has no name")
            calls.append(ToolCall(id, name, *_arguments(raw)))
        if calls and self.finish == "length":
            calls[-1].arguments, calls[-1].error = {}, "The call was cut off by the output limit. Make it shorter."
        return calls

    def _in_history(self, id: str) -> bool:
        return b'"%b"' % self.protocol.call_id(id).encode() in self.request.body


def call_wanted(request: Request) -> str:
    choice = request.settings.tool_choice
    return f"Reply with a call to {'one of the tools' if choice == 'required' else f'the tool {choice}'}."


def text_of(content: Any) -> str:
    if not content or isinstance(content, str):
        return content or ""
    return "".join(part["text"] for part in content if part["type"] == "text")


def _arguments(raw: Any) -> tuple[Json, str | None]:
    shallow = isinstance(raw, str) and len(raw) < 2 * MAX_DEPTH
    if isinstance(raw, str):
        try:
            raw = exact.loads(raw.encode()) if raw.strip() else None
        except ValueError as error:
            return {}, f"The arguments were not valid JSON ({error}). Call again with a JSON object."
    if not isinstance(raw, dict | None):
        return {}, "The arguments were not a JSON object. Call again with one."
    if not shallow and _too_deep(raw):
        return {}, f"The arguments were nested more than {MAX_DEPTH} levels deep."
    return raw or {}, None


def _too_deep(value: Any) -> bool:
    level = [value] if value else []
    for _ in range(MAX_DEPTH):
        if not level:
            return False
        children = (child for node in level for child in (node.values() if isinstance(node, dict) else node))
        level = [child for child in children if isinstance(child, dict | list)]
    return bool(level)


def count(usage: Json | None, name: str) -> int:
    """A token count. One that is missing or absurd is 0."""
    value = usage and usage.get(name)
    return int(value) if value and isinstance(value, (int, float)) and 0 < value < 2**40 else 0


def tier_of(holder: Json, name: str = "service_tier") -> str:
    tier = holder.get(name)
    return tier.lower() if isinstance(tier, str) else ""


def stated_cost(usage: Json, vendor: Vendor) -> float | None:
    """The dollars that OpenRouter says a reply cost, also through a gateway. Others' `cost` may be in any unit."""
    if "cost" not in usage or not (vendor.chooses_host or "is_byok" in usage):
        return None
    amounts = [usage["cost"]]
    if usage.get("is_byok"):  # With the user's own key, the host bills its part by itself.
        amounts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    valid = all(type(amount) in (int, float) and 0 <= amount < 10**6 for amount in amounts)
    return float(sum(amounts)) if valid else None
