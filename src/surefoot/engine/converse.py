"""Asking until there is a usable reply: through a full window, failed calls, discarded replies and invalid output."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from surefoot.engine import compaction, failures, transcript
from surefoot.engine.ask import Asked, ask
from surefoot.engine.equip import recover
from surefoot.engine.output import TEXT, Output, output_for
from surefoot.engine.run import Run, Shared
from surefoot.engine.setup import Setup
from surefoot.engine.slot import Slot
from surefoot.errors import ContextWindowExceededError, ModelRetry, OutputValidationError
from surefoot.events import ModelCallEvent, RetryEvent
from surefoot.models import resolve_model
from surefoot.types import Json, Message, Reply


class OutOfTurns(BaseException):
    """Unwinds a strategy that has had `max_turns` replies."""


async def converse(
    run: Run,
    messages: list[Message],
    tools: Callable[[], Sequence[Json]] | None = None,
    output: Output = TEXT,
    *,
    limited: bool = False,
    compact: bool = True,
) -> Reply:
    """A reply that calls tools or is a valid answer. What had to be said to the model is added to `messages`.

    `tools` is a function because a fallback brings its own. If `limited`, `max_turns` applies.
    """
    rejected = 0
    refused: ContextWindowExceededError | None = None
    while True:
        if limited and not rejected and run.turns >= run.setup.max_turns:
            raise OutOfTurns
        offered = tools() if tools else ()
        try:
            address = run.next_address()
            sealed = await transcript.seal(run, messages, address)
            shown = await compaction.fit(run, address, sealed, bool(refused), consult) if compact else sealed
            if shown is None:
                assert refused
                raise refused
            asked = await ask(run, address, shown[1:] if _is_blank(shown) else shown, offered, output.spec)
        except Exception as error:
            if compact and isinstance(error, ContextWindowExceededError) and failures.culprits(error) == [address]:
                refused = error
                continue
            refused = None
            if await recover(run, error):
                continue
            raise
        refused, reply = None, asked.reply
        run.turns += 1
        run.shared.turns += 1
        if reply.tool_calls and tools is None:  # Nobody is there to run them.
            reply = asked.reply = replace(reply, tool_calls=[], provider_data=None)
        feedback = asked.discarded
        if feedback is None and not reply.tool_calls:
            feedback = await _validate(run, asked, output)
        if asked.live and (run.handlers or run.readers):
            if feedback is not None:
                await run.emit(RetryEvent(run.tape.run_id, run.scope, feedback))
            await run.emit(ModelCallEvent(run.tape.run_id, run.scope, run.setup.model.id, reply.usage, asked.cost))
        if feedback is None:
            return reply

        if asked.discarded is None or not limited:
            rejected += 1
            if rejected > run.setup.max_retries:
                invalid = OutputValidationError(f"No valid output in {rejected} tries. {feedback}", reply.text)
                failures.blame(invalid, address)
                if not await recover(run, invalid):
                    raise invalid
                rejected, limited = 0, False
        if asked.discarded is None:
            run.shared.retry_count += 1
            messages.append(reply.message)
        correction = transcript.conceal(run, {"role": "user", "content": feedback})
        correction.correction = True
        messages.append(transcript.admit(run, correction))


async def consult(run: Run, messages: list[Message], llm: Any = None, output_type: Any = None) -> Reply:
    """A question of the engine's own. It is masked, budgeted and journaled, but no part of the conversation."""
    setup = run.setup
    own = Setup(setup.name, resolve_model(llm) if llm else setup.model, transcript.scrubbers_only(run))
    aside = Run(run.tape, own, run.budget, Shared(), f"{run.next_address()}/", run.scope, guarded=run.guarded)
    return await converse(aside, list(messages), output=output_for(output_type), compact=False)


async def checked(run: Run, text: str, output: Output) -> tuple[Any, str | None]:
    """The value of an answer, or else what to tell the model."""
    try:
        value = output.parse(text)
    except ValueError as error:
        return None, f"That answer does not fit the schema: {error}\nAnswer again, with only the corrected JSON."
    try:
        for validate in output.validators:
            value = await run.inside(partial(validate, run.context(), value))
    except ModelRetry as retry:
        return None, retry.message
    return value, None


async def _validate(run: Run, asked: Asked, output: Output) -> str | None:
    """Set `reply.output`, or return feedback. A validator may decide otherwise next time, so a refusal is recorded."""
    reply = asked.reply
    if not output.validators:
        reply.output, feedback = await checked(run, reply.text, output)
        return feedback
    # An answer that is asked for again is judged again, so each has a scope of its own.
    sealed = transcript.known(run, reply.message)
    scope = run.beneath(asked.address, f"check-{sealed.digest if sealed else ''}")
    address = scope.next_address()
    if address in run.tape.log.effects:
        return run.tape.vault.unmask(Slot(scope, address, "record", "invalid", {}).recorded()["value"])  # type: ignore[no-any-return]
    reply.output, feedback = await checked(scope, reply.text, output)
    if feedback is not None:
        masked = run.scrub(feedback)
        await Slot(scope, address, "record", "invalid", {}).finish({"value": masked})
        feedback = run.tape.vault.unmask(masked)
    return feedback


def _is_blank(messages: Sequence[Json]) -> bool:
    return bool(messages) and messages[0]["role"] == "system" and not messages[0]["content"]
