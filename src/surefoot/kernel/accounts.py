"""Keeps a resumed run from doing anything live while its past holds something that today's code has not claimed.

Without that, a renamed or reordered piece of code would take a side effect for a new one, and repeat it.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from surefoot.errors import ReplayMismatchError
from surefoot.journal.log.address import ROOT, Address
from surefoot.journal.reading.tree import Node, Tree
from surefoot.kernel.failures import Pause

# A `rerun` is a side effect that is itself part of the past.
Risk = Literal["harmless", "rerun", "side effect"]

# How long live work waits for parallel work to claim more. Too short a wait costs only a second pass: see `TurnedBack`.
_PATIENCE = 0.05
_GRACE = 5.0  # How long a refusal waits for tasks that users' code has started, and does not wait for itself.
_FIX = (
    'If a tool, an agent or a step was renamed, give it formerly="old_name". Otherwise resume with the code that made '
    "the run, or cancel it."
)


class TurnedBack(Pause):
    """Unwinds work that may not go live yet, so that whatever waits behind it can claim its part of the past.

    If that settles the accounts, the work is gone through again. If not, the resume is refused.
    """


@dataclass(slots=True)
class _Debt:
    what: str
    is_over: bool  # A side effect that has finished. The run may end without it, though not go on.
    fix: str = _FIX


class Accounts:
    def __init__(self, past: Tree, *, owes: bool, dry: bool) -> None:
        self._past, self._dry = past, dry
        self._owed = {address: debt for address, node in past.items() if owes and (debt := _debt(node, past))}
        self._older_tasks = asyncio.all_tasks() if self._owed else None
        self._expected: dict[object, list[Address]] = {}
        self._waiters: list[asyncio.Future[None]] = []
        self._tried_again: set[Address] = set()  # Where work was turned back in earlier passes.
        self.turned_back: list[tuple[Address, Risk]] = []
        self.paused: set[Address] = set()  # Calls that wait for a person. What they had begun is claimed afterwards.

    @property
    def are_settled(self) -> bool:
        return not self._owed

    @property
    def are_in_the_way(self) -> bool:
        """Whether work that was turned back would be again."""
        return bool(self._blocking())

    def holds_question_beneath(self, address: Address) -> bool:
        """Whether an approval, a wait or a cut-off call is among what is unclaimed there."""
        return any(not debt.is_over and owed.is_beneath(address) for owed, debt in self._owed.items())

    def claim(self, address: Address) -> None:
        if self._owed.pop(address, None):
            self._wake_waiters()

    def _wake_waiters(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    def claim_beneath(self, address: Address, *, only_finished: bool = False) -> None:
        """An effect's outcome stands for all that happened on the way to it. A reply's validators come after it."""
        for node in self._past[address].descendants() if self._owed and address in self._past else ():
            debt, validation = self._owed.get(node.address), node.address.validation
            if debt and (debt.is_over or not only_finished) and not (validation and validation.parent == address):
                self.claim(node.address)

    def dispute(self, address: Address, what: str, fix: str = _FIX) -> TurnedBack:
        """The code came to a recorded effect, but cannot carry on with it. Raise what this returns."""
        self._owed[address] = _Debt(what, False, fix)
        self._expected.clear()
        return self.turn_back(address, "harmless")

    def advise(self, address: Address, fix: str) -> None:
        """Say what a refusal should advise, if what lies beneath an address stays unclaimed."""
        for owed, debt in self._owed.items():
            if owed.is_beneath(address):
                debt.fix = fix

    def expect(self, by: object, later: list[Address]) -> None:
        """`by` has yet to come to these places, and no longer to any that it named before. Only side effects wait."""
        is_news, self._expected[by] = self._expected.get(by) != later, later
        if is_news:
            self._wake_waiters()

    def unclaimed(self, address: Address, risk: Risk) -> list[Address]:
        """What stands in the way of live work at an address."""
        places = (place for later in self._expected.values() for place in later)
        expected = set() if risk == "side effect" else {place for place in places if not address.is_beneath(place)}
        return [owed for owed in self._owed if expected.isdisjoint(owed.lineage())]

    def is_unclaimed(self, address: Address) -> bool:
        return address in self._owed

    def unclaimed_beneath(self, address: Address) -> bool:
        return any(owed.is_beneath(address) for owed in self._owed)

    async def wait_for_turn(self, address: Address, risk: Risk) -> None:
        """Return once live work may start at an address, or raise TurnedBack."""
        if self._waiters:
            await asyncio.sleep(0)  # Those that our own claim has just woken go first, so that calls keep their order.
        while not (self._dry or self.turned_back) and self.unclaimed(address, risk):
            self._waiters.append(claimed := asyncio.get_running_loop().create_future())
            try:
                async with asyncio.timeout(_PATIENCE):
                    await claimed
            except TimeoutError:
                raise self.turn_back(address, risk) from None
            finally:
                self._waiters.remove(claimed)
        if self._dry or (self.turned_back and not self._leads_to_its_past(address, risk)):
            raise self.turn_back(address, risk)

    def _leads_to_its_past(self, address: Address, risk: Risk) -> bool:
        """Whether this is a tool that may be entered again now, and has to be, to claim what it did last time."""
        return self.unclaimed_beneath(address) and not self.unclaimed(address, risk)

    async def wait_for_stragglers(self) -> None:
        """`asyncio.gather` gives up at its first error. Its other tasks may still be on their way to their past."""
        if self._older_tasks is None:
            return
        older, self._older_tasks = self._older_tasks, None
        with suppress(TimeoutError):
            async with asyncio.timeout(_GRACE):
                while self._blocking() and asyncio.all_tasks() - older - {asyncio.current_task()}:
                    await asyncio.sleep(_PATIENCE)

    def start_again(self) -> None:
        self._tried_again.update(address for address, _ in self.turned_back)
        self.turned_back.clear()
        self.paused.clear()
        self._older_tasks = asyncio.all_tasks() if self._owed else None

    def _blocking(self) -> list[Address]:
        if any(stop[0] not in self._tried_again and self._leads_to_its_past(*stop) for stop in self.turned_back):
            return []  # The next pass gets further, and may claim what stands in the others' way.
        stops: list[tuple[Address, Risk]] = self.turned_back or [(ROOT, "harmless")]
        return [owed for stop in stops for owed in self.unclaimed(*stop)]

    def turn_back(self, address: Address, risk: Risk) -> TurnedBack:
        self.turned_back.append((address, risk))
        return TurnedBack()

    def refusal(self, run_id: str, *, at_end: bool = False) -> ReplayMismatchError | None:
        """Why the run cannot go on, once all its parallel work has stopped. `at_end` says that it has its answer."""
        blocking = [address for address, debt in self._owed.items() if not debt.is_over] if at_end else self._blocking()
        blocking = [address for address in blocking if not any(map(address.is_beneath, self.paused))]
        if not blocking:
            return None
        debts = [self._owed[address] for address in dict.fromkeys(blocking)]
        listed = "; ".join(debt.what for debt in debts[:3]) + (f"; and {len(debts) - 3} more" if len(debts) > 3 else "")
        message = f"Run {run_id} cannot go on, because this code does not account for {listed}. {debts[0].fix}"
        return ReplayMismatchError(message)


def describe(node: Node, what: str) -> str:
    """Such as: the approval of refund in clerk (effect 3/@clerk/2)."""
    name = node.effect.name if node.effect else node.items[-1].tool
    within = dict.fromkeys(scope for address in node.address.lineage() if (scope := address.name) and scope != name)
    return f"{what} of {name}{''.join(f' in {scope}' for scope in within)} (effect {node.address})"


def _is_gone_through_again(address: Address, past: Tree) -> bool:
    """A resume skips the work of guards and hooks. Validators run again, unless they sent the reply back."""
    if not address.in_aside:
        return True
    return address.validation is not None and not past[address.validation].values("invalid")


def _debt(node: Node, past: Tree) -> _Debt | None:
    effect = node.effect
    if node.role != "call" or (effect and effect.inherited) or not _is_gone_through_again(node.address, past):
        return None
    if effect and effect.attempts and effect.side_effect is not False:
        if effect.returned and "wait" in effect.returned and not effect.stands:
            return _Debt(describe(node, "the wait"), False)
        is_over = not effect.was_cut_off
        return _Debt(describe(node, "the side effect" if is_over else "the cut-off call"), is_over)
    asked = [item for item in node.items if not item.void]
    if asked and asked[-1].verdict != "denied" and not (effect and effect.stands):
        return _Debt(describe(node, f"the {asked[-1].kind.replace('_', ' ')}"), False)
    return None
