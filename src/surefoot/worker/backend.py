"""What the two back ends share. They differ in how a worker is reminded of a run."""

import asyncio
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial

from surefoot.journal import Journal, open_journal
from surefoot.journal.queue import due
from surefoot.journal.queue.tickets import Ticket
from surefoot.journal.submitting import Stored
from surefoot.worker.runner import Runner
from surefoot.worker.standings import Standing, loggable
from surefoot.worker.submission import Submission

POLL = 0.2  # Seconds between two looks at the queue, unless this process has itself made something due.
TAKEN_EVERY = 0.15  # The runs that workers have are read no more often than this.
TRIED_EVERY = 1.0  # Nor the runs that other workers could not go on with. Less often, if those are very many.


class QueueBackend(ABC):
    """A queue that runs are submitted to, and a way to serve it."""

    task_queue: str

    def __init__(self, concurrency: int, grace: float, fair_by: str | None) -> None:
        self.concurrency = concurrency
        self.grace = grace
        self.fair_by = fair_by
        self.slots: dict[str, asyncio.Task[Standing]] = {}  # The runs that `start` was called for, until they end.
        self.has_spare_slots = False  # At the last look, slots were left over after all that was due had got one.
        self._read_taken_at = 0.0
        self._read_tried_at = 0.0

    @abstractmethod
    async def submit(self, journal: Journal, submission: Submission) -> Stored:
        """Store a run, and see to it that a worker hears of it."""

    @abstractmethod
    async def serve(self, runner: Runner, started: asyncio.Event, stop: asyncio.Event) -> None:
        """Take runs until `stop` is set, and then hand them over. It sets `started` once it is taking them."""

    @abstractmethod
    async def look(self, runner: Runner) -> None:
        """Act on what the queue says now."""

    async def forget(self, run_id: str) -> None:  # noqa: B027
        """Drop any reminder that is kept outside the journal, of a run that was cancelled while no worker had it."""

    def offer(self, runner: Runner, run_id: str, *, is_new: bool) -> None:
        """Hear of a run that this process has just submitted. It is called on the worker's event loop."""
        runner.hurry()

    def start(self, runner: Runner, run_id: str, *, is_new: bool = False) -> None:
        """Advance a run in a task of its own."""

        async def advance() -> Standing:
            try:
                return await runner.advance(run_id, is_new=is_new)
            finally:
                del self.slots[run_id]
                if not self.has_spare_slots:
                    runner.hurry()

        if run_id not in self.slots and not runner.leaving:
            # Not the submitter's context, which may be that of another run.
            self.slots[run_id] = asyncio.create_task(advance(), context=runner.context.copy())

    async def hand_over(self, runner: Runner, patience: float) -> None:
        """Give back the runs that `start` was called for. Their calls in flight have `patience` seconds to end."""
        runner.leaving = True
        await asyncio.gather(*(runner.hand_over(name, task, patience) for name, task in self.slots.items()))

    async def taken(self, runner: Runner) -> list[due.Taken]:
        """Stop those of our runs that are to stop. Returns all that workers have, or nothing if it is too soon."""
        if time.monotonic() < self._read_taken_at:
            return []
        self._read_taken_at = time.monotonic() + TAKEN_EVERY
        taken = await runner.journal.db.read(partial(due.taken, task_queue=self.task_queue))
        runner.pass_on_stops(taken)
        return taken

    async def tried_by_others(self, runner: Runner, room: int) -> list[Ticket]:
        """Up to `room` runs that this worker should try because others could not, or none if it is too soon."""
        began = time.monotonic()
        if began < self._read_tried_at or room <= 0:
            return []
        agents = list(runner.targets)
        read = partial(due.tried_by_others, task_queue=self.task_queue, agents=agents, worker=runner.name, limit=room)
        tickets = await runner.journal.db.read(read)
        took = time.monotonic() - began
        self._read_tried_at = began + (POLL if tickets else min(max(TRIED_EVERY, 100 * took), 2 * TRIED_EVERY))
        resting = runner.resting()
        return [ticket for ticket in tickets if ticket.run_id not in resting]

    async def poll(self, runner: Runner) -> None:
        """Keep looking at the queue, until cancelled."""
        hurry = asyncio.Event()
        runner.hurry = hurry.set
        is_failing = False
        while True:
            hurry.clear()
            runner.forget_old_rests()
            try:
                if not runner.journal.db.is_open():  # Its file may have been replaced, as by a backup.
                    runner.journal = await open_journal()
                await self.look(runner)
                is_failing = False
            except Exception as error:
                if not is_failing:
                    runner.log.warning("The queue will be tried again: %s", loggable(error))
                is_failing = True
                await asyncio.sleep(1)
            await until_set(hurry, POLL)


async def until_set(event: asyncio.Event, seconds: float) -> None:
    """Wait for an event, and set it after that many seconds if nobody else has."""
    timer = asyncio.get_running_loop().call_later(seconds, event.set)
    try:
        await event.wait()
    finally:
        timer.cancel()


async def end(task: asyncio.Task[None]) -> None:
    """Cancel a task and wait for it. Raises what it had failed with, if anything."""
    task.cancel()
    await asyncio.wait([task])
    with suppress(asyncio.CancelledError):
        task.result()
