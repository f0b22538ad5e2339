"""One pass through a skill's steps. The sync and the async runners differ only in how they wait for a step.

A plain step should cost little more than a function call. So a skill opens no run, and a step gets no scope, until
its code starts something that needs the journal. Until then a `StepInProgress` stands in for the step's scope, and a
`LazyRun` for the run. For the same reason, these classes keep their defaults on the class.
"""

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
from surefoot.kernel import (
    Mode,
    Scope,
    Setup,
    TurnedBack,
    current,
    failures,
    has_met_a_pause,
    surroundings,
    watch_threads,
)
from surefoot.skills.deploys import expect_later_steps
from surefoot.skills.entry import freeze
from surefoot.skills.lazy_run import LazyRun
from surefoot.skills.recording import has_name_of_recorded_call, take_recorded_step, was_recorded
from surefoot.skills.steps import (
    BUILT_IN,
    ROOT,
    BaseSkill,
    SkillContext,
    SkillResult,
    StepResult,
    Trace,
    check_steps,
    flatten,
    is_async,
    is_known_to_wait,
    not_a_result,
    path_to,
)
from surefoot.skills.trail import Branch, Trail
from surefoot.tools.context import inside_own_code

T = TypeVar("T")


class StepInProgress:
    """The step that a walk is at. Work that the step's code starts finds this in `current`, and joins the run by it."""

    walk: "Walk"  # The walk sets these two: a call to __init__ would show in the cost of a plain step.
    step: BaseSkill
    scope: Scope | None = None  # Set once the step has started something that needs the run.
    skills_run = 0
    runs_by_name: dict[str, int] | None = None  # How often it has run each skill.
    is_superseded = False  # The step is being taken again, so this attempt at it may start nothing new.

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        """The loop that the run lives on, or None if it has ended."""
        return self.walk.top.loop

    def loop_to_wait_for(self) -> asyncio.AbstractEventLoop:
        """The loop that the run lives on, for sync code that is about to wait for it.

        If that code is blocking this very loop, a run that is not open yet moves to another.
        """
        top = self.walk.top
        if isinstance(top, LazyRun) and not top.opening and top.home and top.home is running_loop():
            top.home = background_loop()
        return top.loop or background_loop()

    async def enter(self) -> Scope:
        """Give the step's scope, after opening the run if need be."""
        walk = self.walk
        around = await walk.enter()
        if self.scope is None:
            if self.is_superseded:
                raise TurnedBack
            self.scope = around.child(self.step.name, self.step.formerly)
            expect_later_steps(walk, around, walk.steps, self.step)
            walk.trail.entered[self.step.name] = self.scope.address
            walk.update_trail()
        return self.scope

    def count_skill(self, names: Sequence[str]) -> Sequence[str]:
        """Count a skill that this step runs, and give its names as they go in its address: `x`, then `x (2)`.

        This is done when the skill starts, so that its address does not depend on when it first needs the run.
        """
        if self.runs_by_name is None:
            self.runs_by_name = {}
        count = self.runs_by_name.get(names[0], 0) + 1
        self.runs_by_name[names[0]] = count
        self.skills_run += 1
        return names if count == 1 else [f"{name} ({count})" for name in names]


