"""Showing, ordering and releasing holds."""

from typing import TypedDict

from pydantic import BaseModel, ConfigDict

from surefoot import runs
from surefoot.callers import Caller
from surefoot.errors import UsageError
from surefoot.runs.holding import holds_shown_to
from surefoot.viewer.access import ViewerRefusal, require_approver

_NO_LONGER_ON = "That hold is no longer on."


class ShownHold(TypedDict):
    """A hold, as one caller may see it."""

    id: str
    scope: str  # What it stops, in words.
    reason: str
    by: str | None
    at: float
    may_release: bool


class HoldForm(BaseModel):
    """The form that orders a hold. An empty field matches everything."""

    model_config = ConfigDict(extra="forbid")

    tool: str = ""
    agent: str = ""
    labels: dict[str, str] = {}
    reason: str = ""


class Release(BaseModel):
    """Which hold to end."""

    id: str


async def holds_for(caller: Caller) -> list[ShownHold]:
    """The holds that concern the caller, as the page shows them."""
    return [
        {
            "id": hold.id,
            "scope": hold.scope,
            "reason": hold.reason,
            "by": hold.by,
            "at": hold.at.timestamp(),
            "may_release": caller.can_approve and caller.sees(hold.labels),
        }
        for hold in await holds_shown_to(caller)
    ]


async def put_on(caller: Caller, given: HoldForm) -> None:
    """Order a hold. It reaches no further than the caller's own labels."""
    require_approver(caller)
    labels = caller.narrowed(given.labels)
    await runs.hold(given.tool.strip() or None, given.agent.strip() or None, labels, given.reason, by=caller.name)


async def release(caller: Caller, given: Release) -> None:
    """End a hold under the caller's name. Raises ViewerRefusal if it is not theirs to end."""
    require_approver(caller)
    hold = next((hold for hold in await holds_for(caller) if hold["id"] == given.id), None)
    if hold is None:
        raise ViewerRefusal(409, _NO_LONGER_ON)
    if not hold["may_release"]:
        raise ViewerRefusal(403, "That hold reaches beyond your labels, so you cannot release it.")
    try:
        await runs.release(given.id, by=caller.name)
    except UsageError:  # Someone else has just released it. The error would list others' holds.
        raise ViewerRefusal(409, _NO_LONGER_ON) from None
