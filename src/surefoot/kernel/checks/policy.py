"""What a ToolAccessPolicy says of a call's values, and of how often it is made."""

from surefoot.kernel.checks.proposal import Proposal, Refused
from surefoot.tools import rules_of


def check_values(call: Proposal) -> None:
    """Refuse a call whose arguments do not match a policy's patterns."""
    for policy in call.scope.setup.policies():
        if objection := rules_of(policy).objection(call.tool.name, call.arguments):
            raise Refused(objection)


def check_rate(call: Proposal) -> None:
    """Count the call, and refuse it if a rate limit is used up. Since it counts, it is the last check."""
    for policy in call.scope.setup.policies():
        if refusal := rules_of(policy).count_call(call.tool.name):
            raise Refused(refusal)
