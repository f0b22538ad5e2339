"""The Worker, and the handle of a run that was submitted to one."""

import asyncio
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, Unpack

from surefoot.agent.base import BaseAgent
from surefoot.agent.runnable import AgentRunnable
from surefoot.config import check_count, check_id
from surefoot.errors import UsageError
from surefoot.journal import open_journal
from surefoot.journal.following.watching import Poller
from surefoot.journal.queue import tickets as queue
from surefoot.kernel import check_labels_beforehand, is_runnable, runnable_of
from surefoot.runs.deps import DepsFactory, DepsMaker
from surefoot.runs.following import result_of, until_done
from surefoot.skills import Skill
from surefoot.worker.backend import Backend
from surefoot.worker.embedded import Embedded
from surefoot.worker.runner import Runner
from surefoot.worker.submission import Submission, SubmitOptions

if TYPE_CHECKING:
    from temporalio.client import Client


class Worker:
    """Runs agents and skills that go on by themselves. It takes runs for as long as it is entered with `async with`.

    `deps()` or `deps(run_id)`, sync or async, is called each time that a run is taken up. It also gets the run's
    labels if it has a parameter named `labels`. When the block is left, runs have half of `grace` seconds to end, and
    their calls in flight the other half. What is unfinished then waits for the next worker.

    With a client as `temporal`, runs go through that server's `task_queue`, which is "surefoot" by default.
    """

    def __init__(
        self,
        targets: Sequence[BaseAgent | Skill],
        *,
        deps: DepsFactory | None = None,
        concurrency: int = 100,
        temporal: "Client | None" = None,
        task_queue: str | None = None,
        grace: int = 20,
    ) -> None:
        self.targets: Mapping[str, BaseAgent | Skill] = MappingProxyType(_by_name(targets))
        former = {old: target for target in self.targets.values() for old in runnable_of(target).formerly}
        self._served = {**former, **self.targets}
        self._deps = None if deps is None else DepsMaker(deps)
        self._backend = _backend(
            temporal, task_queue, check_count(concurrency, "concurrency"), check_count(grace, "grace", 0)
        )
        self._runner: Runner | None = None
        self._serving: tuple[asyncio.Task[None], asyncio.Event] | None = None

    @property
    def running(self) -> bool:
        """Whether it has been entered, and not yet left."""
        return self._runner is not None

    async def __aenter__(self) -> Self:
        journal, names = await open_journal(), list(self.targets)
        served = served_by(self)
        if self._runner:
            raise UsageError("This worker is already running. Enter it once, or make another.")
        self._runner = runner = Runner(journal, served, self._deps, self._backend.task_queue)
        started, stop = asyncio.Event(), asyncio.Event()
        try:
            await journal.db.write(partial(queue.wake_set_aside, task_queue=runner.task_queue, agents=list(served)))
            serving = asyncio.create_task(self._backend.serve(runner, started, stop))
            serving.add_done_callback(lambda _: started.set())
            self._serving = serving, stop
            await started.wait()
            if serving.done():
                serving.result()
        except BaseException:
            await self.__aexit__()
            raise
        serving.add_done_callback(partial(_report_failure, runner))
        where = f" on the task queue {runner.task_queue}" if runner.task_queue else ""
        runner.log.info("Serving %s%s.", ", ".join(names), where)
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            if self._runner and self._serving and not self._serving[0].done():
                self._runner.log.info("Stopping. Calls in flight have up to %s seconds to end.", self._backend.grace)
                self._serving[1].set()
                await self._serving[0]
                await self._runner.pass_on_set_aside()
        finally:
            self._runner = self._serving = None

    async def serve(self) -> None:
        """Take runs until cancelled or sent SIGTERM, for a process that has nothing else to do."""
        stop = asyncio.Event()
        with _on_sigterm(stop.set):
            async with self:
                assert self._serving
                serving = self._serving[0]
                serving.add_done_callback(lambda _: stop.set())
                await stop.wait()
                if serving.done():
                    serving.result()

    async def submit(
        self, target: BaseAgent | Skill | str, task: object, **options: Unpack[SubmitOptions]
    ) -> "RunHandle":
        """Store a run of one of the worker's agents or skills, for this worker or another to take up.

        A `run_id` that exists gives a handle to that run, and runs again only if it has failed.
        """
        name = target if isinstance(target, str) else getattr(target, "name", None)
        if not name or name not in self.targets or not (isinstance(target, str) or is_runnable(target)):
            raise UsageError(f"The worker has no agent or skill {target!r:.80}. It has: {', '.join(self.targets)}.")
        runnable = runnable_of(self.targets[name])
        submission = Submission.of(name, task, options, runnable)
        check_labels_beforehand(runnable, submission.labels)
        await enqueue(self, submission)
        return RunHandle(submission.run_id, self)

    def handle(self, run_id: str) -> "RunHandle":
        """A handle to a run that was submitted earlier, by any process."""
        return RunHandle(check_id(run_id, "run_id"), self)


