"""What a resumed run's past holds that today's code has yet to come to.

Until the code has claimed every recorded side effect and approval, nothing live may start. Otherwise renamed or
reordered code would take an old side effect for a new one, and repeat it.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from surefoot.errors import Pause, ReplayMismatchError
from surefoot.journal.log.address import ROOT, Address
from surefoot.journal.pending import in_words
from surefoot.journal.reading.tree import Node, Tree

# What live work could do wrong if it started too early. A new "side effect" waits until everything is claimed. The
# others need not wait for what is expected (see `expect`). A "rerun" is a side effect that is itself part of the past.
Risk = Literal["harmless", "rerun", "side effect"]

# Seconds that live work waits for parallel work to claim more. Too short a wait costs only a second pass.
_PATIENCE = 0.05
# Seconds that a refusal waits for tasks which users' code has started, and does not wait for itself.
_GRACE = 5.0
_MOST_LISTED = 3
_FIX = (
    'If a tool, an agent or a step was renamed, give it formerly="old_name". Otherwise resume with the code that made '
    "the run, or cancel it."
)


class TurnedBack(Pause):
    """Unwinds work that may not go live yet, so that whatever is queued behind it can claim its part of the past.

    If nothing stands in its way after that, the work is gone through again. If something does, the resume is refused.
    """


@dataclass(slots=True)
class _Unclaimed:
    """One side effect or approval of the past."""

    what: str  # For the error, such as "the approval of refund (effect 2)".
    is_finished: bool  # A side effect with an outcome. The run may end without claiming it, though not go on.
    fix: str = _FIX


class Outstanding:
    """The recorded side effects and approvals that no code has claimed yet, and the live work that waits for that."""

    def __init__(self, past: Tree, *, must_claim: bool, is_dry_run: bool) -> None:
        self.turned_back: list[tuple[Address, Risk]] = []  # Where live work was stopped in this pass.
        self.paused: set[Address] = set()  # Calls that wait for a person. What they had begun is claimed afterwards.
        self._past = past
        self._is_dry_run = is_dry_run
        self._must_claim = must_claim
        self._unclaimed: dict[Address, _Unclaimed] = {}
        self._expected: dict[object, list[Address]] = {}
        self._waiters: list[asyncio.Future[None]] = []
        self._tried_again: set[Address] = set()  # Where work was turned back in earlier passes.
        # Effects with a key may be left out, so they count only once the code has come to that key.
        self._add(node for node in past.values() if node.address.keyed_part is None)
        self._older_tasks = asyncio.all_tasks() if self._unclaimed else None

    @property
    def is_empty(self) -> bool:
        return not self._unclaimed

    @property
    def are_in_the_way(self) -> bool:
        """Whether work that was turned back would be turned back again."""
        return bool(self._blocking())

    def is_unclaimed(self, address: Address) -> bool:
        return address in self._unclaimed

    def unclaimed_beneath(self, address: Address) -> bool:
        """Whether anything inside the effect or scope at this address is unclaimed."""
        return any(other.is_beneath(address) for other in self._unclaimed)

    def holds_question_beneath(self, address: Address) -> bool:
        """Whether an approval, a wait or a call in doubt is among what is unclaimed there."""
        return any(not each.is_finished and at.is_beneath(address) for at, each in self._unclaimed.items())

    def enter_keyed(self, address: Address) -> None:
        """The code has come to a key. From now on it has to claim what is recorded inside that effect."""
        if address in self._past:
            self._add(node for node in self._past[address].descendants() if node.address.keyed_part == address)

    def claim(self, address: Address) -> None:
        """Note that the code has come to the effect at this address."""
        if self._unclaimed.pop(address, None):
            self._wake_waiters()

    def claim_beneath(self, address: Address, *, only_finished: bool = False) -> None:
        """Claim what happened inside an effect, since its outcome stands for all of that.

        A reply's validators are left out: they run after the reply has been served.
        """
        if not self._unclaimed or address not in self._past:
            return
        for node in self._past[address].descendants():
            unclaimed = self._unclaimed.get(node.address)
            if unclaimed is None or (only_finished and not unclaimed.is_finished):
                continue
            validation = node.address.validation
            if not (validation and validation.parent == address):
                self.claim(node.address)

    def dispute(self, address: Address, what: str, fix: str = _FIX) -> TurnedBack:
        """Note that the code came to a recorded effect, but cannot carry on with it. Raise what this returns."""
        self._unclaimed[address] = _Unclaimed(what, False, fix)
        self._expected.clear()
        return self.turn_back(address, "harmless")

    def advise(self, address: Address, fix: str) -> None:
        """Say what a refusal should advise, if what lies beneath this address stays unclaimed."""
        for at, unclaimed in self._unclaimed.items():
            if at.is_beneath(address):
                unclaimed.fix = fix

    def expect(self, by: object, later: list[Address]) -> None:
        """Note that `by` is sure to come to these places later, so that only new side effects need wait for them.

        For example, a cut-off sub-agent claims its own calls only once it has been entered again, so entering it must
        not wait for them. This replaces whatever `by` has named before.
        """
        is_news = self._expected.get(by) != later
        self._expected[by] = later
        if is_news:
            self._wake_waiters()

    async def wait_for_turn(self, address: Address, risk: Risk) -> None:
        """Return once live work may start at this address, or raise TurnedBack."""
        if self._waiters:
            await asyncio.sleep(0)  # Those that our own claim has just woken go first, so that calls keep their order.
        while not (self._is_dry_run or self.turned_back) and self._in_the_way_of(address, risk):
            claimed = asyncio.get_running_loop().create_future()
            self._waiters.append(claimed)
            try:
                async with asyncio.timeout(_PATIENCE):
                    await claimed
            except TimeoutError:
                raise self.turn_back(address, risk) from None
            finally:
                self._waiters.remove(claimed)
        if self._is_dry_run or (self.turned_back and not self._leads_to_its_past(address, risk)):
            raise self.turn_back(address, risk)

    def turn_back(self, address: Address, risk: Risk) -> TurnedBack:
        """Note that live work was stopped at this address. Raise what this returns."""
        self.turned_back.append((address, risk))
        return TurnedBack()

    async def wait_for_stragglers(self) -> None:
        """Give tasks that users' code has left behind some time to come to their past.

        `asyncio.gather` returns at its first error, while its other tasks go on.
        """
        older = self._older_tasks
        if older is None:
            return
        self._older_tasks = None
        with suppress(TimeoutError):
            async with asyncio.timeout(_GRACE):
                while self._blocking() and asyncio.all_tasks() - older - {asyncio.current_task()}:
                    await asyncio.sleep(_PATIENCE)

    def start_again(self) -> None:
        """Get ready for another pass, in which the work that was turned back is tried once more."""
        self._tried_again.update(address for address, _ in self.turned_back)
        self.turned_back.clear()
        self.paused.clear()
        self._older_tasks = asyncio.all_tasks() if self._unclaimed else None

    def refusal(self, run_id: str, *, at_end: bool = False) -> ReplayMismatchError | None:
        """Why the run cannot go on, once all its parallel work has stopped. `at_end` says that it has its answer."""
        if at_end:
            blocking = [address for address, each in self._unclaimed.items() if not each.is_finished]
        else:
            blocking = self._blocking()
        blocking = [address for address in blocking if not any(map(address.is_beneath, self.paused))]
        if not blocking:
            return None
        missed = [self._unclaimed[address] for address in dict.fromkeys(blocking)]
        listed = "; ".join(each.what for each in missed[:_MOST_LISTED])
        if len(missed) > _MOST_LISTED:
            listed += f"; and {len(missed) - _MOST_LISTED} more"
        message = f"Run {run_id} cannot go on, because this code does not account for {listed}. {missed[0].fix}"
        return ReplayMismatchError(message)

    def _add(self, nodes: Iterable[Node]) -> None:
        if self._must_claim:
            for node in nodes:
                if unclaimed := _to_be_claimed(node, self._past):
                    self._unclaimed[node.address] = unclaimed

    def _wake_waiters(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    def _in_the_way_of(self, address: Address, risk: Risk) -> list[Address]:
        """What has to be claimed before live work may start at this address."""
        if risk == "side effect":
            return list(self._unclaimed)
        expected = {place for later in self._expected.values() for place in later if not address.is_beneath(place)}
        return [other for other in self._unclaimed if expected.isdisjoint(other.lineage())]

    def _leads_to_its_past(self, address: Address, risk: Risk) -> bool:
        """Whether this is a tool that may be entered again now, and has to be, to claim what it did last time."""
        return self.unclaimed_beneath(address) and not self._in_the_way_of(address, risk)

    def _blocking(self) -> list[Address]:
        """What stands in the way of the work that was turned back, or of any work if none was."""
        for address, risk in self.turned_back:
            if address not in self._tried_again and self._leads_to_its_past(address, risk):
                return []  # The next pass gets further, and may claim what stands in the others' way.
        stops: list[tuple[Address, Risk]] = self.turned_back or [(ROOT, "harmless")]
        return [other for address, risk in stops for other in self._in_the_way_of(address, risk)]


def _to_be_claimed(node: Node, past: Tree) -> _Unclaimed | None:
    """What the code has to come to at this node, if anything."""
    effect = node.effect
    if node.role != "call" or (effect and effect.inherited) or not _is_gone_through_again(node.address, past):
        return None
    if effect and effect.attempts and effect.side_effect is not False:
        if effect.returned and "wait" in effect.returned and not effect.stands:
            return _Unclaimed(_described(node, "the wait"), is_finished=False)
        if effect.was_cut_off:
            return _Unclaimed(_described(node, "the cut-off call"), is_finished=False)
        return _Unclaimed(_described(node, "the side effect"), is_finished=True)
    asked = [item for item in node.items if not item.void]
    if asked and asked[-1].verdict != "denied" and not (effect and effect.stands):
        return _Unclaimed(_described(node, f"the {in_words(asked[-1].kind)}"), is_finished=False)
    return None


def _is_gone_through_again(address: Address, past: Tree) -> bool:
    """A resume skips the work of guards and hooks. Validators run again, unless they sent the reply back."""
    if not address.in_aside:
        return True
    return address.validation is not None and not past[address.validation].values("invalid")


def _described(node: Node, what: str) -> str:
    """Such as: the approval of refund in clerk (effect 3/@clerk/2)."""
    name = node.effect.name if node.effect else node.items[-1].tool
    around = dict.fromkeys(address.name for address in node.address.lineage() if address.name not in (None, "", name))
    places = "".join(f" in {scope}" for scope in around)
    return f"{what} of {name}{places} (effect {node.address})"
