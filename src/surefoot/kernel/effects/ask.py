"""The effect `ask`: one question to a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from pydantic_core import from_json

from surefoot.errors import ModelRefusalError
from surefoot.events import PartialEvent, TextEvent
from surefoot.guardrails import cut
from surefoot.journal.codec import plain
from surefoot.journal.log.entries import Request, Result
from surefoot.journal.log.folding import RecordedEffect, usage_of, usage_row
from surefoot.kernel import guarding
from surefoot.kernel.effects import attempts
from surefoot.kernel.effects.perform import Effect
from surefoot.kernel.output import Output
from surefoot.kernel.partial import PartialOutput
from surefoot.kernel.scope import Scope
from surefoot.kernel.slot import Slot
from surefoot.kernel.transcript import LastRequest
from surefoot.types import Json, Message, ModelSettings, Reply, Sealed, ToolCall, digests, given_settings, reply_from

FRAMING = 256  # Tokens allowed for whatever a provider puts around newly added messages.
_OPTIONS = {"tools": "tools", "output": "output type", "settings": "settings"}  # And what a person calls each.


@dataclass(slots=True)
class Asked:
    reply: Reply  # With real values.
    recorded: RecordedEffect | None  # None if it was asked live.
    cost: float
    discarded: str | None  # A steering rule's feedback.


class AskEffect(Effect[attempts.Paid, Asked]):
    span = "ask"
    received: Reply | None = None  # As the provider gave it, before the guards.

    def __init__(
        self, scope: Scope, messages: list[Sealed], tools: Sequence[Json], output: Output, *, again: bool
    ) -> None:
        self.scope, self.messages, self.tools, self.output = scope, messages, tools, output.spec
        self._partial = output if output.adapter and scope.hears("partial") else None
        last, settings = scope.transcript.last, scope.setup.settings
        # A choice that forces a call holds until one is made; otherwise the model could never answer.
        if settings.tool_choice and (not tools or (scope.calls and settings.tool_choice != "none")):
            settings = replace(settings, tool_choice=None)
        self.settings, self._options = settings, _options(scope, tools, output.spec, settings)
        self._ids = digests(messages)
        self._kept = _common(last.ids, self._ids)
        request: Request = {"after": last.address, "keep": self._kept} if self._kept else {}
        request["add"] = scope.execution.log.abbreviate(self._ids[self._kept :])
        self.head = {
            "kind": "ask",
            "name": scope.setup.model.id,
            "request": {**request, **self._options},
            "again": again,
        }
        self._streams = (scope.hears("text") or bool(self._partial)) and scope.setup.guards.streams
        self._reply: Reply | None = None
        self._cost = 0.0

    async def do(self, slot: Slot) -> attempts.Paid:
        """Each attempt is reserved, written ahead and settled by itself."""
        if self._partial and slot.execution.recorder:
            slot.execution.recorder.expect_typed(self.scope.path, wrapped=self._partial.wrapped)
        question = attempts.Question(
            self.messages, self.tools, self.settings, self.output, self._streams, self._measured(), self._partial
        )
        paid = await attempts.obtain(slot, question)
        self.spend, self._cost = None if paid.is_settled else paid.spend, paid.spend.dollars
        self.received = paid.reply
        return paid

    def _measured(self) -> int | None:
        """A tighter bound on input tokens: the provider's count for the last request, and a token for each new byte."""
        last = self.scope.transcript.last
        if (
            not last.tokens
            or self._kept < len(last.ids)
            or (last.model, last.options) != (self.head["name"], self._options)
        ):
            return None
        bound = last.tokens + last.unseen + FRAMING
        for message in self.messages[self._kept :]:
            if isinstance(message.get("content"), list):  # It may hold an image or a file.
                return None
            bound += message.size
        return bound

    async def guard(self, slot: Slot, outcome: attempts.Paid) -> Result:
        """Put a live reply through the output guards and the steering rules."""
        scope, aside = self.scope, slot.address.aside(f"out{slot.attempts}")
        masked = await guarding.guard(scope, aside, scope.setup.guards.check_output, outcome.reply)
        text = scope.unmask(masked.text)
        if outcome.cut_by:
            raise outcome.cut_by("The answer was cut short to stay within what was left", text)
        if masked.finish == "refusal":
            why = f": {cut(text, 500)}" if text else ""
            raise ModelRefusalError(f"{slot.name} declined to answer{why}. Reword the task.")
        if text and not self._streams and scope.hears("text"):
            await scope.emit(TextEvent(slot.execution.run_id, scope.path, text))
        if self._partial and not self._streams:
            whole = PartialOutput(wrapped=self._partial.wrapped)
            if whole.feed(text, is_last=masked.finish != "length"):
                await scope.emit(PartialEvent(slot.execution.run_id, scope.path, whole.data))
        message = slot.execution.seal(masked.message, "model")
        result: Result = {"message": message.digest, "finish": masked.finish, "usage": usage_row(outcome.reply.usage)}
        if unreadable := {call.id: call.error for call in masked.tool_calls if call.error}:
            result["unreadable"] = scope.scrub(unreadable)
        self._reply = _reply_from(scope.transcript.with_real_values(message), result)
        for rule in scope.setup.rules("after_model"):
            if verdict := rule.objection(await scope.hook(rule, self._reply, scope.context(slot.address))):
                result["discarded"] = scope.scrub(str(verdict.value))
                break
        return result

    async def note_error(self, slot: Slot, error: BaseException) -> None:
        if isinstance(error, Exception):
            await slot.fail(error, self.spend)
        elif self.spend:
            slot.settle(self.spend)

    def value(self, slot: Slot, result: Result) -> Asked:
        transcript, past = self.scope.transcript, None if self._reply else slot.past
        reply = self._reply or _reply_from(
            transcript.recorded(slot.execution.stored_message(result["message"])), result
        )
        ids, model, options = self._ids, self.head["name"], self._options
        if past:  # The next request continues the recorded one, which is not always what today's code would send.
            ids, model, options = recorded_ids(self.scope, past), past.name, _options_of(past.request)
            if slot.execution.mode.past_stands:
                self._note_changes(past, ids)
        usage = reply.usage
        tokens, unseen = 0 if usage.estimated else usage.input_tokens, usage.output_tokens if reply.provider_data else 0
        transcript.last = LastRequest(slot.address, ids, model, options, tokens, unseen)
        return Asked(reply, past, self._cost, self.scope.unmask(result.get("discarded")))

    def _note_changes(self, past: RecordedEffect, ids: list[str]) -> None:
        """Only a scope's latest request counts: those before it may be from before an earlier deploy."""
        execution = self.scope.execution
        messages = ([execution.log.contents[name] for name in each] for each in (ids, self._ids))
        then, now = ([m for m in each if m["role"] == "system"][:1] for each in messages)
        what = ["instructions"] * (then != now) + ["prompts"] * (ids[len(then) :] != self._ids[len(now) :])
        what += [name for key, name in _OPTIONS.items() if past.request.get(key) != self._options.get(key)]
        what += ["model"] * (past.name != self.head["name"])
        execution.cursor.changes.pop(self.scope.address, None)
        if what:
            execution.cursor.changes[self.scope.address] = (past.address, what)


