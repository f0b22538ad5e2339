"""Conversations. A run names the version that it starts from, and so need not copy it.

Every change makes a new version. An exchange is never edited: it belongs to the versions from `added` up to `removed`,
and its row stays until neither the conversation nor any run needs it.
"""

import os
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from surefoot.journal import files
from surefoot.journal.codec import decode, digest, encode
from surefoot.journal.db.connection import Connection, marks
from surefoot.journal.money.counters import key_hash
from surefoot.journal.privacy.values import Values
from surefoot.types import Json, Origin, Sealed

SUMMARY = "summary"  # The source of the one exchange that summarises the first messages.
# A resume leaves the row as it is: `attached` is how a deleted conversation stays deleted.
# Only a version may come later, since a sub-agent that copies the history can join before the one that names it.
JOIN = """INSERT INTO conversation_runs VALUES (?, ?, ?, 1) ON CONFLICT (run_id, conversation)
    DO UPDATE SET version = excluded.version WHERE conversation_runs.version = 0 AND excluded.version > 0"""
# A fork adds to no conversation, but holds what its original's sub-agents read of theirs. Erasing one has to find it.
JOIN_FORK = """INSERT INTO conversation_runs SELECT ?, conversation, 0, 0 FROM conversation_runs WHERE run_id = ?
    ON CONFLICT DO NOTHING"""

HISTORY_OF_RUN = """SELECT id FROM exchanges JOIN conversation_runs AS run ON run.conversation = exchanges.conversation
    WHERE run_id = ? AND added <= run.version AND (removed IS NULL OR removed > run.version)"""
_IN_VERSION = "FROM exchanges WHERE conversation = ? AND added <= ? AND (removed IS NULL OR removed > ?)"
_RECENT_CONVERSATIONS = 64
_RECENT_CHARACTERS = 4_000_000
_Decoded = dict[str, tuple[str, list[Sealed]]]  # By exchange: its stored text, and its messages.


class _Tail(NamedTuple):
    """The exchanges that a summary does not stand for. The summary holds the values of all the others."""

    position: int  # Of the first.
    added: int  # None of them was added in an earlier version.
    skipped: int  # How many messages come before them.


_WHOLE = _Tail(position=-(2**62), added=0, skipped=0)


@dataclass(slots=True)
class History:
    """One version of a conversation."""

    version: int = 0
    messages: list[Sealed] = field(default_factory=list)  # Masked. They are all there, unless some were `skipped`.
    skipped: int = 0  # How many of the first messages were not read, because the summary stands for them.
    positions: list[int] = field(default_factory=list)  # For each message, that of its exchange.
    sources: list[str] = field(default_factory=list)  # For each message, that of its exchange.
    summary: Sealed | None = None
    values: dict[str, str] = field(default_factory=dict)
    maskings: set[str] = field(default_factory=set)  # Of the guards that its exchanges have passed.

    def added_by(self, run_id: str) -> list[Sealed]:
        """The messages that a run itself has added, without those of its sub-agents."""
        own = source_of(run_id)
        return [message for message, source in zip(self.messages, self.sources, strict=True) if source == own]

    def for_model(self) -> list[Sealed]:
        """What a run starts from: the summary, if there is one, in place of the messages that it covers."""
        if self.summary is None:
            return self.messages
        start = min(covered_by(self.summary) - self.skipped, len(self.messages))
        while 0 < start < len(self.messages) and self.messages[start]["role"] == "tool":
            start -= 1  # A resume has rewritten an exchange, and a result must stay with its call.
        return [as_summary(self.summary, self.skipped + start), *self.messages[start:]]


@dataclass(slots=True)
class Exchange:
    """What one run, or one sub-agent of it, adds to a conversation."""

    conversation: str
    source: str
    messages: Sequence[Sealed]
    values: Mapping[str, str]  # It keeps those that its messages name.
    masking: str
    followed: Collection[str] = ()  # And these, which are masked wherever they stand.
    id: str = field(default_factory=lambda: f"exchange {os.urandom(12).hex()}")


class Recent:
    """The conversations that were read last, so that each turn need not decode and encode all those before it.

    The database is still read every time, and an exchange is taken from here only if its text is the same.
    """

    def __init__(self) -> None:
        self._kept: dict[str, tuple[int, _Decoded]] = {}  # With sizes, latest first. Replaced whole: threads share it.

    def of(self, conversation: str) -> _Decoded:
        return self._kept.get(conversation, (0, {}))[1]

    def keep(self, conversation: str, exchanges: _Decoded) -> None:
        total = sum([len(text) for text, _ in exchanges.values()])
        if total > _RECENT_CHARACTERS:
            self.forget(conversation)
            return
        kept = {conversation: (total, exchanges)}
        for name, (size, decoded) in self._kept.items():
            if name not in kept and len(kept) < _RECENT_CONVERSATIONS and total + size <= _RECENT_CHARACTERS:
                kept[name] = (size, decoded)
                total += size
        self._kept = kept

    def forget(self, conversation: str) -> None:
        self._kept = {name: entry for name, entry in self._kept.items() if name != conversation}


