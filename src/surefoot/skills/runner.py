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
from surefoot.bridge.threads import block_on
from surefoot.skills.root import Root
from surefoot.skills.steps import ROOT, SkillResult, Step, StepResult
from surefoot.skills.walk import Walk

Labels = Mapping[str, str] | None


def run_skill(
    skill: Step,
    entry: Any,
    *,
    cost_budget: float | None = None,
    run_id: str | None = None,
    labels: Labels = None,
    requested_by: str | None = None,
) -> SkillResult:
    """Run the steps in order until one resolves. With a `run_id` that exists, that run goes on."""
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
    skill: Step,
    entry: Any,
    *,
    cost_budget: float | None = None,
    run_id: str | None = None,
    labels: Labels = None,
    requested_by: str | None = None,
) -> Generator[tuple[str, StepResult], None, None]:
    """Yield each step's name and result. A step runs only when it is asked for."""
    walk = Walk(skill, entry, cost_budget, run_id, labels, requested_by)
    try:
        if run_id:
            _open(walk)
        for step in walk.steps:
            walk.take([step])
            yield step.name, _detached(result := walk.results[step.name])
            if result.resolved:
                break
        _close(walk, None)
    except BaseException as error:
        _close(walk, error)
        raise


async def arun_skill(
    skill: Step,
    entry: Any,
    *,
    cost_budget: float | None = None,
    run_id: str | None = None,
    labels: Labels = None,
    requested_by: str | None = None,
) -> SkillResult:
    """`run_skill` for async code."""
    return await finish(Walk(skill, entry, cost_budget, run_id, labels, requested_by))


async def aiter_skill(
    skill: Step,
    entry: Any,
    *,
    cost_budget: float | None = None,
    run_id: str | None = None,
    labels: Labels = None,
    requested_by: str | None = None,
) -> AsyncGenerator[tuple[str, StepResult], None]:
    """`iter_skill` for async code."""
    async with aclosing(_steps(Walk(skill, entry, cost_budget, run_id, labels, requested_by))) as steps:
        async for name, result in steps:
            yield name, _detached(result)


async def finish(walk: Walk) -> SkillResult:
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
            yield step.name, (result := await walk.atake(step))
            if result.resolved:
                break
    except BaseException as error:
        await _aclose(walk, error)
        raise
    await _aclose(walk, None)


def _open(walk: Walk) -> None:
    if root := walk.root:
        block_on(root.enter(), background_loop())


def _closing(walk: Walk, root: Root, error: BaseException | None) -> Coroutine[Any, Any, BaseException | None]:
    last = next(reversed(walk.results.values()), ROOT)
    if isinstance(error, GeneratorExit) and (last.resolved or len(walk.results) == len(walk.steps)):
        error = None  # A reader who leaves after the last step has cut nothing short.
    root.abandoned |= isinstance(error, KeyboardInterrupt)
    walk.leave_trail()
    return root.close(walk.result(), error)


def _close(walk: Walk, error: BaseException | None) -> None:
    """It may be called again if a signal handler's exception came out of it."""
    if (root := walk.root) is None:
        walk.leave_trail()
        return
    if root.ended:
        return
    if root.opening is None or (loop := background_loop()).is_closed():  # Nothing was opened, or Python is exiting.
        root.ended = True
    elif isinstance(error, GeneratorExit) and running_loop() is loop:  # The garbage collector can be anywhere.
        asyncio.run_coroutine_threadsafe(_closing(walk, root, error), loop)
    elif (outcome := block_on(_closing(walk, root, error), loop)) and outcome is not error:
        raise outcome from None


async def _aclose(walk: Walk, error: BaseException | None) -> None:
    if (root := walk.root) is None:
        walk.leave_trail()
        return
    if root.opening is None or root.home is None:
        root.ended = True
        return
    closing, here = _closing(walk, root, error), running_loop() is root.home
    outcome = await (closing if here else asyncio.wrap_future(asyncio.run_coroutine_threadsafe(closing, root.home)))
    if outcome and outcome is not error:
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()):
            task.uncancel()
        raise outcome from None


def _detached(result: StepResult) -> StepResult:
    """A copy of a step's result for whoever iterates, so that what they do with it cannot steer the later steps."""
    twin: StepResult = _data_copied(result, {})
    return twin


def _data_copied(value: Any, copies: dict[int, Any]) -> Any:
    """Unlike a deep copy, it shares what is not data, such as a connection or a row that a session tracks."""
    kind = type(value)
    if id(value) in copies:
        return copies[id(value)]
    if kind is tuple:
        return tuple(_data_copied(item, copies) for item in value)
    is_record = (is_dataclass(kind) or issubclass(kind, BaseModel)) and not hasattr(kind, "__mapper__")
    if not (is_record or kind in (list, set, dict, defaultdict, OrderedDict, Counter)):
        return value
    twin = copies[id(value)] = copy.copy(value)
    if is_record:
        for name in [field.name for field in fields(kind)] if is_dataclass(kind) else vars(value):
            if hasattr(value, name):
                object.__setattr__(twin, name, _data_copied(getattr(value, name), copies))  # It may be frozen.
    elif kind is not set:
        for key, item in enumerate(value) if kind is list else value.items():
            twin[key] = _data_copied(item, copies)
    return twin
