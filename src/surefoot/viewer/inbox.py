"""The data of the inbox: all that waits for a person, the oldest first."""

import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Literal

from pydantic import Field

from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, open_journal, pending
from surefoot.journal.db.connection import Connection, marks
from surefoot.journal.store import RUN_COLUMNS, RunRow
from surefoot.viewer.cards import Card, Need, card_of, need_of
from surefoot.viewer.listing import PAGE, Choices, Filters, choices
from surefoot.viewer.summary import Summary, summary_of


class InboxQuery(Filters):
    need: Literal["approval", "unknown_outcome", "question"] | None = None
    most: int = Field(default=PAGE, ge=1, le=10 * PAGE)


class InboxCard(Card):
    about: Summary
    submitted: bool


class InboxPage(Choices):
    items: list[InboxCard]
    counts: dict[Need, int]  # Whichever `need` was asked for.


@dataclass(frozen=True, slots=True)
class _Waiting:
    asked: float
    run: str
    id: str
    need: Need
    item: pending.PendingItem | None = None  # If it has been read.


async def inbox_page(given: InboxQuery) -> InboxPage:
    journal = await open_journal()
    return await journal.db.read(partial(_page, journal, given))


async def count_waiting() -> int:
    journal = await open_journal()
    return len(await journal.db.read(partial(_all_waiting, journal, InboxQuery())))


def _page(journal: Journal, given: InboxQuery, db: Connection) -> InboxPage:
    waiting = _all_waiting(journal, given, db)
    wanted = (each for each in waiting if given.need in (None, each.need))
    shown = sorted(wanted, key=lambda each: (each.asked, each.run, each.id))[: given.most]
    counts = Counter(each.need for each in waiting)
    return {**choices(db), "items": _cards(journal, shown, db) if shown else [], "counts": counts}


def _all_waiting(journal: Journal, given: InboxQuery, db: Connection) -> list[_Waiting]:
    """Unlike `runs.pending`, it reads a run's entries only to see whether a side effect was cut off."""
    where = given.where(db)
    chosen = " AND ".join(where.parts)
    sql = (
        "SELECT asked, run_id, id, kind, CASE WHEN kind = 'input' THEN item END FROM pending "
        f"WHERE {pending.UNDECIDED} "
        "AND (kind != 'input' OR item LIKE ?) "  # Timers and signals may be many, and have no prompt.
        f"AND EXISTS (SELECT 1 FROM runs WHERE runs.id = pending.run_id AND {chosen})"
    )
    stored = db.execute(sql, (time.time(), '%"prompt":%', *where.values))
    running = db.execute(
        f"SELECT {RUN_COLUMNS} FROM runs WHERE status IN ('running', 'crashed') AND {chosen}", where.values
    )
    in_doubt = {row.id for row in (RunRow(*columns) for columns in running) if row.state() == "crashed"}
    waiting = []
    for asked, run_id, name, kind, item in stored:
        if kind == "unknown_outcome":
            in_doubt.add(run_id)
        elif kind == "approval":
            waiting.append(_Waiting(asked, run_id, name, "approval"))
        elif need_of(pending.item_of(name, kind, asked, None, 0, None, item)) == "question":
            waiting.append(_Waiting(asked, run_id, name, "question"))
    for run in filter(None, (journal.read_run(db, run_id) for run_id in in_doubt)):
        cut_off = (item for item in run.open_items() if item.kind == "unknown_outcome")
        waiting += [_Waiting(item.asked_at, run.row.id, item.id, "unknown_outcome", item) for item in cut_off]
    return waiting


def _cards(journal: Journal, shown: list[_Waiting], db: Connection) -> list[InboxCard]:
    ids = list({each.run for each in shown})
    rows = db.execute(f"SELECT {RUN_COLUMNS} FROM runs WHERE id IN ({marks(ids)})", ids)
    stored = db.execute(f"SELECT run_id, {pending.COLUMNS} FROM pending WHERE run_id IN ({marks(ids)})", ids)
    about = {columns[0]: summary_of(RunRow(*columns)) for columns in rows}
    items = {(run_id, columns[0]): pending.item_of(*columns) for run_id, *columns in stored}
    vaults = {run_id: Vault(b"", journal.read_values(db, run_id)) for run_id in ids}
    submitted = {run_id for (run_id,) in db.execute(f"SELECT run_id FROM queue WHERE run_id IN ({marks(ids)})", ids)}
    cards = (card_of(each.item or items[each.run, each.id], each.run, vaults[each.run]) for each in shown)
    return [{**card, "about": about[card["run"]], "submitted": card["run"] in submitted} for card in cards]
