"""Steering rules and `tool_call` handlers, which may change a call's arguments or stop it."""

from surefoot.events import ToolCallEvent
from surefoot.guardrails.pattern import texts_of
from surefoot.guardrails.scrubbing import read_texts
from surefoot.journal.codec import plain
from surefoot.kernel.checks.proposal import NotRun, Proposal, Refused
from surefoot.types import copied


async def check(call: Proposal) -> None:
    scope, request = call.scope, call.request
    rules = scope.setup.rules("before_tool")
    if not rules and not scope.hears("tool_call"):
        return
    name = call.found.name if call.found else request.name  # Rules are written for today's names.
    event = ToolCallEvent(scope.run.id, scope.path, name, copied(call.arguments), call_id=request.id)
    verdict = None
    for rule in () if request.error else rules:
        if verdict := rule.objection(await scope.hook(rule, name, event.arguments, scope.context(call.slot.address))):
            break
    await scope.notify(event)
    if call.is_fixed:
        event.arguments = copied(call.arguments)
    else:
        if event.arguments != call.arguments:  # No guard has read what a rule or a handler has put in.
            await read_texts(scope.setup.guards, scope.run.vault, texts_of(list(plain(event.arguments).values())))
        call.arguments = plain(event.arguments)  # A copy: a stream's reader gets the event, and cannot change the call.
    scope.publish(event, call.slot.address)
    if verdict:
        raise NotRun(verdict.value, ends_run=True) if verdict.action == "interrupt" else Refused(str(verdict.value))
    if event.cancel:
        raise Refused(event.cancel if isinstance(event.cancel, str) else "The call was cancelled.")
