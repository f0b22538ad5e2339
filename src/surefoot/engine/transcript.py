"""From messages with real values to messages that may leave: each is guarded, hashed and stored once."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from surefoot.engine.run import Run, current
from surefoot.events import GuardrailEvent
from surefoot.guardrails import GuardrailPipeline
from surefoot.guardrails import context as guarding
from surefoot.guardrails.pipeline import passes_unchanged, scrub_message
from surefoot.guardrails.vault import Vault
from surefoot.models.history import accept_message
from surefoot.types import Json, Message, Reply, Sealed, copied

S = TypeVar("S", list[Message], Reply)


@dataclass(slots=True)
class Thread:
    """What a scope last sealed and sent. The next request usually only adds to it."""

    seen: list[Any] = field(default_factory=list)  # Copies of the messages, to notice if they have been edited.
    sealed: list[Sealed] = field(default_factory=list)
    address: str = ""
    sent: list[Sealed] = field(default_factory=list)
    described: tuple[Any, Any] = (None, None)  # Tools, output and settings; and how a request names them.
    head: Any = None  # All of the request but its messages.
    tokens: int = 0  # What the provider counted for it, if it said.
    unseen: int = 0  # Output tokens that may come back as reasoning with fewer bytes than tokens.
    summary: tuple[list[Sealed], list[Sealed]] = field(default_factory=lambda: ([], []))  # (replaced, replacement)

    def fork(self) -> "Thread":
        return replace(self)  # Its lists are never changed in place.


def thread_of(run: Run) -> Thread:
    if run.thread is None:
        run.thread = Thread()
    return run.thread  # type: ignore[no-any-return]


def unmasked(vault: Vault, sealed: Json) -> Message:
    """A masked message with its real values. What a provider signed stays as the provider wrote it."""
    message: Any = dict(sealed)
    for key in ("content", "tool_calls", "provider_data"):
        if type(message.get(key)) in (list, dict):
            message[key] = copied(message[key])
    if vault.values:
        message |= vault.unmask({k: v for k, v in message.items() if k != "provider_data"})
    return message  # type: ignore[no-any-return]


def reveal(run: Run, sealed: Json) -> Message:
    return unmasked(run.tape.vault, sealed)


def admit(run: Run, sealed: Sealed) -> Message:
    """A guarded message for users' code. As long as it is not edited, it will be sent as it is."""
    message = reveal(run, sealed)
    run.guarded[id(message)] = (message, copied(message) if run.tape.vault.values else sealed, sealed)
    return message


def conceal(run: Run, message: Any) -> Sealed:
    """Mask a message without judging it."""
    return run.tape.seal(scrub_message(run.setup.guards, run.tape.vault, copied(message)))


def trust(run: Run, message: Any) -> Message:
    """For a message made of text that has passed the guards before."""
    return admit(run, conceal(run, message))


def known(run: Run, message: Message) -> Sealed | None:
    entry = run.guarded.get(id(message))
    return entry[2] if entry and entry[1] == message else None


async def seal(run: Run, messages: list[Message], address: str) -> list[Sealed]:
    """Pass the messages that are new through the input guards."""
    thread = thread_of(run)
    seen, sealed = (thread.seen, thread.sealed) if messages[: len(thread.seen)] == thread.seen else ([], [])
    tail = messages[len(seen) :]
    if new := [message for message in tail if known(run, message) is None]:
        copies = [copied(accept_message(message)) for message in new]
        guarded = await guard(run, address, "in", run.setup.guards.check_input, copies)
        for message, masked in zip(new, guarded, strict=True):
            run.guarded[id(message)] = (message, copied(message), run.tape.seal(masked))
    thread.seen, thread.sealed = seen[:], sealed[:]
    for message in tail:
        _, copy, guarded_copy = run.guarded[id(message)]
        thread.seen.append(copy)
        thread.sealed.append(guarded_copy)
    if run.opening and messages and messages[0] == run.opening[0]:
        thread.sealed[0] = run.opening[1]
    return thread.sealed


async def guard(run: Run, address: str, phase: str, check: Callable[[S], Awaitable[S]], subject: S) -> S:
    """Run one side of the guard pipeline. A guard that asks a model does so beneath the effect at `address`."""
    if passes_unchanged(run.setup.guards, subject, run.tape.vault):
        return subject
    reports: list[tuple[str, str]] = []
    scope = run.beneath(address, phase)

    async def judge(llm: Any, messages: list[Message], output_type: Any) -> Any:
        from surefoot.engine.converse import consult  # A model call is itself guarded: the two modules need each other.

        return (await consult(scope, messages, llm, output_type)).output

    outer = current.set(scope)
    token = guarding.active.set(guarding.GuardContext(run.tape.vault, lambda *what: reports.append(what), judge))
    try:
        return await check(subject)
    finally:
        guarding.active.reset(token)
        current.reset(outer)
        # What led up to a recorded effect was reported when that was live.
        past = run.tape.log.effects.get(address if address[-1].isdigit() else f"{run.path}1")
        for name, action in reports if past is None or past.status == "started" or past.reopened else ():
            await run.emit(GuardrailEvent(run.tape.run_id, run.scope, name, action))


def scrubbers_only(run: Run) -> GuardrailPipeline:
    return GuardrailPipeline(list(run.setup.guards.scrubbers))
