"""Steering rules and `tool_call` handlers, which may change a call's arguments or stop it."""

from collections.abc import Awaitable

from surefoot.events import ToolCallEvent
from surefoot.guardrails.pattern import texts_of
from surefoot.guardrails.scrubbing import read_texts
from surefoot.journal.codec import plain
from surefoot.kernel.checks.proposal import NotRun, Proposal, Refused
from surefoot.steering import SteeringVerdict
from surefoot.types import copied


def check(call: Proposal) -> Awaitable[None] | None:
    """Show the call to the rules and then to the handlers, if there are any, and do as they say."""
    scope = call.scope
    return _show(call) if scope.setup.rules("before_tool") or scope.hears("tool_call") else None


async def _show(call: Proposal) -> None:
    scope = call.scope
    event = ToolCallEvent(scope.run.id, scope.path, call.name, copied(call.arguments), call_id=call.request.id)
    objection = None if call.request.error else await _first_objection(call, event)
    await scope.notify(event)
    await _take_arguments(call, event)
    scope.publish(event, call.address)

    if objection and objection.action == "interrupt":
        raise NotRun(objection.value, ends_run=True)
    if objection:
        raise Refused(str(objection.value))
    if event.cancel:
        raise Refused(event.cancel if isinstance(event.cancel, str) else "The call was cancelled.")


async def _first_objection(call: Proposal, event: ToolCallEvent) -> SteeringVerdict | None:
    scope = call.scope
    for rule in scope.setup.rules("before_tool"):
        verdict = await scope.hook(rule, event.tool, event.arguments, scope.context(call.address))
        if objection := rule.objection(verdict):
            return objection
    return None


async def _take_arguments(call: Proposal, event: ToolCallEvent) -> None:
    """Give the call the arguments as the rules and handlers have left them, unless they may no longer change."""
    if call.is_fixed:
        event.arguments = copied(call.arguments)
        return
    changed = plain(event.arguments)  # A copy, so that a stream's reader, who gets the event, cannot change the call.
    if event.arguments != call.arguments:  # No guard has read what a rule or a handler has put in.
        await read_texts(call.scope.setup.guards, call.scope.run.vault, texts_of(list(changed.values())))
    call.arguments = changed
