"""Submitting a run by its agent's name, from a process that has none of the workers' code."""

from typing import Unpack

from temporalio.client import Client

from surefoot.config import check_count, check_id
from surefoot.journal import open_journal
from surefoot.worker import RunHandle
from surefoot.worker.fleet import TAKE_OVER_AFTER, TASK_QUEUE, Fleet
from surefoot.worker.submission import Submission, SubmitOptions


async def submit(
    client: Client,
    agent_name: str,
    task: object,
    *,
    task_queue: str = TASK_QUEUE,
    take_over_after: int = TAKE_OVER_AFTER,
    fair_by: str | None = None,
    **options: Unpack[SubmitOptions],
) -> RunHandle:
    """Queue a run of the agent or skill of that name, and give its handle.

    It takes the options of `Worker.submit`, and `fair_by` as a `Worker` does. A worker that is silent for
    `take_over_after` seconds loses the run. A `run_id` that exists runs again only if it has failed.

    Raises:
        UsageError: An argument is wrong, or the `run_id` belongs to another task.
        SurefootError: The run is stored, but Temporal cannot be reached. A worker starts it later.
    """
    fleet = Fleet(
        client,
        check_id(task_queue, "task_queue"),
        fair_by=None if fair_by is None else check_id(fair_by, "fair_by"),
        lease=check_count(take_over_after, "take_over_after", 5),
    )
    submission = Submission.of(check_id(agent_name, "agent_name"), task, options)
    await fleet.submit(await open_journal(), submission)
    return RunHandle(client, submission.run_id)
