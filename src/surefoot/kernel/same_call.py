"""When two calls are the same call. Running a side effect at most once rests on this.

Two calls are the same if they go to one tool, under any name that it has had, and give it the same values. How the
values are spelled does not count, nor the order of their keys, nor whether they were masked when they were stored.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from surefoot.guardrails.stand_ins import StandInVault
from surefoot.guardrails.vault import Vault
from surefoot.journal.codec import comparable, encode
from surefoot.journal.pending import call_key
from surefoot.journal.reading.tree import Node
from surefoot.tools import Tool, mechanics_of
from surefoot.types import Json


@dataclass(slots=True)
class CallIdentity:
    """What a call is known by."""

    name: str  # As it was asked for.
    arguments: Json  # With real values.
    masked: Json  # The arguments as the journal holds them.
    tool: Tool | None
    vault: Vault
    other_names: Collection[str] = ()  # Those that the tool has now, or had formerly.
    # If set, only these arguments tell it from another call of the same name. A skill's step is known by its entry.
    only: Collection[str] | None = None

    def is_same(self, name: str, recorded: Json) -> bool:
        """Whether a call with that name and those arguments, masked or not, is this one."""
        if name != self.name and name not in self.other_names:
            return False
        if self.only is not None:
            return all(self._has(key, recorded.get(key)) for key in self.only)
        if same_value(self.vault, recorded, self.masked) or same_value(self.vault, recorded, self.arguments):
            return True
        return self._gives_the_same_values(self.vault.unmask(recorded))

    def is_recorded_at(self, node: Node) -> bool:
        """Whether the call at this place in a run's past is this one. It may only have been put to a person."""
        if node.effect:
            return self.is_same(node.effect.name, node.effect.request["arguments"])
        item = node.items[0]
        if item.key == call_key(self.name, {"arguments": self.masked}):
            return True
        return self.is_same(item.tool, item.arguments if item.requested is None else item.requested)

    def _has(self, key: str, recorded: object) -> bool:
        return any(same_value(self.vault, recorded, own[key]) for own in (self.masked, self.arguments))

    def _gives_the_same_values(self, other: Json) -> bool:
        if self.tool is None:
            return False
        try:
            own = steady_values(self.tool, self.arguments, keep_given=True)
            return own == steady_values(self.tool, other, keep_given=True)
        except Exception:  # A recorded call may no longer fit the tool, and a validator may raise anything.
            return False


def same_value(vault: Vault, recorded: object, live: object) -> bool:
    """Whether two pieces of data, either of which may be masked, hold the same real values."""
    if recorded == live:
        return True
    if isinstance(vault, StandInVault):  # A replay cannot know which placeholder a real value had.
        return vault.equivalent(encode(recorded, sort_keys=True).decode(), encode(live, sort_keys=True).decode())
    # Whether a value is masked depends on the guards of the day, and on what parallel work had seen by then.
    return bool(vault.unmask(recorded) == vault.unmask(live))


def steady_values(tool: Tool, arguments: Json, *, keep_given: bool = False) -> Json:
    """The values that the tool would get, as data. Raises if the arguments do not fit it.

    A value that is made anew each time, such as a default id or the time, is no part of a call, and comes as None. With
    `keep_given`, an argument that has no steady form as data, such as a secret, comes as it was given.
    """
    validate: Callable[[Json], Json] = mechanics_of(tool).validate
    first: Json = comparable(validate(arguments))
    second: Json = comparable(validate(arguments))
    steady = {name: _where_equal(value, second.get(name)) for name, value in first.items()}
    if keep_given:
        for name in arguments.keys() & steady.keys():
            if steady[name] != first[name] or _hides_something(steady[name]):
                steady[name] = arguments[name]
    return steady


def _where_equal(first: object, second: object) -> object:
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: _where_equal(value, second.get(key)) for key, value in first.items()}
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return list(map(_where_equal, first, second))
    return first if first == second else None


def _hides_something(data: object) -> bool:
    """Whether different values could have come to this data: `comparable` shows some only as <Type> or as stars."""
    text = encode(data)
    return b'"<' in text or b'"**********"' in text
