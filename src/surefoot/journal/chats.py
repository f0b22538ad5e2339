"""Conversations as their users see them: a list of turns, each of which is a run.

conversations.py has the other side, the messages that a model is given. A run that has been detached from its
conversation, by an edit or by deleting the conversation, is no longer one of its turns.
"""

import time
from dataclasses import dataclass, field

from surefoot.journal import pending
from surefoot.journal.codec import decode, encode
from surefoot.journal.conversations import exchange_holding
from surefoot.journal.db.connection import Connection
from surefoot.journal.pending import PendingItem
from surefoot.journal.privacy.values import Values, of_answers
from surefoot.journal.store import RUN_COLUMNS, Journal, RunRow, StoredRun
from surefoot.types import Json

_IS_A_TURN = """NOT EXISTS (SELECT 1 FROM conversation_runs AS joined
    WHERE joined.run_id = runs.id AND joined.conversation = runs.conversation_id AND attached = 0)"""
_OF_RUNS = ", ".join(f"runs.{column.strip()}" for column in RUN_COLUMNS.split(","))
_FILES = "chat files"  # The names in the vault of what `keep_file_list` and `keep_unsent_text` keep.
_UNSENT = "chat text"


@dataclass(frozen=True, slots=True)
class TurnRow:
    """A turn's run, without its entries."""

    run: RunRow
    message_id: str | None  # What a chat client calls the user's message.
    is_in_outage: bool  # It has been waiting for a provider or a service.
    version: tuple[object, ...]  # It differs whenever the turn has something new to show.


@dataclass(slots=True)
class ConversationRow:
    """One line in a list of conversations. If all its runs have been pruned, it has no `first` and no time."""

    id: str
    updated: float = 0.0
    first: RunRow | None = None
    is_under_way: bool = False
    open_items: list[PendingItem] = field(default_factory=list)


def turns(db: Connection, conversation: str) -> list[TurnRow]:
    """A conversation's turns, oldest first."""
    rows = db.execute(
        f"""SELECT message_id, queue.outage, queue.version,
            (SELECT MAX(events.id) FROM events WHERE events.run_id = runs.id),
            (SELECT SUM(1 + LENGTH(COALESCE(decision, '')) + LENGTH(COALESCE(tally, '')))
                FROM pending WHERE pending.run_id = runs.id),
            {_OF_RUNS}
        FROM runs LEFT JOIN queue ON queue.run_id = runs.id LEFT JOIN chat_messages ON chat_messages.run_id = runs.id
        WHERE runs.conversation_id = ? AND {_IS_A_TURN} ORDER BY runs.started, runs.id""",
        (conversation,),
    )
    found = []
    for message_id, outage, ticket_version, last_event, size_of_items, *columns in rows:
        run = RunRow(*columns)
        version = (run.status, run.epoch, ticket_version, last_event, size_of_items)
        found.append(TurnRow(run, message_id, outage is not None, version))
    return found


def read_for_showing(journal: Journal, db: Connection, run_id: str) -> StoredRun | None:
    """A run's outline, with its task and every reply and result. None if there is no such run.

    A run does not store a message that its history has too, such as a second "Yes". Only those are read of the history.
    """
    stored = journal.read_run(db, run_id, outline=True)
    if stored is None:
        return None
    log = stored.log
    pending.fill_in_defaults(stored.pending.values(), log)
    named = [*log.input.get("add", ())[-1:], *((effect.result or {}).get("message") for effect in log.effects.values())]
    for name in named:
        if name and name not in log.contents:
            log.contents = {each.digest: each for each in exchange_holding(db, run_id, name)} | log.contents
    return stored


def pruned_turns(db: Connection, conversation: str) -> list[str]:
    """The ids of the runs that have been deleted, but whose messages the conversation still has. Oldest first."""
    rows = db.execute(
        "SELECT RTRIM(source) FROM exchanges WHERE conversation = ? AND removed IS NULL AND source LIKE ? "
        "AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = RTRIM(source)) ORDER BY position",
        (conversation, "% "),  # A run's own exchange is named by its id and a space.
    )
    return [run_id for (run_id,) in rows]


