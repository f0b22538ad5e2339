"""Surefoot's guarantees for a LangChain agent: `create_agent(..., middleware=[Surefoot()])`."""

import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json, to_jsonable_python

from surefoot.blocks.foreign import (
    Adapter,
    ForeignModel,
    ForeignTool,
    Prices,
    Prompt,
    ToolOutput,
    ToolRules,
    tool_call,
)
from surefoot.errors import ModelRetry, ToolCallError, UsageError, missing_extra
from surefoot.types import Billing, Json, Reply, ToolCall, Usage

try:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import (
        AIMessage,
        BaseMessage,
        HumanMessage,
        RemoveMessage,
        SystemMessage,
        ToolMessage,
        message_to_dict,
        messages_from_dict,
    )
    from langchain_core.runnables import RunnableConfig
    from langchain_core.runnables.config import merge_configs
    from langchain_core.tools import BaseTool, ToolException
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.config import get_config
    from langgraph.constants import TAG_NOSTREAM
    from langgraph.errors import GraphBubbleUp
    from langgraph.prebuilt.tool_node import ToolCallRequest
    from langgraph.types import Command, Send
except ImportError as error:
    raise missing_extra("langchain", "surefoot.adapters.langchain") from error

__all__ = ["Surefoot"]

ToolResult = ToolMessage | Command[Any]

_RICH = "langchain"  # The key under which a result is stored if it is more than its content.
_RUN = "surefoot_run_id"  # In a reply's `response_metadata`.
_KIND = "langchain_kind"
_COMMAND = ("graph", "update", "resume", "goto")
_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_INTERRUPTED = "The tool interrupted the graph."
_SDK_CLIENTS = {"root_client": "client", "root_async_client": "async_client"}  # Of ChatOpenAI, each with its shortcut.


