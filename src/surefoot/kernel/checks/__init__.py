"""All that may change or stop a tool call, in order. A new rule is a new check.

Every check runs again when a paused call is resumed, just before the tool does.
"""

from collections.abc import Awaitable, Callable

from surefoot.journal import Journal
from surefoot.kernel.checks import (
    approval,
    coverage,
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

Check = Callable[[Proposal], Awaitable[None]]

# These call none of the user's hooks and count nothing, so a replay and `runs.check` can apply them too.
PLAIN: tuple[Check, ...] = (permissions.check, validation.check, policy.check_values)
ALL: tuple[Check, ...] = (
    placeholders.check,
    steering.check,
    permissions.check_enabled,
    *PLAIN,
    provenance.check,
    executor.check,
    coverage.check_server,
    limits.check,
    approval.check,
    policy.check_rate,
)


async def foretell(call: Proposal, journal: Journal) -> str | None:
    """Why an approved call would be refused, as far as that shows without the user's hooks."""
    try:
        for check in PLAIN:
            await check(call)
        await limits.foretell(call, journal)
    except Refused as refusal:
        return call.scope.scrub(f"The model will be told that the approved call of {call.tool.name} is off: {refusal}")
    call.slot.run.replay.asked_again += call.scope.scrub(call.reasons)
    return None
