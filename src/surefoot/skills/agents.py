"""An agent as a step of a skill, and a skill as a tool of an agent."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_core import to_json

from surefoot.engine import launch
from surefoot.engine.run import Run
from surefoot.errors import UsageError
from surefoot.skills.runner import arun_skill
from surefoot.skills.skill import Skill, SkillContext, StepResult
from surefoot.tools import Tool, delegating_tool, tool_name


def agent_step(name: str, delegate: Callable[[str], Awaitable[Any]], description: str) -> Skill:
    async def step(ctx: SkillContext) -> StepResult:
        try:
            task = ctx.entry if isinstance(ctx.entry, str) else to_json(ctx.entry).decode()
        except ValueError as error:
            raise UsageError(f"The agent step {name!r} needs an entry that is text or JSON data: {error}") from None

        async def hand_over(run: Run | None) -> Any:
            return await (run.inside(lambda: delegate(task)) if run else delegate(task))  # A Run carries the deps.

        return StepResult(await launch.within(hand_over))

    vars(step).update(_needs_run=True, _runs=delegate)  # `surefoot check` follows `_runs`.
    return Skill(name, step, description=description)


def skill_tool(skill: Skill, input_type: Any, name: str | None, description: str | None) -> Tool:
    async def run(entry: Any) -> Any:
        return (await arun_skill(skill, entry)).value

    run.__annotations__["entry"] = input_type
    vars(run)["_runs"] = skill
    name = name or tool_name(skill.name)
    description = description or skill.description or f"Run the skill {skill.name}, and get its answer."
    return delegating_tool(run, "skill", name, description)
