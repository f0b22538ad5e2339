"""Queries across runs, for the command line."""

from collections.abc import AsyncIterator
from functools import partial

import orjson

from surefoot.journal.log import Effect, fold
from surefoot.journal.schema import Connection
from surefoot.journal.store import Journal
from surefoot.types import Json

BATCH = 500

_BATCH_OF_RUNS = "SELECT id FROM runs WHERE id > ? AND updated >= ? ORDER BY id LIMIT ?"


async def ids_starting(journal: Journal, prefix: str, limit: int) -> list[str]:
    """The shortest first. Not LIKE or a range, which follow the database's idea of case and order."""
    sql = f"SELECT id FROM runs WHERE substr(id, 1, {len(prefix):d}) = ? ORDER BY length(id), id LIMIT {limit:d}"
    return await journal.db.read(lambda db: [run_id for (run_id,) in db.execute(sql, (prefix,))])


async def model_calls(journal: Journal, since: float = 0) -> AsyncIterator[Effect]:
    """Every `ask` that was sent since then, with only its agent, model, time and spend to be relied on."""
    after = ""
    while batch := await journal.db.read(partial(_entries_with_spend, after, since)):
        for entries in batch.values():
            for effect in fold(entries).effects.values():
                if effect.kind == "ask" and effect.attempts and effect.started_at >= since:
                    yield effect
        after = next(reversed(batch))


def _entries_with_spend(after: str, since: float, db: Connection) -> dict[str, list[Json]]:
    runs: dict[str, list[Json]] = {run_id: [] for (run_id,) in db.execute(_BATCH_OF_RUNS, (after, since, BATCH))}
    if runs:
        marks = ", ".join("?" * len(runs))
        sql = f"SELECT run_id, data FROM entries WHERE run_id IN ({marks}) AND data LIKE ? ORDER BY run_id, epoch, seq"
        for run_id, data in db.execute(sql, (*runs, '%"spend":[%')):
            runs[run_id].append(orjson.loads(data))  # Several times quicker than the codec, and exact for spend.
    return runs
