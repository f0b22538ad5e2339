"""A scope as a strategy sees it: a transcript that is kept valid, the tools on offer, and the answer."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from surefoot.conversation.calling import ToolMessage, call
from surefoot.conversation.context.answering import is_builtin
from surefoot.conversation.context.shaping import Leeway
from surefoot.conversation.output import Output, output_for
from surefoot.conversation.replies import Offer, Wanted, usable_reply
from surefoot.conversation.scope import ChatScope
from surefoot.conversation.setup import Handoff
from surefoot.errors import UsageError
from surefoot.events import StallEvent, TextEvent
from surefoot.guardrails.pipeline import as_streamed
from surefoot.journal.codec import plain
from surefoot.kernel import record
from surefoot.models import Model
from surefoot.strategies.handoffs import HandedOver, check_removed, refuse_conflicts
from surefoot.tools.tool import as_tool
from surefoot.types import (
    PLANNING_TOOLS,
    Json,
    Message,
    ModelSettings,
    Reply,
    StopReason,
    ToolCall,
    Usage,
    result_message,
    text_of,
    with_text,
)

REPEATS = 3  # A call, or a cycle of calls, that has given the same results this often is a stall.
LONGEST_CYCLE = 6
_STALLED = "This call was cancelled: it has given the same result three times. Give up this line of work."
_UNFINISHED = "No result. The run stopped, or is waiting for a person, before this call finished: it may not have run."


@dataclass(frozen=True, slots=True)
class Preset:
    model: Model
    settings: ModelSettings


@dataclass(frozen=True, slots=True)
class Limits:
    max_turns: int
    cost_budget: float
    max_retries: int
    max_parallel_steps: int
    planning: str


@dataclass(frozen=True, slots=True)
class Train:
    content: str


@dataclass(frozen=True, slots=True)
class Channel:
    _scope: ChatScope

    async def send(self, text: str) -> None:
        """Give streams and handlers a `text` event."""
        text = await as_streamed(self._scope.setup.guards, self._scope.run.vault, text)
        await self._scope.emit(TextEvent(self._scope.run.id, self._scope.path, text), self._scope.address)


@dataclass(slots=True)
class _RecentCall:
    asked: tuple[str, Json]  # The tool and its arguments.
    result: str | None = None


class PlanningTool(Protocol):
    spec: Json

    async def __call__(self, chat: "ChatObject", request: ToolCall) -> str: ...


class ChatObject:
    """The run, or the plan step, that a strategy is driving."""

    def __init__(
        self, scope: ChatScope, output: Output, step_id: str | None = None, *, marks_cut_text: bool = True
    ) -> None:
        self._scope, self._output, self._step_id = scope, output, step_id
        self.messages = scope.transcript.messages
        self._marks_cut_text = marks_cut_text
        self._planner: PlanningTool | None = None
        self._offers_planning = False
        self._was_offered_planning = False  # In the latest request, if that is a recorded one.
        self._handoff: Handoff | None = None  # The agent that the model has asked for.
        self._answer: str | None = None
        self._stop: StopReason = "answer"
        self._last: Reply | None = None  # The latest reply that was checked against `_output`.
        self._said = ""  # The text of the latest reply.
        self._failure: Exception | None = None  # The latest model call that failed for good.
        self._open: tuple[int, Reply] | None = None  # A reply that the strategy has yet to put in the transcript.
        self._results: dict[str, Message] = {}
        self._asked: set[str] = set()  # The ids of the calls that the model asked for.
        self._own_calls: list[ToolCall] = []  # Those that the strategy made up.
        self._brought: set[str] = set()  # The names of tools that are the strategy's, and that it may replace.
        self._own_ids = 0  # How many calls have been given an id here.
        self._recent: list[_RecentCall] = []
        self._cycle: list[_RecentCall] = []

    @property
    def preset(self) -> Preset:
        return Preset(self._scope.setup.model, self._scope.setup.settings)

    @property
    def config(self) -> Limits:
        s = self._scope.setup
        return Limits(s.max_turns, self._scope.budget.dollars, s.max_retries, s.max_parallel_steps, s.planning)

    @property
    def io_stream(self) -> Channel:
        return Channel(self._scope)

    @property
    def train(self) -> Train:
        assert self._scope.transcript.instructions
        return Train(self._scope.unmask(self._scope.transcript.instructions["content"]))

    @property
    def stream_id(self) -> str:
        return self._scope.run.id

    @property
    def resp_extra_usage(self) -> Usage:
        spend = self._scope.budget.spend
        return Usage(spend.input_tokens, spend.output_tokens, estimated=bool(spend.estimates))

    @property
    def deps(self) -> Any:
        return self._scope.shared.deps

    def _finish(self, text: str, stop: StopReason | None = None) -> None:
        if self._stop != "interrupted":
            self._answer, self._stop = text, stop or self._stop

    async def _ask(self, messages: Sequence[Message] | None, tools: Sequence[Any] | None, output_type: Any) -> Reply:
        if isinstance(messages, str | dict):
            raise UsageError('messages must be a list, such as [{"role": "user", "content": "Hello"}].')
        if self._handoff:
            raise HandedOver
        own = messages is None or messages is self.messages
        if own:
            self._complete_transcript()
        output = self._output if own and output_type is None else output_for(output_type)
        del self._recent[: -REPEATS * LONGEST_CYCLE]
        self._cycle = _cycle(self._recent)
        offer = self._offer if tools is None else self._choose(tools)
        reply = await self._reply(self.messages if own else list(messages or ()), offer, output, counts_turns=True)
        self._asked.update([request.id for request in reply.tool_calls])
        if tools is not None:
            names = [spec["name"] for spec in offer()]
            names += filter(None, [self._scope.transcript.view.reader])
            for request in (request for request in reply.tool_calls if request.name not in names):
                request.error = f"The tool {request.name} is not on offer now. Choose from: {', '.join(names)}."
        if self._scope.setup.handoffs:
            refuse_conflicts(self._scope.setup, reply.tool_calls, in_step=self._step_id is not None)
        if own:
            self._open = (len(self.messages), reply)
        return reply

    async def _reply(
        self, messages: list[Message], offer: Offer | None, output: Output, *, counts_turns: bool = False
    ) -> Reply:
        try:
            leeway: Leeway = "results and tools" if offer == self._offer else "results"
            wanted = Wanted(offer, output, counts_turns, leeway, self._marks_cut_text)
            asked = await usable_reply(self._scope, messages, wanted)
        except Exception as error:
            self._failure = error
            raise
        reply, self._said = asked.reply, asked.reply.text
        offered = self._scope.run.log.tools(asked.recorded.request) if asked.recorded else ()
        self._was_offered_planning = any(spec["name"] in PLANNING_TOOLS for spec in offered)
        if output is self._output and not reply.tool_calls:
            self._last = reply
        return reply

    def _offer(self) -> Sequence[Json]:
        setup = self._scope.setup
        offered = setup.offered
        if setup.handoffs and self._step_id is not None:
            offered = tuple(spec for spec in offered if spec["name"] not in setup.handoffs)
        if self._planner and self._offers_planning and not setup.settings.tool_choice:
            return (*offered, self._planner.spec)
        return offered

    def _choose(self, tools: Sequence[Any]) -> Offer:
        """Tools by name, or new ones, which become callable in this scope under the agent's rules."""
        scope = self._scope
        if unknown := [name for name in tools if isinstance(name, str) and name not in scope.setup.tools]:
            raise UsageError(
                f"The agent has no tool {unknown[0]}. Its tools: {', '.join(scope.setup.tools) or 'none'}."
            )
        chosen = [scope.setup.tools[item] if isinstance(item, str) else as_tool(item) for item in tools]
        new = {tool.name: tool for tool in chosen if tool.name in self._brought or tool.name not in scope.setup.tools}
        self._brought.update(new)
        scope.setup = replace(scope.setup, tools={**scope.setup.tools, **new})
        names = [tool.name for tool in chosen]
        return lambda: [
            scope.setup.tools[n].spec for n in names if n in scope.setup.tools and not scope.setup.forbids(n)
        ]

    async def _call(self, given: ToolCall | Json) -> ToolMessage:
        scope, request = self._scope, self._as_call(given)
        planner = self._planner if self._offers_planning or self._was_offered_planning else None
        if planner and request.name == planner.spec["name"]:
            text = await planner(self, request)
            outcome = ToolMessage(scope.transcript.already_judged(result_message(request.id, text)))
        elif request.id not in self._asked:  # The strategy's own idea: repeating it is no stall.
            self._own_calls.append(request)
            outcome = await call(scope, request)
        else:
            entry = _RecentCall((request.name, request.arguments))
            stalled = self._cycle and any(earlier.asked == entry.asked for earlier in self._cycle)
            self._recent.append(entry)
            outcome = await (self._stall(request) if stalled else call(scope, request))
            entry.result = outcome.text
        self._results[request.id] = outcome.message
        if outcome.ends_run:
            self._finish(outcome.text, "interrupted")
        elif scope.setup.handoffs and self._step_id is None and not outcome.failed:
            tool = scope.setup.tool_named(request.name)
            self._handoff = self._handoff or scope.setup.handoffs.get(tool.name if tool else "")
        if not (scope.run.replay.is_caught_up or outcome.failed or self._handoff):
            check_removed(scope, request)
        return outcome

    async def _stall(self, request: ToolCall) -> ToolMessage:
        scope = self._scope.at(self._scope.place("stall"))
        scope.calls = self._scope.calls
        if self._stop == "answer":
            self._stop = "stall"
            event = StallEvent(scope.run.id, scope.path, self._step_id, request.name)
            await record(scope, "stall", lambda: scope.emit(event))
        return await call(scope, replace(request, error=_STALLED))

    def _as_call(self, given: Any) -> ToolCall:
        if isinstance(given, ToolCall):
            return given
        function = given.get("function", given) if isinstance(given, dict) else {}
        arguments = function.get("arguments") or {}
        arguments = json.loads(arguments) if isinstance(arguments, str) else plain(arguments)
        if not isinstance(function.get("name"), str) or not isinstance(arguments, dict):
            raise UsageError('call_tool takes one of reply.tool_calls, or {"name": ..., "arguments": {...}}.')
        self._own_ids += 1
        return ToolCall(given.get("id") or f"own_{len(self.messages)}_{self._own_ids}", function["name"], arguments)

    def _is_builtin(self, request: ToolCall) -> bool:
        """Whether it is a call of one of Surefoot's own tools, whose results go into the transcript as they are."""
        return request.name in PLANNING_TOOLS or is_builtin(self._scope, request.name)

    def _failed(self, request: ToolCall) -> bool:
        return request.id in self._results and self._results[request.id].get("is_error", False)

    def _append_result(self, request: ToolCall, text: str, *, failed: bool) -> None:
        ready = self._results.get(request.id)
        same = ready and text_of(ready) == text and ready.get("is_error", False) == failed
        self.messages.append(
            ready if ready and same else result_message(request.id, with_text(ready, text), failed=failed)
        )

    def _complete_transcript(self) -> None:
        """Add whatever the strategy has left out of the transcript: the last reply, and a result for each call."""
        messages = self.messages
        if self._open:
            (index, reply), self._open = self._open, None
            if "assistant" not in [message.get("role") for message in messages[index:]]:
                messages.insert(index, reply.message)
        self._answer_calls()
        if self._own_calls:
            listed = {c["id"] for message in messages for c in message.get("tool_calls") or ()}
            if unlisted := [c for c in self._own_calls if c.id not in listed]:
                ids = {c.id for c in unlisted}
                index = next((n for n, m in enumerate(messages) if m.get("tool_call_id") in ids), len(messages))
                messages.insert(index, Reply(tool_calls=unlisted).message)
                self._answer_calls()
        self._results.clear()
        self._own_calls.clear()

    def _answer_calls(self) -> None:
        messages = self.messages
        index, answered = len(messages) - 1, set()
        while index >= 0 and messages[index].get("role") != "assistant":
            answered.add(messages[index].get("tool_call_id"))
            index -= 1
        if index < 0:
            return
        for request in messages[index].get("tool_calls") or ():
            index += 1
            if request["id"] not in answered:
                missing = self._results.get(request["id"]) or result_message(request["id"], _UNFINISHED, failed=True)
                messages.insert(index, missing)


def _cycle(recent: list[_RecentCall]) -> list[_RecentCall]:
    """The calls that the model is going round in, if it is."""
    for length in range(1, len(recent) // REPEATS + 1):
        if recent[-1] == recent[-1 - length] and recent[-length * REPEATS :] == recent[-length:] * REPEATS:
            return recent[-length:]
    return []
