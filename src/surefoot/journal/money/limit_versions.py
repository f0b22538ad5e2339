"""The Limits that each tool has had. With them, a deploy that renames something can find the counts from before it."""

import re
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from surefoot.journal.codec import decode, digest, encode
from surefoot.journal.db.connection import Connection, marks

_RULE = re.compile(r"(?P<counted>.+?)(?: an? (?P<period>hour|day|month))?(?: for each .+)?")


@dataclass(frozen=True, slots=True)
class LimitShape:
    """All that tells one Limit's counts from another's on the same tool. Its amount is no part of that."""

    name: str | None
    of: str | None
    per: tuple[str, ...]
    period: str | None


@dataclass(frozen=True, slots=True)
class Version:
    """The Limits of one tool, as one deploy had them."""

    tool: str  # The first name that it had.
    agent: str | None  # Whose tool it was, if that is known.
    parameters: tuple[str, ...]
    shapes: tuple[LimitShape, ...]
    declared: tuple[tuple[LimitShape, LimitShape], ...] = ()  # Each Limit that has a `formerly`, and that.
    starting_anew: tuple[LimitShape, ...] = ()  # Those that have `new_count`.


def count(db: Connection) -> int:
    """How many versions there are. They are only ever added, so this tells whether `read` has news."""
    return int(db.execute("SELECT COUNT(*) FROM limit_versions").fetchone()[0])


def read(db: Connection) -> list[Version]:
    return [_version_of(data) for (data,) in db.execute("SELECT data FROM limit_versions ORDER BY id")]


def add(db: Connection, version: Version) -> None:
    data = encode(asdict(version))
    db.execute("INSERT INTO limit_versions VALUES (?, ?) ON CONFLICT DO NOTHING", (digest(data), data.decode()))


def has_counted(db: Connection, names: Sequence[str], rule: str) -> bool:
    """Whether the Limit with one of these names and this rule has a count in its current period."""
    sql = f"SELECT 1 FROM counters WHERE kind = 'limit' AND rule = ? AND name IN ({marks(names)})"
    return bool(db.execute(f"{sql} AND (ends IS NULL OR ends > ?) LIMIT 1", (rule, *names, time.time())).fetchone())


def backfill(db: Connection) -> None:
    """Format 2 kept no versions, but its counters say what they count. A Limit's name may pass for a tool's."""
    first_names = dict(db.execute("SELECT name, first_name FROM renamed_tools").fetchall())
    shapes: defaultdict[str, list[LimitShape]] = defaultdict(list)
    sql = "SELECT name, rule, MIN(keys) FROM counters WHERE kind = 'limit' GROUP BY name, rule ORDER BY name, rule"
    for name, rule, keys in db.execute(sql).fetchall():
        if parts := _RULE.fullmatch(rule):
            summed = None if parts["counted"] == "calls" else parts["counted"]
            shapes[first_names.get(name, name)].append(
                LimitShape(None, summed, tuple(sorted(decode(keys))), parts["period"])
            )
    for tool, found in shapes.items():
        names = {name for shape in found for name in (*shape.per, shape.of) if name}
        add(db, Version(tool, None, tuple(sorted(names)), tuple(found)))


def _version_of(data: str) -> Version:
    stored = decode(data)

    def shape(each: dict[str, str]) -> LimitShape:
        return LimitShape(each["name"], each["of"], tuple(each["per"]), each["period"])

    shapes = tuple(map(shape, stored["shapes"]))
    declared = tuple((shape(today), shape(former)) for today, former in stored["declared"])
    starting_anew = tuple(map(shape, stored["starting_anew"]))
    return Version(stored["tool"], stored["agent"], tuple(stored["parameters"]), shapes, declared, starting_anew)
