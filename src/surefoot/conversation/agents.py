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
    """Get the scope's agent ready to ask its model: list its servers' tools, and put its instructions together.

    Raises UsageError if a rule names no tool, or a label that a Budget or a Limit needs is missing.
    """
    if scope.setup.sources:
        await sources.load(scope)
    setup = scope.setup
    transcript = scope.transcript
    setup.check()
    if scope.address or setup.sources or setup.earlier:  # Otherwise opening the run has checked just these tools.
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
    (masked,) = await guard_input(inner, inner.place("blank"), "in", [message])
    return str(masked["content"])


async def recover(scope: ChatScope, error: Exception, recorded: RecordedEffect | None) -> bool:
    """After a failed model call: whether the agent's `retries` or its `fallback` allow another from this point.

    On a resume, `recorded` is the model call that followed the failure. It stands, and is made by the agent that made
    it then, even if a deploy has changed those two settings.
    """
    if isinstance(error, (*failures.FATAL, GuardrailBlockedError)):
        return False
    is_new = await report(scope, error)
    setup = scope.setup
    if scope.failures < setup.retries:
        scope.failures += 1
    elif setup.fallback and not (recorded and _names_only(recorded.agent, setup, other=setup.fallback())):
        await take_over(scope, setup.fallback())
    elif not recorded:
        return False
    if is_new:
        await scope.emit(RetryEvent(scope.run.id, scope.path, str(error)))
    return True


async def follow_fallback(scope: ChatScope, get_fallback: Callable[[], AgentSetup]) -> None:
    """A run that was handed to the fallback stays with it, even if the first agent has more retries now."""
    if upcoming := scope.upcoming_ask():
        fallback = get_fallback()
        if _names_only(upcoming.agent, fallback, other=scope.setup):
            await take_over(scope, fallback)


def _names_only(name: str, agent: AgentSetup, *, other: AgentSetup) -> bool:
    """Whether a name in the journal is that of one agent, and could not be the other's."""
    return name in (agent.name, *agent.formerly) and name != other.name


async def report(scope: ChatScope, error: Exception) -> bool:
    """Tell `on_error`, unless it has heard of this failure before. Says whether the failure was new."""
    if isinstance(error, SurefootError):
        error.run_id = scope.run.id
    is_new = failures.first_report(error) and not scope.run.mode.is_offline
    if is_new and scope.run.is_real:
        for callback in dict.fromkeys(setup.on_error for setup in scope.setup.binding() if setup.on_error):
            await scope.hook(callback, error)
    return is_new


async def hand_over(scope: ChatScope, handoff: Handoff) -> None:
    """Give the conversation to another agent. It keeps its own `cost_budget` and `max_turns`, within the first's."""
    first = scope.setup.first
    successor = handoff.setup()
    ceiling = None
    turns = first.max_turns
    if successor.name != first.name:  # The first agent's limits are the run's, which the caller may have raised.
        turns = min(turns, handoff.max_turns or turns)
        ceiling = _own_ceiling(scope, successor, handoff.cost_budget)
    scope.ceiling.also_spend_from(ceiling)
    scope.turns_before_handoff = scope.turns
    await take_over(scope, successor, turns)


def _own_ceiling(scope: ChatScope, agent: AgentSetup, cost_budget: float | None) -> Ceiling | None:
    """The ceiling of an agent that is handed the conversation. It is the same one each time that it takes over."""
    ceilings = scope.progress.specialists
    if agent.name not in ceilings and cost_budget is not None:
        own = Ceiling(cost_budget, True, _spent_by(agent, scope))
        own.advice = f"Raise the cost_budget of {agent.name}, which was handed the conversation, then resume."
        ceilings[agent.name] = own
    return ceilings.get(agent.name)


def _spent_by(agent: AgentSetup, scope: ChatScope) -> Spend:
    """What an agent and its sub-agents spent here before a resume. An effect belongs to the last agent that asked."""
    total = Spend()
    is_in_charge = False
    for address, effect in scope.run.log.effects.items():
        if effect.kind == "ask" and address.parent == scope.address:
            is_in_charge = effect.agent in (agent.name, *agent.formerly)
        if is_in_charge and address.is_beneath(scope.address):
            total.add(effect.spend)
    return total


async def take_over(scope: ChatScope, successor: AgentSetup, max_turns: int | None = None) -> None:
    """Put another agent in charge of the scope. The guards, rules and turns of those before it still bind."""
    previous = scope.setup
    scope.setup = replace(
        successor,
        guards=with_guards(previous.guards, successor.guards.guards),
        settings=overlaid(successor.settings, scope.progress.settings),
        earlier=previous.binding(),
        max_turns=max_turns or previous.max_turns,
    )
    scope.handlers = merged(scope.handlers, successor.handlers)
    scope.failures = 0
    scope.transcript.change_guards(scope.setup.guards)
    await load_tools_and_instructions(scope)