class Surefoot(AgentMiddleware[Any, Any, Any]):
    """Makes an agent's model calls and tool calls the effects of the `open_run` block that it runs in.

    It has to be the last middleware, so that it sees each attempt that the others make.

    Args:
        tools: Options of `surefoot.tool` for the agent's other tools, by name.
        prices: For models that the price table lacks, by name.

    Raises:
        UsageError: When the agent runs outside a block, has a provider's tool, or has a budget that cannot be kept.
    """

    def __init__(self, *, tools: Mapping[str, ToolRules] | None = None, prices: Prices | None = None) -> None:
        self._adapter = Adapter(tools, prices)
        self._known_tools: dict[str, tuple[BaseTool, ForeignTool]] = {}  # Building a schema is slow.
        self._last_model: tuple[BaseChatModel, _Client] | None = None

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        _check_that_it_is_last(handler)
        if left_off := self._where_it_left_off(request):
            return left_off
        if start := self._start_of_thread(request):
            _check_thread(start, self._adapter.run.record_sync("thread", lambda: start, key="thread"))
        return handler(self._journaled(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        _check_that_it_is_last(handler)
        if left_off := self._where_it_left_off(request):
            return left_off
        if start := self._start_of_thread(request):
            _check_thread(start, await self._adapter.run.record("thread", lambda: start, key="thread"))
        return await handler(self._journaled(request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]) -> ToolResult:
        _check_that_it_is_last(handler)
        if request.tool is None:  # LangChain tells the model that there is no such tool.
            return handler(request)
        call = request.tool_call

        def invoke(arguments: Json) -> object:
            approved = _for_tool(request, arguments)
            with _signals_as_hints():
                return _stored(approved, handler(approved))

        while True:
            try:
                tool = self._foreign(request.tool)
                key = self._key_of_call(request)
                output = self._adapter.call_sync(tool, call["args"], invoke, call_id=call["id"] or "", key=key)
                return _result(request, tool, output)
            except ToolCallError as error:
                if failure := _failure(request, error):
                    return failure

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        _check_that_it_is_last(handler)
        if request.tool is None:
            return await handler(request)
        call = request.tool_call

        async def invoke(arguments: Json) -> object:
            approved = _for_tool(request, arguments)
            with _signals_as_hints():
                return _stored(approved, await handler(approved))

        while True:
            try:
                tool = self._foreign(request.tool)
                key = self._key_of_call(request)
                output = await self._adapter.call(tool, call["args"], invoke, call_id=call["id"] or "", key=key)
                return _result(request, tool, output)
            except ToolCallError as error:
                if failure := _failure(request, error):
                    return failure

    def _journaled(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        """The request, with a copy of its model whose `invoke` and `ainvoke` are effects of the run."""
        adapter = self._adapter
        client = self._client_for(request.model)
        key = self._key_of_request(request)
        if any(isinstance(tool, dict) and tool.get("type", "function") != "function" for tool in request.tools):
            raise UsageError(
                "A provider's own tool runs where Surefoot can neither check it nor hold it to a budget. Use a "
                "function or an MCP tool instead."
            )
        offered = [self._foreign(tool) for tool in request.tools if isinstance(tool, BaseTool)]

        def prepare(messages: Sequence[BaseMessage], options: Json) -> Prompt:
            prompt = client.prompt(messages, options)
            adapter.offer(prompt, offered)
            return prompt

        def invoke(messages: Sequence[BaseMessage], config: RunnableConfig | None = None, **options: Any) -> AIMessage:
            prompt = prepare(messages, options)
            config = _watched(config, prompt, adapter.may_stream)
            run_id = adapter.run.run_id

            def send(cap: int) -> Reply:
                return _reply(client.model.invoke(messages, config, **client.capped(options, cap)), run_id)

            return AIMessage(**adapter.ask_sync(client.described, prompt, send, key=key))

        async def ainvoke(
            messages: Sequence[BaseMessage], config: RunnableConfig | None = None, **options: Any
        ) -> AIMessage:
            prompt = prepare(messages, options)
            config = _watched(config, prompt, adapter.may_stream)
            run_id = adapter.run.run_id

            async def send(cap: int) -> Reply:
                return _reply(await client.model.ainvoke(messages, config, **client.capped(options, cap)), run_id)

            return AIMessage(**await adapter.ask(client.described, prompt, send, key=key))

        model = request.model.model_copy()
        vars(model).update(invoke=invoke, ainvoke=ainvoke)
        return request.override(model=model, tools=[self._as_shown(tool) for tool in request.tools])

    def _client_for(self, model: BaseChatModel) -> "_Client":
        if not isinstance(model, BaseChatModel):
            raise UsageError(
                f"Surefoot cannot see the requests of a {type(model).__name__}. Give the agent the chat model itself, "
                "and use middleware for retries and fallbacks."
            )
        last = self._last_model
        if last is None or last[0] is not model:
            last = self._last_model = (model, _Client(model))
        return last[1]

    def _foreign(self, tool: BaseTool) -> ForeignTool:
        known = self._known_tools.get(tool.name)
        if known is None or known[0] is not tool:
            schema = convert_to_openai_tool(tool)["function"]["parameters"]
            function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
            known = self._known_tools[tool.name] = (tool, ForeignTool(tool.name, schema, function))
        return known[1]

    def _as_shown(self, tool: BaseTool | Json) -> BaseTool | Json:
        if isinstance(tool, dict):
            return tool
        foreign = self._foreign(tool)
        schema = self._adapter.schema_of(foreign)
        if schema is foreign.schema:
            return tool
        return {
            "type": "function",
            "function": {"name": tool.name, "description": tool.description, "parameters": schema},
        }

    # With a checkpointer a graph resumes in the middle, so its effects need keys. They are made from the ids of
    # recorded replies. LangGraph's ids of tasks would not do: a crash can lose the checkpoint that they come from.

    def _key_of_request(self, request: ModelRequest[Any]) -> str | None:
        if not (place := _place_in_thread()):
            return None
        history = request.state["messages"]
        last = _last_reply(history)
        task = "" if last and last.tool_calls else _task(history)
        return self._adapter.next_key(f"{place} after {last and last.id} {uuid.uuid5(uuid.NAMESPACE_OID, task)}")

    def _key_of_call(self, request: ToolCallRequest) -> str | None:
        if not (place := _place_in_thread()):
            return None
        state = request.state
        last = _last_reply(state["messages"] if isinstance(state, dict) else state.messages)
        call = to_json([request.tool_call[part] for part in ("id", "name", "args")], fallback=str).decode()
        return self._adapter.next_key(f"{place} call {last and last.id} {uuid.uuid5(uuid.NAMESPACE_OID, call)}")

    def _start_of_thread(self, request: ModelRequest[Any]) -> Json | None:
        """What a conversation with a checkpointer starts from, if this pass begins with such a start."""
        history = request.state["messages"]
        if self._adapter.next_key("request") != "1 request" or not _place_in_thread() or _last_reply(history):
            return None
        configurable = get_config()["configurable"]
        is_nested = "|" in configurable["checkpoint_ns"]
        return {"thread": str(configurable["thread_id"]), "task": "" if is_nested else _task(history)}

    def _where_it_left_off(self, request: ModelRequest[Any]) -> ModelResponse[Any] | None:
        """If a thread that waits for its tools is given its input again, drop that, and make those calls."""
        history = request.state["messages"]
        last = _last_reply(history)
        if not (last and last.tool_calls and last.response_metadata.get(_RUN) == self._adapter.run.run_id):
            return None
        since = list(takewhile(lambda message: message is not last, reversed(history)))
        answered = {message.tool_call_id for message in since if isinstance(message, ToolMessage)}
        repeated = [message for message in since if not isinstance(message, ToolMessage)]
        if not repeated or all(call["id"] in answered for call in last.tool_calls):
            return None
        return ModelResponse(result=[*(RemoveMessage(message.id or "") for message in repeated), last])


class _Client:
    """A chat model, as Surefoot sends requests through it: with its SDK's retries off, and a cap on its output."""

    def __init__(self, given: BaseChatModel) -> None:
        packages = {kind.__module__.partition(".")[0] for kind in type(given).__mro__}
        self.model = given.model_copy()
        fields = vars(self.model)
        if "langchain_openai" in packages:
            for root, shortcut in _SDK_CLIENTS.items():
                if fields.get(root):
                    fields[root] = fields[root].with_options(max_retries=0)
                    fields[shortcut] = fields[root].chat.completions
            fields["stream_usage"] = True
        elif "langchain_anthropic" in packages:
            for name in ("_client", "_async_client"):
                fields[name] = getattr(given, name).with_options(max_retries=0)

        told = given._get_ls_params()
        sdk = fields.get("root_async_client") or fields.get("_async_client")
        self.described = ForeignModel(
            told.get("ls_provider", "unknown"),
            told.get("ls_model_name", type(given).__name__),
            str(getattr(sdk, "base_url", "")),
            is_fake=any("fake_chat_models" in kind.__module__ for kind in type(given).__mro__),
            can_be_capped=sdk is not None and not packages.isdisjoint({"langchain_openai", "langchain_anthropic"}),
        )
        self._own_settings = {
            name: value
            for name in ("n", "service_tier", "extra_body", "model_kwargs", "use_previous_response_id")
            if (value := fields.get(name))
        }

    def capped(self, options: Json, cap: int) -> Json:
        if not self.described.can_be_capped:
            return options
        return {**{name: value for name, value in options.items() if name not in _CAPS}, "max_tokens": cap}

    def prompt(self, messages: Sequence[BaseMessage], options: Json) -> Prompt:
        settings = self._own_settings | options
        caps = [settings.pop(name, None) for name in _CAPS]
        prompt = Prompt(next(filter(None, caps), getattr(self.model, "max_tokens", None)), settings)
        prompt.is_measurable = not settings.keys() & {"use_previous_response_id", "previous_response_id"}
        for tool in settings.pop("tools", None) or ():
            spec = tool.get("function", tool)
            prompt.add_tool(
                spec.get("name", ""), spec.get("description"), spec.get("parameters") or spec.get("input_schema", {})
            )
        if output := settings.pop("response_format", None) or settings.pop("output_config", None):
            is_class = isinstance(output, type) and issubclass(output, BaseModel)
            prompt.output = {"name": "response", "schema": output.model_json_schema() if is_class else output}
        for message in messages:
            _add_message(prompt, message)
        return prompt


def _add_message(prompt: Prompt, message: BaseMessage) -> None:
    content = message.content
    if isinstance(content, str):
        text = content
        blocks = []
    else:
        text = str(message.text)
        blocks = [block for block in content if isinstance(block, dict) and block.get("type") != "text"]
    if isinstance(message, AIMessage):
        prompt.add("assistant", text, calls=_calls(message))
        prompt.reasoning_bytes += len(to_json([blocks, message.additional_kwargs], fallback=str))
        return
    images = sum("image" in block.get("type", "") for block in blocks)
    if isinstance(message, SystemMessage):
        role = "system"
    elif isinstance(message, ToolMessage) or message.additional_kwargs.get("lc_source"):  # As a model's summary has.
        role = "tool"
    else:
        role = "user"
    call_id = getattr(message, "tool_call_id", "")
    prompt.add(role, text, call_id=call_id, images=images, documents=len(blocks) - images)


def _calls(message: AIMessage) -> list[ToolCall]:
    listed: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    return [tool_call(call["id"] or "", call["name"] or "", call["args"]) for call in listed]


def _reply(message: AIMessage, run_id: str) -> Reply:
    used: Mapping[str, Any] = message.usage_metadata or {}
    details = used.get("input_token_details", {})
    long_writes = details.get("ephemeral_1h_input_tokens") or 0
    writes = details.get("cache_creation") or long_writes + (details.get("ephemeral_5m_input_tokens") or 0)
    usage = Usage(used.get("input_tokens", 0), used.get("output_tokens", 0), details.get("cache_read") or 0, writes)
    usage.billing = Billing(message.response_metadata.get("service_tier") or "", long_cache_tokens=long_writes or None)
    native = to_jsonable_python(message.model_dump(exclude={"type"}), fallback=str)
    native["id"] = message.id or str(uuid.uuid4())
    native["response_metadata"][_RUN] = run_id
    calls = _calls(message)
    return Reply(str(message.text), calls, "tool_calls" if calls else "stop", usage, native)


def _watched(config: RunnableConfig | None, prompt: Prompt, may_stream: bool) -> RunnableConfig:
    """The config for a request, in which the prompt learns when a streamed reply begins to show."""
    config = config or {}
    if not getattr(config.get("callbacks"), "handlers", True):  # Nobody listens.
        return config
    if not may_stream:
        return {**config, "tags": [*config.get("tags", ()), TAG_NOSTREAM]}
    return merge_configs(config, {"callbacks": [_FirstToken(prompt)]})


class _FirstToken(BaseCallbackHandler):
    """Tells a prompt that its reply has begun to stream."""

    run_inline = True

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt

    def on_llm_new_token(self, *arguments: Any, **options: Any) -> None:
        self._prompt.has_shown_text = True


def _check_that_it_is_last(handler: object) -> None:
    if getattr(handler, "__name__", "") in ("inner_handler", "call_inner"):
        raise UsageError(
            "Put Surefoot() last in middleware=. One that comes after it could repeat or change a call unseen."
        )


def _place_in_thread() -> str | None:
    """The thread and the nodes that lead to this agent. None if no checkpointer could resume it in the middle."""
    configurable = get_config().get("configurable", {})
    if not configurable.get("__pregel_checkpointer"):
        return None
    nodes = [part.partition(":")[0] for part in configurable["checkpoint_ns"].split("|")[:-1]]
    return str(uuid.uuid5(uuid.NAMESPACE_OID, repr([str(configurable["thread_id"]), nodes])))


def _check_thread(today: Json, recorded: Json) -> None:
    is_another_task = today["task"] and recorded["task"] and today["task"] != recorded["task"]
    if today["thread"] != recorded["thread"] or is_another_task:
        raise UsageError(
            f"This run was begun on the thread {recorded['thread']!r}, and is now started on another thread or with "
            "another message, so its calls could be made twice. Go on with the same thread_id and the same input."
        )


def _last_reply(history: Sequence[BaseMessage]) -> AIMessage | None:
    return next((message for message in reversed(history) if isinstance(message, AIMessage)), None)


def _task(history: Sequence[BaseMessage]) -> str:
    return next((str(message.text) for message in reversed(history) if isinstance(message, HumanMessage)), "")


def _for_tool(request: ToolCallRequest, arguments: Json) -> ToolCallRequest:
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
def _signals_as_hints() -> Iterator[None]:
    """LangGraph runs a tool again from its start after an `interrupt`, so that is recorded as a call not made."""
    try:
        yield
    except GraphBubbleUp as signal:
        raise ModelRetry(_INTERRUPTED) from signal


def _stored(request: ToolCallRequest, result: ToolResult | list[ToolResult]) -> object:
    """A tool's result as JSON data. One that is only text is stored as that text, which is what the guards read."""
    if isinstance(result, ToolMessage):
        if result.status == "error":
            raise _error_of(request, result)
        blocks = [] if isinstance(result.content, str) else result.content
        if result.artifact is None and all(isinstance(block, dict) and "text" in block for block in blocks):
            return str(result.text)
    return {_RICH: to_jsonable_python(_taken_apart(result), fallback=str)}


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


def _result(request: ToolCallRequest, tool: ForeignTool, output: ToolOutput) -> ToolResult:
    rich = output.unguarded
    if isinstance(rich, dict) and rich.keys() == {_RICH} and not tool.is_surefoots:
        result: ToolResult = _put_together(rich[_RICH])
        return result
    content: Any = output.value if isinstance(output.value, str) else to_json(output.value).decode()
    if output.files:
        content = [{"type": "text", "text": content or "(The files follow.)"}, *map(_file, output.files)]
    return ToolMessage(content, tool_call_id=request.tool_call["id"], name=request.tool_call["name"])


def _file(url: str) -> Json:
    mime_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "image" if mime_type.startswith("image/") else "file", "base64": data, "mime_type": mime_type}


def _failure(request: ToolCallRequest, error: ToolCallError) -> ToolMessage | None:
    """The message for a call that gave no result. None if it was interrupted before, and is to be made now."""
    if str(error) != _INTERRUPTED:
        call = request.tool_call
        return ToolMessage(f"Error: {error}", tool_call_id=call["id"], name=call["name"], status="error")
    if error.__cause__ and (signal := error.__cause__.__cause__):
        raise signal
    return None
