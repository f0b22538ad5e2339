"""The back end with no server: the worker polls the journal for what is due."""

import asyncio
import time
from functools import partial

from surefoot.journal import Journal
from surefoot.journal.queue import tickets as queue
from surefoot.journal.queue.tickets import Ticket
from surefoot.worker.backend import Backend, end
from surefoot.worker.runner import Runner, Standing
from surefoot.worker.submission import Submission


class Embedded(Backend):
    task_queue = queue.EMBEDDED

    def __init__(self, concurrency: int, grace: float) -> None:
        super().__init__(concurrency, grace)
        self._slots: dict[str, asyncio.Task[Standing]] = {}

    async def submit(self, journal: Journal, submission: Submission) -> None:
        ticket = Ticket(submission.run_id, submission.agent, conversation_id=submission.conversation_id)
        ticket.due = time.time()
        await submission.store(journal, ticket)

    async def serve(self, runner: Runner, started: asyncio.Event, stop: asyncio.Event) -> None:
        polling = asyncio.create_task(self.poll(runner))
        started.set()
        patience = 0.0
        try:
            await stop.wait()
            runner.leaving = True
            if self._slots:
                await asyncio.wait(self._slots.values(), timeout=self.grace / 2)
            patience = self.grace / 2
        finally:
            runner.leaving = True
            await asyncio.gather(*(runner.hand_over(name, task, patience) for name, task in self._slots.items()))
            await end(polling)

    async def look(self, runner: Runner) -> None:
        db, agents = runner.journal.db, list(runner.targets)
        others = [(t, at) for t, _, at in await self.taken(runner) if t.run_id not in self._slots and t.agent in agents]
        abandoned = [ticket.run_id for ticket, last_write in others if not ticket.is_attended(last_write)]
        if len(self._slots) >= self.concurrency or runner.leaving:
            return
        # A run stays due for a moment after it has got a slot, so more are asked for than there is room for.
        resting = runner.resting()
        limit = self.concurrency - len(runner.attempts) + len(resting)
        due = await db.read(partial(queue.due_for_agents, agents=agents, limit=limit))
        for run_id in (name for name in (*abandoned, *due) if name not in resting):
            if run_id not in self._slots and len(self._slots) < self.concurrency and not runner.leaving:
                self._slots[run_id] = asyncio.create_task(self._advance(runner, run_id))

    async def _advance(self, runner: Runner, run_id: str) -> Standing:
        try:
            return await runner.advance(run_id)
        finally:
            del self._slots[run_id]
            runner.hurry()
