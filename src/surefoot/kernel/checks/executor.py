"""Letting the run's executor answer a call in its tool's place."""

from surefoot.kernel.checks.proposal import NotRun, Proposal
from surefoot.kernel.extensions import DEFAULTS, IntendedCall
from surefoot.kernel.same_call import CallIdentity


def check(call: Proposal) -> None:
    """Raise NotRun if the executor has a result for the call."""
    scope = call.scope
    run = scope.run
    if run.extensions.executor is DEFAULTS.executor:
        return
    tool = call.tool
    names = (tool.name, *tool.formerly)
    identity = CallIdentity(call.slot.name, call.arguments, call.arguments, tool, run.vault, names)
    intended = IntendedCall(call.slot.name, call.arguments, tool, identity.is_same, scope.scrub, run.vault, run.log)
    if stand_in := run.extensions.executor.stand_in(intended):
        call.slot.head["rewritten"] = scope.scrub(stand_in.arguments)
        raise NotRun(stand_in.result, failed=stand_in.failed)
