"""Side effects in a run that has come back from a backup of the journal.

The run may have gone on after the backup was made, and nothing in the journal says how far. So each of its side effects
is written ahead and then, in place of being made, put in doubt. It is made once there is word that it was not.
"""

import math

from surefoot.errors import OutcomeUnknown
from surefoot.journal.log.folding import RecordedEffect
from surefoot.kernel.checks.proposal import Proposal
from surefoot.kernel.effects.outcome import InDoubt


def may_have_happened(call: Proposal) -> bool:
    """Whether the attempt that is about to start may have been made already, after the backup."""
    slot = call.slot
    restored_at = slot.run.log.restored_at
    if restored_at is None or not call.has_side_effect or call.is_repeat or call.tool.key_lasts == math.inf:
        return False
    recorded = slot.run.log.effects.get(call.address)
    if recorded is None:
        return not slot.attempts
    was_doubted_since = slot.attempts > recorded.attempts or (recorded.doubt.ended_at or 0) > restored_at
    return not (slot.attempts and was_doubted_since)


def doubt() -> InDoubt:
    return InDoubt(OutcomeUnknown("The journal was restored from a backup. This call may have been made after that."))


def may_have_had_another_key(call: Proposal, effect: RecordedEffect) -> bool:
    """Whether a look-up that finds nothing may have looked under the wrong idempotency key.

    A key comes from the call's address. If the backup does not know the call, the model may have made it elsewhere in
    the run before.
    """
    run = call.slot.run
    restored_at = run.log.restored_at
    if restored_at is None or effect.started_at < restored_at or effect.doubted_attempt > 1:
        return False
    node = run.replay.past.get(call.address)
    return not (node and node.items and node.items[0].asked_at < restored_at)
