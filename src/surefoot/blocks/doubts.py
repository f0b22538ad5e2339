"""While a call in a block is in doubt, no new side effect starts there.

An agent's loop cannot get past such a call. A loop that resumes in the middle can, and could then pay again under
another key.
"""

import asyncio
import weakref

from surefoot.errors import Pause
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import EffectEntry
from surefoot.journal.pending import PendingItem, cut_off_items
from surefoot.kernel import CheckedCall, Observer, Run, Scope
from surefoot.tools import has_side_effect

_POLL = 0.02  # Seconds between two looks at a doubt that parallel work is trying to settle.


class DoubtWatch(Observer):
    """Follows which calls of a run are in doubt, and holds new side effects back until none is."""

    def __init__(self, run: Run) -> None:
        # The run holds its watch. A cycle would keep all that a finished run has stored until a full collection.
        self._run: Run = weakref.proxy(run)
        self._from_before: dict[Address, PendingItem] = {}  # The doubts that earlier passes have left.
        for derived in cut_off_items(run.log) if run.mode.resumes else ():
            item = run.replay.items.get(derived.id, derived)
            if not item.decision:
                self._from_before[item.address] = item
        self._in_doubt = set(self._from_before)
        self._side_effects = set(self._from_before)  # The calls that have begun, and so are not new.

    @classmethod
    def attached_to(cls, scope: Scope) -> "DoubtWatch":
        """The run's watch, whose check from now on applies in this scope and in all that joins it."""
        watch = next((observer for observer in scope.run.observers if isinstance(observer, cls)), None)
        if watch is None:
            watch = cls(scope.run)
            scope.run.observers.append(watch)
        if watch.check not in scope.shared.checks:
            scope.shared.checks += (watch.check,)
        return watch

    def on_entry(self, entry: EffectEntry) -> None:
        address = Address(entry["address"])
        if entry["type"] == "started":
            if entry.get("side_effect"):
                self._side_effects.add(address)
            if not entry.get("is_repeat"):
                self._in_doubt.discard(address)
        elif entry["type"] == "lost" and address in self._side_effects:
            self._in_doubt.add(address)
        elif entry["type"] in ("returned", "finished"):
            self._in_doubt.discard(address)

    def on_call_left(self, address: Address) -> None:
        """An error or a cancellation may have come between a doubt and its question. The run waits for it anyway."""
        run = self._run
        if address not in self._in_doubt or address in run.waiting or run.replay.outstanding.turned_back:
            return
        if under_way := run.side_effects.under_way.get(address):
            run.wait_for(under_way.question())
        elif address in self._from_before:
            run.wait_for(self._from_before[address])

    async def check(self, call: CheckedCall) -> None:
        """Return once no other call is in doubt. Pause if one stays so."""
        if not self._in_doubt or call.address in self._side_effects or not has_side_effect(call.tool):
            return
        if any(address.is_beneath(call.address) for address in self._in_doubt):
            return  # Only by entering this call again does the run come to that doubt.
        while others := [address for address in self._in_doubt if not call.address.is_beneath(address)]:
            await asyncio.sleep(_POLL)  # Parallel work may be about to come to one, or be looking it up.
            if self._run.replay.outstanding.turned_back:
                raise self._run.replay.outstanding.turn_back(call.address, "side effect")
            self.wait_for_those_left_out()
            if any(address in self._run.waiting for address in others):
                raise Pause

    def wait_for_those_left_out(self) -> None:
        """Have the run wait for each doubt whose key the code has not come to. It must not end as done."""
        for address, item in self._from_before.items():
            if self._run.replay.was_left_out(address) and address not in self._run.waiting:
                item.next_try_at = None  # Only the call itself can bring its tool's `reconcile`.
                self._run.wait_for(item)
