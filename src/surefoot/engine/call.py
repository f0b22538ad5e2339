"""The effect `call`: one tool call, from the model's request to the guarded result."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from typing import Any

from surefoot.engine import failures, mismatch, tracing, transcript
from surefoot.engine.run import Call, Run
from surefoot.engine.slot import Slot
from surefoot.engine.threads import in_thread
from surefoot.errors import GuardrailBlockedError, ModelRetry, OutcomeUnknown
from surefoot.events import ToolCallEvent, ToolReturnEvent
from surefoot.guardrails import cut
from surefoot.journal.codec import plain
from surefoot.tools import Tool, approval_rule_of, decoded_arguments, mechanics_of, rules_of
from surefoot.tools.results import LONGEST_RESULT, ToolResult, call_tool, result_of
from surefoot.types import PLANNING_TOOLS, Json, Message, Sealed, ToolCall, copied, result_message, text_of

LONGEST_ERROR = 2_000
_AWAITED = nullcontext()  # The default loop always waits for its calls.


@dataclass(slots=True)
class Outcome:
    message: Message  # The result, ready for the transcript.
    interrupts: bool  # A steering rule ends the run, with the message's text as its answer.

    @property
    def text(self) -> str:
        return text_of(self.message)

    @property
    def failed(self) -> bool:
        return self.message.get("is_error", False)


class _Failed(Exception):
    """The call gives no result. The message goes to the model."""


class _Interrupted(Exception):
    """`args[0]` is the run's answer."""


async def call(run: Run, request: ToolCall) -> Outcome:
    slot = Slot(run, run.next_address(), "call", request.name, {"arguments": run.scrub(request.arguments)})
    made = Call(request.name)
    if request.name not in PLANNING_TOOLS:
        run.calls.append(made)
    tool = run.setup.tools.get(request.name)
    if run.tape.replay:
        outcome = _served(run, await _replay(slot, request, tool))
    elif slot.served:
        outcome = _served(run, slot.recorded())
        if slot.attempts and not _is_safe(tool):
            run.tape.acted[slot.address] = request.name
    else:
        with tracing.span("call", run, (slot, request)), _AWAITED if run.lazy else run.tape.busy():
            outcome = await _live(slot, request, tool)
    made.status = "failed" if outcome.failed else "done"
    return outcome


async def _live(slot: Slot, request: ToolCall, tool: Tool | None) -> Outcome:
    run, past = slot.run, slot.past
    failed = interrupts = False
    try:
        if past and past.returned:
            value, failed = run.tape.vault.unmask(past.returned["text"]), past.returned["failed"]
        elif (decision := _about_last_attempt(slot, request, tool)) and decision["verdict"] == "resolved":
            value = run.tape.vault.unmask(decision["result"])
        else:
            tool, arguments, values = await _clear(slot, request, tool)
            if arguments != request.arguments:
                slot.note(rewritten=run.scrub(plain(arguments)))
            await slot.start(durable=not _is_safe(tool))
            work = _execute(slot, tool, arguments, values)
            value = await (work if _is_safe(tool) else slot.act(work, arguments))
    except _Failed as failure:
        value, failed = _error_text(failure), True
    except _Interrupted as interruption:
        value, interrupts = interruption.args[0], True

    try:
        sealed, event = await _conclude(slot, request, value, failed)
    except GuardrailBlockedError as error:
        await slot.fail(error, again=False)
        raise
    except BaseException:
        if slot.attempts:
            slot.set_aside(
                {
                    "text": run.scrub(text_of({"content": value.content}) if isinstance(value, ToolResult) else value),
                    "failed": failed,
                }
            )
        raise
    await slot.finish({"message": sealed.digest} | ({"interrupts": True} if interrupts else {}))
    if event:
        run.publish(event)
    return Outcome(transcript.admit(run, sealed), interrupts)


def _served(run: Run, result: Json) -> Outcome:
    sealed = run.tape.seal(run.tape.log.contents[result["message"]])
    return Outcome(transcript.admit(run, sealed), result.get("interrupts", False))


