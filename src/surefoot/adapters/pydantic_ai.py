"""Surefoot's guarantees for a pydantic-ai agent: `Agent(..., capabilities=[Surefoot()])`."""

import asyncio
import copy
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaValidator, core_schema, to_json, to_jsonable_python

from surefoot.blocks.foreign import Adapter, ForeignModel, ForeignTool, Prices, Prompt, Send, ToolRules, tool_call
from surefoot.errors import ModelRetry as DidNotHappen
from surefoot.errors import ProviderError, ToolCallError, UsageError, missing_extra
from surefoot.types import Billing, Json, Reply, Usage

try:
    from pydantic_ai import RunContext, exceptions, messages
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapToolExecuteHandler
    from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.wrapper import WrapperModel
    from pydantic_ai.settings import ModelSettings, merge_model_settings
    from pydantic_ai.tools import ToolDefinition
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
except ImportError as error:
    raise missing_extra("pydantic-ai", "surefoot.adapters.pydantic_ai") from error

__all__ = ["Surefoot"]

_RICH = "pydantic_ai"  # The key under which a result is stored if it is more than data.
_WANTS_APPROVAL = "The tool asked pydantic-ai for approval."
_IS_DEFERRED = "The tool left its result to pydantic-ai's caller."
_ANY_ARGUMENTS = SchemaValidator(core_schema.dict_schema())

# The call that is being executed, as the model wrote it, and its arguments as they were validated.
_executing: ContextVar[tuple[messages.ToolCallPart, Json] | None] = ContextVar("surefoot_executing", default=None)
_listener: ContextVar["_RichResult"] = ContextVar("surefoot_listener")  # That of the tool which is running.


