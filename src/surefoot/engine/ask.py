"""The effect `ask`: one question to a model, served from the journal or asked live."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from surefoot.engine import attempts, tracing, transcript
from surefoot.engine.run import Run
from surefoot.engine.slot import Slot
from surefoot.engine.transcript import Thread
from surefoot.errors import ModelRefusalError
from surefoot.events import TextEvent
from surefoot.guardrails import cut
from surefoot.journal.codec import decode, plain
from surefoot.types import Json, Reply, Sealed, ToolCall, Usage

FRAMING = 256  # Tokens allowed for whatever a provider puts around newly added messages.


@dataclass(slots=True)
class Asked:
    reply: Reply  # With real values.
    address: str
    live: bool
    cost: float
    discarded: str | None  # A steering rule's feedback.


async def ask(run: Run, address: str, sealed: list[Sealed], tools: Sequence[Json], output: Json | None) -> Asked:
    thread, setup = transcript.thread_of(run), run.setup
    keep = _common(thread.sent, sealed)
    request: Json = {"after": thread.address, "keep": keep} if keep else {}
    request["add"] = [message.digest for message in sealed[keep:]]
    settings = setup.settings
    # A choice that forces a call holds until one is made; otherwise the model could never answer.
    if settings.tool_choice and (not tools or (run.calls and settings.tool_choice != "none")):
        settings = replace(settings, tool_choice=None)
    if thread.described[0] != (tools, output, settings):
        given = settings._given()
        parts = (tools and run.tape.keep(list(tools))[0], output, given and run.scrub(plain(given)))
        named = zip(("tools", "output", "settings"), parts, strict=True)
        thread.described = ((tools, output, settings), {name: part for name, part in named if part})
    head, model = thread.described[1], setup.model.id
    slot = Slot(run, address, "ask", model, request | head)

    if slot.served:
        assert slot.past
        result = slot.recorded()
        message = run.tape.seal(run.tape.log.contents[result["message"]])
        reply = _reply(run, message, result)
        asked, model = Asked(reply, address, False, 0.0, run.tape.vault.unmask(result.get("discarded"))), slot.past.name
    else:
        stream = run.hears("text") and setup.guards.streams
        measured = _measured(thread, sealed, keep) if thread.head == (model, head) else None
        question = attempts.Question(sealed, tools, settings, output, stream, measured)
        paid = None
        with tracing.span("ask", run, (slot, sealed, settings)):
            try:
                paid = await attempts.obtain(slot, question)
                asked, result = await _vet(slot, paid, stream)
            except Exception as error:
                await slot.fail(error, paid.spend if paid else None)
                raise
            except BaseException:
                if paid:
                    slot.settle(paid.spend)
                raise
            await slot.finish(result, paid.spend)
        reply = asked.reply

    thread.address, thread.sent, thread.head = address, sealed, (model, head)
    thread.tokens = 0 if reply.usage.estimated else reply.usage.input_tokens
    thread.unseen = reply.usage.output_tokens if reply.provider_data else 0
    return asked


async def _vet(slot: Slot, paid: attempts.Paid, streamed: bool) -> tuple[Asked, Json]:
    """Put a live reply through the output guards and the steering rules."""
    run, usage = slot.run, paid.reply.usage
    masked = await transcript.guard(run, slot.address, f"out{slot.attempts}", run.setup.guards.check_output, paid.reply)
    text = run.tape.vault.unmask(masked.text)
    if paid.cut_by_budget:
        raise run.budget.exceeded("The answer was cut short to stay within what was left", partial=text)
    if masked.finish == "refusal":
        raise ModelRefusalError(
            f"{slot.name} declined to answer{f': {cut(text, 500)}' if text else ''}. Reword the task."
        )
    if text and not streamed and run.hears("text"):
        await run.emit(TextEvent(run.tape.run_id, run.scope, text))
    message = run.tape.seal(masked.message)
    counts = [usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.cache_write_tokens, usage.estimated]
    result: Json = {"message": message.digest, "finish": masked.finish, "usage": counts}
    if unreadable := {call.id: call.error for call in masked.tool_calls if call.error}:
        result["unreadable"] = run.scrub(unreadable)
    asked = Asked(_reply(run, message, result), slot.address, True, paid.spend.dollars, None)
    for rule in run.setup.rules("after_model"):
        if verdict := rule.objection(await run.hook(rule, asked.reply, run.context(slot.address))):
            result["discarded"] = run.scrub(str(verdict.value))
            asked.discarded = run.tape.vault.unmask(result["discarded"])
            break
    return asked, result


def _reply(run: Run, sealed: Sealed, result: Json) -> Reply:
    """Live and recorded replies are both made here, from what the journal holds, so that they cannot differ."""
    message, unreadable = transcript.admit(run, sealed), result.get("unreadable", {})
    calls = [
        ToolCall(c["id"], c["function"]["name"], decode(c["function"]["arguments"]), unreadable.get(c["id"]))
        for c in message.get("tool_calls", ())
    ]
    usage = Usage(*result["usage"])
    reply = Reply(message["content"] or "", calls, result["finish"], usage, message.get("provider_data"))
    reply._message = message
    return reply


def _common(old: list[Sealed], new: list[Sealed]) -> int:
    if new[: len(old)] == old:
        return len(old)
    return next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a.digest != b.digest), len(new))


def _measured(thread: Thread, sealed: list[Sealed], keep: int) -> int | None:
    """A tighter bound on input tokens: the provider's count for the last request, and a token for each new byte."""
    if not thread.tokens or keep < len(thread.sent):
        return None
    bound = thread.tokens + thread.unseen + FRAMING
    for message in sealed[keep:]:
        if isinstance(message.get("content"), list):  # It may hold an image or a file.
            return None
        bound += message.size
    return bound
