"""One stream for a whole conversation. Each event has the turns that changed, whole, so a reload shows the same."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import suppress

from sse_starlette import ServerSentEvent

from surefoot.errors import JournalError
from surefoot.journal.codec import digest, encode
from surefoot.server.access import UNDER_WAY, Access
from surefoot.server.conversations.markdown import Element, rendered
from surefoot.server.conversations.shapes import Changes, TextPart, Turn
from surefoot.server.conversations.turns import Outline, outline_of, read_turns

LONGEST_STREAM = 20.0  # Seconds. A browser has few connections to a site, so its tabs have to take turns.
_SHORTEST_PAUSE = 0.05  # Seconds between two looks at the journal. The pause grows while nothing changes.
_LONGEST_PAUSE = 0.5
_CLOCK_SLACK = 60.0  # Seconds by which the clocks of two workers may differ.


def event_id(outline: Outline) -> str:
    """Names the state of a conversation: when it last changed, and a hash of its turns' versions."""
    updated = max((row.run.updated for row in outline.rows), default=0)
    versions = [outline.pruned, [[row.run.id, *row.version] for row in outline.rows]]
    return f"{updated:.0f}-{digest(encode(versions))}"


def is_under_way(outline: Outline) -> bool:
    """Whether a turn is queued or running."""
    return any(row.run.status in UNDER_WAY for row in outline.rows)


async def changes(
    access: Access, given_id: str, outline: Outline, last_event_id: str
) -> AsyncGenerator[ServerSentEvent, None]:
    """What a client lacks that has seen `last_event_id`, and then each change until no turn is under way."""
    with suppress(JournalError):  # The client connects again, and is then told.
        async for event in _changes(access, given_id, outline, last_event_id):
            yield event


async def _changes(
    access: Access, given_id: str, outline: Outline, last_event_id: str
) -> AsyncGenerator[ServerSentEvent, None]:
    deadline = time.monotonic() + LONGEST_STREAM
    changed = _changed_since(outline, last_event_id)
    order = None
    pause = _SHORTEST_PAUSE
    while True:
        if changed or order != outline.order:
            began = time.monotonic()
            order = outline.order
            turns = [await _with_elements(turn) for turn in await read_turns(access, outline, changed)]
            yield ServerSentEvent(Changes(order=order, turns=turns).model_dump_json(), id=event_id(outline), sep="\n")
            pause = max(_SHORTEST_PAUSE, 3 * (time.monotonic() - began))  # A long answer is slow to read and render.
        if not is_under_way(outline) or time.monotonic() > deadline:
            return
        await asyncio.sleep(pause)
        pause = min(pause * 1.2, _LONGEST_PAUSE)
        versions = {row.run.id: row.version for row in outline.rows}
        outline = await outline_of(access, given_id)
        changed = [row.run.id for row in outline.rows if versions.get(row.run.id) != row.version]


def _changed_since(outline: Outline, last_event_id: str) -> list[str]:
    """The turns that may have changed. Only one that is done never changes again."""
    if not last_event_id:
        return outline.order
    since = int(last_event_id.partition("-")[0]) - _CLOCK_SLACK
    return [row.run.id for row in outline.rows if row.run.status != "done" or row.run.updated >= since]


async def _with_elements(turn: Turn) -> Turn:
    """The turn, with its Markdown rendered."""
    await asyncio.sleep(0)  # Or a long conversation would hold up all other requests.
    for part in turn.parts:
        if isinstance(part, TextPart):
            part.elements = [Element(tag="pre", children=[part.text])] if part.is_json else rendered(part.text)
    return turn
