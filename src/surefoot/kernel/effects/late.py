"""A sync function cannot be stopped. So when its call is cancelled or times out, how it ends is recorded later."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from surefoot.bridge.threads import ThreadCall, block_on
from surefoot.errors import JournalError
from surefoot.guardrails.scrubbing import read_at_once
from surefoot.journal import doubts
from surefoot.journal import owner as owners
from surefoot.journal.log.entries import EffectEntry, Returned
from surefoot.kernel import failures
from surefoot.kernel.slot import Slot
from surefoot.tools.results import ToolResult

ToReturned = Callable[[object], Returned | None]  # Gives a function's value as an entry holds it, if it can be stored.


def as_returned(value: object) -> Returned | None:
    """A tool's result as a `returned` entry holds it, or None if the value is not one."""
    if not isinstance(value, ToolResult):
        return None
    returned: Returned = {"text": value.content, "failed": value.failed}
    if (data := value.data()) != value.content:
        returned["value"] = data
    return returned


async def run_side_effect_in_thread(slot: Slot, to_returned: ToReturned, fn: Callable[[], Any]) -> Any:
    """Call `fn` in a thread. If this is cancelled, `fn` goes on, and its end is recorded when it comes.

    A gentle cancellation waits for it instead, and stops the run afterwards.
    """
    thread = ThreadCall(fn)
    try:
        return await thread.result()
    except asyncio.CancelledError as cancellation:
        if cancellation.args != (failures.GENTLY,):
            # For as long as this name is alive, no look-up in any process is believed that the call did not happen.
            slot.thread = owners.new_owner()
            owners.active.add(slot.thread)
            thread.pass_outcome_to(partial(_record_end, slot, slot.thread, to_returned))
            raise
    slot.run.stopped_by = slot.run.stopped_by or asyncio.CancelledError()
    if task := asyncio.current_task():
        task.uncancel()
    return await thread.result()


def record_late(slot: Slot, returned: Returned | None) -> None:
    """Store what a function returned, with real values. Call it in a thread with no loop: the run's may be gone."""
    if returned is None:
        return
    vault = slot.run.vault
    known = set(vault.values)
    read_at_once(slot.scope.setup.guards, vault, returned["text"])
    entry: EffectEntry = {"type": "returned", "returned": slot.scope.scrub(returned)}
    _add(slot, entry, [pair for pair in list(vault.values.items()) if pair[0] not in known])


def _record_end(slot: Slot, thread: str, to_returned: ToReturned, value: object, error: BaseException | None) -> None:
    try:
        if error is None and (returned := to_returned(value)):
            record_late(slot, returned)
        else:
            _add(slot, {"type": "stopped", "thread": thread}, [])
    finally:
        owners.active.discard(thread)


def _add(slot: Slot, entry: EffectEntry, values: list[tuple[str, str]]) -> None:
    recorder = slot.run.recorder
    if not recorder.is_storing:
        return
    entry["address"] = slot.address
    entry["at"] = time.time()

    records = slot.oversight.records_for(entry) if slot.oversight else []

    async def add() -> None:
        await recorder.journal.add_late_entry(recorder.writer.row, entry, values, records)
        await doubts.flag_contradictions(recorder.journal, slot.run.id)

    with suppress(JournalError):  # The call then stays in doubt, which is safe.
        block_on(add())
