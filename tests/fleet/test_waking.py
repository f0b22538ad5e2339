"""How Temporal learns that a run can go on."""

from datetime import timedelta

import pytest
from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.worker import UnsandboxedWorkflowRunner
from temporalio.worker import Worker as TemporalWorker

from surefoot import Agent, runs, tool
from surefoot.testing import TestModel
from surefoot.worker import Worker
from tests.fleet.waiting import reaches, until
from tests.support.servers import query

pytestmark = pytest.mark.xdist_group("fleet")
payer = Agent("payer", llm=TestModel(), tools=[tool(lambda: "Paid.", name="pay", requires_approval=True)])


@workflow.defn(name="surefoot.run", sandboxed=False)
class FirstRelease:
    """The workflow of the first release, whose one activity was retried until the run had ended."""

    @workflow.run
    async def run(self, run_id: str, take_over_after: float) -> None:
        await workflow.execute_activity(
            "surefoot.advance",
            run_id,
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=timedelta(seconds=take_over_after),
            retry_policy=RetryPolicy(backoff_coefficient=1),
        )


async def history(client, run_id):
    events = (await client.get_workflow_handle(f"surefoot-{run_id}").fetch_history()).events
    return [event.WhichOneof("attributes").removesuffix("_event_attributes") for event in events]


async def has(client, run_id, kind):
    return kind in await history(client, run_id)


async def test_a_paused_run_costs_nothing_until_it_is_decided(client, queue, url):
    async with Worker([payer], temporal=client, task_queue=queue, grace=0) as worker:
        (item,) = (await reaches(handle := await worker.submit(payer, "Pay."), "paused")).pending
        await until(lambda: has(client, handle.run_id, "timer_started"))
        quiet = await history(client, handle.run_id)
        other = await worker.submit(payer, "Pay.")  # To take this one to its end, the worker has to look twice.
        await runs.approve(other.run_id, (await reaches(other, "paused")).pending[0].id)
        await other.result()
        described = await client.get_workflow_handle(f"surefoot-{handle.run_id}").describe()
        assert await history(client, handle.run_id) == quiet and not described.raw_description.pending_activities
        await runs.approve(handle.run_id, item.id)
        await client.get_workflow_handle(f"surefoot-{handle.run_id}").result()
    events = await history(client, handle.run_id)
    assert (events.count("activity_task_scheduled"), events.count("workflow_execution_signaled")) == (2, 1)


async def test_the_slow_look_finds_a_decision_whose_reminder_was_lost(client, queue, url, monkeypatch):
    monkeypatch.setattr("surefoot.worker.fleet.SLOW_LOOK", 0.5)
    async with Worker([payer], temporal=client, task_queue=queue, grace=0) as worker:
        (item,) = (await reaches(handle := await worker.submit(payer, "Pay."), "paused")).pending
        monkeypatch.setattr("surefoot.journal.queue.due.on_task_queue", lambda *_, **__: [])
        await runs.approve(handle.run_id, item.id)
        assert (await handle.result()).tool_calls_made == ["pay"]


async def test_a_workflow_that_the_first_release_started_goes_on(client, queue, url):
    handle = await Worker([payer]).submit(payer, "Pay.")
    query(url, "DELETE FROM queue")  # Format 1 had no tickets.
    old = await client.start_workflow(
        FirstRelease.run, args=[handle.run_id, 10], id=f"surefoot-{handle.run_id}", task_queue=queue
    )
    async with TemporalWorker(
        client,
        task_queue=queue,
        workflows=[FirstRelease],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_cached_workflows=0,
    ):
        await until(lambda: has(client, handle.run_id, "activity_task_scheduled"))
    async with Worker([payer], temporal=client, task_queue=queue, grace=0):
        await runs.approve(handle.run_id, (await reaches(handle, "paused")).pending[0].id)
        await old.result()
    assert (await handle.result()).tool_calls_made == ["pay"]
