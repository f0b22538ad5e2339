"""One pass through a skill's steps. The sync and the async runners differ only in how they wait for a step."""

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

from surefoot.bridge.loops import background_loop, running_loop
from surefoot.bridge.threads import Errands, block_on, in_thread
from surefoot.callbacks import resolved
from surefoot.config import check_budget, check_id, check_labels
from surefoot.errors import Pause, RunCancelledError, UsageError
from surefoot.journal.codec import comparable
from surefoot.kernel import (
    Mode,
    RecordedStep,
    Scope,
    Setup,
    Surroundings,
    TurnedBack,
    current,
    failures,
    surroundings,
    take_step,
    watch_threads,
    within,
)
from surefoot.skills.ahead import expect_later_steps
from surefoot.skills.entry import freeze
from surefoot.skills.root import Root
from surefoot.skills.steps import (
    ROOT,
    SkillContext,
    SkillResult,
    Step,
    StepResult,
    Trace,
    flatten,
    inspect_steps,
    is_async,
    is_known_to_wait,
    path_to,
)
from surefoot.skills.trail import Branch, Trail
from surefoot.tools import Wait
from surefoot.tools.context import inside_own_code
from surefoot.tools.tool import step_tool

T = TypeVar("T")


class Stop:
    """Where a walk is: what a step's code finds around it. It becomes a scope only if that code starts something."""

    walk: "Walk"  # The walk sets these two: a call to __init__ would show in the cost of a plain step.
    step: Step
    scope: Scope | None = None
    started: dict[str, int] | None = None  # How often it has run each skill.
    skills = 0  # How many it has run in all.
    is_superseded = False  # The step is being gone through again.

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        return self.walk.top.loop

    async def enter(self) -> Scope:
        around = await self.walk.enter()
        if self.scope is None:
            if self.is_superseded:
                raise TurnedBack
            self.scope = around.child(self.step.name, self.step.formerly)
            expect_later_steps(self.walk, around, self.walk.steps, self.step)
            self.walk.trail.entered[self.step.name] = self.scope.address
            self.walk.leave_trail()
        return self.scope

    def names_for(self, names: Sequence[str]) -> list[str]:
        """Taken when a skill starts, so that its address does not depend on when it first needs the run."""
        self.started = started = self.started or {}
        started[names[0]] = count = started.get(names[0], 0) + 1
        return [name if count == 1 else f"{name} ({count})" for name in names]


