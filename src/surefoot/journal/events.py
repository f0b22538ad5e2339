"""The events of submitted runs, masked, as their followers read them."""

from dataclasses import dataclass

from surefoot.journal.codec import decode, encode
from surefoot.journal.commits import Committer
from surefoot.journal.connection import Connection
from surefoot.types import Json

# An id is the owner's epoch times this, plus a count. So a new owner never uses an id again, whatever was lost.
IDS_PER_EPOCH = 10**9


@dataclass(frozen=True, slots=True)
class StoredEvent:
    id: int
    data: Json  # Its type and fields.


def closing_id(epoch: int) -> int:
    """The id of the `paused` or `result` event that ends an epoch. These are made from the run, and not stored."""
    return (epoch + 1) * IDS_PER_EPOCH - 1


def append(writer: Committer, count: int, data: Json) -> None:
    """Queue an owner's event number `count`. It is committed with the entries around it."""
    values = (writer.row.id, writer.row.epoch * IDS_PER_EPOCH + count, encode(data).decode())
    writer.execute("INSERT INTO events VALUES (?, ?, ?) ON CONFLICT DO NOTHING", values, survives="cancellation")


def after(db: Connection, run_id: str, event_id: int) -> list[StoredEvent]:
    rows = db.execute("SELECT id, data FROM events WHERE run_id = ? AND id > ? ORDER BY id", (run_id, event_id))
    return [StoredEvent(found, decode(data)) for found, data in rows]
