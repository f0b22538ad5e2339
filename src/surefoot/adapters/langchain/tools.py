"""LangChain's tools, and their results on their way into the journal and out of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage, message_to_dict, messages_from_dict
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, Send
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json, to_jsonable_python

from surefoot.blocks.foreign import Adapter, ForeignTool, ToolOutput, in_own_form
from surefoot.errors import ModelRetry, ToolCallError
from surefoot.types import Json, ToolCall

ToolAnswer = ToolMessage | Command[Any]

_KIND = "langchain_kind"
_COMMAND = ("graph", "update", "resume", "goto")
_INTERRUPTED = "The tool interrupted the graph."


class KnownTool:
    """One of the agent's tools in the forms that each request needs. Building its schema is slow."""

    def __init__(self, tool: BaseTool, adapter: Adapter) -> None:
        self._tool = tool
        self._description = tool.description
        function = convert_to_openai_function(tool)
        own_function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
        self.foreign = ForeignTool(tool.name, function["parameters"], own_function)
        self.foreign.is_sync = _is_sync(tool)
        schema = adapter.schema_of(self.foreign)
        # What any model can be offered.
        self.shown = tool if schema is self.foreign.schema else tool.model_copy(update={"args_schema": schema})
        # The same for OpenAI's and Anthropic's clients, which would convert it again for each request.
        has_options = tool.extras or tool.metadata
        self.converted: BaseTool | Json = self.shown if has_options else function | {"parameters": schema}

    def is_for(self, tool: BaseTool) -> bool:
        return tool is self._tool and tool.description == self._description


def _is_sync(tool: BaseTool) -> bool:
    if hasattr(tool, "coroutine"):
        return tool.coroutine is None
    return type(tool)._arun is BaseTool._arun


def call_in(request: ToolCallRequest) -> ToolCall:
    """The call as the model wrote it."""
    call = request.tool_call
    return ToolCall(call["id"] or "", call["name"], call["args"])


def as_approved(request: ToolCallRequest, arguments: Json) -> ToolCallRequest:
    """The request with the arguments as they were approved."""
    tool = request.tool
    if tool and tool.handle_tool_error:  # It would turn a time-out into a message, and the model would pay again.
        tool = tool.model_copy(update={"handle_tool_error": False})
    return replace(request, tool=tool, tool_call={**request.tool_call, "args": arguments})


def _error_of(request: ToolCallRequest, message: ToolMessage) -> Exception:
    """What to raise for a failed result. If the arguments did not fit, the tool has not run, and no Limit counts it."""
    schema = request.tool and request.tool.tool_call_schema
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        try:
            schema.model_validate(request.tool_call["args"])
        except ValidationError:
            return ModelRetry(message.text)
    return ToolException(message.text)


@contextmanager
def signals_as_hints() -> Iterator[None]:
    """LangGraph runs a tool again from its start after an `interrupt`, so that is recorded as a call not made."""
    try:
        yield
    except GraphBubbleUp as signal:
        raise ModelRetry(_INTERRUPTED) from signal


def stored_form(request: ToolCallRequest, result: ToolAnswer | list[ToolAnswer]) -> object:
    """A tool's result as JSON data. One that is only text is stored as that text, which is what the guards read."""
    if isinstance(result, ToolMessage):
        if result.status == "error":
            raise _error_of(request, result)
        blocks = [] if isinstance(result.content, str) else result.content
        if result.artifact is None and all(isinstance(block, dict) and "text" in block for block in blocks):
            return str(result.text)
    return in_own_form(to_jsonable_python(_taken_apart(result), fallback=str))


def _taken_apart(value: Any) -> Any:
    """Data in which each message, Command and Send is a dict that `_put_together` knows."""
    if isinstance(value, BaseMessage):
        return {_KIND: "message", **message_to_dict(value)}
    if isinstance(value, Command):
        return {_KIND: "command", **_taken_apart({name: getattr(value, name) for name in _COMMAND})}
    if isinstance(value, Send):
        return {_KIND: "send", "node": value.node, "arg": _taken_apart(value.arg)}
    if isinstance(value, dict):
        return {key: _taken_apart(item) for key, item in value.items()}
    return [*map(_taken_apart, value)] if isinstance(value, list | tuple) else value


def _put_together(data: Any) -> Any:
    if not isinstance(data, dict):
        return [*map(_put_together, data)] if isinstance(data, list) else data
    kind = data.pop(_KIND, None)
    if kind == "message":
        return messages_from_dict([data])[0]
    fields = {key: _put_together(item) for key, item in data.items()}
    return {"command": Command, "send": Send}.get(kind, dict)(**fields)


def result_for(request: ToolCallRequest, output: ToolOutput) -> ToolAnswer:
    """What LangChain gets for a call's result, whether that is new or served."""
    if output.own_form is not None:
        result: ToolAnswer = _put_together(output.own_form)
        return result
    content: Any = output.value if isinstance(output.value, str) else to_json(output.value).decode()
    if output.files:
        content = [{"type": "text", "text": content or "(The files follow.)"}, *map(_file, output.files)]
    return ToolMessage(content, tool_call_id=request.tool_call["id"], name=request.tool_call["name"])


def _file(url: str) -> Json:
    mime_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "image" if mime_type.startswith("image/") else "file", "base64": data, "mime_type": mime_type}


def failure_for(request: ToolCallRequest, error: ToolCallError) -> ToolMessage | None:
    """The message for a call that gave no result. None if it was interrupted before, and is to be made now."""
    if str(error) != _INTERRUPTED:
        call = request.tool_call
        return ToolMessage(f"Error: {error}", tool_call_id=call["id"], name=call["name"], status="error")
    if error.__cause__ and (signal := error.__cause__.__cause__):
        raise signal
    return None
