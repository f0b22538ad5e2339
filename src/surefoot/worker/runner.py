"""What a worker does with a run that it is reminded of. The embedded and the Temporal back end share all of it."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from surefoot.errors import RunBusyError, SurefootError
from surefoot.journal import Journal, submitting
from surefoot.journal import owner as owners
from surefoot.journal.db.connection import Connection
from surefoot.journal.following.watching import Poller
from surefoot.journal.queue import notices
from surefoot.journal.queue import tickets as queue
from surefoot.journal.queue.due import Taken
from surefoot.journal.queue.tickets import Ticket
from surefoot.journal.store import StoredRun
from surefoot.runs.deps import DepsMaker
from surefoot.tools.reconciling import names_with_reconcile
from surefoot.worker import standings
from surefoot.worker.attempt import RunAttempt
from surefoot.worker.outages import Outage
from surefoot.worker.standings import Standing, loggable
from surefoot.worker.suspects import SUSPECT_AFTER, Suspects, verdict_on

OFFERED_FOR = 3.0  # Seconds that other workers have to take a run that one cannot resume, before it is set aside.
AFTER_A_CUT = 1.0  # Seconds before a run that was cut short is taken up again.
LONGEST_REST = 60.0  # A run that this worker cannot read or write is left alone for 1 s, then 2 s, and so on to this.
BETWEEN_SUSPECTS = 0.3  # How often a suspect asks whether it is its turn.


class _NotItsTurn(Exception):
    """The run is suspected of killing workers, and has to wait for another that is."""


class _Rest(NamedTuple):
    """For how long this worker is leaving a run alone."""

    seconds: float
    until: float


class Runner:
    """Takes up runs, one call of `advance` each, and leaves each ticket saying when its run should next be looked at.

    `targets` are the agents and skills that it serves, by each name that they have or had.
    """

    def __init__(
        self, journal: Journal, targets: Mapping[str, object], deps: DepsMaker | None, task_queue: str
    ) -> None:
        self.journal = journal
        self.targets = targets
        self.task_queue = task_queue
        self.name = os.urandom(6).hex()  # For the `tried_by` of tickets.
        self.log = logging.getLogger("surefoot.worker" if task_queue == queue.EMBEDDED else "surefoot.temporal")
        self.attempts: dict[str, RunAttempt] = {}  # The runs that this worker has now.
        self.hurry: Callable[[], object] = lambda: None  # Called when a run may have become due.
        self.on_news: Callable[[], object] = lambda: None  # Called when a run has paused or failed.
        self.leaving = False
        self.context = copy_context()  # In which the worker was entered.
        self._deps = deps
        self._suspects = Suspects()
        self._without_room: dict[str, None] = {}  # The runs that have stepped aside for room, the earliest first.
        self._rests: dict[str, _Rest] = {}

    async def advance(self, run_id: str, lease: float = owners.LEASE, *, is_new: bool = False) -> Standing:
        """Take a run as far as it will go, if it can go on now. `is_new`: it is likely to be as it was submitted."""
        try:
            standing = (is_new and await self._take_new(run_id)) or await self._advance(run_id, lease)
        except _NotItsTurn:
            self._rest(run_id, BETWEEN_SUSPECTS)
            return "busy"
        except Exception as error:
            # It may be this run alone, as when it is encrypted with a key that only newer workers have.
            self._rest(run_id, min(2 * self.rest_of(run_id), LONGEST_REST) if run_id in self._rests else 1.0)
            self.log.warning("Run %s will be tried again: %s", run_id, loggable(error))
            return "busy"
        self._rests.pop(run_id, None)
        return standing

    def _rest(self, run_id: str, seconds: float) -> None:
        self._rests[run_id] = _Rest(seconds, time.monotonic() + seconds)

    def rest_of(self, run_id: str) -> float:
        """The seconds to leave a run alone for, after `advance` has found it busy."""
        return self._rests[run_id].seconds if run_id in self._rests else 1.0

    def claimed(self) -> set[str]:
        """The runs that this worker owns now."""
        return {run_id for run_id, attempt in self.attempts.items() if attempt.has_claimed}

    def resting(self) -> set[str]:
        """The runs that are being left alone."""
        now = time.monotonic()
        return {name for name, rest in self._rests.items() if rest.until > now}

    def forget_old_rests(self) -> None:
        """Another worker has dealt with the runs that have not come up again."""
        long_ago = time.monotonic() - LONGEST_REST
        self._rests = {name: rest for name, rest in self._rests.items() if rest.until > long_ago}

    async def _advance(self, run_id: str, lease: float) -> Standing:
        """Read the run, and do what it calls for."""
        stored, ticket = await self.journal.db.read(partial(standings.read, self.journal, run_id))
        if stored is None:
            if ticket:
                await self.journal.db.write(partial(queue.forget, run_id=run_id))
            return "missing"
        if ticket is None:
            if standings.ending(stored) or not stored.log.was_submitted:
                return standings.ending(stored) or "missing"
            ticket = await self.journal.db.write(partial(submitting.give_ticket, stored.row, self.task_queue, lease))
        if run_id in self.attempts or ticket.is_attended(stored.row.updated):
            return "busy"
        standing, due = standings.judge(stored, ticket)
        is_new_to_us = self.name not in ticket.tried_by
        if standing == "waiting" and is_new_to_us and standings.left_to_a_person(stored) & names_with_reconcile:
            standing = "ready"  # A deploy may have given the tool its look-up.
        if standing != "ready":
            return await self._leave_alone(stored, replace(ticket, due=due), standing)
        if stored.row.problem and not (is_new_to_us or ticket.set_aside):
            return await self._set_aside(stored, ticket)
        return await self._take_in_its_turn(stored, ticket)

    async def _take_in_its_turn(self, stored: StoredRun, ticket: Ticket) -> Standing:
        """Count the death of its last worker, if there was one. A run that is suspected of it has to take its turn."""
        run_id = ticket.run_id
        progress = sum(effect.status != "started" for effect in stored.log.effects.values())
        if progress != ticket.progress:
            ticket = replace(ticket, progress=progress, crashes=0, outage=None)
        if ticket.worker is not None:
            ticket.crashes += 1
        if ticket.crashes < SUSPECT_AFTER:
            return await self._take(stored, ticket)
        lived = max(stored.row.updated - ticket.taken, 0)
        if not self._suspects.may_start(run_id, lived):
            raise _NotItsTurn
        clear = partial(self.journal.db.write, partial(queue.clear_of_crashes, run_id=run_id))
        with self._suspects.trial(run_id, lived, clear):
            return await self._take(stored, ticket)

    async def _leave_alone(self, stored: StoredRun, ticket: Ticket, standing: Standing) -> Standing:
        """Deal with the ticket of a run that has ended, or cannot go on yet."""
        ticket.tried_by = self._signed(ticket) if ticket.set_aside or standings.left_to_a_person(stored) else ""
        is_unchanged = await self.journal.db.write(partial(standings.leave, ticket, standing, stored), durable=False)
        self._announce(ticket.run_id)
        return standing if is_unchanged else "ready"

    def _signed(self, ticket: Ticket) -> str:
        """Its `tried_by`, with this worker's name."""
        return " ".join({*ticket.tried_by.split(), self.name})

    async def _set_aside(self, stored: StoredRun, ticket: Ticket) -> Standing:
        """This worker could not resume the run, and no other has since."""
        offer_ends = stored.row.updated + OFFERED_FOR
        if time.time() < offer_ends:
            ticket.due = offer_ends
        else:
            ticket.due = time.time() + standings.rest_when_set_aside(stored)
            ticket.set_aside = 1

        def write(db: Connection) -> bool:
            is_unchanged = standings.leave(ticket, "waiting", stored, db)
            if is_unchanged and ticket.set_aside:
                # One notice for each problem, however many workers meet it.
                problem = self.journal.fingerprint(f"{ticket.progress} {stored.row.problem}".encode())
                notices.add(db, ticket.run_id, "set_aside", problem)
            return is_unchanged

        if not await self.journal.db.write(write, durable=False):
            return "ready"
        if ticket.set_aside:
            message = "Run %s is set aside: this code cannot resume it. `surefoot runs show %s` says why."
            self.log.error(message, ticket.run_id, ticket.run_id)
        self._announce(ticket.run_id)
        return "waiting"

    def pass_on_stops(self, taken: list[Taken]) -> None:
        """Stop those of our runs that were cancelled or interrupted."""
        tickets = {each.ticket.run_id: each for each in taken}
        for run_id, attempt in self.attempts.items():
            found = tickets.get(run_id)
            if found and (found.status == "cancelled" or found.ticket.stop == "interrupt"):
                attempt.stop(found.ticket.stop)
            elif not found and attempt.is_shut_out:  # A run that was deleted has no ticket to say so.
                attempt.stop(None)

    async def _take_new(self, run_id: str) -> Standing | None:
        """The short way for a run with no past. None if it turns out to need the long one."""
        if self.leaving or run_id in self.attempts:
            return None
        with self._attempt_at(run_id, Outage(None)) as (attempt, worker):
            try:
                agent = await attempt.claim_new(run_id, worker)
            except RunBusyError:
                return None
            self.log.info("Run %s of %s is taken up.", run_id, agent)
            error = await attempt.run()
            if error is not None:
                return await self._let_go(Ticket(run_id, agent), worker, attempt, error)
            self.log.info("Run %s is done.", run_id)
            await self._pass_on_room(run_id, attempt.outage)
            return "done"

    async def _take(self, stored: StoredRun, ticket: Ticket) -> Standing:
        run_id = ticket.run_id
        if self.leaving or run_id in self.attempts:
            return "busy"
        self._without_room.pop(run_id, None)
        with self._attempt_at(run_id, Outage(ticket.outage)) as (attempt, worker):
            taking = await self.journal.db.write(partial(queue.take, ticket=ticket, worker=worker), durable=False)
            if taking != "taken":
                self.hurry()
                return "waiting" if taking == "in line" else "ready"
            after_crash = " after a crash" if ticket.worker else ""
            self.log.info("Run %s of %s is taken up%s.", run_id, ticket.agent, after_crash)
            if ticket.stop == "interrupt":
                attempt.stop("interrupt")
            try:
                await attempt.claim(stored)
            except RunBusyError as refused:  # It has changed hands since it was read.
                return await self._let_go(ticket, worker, attempt, refused)
            return await self._let_go(ticket, worker, attempt, await attempt.run(verdict_on(ticket)))

    @contextmanager
    def _attempt_at(self, run_id: str, outage: Outage) -> Iterator[tuple[RunAttempt, str]]:
        """A new attempt, and the name under which it takes the ticket. That name counts as alive during the block."""
        worker = owners.new_owner()
        self.attempts[run_id] = attempt = RunAttempt(self.journal, self.targets, self._deps, outage)
        owners.active.add(worker)
        try:
            yield attempt, worker
        finally:
            owners.active.discard(worker)
            del self.attempts[run_id]
            Poller.hurry(self.journal, run_id)

    async def _let_go(self, before: Ticket, worker: str, attempt: RunAttempt, error: BaseException | None) -> Standing:
        """Put the ticket back, or drop it. A decision may change it meanwhile, and then the run is read again."""
        run_id = before.run_id
        while True:
            stored, ticket = await self.journal.db.read(partial(standings.read, self.journal, run_id))
            if stored is None or ticket is None:
                return (stored and standings.ending(stored)) or "missing"
            if ticket.worker != worker:
                # We were taken for dead. The outcomes that we have recorded since may be what the run waits for.
                await self.journal.db.write(partial(queue.wake, run_id=run_id))
                self.log.warning("Run %s was taken over by another worker.", run_id)
                return "busy"
            if attempt.outage.error:
                attempt.outage.postpone(ticket)
            elif stored.row.status == "paused" and not stored.row.problem:
                ticket.outage = None
            standing, ticket.due = standings.judge(stored, ticket)
            if stored.row.problem and not standings.ending(stored):
                standing = "waiting"
                ticket.tried_by = self._signed(before)
                ticket.set_aside = before.set_aside
                ticket.due = time.time() + (standings.rest_when_set_aside(stored) if ticket.set_aside else OFFERED_FOR)
            elif standings.left_to_a_person(stored):
                ticket.tried_by = self._signed(before)
            elif standing == "ready" and stored.row.status != "paused" and attempt.was_cut_short:
                ticket.due = time.time() + AFTER_A_CUT
                ticket.crashes += 1
            if await self.journal.db.write(partial(standings.leave, ticket, standing, stored), durable=False):
                standings.report(self.log, stored, ticket, attempt.outage, error)
                await self._pass_on_room(run_id, attempt.outage)
                self.hurry()
                if stored.row.status in ("paused", "failed"):
                    self.on_news()
                return standing

    async def _pass_on_room(self, run_id: str, outage: Outage) -> None:
        """A run that has stopped may leave room in a Budget, so the one that has waited longest for some is woken."""
        if outage.is_lack_of_room:
            self._without_room[run_id] = None
        elif self._without_room:
            first = next(iter(self._without_room))
            del self._without_room[first]
            await self.journal.db.write(partial(queue.end_backoff, run_id=first), durable=False)
            self.hurry()

    def _announce(self, run_id: str) -> None:
        Poller.hurry(self.journal, run_id)
        self.hurry()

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
