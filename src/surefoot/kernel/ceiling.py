"""A ceiling that spending cannot pass: reserve the worst case first, settle at what it came to."""

import asyncio
import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

from surefoot.errors import BudgetExceededError
from surefoot.journal.codec import PICO
from surefoot.journal.log.folding import Spend

USEFUL_CAP = 1024  # A call waits for its siblings rather than start with fewer output tokens than this.
SMALL_CAP = 200  # Below this, a whole reply matters more than keeping room for a second attempt.

# Set in a handler of streamed text. It must not wait for room: the reply that holds the room is waiting for it.
mid_reply: ContextVar[bool] = ContextVar("surefoot_mid_reply", default=False)

Exceeded = Callable[[str, str], BudgetExceededError]  # From the reason, and the text of an answer that was cut short.


@dataclass(slots=True)
class Quote:
    """What one attempt can cost: `fixed` picodollars, and `rate` for each output token."""

    fixed: int
    rate: int
    least: int  # The output caps that make sense.
    most: int

    def cap(self, room: float) -> int:
        """The output cap to send if there is `room` to spend."""
        spare = room - self.fixed
        if spare < 0:
            return 0
        if not self.rate or room == math.inf:
            return self.most
        half = int(room // 2 - self.fixed) // self.rate  # If this attempt is lost, another like it still fits.
        if half < max(SMALL_CAP, self.least):
            whole = int(spare) // self.rate
            half = max(whole // 2, min(whole, max(SMALL_CAP, self.least)))
        return min(self.most, half)


@dataclass(slots=True)
class Grant:
    cap: int
    amount: int
    shared: bool  # The cap is lower only because other calls were under way.
    exceeded: Exceeded  # Makes the error for a reply that the cap cuts short.


class Ceiling:
    """One agent's or skill's ceiling. Whatever it spends, every ancestor spends too."""

    __slots__ = ("_chain", "_held", "_is_chosen", "_specialists", "_waiters", "dollars", "limit", "specialist", "spend")

    def __init__(self, dollars: float, chosen: bool, spend: Spend, parent: "Ceiling | None" = None) -> None:
        """`chosen` says that the user set the ceiling. `spend` is what earlier executions of the run spent here."""
        self.dollars = dollars
        self.limit: float = round(dollars * PICO) if dollars < 1e15 else math.inf
        self._is_chosen = chosen and self.limit < math.inf
        self.spend = spend
        self.specialist: str | None = None  # The agent whose own ceiling this is, after a handoff.
        self._specialists: Ceiling | None = None  # The one in `_chain` that `hand_over` put there.
        self._held = 0
        self._chain: tuple[Ceiling, ...] = (parent, *parent._chain) if parent else ()
        self._waiters: list[asyncio.Future[None]] = parent._waiters if parent else []

    def hand_over(self, own: "Ceiling | None") -> None:
        """From now on spend from the `own` ceiling of the agent that takes over too, and no longer from the last's."""
        self._chain = tuple(ceiling for ceiling in self._chain if ceiling is not self._specialists)
        self._chain, self._specialists = (*self._chain, own) if own else self._chain, own

    @property
    def is_chosen(self) -> bool:
        """Whether the user set this ceiling, or one that it spends from."""
        return any(ceiling._is_chosen for ceiling in (self, *self._chain))

    async def reserve(self, quote: Quote, *, above: int = 0) -> Grant:
        """Hold the worst case of one attempt. With `above`, wait for the largest cap, which must exceed it."""
        budgets = (self, *self._chain)
        while True:
            left = free = math.inf
            for budget in budgets:
                room = max(0, budget.limit - budget.spend.charged)
                left, free = min(left, room), min(free, max(0, room - budget._held))
            alone = quote.cap(left)
            if alone < quote.least or alone <= above:
                needed = (quote.fixed + quote.rate * max(quote.least, above + 1)) / PICO
                raise self.exceeded(f"The next model call could cost ${needed:.6f}, with ${left / PICO:.6f} left")
            cap = alone if free == left else min(alone, quote.cap(free))
            if cap >= (alone if above else min(alone, max(USEFUL_CAP, quote.least))):
                break
            if mid_reply.get():
                if cap < max(quote.least, above + 1):
                    raise self.exceeded("A text handler asked a model, but the reply under way holds the rest")
                break
            self._waiters.append(waiter := asyncio.get_running_loop().create_future())
            await waiter
        amount = quote.fixed + quote.rate * cap
        for budget in budgets:
            budget._held += amount
        return Grant(cap, amount, cap < alone, self.exceeded)

    def settle(self, grant: Grant, spend: Spend) -> None:
        for budget in (self, *self._chain):
            budget._held -= grant.amount
            budget.spend.add(spend)
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()

    def exceeded(self, reason: str, partial: str = "") -> BudgetExceededError:
        tightest = min((self, *self._chain), key=lambda b: b.limit - b.spend.charged)
        advice = "Raise cost_budget; resume(run_id, cost_budget=...) goes on from here."
        if tightest.specialist:
            advice = f"Raise the cost_budget of {tightest.specialist}, which was handed the conversation, then resume."
        elif tightest._chain:
            advice = "Raise the cost_budget of that sub-agent or skill, then resume."
        message = f"{reason} of a ${tightest.dollars:g} budget. {advice}"
        return BudgetExceededError(message, tightest.spend.dollars, tightest.dollars, partial)