def sealed(message: Json, origin: Origin | None) -> Sealed:
    """A masked message that will not change again, with its digest and size."""
    made = Sealed(message)
    data = encode(made)
    made.digest = digest(data)
    made.size = len(data)
    made.origin = origin
    return made


def as_summary(message: Json, covers: int) -> Sealed:
    return sealed(message | {"provider_data": message.get("provider_data", {}) | {"summary_of": covers}}, "model")


def covered_by(message: Json) -> int:
    """How many of a conversation's first messages this one stands for: none, unless it is the summary."""
    return int(message["role"] == "user" and message.get("provider_data", {}).get("summary_of", 0))


def read(
    db: Connection,
    vault: Values,
    conversation: str,
    version: int | None = None,
    *,
    recent: Recent | None = None,
    is_for_model: bool = False,
) -> History:
    """One version of a conversation, by default the latest.

    With `is_for_model`, the exchanges that its summary stands for are skipped. So a turn costs no more as they pile up.
    """
    if version is None:
        latest = db.execute("SELECT version FROM conversation_versions WHERE id = ?", (conversation,))
        (version,) = latest.fetchone() or (0,)
    history = History(version)
    if not version:
        return history
    wanted = (conversation, version, version)
    tail = _tail_of(db, wanted) if is_for_model else _WHOLE
    history.skipped = tail.skipped
    rows = db.execute(
        f"SELECT id, source, position, masking, messages {_IN_VERSION} AND added >= ? "
        "AND (position >= ? OR source = ?) ORDER BY position, source",
        (*wanted, tail.added, tail.position, SUMMARY),
    )
    known = recent.of(conversation) if recent else {}
    decoded = {}
    for name, source, position, masking, text in rows.fetchall():
        history.maskings.add(masking)
        if name in known and known[name][0] == text:
            decoded[name] = known[name]
            _, messages = known[name]
        else:
            messages = [_from_stored(stored) for stored in decode(text)]
            if files.STORED in text:  # Its size is not that of its text, so it is not kept.
                files.put_back(db, messages)
            else:
                decoded[name] = (text, messages)
        if source == SUMMARY:
            (history.summary,) = messages
        else:
            history.messages += messages
            history.sources += [source] * len(messages)
            history.positions += [position] * len(messages)
    if recent:
        recent.keep(conversation, decoded)
    history.values = vault.read(db, f"SELECT id {_IN_VERSION} AND added >= ?", (*wanted, tail.added))
    return history


def exchange_holding(db: Connection, run_id: str, message_digest: str) -> list[Sealed]:
    """The messages, without their files, of an exchange in a run's history that has this message."""
    found = db.execute(
        """SELECT messages FROM conversation_runs AS run JOIN exchanges ON exchanges.conversation = run.conversation
        WHERE run_id = ? AND added <= run.version AND messages LIKE ? LIMIT 1""",
        (run_id, f'%"id":"{message_digest}"%'),
    ).fetchone()
    return [_from_stored(stored) for stored in decode(found[0])] if found else []


def _tail_of(db: Connection, wanted: tuple[str, int, int]) -> _Tail:
    """That of this version's summary. With no summary, or one from format 2, it is the whole conversation."""
    # There is only one. The order makes the database look among the latest exchanges first.
    newest = f"SELECT messages {_IN_VERSION} AND source = ? ORDER BY added DESC LIMIT 1"
    summary = db.execute(newest, (*wanted, SUMMARY)).fetchone()
    return _Tail(*decode(summary[0])[0].get("tail", _WHOLE)) if summary else _WHOLE


def _from_stored(stored: Json) -> Sealed:
    message = Sealed(stored["body"])
    message.digest = stored["id"]
    message.size = stored["size"]
    message.origin = stored["origin"]
    return message


def has_joined_any(db: Connection, run_id: str) -> bool:
    return db.execute("SELECT 1 FROM conversation_runs WHERE run_id = ?", (run_id,)).fetchone() is not None