def conversations(db: Connection, prefix: str, limit: int, offset: int) -> list[ConversationRow]:
    """The conversations whose ids are these hex digits, a colon and more. The one that changed last comes first."""
    of_runs, bounds = _starts_with("runs.conversation_id", prefix)
    of_exchanges, _ = _starts_with("conversation", prefix)
    rows = db.execute(
        f"""SELECT id, MAX(updated), MAX(is_under_way) FROM (
            SELECT conversation_id AS id, updated,
                CASE WHEN status IN ('queued', 'running') THEN 1 ELSE 0 END AS is_under_way
            FROM runs WHERE {of_runs} AND {_IS_A_TURN}
            UNION ALL SELECT conversation, 0, 0 FROM exchanges WHERE {of_exchanges} AND removed IS NULL
        ) AS both_kinds GROUP BY id ORDER BY MAX(updated) DESC, id LIMIT {limit:d} OFFSET {offset:d}""",
        bounds * 2,
    )
    found = {name: ConversationRow(name, updated, is_under_way=bool(busy)) for name, updated, busy in rows.fetchall()}
    for name, row in found.items():
        sql = f"SELECT {RUN_COLUMNS} FROM runs WHERE conversation_id = ? AND {_IS_A_TURN} ORDER BY started, id LIMIT 1"
        if first := db.execute(sql, (name,)).fetchone():
            row.first = RunRow(*first)
    items = db.execute(
        f"SELECT conversation_id, {pending.COLUMNS} FROM pending JOIN runs ON runs.id = pending.run_id "
        f"WHERE {of_runs} AND {_IS_A_TURN} AND {pending.UNDECIDED}",
        (*bounds, time.time()),
    )
    for name, *columns in items:
        if name in found:
            found[name].open_items.append(pending.item_of(*columns))
    return list(found.values())


def _starts_with(column: str, digits: str) -> tuple[str, tuple[str, ...]]:
    """A condition that an index can serve in any collation, and its values. Some collations skip punctuation."""
    after = digits[:-1] + "123456789abcdefg"[int(digits[-1], 16)]
    condition = f"{column} >= ? AND {column} < ? AND substr({column}, 1, {len(digits) + 1}) = ?"
    return condition, (digits, after, f"{digits}:")


def is_detached(db: Connection, run_id: str) -> bool:
    """Whether a run was a turn of a conversation, and no longer is."""
    return db.execute(f"SELECT 1 FROM runs WHERE id = ? AND NOT {_IS_A_TURN}", (run_id,)).fetchone() is not None


def name_message(db: Connection, run_id: str, message_id: str) -> None:
    """Note what a chat client calls the message that started a run."""
    db.execute("INSERT INTO chat_messages VALUES (?, ?) ON CONFLICT DO NOTHING", (run_id, message_id))


def keep_file_list(db: Connection, vault: Values, run_id: str, files: list[Json]) -> None:
    """Keep the names and types of a message's files. A name may be personal, so they go in the vault."""
    vault.keep(db, of_answers(run_id), [(_FILES, encode(files).decode())])


def keep_unsent_text(db: Connection, vault: Values, run_id: str, text: str) -> None:
    """Keep the message of a run that is cancelled before it has started, and so will never store it itself."""
    vault.keep(db, of_answers(run_id), [(_UNSENT, text)])


def kept_with(db: Connection, vault: Values, run_id: str) -> tuple[list[Json], str | None]:
    """What `keep_file_list` and `keep_unsent_text` were given for a run."""
    kept = vault.read(db, "?", [of_answers(run_id)])
    return decode(kept.get(_FILES, "[]")), kept.get(_UNSENT)
