"""Starting one attempt at a model call within the run's ceilings and the Budgets that it shares with other runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from surefoot.journal.codec import PICO
from surefoot.journal.log.folding import Spend
from surefoot.journal.money.counters import EXACT, ZERO, Claim, Level
from surefoot.kernel.ceiling import USEFUL_CAP, Grant, Quote, mid_reply
from surefoot.kernel.reservations import Reservation
from surefoot.kernel.room import wait_for_room
from surefoot.kernel.slot import Slot
from surefoot.limits import waiting
from surefoot.limits.budget import Allowance, allowances
from surefoot.limits.values import to_dollars, to_picodollars

# A reply that was cut by its share is asked for again with at least this many times the cap. Waiting for the largest
# cap, as within one run, could last for as long as other runs keep coming.
GROWTH = 4
_EMPTY = Level(ZERO, ZERO)


@dataclass(slots=True)
class _Room:
    """What the shared Budgets have for one call, in picodollars. `left` counts on others' reservations coming back."""

    free: float
    left: float
    tightest: Allowance
    level: Level

    @classmethod
    def of(cls, allowed: Sequence[Allowance], levels: Sequence[Level]) -> "_Room":
        pairs = list(zip(allowed, levels, strict=True))
        free = min(EXACT.subtract(each.most, level.used) for each, level in pairs)
        tightest, level = min(pairs, key=lambda pair: EXACT.subtract(pair[0].most, pair[1].settled))
        left = EXACT.subtract(tightest.most, level.settled)
        return cls(max(0, to_picodollars(free)), max(0, to_picodollars(left)), tightest, level)

    def is_spent(self, quote: Quote, above: int) -> bool:
        return quote.cap(self.left) < max(quote.least, above + 1)

    def cap(self, quote: Quote, above: int) -> int | None:
        """The output cap to go ahead with, or None if the call should wait."""
        alone = quote.cap(self.left)
        cap = min(alone, quote.cap(self.free))
        return cap if cap >= min(alone, max(USEFUL_CAP, quote.least, GROWTH * above)) else None


async def start_attempt(slot: Slot, quote: Quote, above: int, worst_case: Callable[[Grant], Spend]) -> Grant:
    """Reserve, and write `started`. The caller settles the grant. With `above`, the cap must exceed that."""
    scope = slot.scope
    budgets = scope.budgets if slot.run.is_real and (quote.fixed or quote.rate) else ()
    if not budgets:
        grant = await scope.budget.reserve(quote, above=above)
        await _start(slot, grant, worst_case, None)
        return grant
    is_first_try = True
    while True:
        allowed = await allowances(budgets, slot.run.vault.key, scope.shared.labels)
        # The first try assumes that nothing is used, since reading the counters would add a transaction.
        if is_first_try and _is_roomy(allowed, quote):
            grant = await scope.budget.reserve(quote, above=above)
        elif is_first_try and not (empty := _Room.of(allowed, [_EMPTY] * len(allowed))).is_spent(quote, above):
            grant = await _grant_within(slot, empty, quote, above)
        elif room := await _wait_for_room(slot, allowed, quote, above):
            grant = await _grant_within(slot, room, quote, above)
        else:
            continue
        claims = [Claim(each.counter, to_dollars(grant.amount), each.most) for each in allowed]
        # An owner that has been replaced may still be waiting for its own attempt at this address.
        reservation = Reservation(slot.run, f"{slot.address} {slot.attempts}", claims) if claims else None
        is_first_try = False
        if await _start(slot, grant, worst_case, reservation):
            return grant


async def _start(
    slot: Slot, grant: Grant, worst_case: Callable[[Grant], Spend], reservation: Reservation | None
) -> bool:
    has_started = False
    try:
        has_started = await slot.start(spend=worst_case(grant), reservation=reservation)
    finally:
        if not has_started:
            slot.scope.budget.settle(grant, Spend())
    return has_started


def _is_roomy(allowed: list[Allowance], quote: Quote) -> bool:
    """Whether none of them is so small that it would lower the cap."""
    return all(to_dollars(2 * (quote.fixed + quote.rate * quote.most)) <= each.most for each in allowed)


async def _wait_for_room(slot: Slot, allowed: list[Allowance], quote: Quote, above: int) -> _Room | None:
    """Raises once settled spending leaves no room. None if a period has ended meanwhile."""
    journal, wanted = slot.run.recorder.journal, [each.counter for each in allowed]

    def is_decided(levels: list[Level]) -> bool:
        room = _Room.of(allowed, levels)
        return room.is_spent(quote, above) or room.cap(quote, above) is not None

    if mid_reply.get():
        levels = await waiting.read_levels(journal, wanted)
    else:  # With `above`, a reply that was cut short has been paid for, and would be lost.
        levels = await wait_for_room(slot, wanted, is_decided, may_step_aside=not above)
    if waiting.has_ended(wanted):
        return None
    room = _Room.of(allowed, levels)
    if mid_reply.get():
        room.left = room.free  # The reply that holds the rest is waiting for this handler.
    if room.is_spent(quote, above):
        needed = (quote.fixed + quote.rate * max(quote.least, above + 1)) / PICO
        reason = f"The next model call could cost ${needed:.6f}, with ${room.left / PICO:.6f} left"
        raise room.tightest.exceeded(room.level.settled, reason)
    return room


async def _grant_within(slot: Slot, room: _Room, quote: Quote, above: int) -> Grant:
    cap = room.cap(quote, above)
    assert cap is not None
    grant = await slot.scope.budget.reserve(replace(quote, most=cap), above=above)
    if grant.cap == cap < quote.most:
        grant.shared = cap < quote.cap(room.left)
        grant.exceeded = partial(room.tightest.exceeded, room.level.settled)
    return grant
