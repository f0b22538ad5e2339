"""The turns of a client's history that ended in a pause.

A client that brings its own history has only a sentence of such a turn, and never hears how the run went on. Asked to
try again, the model would make the same payment.
"""

import re
from collections.abc import Sequence

from surefoot.guardrails.outsiders import marked
from surefoot.guardrails.vault import Vault
from surefoot.journal import open_journal
from surefoot.journal.pending import PendingItem
from surefoot.journal.store import StoredRun
from surefoot.server.access import UNFINISHED, Access
from surefoot.server.conversations.reminders import Reminder, values_to_mask
from surefoot.server.problems import Refusal, refusal
from surefoot.server.protocols.brought_history import Recalled
from surefoot.types import Json, text_of

_OPENING = re.compile(r"This request is paused \(run ([0-9a-f]{32})\)\.")
_MOST_PAUSES = 10  # Only the latest are looked up.


def pause_opening(run_id: str) -> str:
    """How the answer to a paused request begins."""
    return f"This request is paused (run {run_id})."


async def with_what_followed(access: Access, recalled: Recalled) -> Recalled:
    """The history with a message after each pause, which lists the side effects that its run has had.

    Raises a 409 while one of those runs has a call in doubt.
    """
    journal = await open_journal()
    history = list(recalled.history)
    known_values = dict(recalled.known_values)
    for place, run_id in reversed(_pauses_in(history)[-_MOST_PAUSES:]):
        try:
            await access.run(run_id)
        except Refusal:  # It has been pruned, or is not this caller's to see.
            continue
        stored = await journal.load(run_id)
        for item in stored.all_items().values():
            if item.kind == "unknown_outcome" and _is_unsettled(stored, item):
                problem = f"It is not yet known whether {item.tool} took effect in run {run_id}. Ask again once it is."
                raise refusal(409, "busy", problem)
        reminder = Reminder.of_run(stored, readonly=())
        if reminder.calls:
            history.insert(place + 1, _message_for(reminder))
            known_values |= values_to_mask([reminder])
    return Recalled(history, known_values)


def _is_unsettled(stored: StoredRun, doubt: PendingItem) -> bool:
    """Whether nobody has decided on it, or the run has yet to act on the decision."""
    effect = stored.log.effects.get(doubt.address)
    return bool(effect and effect.was_cut_off) and (not doubt.decision or stored.row.status in UNFINISHED)


def _pauses_in(history: Sequence[Json]) -> list[tuple[int, str]]:
    """The place and the run's id of each answer that ended in a pause."""
    answers = ((place, text_of(message)) for place, message in enumerate(history) if message["role"] == "assistant")
    return [(place, found[-1]) for place, text in answers if (found := _OPENING.findall(text))]


def _message_for(reminder: Reminder) -> Json:
    text = "\n".join(["That request has made these calls, which have not been undone:", *reminder.calls])
    message: Json = {"role": "assistant", "content": Vault(b"", reminder.values).unmask(text)}
    return dict(marked(message, {"since": reminder.outsider})) if reminder.outsider else message
