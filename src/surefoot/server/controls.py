"""The routes for holds and the audit record. They need a caller who may approve, and keep to that caller's labels."""

from datetime import datetime
from typing import Annotated

from fastapi import Depends, Query
from pydantic import BaseModel, ConfigDict, Field

from surefoot import runs
from surefoot.config import check_labels
from surefoot.errors import JournalError, UsageError
from surefoot.journal.controls.audit import AuditRecord
from surefoot.journal.controls.holds import Hold
from surefoot.runs.holding import holds_shown_to
from surefoot.server.access import Access
from surefoot.server.gate import CallersAccess, gated_router
from surefoot.server.problems import invalid, refusal
from surefoot.worker.worker import served_by

router = gated_router("Controls")


class NewHold(BaseModel):
    """Which side effects to stop. The caller's own labels are always among the filters."""

    model_config = ConfigDict(extra="forbid")

    tool: str | None = None
    agent: str | None = None
    labels: dict[str, str] = {}
    reason: str = ""


class AuditPage(BaseModel):
    """Some audit records, the oldest first."""

    records: list[AuditRecord]
    before: str | None = Field(description="Pass it back to get older ones. Null if there are none.")


class Verified(BaseModel):
    """The audit record is as it was written."""

    head: str


async def _of_approver(access: CallersAccess) -> Access:
    if not access.caller.can_approve:
        raise refusal(403, "forbidden", "This needs a caller who may approve.")
    return access


ApproversAccess = Annotated[Access, Depends(_of_approver)]


@router.get("/holds")
async def list_holds(access: ApproversAccess) -> list[Hold]:
    """The holds that are on: those within the caller's labels, and those that cover all of the caller's runs.

    Of the second kind, the reason and the author are left out.
    """
    return await holds_shown_to(access.caller)


@router.post("/holds")
async def add_hold(body: NewHold, access: ApproversAccess) -> Hold:
    """Keep side effects from starting. Once this has answered, none that matches starts, in any process."""
    try:
        return await runs.hold(body.tool, body.agent, _narrowed(access, body.labels), body.reason, access.caller.name)
    except UsageError as error:
        raise invalid(str(error)) from None


@router.delete("/holds/{hold_id}", status_code=204)
async def release_hold(hold_id: str, access: ApproversAccess) -> None:
    """End a hold. The calls that it stopped go on."""
    hold = next((each for each in await list_holds(access) if each.id == hold_id), None)
    if hold and not access.caller.sees(hold.labels):
        raise refusal(403, "forbidden", "This hold covers others' runs too, so this caller cannot release it.")
    if hold:
        try:
            return await runs.release(hold_id, by=access.caller.name)
        except UsageError:  # Someone else has just released it. The error would list others' holds.
            pass
    raise refusal(404, "not_found", "There is no such hold.")


@router.get("/audit")
async def get_audit(
    access: ApproversAccess,
    since: datetime | None = None,
    tool: str | None = None,
    label: Annotated[list[str] | None, Query(description="Each as name=value.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    before: str | None = None,
) -> AuditPage:
    """The newest audit records that have the caller's labels. Those of agents that are not served are left out."""
    labels = _narrowed(access, dict(each.partition("=")[::2] for each in label or ()))
    try:
        records = await runs.audit(since, labels, tool, limit=limit, before=before)
    except UsageError as error:
        raise invalid(str(error)) from None
    served = {*served_by(access.worker), *(setup.name for setup in access.setups())}
    shown = [record for record in records if record.kind in ("hold", "release") or record.agent in served]
    return AuditPage(records=shown, before=records[0].id if len(records) == limit else None)


@router.get("/audit/verify")
async def verify_audit(access: ApproversAccess, head: str | None = None) -> Verified:
    """Check that no record has been changed, moved or removed. This needs a caller with no labels."""
    if access.caller.labels:
        raise refusal(403, "forbidden", "The check covers every tenant's records, so it needs a caller with no labels.")
    await runs.holds()  # A journal that cannot be read at all is a 503, and no sign of tampering.
    try:
        return Verified(head=await runs.verify_audit(head))
    except UsageError as error:
        raise invalid(str(error)) from None
    except JournalError as error:
        raise refusal(409, "not_verified", str(error)) from None


def _narrowed(access: Access, labels: dict[str, str]) -> dict[str, str]:
    """A filter on these labels and the caller's. Raises a 422 if they are not labels, a 403 if another's."""
    try:
        check_labels(labels)
    except UsageError as error:
        raise invalid(str(error)) from None
    try:
        return access.caller.narrowed(labels)
    except UsageError as error:
        raise refusal(403, "forbidden", str(error)) from None
