"""The back end with no server: the worker polls the journal for what is due."""

import asyncio
import time
from collections.abc import Sequence

from surefoot.journal import Journal
from surefoot.journal.queue.tickets import EMBEDDED, Ticket
from surefoot.journal.submitting import Stored
from surefoot.worker.backend import QueueBackend, end
from surefoot.worker.fairness import Rota
from surefoot.worker.runner import Runner
from surefoot.worker.submission import Submission


class Embedded(QueueBackend):
    """Serves the runs of `agents` straight from the journal."""

    task_queue = EMBEDDED

    def __init__(self, agents: Sequence[str], concurrency: int, grace: float, fair_by: str | None) -> None:
        super().__init__(concurrency, grace, fair_by)
        self._rota = Rota(agents, fair_by)

    async def submit(self, journal: Journal, submission: Submission) -> Stored:
        ticket = Ticket(submission.run_id, submission.agent, conversation_id=submission.conversation_id)
        ticket.due = time.time()
        return await submission.store(journal, ticket)

    def offer(self, runner: Runner, run_id: str, *, is_new: bool) -> None:
        """While nothing else is due, a new run goes straight to a slot."""
        self.has_spare_slots &= self._free_slots() > 0
        if is_new and self.has_spare_slots:
            self.start(runner, run_id, is_new=True)
        else:
            runner.hurry()

    async def serve(self, runner: Runner, started: asyncio.Event, stop: asyncio.Event) -> None:
        polling = asyncio.create_task(self.poll(runner))
        started.set()
        patience = 0.0
        try:
            await stop.wait()
            runner.leaving = True
            if self.slots:
                await asyncio.wait(self.slots.values(), timeout=self.grace / 2)
            patience = self.grace / 2
        finally:
            await self.hand_over(runner, patience)
            await end(polling)

    async def look(self, runner: Runner) -> None:
        taken = await self.taken(runner)
        if runner.leaving:
            return
        resting = runner.resting()
        for ticket, _, last_write in taken:
            is_for_us = ticket.agent in runner.targets and ticket.run_id not in resting
            if is_for_us and self._free_slots() and not ticket.is_attended(last_write):
                self.start(runner, ticket.run_id)
        for ticket in await self.tried_by_others(runner, self._free_slots()):
            self.start(runner, ticket.run_id)
        if self._free_slots():
            starting = self.slots.keys() - runner.claimed()  # They are due until their tickets are taken.
            due = await self._rota.next_runs(runner.journal.db, self._free_slots(), resting | starting)
            for run in due[: self._free_slots()]:
                self.start(runner, run.run_id, is_new=run.is_new)
        self.has_spare_slots = self._free_slots() > 0

    def _free_slots(self) -> int:
        return self.concurrency - len(self.slots)
