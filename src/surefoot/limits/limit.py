"""A ceiling on how often a tool is called, or on the amounts that it moves, over all the runs that share a journal."""

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal
from weakref import WeakKeyDictionary

from surefoot.config import check_id
from surefoot.errors import UsageError
from surefoot.journal import Journal, open_journal
from surefoot.journal.db.connection import Connection
from surefoot.journal.money import counters
from surefoot.journal.money.counters import EXACT, Counter
from surefoot.limits.periods import PeriodName
from surefoot.limits.rule import Ceiling, Identity, Labels, Rule
from surefoot.limits.values import DIGITS, as_amount, shown


@dataclass(frozen=True, slots=True)
class LimitedTool:
    """What a Limit has to know of a tool that it is on."""

    name: str
    formerly: tuple[str, ...] = ()
    parameters: tuple[str, ...] | None = None  # None until an MCP server has described the tool.
    # From a parameter's name and a value to what the tool would get.
    as_validated: Callable[[str, object], object] = lambda name, value: value
    argument: Callable[[Mapping[str, object], str], object] = operator.getitem  # One of a call's validated arguments.


class InvalidAmount(Exception):
    """The argument that a Limit sums is not an amount. The message is for the model."""


class Limit:
    """At most `most` calls, or that sum of the argument `of`, in each `period`, for each value of `per`.

    A name in `per` is one of the tool's parameters, or else a label. Tools share a count only by `name`.
    """

    def __init__(
        self,
        most: Ceiling,
        *,
        of: str | None = None,
        per: str | Sequence[str] = (),
        period: PeriodName | None = None,
        over: Literal["deny", "approve"] = "deny",
        name: str | None = None,
        timezone: str = "UTC",
    ) -> None:
        self._rule = Rule("limit", most, per, period, timezone)
        if over not in ("deny", "approve"):
            raise UsageError(f"over must be 'deny' or 'approve', not {over!r:.80}.")
        if of is None and not callable(most) and (count := as_amount(most)) and count != count.to_integral_value():
            raise UsageError(f"Limit({most!r}) counts calls, so it needs a whole number. To sum an argument, give of=.")
        self.most, self.per, self.period, self.over, self.timezone = most, self._rule.per, period, over, timezone
        self.of = None if of is None else check_id(of, "A Limit's of")
        self.name = None if name is None else check_id(name, "A Limit's name")
        self._tools: dict[str, LimitedTool] = {}

    async def used(self, /, **keys: object) -> int | Decimal:
        """The calls counted in this period, or the sum of `of`. Calls that are under way are included."""
        journal, names = await self._counter_ids(keys, "used")
        count = await journal.db.read(lambda db: counters.counted(db, names))
        return count if self.of else int(count)

    async def release(self, /, **keys: object) -> None:
        """Set this period's count back to nothing. Calls that are under way stay counted."""
        journal, names = await self._counter_ids(keys, "release")
        token = os.urandom(8).hex()

        def work(db: Connection) -> None:
            journal.db.lock(db, names)
            counters.reset(db, names, token)

        await journal.db.write(work)

    async def _counter_ids(self, keys: Mapping[str, object], method: str) -> tuple[Journal, list[str]]:
        self._rule.check_keys(keys, method)
        if not self._tools and not self.name:
            raise UsageError("This Limit is on no tool, so it has no count. Put it in a tool's limits=, or name it.")
        journal, names = await open_journal(), set[str]()
        for tool in list(self._tools.values()) or [LimitedTool("")]:
            values = {name: tool.as_validated(name, value) for name, value in keys.items()}
            counter = await _counter(self, tool, journal, values)
            names |= {counter.id, *counter.merged}
        return journal, sorted(names)

    def __repr__(self) -> str:
        return f"Limit({self.most!r}, of={self.of!r}, per={self.per!r}, period={self.period!r}, name={self.name!r})"


