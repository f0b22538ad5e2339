"""A skill whose run has been opened for it: by a resume, a replay, a check or a worker."""

from surefoot.kernel import Invocation, Scope
from surefoot.skills.entry import SkillInput
from surefoot.skills.runner import finish
from surefoot.skills.steps import SkillResult, Step
from surefoot.skills.walk import Walk


class SkillRunnable(SkillInput):
    def __init__(self, skill: Step) -> None:
        super().__init__(skill.name, skill.formerly)
        self.skill = skill

    async def finish(self, scope: Scope, invocation: Invocation) -> SkillResult:
        walk = Walk(self.skill, self.entry_for(scope, invocation), joins=False)
        assert walk.root
        walk.root.adopt(scope)
        return await finish(walk)
