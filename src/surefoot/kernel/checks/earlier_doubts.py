"""Keeping a later turn of a conversation from repeating a call that an earlier turn has left in doubt.

A run in doubt is paused, but its conversation goes on. The user asks to try again, and the model, whose history has no
result for that call, obliges.

The journal knows the runs of a stored conversation. Where the history is a memory, or the application's own, an
earlier turn is known by what the user said in it.

Within one run, users' code can get past a doubt too, as when it stops waiting for a sub-agent and starts another.
"""

from surefoot.errors import Pause
from surefoot.guardrails.vault import Vault
from surefoot.journal import doubts
from surefoot.journal.log.folding import Log
from surefoot.journal.pending import PendingItem
from surefoot.journal.store import StoredRun
from surefoot.kernel.checks.proposal import Proposal, Refused
from surefoot.types import text_of

_MOST_TURNS = 50  # Of a history's latest, to look for in the journal.


async def check(call: Proposal) -> None:
    """Refuse the very call that is in doubt, and have a person decide on any other call of its tool.

    Only the refusal applies to a skill's recorded step, since nobody is asked about those.
    A call that this run itself has in doubt is not refused: it waits with the run.
    """
    run = call.slot.run
    if run.waiting and call.has_side_effect and not call.slot.attempts:
        for asked in run.waiting.values():
            if asked.kind == "unknown_outcome" and call.identity.is_same(asked.tool, asked.arguments):
                raise Pause
    if not (call.has_side_effect and run.is_real) or call.slot.attempts or call.approval:
        return
    writer = run.recorder.writer
    if writer.row.conversation_id or writer.joined_conversations:
        for conversation in filter(None, {writer.row.conversation_id, *writer.joined_conversations}):
            for other, item in await doubts.unknown_to(writer.journal, writer.row, conversation):
                _judge_after(call, other, item)
    if "own_history" in run.log.input:
        await _check_own_history(call)


async def _check_own_history(call: Proposal) -> None:
    run = call.slot.run
    writer = run.recorder.writer
    said = _said_by_user(run.log)
    found = await doubts.unknown_to_own_history(writer.journal, writer.row, said[-_MOST_TURNS:], call.identity.is_same)
    kind = run.log.input["own_history"]
    for other, item in found:
        # The runs that share a default memory may well be a batch of unrelated tasks, which one doubt must not stop.
        if kind == "default memory" and not _is_same(call, other, item):
            continue
        if _holds(run.vault.unmask(said[:-1]), Vault(b"", other.values).unmask(_said_by_user(other.log))):
            _judge_after(call, other, item)
        elif kind == "given" and _is_same(call, other, item):
            # Many applications leave a turn that gave no answer out of the history. A memory keeps it.
            call.reasons.append(
                f"The same call of {call.tool.name} was left in doubt (run {other.row.id}), and this one may repeat it."
            )


def _judge_after(call: Proposal, other: StoredRun, item: PendingItem) -> None:
    """Judge the call, given that `other` was an earlier turn, and has left the call of `item` in doubt."""
    name = call.tool.name
    if item.tool not in (name, *call.tool.formerly):
        return
    is_being_settled = not item.decision or other.row.status not in ("cancelled", "failed")
    if is_being_settled and _is_same(call, other, item):
        raise Refused(
            f"An earlier turn has made this same call of {name}, and it may have taken effect. "
            "That call is seen to its end, so do not make it again."
        )
    call.reasons.append(
        f"An earlier call of {name} in this conversation was left in doubt (run {other.row.id}), "
        "and this one may repeat it."
    )


def _is_same(call: Proposal, other: StoredRun, item: PendingItem) -> bool:
    return call.identity.is_same(item.tool, Vault(b"", other.values).unmask(item.arguments))


def _said_by_user(log: Log) -> list[str]:
    """The masked texts of the user's messages that a run started from. The last is its task."""
    messages = (log.contents[name] for name in log.input.get("add", ()))
    return [text_of(message) for message in messages if message["role"] == "user"]


def _holds(history: list[str], turn: list[str]) -> bool:
    """Whether a history has a turn's task, after the same texts as the turn had. Either may have lost its start."""
    for end in range(1, len(history) + 1):
        shared = min(end, len(turn))
        if shared and history[end - shared : end] == turn[-shared:]:
            return True
    return False
