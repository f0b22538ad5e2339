"""A ceiling on what model calls cost, over all the runs that share a journal."""

from collections.abc import Mapping, Sequence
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
        self.dollars, self.per, self.period, self.timezone = dollars, self._rule.per, period, timezone
        self.name = check_id(name, "A Budget's name")

    async def used(self, /, **labels: object) -> float:
        """The dollars counted in this period. A request under way, or one with no bill, counts at its worst case."""
        self._rule.check_keys(labels, "used")
        journal = await open_journal()
        counter = _counter(self, journal.key, labels)
        return float(await journal.db.read(lambda db: counters.counted(db, [counter.id])))

    def __repr__(self) -> str:
        return f"Budget({self.dollars!r}, per={self.per!r}, period={self.period!r}, name={self.name!r})"


class Allowance:
    """A Budget as it binds one run at one moment."""

    __slots__ = ("budget", "counter", "most")

    def __init__(self, budget: Budget, counter: Counter, most: Decimal) -> None:
        self.budget, self.counter, self.most = budget, counter, most

    def exceeded(self, used: Decimal, reason: str, partial: str = "") -> BudgetExceededError:
        rule, ends, name = self.budget._rule, self.counter.ends, self.budget.name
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
