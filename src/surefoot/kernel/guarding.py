"""Running a scope's guards on what goes to a model and on what comes back."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from surefoot.events import GuardrailEvent
from surefoot.guardrails import context
from surefoot.guardrails.pipeline import passes_unchanged
from surefoot.journal.log.address import Address
from surefoot.kernel.scope import Scope, current
from surefoot.types import Message, Reply

S = TypeVar("S", list[Message], Reply)


async def guard_input(scope: Scope, effect: Address, word: str, messages: list[Message]) -> list[Message]:
    """The messages as the input guards leave them. Raises GuardrailBlockedError if one blocks.

    A guard that asks a model does so beneath the `effect` that it guards, in the aside that `word` names.
    """
    if passes_unchanged(scope.setup.guards, messages, scope.run.vault):
        return messages
    return await _apply(scope, effect.aside(word), scope.setup.guards.check_input, messages)


async def guard_output(scope: Scope, effect: Address, word: str, reply: Reply) -> Reply:
    """The same as `guard_input`, for a reply and the output guards."""
    if passes_unchanged(scope.setup.guards, reply, scope.run.vault):
        return reply
    return await _apply(scope, effect.aside(word), scope.setup.guards.check_output, reply)


async def _apply(scope: Scope, aside: Address, check: Callable[[S], Awaitable[S]], subject: S) -> S:
    reports: list[tuple[str, str]] = []  # Each is a guard's name and what it did.
    beneath = scope.at(aside)

    async def judge(llm: Any, messages: list[Message], output_type: Any) -> Any:
        assert scope.shared.consult, "Only a run that is being closed has none."
        return (await scope.shared.consult(beneath, messages, llm, output_type)).output

    outer_scope = current.set(beneath)
    outer_context = context.active.set(context.GuardContext(scope.run.vault, lambda *what: reports.append(what), judge))
    try:
        return await check(subject)
    finally:
        context.active.reset(outer_context)
        current.reset(outer_scope)
        if not _was_reported_before(scope, aside):
            for name, action in reports:
                await scope.emit(GuardrailEvent(scope.run.id, scope.path, name, action), aside)


def _was_reported_before(scope: Scope, aside: Address) -> bool:
    """Whether the guarded effect is recorded. Its guardrail events were then emitted in that earlier pass."""
    is_for_an_effect = aside.parent.number or aside.parent.is_keyed
    past = scope.run.log.effects.get(aside.parent if is_for_an_effect else scope.address.numbered(1))
    return bool(past and past.stands)
