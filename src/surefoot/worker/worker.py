"""The Worker: what users submit runs to, and enter to have them run."""

import asyncio
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Self, Unpack

from surefoot.agent.base import BaseAgent
from surefoot.config import check_count, check_id
from surefoot.errors import UsageError
from surefoot.journal import open_journal
from surefoot.journal.queue import tickets as queue
from surefoot.journal.queue.unclaimed import unclaimed_runs
from surefoot.kernel import check_labels_beforehand, is_runnable, runnable_of
from surefoot.runs.deps import DepsFactory, DepsMaker
from surefoot.skills import Skill
from surefoot.worker.backend import QueueBackend, end
from surefoot.worker.embedded import Embedded
from surefoot.worker.handle import Origin, RunHandle
from surefoot.worker.notifying import Notifier, Notify, check_notify
from surefoot.worker.runner import Runner
from surefoot.worker.submission import Submission, SubmitOptions

if TYPE_CHECKING:
    from temporalio.client import Client

_FOR_LAST_NOTICES = 2.0  # Seconds that a worker which has stopped spends on the outbox, at most.


class Worker:
    """Runs agents and skills that go on by themselves. It takes runs for as long as it is entered with `async with`.

    Args:
        targets: The agents and skills that it serves.
        deps: A function, sync or async, that is called each time that a run is taken up. It gets the run's id if it
            needs an argument, and the run's labels if it has a parameter named `labels`.
        concurrency: How many runs it has at once. Runs that wait do not count.
        temporal: A client, to have runs go through a Temporal server and not straight from the journal.
        task_queue: That server's queue, by default "surefoot".
        grace: Seconds to stop in. Runs have half of them to end, and their calls in flight the other half. What is
            unfinished then waits for the next worker.
        notify: A function, sync or async, that is given a `Notice` at least once for each new pending item in the
            journal, and each run that fails or is set aside. If it raises, it is tried again.
        fair_by: The name of a label. Free slots go in turn to the agents that have runs due, and within one agent to
            this label's values.

    Raises:
        UsageError: An argument is wrong.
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
        notify: Notify | None = None,
        fair_by: str | None = None,
    ) -> None:
        self.targets: Mapping[str, BaseAgent | Skill] = MappingProxyType(_by_name(targets))
        former = {old: target for target in self.targets.values() for old in runnable_of(target).formerly}
        self._served = {**former, **self.targets}
        self._deps = None if deps is None else DepsMaker(deps)
        check_count(concurrency, "concurrency")
        check_count(grace, "grace", 0)
        if notify is not None:
            check_notify(notify)
        if fair_by is not None:
            check_id(fair_by, "fair_by")
        self._notify = notify
        self._backend: QueueBackend
        if temporal is not None:
            from surefoot.worker.fleet import TASK_QUEUE, Fleet  # It needs an extra.

            task_queue = TASK_QUEUE if task_queue is None else check_id(task_queue, "task_queue")
            self._backend = Fleet(temporal, task_queue, concurrency, grace, fair_by)
        elif task_queue is None:
            self._backend = Embedded(list(self._served), concurrency, grace, fair_by)
        else:
            raise UsageError("task_queue names a queue of Temporal's. Give a client as temporal=, or leave it out.")
        self._runner: Runner | None = None
        self._serving: asyncio.Task[None] | None = None
        self._stop = asyncio.Event()

    @property
    def running(self) -> bool:
        """Whether it has been entered, and not yet left."""
        return self._runner is not None

    async def __aenter__(self) -> Self:
        journal = await open_journal()
        if self._runner:
            raise UsageError("This worker is already running. Enter it once, or make another.")
        self._runner = runner = Runner(journal, self._served, self._deps, self._backend.task_queue)
        self._stop = asyncio.Event()
        started = asyncio.Event()
        names = list(self._served)
        try:
            await journal.db.write(partial(queue.wake_set_aside, task_queue=runner.task_queue, agents=names))
            unclaimed = await journal.db.read(partial(unclaimed_runs, names=names, task_queue=runner.task_queue))
            self._serving = serving = asyncio.create_task(self._serve(runner, started))
            serving.add_done_callback(lambda _: started.set())
            await started.wait()
            if serving.done():
                serving.result()
        except BaseException:
            await self.__aexit__()
            raise
        serving.add_done_callback(partial(_report_failure, runner))
        where = f" on the task queue {runner.task_queue}" if runner.task_queue else ""
        runner.log.info("Serving %s%s.", ", ".join(self.targets), where)
        if unclaimed:
            runner.log.warning(
                "This worker serves no agent or skill for the unfinished runs of %s. Unless another does, they and "
                "their conversations are stuck. If one was renamed, give it formerly=.",
                ", ".join(map(str, unclaimed)),
            )
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            if self._runner and self._serving and not self._serving.done():
                self._runner.log.info("Stopping. Calls in flight have up to %s seconds to end.", self._backend.grace)
                self._stop.set()
                await self._serving
        finally:
            self._runner = None
            self._serving = None

    async def _serve(self, runner: Runner, started: asyncio.Event) -> None:
        if self._notify is None:
            return await self._backend.serve(runner, started, self._stop)
        notifier = Notifier(self._notify, runner.log)
        runner.on_news = notifier.hurry
        notifying = asyncio.create_task(notifier.serve())
        try:
            await self._backend.serve(runner, started, self._stop)
            notifier.finish()
            await asyncio.wait([notifying], timeout=min(self._backend.grace, _FOR_LAST_NOTICES))
        finally:
            await end(notifying)

    async def serve(self) -> None:
        """Take runs until cancelled or sent SIGTERM, for a process that has nothing else to do."""
        stop = asyncio.Event()
        with _on_sigterm(stop.set):
            async with self:
                serving = self._serving
                assert serving
                serving.add_done_callback(lambda _: stop.set())
                await stop.wait()
                if serving.done():
                    serving.result()

    async def submit(
        self, target: BaseAgent | Skill | str, task: object, **options: Unpack[SubmitOptions]
    ) -> RunHandle:
        """Store a run of one of the worker's agents or skills, for this worker or another to take up.

        A `run_id` that exists gives a handle to that run, and runs again only if it has failed. The options
        are those of `Agent.run` but for `deps` and `response_model`, and `if_busy`: what to do if the conversation has
        a run under way.

        Raises:
            UsageError: The worker has no such target, an option is wrong, or the `run_id` belongs to another task.
            RunBusyError: The conversation has a run under way, and `if_busy` is "reject".
        """
        name = target if isinstance(target, str) else getattr(target, "name", None)
        if not name or name not in self.targets or not (isinstance(target, str) or is_runnable(target)):
            raise UsageError(f"The worker has no agent or skill {target!r:.80}. It has: {', '.join(self.targets)}.")
        runnable = runnable_of(self.targets[name])
        submission = Submission.of(name, task, options, runnable)
        check_labels_beforehand(runnable, submission.labels)
        await enqueue(self, submission)
        return self.handle(submission.run_id)

    def handle(self, run_id: str) -> RunHandle:
        """A handle to a run that was submitted earlier, by any process."""
        return RunHandle(Origin(self._backend, self._served), run_id)


async def enqueue(worker: Worker, submission: Submission) -> None:
    """Store a submission that has been checked, and tell the worker of it."""
    stored = await worker._backend.submit(await open_journal(), submission)
    if worker._runner and worker._serving:
        is_new = stored == "created" and submission.conversation_id is None
        offer = partial(worker._backend.offer, worker._runner, submission.run_id, is_new=is_new)
        worker._serving.get_loop().call_soon_threadsafe(offer)  # It may be running in another thread.


def served_by(worker: Worker) -> Mapping[str, BaseAgent | Skill]:
    """Its targets, by each name that they have or had: a run keeps the name that it was submitted to."""
    return worker._served


def has_failed(worker: Worker) -> bool:
    """Whether it is entered but takes no more runs, as when Temporal has turned it away for good."""
    return bool(worker._serving and worker._serving.done())


def _report_failure(runner: Runner, serving: asyncio.Task[None]) -> None:
    if not serving.cancelled() and (error := serving.exception()):
        runner.log.error("The worker has failed, and takes no more runs: %s", error)


@contextmanager
def _on_sigterm(callback: Callable[[], object]) -> Iterator[None]:
    """Call `callback` on SIGTERM during the block, unless the program handles that signal itself."""
    loop = asyncio.get_running_loop()
    ours = False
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
