"""Keeping a later turn of a conversation from repeating a call that an earlier turn has left in doubt.

A run in doubt is paused, but its conversation goes on. The user asks to try again, and the model, whose history has no
result for that call, obliges.
"""

from surefoot.guardrails.vault import Vault
from surefoot.journal import doubts
from surefoot.kernel.checks.proposal import Proposal, Refused


async def check(call: Proposal) -> None:
    """Refuse the very call that is in doubt, and have a person decide on any other call of its tool.

    Only the refusal applies to a skill's recorded step, since nobody is asked about those.
    """
    run = call.slot.run
    if not (call.has_side_effect and run.is_real) or call.slot.attempts or call.approval:
        return
    writer = run.recorder.writer
    conversations = filter(None, {writer.row.conversation_id, *writer.joined_conversations})
    earlier = [each for chat in conversations for each in await doubts.unknown_to(writer.journal, writer.row, chat)]
    name = call.tool.name
    for other, item in earlier:
        if item.tool not in (name, *call.tool.formerly):
            continue
        arguments = Vault(b"", other.values).unmask(item.arguments)
        is_being_settled = not item.decision or other.row.status not in ("cancelled", "failed")
        if is_being_settled and call.identity.is_same(item.tool, arguments):
            raise Refused(
                f"An earlier turn has made this same call of {name}, and it may have taken effect. "
                "That call is seen to its end, so do not make it again."
            )
        call.reasons.append(
            f"An earlier call of {name} in this conversation was left in doubt (run {other.row.id}), "
            "and this one may repeat it."
        )
