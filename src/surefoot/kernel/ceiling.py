"""A ceiling that spending cannot pass: the worst case of a call is reserved first, and settled at what it came to.

All money here is in whole picodollars.
"""

import asyncio
import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

from surefoot.errors import BudgetExceededError
from surefoot.journal.codec import PICO
from surefoot.journal.log.folding import Spend
from surefoot.models import Quote
from surefoot.pool import wake

USEFUL_CAP = 1024  # A call waits for others to settle rather than start with fewer output tokens than this.
SMALL_CAP = 200  # Below this, a whole reply matters more than keeping room for a second attempt.
_NO_LIMIT = 1e15  # Dollars.

# Set in a handler of streamed text. It must not wait for room: the reply that holds the room is waiting for it.
mid_reply: ContextVar[bool] = ContextVar("surefoot_mid_reply", default=False)
# Makes the error for a spent budget, from the reason and the text of an answer that was cut short.
Exceeded = Callable[[str, str], BudgetExceededError]


def cap_within(quote: Quote, money: float) -> int:
    """The output cap to send if there is this much to spend. It mostly leaves room to repeat a lost attempt."""
    spare = money - quote.fixed
    if spare < 0:
        return 0
    if not quote.rate or money == math.inf:
        return quote.most
    cap = int(money // 2 - quote.fixed) // quote.rate
    small = max(SMALL_CAP, quote.least)
    if cap < small:
        affordable = int(spare) // quote.rate
        cap = max(affordable // 2, min(affordable, small))
    return min(quote.most, cap)


@dataclass(slots=True)
class Room:
    """What a ceiling or a shared Budget has for one more call. Both decide by these methods.

    Where they take `above`, that is the cap of a reply which was cut short, and which the next attempt has to exceed.
    """

    free: float  # What nobody has spent or reserved.
    left: float  # What nobody has spent. It counts on the calls under way giving their reservations back.

    def is_spent(self, quote: Quote, above: int) -> bool:
        """Whether the call would not fit even if it were the only one."""
        return cap_within(quote, self.left) < max(quote.least, above + 1)

    def shortfall(self, quote: Quote, above: int) -> str:
        """Why a call does not fit, for the error."""
        needed = quote.cost(max(quote.least, above + 1))
        return f"The next model call could cost ${needed / PICO:.6f}, with ${self.left / PICO:.6f} left"

    def cap(self, quote: Quote, enough: float) -> int | None:
        """The output cap to go ahead with, or None if the call should wait. A cap of `enough` is not worth a wait."""
        alone = cap_within(quote, self.left)
        now = alone if self.free == self.left else min(alone, cap_within(quote, self.free))
        return now if now >= min(alone, max(enough, USEFUL_CAP, quote.least)) else None


@dataclass(slots=True)
class Grant:
    """Permission for one attempt to go ahead, with the money that is reserved for it."""

    cap: int  # Output tokens.
    amount: int
    shared: bool  # The cap is lower only because other calls were under way.
    exceeded: Exceeded  # For a reply that the cap cuts short.


class Ceiling:
    """The `cost_budget` of one run, sub-agent or skill. Whatever it spends, all the ceilings around it spend too."""

    __slots__ = ("_around", "_extra", "_held", "_is_chosen", "_waiters", "advice", "dollars", "limit", "spend")

    def __init__(self, dollars: float, chosen: bool, spend: Spend, parent: "Ceiling | None" = None) -> None:
        """`chosen` says that the user set the ceiling. `spend` is what earlier passes over the run have spent here."""
        self.dollars = dollars
        self.limit: float = round(dollars * PICO) if dollars < _NO_LIMIT else math.inf
        self.spend = spend
        self.advice: str | None = None  # What to do once it is spent, if the usual advice does not fit.
        self._is_chosen = chosen and self.limit < math.inf
        self._held = 0  # By the attempts that are under way.
        self._around: tuple[Ceiling, ...] = (parent, *parent._around) if parent else ()
        self._extra: Ceiling | None = None  # The one in `_around` that `also_spend_from` put there.
        self._waiters: list[asyncio.Future[None]] = parent._waiters if parent else []

    @property
    def is_chosen(self) -> bool:
        """Whether the user set this ceiling, or one that it spends from."""
        if self._is_chosen or not self._around:
            return self._is_chosen
        return any(ceiling._is_chosen for ceiling in self._around)

    def also_spend_from(self, extra: "Ceiling | None") -> None:
        """From now on spend from this ceiling too, in place of any that was given here before."""
        self._around = tuple(ceiling for ceiling in self._around if ceiling is not self._extra)
        if extra:
            self._around += (extra,)
        self._extra = extra

    async def reserve(self, quote: Quote, *, above: int = 0) -> Grant:
        """Hold the worst case of one attempt, after waiting for other calls to settle if need be.

        With `above`, it waits for the largest cap, which has to exceed that. Raises BudgetExceededError.
        """
        cap = quote.most
        amount = quote.cost(cap)
        is_shared = False
        if above or self._free() < 2 * amount:  # With room for two at the largest cap, there is nothing to weigh.
            cap, room = await self._wait_for_cap(quote, above)
            amount = quote.cost(cap)
            is_shared = room.free < room.left and cap < cap_within(quote, room.left)
        for ceiling in (self, *self._around):
            ceiling._held += amount
        return Grant(cap, amount, is_shared, self.exceeded)

    async def _wait_for_cap(self, quote: Quote, above: int) -> tuple[int, Room]:
        """The output cap to go ahead with, and the room that there is by then."""
        while True:
            room = self._room()
            if room.is_spent(quote, above):
                raise self.exceeded(room.shortfall(quote, above))
            cap = room.cap(quote, math.inf if above else 0)
            if cap is None and mid_reply.get():
                if Room(room.free, room.free).is_spent(quote, above):
                    raise self.exceeded("A text handler asked a model, but the reply under way holds the rest")
                cap = min(cap_within(quote, room.left), cap_within(quote, room.free))
            if cap is not None:
                return cap, room
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.append(waiter)
            await waiter

    def settle(self, grant: Grant, spend: Spend) -> None:
        """Replace a reservation with what its attempt came to."""
        for ceiling in (self, *self._around):
            ceiling._held -= grant.amount
            ceiling.spend.add(spend)
        if self._waiters:
            wake(self._waiters)

    def exceeded(self, reason: str, partial: str = "") -> BudgetExceededError:
        """The error, which names the ceiling that has least left. `partial` is the text of an answer that was cut."""
        tightest = min((self, *self._around), key=lambda ceiling: ceiling.limit - ceiling.spend.charged)
        advice = "Raise cost_budget; resume(run_id, cost_budget=...) goes on from here."
        if tightest.advice:
            advice = tightest.advice
        elif tightest._around:
            advice = "Raise the cost_budget of that sub-agent or skill, then resume."
        message = f"{reason} of a ${tightest.dollars:g} budget. {advice}"
        return BudgetExceededError(message, tightest.spend.dollars, tightest.dollars, partial)

    def _room(self) -> Room:
        left = min(ceiling.limit - ceiling.spend.charged for ceiling in (self, *self._around))
        return Room(self._free(), max(0, left))

    def _free(self) -> float:
        """What nobody has spent or reserved, here or in the tightest ceiling around."""
        free = self.limit - self.spend.charged - self._held
        for ceiling in self._around:
            free = min(free, ceiling.limit - ceiling.spend.charged - ceiling._held)
        return free if free > 0 else 0
