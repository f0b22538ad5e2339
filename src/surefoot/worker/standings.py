"""Where a submitted run stands, judged from the run as it is stored and its ticket, and what the log says of that."""

import logging
import time
from typing import Literal

from surefoot.errors import JournalError, ReplayMismatchError
from surefoot.journal import Journal
from surefoot.journal import owner as owners
from surefoot.journal.db.connection import Connection
from surefoot.journal.pending import PendingItem
from surefoot.journal.queue import tickets as queue
from surefoot.journal.queue.tickets import Ticket
from surefoot.journal.store import StoredRun
from surefoot.runs.following import can_go_on, error_of
from surefoot.worker.outages import Outage
from surefoot.worker.suspects import MOST_CRASHES

SET_ASIDE_FOR = 3600.0  # A run that the code cannot resume is tried again this often, and by each new worker.
AFTER_AN_ERROR = 60.0  # The same, if the code raised on its way through the run's past.
OTHER_OWNER = 5.0  # How often to look at a submitted run that someone has resumed by hand.

# "waiting" is for a reminder, "busy" means that someone else has it, and "ready" that it can go on at once.
Standing = Literal["done", "failed", "cancelled", "missing", "waiting", "busy", "ready"]


def read(journal: Journal, run_id: str, db: Connection) -> tuple[StoredRun | None, Ticket | None]:
    """A run's outline and its ticket, as of one moment."""
    return journal.read_run(db, run_id, outline=True), queue.find(db, run_id)


def ending(stored: StoredRun) -> Standing | None:
    """How the run has ended, or None if it has not."""
    endings: tuple[Standing, ...] = ("done", "failed", "cancelled")
    return next((each for each in endings if each == stored.row.status), None)


def judge(stored: StoredRun, ticket: Ticket) -> tuple[Standing, float | None]:
    """Where a run stands that no worker has, and when to look at it next."""
    row = stored.row
    now = time.time()
    if how := ending(stored):
        return how, None
    if row.state() == "running" and owners.silence_since(row.updated) < ticket.lease:
        return "busy", now + OTHER_OWNER
    if ticket.stop == "interrupt":
        return "ready", now
    if row.status == "paused" and not can_go_on(stored):
        moments = [moment for item in _awaited(stored) for moment in (item.expires_at, item.next_try_at) if moment]
        return "waiting", min(moments, default=None)
    return ("waiting", ticket.not_before) if ticket.not_before > now else ("ready", now)


def _awaited(stored: StoredRun) -> list[PendingItem]:
    """The items that a run is paused for, if it is."""
    ids = stored.log.end["waiting"] if stored.row.status == "paused" else ()
    return [stored.pending[item_id] for item_id in ids if item_id in stored.pending]


def left_to_a_person(stored: StoredRun) -> set[str]:
    """The tools of the calls in doubt that the code which last had the run saw no way to settle."""
    doubts = (item for item in _awaited(stored) if item.kind == "unknown_outcome")
    return {item.tool for item in doubts if not (item.decision or item.next_try_at)}


def leave(ticket: Ticket, standing: Standing, stored: StoredRun, db: Connection) -> bool:
    """Put the ticket back, or drop it if the run has ended. False if it has changed since it was read."""
    if ending(stored):
        return queue.remove(db, ticket)
    # A run that only waits out an outage keeps its conversation's turn, so that the order holds.
    steps_aside = ticket.set_aside or (standing == "waiting" and stored.row.status == "paused")
    return queue.put_back(db, ticket, keep_turn=not steps_aside)


def rest_when_set_aside(stored: StoredRun) -> float:
    """The seconds until a run that is set aside is tried again."""
    return SET_ASIDE_FOR if isinstance(error_of(stored), ReplayMismatchError) else AFTER_AN_ERROR


def report(log: logging.Logger, stored: StoredRun, ticket: Ticket, outage: Outage, error: BaseException | None) -> None:
    """Log how an attempt has left the run."""
    run_id = ticket.run_id
    status = stored.row.status
    if stored.row.problem and not ending(stored):
        log.warning("Run %s is left to other workers: this one cannot resume it.", run_id)
    elif status == "failed" and ticket.crashes >= MOST_CRASHES:
        log.error("Run %s is set aside: its worker died %d times in a row.", run_id, ticket.crashes)
    elif status == "failed" and error:
        log.warning("Run %s failed with %s.", run_id, loggable(error))
    elif status == "paused":
        log.info("Run %s is paused for %s.", run_id, ", ".join(stored.log.end["waiting"]))
    elif outage.error and status == "queued":
        level = logging.INFO if outage.is_lack_of_room else logging.WARNING
        log.log(level, "Run %s waits %.0f s for %s.", run_id, max(ticket.not_before - time.time(), 0), outage.cause)
    elif error and ticket.due and ticket.due > time.time():
        log.warning("Run %s will be tried again: %s", run_id, loggable(error))
    else:
        log.info("Run %s is %s.", run_id, status)


def loggable(error: BaseException) -> str:
    """What a log may say of an error. Most messages could quote a run, so only their class is given."""
    return str(error) if isinstance(error, JournalError) else type(error).__name__
