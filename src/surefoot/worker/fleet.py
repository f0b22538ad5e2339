"""The back end for many machines: Temporal hands runs to workers, and the journal says what becomes of them."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from surefoot.errors import JournalError, SurefootError, UsageError, missing_extra
from surefoot.journal import Journal
from surefoot.journal.queue import due
from surefoot.journal.queue.tickets import Ticket
from surefoot.journal.submitting import Stored
from surefoot.worker.backend import QueueBackend, end
from surefoot.worker.runner import Runner
from surefoot.worker.submission import Submission

try:
    from temporalio import activity
    from temporalio.client import Client, WorkflowFailureError
    from temporalio.common import Priority
    from temporalio.common import WorkflowIDConflictPolicy as Conflict
    from temporalio.exceptions import ApplicationError, ApplicationErrorCategory, WorkflowAlreadyStartedError
    from temporalio.service import RPCError, RPCStatusCode
    from temporalio.worker import Worker
    from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions
except ImportError:
    raise missing_extra("temporal", "A worker on Temporal") from None

from surefoot.worker.workflow import ADVANCE, CANCEL, NOT_FOUND, WAKE, RunWorkflow

TASK_QUEUE = "surefoot"
TAKE_OVER_AFTER = 10  # Seconds of silence before a worker loses a run, by default.
SLOW_LOOK = 6 * 3600.0  # A waiting run is looked at this often, in case a signal was lost.
REMIND_AFTER = 30.0  # If whoever set out to tell Temporal of a run has died, another worker does after this long.
_BATCH = 50


class Fleet(QueueBackend):
    """Gives each run a workflow on a Temporal task queue. A worker that is silent for `lease` seconds loses its run."""

    def __init__(
        self,
        client: object,
        task_queue: str = TASK_QUEUE,
        concurrency: int = 0,
        grace: float = 0,
        fair_by: str | None = None,
        lease: int = TAKE_OVER_AFTER,
    ) -> None:
        if not isinstance(client, Client):
            raise UsageError(f"The Temporal client must be a temporalio.client.Client, not a {type(client).__name__}.")
        super().__init__(concurrency, grace, fair_by)
        self.client = client
        self.task_queue = task_queue
        self.lease = lease

    async def submit(self, journal: Journal, submission: Submission) -> Stored:
        check_shared(journal)
        ticket = Ticket(submission.run_id, submission.agent, self.task_queue, self.lease, submission.conversation_id)
        ticket.due = time.time() + REMIND_AFTER
        if (stored := await submission.store(journal, ticket)) == "ended":
            return stored
        try:
            await self._start_anew(
                ticket, self._priority(journal, ticket.agent, submission.labels), has_failed=stored == "queued again"
            )
        except RPCError as error:
            failure = SurefootError(
                f"Run {ticket.run_id} is stored, but Temporal did not take it: {error}. "
                "A worker starts it once Temporal can be reached."
            )
            failure.run_id = ticket.run_id
            raise failure from error
        return stored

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
                await self.hand_over(runner, self.grace / 2)
        finally:
            await self.hand_over(runner, 0)
            await end(polling)

    async def look(self, runner: Runner) -> None:
        journal = runner.journal
        if runner.attempts:
            await self.taken(runner)
        if runner.leaving:
            return
        # Temporal would give such a run to any worker, so this one takes it itself. Its workflow is woken to watch.
        offered = await self.tried_by_others(runner, self.concurrency - len({*runner.attempts, *self.slots}))
        for ticket in offered:
            self.start(runner, ticket.run_id)
        await asyncio.gather(*(self._wake(ticket) for ticket in offered))
        if await journal.db.read(partial(due.on_task_queue, task_queue=self.task_queue, limit=1)):
            await self._remind(runner)

    async def forget(self, run_id: str) -> None:
        with _unless_gone():
            await self.client.get_workflow_handle(workflow_id(run_id)).terminate(reason="The run was cancelled.")

    async def until_workflow_ends(self, journal: Journal, run_id: str) -> None:
        """Returns when the workflow has ended with its run, and raises if it has ended without."""
        check_shared(journal)
        cause = None
        try:
            with _unless_gone():
                await self.client.get_workflow_handle(workflow_id(run_id)).result()
        except WorkflowFailureError as failure:
            cause = getattr(failure.cause.__cause__, "type", None)
        status = (await journal.load(run_id)).row.state()
        if status in ("done", "failed", "cancelled"):
            return
        error = SurefootError(f"Run {run_id} is {status}, but its workflow has ended. Submit it again.")
        if cause == NOT_FOUND:
            advice = "Give both the same SUREFOOT_DB and submit again."
            error = UsageError(f"The worker's journal has no run {run_id}. {advice}")
        error.run_id = run_id
        raise error

    async def _remind(self, runner: Runner) -> None:
        """Signal the workflows of the runs that are due."""
        db = runner.journal.db
        until = time.time() + REMIND_AFTER
        tickets = await db.write(partial(due.reserve, task_queue=self.task_queue, limit=_BATCH, until=until))
        errors = await asyncio.gather(*map(self._wake, tickets), return_exceptions=True)
        told = [ticket for ticket, error in zip(tickets, errors, strict=True) if error is None]
        await db.write(partial(due.drop_reminders, told=told), durable=False)
        if error := next(filter(None, errors), None):
            raise error
        if len(tickets) == _BATCH:
            runner.hurry()

    def _priority(self, journal: Journal, agent: str, labels: dict[str, str]) -> Priority:
        """Temporal serves its fairness keys in turn. They are hashed, since a label may be personal data."""
        share = labels.get(self.fair_by) if self.fair_by else None
        return Priority(fairness_key=journal.fingerprint(repr((agent, share)).encode())[:32])

    async def _start_anew(self, ticket: Ticket, priority: Priority, *, has_failed: bool) -> None:
        try:
            await self._start(ticket, Conflict.FAIL, priority)
        except WorkflowAlreadyStartedError:
            # The workflow of a run that has failed is about to end, and one on another queue may have no workers.
            found = await self.client.get_workflow_handle(workflow_id(ticket.run_id)).describe()
            if has_failed or found.task_queue != self.task_queue:
                await self._start(ticket, Conflict.TERMINATE_EXISTING, priority)
            else:
                await self._wake(ticket)

    async def _wake(self, ticket: Ticket) -> None:
        """This starts the workflow if it has been lost."""
        await self._start(ticket, Conflict.USE_EXISTING, Priority.default, WAKE)

    async def _start(self, ticket: Ticket, if_running: Conflict, priority: Priority, signal: str | None = None) -> None:
        await self.client.start_workflow(
            RunWorkflow.run,
            args=[ticket.run_id, ticket.lease],
            id=workflow_id(ticket.run_id),
            task_queue=self.task_queue,
            id_conflict_policy=if_running,
            task_timeout=timedelta(seconds=min(ticket.lease, 10)),
            start_signal=signal,
            priority=priority,
        )


@dataclass
class _Activities:
    """What a run's workflow asks of a worker."""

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
    """The id of a run's workflow."""
    return f"surefoot-{run_id}"


def check_shared(journal: Journal) -> None:
    """Raise UsageError if no other process could open the journal."""
    if getattr(journal.db, "path", None) == ":memory:":
        raise UsageError(
            "Workers cannot share a journal that is in memory. Give them and the submitter the same SUREFOOT_DB: "
            "a postgresql:// URL, or a file if they are on one machine."
        )


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


async def _beat() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(1)
