"""Masking text that arrives in pieces, so that the pieces can be stored before the whole is known."""

from copy import copy

from surefoot.guardrails.context import masking_into
from surefoot.guardrails.guards import SecretsGuard
from surefoot.guardrails.pattern import GuardedStream
from surefoot.guardrails.personal import PIIGuard
from surefoot.guardrails.pipeline import GuardrailPipeline
from surefoot.guardrails.text import TextFilter, regex
from surefoot.guardrails.vault import Vault

_PRIVATE_KEY = "-----BEGIN"


class _StreamedSecrets(SecretsGuard):
    def _open_end(self, text: str) -> int:
        word = regex(r"[!-~]*").match(text[::-1])
        return word.end() if word else 0


class MaskingFilter:
    """Hides in a stream what `scrub` would hide in the whole text. It never splits a placeholder."""

    def __init__(self, guards: GuardrailPipeline, vault: Vault) -> None:
        self._vault = vault
        self._chain: TextFilter | None = None
        # The user's detectors read only the whole reply, and a private key is known only when it is whole.
        self._waits = any(isinstance(guard, PIIGuard) and guard.detectors for guard in guards._hiders)
        self._held: list[str] = []
        self._tail = ""
        for guard in reversed(guards._hiders):
            hiding = _StreamedSecrets() if isinstance(guard, SecretsGuard) else copy(guard)
            hiding.action = "mask" if guard.action == "mask" else "redact"
            self._chain = GuardedStream(hiding, self._chain)

    def feed(self, text: str) -> str:
        if self._chain is None:
            return text
        self._waits |= _PRIVATE_KEY in self._tail + text
        self._tail = (self._tail + text)[-len(_PRIVATE_KEY) :]
        if self._waits:
            self._held.append(text)
            return ""
        with masking_into(self._vault):
            return self._chain.feed(text)

    def flush(self) -> str:
        if self._chain is None:
            return ""
        with masking_into(self._vault):
            return self._chain.feed("".join(self._held)) + self._chain.flush()
