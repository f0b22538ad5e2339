"""Running a skill: to its end or step by step, from sync or async code."""

import asyncio
import copy
from collections import Counter, OrderedDict, defaultdict
from collections.abc import AsyncGenerator, Coroutine, Generator, Mapping
from contextlib import aclosing
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel

from surefoot.bridge.loops import background_loop, running_loop
from surefoot.bridge.threads import block_on, on_loop
from surefoot.skills.lazy_run import LazyRun
from surefoot.skills.steps import ROOT, BaseSkill, SkillResult, StepResult
from surefoot.skills.walk import Walk


def run_skill(
    skill: BaseSkill,
    entry: Any,
    *,
    cost_budget: float | None = None,
    run_id: str | None = None,
    labels: Mapping[str, str] | None = None,
    requested_by: str | None = None,
) -> SkillResult:
    """Run a skill's steps in order until one resolves. Inside another run, the skill joins that run and its budget.

    Args:
        skill: The `Skill` to run.
        entry: Its input, which each step finds at `ctx.entry`.
        cost_budget: The most that its model calls may cost, in dollars. By default the configured budget, or else 5.
        run_id: An id for the run. If a run has that id already, it goes on.
        labels: Labels for the run, such as `{"tenant": "acme"}`.
        requested_by: The name of whoever asks for the run, for approvals and the audit record.

    Returns:
        The answer of the last step that ran.

    Raises:
        UsageError: If an argument is wrong, or steps that share a trace have the same name.
        TypeError: If a step returns anything but a `StepResult`.
        RunPaused: If the run has to wait for a person, a signal or a time.
        BudgetExceededError: If a model call could pass the budget.
        Exception: Whatever a step raises, with a note of the step's path.
    """
    walk = Walk(skill, entry, cost_budget, run_id, labels, requested_by)
    try:
        if run_id:
            _open(walk)
        walk.take(walk.steps)
        _close(walk, None)
    except BaseException as error:
        _close(walk, error)
        raise
    return walk.result()


def iter_skill(
    skill: BaseSkill,
    entry: Any,
    *,
    cost_budget: float | None = None,
    run_id: str | None = None,
    labels: Mapping[str, str] | None = None,
    requested_by: str | None = None,
) -> Generator[tuple[str, StepResult], None, None]:
    """Run a skill step by step. It takes and raises what `run_skill` does.

    A step runs only when it is asked for. Leaving before the last step cancels the run.

    Yields:
        Each step's name, and a copy of its result.
    """
    walk = Walk(skill, entry, cost_budget, run_id, labels, requested_by)
    try:
        if run_id:
            _open(walk)
        for step in walk.steps:
            walk.take([step])
            result = walk.results[step.name]
            yield step.name, _copy_of_data(result, {})
            if result.resolved:
                break
        _close(walk, None)
    except BaseException as error:
        _close(walk, error)
        raise


async def arun_skill(
    skill: BaseSkill,
    entry: Any,
    *,
    cost_budget: float | None = None,
    run_id: str | None = None,
    labels: Mapping[str, str] | None = None,
    requested_by: str | None = None,
) -> SkillResult:
    """Run a skill from async code. It takes, gives and raises what `run_skill` does."""
    return await finish(Walk(skill, entry, cost_budget, run_id, labels, requested_by))


async def aiter_skill(
    skill: BaseSkill,
    entry: Any,
    *,
    cost_budget: float | None = None,
    run_id: str | None = None,
    labels: Mapping[str, str] | None = None,
    requested_by: str | None = None,
) -> AsyncGenerator[tuple[str, StepResult], None]:
    """Run a skill step by step from async code. It takes, yields and raises what `iter_skill` does."""
    async with aclosing(_steps(Walk(skill, entry, cost_budget, run_id, labels, requested_by))) as steps:
        async for name, result in steps:
            yield name, _copy_of_data(result, {})


async def finish(walk: Walk) -> SkillResult:
    """Take all of a walk's steps, end it, and give its result."""
    async for _ in _steps(walk):
        pass
    return walk.result()


async def _steps(walk: Walk) -> AsyncGenerator[tuple[str, StepResult], None]:
    try:
        if root := walk.root:
            root.home = asyncio.get_running_loop()
            if root.run_id:
                await root.enter()
        for step in walk.steps:
            result = await walk.atake(step)
            yield step.name, result
            if result.resolved:
                break
    except BaseException as error:
        await _aclose(walk, error)
        raise
    await _aclose(walk, None)


def _open(walk: Walk) -> None:
    if root := walk.root:
        block_on(root.enter(), background_loop())


def _closing(walk: Walk, root: LazyRun, error: BaseException | None) -> Coroutine[Any, Any, BaseException | None]:
    """Settle how the walk has ended, and give the coroutine that closes its run."""
    last = next(reversed(walk.results.values()), ROOT)
    if isinstance(error, GeneratorExit) and (last.resolved or len(walk.results) == len(walk.steps)):
        error = None  # A reader who leaves after the last step has cut nothing short.
    if isinstance(error, KeyboardInterrupt):
        root.abandoned = True
    walk.update_trail()
    return root.close(walk.result(), error)


def _close(walk: Walk, error: BaseException | None) -> None:
    """End a walk from sync code. Raises the error that ends its run, if that is another than `error`.

    It may be called again if a signal handler's exception came out of it.
    """
    root = walk.root
    if root is None:  # It is a part of another run, and has none of its own to close.
        walk.update_trail()
        return
    if root.ended:
        return
    if root.opening is None or background_loop().is_closed():  # Nothing was opened, or Python is exiting.
        root.ended = True
        return
    loop = background_loop()
    closing = _closing(walk, root, error)
    if isinstance(error, GeneratorExit) and running_loop() is loop:
        # The garbage collector is closing `iter_skill` on the run's own loop, which must not wait for itself.
        asyncio.run_coroutine_threadsafe(closing, loop)
        return
    outcome = block_on(closing, loop)
    if outcome and outcome is not error:
        raise outcome from None


async def _aclose(walk: Walk, error: BaseException | None) -> None:
    """`_close` for async code."""
    root = walk.root
    if root is None:  # It is a part of another run, and has none of its own to close.
        walk.update_trail()
        return
    if root.opening is None or root.home is None:
        root.ended = True
        return
    outcome = await on_loop(root.home, _closing(walk, root, error))
    if outcome and outcome is not error:
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()):
            task.uncancel()
        raise outcome from None


def _copy_of_data(value: Any, copies: dict[int, Any]) -> Any:
    """A copy for whoever iterates over a skill, so that what they do with a result cannot steer the later steps.

    Unlike a deep copy, it shares what is not data, such as a connection or a row that a session tracks.
    `copies` has those made so far, by the id of their original.
    """
    kind = type(value)
    if id(value) in copies:
        return copies[id(value)]
    if kind is tuple:
        return tuple(_copy_of_data(item, copies) for item in value)
    is_record = (is_dataclass(kind) or issubclass(kind, BaseModel)) and not hasattr(kind, "__mapper__")
    if not (is_record or kind in (list, set, dict, defaultdict, OrderedDict, Counter)):
        return value
    twin = copy.copy(value)
    copies[id(value)] = twin
    if is_record:
        names = [field.name for field in fields(kind)] if is_dataclass(kind) else vars(value)
        for name in names:
            if hasattr(value, name):
                object.__setattr__(twin, name, _copy_of_data(getattr(value, name), copies))  # It may be frozen.
    elif kind is not set:
        items = enumerate(value) if kind is list else value.items()
        for key, item in items:
            twin[key] = _copy_of_data(item, copies)
    return twin
