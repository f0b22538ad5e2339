"""Making sure, before any request, that a run has the labels that its Budgets and Limits count by."""

from collections.abc import Iterator
from contextlib import suppress

from surefoot.engine.invocation import is_runnable, runnable_of
from surefoot.engine.mode import Mode
from surefoot.engine.scope import Scope
from surefoot.engine.setup import Setup
from surefoot.errors import UsageError
from surefoot.limits import budget, limit
from surefoot.tools import limited


async def check_labels(scope: Scope) -> None:
    """This covers the fallbacks and sub-agents that are known beforehand, since any of them may be needed."""
    execution, labels = scope.execution, scope.shared.labels
    if not (execution.is_counted or execution.mode is Mode.CHECK):
        return
    for setup in _reachable(scope.setup, set()):
        budgets = scope.budgets if setup is scope.setup else setup.budgets
        rules = [budget.check_labels(each, labels) for each in budgets]
        for tool in setup.tools.values():
            if tool.limits and not setup.forbids(tool.name):
                rules += [limit.check_labels(each, limited(tool), labels) for each in tool.limits]
        for rule in rules if execution.is_counted else ():  # `runs.check` calls none of the user's functions.
            await rule.most(labels)  # A function of the labels may need more of them.


def _reachable(setup: Setup, seen: set[int]) -> Iterator[Setup]:
    yield setup
    makers = [setup.fallback] if setup.fallback else []
    for tool in setup.tools.values():
        inner = getattr(tool.fn, "_runs", None)
        if inner is not None and id(inner) not in seen and is_runnable(inner) and not setup.forbids(tool.name):
            seen.add(id(inner))
            makers.append(runnable_of(inner).setup)
    for make in makers:
        with suppress(UsageError):  # One that has no model is reported if it is ever used.
            yield from _reachable(make(), seen)
