"""A run's effects and pending items as a tree, by their addresses."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from surefoot.journal.log.address import ROOT, Address
from surefoot.journal.log.entries import EffectKind
from surefoot.journal.log.folding import Log, RecordedEffect
from surefoot.journal.pending import PendingItem

# What has a number, but is no effect itself:
Group = Literal[
    "plan",
    "stall",  # A call that was cancelled because the model kept repeating it.
    "question",  # A model call of a skill's step, a guard or a summary, with its retries.
    "callbacks",  # A sub-agent's `on_complete`.
    "blank",  # Only guards have been at work there.
]
Role = EffectKind | Group | Literal["scope", "attempt", "aside"]

CALLBACKS = "end"  # The aside in which a sub-agent's callbacks are recorded.


@dataclass(slots=True)
class Node:
    """One address in a run: the effect or the pending call that stands there, if any, and all that lies beneath it."""

    address: Address
    effect: RecordedEffect | None = None
    items: list[PendingItem] = field(default_factory=list)  # What was put to a person about it, oldest first.
    children: dict[Address, "Node"] = field(default_factory=dict)

    @property
    def role(self) -> Role:
        """What stands at its address, as far as the address and its children tell."""
        address = self.address
        if self.effect:
            return self.effect.kind
        if self.items:
            return "call"
        if address.word:
            return "aside"
        if address.attempt is not None:
            return "attempt"
        if address.number is None:
            return "scope"
        if self.values("plan"):
            return "plan"
        if address.aside(CALLBACKS) in self.children:
            return "callbacks"
        inner = [child for child in self.children.values() if not child.address.word]
        if any(child.role == "call" or (child.effect and child.effect.name == "stall") for child in inner):
            return "stall"
        return "question" if inner else "blank"

    @property
    def began_at(self) -> float:
        """When its effect started or, if it has yet to, when a person was first asked about it. Otherwise 0."""
        if self.effect:
            return self.effect.started_at
        return self.items[0].asked_at if self.items else 0

    def effects(self, kind: EffectKind) -> list[RecordedEffect]:
        """The effects of that kind directly beneath it."""
        return [child.effect for child in self.children.values() if child.effect and child.effect.kind == kind]

    def values(self, name: str) -> list[object]:
        """The values of the records of that name directly beneath it, masked."""
        return [effect.result["value"] for effect in self.effects("record") if effect.name == name and effect.result]

    def descendants(self) -> Iterator["Node"]:
        for child in self.children.values():
            yield child
            yield from child.descendants()


class Tree(dict[Address, Node]):
    """A run's nodes, by their addresses. `root` is that of the run itself."""

    def __init__(self, log: Log, items: Iterable[PendingItem] = (), steps: Iterable[Address] = ()) -> None:
        """`steps` get a node even if nothing is beneath them."""
        self.root = Node(ROOT)
        self[ROOT] = self.root
        for address, effect in log.effects.items():
            self._reach(address).effect = effect
        for item in items:
            self._reach(item.address).items.append(item)
        for address in steps:
            self._reach(address)

    @cached_property
    def names_of_calls(self) -> set[str]:
        return {node.effect.name for node in self.values() if node.effect and node.effect.kind == "call"}

    def _reach(self, address: Address) -> Node:
        """The node at an address. It is made if need be, and so are those above it."""
        node = self.get(address)
        if node is None:
            node = Node(address)
            self[address] = node
            self._reach(address.parent).children[address] = node
        return node
