"""Keeping a later turn of a conversation from repeating a call that an earlier turn has left in doubt.

A run in doubt is paused, but its conversation goes on. The user asks to try again, and the model, whose history has no
result for that call, obliges.

The journal knows the runs of a stored conversation. A client with another kind of history passes in a check of its own,
which finds the earlier turns and gives them to `judge_later_turn`.

Within one run, users' code can get past a doubt too, as when it stops waiting for a sub-agent and starts another.
"""

from collections.abc import Awaitable

from surefoot.errors import Pause
from surefoot.guardrails.vault import Vault
from surefoot.journal import doubts
from surefoot.journal.pending import PendingItem
from surefoot.journal.store import StoredRun
from surefoot.kernel.checks.proposal import Proposal, Refused
from surefoot.kernel.scope import CheckedCall


def check(call: Proposal) -> Awaitable[None] | None:
    """Judge a call by the doubts of its stored conversations. One that this run itself has in doubt waits with it."""
    run = call.slot.run
    if run.waiting and call.has_side_effect and not call.slot.attempts:
        for asked in run.waiting.values():
            if asked.kind == "unknown_outcome" and call.identity.is_same(asked.tool, asked.arguments):
                raise Pause
    if not run.is_real:
        return None
    writer = run.recorder.writer
    has_conversation = writer.row.conversation_id or writer.joined_conversations
    return _check_conversations(call) if has_conversation and call.is_new_side_effect else None


async def _check_conversations(call: Proposal) -> None:
    writer = call.slot.run.recorder.writer
    for conversation in filter(None, {writer.row.conversation_id, *writer.joined_conversations}):
        for other, item in await doubts.unknown_to(writer.journal, writer.row, conversation):
            judge_later_turn(call, other, item)


def judge_later_turn(call: CheckedCall, other: StoredRun, item: PendingItem) -> None:
    """Judge a call, given that `other` was an earlier turn, and has left the call of `item` in doubt.

    Raises Refused for that very call, and has a person decide on any other call of its tool. Only the refusal applies
    to a skill's recorded step, since nobody is asked about those.
    """
    name = call.tool.name
    if item.tool not in (name, *call.tool.formerly):
        return
    is_being_settled = not item.decision or other.row.status not in ("cancelled", "failed")
    if is_being_settled and is_same_call(call, other, item):
        raise Refused(
            f"An earlier turn has made this same call of {name}, and it may have taken effect. "
            "That call is seen to its end, so do not make it again."
        )
    reason = (
        f"An earlier call of {name} in this conversation was left in doubt (run {other.row.id}), "
        "and this one may repeat it."
    )
    if reason not in call.reasons:  # An agent inside a block may have the same history as that block.
        call.reasons.append(reason)


def is_same_call(call: CheckedCall, other: StoredRun, item: PendingItem) -> bool:
    """Whether an item of another run is about the same call as this."""
    return call.identity.is_same(item.tool, Vault(b"", other.values).unmask(item.arguments))
