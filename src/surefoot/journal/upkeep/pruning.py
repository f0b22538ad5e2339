"""Deleting what has been over for long: runs, conversations, counters and signals."""

from functools import partial

from surefoot.journal import conversations, signals
from surefoot.journal.db.connection import Connection
from surefoot.journal.money import counters
from surefoot.journal.store import RUN_COLUMNS, Journal, RunRow

_BATCH = 200  # In one commit, so that other runs are not held up.
_OLD_RUNS = f"""SELECT {RUN_COLUMNS} FROM runs
    WHERE id > ? AND status IN ('done', 'failed', 'cancelled') AND updated <= ? ORDER BY id LIMIT {_BATCH}"""
# A run that is still stored may be waiting to add to the conversation, or be kept for a call in doubt.
_IS_IDLE = """active <= ?
    AND NOT EXISTS (SELECT 1 FROM runs WHERE conversation_id = conversation_versions.id)
    AND NOT EXISTS (SELECT 1 FROM conversation_runs WHERE conversation = conversation_versions.id AND attached = 1)"""


async def prune(journal: Journal, before: float, *, with_conversations: bool) -> int:
    """Delete what ended before a Unix time, and give the number of runs. A run with a call in doubt stays."""
    total = 0
    after: str | None = ""
    while after is not None:
        rows, after = await journal.db.read(partial(_next_runs, journal, before, after))
        if rows:
            total += await journal.delete(rows)
    if with_conversations:
        await _prune_conversations(journal, before)
    await journal.db.write(lambda db: counters.drop_ended(db, before))
    await journal.db.erase(lambda db: signals.drop_old(journal, db))
    if with_conversations:  # Nothing is to be left of their personal data.
        await journal.db.compact()
    return total


def _next_runs(journal: Journal, before: float, after: str, db: Connection) -> tuple[list[RunRow], str | None]:
    """Those of the next old runs that may go, and the id to go on after, if there may be more."""
    rows = [RunRow(*row) for row in db.execute(_OLD_RUNS, (after, before)).fetchall()]
    last = rows[-1].id if rows else None
    return [row for row in rows if not _has_call_in_doubt(journal, db, row)], last


def _has_call_in_doubt(journal: Journal, db: Connection, row: RunRow) -> bool:
    """Without the run, nobody would be asked whether that call happened, and its id could make it again."""
    if row.status == "done":
        return False
    stored = journal.read_run(db, row.id, outline=True)
    return stored is not None and any(item.kind == "unknown_outcome" for item in stored.open_items())


async def _prune_conversations(journal: Journal, before: float) -> None:
    def find(after: str, db: Connection) -> list[str]:
        sql = f"SELECT id FROM conversation_versions WHERE id > ? AND {_IS_IDLE} ORDER BY id LIMIT {_BATCH}"
        return [name for (name,) in db.execute(sql, (after, before)).fetchall()]

    def delete(names: list[str], db: Connection) -> None:
        lock_if_still_idle = f"UPDATE conversation_versions SET version = version WHERE id = ? AND {_IS_IDLE}"
        for name in names:
            if db.execute(lock_if_still_idle, (name, before)).rowcount:
                conversations.delete(db, journal.values, name)
                journal.recent.forget(name)

    after = ""
    while names := await journal.db.read(partial(find, after)):
        await journal.db.erase(partial(delete, names))
        after = names[-1]
