"""What differs between the back ends: how a worker is reminded of a run."""

import asyncio
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial

from surefoot.journal import Journal, open_journal
from surefoot.journal.queue import tickets as queue
from surefoot.journal.queue.tickets import Ticket
from surefoot.worker.runner import Runner, loggable
from surefoot.worker.submission import Submission

POLL = 0.2  # Seconds between two looks at the queue, unless this process has itself made something due.
TAKEN_EVERY = 0.15  # The runs that workers have are read no more often than this.


class Backend(ABC):
    task_queue: str

    def __init__(self, concurrency: int, grace: float) -> None:
        self.concurrency, self.grace = concurrency, grace
        self._taken_at = 0.0

    @abstractmethod
    async def submit(self, journal: Journal, submission: Submission) -> None:
        """Store a run, and see to it that a worker hears of it."""

    @abstractmethod
    async def serve(self, runner: Runner, started: asyncio.Event, stop: asyncio.Event) -> None:
        """Take runs until `stop` is set, and then hand them over."""

    @abstractmethod
    async def look(self, runner: Runner) -> None:
        """Act on what the queue says now."""

    async def taken(self, runner: Runner) -> list[tuple[Ticket, str, float]]:
        """Stop those of our runs that are to stop. Returns all that workers have, or nothing if it is too soon."""
        if time.monotonic() - self._taken_at < TAKEN_EVERY:
            return []
        self._taken_at = time.monotonic()
        taken = await runner.journal.db.read(partial(queue.taken, task_queue=self.task_queue))
        runner.pass_on_stops(taken)
        return taken

    async def poll(self, runner: Runner) -> None:
        """Keep looking at the queue, until cancelled."""
        loop, hurry, failing = asyncio.get_running_loop(), asyncio.Event(), False
        runner.hurry = hurry.set
        while True:
            hurry.clear()
            runner.forget_old_rests()
            try:
                if not runner.journal.db.is_open():  # Its file may have been replaced, as by a backup.
                    runner.journal = await open_journal()
                await self.look(runner)
                failing = False
            except Exception as error:
                if not failing:
                    runner.log.warning("The queue will be tried again: %s", loggable(error))
                failing = True
                await asyncio.sleep(1)
            timer = loop.call_later(POLL, hurry.set)
            try:
                await hurry.wait()
            finally:
                timer.cancel()


async def end(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
    with suppress(asyncio.CancelledError):
        task.result()
