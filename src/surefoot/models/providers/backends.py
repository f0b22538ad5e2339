"""Which code speaks to which vendor."""

from collections.abc import Coroutine, Sequence
from dataclasses import replace
from typing import Any

from surefoot.models.client import Backend
from surefoot.models.endpoint import Endpoint
from surefoot.models.providers.anthropic import Anthropic
from surefoot.models.providers.chat import Chat
from surefoot.models.providers.gemini import Gemini
from surefoot.models.providers.protocol import Protocol
from surefoot.models.providers.remote import BothCapsRemote, Remote
from surefoot.models.providers.responses import Responses
from surefoot.models.request import Messages, OnText, Request
from surefoot.models.vendors import responses_url, split_anyllm_name
from surefoot.types import Json, ModelSettings, Reply

PROTOCOLS: dict[str, type[Protocol]] = {"chat": Chat, "responses": Responses, "anthropic": Anthropic, "gemini": Gemini}


def open_backend(at: Endpoint) -> Backend:
    """The backend for a model. Those that most programs do not need are imported only here."""
    if at.vendor.protocol == "local":
        from surefoot.models.providers.local import Local

        return Local(at)
    if at.vendor.protocol == "anyllm":
        from surefoot.models.providers.anyllm import AnyLLM
        from surefoot.models.providers.bedrock import Bedrock

        return Bedrock(at) if split_anyllm_name(at.name)[0] == "bedrock" else AnyLLM(at)
    protocol = PROTOCOLS[at.vendor.protocol](at)
    remote = BothCapsRemote(protocol, at) if at.vendor.both_caps else Remote(protocol, at)
    return _ChatOrResponses(remote, at) if at.vendor.has_responses else remote


class _ChatOrResponses:
    """Speaks Chat Completions, and Responses for the requests that Chat Completions refuses."""

    def __init__(self, chat: Remote, at: Endpoint) -> None:
        vendor = replace(at.vendor, cap_field="max_output_tokens", both_caps=False, native_output="always")
        at_responses = replace(at, vendor=vendor, url=responses_url(at.url))
        self._traits = at.traits
        self._chat = chat
        self._responses = Remote(Responses(at_responses), at_responses)

    def prepare(
        self, messages: Messages, tools: Sequence[Json], settings: ModelSettings, output: Json | None, stream: bool
    ) -> Request:
        traits = self._traits
        if traits.only_responses or (tools and traits.tools_need_responses):
            if settings.extra:
                settings = _with_effort_from_extra(settings)
            if traits.only_responses or traits.effort(settings.reasoning_effort) in traits.tools_need_responses:
                return self._responses.protocol.prepare(messages, tools, _for_responses(settings), output, stream)
        return self._chat.protocol.prepare(messages, tools, settings, output, stream)

    def send(self, request: Request, max_tokens: int, on_text: OnText | None) -> Coroutine[Any, Any, Reply]:
        remote = self._chat if request.protocol == "chat" else self._responses
        return remote.send(request, max_tokens, on_text)

    def window(self) -> int | None:
        return None


def _with_effort_from_extra(settings: ModelSettings) -> ModelSettings:
    """An effort that the user put in `extra` decides the protocol too."""
    if not isinstance(settings.extra, dict) or "reasoning_effort" not in settings.extra:
        return settings
    extra = dict(settings.extra)
    return replace(settings, reasoning_effort=extra.pop("reasoning_effort"), extra=extra)


def _for_responses(settings: ModelSettings) -> ModelSettings:
    """The user wrote `extra` for Chat Completions, and Responses keeps `verbosity` elsewhere."""
    if not isinstance(settings.extra, dict) or "verbosity" not in settings.extra:
        return settings
    extra = dict(settings.extra)
    extra["text"] = {"verbosity": extra.pop("verbosity")}
    return replace(settings, extra=extra)
