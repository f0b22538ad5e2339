"""Working out, once, what formats 1 and 2 left unsaid, so that the code above the journal need not ask."""

from surefoot.journal.codec import digest
from surefoot.journal.log.folding import Log


def fill_in(log: Log, run_id: str) -> None:
    """Give each call that those formats began the key that it had, and note the keys of those whose replies were lost.

    Format 2 told the model that such a call had failed, and gave a repeat of it the same key. A summary's record
    held only the room that it had, and gets the rest of its recipe.
    """
    for effect in log.effects.values():
        if effect.kind == "call" and effect.attempts and not effect.key:
            effect.implied_key = digest(f"{run_id} {effect.repeats or effect.address}".encode(), 16)
            if effect.result and ("lost" in effect.result or effect.repeats):
                log.lost_keys.add(effect.implied_key)
        elif effect.kind == "record" and effect.name == "compaction" and effect.address.in_aside and effect.result:
            room = effect.result.get("value")
            if isinstance(room, int):
                effect.result["value"] = {"room": room, "piece": 2 * room}
