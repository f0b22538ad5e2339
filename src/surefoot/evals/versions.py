"""What can be seen of the version that is evaluated. A stored evaluation goes on only while that stays the same."""

from surefoot.conversation.setup import AgentSetup
from surefoot.evals.scorers import Judge, Scorer
from surefoot.guardrails.scrubbing import masking_of
from surefoot.kernel import Setup, reachable_from, runnable_of
from surefoot.models import Model
from surefoot.types import Json, given_settings

_NO_MODEL = Model("openai/none")


def version_of(target: object, scorers: dict[str, Scorer]) -> Json:
    """The parts of an agent or a skill that a change would show in, by the words that an error uses for each."""
    runnable = runnable_of(target)
    setup = runnable.setup()
    judges = [_parts(runnable_of(scorer.agent).setup()) for scorer in scorers.values() if isinstance(scorer, Judge)]
    return _parts(setup) | {
        "agent": [runnable.kind, runnable.name],
        "other agents": [_parts(other) for other in list(reachable_from(setup))[1:]],
        "scorers": [list(scorers), [[judge["instructions"], judge["model"]] for judge in judges]],
    }


def _parts(given: Setup) -> Json:
    # A skill has none of an agent's controls, and counts as having the defaults.
    setup = (
        given if isinstance(given, AgentSetup) else AgentSetup(name=given.name, guards=given.guards, model=_NO_MODEL)
    )
    guards = [getattr(guard, "name", type(guard).__name__) for guard in setup.guards.guards]
    return {
        "instructions": setup.instructions,
        "model": given.model.id if given.model else None,
        "settings": given_settings(setup.settings),
        "tools": [tool.spec for name, tool in setup.tools.items() if not setup.forbids(name)],
        "guards": [guards, masking_of(setup.guards), setup.on_untrusted],
        "controls": [setup.max_turns, setup.max_retries, setup.retries, setup.planning],
    }
