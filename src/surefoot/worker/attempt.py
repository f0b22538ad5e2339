"""One go at a submitted run: claiming it, and running its agent or skill until it ends, pauses or is stopped."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from surefoot.engine import closing, failures, start
from surefoot.engine.execution import Execution
from surefoot.engine.invocation import Invocation, is_runnable, runnable_of
from surefoot.engine.setup import Setup
from surefoot.engine.threads import resolved
from surefoot.errors import RunBusyError, UsageError
from surefoot.journal import Journal, events
from surefoot.journal.codec import decode
from surefoot.journal.queue import Stop
from surefoot.journal.store import StoredRun
from surefoot.journal.values import SUBMITTED
from surefoot.types import ModelSettings
from surefoot.worker.recording import Recorder

Target = Any
DepsFactory = Callable[..., Any]


def is_target(value: object) -> bool:
    return is_runnable(value)


class Attempt:
    def __init__(self, journal: Journal, targets: Mapping[str, Target], deps: DepsFactory | None) -> None:
        self._journal, self._targets, self._deps = journal, targets, deps
        self._execution: Execution | None = None
        self._task: asyncio.Task[BaseException | None] | None = None
        self._stop: Stop | None = None
        self.postponed = False
        self.carrier = asyncio.current_task()

    async def run(self, seen: StoredRun, refusal: Exception | None = None) -> BaseException | None:
        """Returns what stopped the run, or None if it is done. With `refusal` the run only fails with that."""
        self._execution = execution = await start.claim(self._journal, seen)
        assert execution.writer
        execution.writer.is_worker = True
        self._task = asyncio.create_task(self._carry(execution, refusal))
        await asyncio.wait([self._task])
        return asyncio.CancelledError() if self._task.cancelled() else self._task.result()

    def stop(self, how: Stop | None) -> None:
        if self._execution and self._execution.writer and self._task and not self._stop:
            self._stop = how or "cancel"
            self._execution.writer.is_worker = False
            self._task.cancel()

    def hand_over(self) -> None:
        """Start nothing more, but let calls in flight end, so that the next worker knows their outcomes."""
        if self._execution and self._execution.writer:
            leaving = RunBusyError(f"Run {self._execution.run_id} is being handed to another worker.")
            failures.first_report(leaving)  # It is nothing for `on_error`.
            self._execution.writer.failure = self._execution.writer.failure or leaving

    def interrupt(self) -> None:
        if self._task:
            self._task.cancel()

    async def _carry(self, execution: Execution, refusal: Exception | None) -> BaseException | None:
        assert execution.writer
        row = execution.writer.row
        try:
            if refusal:
                raise refusal
            await self._enter(execution)
        except BaseException as error:
            if not execution.closed:  # It never got as far as the agent.
                scope = start.root_scope(execution, Setup.bare(row.agent), Invocation(), row.budget)
                await closing.close(scope, error=error)
            return error
        return None

    async def _enter(self, execution: Execution) -> None:
        assert execution.writer
        name, text, journal = execution.writer.row.agent, execution.vault.values.pop(SUBMITTED, None), self._journal
        runnables = [runnable_of(target) for target in self._targets.values()]
        named = sorted(
            (each for each in runnables if name in (each.name, *each.formerly)), key=lambda r: r.name != name
        )
        if not named:
            raise UsageError(f"The worker has no agent or skill named {name!r}. It has: {', '.join(self._targets)}.")
        runnable = named[0]
        invocation = Invocation(deps=await _make_deps(self._deps, execution.run_id, execution.labels))
        earlier = await journal.db.read(partial(events.after, run_id=execution.run_id, event_id=0))
        start.readers.set((Recorder(execution.writer, execution.vault, runnable.setup().guards, earlier),))
        if text is None:
            start.check_identity(StoredRun(execution.writer.row, execution.log), runnable)
            if execution.log.input.get("deps") and invocation.deps is None:
                raise UsageError(
                    f"Run {execution.run_id} was started with deps, and this worker has none. Give it a factory."
                )
        else:
            packed = decode(text)
            if runnable.kind == "skill" and packed.keys() != {"task"}:
                raise UsageError(f"{name} is a skill, so it takes no conversation, history, files or settings.")
            if runnable.kind == "agent" and not isinstance(packed["task"], str):
                raise UsageError(f"The task must be text, not a {type(packed['task']).__name__}.")
            invocation.has_task, invocation.task = True, packed["task"]
            invocation.messages = packed.get("new", [{"role": "user", "content": packed["task"]}])
            invocation.conversation_id = packed.get("conversation_id")
            invocation.settings = ModelSettings(**packed["settings"]) if packed.get("settings") else None
        await start.run(runnable, invocation, execution)


async def _make_deps(factory: DepsFactory | None, run_id: str, labels: Mapping[str, str]) -> Any:
    if factory is None:
        return None
    try:
        signature = inspect.signature(factory)
    except ValueError:  # Such as `dict`, which has no signature.
        return await resolved(factory())
    named = {"labels": dict(labels)} if "labels" in signature.parameters else {}
    try:
        signature.bind(**named)
    except TypeError:  # Its one other parameter, before or after `labels`, is for the run's id.
        first, *others = signature.parameters
        if first == "labels":
            return await resolved(factory(**named, **dict.fromkeys(others[:1], run_id)))
        return await resolved(factory(run_id, **named))
    return await resolved(factory(**named))
