"""What one attempt at an effect holds of shared budgets or limits.

It is taken in the commit that writes `started`, and settled in the one that writes the outcome, so no crash can part a
count from its entry. Whatever is never settled stays counted.
"""

from collections.abc import Callable, Sequence
from functools import partial

from surefoot.journal.log.entries import EffectEntry
from surefoot.journal.log.folding import Spend
from surefoot.journal.money import counters
from surefoot.journal.money.counters import Claim, Counts, Holder
from surefoot.journal.writing.writes import Condition
from surefoot.kernel.recorder import JournalRecorder
from surefoot.kernel.run import Run
from surefoot.limits.values import to_dollars


class Reservation:
    """The claims of one attempt on some counters. The attempt's Slot writes its entries through this."""

    def __init__(self, run: Run, effect: str, claims: Sequence[Claim]) -> None:
        assert isinstance(run.recorder, JournalRecorder), "Only a run that is stored is counted."
        self._recorder = run.recorder
        self._writer = run.recorder.writer
        self.claims = claims
        self.holder = Holder(run.id, effect, run.recorder.writer.row.owner)
        self._ids = [claim.counter.id for claim in claims]
        self._taking: Condition | None = None
        self.has_acted = True  # If this is false when a call's outcome is written, its count is given back.

    @property
    def is_taken(self) -> bool:
        """After a flush: whether there was room, and `started` was written."""
        return bool(self._taking and self._taking.met)

    def write(self, entry: EffectEntry, condition: Condition | None = None) -> bool:
        """Write an entry of the effect, with what it means for the counters. Says whether that ends the reservation.

        `condition` is what else goes with the entry. The counters' part is added to it.
        """
        step = entry["type"]
        if step == "started":
            locks = [name for claim in self.claims for name in (claim.counter.id, *claim.counter.merged)]
            self._taking = _with_check(condition, lambda counts: counts.reserve(self.holder, self.claims), locks)
            self._recorder.write(entry, condition=self._taking)
            return False
        is_outcome = step != "withdrawn"
        if is_outcome and "spend" in entry:
            settle = partial(self._settle, Spend(*entry["spend"]))
            self._recorder.write(entry, outcome=True, condition=_with_check(condition, settle, self._ids))
        elif step == "lost":
            self._recorder.write(entry, outcome=True, condition=condition)
            self.leave_in_doubt()
        elif is_outcome and self.has_acted:
            self._recorder.write(entry, outcome=True, condition=condition)
            self._writer.queue(lambda db: counters.keep(db, self.holder, self._ids), survives="takeover")
        else:
            giving_back = _with_check(condition, self._give_back_if_taken, self._ids)
            self._recorder.write(entry, outcome=is_outcome, condition=giving_back)
        return True

    def leave_in_doubt(self) -> None:
        """The call has stopped with no outcome. It stays counted, and nobody waits for it."""
        self._writer.queue(lambda db: counters.leave_in_doubt(db, self.holder, self._ids), survives="takeover")

    def _settle(self, spend: Spend, counts: Counts) -> bool:
        counts.settle(self.holder, self.claims, to_dollars(spend.charged))
        return True

    def _give_back_if_taken(self, counts: Counts) -> bool:
        """If the wait for its commit was cut off, `started` may not have been written. Then nothing follows it."""
        if self.is_taken:
            counts.give_back(self.holder)
        return self.is_taken


def _with_check(condition: Condition | None, check: Callable[[Counts], bool], locks: Sequence[str]) -> Condition:
    condition = condition or Condition()
    condition.check = check
    condition.locks = locks
    return condition
