"""Once a run has read an outsider's text, that text must not be able to aim a tool."""

from collections.abc import Awaitable, Iterator

from surefoot.guardrails import cut
from surefoot.guardrails.outsiders import marked
from surefoot.kernel.checks.proposal import Proposal, Refused
from surefoot.kernel.provenance import AnsweredCall, mark_for
from surefoot.kernel.slot import Slot
from surefoot.tools import Tool, mechanics_of
from surefoot.types import Message, Sealed, ToolCall

_MOST_NAMED = 5


def cannot_be_vouched_for(tool: Tool) -> bool:
    """Whether every call of it needs a person after an outsider's text: it acts, and has no `targets` to check.

    A sub-agent needs none, since its own calls are checked.
    """
    return not (tool.targets or tool.readonly or mechanics_of(tool).wraps == "agent")


def check(call: Proposal) -> Awaitable[None] | None:
    """Have a person decide, or refuse the call, unless each of its targets comes from someone who is trusted."""
    outsider = call.scope.run.provenance.outsider
    return _check_after(outsider, call) if outsider else None


async def _check_after(outsider: str, call: Proposal) -> None:
    scope = call.scope
    if call.slot.attempts:  # It is entered again. Its arguments were judged, and no text read since has shaped them.
        return
    if cannot_be_vouched_for(call.tool):
        objections = [f"{call.tool.name} has a side effect, and declares no targets that could be checked."]
    else:
        objections = await _objections(call) if call.tool.targets else []
    if not objections:
        return
    reason = " ".join([f"The run has read an outsider's text, in {outsider}.", *objections[:_MOST_NAMED]])
    if len(objections) > _MOST_NAMED:
        reason += f" There are {len(objections) - _MOST_NAMED} more."
    if any(setup.on_untrusted == "deny" for setup in scope.setup.binding()):
        raise Refused(f"This call was not made. Tell the user, and try no other way. {reason}")
    call.reasons.append(cut(reason, 4000))


async def _objections(call: Proposal) -> list[str]:
    """A sentence for each target that nobody who is trusted has named."""
    evidence = await call.scope.run.provenance.evidence()
    fields = {*_field_names(call.tool.spec["parameters"])}
    return evidence.objections(call.arguments, call.tool.targets, fields)


def _field_names(schema: object) -> Iterator[str]:
    """The keys that a tool's author chose. Any other key in a target is the model's, and is a target too."""
    if isinstance(schema, dict):
        if isinstance(schema.get("properties"), dict):
            yield from schema["properties"]
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from _field_names(part)


def sealed_result(slot: Slot, tool: Tool | None, masked: Message) -> Sealed:
    """Store a call's result with who wrote it: the tool, an outsider, or a model that the tool has asked."""
    if tool and tool.untrusted and _has_run(slot, masked):
        masked = marked(masked, mark_for(tool))
    by_model = slot.run.provenance.has_delegated(slot.address)
    for effect in slot.run.replay.effects_beneath(slot.address):
        by_model |= effect.kind == "ask" and not effect.address.in_aside
    return slot.run.recorder.seal(masked, "model" if by_model else "tool")


def note_result(slot: Slot, request: ToolCall, tool: Tool | None, result: Sealed, *, is_served: bool) -> None:
    """Tell the run's provenance what it has now read.

    A call that is served from the journal stands for those of its sub-agents too, which are not gone through.
    """
    run = slot.run
    for effect in run.replay.effects_beneath(slot.address) if is_served else ():
        if effect.kind == "call" and effect.result and "message" in effect.result:
            run.provenance.note_recorded_call(effect, run.recorder.stored_message(effect.result["message"]))
    rewritten = slot.head.get("rewritten", slot.past.rewritten if slot.past else None)
    given = [request.arguments, rewritten]
    has_run = _has_run(slot, result)
    is_as_asked = rewritten is None
    answered = AnsweredCall(slot.name, tool, given, result, result.origin, has_run, is_as_asked)
    run.provenance.note_call(result.digest, answered)


def _has_run(slot: Slot, result: Message | Sealed) -> bool:
    """A result that a person or an evaluation supplied counts as the tool's own."""
    return slot.attempts > 0 or not result.get("is_error")
