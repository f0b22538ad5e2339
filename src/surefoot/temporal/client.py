"""Submitting a run, and waiting for it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from surefoot import decorators, runs
from surefoot.agent import Agent
from surefoot.agent.job import Job, Summary
from surefoot.config import check_budget, check_count
from surefoot.engine import failures
from surefoot.engine.output import Output
from surefoot.errors import RunCancelledError, SurefootError, UsageError
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal
from surefoot.journal.store import StoredRun, check_id
from surefoot.skills import SkillResult
from surefoot.temporal import submission
from surefoot.temporal.workflow import NOT_FOUND, RunWorkflow
from surefoot.types import ModelSettings

ENDED = ("done", "failed", "cancelled")


async def submit(
    client: Client,
    agent_name: str,
    task: Any,
    *,
    run_id: str | None = None,
    task_queue: str = "surefoot",
    conversation_id: str | None = None,
    message_history: Sequence[Any] | None = None,
    files: Sequence[Path | bytes | str] | None = None,
    settings: ModelSettings | None = None,
    cost_budget: float | None = None,
    take_over_after: int = 10,
) -> "RunHandle":
    """Queue a run of the agent or skill of that name. A `run_id` that exists runs again only if it has failed.

    `cost_budget` replaces the agent's own. A worker that is silent for `take_over_after` seconds loses the run.
    """
    if not isinstance(client, Client):
        raise UsageError(f"client must be a temporalio.client.Client, not a {type(client).__name__}.")
    run_id = os.urandom(12).hex() if run_id is None else check_id(run_id, "run_id")
    check_id(agent_name, "agent_name")
    check_id(task_queue, "task_queue")
    check_count(take_over_after, "take_over_after", 5)
    budget = None if cost_budget is None else check_budget(cost_budget)
    given = {"conversation_id": conversation_id, "message_history": message_history, "files": files}
    packed = submission.pack(task, {k: v for k, v in (given | {"settings": settings}).items() if v is not None})
    journal, handle = await submission.shared_journal(), RunHandle(client, run_id)
    policy = WorkflowIDConflictPolicy.USE_EXISTING
    if stored := await submission.store(journal, run_id, agent_name, packed, budget):
        if stored.row.status in ("done", "cancelled"):
            return handle
        if stored.row.status == "failed" and await submission.requeue(journal, stored.row, budget):
            policy = WorkflowIDConflictPolicy.TERMINATE_EXISTING  # The last workflow may be just about to end.
    try:
        await client.start_workflow(
            RunWorkflow.run,
            args=[run_id, take_over_after],
            id=handle._workflow.id,
            task_queue=task_queue,
            id_conflict_policy=policy,
            task_timeout=timedelta(seconds=min(take_over_after, 10)),
        )
    except RPCError as error:
        failure = SurefootError(f"Temporal did not take run {run_id}: {error}. Submit it again with that run_id.")
        failure.run_id = run_id
        raise failure from error
    return handle


@dataclass(frozen=True, slots=True)
class RunHandle:
    """A submitted run. Any process that shares the journal can build one."""

    client: Client = field(repr=False)
    run_id: str

    @property
    def _workflow(self) -> WorkflowHandle[Any, None]:
        return self.client.get_workflow_handle(f"surefoot-{self.run_id}")

    async def result(self, response_model: Any = None) -> Any:
        """Wait, through any pauses, for what the agent or skill returns, or raise what it raised.

        A typed output is plain JSON data, unless `response_model` gives its type.
        """
        journal = await submission.shared_journal()
        stored, cause = await journal.load(self.run_id), None
        if stored.row.status not in ENDED:
            try:
                with _unless_gone():
                    await self._workflow.result()
            except WorkflowFailureError as failure:
                cause = getattr(failure.cause.__cause__, "type", None)
            stored = await journal.load(self.run_id)
        if stored.row.status == "done":
            return _result(journal, stored, response_model)
        error = _failure(stored, cause)
        if isinstance(error, SurefootError):
            error.run_id = self.run_id
        raise error

    async def cancel(self) -> None:
        """Like `runs.cancel`, but the workflow ends at once, even if no worker is up."""
        await runs.cancel(self.run_id)
        with _unless_gone():
            await self._workflow.terminate(reason="The run was cancelled.")


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


def _result(journal: Journal, stored: StoredRun, response_model: Any) -> Any:
    given, vault = stored.log.input, Vault(journal.key, stored.values)
    if given["kind"] == "skill":
        by, value, metadata = vault.unmask(stored.log.end["result"]["answer"])
        value = value if response_model is None else TypeAdapter(response_model).validate_python(value)
        return SkillResult(stored.row.agent, tuple(by), value, metadata, {}, stored.log.spend().dollars, stored.row.id)
    shape, job = given.get("output"), Job(None, response_model=response_model)
    agent = decorators.Agent() if shape else Agent(stored.row.agent)
    output = agent._output_of(job)
    if response_model is None and shape in ("object", "wrapped"):
        output = Output(adapter=TypeAdapter(dict[str, Any]), wrapped=shape == "wrapped")
    return agent._returned(Summary.stored(stored.row.id, stored.log, vault, output), job)


def _failure(stored: StoredRun, cause: str | None) -> Exception:
    run_id, status = stored.row.id, stored.row.status
    if status == "failed":
        return failures.revive(Vault(b"", stored.values).unmask(stored.log.end["error"]))
    if status == "cancelled":
        return RunCancelledError(f"Run {run_id} was cancelled. Only `resume` takes it further.")
    if cause == NOT_FOUND:
        return UsageError(f"The worker's journal has no run {run_id}. Give both the same SUREFOOT_DB and submit again.")
    return SurefootError(f"Run {run_id} is {status}, but no workflow is left to carry it on. Submit it again.")
