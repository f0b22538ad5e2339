"""Matching what the code asks for with what is recorded."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from surefoot.errors import UsageError
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import Entry, Head
from surefoot.journal.log.folding import Log, RecordedEffect
from surefoot.journal.pending import PendingItem
from surefoot.journal.reading.tree import Node, Role, Tree
from surefoot.journal.store import StoredRun
from surefoot.kernel.mode import Mode
from surefoot.kernel.replay import mismatch
from surefoot.kernel.replay.outstanding import Outstanding
from surefoot.kernel.same_call import same_value
from surefoot.types import copied

Fits = Callable[[Node], bool]  # Says whether a recorded effect is the one that the code asks for now.
Scrub = Callable[[object], object]  # Applies the privacy guards of a scope.
_OTHER_TASK = (
    "The agent {} is now given another task, so this may be other work. Give it the task as it was worded until the "
    "old runs have ended, or cancel them."
)


def key_in_use(key: str) -> UsageError:
    """The error for a key that a run has already used for something else."""
    return UsageError(
        f"The key {key!r:.80} has been used for another call in this run. Give each call a key of its own."
    )


@dataclass(slots=True)
class Position:
    """How far one scope has got in taking addresses for its effects."""

    scope: Address
    highest: int = 0  # The highest number that it has taken.
    not_reached: dict[Address, Node] | None = None  # On a resume, what is recorded in it and has not been come to.
    names: set[Address] = field(default_factory=set)  # The sub-agents and steps that it has started.


def _next_named(position: Position, name: str) -> Address:
    """The first address with this name that the scope has not taken."""
    occurrence = 1
    while position.scope.named(name, occurrence) in position.names:
        occurrence += 1
    return position.scope.named(name, occurrence)


class Replay:
    """A run's past, and how far today's code has got through it.

    It hands out addresses. On a resume, an effect reuses the address of the recorded effect that matches it, wherever
    that stands. Otherwise it gets the next number of its scope.
    """

    def __init__(self, mode: Mode, log: Log, items: Mapping[str, PendingItem], vault: Vault) -> None:
        self.items = dict(items)  # What earlier passes put to a person, by id, with any decisions.
        self.past = Tree(log, items.values())
        self.outstanding = Outstanding(self.past, must_claim=mode.resumes, is_dry_run=mode is Mode.CHECK)
        # Until this is set, a resume can be refused and leave the run as it was, since its entries are held back.
        self.has_gone_live = mode is Mode.NEW
        self.pass_number = 0  # How often the code has been started again because work was turned back.
        self.status_before: str | None = None  # The run's status before the resume. A refusal puts it back.
        # What a deploy has changed, by scope: the effect at which that showed, and the parts that differ.
        self.changes: dict[Address, tuple[Address, list[str]]] = {}
        self.asked_again: list[str] = []  # For each approval that a deploy has outdated, why.
        # `runs.check` gets one for each approved call. Each says why that call would be refused, if it would.
        self.dry_run_checks: list[Callable[[Journal], Awaitable[str | None]]] = []
        self._mode = mode
        self._log = log
        self._vault = vault
        self._found: set[Address] = set()
        self._served: set[Address] = set()
        self._keys_used: set[Address] = set()

    @property
    def is_caught_up(self) -> bool:
        """Whether the code has come to every recorded side effect and approval."""
        return self.outstanding.is_empty

    def would_be_refused(self, run_id: str) -> bool:
        """Whether the resume would be refused, or gone through again, if it ended now."""
        return bool(self.outstanding.turned_back or (self._mode.resumes and self.outstanding.refusal(run_id)))

    def position(self, scope: Address) -> Position:
        """The position of a scope that has taken no address yet."""
        node = self.past.get(scope) if self._mode.past_stands else None
        if node is None:
            return Position(scope)
        return Position(scope, not_reached={at: child for at, child in node.children.items() if not at.is_keyed})

    def place(self, position: Position, role: Role, fits: Fits | None = None) -> Address:
        """Take the address of a scope's next effect or group, and claim what is outstanding there.

        `fits` says whether a recorded one of that role is it.
        """
        address = position.scope.numbered(position.highest + 1)
        if position.not_reached:
            address = self._recorded_place(position, address, role, fits)
            position.not_reached.pop(address, None)
            position.highest = max(position.highest, address.number or 0)
        else:
            position.highest += 1
        if not self.outstanding.is_empty:
            self._claim(address)
        return address

    def place_named(self, position: Position, names: Sequence[str], task_keys: Collection[str]) -> Address:
        """Take the address of a sub-agent, a skill or a step. `names` are its own, then those that it had formerly."""
        not_reached = position.not_reached or {}
        address = None
        if not_reached:
            # With no task to know it by, it goes by its turn. If that recorded nothing, it must not take a later one's.
            may_be_recorded = task_keys or _next_named(position, names[0]) in not_reached
            address = self._recorded_scope(not_reached, names if may_be_recorded else names[1:], task_keys)
        occurrence = 1
        while address is None or address in position.names:
            candidate = position.scope.named(names[0], occurrence)
            address = None if candidate in not_reached else candidate
            occurrence += 1
        position.names.add(address)
        if not_reached.pop(address, None) and address.name != names[0]:
            self.changes[address] = (address, [f"the name of {names[0]}"])
        return address

    def place_keyed(self, scope: Address, key: str, role: Role, fits: Fits | None) -> Address:
        """Take the address of an effect that its caller gave a key. It does not depend on what came before.

        Raises UsageError if something else is recorded under that key.
        """
        address = scope.keyed(key)
        node = self.past.get(address)
        if node and (node.effect or node.items) and (node.role != role or (fits and not fits(node))):
            raise key_in_use(key)
        self._keys_used.add(address)
        self.outstanding.enter_keyed(address)
        return address

    def upcoming(self, position: Position, role: Role, fits: Fits | None = None) -> Node | None:
        """On a resume, the first recorded thing of that role that the scope has yet to come to."""
        nodes = (position.not_reached or {}).values()
        return next((node for node in nodes if node.role == role and (fits is None or fits(node))), None)

    def standing(self, address: Address) -> RecordedEffect | None:
        """The recorded effect that will be served at this address, whatever is asked there."""
        past = self._log.effects.get(address) if self._mode.past_stands else None
        return past if past and past.stands else None

    def find(self, address: Address, head: Head, scrub: Scrub, write: Callable[[Entry], None]) -> RecordedEffect | None:
        """The recorded effect at this address, or None if the effect that `head` describes is to be done live.

        Raises ReplayMismatchError if the two differ, and the mode allows no such difference.
        """
        past = self._log.effects.get(address)
        mode = self._mode
        if not mode.ends_with_recording and (past is None or past.reopened):
            return None
        now = RecordedEffect(address, head["kind"], head["name"], request=head["request"])
        if past is None:
            raise mismatch.after_the_end(now) if mode is Mode.DONE else mismatch.not_recorded(now)
        if mode is Mode.STRICT and past.kind == now.kind == "ask" and past.name != now.name:
            raise mismatch.changed(f"the model of effect {address} differs", {"model": past.name}, {"model": now.name})
        if mode.past_stands or self._asks_the_same(past, now, scrub):
            if mode.ends_with_recording and past.status == "started" and now.kind != "call":
                raise mismatch.unfinished(past)
            self._found.add(address)
            return past
        if past.inherited and not mode.is_replay:
            write(self._diverge())
            return None
        raise mismatch.different(self._log, past, now)

    def serve(self, address: Address) -> None:
        """Note that a recorded outcome was used. That stands for every effect beneath it too."""
        self._served.add(address)
        self.outstanding.claim_beneath(address)

    def items_at(self, address: Address) -> list[PendingItem]:
        """What earlier passes put to a person about an effect, oldest first."""
        return self.past[address].items if address in self.past else []

    def effects_beneath(self, address: Address) -> list[RecordedEffect]:
        """The recorded effects that lie inside the one at this address, at any depth."""
        node = self.past.get(address)
        return [inner.effect for inner in node.descendants() if inner.effect] if node else []

    def values(self, scope: Address, name: str, *, depth: int) -> list[Any]:
        """The real values of all the records of one name that lie `depth` scopes below a scope."""
        nodes = [self.past[scope]] if scope in self.past else []
        for _ in range(depth):
            nodes = [child for node in nodes for child in node.children.values()]
        return [self._vault.unmask(copied(value)) for node in nodes for value in node.values(name)]

    def matches(self, past: RecordedEffect, recorded: object, live: object, scrub: Scrub) -> bool:
        """Whether a part of a recorded effect is what the code gives now."""
        if same_value(self._vault, recorded, live):
            return True
        return past.is_approximate and same_value(self._vault, scrub(recorded), scrub(live))

    def was_left_out(self, address: Address) -> bool:
        """Whether this lies in an effect with a key that the code has not come to in this pass."""
        keyed = address.keyed_part
        return keyed is not None and keyed not in self._keys_used

    def unused(self) -> list[RecordedEffect]:
        """The recorded effects that nothing has asked for. Those of guards and hooks do not count."""
        effects = self._log.effects.items()
        return [effect for address, effect in effects if not self._was_used(address) and not address.in_aside]

    def take_new_changes(self) -> list[tuple[Address, list[str]]]:
        """Empty `changes`, and give those of them that the journal does not have yet."""
        known = [(change["since"], change["what"]) for change in self._log.changes]
        new = [change for change in self.changes.values() if change not in known]
        self.changes.clear()
        return new

    def start_again(self, stored: StoredRun) -> None:
        """Begin another pass over the code, with the run as it is stored by now."""
        self._log.effects = stored.log.effects
        self._log.scopes = stored.log.scopes
        self._log.changes = stored.log.changes
        self.items = stored.pending
        self.pass_number += 1
        self.reread()
        self.outstanding.start_again()

    def reread(self) -> None:
        """Take in effects that were added to the log, or dropped from it."""
        self.past = Tree(self._log, self.items.values())

    def _claim(self, address: Address) -> None:
        self.outstanding.claim(address)
        past = self._log.effects.get(address)
        if past and past.cancelled_at and not past.stands:  # The code went on without it then, and may again.
            later = [at for at, node in self.past.items() if node.began_at > past.cancelled_at]
            self.outstanding.expect(address, later)

    def _recorded_place(self, position: Position, following: Address, role: Role, fits: Fits | None) -> Address:
        """The address on a resume. `following` is the one that the effect would get in a new run."""
        not_reached = position.not_reached or {}
        there = not_reached.get(following)
        # A record is written only when it ends, so one that was cut off has left just what it started.
        is_free = there is None or there.role == "blank" or (role == "record" and not (there.effect or there.items))
        skipped = (address for address in not_reached if 0 < (address.number or 0) < position.highest)
        # A number with nothing recorded was taken by an effect that stopped in its guards, so reuse it.
        # Calls are matched by their arguments instead.
        if is_free and role != "call" and not any(skipped):
            return following
        if match := self.upcoming(position, role, fits):
            return match.address
        if is_free:
            return following
        # Something new comes before something recorded. Its number comes after all of theirs.
        return position.scope.numbered(max(address.number or 0 for address in not_reached) + 1)

    def _recorded_scope(
        self, not_reached: Mapping[Address, Node], names: Sequence[str], task_keys: Collection[str]
    ) -> Address | None:
        named = [address for address in not_reached if address.name in names]
        named.sort(key=lambda address: (len(address), address))  # In the order in which they were started.
        tasks = {address: self._log.scopes[address]["task_key"] for address in named if address in self._log.scopes}
        if same := next((address for address, key in tasks.items() if key in task_keys), None):
            return same
        # With another task it may be the same work reworded, or other work. Where money moved, guessing is too risky.
        for address in named:
            if not (tasks.get(address) and self.outstanding.unclaimed_beneath(address)):
                return address
            self.outstanding.advise(address, _OTHER_TASK.format(names[0]))
        return None

    def _asks_the_same(self, past: RecordedEffect, now: RecordedEffect, scrub: Scrub) -> bool:
        # Which model answers is no part of the question: a run can be forked, or replayed, with another.
        if past.kind != now.kind or (past.name != now.name and now.kind != "ask"):
            return False
        if "add" in now.request:
            now.request = {**now.request, "add": self._log.spelled_out(now.request["add"])}
        if past.request == now.request:
            return True
        return self.matches(past, mismatch.spell_out(self._log, past), mismatch.spell_out(self._log, now), scrub)

    def _was_used(self, address: Address) -> bool:
        return address in self._found or not self._served.isdisjoint(address.lineage())

    def _diverge(self) -> Entry:
        """A fork has left the path of its original, so what it inherited and has not used is dropped."""
        effects = self._log.effects
        dropped = [address for address, effect in effects.items() if effect.inherited and not self._was_used(address)]
        for address in dropped:
            del effects[address]
        self.reread()
        return {"type": "diverged", "dropped": [*dropped]}
