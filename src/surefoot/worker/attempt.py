"""One go at a submitted run: claiming it, and running its agent or skill until it ends, pauses or is stopped."""

import asyncio
import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from surefoot import decorators
from surefoot.agent.history import load_conversation
from surefoot.agent.job import Job
from surefoot.engine import failures, launch
from surefoot.engine.tape import Tape
from surefoot.engine.threads import resolved
from surefoot.errors import RunBusyError, UsageError
from surefoot.guardrails.pipeline import resolve_guardrails
from surefoot.journal import Journal, events
from surefoot.journal.codec import decode
from surefoot.journal.queue import Stop
from surefoot.journal.store import SUBMITTED, StoredRun
from surefoot.skills import runner
from surefoot.skills.root import setup_for, store_input
from surefoot.types import ModelSettings
from surefoot.worker.recording import Recorder

Target = Any
DepsFactory = Callable[..., Any]


def is_target(value: object) -> bool:
    return getattr(type(value), "_kind", None) in ("agent", "skill")


class Attempt:
    def __init__(self, journal: Journal, targets: Mapping[str, Target], deps: DepsFactory | None) -> None:
        self._journal, self._targets, self._deps = journal, targets, deps
        self._tape: Tape | None = None
        self._task: asyncio.Task[BaseException | None] | None = None
        self._stop: Stop | None = None
        self.postponed = False
        self.carrier = asyncio.current_task()

    async def run(self, seen: StoredRun, refusal: Exception | None = None) -> BaseException | None:
        """Returns what stopped the run, or None if it is done. With `refusal` the run only fails with that."""
        self._tape = tape = await launch.resume_tape(self._journal, seen, explicit=False, take_over=True)
        assert tape.writer
        tape.writer.is_worker = True
        self._task = asyncio.create_task(self._carry(tape, refusal))
        await asyncio.wait([self._task])
        return asyncio.CancelledError() if self._task.cancelled() else self._task.result()

    def stop(self, how: Stop | None) -> None:
        if self._tape and self._tape.writer and self._task and not self._stop:
            self._stop = how or "cancel"
            self._tape.writer.is_worker = False
            self._task.cancel()

    def hand_over(self) -> None:
        """Start nothing more, but let calls in flight end, so that the next worker knows their outcomes."""
        if self._tape and self._tape.writer:
            leaving = RunBusyError(f"Run {self._tape.run_id} is being handed to another worker.")
            failures.first_report(leaving)  # It is nothing for `on_error`.
            self._tape.writer.failure = self._tape.writer.failure or leaving

    def interrupt(self) -> None:
        if self._task:
            self._task.cancel()

    async def _carry(self, tape: Tape, refusal: Exception | None) -> BaseException | None:
        assert tape.writer
        row = tape.writer.row
        try:
            if refusal:
                raise refusal
            await self._enter(tape)
        except BaseException as error:
            if not tape.closed:  # It never got as far as the agent.
                await launch.close(launch.root_run(tape, setup_for(row.agent), None, row.budget, math.inf), error=error)
            return error
        return None

    async def _enter(self, tape: Tape) -> None:
        assert tape.writer
        name, text, journal = tape.writer.row.agent, tape.vault.values.pop(SUBMITTED, None), self._journal
        if (target := self._targets.get(name)) is None:
            raise UsageError(f"The worker has no agent or skill named {name!r}. It has: {', '.join(self._targets)}.")
        sql = "SELECT labels FROM runs WHERE id = ?"
        (labels,) = await journal.db.read(lambda db: db.execute(sql, (tape.run_id,)).fetchone())
        deps = await _make_deps(self._deps, tape.run_id, decode(labels or "{}"))
        earlier = await journal.db.read(partial(events.after, run_id=tape.run_id, event_id=0))
        guards = resolve_guardrails(None) if target._kind == "skill" else target._setup().guards
        launch.readers.set((Recorder(tape.writer, tape.vault, guards, earlier),))
        if text is None:
            launch.check_identity(StoredRun(tape.writer.row, tape.log), target._kind, name, None)
            if tape.log.input.get("deps") and deps is None:
                raise UsageError(
                    f"Run {tape.run_id} was started with deps, and this worker has none. Give it a factory."
                )
            await target._replay(tape, deps, None)  # On a tape that has a writer, that is a resume.
            return
        packed = decode(text)
        if target._kind == "skill":
            if packed.keys() != {"task"}:
                raise UsageError(f"{target.name} is a skill, so it takes no conversation, history, files or settings.")
            walk, root = runner._again(target, packed["task"], deps, None)
            store_input(root.adopt(tape), journal, packed["task"])
            await runner.finish(walk)
            return
        job, output = Job.of(packed["task"], {"deps": deps}), target._output
        job.new, job.conversation_id = packed.get("new", job.new), packed.get("conversation_id")
        job.settings = ModelSettings(**packed["settings"]) if packed.get("settings") else None
        job.history = await load_conversation(job.conversation_id) if job.conversation_id else []
        if isinstance(target, decorators.Agent):  # The submitter builds the result, and has no agent to ask.
            tape.log.input["output"] = "text" if not output.spec else "wrapped" if output.wrapped else "object"
        await target._lead(tape, job, target._setup(), output, None, journal)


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
