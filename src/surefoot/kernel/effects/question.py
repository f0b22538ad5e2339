"""A question to a model, and the short form in which the journal stores it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, cast

from surefoot.journal.codec import plain
from surefoot.journal.log.address import ROOT, Address
from surefoot.journal.log.entries import StoredRequest
from surefoot.journal.log.folding import Log, RecordedEffect
from surefoot.kernel.scope import Scope
from surefoot.models import Model
from surefoot.types import Json, ModelSettings, Sealed, digests, given_settings

FRAMING = 256  # Tokens allowed for whatever a provider puts around newly added messages.
OPTIONS = {"tools": "tools", "output": "output type", "settings": "settings"}  # With what a person calls each.


@dataclass(slots=True)
class SentRequest:
    """A request that has been answered. The next one usually only adds to it, and is stored as that difference."""

    address: Address = ROOT
    ids: list[str] = field(default_factory=list)  # The digests of its messages.
    model: str = ""
    # Its tools, output type and settings, as they are stored.
    options: StoredRequest = field(default_factory=StoredRequest)
    made_from: object = None  # What `options` was worked out from. It seldom changes within a run.
    tokens: int = 0  # What the provider counted for it, if it said.
    uncounted: int = 0  # Tokens that the next request may add without bytes to show for them, such as reasoning.


@dataclass(slots=True)
class Question:
    """All that one model call asks."""

    model: Model
    messages: list[Sealed]  # They have passed the input guards.
    settings: ModelSettings
    tools: Sequence[Json] = ()
    output: Json | None = None  # The name and schema of a typed answer.
    follows: SentRequest = field(default_factory=SentRequest)
    again: bool = False  # It is asked because the one before it failed, or that one's reply was sent back.
    has_fallback: bool = False  # The caller has another model to turn to, so a failing provider is not waited for.
    # Set if somebody listens for `partial` events. A wrapped answer comes as {"result": ...}.
    partial: Literal["object", "wrapped"] | None = None


def as_sent(scope: Scope, question: Question, address: Address) -> SentRequest:
    """The question by the digests of its parts. Its list of tools is stored, unless the run has that already."""
    made_from = (question.tools, question.output, question.settings)
    options = question.follows.options
    if question.follows.made_from != made_from:
        options = StoredRequest()
        if question.tools:
            options["tools"], _ = scope.run.recorder.keep(list(question.tools))
        if question.output:
            options["output"] = question.output
        if chosen := given_settings(question.settings):
            options["settings"] = scope.scrub(plain(chosen))
    return SentRequest(address, digests(question.messages), question.model.id, options, made_from)


def as_recorded(log: Log, past: RecordedEffect, follows: SentRequest) -> SentRequest:
    """A recorded request. `follows` is the one that came before it in the same conversation."""
    request = past.request
    if request.get("after") == follows.address:  # Following the chain back each time would not be linear.
        ids = follows.ids[: request["keep"]] + request["add"]
    else:
        ids = log.message_ids(request)
    options = cast(StoredRequest, {key: value for key, value in request.items() if key in OPTIONS})
    return SentRequest(past.address, ids, past.name, options)


def stored_form(log: Log, sent: SentRequest, follows: SentRequest) -> StoredRequest:
    """The request as an entry has it: how many messages it keeps of the one before, and those that it adds."""
    kept = _common_length(follows.ids, sent.ids)
    request: StoredRequest = {"after": follows.address, "keep": kept} if kept else {}
    request["add"] = log.abbreviate(sent.ids[kept:])
    request.update(sent.options)
    return request


def measured_bound(question: Question, sent: SentRequest, kept: int) -> int | None:
    """A tight bound on the input tokens: the provider's count for the request before, and a token for each new byte.

    None unless the question only adds text to that request, of which it has `kept` so many messages.
    """
    last = question.follows
    if not last.tokens or kept < len(last.ids) or last.model != sent.model or last.options != sent.options:
        return None
    bound = last.tokens + last.uncounted + FRAMING
    for message in question.messages[kept:]:
        if isinstance(message.get("content"), list):  # It may hold an image or a file.
            return None
        bound += message.size
    return bound


def _common_length(old: list[str], new: list[str]) -> int:
    if new[: len(old)] == old:
        return len(old)
    return next((index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), len(new))
