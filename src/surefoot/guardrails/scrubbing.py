"""Hiding keys and personal data in what is about to be stored. Unlike running the guards, it never judges."""

import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar

from surefoot.errors import GuardrailBlockedError
from surefoot.guardrails.context import masking_into
from surefoot.guardrails.detectors.screen import is_plainly_clean
from surefoot.guardrails.guards import cut
from surefoot.guardrails.pattern import said_in, texts_of
from surefoot.guardrails.personal import PIIGuard
from surefoot.guardrails.pipeline import GuardrailPipeline, fail_closed, may_screen
from surefoot.guardrails.vault import Vault
from surefoot.types import Message

T = TypeVar("T")

_HIDDEN = ("kinds", "fields", "detectors")


def scrub(guards: GuardrailPipeline, vault: Vault, value: T) -> T:
    """Text or nested data as it may be stored: keys redacted, and personal data masked into this vault.

    It runs no detector of the user's, which may be slow. Text that no guard has read yet takes `scrub_unread`.
    """
    if not guards._hiding_guards or (may_screen(guards, vault) and is_plainly_clean(value)):
        return value
    with masking_into(vault):
        for guard in guards._hiding_guards:
            if isinstance(guard, PIIGuard) and guard.fields:
                guard._learn_fields(value)
            value = guard._data(value, guard._hide)
    return value


async def scrub_unread(guards: GuardrailPipeline, vault: Vault, value: T) -> T:
    """`scrub` for the user's data as it enters a run: `fields` apply to its keys, and detectors read it in a thread."""
    if not guards._learning_guards:
        return scrub(guards, vault, value)
    with masking_into(vault):
        for guard in guards._hiding_guards:
            try:
                if isinstance(guard, PIIGuard):
                    value = guard._hide_fields(value)
                    await guard._learn(value)
            except Exception as error:
                fail_closed(guard, error)
            value = guard._data(value, guard._hide)
    return value


async def read_ahead(guards: GuardrailPipeline, vault: Vault, messages: Iterable[Message]) -> None:
    """Learn the personal values in messages that enter a run here, so that `scrub_message` finds them all."""
    await read_texts(guards, vault, (text for message in messages for text in texts_of(said_in(message))))


async def read_texts(guards: GuardrailPipeline, vault: Vault, texts: Iterable[str]) -> None:
    """Learn the personal values in texts that the user's code wrote, so that `scrub` finds them all."""
    if guards._learning_guards:
        await scrub_unread(guards, vault, list(texts))


async def read_error(guards: GuardrailPipeline, vault: Vault, error: BaseException) -> None:
    """Learn the personal values in an error's text. A detector that fails must not hide the error."""
    with suppress(GuardrailBlockedError):
        await read_texts(guards, vault, [cut(str(error), 10_000)] if guards._learning_guards else ())


def read_at_once(guards: GuardrailPipeline, vault: Vault, content: object) -> None:
    """Learn the personal values in text that is stored while a run is being stopped, and so cannot wait."""
    with suppress(Exception), masking_into(vault):
        if guards._learning_guards:
            guards.scrub(texts_of(content))


def scrub_message(guards: GuardrailPipeline, vault: Vault, message: Message, *, is_reply: bool = False) -> Message:
    """`scrub` for what a message says. Its role, its ids and the names of its tools stay as they are.

    With `is_reply` only the guards that read a model's replies apply.
    """
    if not guards._hiding_guards or (may_screen(guards, vault) and is_plainly_clean(message)):
        return message
    with masking_into(vault):
        for guard in guards._hiding_guards:
            if isinstance(guard, PIIGuard) and guard.fields:
                guard._learn_fields(said_in(message))
            if not is_reply or isinstance(guard, PIIGuard):
                message = guard._message_at_once(message, guard._hide)
    return message


def personal_fields(guards: GuardrailPipeline) -> list[str] | None:
    """The keys whose values these guards hide, if there are any."""
    return [name for guard in guards._learning_guards for name in guard.fields] or None


def masking_of(guards: GuardrailPipeline) -> str:
    """The same for any guards that hide the same things. What has passed one need not pass another."""
    hidden = [
        [type(guard).__name__, guard.action, *(sorted(map(_name_of, getattr(guard, part, ()))) for part in _HIDDEN)]
        for guard in guards._hiding_guards
    ]
    return f"{zlib.crc32(repr(hidden).encode()):08x}"


def _name_of(setting: object) -> str:
    return setting if isinstance(setting, str) else getattr(setting, "__qualname__", type(setting).__qualname__)
