"""All that may change or stop a call, in order. A new rule is a new check, listed here.

A check is a function of a `Proposal`, async if it has to wait. It may raise `Refused` or `NotRun`, change `arguments`,
or add to `reasons` to have a person decide. Every check runs again when a paused call is resumed, just before the tool.
"""

from collections.abc import Awaitable, Callable

from surefoot.journal import Journal
from surefoot.kernel.caught_pauses import stay_paused
from surefoot.kernel.checks import (
    approval,
    coverage,
    earlier_doubts,
    executor,
    limits,
    permissions,
    placeholders,
    policy,
    provenance,
    steering,
    validation,
)
from surefoot.kernel.checks.proposal import Proposal, Refused

Check = Callable[[Proposal], Awaitable[None] | None]


def _passed_in(call: Proposal) -> Awaitable[None] | None:
    """Run the checks that the client has given its scope. Most have none, and need no coroutine."""
    return _run_passed_in(call) if call.scope.shared.checks else None


async def _run_passed_in(call: Proposal) -> None:
    for check in call.scope.shared.checks:
        await check(call)


def _stay_paused(call: Proposal) -> None:
    stay_paused(call.slot.run, call.address)


# These only refuse, call none of the user's hooks and count nothing, so a replay and `runs.check` can apply them too.
PLAIN: tuple[Callable[[Proposal], None], ...] = (permissions.check, validation.check, policy.check_values)
# The checks of a tool call, in the order in which they run.
FOR_TOOLS: tuple[Check, ...] = (
    approval.take_turn,
    approval.check_denial,
    placeholders.check,
    steering.check,
    permissions.check_enabled,
    *PLAIN,  # From here on, `call.values` is set.
    _passed_in,
    earlier_doubts.check,
    provenance.check,
    executor.check,
    coverage.check_server,
    # Whatever may add to `call.reasons` comes before these two.
    limits.check,
    approval.check,
    policy.check_rate,
)
# A tool that users' code calls as a function. No model has aimed it, and the call around it has met that rule.
FOR_DIRECT_CALLS = tuple(check for check in FOR_TOOLS if check is not provenance.check)
# A call that a block makes after a pause has reached its code.
AFTER_A_PAUSE = (_stay_paused, *FOR_TOOLS)
# No model chooses a skill's recorded step or its arguments, so most rules do not apply to one.
FOR_STEPS: tuple[Check, ...] = (_passed_in, earlier_doubts.check, executor.check, approval.check_step)


async def dry_run(call: Proposal, journal: Journal) -> str | None:
    """For `runs.check`: why an approved call would be refused, as far as that shows without the user's hooks."""
    try:
        for check in PLAIN:
            check(call)
        approval.note_stricter_policy(call)
        await limits.dry_run(call, journal)
    except Refused as refusal:
        return call.scope.scrub(f"The model will be told that the approved call of {call.tool.name} is off: {refusal}")
    call.slot.run.replay.asked_again += call.scope.scrub(call.reasons)
    return None