def _reply_from(message: Message, result: Result) -> Reply:
    unreadable = result.get("unreadable", {})
    calls = [
        ToolCall(c["id"], c["function"]["name"], from_json(c["function"]["arguments"]), unreadable.get(c["id"]))
        for c in message.get("tool_calls", ())
    ]
    return reply_from(message, calls, result["finish"], usage_of(result))


def recorded_ids(scope: Scope, past: RecordedEffect) -> list[str]:
    """The messages of a recorded request."""
    request, last = past.request, scope.transcript.last
    if request.get("after") == last.address:  # Following the chain back each time would not be linear.
        return last.ids[: request["keep"]] + request["add"]
    return scope.execution.log.message_ids(request)


def _options(scope: Scope, tools: Sequence[Json], output: Json | None, settings: ModelSettings) -> Request:
    """All of a request but its messages. It seldom changes within a run, and so is worked out once."""
    transcript, given = scope.transcript, (tools, output, settings)
    if transcript.options is None or transcript.options[0] != given:
        options: Request = {"tools": scope.execution.keep(list(tools))[0]} if tools else {}
        if output:
            options["output"] = output
        if chosen := given_settings(settings):
            options["settings"] = scope.scrub(plain(chosen))
        transcript.options = given, options
    return transcript.options[1]


def _options_of(request: Request) -> Request:
    return cast(Request, {key: value for key, value in request.items() if key in _OPTIONS})


def _common(old: list[str], new: list[str]) -> int:
    if new[: len(old)] == old:
        return len(old)
    return next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), len(new))
