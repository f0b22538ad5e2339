"""Whether this agent may call the tool at all, and whether it may now."""

from collections.abc import Awaitable, Callable

from surefoot.kernel.checks.proposal import Proposal, Refused, SwitchedOff


def check(call: Proposal) -> None:
    """Refuse a call that cannot be read, or whose tool is forbidden."""
    name = call.tool.name
    if call.request.error:
        raise Refused(call.request.error)
    if call.scope.setup.forbids(name):
        raise Refused(f"The tool {name} is not permitted.")


def check_enabled(call: Proposal) -> Awaitable[None] | None:
    """Refuse a call whose tool is switched off for now."""
    switch = call.tool.enabled
    return _ask_switch(call, switch) if switch else None


async def _ask_switch(call: Proposal, switch: Callable[..., object]) -> None:
    if not await call.scope.hook(switch, call.scope.context(call.address)):
        raise SwitchedOff(f"The tool {call.tool.name} is not available now.")
