"""Which steps a walk has taken, for the viewer's timeline. No resume, replay or check reads what is stored here."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from surefoot.journal.log.address import ROOT, Address
from surefoot.journal.log.entries import StepStatus, StepTaken
from surefoot.kernel import Scope
from surefoot.skills.steps import BaseSkill

# A loop that runs a skill for each row of a large table must fill neither the journal nor the memory.
MOST_SKILLS = 100  # Of those that one step runs.
MOST_ENTRIES = 2000  # Past this many in a run, only the steps of the run's own skill are added.


@dataclass(slots=True)
class Branch:
    """A skill that a step of another has run: the `number`th that it ran."""

    outer: "Trail"
    step: str
    name: str
    number: int


@dataclass(slots=True)
class Trail:
    """A record of how far one walk has come.

    The walk brings it up to date only when a step first needs the run, and when it ends. So a plain step pays nothing.
    """

    steps: Sequence[BaseSkill]
    branch: Branch | None  # Set if a step of another skill runs this one.
    unwritten: deque["Trail"]  # Shared with the skills around this one and within it. The run may be opened later.
    address: Address | None = None  # Of the walk's scope, once it has one.
    entered: dict[str, Address] = field(default_factory=dict)  # The steps that have a scope.
    finished: int = 0  # How many steps.
    is_resolved: bool = False  # The last of those gave the answer.
    error: str | None = None  # The class of what the next one raised. Its message could hold anything.
    _written: int = 0  # How many of the finished steps have been given to the journal.

    def store_later(self, scope: Scope | None) -> None:
        """Have it stored with the run's next entry. `scope` is any of the run's, if that is open."""
        waiting = len(self.unwritten)
        if scope:
            waiting += len(scope.run.recorder.deferred_entries)
        if self.address == ROOT or (waiting < MOST_ENTRIES and self._is_among_first_skills()):
            self.unwritten.append(self)
            if scope and scope.run.recorder.is_storing:
                scope.run.recorder.deferred_entries.append(partial(self._new_entries, scope))

    def _is_among_first_skills(self) -> bool:
        if self.branch is None:
            return True
        return self.branch.number <= MOST_SKILLS and self.branch.outer._is_among_first_skills()

    def _new_entries(self, scope: Scope) -> Iterator[StepTaken]:
        """The entries of all unwritten trails, less those that a resumed run has stored already."""
        known = scope.run.log.steps
        while self.unwritten:
            trail = self.unwritten.popleft()
            if (len(known) >= MOST_ENTRIES and trail.address != ROOT) or trail._own_address(scope).in_aside:
                continue
            for entry in trail._entries(scope):
                address = Address(entry["address"])
                before = known.get(address)
                is_repeat = before and entry["status"] == "started" and before["status"] != "failed"
                if entry != before and not is_repeat:
                    known[address] = entry
                    yield entry

    def _entries(self, scope: Scope) -> Iterator[StepTaken]:
        """Entries for the skill, for the steps that have finished since the last call, and for the next step."""
        first = self._written
        finished = self.finished
        self._written = finished
        if self.branch:
            yield _entry(self._own_address(scope), self.branch.number, None)
        for number, step in enumerate(self.steps[first:finished], first + 1):
            status: StepStatus = "resolved" if self.is_resolved and number == finished else "done"
            yield _entry(self._address_of(step.name, scope), number, status)
        if finished < len(self.steps):
            name = self.steps[finished].name
            if self.error:
                yield {**_entry(self._address_of(name, scope), finished + 1, "failed"), "error": self.error}
            elif name in self.entered:
                yield _entry(self._address_of(name, scope), finished + 1, "started")

    def _own_address(self, scope: Scope) -> Address:
        if self.address is None and self.branch:
            return self.branch.outer._address_of(self.branch.step, scope).named(scope.scrub(self.branch.name))
        return self.address or ROOT

    def _address_of(self, step: str, scope: Scope) -> Address:
        """The address of a step's scope, or the one that it would have had if it had started anything."""
        return self.entered.get(step) or self._own_address(scope).named(scope.scrub(step))


def _entry(address: Address, number: int, status: StepStatus | None) -> StepTaken:
    return {"type": "step", "address": address, "number": number, "status": status}
