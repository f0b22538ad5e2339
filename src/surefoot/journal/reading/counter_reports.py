"""How full the budgets and limits are, for the command line and the viewer."""

import json
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from surefoot.journal.db.connection import Connection
from surefoot.journal.money.counters import Kind, key_hash, key_hashes, total
from surefoot.journal.money.spending import Labels
from surefoot.journal.store import Journal

_USED = "(CAST(used AS DOUBLE PRECISION) + CAST(carried AS DOUBLE PRECISION))"
# By the share of its own ceiling that each has used. A ceiling of zero is always full, and an infinite one never.
_FULLEST_FIRST = f"""CASE
    WHEN most = 'Infinity' THEN 0
    WHEN CAST(most AS DOUBLE PRECISION) > 0 THEN {_USED} / CAST(most AS DOUBLE PRECISION)
    ELSE 1 + {_USED}
END DESC, {_USED} DESC, id"""


@dataclass(slots=True)
class CounterRow:
    """How much of one count of a Budget or a Limit is used."""

    kind: Kind
    name: str
    rule: str
    keys: dict[str, str]  # What it is kept by. A value that no stored run has as a label is `#` and part of its hash.
    used: Decimal
    most: Decimal  # As the last call that was counted had it.
    resets_at: float | None
    siblings: int  # How many counters this budget or limit has in this period, this one included.


async def current_counters(journal: Journal, keys: Labels, most: int) -> list[CounterRow]:
    """This period's counters that have all of these keys: the `most` fullest of each budget and limit."""
    hashes = [key_hash(journal.key, name, value) for name, value in keys.items()]
    current = f"(ends IS NULL OR ends > ?){' AND keys LIKE ?' * len(hashes)}"
    values = (datetime.now().timestamp(), *(f"%{each}%" for each in hashes))
    of_series = f"FROM counters WHERE kind = ? AND name = ? AND rule = ? AND {current}"
    fullest = f"SELECT keys, used, carried, most, ends {of_series} ORDER BY {_FULLEST_FIRST} LIMIT ?"

    def work(db: Connection) -> list[CounterRow]:
        rows = []
        # A query for each budget and limit. Grouping would sort all their counters, and a limit may have one per order.
        series = db.execute(f"SELECT DISTINCT kind, name, rule FROM counters WHERE {current}", values)
        for kind, name, rule in sorted(series):
            (siblings,) = db.execute(f"SELECT COUNT(*) {of_series}", (kind, name, rule, *values)).fetchone()
            for hashed, used, carried, ceiling, ends in db.execute(fullest, (kind, name, rule, *values, most)):
                amount = total([Decimal(used), Decimal(carried)])
                rows.append(CounterRow(kind, name, rule, json.loads(hashed), amount, Decimal(ceiling), ends, siblings))
        known = dict(zip(hashes, keys.values(), strict=True))
        for label in {name for row in rows for name in row.keys} - keys.keys():
            stored = [value for (value,) in db.execute("SELECT DISTINCT value FROM labels WHERE name = ?", (label,))]
            known.update(zip(key_hashes(journal.key, label, stored), stored, strict=True))
        for row in rows:
            row.keys = {name: known.get(hashed, f"#{hashed[:8]}") for name, hashed in row.keys.items()}
        return rows

    return await journal.db.read(work)
