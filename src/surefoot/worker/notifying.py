"""Telling the application of what waits for a person, and of runs that have failed or were set aside."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from surefoot.bridge.threads import in_thread
from surefoot.callbacks import accepts, resolved
from surefoot.errors import UsageError
from surefoot.journal import Journal, open_journal
from surefoot.journal.codec import encode
from surefoot.journal.db.connection import Connection
from surefoot.journal.queue import notices
from surefoot.journal.queue.notices import NoticeKind, StoredNotice
from surefoot.runs.reading import pending_of
from surefoot.types import Pending
from surefoot.worker.backend import until_set
from surefoot.worker.standings import loggable

POLL = 0.5  # Seconds between two looks at the outbox.
LEASE = 6.0  # A notice that is being sent is renewed. It goes to another worker this long after its own has died.
TIMEOUT = 60.0  # For one call of `notify`.
LONGEST_BACKOFF = 60.0
LOOK_FOR_CRASHES = 5.0  # Seconds between two looks for runs whose process died with a side effect under way.
_AT_ONCE = 20


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that a person should hear of. A worker's `notify` function is given it at least once.

    Attributes:
        id: The same each time that this notice is sent, so that a repeat can be dropped.
        kind: "pending" for a new pending item, "failed" for a run that has failed, or "set_aside" for one that the
            deployed code cannot go on with. `runs.get` says why.
        run_id: The run that it concerns.
        labels: That run's labels.
        pending: The item, with real values, if `kind` is "pending".
    """

    id: str
    kind: NoticeKind
    run_id: str
    labels: dict[str, str]
    pending: Pending | None = None


Notify = Callable[[Notice], object]


def check_notify(notify: Notify) -> None:
    """Raise UsageError unless it can be called with a notice."""
    if not callable(notify) or not accepts(notify, 1):
        raise UsageError(f"notify must be a function that takes a Notice, not {notify!r:.80}.")


class Notifier:
    """Empties the journal's outbox into a `notify` function. It uses none of the worker's slots."""

    def __init__(self, notify: Notify, log: logging.Logger) -> None:
        self._notify = notify
        self._log = log
        self._sending: dict[StoredNotice, asyncio.Task[None]] = {}
        self._hurry = asyncio.Event()
        self._is_finishing = False
        self._renewed_at = 0.0
        self._looked_for_crashes_at = -LOOK_FOR_CRASHES
        self._crashed: set[tuple[str, int]] = set()  # The ids and epochs of those that have been dealt with.

    def hurry(self) -> None:
        """Look at the outbox now, since this process may have added to it."""
        self._hurry.set()

    def finish(self) -> None:
        """Have `serve` return, once it has looked one more time and sent what it found."""
        self._is_finishing = True
        self.hurry()

    async def serve(self) -> None:
        """Send notices until finished or cancelled. Any that are cut off are sent again by the next worker."""
        try:
            while True:
                self._hurry.clear()
                is_last_look = self._is_finishing
                try:
                    await self._look(await open_journal())
                except Exception as error:
                    self._log.warning("The outbox will be tried again: %s", loggable(error))
                    await asyncio.sleep(LEASE / 2)
                if is_last_look:
                    await asyncio.gather(*self._sending.values())
                    return
                await until_set(self._hurry, POLL)
        finally:
            for task in self._sending.values():
                task.cancel()
            await asyncio.gather(*self._sending.values(), return_exceptions=True)

    async def _look(self, journal: Journal) -> None:
        now = time.monotonic()
        if now - self._looked_for_crashes_at > LOOK_FOR_CRASHES:
            self._looked_for_crashes_at = now
            await self._add_cut_off_calls(journal)
        if self._sending and now - self._renewed_at > LEASE / 3:
            self._renewed_at = now
            renew = partial(notices.postpone, notices=list(self._sending), until=time.time() + LEASE)
            await journal.db.write(renew, durable=False)
        room = _AT_ONCE - len(self._sending)
        if room and await journal.db.read(notices.has_work):
            take = partial(notices.take, limit=room, until=time.time() + LEASE)
            for stored in await journal.db.write(take, durable=False):
                self._sending[stored] = asyncio.create_task(self._send(journal, stored))

    async def _add_cut_off_calls(self, journal: Journal) -> None:
        """A process that was killed could not store the items for its calls, and nobody may ever resume its run."""
        rows = await journal.db.read(notices.unattended_runs)
        crashed = {(row.id, row.epoch) for row in await journal.rows_of(rows) if row.state() == "crashed"}
        for run_id, _ in crashed - self._crashed:
            await journal.db.write(partial(_add_items_of, journal, run_id), durable=False)
        self._crashed = crashed

    async def _send(self, journal: Journal, stored: StoredNotice) -> None:
        try:
            try:
                if notice := await _notice_for(journal, stored):
                    async with asyncio.timeout(TIMEOUT):
                        await resolved(await in_thread(partial(self._notify, notice)))
                outcome = partial(notices.mark_sent, notice=stored)
            except Exception as error:
                self._log.warning("The notice of run %s will be sent again: %s", stored.run_id, loggable(error))
                backoff = min(POLL * 2 ** min(stored.tries - 1, 20), LONGEST_BACKOFF)
                outcome = partial(notices.postpone, notices=[stored], until=time.time() + backoff)
            await journal.db.write(outcome, durable=False)
        except Exception as error:  # It comes up again when its lease ends.
            self._log.warning("The outbox will be tried again: %s", loggable(error))
        finally:
            del self._sending[stored]
            self._hurry.set()


def _add_items_of(journal: Journal, run_id: str, db: Connection) -> None:
    if run := journal.read_run(db, run_id):
        for item_id in run.all_items().keys() - run.pending.keys():
            notices.add(db, run_id, "pending", item_id)


async def _notice_for(journal: Journal, stored: StoredNotice) -> Notice | None:
    """None if nobody need hear of it any more: its run is deleted, or its item has been settled."""
    run = await journal.find(stored.run_id)
    if run is None or run.row.trial:
        return None
    item = None
    if stored.kind == "pending":
        item = next((each for each in pending_of(run) if each.id == stored.subject), None)
        if item is None:
            return None
    # The start tells the run from an earlier one of the same id, which was pruned.
    identity = encode([stored.run_id, round(run.row.started), stored.kind, stored.subject])
    return Notice(journal.fingerprint(identity), stored.kind, stored.run_id, run.row.labels, item)