def add(db: Connection, vault: Values, run_id: str, exchange: Exchange) -> None:
    """Add a run's exchange to its conversation. A resumed run replaces what it added before, and keeps its place."""
    conversation = exchange.conversation
    version = _next_version(db, conversation)
    attached = "SELECT 1 FROM conversation_runs WHERE run_id = ? AND conversation = ? AND attached = 1"
    current = "conversation = ? AND source = ? AND removed IS NULL"
    allowed = db.execute(attached, (run_id, conversation))
    earlier = db.execute(f"SELECT id, position FROM exchanges WHERE {current}", (conversation, exchange.source))
    replaced, position = earlier.fetchone() or (None, version)
    if not allowed.fetchone() or replaced == exchange.id:  # The second: this commit is being sent again.
        _forget_if_empty(db, conversation)
        return
    tail = _tail_after(db, vault, exchange) if exchange.source == SUMMARY else None
    db.execute(f"UPDATE exchanges SET removed = ? WHERE {current}", (version, conversation, exchange.source))
    insert(db, vault, exchange, position, version, tail)


def _tail_after(db: Connection, vault: Values, summary: Exchange) -> _Tail:
    """What will have to be read beside a new summary: the exchange in which it ends, and all later ones."""
    history = read(db, vault, summary.conversation, is_for_model=True)
    last_covered = min(covered_by(summary.messages[0]) - history.skipped, len(history.messages)) - 1
    if last_covered < 0:  # Another run has summarised more meanwhile.
        return _WHOLE
    position = history.positions[last_covered]
    earliest = "SELECT MIN(added) FROM exchanges WHERE conversation = ? AND position >= ? AND removed IS NULL"
    (added,) = db.execute(earliest, (summary.conversation, position)).fetchone()
    return _Tail(position, added, history.skipped + history.positions.index(position))


def insert(
    db: Connection, vault: Values, exchange: Exchange, position: int, version: int, tail: _Tail | None = None
) -> None:
    """Store an exchange. Only a summary has a `tail`."""
    stored = []
    for message in exchange.messages:
        body, attached = files.take_out(message)
        files.keep(db, exchange.id, attached)
        stored.append({"id": message.digest, "size": message.size, "origin": message.origin, "body": body})
    if tail:
        stored[0]["tail"] = list(tail)
    text = encode(stored).decode()
    row = (exchange.id, exchange.conversation, exchange.source, position, version, exchange.masking, text)
    db.execute("INSERT INTO exchanges VALUES (?, ?, ?, ?, ?, NULL, ?, ?)", row)
    vault.keep(
        db,
        exchange.id,
        [(name, value) for name, value in exchange.values.items() if name[1:-1] in text or name in exchange.followed],
    )


def source_of(run_id: str) -> str:
    """The source of the exchange that a run itself adds. A sub-agent's has its address after the space."""
    return f"{run_id} "


def detach(db: Connection, conversation: str, run_ids: Sequence[str]) -> None:
    """Keep these runs from adding anything more to a conversation, even those that have yet to start."""
    db.executemany(
        "INSERT INTO conversation_runs VALUES (?, ?, 0, 0) "
        "ON CONFLICT (run_id, conversation) DO UPDATE SET attached = 0",
        [(run_id, conversation) for run_id in run_ids],
    )


def drop_runs(
    db: Connection, vault: Values, conversation: str, run_ids: Sequence[str], instead: Sequence[Exchange]
) -> None:
    """Take what these runs have added out of a conversation, and add other exchanges at its end."""
    version = _next_version(db, conversation)
    detach(db, conversation, run_ids)
    sources = [SUMMARY, *map(source_of, run_ids)]  # The summary may tell of them. It is made again if it is needed.
    db.executemany(
        "UPDATE exchanges SET removed = ? WHERE conversation = ? AND source = ? AND removed IS NULL",
        [(version, conversation, source) for source in sources],
    )
    for exchange in instead:
        version = _next_version(db, conversation)
        insert(db, vault, exchange, position=version, version=version)
    _collect(db, vault, conversation)


def delete(db: Connection, vault: Values, conversation: str) -> None:
    """Delete a conversation's history.

    Later runs start afresh, and those that exist add nothing more. Each still has the history that it began with.
    """
    version = _next_version(db, conversation)
    db.execute("UPDATE exchanges SET removed = ? WHERE conversation = ? AND removed IS NULL", (version, conversation))
    db.execute("UPDATE conversation_runs SET attached = 0 WHERE conversation = ?", (conversation,))
    db.execute("DELETE FROM conversation_labels WHERE conversation = ?", (conversation,))
    _collect(db, vault, conversation)


