"""Making sure, before any request, that a run has the labels that its Budgets and Limits count by."""

from collections.abc import Sequence

from surefoot.config import setting
from surefoot.errors import UsageError
from surefoot.journal import Journal
from surefoot.kernel.invocation import Startable, reachable_from
from surefoot.kernel.scope import Scope
from surefoot.kernel.setup import Setup
from surefoot.limits import Budget, budget, limit
from surefoot.limits.rule import Labels, Rule
from surefoot.tools import Tool, limited


async def check_labels(scope: Scope) -> None:
    """Raise UsageError if a label is missing, also for a fallback or a sub-agent that is known beforehand."""
    if scope.run.is_real:
        rules = _checked_rules(scope.setup, scope.budgets, scope.shared.labels)
        for rule in rules:
            await rule.most(scope.shared.labels)  # A function of the labels may need more of them.
        if rules and any(rule.kind == "limit" for rule in rules):
            await check_limits(scope.setup, scope.run.recorder.journal, writes=True)


async def check_limits(first: Setup, journal: Journal, *, writes: bool) -> None:
    """Raise UsageError if a Limit has been changed so that it would silently start from nothing.

    With `writes`, the journal learns of those that are new.
    """
    for setup in reachable_from(first):
        for tool in _limited_tools(setup):
            await limit.Counting.of(limited(tool), setup.name, journal, writes=writes)


def check_labels_beforehand(runnable: Startable, labels: Labels) -> None:
    """`check_labels` for a run that is not under way. It calls none of the user's functions."""
    try:
        setup = runnable.setup()
    except UsageError:  # Its model may be set only where it runs.
        return
    _checked_rules(setup, setting("budgets", ()), labels)


def _checked_rules(first: Setup, around: Sequence[Budget], labels: Labels) -> list[Rule]:
    setups = list(reachable_from(first))
    budgets = list(around)
    for setup in setups:
        budgets += setup.budgets
    rules = [budget.check_labels(each, labels) for each in dict.fromkeys(budgets)]
    for setup in setups:
        for tool in _limited_tools(setup):
            rules += [limit.check_labels(each, limited(tool), labels) for each in tool.limits]
    return rules


def _limited_tools(setup: Setup) -> list[Tool]:
    """The tools that may be called, and have a Limit."""
    return [tool for tool in setup.tools.values() if tool.limits and not setup.forbids(tool.name)]
