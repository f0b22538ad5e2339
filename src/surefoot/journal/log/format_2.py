"""Working out, once, the idempotency keys that formats 1 and 2 did not store."""

from surefoot.journal.codec import digest
from surefoot.journal.log.folding import Log


def fill_in(log: Log, run_id: str) -> None:
    """Give each call that those formats began the key that it had, and note the keys of those whose replies were lost.

    Format 2 told the model that such a call had failed, and gave a repeat of it the same key.
    """
    for effect in log.effects.values():
        if effect.kind == "call" and effect.attempts and not effect.key:
            effect.implied_key = digest(f"{run_id} {effect.repeats or effect.address}".encode(), 16)
            if effect.result and ("lost" in effect.result or effect.repeats):
                log.lost_keys.add(effect.implied_key)
