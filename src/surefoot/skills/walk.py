"""One pass through a skill's steps. The sync and the async runners differ only in how they wait for a step."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from surefoot.config import check_budget
from surefoot.engine import launch
from surefoot.engine.run import Run, current
from surefoot.engine.threads import in_thread, resolved
from surefoot.errors import RunCancelledError, UsageError
from surefoot.journal.store import check_id
from surefoot.skills import bridge
from surefoot.skills.root import Root, as_data, freeze, setup_for
from surefoot.skills.skill import (
    ROOT,
    Skill,
    SkillContext,
    SkillResult,
    StepResult,
    Trace,
    flatten,
    groups,
    is_async,
    path_to,
    repeated,
)

T = TypeVar("T")
_NOTE = "In the skill step "


class Step:
    """The scope that a step's code finds. It becomes a part of the run only if that code starts something."""

    walk: "Walk"  # The walk sets these two: a call to __init__ would show in the cost of a plain step.
    skill: Skill
    run: Run | None = None
    started: dict[str, int] | None = None  # How often it has run each skill.

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        return self.walk.top.loop

    async def enter(self) -> Run:
        around = await self.walk.enter()
        self.run = self.run or around.child(self.skill.name)
        return self.run

    def name_for(self, name: str) -> str:
        """Taken when a skill starts, so that its address does not depend on when it first needs the run."""
        self.started = started = self.started or {}
        started[name] = count = started.get(name, 0) + 1
        return name if count == 1 else f"{name} ({count})"


class Walk:
    top: Root | Run  # The outermost skill's run, or the scope of a run that this skill has joined.
    root: Root | None = None  # Set if this is the outermost skill.
    parent: Step | None = None
    run: Run | None = None
    threaded = False  # No sync step may hold up the loop.
    cancelled = False

    def __init__(
        self, skill: Skill, entry: Any, cost_budget: float | None, run_id: str | None, *, join: bool = True
    ) -> None:
        self.skill, self.ctx = skill, SkillContext(entry, Trace(), ROOT)
        self.results: dict[str, StepResult] = {}
        self.steps = flatten((skill,))
        needs_run = _inspect(self.steps)
        if cost_budget is not None:
            cost_budget = check_budget(cost_budget)
        if run_id is not None:
            check_id(run_id, "run_id")
        around = current.get() if join else None
        if around is not None and self._join(around, run_id or skill.name, cost_budget):
            return
        self.top = self.root = root = Root(skill.name, entry)
        root.run_id, root.cost_budget = run_id, cost_budget
        if needs_run:
            root.snapshot = freeze(entry)

    def _join(self, around: Any, name: str, cost_budget: float | None) -> bool:
        if isinstance(around, Step):
            top = around.walk.top
            if isinstance(top, Root) and top.ended and not top.abandoned:
                return False
            self.top, self.parent, self.threaded = top, around, around.walk.threaded
            self.place = around.name_for(name), cost_budget
        elif around.loop:
            self.top = self.run = self._branch(around, name, cost_budget)
        else:
            return False
        return True

    def _branch(self, around: Run, name: str, cost_budget: float | None) -> Run:
        return around.child(name).join(setup_for(self.skill.name), around.shared.deps, cost_budget)

    async def enter(self) -> Run:
        if self.cancelled:
            raise RunCancelledError(f"The skill {self.skill.name} was cancelled, so its steps can start nothing more.")
        if self.parent is None:
            return await self.top.enter()
        around = await self.parent.enter()
        self.run = self.run or self._branch(around, *self.place)
        return self.run

    def _check(self, step: Skill) -> None:
        """Start no step in a run that has ended, been cancelled or been taken over."""
        top = self.top
        if isinstance(top, Root):
            top.check()
        if run := top if isinstance(top, Run) else top.run:
            if run.tape.writer and run.tape.writer.failure:
                raise run.tape.writer.failure
            if run.tape.closed:
                raise RunCancelledError(f"Run {run.tape.run_id} has ended, so {step.name!r} was not started.")

    def take(self, steps: Sequence[Skill]) -> None:
        """Run steps in this thread, until one resolves."""
        ctx, root, results, outer = self.ctx, self.root, self.results, current.get()
        try:
            for step in steps:
                if root is None or root.opening:
                    self._check(step)
                scope = Step()
                scope.walk, scope.skill = self, step
                current.set(scope)
                fn: Any = step.fn
                if step.record:
                    result = block(partial(self._record, step))
                else:
                    result = fn(ctx, step.steps) if step.steps else fn(ctx)
                    if type(result) is not StepResult:
                        result = _checked(step, settled(result))
                ctx.prev = ctx.trace[step.name] = results[step.name] = result
                if result.resolved:
                    break
        except Exception as error:
            self._note(error, step)
            raise
        finally:
            current.set(outer)

    async def atake(self, step: Skill) -> StepResult:
        """Run a step. Sync code goes to a thread if it may wait for the run, or hold up one that is open."""
        self._check(step)
        scope = Step()
        scope.walk, scope.skill = self, step
        top, token = self.top, current.set(scope)
        if self.root:
            self.root.task = asyncio.current_task()
        try:
            if step.record:
                result = await self._record(step, in_thread)
            elif self.threaded or isinstance(top, Run) or top.opening or _waits(step):
                result = _checked(step, await self._call(step, in_thread))
            else:
                result = _checked(step, await resolved(self._bound(step)()))
        except asyncio.CancelledError:
            self.cancelled = True
            if isinstance(top, Root):
                top.abandoned = True
            raise
        except Exception as error:
            self._note(error, step)
            raise
        finally:
            current.reset(token)
            if self.root:
                self.root.task = None
        self.ctx.prev = self.ctx.trace[step.name] = self.results[step.name] = result
        return result

    def _bound(self, step: Skill) -> Callable[[], Any]:
        assert step.fn
        return partial(step.fn, self.ctx, step.steps) if step.steps else partial(step.fn, self.ctx)

    async def _call(self, step: Skill, caller: bridge.Caller) -> Any:
        return await resolved(self._bound(step)() if is_async(step.fn) else await caller(self._bound(step)))

    async def _record(self, step: Skill, caller: bridge.Caller) -> StepResult:
        wrong: list[Any] = []

        async def do() -> Any:
            if isinstance(result := await self._call(step, caller), StepResult):
                return _fields(result)
            wrong.append(result)
            return object()  # It has run, so it must not be stored as failed: this leaves its outcome unknown.

        async def perform(run: Run | None) -> Any:
            assert run
            arguments = {"entry": as_data(self.ctx.entry), "prev": as_data(self.ctx.prev.value)}
            return await run.perform(step.name, do, arguments, _supplied)

        try:
            data = await launch.within(perform)
        except UsageError:
            if wrong:
                raise _not_a_result(step, wrong[0]) from None
            raise
        return StepResult(data["value"], data["metadata"], data["resolved"], tuple(data["resolved_by"]))

    def _note(self, error: Exception, step: Skill) -> None:
        if not any(note.startswith(_NOTE) for note in getattr(error, "__notes__", ())):
            with suppress(AttributeError):  # A frozen dataclass.
                error.add_note(_NOTE + " > ".join(self._path(step)))

    def _path(self, step: Skill) -> list[str]:
        above = self.parent.walk._path(self.parent.skill) if self.parent else []
        return above + path_to(step, self.skill)

    def result(self) -> SkillResult:
        top = self.top
        if self.results:
            answer = self.results[name := next(reversed(self.results))]
            by = (name, *answer.resolved_by)
            result = SkillResult(self.skill.name, by, answer.value, answer.metadata, self.results)
        else:
            result = SkillResult(self.skill.name, (), None)
        if opened := top if isinstance(top, Run) else top.run:
            own = opened if self.root else self.run
            result.run_id, result.cost = opened.tape.run_id, own.budget.spend.dollars if own else 0.0
        return result


