"""A graph with a checkpointer, whose thread may go on in the middle of a run."""

import uuid
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
)
from langgraph.config import get_config

from surefoot.errors import UsageError
from surefoot.types import Json

RUN_ID = "surefoot_run_id"  # In a reply's `response_metadata`.


def place_in_thread() -> str | None:
    """The thread and the nodes that lead to this agent. None if no checkpointer could resume it in the middle."""
    configurable = get_config().get("configurable", {})
    if not configurable.get("__pregel_checkpointer"):
        return None
    nodes = [part.partition(":")[0] for part in configurable["checkpoint_ns"].split("|")[:-1]]
    return str(uuid.uuid5(uuid.NAMESPACE_OID, repr([str(configurable["thread_id"]), nodes])))


def turns_taken(history: Sequence[BaseMessage], run_id: str) -> list[str]:
    """The texts of the user's messages in the thread that this run has replied to, the oldest first."""
    turns = []
    for before, message in pairwise(history):
        if isinstance(before, HumanMessage) and message.response_metadata.get(RUN_ID) == run_id:
            turns.append(str(before.text))
    return turns


def where_it_left_off(request: ModelRequest[Any], run_id: str, turns: list[str]) -> ModelResponse[Any] | None:
    """If this run's thread is given an input again, drop that, and repeat the reply that the thread had come to.

    `turns` are those that earlier passes took, and that this pass has not been given again. It takes out what it drops.
    """
    history = request.state["messages"]
    last = last_reply(history)
    if not (last and last.response_metadata.get(RUN_ID) == run_id):
        return None
    since = list(takewhile(lambda message: message is not last, reversed(history)))
    given = [message for message in since if not isinstance(message, ToolMessage)]
    if not given:
        return None
    answered = {message.tool_call_id for message in since if isinstance(message, ToolMessage)}
    waits_for_tools = any(call["id"] not in answered for call in last.tool_calls)
    task = task_in(history)
    has_answered = task in turns and not (last.tool_calls or request.response_format)
    if not (waits_for_tools or has_answered):
        return None
    if task in turns:
        del turns[: turns.index(task) + 1]
    return ModelResponse(result=[*(RemoveMessage(message.id or "") for message in given), last])


def check_thread(request: ModelRequest[Any], today: Json, recorded: Json) -> None:
    """A conversation that starts from nothing must be the one that the run began with, or its keys would differ."""
    if last_reply(request.state["messages"]):
        return
    is_another_task = today["task"] and recorded["task"] and today["task"] != recorded["task"]
    if today["thread"] != recorded["thread"] or is_another_task:
        raise UsageError(
            f"This run was begun on the thread {recorded['thread']!r}, and is now started on another thread or with "
            "another message, so its calls could be made twice. Go on with the same thread_id and the same input."
        )


def last_reply(history: Sequence[BaseMessage]) -> AIMessage | None:
    """The model's latest message, if there is one."""
    return next((message for message in reversed(history) if isinstance(message, AIMessage)), None)


def task_in(history: Sequence[BaseMessage]) -> str:
    """The text of the user's latest message."""
    return next((str(message.text) for message in reversed(history) if isinstance(message, HumanMessage)), "")
