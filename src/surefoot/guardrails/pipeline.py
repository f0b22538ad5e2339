"""Runs guards in order, and fails closed."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple, NoReturn

from surefoot.callbacks import resolved
from surefoot.config import setting
from surefoot.errors import GuardrailBlockedError, SurefootError, UsageError
from surefoot.guardrails.context import active, masking_into, report
from surefoot.guardrails.detectors.injection import find_injection
from surefoot.guardrails.detectors.screen import is_plainly_clean
from surefoot.guardrails.guards import InjectionGuard, SecretsGuard, TopicGuard
from surefoot.guardrails.judge import TOXICITY, ModelGuard
from surefoot.guardrails.pattern import KEY_OUTSIDE_RUNS, GuardedStream, PatternGuard, has_text_only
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
    """The guard that a name stands for, or the object itself once it is seen to be a guard."""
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
    """Raise for an error in a guard. Surefoot's own errors go on as they are, and any other becomes a block."""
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


class _Check(NamedTuple):
    """One guard's `check_input` or `check_output`."""

    guard: Any
    method: Callable[[Any], Any]
    is_built_in: bool  # It is a pattern guard's own, so it changes nothing in place and needs no copy.


def _checks(guards: Iterable[object], method_name: str) -> list[_Check]:
    methods = ((guard, getattr(guard, method_name, None)) for guard in guards)
    return [_Check(guard, method, _function_of(method) in _BUILT_IN) for guard, method in methods if method]


def _function_of(method: object) -> object:
    return getattr(method, "__func__", None)


def _can_follow_a_stream(check: _Check) -> bool:
    if _function_of(check.method) not in _INCREMENTAL:
        return False
    # What fields and detectors find is known only once the reply is whole, which is too late to take it out.
    return check.guard._only_patterns or check.guard.action in ("mask", "warn")


def _is_covered_by_the_screen(guard: object) -> bool:
    """Whether `is_plainly_clean` knows all that this guard could find."""
    if type(guard) is PIIGuard:
        return guard._only_patterns and "ip" not in guard.kinds
    return type(guard) in (SecretsGuard, InjectionGuard)


class GuardrailPipeline:
    """Guards that run in order, each on what the one before has left. One that crashes blocks.

    Args:
        guards: Names of built-in guards, such as "pii"; guard objects; or other pipelines.

    Raises:
        UsageError: If one of them is none of these.
    """

    def __init__(self, guards: Iterable[Any] = ()) -> None:
        if isinstance(guards, dict):
            raise UsageError("Guardrails are a list of names or guard objects, not a dict.")
        if isinstance(guards, str) or not isinstance(guards, Iterable):
            guards = [guards]
        groups = (guard.guards if isinstance(guard, GuardrailPipeline) else [_guard(guard)] for guard in guards)
        self.guards: tuple[Any, ...] = tuple(guard for group in groups for guard in group)
        self._inputs = _checks(self.guards, "check_input")
        self._outputs = _checks(self.guards, "check_output")
        # False if some guard needs the whole reply before any of it may be shown.
        self.streams = all(map(_can_follow_a_stream, self._outputs))
        # The guards of personal data and of secrets, which also clean what is stored.
        self.scrubbers = tuple(guard for guard in self.guards if isinstance(guard, PIIGuard | SecretsGuard))
        self._hiding_guards = [guard for guard in self.scrubbers if guard.action != "warn"]
        # Those with fields or detectors. They learn values as they read, and then look for them everywhere.
        self._learning_guards = [
            guard for guard in self._hiding_guards if isinstance(guard, PIIGuard) and not guard._only_patterns
        ]
        self._may_be_screened = all(map(_is_covered_by_the_screen, self.guards))

    async def check_input(self, messages: list[Message]) -> list[Message]:
        """New messages as the guards leave them, one for one. Raises GuardrailBlockedError."""
        for guard, check, built_in in self._inputs:
            try:
                if built_in:
                    messages = await check(messages) or messages
                elif (new := _new_messages(await _run_on_a_copy(check, messages), messages)) != messages:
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
                elif (new := _new_reply(await _run_on_a_copy(check, reply), reply)) != reply:
                    reply = new
                    report(_name(guard), "replace")
            except Exception as error:
                fail_closed(guard, error)
        return reply

    def scrub(self, value: Any) -> Any:
        """Text or nested data without what the PII and secrets guards would hide. It never blocks or reports."""
        with masking_into(Vault(KEY_OUTSIDE_RUNS)) if self._learning_guards and not active.get() else nullcontext():
            for guard in self._hiding_guards:
                if isinstance(guard, PIIGuard) and not guard._only_patterns:
                    value = guard._hide_fields(value)
                    guard._learn_now(value)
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
        for guard in guards._learning_guards:
            if guard.action != "mask":
                redacting = copy(guard)
                redacting.action = "redact"
                text = (await GuardrailPipeline([redacting]).check_output(Reply(text))).text
        chain = guards.stream_filter()
        return chain.feed(text) + chain.flush() if chain else text


def may_screen(guards: GuardrailPipeline, vault: Vault | None) -> bool:
    """Whether `is_plainly_clean` speaks for these guards. It cannot see the values that only the vault would know."""
    return guards._may_be_screened and (vault is None or vault.known().is_empty)


def passes_unchanged(guards: GuardrailPipeline, subject: list[Message] | Reply, vault: Vault | None = None) -> bool:
    """True if it is plain at a glance that `check_input` or `check_output` would pass this unchanged."""
    if not guards.guards:
        return True
    if not may_screen(guards, vault):
        return False
    if isinstance(subject, Reply):
        for call in subject.tool_calls:
            if call.error or not is_plainly_clean(call.arguments):
                return False
        return not subject.text or is_plainly_clean(subject.text)
    for message in subject:
        text = message.get("content")
        if type(text) is not str or not has_text_only(message) or not is_plainly_clean(text) or find_injection(text):
            return False
    return True


async def _run_on_a_copy(check: Any, value: Any) -> Any:
    """What a user's guard returns, or else its copy of the value, which it may have edited in place."""
    given = _copy(value)
    result = await resolved(check(given))
    return given if result is None else result


_of_names = lru_cache(maxsize=64)(GuardrailPipeline)


def resolve_guardrails(spec: Any) -> GuardrailPipeline:
    """The pipeline for an agent's `guardrails=` argument."""
    if spec is None or spec is True:
        spec = setting("guardrails")
    if spec is None:
        return _of_names(DEFAULTS)
    if isinstance(spec, GuardrailPipeline):
        return spec
    if isinstance(spec, bool):
        spec = DEFAULTS if spec else ()
    if isinstance(spec, list | tuple) and all(isinstance(guard, str) for guard in spec):
        return _of_names(tuple(spec))
    return GuardrailPipeline(spec)
