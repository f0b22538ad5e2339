"""What the protocols share in reading a reply, whole or streamed. Nothing here touches the network."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Literal, Protocol

import orjson

from surefoot.errors import ProviderError
from surefoot.models.failures import broken, failure
from surefoot.models.providers import exact
from surefoot.models.request import Request
from surefoot.models.vendors import Vendor
from surefoot.types import Billing, Finish, Json, Reply, ToolCall, Usage

MAX_DEPTH = 64  # Of tool arguments and of reasoning that is kept.
# What a reader raises for a reply that is an error, or that has the wrong shape. See `Reader.as_provider_error`.
UNUSABLE = (ProviderError, LookupError, TypeError, AttributeError, ValueError)
_LONGEST_NAME = 200

# A protocol's reasons for stopping, and what each means. "again" is a failure that another attempt may not meet.
Endings = Mapping[str, Finish | Literal["again"]]

shared_billing = lru_cache(64)(Billing)  # Nearly all replies say the same, and a frozen dataclass is slow to build.


class Speaker(Protocol):
    """What a reader needs of the protocol that made the request."""

    id: str
    mark: str
    vendor: Vendor


class Reader(ABC):
    """Collects one reply. Call `whole` once, or `event` for each event of a stream, and then `reply`."""

    reads_to_end = False  # Whether events may follow the ending.
    # A protocol that sends tool arguments as objects, and not as text, needs a parser that keeps long integers exact.
    parse: Callable[[bytes], Any] = staticmethod(orjson.loads)

    def __init__(self, protocol: Speaker, request: Request) -> None:
        self.protocol = protocol
        self.request = request
        self.begun = False  # An event has been read.
        self.progressed = False  # The model has written something. Whoever watches the time resets this.
        self.ended = False  # The reply's ending was seen.
        self.finish: Finish = "stop"
        self.usage: Usage | None = None  # Set only once it is final.
        self.response_id = ""
        self.response_model = ""
        self.texts: list[str] = []
        self.reasoning: list[str] = []  # The readable part of it, piece by piece.
        self.calls: list[tuple[object, object, object]] = []  # Id, name and arguments, as they came.
        # What has to go back to the provider unchanged. It becomes the message's `provider_data`.
        self.kept: Json = {}
        self.layout: list[list[Any]] = []  # [kind, length, native fields] of each part, for `_assistant_parts`.
        self._no_answer: ProviderError | None = None

    @abstractmethod
    def whole(self, data: Json) -> None:
        """Read a reply that was not streamed."""

    @abstractmethod
    def event(self, data: Json) -> str | None:
        """Read one event, and return the visible text that it adds."""

    def done(self) -> None:  # noqa: B027
        """Note that the stream said [DONE]."""

    def _close(self) -> None:  # noqa: B027
        """Turn what the stream left into texts and calls."""

    def _add_text(self, text: str, native: Json | None = None) -> None:
        self.texts.append(text)
        self.layout.append(["text", len(text), native or {}])

    def _add_call(self, id: object, name: object, arguments: object, native: Json | None = None) -> None:
        self.calls.append((id, name, arguments))
        self.layout.append(["call", 0, native or {}])

    def _add_reasoning(self, piece: object) -> None:
        if piece and isinstance(piece, str):
            self.reasoning.append(piece)

    def _keep(self, native: Json) -> None:
        """Keep a part that only the provider can read, such as signed reasoning."""
        self.layout.append(["keep", 0, native])

    def _failure(self, data: Json) -> ProviderError:
        """The error for an error object that came under status 200."""
        return failure(self.protocol.id, 200, data, begun=self.begun or not self.request.stream)

    def _note_names(self, id: object, model: object) -> None:
        self.response_id = id[:_LONGEST_NAME] if isinstance(id, str) else ""
        self.response_model = model[:_LONGEST_NAME] if isinstance(model, str) else ""

    def _note_stop(self, reason: object, endings: Endings) -> None:
        """Note why the model stopped. An unlisted reason is an error, which waits until the usage has been read."""
        finish = endings.get(reason.lower()) if isinstance(reason, str) else None
        if finish is None or finish == "again":
            why = f"it stopped with the reason {ascii(reason)[:80]}, which does not mean that it is finished"
            self._no_answer = broken(self.protocol.id, why, retryable=finish == "again")
        elif self.finish == "stop":
            self.finish = finish

    def as_provider_error(self, error: Exception) -> ProviderError:
        """One of the errors in `UNUSABLE` as the attempt's failure, with whatever usage is known."""
        if not isinstance(error, ProviderError):
            error = broken(self.protocol.id, f"it does not have the protocol's shape ({type(error).__name__})")
        if self.usage and self.usage.input_tokens:
            error.usage = self.usage
        return error

    def reply(self) -> Reply:
        """The finished reply. Raises ProviderError if what was read is no whole answer."""
        try:
            if not self.ended:
                raise broken(self.protocol.id, "the stream stopped before its ending")
            if self._no_answer:
                raise self._no_answer
            self._close()
            text = "".join(self.texts)
            calls = self._tool_calls() if self.calls else []
            if self.request.must_call and self.finish == "stop":
                self._check_forced_call(calls)
            finish = "tool_calls" if calls and self.finish == "stop" else self.finish
            reply = Reply(text, calls, finish, self._final_usage(text, calls), self._provider_data())
        except UNUSABLE as error:
            raise self.as_provider_error(error) from None
        reply.response_id = self.response_id
        reply.response_model = self.response_model
        reply.reasoning = "".join(self.reasoning)
        return reply

    def _final_usage(self, text: str, calls: list[ToolCall]) -> Usage:
        """The provider's counts, or else an estimate of four bytes a token."""
        usage = self.usage
        if usage is None:
            sent = min(self.request.input_bound, len(self.request.body))
            written = len(text) + sum(len(exact.dumps(call.arguments)) + len(call.name) for call in calls)
            return Usage(sent // 4 + 1, written // 4 + 1, estimated=True)
        if not usage.input_tokens or (not usage.output_tokens and (text or calls)):
            usage.estimated = True  # Some servers fill in zeros.
        return usage

    def _provider_data(self) -> Json | None:
        for _, _, native in self.layout:
            if native:
                self.kept["parts"] = self.layout
                break
        if not self.kept:
            return None
        if _is_too_deep(self.kept):
            raise broken(self.protocol.id, f"it is nested more than {MAX_DEPTH} levels deep", retryable=False)
        return {"by": self.protocol.mark, **self.kept}

    def _check_forced_call(self, calls: list[ToolCall]) -> None:
        choice = self.request.settings.tool_choice
        if calls and (choice == "required" or all(call.name == choice for call in calls)):
            return
        error = broken(self.protocol.id, f"it does not obey tool_choice={choice!r}, which this model cannot be held to")
        error.retry_after = 0
        error.feedback = f"Your last reply was discarded. {call_wanted(self.request)}"
        raise error

    def _tool_calls(self) -> list[ToolCall]:
        calls: list[ToolCall] = []
        seen: set[str] = set()
        for id, name, raw_arguments in self.calls:
            # Some servers count from zero in every reply, and an id must be new to the whole conversation.
            if not id or not isinstance(id, str) or id in seen or id in self.request.used_ids:
                id = new_call_id()
            seen.add(id)
            if not name or not isinstance(name, str):
                raise broken(self.protocol.id, "a tool call has no name")
            arguments, error = _read_arguments(raw_arguments)
            calls.append(ToolCall(id, name, arguments, error))
        if self.finish == "length":
            calls[-1].arguments = {}
            calls[-1].error = "The call was cut off by the output limit. Make it shorter."
        return calls


def new_call_id() -> str:
    """Nine letters and digits, which every provider takes."""
    return os.urandom(5).hex()[:9]


def call_wanted(request: Request) -> str:
    """The request's `tool_choice` in words."""
    choice = request.settings.tool_choice
    wanted = "one of the tools" if choice == "required" else f"the tool {choice}"
    return f"Reply with a call to {wanted}."


def _read_arguments(raw: object) -> tuple[Json, str | None]:
    """A call's arguments, or else none and what to tell the model."""
    may_be_deep = True
    if isinstance(raw, str):
        may_be_deep = len(raw) >= 2 * MAX_DEPTH
        try:
            raw = exact.loads(raw.encode()) if raw.strip() else None
        except ValueError as error:
            return {}, f"The arguments were not valid JSON ({error}). Call again with a JSON object."
    if raw is None:
        return {}, None
    if not isinstance(raw, dict):
        return {}, "The arguments were not a JSON object. Call again with one."
    if may_be_deep and _is_too_deep(raw):
        return {}, f"The arguments were nested more than {MAX_DEPTH} levels deep."
    return raw, None


def _is_too_deep(value: Json) -> bool:
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        below = []
        for node in level:
            for child in node.values() if isinstance(node, dict) else node:
                if isinstance(child, (dict, list)):
                    below.append(child)
        if not below:
            return False
        level = below
    return True


def count(usage: Json | None, name: str) -> int:
    """A token count. One that is missing or absurd is 0."""
    if not usage or name not in usage:
        return 0
    value = usage[name]
    if type(value) is not int:
        value = int(value) if type(value) is float and abs(value) < 2**40 else 0
    return value if 0 < value < 2**40 else 0


def tier_of(holder: Json, name: str = "service_tier") -> str:
    """The service tier that a reply names, or an empty string."""
    tier = holder.get(name)
    return tier.lower() if isinstance(tier, str) else ""


def stated_cost(usage: Json, vendor: Vendor) -> float | None:
    """The dollars that OpenRouter says a reply cost, also through a gateway. Others' `cost` may be in any unit."""
    if "cost" not in usage or not (vendor.chooses_host or "is_byok" in usage):
        return None
    amounts = [usage["cost"]]
    if usage.get("is_byok"):  # With the user's own key, the host bills its part by itself.
        amounts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    are_valid = all(type(amount) in (int, float) and 0 <= amount < 10**6 for amount in amounts)
    return float(sum(amounts)) if are_valid else None
