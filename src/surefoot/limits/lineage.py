"""Which of the Limits that tools have had, over all deploys, are one Limit under different names.

A count is kept under its Limit's name, its tool's, and the names of what it sums and is kept for. So after a rename the
earlier counts lie elsewhere, and have to be added to the new one. It works both ways, as a rollback needs.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

from surefoot.journal.money.limit_versions import LimitShape, Version


@dataclass(frozen=True, slots=True)
class Series:
    """The counts of one Limit under one set of names. Those of a named Limit belong to no tool."""

    tool: str | None
    shape: LimitShape

    @classmethod
    def of(cls, tool: str, shape: LimitShape) -> "Series":
        if shape.name is None:
            return cls(tool, shape)
        return cls(None, replace(shape, of=shape.of and "amount"))  # Each of its tools may have its own word for that.


@dataclass(frozen=True, slots=True)
class Alias:
    """Another series with counts of the same Limit. `keys` are our names for those in its `per`, in their order."""

    series: Series
    keys: tuple[str, ...]


class Lineage:
    """The renames that lie between some versions of tools' Limits."""

    def __init__(self, versions: Sequence[Version]) -> None:
        self.versions = versions
        self._steps: defaultdict[Series, set[Alias]] = defaultdict(set)
        self._declared: set[tuple[Series, Series]] = set()
        self._by_tool: defaultdict[str, list[Version]] = defaultdict(list)
        self._tools_with_name: defaultdict[str | None, set[str]] = defaultdict(set)
        for version in versions:
            self._by_tool[version.tool].append(version)
            for shape in version.shapes:
                self._tools_with_name[shape.name].add(version.tool)
        for version in versions:
            self._follow_declared(version)
            for other in self._by_tool[version.tool]:
                if None in (version.agent, other.agent) or version.agent == other.agent:
                    self._follow_renames(version, other)

    def aliases_of(self, tool: str, shape: LimitShape) -> list[Alias]:
        """All the other series whose counts belong to this Limit of this tool."""
        own = Alias(Series.of(tool, shape), shape.per)
        found = [own]
        for alias in found:  # It grows as we go.
            our_names = dict(zip(alias.series.shape.per, alias.keys, strict=True))
            for step in self._steps.get(alias.series, ()):
                reached = Alias(step.series, tuple(our_names[name] for name in step.keys))
                # Two named Limits are not one just because each took over from the same unnamed one.
                has_other_name = shape.name is not None and step.series.shape.name not in (None, shape.name)
                if has_other_name and (alias.series, step.series) not in self._declared:
                    continue
                if reached not in found and reached.series != own.series:
                    found.append(reached)
        return found[1:]

    def left_behind(self, today: Version, shape: LimitShape) -> list[LimitShape]:
        """The earlier Limits of the tool that this one seems to replace, though it cannot go on with their counts."""
        earlier = [
            version for version in self._by_tool[today.tool] if version.agent == today.agent and version != today
        ]
        if any(shape in version.shapes for version in earlier) or self.aliases_of(today.tool, shape):
            return []
        kept = {Series.of(today.tool, each) for each in today.shapes}
        kept |= {alias.series for each in today.shapes for alias in self.aliases_of(today.tool, each)}
        olds = dict.fromkeys(old for version in earlier for old in version.shapes)
        return [old for old in olds if Series.of(today.tool, old) not in kept and _are_alike(shape, old)]

    def _follow_declared(self, version: Version) -> None:
        for shape, former in version.declared:
            for one, other in ((shape, former), (former, shape)):
                self._declared.add((Series.of(version.tool, one), Series.of(version.tool, other)))
                self._link(version.tool, one, other)

    def _follow_renames(self, version: Version, other: Version) -> None:
        gone = set(version.parameters) - set(other.parameters)
        come = set(other.parameters) - set(version.parameters)
        for shape in version.shapes:
            for candidate in other.shapes:
                if self._is_renamed(version.tool, shape, candidate, gone, come):
                    self._link(version.tool, shape, candidate)

    def _is_renamed(self, tool: str, shape: LimitShape, other: LimitShape, gone: set[str], come: set[str]) -> bool:
        """Whether they differ only by a name that one of them lacks, and by parameters that were renamed."""
        if shape.period != other.period or len(shape.per) != len(other.per) or bool(shape.of) != bool(other.of):
            return False
        if any(shape in version.shapes and other in version.shapes for version in self._by_tool[tool]):
            return False
        if any(shape in version.starting_anew or other in version.starting_anew for version in self._by_tool[tool]):
            return False
        if shape.name != other.name and None not in (shape.name, other.name):
            return False
        if shape.name is None and other.name is not None and self._tools_with_name[other.name] != {tool}:
            return False  # Other tools count in it too.
        if shape.of != other.of and not (shape.of in gone and other.of in come):
            return False
        return set(shape.per) - set(other.per) <= gone and set(other.per) - set(shape.per) <= come

    def _link(self, tool: str, shape: LimitShape, other: LimitShape) -> None:
        for keys in _matchings(shape.per, other.per):
            self._steps[Series.of(tool, shape)].add(Alias(Series.of(tool, other), keys))


def _matchings(ours: Sequence[str], theirs: Iterable[str]) -> Iterator[tuple[str, ...]]:
    """Our names in the order of theirs. If several were renamed at once, each way of pairing them counts."""
    for renamed in permutations(name for name in ours if name not in theirs):
        stand_ins = iter(renamed)
        yield tuple(name if name in ours else next(stand_ins) for name in theirs)


def _are_alike(shape: LimitShape, old: LimitShape) -> bool:
    if bool(shape.of) != bool(old.of):
        return False
    has_same_name = shape.name is not None and shape.name == old.name
    has_same_sum = shape.of is not None and shape.of == old.of
    return has_same_name or has_same_sum or shape.per == old.per or shape.period == old.period
