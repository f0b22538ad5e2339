"""Runs guards in order, and fails closed."""

from collections.abc import Iterable
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NoReturn

from surefoot.callbacks import resolved
from surefoot.config import setting
from surefoot.errors import GuardrailBlockedError, SurefootError, UsageError
from surefoot.guardrails.context import active, masking_into, report
from surefoot.guardrails.detectors.injection import find_injection
from surefoot.guardrails.detectors.screen import is_dull
from surefoot.guardrails.guards import InjectionGuard, SecretsGuard, TopicGuard
from surefoot.guardrails.judge import TOXICITY, ModelGuard
from surefoot.guardrails.pattern import SPARE_KEY, GuardedStream, PatternGuard, has_text_only
from surefoot.guardrails.personal import PIIGuard
from surefoot.guardrails.text import TextFilter
from surefoot.guardrails.vault import Vault
from surefoot.types import Message, Reply, copied

DEFAULTS = ("secrets", "pii", "injection")
_INCREMENTAL = (PIIGuard.check_output, TopicGuard.check_output)
_BUILT_IN = (PatternGuard.check_input, PIIGuard.check_input, *_INCREMENTAL)


@cache
def _named() -> dict[str, Any]:
    toxicity = ModelGuard(TOXICITY)
    toxicity.name = "toxicity"
    return {guard.name: guard for guard in (SecretsGuard(), PIIGuard(), InjectionGuard(), toxicity)}


def _guard(guard: Any) -> Any:
    if isinstance(guard, str):
        if guard not in _named():
            raise UsageError(
                f"Unknown guardrail {guard!r}. Choose from: {', '.join(_named())}; or pass a guard object."
            )
        return _named()[guard]
    if isinstance(guard, type):
        raise UsageError(f"Pass an instance of the guard, not its class: {guard.__name__}().")
    if not any(callable(getattr(guard, method, None)) for method in ("check_input", "check_output")):
        raise UsageError(f"A guard needs check_input(messages) or check_output(response), and {guard!r} has neither.")
    return guard


def _name(guard: Any) -> str:
    name = getattr(guard, "name", None)
    return name if isinstance(name, str) else type(guard).__name__


def fail_closed(guard: Any, error: Exception) -> NoReturn:
    name = _name(guard)
    if isinstance(error, GuardrailBlockedError):
        error.guard_type = error.guard_type or name
        report(error.guard_type, "block")
    if isinstance(error, SurefootError):
        raise error
    report(name, "block")
    # The error's own text may quote what was being checked.
    message = f"Blocked: the guard {name} failed with {type(error).__name__}, so the text could not be checked."
    raise GuardrailBlockedError(message, name) from error


def _new_messages(result: Any, messages: list[Message]) -> list[Message]:
    if isinstance(result, str) and len(messages) == 1:
        return [{**messages[0], "content": result}]
    one_for_one = isinstance(result, list) and len(result) == len(messages)
    if one_for_one and all(isinstance(message, dict) and "role" in message for message in result):
        return list(result)
    raise GuardrailBlockedError(
        f"Blocked: check_input was given {len(messages)} message(s), and must return None, as many messages, "
        f"or a string when there is one. It returned a {type(result).__name__} that is none of these."
    )


def _new_reply(result: Any, reply: Reply) -> Reply:
    if isinstance(result, str):
        return replace(reply, text=result)
    if isinstance(result, Reply):
        return result
    raise GuardrailBlockedError(
        f"Blocked: check_output must return None, a string or a Reply, not a {type(result).__name__}."
    )


def _copy(value: Any) -> Any:
    """A user's guard gets its own copy, so that an edit in place counts as a replacement and harms nothing."""
    if isinstance(value, Reply):
        return replace(value, tool_calls=[replace(call, arguments=copied(call.arguments)) for call in value.tool_calls])
    return copied(value)


