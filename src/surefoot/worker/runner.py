"""What a worker does with a run that it is reminded of. The embedded and the Temporal back end share all of it."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

from surefoot.errors import JournalError, ReplayMismatchError, RunBusyError, SurefootError
from surefoot.journal import Journal
from surefoot.journal import owner as owners
from surefoot.journal.db.connection import Connection
from surefoot.journal.following.watching import Poller
from surefoot.journal.queue import tickets as queue
from surefoot.journal.queue.tickets import Ticket
from surefoot.journal.store import StoredRun
from surefoot.runs.deps import DepsMaker
from surefoot.runs.following import can_go_on
from surefoot.worker.attempt import Attempt, Outage

MOST_CRASHES = 5  # A run that this many workers in a row have died with, while it got no further, is given up.
SUSPECT_AFTER = 2  # From this many, such runs start one by one, so that the guilty one takes no others with it.
HEAD_START = 3.0  # Seconds that a suspect has to itself.
SET_ASIDE_FOR = 3600.0  # A run that the code cannot resume is tried again this often, and as workers come and go.
AFTER_AN_ERROR = 60.0  # The same, if the code raised on its way through the run's past, as a deps factory may.
AFTER_A_CUT = 1.0  # Seconds before a run that was cut short is taken up again.
LONGEST_OUTAGE = 3600.0
LONGEST_BACKOFF = 60.0  # Seconds between two tries during a provider's outage, at most, unless each may be billed.
LONGEST_REST = 60.0  # A run that this worker cannot read or write is left alone for 1 s, then 2 s, and so on to this.
OTHER_OWNER = 5.0  # How often to look at a submitted run that someone has resumed by hand.

# "waiting" is for a reminder, "busy" means that someone else has it, and "ready" that it can go on at once.
Standing = Literal["done", "failed", "cancelled", "missing", "waiting", "busy", "ready"]


class _Rest(NamedTuple):
    seconds: float
    until: float


class Runner:
    def __init__(
        self, journal: Journal, targets: Mapping[str, object], deps: DepsMaker | None, task_queue: str
    ) -> None:
        self.journal, self.targets, self.task_queue = journal, targets, task_queue
        self.log = logging.getLogger("surefoot.worker" if task_queue == queue.EMBEDDED else "surefoot.temporal")
        self.attempts: dict[str, Attempt] = {}  # The runs that this worker has now.
        self.hurry: Callable[[], object] = lambda: None  # Called when a run may have become due.
        self.leaving = False
        self._deps = deps
        self._suspects = asyncio.Lock()
        self._has_set_aside = False
        self._rests: dict[str, _Rest] = {}

    async def advance(self, run_id: str, lease: float = owners.LEASE) -> Standing:
        """Take a run as far as it will go, if it can go on now."""
        try:
            standing = await self._advance(run_id, lease)
        except Exception as error:
            # It may be this run alone, as when it is encrypted with a key that only newer workers have.
            seconds = min(2 * self.rest_of(run_id), LONGEST_REST) if run_id in self._rests else 1.0
            self._rests[run_id] = _Rest(seconds, time.monotonic() + seconds)
            self.log.warning("Run %s will be tried again: %s", run_id, loggable(error))
            return "busy"
        self._rests.pop(run_id, None)
        return standing

    def rest_of(self, run_id: str) -> float:
        """The seconds to leave a run alone for, after `advance` has found it busy."""
        return self._rests[run_id].seconds if run_id in self._rests else 1.0

    def resting(self) -> set[str]:
        """The runs that are being left alone."""
        now = time.monotonic()
        return {name for name, rest in self._rests.items() if rest.until > now}

    def forget_old_rests(self) -> None:
        """Another worker has dealt with the runs that have not come up again."""
        long_ago = time.monotonic() - LONGEST_REST
        self._rests = {name: rest for name, rest in self._rests.items() if rest.until > long_ago}

    async def _advance(self, run_id: str, lease: float) -> Standing:
        stored, ticket = await self.journal.db.read(partial(_read, self.journal, run_id))
        if stored is None:
            if ticket:
                await self.journal.db.write(partial(queue.forget, run_id=run_id))
            return "missing"
        if ticket is None:
            if _ending(stored) or not stored.log.was_submitted:
                return _ending(stored) or "missing"
            # Format 1 had no tickets, so a run that it stored gets one when its workflow first reaches a worker.
            ticket = Ticket(run_id, stored.row.agent, self.task_queue, lease)
            await self.journal.db.write(partial(queue.add, ticket=ticket))
        if run_id in self.attempts or ticket.is_attended(stored.row.updated):
            return "busy"
        standing, due = _judge(stored, ticket)
        if standing != "ready":
            leave = partial(_leave, replace(ticket, due=due), standing, stored)
            unchanged = await self.journal.db.write(leave, durable=False)
            self._announce(run_id)
            return standing if unchanged else "ready"
        progress = sum(effect.status != "started" for effect in stored.log.effects.values())
        crashes = (ticket.crashes if progress == ticket.progress else 0) + (ticket.worker is not None)
        outage = ticket.outage if progress == ticket.progress else None
        async with self._one_by_one(crashes >= SUSPECT_AFTER):
            return await self._take(stored, replace(ticket, crashes=crashes, progress=progress, outage=outage))

    def pass_on_stops(self, taken: list[tuple[Ticket, str, float]]) -> None:
        """Stop those of our runs that were cancelled or interrupted."""
        asked = {t.run_id: t.stop for t, status, _ in taken if status == "cancelled" or t.stop == "interrupt"}
        for run_id, attempt in self.attempts.items():
            # A run that was deleted has no ticket to say so.
            if run_id in asked or (attempt.is_shut_out and all(ticket.run_id != run_id for ticket, *_ in taken)):
                attempt.stop(asked.get(run_id))

    async def _take(self, stored: StoredRun, ticket: Ticket) -> Standing:
        run_id, worker = ticket.run_id, owners.new_owner()
        if self.leaving or run_id in self.attempts:
            return "busy"
        self.attempts[run_id] = attempt = Attempt(self.journal, self.targets, self._deps, _outage(ticket))
        owners.active.add(worker)
        try:
            taking = await self.journal.db.write(partial(queue.take, ticket=ticket, worker=worker), durable=False)
            if taking != "taken":
                return "waiting" if taking == "in line" else "ready"
            self.log.info(
                "Run %s of %s is taken up%s.", run_id, ticket.agent, " after a crash" if ticket.worker else ""
            )
            if ticket.stop == "interrupt":
                attempt.stop("interrupt")
            error: BaseException | None
            try:
                error = await attempt.run(stored, _given_up(ticket))
            except RunBusyError as refused:  # It has changed hands since it was read.
                error = refused
            return await self._let_go(run_id, worker, attempt, error)
        finally:
            owners.active.discard(worker)
            del self.attempts[run_id]
            self._announce(run_id)

    async def _let_go(self, run_id: str, worker: str, attempt: Attempt, error: BaseException | None) -> Standing:
        """Put the ticket back, or drop it. A decision may change it meanwhile, and then the run is read again."""
        while True:
            stored, ticket = await self.journal.db.read(partial(_read, self.journal, run_id))
            if stored is None or ticket is None:
                return (stored and _ending(stored)) or "missing"
            if ticket.worker != worker:
                # We were taken for dead. The outcomes that we have recorded since may be what the run waits for.
                await self.journal.db.write(partial(queue.wake, run_id=run_id))
                self.log.warning("Run %s was taken over by another worker.", run_id)
                return "busy"
            if attempt.outage.error:
                ticket.outage = ticket.outage or time.time()
                ticket.not_before = time.time() + _backoff(time.time() - ticket.outage, attempt.outage)
            standing, ticket.due = _judge(stored, ticket)
            if stored.row.problem and not _ending(stored):
                rest = SET_ASIDE_FOR if isinstance(error, ReplayMismatchError) else AFTER_AN_ERROR
                standing, ticket.due, ticket.set_aside = "waiting", time.time() + rest, 1
                self._has_set_aside = True
            elif standing == "ready" and stored.row.status != "paused" and attempt.was_cut_short:
                ticket.due, ticket.crashes = time.time() + AFTER_A_CUT, ticket.crashes + 1
            if await self.journal.db.write(partial(_leave, ticket, standing, stored), durable=False):
                _report(self.log, stored, ticket, error)
                return standing

    async def pass_on_set_aside(self) -> None:
        """For a worker that has stopped: have the others try the runs that it could not resume."""
        if self._has_set_aside:
            with suppress(JournalError):  # They come up again within the hour.
                retry = partial(queue.retry_set_aside, task_queue=self.task_queue, agents=list(self.targets))
                await self.journal.db.write(retry)

    def _announce(self, run_id: str) -> None:
        Poller.hurry(self.journal, run_id)
        self.hurry()

    @asynccontextmanager
    async def _one_by_one(self, is_suspect: bool) -> AsyncIterator[None]:
        """Keep a suspect waiting until the one before it has ended, or has had its head start."""
        if not is_suspect:
            yield
            return
        await self._suspects.acquire()
        released = asyncio.Event()

        def release() -> None:
            if not released.is_set():
                released.set()
                self._suspects.release()

        timer = asyncio.get_running_loop().call_later(HEAD_START, release)
        try:
            yield
        finally:
            timer.cancel()
            release()

    async def hand_over(self, run_id: str, advancing: asyncio.Task[Standing], patience: float) -> None:
        """Give a run back. Its calls in flight have `patience` seconds to end, and are then interrupted."""
        if (attempt := self.attempts.get(run_id)) and attempt.started_by is advancing:
            self.log.info("Run %s is being handed to another worker.", run_id)
            attempt.hand_over()
            await asyncio.wait([advancing], timeout=patience)
            for _ in range(2):  # The first stops the run. A second stops its last commit, if the journal is down.
                attempt.interrupt()
                await asyncio.wait([advancing], timeout=5)
        advancing.cancel()
        with suppress(asyncio.CancelledError, SurefootError):
            await advancing


def loggable(error: BaseException) -> str:
    return str(error) if isinstance(error, JournalError) else type(error).__name__  # Others may quote the run.


def _read(journal: Journal, run_id: str, db: Connection) -> tuple[StoredRun | None, Ticket | None]:
    return journal.read_run(db, run_id), queue.find(db, run_id)


def _ending(stored: StoredRun) -> Standing | None:
    endings: tuple[Standing, ...] = ("done", "failed", "cancelled")
    return next((ending for ending in endings if ending == stored.row.status), None)


def _judge(stored: StoredRun, ticket: Ticket) -> tuple[Standing, float | None]:
    """Where a run stands that no worker has, and when to look at it next."""
    row, now = stored.row, time.time()
    if ending := _ending(stored):
        return ending, None
    if row.state() == "running" and now - row.updated < ticket.lease:
        return "busy", now + OTHER_OWNER
    if ticket.stop == "interrupt":
        return "ready", now
    if row.status == "paused" and not can_go_on(stored):
        expiries = [stored.pending[name].expires_at for name in stored.log.end["waiting"]]
        return "waiting", min(filter(None, expiries), default=None)
    return ("waiting", ticket.not_before) if ticket.not_before > now else ("ready", now)


def _leave(ticket: Ticket, standing: Standing, stored: StoredRun, db: Connection) -> bool:
    if _ending(stored):
        return queue.remove(db, ticket)
    # A run that only waits for its provider keeps its conversation's turn, so that the order holds.
    steps_aside = ticket.set_aside or (standing == "waiting" and stored.row.status == "paused")
    return queue.put_back(db, ticket, keep_turn=not steps_aside)


def _outage(ticket: Ticket) -> Outage:
    lasted = time.time() - ticket.outage if ticket.outage else 0
    return Outage(is_waited_out=lasted < LONGEST_OUTAGE, is_known=ticket.outage is not None)


def _backoff(lasted: float, outage: Outage) -> float:
    """How long to leave a provider alone whose outage has lasted so long."""
    usual = max(lasted, 2.0) if outage.is_costly else min(max(lasted / 4, 1.0), LONGEST_BACKOFF)
    asked = outage.retry_after
    return min(max(usual * random.uniform(0.5, 1), asked), max(LONGEST_OUTAGE - lasted, 0))


def _given_up(ticket: Ticket) -> SurefootError | None:
    if ticket.crashes < MOST_CRASHES:
        return None
    return SurefootError(
        f"Run {ticket.run_id} was set aside, because its worker died {ticket.crashes} times in a row while it got no "
        "further. Find what it does that kills the process, and then submit it again with the same run_id."
    )


def _report(log: logging.Logger, stored: StoredRun, ticket: Ticket, error: BaseException | None) -> None:
    run_id, status = ticket.run_id, stored.row.status
    if ticket.set_aside:
        log.error("Run %s is set aside: this code cannot resume it. `surefoot runs show %s` says why.", run_id, run_id)
    elif status == "failed" and ticket.crashes >= MOST_CRASHES:
        log.error("Run %s is set aside: its worker died %d times in a row.", run_id, ticket.crashes)
    elif status == "failed" and error:
        log.warning("Run %s failed with %s.", run_id, loggable(error))
    elif status == "paused":
        log.info("Run %s is paused for %s.", run_id, ", ".join(stored.log.end["waiting"]))
    elif ticket.not_before > time.time() and status == "queued":
        log.warning("Run %s waits %.0f s for its model's provider.", run_id, ticket.not_before - time.time())
    elif error and ticket.due and ticket.due > time.time():
        log.warning("Run %s will be tried again: %s", run_id, loggable(error))
    else:
        log.info("Run %s is %s.", run_id, status)
