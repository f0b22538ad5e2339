"""A call whose function has returned a Wait: asking for its value, and judging what comes."""

import time
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import count

from surefoot.guardrails.scrubbing import read_at_once, read_error, read_texts
from surefoot.journal import pending, signals
from surefoot.journal.codec import decode
from surefoot.journal.log.entries import StoredWait
from surefoot.journal.pending import PendingItem
from surefoot.journal.privacy.values import of_answers
from surefoot.kernel.slot import Slot
from surefoot.tools.waits import Misfit, Wait, fitted
from surefoot.types import Json

_LONGEST_REASON = 2000


@dataclass(frozen=True, slots=True)
class NothingCame:
    """The value of a wait that has timed out."""

    text: str  # What the model is told.


async def begin(slot: Slot, wait: Wait) -> StoredWait:
    """Record that the function has finished, so that it is never entered again. Gives the wait as it is stored."""
    guards = slot.scope.setup.guards
    texts = [text for text in (wait.prompt, wait.key) if text]
    try:
        await read_texts(guards, slot.run.vault, texts)
    except BaseException:  # The run is being stopped, but the function has finished all the same.
        read_at_once(guards, slot.run.vault, texts)
        raise
    finally:
        stored = _stored(slot, wait)
        slot.set_aside({"text": "", "failed": False, "wait": stored})
    return stored


async def value_of(slot: Slot, wait: StoredWait, arguments: Json) -> object:
    """The value that has come for a wait, or NothingCame. Until there is one, this pauses.

    A value that does not fit the wait's type is asked for again, so one wait may have several numbered items.
    """
    items = slot.run.replay.items
    reason = None
    slot.answers = []
    for number in count():
        item_id = _item_id(slot, number)
        slot.answers.append(item_id)
        item = items.get(item_id)
        if item and (_item_id(slot, number + 1) in items or (item.void and not item.decision)):
            continue  # Its value did not fit, or a cancellation has voided it.
        is_too_late = wait["until"] is not None and wait["until"] <= time.time()
        if item is None and number and is_too_late:
            break
        item = item or await _with_early_signal(slot, _new_item(slot, item_id, wait, arguments, reason))
        if slot.decision(item, arguments)["verdict"] == "expired":
            break
        try:
            return fitted(await _answer(slot, item), wait["type"], slot.scope.unmask(wait["schema"]))
        except Misfit as misfit:
            await read_error(slot.scope.setup.guards, slot.run.vault, misfit)
            reason = slot.scope.scrub(f"The last value did not fit. {misfit}"[:_LONGEST_REASON])

    length = _in_words(wait["timeout"] or 0)
    if wait["prompt"] is None and wait["key"] is None:  # It was only a timer.
        return NothingCame(f"The waiting time of {length} has passed.")
    return NothingCame(f"Nothing came within {length}, so the wait has timed out.")


def _stored(slot: Slot, wait: Wait) -> StoredWait:
    recorder = slot.run.recorder
    scrub = slot.scope.scrub
    return {
        "prompt": scrub(wait.prompt),
        "key": scrub(wait.key),
        "signal": signals.key_of(recorder.journal, wait.key) if recorder.is_storing and wait.key else None,
        "schema": scrub(wait.schema),
        "type": wait.type_name,
        "timeout": wait.timeout,
        "until": wait.timeout and time.time() + wait.timeout,
    }


def _item_id(slot: Slot, number: int) -> str:
    return pending.item_id(slot.address, "input", "", [slot.attempts, number])


def _new_item(slot: Slot, item_id: str, wait: StoredWait, arguments: Json, reason: str | None) -> PendingItem:
    return PendingItem(
        id=item_id,
        kind="input",
        tool=slot.name,
        arguments=slot.scope.scrub(arguments),
        address=slot.address,
        key=pending.call_key(slot.name, slot.head["request"]),
        reason=reason,
        call_id=slot.call_id,
        prompt=wait["prompt"],
        wait_key=wait["key"],
        schema=wait["schema"],
        signal=wait["signal"],
        expires_at=wait["until"],
    )


async def _with_early_signal(slot: Slot, item: PendingItem) -> PendingItem:
    """The item, already answered if its signal was sent before the wait began."""
    run = slot.run
    if not (item.signal and run.recorder.is_storing and run.extensions.executor.can_wait) or slot.address.in_hook:
        return item
    writer = run.recorder.writer
    run.recorder.save_values()
    writer.add_pending(item)
    writer.queue(partial(signals.deliver, writer.journal, item.signal))
    await writer.flush()
    items = await writer.journal.db.read(partial(pending.read_items, run_id=run.id))
    return items.get(item.id, item)


async def _answer(slot: Slot, item: PendingItem) -> object:
    """The value that was given for an item. It is kept with the real values, since no guard has read it yet."""
    journal = slot.run.recorder.journal
    answers = await journal.db.read(lambda db: journal.values.read(db, "?", [of_answers(slot.run.id)]))
    return decode(answers[item.id])


def _in_words(seconds: float) -> str:
    for unit in ("days", "hours", "minutes"):
        amount = seconds / timedelta(**{unit: 1}).total_seconds()
        if amount >= 2:
            return f"{round(amount, 1):g} {unit}"
    return "1 second" if seconds == 1 else f"{seconds:g} seconds"