def erase(db: Connection, vault: Values, conversation: str) -> None:
    """Like `delete`, but a run that began with its messages finds only a note in place of each."""
    delete(db, vault, conversation)
    kept = db.execute("SELECT id, messages FROM exchanges WHERE conversation = ?", (conversation,)).fetchall()
    for name, data in kept:
        notes = [stored | {"body": _note_for(stored["body"])} for stored in decode(data)]
        db.execute("UPDATE exchanges SET messages = ? WHERE id = ?", (encode(notes).decode(), name))
    vault.drop_all(db, [name for name, _ in kept])
    files.release(db, [name for name, _ in kept])


def _note_for(message: Json) -> Json:
    note = {"role": "user" if message["role"] == "user" else "assistant", "content": "(erased)"}
    return as_summary(note, covers) if (covers := covered_by(message)) else note


def remember_labels(db: Connection, key: bytes, run_ids: Sequence[str]) -> None:
    """A conversation outlives its runs. Their labels stay with it as keyed hashes, so that an erasure can find it."""
    sql = "SELECT conversation, labels.run_id, name, value FROM conversation_runs JOIN labels USING (run_id)"
    found: dict[tuple[str, str], dict[str, str]] = {}
    wanted = f"attached = 1 AND labels.run_id IN ({marks(run_ids)})"
    for conversation, run_id, name, value in db.execute(f"{sql} WHERE {wanted}", run_ids) if run_ids else ():
        found.setdefault((conversation, run_id), {})[name] = value
    db.executemany(
        "INSERT INTO conversation_labels SELECT id, ? FROM conversation_versions WHERE id = ? ON CONFLICT DO NOTHING",
        {(hashed(key, labels), conversation) for (conversation, _), labels in found.items()},
    )


def once_labelled(db: Connection, key: bytes, labels: Mapping[str, str]) -> list[str]:
    """The conversations of deleted runs, and of sub-agents, that had all of these labels."""
    condition, values = has_hashed(key, labels)
    return [name for (name,) in db.execute(f"SELECT conversation FROM conversation_labels WHERE {condition}", values)]


def hashed(key: bytes, labels: Mapping[str, str]) -> str:
    """Labels as `conversation_labels` and `inner_labels` hold them."""
    return " ".join(sorted(key_hash(key, *label) for label in labels.items()))


def has_hashed(key: bytes, labels: Mapping[str, str]) -> tuple[str, list[str]]:
    """The condition that a row of those tables has all of these labels, and its values."""
    return " AND ".join(["labels LIKE ?"] * len(labels)), [f"%{key_hash(key, *label)}%" for label in labels.items()]


def forget_runs(db: Connection, vault: Values, run_ids: Sequence[str]) -> None:
    """Delete the exchanges that only these runs still needed."""
    joined = [
        db.execute("SELECT conversation FROM conversation_runs WHERE run_id = ?", (id,)).fetchall for id in run_ids
    ]
    if conversations := sorted({name for rows in joined for (name,) in rows()}):
        db.executemany("DELETE FROM conversation_runs WHERE run_id = ?", [(run_id,) for run_id in run_ids])
    for conversation in conversations:
        db.execute("UPDATE conversation_versions SET version = version WHERE id = ?", (conversation,))  # Locks it.
        _collect(db, vault, conversation)


def _next_version(db: Connection, conversation: str) -> int:
    """Begin a new version. This locks the conversation, so that versions are committed in their order."""
    sql = """INSERT INTO conversation_versions (id, version, active) VALUES (?, 1, ?)
        ON CONFLICT (id) DO UPDATE SET version = conversation_versions.version + 1, active = excluded.active"""
    db.execute(sql, (conversation, time.time()))
    return int(db.execute("SELECT version FROM conversation_versions WHERE id = ?", (conversation,)).fetchone()[0])


def _collect(db: Connection, vault: Values, conversation: str) -> None:
    sql = """SELECT id FROM exchanges WHERE conversation = ? AND removed IS NOT NULL AND NOT EXISTS (
        SELECT 1 FROM conversation_runs AS run
        WHERE run.conversation = exchanges.conversation AND run.version >= added AND run.version < removed)"""
    unused = [id for (id,) in db.execute(sql, (conversation,)).fetchall()]
    db.executemany("DELETE FROM exchanges WHERE id = ?", [(id,) for id in unused])
    vault.drop_all(db, unused)
    files.release(db, unused)
    _forget_if_empty(db, conversation)


def _forget_if_empty(db: Connection, conversation: str) -> None:
    """Drop the row of a conversation that has no exchanges. It stays while a run names one of its versions."""
    sql = """DELETE FROM conversation_versions WHERE id = ?
        AND NOT EXISTS (SELECT 1 FROM exchanges WHERE conversation = ?)
        AND NOT EXISTS (SELECT 1 FROM conversation_runs WHERE conversation = ? AND version > 0)"""
    db.execute(sql, (conversation,) * 3)
