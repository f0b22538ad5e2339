"""The data of the audit page, and its download."""

from collections.abc import AsyncIterator
from datetime import timedelta
from typing import TypedDict

from pydantic import BaseModel, Field

from surefoot import runs
from surefoot.callers import Caller
from surefoot.config import check_id
from surefoot.journal import open_journal
from surefoot.journal.controls.audit import AuditRecord
from surefoot.runs.auditing import audit_csv
from surefoot.viewer.listing import PAGE, Choices, choices_for
from surefoot.viewer.timeline import compact


class AuditQuery(BaseModel):
    """The audit page's filters."""

    hours: float | None = Field(None, gt=0, le=10**6)
    tool: str | None = None
    labels: dict[str, str] = {}
    before: str | None = None  # The id of the last record of the page before.

    @property
    def since(self) -> timedelta | None:
        return timedelta(hours=self.hours) if self.hours else None


class ShownRecord(TypedDict):
    """An audit record, as the page shows it."""

    id: str
    at: float
    kind: str
    outcome: str | None
    tool: str | None
    arguments: str  # As text, since a browser would round long integers.
    reason: str | None
    by: str | None
    roles: list[str]
    requested_by: str | None
    approved_by: list[str]
    labels: dict[str, str]
    run: str | None  # Only while the run is in the journal, and the caller may open it.
    is_erased: bool


class AuditListing(Choices):
    """One page of records."""

    records: list[ShownRecord]  # The newest first.
    older: str | None  # The `before` of the next page.


async def audit_page(caller: Caller, given: AuditQuery) -> AuditListing:
    """The newest records that pass the filters, of those that the caller may see."""
    labels = caller.narrowed(given.labels)
    found = await runs.audit(given.since, labels, given.tool, limit=PAGE + 1, before=given.before)
    records = found[::-1][:PAGE]
    journal = await open_journal()
    rows = await journal.rows_of({record.run_id for record in records if record.run_id})
    may_open = {row.id for row in rows if caller.sees(row.labels)}
    return {
        **await choices_for(caller),
        "records": [_shown(record, has_run=record.run_id in may_open) for record in records],
        "older": records[-1].id if len(found) > PAGE else None,
    }


def csv_pieces(caller: Caller, given: AuditQuery) -> AsyncIterator[str]:
    """All the records that pass the filters. A bad filter raises here, while the response can still say so."""
    tool = given.tool and check_id(given.tool, "tool")
    return audit_csv(given.since, caller.narrowed(given.labels), tool)


def _shown(record: AuditRecord, *, has_run: bool) -> ShownRecord:
    return {
        "id": record.id,
        "at": record.at.timestamp(),
        "kind": record.kind,
        "outcome": record.outcome,
        "tool": record.tool,
        "arguments": compact(record.arguments or {}),
        "reason": record.reason,
        "by": record.by,
        "roles": list(record.roles),
        "requested_by": record.requested_by,
        "approved_by": list(record.approved_by),
        "labels": dict(record.labels),
        "run": record.run_id if has_run else None,
        "is_erased": record.erased,
    }
