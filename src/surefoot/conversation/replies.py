"""Asking until there is a usable reply: through a full window, failed calls, discarded replies and invalid output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from surefoot.callbacks import resolved
from surefoot.config import setting
from surefoot.conversation import agents, past, sources
from surefoot.conversation.asking import Asked, ask, catch_up, guard_and_seal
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

ToolsOnOffer = Callable[[], Sequence[Json]]  # A function, because a fallback brings its own tools.

_EMPTY = "Your reply was empty. Give your answer."
_CUT = "That answer was cut off at the output limit. Answer again, more briefly, with only the JSON."


class OutOfTurns(BaseException):
    """Unwinds a strategy that has had `max_turns` replies."""


@dataclass(slots=True)
class Wanted:
    """What a caller wants of a reply."""

    tools: ToolsOnOffer | None = None  # With None, any tool calls in the reply are dropped.
    output: Output = TEXT
    counts_turns: bool = False  # `max_turns` applies.
    leeway: Leeway = "summarised"  # What the request may leave out.
    # Text that was cut off at the output limit is an error, unless the caller tells its own caller of that.
    marks_cut_text: bool = False


def is_out_of_turns(scope: ChatScope) -> bool:
    """Whether the run has had its `max_turns` replies, or the agent that it was handed to has had its own."""
    setup = scope.setup
    run_is_out = scope.turns >= setup.first.max_turns
    agent_is_out = scope.turns - scope.turns_before_handoff >= setup.max_turns
    return (run_is_out or agent_is_out) and not past.took_more_turns(scope)


async def usable_reply(scope: ChatScope, messages: list[Message], wanted: Wanted) -> Asked:
    """Ask until a reply calls tools or is a valid answer. What had to be said to the model is added to `messages`.

    Raises:
        OutOfTurns: If `wanted.counts_turns`, and there are none left.
        OutputValidationError: If the answer is still not valid after `max_retries` corrections.
        SurefootError: If a model call fails, and neither `retries` nor a `fallback` is left.
    """
    counts_turns = wanted.counts_turns
    rejected = 0  # How many answers have been sent back.
    was_empty = False  # An empty reply is followed up once.
    is_follow_up = False
    while True:
        if counts_turns and not rejected and is_out_of_turns(scope):
            raise OutOfTurns
        asked = await _any_reply(scope, messages, wanted, is_follow_up)
        is_follow_up = True
        scope.turns += 1
        scope.progress.turns += 1
        is_empty = _is_empty(asked.reply, wanted)
        if asked.reply.tool_calls and wanted.tools is None:  # Nobody is there to run them.
            asked.reply = replace(asked.reply, tool_calls=[], provider_data=None)

        asks_for_more = is_empty and not was_empty and asked.discarded is None and past.may_ask_again(scope, asked)
        feedback = _EMPTY if asks_for_more else asked.discarded
        if feedback is None and not asked.reply.tool_calls:
            feedback = await _objection(scope, asked, wanted)
        if scope.handlers or scope.readers:
            await _tell_of_reply(scope, asked, feedback)
        if feedback is None:
            return asked

        if asks_for_more:
            was_empty = True
            counts_turns = False
        elif asked.discarded is None or not counts_turns:  # Otherwise `max_turns` bounds a steering rule's refusals.
            rejected += 1
            if rejected > scope.setup.max_retries:
                await _give_up(scope, asked, f"No valid output in {rejected} tries. {feedback}")
                rejected = 0
                counts_turns = False
        if asked.discarded is None and not asks_for_more:
            scope.shared.retry_count += 1
            messages.append(asked.reply.message)
        correction = scope.transcript.masked({"role": "user", "content": feedback}, "engine")
        correction.correction = True
        messages.append(scope.transcript.with_real_values(correction))


async def _any_reply(scope: ChatScope, messages: list[Message], wanted: Wanted, is_follow_up: bool) -> Asked:
    """Ask until a call succeeds: with less if the request was too long, and through `retries` and the `fallback`."""
    too_long: ContextWindowExceededError | None = None
    while True:
        if scope.setup.fallback:
            await agents.follow_fallback(scope, scope.setup.fallback)
        address = scope.place("ask")
        try:
            return await _ask(scope, address, messages, wanted, too_long, is_follow_up)
        except Exception as error:
            is_follow_up = True
            too_long = None
            is_own = failures.culprits(error) == [address]  # It is not that of a guard's or a summary's call.
            if isinstance(error, ContextWindowExceededError) and is_own and wanted.leeway != "nothing":
                too_long = error
            elif not await agents.recover(scope, error, past.asked_again(scope, address)):
                raise


def _is_empty(reply: Reply, wanted: Wanted) -> bool:
    """A typed answer is never just empty: it is not valid."""
    return not (wanted.output.spec or reply.text.strip() or reply.tool_calls or reply.finish == "length")


async def _objection(scope: ChatScope, asked: Asked, wanted: Wanted) -> str | None:
    """What to tell the model if its answer cannot be used. Otherwise None, and the reply has its `output`."""
    feedback = past.feedback_on(scope, asked.address) or await _validate(scope, asked, wanted)
    if feedback is not None and asked.recorded:
        past.expect_what_followed(scope, asked.recorded)
    return feedback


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
    """One model call: its tools, its guarded messages, what it is shown of those, and the call itself."""
    standing = await catch_up(scope, messages, address) if scope.run.mode.past_stands else None
    if scope.setup.sources and wanted.tools:
        await sources.refresh(scope, address)
    offered = wanted.tools() if wanted.tools else ()
    if offered and scope.setup.has_switched_tools:
        aside = address.aside("enabled")
        predates_switches = standing is not None and aside not in scope.run.replay.past
        if not predates_switches:
            disabled = await record(scope.at(aside), "disabled", partial(_disabled, scope))
            offered = [spec for spec in offered if spec["name"] not in disabled]
    sealed = scope.transcript.sealed(messages) or await guard_and_seal(scope, messages, address)
    shown = await shape(scope, address, Draft(sealed, offered), wanted.leeway, too_long, _summarise)
    offered, output = past.as_described_then(scope, address, shown.tools, wanted.output)
    asked = await ask(scope, address, _without_blank_instructions(shown.messages), offered, output, again=again)
    scope.transcript.view.answered_count = len(sealed)
    return asked


async def _disabled(scope: ChatScope) -> list[str]:
    tools = scope.setup.tools.values()
    return [tool.name for tool in tools if tool.enabled and not await resolved(tool.enabled(scope.context()))]


async def _give_up(scope: ChatScope, asked: Asked, why: str) -> None:
    """Raise, unless the agent's retries or its fallback allow another go."""
    error = OutputValidationError(why, asked.reply.text)
    failures.blame(error, asked.address)
    if not await agents.recover(scope, error, past.asked_again(scope, asked.address)):
        raise error


async def consult(scope: Scope, messages: list[Message], llm: Any = None, output_type: Any = None) -> Reply:
    """The reply to a question of Surefoot's own, such as a guard's. It is masked, budgeted and journaled as any is.

    It goes to `llm`, or else to the scope's model, and is no part of the conversation. It raises as `usable_reply`.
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
    """Parse and validate an answer. Gives its value and None, or else None and what to tell the model."""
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


async def _validate(scope: ChatScope, asked: Asked, wanted: Wanted) -> str | None:
    """Set `reply.output`, or return feedback. A validator may decide otherwise next time, so a refusal is recorded."""
    address = asked.address
    reply = asked.reply
    output = wanted.output
    if reply.finish == "length" and output.adapter:  # Whatever looks like a value in it may be half of one, or a draft.
        _, misfit = await checked(scope, reply.text, replace(output, validators=()))
        return misfit or _CUT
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
