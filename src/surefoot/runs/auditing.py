"""Reading and checking the audit record."""

import csv
import io
import json
import re
from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from operator import attrgetter
from unicodedata import category, normalize

from surefoot.config import check_count, check_id, check_labels
from surefoot.journal import open_journal
from surefoot.journal.controls.audit import AuditRecord
from surefoot.journal.reading.audit import PAGE, AuditFilter, read_records, verify
from surefoot.runs.listing import Moment, moment

CSV_COLUMNS = (
    *("id", "at", "kind", "outcome", "by", "roles", "tool", "arguments", "reason", "requested_by", "approved_by"),
    *("run_id", "effect", "agent", "labels", "conversation_id", "hold_id", "erased"),
)
# What could steer a terminal that the file is printed on, or reverse the text in a cell.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_MAY_NEED_CARE = re.compile(r'^[ "]*[-=+@]|[;\x00-\x1f\x7f]')  # ASCII without these is safe as it is.
_CHUNK = 64_000  # Characters of CSV that are given at a time.


async def audit(
    since: Moment | None = None,
    labels: Mapping[str, str] | None = None,
    tool: str | None = None,
    *,
    limit: int | None = None,
    before: str | None = None,
) -> list[AuditRecord]:
    """The audit records that match, the oldest first. They outlive the runs that they are about.

    Args:
        since: A moment, or a time ago.
        labels: Only the records that have all of these.
        tool: Only those about this tool or step.
        limit: Only this many, the newest.
        before: Only those older than the record with this `id`, to page back.
    """
    wanted = _selection(since, labels, tool, before)
    journal = await open_journal()
    if limit is None:
        return [record async for record in read_records(journal, wanted)]
    newest = []
    async for record in read_records(journal, wanted, newest_first=True, page=min(check_count(limit, "limit"), PAGE)):
        newest.append(record)
        if len(newest) == limit:
            break
    return newest[::-1]


async def audit_csv(
    since: Moment | None = None, labels: Mapping[str, str] | None = None, tool: str | None = None
) -> AsyncIterator[str]:
    """The records of `audit` as a CSV file, in pieces, to be sent as UTF-8. No cell can become a formula."""
    text = io.StringIO()
    text.write("\ufeff")  # Without it, Excel reads the file in the system's code page.
    writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(CSV_COLUMNS)
    wanted = _selection(since, labels, tool, None)
    async for record in read_records(await open_journal(), wanted):
        writer.writerow(_cells(record))
        if text.tell() > _CHUNK:
            yield text.getvalue()
            text.seek(0)
            text.truncate()
    yield text.getvalue()


async def verify_audit(head: str | None = None) -> str:
    """Check that no audit record has been changed, moved or removed. It writes nothing.

    Args:
        head: What an earlier check returned. It also shows that nothing up to then was dropped or rewritten, even by
            someone who has the journal's key.

    Returns:
        The head as it is now. Keep it somewhere that those who can write to the journal cannot.

    Raises:
        JournalError: Naming the first record that is not as it was written.
    """
    return await verify(await open_journal(), head)


def _inert(cell: str) -> str:
    """A cell that a spreadsheet shows as text, wherever it takes the cell to begin.

    In a region that separates cells with semicolons or tabs, a spreadsheet ignores our quotes and splits there. So each
    piece that could then start a formula gets an apostrophe before it, and not only the first.
    """
    if cell.isascii() and not _MAY_NEED_CARE.search(cell):
        return cell
    cell = _CONTROL.sub(lambda match: json.dumps(match[0])[1:-1], cell)
    pieces = []
    may_start_formula = True
    for character in cell:
        if may_start_formula and normalize("NFKC", character) in ("=", "+", "-", "@"):
            pieces.append("'")
        pieces.append(character)
        is_skipped = character == '"' or category(character)[0] in "CZ"
        may_start_formula = character in ";\t\r\n" or (may_start_formula and is_skipped)
    safe = "".join(pieces)
    return f"'{safe}" if safe.startswith(("\t", "\r", "\n")) else safe


def _cells(record: AuditRecord) -> list[str]:
    return [_inert(_as_text(value)) if value else "" for value in attrgetter(*CSV_COLUMNS)(record)]


def _as_text(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, list):
        return ", ".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _selection(
    since: Moment | None, labels: Mapping[str, str] | None, tool: str | None, before: str | None
) -> AuditFilter:
    return AuditFilter(
        since=None if since is None else moment(since, "since"),
        labels=check_labels({} if labels is None else labels),
        tool=None if tool is None else check_id(tool, "tool"),
        before=None if before is None else check_id(before, "before"),
    )
