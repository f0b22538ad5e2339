"""A scope as a strategy sees it: a transcript that is kept valid, the tools on offer, and the answer."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

from surefoot.conversation.calling import ToolMessage, call
from surefoot.conversation.context.answering import is_builtin
from surefoot.conversation.context.shaping import Leeway
from surefoot.conversation.output import Output, output_for
from surefoot.conversation.replies import ToolsOnOffer, Wanted, usable_reply
from surefoot.conversation.scope import ChatScope
from surefoot.conversation.setup import Handoff
from surefoot.errors import UsageError
from surefoot.events import StallEvent
from surefoot.journal.codec import plain
from surefoot.kernel import record
from surefoot.strategies.handoffs import HandedOver, refuse_conflicts, refuse_if_handoff_is_gone
from surefoot.strategies.resources import Channel, Config, Preset, Train
from surefoot.strategies.stalls import STALLED, StallWatch
from surefoot.tools.tool import as_tool
from surefoot.types import (
    PLANNING_TOOLS,
    Json,
    Message,
    Reply,
    StopReason,
    ToolCall,
    Usage,
    result_message,
    text_of,
    with_text,
)

_UNFINISHED = "No result. The run stopped, or is waiting for a person, before this call finished: it may not have run."


class PlanningTool(Protocol):
    """`decompose` or `update_step`: a tool that the framework answers itself."""

    spec: Json

    async def __call__(self, chat: "ChatObject", request: ToolCall) -> str:
        """Act on a call, and give the text of its result."""


class ChatObject:
    """The run, or the plan step, that a strategy is driving.

    Strategies use its public members. Those with an underscore are for the rest of this package.
    """

    def __init__(
        self, scope: ChatScope, output: Output, step_id: str | None = None, *, marks_cut_text: bool = True
    ) -> None:
        """`output` is what the answer must be. For `marks_cut_text`, see `Wanted`."""
        self.messages = scope.transcript.messages
        self._scope = scope
        self._output = output
        self._step_id = step_id
        self._marks_cut_text = marks_cut_text

        self._planner: PlanningTool | None = None
        self._offers_planning = False
        self._was_offered_planning = False  # In the latest request, if that is a recorded one.

        # How it ends:
        self._answer: str | None = None
        self._stop: StopReason = "answer"
        self._handoff: Handoff | None = None  # The agent that the model has asked for.
        self._failure: Exception | None = None  # The latest model call that failed for good.

        self._last_answer: Reply | None = None  # The latest reply that was checked against `_output`.
        self._last_text = ""  # The text of the latest reply.
        self._asked_ids: set[str] = set()  # Of the calls that the model asked for.
        self._stalls = StallWatch()
        self._own_tools: set[str] = set()  # The names of tools that the strategy brought, and may replace.
        self._ids_made = 0  # How many calls have been given an id here.

        # What the strategy may have left out of the transcript:
        self._unlisted_reply: tuple[int, Reply] | None = None  # With the place where it belongs.
        self._own_calls: list[ToolCall] = []  # Those that the strategy made up.
        self._results: dict[str, Message] = {}  # By the call's id.

    @property
    def preset(self) -> Preset:
        """The agent's model and settings."""
        return Preset(self._scope.setup.model, self._scope.setup.settings)

    @property
    def config(self) -> Config:
        """The agent's limits."""
        setup = self._scope.setup
        budget = self._scope.ceiling.dollars
        return Config(setup.max_turns, budget, setup.max_retries, setup.max_parallel_steps, setup.planning)

    @property
    def io_stream(self) -> Channel:
        """A way to send text to streams and handlers."""
        return Channel(self._scope)

    @property
    def train(self) -> Train:
        """The instructions, with real values."""
        assert self._scope.transcript.instructions
        return Train(self._scope.unmask(self._scope.transcript.instructions["content"]))

    @property
    def stream_id(self) -> str:
        """The run's id."""
        return self._scope.run.id

    @property
    def resp_extra_usage(self) -> Usage:
        """The tokens used so far, those of sub-agents included."""
        spend = self._scope.ceiling.spend
        return Usage(spend.input_tokens, spend.output_tokens, estimated=bool(spend.estimates))

    @property
    def deps(self) -> Any:
        """What the run was given as `deps`."""
        return self._scope.shared.deps

    def _finish(self, text: str, stop: StopReason | None = None) -> None:
        """Set the answer, unless a steering rule has given one."""
        if self._stop != "interrupted":
            self._answer = text
            self._stop = stop or self._stop

    async def _ask(self, messages: Sequence[Message] | None, tools: Sequence[Any] | None, output_type: Any) -> Reply:
        """A strategy's `ask`."""
        if messages is not None and isinstance(messages, (str, dict)):
            raise UsageError('messages must be a list, such as [{"role": "user", "content": "Hello"}].')
        if self._handoff:
            raise HandedOver
        is_transcript = messages is None or messages is self.messages
        if is_transcript:
            self._complete_transcript()
        sent = self.messages if is_transcript else list(messages or ())
        output = self._output if is_transcript and output_type is None else output_for(output_type)
        offer = self._offer if tools is None else self._choose(tools)
        self._stalls.look_back()

        reply = await self._reply(sent, offer, output, counts_turns=True)
        for request in reply.tool_calls:
            self._asked_ids.add(request.id)
        if tools is not None:
            self._refuse_others(reply.tool_calls, [spec["name"] for spec in offer()])
        if self._scope.setup.handoffs:
            refuse_conflicts(self._scope.setup, reply.tool_calls, in_step=self._step_id is not None)
        if is_transcript:
            self._unlisted_reply = (len(self.messages), reply)
        return reply

    def _refuse_others(self, requests: list[ToolCall], names: list[str]) -> None:
        """Keep the model from calling a tool that the strategy did not choose."""
        for request in requests:
            if request.name not in names and not is_builtin(self._scope, request.name):
                request.error = f"The tool {request.name} is not on offer now. Choose from: {', '.join(names)}."

    async def _reply(
        self, messages: list[Message], offer: ToolsOnOffer | None, output: Output, *, counts_turns: bool = False
    ) -> Reply:
        """A usable reply to these messages. With no `offer` it has no tool calls."""
        leeway: Leeway = "results and tools" if offer == self._offer else "results"
        wanted = Wanted(offer, output, counts_turns, leeway, self._marks_cut_text)
        try:
            asked = await usable_reply(self._scope, messages, wanted)
        except Exception as error:
            self._failure = error
            raise
        reply = asked.reply
        self._last_text = reply.text
        offered = self._scope.run.log.tools(asked.recorded.request) if asked.recorded else ()
        self._was_offered_planning = bool(offered) and any(spec["name"] in PLANNING_TOOLS for spec in offered)
        if output is self._output and not reply.tool_calls:
            self._last_answer = reply
        return reply

    def _offer(self) -> Sequence[Json]:
        """The specs of the agent's tools, and that of the planning tool while it may be used."""
        setup = self._scope.setup
        offered = setup.offered
        if setup.handoffs and self._step_id is not None:
            offered = tuple(spec for spec in offered if spec["name"] not in setup.handoffs)
        if self._planner and self._offers_planning and not setup.settings.tool_choice:
            return (*offered, self._planner.spec)
        return offered

    def _choose(self, tools: Sequence[Any]) -> ToolsOnOffer:
        """An offer of tools by name, and of new ones. Those become callable in this scope, under the agent's rules."""
        scope = self._scope
        known = scope.setup.tools
        if unknown := [name for name in tools if isinstance(name, str) and name not in known]:
            raise UsageError(f"The agent has no tool {unknown[0]}. Its tools: {', '.join(known) or 'none'}.")
        chosen = [known[item] if isinstance(item, str) else as_tool(item) for item in tools]
        new = {tool.name: tool for tool in chosen if tool.name in self._own_tools or tool.name not in known}
        self._own_tools.update(new)
        has_switches = scope.setup.has_switched_tools or any(tool.enabled for tool in new.values())
        scope.setup = replace(scope.setup, tools={**known, **new}, has_switched_tools=has_switches)

        def offer() -> list[Json]:
            setup = scope.setup  # A fallback may have replaced it.
            names = [tool.name for tool in chosen if tool.name in setup.tools and not setup.forbids(tool.name)]
            return [setup.tools[name].spec for name in names]

        return offer

    async def _call(self, given: ToolCall | Json) -> ToolMessage:
        """A strategy's `call_tool`."""
        scope = self._scope
        request = self._as_call(given)
        planner = self._planner if self._offers_planning or self._was_offered_planning else None
        if planner and request.name == planner.spec["name"]:
            text = await planner(self, request)
            outcome = ToolMessage(scope.transcript.already_judged(result_message(request.id, text)))
        elif request.id not in self._asked_ids:  # It is the strategy's own idea, so repeating it is no stall.
            self._own_calls.append(request)
            outcome = await call(scope, request)
        else:
            is_stalled = self._stalls.is_stalled(request)
            recent = self._stalls.note(request)
            outcome = await (self._cancel_stalled(request) if is_stalled else call(scope, request))
            recent.result = outcome.message["content"]
        self._results[request.id] = outcome.message

        if outcome.ends_run:
            self._finish(outcome.text, "interrupted")
        elif scope.setup.handoffs and self._step_id is None and not outcome.failed:
            tool = scope.setup.tool_named(request.name)
            self._handoff = self._handoff or scope.setup.handoffs.get(tool.name if tool else "")
        if not (scope.run.replay.is_caught_up or outcome.failed or self._handoff):
            refuse_if_handoff_is_gone(scope, request)
        return outcome

    async def _cancel_stalled(self, request: ToolCall) -> ToolMessage:
        """Refuse a call that the model keeps repeating, and have the rounds end."""
        scope = self._scope.at(self._scope.place("stall"))
        scope.calls = self._scope.calls
        if self._stop == "answer":
            self._stop = "stall"
            event = StallEvent(scope.run.id, scope.path, self._step_id, request.name)
            await record(scope, "stall", lambda: scope.emit_in_record(event))
        return await call(scope, replace(request, error=STALLED))

    def _as_call(self, given: Any) -> ToolCall:
        """What a strategy gave to `call_tool`, with an id. Raises UsageError if it is no call."""
        if isinstance(given, ToolCall):
            return given
        function = given.get("function", given) if isinstance(given, dict) else {}
        arguments = function.get("arguments") or {}
        arguments = json.loads(arguments) if isinstance(arguments, str) else plain(arguments)
        if not isinstance(function.get("name"), str) or not isinstance(arguments, dict):
            raise UsageError('call_tool takes one of reply.tool_calls, or {"name": ..., "arguments": {...}}.')
        self._ids_made += 1
        return ToolCall(given.get("id") or f"own_{len(self.messages)}_{self._ids_made}", function["name"], arguments)

    def _is_builtin(self, request: ToolCall) -> bool:
        """Whether it is a call of one of Surefoot's own tools, whose results go into the transcript as they are."""
        return request.name in PLANNING_TOOLS or is_builtin(self._scope, request.name)

    def _failed(self, request: ToolCall) -> bool:
        """Whether this call has been made, and its result is an error."""
        return request.id in self._results and self._results[request.id].get("is_error", False)

    def _append_result(self, request: ToolCall, text: str, *, failed: bool) -> None:
        """Add a call's result to the transcript. If the text is unchanged, the guards need not see it again."""
        guarded = self._results.get(request.id)
        if guarded and text_of(guarded) == text and guarded.get("is_error", False) == failed:
            self.messages.append(guarded)
        else:
            self.messages.append(result_message(request.id, with_text(guarded, text), failed=failed))

    def _complete_transcript(self) -> None:
        """Add whatever the strategy has left out of the transcript: the last reply, its own calls, and all results."""
        if self._unlisted_reply:
            place, reply = self._unlisted_reply
            self._unlisted_reply = None
            for message in self.messages[place:]:
                if message.get("role") == "assistant":
                    break
            else:
                self.messages.insert(place, reply.message)
        self._add_missing_results()
        if self._own_calls:
            self._list_own_calls()
        self._results.clear()
        self._own_calls.clear()

    def _list_own_calls(self) -> None:
        """A provider takes a result only after a reply that asks for it. So make one up for the strategy's calls."""
        messages = self.messages
        listed = {request["id"] for message in messages for request in message.get("tool_calls") or ()}
        unlisted = [request for request in self._own_calls if request.id not in listed]
        if not unlisted:
            return
        ids = {request.id for request in unlisted}
        places = (place for place, message in enumerate(messages) if message.get("tool_call_id") in ids)
        messages.insert(next(places, len(messages)), Reply(tool_calls=unlisted).message)
        self._add_missing_results()

    def _add_missing_results(self) -> None:
        """Give each call of the last reply a result: its own, or else one that says that there is none."""
        messages = self.messages
        place = len(messages) - 1
        answered = set()
        while place >= 0 and messages[place].get("role") != "assistant":
            answered.add(messages[place].get("tool_call_id"))
            place -= 1
        if place < 0:
            return
        for request in messages[place].get("tool_calls") or ():
            place += 1
            if request["id"] not in answered:
                missing = self._results.get(request["id"]) or result_message(request["id"], _UNFINISHED, failed=True)
                messages.insert(place, missing)
