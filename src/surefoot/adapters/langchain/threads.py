"""A graph with a checkpointer, which keeps its conversation in a thread and may go on in the middle of a run.

Its effects need keys. They are made from the ids of recorded replies. LangGraph's ids of tasks would not do: a crash
can lose the checkpoint that they come from.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from typing import Any

from langchain.agents.middleware import ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.graph.message import push_message
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command
from pydantic_core import to_json

from surefoot.blocks.foreign import Adapter, ForeignRequest
from surefoot.errors import UsageError
from surefoot.types import Json

RUN_ID = "surefoot_run_id"  # In a reply's `response_metadata`.
_ECHO = "surefoot-echo-"  # How the ids start of the copies by which an earlier turn is answered again.


@dataclass(slots=True)
class Repeat:
    """A reply that the thread has had, with its results, which answers an input that is given again."""

    reply: AIMessage
    results: Sequence[BaseMessage] = ()
    ends_agent: bool = False  # Its tools have `return_direct`, so no model call follows.


@dataclass(slots=True)
class ModelStep:
    """What to do with one request of a thread: ask under a key, or repeat a reply."""

    request: ModelRequest[Any]
    key: str | None = None
    repeat: Repeat | None = None
    dropped: list[BaseMessage] = field(default_factory=list)  # What has to be taken out of the thread.

    def finish(self, response: ModelResponse[Any]) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        """LangChain's response to the request, with the changes to the thread."""
        if not self.dropped:
            return response
        update: Json = {"messages": [RemoveMessage(message.id or "") for message in self.dropped]}
        if self.repeat:
            response = ModelResponse([self.repeat.reply, *self.repeat.results], response.structured_response)
            if not (self.repeat.reply.tool_calls or _is_echo(self.repeat.reply)):
                push_message(self.repeat.reply, state_key=None)  # A stream would skip an answer that its thread has.
            if self.repeat.ends_agent:
                update["jump_to"] = "end"
        return ExtendedModelResponse(response, Command(update=update))


class GraphThread:
    """The thread of the graph that is running, as one of its agents sees it."""

    def __init__(self, adapter: Adapter, configurable: Json) -> None:
        self._adapter = adapter
        self._id = str(configurable["thread_id"])
        self._outer_nodes = [part.partition(":")[0] for part in configurable["checkpoint_ns"].split("|")[:-1]]
        self._place = _digest(repr([self._id, self._outer_nodes]))
        self._is_resumed = configurable.get("__pregel_resuming")  # This is its first step after an input of None.

    @classmethod
    def current(cls, adapter: Adapter) -> "GraphThread | None":
        """None if the graph has no checkpointer, and so always runs from the top."""
        configurable = (var_child_runnable_config.get() or {}).get("configurable", {})
        return cls(adapter, configurable) if configurable.get("__pregel_checkpointer") else None

    def beginning(self, request: ModelRequest[Any]) -> Json | None:
        """The thread and the task, if this is the block's first request with a checkpointer since it was entered."""
        if self._adapter.count("request") > 1:
            return None
        return {"thread": self._id, "task": "" if self._outer_nodes else _task_in(request.state["messages"])}

    def key_of_call(self, request: ToolCallRequest) -> str:
        """What a tool call is known by: the reply that asked for it, and what it says."""
        state = request.state
        last = _last_reply(state["messages"] if isinstance(state, dict) else state.messages)
        call = to_json([request.tool_call[part] for part in ("id", "name", "args")], fallback=str).decode()
        return self._key(f"call {last and last.id} {_digest(call)}")

    def key_of_question(self, prompt: ForeignRequest) -> str:
        """What a model call outside the agent's own loop is known by: all that it says."""
        return self._key(f"question {_digest(str(prompt.messages))}")

    def step_for(self, request: ModelRequest[Any]) -> ModelStep:
        """How to answer a request. A block that runs from the top gives its thread the inputs that it has had."""
        history = _without_echoes(request.state["messages"])
        step = ModelStep(request, dropped=[message for message in request.state["messages"] if _is_echo(message)])
        if step.dropped:
            step.request = request.override(messages=_without_echoes(request.messages))

        last = _last_reply(history)
        since = takewhile(lambda message: message is not last, reversed(history))
        given = [message for message in since if not isinstance(message, ToolMessage)]
        is_first_request = self._adapter.count(f"thread {self._place}") == 1
        if is_first_request and (self._is_resumed or not given):  # It goes on in the middle, past its turns so far.
            for opener in self._turns_taken(history):
                self._claim(history[opener])
        elif given:
            step.repeat = self._repeat_for(request, history)

        if step.repeat:
            step.dropped += given
            return step
        if given:
            self._claim(given[0])
        task = "" if last and last.tool_calls else _task_in(history)
        step.key = self._key(f"after {last and last.id} {_digest(task)}")
        return step

    def _repeat_for(self, request: ModelRequest[Any], history: Sequence[AnyMessage]) -> Repeat | None:
        """None if the input at the end of the thread begins a new turn."""
        task = _task_in(history)
        for opener in self._turns_taken(history):
            if history[opener].text == task and self._claim(history[opener]):
                return self._end_of_turn(request, history[opener:])

        last = _last_reply(history)
        if last and self._is_ours(last) and _waits_for_tools(last, history):  # A deploy may have reworded the input.
            return Repeat(last)
        return None

    def _end_of_turn(self, request: ModelRequest[Any], messages: Sequence[AnyMessage]) -> Repeat:
        """The answer of the turn that these messages begin with, or the reply that it has come to."""
        last = _last_reply(messages)
        assert last, "A turn that was taken has a reply."
        for index, reply in enumerate(messages):
            if not isinstance(reply, AIMessage):
                continue
            if RUN_ID in reply.response_metadata and not self._is_ours(reply):
                raise UsageError(
                    f"Another run has gone on with the thread {self._id!r} while this one was in the middle of a "
                    "turn, so its calls could be made twice. Cancel this run."
                )
            if answer := _as_answer(request, reply, messages[index + 1 :]):
                return (
                    answer if reply is last else Repeat(_echo(reply), [*map(_echo, answer.results)], answer.ends_agent)
                )
        return Repeat(last)

    def _turns_taken(self, history: Sequence[BaseMessage]) -> list[int]:
        """Where the user's messages stand that this run has replied to."""
        pairs = enumerate(pairwise(history))
        return [index for index, (before, after) in pairs if isinstance(before, HumanMessage) and self._is_ours(after)]

    def _claim(self, opener: BaseMessage) -> bool:
        """Note that this pass has had the turn, so that the same words begin another. False if it had before."""
        return self._adapter.count(f"turn {self._place} {opener.id}") == 1

    def _is_ours(self, message: BaseMessage) -> bool:
        return message.response_metadata.get(RUN_ID) == self._adapter.run.run_id

    def _key(self, name: str) -> str:
        name = f"{self._place} {name}"
        return f"{self._adapter.count(name)} {name}"


