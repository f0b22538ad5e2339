"""One model call of a conversation: guarding the messages that are new, and taking the reply into the transcript."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from surefoot.conversation.output import Output
from surefoot.conversation.scope import ChatScope
from surefoot.journal.log.address import Address
from surefoot.journal.log.folding import RecordedEffect
from surefoot.kernel import Question, as_recorded, ask_model, guard_input
from surefoot.models.history import accept_message
from surefoot.types import Json, Message, Origin, Reply, Sealed, copied


@dataclass(slots=True)
class Asked:
    """A reply, with what the caller has to know of how it came."""

    address: Address
    model: str
    reply: Reply  # With real values.
    recorded: RecordedEffect | None  # None if it was asked live.
    cost: float
    discarded: str | None  # A steering rule's feedback, if one threw the reply away.


async def catch_up(scope: ChatScope, messages: list[Message], address: Address) -> RecordedEffect | None:
    """On a resume, get the transcript ready for the model call at this address. Gives the one to be served, if any.

    Call this before running the guards: they must not judge again what was sent before, nor ask a model too early.
    """
    run = scope.run
    standing = run.replay.standing(address)
    if standing:
        scope.transcript.follow(messages, as_recorded(run.log, standing, scope.transcript.last).ids)
    elif run.mode.past_stands and not run.mode.ends_with_recording:
        await run.go_live(address, "harmless")
        scope.transcript.stop_following()
    return standing


async def guard_and_seal(
    scope: ChatScope, messages: list[Message], address: Address, origin: Origin = "code"
) -> list[Sealed]:
    """What may be sent for these messages. Those that are new pass the input guards, and are taken to be `origin`'s."""
    transcript = scope.transcript
    while (sealed := transcript.sealed(messages)) is None:  # Other code may add more while the guards run.
        new = transcript.unguarded(messages)
        copies = [copied(accept_message(message)) for message in new]
        guarded = await guard_input(scope, address, "in", copies)
        for message, masked in zip(new, guarded, strict=True):
            transcript.note_guarded(message, scope.run.recorder.seal(masked, written_by(masked, origin)))
    return sealed


def written_by(message: Message, giver: Origin) -> Origin:
    """Who wrote a message that `giver` has handed in."""
    if message["role"] == "assistant":
        return "model"
    return "tool" if message["role"] == "tool" else giver


async def ask(
    scope: ChatScope, address: Address, messages: list[Sealed], tools: Sequence[Json], output: Output, *, again: bool
) -> Asked:
    """Ask the scope's model, with messages from `guard_and_seal`. It raises what `ask_model` does."""
    setup = scope.setup
    transcript = scope.transcript
    settings = setup.settings
    # A choice that forces a call holds until one is made. Otherwise the model could never answer.
    if settings.tool_choice and (not tools or (scope.calls and settings.tool_choice != "none")):
        settings = replace(settings, tool_choice=None)
    question = Question(setup.model, messages, settings, tools, output.spec, transcript.last, again)
    question.has_fallback = setup.fallback is not None
    if output.adapter and scope.hears("partial"):
        question.partial = "wrapped" if output.wrapped else "object"

    answer = await ask_model(scope, question, address)
    transcript.last = answer.request
    message = transcript.recorded(answer.message) if answer.recorded else transcript.with_real_values(answer.message)
    discarded = answer.result.get("discarded")
    model = answer.request.model
    return Asked(
        address, model, answer.reply(message), answer.recorded, answer.cost, discarded and scope.unmask(discarded)
    )
