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