class Walk:
    """One pass through the steps of one skill, on one entry. It takes the arguments of `run_skill`.

    A skill starts in one of three places: outside any run, where it is the outermost skill and has a `root`; in a step
    of another skill, which is then its `parent`; or elsewhere in an open run, as in a tool, where it has a `scope` at
    once. With `joins=False` it is the outermost skill, whatever is around it.
    """

    top: LazyRun | Scope  # The outermost skill's run, or its scope if that skill has joined another's run.
    root: LazyRun | None = None
    parent: StepInProgress | None = None
    scope: Scope | None = None  # Its own, in a run that it has joined.
    threaded = False  # No sync step may hold up the loop.
    cancelled = False
    was_begun_in_time = False  # Its parent began it before any pause had reached that step.
    requested_by: str | None = None
    name_in_parent = ""
    number_in_parent = 0  # Among the skills that its parent has run.

    def __init__(
        self,
        skill: BaseSkill,
        entry: Any,
        cost_budget: float | None = None,
        run_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        requested_by: str | None = None,
        *,
        joins: bool = True,
    ) -> None:
        self.skill = skill
        self.ctx = SkillContext(entry, Trace(), ROOT)
        self.results: dict[str, StepResult] = {}  # Like `ctx.trace`, which steps are free to change.
        self.steps = flatten((skill,))
        needs_run = check_steps(self.steps)
        if cost_budget is not None:
            cost_budget = check_budget(cost_budget)
        if run_id is not None:
            check_id(run_id, "run_id")
        labels = None if labels is None else check_labels(labels)
        if requested_by is not None:
            self.requested_by = check_id(requested_by, "requested_by")
        watch_threads()

        around = surroundings() if joins else None
        if around is not None:
            names = (run_id,) if run_id else (skill.name, *skill.formerly)
            if isinstance(around, StepInProgress) and not _has_ended_cleanly(around.walk.top):
                self._join_step(around, names, cost_budget, labels)
                return
            if isinstance(around, Scope) and around.loop:
                self.scope = self._new_scope(names, cost_budget, labels, around)
                self.top = self.scope
                return
        self.root = LazyRun(skill, entry, cost_budget, run_id, labels, requested_by)
        self.top = self.root
        if needs_run:
            self.root.frozen_entry = freeze(entry)

    def _join_step(
        self, parent: StepInProgress, names: Sequence[str], cost_budget: float | None, labels: Mapping[str, str] | None
    ) -> None:
        self.parent = parent
        self.top = parent.walk.top
        self.threaded = parent.walk.threaded
        self.was_begun_in_time = not (parent.scope and has_met_a_pause(parent.scope.run, parent.scope.address))
        names = parent.count_skill(names)
        self.name_in_parent = names[0]
        self.number_in_parent = parent.skills_run
        self._scope_within = partial(self._new_scope, names, cost_budget, labels)

    def _new_scope(
        self, names: Sequence[str], cost_budget: float | None, labels: Mapping[str, str] | None, around: Scope
    ) -> Scope:
        scope = around.child(names[0], names[1:])
        setup = Setup.bare(self.skill.name, tuple(self.skill.formerly))
        return scope.joined_by(
            setup, around.shared.deps, cost_budget, labels, self.requested_by, was_begun_in_time=self.was_begun_in_time
        )

    async def enter(self) -> Scope:
        """Give the skill's scope, after opening the run and the scopes around this one if need be."""
        if self.cancelled:
            raise RunCancelledError(f"The skill {self.skill.name} was cancelled, so its steps can start nothing more.")
        if self.parent is None:
            return await self.top.enter()
        around = await self.parent.enter()
        self.scope = self.scope or self._scope_within(around)
        return self.scope

    def _top_scope(self) -> Scope | None:
        """The outermost skill's scope, or None while no run is open."""
        return self.top if isinstance(self.top, Scope) else self.top.scope

    def _own_scope(self) -> Scope | None:
        return self.root.scope if self.root else self.scope

    def take(self, steps: Sequence[BaseSkill]) -> None:
        """Run steps in this thread, until one resolves."""
        ctx = self.ctx
        root = self.root
        results = self.results
        outer = current.get()
        outer_code = inside_own_code.set(True)
        try:
            for step in steps:
                opened = self._check_may_start(step) if root is None or root.opening else None
                in_progress = StepInProgress()
                in_progress.walk = self
                in_progress.step = step
                current.set(in_progress)
                fn: Any = step.fn
                try:
                    may_be_recorded = opened and not step.record and has_name_of_recorded_call(opened, step)
                    if step.record or (may_be_recorded and wait_for(lambda _: was_recorded())):
                        result = wait_for(partial(self._take_recorded, step))
                    else:
                        result = fn(ctx, step.steps) if step.steps else fn(ctx)
                        if type(result) is not StepResult:
                            result = _checked(step, resolved_sync(result))
                except BaseException as error:
                    if not self._was_turned_back(error):
                        raise
                    if not block_on(self._prepare_to_take_again(in_progress), background_loop()):
                        raise
                    self.take([step])
                    result = results[step.name]
                results[step.name] = result
                ctx.trace[step.name] = result
                ctx.prev = result
                if result.resolved:
                    break
        except Exception as error:
            self._note_failure(error, step)
            raise
        finally:
            current.set(outer)
            inside_own_code.reset(outer_code)

    async def atake(self, step: BaseSkill) -> StepResult:
        """Run one step. Sync code goes to a thread if it may wait for the run, or hold up one that is open."""
        opened = self._check_may_start(step)
        in_progress = StepInProgress()
        in_progress.walk = self
        in_progress.step = step
        top = self.top
        token = current.set(in_progress)
        outer_code = inside_own_code.set(True)
        if self.root:
            self.root.task = asyncio.current_task()
        try:
            if step.record or (opened and has_name_of_recorded_call(opened, step) and await was_recorded()):
                result = await self._take_recorded(step, None)
            elif self.threaded or isinstance(top, Scope) or top.opening or is_known_to_wait(step):
                result = _checked(step, await self._call_without_blocking(step))
            else:
                result = _checked(step, await resolved(self._bound(step)()))
        except asyncio.CancelledError:
            self.cancelled = True
            if isinstance(top, LazyRun):
                top.abandoned = True
            raise
        except BaseException as error:
            if self._was_turned_back(error) and await self._prepare_to_take_again(in_progress):
                return await self.atake(step)
            if isinstance(error, Exception):
                self._note_failure(error, step)
            raise
        finally:
            inside_own_code.reset(outer_code)
            current.reset(token)
            if self.root:
                self.root.task = None
        self.results[step.name] = result
        self.ctx.trace[step.name] = result
        self.ctx.prev = result
        return result

    def _check_may_start(self, step: BaseSkill) -> Scope | None:
        """Raise if the run has ended, was taken over or has to wait. Gives the top scope, if a run is open."""
        if isinstance(self.top, LazyRun):
            self.top.check_not_ended()
        opened = self._top_scope()
        if opened is None:
            return None
        run = opened.run
        if run.recorder.failure:
            raise run.recorder.failure
        if run.closed:
            raise RunCancelledError(f"Run {run.id} has ended, so {step.name!r} was not started.")
        own = self._own_scope()
        if own and has_met_a_pause(run, own.address):  # An earlier step has caught it.
            raise Pause
        if run.mode is Mode.CHECK and run.replay.is_caught_up:  # `runs.check` stops at the end of what is recorded.
            raise run.replay.outstanding.turn_back(opened.address, "harmless")
        return opened

    def _bound(self, step: BaseSkill) -> Callable[[], object]:
        """The step's function, with its arguments."""
        assert step.fn
        return partial(step.fn, self.ctx, step.steps) if step.steps else partial(step.fn, self.ctx)

    async def _call_without_blocking(self, step: BaseSkill) -> object:
        fn = self._bound(step)
        return await resolved(fn() if is_async(step.fn) else await in_thread(fn))

    async def _take_recorded(self, step: BaseSkill, errands: Errands | None) -> StepResult:
        fn = self._bound(step)
        return await take_recorded_step(step, fn, self.ctx, errands, may_be_in_loop=self._may_be_in_loop())

    def _may_be_in_loop(self) -> bool:
        """Whether users' code may run this skill several times on one entry. Otherwise a step's name identifies it."""
        if self.parent is None:
            return False
        return not hasattr(self.parent.step.fn, BUILT_IN) or self.parent.walk._may_be_in_loop()

    def _was_turned_back(self, error: BaseException) -> bool:
        """Whether this is the outermost skill, and a resume has stopped new work in its step. See `TurnedBack`."""
        scope = self.root and self.root.scope
        return bool(scope and scope.run.replay.outstanding.turned_back and isinstance(failures.stopper(error), Pause))

    async def _prepare_to_take_again(self, in_progress: StepInProgress) -> bool:
        """After work in a step was turned back: whether nothing stands in its way now, so the step can be retaken."""
        scope = await self.enter()
        in_progress.is_superseded = True
        if not await scope.run.prepare_another_pass():
            return False
        scope.start_again(in_progress.scope)
        return True

    def _note_failure(self, error: Exception, step: BaseSkill) -> None:
        """Put the failure in the trail, and the path of the innermost step that failed in a note on the error."""
        self.trail.error = type(error).__name__
        if not failures.step_of(error):
            failures.note_step(error, " > ".join(self._path(step)))

    def _path(self, step: BaseSkill) -> list[str]:
        above = self.parent.walk._path(self.parent.step) if self.parent else []
        return above + path_to(step, self.skill)

    @cached_property
    def trail(self) -> Trail:
        """What the viewer is told of this walk."""
        if self.parent is None:
            return Trail(self.steps, None, deque())
        outer = self.parent.walk.trail
        branch = Branch(outer, self.parent.step.name, self.name_in_parent, self.number_in_parent)
        return Trail(self.steps, branch, outer.unwritten)

    def update_trail(self) -> None:
        """Bring the trail up to date, and have it stored with the run's next entry."""
        trail = self.trail
        own = self._own_scope()
        trail.address = own.address if own else None
        trail.finished = len(self.results)
        trail.is_resolved = self.ctx.prev.resolved
        trail.store_later(self._top_scope())

    def result(self) -> SkillResult:
        """The skill's answer so far: that of the last step taken."""
        if self.results:
            name = next(reversed(self.results))
            answer = self.results[name]
            resolved_by = (name, *answer.resolved_by)
            result = SkillResult(self.skill.name, resolved_by, answer.value, answer.metadata, self.results)
        else:
            result = SkillResult(self.skill.name, (), None)
        if opened := self._top_scope():
            own = self._own_scope()
            result.run_id = opened.run.id
            result.cost = own.ceiling.spend.dollars if own else 0.0
        return result


