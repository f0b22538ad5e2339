"""One trial: running the agent on a case, and scoring what came of it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from math import inf
from typing import Any, Literal

from surefoot.agent.options import invocation_of
from surefoot.errors import (
    BudgetExceededError,
    JournalError,
    ModelRequestsBlockedError,
    ProviderError,
    UnpricedModelError,
    UsageError,
)
from surefoot.evals import masking
from surefoot.evals.cases import Call, Case, Outcome
from surefoot.evals.executor import PastCall, TrialExecutor, TrialSponsor, TrialStopped
from surefoot.evals.past_runs import calls_of
from surefoot.evals.reports import Status, Trial
from surefoot.evals.scorers import Explained, Scorer, score_of
from surefoot.evals.store import TrialProgress
from surefoot.guardrails import cut
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal
from surefoot.journal.codec import PICO, comparable
from surefoot.journal.log.folding import Spend
from surefoot.journal.reading.view import RunView
from surefoot.kernel import Ceiling, Invocation, run_to_end, runnable_of
from surefoot.kernel import sponsor as current_sponsor
from surefoot.runs.following import output_of
from surefoot.tools.results import ToolResult
from surefoot.types import Json

PASS_MARK = 0.5
LONGEST_REASON = 2000
# Every other trial would meet these too, so they end the evaluation.
_ENDS_ALL = (JournalError, UnpricedModelError, ModelRequestsBlockedError)
# These say nothing of the agent, so a stored evaluation that goes on tries again.
_WORTH_A_RETRY = (BudgetExceededError, ProviderError, UsageError)


@dataclass
class TrialRunner:
    """Runs and scores the trials of one evaluation, under its `ceiling`."""

    journal: Journal
    target: object
    scorers: dict[str, Scorer]
    ceiling: Ceiling
    tools: Literal["recorded", "live"]
    deps: object
    response_model: object

    def __post_init__(self) -> None:
        runnable = runnable_of(self.target)
        self.name = runnable.name
        self._kind = runnable.kind
        self._setup = runnable.setup()
        if self._kind == "skill" and not (self.deps is None and self.response_model is None):
            raise UsageError(f"{self.name} is a skill, so it takes no deps or response_model.")
        self._spent_before: dict[str, Spend] = {}  # By trial, in earlier processes.

    async def count_earlier_work(self, trial: Trial, progress: TrialProgress, run_ids: list[str]) -> None:
        """Count what a trial that is not final has spent. Only its runs know of an attempt that a kill cut off."""
        spend = Spend()
        for run_id in run_ids:
            if stored := await self.journal.find(run_id):
                spend.add(stored.log.spend())
        if spend.charged < progress.charged:  # Its runs have been pruned.
            spend = Spend(progress.charged, round(trial.cost * PICO))
        self.ceiling.spend.add(spend)
        self._spent_before[trial.outcome.run_id] = spend

    async def stored_texts(self, trial: Trial, values: dict[str, str] | None) -> Json:
        """What is stored of a trial's case and outcome. `values` is None if it has no run."""
        texts = await masking.stored_texts(trial, self._setup.guards, Vault(self.journal.key, values))
        is_customers = trial.case.run_id or trial.case.labels
        if values is None and is_customers:
            return masking.without_texts() | {name: texts.get(name, "") for name in ("error", "reason")}
        return texts

    async def run(self, trial: Trial) -> tuple[TrialProgress, dict[str, str] | None]:
        """Fill in the trial. Returns how far it has got, and all the values that its run has masked."""
        case = trial.case
        run_id = trial.outcome.run_id
        began = time.perf_counter()
        spend = self._spent_before.pop(run_id, None) or Spend()
        ceiling = Ceiling(inf, False, spend, self.ceiling)
        known = await masking.values_of(self.journal, case)
        past_calls = [] if self.tools == "live" else [self._past_call(case, call) for call in case.calls]
        executor = TrialExecutor(past_calls, is_live=self.tools == "live", made_up=known.made_up)
        sponsor = TrialSponsor(run_id, ceiling, executor, dict(case.labels), case.run_id, known.values)
        trial.outcome = Outcome(run_id=run_id)
        trial.scores = {}
        error = None
        try:
            with _within(sponsor):
                result = await run_to_end(runnable_of(self.target), self._invocation(case, known.values))
            trial.outcome.output = output_of(result)
        except _ENDS_ALL:
            raise
        except Exception as raised:
            error = raised
        trial.seconds = time.perf_counter() - began
        error = sponsor.executor.stopped or error
        values = await self._complete(trial, sponsor, error)
        status: Status = _status_for(error) if error else "passed"
        trial.reason = trial.outcome.error or ""
        if error is None:
            scoring = TrialSponsor(run_id, ceiling, TrialExecutor(), sponsor.labels, case.run_id, runs=1)
            scoring.privacy_guards = self._setup.guards.scrubbers
            scoring.masked_before = values or {}
            status, error = await self._score(trial, scoring)
        trial.status = status
        trial.cost = spend.dollars
        return TrialProgress(spend.charged, is_final=not isinstance(error, _WORTH_A_RETRY)), values

    def _invocation(self, case: Case, values: dict[str, str]) -> Invocation:
        if self._kind == "skill":  # Its steps work on real values, as tools do, and may change what they are given.
            entry = Vault(self.journal.key, values).unmask(deepcopy(case.task))
            return Invocation(has_task=True, task=entry)
        given = {"message_history": case.history, "files": case.files}
        return invocation_of(case.task, given | {"deps": self.deps, "response_model": self.response_model})

    @staticmethod
    def _past_call(case: Case, call: Call) -> PastCall:
        has_files = case.run_id and isinstance(call.result, list)  # A past tool's other results are text.
        result = ToolResult(call.result, call.result) if has_files else call.result
        return PastCall(call.tool, call.arguments, result, call.failed)

    async def _complete(self, trial: Trial, sponsor: TrialSponsor, error: Exception | None) -> dict[str, str] | None:
        """Add to the outcome what the journal says of the run. Returns the values that the run has masked."""
        outcome = trial.outcome
        stored = await self.journal.find(trial.outcome.run_id)
        vault = Vault(self.journal.key, sponsor.values | (stored.values if stored else {}))
        if stored:
            outcome.cost = stored.log.spend().dollars
            outcome.calls = [Call(**vault.unmask(comparable(call))) for call in calls_of(RunView(stored))]
        if sponsor.executor.stopped:
            outcome.calls.append(Call(sponsor.executor.stopped.tool, comparable(sponsor.executor.stopped.arguments)))
        if error:
            outcome.output = None
            outcome.error = vault.unmask(self._described(error))
        if trial.case.run_id:
            trial.outcome = masking.hidden(outcome, vault.values)
            trial.outcome.run_id = outcome.run_id
        return vault.values if stored else None

    async def _score(self, trial: Trial, sponsor: TrialSponsor) -> tuple[Status, Exception | None]:
        objections = []
        for name, scorer in self.scorers.items():
            try:
                with _within(sponsor):
                    score = await score_of(scorer, trial.case, trial.outcome)
                trial.scores[name] = _as_score(score)
            except _ENDS_ALL:
                raise
            except Exception as error:
                trial.reason = f"The scorer {name} failed. {self._described(error)}"
                return "over_budget" if isinstance(error, BudgetExceededError) else "error", error
            if trial.scores[name] < PASS_MARK:
                why = f": {cut(score.reason, LONGEST_REASON)}" if isinstance(score, Explained) else "."
                objections.append(f"{name} gave {trial.scores[name]:g}{why}")
        trial.reason = " ".join(objections)
        return "failed" if objections else "passed", None

    def _described(self, error: Exception) -> str:
        if isinstance(error, TrialStopped):
            return str(error)
        if isinstance(error, BudgetExceededError):  # Its own advice is to resume the run, which a trial's cannot be.
            whose = "The evaluation's" if error.budget == self.ceiling.dollars else "One run's"
            return f"{whose} cost_budget of ${error.budget:g} leaves no room for the next model call."
        return cut(f"{type(error).__name__}: {error}", LONGEST_REASON)


@contextmanager
def _within(sponsor: TrialSponsor) -> Iterator[None]:
    """Have the sponsor open every run that starts in the block."""
    token = current_sponsor.set(sponsor)
    try:
        yield
    finally:
        current_sponsor.reset(token)


def _status_for(error: Exception) -> Status:
    if isinstance(error, TrialStopped) and not error.has_begun:
        return "diverged"
    return "over_budget" if isinstance(error, BudgetExceededError) else "error"


def _as_score(given: Any) -> float:
    if not hasattr(given, "__float__") or not 0 <= float(given) <= 1:
        raise ValueError(f"A score is a bool or a number from 0 to 1, not {given!r:.80}.")
    return float(given)