class Walk:
    top: Root | Scope  # The outermost skill's run, or the scope of a run that this skill has joined.
    root: Root | None = None  # Set if this is the outermost skill.
    parent: Stop | None = None
    scope: Scope | None = None
    threaded = False  # No sync step may hold up the loop.
    cancelled = False
    requested_by: str | None = None
    place = ("", 0)  # Its name and number among the skills that its parent has run.

    def __init__(
        self,
        skill: Step,
        entry: Any,
        cost_budget: float | None = None,
        run_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        requested_by: str | None = None,
        *,
        joins: bool = True,
    ) -> None:
        self.skill, self.ctx = skill, SkillContext(entry, Trace(), ROOT)
        self.results: dict[str, StepResult] = {}
        self.steps = flatten((skill,))
        needs_run = inspect_steps(self.steps)
        if cost_budget is not None:
            cost_budget = check_budget(cost_budget)
        if run_id is not None:
            check_id(run_id, "run_id")
        if labels is not None:
            labels = check_labels(labels)
        if requested_by is not None:
            self.requested_by = check_id(requested_by, "requested_by")
        watch_threads()
        around = surroundings() if joins else None
        if around is not None and self._join(
            around, (run_id,) if run_id else (skill.name, *skill.formerly), cost_budget, labels
        ):
            return
        self.top = self.root = root = Root(skill, entry)
        root.run_id, root.cost_budget, root.labels = run_id, cost_budget, labels
        if requested_by:
            root.requested_by = requested_by
        if needs_run:
            root.snapshot = freeze(entry)

    def _join(
        self, around: Surroundings, names: Sequence[str], cost_budget: float | None, labels: Mapping[str, str] | None
    ) -> bool:
        if isinstance(around, Stop):
            top = around.walk.top
            if isinstance(top, Root) and top.ended and not top.abandoned:
                return False
            self.top, self.parent, self.threaded = top, around, around.walk.threaded
            names, around.skills = around.names_for(names), around.skills + 1
            self._branch_from, self.place = partial(self._branch, names, cost_budget, labels), (names[0], around.skills)
        elif isinstance(around, Scope) and around.loop:
            self.top = self.scope = self._branch(names, cost_budget, labels, around)
        else:
            return False
        return True

    def _branch(
        self, names: Sequence[str], cost_budget: float | None, labels: Mapping[str, str] | None, around: Scope
    ) -> Scope:
        scope = around.child(names[0], names[1:])
        setup = Setup.bare(self.skill.name, tuple(self.skill.formerly))
        return scope.joined_by(setup, around.shared.deps, cost_budget, labels, self.requested_by)

    async def enter(self) -> Scope:
        if self.cancelled:
            raise RunCancelledError(f"The skill {self.skill.name} was cancelled, so its steps can start nothing more.")
        if self.parent is None:
            return await self.top.enter()
        around = await self.parent.enter()
        self.scope = self.scope or self._branch_from(around)
        return self.scope

    def _opened(self) -> Scope | None:
        return self.top if isinstance(self.top, Scope) else self.top.scope

    @cached_property
    def trail(self) -> Trail:
        if self.parent is None:
            return Trail(self.steps, None, deque())
        outer = self.parent.walk.trail
        return Trail(self.steps, Branch(outer, self.parent.step.name, *self.place), outer.unwritten)

    def leave_trail(self) -> None:
        trail, opened = self.trail, self._opened()
        own = opened if self.root else self.scope
        trail.address = own.address if own else None
        trail.finished, trail.is_resolved = len(self.results), self.ctx.prev.resolved
        trail.tell(opened)

    def _check(self, step: Step) -> bool:
        """Start no step in a run that has ended, been cancelled or been taken over.

        Says whether a plain step has the name of a recorded call, and so may have lost its `record=True` in a deploy.
        """
        if isinstance(self.top, Root):
            self.top.check()
        if opened := self._opened():
            run = opened.run
            if run.recorder.failure:
                raise run.recorder.failure
            if run.closed:
                raise RunCancelledError(f"Run {run.id} has ended, so {step.name!r} was not started.")
            if run.mode is Mode.CHECK and run.replay.is_caught_up:
                raise run.replay.outstanding.turn_back(
                    opened.address, "harmless"
                )  # A check has seen all that it came for.
            if not step.record and (run.mode.past_stands or run.mode.resumes):
                return not run.replay.past.names_of_calls.isdisjoint((step.name, *step.formerly))
        return False

    def take(self, steps: Sequence[Step]) -> None:
        """Run steps in this thread, until one resolves."""
        ctx, root, results, outer = self.ctx, self.root, self.results, current.get()
        outer_code = inside_own_code.set(True)
        try:
            for step in steps:
                is_in_doubt = (root is None or root.opening) and self._check(step)
                stop = Stop()
                stop.walk, stop.step = self, step
                current.set(stop)
                fn: Any = step.fn
                try:
                    if step.record or (is_in_doubt and block(lambda _: within(_holds_a_call))):
                        result = block(partial(self._record, step))
                    else:
                        result = fn(ctx, step.steps) if step.steps else fn(ctx)
                        if type(result) is not StepResult:
                            result = _checked(step, settled(result))
                except BaseException as error:
                    if not (self._was_turned_back(error) and block_on(self._may_take_again(stop), background_loop())):
                        raise
                    self.take([step])
                    result = results[step.name]
                ctx.prev = ctx.trace[step.name] = results[step.name] = result
                if result.resolved:
                    break
        except Exception as error:
            self._note(error, step)
            raise
        finally:
            current.set(outer)
            inside_own_code.reset(outer_code)

    async def atake(self, step: Step) -> StepResult:
        """Run a step. Sync code goes to a thread if it may wait for the run, or hold up one that is open."""
        is_in_doubt = self._check(step)
        stop = Stop()
        stop.walk, stop.step = self, step
        top = self.top
        token = current.set(stop)
        outer_code = inside_own_code.set(True)
        if self.root:
            self.root.task = asyncio.current_task()
        try:
            if step.record or (is_in_doubt and await within(_holds_a_call)):
                result = await self._record(step, None)
            elif self.threaded or isinstance(top, Scope) or top.opening or is_known_to_wait(step):
                result = _checked(step, await self._call(step))
            else:
                result = _checked(step, await resolved(self._bound(step)()))
        except asyncio.CancelledError:
            self.cancelled = True
            if isinstance(top, Root):
                top.abandoned = True
            raise
        except BaseException as error:
            if self._was_turned_back(error) and await self._may_take_again(stop):
                return await self.atake(step)
            if isinstance(error, Exception):
                self._note(error, step)
            raise
        finally:
            inside_own_code.reset(outer_code)
            current.reset(token)
            if self.root:
                self.root.task = None
        self.ctx.prev = self.ctx.trace[step.name] = self.results[step.name] = result
        return result

    def _was_turned_back(self, error: BaseException) -> bool:
        scope = self.root and self.root.scope
        return bool(scope and scope.run.replay.outstanding.turned_back and isinstance(failures.stopper(error), Pause))

    async def _may_take_again(self, stop: Stop) -> bool:
        """The outermost skill goes through a step again if parallel work in it was turned back."""
        scope, stop.is_superseded = await self.enter(), True
        if not await scope.run.prepare_another_pass():
            return False
        scope.start_again(stop.scope)
        return True

    def _bound(self, step: Step) -> Callable[[], Any]:
        assert step.fn
        return partial(step.fn, self.ctx, step.steps) if step.steps else partial(step.fn, self.ctx)

    async def _call(self, step: Step) -> Any:
        return await resolved(self._bound(step)() if is_async(step.fn) else await in_thread(self._bound(step)))

    async def _record(self, step: Step, errands: Errands | None) -> StepResult:
        wrong: list[Any] = []
        fn = self._bound(step)

        def stored_form(result: object) -> object:
            if isinstance(result, StepResult):
                return _fields(result)
            if isinstance(result, Wait) or inspect.isawaitable(result):
                return result
            wrong.append(result)
            return object()  # It has run, so it must not be stored as failed: this leaves its outcome unknown.

        async def once(scope: Scope | None) -> Any:
            assert scope
            recorded = RecordedStep(
                tool=step_tool(fn, step.name, step.formerly, step.reconcile, step.reconcile_after),
                is_async=is_async(step.fn),
                arguments={"entry": comparable(self.ctx.entry), "prev": comparable(self.ctx.prev.value)},
                identity=["entry", "prev"] if self._may_be_in_loop() else ["entry"],
                as_data=stored_form,
                from_supplied=_supplied,
                from_awaited=_holding,
                errands=errands,
            )
            return await take_step(scope, recorded)

        try:
            data = await within(once)
        except UsageError:
            if wrong:
                raise _not_a_result(step, wrong[0]) from None
            raise
        return StepResult(data["value"], data["metadata"], data["resolved"], tuple(data["resolved_by"]))

    def _may_be_in_loop(self) -> bool:
        """Whether users' code may run this skill several times on one entry. Otherwise a step's name identifies it."""
        if self.parent is None:
            return False
        return not hasattr(self.parent.step.fn, "_built_in") or self.parent.walk._may_be_in_loop()

    def _note(self, error: Exception, step: Step) -> None:
        self.trail.error = type(error).__name__
        if not failures.step_of(error):
            failures.note_step(error, " > ".join(self._path(step)))

    def _path(self, step: Step) -> list[str]:
        above = self.parent.walk._path(self.parent.step) if self.parent else []
        return above + path_to(step, self.skill)

    def result(self) -> SkillResult:
        if self.results:
            answer = self.results[name := next(reversed(self.results))]
            by = (name, *answer.resolved_by)
            result = SkillResult(self.skill.name, by, answer.value, answer.metadata, self.results)
        else:
            result = SkillResult(self.skill.name, (), None)
        if opened := self._opened():
            own = opened if self.root else self.scope
            result.run_id, result.cost = opened.run.id, own.budget.spend.dollars if own else 0.0
        return result


