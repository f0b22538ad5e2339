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


@dataclass(frozen=True, slots=True)
class NothingCame:
    text: str  # For the model.


async def begin(slot: Slot, wait: Wait) -> StoredWait:
    """Record that the function has finished, so that it is never entered again."""
    guards, vault = slot.scope.setup.guards, slot.run.vault
    texts = [text for text in (wait.prompt, wait.key) if text]
    try:
        await read_texts(guards, vault, texts)
    except BaseException:  # The run is being stopped, but the function has finished all the same.
        read_at_once(guards, vault, texts)
        raise
    finally:
        stored = _stored(slot, wait)
        slot.set_aside({"text": "", "failed": False, "wait": stored})
    return stored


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


async def value_of(slot: Slot, wait: StoredWait, arguments: Json) -> object:
    """The value that has come, or NothingCame. Until then this pauses the scope."""
    run, reason, slot.answers = slot.run, None, []
    for number in count():
        item = run.replay.items.get(_item_id(slot, number))
        slot.answers.append(_item_id(slot, number))
        if item and (_item_id(slot, number + 1) in run.replay.items or (item.void and not item.decision)):
            continue  # Its value did not fit, or a cancellation has voided it.
        if item is None and number and wait["until"] and wait["until"] <= time.time():
            break
        item = item or await _ask(slot, _new_item(slot, number, wait, arguments, reason))
        if slot.decision(item, arguments)["verdict"] == "expired":
            break
        try:
            return fitted(await _answer(slot, item), wait["type"], slot.scope.unmask(wait["schema"]))
        except Misfit as misfit:
            await read_error(slot.scope.setup.guards, run.vault, misfit)
            reason = slot.scope.scrub(f"The last value did not fit. {misfit}"[:2000])
    length = _in_words(wait["timeout"] or 0)
    if wait["prompt"] is None and wait["key"] is None:
        return NothingCame(f"The waiting time of {length} has passed.")
    return NothingCame(f"Nothing came within {length}, so the wait has timed out.")


def _item_id(slot: Slot, number: int) -> str:
    return pending.item_id(slot.address, "input", "", [slot.attempts, number])


def _new_item(slot: Slot, number: int, wait: StoredWait, arguments: Json, reason: str | None) -> PendingItem:
    key, masked = pending.call_key(slot.name, slot.head["request"]), slot.scope.scrub(arguments)
    item = PendingItem(_item_id(slot, number), "input", slot.name, masked, slot.address, key)
    item.prompt, item.wait_key, item.schema, item.signal = wait["prompt"], wait["key"], wait["schema"], wait["signal"]
    item.reason, item.expires_at, item.call_id = reason, wait["until"], slot.call_id
    return item


async def _ask(slot: Slot, item: PendingItem) -> PendingItem:
    """The item, which a signal that came early has already answered."""
    run = slot.run
    if not (item.signal and run.recorder.is_storing and run.extensions.executor.can_wait) or slot.address.in_hook:
        return item
    writer = run.recorder.writer
    run.recorder.also(lambda writer: writer.add_pending(item))
    writer.queue(partial(signals.deliver, writer.journal, item.signal))
    await writer.flush()
    return (await writer.journal.db.read(partial(pending.read_items, run_id=run.id))).get(item.id, item)


async def _answer(slot: Slot, item: PendingItem) -> object:
    journal, holder = slot.run.recorder.journal, of_answers(slot.run.id)
    return decode((await journal.db.read(lambda db: journal.values.read(db, "?", [holder])))[item.id])


def _in_words(seconds: float) -> str:
    for unit in ("days", "hours", "minutes"):
        if (amount := seconds / timedelta(**{unit: 1}).total_seconds()) >= 2:
            return f"{round(amount, 1):g} {unit}"
    return f"{seconds:g} second{'s' * (seconds != 1)}"
