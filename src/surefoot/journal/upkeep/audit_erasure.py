"""Blanking a customer's part of the audit record."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial

from surefoot.journal.codec import decode
from surefoot.journal.controls import chain
from surefoot.journal.controls.audit import microseconds
from surefoot.journal.controls.chain import AuditRow
from surefoot.journal.reading.audit import page_after
from surefoot.journal.store import Journal, RunRow


@dataclass(frozen=True, slots=True)
class Customer:
    """Whose records an erasure is after. They may be of runs that were pruned long ago."""

    labels: Mapping[str, str]
    conversation: str | None  # With `labels`, a record has to match both.
    conversations: Collection[str]  # Their other runs go too, unless their labels say that they are another's.
    runs: Mapping[str, float]  # The runs that are erased, each with its start: an earlier run may have had the id.

    def owns(self, row: AuditRow) -> bool:
        if row.labels is None:
            return False
        if row.run_id and row.run_id in self.runs and row.at >= microseconds(self.runs[row.run_id]):
            return True
        labels = decode(row.labels)
        if row.conversation_id in self.conversations:
            return all(labels.get(name, value) == value for name, value in self.labels.items())
        return self.conversation in (None, row.conversation_id) and self.labels.items() <= labels.items()


async def erase_records(journal: Journal, customer: Customer) -> None:
    """Blank a customer's part of the audit record, in small commits. It may be interrupted and repeated."""
    await _erase(journal, customer.owns, None)


async def erase_records_of_run(journal: Journal, run: RunRow) -> None:
    """The same for one run. An earlier run that had its id keeps its records."""
    await _erase(journal, lambda row: row.at >= microseconds(run.started), run.id)


async def _erase(journal: Journal, is_theirs: Callable[[AuditRow], bool], run_id: str | None) -> None:
    for lane in await journal.db.read(chain.read_lanes):
        read_page = partial(page_after, lane=lane.number, length=lane.length, run_id=run_id)
        position = 0
        while rows := await journal.db.read(partial(read_page, position=position)):
            position = rows[-1].position
            await asyncio.sleep(0)  # A brief read of SQLite gives the event loop no turn.
            if theirs := list(filter(is_theirs, rows)):
                await journal.db.erase(partial(journal.audit.erase, rows=theirs))
