"""Going through the audit record, a page at a time: to list it, and to check it."""

import asyncio
import heapq
import re
from collections import deque
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from surefoot.errors import JournalError, UsageError
from surefoot.journal.codec import encode
from surefoot.journal.controls import chain
from surefoot.journal.controls.audit import AuditRecord, microseconds
from surefoot.journal.controls.chain import COLUMNS, AuditRow, Lane
from surefoot.journal.db.connection import Connection
from surefoot.journal.store import Journal

PAGE = 1000  # Rows in memory at a time, for each lane.


@dataclass(frozen=True, slots=True)
class AuditFilter:
    """Which records are wanted. `before` is the id of a record."""

    since: float | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    tool: str | None = None
    before: str | None = None


async def read_records(
    journal: Journal, wanted: AuditFilter, *, newest_first: bool = False, page: int = PAGE
) -> AsyncIterator[AuditRecord]:
    """The records that match, in the order of time. Those that are added meanwhile are left out."""
    lanes = await journal.db.read(chain.read_lanes)
    condition, values = await journal.db.read(partial(_condition_for, wanted))
    direction = -1 if newest_first else 1
    readers = [_LaneReader(journal, lane, condition, values, newest_first, page) for lane in lanes]
    upcoming: list[tuple[int, int, AuditRecord]] = []  # The next record of each lane.

    async def read_on(number: int) -> None:
        if found := await readers[number].next():
            heapq.heappush(upcoming, (direction * found[0], direction * number, found[1]))

    for number in range(len(readers)):
        await read_on(number)
    while upcoming:
        _, signed_number, record = heapq.heappop(upcoming)
        if wanted.labels.items() <= record.labels.items():
            yield record
        await read_on(abs(signed_number))


class _LaneReader:
    """Gives the rows of one lane that meet a condition, one by one."""

    def __init__(
        self, journal: Journal, lane: Lane, condition: str, values: list[object], newest_first: bool, page: int
    ) -> None:
        self._journal = journal
        self._lane = lane.number
        self._values = values
        self._newest_first = newest_first
        self._page = page
        self._sql = (
            f"SELECT {COLUMNS} FROM audit WHERE lane = ? AND position >= ? AND position <= ? AND {condition} "
            f"ORDER BY position {'DESC' if newest_first else 'ASC'} LIMIT {page:d}"
        )
        self._unread = range(1, lane.length + 1)
        self._ready: deque[tuple[AuditRow, AuditRecord]] = deque()

    async def next(self) -> tuple[int, AuditRecord] | None:
        """The next record, after its time in microseconds. None at the end."""
        if self._unread and not self._ready:
            await asyncio.sleep(0)
            self._ready = await self._journal.db.read(self._read_page)
            if len(self._ready) < self._page:
                self._unread = range(0)
            elif self._newest_first:
                self._unread = range(self._unread.start, self._ready[-1][0].position)
            else:
                self._unread = range(self._ready[-1][0].position + 1, self._unread.stop)
        if not self._ready:
            return None
        row, record = self._ready.popleft()
        return row.at, record

    def _read_page(self, db: Connection) -> deque[tuple[AuditRow, AuditRecord]]:
        values = (self._lane, self._unread[0], self._unread[-1], *self._values)
        rows = [AuditRow(*row) for row in db.execute(self._sql, values)]
        return deque(zip(rows, self._journal.audit.records_of(db, rows), strict=True))


def _condition_for(wanted: AuditFilter, db: Connection) -> tuple[str, list[object]]:
    """SQL that finds all the wanted rows. It may also find some whose labels only look alike."""
    parts = ["1 = 1"]
    values: list[object] = []
    if wanted.since is not None:
        parts.append("at >= ?")
        values.append(microseconds(wanted.since))
    if wanted.tool is not None:
        parts.append("tool = ?")
        values.append(wanted.tool)
    for name, value in wanted.labels.items():
        parts.append("labels LIKE ? ESCAPE '!'")
        pair = encode({name: value}).decode()[1:-1]
        values.append(f"%{pair.replace('!', '!!')}%")
    if wanted.before is not None:
        parts.append("(at, lane, position) < (?, ?, ?)")
        values += _place_in_time(db, wanted.before)
    return " AND ".join(parts), values


def _place_in_time(db: Connection, record_id: str) -> tuple[int, int, int]:
    if match := re.fullmatch(r"(\d{1,9})-(\d{1,18})", record_id, re.ASCII):
        lane, position = map(int, match.groups())
        if found := db.execute("SELECT at FROM audit WHERE lane = ? AND position = ?", (lane, position)).fetchone():
            return found[0], lane, position
    raise UsageError(f"before must be the id of an audit record, and there is no record {record_id!r:.80}.")


async def verify(journal: Journal, earlier_head: str | None) -> str:
    """Check every record, and return the head. Raises JournalError for the first that is not as it was written."""
    earlier_lengths = [] if earlier_head is None else chain.lengths_in(earlier_head)
    lanes = await journal.db.read(chain.check_lanes)
    as_they_were = [Lane(number) for number in range(len(earlier_lengths))]
    for end in lanes:
        checked = Lane(end.number)
        if end.number < len(earlier_lengths):
            checked = await _check_up_to(journal, checked, min(earlier_lengths[end.number], end.length))
            as_they_were[end.number] = checked
        checked = await _check_up_to(journal, checked, end.length)
        if checked.state != end.state:
            raise chain.broken(f"{end.number}-{end.length + 1}", "is missing, or the end of its chain was changed")
    for lane, length in zip(as_they_were, earlier_lengths, strict=True):
        if lane.length < length:
            raise chain.broken(f"{lane.number}-{lane.length + 1}", "was there at that head, and is missing")
    if earlier_head is not None and chain.head_of(as_they_were) != earlier_head:
        raise JournalError(
            "The audit record does not hold: its records up to that head have been rewritten, chain and all. "
            "Or else the head is another journal's."
        )
    return chain.head_of(lanes)


async def _check_up_to(journal: Journal, checked: Lane, length: int) -> Lane:
    while checked.length < length:
        checked = await journal.db.read(partial(_check_page, journal, checked, length))
        await asyncio.sleep(0)  # A brief read of SQLite gives the event loop no turn.
    return checked


def _check_page(journal: Journal, checked: Lane, length: int, db: Connection) -> Lane:
    lane = replace(checked)  # The read may be tried again.
    rows = page_after(db, lane.number, lane.length, length)
    if not rows:
        raise chain.broken(f"{lane.number}-{lane.length + 1}", "is missing")
    for row in rows:
        chain.check_row(journal.key, lane, row)
    if changed := journal.audit.first_with_changed_name(db, rows):
        raise chain.broken(changed.id, "has a name that was changed or removed")
    return lane


def page_after(db: Connection, lane: int, position: int, length: int, run_id: str | None = None) -> list[AuditRow]:
    """The next rows of a lane, up to its `length`. With a `run_id`, only that run's."""
    sql = f"SELECT {COLUMNS} FROM audit WHERE lane = ? AND position > ? AND position <= ?"
    values: list[object] = [lane, position, length]
    if run_id is not None:
        sql += " AND run_id = ?"
        values.append(run_id)
    return [AuditRow(*row) for row in db.execute(f"{sql} ORDER BY position LIMIT {PAGE}", values)]
