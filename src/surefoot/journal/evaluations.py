"""The tables of named evaluations: a row for each, and one for each of its trials.

The journal does not look inside the JSON that they hold. `surefoot.evals` writes and reads it.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

from surefoot.journal.db.connection import Connection
from surefoot.journal.store import Journal

_COLUMNS = "name, id, started, updated, owner, claimed, setup, summary"


class EvaluationRow(NamedTuple):
    """One evaluation, without its trials."""

    name: str
    id: str
    started: float
    updated: float
    owner: str  # Empty unless a process is working on it, or died doing so.
    claimed: float
    setup: str
    summary: str


class TrialRow(NamedTuple):
    """One trial of an evaluation."""

    position: int
    run_id: str
    figures: str
    texts: str | None  # Its masked case and output. They go when its run is deleted.


async def latest(journal: Journal) -> list[EvaluationRow]:
    """The newest 500 evaluations, newest first."""
    sql = f"SELECT {_COLUMNS} FROM evaluations ORDER BY started DESC LIMIT 500"
    return await journal.db.read(lambda db: [EvaluationRow(*row) for row in db.execute(sql)])


async def find(journal: Journal, name: str) -> EvaluationRow | None:
    sql = f"SELECT {_COLUMNS} FROM evaluations WHERE name = ?"
    rows = await journal.db.read(lambda db: db.execute(sql, (name,)).fetchall())
    return EvaluationRow(*rows[0]) if rows else None


async def create(journal: Journal, evaluation: EvaluationRow, trials: Sequence[TrialRow]) -> bool:
    """Store an evaluation with its trials. False if another has its name."""

    def work(db: Connection) -> bool:
        sql = f"INSERT INTO evaluations ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        if db.execute(sql, evaluation).rowcount:
            db.executemany("INSERT INTO trials VALUES (?, ?, ?, ?, ?)", [(evaluation.id, *trial) for trial in trials])
        return bool(db.execute("SELECT 1 FROM evaluations WHERE id = ?", (evaluation.id,)).fetchall())

    return await journal.db.write(work)


async def claim(journal: Journal, evaluation_id: str, seen_owner: str, owner: str) -> bool:
    """Become an evaluation's owner. False if someone else has since `seen_owner` was read."""
    sql = "UPDATE evaluations SET owner = ?, claimed = ?, updated = ? WHERE id = ? AND owner IN (?, ?)"
    now = time.time()
    values = (owner, now, now, evaluation_id, seen_owner, owner)
    return bool(await journal.db.write(lambda db: db.execute(sql, values).rowcount))


async def renew(journal: Journal, evaluation_id: str, owner: str, summary: str, *, release: bool) -> bool:
    """Store the summary so far, and keep or `release` the evaluation. False if it has another owner by now."""
    sql = "UPDATE evaluations SET owner = ?, updated = ?, summary = ? WHERE id = ? AND owner = ?"
    values = ("" if release else owner, time.time(), summary, evaluation_id, owner)
    return bool(await journal.db.write(lambda db: db.execute(sql, values).rowcount, durable=release))


async def save_trial(journal: Journal, run_id: str, figures: str, texts: str, *, has_run: bool) -> None:
    """Store how a trial went. If a power cut loses that, the trial's run is still there to be served."""
    # If its run has been erased meanwhile, no erasure would find the texts again.
    kept = "CASE WHEN EXISTS (SELECT 1 FROM runs WHERE id = run_id) THEN ? END" if has_run else "?"
    sql = f"UPDATE trials SET data = ?, texts = {kept} WHERE run_id = ?"
    await journal.db.write(lambda db: db.execute(sql, (figures, texts, run_id)).rowcount, durable=False)


async def read_trials(journal: Journal, evaluation_id: str) -> list[TrialRow]:
    sql = "SELECT position, run_id, data, texts FROM trials WHERE evaluation = ? ORDER BY position"
    return await journal.db.read(lambda db: [TrialRow(*row) for row in db.execute(sql, (evaluation_id,))])


async def runs_of(journal: Journal, evaluation_id: str) -> dict[str, list[str]]:
    """The ids of each trial's runs, its judges' included, by the id of its own."""
    sql = "SELECT runs.id, trial FROM runs JOIN trials ON trial = trials.run_id WHERE evaluation = ?"
    found: dict[str, list[str]] = {}
    for run_id, trial in await journal.db.read(lambda db: db.execute(sql, (evaluation_id,)).fetchall()):
        found.setdefault(trial, []).append(run_id)
    return found


async def delete_runs_of_trial(journal: Journal, run_id: str) -> None:
    await journal.delete_where("trial = ?", [run_id])


async def delete(journal: Journal, evaluation_id: str) -> None:
    """Delete an evaluation, with its trials and their runs."""

    def work(db: Connection) -> None:
        db.execute("DELETE FROM trials WHERE evaluation = ?", (evaluation_id,))
        db.execute("DELETE FROM evaluations WHERE id = ?", (evaluation_id,))

    await journal.delete_where("trial IN (SELECT run_id FROM trials WHERE evaluation = ?)", (evaluation_id,))
    await journal.db.write(work)
