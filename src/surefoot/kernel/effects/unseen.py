"""Letting a reply that nobody waits for any more finish unseen, so that a shared Budget is charged what it cost.

A request that is dropped has no bill, and counts at its worst case. Each press of Stop in a chat would then take a
tenant's Budget a hundred times what the provider does.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any

from surefoot.errors import SurefootError
from surefoot.journal import late_bills
from surefoot.journal.log.entries import EffectEntry
from surefoot.journal.log.folding import Spend
from surefoot.kernel.extensions import Observer
from surefoot.kernel.slot import Slot
from surefoot.limits.values import to_dollars
from surefoot.models import OnText
from surefoot.types import Reply

_finishing: set[asyncio.Task[None]] = set()  # An event loop keeps only weak references to its tasks.


async def send_to_the_end(
    slot: Slot,
    send: Callable[[OnText | None], Coroutine[Any, Any, Reply]],
    on_text: OnText | None,
    bill: Callable[[Reply | None], Spend],
) -> Reply:
    """Await `send`. If that wait is cancelled, the request goes on, and its true cost is recorded when it has ended.

    `bill` gives what a reply costs, or for None what the attempt counts at without one.
    """
    reservation = slot.reservation
    assert reservation, "Without a Budget, dropping the request is cheaper."
    is_heard = True

    def pass_on(text: str) -> Any:
        return on_text(text) if on_text and is_heard else None

    sending = asyncio.create_task(send(pass_on if on_text else None))
    try:
        return await asyncio.shield(sending)
    except asyncio.CancelledError:
        is_heard = False
        counted = bill(None)
        closed = _Closed()
        slot.run.observers.append(closed)

        async def settle() -> None:
            with suppress(SurefootError):  # It then stays counted at its worst case.
                true_cost = bill(await sending)
                difference = replace(true_cost)
                difference.add(counted, -1)
                await closed.event.wait()  # From then on, the journal alone knows what the run has spent.
                entry: EffectEntry = {"type": "billed", "address": slot.address, "at": time.time()}
                entry["spend"] = difference.row()
                recorder = slot.run.recorder
                dollars = to_dollars(true_cost.charged)
                await late_bills.add(
                    recorder.journal, recorder.writer.row, entry, reservation.holder, reservation.claims, dollars
                )

        task = asyncio.create_task(settle())
        _finishing.add(task)
        task.add_done_callback(_finishing.discard)
        raise


class _Closed(Observer):
    """Tells when the run has been closed."""

    def __init__(self) -> None:
        self.event = asyncio.Event()

    def on_close(self) -> None:
        self.event.set()
