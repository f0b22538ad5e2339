"""The two orchestrators that most pipelines need."""

from collections.abc import Callable, Sequence

from surefoot.config import check_count
from surefoot.errors import UsageError
from surefoot.kernel import together
from surefoot.skills.runner import finish, run_skill
from surefoot.skills.skill import Skill
from surefoot.skills.steps import (
    BUILT_IN,
    SEPARATE_TRACES,
    SkillContext,
    SkillResult,
    StepResult,
    duplicate_names,
    flatten,
)
from surefoot.skills.walk import Walk, resolved_sync


def retry(name: str, steps: Sequence[Skill], *, until: Callable[[SkillResult], object], attempts: int = 3) -> Skill:
    """Make a skill that runs `steps` again until their result is good enough. An exception is not retried.

    Args:
        name: The skill's name.
        steps: What one attempt runs, as a sequence.
        until: A function, sync or async, that says whether an attempt's `SkillResult` will do.
        attempts: The most attempts to make.

    Returns:
        A skill whose answer is the last attempt's, with `attempts` and `accepted` added to its metadata.

    Raises:
        UsageError: If there are no steps, `until` is no function, or `attempts` is less than 1.
    """
    check_count(attempts, "attempts")
    if not callable(until):
        raise UsageError(f"until must be a function of a SkillResult, not {until!r:.80}.")

    def again(ctx: SkillContext, steps: list[Skill]) -> StepResult:
        made = 0
        accepted = False
        while not accepted and made < attempts:
            made += 1
            result = run_skill(Skill(f"attempt {made}", steps=steps), ctx.entry)
            accepted = bool(resolved_sync(until(result)))
        metadata = result.metadata | {"attempts": made, "accepted": accepted}
        return StepResult(result.value, metadata, resolved_by=result.resolved_by)

    setattr(again, BUILT_IN, True)
    return Skill(name, again, _children(name, steps))


def parallel(name: str, steps: Sequence[Skill]) -> Skill:
    """Make a skill that runs `steps` at once. If one fails, the others finish first.

    Args:
        name: The skill's name.
        steps: Each gets the entry and a trace of its own. Sync ones run in threads.

    Returns:
        A skill whose value and metadata are dicts by step name.

    Raises:
        UsageError: If there are no steps, or two have the same name.
    """

    async def at_once(ctx: SkillContext, steps: list[Skill]) -> StepResult:
        walks = [Walk(step, ctx.entry) for step in steps]
        for walk in walks:
            walk.threaded = True
        results = await together([finish(walk) for walk in walks])
        values = {result.skill: result.value for result in results}
        metadata = {result.skill: result.metadata for result in results}
        return StepResult(values, metadata)

    setattr(at_once, BUILT_IN, True)
    setattr(at_once, SEPARATE_TRACES, True)
    children = _children(name, steps)
    if names := duplicate_names(children):
        raise UsageError(f"The steps of {name!r} need different names. These are duplicates: {names}")
    return Skill(name, at_once, children)


def _children(name: str, steps: Sequence[Skill]) -> list[Skill]:
    if not isinstance(steps, list | tuple) or not steps:
        raise UsageError(f"{name!r} needs a list of at least one step.")
    flatten(steps)  # It refuses anything that is not a Skill.
    return list(steps)
