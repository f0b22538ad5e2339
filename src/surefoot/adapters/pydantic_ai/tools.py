"""pydantic-ai's tool calls as effects of a run."""

import copy
import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_ai import RunContext, exceptions, messages
from pydantic_ai.toolsets import ToolsetTool, WrapperToolset
from pydantic_core import SchemaValidator, core_schema, to_jsonable_python

from surefoot.blocks.foreign import Adapter, ForeignTool, in_own_form
from surefoot.errors import ModelRetry as DidNotHappen
from surefoot.errors import ToolCallError
from surefoot.types import Json, ToolCall

_WANTS_APPROVAL = "The tool asked pydantic-ai for approval."
_IS_DEFERRED = "The tool left its result to pydantic-ai's caller."
_ANY_ARGUMENTS = SchemaValidator(core_schema.dict_schema())

# The call that is being executed, as the model wrote it, and its arguments as they were validated.
executing: ContextVar[tuple[messages.ToolCallPart, Json] | None] = ContextVar("surefoot_executing", default=None)
_listener: ContextVar["_RichResult"] = ContextVar("surefoot_listener")  # That of the tool which is running.


@dataclass
class CheckedToolset(WrapperToolset[Any]):
    """All of an agent's tools, each call of which is an effect of the run."""

    adapter: Adapter
    offered: dict[str, ForeignTool]

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = dict(await super().get_tools(ctx))
        self.offered.clear()
        for name, tool in tools.items():
            foreign = self.offered[name] = _foreign(name, tool)
            if foreign.is_surefoots:
                shown = replace(tool.tool_def, parameters_json_schema=self.adapter.schema_of(foreign))
                tools[name] = replace(tool, tool_def=shown, args_validator=_ANY_ARGUMENTS)
        return tools

    async def call_tool(self, name: str, tool_args: Json, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> Any:
        foreign = _foreign(name, tool)
        if foreign.is_surefoots or foreign.timeout:  # pydantic-ai's time-out would lose sight of the call.
            tool = replace(tool, tool_def=replace(tool.tool_def, timeout=math.inf))
        if foreign.is_surefoots:  # The toolsets in between, which may ask for approval, still get the call.

            async def at_the_leaf(arguments: Json, ctx: RunContext[Any]) -> Any:
                return await self._call(foreign, arguments, ctx, None)

            return await self.wrapped.call_tool(name, tool_args, ctx, _with_call_func(tool, at_the_leaf))

        # Rules judge the arguments as the model wrote them, which have the schema's shape, unless a hook changed them.
        call, validated = executing.get() or (None, None)
        is_as_written = call and call.tool_call_id == ctx.tool_call_id and validated == tool_args
        judged = call.args_as_dict() if call and is_as_written else to_jsonable_python(tool_args)

        async def run(arguments: Json, ctx: RunContext[Any]) -> Any:
            try:
                values = tool_args if arguments == judged else tool.args_validator.validate_python(arguments)
            except ValidationError as error:
                raise DidNotHappen(error) from None
            return await self.wrapped.call_tool(name, values, ctx, tool)

        return await self._call(foreign, judged, ctx, run)

    async def _call(
        self, tool: ForeignTool, arguments: Json, ctx: RunContext[Any], run: Callable[..., Any] | None
    ) -> Any:
        has_run = False

        async def invoke(arguments: Json) -> object:
            nonlocal has_run
            assert run, "Surefoot calls its own tools by itself."
            has_run = True
            result = _RichResult()
            try:
                result.value = await run(arguments, result.listening_to(ctx))
            except exceptions.ModelRetry as error:
                raise DidNotHappen(error.message) from error
            except exceptions.ApprovalRequired as error:
                raise DidNotHappen(_WANTS_APPROVAL) from error
            except exceptions.CallDeferred as error:
                raise RuntimeError(_IS_DEFERRED) from error
            return result.stored()

        try:
            output = await self.adapter.call(tool, ToolCall(ctx.tool_call_id or "", tool.name, arguments), invoke)
        except ToolCallError as error:
            raise _frameworks_error(error) from None
        if output.files:
            return [output.value, *map(messages.BinaryContent.from_data_uri, output.files)]
        if output.own_form is None:
            return output.value
        result = _rich_results().validate_python(output.own_form)
        if not has_run:
            await result.tell_again(ctx)
        return result.tool_return or result.value


@dataclass
class _Enqueued:
    """The arguments of one call of `RunContext.enqueue`."""

    content: list[messages.ModelMessage | messages.ModelRequestPart | messages.UserContent]
    options: Json


class _ListeningContext(RunContext[Any]):
    """The context of a tool. What the tool tells its agent is kept with its result, for a resume to tell again."""

    def enqueue(self, *content: Any, **options: Any) -> str | None:
        _listener.get(_RichResult()).enqueued.append(_Enqueued(list(content), options))
        return super().enqueue(*content, **options)

    async def emit(self, event: Any, /) -> Any:
        _listener.get(_RichResult()).emitted.append(event)
        return await super().emit(event)


@dataclass
class _RichResult:
    """A tool's result, with its files and with what the tool told its agent while it ran."""

    value: messages.ToolReturnContent = None
    tool_return: messages.ToolReturn | None = None
    enqueued: list[_Enqueued] = field(default_factory=list)
    emitted: list[messages.AgentStreamEvent] = field(default_factory=list)

    def listening_to(self, ctx: RunContext[Any]) -> RunContext[Any]:
        """A context for the tool, which works as `ctx` does and leaves a copy here of what it is told."""
        _listener.set(self)
        listening = copy.copy(ctx)
        listening.__class__ = _ListeningContext
        return listening

    def stored(self) -> object:
        if isinstance(self.value, messages.ToolReturn):
            self.tool_return = self.value
            self.value = None
        items = self.value if isinstance(self.value, list) else [self.value]
        if not (self.tool_return or self.enqueued or self.emitted or any(map(messages.is_multi_modal_content, items))):
            return self.value
        return in_own_form(_rich_results().dump_python(self, mode="json", fallback=str))

    async def tell_again(self, ctx: RunContext[Any]) -> None:
        for enqueued in self.enqueued:
            ctx.enqueue(*enqueued.content, **enqueued.options)
        for event in self.emitted:
            await ctx.emit(event)  # type: ignore[type-var]


@cache
def _rich_results() -> TypeAdapter[_RichResult]:
    return TypeAdapter(_RichResult)


def _foreign(name: str, tool: ToolsetTool[Any]) -> ForeignTool:
    """The tool with the function that the user gave, which lies beneath a wrapper for each toolset around it."""
    leaf = tool
    while hasattr(leaf, "source_tool"):
        leaf = leaf.source_tool
    function_schema = getattr(getattr(leaf, "call_func", None), "__self__", None)
    foreign = ForeignTool(name, tool.tool_def.parameters_json_schema, getattr(function_schema, "function", None))
    if not getattr(function_schema, "is_async", True):
        foreign.is_sync = True
        foreign.timeout = tool.tool_def.timeout or getattr(leaf.toolset, "timeout", None)
    return foreign


def _with_call_func(tool: Any, call_func: Callable[..., Any]) -> Any:
    """A copy of the tool and its wrappers, with another function at the bottom."""
    if hasattr(tool, "source_tool"):
        return replace(tool, source_tool=_with_call_func(tool.source_tool, call_func))
    return replace(tool, call_func=call_func)


def _frameworks_error(error: ToolCallError) -> BaseException:
    """What to raise for a call that gave no result. The tool's own signals to pydantic-ai go on as they are."""
    signal = error.__cause__ and error.__cause__.__cause__
    if isinstance(signal, exceptions.ModelRetry | exceptions.ApprovalRequired | exceptions.CallDeferred):
        return signal
    if str(error) == _WANTS_APPROVAL:
        return exceptions.ApprovalRequired()
    if str(error) == f"RuntimeError: {_IS_DEFERRED}":
        return exceptions.CallDeferred()
    return exceptions.ToolFailed(str(error))
