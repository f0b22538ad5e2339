"""In an evaluation a call gets the result of the same call in its case, and nothing runs that has a side effect."""

from collections.abc import Callable
from contextlib import suppress

from surefoot.guardrails import cut
from surefoot.journal.codec import as_text, comparable
from surefoot.kernel.checks import coverage
from surefoot.kernel.checks.proposal import NotRun, Proposal
from surefoot.kernel.slot import Slot
from surefoot.kernel.trial import PastCall, Trial
from surefoot.tools import mechanics_of
from surefoot.types import PLANNING_TOOLS, Json


async def check(call: Proposal) -> None:
    trial = call.slot.execution.trial
    if trial is None or call.tool.name in PLANNING_TOOLS or mechanics_of(call.tool).wraps:
        return
    tool = call.tool

    def is_same(name: str, arguments: Json) -> bool:
        if name != tool.name and name not in tool.formerly:
            return False
        with suppress(Exception):  # The tool may no longer take the recorded arguments.
            return arguments == call.arguments or _values(arguments) == _values(call.arguments)
        return False

    def _values(arguments: Json) -> Json:
        return coverage.values_for(call, arguments)

    if past := served(call.slot, call.arguments, is_same, may_repeat=tool.idempotent, may_run=tool.readonly):
        raise NotRun(past.result, failed=past.failed)


def served(
    slot: Slot,
    arguments: Json,
    is_same: Callable[[str, Json], bool],
    *,
    may_repeat: bool = False,
    may_run: bool = False,
) -> PastCall | None:
    """The case's call that answers this one, or None if it is to run. If it can do neither, the trial stops."""
    trial, scope = slot.execution.trial, slot.scope
    assert trial
    _catch_up(trial, slot)
    same = [past for past in trial.past_calls if is_same(past.tool, scope.unmask(past.arguments))]
    unused = [past for past in same if not past.is_used]
    if unused or (same and may_repeat):
        past = unused[0] if unused else same[-1]
        past.is_used = True
        slot.head["rewritten"] = scope.scrub(past.arguments)  # As the case spells them, so that the two compare equal.
        return past
    shown = f"{slot.name}({cut(as_text(scope.scrub(comparable(arguments))), 300)})"
    if not (may_run or trial.is_live):
        why = "is made more often than in the case" if same else "is not among the case's calls, and is not readonly"
        trial.stop(slot.name, arguments, f"{shown} {why}.")
    text = as_text(comparable(arguments))
    if any(value in text for value in trial.made_up):
        trial.stop(slot.name, arguments, f"{shown} needs a masked value of a run that is not in this journal.")
    return None


def _catch_up(trial: Trial, slot: Slot) -> None:
    """A resumed run's finished calls do not come through here, yet each has used up one of the case's."""
    if trial.has_caught_up:
        return
    trial.has_caught_up, unmask = True, slot.scope.unmask
    for effect in slot.execution.log.effects.values():
        if effect.kind == "call" and effect.stands and effect.rewritten is not None:
            for past in trial.past_calls:
                if not past.is_used and (past.tool, unmask(past.arguments)) == (effect.name, unmask(effect.rewritten)):
                    past.is_used = True
                    break
