"""What the journal remembers of tools' names and Limits, so that no deploy starts a count again in silence."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from surefoot.errors import UsageError
from surefoot.journal import Journal
from surefoot.journal.db.connection import Connection
from surefoot.journal.money import counters, limit_versions
from surefoot.journal.money.limit_versions import LimitShape, Version
from surefoot.limits.lineage import Lineage
from surefoot.limits.rule import scope_in_words

_known_names: WeakKeyDictionary[Journal, dict[tuple[str, ...], list[str]]] = WeakKeyDictionary()
_lineages: WeakKeyDictionary[Journal, Lineage] = WeakKeyDictionary()


async def counted_names(journal: Journal, names: tuple[str, ...], *, writes: bool) -> list[str]:
    """The name that a tool's calls are counted under, and then any others under which some may have been.

    `names` are today's, and then those in its `formerly`. A renamed tool goes on counting under its first name. So code
    from before and after the rename shares one count, and, since the journal remembers the rename, `formerly` can be
    taken away later.
    """
    known = _known_names.setdefault(journal, {}) if writes else {}
    if names not in known:
        first = await journal.db.read(lambda db: counters.first_names(db, names))
        if writes and len(names) > 1 and names[0] not in first:

            def note_rename(db: Connection) -> dict[str, str]:
                counters.note_rename(db, names[0], first.get(names[1], names[1]))
                return counters.first_names(db, names)

            first = await journal.db.write(note_rename)
        counted = [first.get(name, name) for name in names]
        if len(names) > 1 and names[0] not in first:  # As the journal will have it, once it is told.
            counted.reverse()
        known[names] = list(dict.fromkeys([*counted, *names]))
    return known[names]


async def lineage_with(journal: Journal, today: Version, tool_names: Sequence[str], *, writes: bool) -> Lineage:
    """The lineage of all the Limits that the journal knows of, and of today's. With `writes` it then knows those too.

    Raises:
        UsageError: If one of today's, unless it has `new_count`, would leave behind the counts of an earlier one.
    """
    known = await journal.db.read(partial(_stored_lineage, journal))
    if any(version == replace(today, agent=today.agent or version.agent) for version in known.versions):
        return known
    lineage = Lineage([*known.versions, today])
    for shape in today.shapes:
        if today.agent is None or shape in today.starting_anew:
            continue
        for old in lineage.left_behind(today, shape):
            rule = f"{old.of or 'calls'}{scope_in_words(old.per, old.period)}"
            names = [old.name] if old.name else tool_names
            if await journal.db.read(partial(limit_versions.has_counted, names=names, rule=rule)):
                raise _would_start_again(tool_names[0], shape, old)
    if writes:
        await journal.db.write(partial(limit_versions.add, version=today))
    return lineage


def _stored_lineage(journal: Journal, db: Connection) -> Lineage:
    lineage = _lineages.get(journal)
    if lineage is None or len(lineage.versions) != limit_versions.count(db):
        lineage = _lineages[journal] = Lineage(limit_versions.read(db))
    return lineage


def _would_start_again(tool: str, shape: LimitShape, old: LimitShape) -> UsageError:
    if (shape.period, len(shape.per)) == (old.period, len(old.per)):
        keep = f"If only a name has changed, give the new one formerly={_as_code(old)}."
    else:
        keep = "To keep the old counts in force, leave the old Limit in the list beside it."
    return UsageError(
        f"{tool} had {_as_code(old)}, which has counts, and now has {_as_code(shape)}, which would start from nothing. "
        f"{keep} If it is meant to start from nothing, give it new_count=True."
    )


def _as_code(shape: LimitShape) -> str:
    per = shape.per[0] if len(shape.per) == 1 else list(shape.per)
    options = {"of": shape.of, "per": per, "period": shape.period, "name": shape.name}
    return f"Limit({', '.join(['...', *(f'{name}={value!r}' for name, value in options.items() if value)])})"
