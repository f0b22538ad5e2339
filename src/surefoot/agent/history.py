"""What a run starts from and leaves behind: a conversation in the journal, or an agent's own memory."""

from collections.abc import Collection
from contextvars import ContextVar
from functools import partial
from operator import is_
from weakref import WeakSet

from surefoot.conversation.scope import ChatScope
from surefoot.errors import JournalError
from surefoot.guardrails.outsiders import mark_of, marked
from surefoot.guardrails.scrubbing import masking_of, read_ahead
from surefoot.guardrails.vault import Vault, unmasked
from surefoot.journal import conversations, open_journal
from surefoot.journal.codec import encode, plain
from surefoot.journal.log.entries import Result
from surefoot.journal.log.folding import DELETED_AT_START, HISTORY
from surefoot.kernel import Run, record_result
from surefoot.memory.conversation import ConversationMemory, remember
from surefoot.types import Message, Sealed

captures: ContextVar[tuple[list[Message], ...]] = ContextVar("surefoot_captures", default=())
_have_read_a_history: WeakSet[Run] = WeakSet()  # The runs in which a sub-agent has read its conversation.
_BLANK = {"role": "system", "content": ""}


async def name_conversation(scope: ChatScope, conversation: str) -> list[Sealed]:
    """The history of a new run. It stays in the conversation, already masked, hashed and stored."""
    run, guards = scope.run, scope.setup.guards
    history = await run.recorder.journal.conversation(conversation, is_for_model=True)
    messages = history.for_model()
    run.recorder.writer.row.conversation_id = conversation
    _name(run, conversation, history)
    if history.maskings <= {masking_of(guards)}:
        return messages
    await read_ahead(guards, run.vault, [unmasked(run.vault, message) for message in messages])
    return [scope.transcript.masked_again(message) for message in messages]


async def conversation_of_sub_agent(scope: ChatScope, conversation: str) -> list[Message]:
    """It is read in mid-run, and so recorded."""
    run = scope.run
    may_name = run not in _have_read_a_history
    _have_read_a_history.add(run)
    result = await record_result(scope, HISTORY, partial(_read_history, scope, conversation, may_name))
    run.recorder.also(lambda writer: writer.join_conversation(conversation, 0))  # If it was named, that version stands.
    run.recorder.also(lambda writer: writer.note_inner_labels(scope.shared.labels, conversation))
    if "add" in result:
        names = run.log.spelled_out(result["add"])
        if len(names) != result["value"] or HISTORY in names:
            raise JournalError(DELETED_AT_START)
        return [scope.transcript.recorded(run.recorder.stored_message(name)) for name in names]
    messages: list[Message] = scope.unmask(plain(result["value"]))
    await read_ahead(scope.setup.guards, run.vault, messages)
    return [scope.transcript.already_judged(message, None) for message in messages]


async def _read_history(scope: ChatScope, conversation: str, is_first: bool) -> Result:
    """A run can name one history. If it has none of its own, that is its first sub-agent's. Any other is copied."""
    run = scope.run
    journal = await open_journal()
    history = await journal.conversation(conversation, is_for_model=True)
    messages = history.for_model()
    if (
        is_first
        and run.recorder.is_storing
        and not run.recorder.writer.row.conversation_id
        and history.maskings == {masking_of(scope.setup.guards)}
        and not await journal.db.read(partial(conversations.has_joined_any, run_id=run.id))
    ):
        _name(run, conversation, history)
        return {"value": len(messages), "add": [HISTORY]}
    run.vault.follow(history.values)
    vault = Vault(run.vault.key, history.values)
    return {"value": scope.scrub(plain([unmasked(vault, message) for message in messages]))}


def _name(run: Run, conversation: str, history: conversations.History) -> None:
    run.recorder.writer.join_conversation(conversation, history.version)
    run.vault.values |= history.values
    run.log.name_history(history.for_model())


def keep_history(
    scope: ChatScope,
    history: list[Message],
    place: str | ConversationMemory | None,
    *,
    is_complete: bool,
    was_stopped: bool,
) -> list[Sealed]:
    """Save the exchange, however it ended. Returns the transcript as guarded, without the instructions."""
    transcript, run = scope.transcript, scope.run
    if not is_complete and (transcript.sealed_form(transcript.task) is None or run.replay.would_be_refused(run.id)):
        return []
    earlier = {*map(id, history)}
    whole = transcript.sent_start()[1 : len(history) + 1]
    if transcript.messages[:1] != [transcript.system] or not all(map(is_, history, transcript.messages[1:])):
        whole = []  # A strategy has rearranged them, so each is looked at.
    skipped = len(whole) + 1 if whole else 0
    own: dict[int, Message] = {}  # The messages of this exchange, by their place in `whole`.
    for index, message in enumerate(transcript.messages[skipped:], skipped):
        sealed = transcript.sealed_form(message)
        # What a guard never passed must not come back as history.
        if (index or message["role"] != "system") and (sealed or is_complete or message["role"] != "user"):
            whole.append(sealed or transcript.masked(message, "code"))
            if id(message) not in earlier and message["role"] != "system":
                own[len(whole) - 1] = message
    marks = run.provenance.marks_for_later([(m, whole[at]) for at, m in own.items()], transcript.task)
    for at, mark in zip(own, marks, strict=True):
        if mark and not mark.items() <= mark_of(whole[at]).items():
            whole[at] = run.recorder.seal(marked(whole[at], mark), whole[at].origin)
    exchange = [whole[at] for at in own]
    if len(exchange) < 2 and not was_stopped:
        pass  # Nothing came of the task. It may be the reason, and would then fail every later run too.
    elif isinstance(place, str):
        _save(scope, place, f"{run.id} {scope.address}", exchange, _followed(scope))
        _save_summary(scope, place, history)
    elif place is not None:
        real = [unmasked(run.vault, message) for message in exchange]
        remember(place, run.id, real, _followed(scope))
    for captured in () if scope.address else captures.get():
        captured += [unmasked(run.vault, m) for m in (transcript.instructions, *whole) if m and m != _BLANK]
    return whole


def _followed(scope: ChatScope) -> dict[str, str]:
    """What later turns must go on masking, though only a plan step or a sub-agent may have seen it."""
    log, vault = scope.run.log, scope.run.vault
    if scope.address or not vault.known():
        return {}
    earlier = set(log.history)
    return vault.followed_in(encode([body for name, body in log.contents.items() if name not in earlier]).decode())


def _save(
    scope: ChatScope, conversation: str, source: str, messages: list[Sealed], followed: Collection[str] = ()
) -> None:
    values = dict(scope.run.vault.values)
    masking = masking_of(scope.setup.guards)
    exchange = conversations.Exchange(conversation, source, messages, values, masking, followed=followed)
    scope.run.recorder.also(lambda writer: writer.save_exchange(exchange))


def _save_summary(scope: ChatScope, conversation: str, history: list[Message]) -> None:
    """If this run had to summarise the history, later ones start from that summary."""
    summary = scope.transcript.view.compaction
    count = min(len(summary.replaced), len(history)) if summary else 0
    if summary and count and summary.replaced[:count] == [*map(scope.transcript.sealed_form, history[:count])]:
        covers = count + max(0, conversations.covered_by(dict(history[0])) - 1)
        outsider, note = scope.run.provenance.outsider, summary.replacement[0]
        kept = dict(marked(note, {"since": outsider})) if outsider else note
        _save(scope, conversation, conversations.SUMMARY, [conversations.as_summary(kept, covers)])
