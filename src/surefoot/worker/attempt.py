"""One go at a submitted run: claiming it, and running its agent or skill until it ends, pauses or is stopped."""

import asyncio
import time
from collections.abc import Mapping

from surefoot.errors import RunBusyError, RunCancelledError, UsageError
from surefoot.journal import Journal
from surefoot.journal.privacy.values import SUBMITTED
from surefoot.journal.queue.tickets import Stop
from surefoot.journal.store import StoredRun
from surefoot.kernel import closing, failures, start
from surefoot.kernel.execution import Execution, Outage
from surefoot.kernel.invocation import Invocation, Runnable, runnable_of
from surefoot.kernel.setup import Setup
from surefoot.runs.deps import DepsMaker
from surefoot.worker.submission import unpack

_TO_KEEP_MESSAGE = 5.0  # Seconds that a run which is interrupted as it starts has for getting its task past the guards.


class Attempt:
    """`targets` are agents and skills, by each name that they have or had."""

    def __init__(self, journal: Journal, targets: Mapping[str, object], deps: DepsMaker | None, outage: Outage) -> None:
        self.outage = outage
        self.started_by = asyncio.current_task()  # Temporal may have a late second task for the same run.
        self._journal, self._targets, self._deps = journal, targets, deps
        self._execution: Execution | None = None
        self._task: asyncio.Task[BaseException | None] | None = None
        self._stop: Stop | None = None
        self._is_leaving = self._was_interrupted = False

    async def run(self, seen: StoredRun, problem: Exception | None = None) -> BaseException | None:
        """Returns what stopped the run, or None if it is done. With a `problem` the run only fails with that."""
        self._execution = execution = await start.claim(self._journal, seen)
        assert execution.writer
        execution.writer.is_worker, execution.outage = True, self.outage
        self._pass_on_requests()
        self._task = task = asyncio.create_task(self._run_and_close(execution, problem))
        await asyncio.wait([task])
        if not execution.closed:  # It was cancelled before it had begun.
            await self._close(execution, asyncio.CancelledError())
        return asyncio.CancelledError() if task.cancelled() else task.result()

    @property
    def is_shut_out(self) -> bool:
        """Whether a commit has found the run cancelled or deleted."""
        writer = self._execution and self._execution.writer
        return bool(writer and isinstance(writer.failure, RunCancelledError))

    @property
    def was_cut_short(self) -> bool:
        """For a run that is back in the queue: true unless a hand-over or an outage put it there.

        What else does is a kind of crash, such as a tool that calls `sys.exit`.
        """
        return self._execution is not None and not (self._is_leaving or self.outage.error)

    def stop(self, how: Stop | None) -> None:
        """Call it again and again until the attempt has ended. With no `how`, a side effect is not waited for."""
        self._stop = how or "cancel"
        self._pass_on_requests()
        execution = self._execution
        if execution is None or execution.writer is None or self._was_interrupted or (how and execution.unanswered):
            return
        if (
            how == "interrupt"
            and not execution.has_started_work
            and time.time() - execution.writer.row.claimed < _TO_KEEP_MESSAGE
        ):
            return
        self.interrupt()

    def hand_over(self) -> None:
        """Start nothing more, but let calls in flight end, so that the next worker knows their outcomes."""
        self._is_leaving = True
        self._pass_on_requests()

    def interrupt(self) -> None:
        if self._task:
            self._was_interrupted = True
            self._task.cancel()

    def _pass_on_requests(self) -> None:
        if (execution := self._execution) is None or execution.writer is None:
            return
        if self._stop and not execution.stopped_by:
            execution.stopped_by = RunCancelledError(f"Run {execution.run_id} was cancelled.")
            failures.first_report(execution.stopped_by)  # It is nothing for `on_error`.
        if self._is_leaving and not execution.writer.failure:
            execution.writer.failure = RunBusyError(f"Run {execution.run_id} is being handed to another worker.")
            failures.first_report(execution.writer.failure)

    async def _run_and_close(self, execution: Execution, problem: Exception | None) -> BaseException | None:
        try:
            if problem:
                execution.problem, execution.went_live = str(problem), True
                raise problem
            await self._run_target(execution)
        except BaseException as error:
            if not execution.closed:  # It never got as far as the agent.
                await self._close(execution, error)
            if isinstance(error, KeyboardInterrupt):
                raise
            return error
        return None

    async def _close(self, execution: Execution, error: BaseException) -> None:
        assert execution.writer
        row = execution.writer.row
        await closing.close(start.root_scope(execution, Setup.bare(row.agent), Invocation(), row.budget), error=error)

    async def _run_target(self, execution: Execution) -> None:
        assert execution.writer
        packed = execution.vault.values.pop(SUBMITTED, None)
        execution.is_being_prepared = packed is None
        runnable = self._runnable(execution.writer.row.agent)
        invocation = Invocation() if packed is None else unpack(packed, runnable)
        invocation.deps = await self._deps.make(execution.run_id, execution.labels) if self._deps else None
        if packed is None:
            start.check_identity(StoredRun(execution.writer.row, execution.log), runnable)
            if execution.log.input.get("deps") and self._deps is None:
                raise UsageError(f"Run {execution.run_id} was started with deps, and this worker has no deps factory.")
        execution.is_being_prepared = False
        await start.run(runnable, invocation, execution)

    def _runnable(self, name: str) -> Runnable:
        if name not in self._targets:
            raise UsageError(f"The worker has no agent or skill named {name!r}. It has: {', '.join(self._targets)}.")
        return runnable_of(self._targets[name])