def _has_ended_cleanly(top: LazyRun | Scope) -> bool:
    """If so, a task that one of its steps left behind runs skills as if it were outside any run."""
    return isinstance(top, LazyRun) and top.ended and not top.abandoned


def _checked(step: BaseSkill, result: object) -> StepResult:
    if not isinstance(result, StepResult):
        raise not_a_result(step, result)
    return result


def wait_for(work: Callable[[Errands], Coroutine[Any, Any, T]]) -> T:
    """Wait in a sync step for `work(errands)` on the loop of the run around it, and give its result.

    Raises:
        UsageError: If this thread is the one that runs that loop.
    """
    around = current.get()
    loop = (around and around.loop_to_wait_for()) or background_loop()
    if running_loop() is loop:
        raise UsageError("This would block the event loop that its run is on. In async code use `await arun_skill()`.")
    errands = Errands()
    return block_on(work(errands), loop, errands)


def resolved_sync(value: T | Awaitable[T]) -> T:
    """`resolved` for sync code: the value that a user's function returned, after waiting for it if it is awaitable."""
    if not inspect.isawaitable(value):
        return value
    try:
        return wait_for(lambda _: resolved(value))  # type: ignore[no-any-return]
    except UsageError:
        if inspect.iscoroutine(value):
            value.close()
        raise
