"""Running an evaluation: its trials a few at a time, under one ceiling, stored as they end if it has a name."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from typing import Literal

from surefoot.config import check_budget, check_count, check_labels
from surefoot.errors import RunBusyError, UsageError
from surefoot.evals import masking, store
from surefoot.evals.cases import Call, Case, Outcome, is_chat, split_chat
from surefoot.evals.reports import Report, Trial, summary_of
from surefoot.evals.scorers import Scorer, chosen_scorers
from surefoot.evals.trials import TrialRunner
from surefoot.evals.versions import version_of
from surefoot.journal import Journal, evaluations, open_journal
from surefoot.journal import owner as owners
from surefoot.journal.codec import comparable, encode
from surefoot.journal.log.folding import Spend
from surefoot.kernel import Ceiling, current, runnable_of

DEFAULT_BUDGET = 5.0
MOST_TRIALS = 1_000_000
PAST_RUN_GONE = "The case's past run was deleted or erased while the evaluation was under way."
HEARTBEAT = 3.0  # Seconds between the signs of life of a stored evaluation.


async def evaluate(
    agent: object,
    cases: Iterable[Case],
    scorers: Sequence[Scorer] | None = None,
    *,
    repeats: int = 1,
    concurrency: int = 8,
    cost_budget: float | None = None,
    name: str | None = None,
    deps: object = None,
    tools: Literal["recorded", "live"] = "recorded",
    response_model: object = None,
    on_trial: Callable[[Trial], object] | None = None,
) -> Report:
    """Try an agent or a skill on each case, and score what it does. No side effect happens unless `tools="live"`.

    Args:
        agent: The agent or skill.
        cases: Such as `load` and `from_runs` give.
        scorers: Functions of a case and an outcome. The default is `same_calls` for past runs, and else `contains`.
        repeats: How many trials each case gets.
        concurrency: How many trials run at once.
        cost_budget: One ceiling in dollars for all trials and judges. The default is 5.
        name: Store the evaluation under this name. The same call then goes on with it, as after a kill.
        deps: Given to each run of an agent.
        tools: "recorded" serves each case's calls, and runs only readonly tools. "live" runs every tool for real.
        response_model: Given to each run of an agent.
        on_trial: Called with each trial that has ended.

    Returns:
        A report with every trial. An error in a trial is its status, and is not raised.

    Raises:
        UsageError: For a bad argument, or if `name` is stored for another version of the agent or the cases.
        RunBusyError: If another process is working on that name.
    """
    check_count(concurrency, "concurrency")
    listed, runner = await prepare(agent, cases, scorers, repeats, cost_budget, deps, tools, response_model)
    journal = runner.journal
    stored = None if name is None else await store.find(journal, name)
    evaluation = _Evaluation(journal, runner, stored.id if stored else os.urandom(6).hex(), on_trial)
    report = Report(name, runner.name, repeats, evaluation.plan(listed, repeats))
    async with nullcontext() if name is None else evaluation.kept_as(name, report, stored):
        await evaluation.run(report, concurrency)
    return report


async def prepare(
    agent: object,
    cases: Iterable[Case],
    scorers: Sequence[Scorer] | None,
    repeats: int,
    cost_budget: float | None,
    deps: object,
    tools: Literal["recorded", "live"] = "recorded",
    response_model: object = None,
) -> tuple[list[Case], TrialRunner]:
    """Check the arguments of `evaluate`, and give the cases and their runner. It stores and spends nothing."""
    if tools not in ("recorded", "live"):
        raise UsageError(f"tools must be 'recorded' or 'live', not {tools!r}.")
    if current.get():
        raise UsageError(
            "An evaluation cannot start inside a run, whose budget and journal its trials would not share."
        )
    listed = as_tried_by(agent, _checked(cases, check_count(repeats, "repeats")))
    dollars = DEFAULT_BUDGET if cost_budget is None else check_budget(cost_budget)
    ceiling = Ceiling(dollars, cost_budget is not None, Spend())
    journal = await open_journal()
    return listed, TrialRunner(journal, agent, chosen_scorers(scorers, listed), ceiling, tools, deps, response_model)


def _checked(cases: Iterable[Case], repeats: int) -> list[Case]:
    if isinstance(cases, str | os.PathLike) or not isinstance(cases, Iterable):
        raise UsageError(f"cases must be a list of evals.Case, such as evals.load(path) gives, not {cases!r:.80}.")
    listed = list(cases)
    if wrong := [case for case in listed if not isinstance(case, Case)]:
        raise UsageError(f"Each case must be an evals.Case(task, expected), not {wrong[0]!r:.80}.")
    for case in listed:
        check_labels(case.labels)
        if not all(isinstance(call, Call) for call in case.calls):
            raise UsageError(f"A case's calls must be evals.Call(tool, arguments, result), not {case.calls!r:.80}.")
    if not listed:
        raise UsageError("There are no cases to evaluate.")
    if len(listed) * repeats > MOST_TRIALS:
        raise UsageError(f"An evaluation may have {MOST_TRIALS:,} trials. Use fewer cases or repeats.")
    return listed


def as_tried_by(target: object, cases: list[Case]) -> list[Case]:
    """The cases as this target takes them. For an agent, a list of messages is split into a task and a history."""
    if runnable_of(target).kind != "agent":
        return cases
    try:
        return [split_chat(case) if is_chat(case.task) else case for case in cases]
    except ValueError as error:
        raise UsageError(f"A case's task is a list of messages that cannot be used. {error}") from None


def case_keys(journal: Journal, cases: Iterable[Case]) -> Iterator[str]:
    """A key for each case, which is the same in any evaluation. Equal cases are numbered."""
    seen = Counter[str]()
    for case in cases:
        key = _fingerprint(journal, [case.task, case.expected, case.history, case.run_id])
        seen[key] += 1
        yield f"{key}-{seen[key]}"


def _fingerprint(journal: Journal, value: object) -> str:
    return journal.fingerprint(encode(comparable(value), sort_keys=True))


class _Evaluation:
    """One process's work on an evaluation: it runs the trials, and stores each if the evaluation has a name."""

    def __init__(
        self, journal: Journal, runner: TrialRunner, id: str, on_trial: Callable[[Trial], object] | None
    ) -> None:
        self.journal = journal
        self.runner = runner
        self.id = id
        self.on_trial = on_trial or (lambda trial: None)
        self.owner: str | None = None  # Set while it is stored, and ours.
        self.final: set[int] = set()  # The positions of the trials that an earlier process finished.
        self.past_runs: set[str] = set()  # Those of the cases that were in the journal at the start.

    def plan(self, cases: list[Case], repeats: int) -> list[Trial]:
        return [
            Trial(case, key, repeat, Outcome(run_id=f"eval-{self.id}-{number}-{repeat + 1}"))
            for number, (case, key) in enumerate(zip(cases, case_keys(self.journal, cases), strict=True), 1)
            for repeat in range(repeats)
        ]

    async def run(self, report: Report, concurrency: int) -> None:
        named = {trial.case.run_id for trial in report.results if trial.case.run_id}
        self.past_runs.update(row.id for row in await self.journal.rows_of(named))
        for position in sorted(self.final):
            self.on_trial(report.results[position])
        # Every case has its first trial before any has its second, so a spent ceiling costs repeats and not cases.
        order = (p for first in range(report.repeats) for p in range(first, len(report.results), report.repeats))
        waiting = (report.results[position] for position in order if position not in self.final)
        workers = [asyncio.create_task(self._work(waiting)) for _ in range(min(concurrency, len(report.results)))]
        all_done = asyncio.gather(*workers)
        try:
            while not (await asyncio.wait([all_done], timeout=HEARTBEAT))[0]:
                if self.owner and not await store.touch(self.journal, self.id, self.owner, summary_of(report)):
                    raise RunBusyError(f"Another process has taken over or deleted the evaluation {report.name!r}.")
            await all_done
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(all_done, *workers, return_exceptions=True)

    async def _work(self, waiting: Iterator[Trial]) -> None:
        for trial in waiting:
            progress, values = await self._try(trial)
            if self.owner:
                texts = await self.runner.stored_texts(trial, values)
                await store.save_trial(self.journal, trial, texts, progress, has_run=values is not None)
            self.on_trial(trial)
            await asyncio.sleep(0)  # A trial may never wait, and the heartbeat and the rest of the program must run.

    async def _try(self, trial: Trial) -> tuple[store.TrialProgress, dict[str, str] | None]:
        """Run a trial, unless its past run has been erased: it would store that customer's data again."""
        if await self._has_lost_its_run(trial.case):
            trial.status = "error"
            trial.reason = PAST_RUN_GONE
            return store.TrialProgress(is_final=True), None
        ended = await self.runner.run(trial)
        if await self._has_lost_its_run(trial.case):
            await evaluations.delete_runs_of_trial(self.journal, trial.outcome.run_id)
        return ended

    async def _has_lost_its_run(self, case: Case) -> bool:
        return case.run_id in self.past_runs and not await self.journal.rows_of([case.run_id or ""])

    @asynccontextmanager
    async def kept_as(self, name: str, report: Report, stored: store.Heading | None) -> AsyncIterator[None]:
        """Store the evaluation, or take up the stored one, and own it for the length of the block."""
        setup = self._setup(report)
        owner = owners.new_owner()
        now = time.time()
        if stored and (changed := [part for part in setup if setup[part] != stored.setup.get(part)]):
            raise UsageError(
                f"The evaluation {name!r} exists, and differs in its {' and '.join(changed)}. Use a new name, or "
                f"delete it first: `await evals.delete({name!r})`, or --replace on the command line."
            )
        owners.active.add(owner)
        try:
            if stored:
                await store.claim(self.journal, stored, owner)
            else:
                heading = store.Heading(name, self.id, now, now, owner, now, setup, summary_of(report))
                await store.create(self.journal, heading, report.results, masking.without_texts())
            self.owner = owner
            if stored:
                await self._take_up(report, stored)
            try:
                yield
            finally:
                await store.touch(self.journal, self.id, owner, summary_of(report), release=True)
        finally:
            owners.active.discard(owner)

    def _setup(self, report: Report) -> store.Fingerprints:
        cases = [_fingerprint(self.journal, trials[0].case) for trials in report.by_case()]
        parts = version_of(self.runner.target, self.runner.scorers) | {"cases": cases, "repeats": report.repeats}
        parts["tools"] = [self.runner.tools, parts["tools"]]
        return {name: _fingerprint(self.journal, part) for name, part in parts.items()}

    async def _take_up(self, report: Report, stored: store.Heading) -> None:
        """Take over the trials that have ended, and count all that was spent against the ceiling."""
        runs = await evaluations.runs_of(self.journal, self.id)
        for position, (trial, progress) in enumerate(await store.read_trials(self.journal, stored)):
            trial.case = report.results[position].case
            report.results[position] = trial
            if progress.is_final:
                self.final.add(position)
                self.runner.ceiling.spend.charged += progress.charged
            else:
                await self.runner.count_earlier_work(trial, progress, runs.get(trial.outcome.run_id, []))
