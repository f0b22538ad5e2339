"""A deploy may put model steps before recorded ones. They can go ahead, since the walk is sure to come to the rest."""

from collections.abc import Sequence

from surefoot.conversation.setup import AgentSetup
from surefoot.journal.log.address import Address
from surefoot.kernel import Scope, runnable_behind, runnable_of
from surefoot.skills.steps import Step


def expect_later_steps(walk: object, scope: Scope, steps: Sequence[Step], current: Step) -> None:
    """A new step that may act ends what is expected. It would be refused anyway, and `runs.check` can then say so."""
    run = scope.run
    if run.replay.is_caught_up:
        return
    expected: list[Address] = []
    for step in steps[next(n for n, each in enumerate(steps) if each is current) :]:
        names = (scope.address.named(scope.scrub(name)) for name in (step.name, *step.formerly))
        recorded = [address for address in names if address in run.replay.past]
        if not recorded and _may_act(step):
            break
        expected += () if step is current else recorded
    run.replay.outstanding.expect(walk, expected)


def _may_act(step: Step) -> bool:
    if (agent := runnable_behind(step.fn)) is None:
        return step.record or any(map(_may_act, step.steps))
    setup = runnable_of(agent).setup()
    return (isinstance(setup, AgentSetup) and bool(setup.sources)) or any(
        not tool.readonly for tool in setup.tools.values()
    )
