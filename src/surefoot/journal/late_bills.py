"""Correcting what a model call counts at, when its bill comes after its run has stopped."""

import time
from collections.abc import Sequence
from decimal import Decimal

from surefoot.journal.codec import PICO
from surefoot.journal.db.connection import Connection
from surefoot.journal.log.entries import EffectEntry
from surefoot.journal.log.folding import Spend
from surefoot.journal.money import spending
from surefoot.journal.money.counters import Claim, Counts, Holder
from surefoot.journal.store import Journal, RunRow, insert_late


async def add(
    journal: Journal, row: RunRow, entry: EffectEntry, holder: Holder, claims: Sequence[Claim], dollars: Decimal
) -> None:
    """Store a `billed` entry, and have the Budgets that were charged the `claims` count `dollars` in their place."""
    seq = time.time_ns()
    change = Spend(*entry["spend"]).cost / PICO

    def work(db: Connection) -> None:
        if not insert_late(db, row, seq, entry):
            return
        names = sorted(claim.counter.id for claim in claims)
        journal.db.lock(db, names)
        counts = Counts(db, names)
        counts.settle(holder, claims, dollars)
        counts.save()
        db.execute("UPDATE runs SET cost = cost + ? WHERE id = ?", (change, row.id))
        spending.sum_up(db, row.id)

    await journal.find(row.id)  # It waits for the run's last commit, which this one corrects.
    await journal.db.write(work)
