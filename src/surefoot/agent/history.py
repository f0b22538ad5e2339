"""What a run starts from and leaves behind: a conversation in the journal, or an agent's own memory."""

from collections.abc import Collection
from contextvars import ContextVar
from functools import partial
from operator import is_
from typing import cast

from surefoot.errors import JournalError
from surefoot.guardrails.outsiders import mark_of, marked
from surefoot.guardrails.scrubbing import masking_of, read_ahead
from surefoot.guardrails.vault import Vault
from surefoot.journal import conversations, open_journal
from surefoot.journal.codec import encode, plain
from surefoot.journal.log.entries import Result
from surefoot.journal.log.folding import DELETED_AT_START, HISTORY
from surefoot.journal.reading.tree import Node
from surefoot.kernel.accounts import Risk
from surefoot.kernel.effects.perform import Effect, perform
from surefoot.kernel.execution import Execution
from surefoot.kernel.scope import Scope
from surefoot.kernel.slot import Slot
from surefoot.kernel.transcript import unmasked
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
    _name(execution, conversation, history)
    if history.maskings <= {masking_of(guards)}:
        return messages
    await read_ahead(guards, execution.vault, [unmasked(execution.vault, message) for message in messages])
    return [scope.transcript.masked_again(message) for message in messages]


async def conversation_of_sub_agent(scope: Scope, conversation: str) -> list[Message]:
    """It is read in mid-run, and so recorded."""
    effect = _ReadHistory(scope, conversation)
    messages = await perform(scope, effect)
    if writer := scope.execution.writer:
        writer.join_conversation(conversation, 0)  # If it has been named, its version stands.
        writer.note_inner_labels(scope.shared.labels, conversation)
    if effect.is_named:
        return messages
    await read_ahead(scope.setup.guards, scope.execution.vault, messages)
    return [scope.transcript.already_judged(message, None) for message in messages]


class _ReadHistory(Effect[conversations.History, list[Message]]):
    """A run can name one history. If it has none of its own, that is its first sub-agent's. Any other is copied."""

    def __init__(self, scope: Scope, conversation: str) -> None:
        self.head = {"kind": "record", "name": HISTORY, "request": {}}
        self.scope, self.conversation, self.is_named = scope, conversation, False
        execution = scope.execution
        self._may_name, execution.has_sub_agent_history = not execution.has_sub_agent_history, True

    def fits(self, node: Node) -> bool:
        return bool(node.effect and node.effect.name == HISTORY)

    def risk(self, slot: Slot) -> Risk | None:
        return None

    async def do(self, slot: Slot) -> conversations.History:
        writer, journal = slot.execution.writer, await open_journal()
        history = await journal.conversation(self.conversation)
        self._may_name = bool(
            self._may_name
            and writer
            and not writer.row.conversation_id
            and history.maskings == {masking_of(self.scope.setup.guards)}
            and not await journal.db.read(partial(conversations.has_joined_any, run_id=writer.row.id))
        )
        return history

    async def guard(self, slot: Slot, outcome: conversations.History) -> Result:
        execution, messages = slot.execution, outcome.for_model()
        if self._may_name and execution.writer:
            _name(execution, self.conversation, outcome)
            return {"value": len(messages), "add": [HISTORY]}
        execution.vault.follow(outcome.values)
        vault = Vault(execution.vault.key, outcome.values)
        return {"value": self.scope.scrub(plain([unmasked(vault, message) for message in messages]))}

    async def note_error(self, slot: Slot, error: BaseException) -> None:
        """A resume reads it again."""

    def value(self, slot: Slot, result: Result) -> list[Message]:
        execution, self.is_named = slot.execution, "add" in result
        if not self.is_named:
            return cast(list[Message], self.scope.unmask(plain(result["value"])))
        names = execution.log.spelled_out(result["add"])
        if len(names) != result["value"] or HISTORY in names:
            raise JournalError(DELETED_AT_START)
        return [self.scope.transcript.recorded(execution.stored_message(name)) for name in names]


def _name(execution: Execution, conversation: str, history: conversations.History) -> None:
    assert execution.writer
    execution.writer.join_conversation(conversation, history.version)
    execution.vault.values |= history.values
    execution.log.name_history(history.for_model())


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
