"""Getting a plan from the model: by the tool `decompose`, or by one structured call."""

import json
from typing import Any

from surefoot.conversation.output import Output, output_for
from surefoot.conversation.scope import ChatScope
from surefoot.strategies.chat import ChatObject
from surefoot.strategies.plan import DECISION, DECOMPOSE, BadPlan, Plan
from surefoot.types import Message, Reply, ToolCall, result_message

_QUESTION = (
    "Before you start, decide whether this task needs a plan of several steps. Answer with JSON: needs_decomposition "
    "(false for a simple task), dag (the steps, each with id, description and depends_on) and reason."
)
_SIMPLE = "No plan is in force. Do the task directly."
_SHAPE = Output({"name": DECOMPOSE["name"], "schema": DECISION})  # Checked here, not by the engine.


def asks_first(scope: ChatScope, *, wanted: bool) -> bool:
    """Whether the first model call asks for a plan. Once that call has been answered, `planning` has no say."""
    first = scope.upcoming_ask()
    return first.request.get("output", {}).get("name") == DECOMPOSE["name"] if first and first.stands else wanted


class Planner:
    spec = DECOMPOSE

    def __init__(self) -> None:
        self.plan: Plan | None = None
        self.call_id = ""
        self.reason = ""
        self._rejected = 0

    async def __call__(self, chat: ChatObject, request: ToolCall) -> str:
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
        self.call_id, self.reason = request.id, str(request.arguments.get("reason") or "")
        if self.plan is None:
            chat._offers_planning = False
        return "The plan is accepted." if self.plan else _SIMPLE

    async def ask_first(self, chat: ChatObject) -> None:
        """Have the model decide now. A plan goes in the transcript as if it had called `decompose`."""
        scope, turns = chat._scope, chat._scope.turns
        messages: list[Message] = [
            *chat.messages,
            scope.transcript.already_judged({"role": "user", "content": _QUESTION}),
        ]
        chat._offers_planning = scope.quiet = True
        while chat._offers_planning and not self.plan:
            reply = await chat._reply(messages, tuple, _SHAPE)
            # A model that has called `decompose` earlier in the conversation may do so again, unasked.
            text = next((json.dumps(c.arguments) for c in reply.tool_calls if c.name == DECOMPOSE["name"]), reply.text)
            request = ToolCall(f"plan_{len(chat.messages)}", DECOMPOSE["name"], {})
            try:
                request.arguments = output_for(dict[str, Any]).parse(text)
            except ValueError as error:
                request.error = str(error)
            verdict = await self(chat, request)
            said = ({"role": "assistant", "content": text}, {"role": "user", "content": verdict})
            messages += [scope.transcript.already_judged(message) for message in said]
        if self.plan:
            pair = (Reply(tool_calls=[request]).message, result_message(request.id, verdict))
            chat.messages.extend(scope.transcript.already_judged(message) for message in pair)
        chat._offers_planning, scope.quiet, scope.turns = False, False, turns
