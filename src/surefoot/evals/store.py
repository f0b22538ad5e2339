"""Named evaluations in the journal's database: a row for each, and one for each of its trials.

A trial's row has its figures in `data`, and its masked case and output in `texts`, which goes when its run is deleted.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypedDict

from surefoot.config import check_id
from surefoot.errors import RunBusyError, UsageError
from surefoot.evals.cases import Call, Case, Outcome
from surefoot.evals.reports import Report, Status, Summary, Trial
from surefoot.journal import Journal, open_journal
from surefoot.journal import owner as owners
from surefoot.journal.codec import decode, encode
from surefoot.journal.db.connection import Connection
from surefoot.types import Json

_DELETED = "(deleted with its run)"
Setup = dict[str, str]  # A fingerprint of each thing that has to stay the same for an evaluation to go on.
_COLUMNS = "name, id, started, updated, owner, claimed, setup, summary"


@dataclass(frozen=True, slots=True)
class Progress:
    """How far a trial has got. One that is not final is taken further when its evaluation goes on."""

    charged: int = 0  # In picodollars, against the ceiling.
    is_final: bool = False


class _Figures(TypedDict):
    key: str
    status: Status
    scores: dict[str, float]
    cost: float
    agent_cost: float
    seconds: float
    charged: int
    is_final: bool


@dataclass(slots=True)
class Heading:
    """An evaluation without its trials. `owner` is empty unless a process is working on it, or died doing so."""

    name: str
    id: str
    started: float
    updated: float
    owner: str
    claimed: float
    setup: Setup
    summary: Summary

    @property
    def running(self) -> bool:
        return bool(self.owner) and owners.is_alive(self.owner, self.claimed, self.updated)


def _headings(db: Connection, where: str, values: tuple[str, ...]) -> list[Heading]:
    rows = db.execute(f"SELECT {_COLUMNS} FROM evaluations WHERE {where} ORDER BY started DESC LIMIT 500", values)
    return [Heading(*row[:6], *map(decode, row[6:])) for row in rows]


async def headings(journal: Journal) -> list[Heading]:
    """The newest evaluations."""
    return await journal.db.read(lambda db: _headings(db, "1 = 1", ()))


async def find(journal: Journal, name: str) -> Heading | None:
    check_id(name, "An evaluation's name")
    return next(iter(await journal.db.read(lambda db: _headings(db, "name = ?", (name,)))), None)


async def load(journal: Journal, name: str) -> Heading:
    if heading := await find(journal, name):
        return heading
    known = ", ".join(heading.name for heading in (await headings(journal))[:10])
    hint = f"The latest are: {known}." if known else "One is stored only if it is given a name."
    raise UsageError(f"There is no evaluation named {name!r} in this journal. {hint}")


def _busy(name: str) -> RunBusyError:
    return RunBusyError(f"Another process is working on the evaluation {name!r}. Wait for it, or use another name.")


def _figures(trial: Trial, progress: Progress) -> str:
    figures: _Figures = {
        "key": trial.key,
        "status": trial.status,
        "scores": trial.scores,
        "cost": trial.cost,
        "agent_cost": trial.outcome.cost,
        "seconds": trial.seconds,
        "charged": progress.charged,
        "is_final": progress.is_final,
    }
    return encode(figures).decode()


async def create(journal: Journal, new: Heading, trials: Iterable[Trial], texts: Json) -> None:
    """Store an evaluation with all its trials, so that one never run is still counted."""
    rows = [
        (new.id, position, trial.outcome.run_id, _figures(trial, Progress()), encode(texts).decode())
        for position, trial in enumerate(trials)
    ]
    heading = (new.name, new.id, new.started, new.updated, new.owner, new.claimed)
    data = (encode(new.setup).decode(), encode(new.summary).decode())

    def work(db: Connection) -> None:
        sql = f"INSERT INTO evaluations ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        if db.execute(sql, (*heading, *data)).rowcount:
            db.executemany("INSERT INTO trials VALUES (?, ?, ?, ?, ?)", rows)
        elif not _headings(db, "id = ?", (new.id,)):
            raise _busy(new.name)

    await journal.db.write(work)


async def claim(journal: Journal, seen: Heading, owner: str) -> None:
    """Become the one process that works on an evaluation. Two would each count only their own spending."""
    sql = "UPDATE evaluations SET owner = ?, claimed = ?, updated = ? WHERE id = ? AND owner IN (?, ?)"
    values = (owner, time.time(), time.time(), seen.id, seen.owner, owner)
    if seen.running or not await journal.db.write(lambda db: db.execute(sql, values).rowcount):
        raise _busy(seen.name)


async def touch(journal: Journal, evaluation: str, owner: str, summary: Summary, *, release: bool = False) -> bool:
    """Show that the owner is alive, and store the figures so far. False if it is no longer the owner."""
    sql = "UPDATE evaluations SET owner = ?, updated = ?, summary = ? WHERE id = ? AND owner = ?"
    values = ("" if release else owner, time.time(), encode(summary).decode(), evaluation, owner)
    return bool(await journal.db.write(lambda db: db.execute(sql, values).rowcount, durable=release))


async def save_trial(journal: Journal, trial: Trial, texts: Json, progress: Progress, *, has_run: bool) -> None:
    """Not durable: if a power cut loses the row, the trial's run is still there to be served."""
    # If its run has been erased meanwhile, nothing would find the texts again.
    kept = "CASE WHEN EXISTS (SELECT 1 FROM runs WHERE id = run_id) THEN ? END" if has_run else "?"
    sql = f"UPDATE trials SET data = ?, texts = {kept} WHERE run_id = ?"
    values = (_figures(trial, progress), encode(texts).decode(), trial.outcome.run_id)
    await journal.db.write(lambda db: db.execute(sql, values).rowcount, durable=False)


