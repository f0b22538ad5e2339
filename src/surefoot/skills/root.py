"""The run of an outermost skill, which is opened only when a step needs it."""

import asyncio
import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import fields, is_dataclass
from typing import Any, cast

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from surefoot.engine import launch, tracing
from surefoot.engine.run import Run
from surefoot.engine.setup import Setup
from surefoot.engine.tape import Tape
from surefoot.errors import RunCancelledError, UsageError
from surefoot.guardrails.pipeline import resolve_guardrails
from surefoot.guardrails.vault import Vault
from surefoot.journal import Journal, open_journal
from surefoot.journal.codec import encode, plain
from surefoot.journal.store import StoredRun, check_id
from surefoot.models import Model
from surefoot.skills import bridge
from surefoot.skills.skill import DEEPEST, SkillResult

DEFAULT_BUDGET = 5.0


class Root:
    # Defaults stand on the class, so that a skill which needs no run pays for none of them.
    run_id: str | None = None
    cost_budget: float | None = None
    deps: Any = None
    home: asyncio.AbstractEventLoop | None = None  # None stands for the background loop.
    snapshot: tuple[Any, bool] | None = None  # The entry as it was before any step could change it.
    opening: asyncio.Lock | None = None
    run: Run | None = None
    task: asyncio.Task[Any] | None = None  # The one that awaits a step.
    outcome: BaseException | None = None  # What its run ended with.
    was_done = False
    ended = False
    abandoned = False  # A step was cancelled, and may still be running in a thread.

    def __init__(self, name: str, entry: Any) -> None:
        self.name, self.entry = name, entry

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        if self.ended:
            return (
                bridge.background() if self.abandoned or self.run else None
            )  # What a stray step starts must be refused.
        return self.home or bridge.background()

    def check(self) -> None:
        if self.ended:
            raise RunCancelledError(f"The skill {self.name} has ended, so its steps can start nothing more.")

    async def enter(self) -> Run:
        self.check()
        self.opening = self.opening or asyncio.Lock()
        async with self.opening:
            return self.run or await self._open()

    async def _open(self) -> Run:
        journal, snapshot = await open_journal(), self.snapshot or freeze(self.entry)
        if self.run_id and (stored := await journal.find(self.run_id)):
            launch.check_identity(stored, "skill", self.name, _key(journal, snapshot[0]))
            return await self.reopen(journal, stored, explicit=False)
        run = self.adopt(launch.new_tape(journal, self.run_id, check_id(self.name, "A skill's name")))
        _store(run, journal, *snapshot)
        self._store_budget(run.tape)
        if self.run_id:
            await run.tape.flush()  # Someone else may be starting a run with the same id.
        return run

    async def reopen(self, journal: Journal, stored: StoredRun, *, explicit: bool, take_over: bool = False) -> Run:
        if stored.row.status == "done":  # Gone through again with every effect served, which rebuilds typed values.
            tape = Tape(stored.row.id, stored.log, Vault(journal.key, stored.values), None)
            tape.replay = "recorded"
            self.was_done = True
        else:
            tape = await launch.resume_tape(journal, stored, explicit=explicit, take_over=take_over)
            self._store_budget(tape)
        return self.adopt(tape)

    def adopt(self, tape: Tape) -> Run:
        self.opening = self.opening or asyncio.Lock()
        self.run = launch.root_run(tape, setup_for(self.name), self.deps, self.cost_budget, DEFAULT_BUDGET)
        if tape.writer:
            tape.writer.on_cancel = self._interrupt
        self._span = ExitStack()
        self._span.enter_context(tracing.span("skill", self.run, self))
        return self.run

    def _store_budget(self, tape: Tape) -> None:
        """A skill has no budget of its own, so a resume finds the last one given in the journal."""
        if self.cost_budget is not None:
            tape.set_budget(self.cost_budget)

    def _interrupt(self) -> None:
        assert self.run
        for task in {self.task, *self.run.tape.nested.values()}:
            if task:
                task.get_loop().call_soon_threadsafe(task.cancel)

    async def close(self, answer: SkillResult, error: BaseException | None) -> BaseException | None:
        """Call it on the run's loop. Returns what the caller should raise."""
        assert self.opening
        try:
            async with self.opening:
                run = self.run
            if run is None:
                return error
            if self.was_done:
                run.tape.replay = None  # Unused effects are no fault: an earlier execution may have taken another path.
            result = None if error else {"text": as_text(run.scrub(as_data(answer.value)))}
            if result and "submission" in run.tape.log.input:  # Whoever submitted it has only the journal to ask.
                result["answer"] = run.scrub(as_data([answer.resolved_by, answer.value, answer.metadata]))
            with self._span:
                self.outcome = await launch.close(run, result=result, error=error)
            return self.outcome
        finally:
            self.ended = True


def setup_for(name: str, model: Model | None = None) -> Setup:
    """Only the scope of a model call has a model."""
    return Setup(name, cast(Model, model), resolve_guardrails(None))


def store_input(run: Run, journal: Journal, entry: Any) -> None:
    """Write all that a resume needs to start the same way."""
    _store(run, journal, *freeze(entry))


def _store(run: Run, journal: Journal, data: Any, whole: bool) -> None:
    masked = run.scrub(data)
    given = {"kind": "skill", "task_key": _key(journal, data), "entry": masked, "entry_is_json": whole}
    launch.begin(run, as_text(masked), given)


def stored_entry(run_id: str, given: Mapping[str, Any], vault: Vault) -> Any:
    if not given.get("entry_is_json", True):
        advice = "To go on with it, give run_skill the entry again, with this run_id."
        raise UsageError(f"The entry of run {run_id} was not plain JSON data, so it cannot be rebuilt. {advice}")
    return vault.unmask(plain(given["entry"]))


def _key(journal: Journal, data: Any) -> str:
    return journal.fingerprint(json.dumps(data, sort_keys=True).encode())


def freeze(entry: Any) -> tuple[Any, bool]:
    """The entry as data, and whether that is all there is to it."""
    data = as_data(entry)
    with suppress(Exception):  # Arrays and the like have their own idea of ==.
        return data, bool(data == entry)
    return data, False


def as_data(value: Any, around: tuple[int, ...] = ()) -> Any:
    """Any value as JSON data that is the same in every process. What has no such form is named by its type."""
    if value is None or type(value) in (int, bool):
        return value
    if type(value) is str:
        return value if value.isascii() else value.encode(errors="replace").decode()  # JSON has no lone surrogates.
    if len(around) < DEEPEST and id(value) not in around:
        around = (*around, id(value))
        if isinstance(value, BaseModel):
            return as_data(dict(value), around)
        if is_dataclass(value) and not isinstance(value, type):
            return {f.name: as_data(getattr(value, f.name, None), around) for f in fields(value)}
        if isinstance(value, Mapping):
            return {as_text(as_data(key, around)): as_data(item, around) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            items = [as_data(item, around) for item in value]
            return items if isinstance(value, list | tuple) else sorted(items, key=repr)
        if isinstance(value, str | bytes) or not isinstance(value, Iterable):  # Reading a stream would use it up.
            with suppress(ValueError):
                return plain(to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="null"))
    return f"<{type(value).__name__}>"


def as_text(data: Any) -> str:
    return data if isinstance(data, str) else encode(data).decode()
