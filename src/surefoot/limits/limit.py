"""A ceiling on how often a tool is called, or on the amounts that it moves, over all the runs that share a journal."""

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Literal

from surefoot.config import check_id
from surefoot.errors import UsageError
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, open_journal
from surefoot.journal.codec import comparable
from surefoot.journal.controls.audit import AuditRecord
from surefoot.journal.controls.people import masked, name_or_user
from surefoot.journal.db.connection import Connection
from surefoot.journal.money import counters
from surefoot.journal.money.counters import Counter
from surefoot.journal.money.limit_versions import LimitShape, Version
from surefoot.limits import history
from surefoot.limits.lineage import Lineage, Series
from surefoot.limits.periods import PeriodName
from surefoot.limits.rule import Ceiling, Identity, Labels, Rule
from surefoot.limits.values import as_amount


@dataclass(frozen=True, slots=True)
class LimitedTool:
    """What a Limit has to know of a tool that it is on."""

    name: str
    formerly: tuple[str, ...] = ()
    parameters: tuple[str, ...] | None = None  # None until an MCP server has described the tool.
    # From a parameter's name and a value to what the tool would get.
    as_validated: Callable[[str, object], object] = lambda name, value: value
    argument: Callable[[Mapping[str, object], str], object] = operator.getitem  # One of a call's validated arguments.
    function: object = None  # Tells the same function under another name from another tool.
    limits: "tuple[Limit, ...]" = ()  # All that it has.


class Limit:
    """At most `most` calls of a tool, or that sum of one of its arguments, over all the runs that share a journal.

    Args:
        most: A number, or a function of the run's labels.
        of: The argument to sum, in place of counting calls.
        per: Names of the tool's parameters, or of labels. Each combination of their values has its own count.
        period: "hour", "day", "week" or "month" in `timezone`, or None for all time.
        over: Whether a call that would pass it is refused, or put to a person.
        name: Tools share a count if their Limits have the same name, `per` and `period`.
        formerly: This Limit as it was written before its name or a label's was changed. Its counts are kept.
        new_count: Says that it is meant to start from nothing, though it replaces a Limit that has counts.

    Raises:
        UsageError: If an option is not of its kind.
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
        formerly: "Limit | None" = None,
        new_count: bool = False,
    ) -> None:
        self._rule = Rule("limit", most, per, period, timezone)
        if over not in ("deny", "approve"):
            raise UsageError(f"over must be 'deny' or 'approve', not {over!r:.80}.")
        if of is None and not callable(most) and (count := as_amount(most)) and count != count.to_integral_value():
            raise UsageError(f"Limit({most!r}) counts calls, so it needs a whole number. To sum an argument, give of=.")
        if not isinstance(new_count, bool):
            raise UsageError(f"new_count must be True or False, not {new_count!r:.80}.")
        self.most = most
        self.of = None if of is None else check_id(of, "A Limit's of")
        self.per = self._rule.per
        self.period = period
        self.over = over
        self.name = None if name is None else check_id(name, "A Limit's name")
        self.timezone = timezone
        self.new_count = new_count
        self.formerly = self._checked_former(formerly)
        self._shape = LimitShape(self.name, self.of, self.per, period)
        self._tools: dict[str, LimitedTool] = {}

    async def used(self, /, **keys: object) -> int | Decimal:
        """The calls counted in this period, or the sum of `of`. Calls that are under way are included.

        It takes a value for each name in `per`, and raises UsageError for any other.
        """
        journal, counter_ids = await self._counter_ids(keys, "used")
        count = await journal.db.read(lambda db: counters.counted(db, counter_ids))
        return count if self.of else int(count)

    async def release(self, /, **keys: object) -> None:
        """Set this period's count back to nothing. Calls that are under way stay counted.

        It takes a value for each name in `per`, and raises UsageError for any other but `by`, which names who does
        this for the audit record.
        """
        by = name_or_user(None if "by" in self.per else keys.pop("by", None))
        journal, counter_ids = await self._counter_ids(keys, "release")
        token = os.urandom(8).hex()
        parameters = {name for tool in self._tools.values() for name in tool.parameters or ()}
        record = AuditRecord("limit", tool=next(iter(self._tools), None), by=by, outcome="released")
        record.arguments = masked(comparable(keys), Vault(journal.key))
        record.labels = {name: str(value) for name, value in record.arguments.items() if name not in parameters}

        def work(db: Connection) -> None:
            journal.db.lock(db, counter_ids)
            before = counters.counted(db, counter_ids)
            if counters.reset(db, counter_ids, token):
                reason = f"The count of {self._rule_in_words} was {before:,f}."
                journal.audit.append(db, [replace(record, reason=reason)])

        await journal.db.write(work)

    @property
    def _rule_in_words(self) -> str:
        return f"{self.of or 'calls'}{self._rule.scope}"

    def _checked_former(self, former: object) -> "Limit | None":
        if former is None:
            return None
        if not isinstance(former, Limit):
            raise UsageError("formerly must be the Limit as it was written before, such as Limit(500, name='old').")
        if (former.period, len(former.per), bool(former.of)) != (self.period, len(self.per), bool(self.of)):
            raise UsageError(
                f"{self!r} cannot go on with the counts of {former!r}: only names may differ between the two. "
                "Keep both in the tool's limits for a while, or give the new one new_count=True."
            )
        return former

    async def _counter_ids(self, keys: Mapping[str, object], method: str) -> tuple[Journal, list[str]]:
        self._rule.check_keys(keys, method)
        if not self._tools and not self.name:
            raise UsageError("This Limit is on no tool, so it has no count. Put it in a tool's limits=, or name it.")
        journal = await open_journal()
        counter_ids: set[str] = set()
        for tool in list(self._tools.values()) or [LimitedTool("", limits=(self,))]:
            counting = await Counting.of(tool, None, journal, writes=False)
            counter = await counting.counter(self, {name: tool.as_validated(name, key) for name, key in keys.items()})
            counter_ids |= {counter.id, *counter.merged}
        return journal, sorted(counter_ids)

    def __repr__(self) -> str:
        return f"Limit({self.most!r}, of={self.of!r}, per={self.per!r}, period={self.period!r}, name={self.name!r})"


@dataclass(frozen=True, slots=True)
class Counting:
    """Where the Limits of one tool keep their counts, now and before any renames."""

    tool: LimitedTool
    journal: Journal
    names: list[str]  # The tool's: the one that it is counted under, and then any others.
    lineage: Lineage

    @classmethod
    async def of(cls, tool: LimitedTool, agent: str | None, journal: Journal, *, writes: bool) -> "Counting":
        """With `writes`, the journal learns of the Limits that this agent's tool has now.

        Raises:
            UsageError: If one of them replaces a Limit whose counts it would silently leave behind.
        """
        names = await history.counted_names(journal, (tool.name, *tool.formerly), writes=writes)
        shapes = tuple(limit._shape for limit in tool.limits)
        declared = tuple((limit._shape, limit.formerly._shape) for limit in tool.limits if limit.formerly)
        starting_anew = tuple(limit._shape for limit in tool.limits if limit.new_count)
        today = Version(names[0], agent, tool.parameters or (), shapes, declared, starting_anew)
        return cls(tool, journal, names, await history.lineage_with(journal, today, names, writes=writes))

    async def counter(self, limit: Limit, keys: Mapping[str, object]) -> Counter:
        """This period's counter of one of the Limits, with those whose counts are added to it."""
        names = list(self.names)
        for other in limit._tools.values():
            if other.name not in names and not limit.name:  # The same function, under another name.
                names += await history.counted_names(self.journal, (other.name, *other.formerly), writes=False)
        own = Series.of(self.names[0], limit._shape)
        secret = self.journal.key
        rule = limit._rule
        counter = rule.counter(secret, _identities(own, names), limit.name or self.tool.name, limit.of or "calls", keys)
        merged = list(counter.merged)
        for alias in self.lineage.aliases_of(self.names[0], limit._shape):
            shape = alias.series.shape
            its_keys = {name: keys[ours] for name, ours in zip(shape.per, alias.keys, strict=True)}
            its_rule = Rule("limit", 0, shape.per, limit.period, limit.timezone)
            its_names = names if alias.series.tool in names else [alias.series.tool or ""]
            former = its_rule.counter(secret, _identities(alias.series, its_names), "", "", its_keys)
            merged += [former.id, *former.merged]
        return replace(counter, merged=tuple(dict.fromkeys(name for name in merged if name != counter.id)))


