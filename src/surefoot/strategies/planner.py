"""Getting a plan from the model: by the tool `decompose`, or by one structured call."""

import json
from typing import Any

from surefoot.conversation.output import Output, output_for
from surefoot.conversation.scope import ChatScope
from surefoot.strategies.chat import ChatObject
from surefoot.strategies.plan import DECISION, DECOMPOSE, BadPlan, Plan
from surefoot.types import Json, Message, Reply, ToolCall, result_message

_QUESTION = (
    "Before you start, decide whether this task needs a plan of several steps. Answer with JSON: needs_decomposition "
    "(false for a simple task), dag (the steps, each with id, description and depends_on) and reason."
)
_SIMPLE = "No plan is in force. Do the task directly."
_SHAPE = Output({"name": DECOMPOSE["name"], "schema": DECISION})  # Checked here, not by the engine.


def asks_for_plan_first(scope: ChatScope, *, wanted: bool) -> bool:
    """Whether the first model call asks for a plan. If the journal has that call it decides, and otherwise `wanted`."""
    first = scope.upcoming_ask()
    if not (first and first.stands):
        return wanted
    return bool(first.request.get("output", {}).get("name") == DECOMPOSE["name"])


class Planner:
    """The tool `decompose`, and the plan that the model has made with it, if any."""

    spec = DECOMPOSE

    def __init__(self) -> None:
        self.plan: Plan | None = None
        self.call_id = ""  # Of the call that made it, whose result the steps' reports replace.
        self.reason = ""
        self._rejected = 0  # How many plans were not valid.

    async def __call__(self, chat: ChatObject, request: ToolCall) -> str:
        """Take the plan in a call, and say what came of it. The tool is withdrawn once the model is not to plan."""
        if self.plan:
            return "There already is a plan."
        try:
            if request.error:
                raise BadPlan(request.error)
            self.plan = Plan.decide(request.arguments)
        except BadPlan as problem:
            self._rejected += 1
            if self._rejected <= chat._scope.setup.max_retries:
                return f"The plan is not valid. {problem} Correct it, or do the task directly."
            chat._offers_planning = False
            return f"The plan is not valid. {problem} {_SIMPLE}"
        self.call_id = request.id
        self.reason = str(request.arguments.get("reason") or "")
        if self.plan is None:
            chat._offers_planning = False
        return "The plan is accepted." if self.plan else _SIMPLE

    async def ask_first(self, chat: ChatObject) -> None:
        """Have the model decide now. A plan goes in the transcript as if it had called `decompose`."""
        scope = chat._scope
        transcript = scope.transcript
        turns = scope.turns  # These calls do not count against `max_turns`.
        messages: list[Message] = [*chat.messages, transcript.already_judged({"role": "user", "content": _QUESTION})]
        chat._offers_planning = True
        scope.quiet = True
        while chat._offers_planning and not self.plan:
            reply = await chat._reply(messages, _no_tools, _SHAPE)
            # A model that has called `decompose` earlier in the conversation may do so again, unasked.
            calls = [call for call in reply.tool_calls if call.name == DECOMPOSE["name"]]
            text = json.dumps(calls[0].arguments) if calls else reply.text
            request = ToolCall(f"plan_{len(chat.messages)}", DECOMPOSE["name"], {})
            try:
                request.arguments = output_for(dict[str, Any]).parse(text)
            except ValueError as error:
                request.error = str(error)
            verdict = await self(chat, request)
            messages.append(transcript.already_judged({"role": "assistant", "content": text}))
            messages.append(transcript.already_judged({"role": "user", "content": verdict}))
        if self.plan:
            chat.messages.append(transcript.already_judged(Reply(tool_calls=[request]).message))
            chat.messages.append(transcript.already_judged(result_message(request.id, verdict)))
        chat._offers_planning = False
        scope.quiet = False
        scope.turns = turns


def _no_tools() -> list[Json]:
    """An offer of nothing. Unlike no offer at all, it leaves any calls in the reply."""
    return []
