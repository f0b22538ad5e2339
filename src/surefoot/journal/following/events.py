"""The events of runs, masked, as their followers read them."""

from dataclasses import asdict, dataclass

from surefoot.journal.codec import decode, encode
from surefoot.journal.db.connection import Connection
from surefoot.journal.log import table
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import Result
from surefoot.journal.log.folding import Log, RecordedEffect, usage_of
from surefoot.journal.store import StoredRun
from surefoot.journal.writing.commits import Committer
from surefoot.types import Json, text_of

# An id is the owner's epoch times this, plus a count. So a new owner never uses an id again, whatever was lost.
IDS_PER_EPOCH = 10**9


@dataclass(frozen=True, slots=True)
class StoredEvent:
    """A row of the table `events`."""

    id: int
    data: Json  # Its type and fields.


def closing_id(epoch: int) -> int:
    """The id of the `paused` or `result` event that ends an epoch. These are made from the run, and not stored."""
    return (epoch + 1) * IDS_PER_EPOCH - 1


def id_of(epoch: int, count: int) -> int:
    """The id of an owner's event number `count`."""
    return epoch * IDS_PER_EPOCH + 2 * count


def rewrite(writer: Committer, event: StoredEvent) -> None:
    """Queue a change to the data of one of the run's events."""
    values = (encode(event.data).decode(), writer.row.id, event.id)
    writer.execute("UPDATE events SET data = ? WHERE run_id = ? AND id = ?", values, survives="cancellation")


def append(writer: Committer, count: int, data: Json) -> None:
    """Queue an owner's event number `count`. It is committed with the entries around it.

    The id after its own stays free, for the `partial` event that a follower may make from it.
    """
    values = (writer.row.id, id_of(writer.row.epoch, count), encode(data).decode())
    writer.execute("INSERT INTO events VALUES (?, ?, ?) ON CONFLICT DO NOTHING", values, survives="cancellation")


def after(db: Connection, run_id: str, event_id: int) -> list[StoredEvent]:
    """A run's events that follow the one with that id."""
    rows = db.execute("SELECT id, data FROM events WHERE run_id = ? AND id > ? ORDER BY id", (run_id, event_id))
    return [StoredEvent(found, decode(data)) for found, data in rows]


def from_entries(db: Connection, run: StoredRun, event_id: int) -> list[StoredEvent]:
    """A run that was not submitted stores no events. These are its model calls and tool calls, once they have ended."""
    epoch, count = divmod(event_id, IDS_PER_EPOCH)
    found = []
    for epoch_of_entry, seq, entry in table.entries_after(db, run.row.id, (epoch, count // 2)):
        if entry["type"] != "finished":
            continue
        effect = run.log.effects.get(Address(entry["address"]))
        result = entry.get("result")
        if effect and not effect.address.in_aside and result and "message" in result:
            first = epoch_of_entry * IDS_PER_EPOCH + 2 * seq
            found += [StoredEvent(first + n, data) for n, data in enumerate(_told_by(run.log, effect, result))]
    return found


def _told_by(log: Log, effect: RecordedEffect, result: Result) -> list[Json]:
    if effect.kind == "ask":
        usage = asdict(usage_of(result))
        return [
            {"type": "model_call", "scope": effect.scope, "model": effect.name, "usage": usage, "cost": effect.cost}
        ]
    message = log.contents[result["message"]]
    call = {"scope": effect.scope, "tool": effect.name, "call_id": message["tool_call_id"]}
    return [
        {"type": "tool_call", **call, "arguments": effect.arguments},
        {"type": "tool_return", **call, "failed": message.get("is_error", False), "result": text_of(message)},
    ]