class GuardrailPipeline:
    """Guards, by name or as objects, that run in order. One that crashes blocks."""

    def __init__(self, guards: Iterable[Any] = ()) -> None:
        if isinstance(guards, dict):
            raise UsageError("Guardrails are a list of names or guard objects, not a dict.")
        if isinstance(guards, str) or not isinstance(guards, Iterable):
            guards = [guards]
        nested = (guard.guards if isinstance(guard, GuardrailPipeline) else [_guard(guard)] for guard in guards)
        self.guards: tuple[Any, ...] = tuple(guard for group in nested for guard in group)
        self.scrubbers = tuple(guard for guard in self.guards if isinstance(guard, PIIGuard | SecretsGuard))
        self._hiders = [guard for guard in self.scrubbers if guard.action != "warn"]
        self._learners = [guard for guard in self._hiders if isinstance(guard, PIIGuard) and not guard._plain]
        self._screened = all(
            type(guard) in (SecretsGuard, InjectionGuard)
            or (type(guard) is PIIGuard and guard._plain and "ip" not in guard.kinds)
            for guard in self.guards
        )
        self._inputs = self._checks("check_input")
        self._outputs = self._checks("check_output")
        # False if some guard needs the whole reply before any of it may be shown.
        self.streams = all(
            getattr(check, "__func__", None) in _INCREMENTAL and (guard._plain or guard.action in ("mask", "warn"))
            for guard, check, _ in self._outputs
        )

    def _checks(self, method: str) -> list[tuple[Any, Any, bool]]:
        """(guard, its method, whether that is one of the pattern guards' own)"""
        checks = [(guard, check) for guard in self.guards if (check := getattr(guard, method, None))]
        return [(g, check, getattr(check, "__func__", None) in _BUILT_IN) for g, check in checks]

    async def check_input(self, messages: list[Message]) -> list[Message]:
        """New messages as the guards leave them, one for one. Raises GuardrailBlockedError."""
        for guard, check, built_in in self._inputs:
            try:
                if built_in:
                    messages = await check(messages) or messages
                elif (new := _new_messages(await _run(check, messages), messages)) != messages:
                    messages = [old if old == changed else changed for old, changed in zip(messages, new, strict=True)]
                    report(_name(guard), "replace")
            except Exception as error:
                fail_closed(guard, error)
        return messages

    async def check_output(self, reply: Reply) -> Reply:
        """A reply as the guards leave it. Raises GuardrailBlockedError."""
        for guard, check, built_in in self._outputs:
            try:
                if built_in:
                    reply = await check(reply) or reply
                elif (new := _new_reply(await _run(check, reply), reply)) != reply:
                    reply = new
                    report(_name(guard), "replace")
            except Exception as error:
                fail_closed(guard, error)
        return reply

    def scrub(self, value: Any) -> Any:
        """Text or nested data without what the PII and secrets guards would hide. It never blocks or reports."""
        with masking_into(Vault(SPARE_KEY)) if self._learners and not active.get() else nullcontext():
            for guard in self._hiders:
                if isinstance(guard, PIIGuard) and not guard._plain:
                    guard._learn_now(value := guard._hide_fields(value))
                value = guard._data(value, guard._hide)
        return value

    def stream_filter(self) -> TextFilter | None:
        """A new filter for one streamed reply, or None if its text may be shown as it comes."""
        chain = None
        for guard, _, built_in in reversed(self._outputs):
            if built_in and guard.action in ("redact", "block"):
                chain = GuardedStream(guard, chain)
        return chain


async def as_streamed(guards: GuardrailPipeline, vault: Vault, text: str) -> str:
    """A whole text as `stream_filter` would let it through, and without what fields and detectors find."""
    with masking_into(vault):
        for guard in guards._learners:
            if guard.action != "mask":
                (redacting := copy(guard)).action = "redact"
                text = (await GuardrailPipeline([redacting]).check_output(Reply(text))).text
        return chain.feed(text) + chain.flush() if (chain := guards.stream_filter()) else text


def passes_unchanged(guards: GuardrailPipeline, subject: list[Message] | Reply, vault: Vault | None = None) -> bool:
    """True if it is plain at a glance that `check_input` or `check_output` would pass this unchanged."""
    if not guards._screened or not guards.guards or (vault and vault.known()):
        return not guards.guards
    if isinstance(subject, Reply):
        calls = [[call.arguments, call.error] for call in subject.tool_calls]
        return (not subject.text or is_dull(subject.text)) and (not calls or is_dull(calls))
    for message in subject:
        text = message.get("content")
        if type(text) is not str or not has_text_only(message) or not is_dull(text) or find_injection(text):
            return False
    return True


async def _run(check: Any, value: Any) -> Any:
    given = _copy(value)
    result = await resolved(check(given))
    return given if result is None else result


_of_names = lru_cache(maxsize=64)(GuardrailPipeline)


def resolve_guardrails(spec: Any) -> GuardrailPipeline:
    """The pipeline for an agent's `guardrails=` argument."""
    if spec is None or spec is True:
        spec = setting("guardrails", DEFAULTS)
    if isinstance(spec, GuardrailPipeline):
        return spec
    if isinstance(spec, bool):
        spec = DEFAULTS if spec else ()
    if isinstance(spec, list | tuple) and all(isinstance(guard, str) for guard in spec):
        return _of_names(tuple(spec))
    return GuardrailPipeline(spec)
