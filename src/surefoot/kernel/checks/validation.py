"""Validating a call's arguments against its tool's signature."""

from surefoot.kernel.checks.proposal import Proposal, Refused
from surefoot.tools import mechanics_of


def check(call: Proposal) -> None:
    """Set `call.values`, or refuse the call."""
    tool = call.tool
    try:
        call.values = mechanics_of(tool).validate(call.arguments)
    except Exception as error:  # A validator in a parameter's type may raise anything.
        raise Refused(f"Invalid arguments for {tool.name}: {error}") from None
