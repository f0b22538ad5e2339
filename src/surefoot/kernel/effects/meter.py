"""Keeping one attempt at a model call within the run's ceilings, and within the Budgets that it shares with others."""

from collections.abc import Awaitable, Sequence
from dataclasses import replace
from functools import partial

from surefoot.journal.log.folding import Spend
from surefoot.journal.money.counters import EXACT, ZERO, Claim, Level
from surefoot.kernel.ceiling import Exceeded, Grant, Room, cap_within, mid_reply
from surefoot.kernel.effects import unseen
from surefoot.kernel.effects.streaming import Relay
from surefoot.kernel.reservations import Reservation
from surefoot.kernel.room import wait_for_room
from surefoot.kernel.slot import Slot
from surefoot.limits import waiting
from surefoot.limits.budget import Allowance, allowances
from surefoot.limits.values import to_dollars, to_picodollars
from surefoot.models import Client, Quote
from surefoot.types import Reply

# A reply that was cut by its share is asked for again with at least this many times the cap. Waiting for the largest
# cap, as within one run, could last for as long as other runs keep coming.
GROWTH = 4
_UNUSED = Level(ZERO, ZERO)


class Meter:
    """Holds one attempt to the run's own ceilings, which are in memory: `start` it, `send` it, and `settle` it."""

    __slots__ = ("above", "quote", "slot")

    def __init__(self, slot: Slot, quote: Quote, above: int) -> None:
        """`above` is the cap of a reply that was cut short, which this attempt's has to exceed. Otherwise it is 0."""
        self.slot = slot
        self.quote = quote
        self.above = above

    async def start(self) -> Grant:
        """Reserve the worst case, and write the attempt ahead. Raises BudgetExceededError if there is no room."""
        grant = await self.slot.scope.ceiling.reserve(self.quote, above=self.above)
        await self._write_ahead(grant, None)
        return grant

    def send(self, client: Client, grant: Grant, relay: Relay | None) -> Awaitable[Reply]:
        """Send the request, with the cap that was granted."""
        return client.send(self.quote.request, grant.cap, relay)

    def settle(self, grant: Grant, spend: Spend) -> None:
        """Replace the grant with what the attempt came to."""
        self.slot.scope.ceiling.settle(grant, spend)
        self.slot.run.recorder.add_cost(spend)

    async def _write_ahead(self, grant: Grant, reservation: Reservation | None) -> bool:
        """False if `reservation` turns out to have no room. The grant is given back unless this gives True."""
        has_started = False
        try:
            has_started = await self.slot.start(spend=self.quote.without_bill(grant.amount), reservation=reservation)
        finally:
            if not has_started:
                self.slot.scope.ceiling.settle(grant, Spend())
        return has_started


class BudgetMeter(Meter):
    """Holds one attempt to shared Budgets as well. It reserves from them in the commit that writes the attempt ahead.

    They are counters in the journal, which other processes change too. So a reservation can fail, and is then tried
    again with the counters as they stand.
    """

    __slots__ = ()

    async def start(self) -> Grant:
        scope = self.slot.scope
        is_counted = scope.run.is_real and (self.quote.fixed or self.quote.rate)
        is_first_try = True
        while is_counted and (allowed := await allowances(scope.budgets, scope.run.vault.key, scope.shared.labels)):
            # The first try assumes that nothing is used, since reading the counters would add a transaction.
            room, exceeded = _room_of(allowed, [_UNUSED] * len(allowed))
            if not is_first_try or room.is_spent(self.quote, self.above):
                levels = await self._settled_levels(allowed)
                if waiting.has_ended([each.counter for each in allowed]):  # A new period has other counters.
                    continue
                room, exceeded = _room_of(allowed, levels)
            is_first_try = False
            grant = await self._grant_within(room, exceeded)
            claims = [Claim(each.counter, to_dollars(grant.amount), each.most) for each in allowed]
            # An owner that has been replaced may still be waiting for its own attempt at this address.
            name = f"{self.slot.address} {self.slot.attempts}"
            if await self._write_ahead(grant, Reservation(scope.run, name, claims)):
                return grant
        return await super().start()

    def send(self, client: Client, grant: Grant, relay: Relay | None) -> Awaitable[Reply]:
        """Send the request. If the run is cancelled it goes on, so that the Budgets are charged only its true cost."""
        if self.slot.reservation is None:
            return super().send(client, grant, relay)

        def bill(reply: Reply | None) -> Spend:
            if reply:
                return self.quote.bill(reply.usage, grant.amount)
            return self.quote.without_bill(grant.amount, relay.characters if relay else 0)

        return unseen.send_to_the_end(self.slot, partial(client.send, self.quote.request, grant.cap), relay, bill)

    async def _settled_levels(self, allowed: Sequence[Allowance]) -> list[Level]:
        """The Budgets' counters, once they either have room for the call, or never will."""
        wanted = [each.counter for each in allowed]

        def is_decided(levels: list[Level]) -> bool:
            room, _ = _room_of(allowed, levels)
            return room.is_spent(self.quote, self.above) or room.cap(self.quote, GROWTH * self.above) is not None

        if mid_reply.get():
            return await waiting.read_levels(self.slot.run.recorder.journal, wanted)
        # With `above`, a reply has been paid for already, and would be lost if the run stepped aside.
        return await wait_for_room(self.slot, wanted, is_decided, may_step_aside=not self.above)

    async def _grant_within(self, room: Room, exceeded: Exceeded) -> Grant:
        quote = self.quote
        if mid_reply.get():  # The reply that holds the rest is waiting for this handler, so none of it comes back.
            room.left = room.free
        if room.is_spent(quote, self.above):
            raise exceeded(room.shortfall(quote, self.above), "")
        cap = room.cap(quote, GROWTH * self.above)
        assert cap is not None, "The wait ends only once there is room."
        grant = await self.slot.scope.ceiling.reserve(replace(quote, most=cap), above=self.above)
        if grant.cap == cap < quote.most:  # It is a Budget that has lowered the cap, and not one of the run's ceilings.
            grant.shared = cap < cap_within(quote, room.left)
            grant.exceeded = exceeded
        return grant


def _room_of(allowed: Sequence[Allowance], levels: Sequence[Level]) -> tuple[Room, Exceeded]:
    """What the Budgets have between them at these levels, and how to raise the error of the one that has least."""
    pairs = list(zip(allowed, levels, strict=True))
    free = min(EXACT.subtract(each.most, level.used) for each, level in pairs)
    tightest, level = min(pairs, key=lambda pair: EXACT.subtract(pair[0].most, pair[1].settled))
    left = EXACT.subtract(tightest.most, level.settled)
    return Room(max(0, to_picodollars(free)), max(0, to_picodollars(left))), partial(tightest.exceeded, level.settled)
