"""A sync function cannot be stopped, so a cancellation must not throw away what it goes on to return."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from surefoot.bridge.threads import ThreadCall, block_on
from surefoot.errors import JournalError
from surefoot.guardrails.scrubbing import read_at_once
from surefoot.journal.log.entries import EffectEntry, Returned
from surefoot.kernel import failures
from surefoot.kernel.slot import Slot


async def run_side_effect_in_thread(slot: Slot, keep: Callable[[Any], None], fn: Callable[[], Any]) -> Any:
    """If this is cancelled and `fn` then returns, `keep` gets the value, in a thread. A gentle cancellation waits."""
    thread = ThreadCall(fn)
    try:
        return await thread.result()
    except asyncio.CancelledError as cancellation:
        if cancellation.args != (failures.GENTLY,):
            thread.pass_value_to(keep)
            raise
    slot.run.stopped_by = slot.run.stopped_by or asyncio.CancelledError()
    if task := asyncio.current_task():
        task.uncancel()
    return await thread.result()


def record_late(slot: Slot, returned: Returned) -> None:
    """Call it in a thread with no event loop, since the run and its loop may be gone. `returned` has real values."""
    run = slot.run
    if run.recorder.is_storing:
        known = set(run.vault.values)
        read_at_once(slot.scope.setup.guards, run.vault, returned["text"])
        entry: EffectEntry = {"type": "returned", "address": slot.address, "at": time.time()}
        entry["returned"] = {**returned, "text": slot.scope.scrub(returned["text"])}
        if "value" in returned:
            entry["returned"]["value"] = slot.scope.scrub(returned["value"])
        values = [pair for pair in list(run.vault.values.items()) if pair[0] not in known]
        with suppress(JournalError):  # Then its outcome stays unknown, which is safe.
            block_on(run.recorder.journal.add_late_entry(run.recorder.writer.row, entry, values))