def _identities(series: Series, tool_names: Sequence[str]) -> tuple[Identity, ...]:
    shape = series.shape
    if shape.name:
        return (("named", shape.name, bool(shape.of)),)
    return tuple(("tool", name, shape.of) for name in tool_names)


def attach(limits: object, tool: LimitedTool) -> tuple[Limit, ...]:
    """Check a tool's `limits=`, and let each know of the tool."""
    if limits is None:
        return ()
    listed = (limits,) if isinstance(limits, Limit) else limits
    if not isinstance(listed, list | tuple) or not all(isinstance(limit, Limit) for limit in listed):
        raise UsageError(f"limits of {tool.name} must be a list of Limit, such as [Limit(1, per='order')].")
    for limit in listed:
        if limit.of and tool.parameters is not None and limit.of not in tool.parameters:
            names = ", ".join(tool.parameters) or "none"
            raise UsageError(f"A Limit sums {limit.of!r}, which is no parameter of {tool.name}. They are: {names}.")
        others = list(limit._tools.values())
        if others and not limit.name and not any(_is_same_tool(tool, other) for other in others):
            raise UsageError(
                f"One Limit is on both {others[0].name} and {tool.name}. Give it a name=, and they share one count. "
                "For a count each, give each a Limit of its own."
            )
    for limit in listed:
        limit._tools[tool.name] = replace(tool, limits=tuple(listed))
    return tuple(listed)


def _is_same_tool(tool: LimitedTool, other: LimitedTool) -> bool:
    has_same_function = tool.function is not None and tool.function == other.function
    return has_same_function or not {tool.name, *tool.formerly}.isdisjoint({other.name, *other.formerly})


def check_labels(limit: Limit, tool: LimitedTool, labels: Labels) -> Rule:
    """Raise UsageError if a run with these labels could not be counted."""
    parameters = tool.parameters or ()
    for name in limit.per:
        if name in labels and name in parameters:
            raise UsageError(
                f"A Limit of {tool.name} is counted for each {name}, which is both a label of this run and a parameter "
                f"that the model fills in. Take the parameter away and read ctx.labels[{name!r}], or rename either."
            )
    limit._rule.check_labels(labels, f"A Limit of {tool.name}", parameters)
    return limit._rule