@dataclass(frozen=True, slots=True)
class RunHandle:
    """A submitted run."""

    run_id: str
    _worker: Worker

    def __repr__(self) -> str:
        return f"RunHandle({self.run_id!r})"

    async def result(self, response_model: Any = None) -> Any:
        """Wait, through any pauses, for what the agent or skill returns, or raise what it raised."""
        journal = await open_journal()
        stored = await until_done(journal, self.run_id)
        target = served_by(self._worker).get(stored.row.agent)
        own = runnable.output if isinstance(runnable := target and runnable_of(target), AgentRunnable) else None
        return result_of(journal, stored, response_model, own)

    async def cancel(self) -> None:
        """Stop the run. Nothing more starts, but a side effect under way finishes and is recorded."""
        journal = await open_journal()
        await journal.load(self.run_id)
        if not await journal.cancel(self.run_id, "cancel"):
            raise UsageError(f"Run {self.run_id} is done, so there is nothing to cancel.")
        Poller.hurry(journal, self.run_id)


async def enqueue(worker: Worker, submission: Submission) -> None:
    """Store a submission that has been checked, and tell the worker of it."""
    await worker._backend.submit(await open_journal(), submission)
    if worker._runner and worker._serving:  # It may be running in another thread.
        worker._serving[0].get_loop().call_soon_threadsafe(worker._runner.hurry)


def served_by(worker: Worker) -> Mapping[str, BaseAgent | Skill]:
    """Its targets, by each name that they have or had: a run keeps the name that it was submitted to."""
    return worker._served


def has_failed(worker: Worker) -> bool:
    """Whether it is entered but takes no more runs, as when Temporal has turned it away for good."""
    return bool(worker._serving and worker._serving[0].done())


def _report_failure(runner: Runner, serving: asyncio.Task[None]) -> None:
    if not serving.cancelled() and (error := serving.exception()):
        runner.log.error("The worker has failed, and takes no more runs: %s", error)


def _backend(client: "Client | None", task_queue: str | None, concurrency: int, grace: int) -> Backend:
    if client is None:
        if task_queue is not None:
            raise UsageError("task_queue names a queue of Temporal's. Give a client as temporal=, or leave it out.")
        return Embedded(concurrency, grace)
    from surefoot.worker.fleet import Fleet  # It needs an extra.

    return Fleet(client, "surefoot" if task_queue is None else check_id(task_queue, "task_queue"), concurrency, grace)


@contextmanager
def _on_sigterm(callback: Callable[[], object]) -> Iterator[None]:
    """Unless the program handles that signal itself."""
    loop, ours = asyncio.get_running_loop(), False
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        with suppress(RuntimeError):  # On Windows, or not in the main thread.
            loop.add_signal_handler(signal.SIGTERM, callback)
            ours = True
    try:
        yield
    finally:
        if ours:
            loop.remove_signal_handler(signal.SIGTERM)


def _by_name(targets: Sequence[BaseAgent | Skill]) -> dict[str, BaseAgent | Skill]:
    listed = targets if isinstance(targets, list | tuple) else []
    if not listed or not all(map(is_runnable, listed)):
        raise UsageError(f"targets must be a list of agents and skills, not {targets!r:.80}.")
    named = {target.name: target for target in listed}
    if twice := [target.name for target in listed if named[target.name] is not target]:
        raise UsageError(f"Two targets are named {twice[0]}. Runs are submitted by name, so give each its own.")
    return named
