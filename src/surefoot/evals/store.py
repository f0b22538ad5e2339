"""Keeping named evaluations in the journal, and reading them back."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypedDict

from surefoot.config import check_id
from surefoot.errors import RunBusyError, UsageError
from surefoot.evals.cases import Call, Case, Outcome
from surefoot.evals.reports import Report, ReportSummary, Status, Trial
from surefoot.journal import Journal, evaluations, open_journal
from surefoot.journal import owner as owners
from surefoot.journal.codec import decode, encode
from surefoot.journal.evaluations import EvaluationRow, TrialRow
from surefoot.types import Json

_DELETED = "(deleted with its run)"
Fingerprints = dict[str, str]  # A fingerprint of each thing that has to stay the same for an evaluation to go on.


@dataclass(frozen=True, slots=True)
class TrialProgress:
    """How far a trial has got. One that is not final is taken further when its evaluation goes on."""

    charged: int = 0  # In picodollars, against the ceiling.
    is_final: bool = False


class _Figures(TypedDict):
    """What is stored of a trial besides its texts. It outlives the trial's run."""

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
    setup: Fingerprints
    summary: ReportSummary

    @property
    def running(self) -> bool:
        """Whether a living process is working on it."""
        return bool(self.owner) and owners.is_alive(self.owner, self.claimed, self.updated)


def _heading(row: EvaluationRow) -> Heading:
    setup = decode(row.setup)
    summary = decode(row.summary)
    return Heading(row.name, row.id, row.started, row.updated, row.owner, row.claimed, setup, summary)


async def headings(journal: Journal) -> list[Heading]:
    """The newest evaluations."""
    return [_heading(row) for row in await evaluations.latest(journal)]


async def find(journal: Journal, name: str) -> Heading | None:
    """The stored evaluation of that name, if there is one."""
    row = await evaluations.find(journal, check_id(name, "An evaluation's name"))
    return _heading(row) if row else None


async def load(journal: Journal, name: str) -> Heading:
    """The stored evaluation of that name. Raises UsageError if there is none."""
    if heading := await find(journal, name):
        return heading
    known = ", ".join(heading.name for heading in (await headings(journal))[:10])
    hint = f"The latest are: {known}." if known else "One is stored only if it is given a name."
    raise UsageError(f"There is no evaluation named {name!r} in this journal. {hint}")


def _busy(name: str) -> RunBusyError:
    return RunBusyError(f"Another process is working on the evaluation {name!r}. Wait for it, or use another name.")


def _figures(trial: Trial, progress: TrialProgress) -> str:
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
    setup = encode(new.setup).decode()
    summary = encode(new.summary).decode()
    evaluation = EvaluationRow(new.name, new.id, new.started, new.updated, new.owner, new.claimed, setup, summary)
    rows = [
        TrialRow(position, trial.outcome.run_id, _figures(trial, TrialProgress()), encode(texts).decode())
        for position, trial in enumerate(trials)
    ]
    if not await evaluations.create(journal, evaluation, rows):
        raise _busy(new.name)


async def claim(journal: Journal, seen: Heading, owner: str) -> None:
    """Become the one process that works on an evaluation. Raises RunBusyError if another does."""
    if seen.running or not await evaluations.claim(journal, seen.id, seen.owner, owner):
        raise _busy(seen.name)


async def touch(
    journal: Journal, evaluation: str, owner: str, summary: ReportSummary, *, release: bool = False
) -> bool:
    """Show that the owner is alive, and store the figures so far. False if it is no longer the owner."""
    return await evaluations.renew(journal, evaluation, owner, encode(summary).decode(), release=release)


async def save_trial(journal: Journal, trial: Trial, texts: Json, progress: TrialProgress, *, has_run: bool) -> None:
    """Store a trial as it has ended. `texts` are its masked case and outcome."""
    figures = _figures(trial, progress)
    await evaluations.save_trial(journal, trial.outcome.run_id, figures, encode(texts).decode(), has_run=has_run)


async def read_trials(journal: Journal, heading: Heading) -> list[tuple[Trial, TrialProgress]]:
    """All of an evaluation's trials, case by case, each with how far it has got."""
    repeats = heading.summary["repeats"]
    rows = await evaluations.read_trials(journal, heading.id)
    return [_trial(row.position % repeats, row.run_id, row.figures, row.texts) for row in rows]


def _trial(repeat: int, run_id: str, data: str, stored_texts: str | None) -> tuple[Trial, TrialProgress]:
    figures: _Figures = decode(data)
    texts: Json = decode(stored_texts) if stored_texts else {"case": {"task": _DELETED}}
    calls = [Call(**call) for call in texts.get("calls", ())]
    outcome = Outcome(texts.get("output"), calls, figures["agent_cost"], texts.get("error"), run_id)
    trial = Trial(Case(**texts["case"]), figures["key"], repeat, outcome, figures["status"], figures["scores"])
    trial.reason = texts.get("reason", "")
    trial.cost = figures["cost"]
    trial.seconds = figures["seconds"]
    return trial, TrialProgress(figures["charged"], figures["is_final"])


async def report(name: str) -> Report:
    """The report of a stored evaluation, finished or not. Raises UsageError if there is none of that name.

    Its texts are masked, and its cases have no history or calls.
    """
    journal = await open_journal()
    heading = await load(journal, name)
    trials = [trial for trial, _ in await read_trials(journal, heading)]
    return Report(name, heading.summary["agent"], heading.summary["repeats"], trials)


async def delete(name: str) -> None:
    """Delete a stored evaluation, with the runs of its trials.

    Raises UsageError if there is none of that name, and RunBusyError while a process is working on it.
    """
    journal = await open_journal()
    heading = await load(journal, name)
    if heading.running:
        raise _busy(name)
    await evaluations.delete(journal, heading.id)
