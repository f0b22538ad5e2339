"""Asking until there is a usable reply: through a full window, failed calls, discarded replies and invalid output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from surefoot.callbacks import resolved
from surefoot.config import setting
from surefoot.conversation import agents, past, sources
from surefoot.conversation.asking import Asked, ask, catch_up, seal
from surefoot.conversation.context.shaping import Draft, Leeway, shape
from surefoot.conversation.output import TEXT, Output, output_for
from surefoot.conversation.scope import ChatScope
from surefoot.conversation.setup import AgentSetup
from surefoot.errors import ContextWindowExceededError, ModelRetry, OutputValidationError
from surefoot.events import ModelCallEvent, RetryEvent, TextEvent
from surefoot.guardrails import GuardrailPipeline
from surefoot.journal.log.address import Address
from surefoot.kernel import Scope, Shared, failures, record
from surefoot.models import resolve_model
from surefoot.types import Json, Message, Reply, Sealed

Offer = Callable[[], Sequence[Json]]  # A function, because a fallback brings its own tools.

_EMPTY = "Your reply was empty. Give your answer."
_CUT = "That answer was cut off at the output limit. Answer again, more briefly, with only the JSON."


class OutOfTurns(BaseException):
    """Unwinds a strategy that has had `max_turns` replies."""


@dataclass(slots=True)
class Wanted:
    """What makes a reply usable."""

    tools: Offer | None = None
    output: Output = TEXT
    counts_turns: bool = False  # `max_turns` applies.
    leeway: Leeway = "summarised"  # What the request may leave out.
    # Text that was cut off at the output limit is an error, except for a caller that marks it as that for its own.
    marks_cut_text: bool = False


def is_out_of_turns(scope: ChatScope) -> bool:
    first, own = scope.setup.binding()[0], scope.turns - scope.turns_before_handoff
    return (scope.turns >= first.max_turns or own >= scope.setup.max_turns) and not past.took_more_turns(scope)


async def usable_reply(scope: ChatScope, messages: list[Message], wanted: Wanted) -> Asked:
    """A reply that calls tools or is a valid answer. What had to be said to the model is added to `messages`."""
    rejected, again, was_empty, counts_turns = 0, False, False, wanted.counts_turns
    too_long: ContextWindowExceededError | None = None
    while True:
        if counts_turns and not rejected and is_out_of_turns(scope):
            raise OutOfTurns
        await agents.follow_fallback(scope)
        address = scope.place("ask")
        try:
            asked = await _ask(scope, address, messages, wanted, too_long, again)
        except Exception as error:
            again, is_own = True, failures.culprits(error) == [address]
            too_long = (
                error
                if wanted.leeway != "nothing" and is_own and isinstance(error, ContextWindowExceededError)
                else None
            )
            if too_long or await agents.recover(scope, error, past.asked_again(scope, address)):
                continue
            raise
        again, too_long, reply = True, None, asked.reply
        scope.turns += 1
        scope.progress.turns += 1
        is_empty = not (wanted.output.spec or reply.text.strip() or reply.tool_calls or reply.finish == "length")
        if reply.tool_calls and wanted.tools is None:  # Nobody is there to run them.
            reply = asked.reply = replace(reply, tool_calls=[], provider_data=None)

        feedback = asked.discarded
        asks_for_more = is_empty and not was_empty and feedback is None and past.may_ask_again(scope, asked)
        if asks_for_more:
            feedback, was_empty = _EMPTY, True
        elif feedback is None and not reply.tool_calls:
            feedback = past.feedback_on(scope, address) or await _validate(scope, address, asked, wanted)
            if feedback is not None and asked.recorded:
                past.expect_what_followed(scope, asked.recorded)
        if scope.handlers or scope.readers:
            await _tell_of_reply(scope, asked, feedback)
        if feedback is None:
            return asked

        if asks_for_more:
            counts_turns = False
        elif asked.discarded is None or not counts_turns:
            rejected += 1
            if rejected > scope.setup.max_retries:
                await _give_up(scope, address, f"No valid output in {rejected} tries. {feedback}", reply)
                rejected, counts_turns = 0, False
        if asked.discarded is None and not asks_for_more:
            scope.shared.retry_count += 1
            messages.append(reply.message)
        correction = scope.transcript.masked({"role": "user", "content": feedback}, "engine")
        correction.correction = True
        messages.append(scope.transcript.with_real_values(correction))


async def _tell_of_reply(scope: ChatScope, asked: Asked, feedback: str | None = None, *, has_text: bool = True) -> None:
    """Emit the `model_call` event. `has_text` is false for a reply whose text is not for the reader."""
    run_id = scope.run.id
    cost = asked.recorded.cost if asked.recorded else asked.cost
    event = ModelCallEvent(run_id, scope.path, asked.model, asked.reply.usage, cost)
    if asked.recorded is None:
        if feedback is not None:
            await scope.emit(RetryEvent(run_id, scope.path, feedback))
        await scope.emit(event, asked.address)
    elif scope.was_missed("model_call", asked.address):
        if has_text and feedback is None and asked.reply.text and scope.hears("text"):
            scope.publish(TextEvent(run_id, scope.path, asked.reply.text))
        scope.publish(event, asked.address)


async def _ask(
    scope: ChatScope, address: Address, messages: list[Message], wanted: Wanted, too_long: Exception | None, again: bool
) -> Asked:
    run = scope.run
    standing = await catch_up(scope, messages, address)
    if scope.setup.sources and wanted.tools:
        await sources.refresh(scope, address)
    offered = wanted.tools() if wanted.tools else ()
    if (
        scope.setup.has_switched_tools
        and offered
        and not (standing and address.aside("enabled") not in run.replay.past)
    ):
        off = await record(scope.at(address.aside("enabled")), "disabled", partial(_disabled, scope))
        offered = [spec for spec in offered if spec["name"] not in off]
    sealed = await seal(scope, messages, address)
    shown = await shape(scope, address, Draft(sealed, offered), wanted.leeway, too_long, _summarise)
    offered, output = past.as_described_then(scope, address, shown.tools, wanted.output)
    asked = await ask(scope, address, _without_blank_instructions(shown.messages), offered, output, again=again)
    scope.transcript.view.answered_count = len(sealed)
    return asked


async def _disabled(scope: ChatScope) -> list[str]:
    tools = scope.setup.tools.values()
    return [tool.name for tool in tools if tool.enabled and not await resolved(tool.enabled(scope.context()))]


async def _give_up(scope: ChatScope, address: Address, why: str, reply: Reply) -> None:
    """Raise, unless the agent's retries or its fallback allow another go."""
    error = OutputValidationError(why, reply.text)
    failures.blame(error, address)
    if not await agents.recover(scope, error, past.asked_again(scope, address)):
        raise error


