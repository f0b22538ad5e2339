"""The results of an evaluation, and how two of them differ."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, TypedDict, get_args

from surefoot.config import check_count
from surefoot.errors import UsageError
from surefoot.evals import statistics
from surefoot.evals.cases import Case, Outcome

Status = Literal["passed", "failed", "error", "diverged", "over_budget", "unfinished"]
STATUSES: tuple[Status, ...] = get_args(Status)
SIGNIFICANCE = 0.05


@dataclass(slots=True)
class Trial:
    """One try of one case.

    Attributes:
        case: The case.
        key: The same for the same case in any evaluation.
        repeat: Which try of the case this is, from 0.
        outcome: What the agent did.
        status: "passed", "failed", "error", "diverged", "over_budget" or "unfinished".
        scores: What each scorer gave, by its name.
        reason: Why it did not pass.
        cost: In dollars, judges included.
        seconds: How long it took, without the judges.
    """

    case: Case
    key: str = field(repr=False)
    repeat: int
    outcome: Outcome
    status: Status = "unfinished"
    scores: dict[str, float] = field(default_factory=dict)
    reason: str = ""
    cost: float = 0.0
    seconds: float = 0.0

    @property
    def passed(self) -> bool:
        """Whether it gave an output, and every scorer gave that 0.5 or more."""
        return self.status == "passed"


class ReportSummary(TypedDict):
    """A report's figures, as JSON data."""

    name: str | None
    agent: str
    cases: int
    repeats: int
    pass_rate: float
    interval: tuple[float, float]
    pass_k: float  # With k the number of repeats.
    counts: dict[Status, int]
    cost: float
    cost_per_trial: float  # The agent's own, without the judges.
    seconds_per_trial: float


@dataclass(slots=True, repr=False)
class Report:
    """The results of an evaluation.

    `results` has every trial, case by case. One that erred, diverged or was cut off counts as not passed.
    """

    name: str | None
    agent: str
    repeats: int
    results: list[Trial]

    @property
    def pass_rate(self) -> float:
        """The share of all trials that passed, from 0 to 1."""
        return pass_rate(self.results)

    @property
    def interval(self) -> tuple[float, float]:
        """A 95% interval for the pass rate on cases like these."""
        return statistics.interval(self._passes(), self.repeats)

    def pass_k(self, k: int) -> float:
        """The chance that `k` trials of a case all pass. Raises UsageError if `k` is more than `repeats`."""
        if check_count(k, "k") > self.repeats:
            raise UsageError(f"pass_k({k}) needs {k} trials of each case, and there are {self.repeats}. Raise repeats.")
        return statistics.pass_k(self._passes(), self.repeats, k)

    @property
    def cost(self) -> float:
        """Dollars, judges included."""
        return sum(trial.cost for trial in self.results)

    @property
    def counts(self) -> dict[Status, int]:
        """How many trials ended in each way."""
        found = Counter(trial.status for trial in self.results)
        return {status: found[status] for status in STATUSES}

    def by_case(self) -> list[list[Trial]]:
        """The trials, in a list for each case."""
        return [self.results[start : start + self.repeats] for start in range(0, len(self.results), self.repeats)]

    def compare(self, baseline: "Report") -> "Comparison":
        """How this differs from `baseline`, on the cases that both have. Raises UsageError if they share none."""
        if not isinstance(baseline, Report):
            raise UsageError(f"compare takes a report, such as `await evals.report(name)`, not {baseline!r:.80}.")
        earlier = {trials[0].key: trials for trials in baseline.by_case()}
        pairs = [Pair(earlier[trials[0].key], trials) for trials in self.by_case() if trials[0].key in earlier]
        if not pairs:
            raise UsageError("The two evaluations have no case in common. Run both on the same cases.")
        return Comparison(pairs, unpaired=len(earlier) + len(self.results) // self.repeats - 2 * len(pairs))

    def _passes(self) -> list[int]:
        return [sum(trial.passed for trial in trials) for trials in self.by_case()]

    def __repr__(self) -> str:
        low, high = self.interval
        counts = ", ".join(f"{count} {status}" for status, count in self.counts.items() if count)
        return f"<Report of {self.agent}: {self.pass_rate:.0%} ({low:.0%} to {high:.0%}), {counts}, ${self.cost:.4f}>"


def summary_of(report: Report) -> ReportSummary:
    """A report's figures."""
    # A trial that the ceiling stopped would make the agent look quick and cheap.
    ran = [trial for trial in report.results if trial.status not in ("over_budget", "unfinished")] or report.results
    return {
        "name": report.name,
        "agent": report.agent,
        "cases": len(report.results) // report.repeats,
        "repeats": report.repeats,
        "pass_rate": report.pass_rate,
        "interval": report.interval,
        "pass_k": report.pass_k(report.repeats),
        "counts": report.counts,
        "cost": report.cost,
        "cost_per_trial": sum(trial.outcome.cost for trial in ran) / len(ran),
        "seconds_per_trial": sum(trial.seconds for trial in ran) / len(ran),
    }


def pass_rate(trials: list[Trial]) -> float:
    """The share of these trials that passed."""
    return sum(trial.passed for trial in trials) / len(trials)


@dataclass(slots=True)
class Pair:
    """The trials of one case in two evaluations."""

    before: list[Trial]
    after: list[Trial]

    @property
    def change(self) -> float:
        """How much the case's pass rate has risen."""
        return pass_rate(self.after) - pass_rate(self.before)


class Comparison:
    """How one evaluation differs from another, case by case.

    `better` and `worse` are the cases that changed, and `change` is the difference in pass rate. `verdict` says whether
    that could be chance. `unpaired` counts the cases that only one side has.
    """

    def __init__(self, pairs: list[Pair], unpaired: int) -> None:
        self.pairs = pairs
        self.unpaired = unpaired
        self.better = [pair.after[0].case for pair in pairs if pair.change > 0]
        self.worse = [pair.after[0].case for pair in pairs if pair.change < 0]
        self.change = sum(pair.change for pair in pairs) / len(pairs)
        # The test is exact only if both sides have as many trials, so the side with more uses its first ones.
        gains = [sum(new.passed - old.passed for old, new in zip(p.before, p.after, strict=False)) for p in pairs]
        self.p_value = statistics.paired_p_value(gains)
        self.verdict: Literal["better", "worse", "unclear"] = "unclear"
        if self.p_value < SIGNIFICANCE:
            self.verdict = "better" if sum(gains) > 0 else "worse"

    def __str__(self) -> str:
        """The verdict in plain words."""
        moved = f"{len(self.better)} of {len(self.pairs)} cases got better and {len(self.worse)} got worse"
        chance = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.3f}"
        if not self.better and not self.worse:
            text = f"No change: each of the {len(self.pairs)} cases passed as often as before."
        elif self.verdict == "unclear":
            text = f"No clear difference: {moved}, which could be chance ({chance})."
        else:
            text = f"{self.verdict.capitalize()}: {moved}, which is unlikely to be chance ({chance})."
        trials = (trial for pair in self.pairs for trial in (*pair.before, *pair.after))
        if cut := sum(trial.status in ("over_budget", "unfinished") for trial in trials):
            text += f" Trials that were cut off, and count as not passed: {cut}."
        return text + (f" Cases left out, since only one side has them: {self.unpaired}." if self.unpaired else "")

    def __repr__(self) -> str:
        return f"<Comparison: {self}>"
