"""What stands above every page: who is looking, how much waits, and the holds that are on."""

from typing import TypedDict

from surefoot.callers import Caller
from surefoot.viewer.holds import ShownHold, holds_for
from surefoot.viewer.inbox import count_waiting


class Header(TypedDict):
    """The caller, the size of their inbox, and the holds that concern them."""

    name: str
    roles: list[str]
    labels: dict[str, str]
    can_approve: bool
    waiting: int
    holds: list[ShownHold]


async def header(caller: Caller) -> Header:
    """The header's data. Every page asks for it every few seconds."""
    return {
        "name": caller.name,
        "roles": list(caller.roles),
        "labels": dict(caller.labels),
        "can_approve": caller.can_approve,
        "waiting": await count_waiting(caller),
        "holds": await holds_for(caller),
    }
