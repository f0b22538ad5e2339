"""The SDK's tool calls as effects of a run."""

import asyncio
import copy
import inspect
from collections.abc import Sequence
from functools import cache
from typing import Any

import agents
from agents import FunctionTool
from agents.tool import maybe_invoke_function_tool_failure_error_function, set_function_tool_failure_error_function
from agents.tool_context import ToolContext
from pydantic import TypeAdapter
from pydantic_core import to_json

from surefoot.blocks.foreign import Adapter, ForeignTool, ToolOutput, in_own_form, refusal, tool_call
from surefoot.errors import ModelRetry, ToolCallError
from surefoot.types import Json

_OutputPart = agents.ToolOutputText | agents.ToolOutputImage | agents.ToolOutputFileContent


def checked_copy(tool: agents.Tool, adapter: Adapter) -> FunctionTool:
    """A copy of a tool, each call of which is an effect of the run."""
    if not isinstance(tool, FunctionTool):
        raise refusal(
            f"Surefoot cannot check the calls of a {type(tool).__name__}, nor hold them to a budget. Use a function "
            "tool or an MCP server instead."
        )
    runs_agent = tool._agent_instance is not None
    foreign = ForeignTool(tool.name, tool.params_json_schema, getattr(tool, "__wrapped__", None), runs_agent)
    foreign.is_sync = inspect.isroutine(foreign.function) and not inspect.iscoroutinefunction(foreign.function)
    # The SDK would turn a time-out into a message for the model, which would then pay again.
    raising = set_function_tool_failure_error_function(copy.copy(tool), None)

    async def on_invoke_tool(context: ToolContext[Any], written: str) -> Any:
        call = tool_call(context.tool_call_id, tool.name, written)

        async def invoke(arguments: Json) -> object:
            context._function_tool_arguments = None  # They were prepared from the arguments before any edit.
            try:
                async with asyncio.timeout(tool.timeout_seconds):
                    return _stored(await raising.on_invoke_tool(context, to_json(arguments).decode()))
            except agents.ModelBehaviorError as error:
                if str(error).startswith(f"Invalid JSON input for tool {tool.name}"):
                    raise ModelRetry(error) from None  # It has not run, so no Limit counts it.
                raise

        try:
            if call.error:
                raise ToolCallError(call.error, refused=True)
            return _result(await adapter.call(foreign, call, invoke))
        except ToolCallError as error:
            return await _told_to_the_model(tool, context, error)

    checked = copy.copy(tool)
    checked.on_invoke_tool = on_invoke_tool
    checked.timeout_seconds = None  # The Runner would tell the model of a failure while the call goes on.
    checked.params_json_schema = adapter.schema_of(foreign)
    checked.strict_json_schema &= checked.params_json_schema is foreign.schema
    vars(checked)["surefoot"] = foreign
    return checked


async def _told_to_the_model(tool: FunctionTool, context: ToolContext[Any], error: ToolCallError) -> str:
    """The tool's own `failure_error_function` words a failure. A refusal keeps Surefoot's words, which say why."""
    if error.refused:
        return f"Error: {error}"
    cause = error.__cause__ or error
    told = await maybe_invoke_function_tool_failure_error_function(function_tool=tool, context=context, error=cause)
    if told is None:
        raise cause
    return told


def _stored(result: object) -> object:
    blocks: Sequence[Any] = result if isinstance(result, list | tuple) else [result]
    if blocks and all(isinstance(block, _OutputPart) for block in blocks):
        return in_own_form([block.model_dump(mode="json") for block in blocks])
    return result


def _result(output: ToolOutput) -> object:
    if output.own_form is not None:
        return _output_parts().validate_python(output.own_form)
    if output.files:
        return [agents.ToolOutputText(text=output.value), *map(_file, output.files)]
    return output.value


def _file(url: str) -> _OutputPart:
    if url.startswith("data:image/"):
        return agents.ToolOutputImage(image_url=url)
    return agents.ToolOutputFileContent(file_data=url, filename="document.pdf")


@cache
def _output_parts() -> TypeAdapter[list[_OutputPart]]:
    return TypeAdapter(list[_OutputPart])
