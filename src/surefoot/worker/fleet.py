"""The back end for many machines: Temporal hands runs to workers, and the journal says what becomes of them."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from surefoot.errors import JournalError, SurefootError, UsageError, missing_extra
from surefoot.journal import Journal
from surefoot.journal.queue import tickets as queue
from surefoot.journal.queue.tickets import Ticket
from surefoot.worker.backend import Backend, end
from surefoot.worker.runner import Runner
from surefoot.worker.submission import Submission

try:
    from temporalio import activity
    from temporalio.client import Client
    from temporalio.common import WorkflowIDConflictPolicy as Conflict
    from temporalio.exceptions import ApplicationError, ApplicationErrorCategory, WorkflowAlreadyStartedError
    from temporalio.service import RPCError
    from temporalio.worker import Worker
    from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions
except ImportError:
    raise missing_extra("temporal", "A worker on Temporal") from None

from surefoot.worker.workflow import ADVANCE, CANCEL, NOT_FOUND, WAKE, RunWorkflow

TAKE_OVER_AFTER = 10  # Seconds of silence before a worker loses a run, by default.
SLOW_LOOK = 6 * 3600.0  # A waiting run is looked at this often, in case a signal was lost.
REMIND_AFTER = 30.0  # If whoever set out to tell Temporal of a run has died, another worker does after this long.
_BATCH = 50


class Fleet(Backend):
    def __init__(
        self, client: object, task_queue: str, concurrency: int = 0, grace: float = 0, lease: int = TAKE_OVER_AFTER
    ) -> None:
        if not isinstance(client, Client):
            raise UsageError(f"The Temporal client must be a temporalio.client.Client, not a {type(client).__name__}.")
        super().__init__(concurrency, grace)
        self.client, self.task_queue, self.lease = client, task_queue, lease

    async def submit(self, journal: Journal, submission: Submission) -> None:
        check_shared(journal)
        ticket = Ticket(submission.run_id, submission.agent, self.task_queue, self.lease, submission.conversation_id)
        ticket.due = time.time() + REMIND_AFTER
        if (stored := await submission.store(journal, ticket)) == "ended":
            return
        try:
            await self._start_anew(ticket, has_failed=stored == "queued again")
        except RPCError as error:
            failure = SurefootError(
                f"Run {ticket.run_id} is stored, but Temporal did not take it: {error}. "
                "A worker starts it once Temporal can be reached."
            )
            failure.run_id = ticket.run_id
            raise failure from error

    async def serve(self, runner: Runner, started: asyncio.Event, stop: asyncio.Event) -> None:
        check_shared(runner.journal)
        activities = _Activities(runner, self.grace / 2)
        worker = Worker(
            self.client,
            task_queue=self.task_queue,
            workflows=[RunWorkflow],
            activities=[activities.advance, activities.cancel],
            workflow_runner=SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_modules("surefoot")),
            max_cached_workflows=0,  # No workflow sticks to a worker, so none waits for a dead one.
            max_concurrent_workflow_tasks=8,  # With no limit a whole backlog is taken on at once, and times out.
            max_concurrent_activities=self.concurrency,
            max_heartbeat_throttle_interval=timedelta(seconds=2),
            graceful_shutdown_timeout=timedelta(seconds=self.grace / 2),
        )
        polling = asyncio.create_task(self.poll(runner))
        try:
            async with worker:
                started.set()
                await stop.wait()
                runner.leaving = True
        finally:
            await end(polling)

    async def look(self, runner: Runner) -> None:
        db = runner.journal.db
        if runner.attempts:
            await self.taken(runner)
        if runner.leaving or not await db.read(partial(queue.due_on_task_queue, task_queue=self.task_queue, limit=1)):
            return
        until = time.time() + REMIND_AFTER
        tickets = await db.write(partial(queue.reserve_due, task_queue=self.task_queue, limit=_BATCH, until=until))
        results = await asyncio.gather(*map(self._wake, tickets), return_exceptions=True)
        told = [ticket.run_id for ticket, error in zip(tickets, results, strict=True) if error is None]
        await db.write(partial(queue.drop_reminders, run_ids=told, postponed_until=until), durable=False)
        if error := next(filter(None, results), None):
            raise error
        if len(tickets) == _BATCH:
            runner.hurry()

    async def _start_anew(self, ticket: Ticket, *, has_failed: bool) -> None:
        try:
            await self._start(ticket, Conflict.FAIL)
        except WorkflowAlreadyStartedError:
            # The workflow of a run that has failed is about to end, and one on another queue may have no workers.
            found = await self.client.get_workflow_handle(workflow_id(ticket.run_id)).describe()
            if has_failed or found.task_queue != self.task_queue:
                await self._start(ticket, Conflict.TERMINATE_EXISTING)
            else:
                await self._wake(ticket)

    async def _wake(self, ticket: Ticket) -> None:
        """This starts the workflow if it has been lost."""
        await self._start(ticket, Conflict.USE_EXISTING, WAKE)

    async def _start(self, ticket: Ticket, if_running: Conflict, signal: str | None = None) -> None:
        await self.client.start_workflow(
            RunWorkflow.run,
            args=[ticket.run_id, ticket.lease],
            id=workflow_id(ticket.run_id),
            task_queue=self.task_queue,
            id_conflict_policy=if_running,
            task_timeout=timedelta(seconds=min(ticket.lease, 10)),
            start_signal=signal,
        )


@dataclass
class _Activities:
    runner: Runner
    patience: float  # How long calls in flight may take once their run is to be handed over.

    @activity.defn(name=ADVANCE)
    async def advance(self, run_id: str) -> float | None:
        """Returns the seconds until the next look, or None if the run is done. Temporal learns none of its text."""
        lease = activity.info().heartbeat_timeout or timedelta(seconds=TAKE_OVER_AFTER)
        advancing = asyncio.create_task(self.runner.advance(run_id, lease.total_seconds()))
        beating = asyncio.create_task(_beat())
        try:
            await asyncio.wait([advancing])
        except asyncio.CancelledError:
            await self.runner.hand_over(run_id, advancing, self.patience)
        finally:
            beating.cancel()
        standing = "busy" if advancing.cancelled() else advancing.result()
        if standing in ("done", "waiting"):
            return None if standing == "done" else SLOW_LOOK
        if standing == "missing":
            raise ApplicationError("The worker's journal has no such run.", type=NOT_FOUND, non_retryable=True)
        raise ApplicationError(
            f"The run is {standing}.",
            non_retryable=standing in ("failed", "cancelled"),
            next_retry_delay=timedelta(seconds=self.runner.rest_of(run_id)),
            category=ApplicationErrorCategory.BENIGN,
        )

    @activity.defn(name=CANCEL)
    async def cancel(self, run_id: str) -> None:
        with suppress(JournalError):
            await self.runner.journal.cancel(run_id)
            return
        raise ApplicationError("The journal cannot be reached.")


def workflow_id(run_id: str) -> str:
    return f"surefoot-{run_id}"


def check_shared(journal: Journal) -> None:
    if getattr(journal.db, "path", None) == ":memory:":
        raise UsageError(
            "Workers cannot share a journal that is in memory. Give them and the submitter the same SUREFOOT_DB: "
            "a postgresql:// URL, or a file if they are on one machine."
        )


async def _beat() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(1)
