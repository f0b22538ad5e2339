"""Resuming a skill after a deploy has put new model steps before recorded ones.

On a resume, new work waits until the code has come to all that is recorded. A new step in front of a recorded one would
wait for ever. But a walk is sure to come to its later steps, so it tells the kernel to expect them.
"""

from collections.abc import Sequence
from itertools import dropwhile

from surefoot.conversation.setup import AgentSetup
from surefoot.journal.log.address import Address
from surefoot.kernel import Scope, runnable_behind, runnable_of
from surefoot.skills.steps import BaseSkill


def expect_later_steps(walk: object, scope: Scope, steps: Sequence[BaseSkill], current: BaseSkill) -> None:
    """Tell the kernel which recorded steps this walk will come to after `current`.

    The list ends at the first new step that may have a side effect. The resume would be refused there anyway, and
    `runs.check` can then say so.
    """
    replay = scope.run.replay
    if replay.is_caught_up:
        return
    expected: list[Address] = []
    for step in dropwhile(lambda step: step is not current, steps):
        addresses = (scope.address.named(scope.scrub(name)) for name in (step.name, *step.formerly))
        recorded = [address for address in addresses if address in replay.past]
        if not recorded and _may_have_side_effect(step):
            break
        if step is not current:
            expected += recorded
    replay.outstanding.expect(walk, expected)


def _may_have_side_effect(step: BaseSkill) -> bool:
    agent = runnable_behind(step.fn)
    if agent is None:
        return step.record or any(map(_may_have_side_effect, step.steps))
    setup = runnable_of(agent).setup()
    if isinstance(setup, AgentSetup) and setup.sources:  # An MCP server's tools are not known in advance.
        return True
    return any(not tool.readonly for tool in setup.tools.values())
