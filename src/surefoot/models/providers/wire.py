"""Messages and tools as encoded JSON. Each is encoded once, and a request's body is made by joining the bytes."""

from collections.abc import Iterable
from dataclasses import dataclass

import orjson

from surefoot.types import Json


@dataclass(slots=True)
class Wire:
    """One message or tool in one protocol's format. Requests share it, so it is never changed."""

    by: object  # Who encoded it, if it is kept on a message or tool. One that another protocol left is of no use.
    role: str
    data: bytes  # Any number of JSON items, with commas between them.
    blocks: int = 1  # How many content blocks a provider's cache counts for it.
    media_bytes: int = 0  # The part of `data` and `moved` that is base64.
    media_tokens: int = 0
    moved: bytes = b""  # Files of a tool's result that the protocol takes only in a user message after the results.

    def with_data(self, data: bytes) -> "Wire":
        """A copy with other items. It is for one request, whose files have been counted."""
        return Wire(None, self.role, data, self.blocks)

    def with_field(self, name: str, value: object) -> "Wire":
        """Such a copy, in which the last item has one more field."""
        return self.with_data(b'%b,"%b":%b}' % (self.data[:-1], name.encode(), orjson.dumps(value)))


@dataclass(slots=True)
class EncodedPrompt:
    """What one request shows the model, ready to be put into a body."""

    messages: list[Wire]
    tools: list[Wire]
    static_tools: int  # How many of the first tools are offered in every request.
    schema: Json | None = None  # The output schema that the provider is to enforce.


def encode_items(items: list[Json]) -> bytes:
    """The items as JSON with commas between them, and no brackets."""
    return orjson.dumps(items)[1:-1]


def array(wires: Iterable[Wire]) -> orjson.Fragment:
    """One JSON array of the items of all the wires."""
    items = [wire.data for wire in wires if wire.data] or [b""]
    # The brackets go on the first and last items, so that a long transcript is copied only once.
    items[0] = b"[" + items[0]
    items[-1] += b"]"
    return orjson.Fragment(b",".join(items))


def count_opening_system(wires: list[Wire]) -> int:
    """How many system messages the list starts with."""
    for index, wire in enumerate(wires):
        if wire.role != "system":
            return index
    return len(wires)


class Turns:
    """Joins messages for a protocol that wants alternating turns, which begin and end with the user's.

    Each opening is the JSON that starts a turn, up to its first part. `filler` is the part for a user's turn that has
    to be made up. Whatever the assistant did not say belongs to the user's turn.
    """

    def __init__(self, user_opening: bytes, assistant_opening: bytes, filler: Json) -> None:
        made_up = orjson.dumps(filler)
        start = b"[" + user_opening
        to_user = b"]}," + user_opening
        to_assistant = b"]}," + assistant_opening
        end = b"]}]"
        # What stands between two messages, by their roles. The empty role is the start or the end of the list.
        self._between = {
            ("", ""): start + made_up + end,
            ("", "assistant"): start + made_up + to_assistant,
            ("assistant", "assistant"): b",",
            ("assistant", ""): to_user + made_up + end,
        }
        users_roles = ("system", "user", "tool")
        for role in users_roles:
            self._between["", role] = start
            self._between[role, "assistant"] = to_assistant
            self._between["assistant", role] = to_user
            self._between[role, ""] = end
            self._between |= {(role, other): b"," for other in users_roles}

    def join(self, wires: list[Wire]) -> tuple[orjson.Fragment | None, orjson.Fragment]:
        """The parts of the opening system messages, if there are any, and the rest as turns."""
        start = count_opening_system(wires)
        system = [wire for wire in wires[:start] if wire.data]
        pieces = []
        role = ""
        for wire in wires[start:]:
            if wire.data:
                pieces.append(self._between[role, wire.role])
                pieces.append(wire.data)
                role = wire.role
        pieces.append(self._between[role, ""])
        return array(system) if system else None, orjson.Fragment(b"".join(pieces))
