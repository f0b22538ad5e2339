"""What a run starts from and leaves behind: a conversation in the journal, or an agent's own memory."""

from collections.abc import Collection
from contextvars import ContextVar
from functools import partial

from surefoot.engine.effects.record import record
from surefoot.engine.scope import Scope
from surefoot.engine.transcript import unmasked
from surefoot.guardrails.outsiders import mark_of, marked
from surefoot.guardrails.pipeline import masking_of, read_ahead
from surefoot.guardrails.vault import Vault
from surefoot.journal import conversations, open_journal
from surefoot.journal.codec import encode
from surefoot.memory.conversation import ConversationMemory, remember
from surefoot.types import Message, Sealed

captures: ContextVar[tuple[list[Message], ...]] = ContextVar("surefoot_captures", default=())
_BLANK = {"role": "system", "content": ""}


async def name_conversation(scope: Scope, conversation: str) -> list[Sealed]:
    """The history of a new run. It stays in the conversation, already masked, hashed and stored."""
    execution, guards = scope.execution, scope.setup.guards
    assert execution.writer
    history = await execution.writer.journal.conversation(conversation)
    messages = history.for_model()
    execution.writer.row.conversation_id = conversation
    execution.writer.join_conversation(conversation, history.version)
    execution.vault.values |= history.values
    execution.log.name_history(messages)
    if history.maskings <= {masking_of(guards)}:
        return messages
    await read_ahead(guards, execution.vault, [unmasked(execution.vault, message) for message in messages])
    return [scope.transcript.masked_again(message) for message in messages]


async def copy_conversation(scope: Scope, conversation: str) -> list[Message]:
    """The history of a sub-agent. Only the run's own is named, so this is recorded."""
    messages = await record(scope, "history", partial(_real_messages, conversation, scope.execution.vault))
    if writer := scope.execution.writer:
        writer.join_conversation(conversation, 0)
        writer.note_inner_labels(scope.shared.labels, conversation)
    await read_ahead(scope.setup.guards, scope.execution.vault, messages)
    return [scope.transcript.already_judged(message, None) for message in messages]


async def _real_messages(conversation: str, runs_vault: Vault) -> list[Message]:
    journal = await open_journal()
    history = await journal.conversation(conversation)
    vault = Vault(journal.key, history.values)
    runs_vault.follow(history.values)
    return [unmasked(vault, message) for message in history.for_model()]


def keep_history(
    scope: Scope,
    history: list[Message],
    place: str | ConversationMemory | None,
    *,
    is_complete: bool,
    was_stopped: bool,
) -> list[Sealed]:
    """Save the exchange, however it ended. Returns the transcript as guarded, without the instructions."""
    transcript, execution = scope.transcript, scope.execution
    if not is_complete and (transcript.sealed_form(transcript.task) is None or execution.may_be_refused):
        return []
    earlier = {id(message) for message in history}
    whole: list[Sealed] = []
    own: dict[int, Message] = {}  # The messages of this exchange, by their place in `whole`.
    for index, message in enumerate(transcript.messages):
        sealed = transcript.sealed_form(message)
        # What a guard never passed must not come back as history.
        if (index or message["role"] != "system") and (sealed or is_complete or message["role"] != "user"):
            whole.append(sealed or transcript.masked(message, "code"))
            if id(message) not in earlier and message["role"] != "system":
                own[len(whole) - 1] = message
    marks = execution.provenance.marks_for_later([(m, whole[at]) for at, m in own.items()], transcript.task)
    for at, mark in zip(own, marks, strict=True):
        if mark and not mark.items() <= mark_of(whole[at]).items():
            whole[at] = execution.seal(marked(whole[at], mark), whole[at].origin)
    exchange = [whole[at] for at in own]
    if len(exchange) < 2 and not was_stopped:
        pass  # Nothing came of the task. It may be the reason, and would then fail every later run too.
    elif isinstance(place, str):
        _save(scope, place, f"{execution.run_id} {scope.address}", exchange, _followed(scope))
        _save_summary(scope, place, history)
    elif place is not None:
        real = [unmasked(execution.vault, message) for message in exchange]
        remember(place, execution.run_id, real, _followed(scope))
    for captured in () if scope.address else captures.get():
        captured += [unmasked(execution.vault, m) for m in (transcript.instructions, *whole) if m and m != _BLANK]
    return whole


def _followed(scope: Scope) -> dict[str, str]:
    """What later turns must go on masking, though only a plan step or a sub-agent may have seen it."""
    log, vault = scope.execution.log, scope.execution.vault
    if scope.address or not vault.known():
        return {}
    earlier = set(log.history)
    return vault.followed_in(encode([body for name, body in log.contents.items() if name not in earlier]).decode())


def _save(scope: Scope, conversation: str, source: str, messages: list[Sealed], followed: Collection[str] = ()) -> None:
    if writer := scope.execution.writer:
        values, masking = dict(scope.execution.vault.values), masking_of(scope.setup.guards)
        writer.save_exchange(conversations.Exchange(conversation, source, messages, values, masking, followed=followed))


def _save_summary(scope: Scope, conversation: str, history: list[Message]) -> None:
    """If this run had to summarise the history, later ones start from that summary."""
    summary = scope.transcript.summary
    count = min(len(summary.replaced), len(history)) if summary else 0
    if summary and count and summary.replaced[:count] == [*map(scope.transcript.sealed_form, history[:count])]:
        covers = count + max(0, conversations.covered_by(dict(history[0])) - 1)
        outsider, note = scope.execution.provenance.outsider, summary.replacement[0]
        kept = dict(marked(note, {"since": outsider})) if outsider else note
        _save(scope, conversation, conversations.SUMMARY, [conversations.as_summary(kept, covers)])
