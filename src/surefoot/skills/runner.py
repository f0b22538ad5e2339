"""Running a skill: to its end or step by step, from sync or async code."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Generator
from contextlib import aclosing
from typing import Any

from surefoot.engine import launch
from surefoot.engine.tape import Tape
from surefoot.guardrails.vault import Vault
from surefoot.journal import open_journal
from surefoot.skills import bridge
from surefoot.skills.root import Root, stored_entry
from surefoot.skills.skill import ROOT, Skill, SkillResult, StepResult
from surefoot.skills.walk import Walk


def run_skill(skill: Skill, entry: Any, *, cost_budget: float | None = None, run_id: str | None = None) -> SkillResult:
    """Run the steps in order until one resolves. With a `run_id` that exists, that run goes on."""
    walk = Walk(skill, entry, cost_budget, run_id)
    try:
        if run_id:
            _open(walk)
        walk.take(walk.steps)
    except BaseException as error:
        _close(walk, error)
        raise
    _close(walk, None)
    return walk.result()


def iter_skill(
    skill: Skill, entry: Any, *, cost_budget: float | None = None, run_id: str | None = None
) -> Generator[tuple[str, StepResult], None, None]:
    """Yield each step's name and result. A step runs only when it is asked for."""
    walk = Walk(skill, entry, cost_budget, run_id)
    try:
        if run_id:
            _open(walk)
        for step in walk.steps:
            walk.take([step])
            yield step.name, (result := walk.results[step.name])
            if result.resolved:
                break
    except BaseException as error:
        _close(walk, error)
        raise
    _close(walk, None)


async def arun_skill(
    skill: Skill, entry: Any, *, cost_budget: float | None = None, run_id: str | None = None
) -> SkillResult:
    """`run_skill` for async code."""
    return await finish(Walk(skill, entry, cost_budget, run_id))


async def aiter_skill(
    skill: Skill, entry: Any, *, cost_budget: float | None = None, run_id: str | None = None
) -> AsyncGenerator[tuple[str, StepResult], None]:
    """`iter_skill` for async code."""
    async with aclosing(_steps(Walk(skill, entry, cost_budget, run_id))) as steps:
        async for item in steps:
            yield item


async def finish(walk: Walk) -> SkillResult:
    async for _ in _steps(walk):
        pass
    return walk.result()


async def resume(skill: Skill, run_id: str, deps: Any, cost_budget: float | None, take_over: bool) -> SkillResult:
    journal = await open_journal()
    stored = await journal.load(run_id)
    launch.check_identity(stored, "skill", skill.name, None)
    entry = stored_entry(run_id, stored.log.input, Vault(journal.key, stored.values))
    walk, root = _again(skill, entry, deps, cost_budget)
    await root.reopen(journal, stored, explicit=True, take_over=take_over)
    return await finish(walk)


async def replay(skill: Skill, tape: Tape, deps: Any) -> SkillResult:
    walk, root = _again(skill, stored_entry(tape.run_id, tape.log.input, tape.vault), deps, None)
    root.adopt(tape)
    return await finish(walk)


def _again(skill: Skill, entry: Any, deps: Any, cost_budget: float | None) -> tuple[Walk, Root]:
    walk = Walk(skill, entry, cost_budget, None, join=False)
    assert walk.root
    walk.root.deps = deps
    return walk, walk.root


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
        bridge.wait(bridge.background(), lambda _: root.enter())


def _closing(walk: Walk, root: Root, error: BaseException | None) -> Coroutine[Any, Any, BaseException | None]:
    last = next(reversed(walk.results.values()), ROOT)
    if isinstance(error, GeneratorExit) and (last.resolved or len(walk.results) == len(walk.steps)):
        error = None  # A reader who leaves after the last step has cut nothing short.
    root.abandoned |= isinstance(error, KeyboardInterrupt)
    return root.close(walk.result(), error)


def _close(walk: Walk, error: BaseException | None) -> None:
    if (root := walk.root) is None:
        return
    if root.opening is None or (loop := bridge.background()).is_closed():  # Nothing was opened, or Python is exiting.
        root.ended = True
    elif isinstance(error, GeneratorExit) and bridge.is_running_here(loop):  # The garbage collector can be anywhere.
        asyncio.run_coroutine_threadsafe(_closing(walk, root, error), loop)
    elif (outcome := bridge.wait(loop, lambda _: _closing(walk, root, error))) and outcome is not error:
        raise outcome from None


async def _aclose(walk: Walk, error: BaseException | None) -> None:
    if (root := walk.root) is None:
        return
    if root.opening is None or root.home is None:
        root.ended = True
        return
    closing, here = _closing(walk, root, error), bridge.is_running_here(root.home)
    outcome = await (closing if here else asyncio.wrap_future(asyncio.run_coroutine_threadsafe(closing, root.home)))
    if outcome and outcome is not error:
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()):
            task.uncancel()
        raise outcome from None
