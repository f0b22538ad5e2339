"""The one path that every effect takes."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial
from typing import Generic, TypeVar

from surefoot.errors import Pause, SurefootError
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import Head, Result
from surefoot.journal.log.folding import Spend
from surefoot.journal.pending import call_key
from surefoot.journal.reading.tree import Node
from surefoot.kernel import tracing
from surefoot.kernel.replay.outstanding import Risk, TurnedBack
from surefoot.kernel.same_call import same_value
from surefoot.kernel.scope import Scope
from surefoot.kernel.slot import Slot
from surefoot.types import Json

Outcome = TypeVar("Outcome")
T = TypeVar("T")


class Effect(ABC, Generic[Outcome, T]):
    """What is particular to one kind of effect. `Outcome` is what doing it gives, and `T` what its caller gets."""

    head: Head
    span: tracing.Kind | None = None
    spend: Spend | None = None  # What it has cost that the journal has yet to be told.

    def fits(self, node: Node) -> bool:
        """Whether a recorded effect of the same kind is this one, after a deploy."""
        return True

    async def recall(self, slot: Slot) -> T:
        return self.value(slot, slot.recorded())

    def carry_over(self, slot: Slot) -> Outcome | None:
        """Take up what an earlier execution left unfinished. It may pause, or settle the outcome."""
        return None

    def risk(self, slot: Slot) -> Risk | None:
        """None if it need not wait for the rest of the run's past to be claimed."""
        return "harmless"

    async def clear(self, slot: Slot) -> Outcome | None:
        """Apply the rules that may stop it. If one does, this gives the outcome."""
        return None

    async def write_ahead(self, slot: Slot) -> Outcome | None:
        """If a limit turns out to have no room for it, this gives the outcome."""
        return None

    @abstractmethod
    async def do(self, slot: Slot) -> Outcome: ...

    def succeeded(self, outcome: Outcome) -> bool:
        return True

    async def complete(self, slot: Slot, outcome: Outcome) -> Outcome:
        """If the outcome is that its value comes later, the one with that value. It pauses until there is one."""
        return outcome

    @abstractmethod
    async def guard(self, slot: Slot, outcome: Outcome) -> Result:
        """The outcome as the journal may hold it."""

    @abstractmethod
    async def note_error(self, slot: Slot, error: BaseException) -> None:
        """Write what a resume has to know of an error at any of the stages above."""

    @abstractmethod
    def value(self, slot: Slot, result: Result) -> T:
        """Live and recorded results both come through here, so that they cannot differ."""


async def perform(scope: Scope, effect: Effect[Outcome, T], address: Address | None = None) -> T:
    """Serve an effect from the journal, or do it and record it. Without an `address` it takes the scope's next."""
    slot = Slot(scope, address or scope.place(effect.head["kind"], effect.fits), effect.head)
    if slot.is_served:
        return await effect.recall(slot)
    if scope.pass_number != scope.run.replay.pass_number:
        raise TurnedBack  # A task left over from a pass that is being made again.
    with tracing.span(effect.span, scope, (slot, effect)):
        try:
            result = await effect.guard(slot, await effect.complete(slot, await _outcome(slot, effect)))
        except BaseException as error:
            await effect.note_error(slot, error)
            raise
        await slot.finish(result, effect.spend)
    return effect.value(slot, result)


async def _outcome(slot: Slot, effect: Effect[Outcome, T]) -> Outcome:
    run, outstanding, address = slot.run, slot.run.replay.outstanding, slot.address
    if slot.attempts:  # What it did last time is claimed only once it has been entered again.
        outstanding.expect(slot, [address])
    if (outcome := effect.carry_over(slot)) is not None:
        run.replay.serve(address)
        await run.go_live(address, "harmless")
        return outcome
    await run.go_live(address, effect.risk(slot))
    if (outcome := await effect.clear(slot)) is None and (outcome := await effect.write_ahead(slot)) is None:
        outcome = await effect.do(slot)
        slot.check_beneath()
    if not outstanding.is_empty:
        if effect.succeeded(outcome):
            outstanding.claim_beneath(address, only_finished=True)
        if outstanding.unclaimed_beneath(address):
            raise outstanding.dispute(address, f"the work that {slot.name} had begun (effect {address})")
    return outcome


class Action(Effect[Outcome, T]):
    """A tool call or a skill's step. If it has a side effect, it is never done twice unless a person says so."""

    arguments: Json  # With real values.
    has_side_effect = True

    def __init__(self, scope: Scope, name: str, arguments: Json) -> None:
        self.scope, self.arguments = scope, arguments
        self.head = {"kind": "call", "name": name, "request": {"arguments": scope.scrub(arguments)}}

    def fits(self, node: Node) -> bool:
        name, request = self.head["name"], self.head["request"]
        if node.effect:
            return self.is_same(node.effect.name, node.effect.request["arguments"])
        first = node.items[0]
        requested = first.arguments if first.requested is None else first.requested
        return first.key == call_key(name, request) or self.is_same(first.tool, requested)

    def is_same(self, name: str, arguments: Json) -> bool:
        """Whether a recorded call, whose arguments are masked, is this one."""
        vault, masked = self.scope.run.vault, self.head["request"]["arguments"]
        return name == self.head["name"] and (
            same_value(vault, arguments, masked) or same_value(vault, arguments, self.arguments)
        )

    async def recall(self, slot: Slot) -> T:
        assert slot.past
        if slot.attempts and self._had_side_effect(slot):
            slot.run.side_effects.started[slot.address] = slot.name
        return await super().recall(slot)

    def _had_side_effect(self, slot: Slot) -> bool:
        """Declaring a tool idempotent in a later deploy says nothing of what its old code did."""
        return self.has_side_effect or bool(slot.past and slot.past.side_effect)

    def carry_over(self, slot: Slot) -> Outcome | None:
        if not (slot.past and slot.past.was_cut_off):
            return None
        arguments = slot.arguments_then(self.arguments)
        item = slot.unknown_outcome(arguments)
        if not (item.decision or self._had_side_effect(slot)):
            return None
        decision = slot.decision(item, arguments)
        return self.supplied(self.scope.unmask(decision["result"])) if decision["verdict"] == "resolved" else None

    @abstractmethod
    def supplied(self, value: object) -> Outcome:
        """The outcome, given what a person says that it returned."""

    def risk(self, slot: Slot) -> Risk | None:
        return "harmless" if not self.has_side_effect else "rerun" if slot.attempts else "side effect"

    async def write_ahead(self, slot: Slot) -> Outcome | None:
        slot.head["side_effect"] = self.has_side_effect
        await slot.start(durable=self.has_side_effect)
        return None

    async def do(self, slot: Slot) -> Outcome:
        if self.has_side_effect:
            slot.run.side_effects.started[slot.address] = slot.name
            slot.run.side_effects.under_way[slot.address] = partial(slot.unknown_outcome, self.arguments)
        try:
            return await self.act(slot)
        except asyncio.CancelledError as error:
            with suppress(Pause, SurefootError):
                slot.lose(error)
                if self.has_side_effect:  # Its outcome is unknown, even to code that goes on without it.
                    slot.decision(slot.unknown_outcome(self.arguments), self.arguments)
            raise

    @abstractmethod
    async def act(self, slot: Slot) -> Outcome: ...
