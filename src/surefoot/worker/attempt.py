"""One go at a submitted run: claiming it, and running its agent or skill until it ends, pauses or is stopped."""

import asyncio
import time
from collections.abc import Mapping
from typing import TypeVar

from surefoot.errors import RunBusyError, RunCancelledError, UsageError
from surefoot.journal import Journal
from surefoot.journal.log.address import ROOT, Address
from surefoot.journal.log.entries import EffectEntry, End
from surefoot.journal.privacy.values import SUBMITTED
from surefoot.journal.queue import tickets
from surefoot.journal.queue.tickets import Stop
from surefoot.journal.store import StoredRun
from surefoot.kernel import (
    Extensions,
    Invocation,
    Observer,
    Run,
    Runnable,
    check_identity,
    claim,
    claim_new,
    close_unstarted,
    failures,
    run_to_end,
    runnable_of,
)
from surefoot.runs.deps import DepsMaker
from surefoot.worker.outages import Outage
from surefoot.worker.submission import unpack

E = TypeVar("E", bound=Exception)
_TO_KEEP_MESSAGE = 5.0  # Seconds that a run which is interrupted as it starts has for getting its task past the guards.


class _WorkWatcher(Observer):
    """Notices the first model call or tool call that is not a guard's, and that an earlier outage is over."""

    def __init__(self, outage: Outage) -> None:
        self.has_begun = False
        self._outage = outage

    def on_entry(self, entry: EffectEntry) -> None:
        if entry["type"] == "finished" and "error" not in entry:
            self._outage.since = None
        if not self.has_begun and entry["type"] == "started":
            self.has_begun = not Address(entry["address"]).in_aside


class _TicketDropper(Observer):
    """Has the commit that ends a run as done also drop its ticket, which saves reading the run again."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def on_end(self, end: End) -> None:
        if end["status"] == "done":
            self._run.recorder.writer.execute(tickets.DROP, (self._run.id,))


class RunAttempt:
    """One worker's go at one run. `targets` are agents and skills, by each name that they have or had."""

    def __init__(self, journal: Journal, targets: Mapping[str, object], deps: DepsMaker | None, outage: Outage) -> None:
        self.outage = outage
        self.started_by = asyncio.current_task()  # Temporal may have a late second task for the same run.
        self._journal = journal
        self._targets = targets
        self._deps = deps
        self._run: Run | None = None
        self._work = _WorkWatcher(outage)
        self._extensions = Extensions(outages=outage, observers=[self._work])
        self._task: asyncio.Task[BaseException | None] | None = None
        self._stop: Stop | None = None
        self._is_leaving = False
        self._was_interrupted = False
        self._is_workers_fault = False  # An error now would say nothing of the run, which is then left as it was.

    async def claim(self, seen: StoredRun) -> None:
        """Become the run's owner. Raises RunBusyError if it has changed hands since it was `seen`."""
        self._run = await claim(self._journal, seen, extensions=self._extensions)

    async def claim_new(self, run_id: str, worker: str) -> str:
        """The same for a run that is as it was submitted, whose ticket `worker` takes too. Gives its agent's name."""
        self._run = await claim_new(self._journal, run_id, worker, self._extensions)
        self._run.observers.append(_TicketDropper(self._run))
        return self._run.recorder.writer.row.agent

    async def run(self, problem: Exception | None = None) -> BaseException | None:
        """Take the claimed run as far as it goes. Returns what stopped it, or None if it is done.

        With a `problem` the run only fails with that.
        """
        run = self._run
        assert run
        self._pass_on_requests()
        self._task = task = asyncio.create_task(self._run_and_close(run, problem))
        await asyncio.wait([task])
        if not run.closed:  # It was cancelled before it had begun.
            await close_unstarted(run, asyncio.CancelledError())
        return asyncio.CancelledError() if task.cancelled() else task.result()

    @property
    def has_claimed(self) -> bool:
        """Whether the run is, or was, its own."""
        return self._run is not None

    @property
    def is_shut_out(self) -> bool:
        """Whether a commit has found the run cancelled or deleted."""
        return bool(self._run and isinstance(self._run.recorder.failure, RunCancelledError))

    @property
    def was_cut_short(self) -> bool:
        """For a run that is back in the queue: true unless a hand-over or an outage put it there.

        What else does is a kind of crash, such as a tool that calls `sys.exit`.
        """
        return self._run is not None and not (self._is_leaving or self.outage.error)

    def stop(self, how: Stop | None) -> None:
        """Call it again and again until the attempt has ended. With no `how`, a side effect is not waited for."""
        self._stop = how or "cancel"
        self._pass_on_requests()
        run = self._run
        if run is None or self._was_interrupted or (how and run.side_effects.under_way):
            return
        is_just_starting = not self._work.has_begun and time.time() - run.recorder.writer.row.claimed < _TO_KEEP_MESSAGE
        if not (how == "interrupt" and is_just_starting):
            self.interrupt()

    def hand_over(self) -> None:
        """Start nothing more, but let calls in flight end, so that the next worker knows their outcomes."""
        self._is_leaving = True
        self._pass_on_requests()

    def interrupt(self) -> None:
        """Stop at once, even in a side effect."""
        if self._task:
            self._was_interrupted = True
            self._task.cancel()

    def _pass_on_requests(self) -> None:
        run = self._run
        if run is None:
            return
        if self._stop:
            run.stop(_unreported(RunCancelledError(f"Run {run.id} was cancelled.")))
        if self._is_leaving:
            run.give_way(_unreported(RunBusyError(f"Run {run.id} is being handed to another worker.")))

    async def _run_and_close(self, run: Run, problem: Exception | None) -> BaseException | None:
        if problem:
            await close_unstarted(run, problem, problem=str(problem))
            return problem
        try:
            await self._run_target(run)
        except BaseException as error:
            if not run.closed:  # It never got as far as the agent.
                await close_unstarted(run, error, leave_as_found=self._is_workers_fault)
            if isinstance(error, KeyboardInterrupt):
                raise
            return error
        return None

    async def _run_target(self, run: Run) -> None:
        row = run.recorder.writer.row
        packed = run.vault.values.pop(SUBMITTED, None)
        self._is_workers_fault = True
        runnable = self._runnable(row.agent)
        self._is_workers_fault = packed is None
        invocation = Invocation() if packed is None else unpack(packed, runnable)
        invocation.deps = await self._make_deps(run)
        if packed is None:
            check_identity(StoredRun(row, run.log), runnable)
            if run.log.input.get("deps") and self._deps is None:
                raise UsageError(f"Run {run.id} was started with deps, and this worker has no deps factory.")
        self._is_workers_fault = False
        await run_to_end(runnable, invocation, run)

    async def _make_deps(self, run: Run) -> object:
        """What the factory needs, such as a database, may be down for a while. So the run waits, as for a provider."""
        try:
            return await self._deps.make(run.id, run.labels) if self._deps else None
        except Exception as error:
            if not isinstance(error, UsageError):
                run.step_aside(ROOT, error)
            raise

    def _runnable(self, name: str) -> Runnable:
        if name not in self._targets:
            raise UsageError(f"The worker has no agent or skill named {name!r}. It has: {', '.join(self._targets)}.")
        return runnable_of(self._targets[name])


def _unreported(error: E) -> E:
    """The error, marked as nothing for an agent's `on_error`."""
    failures.first_report(error)
    return error