def _is_safe(tool: Tool | None) -> bool:
    """Whether it may be entered again."""
    return bool(tool and (tool.idempotent or mechanics_of(tool).wraps))


def _about_last_attempt(slot: Slot, request: ToolCall, tool: Tool | None) -> Json | None:
    """If the tool may have run and is not safe to run again, what a person decided. Pauses until one has."""
    if not slot.past or not slot.interrupted or _is_safe(tool):
        return None
    return slot.decision("unknown_outcome", slot.tape.vault.unmask(slot.past.rewritten) or request.arguments)


async def _clear(slot: Slot, request: ToolCall, tool: Tool | None) -> tuple[Tool, Json, Json]:
    """Everything that may change or stop a call. Returns its final arguments, as given and as validated."""
    run = slot.run
    request = replace(request, arguments=decoded_arguments(tool, request.arguments)) if tool else request
    asked = slot.earlier("approval") if run.tape.asked else None
    # What a person was shown is what runs, so it is not rewritten a second time.
    arguments = run.tape.vault.unmask(asked["arguments"]) if asked and asked["exact"] else await _steer(slot, request)
    if tool is None:
        names = ", ".join(spec["name"] for spec in run.offered) or "none"
        raise _Failed(f"There is no tool named {request.name}. The tools are: {names}.")
    if request.error:
        raise _Failed(request.error)
    values = _permit(run, tool, arguments)
    if asked or await _needs_approval(run, tool, arguments, values):
        decision = slot.decision("approval", arguments)
        if decision["verdict"] == "denied":
            raise _Failed(f"A person denied this call. {run.tape.vault.unmask(decision['reason'])}".strip())
        if decision["arguments"] is not None:
            arguments = run.tape.vault.unmask(decision["arguments"])
            values = _permit(run, tool, arguments)
    for policy in run.setup.policies():
        if refusal := rules_of(policy).count_call(tool.name):
            raise _Failed(refusal)
    return tool, arguments, values


async def _steer(slot: Slot, request: ToolCall) -> Json:
    run, arguments = slot.run, request.arguments
    rules = run.setup.rules("before_tool")
    if not rules and not run.hears("tool_call"):
        return arguments
    event = ToolCallEvent(run.tape.run_id, run.scope, request.name, copied(arguments), call_id=request.id)
    verdict = None
    for rule in () if request.error else rules:
        if verdict := rule.objection(await run.hook(rule, request.name, event.arguments, run.context(slot.address))):
            break
    await run.notify(event)
    arguments = plain(event.arguments)  # A copy: a stream's reader gets the event, and cannot change the call.
    run.publish(event)
    if verdict:
        raise _Interrupted(verdict.value) if verdict.action == "interrupt" else _Failed(str(verdict.value))
    if event.cancel:
        raise _Failed(event.cancel if isinstance(event.cancel, str) else "The call was cancelled.")
    return arguments  # type: ignore[no-any-return]


def _permit(run: Run, tool: Tool, arguments: Json) -> Json:
    if run.setup.forbids(tool.name):
        raise _Failed(f"The tool {tool.name} is not permitted.")
    try:
        values = mechanics_of(tool).validate(arguments)
    except Exception as error:  # A validator in a parameter's type may raise anything.
        raise _Failed(f"Invalid arguments for {tool.name}: {error}") from None
    for policy in run.setup.policies():
        if objection := rules_of(policy).objection(tool.name, arguments):
            raise _Failed(objection)
    return values


async def _needs_approval(run: Run, tool: Tool, arguments: Json, values: Json) -> bool:
    if run.tape.log.input.get("forked_from") and not _is_safe(tool):
        return True
    for setup in run.setup.binding():
        rule = tool.name in setup.tools and approval_rule_of(setup.tools[tool.name])
        if callable(rule):
            # It judges the numbers and defaults that the tool would get: "500" is no way around `amount > 100`.
            scalars = {k: v for k, v in values.items() if k not in arguments or isinstance(v, int | float | Decimal)}
            try:
                rule = await run.hook(rule, run.context(), copied(arguments) | scalars)
            except Exception as error:
                if failures.stopper(error):
                    raise
                rule = True
        if rule:
            return True
    return False