class Surefoot(AbstractCapability[Any]):
    """Makes an agent's model calls and tool calls the effects of the `open_run` block that it runs in.

    Args:
        tools: Options of `surefoot.tool` for the agent's other tools, by the name that the model sees.
        prices: For models that the price table lacks, by name.

    Raises:
        UsageError: When the agent runs outside a block, has a native tool, or has a budget that cannot be kept.
    """

    def __init__(self, *, tools: Mapping[str, ToolRules] | None = None, prices: Prices | None = None) -> None:
        self._adapter = Adapter(tools, prices)
        self._offered: dict[str, ForeignTool] = {}

    @classmethod
    def get_serialization_name(cls) -> None:
        """Rules hold functions, so it cannot be written in an agent's spec."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")  # So that each attempt of a fallback is counted.

    async def for_run(self, ctx: RunContext[Any]) -> "Surefoot":
        _ = self._adapter.run
        own = copy.copy(self)
        own._offered = {}
        return own

    def get_wrapper_model(self, model: Model) -> Model:
        if not isinstance(model, FallbackModel):
            return _JournaledModel(model, self._adapter, self._offered)
        each_journaled = copy.copy(model)
        each_journaled.models = [self.get_wrapper_model(inner) for inner in model.models]
        return each_journaled

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _CheckedToolset(toolset, self._adapter, self._offered)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: messages.ToolCallPart,
        tool_def: ToolDefinition,
        args: Json,
        handler: WrapToolExecuteHandler,
    ) -> Any:
        token = _executing.set((call, dict(args)))
        try:
            return await handler(args)
        finally:
            _executing.reset(token)


class _JournaledModel(WrapperModel):
    """A model whose every request is an effect of the run."""

    def __init__(self, wrapped: Model, adapter: Adapter, offered: Mapping[str, ForeignTool]) -> None:
        super().__init__(wrapped)
        self._adapter = adapter
        self._offered = offered

    async def request(
        self,
        messages: list[messages.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> messages.ModelResponse:
        async def send(cap: int) -> Reply:
            return _reply(await self.wrapped.request(messages, _capped(model_settings, cap), model_request_parameters))

        return await self._ask(self._prompt(messages, model_settings, model_request_parameters), send)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[messages.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        """The call is made in a task, which hands the provider's stream over and then waits until it has been read."""
        prompt = self._prompt(messages, model_settings, model_request_parameters)
        may_stream = self._adapter.may_stream
        opened: asyncio.Future[StreamedResponse] = asyncio.Future()
        read: asyncio.Future[None] = asyncio.Future()

        async def send(cap: int) -> Reply:
            settings = _capped(model_settings, cap)
            async with self.wrapped.request_stream(messages, settings, model_request_parameters, run_context) as stream:
                if may_stream:
                    prompt.has_shown_text = True
                    opened.set_result(stream)
                    await read
                else:
                    async for _ in stream:
                        pass
            return _reply(stream.get())

        asking = asyncio.create_task(self._ask(prompt, send))
        try:
            await asyncio.wait([asking, opened], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
            if not opened.done():
                _, parameters = self.wrapped.prepare_request(model_settings, model_request_parameters)
                yield CompletedStreamedResponse(await asking, model_request_parameters=parameters, replay_events=True)
                return
            try:
                yield opened.result()
            except Exception as error:
                read.set_exception(error)
            else:
                read.set_result(None)
            await asking
        finally:
            if asking.cancel():
                await asyncio.wait([asking])

    async def compact_messages(self, *arguments: Any, **options: Any) -> messages.ModelResponse:
        raise UsageError("A provider's own compaction cannot be held to a budget. Use a history processor instead.")

    async def _ask(self, prompt: Prompt, send: Send) -> messages.ModelResponse:
        model = ForeignModel(
            self.system,
            self.model_name,
            self.base_url or "",
            is_fake=self.system in ("test", "function"),
            can_be_capped=_can_be_capped(self.wrapped),
        )
        try:
            native = await self._adapter.ask(model, prompt, send)
        except ProviderError as error:  # It is served. A fallback has to see what it saw then.
            if error.status:
                raise exceptions.ModelHTTPError(error.status, self.model_name, error.message) from error
            raise exceptions.ModelAPIError(self.model_name, error.message) from error
        (response,) = messages.ModelMessagesTypeAdapter.validate_python([native])
        assert isinstance(response, messages.ModelResponse)
        return response

    def _prompt(
        self, history: Sequence[messages.ModelMessage], given: ModelSettings | None, parameters: ModelRequestParameters
    ) -> Prompt:
        settings = dict(merge_model_settings(self.settings, given) or {})
        if parameters.native_tools or settings.get("openai_native_tools"):
            raise UsageError(
                "A native tool runs at the provider, where Surefoot can neither check it nor hold it to a budget. "
                "Use a function tool or an MCP toolset instead."
            )
        prompt = Prompt(settings.pop("max_tokens", None), settings)  # type: ignore[arg-type]
        prompt.is_measurable = not any(map(settings.get, ("openai_previous_response_id", "openai_conversation_id")))
        self._adapter.offer(prompt, list(self._offered.values()))
        for tool in parameters.tool_defs.values():
            prompt.add_tool(tool.name, tool.description, tool.parameters_json_schema)
        if parameters.output_object:
            prompt.output = {"name": parameters.output_object.name, "schema": parameters.output_object.json_schema}
        if parameters.instruction_parts:
            prompt.add("system", "\n\n".join(part.content for part in parameters.instruction_parts))
        for message in history:
            if isinstance(message, messages.ModelResponse):
                _add_response(prompt, message)
            else:
                for part in message.parts:
                    _add_part(prompt, part)
        return prompt


def _can_be_capped(model: Model) -> bool:
    while isinstance(model, WrapperModel):
        model = model.wrapped
    is_built_in = any(kind.__module__.startswith("pydantic_ai.models.") for kind in type(model).__mro__)
    return is_built_in and not model.unsupported_settings & {"max_tokens", "max_retries"}


def _capped(settings: ModelSettings | None, cap: int) -> ModelSettings:
    return {**(settings or {}), "max_tokens": cap, "max_retries": 0}


def _add_response(prompt: Prompt, response: messages.ModelResponse) -> None:
    calls = [tool_call(call.tool_call_id, call.tool_name, call.args) for call in response.tool_calls]
    prompt.add("assistant", response.text or "", calls=calls)
    for part in response.parts:
        if not isinstance(part, messages.TextPart | messages.ToolCallPart):
            prompt.reasoning_bytes += len(to_json(part, bytes_mode="base64", fallback=str))


def _add_part(prompt: Prompt, part: messages.ModelRequestPart) -> None:
    if isinstance(part, messages.SystemPromptPart):
        prompt.add("system", part.content)
    elif isinstance(part, messages.UserPromptPart):
        items = [part.content] if isinstance(part.content, str) else part.content
        texts = [item if isinstance(item, str) else getattr(item, "content", "") for item in items]
        prompt.add("user", "\n".join(filter(None, texts)), **_counted(items))
    elif isinstance(part, messages.ToolReturnPart):
        prompt.add("tool", part.model_response_str(), call_id=part.tool_call_id, **_counted(part.files))
    else:  # pydantic-ai's own feedback and notes. They may quote the model, so they are not the user's words.
        fields = to_jsonable_python(part, exclude={"timestamp"}, bytes_mode="base64", fallback=str)
        prompt.add("tool", to_json(fields).decode(), call_id=fields.get("tool_call_id") or "")


def _counted(items: Sequence[object]) -> Json:
    files = [item for item in items if not isinstance(item, str | messages.TextContent | messages.CachePoint)]
    images = sum(isinstance(file, messages.ImageUrl) or getattr(file, "is_image", False) for file in files)
    return {"images": images, "documents": len(files) - images}


def _reply(response: messages.ModelResponse) -> Reply:
    used = response.usage
    usage = Usage(used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens)
    tier = (response.provider_details or {}).get("service_tier")
    usage.billing = Billing(tier or "", long_cache_tokens=used.cache_write_1h_tokens or None)
    if response.state != "complete":  # The provider goes on billing for what was not read.
        usage = Usage()
    calls = [tool_call(call.tool_call_id, call.tool_name, call.args) for call in response.tool_calls]
    (native,) = messages.ModelMessagesTypeAdapter.dump_python([response], mode="json", exclude_none=True)
    return Reply(response.text or "", calls, "tool_calls" if calls else "stop", usage, native)


@dataclass
class _CheckedToolset(WrapperToolset[Any]):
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
        if foreign.is_surefoots:  # The toolsets in between, which may ask for approval, still get the call.

            async def at_the_leaf(arguments: Json, ctx: RunContext[Any]) -> Any:
                return await self._call(foreign, arguments, ctx, None)

            return await self.wrapped.call_tool(name, tool_args, ctx, _with_call_func(tool, at_the_leaf))

        # Rules judge the arguments as the model wrote them, which have the schema's shape, unless a hook changed them.
        call, validated = _executing.get() or (None, None)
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
            output = await self.adapter.call(tool, arguments, invoke, call_id=ctx.tool_call_id or "")
        except ToolCallError as error:
            raise _as_pydantic_ais(error) from None
        if output.files:
            return [output.value, *map(messages.BinaryContent.from_data_uri, output.files)]
        if not (isinstance(output.unguarded, dict) and output.unguarded.keys() == {_RICH} and run):
            return output.value
        result = _rich_results().validate_python(output.unguarded[_RICH])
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
        return {_RICH: _rich_results().dump_python(self, mode="json", fallback=str)}

    async def tell_again(self, ctx: RunContext[Any]) -> None:
        for enqueued in self.enqueued:
            ctx.enqueue(*enqueued.content, **enqueued.options)
        for event in self.emitted:
            await ctx.emit(event)  # type: ignore[type-var]


@cache
def _rich_results() -> TypeAdapter[_RichResult]:
    return TypeAdapter(_RichResult)


def _foreign(name: str, tool: ToolsetTool[Any]) -> ForeignTool:
    leaf = tool
    while hasattr(leaf, "source_tool"):
        leaf = leaf.source_tool
    function_schema = getattr(getattr(leaf, "call_func", None), "__self__", None)
    return ForeignTool(name, tool.tool_def.parameters_json_schema, getattr(function_schema, "function", None))


def _with_call_func(tool: Any, call_func: Callable[..., Any]) -> Any:
    if hasattr(tool, "source_tool"):
        return replace(tool, source_tool=_with_call_func(tool.source_tool, call_func))
    return replace(tool, call_func=call_func)


def _as_pydantic_ais(error: ToolCallError) -> BaseException:
    """What to raise for a call that gave no result. The tool's own signals to pydantic-ai go on as they are."""
    signal = error.__cause__ and error.__cause__.__cause__
    if isinstance(signal, exceptions.ModelRetry | exceptions.ApprovalRequired | exceptions.CallDeferred):
        return signal
    if str(error) == _WANTS_APPROVAL:
        return exceptions.ApprovalRequired()
    if str(error) == f"RuntimeError: {_IS_DEFERRED}":
        return exceptions.CallDeferred()
    return exceptions.ToolFailed(str(error))
