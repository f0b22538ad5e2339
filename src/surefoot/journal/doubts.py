"""What the journal does for calls in doubt, beyond holding their entries and their pending items."""

import logging
import time
from collections.abc import Callable, Collection, Iterable
from typing import Any

from surefoot.journal import owner as owners
from surefoot.journal import pending
from surefoot.journal.db.connection import Connection, marks
from surefoot.journal.log.entries import Decision
from surefoot.journal.pending import PendingItem
from surefoot.journal.store import Journal, RunRow, StoredRun, lock_run
from surefoot.types import Json

_log = logging.getLogger("surefoot.tools")
_OPENING = 40  # Characters. So much of a run's task tells whether the run is worth reading.
_SILENT = 10.0  # Seconds. A living owner writes more often than this.


def update(db: Connection, run_id: str, item: PendingItem) -> None:
    """Store what has been tried about an open doubt, and when it is tried next."""
    db.execute(
        "UPDATE pending SET item = ? WHERE run_id = ? AND id = ? AND decision IS NULL", (item.data(), run_id, item.id)
    )


def ask_about_cut_off_calls(journal: Journal, run_id: str, db: Connection) -> None:
    """Store an item for each side effect that has no outcome, so that it is in the inbox though its run has ended."""
    if run := journal.read_run(db, run_id):
        for item in pending.cut_off_items(run.log):
            journal.decider.add(db, run_id, item)


async def unknown_to(journal: Journal, row: RunRow, conversation: str) -> list[tuple[StoredRun, PendingItem]]:
    """The doubts of a conversation's other runs whose outcomes this run's history cannot hold.

    Such a doubt is still open, or its run had not gone on to its end when this one began.
    """
    where = (
        "id IN (SELECT id FROM runs WHERE conversation_id = ? UNION SELECT run_id FROM conversation_runs "
        "WHERE conversation = ?) AND id != ? AND (status != 'done' OR updated > ?) AND (status = 'running' "
        "OR EXISTS (SELECT 1 FROM pending WHERE run_id = runs.id AND kind = 'unknown_outcome'))"
    )
    return await _doubts_of(journal, await journal.rows(where, (conversation, conversation, row.id, row.started)))


async def unknown_to_own_history(
    journal: Journal, row: RunRow, tasks: Collection[str], is_alike: Callable[[str, Json], bool]
) -> list[tuple[StoredRun, PendingItem]]:
    """`unknown_to` for a run with no stored conversation, where nothing says which runs were its earlier turns.

    It gives the doubts of the runs that could be: those with its labels and its requester, which had one of these
    masked `tasks`, or made a call that `is_alike`, or have crashed.
    """
    openings = [*{task[:_OPENING].replace("\0", " ") for task in tasks}]
    asked = (
        f"SELECT run_id, task, {pending.COLUMNS} FROM pending JOIN runs ON runs.id = run_id "
        "WHERE kind = 'unknown_outcome' AND (status != 'done' OR updated > ?)"
    )
    # A run that has crashed has stored no item.
    silent = (
        "SELECT id, owner, claimed, updated, status FROM runs WHERE status IN ('running', 'crashed') "
        f"AND (updated < ? OR substr(task, 1, {_OPENING}) IN ({marks(openings)}))"
    )

    def read(db: Connection) -> tuple[list[Any], list[Any]]:
        cursors = (db.execute(asked, (row.started,)), db.execute(silent, (time.time() - _SILENT, *openings)))
        return cursors[0].fetchall(), cursors[1].fetchall()  # Both queries share a round trip.

    items, unfinished = await journal.db.read(read)
    is_alive = owners.quick_look()
    maybe_crashed = {
        run_id
        for run_id, owner, claimed, updated, status in unfinished
        if status == "crashed" or not is_alive(owner, claimed, updated)
    }
    with_items = set()
    for run_id, task, *columns in items:
        item = pending.item_of(*columns)
        if (task and task[:_OPENING] in openings) or is_alike(item.tool, item.arguments):
            with_items.add(run_id)
    others = await journal.rows_of((with_items | maybe_crashed) - {row.id})
    alike = [each for each in others if (each.labels, each.requested_by) == (row.labels, row.requested_by)]
    real = [each for each in alike if not each.trial]
    return await _doubts_of(journal, [each for each in real if each.id in with_items or each.state() == "crashed"])


async def _doubts_of(journal: Journal, rows: Iterable[RunRow]) -> list[tuple[StoredRun, PendingItem]]:
    found = []
    for other in rows:
        if run := await journal.find(other.id):
            found += [(run, item) for item in run.all_items().values() if _may_take_effect(run, item)]
    return found


def _may_take_effect(run: StoredRun, item: PendingItem) -> bool:
    """Whether the item is a doubt about a call that has happened, may have, or is yet to be made again."""
    if item.kind != "unknown_outcome":
        return False
    effect = run.log.effects.get(item.address)
    if run.row.status in ("cancelled", "failed"):
        return item.verdict != "rerun" and effect is not None and effect.status == "started"
    return True


async def decide_as_owner(journal: Journal, row: RunRow, item: PendingItem, decision: Decision) -> None:
    """Store what a look-up has found. It does nothing if a person has decided first, or the run has another owner."""

    def work(db: Connection) -> None:
        if lock_run(db, row.id, epoch=row.epoch, owner=row.owner):
            journal.decider.add(db, row.id, item)
            journal.decider.decide(db, row.id, item, decision, {}, None)

    await journal.db.write(work)


def contradictions(run: StoredRun) -> list[str]:
    """A sentence for each doubt that was settled one way, and whose attempt then turned out to have gone the other."""
    found = []
    for item in run.pending.values():
        effect = run.log.effects.get(item.address)
        if item.kind != "unknown_outcome" or not (item.decision and effect):
            continue
        for attempt, has_succeeded in effect.doubt.answers.items():
            is_about_it = item.id == pending.item_id(item.address, "unknown_outcome", item.key, attempt)
            if is_about_it and has_succeeded != (item.verdict == "resolved"):
                said = "not to have happened" if has_succeeded else "to have happened"
                truth = "that it did. It may have been done twice" if has_succeeded else "that it failed"
                found.append(
                    f"The call of {item.tool} (effect {item.address}) was settled as {said}, and its own answer then "
                    f"came late and says {truth}. Check it on the other side."
                )
    return found


async def flag_contradictions(journal: Journal, run_id: str) -> None:
    """If the run has any `contradictions`, mark it as needing attention."""
    run = await journal.find(run_id)
    why = " ".join(contradictions(run)) if run else ""
    if run and why and why != run.row.attention:
        _log.error("Run %s needs attention. %s", run_id, why)
        await journal.db.write(lambda db: db.execute("UPDATE runs SET attention = ? WHERE id = ?", (why, run_id)))