async def _holds_a_call(scope: Scope | None) -> bool:
    """Whether the step that this scope is for was recorded."""
    past = scope and scope.run.replay.past.get(scope.address)
    return bool(past and past.effects("call"))


def _checked(step: Step, result: Any) -> StepResult:
    if not isinstance(result, StepResult):
        raise _not_a_result(step, result)
    return result


def _not_a_result(step: Step, given: Any) -> Exception:
    if isinstance(given, Wait):
        return UsageError(f"The step {step.name!r} returned a Wait. Give it record=True, so that it runs only once.")
    return TypeError(f"The step {step.name!r} returned {type(given).__name__}. Return a StepResult(value=...).")


def _fields(result: StepResult) -> dict[str, Any]:
    return {name: getattr(result, name) for name in ("value", "metadata", "resolved", "resolved_by")}


def _holding(value: object) -> dict[str, Any]:
    return _fields(StepResult(value))


def _supplied(given: Any) -> dict[str, Any]:
    """What a person says that a step returned: a StepResult, which reaches us as its fields, or just the value."""
    fields = _holding(given)
    return given if isinstance(given, dict) and given.keys() == fields.keys() else fields


def block(work: Callable[[Errands], Coroutine[Any, Any, T]]) -> T:
    """Wait in sync code for work on the loop of the run around it."""
    scope = current.get()
    loop = (scope and scope.loop) or background_loop()
    top = scope.walk.top if isinstance(scope, Stop) else None
    if running_loop() is loop and isinstance(top, Root) and not top.opening:
        loop = top.home = background_loop()  # A step blocks the caller's loop, but the run can still live elsewhere.
    if running_loop() is loop:
        raise UsageError("This would block the event loop that its run is on. In async code use `await arun_skill()`.")
    errands = Errands()
    return block_on(work(errands), loop, errands)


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
