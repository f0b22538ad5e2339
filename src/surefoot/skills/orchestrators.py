"""The two orchestrators that most pipelines need."""

from collections.abc import Callable, Sequence
from typing import Any

from surefoot.config import check_count
from surefoot.errors import UsageError
from surefoot.kernel import together
from surefoot.skills.runner import finish, run_skill
from surefoot.skills.skill import Skill
from surefoot.skills.steps import SkillContext, SkillResult, StepResult, flatten, repeated
from surefoot.skills.walk import Walk, settled


def retry(name: str, steps: Sequence[Skill], *, until: Callable[[SkillResult], Any], attempts: int = 3) -> Skill:
    """Run `steps` again until `until(result)` holds. An exception is not retried.

    The answer is the last attempt's, and its metadata gains `attempts` and `accepted`.
    """
    check_count(attempts, "attempts")
    if not callable(until):
        raise UsageError(f"until must be a function of a SkillResult, not {until!r:.80}.")

    def again(ctx: SkillContext, steps: list[Skill]) -> StepResult:
        made, accepted = 0, False
        while not accepted and made < attempts:
            made += 1
            result = run_skill(Skill(f"attempt {made}", steps=steps), ctx.entry)
            accepted = bool(settled(until(result)))
        metadata = result.metadata | {"attempts": made, "accepted": accepted}
        return StepResult(result.value, metadata, resolved_by=result.resolved_by)

    vars(again)["_built_in"] = True
    return Skill(name, again, _children(name, steps))


def parallel(name: str, steps: Sequence[Skill]) -> Skill:
    """Run `steps` at once, each with the entry and a trace of its own. The value is a dict by step name."""

    async def at_once(ctx: SkillContext, steps: list[Skill]) -> StepResult:
        walks = [Walk(step, ctx.entry) for step in steps]
        for walk in walks:
            walk.threaded = True
        results = await together([finish(walk) for walk in walks])
        return StepResult({r.skill: r.value for r in results}, {r.skill: r.metadata for r in results})

    vars(at_once).update(_apart=True, _built_in=True)
    if names := repeated(steps := _children(name, steps)):
        raise UsageError(f"The steps of {name!r} need different names. These are duplicates: {names}")
    return Skill(name, at_once, steps)


def _children(name: str, steps: Sequence[Skill]) -> list[Skill]:
    if not isinstance(steps, list | tuple) or not steps:
        raise UsageError(f"{name!r} needs a list of at least one step.")
    flatten(steps)
    return list(steps)
