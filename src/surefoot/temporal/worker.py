"""A worker: it takes up the runs that Temporal hands it, if the journal agrees."""

import asyncio
import inspect
import logging
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError
from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from surefoot.config import check_count
from surefoot.engine import failures, launch
from surefoot.engine.tape import Tape
from surefoot.engine.threads import resolved
from surefoot.errors import JournalError, RunBusyError, UsageError
from surefoot.journal import Journal
from surefoot.journal.store import StoredRun, check_id
from surefoot.temporal import submission
from surefoot.temporal.client import ENDED
from surefoot.temporal.workflow import ADVANCE, CANCEL, NOT_FOUND, RunWorkflow

# A paused run is looked at again after a tenth of the time that it has waited, within these bounds in seconds.
SHORTEST_WAIT, LONGEST_WAIT = 1.0, 15.0

log = logging.getLogger("surefoot.temporal")


async def serve(
    targets: Sequence[Any],
    *,
    address: str | Client = "localhost:7233",
    namespace: str = "default",
    task_queue: str = "surefoot",
    deps: Callable[..., Any] | None = None,
    concurrency: int = 100,
    grace: int = 20,
) -> None:
    """Run these agents and skills for a task queue until cancelled or sent SIGTERM, then hand their runs over.

    `deps()`, or `deps(run_id)`, sync or async, is called each time that a run is taken up. `address` may be a connected
    client, for TLS or an API key. Calls that are still in flight after `grace` seconds are interrupted.
    """
    check_id(task_queue, "task_queue")
    check_count(concurrency, "concurrency")
    check_count(grace, "grace", 0)
    if deps is not None and not callable(deps):
        raise UsageError(f"deps must be a function that returns the deps, not a {type(deps).__name__}.")
    runner = _Runner(_by_name(targets), await submission.shared_journal(), deps, grace / 2)
    worker = Worker(
        address if isinstance(address, Client) else await _connect(address, namespace),
        task_queue=task_queue,
        workflows=[RunWorkflow],
        activities=[runner.advance, runner.cancel],
        workflow_runner=SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_modules("surefoot")),
        max_cached_workflows=0,  # No workflow sticks to a worker, so none waits for a dead one.
        max_concurrent_workflow_tasks=8,  # With no limit, a backlog is taken on all at once, and all of it times out.
        max_concurrent_activities=concurrency,
        max_heartbeat_throttle_interval=timedelta(seconds=2),
        graceful_shutdown_timeout=timedelta(seconds=grace / 2),
    )
    with _sigterm() as stop:
        async with worker:
            log.info("Serving %s on the task queue %s.", ", ".join(runner.targets), task_queue)
            try:
                await stop.wait()
            finally:
                log.info("Stopping. Calls in flight have up to %s seconds to end.", grace)


@dataclass
class _Runner:
    targets: dict[str, Any]
    journal: Journal
    deps: Callable[..., Any] | None
    patience: float  # How long calls in flight may take once their run is to be handed over.

    @activity.defn(name=ADVANCE)
    async def advance(self, run_id: str) -> None:
        """Take a run as far as it will go. What this raises reaches Temporal, so it says nothing of the run's text."""
        beating, wait = asyncio.create_task(_beat()), SHORTEST_WAIT
        try:
            stored = await self.journal.find(run_id)
            if stored and stored.row.status not in ENDED and not (wait := _wait(stored)):
                if await self._attempt(stored):
                    return
                stored = await self.journal.find(run_id)
            status = stored and stored.row.status
        except RunBusyError:
            status = "running"
        except Exception as error:
            log.warning("Run %s will be tried again: %s", run_id, _loggable(error))
            status = "waiting for the journal"
        finally:
            beating.cancel()
        if status is None:
            raise ApplicationError("The worker's journal has no such run.", type=NOT_FOUND, non_retryable=True)
        if status != "done":
            raise ApplicationError(
                f"The run's status is: {status}.",
                non_retryable=status in ENDED,
                next_retry_delay=timedelta(seconds=wait or SHORTEST_WAIT),
                category=ApplicationErrorCategory.BENIGN,
            )

    @activity.defn(name=CANCEL)
    async def cancel(self, run_id: str) -> None:
        with suppress(JournalError):
            await self.journal.cancel(run_id)
            return
        raise ApplicationError("The journal cannot be reached.")

    async def _attempt(self, seen: StoredRun) -> bool:
        """Says whether the run is done. The claim fails if the run was cancelled or taken since it was `seen`."""
        tape = await launch.resume_tape(self.journal, seen, explicit=False, take_over=True)
        assert tape.writer
        tape.writer.is_worker = True
        work = asyncio.create_task(self._carry(tape))
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError:
            await self._hand_over(tape, work)
        return not work.cancelled() and work.result()

    async def _carry(self, tape: Tape) -> bool:
        try:
            await self._enter(tape)
        except BaseException as error:
            if not tape.closed:  # It never got as far as the agent.
                await launch.close(submission.bare_run(tape), error=error)
            log.info("Run %s stopped with %s", tape.run_id, _loggable(error))
            return False
        return True

    async def _enter(self, tape: Tape) -> None:
        assert tape.writer
        name, packed = tape.writer.row.agent, submission.take(tape)
        if (target := self.targets.get(name)) is None:
            raise UsageError(f"The worker has no agent or skill named {name!r}. It has: {', '.join(self.targets)}.")
        deps = await _make_deps(self.deps, tape.run_id)
        if packed is not None:
            await submission.start(self.journal, target, tape, packed, deps)
            return
        launch.check_identity(StoredRun(tape.writer.row, tape.log), target._kind, name, None)
        if tape.log.input.get("deps") and deps is None:
            raise UsageError(f"Run {tape.run_id} was started with deps, and this worker has none. Give it a factory.")
        await target._replay(tape, deps, None)  # On a tape that has a writer, that is a resume.

    async def _hand_over(self, tape: Tape, work: asyncio.Task[bool]) -> None:
        """Start nothing more, but let calls in flight end, so that the next worker knows their outcomes."""
        assert tape.writer
        leaving = RunBusyError(f"Run {tape.run_id} is being handed to another worker.")
        log.info("%s", leaving)
        failures.first_report(leaving)  # It is nothing for `on_error`.
        tape.writer.failure = tape.writer.failure or leaving
        with suppress(JournalError, TimeoutError):
            async with asyncio.timeout(self.patience):
                if not await self.journal.rows("id = ? AND status = 'cancelled'", (tape.run_id,)):
                    await asyncio.wait([work])
        while work.cancel():  # The first stops the run. A second stops its last commit, if the journal is down.
            await asyncio.wait([work], timeout=5)


