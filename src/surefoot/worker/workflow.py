"""All that Temporal knows of a run: its id, and an activity that takes it as far as it will go.

While the run waits, so does the workflow, until a worker sees in the journal that it is due and sends a signal.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, is_cancelled_exception

# The names of the two activities and of the signal.
ADVANCE = "surefoot.advance"
CANCEL = "surefoot.cancel"
WAKE = "surefoot.wake"
NOT_FOUND = "NotFound"  # The type of the failure when the worker's journal has no such run.
_LOOKS = 40  # After this many the workflow starts afresh, which keeps its history short however long the run waits.


@workflow.defn(name="surefoot.run")
class RunWorkflow:
    """The workflow of one run.

    Running workflows replay their histories against this code, so its first command has to stay as it is.
    """

    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, run_id: str, take_over_after: float) -> None:
        again = RetryPolicy(backoff_coefficient=1)
        limit = timedelta(seconds=take_over_after)
        try:
            for _ in range(_LOOKS):
                self._woken = False
                next_look = await workflow.execute_activity(
                    ADVANCE,
                    run_id,
                    start_to_close_timeout=timedelta(days=365),
                    heartbeat_timeout=limit,
                    retry_policy=again,
                )
                if next_look is None:
                    return
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=next_look)
        except (ActivityError, asyncio.CancelledError) as error:
            if is_cancelled_exception(error):  # With Temporal's own tools, so the journal has yet to hear of it.
                await workflow.execute_activity(CANCEL, run_id, start_to_close_timeout=limit, retry_policy=again)
            raise
        workflow.continue_as_new(args=[run_id, take_over_after])
