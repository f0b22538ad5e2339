"""The arguments against the tool's signature."""

from surefoot.kernel.checks.proposal import Proposal, Refused
from surefoot.tools import mechanics_of


async def check(call: Proposal) -> None:
    tool = call.tool
    try:
        call.values = mechanics_of(tool).validate(call.arguments)
    except Exception as error:  # A validator in a parameter's type may raise anything.
        raise Refused(f"Invalid arguments for {tool.name}: {error}") from None
