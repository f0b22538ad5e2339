"""The counts behind budgets and limits.

A counter's `used` includes every reservation from the moment it is taken, so whatever a crash leaves behind stays
counted. A row in `reservations` only says that a part of `used` may yet be given back. Amounts are decimal text, added
up here, because SQLite has no exact numbers past 64 bits. Whoever changes a count must hold its lock.
"""

import hmac
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import reduce
from typing import Literal

from surefoot.journal import owner as owners
from surefoot.journal.db.connection import Connection, marks
from surefoot.journal.db.database import Database

Kind = Literal["budget", "limit"]

ZERO = Decimal(0)
EXACT = Context(prec=100)  # The thread's own context belongs to the user, and may round.

_OF_EFFECT = "run_id = ? AND effect = ?"
_HELD = f"counter = ? AND {_OF_EFFECT} AND owner = ?"
_DROP = f"DELETE FROM reservations WHERE counter = ? AND {_OF_EFFECT}"


@dataclass(frozen=True, slots=True)
class Counter:
    """One count: of one budget or limit, for one set of keys, in one period."""

    id: str
    kind: Kind
    name: str
    rule: str  # What is counted, in words.
    keys: str  # A JSON object of names and the hashes of their values.
    ends: float | None
    merged: tuple[str, ...] = ()  # Counters kept under other names of a renamed tool, whose counts are added to this.


@dataclass(frozen=True, slots=True)
class Claim:
    """A wish to add `amount` to a counter that may reach `most`."""

    counter: Counter
    amount: Decimal
    most: Decimal
    approved_total: Decimal = ZERO  # A person has let it pass `most`, up to this.

    @property
    def ceiling(self) -> Decimal:
        return max(self.most, self.approved_total)


@dataclass(frozen=True, slots=True)
class Holder:
    """The effect that a reservation is for, and the owner of its run."""

    run_id: str
    effect: str
    owner: str


@dataclass(frozen=True, slots=True)
class Level:
    """How full a counter is. `settled` is the part of `used` that no amount of waiting will give back."""

    used: Decimal
    settled: Decimal


@dataclass(frozen=True, slots=True)
class _Held:
    """A reservation as it is stored, with what its run says of the owner."""

    counter: str
    run_id: str
    effect: str
    amount: Decimal
    owner: str
    claimed: float
    updated: float

    def is_attended(self) -> bool:
        """Whether its owner is alive, and so will settle it."""
        return owners.is_alive(self.owner, self.claimed, self.updated)


def key_hash(secret: bytes, name: str, value: str) -> str:
    """Stands for a label or an argument where its value must not be kept."""
    return hmac.digest(secret, f"key\0{name}\0{value}".encode(errors="surrogatepass"), "sha256").hex()[:24]


def key_hashes(secret: bytes, name: str, values: Iterable[str]) -> Iterator[str]:
    """`key_hash` of many values, in half the time."""
    start = hmac.new(secret, f"key\0{name}\0".encode(errors="surrogatepass"), "sha256")
    for value in values:
        (each := start.copy()).update(value.encode(errors="surrogatepass"))
        yield each.hexdigest()[:24]


def total(amounts: Iterable[Decimal]) -> Decimal:
    return reduce(EXACT.add, amounts, ZERO)


