"""What a newcomer gets wrong."""

import pytest

from surefoot import Agent
from surefoot.errors import UsageError
from surefoot.skills import Skill, StepResult, lm, run_skill


def test_an_agent_among_the_steps():
    with pytest.raises(UsageError, match=r"agent\.as_skill\(\)"):
        run_skill(Skill("desk", steps=[Agent("clerk")]), "Hi.")


def test_lm_without_a_model():
    @lm
    def label(ctx, call):
        return StepResult(call(messages=[]))

    with pytest.raises(UsageError, match="@lm needs a model"):
        run_skill(Skill("label", label), "Hi.")


async def test_whoever_iterates_cannot_steer_the_walk():
    from surefoot.skills import aiter_skill, iter_skill

    first = Skill("first", lambda ctx: StepResult({"items": [1]}, {"sure": False}))
    second = Skill("second", lambda ctx: StepResult((ctx.prev.value, ctx.trace["first"].metadata)))

    def meddle(result):
        if isinstance(result.value, dict):
            result.value["items"].append(2)
            result.metadata["sure"] = result.resolved = True
        return result.value

    skill = Skill("s", steps=[first, second])
    seen = [meddle(result) for _, result in iter_skill(skill, "x")]
    assert seen == [meddle(result) async for _, result in aiter_skill(skill, "x")]
    assert seen[-1] == ({"items": [1]}, {"sure": False})