async def read_trials(journal: Journal, heading: Heading) -> list[tuple[Trial, Progress]]:
    sql = "SELECT position, run_id, data, texts FROM trials WHERE evaluation = ? ORDER BY position"
    repeats = heading.summary["repeats"]

    def work(db: Connection) -> list[tuple[Trial, Progress]]:
        return [_trial(position % repeats, *rest) for position, *rest in db.execute(sql, (heading.id,))]

    return await journal.db.read(work)


def _trial(repeat: int, run_id: str, data: str, stored_texts: str | None) -> tuple[Trial, Progress]:
    figures: _Figures = decode(data)
    texts: Json = decode(stored_texts) if stored_texts else {"case": {"task": _DELETED}}
    calls = [Call(**call) for call in texts.get("calls", ())]
    outcome = Outcome(texts.get("output"), calls, figures["agent_cost"], texts.get("error"), run_id)
    trial = Trial(Case(**texts["case"]), figures["key"], repeat, outcome, figures["status"], figures["scores"])
    trial.reason, trial.cost, trial.seconds = texts.get("reason", ""), figures["cost"], figures["seconds"]
    return trial, Progress(figures["charged"], figures["is_final"])


async def runs_of(journal: Journal, evaluation: str) -> dict[str, list[str]]:
    """The ids of each trial's runs, its judges' included, by the id of its own."""
    sql = "SELECT runs.id, trial FROM runs JOIN trials ON trial = trials.run_id WHERE evaluation = ?"
    found: dict[str, list[str]] = {}
    for run_id, trial in await journal.db.read(lambda db: db.execute(sql, (evaluation,)).fetchall()):
        found.setdefault(trial, []).append(run_id)
    return found


async def report(name: str) -> Report:
    """A stored evaluation, finished or not. Its texts are masked, and its cases have no history or calls."""
    journal = await open_journal()
    heading = await load(journal, name)
    trials = [trial for trial, _ in await read_trials(journal, heading)]
    return Report(name, heading.summary["agent"], heading.summary["repeats"], trials)


async def delete(name: str) -> None:
    """Delete a stored evaluation, with the runs of its trials."""
    journal = await open_journal()
    heading = await load(journal, name)
    if heading.running:
        raise _busy(name)
    await journal.delete_where("trial IN (SELECT run_id FROM trials WHERE evaluation = ?)", (heading.id,))

    def work(db: Connection) -> None:
        db.execute("DELETE FROM trials WHERE evaluation = ?", (heading.id,))
        db.execute("DELETE FROM evaluations WHERE id = ?", (heading.id,))

    await journal.db.write(work)
