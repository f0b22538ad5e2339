"""Masking text that arrives in pieces, so that the pieces can be stored before the whole is known."""

from copy import copy

from surefoot.guardrails.context import masking_into
from surefoot.guardrails.detectors.secrets import has_password_setting
from surefoot.guardrails.guards import SecretsGuard
from surefoot.guardrails.pattern import GuardedStream
from surefoot.guardrails.personal import PIIGuard
from surefoot.guardrails.pipeline import GuardrailPipeline
from surefoot.guardrails.text import TextFilter, regex, splice
from surefoot.guardrails.vault import Vault

_PRIVATE_KEY = "-----BEGIN"
_LONGEST_OPENING = 400  # Characters that may be needed to tell that a value follows.


class _StreamedSecrets(SecretsGuard):
    """The guard of secrets, able to say how much of a stream it has to hold back."""

    def _unfinished_length(self, text: str) -> int:
        # Some scripts have no spaces, so other letters than ASCII count only in a URL, whose password may have them.
        word = regex(r"\S*//:[!-~]*|[!-~]*").match(text[::-1])
        return word.end() if word else 0


class MaskingFilter:
    """A filter that hides in a stream what `scrub` would hide in the whole text. It never splits a placeholder."""

    def __init__(self, guards: GuardrailPipeline, vault: Vault) -> None:
        self.guards = guards
        self._vault = vault
        self._chain: TextFilter | None = None
        # The user's detectors read only the whole reply.
        self._waits_for_the_end = any(
            isinstance(guard, PIIGuard) and guard.detectors for guard in guards._hiding_guards
        )
        self._held: list[str] = []
        self._tail = ""  # The end of what was passed on.
        self._with_fields: list[PIIGuard] = []
        for guard in reversed(guards._hiding_guards):
            hiding = _StreamedSecrets() if isinstance(guard, SecretsGuard) else copy(guard)
            hiding.action = "mask" if guard.action == "mask" else "redact"
            self._chain = GuardedStream(hiding, self._chain)
            if isinstance(hiding, PIIGuard) and hiding.fields:
                self._with_fields.insert(0, hiding)

    def feed(self, text: str) -> str:
        """Take the next piece. Returns the masked text that is safe to store so far, which may be none."""
        if self._chain is None:
            return text
        if self._waits_for_the_end or self._opens_a_long_value(self._tail + text):
            self._waits_for_the_end = True
            self._held.append(text)
            return ""
        self._tail = (self._tail + text)[-_LONGEST_OPENING:]
        with masking_into(self._vault):
            return self._chain.feed(text)

    def _opens_a_long_value(self, text: str) -> bool:
        """Such a value is known only when it is whole, and may be made of several words."""
        has_field = any(guard._fields and guard._fields.has_key(text) for guard in self._with_fields)
        return has_field or _PRIVATE_KEY in text or has_password_setting(text)

    def flush(self) -> str:
        """The stream has ended. Returns the rest, masked."""
        if self._chain is None:
            return ""
        held = "".join(self._held)
        start = len(self._tail)
        with masking_into(self._vault):
            for guard in self._with_fields:  # A field's key may have been passed on already.
                spans = [
                    (a - start, b - start, kind)
                    for a, b, kind in guard._find_in_whole_text(self._tail + held)
                    if a >= start
                ]
                held = splice(held, spans, guard._hide)
            return self._chain.feed(held) + self._chain.flush()
