"""Which runs someone should look at."""

import time
from collections.abc import Sequence

from surefoot.journal.db.connection import marks
from surefoot.journal.pending import UNDECIDED

# A wait with no prompt is for a signal or for time to pass, and needs nobody.
_WAITS_FOR_A_PERSON = f"""SELECT run_id FROM pending WHERE {UNDECIDED} AND (kind != 'input' OR item LIKE ?)"""
# An item's own prompt comes after its address. Before that stand the call's arguments, of which one may be so named.
_HAS_A_PROMPT = '%,"address":%,"prompt":"%'
# All has been decided, and no worker knows of it.
_WAITS_TO_BE_RESUMED = (
    "status = 'paused' AND NOT EXISTS (SELECT 1 FROM queue WHERE run_id = runs.id) "
    f"AND NOT EXISTS (SELECT 1 FROM pending WHERE run_id = runs.id AND {UNDECIDED})"
)


def condition(crashed: Sequence[str]) -> tuple[str, list[object]]:
    """A condition on the table `runs`, and its values. `crashed` are the ids of the runs whose owners have died."""
    now = time.time()
    parts = [
        "status IN ('failed', 'crashed')",
        "attention IS NOT NULL",
        "(problem IS NOT NULL AND status != 'cancelled')",
        f"id IN ({_WAITS_FOR_A_PERSON})",
        f"({_WAITS_TO_BE_RESUMED})",
    ]
    if crashed:
        parts.append(f"id IN ({marks(crashed)})")
    return f"({' OR '.join(parts)})", [now, _HAS_A_PROMPT, now, *crashed]
