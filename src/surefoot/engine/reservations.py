"""What one attempt at an effect holds of shared budgets or limits.

It is taken in the commit that writes `started`, and settled in the one that writes the outcome, so no crash can part a
count from its entry. Whatever is never settled stays counted.
"""

from collections.abc import Sequence
from decimal import Decimal

from surefoot.engine.execution import Execution
from surefoot.journal import counters
from surefoot.journal.connection import Connection
from surefoot.journal.counters import ZERO, Claim, Holder
from surefoot.journal.entries import EffectEntry
from surefoot.journal.log import Spend
from surefoot.journal.writes import Condition
from surefoot.limits.values import to_dollars


class Reservation:
    def __init__(self, execution: Execution, effect: str, claims: Sequence[Claim]) -> None:
        assert execution.writer
        self._execution, self._writer, self._claims = execution, execution.writer, claims
        self._holder = Holder(execution.run_id, effect, execution.writer.row.owner)
        self._ids = [claim.counter.id for claim in claims]
        self._taking: Condition | None = None
        self.has_acted = True  # If this is false when a call's outcome is written, its count is given back.

    @property
    def is_taken(self) -> bool:
        """After a flush: whether there was room, and `started` was written."""
        return bool(self._taking and self._taking.met)

    def write(self, entry: EffectEntry) -> bool:
        """Write an entry of the effect, with what it means for the counters. Says whether that ends the reservation."""
        match entry["type"]:
            case "started":
                self._taking = self._execution.write_if(entry, self._take, self._ids)
                return False
            case "withdrawn":  # The wait for the commit was cut off, so `started` may or may not have been written.
                self._execution.write_if(entry, lambda db: self.is_taken and self._settle(db, ZERO), self._ids)
            case _ if "spend" in entry:
                self._write_settling(entry, to_dollars(Spend(*entry["spend"]).charged))
            case "lost":
                self._execution.write(entry, outcome=True)
                self.leave_in_doubt()
            case _ if self.has_acted:
                self._execution.write(entry, outcome=True)
                self._writer.queue(lambda db: counters.keep(db, self._holder, self._ids), survives="takeover")
            case _:
                self._write_settling(entry, ZERO)
        return True

    def leave_in_doubt(self) -> None:
        """The call has stopped with no outcome. It stays counted, and nobody waits for it."""
        self._writer.queue(lambda db: counters.leave_in_doubt(db, self._holder, self._ids), survives="takeover")

    def _write_settling(self, entry: EffectEntry, amount: Decimal) -> None:
        self._execution.write_if(entry, lambda db: self._settle(db, amount), self._ids, outcome=True)

    def _take(self, db: Connection) -> bool:
        return counters.reserve(db, self._holder, self._claims)

    def _settle(self, db: Connection, amount: Decimal) -> bool:
        counters.settle(db, self._holder, self._ids, amount)
        return True