@dataclass(frozen=True, slots=True)
class Demand:
    """What one call asks of one Limit."""

    limit: Limit
    counter: Counter
    amount: Decimal
    most: Decimal

    @property
    def identity(self) -> str:
        """Names the limit, whatever its amount or its tool's name is by now."""
        return f"{self.limit.name or ''}: {self.counter.rule}"

    def fits(self, used: Decimal) -> bool:
        return EXACT.add(used, self.amount) <= self.most

    def refusal(self) -> str:
        """For the model. It leaves out what others have used, since the model may repeat it to a customer."""
        ends, zone = self.counter.ends, self.limit._rule.zone
        resets = (
            "" if ends is None else f" It resets at {datetime.fromtimestamp(ends, zone).isoformat(' ', 'minutes')}."
        )
        return f"This call was not made, because it would pass {self._in_words()}.{resets}"

    def figures(self, used: Decimal) -> str:
        """For the person who decides."""
        after = shown(EXACT.add(used, self.amount))
        figures = f"{shown(used)} is used, and {shown(self.amount)} more makes {after}"
        return f"This call goes over {self._in_words()}: {figures}."

    def _in_words(self) -> str:
        limit = self.limit
        unit = f"in {limit.of}" if limit.of else "call" if self.most == 1 else "calls"
        whose = f"the limit {limit.name!r}" if limit.name else f"{self.counter.name}'s limit"
        return f"{whose} of {shown(self.most)} {unit}{limit._rule.scope}"


def attach(limits: object, tool: LimitedTool) -> tuple[Limit, ...]:
    """Check a tool's `limits=`, and let each know of the tool."""
    listed = () if limits is None else (limits,) if isinstance(limits, Limit) else limits
    if not isinstance(listed, list | tuple) or not all(isinstance(limit, Limit) for limit in listed):
        raise UsageError(f"limits of {tool.name} must be a list of Limit, such as [Limit(1, per='order')].")
    for limit in listed:
        if limit.of and tool.parameters is not None and limit.of not in tool.parameters:
            names = ", ".join(tool.parameters) or "none"
            raise UsageError(f"A Limit sums {limit.of!r}, which is no parameter of {tool.name}. They are: {names}.")
    for limit in listed:
        limit._tools[tool.name] = tool
    return tuple(listed)


def check_labels(limit: Limit, tool: LimitedTool, labels: Labels) -> Rule:
    """Raise if a run with these labels could not be counted."""
    limit._rule.check_labels(labels, f"A Limit of {tool.name}", tool.parameters or ())
    return limit._rule


async def demands(
    limits: Sequence[Limit],
    tool: LimitedTool,
    journal: Journal,
    labels: Labels,
    values: Mapping[str, object],
    *,
    writes: bool = True,
) -> list[Demand]:
    """`values` are the call's validated arguments. With `writes` the journal learns of the tool's rename."""
    found = []
    for limit in limits:
        rule = check_labels(limit, tool, labels)
        amount = as_amount(tool.argument(values, limit.of)) if limit.of else Decimal(1)
        if amount is None:
            raise InvalidAmount(
                f"This call was not made: {tool.name} has a limit on {limit.of}, which must be a finite number, "
                f"zero or more, with at most {DIGITS} digits on each side of the point."
            )
        keys = {
            name: tool.argument(values, name) if name in (tool.parameters or ()) else labels[name] for name in limit.per
        }
        found.append(Demand(limit, await _counter(limit, tool, journal, keys, writes), amount, await rule.most(labels)))
    return found


async def _counter(
    limit: Limit, tool: LimitedTool, journal: Journal, keys: Mapping[str, object], writes: bool = True
) -> Counter:
    identities: tuple[Identity, ...]
    if limit.name:  # The tools that share it may each have their own word for the amount.
        identities = (("named", limit.name, bool(limit.of)),)
    else:
        identities = tuple(("tool", name, limit.of) for name in await _counted_names(journal, tool, writes))
    return limit._rule.counter(journal.key, identities, limit.name or tool.name, limit.of or "calls", keys)


_known_names: WeakKeyDictionary[Journal, dict[tuple[str, ...], list[str]]] = WeakKeyDictionary()


async def _counted_names(journal: Journal, tool: LimitedTool, writes: bool) -> list[str]:
    """The name that a tool's calls are counted under, and then any others under which some may have been.

    A renamed tool goes on counting under its first name. So code from before and after the rename shares one count,
    and, since the journal remembers the rename, `formerly` can be taken away later.
    """
    names, known = (tool.name, *tool.formerly), _known_names.setdefault(journal, {}) if writes else {}
    if names not in known:
        first = await journal.db.read(lambda db: counters.first_names(db, names))
        if writes and tool.formerly and tool.name not in first:

            def work(db: Connection) -> dict[str, str]:
                counters.note_rename(db, tool.name, first.get(names[1], names[1]))
                return counters.first_names(db, names)

            first = await journal.db.write(work)
        known[names] = list(dict.fromkeys([*(first.get(name, name) for name in names), *names]))
    return known[names]
