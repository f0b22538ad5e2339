"""Images and documents in messages. Each is stored once, for as long as any run or exchange holds it."""

from collections.abc import Iterable, Sequence

from surefoot.journal.codec import decode, digest, encode
from surefoot.journal.db.connection import Connection
from surefoot.types import Json

SMALLEST = 1024  # A part of fewer bytes, such as a link, stays in its message.
STORED = "stored_file"


def take_out(message: Json) -> tuple[Json, dict[str, str]]:
    """The message with a name in place of each file, and the files by name."""
    if not isinstance(message.get("content"), list):
        return message, {}
    parts = []
    files = {}
    for part in message["content"]:
        data = b"" if "text" in part else encode(part)
        if len(data) >= SMALLEST:
            name = digest(data, 20)
            files[name] = data.decode()
            part = {"type": STORED, "id": name}
        parts.append(part)
    return message | {"content": parts}, files


def put_back(db: Connection, messages: Iterable[Json]) -> None:
    """Undo `take_out`, in place."""
    for message in messages:
        parts = message.get("content")
        if not isinstance(parts, list):
            continue
        for index, part in enumerate(parts):
            if part.get("type") == STORED and part.get("id"):
                for (data,) in db.execute("SELECT data FROM files WHERE id = ?", (part["id"],)).fetchall():
                    parts[index] = decode(data)


def keep(db: Connection, holder: str, files: dict[str, str]) -> None:
    """Store files, by the names that `take_out` gave them, for a run or an exchange."""
    for name in sorted(files):
        # An update that changes nothing still locks the row, which keeps `release` from deleting it meanwhile.
        sql = "INSERT INTO files VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET id = excluded.id WHERE 1 = 0"
        db.execute(sql, (name, files[name]))
        db.execute("INSERT INTO file_uses VALUES (?, ?) ON CONFLICT DO NOTHING", (holder, name))


def release(db: Connection, holders: Sequence[str]) -> None:
    """Delete the files that only these holders had."""
    used = [db.execute("SELECT file FROM file_uses WHERE holder = ?", (holder,)).fetchall for holder in holders]
    if names := sorted({name for rows in used for (name,) in rows()}):
        db.executemany("DELETE FROM file_uses WHERE holder = ?", [(holder,) for holder in holders])
        db.executemany("UPDATE files SET id = id WHERE id = ?", [(name,) for name in names])
        unused = "DELETE FROM files WHERE id = ? AND NOT EXISTS (SELECT 1 FROM file_uses WHERE file = ?)"
        db.executemany(unused, [(name, name) for name in names])