class Counts:
    """Some counters within one transaction, which holds their locks.

    They are read once and written once, by `save`. So a commit that many calls share takes no round trip for each.
    """

    def __init__(self, db: Connection, counter_ids: Sequence[str]) -> None:
        self._db = db
        self._used = _used(db, counter_ids) if counter_ids else {}
        self._changed: dict[str, Claim | None] = {}  # With the latest claim on each, which says what the counter is.

    def reserve(self, holder: Holder, claims: Sequence[Claim]) -> bool:
        """Count all the claims, or none if one of them does not fit. Each names a different counter."""
        for claim in claims:
            used = (self._used.get(name, ZERO) for name in (claim.counter.id, *claim.counter.merged))
            if total((claim.amount, *used)) > claim.ceiling:
                return False
        for claim in claims:
            name = claim.counter.id
            self._used[name] = EXACT.add(self._used.get(name, ZERO), claim.amount)
            self._changed[name] = claim
            row = (name, holder.run_id, holder.effect, holder.owner, *_text(claim.amount))
            self._db.execute("INSERT INTO reservations VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", row)
        return True

    def settle(self, holder: Holder, claims: Sequence[Claim], amount: Decimal) -> None:
        """Replace a model call's reservations with what it came to. Nobody else can have ended them."""
        keep(self._db, holder, [claim.counter.id for claim in claims])
        for claim in claims:
            self._add(claim.counter.id, EXACT.subtract(amount, claim.amount))

    def give_back(self, holder: Holder) -> None:
        """Undo those of an effect's reservations that a release or a person has not undone already."""
        sql = f"SELECT counter, amount FROM reservations WHERE {_OF_EFFECT} AND owner = ?"
        for name, amount in self._db.execute(sql, (holder.run_id, holder.effect, holder.owner)).fetchall():
            self._add(name, Decimal(amount).copy_negate())
            self._db.execute(_DROP, (name, holder.run_id, holder.effect))

    def save(self) -> None:
        for name, claim in self._changed.items():
            if claim is None:
                self._db.execute("UPDATE counters SET used = ? WHERE id = ?", (*_text(self._used[name]), name))
                continue
            counter = claim.counter
            # For reports only: what was counted under its other names.
            carried = total(self._used.get(other, ZERO) for other in counter.merged) if counter.merged else ZERO
            self._db.execute(
                "INSERT INTO counters VALUES (?, ?, ?, ?, ?, ?, ?, ?, '', ?) ON CONFLICT (id) DO UPDATE "
                "SET name = excluded.name, most = excluded.most, used = excluded.used, carried = excluded.carried",
                (
                    name,
                    counter.kind,
                    counter.name,
                    counter.rule,
                    counter.keys,
                    counter.ends,
                    *_text(claim.most, self._used[name], carried),
                ),
            )

    def _add(self, name: str, amount: Decimal) -> None:
        if name in self._used:  # The counter of a period that is over may have been pruned.
            self._used[name] = EXACT.add(self._used[name], amount)
            self._changed.setdefault(name, None)


def keep(db: Connection, holder: Holder, counter_ids: Sequence[str]) -> None:
    """End an effect's reservations, and leave what they added counted. This needs no lock."""
    sql = f"DELETE FROM reservations WHERE {_HELD}"
    db.executemany(sql, [(name, holder.run_id, holder.effect, holder.owner) for name in counter_ids])


def leave_in_doubt(db: Connection, holder: Holder, counter_ids: Sequence[str]) -> None:
    """Nobody knows whether an effect acted: it stays counted, and others stop waiting for it. This needs no lock."""
    sql = f"UPDATE reservations SET owner = '' WHERE {_HELD}"
    db.executemany(sql, [(name, holder.run_id, holder.effect, holder.owner) for name in counter_ids])


def did_not_act(db: Connection, lock: Callable[[Connection, list[str]], None], run_id: str, effect: str) -> None:
    """A person says so, of a call that was cut off. Give back what it reserved, under whichever owner."""
    rows = db.execute(f"SELECT counter, owner FROM reservations WHERE {_OF_EFFECT}", (run_id, effect)).fetchall()
    names = [name for name, _ in rows]
    lock(db, names)
    counts = Counts(db, names)
    for owner in {owner for _, owner in rows}:
        counts.give_back(Holder(run_id, effect, owner))
    counts.save()


