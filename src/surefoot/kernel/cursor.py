"""Matches what the code asks for with what is recorded: whether an effect is served, live or a mismatch."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from surefoot.guardrails.stand_ins import StandInVault
from surefoot.guardrails.vault import Vault
from surefoot.journal.codec import encode
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import Entry, Head
from surefoot.journal.log.folding import Log, RecordedEffect
from surefoot.journal.pending import PendingItem
from surefoot.journal.reading.tree import Node, Role, Tree
from surefoot.kernel import mismatch
from surefoot.kernel.accounts import Accounts
from surefoot.kernel.mode import Mode
from surefoot.types import copied

Fits = Callable[[Node], bool]
Scrub = Callable[[object], object]  # Applies the privacy guards of a scope.
_OTHER_TASK = (
    "The agent {} is now given another task, so this may be other work. Give it the task as it was worded until the "
    "old runs have ended, or cancel them."
)


@dataclass(slots=True)
class Position:
    """How far one scope has got among its addresses."""

    scope: Address
    highest: int = 0  # Of the numbers that it has taken.
    unclaimed: dict[Address, Node] | None = None  # What is recorded beneath it, if that stands.
    names: dict[Address, None] = field(default_factory=dict)


class Cursor:
    """Where the past stands, an effect takes the address of the recorded one that it is. Elsewhere, the next."""

    def __init__(self, mode: Mode, log: Log, items: Sequence[PendingItem], vault: Vault) -> None:
        self.mode, self.log, self._vault = mode, log, vault
        self.past = Tree(log, items)
        self.accounts = Accounts(self.past, owes=mode.resumes, dry=mode is Mode.CHECK)
        self.changes: dict[Address, tuple[Address, list[str]]] = {}  # By scope: where it was seen, and what differs.
        self._found: set[Address] = set()
        self._served: set[Address] = set()

    def position(self, scope: Address) -> Position:
        node = self.past.get(scope) if self.mode.past_stands else None
        return Position(scope, unclaimed=dict(node.children) if node else None)

    def place(self, position: Position, role: Role, fits: Fits | None = None) -> Address:
        """The address of a scope's next effect or group. `fits` says whether a recorded one of that role is it."""
        address = position.scope.numbered(position.highest + 1)
        if position.unclaimed:
            address = self._recorded_place(position, address, role, fits)
            position.unclaimed.pop(address, None)
            position.highest = max(position.highest, address.number or 0)
        else:
            position.highest += 1
        if not self.accounts.are_settled:
            self.accounts.claim(address)
            past = self.log.effects.get(address)
            if past and past.cancelled_at and not past.stands:  # The code went on without it, and may again.
                self.accounts.expect(address, [a for a, node in self.past.items() if node.began_at > past.cancelled_at])
        return address

    def _recorded_place(self, position: Position, following: Address, role: Role, fits: Fits | None) -> Address:
        assert position.unclaimed
        there = position.unclaimed.get(following)
        # A record is written only when it ends, so one that was cut off has left just what it started.
        is_free = there is None or there.role == "blank" or (role == "record" and not (there.effect or there.items))
        # A gap in the numbers is where the same code got no further than its guards. A call is known by what it asks.
        if is_free and role != "call" and not self._has_skipped(position):
            return following
        if match := self.upcoming(position, role, fits):
            return match.address
        if is_free:
            return following
        # Something new comes before something recorded. Its number comes after all of theirs.
        return position.scope.numbered(max(address.number or 0 for address in position.unclaimed) + 1)

    def _has_skipped(self, position: Position) -> bool:
        return any(0 < (address.number or 0) < position.highest for address in position.unclaimed or ())

    def upcoming(self, position: Position, role: Role, fits: Fits | None = None) -> Node | None:
        """The first recorded thing of that role that the scope has yet to come to, if the past stands."""
        nodes = (position.unclaimed or {}).values()
        return next((node for node in nodes if node.role == role and (fits is None or fits(node))), None)

    def place_named(self, position: Position, names: Sequence[str], task_keys: Collection[str]) -> Address:
        """The address of a sub-agent, a skill or a step. `names` are its own, then those that it had formerly."""
        address = self._recorded_scope(position, names, task_keys) if position.unclaimed else None
        occurrence = 1
        while address is None or address in position.names:
            address, occurrence = position.scope.named(names[0], occurrence), occurrence + 1
            if position.unclaimed and address in position.unclaimed:
                address = None
        position.names[address] = None
        if position.unclaimed and position.unclaimed.pop(address, None) and address.name != names[0]:
            self.changes[address] = (address, [f"the name of {names[0]}"])
        return address

    def _recorded_scope(self, position: Position, names: Sequence[str], task_keys: Collection[str]) -> Address | None:
        named = [node for address, node in (position.unclaimed or {}).items() if address.name in names]
        named.sort(key=lambda node: (len(node.address), node.address))  # In the order in which they were started.
        keys = {n.address: self.log.scopes[n.address]["task_key"] for n in named if n.address in self.log.scopes}
        if same := next((address for address, key in keys.items() if key in task_keys), None):
            return same
        # With another task it may be the same work reworded, or other work. Where money moved, guessing is too risky.
        for node in named:
            if not (keys.get(node.address) and self.accounts.unclaimed_beneath(node.address)):
                return node.address
            self.accounts.advise(node.address, _OTHER_TASK.format(names[0]))
        return None

    def standing(self, address: Address) -> RecordedEffect | None:
        """The recorded effect that will be served at an address, whatever is asked there."""
        past = self.log.effects.get(address) if self.mode.past_stands else None
        return past if past and past.stands else None

    def find(self, address: Address, head: Head, scrub: Scrub, write: Callable[[Entry], None]) -> RecordedEffect | None:
        """The recorded effect at an address, if it is to be followed. Raises if the mode allows no such difference."""
        past, mode = self.log.effects.get(address), self.mode
        if not mode.ends_with_recording and (past is None or past.reopened):
            return None
        kind, name = head["kind"], head["name"]
        now = RecordedEffect(address, kind, name, request=head["request"])
        if past and mode is Mode.STRICT and past.kind == kind == "ask" and past.name != name:
            raise mismatch.changed(f"the model of effect {address} differs", {"model": past.name}, {"model": name})
        if past and (mode.past_stands or self._same(past, now, scrub)):
            if mode.ends_with_recording and past.status == "started" and kind != "call":
                raise mismatch.unfinished(past)
            self._found.add(address)
            return past
        if past and past.inherited and not mode.is_replay:
            write(self._diverge())
            return None
        raise mismatch.different(self.log, past, now)

    def serve(self, address: Address) -> None:
        """Note that an outcome was used. That stands for every effect beneath it too."""
        self._served.add(address)
        self.accounts.claim_beneath(address)

    def items(self, address: Address) -> list[PendingItem]:
        """What earlier executions put to a person about an effect, oldest first."""
        return self.past[address].items if address in self.past else []

    def values(self, scope: Address, name: str, *, depth: int) -> list[Any]:
        """The real values of all the records of one name that lie `depth` scopes below a scope."""
        nodes = [self.past[scope]] if scope in self.past else []
        for _ in range(depth):
            nodes = [child for node in nodes for child in node.children.values()]
        return [self._vault.unmask(copied(value)) for node in nodes for value in node.values(name)]

    def equal(self, recorded: object, live: object) -> bool:
        """Whether two masked values are the same."""
        if recorded == live:
            return True
        if isinstance(self._vault, StandInVault):  # A replay cannot know which placeholder a real value had.
            return self._vault.equivalent(*(encode(value, sort_keys=True).decode() for value in (recorded, live)))
        # Whether a value is masked depends on the guards of the day, and on what parallel work had seen by then.
        return bool(self._vault.unmask(recorded) == self._vault.unmask(live))

    def replays(self, past: RecordedEffect, recorded: object, live: object, scrub: Scrub) -> bool:
        """`equal` for a part of an effect. The guards of format 1 missed some of what today's find."""
        is_format_1 = past.again is None and past.side_effect is None
        return self.equal(recorded, live) or (is_format_1 and self.equal(scrub(recorded), scrub(live)))

    def unused(self) -> list[RecordedEffect]:
        """Effects that nothing asked for. Those of guards and hooks do not count."""
        return [e for address, e in self.log.effects.items() if not self._used(address) and not address.in_aside]

    def _same(self, past: RecordedEffect, now: RecordedEffect, scrub: Scrub) -> bool:
        # Which model answers is no part of the question: a run can be forked, or replayed, with another.
        if past.kind != now.kind or (past.name != now.name and now.kind != "ask"):
            return False
        if "add" in now.request:
            now.request = {**now.request, "add": self.log.spelled_out(now.request["add"])}
        if past.request == now.request:
            return True
        return self.replays(past, mismatch.spell_out(self.log, past), mismatch.spell_out(self.log, now), scrub)

    def _used(self, address: Address) -> bool:
        return address in self._found or not self._served.isdisjoint(address.lineage())

    def _diverge(self) -> Entry:
        """A fork has left the path of its original: what it inherited and has not used is void."""
        dropped = [address for address, e in self.log.effects.items() if e.inherited and not self._used(address)]
        for address in dropped:
            del self.log.effects[address]
        self.reread([item for node in self.past.values() for item in node.items])
        return {"type": "diverged", "dropped": [*dropped]}

    def reread(self, items: Sequence[PendingItem]) -> None:
        """The log has changed."""
        self.past = Tree(self.log, items)
