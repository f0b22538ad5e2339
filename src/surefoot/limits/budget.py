"""A ceiling on what model calls cost, over all the runs that share a journal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from surefoot.config import SharedBudget, check_id
from surefoot.errors import BudgetExceededError
from surefoot.journal import open_journal
from surefoot.journal.money import counters
from surefoot.journal.money.counters import Counter
from surefoot.limits.periods import PeriodName
from surefoot.limits.rule import Ceiling, Labels, Rule
from surefoot.limits.values import shown


class Budget(SharedBudget):
    """At most `dollars` in each `period`, for each value of the labels named in `per`.

    Budgets with the same `name`, `per` and `period` are one count, in every agent and process.

    Args:
        dollars: A number, or a function of the run's labels.
        per: Names of labels. Each combination of their values has its own count.
        period: "hour", "day", "week" or "month" in `timezone`, or None for all time.

    Raises:
        UsageError: If an option is not of its kind.
    """

    def __init__(
        self,
        dollars: Ceiling,
        *,
        per: str | Sequence[str] = (),
        period: PeriodName | None = None,
        name: str = "default",
        timezone: str = "UTC",
    ) -> None:
        self._rule = Rule("budget", dollars, per, period, timezone)
        self.dollars = dollars
        self.per = self._rule.per
        self.period = period
        self.timezone = timezone
        self.name = check_id(name, "A Budget's name")

    async def used(self, /, **labels: object) -> float:
        """The dollars counted in this period. A request under way, or one with no bill, counts at its worst case."""
        self._rule.check_keys(labels, "used")
        journal = await open_journal()
        counter = _counter(self, journal.key, labels)
        return float(await journal.db.read(lambda db: counters.counted(db, [counter.id])))

    def __repr__(self) -> str:
        return f"Budget({self.dollars!r}, per={self.per!r}, period={self.period!r}, name={self.name!r})"


@dataclass(slots=True)
class Allowance:
    """A Budget as it binds one run at one moment."""

    budget: Budget
    counter: Counter
    most: Decimal

    def exceeded(self, used: Decimal, reason: str, partial: str = "") -> BudgetExceededError:
        """The error for a request that it has no room for. `reason` is the start of the message."""
        rule = self.budget._rule
        ends = self.counter.ends
        name = self.budget.name
        resets_at = None if ends is None else datetime.fromtimestamp(ends, rule.zone)
        when = f"after it resets at {resets_at.isoformat(' ', 'minutes')}, or " if resets_at else ""
        message = (
            f"{reason} of the Budget {name!r}, which allows ${shown(self.most)}{rule.scope}. "
            f"Resume the run {when}once the Budget has been raised."
        )
        return BudgetExceededError(message, float(used), float(self.most), partial, name=name, resets_at=resets_at)


def check_labels(budget: Budget, labels: Labels) -> Rule:
    """Raise if a run with these labels could not be counted."""
    budget._rule.check_labels(labels, f"The Budget {budget.name!r}")
    return budget._rule


async def allowances(budgets: Sequence[Budget], secret: bytes, labels: Labels) -> list[Allowance]:
    """One for each counter. Where several budgets share a counter, the lowest amount binds."""
    found: dict[str, Allowance] = {}
    for budget in budgets:
        most = await check_labels(budget, labels).most(labels)
        allowance = Allowance(budget, _counter(budget, secret, labels), most)
        if (other := found.get(allowance.counter.id)) is None or allowance.most < other.most:
            found[allowance.counter.id] = allowance
    return list(found.values())


def _counter(budget: Budget, secret: bytes, labels: Mapping[str, object]) -> Counter:
    return budget._rule.counter(secret, ((budget.name,),), budget.name, "dollars", labels)