async def _execute(slot: Slot, tool: Tool, arguments: Json, values: Json) -> Any:
    run = slot.run
    for attempt in range(tool.retries + 1):
        scope = run.beneath(slot.address, f"try{attempt + 1}" if tool.retries else "")
        positional, keywords = mechanics_of(tool).bind(values, partial(run.context, slot.address))
        clock = asyncio.timeout(tool.timeout)
        try:
            async with clock:
                value: Any = await scope.inside(
                    partial(call_tool, tool, positional, keywords, _limit(run, tool.name), in_thread)
                )
        except BaseException as error:
            if stop := failures.stopper(error):
                raise stop from stop.__cause__
            if clock.expired():
                run.tape.abandoned += (f"{scope.path}@",)
            slot.check_beneath()
            if isinstance(error, ModelRetry):
                raise _Failed(error.message) from None
            lost = clock.expired() or isinstance(error, OutcomeUnknown)
            if lost and not tool.idempotent and not run.tape.replay:
                slot.decision("unknown_outcome", arguments)
            timed_out = f"{tool.name} timed out after {tool.timeout:g} seconds." if clock.expired() else None
            problem = timed_out or f"{type(error).__name__}: {error}"
            if acted := run.tape.acted_beneath(slot.address):  # Another attempt would repeat them.
                raise _Failed(f"It failed after these tools had run: {', '.join(acted)}. {problem}") from None
        else:
            slot.check_beneath()
            return value
    raise _Failed(problem)


async def _conclude(slot: Slot, request: ToolCall, value: Any, failed: bool) -> tuple[Sealed, ToolReturnEvent | None]:
    """Pass a result through the handlers and the guards."""
    run, event = slot.run, None
    limit = _limit(run, request.name)
    result = value if isinstance(value, ToolResult) else await result_of(value, limit, in_thread)
    failed = failed or result.failed
    if run.hears("tool_return"):
        event = ToolReturnEvent(run.tape.run_id, run.scope, request.name, failed, result.value, call_id=request.id)
        await run.notify(event)
        result = await result_of(event.result, limit, in_thread)
    whole = result.content
    message = result_message(request.id, whole, failed=failed)
    (masked,) = await transcript.guard(
        run, slot.address, f"out{slot.attempts}", run.setup.guards.check_input, [message]
    )
    if event and ((shown := run.tape.vault.unmask(masked["content"])) != whole or result.is_cut):
        event.result = shown  # What a guard took out stays out of the stream too.
    return run.tape.seal(masked), event


async def _replay(slot: Slot, request: ToolCall, tool: Tool | None) -> Json:
    """A sub-agent is gone through again, so that a change to it shows. With live tools, so is every tool that ran."""
    run, past = slot.run, slot.past
    assert past
    ran = past.result and past.attempts and (past.decision or {}).get("verdict") != "resolved"
    if not (tool and past.result and ran and (run.tape.replay == "live" or mechanics_of(tool).wraps == "agent")):
        return slot.recorded()
    arguments = run.tape.vault.unmask(past.rewritten) or request.arguments
    try:
        value, failed = await _execute(slot, tool, arguments, _permit(run, tool, arguments)), False
    except _Failed as failure:
        value, failed = _error_text(failure), True
    if mechanics_of(tool).wraps != "agent":
        recorded = run.tape.log.contents[past.result["message"]]
        now = (await _conclude(slot, request, value, failed))[0]
        if not run.tape.equal(recorded, now):
            raise mismatch.changed(f"the result of effect {slot.address} (call {tool.name}) differs", recorded, now)
    return past.result


def _error_text(failure: _Failed) -> str:
    return f"Error: {cut(str(failure), LONGEST_ERROR)}"


def _limit(run: Run, tool: str) -> int:
    return min([LONGEST_RESULT, *(rules_of(policy).caps.get(tool, LONGEST_RESULT) for policy in run.setup.policies())])
