"""Submitting a run by its agent's name, from a process that has none of the workers' code."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Unpack

from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from surefoot import runs
from surefoot.config import check_count, check_id
from surefoot.errors import SurefootError, UsageError
from surefoot.journal import open_journal
from surefoot.runs.following import result_of, until_done
from surefoot.worker.fleet import TAKE_OVER_AFTER, Fleet, check_shared, workflow_id
from surefoot.worker.submission import Submission, SubmitOptions
from surefoot.worker.workflow import NOT_FOUND


async def submit(
    client: Client,
    agent_name: str,
    task: Any,
    *,
    task_queue: str = "surefoot",
    take_over_after: int = TAKE_OVER_AFTER,
    **options: Unpack[SubmitOptions],
) -> "RunHandle":
    """Queue a run of the agent or skill of that name. A `run_id` that exists runs again only if it has failed.

    It takes the options of `Worker.submit`. A worker that is silent for `take_over_after` seconds loses the run.
    """
    fleet = Fleet(client, check_id(task_queue, "task_queue"), lease=check_count(take_over_after, "take_over_after", 5))
    submission = Submission.of(check_id(agent_name, "agent_name"), task, options)
    await fleet.submit(await open_journal(), submission)
    return RunHandle(client, submission.run_id)


@dataclass(frozen=True, slots=True)
class RunHandle:
    """A submitted run. Any process that shares the journal can build one."""

    client: Client = field(repr=False)
    run_id: str

    @property
    def _workflow(self) -> WorkflowHandle[Any, None]:
        return self.client.get_workflow_handle(workflow_id(self.run_id))

    async def result(self, response_model: Any = None) -> Any:
        """Wait, through any pauses, for what the agent or skill returns, or raise what it raised.

        A typed output is plain JSON data, unless `response_model` gives its type.
        """
        check_shared(journal := await open_journal())
        done = asyncio.create_task(until_done(journal, check_id(self.run_id, "run_id")))
        orphaned = asyncio.create_task(self._until_orphaned())
        try:
            await asyncio.wait([done, orphaned], return_when=asyncio.FIRST_COMPLETED)
            if not done.done():
                orphaned.result()
            return result_of(journal, await done, response_model)
        finally:
            for task in (done, orphaned):
                if not task.cancel() and not task.cancelled():
                    task.exception()

    async def cancel(self) -> None:
        """Like `runs.cancel`, but the workflow ends at once, even if no worker is up."""
        await runs.cancel(self.run_id)
        with _unless_gone():
            await self._workflow.terminate(reason="The run was cancelled.")

    async def _until_orphaned(self) -> None:
        """Returns when the workflow has ended with its run, and raises if it has ended without."""
        cause = None
        try:
            with _unless_gone():
                await self._workflow.result()
        except WorkflowFailureError as failure:
            cause = getattr(failure.cause.__cause__, "type", None)
        if (status := (await runs.get(self.run_id)).status) in ("done", "failed", "cancelled"):
            return
        error: SurefootError
        if cause == NOT_FOUND:
            advice = "Give both the same SUREFOOT_DB and submit again."
            error = UsageError(f"The worker's journal has no run {self.run_id}. {advice}")
        else:
            error = SurefootError(f"Run {self.run_id} is {status}, but its workflow has ended. Submit it again.")
        error.run_id = self.run_id
        raise error


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