async def read_levels(database: Database, counters: Sequence[Counter]) -> list[Level]:
    """How full each of the counters is. What an owner that has died had reserved counts as settled."""
    names = [name for counter in counters for name in (counter.id, *counter.merged)]

    def read(db: Connection) -> tuple[list[_Held], dict[str, Decimal]]:
        return _held_by_owners(db, names), _used(db, names)

    reservations, used = await database.read(read)
    gone = {each.owner for each in reservations if not each.is_attended()}
    if gone:  # They may have settled and left since the snapshot was taken. One that is taken now tells.
        reservations, used = await database.read(read)
    found = []
    for counter in counters:
        own = (counter.id, *counter.merged)
        count = total(used.get(name, ZERO) for name in own)
        held = total(each.amount for each in reservations if each.counter in own and each.owner not in gone)
        found.append(Level(count, EXACT.subtract(count, held)))
    return found


def counted(db: Connection, counter_ids: Sequence[str]) -> Decimal:
    return total(_used(db, counter_ids).values())


def reset(db: Connection, counter_ids: Sequence[str], token: str) -> bool:
    """Forget all that is counted, except the calls that are under way. Returns whether there was any count.

    A commit whose reply was lost is sent again. `token` keeps it from wiping out a call that was counted in between.
    """
    under_way = [each for each in _held_by_owners(db, counter_ids) if each.is_attended()]
    staying = {(each.counter, each.run_id, each.effect) for each in under_way}
    was_reset = False
    for name in counter_ids:
        (left,) = _text(total(each.amount for each in under_way if each.counter == name))
        sql = "UPDATE counters SET used = ?, carried = '0', last_reset = ? WHERE id = ? AND last_reset != ?"
        if db.execute(sql, (left, token, name, token)).rowcount:
            held = db.execute("SELECT counter, run_id, effect FROM reservations WHERE counter = ?", (name,)).fetchall()
            db.executemany(_DROP, [row for row in held if row not in staying])
            was_reset = True
    return was_reset


def forget_runs(db: Connection, run_ids: Sequence[str]) -> None:
    """The runs are being deleted. What they reserved stays counted."""
    if run_ids:
        db.execute(f"DELETE FROM reservations WHERE run_id IN ({marks(run_ids)})", run_ids)


def drop_ended(db: Connection, before: float) -> None:
    """Delete the counters of periods that ended before then."""
    db.execute("DELETE FROM counters WHERE ends <= ?", (min(before, time.time()),))


def first_names(db: Connection, tools: Sequence[str]) -> dict[str, str]:
    """For each of these tools that has been renamed, the name that its limits are counted under."""
    return dict(
        db.execute(f"SELECT name, first_name FROM renamed_tools WHERE name IN ({marks(tools)})", tools).fetchall()
    )


def note_rename(db: Connection, tool: str, first: str) -> None:
    db.execute("INSERT INTO renamed_tools VALUES (?, ?) ON CONFLICT DO NOTHING", (tool, first))


def _used(db: Connection, counter_ids: Sequence[str]) -> dict[str, Decimal]:
    rows = db.execute(f"SELECT id, used FROM counters WHERE id IN ({marks(counter_ids)})", counter_ids)
    return {name: Decimal(used) for name, used in rows}


def _held_by_owners(db: Connection, counter_ids: Sequence[str]) -> list[_Held]:
    """The reservations whose runs still name the owner that took them. A frozen owner loses them after the lease."""
    rows = db.execute(
        "SELECT counter, run_id, effect, amount, runs.owner, claimed, updated FROM reservations JOIN runs "
        f"ON runs.id = run_id AND runs.owner = reservations.owner WHERE counter IN ({marks(counter_ids)}) "
        "AND status = 'running' AND updated > ?",
        (*counter_ids, owners.start_of_lease()),
    )
    return [_Held(name, run_id, effect, Decimal(amount), *owner) for name, run_id, effect, amount, *owner in rows]


def _text(*amounts: Decimal) -> list[str]:
    return [f"{amount:f}" for amount in amounts]
