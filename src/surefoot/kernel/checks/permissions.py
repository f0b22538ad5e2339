"""Whether this agent may call the tool at all, and whether it may now."""

from surefoot.kernel.checks.proposal import Proposal, Refused, SwitchedOff


def check(call: Proposal) -> None:
    """Refuse a call that cannot be read, or whose tool is forbidden."""
    name = call.tool.name
    if call.request.error:
        raise Refused(call.request.error)
    if call.scope.setup.forbids(name):
        raise Refused(f"The tool {name} is not permitted.")


async def check_enabled(call: Proposal) -> None:
    """Refuse a call whose tool is switched off for now."""
    tool = call.tool
    scope = call.scope
    if tool.enabled and not await scope.hook(tool.enabled, scope.context(call.slot.address)):
        raise SwitchedOff(f"The tool {tool.name} is not available now.")
