"""Messages and tools as encoded JSON. Each is encoded once, and a request's body is made by joining the bytes."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import orjson

from surefoot.types import Json


class Wire(NamedTuple):
    """One message or tool in one protocol's format."""

    by: object  # Who encoded it. A Wire that another model left on a message cannot be used.
    role: str
    data: bytes  # Any number of JSON items, with commas between them.
    blocks: int = 1  # How many content blocks a provider's cache counts for it.
    media_bytes: int = 0  # The part of `data` and `moved` that is base64.
    media_tokens: int = 0
    moved: bytes = b""  # Files of a tool's result that the protocol takes only in a user message after the results.

    def with_field(self, name: str, value: object) -> "Wire":
        """A copy in which the last item has one more field. It is for one request, whose files have been counted."""
        return Wire(self.by, self.role, b'%b,"%b":%b}' % (self.data[:-1], name.encode(), orjson.dumps(value)))


@dataclass(slots=True)
class Prompt:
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
    items = [*filter(None, map(attrgetter("data"), wires))] or [b""]
    # The brackets go on the first and last items, so that a long transcript is copied only once.
    items[0] = b"[" + items[0]
    items[-1] += b"]"
    return orjson.Fragment(b",".join(items))


def count_opening_system(wires: list[Wire]) -> int:
    """How many system messages the list starts with."""
    return next((index for index, wire in enumerate(wires) if wire.role != "system"), len(wires))


def system_and_turns(
    wires: list[Wire], user_opening: bytes, assistant_opening: bytes, filler: Json
) -> tuple[orjson.Fragment | None, orjson.Fragment]:
    """The opening system parts, and the rest as alternating turns that begin and end with the user's.

    Each opening is the JSON that starts a turn, up to its first part. `filler` is the part for a user's turn that has
    to be made up.
    """
    start = count_opening_system(wires)
    system = [wire for wire in wires[:start] if wire.data]
    next_user_turn = b"]}," + user_opening
    next_assistant_turn = b"]}," + assistant_opening

    pieces = [b"[" + user_opening]
    in_assistant_turn = False
    for wire in wires[start:]:
        if not wire.data:
            continue
        is_first = len(pieces) == 1
        if (wire.role == "assistant") != in_assistant_turn:
            in_assistant_turn = not in_assistant_turn
            if is_first:
                pieces.append(orjson.dumps(filler))
            pieces.append(next_assistant_turn if in_assistant_turn else next_user_turn)
        elif not is_first:
            pieces.append(b",")
        pieces.append(wire.data)

    if in_assistant_turn:
        pieces += (next_user_turn, orjson.dumps(filler))
    elif len(pieces) == 1:
        pieces.append(orjson.dumps(filler))
    pieces.append(b"]}]")
    return array(system) if system else None, orjson.Fragment(b"".join(pieces))
