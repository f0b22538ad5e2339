"""The handle of a submitted run."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from surefoot.agent.runnable import AgentRunnable
from surefoot.config import check_id
from surefoot.errors import UsageError
from surefoot.journal import Journal, open_journal
from surefoot.journal.following.watching import Poller
from surefoot.journal.queue import tickets as queue
from surefoot.journal.store import StoredRun
from surefoot.kernel import runnable_of
from surefoot.runs.following import result_of, until_done
from surefoot.worker.backend import QueueBackend

if TYPE_CHECKING:
    from temporalio.client import Client


class Origin(NamedTuple):
    """What a handle knows of the worker that made it."""

    backend: QueueBackend
    targets: Mapping[str, object]  # By each name that they have or had.


class RunHandle:
    """A submitted run, which can be waited for or cancelled. Dropping the handle does not affect the run.

    `Worker.submit` and `Worker.handle` give one. A process that has the workers' journal but not their code makes one
    from its Temporal client, as `RunHandle(client, run_id)`.
    """

    def __init__(self, client: "Client | Origin", run_id: str) -> None:
        self.run_id = check_id(run_id, "run_id")
        self._fleet = None
        if isinstance(client, Origin):
            self._origin = client
        else:
            from surefoot.worker.fleet import Fleet  # It needs an extra.

            self._fleet = Fleet(client)
            self._origin = Origin(self._fleet, {})

    def __repr__(self) -> str:
        return f"RunHandle({self.run_id!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RunHandle) and other.run_id == self.run_id

    def __hash__(self) -> int:
        return hash(self.run_id)

    async def result(self, response_model: Any = None) -> Any:
        """Wait, through any pauses, for what the agent or skill returns, or raise what it raised.

        Where the agent's code is not at hand, a typed output is plain JSON data, unless `response_model` gives its
        type. It also raises if the run is cancelled, or set aside.
        """
        journal = await open_journal()
        stored = await self._until_done(journal)
        target = self._origin.targets.get(stored.row.agent)
        runnable = target and runnable_of(target)
        own_output = runnable.output if isinstance(runnable, AgentRunnable) else None
        return result_of(journal, stored, response_model, own_output)

    async def cancel(self) -> None:
        """Stop the run. Nothing more starts, but a side effect under way finishes and is recorded.

        It returns at once. Raises UsageError if the run is already done.
        """
        journal = await open_journal()
        await journal.load(self.run_id)
        if not await journal.cancel(self.run_id, "cancel"):
            raise UsageError(f"Run {self.run_id} is done, so there is nothing to cancel.")
        Poller.hurry(journal, self.run_id)
        ticket = await journal.db.read(partial(queue.find, run_id=self.run_id))
        if ticket and ticket.worker is None:
            await self._origin.backend.forget(self.run_id)

    async def _until_done(self, journal: Journal) -> StoredRun:
        if self._fleet is None:
            return await until_done(journal, self.run_id)
        # This process may have another journal than the workers, which only the workflow can show.
        done = asyncio.create_task(until_done(journal, self.run_id))
        orphaned = asyncio.create_task(self._fleet.until_workflow_ends(journal, self.run_id))
        try:
            await asyncio.wait([done, orphaned], return_when=asyncio.FIRST_COMPLETED)
            if orphaned.done() and (not done.done() or done.exception()):
                orphaned.result()
            return await done
        finally:
            for task in (done, orphaned):
                if not task.cancel() and not task.cancelled():
                    task.exception()  # Or asyncio logs that nobody has seen it.
