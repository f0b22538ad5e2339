"""All that Temporal knows of a run: its id, and one activity that is retried until the run has ended.

A wait for a person is a retry too. Retries add nothing to a workflow's history, so a run can wait for months.
"""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, is_cancelled_exception

ADVANCE, CANCEL = "surefoot.advance", "surefoot.cancel"
NOT_FOUND = "NotFound"  # The type of the failure when the worker's journal has no such run.


@workflow.defn(name="surefoot.run")
class RunWorkflow:
    @workflow.run
    async def run(self, run_id: str, take_over_after: float) -> None:
        again = RetryPolicy(backoff_coefficient=1)
        try:
            await workflow.execute_activity(
                ADVANCE,
                run_id,
                start_to_close_timeout=timedelta(days=365),
                heartbeat_timeout=timedelta(seconds=take_over_after),
                retry_policy=again,
            )
        except (ActivityError, asyncio.CancelledError) as error:
            if is_cancelled_exception(error):  # With Temporal's own tools, so the journal has yet to hear of it.
                limit = timedelta(seconds=take_over_after)
                await workflow.execute_activity(CANCEL, run_id, start_to_close_timeout=limit, retry_policy=again)
            raise
