"""Masking the pieces of a reply that were stored before the guards knew what was in them.

A reply may say "Ines Rao" and give `"first_name": "Ines Rao"` only later. By then the first mention has been stored for
the run's followers, perhaps split over two pieces.
"""

from surefoot.guardrails.personal import PIIGuard
from surefoot.guardrails.pipeline import GuardrailPipeline
from surefoot.guardrails.placeholders import PIECE
from surefoot.guardrails.text import merged, scan, splice
from surefoot.guardrails.vault import Vault


def masked_late(guards: GuardrailPipeline, vault: Vault, pieces: list[str]) -> list[str]:
    """The pieces of one text, with every value that the vault now knows hidden.

    Each piece still unmasks to what it was, so a follower who has read only some of them misses nothing.
    """
    actions = {guard.action for guard in guards._hiding_guards if isinstance(guard, PIIGuard)}
    if not actions or not vault.known():
        return pieces

    def hide(kind: str, part: str) -> str:
        return vault.placeholder(PIECE, part) if "mask" in actions else f"[REDACTED_{kind}]"

    spans = merged(scan(vault.known().find, "".join(pieces)))
    masked = []
    start = 0
    for piece in pieces:
        end = start + len(piece)
        within = [(max(a, start) - start, min(b, end) - start, kind) for a, b, kind in spans if a < end and b > start]
        masked.append(splice(piece, within, hide))
        start = end
    return masked
