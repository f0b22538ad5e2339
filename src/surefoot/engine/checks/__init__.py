"""All that may change or stop a tool call, in order. A new rule is a new check.

Every check runs again when a paused call is resumed, just before the tool does.
"""

from collections.abc import Awaitable, Callable

from surefoot.engine.checks import (
    approval,
    limits,
    permissions,
    placeholders,
    policy,
    provenance,
    steering,
    trial,
    validation,
)
from surefoot.engine.checks.proposal import Proposal

Check = Callable[[Proposal], Awaitable[None]]

# These call none of the user's hooks and count nothing, so a replay and `runs.check` can apply them too.
PLAIN: tuple[Check, ...] = (permissions.check, validation.check, policy.check_values)
ALL: tuple[Check, ...] = (
    placeholders.check,
    steering.check,
    permissions.check_enabled,
    *PLAIN,
    provenance.check,
    trial.check,
    limits.check,
    approval.check,
    policy.check_rate,
)
