"""The effect `call`: one tool call, from the model's request to the guarded result."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from surefoot.bridge.threads import in_thread
from surefoot.errors import GuardrailBlockedError
from surefoot.events import ToolCallEvent, ToolReturnEvent
from surefoot.guardrails import cut
from surefoot.guardrails.scrubbing import read_at_once
from surefoot.journal.codec import plain
from surefoot.journal.log.entries import Result
from surefoot.kernel import checks, guarding
from surefoot.kernel.checks import approval, limits, provenance
from surefoot.kernel.checks.proposal import NotRun, Proposal, Refused, is_safe_to_repeat
from surefoot.kernel.effects import repeats, waiting
from surefoot.kernel.effects.perform import Action, perform
from surefoot.kernel.effects.running import longest_result, run_tool
from surefoot.kernel.failures import is_verdict
from surefoot.kernel.mode import Mode
from surefoot.kernel.replay import mismatch
from surefoot.kernel.replay.outstanding import Risk
from surefoot.kernel.scope import Scope
from surefoot.kernel.slot import Slot
from surefoot.tools import Tool, Wait, decoded_arguments, mechanics_of
from surefoot.tools.results import ToolResult, result_of
from surefoot.types import Sealed, ToolCall, result_message, text_of

LONGEST_ERROR = 2_000
_AWAITED = nullcontext()  # The default loop always waits for its calls.


@dataclass(slots=True)
class CallResult:
    message: Sealed
    is_served: bool
    ends_run: bool = False

    @property
    def failed(self) -> bool:
        return bool(self.message.get("is_error"))


@dataclass(slots=True)
class _Outcome:
    value: object  # A ToolResult if the tool has just returned it.
    failed: bool = False
    ends_run: bool = False
    error: BaseException | None = None

    @classmethod
    def of(cls, stop: Refused | NotRun) -> "_Outcome":
        if isinstance(stop, NotRun):
            return cls(stop.result, failed=stop.failed, ends_run=stop.ends_run)
        return cls(f"Error: {cut(str(stop), LONGEST_ERROR)}", failed=True, error=stop.__cause__)


def _wait_in(outcome: _Outcome) -> Wait | None:
    result = outcome.value
    return result.value if isinstance(result, ToolResult) and isinstance(result.value, Wait) else None


async def call_tool(scope: Scope, request: ToolCall, tool: Tool | None) -> CallResult:
    effect = CallEffect(scope, request)
    try:
        with _AWAITED if scope.batches_commits else scope.run.busy():
            return await perform(scope, effect)
    finally:
        effect.let_go()


class CallEffect(Action[_Outcome, CallResult]):
    span = "call"
    turn: asyncio.Lock | None = None
    _proposal: Proposal
    _counted: Slot | None = None  # Its slot, if a Limit counts it.
    _unguarded: _Outcome | None = None
    _event: ToolReturnEvent | None = None
    _sealed: Sealed | None = None

    def __init__(self, scope: Scope, request: ToolCall) -> None:
        super().__init__(scope, request.name, request.arguments)
        self.request, self.tool = request, scope.setup.tool_named(request.name)
        self.has_side_effect = not is_safe_to_repeat(self.tool)
        self._wraps = self.tool and mechanics_of(self.tool).wraps

    def carry_over(self, slot: Slot) -> _Outcome | None:
        past, run = slot.past, slot.run
        arguments = decoded_arguments(self.tool, self.arguments) if self.tool else self.arguments
        self._proposal = Proposal(self.scope, slot, self.request, self.tool, arguments)
        slot.call_id = self.request.id
        if slot.address not in run.replay.past:
            return None
        if past and past.returned and "wait" in past.returned:
            return _Outcome(waiting.Waiting(past.returned["wait"]))
        if past and past.returned:
            content = self.scope.unmask(past.returned["text"])
            return _Outcome(ToolResult(content, content), past.returned["failed"])
        if self.tool is None and past and not past.side_effect:
            if run.replay.outstanding.unclaimed_beneath(slot.address):
                raise run.replay.outstanding.dispute(slot.address, f"the tool {slot.name} (effect {slot.address})")
            self.has_side_effect = past.side_effect is None  # Format 1 does not say, so it may have had one.
        # Only a strict resume comes to another call's address. A fork may hold just what lay beneath this one.
        if (node := run.replay.past[slot.address]).role == "call" and not self.fits(node):
            raise run.replay.outstanding.dispute(slot.address, f"what was asked about effect {slot.address}")
        if outcome := super().carry_over(slot):
            return outcome
        approval.carry_over(call := self._proposal)
        if run.mode is Mode.CHECK and call.approval and call.approval.verdict == "approved":
            run.replay.dry_run_checks.append(partial(checks.foretell, call))
        if self.tool and self.tool.name != slot.name:
            run.replay.changes[slot.address] = (slot.address, [f"the name of {self.tool.name}"])
        return None

    def supplied(self, value: object) -> _Outcome:
        return _Outcome(value)

    def risk(self, slot: Slot) -> Risk | None:
        return None if self._wraps and slot.attempts else super().risk(slot)

    async def clear(self, slot: Slot) -> _Outcome | None:
        call = self._proposal
        if call.approval and self.has_side_effect:
            await self._take_turn(slot)
        try:
            approval.check_denial(call)
            for check in checks.PLAIN if slot.run.mode is Mode.CHECK else checks.ALL:
                await check(call)
        except (Refused, NotRun) as stop:
            return _Outcome.of(stop)
        if call.arguments != self.arguments:
            self.arguments, slot.head["rewritten"] = call.arguments, self.scope.scrub(plain(call.arguments))
        return None

    def let_go(self) -> None:
        """However the call has ended, no other may go on waiting for it."""
        if self.turn:
            self.turn.release()
        if self._counted and self._counted.reservation:
            self._counted.reservation.leave_in_doubt()

    async def _take_turn(self, slot: Slot) -> None:
        """Approved calls of one tool go one at a time, so that the rules for each see what the last one did."""
        run, scope = slot.run, self.scope
        is_nested = any(slot.address.is_beneath(outer) for outer in run.side_effects.started)
        if (scope.setup.rules("before_tool") or "tool_call" in scope.handlers) and not is_nested:
            turn = run.side_effects.turns.setdefault(slot.name, asyncio.Lock())
            await turn.acquire()
            self.turn = turn

    async def write_ahead(self, slot: Slot) -> _Outcome | None:
        slot.head["side_effect"] = self.has_side_effect
        if self._wraps:
            slot.head["delegates"] = True
        if repeated := repeats.repeated_by(self._proposal):
            slot.head["repeats"] = repeated
        if not self._proposal.demands:
            await slot.start(durable=self.has_side_effect, wait=not self._proposal.tool.readonly)
            return None
        self._counted = slot
        try:
            await limits.start(self._proposal, durable=self.has_side_effect)
        except Refused as refusal:
            del slot.head["side_effect"]
            return _Outcome.of(refusal)
        return None

    async def act(self, slot: Slot) -> _Outcome:
        try:
            return _Outcome(await run_tool(self._proposal))
        except Refused as failure:
            if slot.reservation:
                slot.reservation.has_acted = self._proposal.may_have_acted
            return _Outcome.of(failure)

    def succeeded(self, outcome: _Outcome) -> bool:
        return isinstance(outcome.value, ToolResult)

    async def complete(self, slot: Slot, outcome: _Outcome) -> _Outcome:
        value = await waiting.begin(slot, wait) if (wait := _wait_in(outcome)) else outcome.value
        if not isinstance(value, waiting.Waiting):
            return outcome
        came = await waiting.value_of(slot, value.wait, slot.arguments_then(self.arguments))
        return _Outcome(came.text if isinstance(came, waiting.NothingCame) else came)

    async def guard(self, slot: Slot, outcome: _Outcome) -> Result:
        """Pass a result through the handlers and the guards."""
        scope, request, self._unguarded = self.scope, self.request, outcome
        name = self.tool.name if self.tool else request.name
        limit, value = longest_result(scope, name), outcome.value
        result = outcome.value = value if isinstance(value, ToolResult) else await result_of(value, limit, in_thread)
        failed, event = outcome.failed or result.failed, None
        if scope.hears("tool_return"):
            ids = (slot.run.id, scope.path, name)
            event = self._event = ToolReturnEvent(*ids, failed, result.value, call_id=request.id, error=outcome.error)
            await scope.notify(event)
            result = await result_of(event.result, limit, in_thread)
        message = result_message(request.id, result.content, failed=failed)
        aside = slot.address.aside(f"out{slot.attempts}")
        (masked,) = await guarding.guard_input(scope, aside, [message])
        if event and ((shown := scope.unmask(masked["content"])) != result.content or result.is_cut):
            event.result = shown  # What a guard took out stays out of the stream too.
        self._sealed = provenance.sealed_result(slot, self.tool, masked)
        stored: Result = {"message": self._sealed.digest}
        if outcome.ends_run:
            stored["interrupts"] = True
        if failed and self._proposal.was_lost:
            stored["lost"] = True
        return stored

    async def note_error(self, slot: Slot, error: BaseException) -> None:
        if (outcome := self._unguarded) is None:
            return
        if isinstance(error, GuardrailBlockedError) and is_verdict(error):
            await slot.fail(error, again=False)
        elif slot.attempts and isinstance(result := outcome.value, ToolResult):
            read_at_once(self.scope.setup.guards, slot.run.vault, result.content)
            slot.set_aside({"text": self.scope.scrub(result.content), "failed": outcome.failed or result.failed})

    def value(self, slot: Slot, result: Result) -> CallResult:
        sealed = self._sealed or slot.run.recorder.stored_message(result["message"])
        if sealed["tool_call_id"] != self.request.id:  # Changed code has made the same call under another id.
            sealed = slot.run.recorder.seal(sealed | {"tool_call_id": self.request.id}, sealed.origin)
        provenance.note_result(slot, self.request, self.tool, sealed, is_served=self._sealed is None)
        if self.tool and slot.attempts:
            repeats.note(slot, self.tool, self.arguments, is_lost="lost" in result, has_failed="is_error" in sealed)
        if self._event:
            self.scope.publish(self._event, slot.address)
        given = CallResult(sealed, self._sealed is None, result.get("interrupts", False))
        if self.scope.was_missed("tool_return", slot.address):
            ids, call_id = (slot.run.id, self.scope.path, slot.name), self.request.id
            self.scope.publish(ToolCallEvent(*ids, self.arguments, call_id=call_id), slot.address)
            self.scope.publish(
                ToolReturnEvent(*ids, given.failed, self.scope.unmask(text_of(sealed)), call_id=call_id), slot.address
            )
        return given

    async def recall(self, slot: Slot) -> CallResult:
        """A replay goes through a sub-agent again, so that a change to it shows. With live tools, all that ran do."""
        past, mode = slot.past, slot.run.mode
        assert past
        ran = past.result and past.attempts and not (past.decision and past.decision["verdict"] == "resolved")
        if not (
            mode.is_replay
            and self.tool
            and past.result
            and ran
            and (mode is Mode.LIVE_REPLAY or self._wraps == "agent")
        ):
            return await super().recall(slot)
        arguments = slot.arguments_then(self.arguments)
        call = self._proposal = Proposal(self.scope, slot, self.request, self.tool, arguments)
        try:
            for check in checks.PLAIN:
                await check(call)
            outcome = await self.act(slot)
        except Refused as failure:
            outcome = _Outcome.of(failure)
        # The value of a wait came from outside, so there is nothing to compare.
        if self._wraps != "agent" and not _wait_in(outcome):
            await self.guard(slot, outcome)
            recorded, now = slot.run.log.contents[past.result["message"]], self._sealed
            if not slot.run.replay.matches(past, recorded, now, self.scope.scrub):
                raise mismatch.other_result(past, recorded, now, slot.run.vault)
            self._sealed = self._event = None
        return self.value(slot, past.result)
