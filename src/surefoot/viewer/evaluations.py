"""The data of the evaluation pages: the list, one evaluation, and two side by side. All of it is masked."""

from typing import Literal

from aiohttp import web
from pydantic import BaseModel, Field

from surefoot.evals import Report, Trial, store
from surefoot.evals.reports import Pair, summary_of
from surefoot.evals.scorers import shown
from surefoot.journal import open_journal
from surefoot.journal.evaluations import runs_of
from surefoot.types import Json

PAGE = 50
LONGEST_TEXT = 600


class _Query(BaseModel):
    name: str
    baseline: str | None = None
    show: Literal["all", "not-passed", "better", "worse"] = "all"
    page: int = Field(1, ge=1)
    seen: str = ""  # The version that the page already shows.


def add_routes(router: web.UrlDispatcher) -> None:
    router.add_get("/api/evaluations", _list)
    router.add_get("/api/evaluation", _one)


def _heading(heading: store.Heading) -> Json:
    status = "running" if heading.running else "incomplete" if heading.summary["counts"]["unfinished"] else "done"
    return {**heading.summary, "status": status, "started": heading.started}


async def _list(request: web.Request) -> web.Response:
    return web.json_response([_heading(heading) for heading in await store.headings(await open_journal())])


async def _one(request: web.Request) -> web.Response:
    given = _Query.model_validate({name: value for name, value in request.query.items() if value})
    journal = await open_journal()
    headings = [await store.load(journal, name) for name in (given.name, given.baseline) if name]
    version = " ".join(f"{heading.updated}{heading.running}" for heading in headings)
    if version == given.seen:
        return web.Response(status=204)
    reports = [await store.report(heading.name) for heading in headings]
    sides = [_heading(heading) | dict(summary_of(report)) for heading, report in zip(headings, reports, strict=True)]
    everything = [_heading(heading) for heading in await store.headings(journal)]
    # A trial has no run if it was refused at its start, has yet to start, or was pruned.
    with_runs = {run_id for heading in headings for run_id in await runs_of(journal, heading.id)}
    cases = _cases(given, with_runs, *reports)
    return web.json_response({"version": version, "sides": sides, "all": everything} | cases)


def _cases(given: _Query, with_runs: set[str], report: Report, baseline: Report | None = None) -> Json:
    """One page of the cases. Beside a baseline, those that got worse come first, and then those that got better."""
    pairs, verdict = [Pair([], trials) for trials in report.by_case()], None
    if baseline and {trial.key for trial in baseline.results}.isdisjoint(trial.key for trial in report.results):
        verdict = {"kind": "unclear", "text": "These two have no case in common, so they cannot be compared."}
    elif baseline:
        change = report.compare(baseline)
        pairs = sorted(change.pairs, key=lambda pair: (pair.change >= 0, pair.change == 0))
        verdict = {"kind": change.verdict, "text": str(change)}
    groups = {"all": pairs, "not-passed": [pair for pair in pairs if not all(trial.passed for trial in pair.after)]}
    if baseline:
        groups["worse"] = [pair for pair in pairs if pair.before and pair.change < 0]
        groups["better"] = [pair for pair in pairs if pair.before and pair.change > 0]
    chosen = groups.get(given.show, pairs)
    return {
        "verdict": verdict,
        "groups": {name: len(group) for name, group in groups.items()},
        "cases": [_case(pair, with_runs) for pair in chosen[(given.page - 1) * PAGE : given.page * PAGE]],
        "more": len(chosen) > given.page * PAGE,
    }


def _case(pair: Pair, with_runs: set[str]) -> Json:
    case = pair.after[0].case
    return {
        "key": pair.after[0].key,
        "task": _cut(case.task),
        "expected": _cut(case.expected),
        "source": case.run_id,
        "moved": ("better" if pair.change > 0 else "worse") if pair.before and pair.change else None,
        "sides": [[_trial(trial, with_runs) for trial in side] for side in (pair.after, pair.before) if side],
    }


def _trial(trial: Trial, with_runs: set[str]) -> Json:
    return {
        "status": trial.status,
        "run": trial.outcome.run_id if trial.outcome.run_id in with_runs else None,
        "output": _cut(trial.outcome.output),
        "reason": _cut(trial.reason),
        "cost": trial.cost,
        "seconds": trial.seconds,
    }


def _cut(value: object) -> str | None:
    text = None if value is None else shown(value)
    return text if text is None or len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"
