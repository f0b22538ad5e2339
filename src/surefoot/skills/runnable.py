"""A skill whose run has been opened for it: by a resume, a replay, a check or a worker."""

from surefoot.kernel import Invocation, Scope
from surefoot.skills.entry import SkillInput
from surefoot.skills.runner import finish
from surefoot.skills.steps import BaseSkill, SkillResult
from surefoot.skills.walk import Walk


class SkillRunnable(SkillInput):
    """A skill as the kernel's `Runnable`: one that can take a run that is open already to its end."""

    def __init__(self, skill: BaseSkill) -> None:
        super().__init__(skill.name, skill.formerly)
        self.skill = skill

    async def finish(self, scope: Scope, invocation: Invocation) -> SkillResult:
        walk = Walk(self.skill, self.entry_for(scope, invocation), joins=False)
        assert walk.root
        walk.root.adopt(scope)
        return await finish(walk)