def _wait(stored: StoredRun) -> float:
    """How many seconds to leave a run alone."""
    idle = time.time() - stored.row.updated
    if stored.row.state() == "running":
        # An owner that still writes is alive, whatever Temporal thinks. It may be this late attempt's successor.
        limit = activity.info().heartbeat_timeout
        assert limit
        return 0 if idle > limit.total_seconds() else SHORTEST_WAIT
    if stored.row.status == "paused" and all(_is_open(stored, name) for name in stored.log.end["waiting"]):
        return min(max(idle / 10, SHORTEST_WAIT), LONGEST_WAIT)
    return 0


def _is_open(stored: StoredRun, pending_id: str) -> bool:
    """A person closes an item. So does a replaced owner that comes back with the outcome of its call."""
    item = stored.pending[pending_id]
    known = item["kind"] == "unknown_outcome" and stored.log.effects[item["address"]].status != "started"
    return not (item["decision"] or known)


async def _beat() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(1)


async def _make_deps(factory: Callable[..., Any] | None, run_id: str) -> Any:
    if factory is None:
        return None
    try:
        inspect.signature(factory).bind()
    except TypeError:
        return await resolved(factory(run_id))
    except ValueError:  # Such as `dict`, which has no signature.
        pass
    return await resolved(factory())


def _loggable(error: BaseException) -> str:
    return str(error) if isinstance(error, JournalError) else type(error).__name__  # Others may quote the run.


def _by_name(targets: Any) -> dict[str, Any]:
    listed = targets if isinstance(targets, list | tuple) else []
    if not listed or any(getattr(type(target), "_kind", None) not in ("agent", "skill") for target in listed):
        raise UsageError(f"targets must be a list of agents and skills, not {targets!r:.80}.")
    named = {target.name: target for target in listed}
    if twice := [target.name for target in listed if named[target.name] is not target]:
        raise UsageError(f"Two targets are named {twice[0]}. Runs are submitted by name, so give each its own.")
    return named


async def _connect(address: str, namespace: str) -> Client:
    try:
        client = await Client.connect(address, namespace=namespace)
        await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=namespace))
    except (RuntimeError, ValueError, RPCError) as error:
        advice = "Check the address and the namespace. `temporal server start-dev` starts a server to try things on."
        raise UsageError(f"Cannot use Temporal at {address}: {str(error)[:300].rstrip('.')}. {advice}") from None
    return client


@contextmanager
def _sigterm() -> Iterator[asyncio.Event]:
    """An event that SIGTERM sets, unless the program handles that signal itself."""
    stop, loop, ours = asyncio.Event(), asyncio.get_running_loop(), False
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        with suppress(RuntimeError):  # On Windows, or not in the main thread.
            loop.add_signal_handler(signal.SIGTERM, stop.set)
            ours = True
    try:
        yield stop
    finally:
        if ours:
            loop.remove_signal_handler(signal.SIGTERM)