def _inspect(steps: list[Skill], depth: int = 0) -> bool:
    """Refuse duplicate names, at any depth. Says whether any step is known to need a run."""
    names, needs_run = set(), False
    for step in steps:
        names.add(step.name)
        if step.record or hasattr(step.fn, "_needs_run"):
            needs_run = True
        if step.steps:
            for group in groups(step):
                needs_run |= _inspect(flatten(group, depth + 1), depth + 1)
    if len(names) < len(steps):
        raise UsageError(f"Steps that share a trace need different names. These are duplicates: {repeated(steps)}")
    return needs_run


def _waits(step: Skill) -> bool:
    """Whether it is known to wait for a model, the journal or async code."""
    return step.record or hasattr(step.fn, "lm_model") or is_async(step.fn) or any(map(_waits, step.steps))


def _checked(step: Skill, result: Any) -> StepResult:
    if not isinstance(result, StepResult):
        raise _not_a_result(step, result)
    return result


def _not_a_result(step: Skill, given: Any) -> TypeError:
    return TypeError(f"The step {step.name!r} returned {type(given).__name__}. Return a StepResult(value=...).")


def _fields(result: StepResult) -> dict[str, Any]:
    return {name: getattr(result, name) for name in ("value", "metadata", "resolved", "resolved_by")}


def _supplied(given: Any) -> dict[str, Any]:
    """What a person says that a step returned: a StepResult, which reaches us as its fields, or just the value."""
    fields = _fields(StepResult(given))
    return given if isinstance(given, dict) and given.keys() == fields.keys() else fields


def block(work: Callable[[bridge.Caller], Coroutine[Any, Any, T]]) -> T:
    """Wait in sync code for work on the loop of the run around it."""
    scope = current.get()
    loop = (scope and scope.loop) or bridge.background()
    top = scope.walk.top if isinstance(scope, Step) else None
    if bridge.is_running_here(loop) and isinstance(top, Root) and not top.opening:
        loop = top.home = bridge.background()  # A step blocks the caller's loop, but the run can still live elsewhere.
    if bridge.is_running_here(loop):
        raise UsageError("This would block the event loop that its run is on. In async code use `await arun_skill()`.")
    return bridge.wait(loop, work)


def settled(value: T | Awaitable[T]) -> T:
    """What a user's function gave, sync or async, for sync code."""
    if not inspect.isawaitable(value):
        return value
    try:
        return block(lambda _: resolved(value))  # type: ignore[no-any-return]
    except UsageError:
        if inspect.iscoroutine(value):
            value.close()
        raise
