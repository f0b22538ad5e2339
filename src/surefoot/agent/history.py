"""What a run starts from and leaves behind: a conversation in the journal, or an agent's own memory."""

from collections.abc import Collection
from contextvars import ContextVar
from functools import partial
from operator import is_

from surefoot.conversation.scope import ChatScope
from surefoot.conversation.transcript import Transcript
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
from surefoot.types import Json, Message, Sealed

# The lists to which `surefoot.testing` wants each run's transcript added.
captures: ContextVar[tuple[list[Message], ...]] = ContextVar("surefoot_captures", default=())
_BLANK = {"role": "system", "content": ""}


async def name_conversation(scope: ChatScope, conversation: str) -> list[Sealed]:
    """The history that a new run starts from, masked. The run does not copy it, but only names its version."""
    run = scope.run
    guards = scope.setup.guards
    history = await run.recorder.journal.conversation(conversation, is_for_model=True)
    messages = history.for_model()
    run.recorder.writer.row.conversation_id = conversation
    _refer_to_history(run, conversation, history)
    if history.maskings <= {masking_of(guards)}:
        return messages
    await read_ahead(guards, run.vault, [unmasked(run.vault, message) for message in messages])
    return [scope.transcript.masked_again(message) for message in messages]


async def conversation_of_sub_agent(scope: ChatScope, conversation: str) -> list[Message]:
    """The history that a sub-agent starts from, with real values. It is read in mid-run, and so is recorded.

    Raises JournalError if the conversation was deleted just as it was read.
    """
    run = scope.run
    result = await record_result(scope, HISTORY, partial(_read_history, scope, conversation))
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


async def _read_history(scope: ChatScope, conversation: str) -> Result:
    """A run can name one history. If it has none of its own, that is its first sub-agent's. Any other is copied."""
    run = scope.run
    journal = await open_journal()
    history = await journal.conversation(conversation, is_for_model=True)
    messages = history.for_model()
    if (
        run.recorder.is_storing
        and not run.recorder.writer.row.conversation_id
        and history.maskings == {masking_of(scope.setup.guards)}
        and not await journal.db.read(partial(conversations.has_joined_any, run_id=run.id))
        and not run.recorder.writer.joined_conversations  # Last, since a parallel sub-agent may get there first.
    ):
        _refer_to_history(run, conversation, history)
        return {"value": len(messages), "add": [HISTORY]}
    run.vault.follow(history.values)
    vault = Vault(run.vault.key, history.values)
    return {"value": scope.scrub(plain([unmasked(vault, message) for message in messages]))}


def _refer_to_history(run: Run, conversation: str, history: conversations.History) -> None:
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
    """Add the agent's exchange to the conversation or memory in `place`, however it has ended.

    `history` is what the agent started from. Gives the transcript as guarded, without the instructions.
    """
    transcript = scope.transcript
    run = scope.run
    if not is_complete and (transcript.sealed_form(transcript.task) is None or run.replay.would_be_refused(run.id)):
        return []
    # With nowhere to save the exchange, and no marks to add, the run's own messages need not be told from its history.
    is_needed_later = place is not None or run.provenance.outsider
    not_own = history if is_needed_later else transcript.messages[1:]
    whole, own = _guarded_transcript(transcript, not_own, is_complete=is_complete)
    marks = run.provenance.marks_for_later([(message, whole[at]) for at, message in own.items()], transcript.task)
    for at, mark in zip(own, marks, strict=True):
        if mark and not mark.items() <= mark_of(whole[at]).items():
            whole[at] = run.recorder.seal(marked(whole[at], mark), whole[at].origin)

    exchange = [whole[at] for at in own]
    # A task that nothing came of is not kept. It may be the reason, and would then fail every later run too.
    is_worth_keeping = len(exchange) >= 2 or was_stopped
    if is_worth_keeping and isinstance(place, str):
        _save(scope, place, f"{run.id} {scope.address}", exchange, _values_to_keep_masking(scope))
        _save_summary(scope, place, history)
    elif is_worth_keeping and isinstance(place, ConversationMemory):
        remember(place, run.id, [unmasked(run.vault, message) for message in exchange], _values_to_keep_masking(scope))
    for captured in () if scope.address else captures.get():
        captured += [unmasked(run.vault, each) for each in (transcript.instructions, *whole) if each and each != _BLANK]
    return whole


def _guarded_transcript(
    transcript: Transcript, history: list[Message], *, is_complete: bool
) -> tuple[list[Sealed], dict[int, Message]]:
    """The sealed messages without the instructions, and by their places there, those that are not `history`."""
    messages = transcript.messages
    is_as_given = messages[:1] == [transcript.system] and all(map(is_, history, messages[1:]))
    # Unless a strategy has rearranged the history, it need not be looked at one message at a time.
    whole = transcript.sealed_prefix()[1 : len(history) + 1] if is_as_given else []
    skipped = len(whole) + 1 if whole else 0
    earlier = {*map(id, history)}
    own = {}
    for index, message in enumerate(messages[skipped:], skipped):
        sealed = transcript.sealed_form(message)
        is_instructions = index == 0 and message["role"] == "system"
        may_be_blocked = not (sealed or is_complete) and message["role"] == "user"  # It must not come back as history.
        if is_instructions or may_be_blocked:
            continue
        if id(message) not in earlier and message["role"] != "system":
            own[len(whole)] = message
        whole.append(sealed or transcript.masked(message, "code"))
    return whole, own


def _values_to_keep_masking(scope: ChatScope) -> dict[str, str]:
    """What later turns must go on masking, though only a plan step or a sub-agent may have seen it."""
    log = scope.run.log
    vault = scope.run.vault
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
    compaction = scope.transcript.view.compaction
    if compaction is None:
        return
    count = min(len(compaction.replaced), len(history))
    if not count or compaction.replaced[:count] != [*map(scope.transcript.sealed_form, history[:count])]:
        return
    # The first of them may be an earlier summary, which stands for many.
    covers = count + max(0, conversations.covered_by(dict(history[0])) - 1)
    note: Json = compaction.replacement[0]
    if outsider := scope.run.provenance.outsider:
        note = dict(marked(note, {"since": outsider}))
    # Later turns do not read what it stands for, so it keeps every value: they must go on masking those.
    summary = conversations.as_summary(note, covers)
    _save(scope, conversation, conversations.SUMMARY, [summary], followed=set(scope.run.vault.values))
