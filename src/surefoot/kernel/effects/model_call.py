"""One model call, from the question to the guarded and recorded reply."""

from dataclasses import dataclass

from pydantic_core import from_json

from surefoot.errors import ModelRefusalError
from surefoot.guardrails import cut
from surefoot.guardrails.vault import unmasked
from surefoot.journal.log.address import Address
from surefoot.journal.log.entries import Head, Result
from surefoot.journal.log.folding import RecordedEffect, usage_of, usage_row
from surefoot.kernel import tracing
from surefoot.kernel.effects import attempts, streaming
from surefoot.kernel.effects.question import (
    OPTIONS,
    Question,
    SentRequest,
    as_recorded,
    as_sent,
    measured_bound,
    stored_form,
)
from surefoot.kernel.guarding import guard_output
from surefoot.kernel.scope import Scope
from surefoot.kernel.slot import Slot
from surefoot.types import Message, Reply, Sealed, ToolCall, Usage, reply_from


@dataclass(slots=True)
class ModelCall:
    """A model call that is being made live, as a tracer sees it."""

    address: Address
    question: Question
    received: Reply | None = None  # As the provider gave it, before the guards.


@dataclass(slots=True)
class ModelAnswer:
    """What a model call came to. It is built from the same stored data whether it was made now or long ago."""

    message: Sealed  # The reply, masked.
    result: Result
    usage: Usage
    request: SentRequest  # What the next question in the same conversation `follows`.
    recorded: RecordedEffect | None  # None if it was asked live.
    cost: float  # Dollars, in this pass.

    def reply(self, message: Message) -> Reply:
        """The answer as a Reply, whose `message` is the given form of `self.message` with real values."""
        return _reply(message, self.result, self.usage)


async def ask_model(scope: Scope, question: Question, address: Address) -> ModelAnswer:
    """Ask a model at this address, or serve the reply that is recorded there.

    Raises ProviderError once the retries are used up, BudgetExceededError if there is no room for the call, and
    GuardrailBlockedError or ModelRefusalError for a reply that cannot be used. A recorded failure is raised again.
    """
    run = scope.run
    sent = as_sent(scope, question, address)
    request = stored_form(run.log, sent, question.follows)
    head: Head = {"kind": "ask", "name": sent.model, "request": request, "again": question.again}
    slot = Slot(scope, address, head)
    if slot.is_served:
        return _served(slot, question, sent)

    slot.enter()
    call = ModelCall(address, question)
    with tracing.span("ask", scope, call):
        await run.go_live(address, "harmless")
        unsettled = None  # What the reply has cost, until the journal has been told.
        try:
            # Each attempt is reserved, written ahead, sent and settled by itself.
            paid = await attempts.obtain(slot, question, measured_bound(question, sent, request.get("keep", 0)))
            call.received = paid.reply
            unsettled = None if paid.is_settled else paid.spend
            slot.check_beneath()
            slot.leave()
            message, result = await _guarded(slot, question, paid)
        except BaseException as error:
            if isinstance(error, Exception):
                await slot.fail(error, unsettled)
            elif unsettled:
                slot.settle(unsettled)
            raise
        await slot.finish(result, unsettled)
    return _answer(message, result, sent, None, paid.spend.dollars)


async def _guarded(slot: Slot, question: Question, paid: attempts.Paid) -> tuple[Sealed, Result]:
    """Put a live reply through the output guards and the steering rules. Gives it as stored, and its result."""
    scope = slot.scope
    masked = await guard_output(scope, slot.address, f"out{slot.attempts}", paid.reply)
    text = scope.unmask(masked.text)
    if paid.cut_by:
        raise paid.cut_by("The answer was cut short to stay within what was left", text)
    if masked.finish == "refusal":
        why = f": {cut(text, 500)}" if text else ""
        raise ModelRefusalError(f"{slot.name} declined to answer{why}. Reword the task.")
    if (scope.handlers or scope.readers) and not paid.was_streamed:
        if reasoning := paid.reply.reasoning:
            await streaming.tell_reasoning(scope, slot.address, f"reasoning{slot.attempts}", reasoning)
        await streaming.tell_whole(scope, question, text, is_complete=masked.finish != "length")

    message = slot.run.recorder.seal(masked.message, "model")
    result: Result = {"message": message.digest, "finish": masked.finish, "usage": usage_row(paid.reply.usage)}
    unreadable = {}
    for call in masked.tool_calls:
        if call.error:
            unreadable[call.id] = call.error
    if unreadable:
        result["unreadable"] = scope.scrub(unreadable)
    for rule in scope.setup.rules("after_model"):
        reply = _reply(unmasked(slot.run.vault, message), result, usage_of(result))
        if verdict := rule.objection(await scope.hook(rule, reply, scope.context(slot.address))):
            result["discarded"] = scope.scrub(str(verdict.value))
            break
    return message, result


def _served(slot: Slot, question: Question, today: SentRequest) -> ModelAnswer:
    result = slot.recorded()
    assert slot.past
    # The next request continues the recorded one, which is not always what today's code would have sent.
    then = as_recorded(slot.run.log, slot.past, question.follows)
    if slot.run.mode.past_stands:
        _note_changes(slot.scope, then, today)
    message = slot.run.recorder.stored_message(result["message"])
    return _answer(message, result, then, slot.past, 0.0)


def _answer(
    message: Sealed, result: Result, request: SentRequest, recorded: RecordedEffect | None, cost: float
) -> ModelAnswer:
    """The answer for what is stored. The request learns what the provider has counted for it."""
    usage = usage_of(result)
    request.tokens = 0 if usage.estimated else usage.input_tokens
    request.uncounted = usage.output_tokens if message.get("provider_data") else 0
    return ModelAnswer(message, result, usage, request, recorded, cost)


def _note_changes(scope: Scope, then: SentRequest, today: SentRequest) -> None:
    """Note what a deploy has changed in a request. Only a scope's latest counts: earlier ones may be older still."""
    contents = scope.run.log.contents
    old_instructions, new_instructions = (
        [contents[name] for name in request.ids if contents[name]["role"] == "system"][:1] for request in (then, today)
    )
    what = []
    if old_instructions != new_instructions:
        what.append("instructions")
    if then.ids[len(old_instructions) :] != today.ids[len(new_instructions) :]:
        what.append("prompts")
    what += [name for key, name in OPTIONS.items() if then.options.get(key) != today.options.get(key)]
    if then.model != today.model:
        what.append("model")
    changes = scope.run.replay.changes
    changes.pop(scope.address, None)
    if what:
        changes[scope.address] = (then.address, what)


def _reply(message: Message, result: Result, usage: Usage) -> Reply:
    unreadable = result.get("unreadable", {})
    calls = []
    for call in message.get("tool_calls", ()):
        function = call["function"]
        calls.append(
            ToolCall(call["id"], function["name"], from_json(function["arguments"]), unreadable.get(call["id"]))
        )
    return reply_from(message, calls, result["finish"], usage)