def check_beginning(request: ModelRequest[Any], today: Json, recorded: Json) -> None:
    """A conversation that starts from nothing must be the one that the run began with, or its keys would differ."""
    if _last_reply(request.state["messages"]):
        return
    is_another_task = today["task"] and recorded["task"] and today["task"] != recorded["task"]
    if today["thread"] != recorded["thread"] or is_another_task:
        raise UsageError(
            f"This run was begun on the thread {recorded['thread']!r}, and is now started on another thread or with "
            "another message, so its calls could be made twice. Go on with the same thread_id and the same input. "
            "Use a new run_id for a new task."
        )


def _as_answer(request: ModelRequest[Any], reply: AIMessage, later: Sequence[BaseMessage]) -> Repeat | None:
    """The reply with its results, if the agent ended with them: in text, in a typed answer, or by `return_direct`."""
    if not reply.tool_calls:
        return Repeat(reply)
    results = list(takewhile(lambda message: isinstance(message, ToolMessage), later))
    has_gone_on = len(later) > len(results) and isinstance(later[len(results)], AIMessage)
    if has_gone_on or _waits_for_tools(reply, [reply, *results]):
        return None
    tools = {tool.name: tool for tool in request.tools if isinstance(tool, BaseTool)}
    called = [tools.get(call["name"]) for call in reply.tool_calls]
    if all(tool and tool.return_direct for tool in called):
        return Repeat(reply, results, ends_agent=True)
    is_typed_answer = request.response_format and not all(called)
    return Repeat(reply, results) if is_typed_answer else None


def _waits_for_tools(last: AIMessage, history: Sequence[BaseMessage]) -> bool:
    since = takewhile(lambda message: message is not last, reversed(history))
    answered = {message.tool_call_id for message in since if isinstance(message, ToolMessage)}
    return any(call["id"] not in answered for call in last.tool_calls)


def _echo(message: Any) -> Any:
    """A copy, to stand at the end of the thread where the caller looks for its answer. The next request drops it."""
    return message.model_copy(update={"id": f"{_ECHO}{uuid.uuid4()}"})


def _is_echo(message: BaseMessage) -> bool:
    return (message.id or "").startswith(_ECHO)


def _without_echoes(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    return [message for message in messages if not _is_echo(message)]


def _last_reply(history: Sequence[BaseMessage]) -> AIMessage | None:
    return next((message for message in reversed(history) if isinstance(message, AIMessage)), None)


def _task_in(history: Sequence[BaseMessage]) -> str:
    """The text of the user's latest message."""
    return next((str(message.text) for message in reversed(history) if isinstance(message, HumanMessage)), "")


def _digest(text: str) -> uuid.UUID:
    return uuid.uuid5(uuid.NAMESPACE_OID, text)
