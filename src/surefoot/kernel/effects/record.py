"""The effect `record`: a value that could differ next time. And a skill's step, whose value is stored the same way."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from surefoot.bridge.threads import Errands
from surefoot.errors import SurefootError, UsageError
from surefoot.guardrails.scrubbing import scrub_unread
from surefoot.journal.codec import as_text, plain
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import Result
from surefoot.journal.reading.tree import Node
from surefoot.kernel import failures
from surefoot.kernel.checks import approval
from surefoot.kernel.effects import late, waiting
from surefoot.kernel.effects.perform import Action, Effect, perform
from surefoot.kernel.extensions import IntendedCall
from surefoot.kernel.replay.outstanding import Risk
from surefoot.kernel.same_call import same_value
from surefoot.kernel.scope import Scope
from surefoot.kernel.slot import Slot
from surefoot.tools import Wait, tool_with_schema
from surefoot.types import Json

Work = Callable[[], object | Awaitable[object]]


async def record(
    scope: Scope,
    name: str,
    fn: Work,
    *,
    source: str | None = None,
    is_users: bool = False,
    address: Address | None = None,
) -> Any:
    """The value of `fn()`, sync or async, as JSON data. When the run is gone through again it is not called."""
    effect = Record(name, fn, source)
    effect.is_users = is_users
    return await perform(scope, effect, address)


@dataclass(slots=True)
class _Given:
    value: object


class _StoresValue(Effect[_Given, Any]):
    fn: Work
    is_users = False  # The value is the user's own data, which no guard has read.
    _has_run = False

    async def _call(self, slot: Slot) -> _Given:
        return _Given(await slot.scope.at(slot.address).inside(self.fn))

    async def guard(self, slot: Slot, outcome: _Given) -> Result:
        self._has_run = True
        try:
            value = plain(outcome.value)
            if self.is_users:
                return {"value": await scrub_unread(slot.scope.setup.guards, slot.run.vault, value)}
            return {"value": slot.scope.scrub(value)}
        except (ValueError, RecursionError) as error:
            done = " It has run, so a resume will ask what it returned." if slot.attempts else ""
            raise UsageError(f"{slot.name} gave a value that cannot be stored as JSON: {error}.{done}") from None

    async def note_error(self, slot: Slot, error: BaseException) -> None:
        if isinstance(error, Exception) and not (self._has_run or failures.stopper(error)):
            await slot.fail(error)

    def value(self, slot: Slot, result: Result) -> Any:
        return slot.scope.unmask(plain(result["value"]))


class Record(_StoresValue):
    def __init__(self, name: str, fn: Work, source: str | None = None) -> None:
        self.head, self.fn = {"kind": "record", "name": name, "request": {}}, fn
        if source:
            self.head["source"] = source

    def fits(self, node: Node) -> bool:
        effect = node.effect
        return bool(effect and effect.name == self.head["name"] and effect.source in (None, self.head.get("source")))

    def risk(self, slot: Slot) -> Risk | None:
        return None

    async def do(self, slot: Slot) -> _Given:
        return await self._call(slot)


class RecordedStep(Action[_Given, Any], _StoresValue):
    """A skill's step with `record=True`. `identity` names the arguments that tell it from another such call."""

    is_users = True
    _slot: Slot  # Once it is being done.

    def __init__(
        self,
        scope: Scope,
        names: Sequence[str],
        fn: Work,
        arguments: Json,
        identity: Sequence[str],
        adapt: Callable[[object], object],
        wrap: Callable[[object], object],
    ) -> None:
        """`adapt` turns a person's result into what `fn` would have returned, and `wrap` a wait's value."""
        super().__init__(scope, names[0], plain(arguments))
        self.fn, self._names, self._identity, self._adapt, self._wrap = fn, names, identity, adapt, wrap
        self._is_doing = False

    def is_same(self, name: str, arguments: Json) -> bool:
        masked, equal = self.head["request"]["arguments"], partial(same_value, self.scope.run.vault)
        alike = (
            equal(arguments.get(k), masked[k]) or equal(arguments.get(k), self.arguments[k]) for k in self._identity
        )
        return name in self._names and all(alike)

    def carry_over(self, slot: Slot) -> _Given | None:
        if slot.past and slot.past.returned and "wait" in slot.past.returned:
            return _Given(waiting.Waiting(slot.past.returned["wait"]))
        if slot.past and slot.past.returned:
            return _Given(self.scope.unmask(slot.past.returned["value"]))
        return super().carry_over(slot)

    async def complete(self, slot: Slot, outcome: _Given) -> _Given:
        value = await waiting.begin(slot, outcome.value) if isinstance(outcome.value, Wait) else outcome.value
        if not isinstance(value, waiting.Waiting):
            return outcome
        self._is_doing = False
        came = await waiting.value_of(slot, value.wait, self.arguments)
        return _Given(self._wrap(None if isinstance(came, waiting.NothingCame) else came))

    def supplied(self, value: object) -> _Given:
        return _Given(self._adapt(value))

    async def clear(self, slot: Slot) -> _Given | None:
        stub = tool_with_schema(print, {}, name="step")
        given = IntendedCall(
            slot.name, self.arguments, stub, self._is_exactly, self.scope.scrub, slot.run.vault, slot.run.log
        )
        if past := slot.run.extensions.executor.stand_in(given):
            slot.head["rewritten"] = self.scope.scrub(past.arguments)
            if not past.failed:
                return self.supplied(past.result)
            await slot.fail(failure := SurefootError(str(past.result)))
            raise failure
        if slot.run.is_fork and approval.of_step(slot, self.arguments)["verdict"] == "denied":
            await slot.fail(error := UsageError(f"A person refused to let this fork repeat {slot.name}."), again=False)
            raise error
        return None

    def _is_exactly(self, name: str, arguments: Json) -> bool:
        return name in self._names and arguments == self.arguments

    async def act(self, slot: Slot) -> _Given:
        self._is_doing, self._slot = True, slot
        return await self._call(slot)

    async def call_sync(self, errands: Errands | None, fn: Callable[[], object]) -> object:
        """For a step that is a sync function. It runs as one of the `errands`, or else in a new thread."""
        if errands:
            return await errands(fn, self._keep_late)
        return await late.run_side_effect_in_thread(self._slot, self._keep_late, fn)

    def _keep_late(self, value: object) -> None:
        with suppress(ValueError, RecursionError):  # What cannot be stored leaves the outcome unknown.
            if isinstance(data := plain(value), dict) and not isinstance(value, Wait):
                late.record_late(self._slot, {"text": as_text(data), "failed": False, "value": data})

    async def note_error(self, slot: Slot, error: BaseException) -> None:
        if self._is_doing:  # An error on the way to it, such as the journal's, is not the step's own.
            await super().note_error(slot, error)


class _RecordResult(Record):
    async def guard(self, slot: Slot, outcome: _Given) -> Result:
        return outcome.value  # type: ignore[return-value]

    def value(self, slot: Slot, result: Result) -> Any:
        return result

    async def note_error(self, slot: Slot, error: BaseException) -> None:
        """A resume reads it again."""


async def record_result(scope: Scope, name: str, fn: Callable[[], Awaitable[Result]]) -> Result:
    result: Result = await perform(scope, _RecordResult(name, fn))
    return result
