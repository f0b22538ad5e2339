"""Finding out whether a change to an agent or a skill is better, on written cases and on past runs."""

from surefoot.evals.case_files import load, save
from surefoot.evals.cases import AnyOf, Call, Case, Outcome
from surefoot.evals.past_runs import from_runs
from surefoot.evals.reports import Comparison, Report, Trial
from surefoot.evals.running import evaluate
from surefoot.evals.scorers import contains, equals, judge, same_calls
from surefoot.evals.store import delete, report

__all__ = [
    "AnyOf",
    "Call",
    "Case",
    "Comparison",
    "Outcome",
    "Report",
    "Trial",
    "contains",
    "delete",
    "equals",
    "evaluate",
    "from_runs",
    "judge",
    "load",
    "report",
    "same_calls",
    "save",
]
