"""What one call asks of its tool's Limits."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from surefoot.journal.controls.policy import Excess
from surefoot.journal.money.counters import EXACT, Counter
from surefoot.limits.limit import Counting, Limit, check_labels
from surefoot.limits.rule import Labels
from surefoot.limits.values import DIGITS, as_amount, shown


class InvalidAmount(Exception):
    """The argument that a Limit sums is not an amount. The message is for the model."""


@dataclass(frozen=True, slots=True)
class Demand:
    """What one call asks of one Limit."""

    limit: Limit
    counter: Counter
    amount: Decimal
    most: Decimal  # The Limit's own ceiling.

    @property
    def identity(self) -> str:
        """Names the limit, whatever its amount or its tool's name is by now."""
        return f"{self.limit.name or ''}: {self.counter.rule}"

    def total(self, used: Decimal) -> Decimal:
        """What the count comes to with this call."""
        return EXACT.add(used, self.amount)

    def refusal(self) -> str:
        """For the model. It leaves out what others have used, since the model may repeat it to a customer."""
        refusal = f"This call was not made, because it would pass {self._in_words()}."
        if self.counter.ends is None:
            return refusal
        resets_at = datetime.fromtimestamp(self.counter.ends, self.limit._rule.zone)
        return f"{refusal} It resets at {resets_at.isoformat(' ', 'minutes')}."

    def excess(self, used: Decimal) -> Excess:
        """The figures for the person who decides."""
        return Excess(
            limit=self.identity,
            words=self._in_words(),
            counters=[self.counter.id, *self.counter.merged],
            ends=self.counter.ends,
            most=f"{self.most:f}",
            amount=f"{self.amount:f}",
            used=f"{used:f}",
            first_total=f"{self.total(used):f}",
        )

    def _in_words(self) -> str:
        limit = self.limit
        calls = "call" if self.most == 1 else "calls"
        unit = f"in {limit.of}" if limit.of else calls
        whose = f"the limit {limit.name!r}" if limit.name else f"{self.counter.name}'s limit"
        return f"{whose} of {shown(self.most)} {unit}{limit._rule.scope}"


async def demands(counting: Counting, labels: Labels, values: Mapping[str, object]) -> list[Demand]:
    """One for each of the tool's Limits. `values` are the call's validated arguments.

    Raises:
        InvalidAmount: If an argument that is summed is no amount.
        UsageError: If the run lacks a label that a Limit needs.
    """
    tool = counting.tool
    found = []
    for limit in tool.limits:
        rule = check_labels(limit, tool, labels)
        amount = as_amount(tool.argument(values, limit.of)) if limit.of else Decimal(1)
        if amount is None:
            raise InvalidAmount(
                f"This call was not made: {tool.name} has a limit on {limit.of}, which must be a finite number, "
                f"zero or more, with at most {DIGITS} digits on each side of the point."
            )
        keys = {name: labels[name] if name in labels else tool.argument(values, name) for name in limit.per}
        found.append(Demand(limit, await counting.counter(limit, keys), amount, await rule.most(labels)))
    return found
