"""An agent as a step of a skill."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_core import to_json

from surefoot.errors import UsageError
from surefoot.kernel import Scope, mark_as_running, runnable_of, within
from surefoot.skills.skill import Skill
from surefoot.skills.steps import NEEDS_RUN, SkillContext, StepResult


def agent_step(agent: object, name: str | None, delegate: Callable[[str], Awaitable[Any]], description: str) -> Skill:
    """Make the step that `agent.as_skill` gives. `delegate(task)` runs the agent, and `name` defaults to its own."""
    runnable = runnable_of(agent)
    formerly = () if name else runnable.formerly
    name = name or runnable.name

    async def step(ctx: SkillContext) -> StepResult:
        try:
            task = ctx.entry if isinstance(ctx.entry, str) else to_json(ctx.entry).decode()
        except ValueError as error:
            raise UsageError(f"The agent step {name!r} needs an entry that is text or JSON data: {error}") from None

        scope = await within(_the_scope)
        if scope is None:
            return StepResult(await delegate(task))
        return StepResult(await scope.inside(lambda: delegate(task)))  # So that the agent finds the run's deps.

    setattr(step, NEEDS_RUN, True)
    mark_as_running(step, agent)
    return Skill(name, step, description=description, formerly=formerly)


async def _the_scope(scope: Scope | None) -> Scope | None:
    return scope
