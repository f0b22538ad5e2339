"""The messages that an agent starts from: noting who wrote them, and guarding them before anything acts on them."""

from functools import partial

from surefoot.conversation.asking import guard_and_seal
from surefoot.conversation.scope import ChatScope
from surefoot.errors import GuardrailBlockedError
from surefoot.guardrails.outsiders import halves
from surefoot.guardrails.vault import Vault
from surefoot.journal.codec import as_text
from surefoot.journal.conversations import covered_by
from surefoot.journal.log.address import Address
from surefoot.kernel import EarlierMessages, Slot, is_verdict, record
from surefoot.types import PLANNING_TOOLS, Message, Origin, Sealed


def note_provenance(
    scope: ChatScope, history: list[Message], sealed: list[Sealed], new: list[Message], origin: Origin
) -> None:
    """Say who wrote the messages that an agent starts from. `sealed` is the history as stored; `origin` gave `new`."""
    run = scope.run
    given = run.log.input
    if origin == "code" and "entry" in given and halves(new[-1])[0].strip() == as_text(scope.unmask(given["entry"])):
        origin = "user"  # A skill hands on what it was started with.
    origins = [message.origin for message in sealed] + [origin] * len(new)
    start = EarlierMessages([*history, *new], origins, scope.setup.tool_named, PLANNING_TOOLS, run.vault)
    run.provenance.note_start(start)
    starts_with_summary = not scope.address and history and covered_by(dict(history[0]))
    if starts_with_summary and run.recorder.is_storing and (conversation := given["conversation_id"]):
        run.provenance.load_earliest = partial(_summarised_messages, scope, conversation)


async def _summarised_messages(scope: ChatScope, conversation: str) -> EarlierMessages:
    """A summary vouches for nothing, but the messages behind it still do."""
    whole = await scope.run.recorder.journal.conversation(conversation)
    origins = [message.origin for message in whole.messages]
    return EarlierMessages(whole.messages, origins, scope.setup.tool_named, PLANNING_TOOLS, Vault(b"", whole.values))


async def guard_task(scope: ChatScope, origin: Origin) -> None:
    """Pass the task and `message_history` through the guards. What they decided stands on a resume.

    Raises GuardrailBlockedError if one blocks the task. A blocked message of the history is only left out.
    """
    run = scope.run
    transcript = scope.transcript
    address = scope.address.aside("start")
    if address in run.log.effects:
        await record(scope, "blocked", lambda: None, address=address)  # This raises the recorded block again.
    sifting = scope.at(address.aside("history"))
    was_sifted = sifting.address in run.replay.past
    if was_sifted:
        await _leave_out_blocked(sifting, transcript.unguarded(transcript.messages)[:-1], origin)
    if _has_got_further(scope, address):
        return
    try:
        try:
            await guard_and_seal(scope, transcript.messages, address.aside("task") if was_sifted else address, origin)
        except GuardrailBlockedError as error:
            given = transcript.unguarded(transcript.messages)[:-1]
            if was_sifted or not given or not is_verdict(error):
                raise
            await _leave_out_blocked(sifting, given, origin)
            await guard_and_seal(scope, transcript.messages, address.aside("task"), origin)
    except GuardrailBlockedError as error:
        if not run.mode.is_offline and is_verdict(error):
            await Slot(scope, address, {"kind": "record", "name": "blocked", "request": {}}).fail(error, again=False)
        raise


def _has_got_further(scope: ChatScope, address: Address) -> bool:
    """Whether a resumed run has acted on its task, which a guard that a deploy has added is then too late for."""
    replay = scope.run.replay
    first = scope.upcoming_ask()
    has_called = replay.upcoming(scope.position, "call") is not None
    return bool(first and first.stands) or (has_called and address not in replay.past)


async def _leave_out_blocked(scope: ChatScope, history: list[Message], origin: Origin) -> None:
    """Drop blocked messages of the history. An app keeps sending them, and they must not block every later turn."""
    blocked = await record(scope, "left_out", partial(_blocked_among, scope, history, origin))
    left_out = {id(history[index]) for index in blocked}
    scope.transcript.messages[:] = [message for message in scope.transcript.messages if id(message) not in left_out]


async def _blocked_among(scope: ChatScope, history: list[Message], origin: Origin) -> list[int]:
    blocked = []
    for index, message in enumerate(history):
        try:
            await guard_and_seal(scope, [message], scope.address.aside(f"message{index}"), origin)
        except GuardrailBlockedError as error:
            if not is_verdict(error):
                raise
            blocked.append(index)
    return blocked
