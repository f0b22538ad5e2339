"""The data of the evaluation pages: the list, one evaluation, and two side by side. All of it is masked.

An evaluation's cases may come from any tenant's runs, so only a caller with no labels sees evaluations.
"""

from typing import Literal, TypedDict

from pydantic import BaseModel, Field

from surefoot.callers import Caller
from surefoot.errors import UsageError
from surefoot.evals import Report, Trial, store
from surefoot.evals.reports import Pair, ReportSummary, Status, summary_of
from surefoot.evals.scorers import shown
from surefoot.journal import open_journal
from surefoot.journal.evaluations import runs_of
from surefoot.viewer.access import ViewerRefusal

PAGE = 50
LONGEST_TEXT = 600


class EvaluationQuery(BaseModel):
    """Which evaluation to show, beside which other, and which of its cases."""

    name: str
    baseline: str | None = None
    show: Literal["all", "not-passed", "better", "worse"] = "all"
    page: int = Field(1, ge=1)
    seen: str = ""  # The version that the page already shows.


class ShownEvaluation(ReportSummary):
    """An evaluation's figures, and how far it has got."""

    status: Literal["running", "incomplete", "done"]
    started: float


class ShownTrial(TypedDict):
    """One trial, with its texts cut short."""

    status: Status
    run: str | None  # Only while the run is in the journal.
    output: str | None
    reason: str | None
    cost: float
    seconds: float


class ShownCase(TypedDict):
    """One case, with its trials."""

    key: str
    task: str | None
    expected: str | None
    source: str | None  # The past run that it was made from.
    moved: str | None  # "better" or "worse" than in the baseline.
    sides: list[list[ShownTrial]]  # This evaluation's trials, and then the baseline's.


class ShownVerdict(TypedDict):
    """How an evaluation compares with its baseline."""

    kind: Literal["better", "worse", "unclear"]
    text: str


class CasesPage(TypedDict):
    """One page of an evaluation's cases."""

    verdict: ShownVerdict | None
    groups: dict[str, int]  # How many cases each choice of `show` has.
    cases: list[ShownCase]
    more: bool


class EvaluationPage(CasesPage):
    """All that an evaluation's page shows."""

    version: str
    sides: list[ShownEvaluation]  # The evaluation, and then its baseline.
    all: list[ShownEvaluation]


async def evaluation_list(caller: Caller) -> list[ShownEvaluation]:
    """The figures of the newest evaluations."""
    if caller.labels:
        return []
    return [_shown(heading, heading.summary) for heading in await store.headings(await open_journal())]


async def evaluation_page(caller: Caller, given: EvaluationQuery) -> EvaluationPage | None:
    """One page of an evaluation's cases, alone or beside a baseline. None if nothing has changed since `seen`."""
    if caller.labels:
        raise ViewerRefusal(403, "Evaluations are shown only to callers who see every run.")
    journal = await open_journal()
    try:
        headings = [await store.load(journal, name) for name in (given.name, given.baseline) if name]
    except UsageError as error:
        raise ViewerRefusal(404, str(error)) from None
    # A trial has no run if it was refused at its start or has yet to start. One that loses its run loses its texts.
    with_runs = {run_id for heading in headings for run_id in await runs_of(journal, heading.id)}
    version = str([len(with_runs), *((heading.updated, heading.running) for heading in headings)])
    if version == given.seen:
        return None
    reports = [await store.report(heading.name) for heading in headings]
    return {
        **_cases(given, with_runs, *reports),
        "version": version,
        "sides": [_shown(heading, summary_of(report)) for heading, report in zip(headings, reports, strict=True)],
        "all": await evaluation_list(caller),
    }


def _shown(heading: store.Heading, summary: ReportSummary) -> ShownEvaluation:
    evaluation: ShownEvaluation = {**summary, "status": "done", "started": heading.started}
    if heading.running:
        evaluation["status"] = "running"
    elif heading.summary["counts"]["unfinished"]:
        evaluation["status"] = "incomplete"
    return evaluation


def _cases(given: EvaluationQuery, with_runs: set[str], report: Report, baseline: Report | None = None) -> CasesPage:
    """One page of the cases. Beside a baseline, those that got worse come first, and then those that got better."""
    pairs = [Pair([], trials) for trials in report.by_case()]
    verdict: ShownVerdict | None = None
    if baseline and {trial.key for trial in baseline.results}.isdisjoint(trial.key for trial in report.results):
        verdict = {"kind": "unclear", "text": "These two have no case in common, so they cannot be compared."}
    elif baseline:
        change = report.compare(baseline)
        pairs = sorted(change.pairs, key=lambda pair: (pair.change >= 0, pair.change == 0))
        verdict = {"kind": change.verdict, "text": str(change)}
    groups = {"all": pairs, "not-passed": [pair for pair in pairs if not all(trial.passed for trial in pair.after)]}
    if baseline:
        groups |= {way: [pair for pair in pairs if _movement(pair) == way] for way in ("worse", "better")}
    chosen = groups.get(given.show, pairs)
    end = given.page * PAGE
    return {
        "verdict": verdict,
        "groups": {name: len(group) for name, group in groups.items()},
        "cases": [_case(pair, with_runs) for pair in chosen[end - PAGE : end]],
        "more": len(chosen) > end,
    }


def _movement(pair: Pair) -> str | None:
    if not pair.before or pair.change == 0:
        return None
    return "better" if pair.change > 0 else "worse"


def _case(pair: Pair, with_runs: set[str]) -> ShownCase:
    case = pair.after[0].case
    return {
        "key": pair.after[0].key,
        "task": _cut(case.task),
        "expected": _cut(case.expected),
        "source": case.run_id,
        "moved": _movement(pair),
        "sides": [[_trial(trial, with_runs) for trial in side] for side in (pair.after, pair.before) if side],
    }


def _trial(trial: Trial, with_runs: set[str]) -> ShownTrial:
    return {
        "status": trial.status,
        "run": trial.outcome.run_id if trial.outcome.run_id in with_runs else None,
        "output": _cut(trial.outcome.output),
        "reason": _cut(trial.reason),
        "cost": trial.cost,
        "seconds": trial.seconds,
    }


def _cut(value: object) -> str | None:
    if value is None:
        return None
    text = shown(value)
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"
