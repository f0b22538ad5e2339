"""Putting an agent in charge of a scope: at the start of a run, and when a fallback or a handoff brings in another."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from surefoot.callbacks import resolved
from surefoot.conversation import sources
from surefoot.conversation.scope import ChatScope
from surefoot.conversation.setup import AgentSetup, Handoff
from surefoot.errors import GuardrailBlockedError, SurefootError
from surefoot.events import RetryEvent
from surefoot.journal.log.folding import RecordedEffect, Spend
from surefoot.kernel import Ceiling, Scope, check_labels, current, failures, guard_input, merged, record, with_guards
from surefoot.models import mark_static_instructions
from surefoot.types import Message, overlaid


async def load_tools_and_instructions(scope: ChatScope) -> None:
    setup, transcript = scope.setup, scope.transcript
    if setup.sources:
        await sources.load(scope)
        setup = scope.setup
    setup.check()
    await check_labels(scope)
    setup.offer_permitted_tools()

    parts = [setup.instructions]  # Static instructions are sent as written.
    for add in setup.dynamic:
        text = await record(scope, "instructions", partial(_instructions, scope, add), source=add.__name__)
        parts.append(scope.scrub(text))
    if setup.sources:
        parts += map(scope.scrub, await sources.instructions(scope, _guarded_instructions))
    # A fallback may have instructions where this agent has none, so the transcript always has a place for them.
    system = {"role": "system", "content": "\n\n".join(filter(None, parts))}
    transcript.instructions = scope.run.recorder.seal(system, "instructions")
    mark_static_instructions(transcript.instructions, setup.instructions)
    scope.run.provenance.note_instructions(transcript.instructions)
    transcript.system = transcript.system or transcript.with_real_values(transcript.instructions)


async def _instructions(scope: ChatScope, add: Callable[..., Any]) -> str:
    return await _guarded_instructions(str(await resolved(add(scope.context())) or ""))


async def _guarded_instructions(text: str) -> str:
    message: Message = {"role": "system", "content": text}
    inner = current.get()
    assert isinstance(inner, Scope)
    (masked,) = await guard_input(inner, inner.place("blank").aside("in"), [message])
    return str(masked["content"])


async def recover(scope: ChatScope, error: Exception, recorded: RecordedEffect | None) -> bool:
    """After a failed model call: whether the agent's `retries` or its `fallback` allow another from this point.

    `recorded` is the one that was made then, which stands even if a deploy has taken those away.
    """
    if isinstance(error, (*failures.FATAL, GuardrailBlockedError)):
        return False
    is_new = await report(scope, error)
    setup = scope.setup
    if scope.failures < setup.retries:
        scope.failures += 1
    elif setup.fallback and not (recorded and _is_only(recorded.agent, setup, setup.fallback())):
        await take_over(scope, setup.fallback())
    elif not recorded:
        return False
    if is_new:
        await scope.emit(RetryEvent(scope.run.id, scope.path, str(error)))
    return True


async def follow_fallback(scope: ChatScope) -> None:
    """A run that was handed to the fallback stays with it, even if the first agent has more retries now."""
    setup = scope.setup
    upcoming = setup.fallback and scope.upcoming_ask()
    if setup.fallback and upcoming and _is_only(upcoming.agent, fallback := setup.fallback(), setup):
        await take_over(scope, fallback)


def _is_only(name: str, this: AgentSetup, other: AgentSetup) -> bool:
    return name in (this.name, *this.formerly) and name != other.name


async def report(scope: ChatScope, error: Exception) -> bool:
    """Tell `on_error`, unless it has heard of this failure before. Says whether the failure was new."""
    if isinstance(error, SurefootError):
        error.run_id = scope.run.id
    if is_new := failures.first_report(error) and not scope.run.mode.is_offline:
        setups = scope.setup.binding() if scope.run.is_real else ()
        for callback in dict.fromkeys(setup.on_error for setup in setups if setup.on_error):
            await scope.hook(callback, error)
    return is_new


async def hand_over(scope: ChatScope, handoff: Handoff) -> None:
    """The new agent keeps its own `cost_budget` and `max_turns`, within those of the first."""
    first, successor = scope.setup.binding()[0], handoff.setup()
    ceiling, turns = None, first.max_turns
    if successor.name != first.name:  # The first agent's are the run's, which the caller may have raised.
        turns = min(turns, handoff.max_turns or turns)
        if (ceiling := scope.progress.specialists.get(successor.name)) is None and handoff.cost_budget is not None:
            ceiling = Ceiling(handoff.cost_budget, True, _spent_by(successor, scope))
            ceiling.specialist, scope.progress.specialists[successor.name] = successor.name, ceiling
    scope.budget.hand_over(ceiling)
    scope.turns_before_handoff = scope.turns
    await take_over(scope, successor, turns)


def _spent_by(agent: AgentSetup, scope: ChatScope) -> Spend:
    """In earlier executions, with its sub-agents. Agents take turns, so an effect belongs to the last that asked."""
    names, total, is_in_charge = (agent.name, *agent.formerly), Spend(), False
    for address, effect in scope.run.log.effects.items():
        if effect.kind == "ask" and address.parent == scope.address:
            is_in_charge = effect.agent in names
        if is_in_charge and address.is_beneath(scope.address):
            total.add(effect.spend)
    return total


async def take_over(scope: ChatScope, successor: AgentSetup, max_turns: int | None = None) -> None:
    """The guards, rules and turns of the agents before it still bind."""
    first = scope.setup
    scope.setup = replace(
        successor,
        guards=with_guards(first.guards, successor.guards.guards),
        settings=overlaid(successor.settings, scope.progress.settings),
        earlier=first.binding(),
        max_turns=max_turns or first.max_turns,
    )
    scope.handlers, scope.failures = merged(scope.handlers, successor.handlers), 0
    scope.transcript.change_guards(scope.setup.guards)
    await load_tools_and_instructions(scope)
