"""Running a scope's guards on what enters and leaves its model."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from surefoot.events import GuardrailEvent
from surefoot.guardrails import context
from surefoot.guardrails.pipeline import passes_unchanged
from surefoot.journal.log.address import Address
from surefoot.kernel.scope import Scope, current
from surefoot.models.history import accept_message
from surefoot.types import Message, Origin, Reply, Sealed, copied

S = TypeVar("S", list[Message], Reply)


async def seal(scope: Scope, messages: list[Message], address: Address, origin: Origin = "code") -> list[Sealed]:
    """What may be sent for these messages. Those that are new pass the input guards, and are taken to be `origin`'s."""
    transcript = scope.transcript
    known = transcript.known_start(messages)
    if new := transcript.unguarded(messages, known):
        copies = [copied(accept_message(message)) for message in new]
        if not passes_unchanged(scope.setup.guards, copies, scope.execution.vault):
            copies = await _apply(scope, address.aside("in"), scope.setup.guards.check_input, copies)
            known = transcript.known_start(messages)  # Other code may have run meanwhile.
        for message, masked in zip(new, copies, strict=True):
            transcript.note_guarded(message, scope.execution.seal(masked, written_by(masked, origin)))
    return transcript.sealed(messages, known)


def written_by(message: Message, giver: Origin) -> Origin:
    return "model" if message["role"] == "assistant" else "tool" if message["role"] == "tool" else giver


async def guard(scope: Scope, aside: Address, check: Callable[[S], Awaitable[S]], subject: S) -> S:
    """Run one side of the guard pipeline. A guard that asks a model does so at `aside`, beneath what it guards."""
    if passes_unchanged(scope.setup.guards, subject, scope.execution.vault):
        return subject
    return await _apply(scope, aside, check, subject)


async def _apply(scope: Scope, aside: Address, check: Callable[[S], Awaitable[S]], subject: S) -> S:
    reports: list[tuple[str, str]] = []
    beneath, execution = scope.at(aside), scope.execution

    async def judge(llm: Any, messages: list[Message], output_type: Any) -> Any:
        return (await scope.shared.consult(beneath, messages, llm, output_type)).output

    outer = current.set(beneath)
    token = context.active.set(context.GuardContext(execution.vault, lambda *what: reports.append(what), judge))
    try:
        return await check(subject)
    finally:
        context.active.reset(token)
        current.reset(outer)
        # What led up to a recorded effect was reported when that was live.
        past = execution.log.effects.get(aside.parent if aside.parent.number else scope.address.numbered(1))
        for name, action in () if past and past.stands else reports:
            await scope.emit(GuardrailEvent(execution.run_id, scope.path, name, action), aside)