async def consult(scope: Scope, messages: list[Message], llm: Any = None, output_type: Any = None) -> Reply:
    """A question of Surefoot's own, as for a guard or a summary. It is masked, budgeted and journaled like any other.

    It goes to `llm`, or else to the scope's model, and is no part of the conversation.
    """
    return (await _ask_aside(scope, messages, llm, output_type)).reply


async def _summarise(scope: ChatScope, messages: list[Message]) -> Reply:
    asked = await _ask_aside(scope, messages, scope.setup.context.summary_model, None)
    await _tell_of_reply(scope, asked, has_text=False)
    return asked.reply


async def _ask_aside(scope: Scope, messages: list[Message], llm: Any, output_type: Any) -> Asked:
    guards = GuardrailPipeline(list(scope.setup.guards.scrubbers))
    model = resolve_model(llm) if llm else scope.setup.model or resolve_model(setting("model", "auto"))
    aside = ChatScope.of(
        scope.at(scope.place("question")), AgentSetup(name=scope.setup.name, model=model, guards=guards)
    )
    aside.shared = Shared(consult, scope.shared.labels, scope.budgets)
    aside.handlers = {}
    aside.readers = ()
    if isinstance(scope, ChatScope):
        aside.transcript = scope.transcript.aside(guards)
    return await usable_reply(aside, list(messages), Wanted(output=output_for(output_type), leeway="nothing"))


async def checked(scope: ChatScope, text: str, output: Output) -> tuple[Any, str | None]:
    """The value of an answer, or else what to tell the model."""
    try:
        value = output.parse(text)
    except ValueError as error:
        return None, f"{past.MISFIT}{error}\nAnswer again, with only the corrected JSON."
    try:
        for validate in output.validators:
            value = await scope.inside(partial(validate, scope.context(), value))
    except ModelRetry as retry:
        return None, retry.message
    return value, None


async def _validate(scope: ChatScope, address: Address, asked: Asked, wanted: Wanted) -> str | None:
    """Set `reply.output`, or return feedback. A validator may decide otherwise next time, so a refusal is recorded."""
    reply, output = asked.reply, wanted.output
    if reply.finish == "length" and output.adapter:  # Whatever looks like a value in it may be half of one, or a draft.
        return (await checked(scope, reply.text, replace(output, validators=())))[1] or _CUT
    if reply.finish == "length" and not wanted.marks_cut_text:
        error = OutputValidationError(f"The answer of {scope.setup.name} was cut off. Raise max_tokens.", reply.text)
        failures.blame(error, address)
        raise error
    if not output.validators:
        reply.output, feedback = await checked(scope, reply.text, output)
        return feedback
    # An answer that is asked for again is judged again, so each has a scope of its own.
    sealed = scope.transcript.sealed_form(reply.message)
    if sealed and asked.recorded and asked.recorded.result:  # A new guard may have masked it again since.
        sealed = scope.run.recorder.stored_message(asked.recorded.result["message"])
    judging = scope.at(address.validators_of(sealed.digest if sealed else ""))
    verdict = judging.place("record")
    feedback = None
    if verdict not in scope.run.log.effects:
        reply.output, feedback = await checked(judging, reply.text, output)
        if feedback is None:
            return None
    return await record(judging, "invalid", lambda: feedback, address=verdict)  # type: ignore[no-any-return]


def _without_blank_instructions(messages: list[Sealed]) -> list[Sealed]:
    return messages[1:] if messages and messages[0]["role"] == "system" and not messages[0]["content"] else messages
