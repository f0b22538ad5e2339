"""The middleware: LangChain's hooks around each model call and each tool call."""

import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
)
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.config import get_config
from langgraph.prebuilt.tool_node import ToolCallRequest
from pydantic_core import to_json

from surefoot.adapters.langchain.models import CappedClient, reply_of, watched_config
from surefoot.adapters.langchain.threads import (
    check_thread,
    last_reply,
    place_in_thread,
    task_in,
    turns_taken,
    where_it_left_off,
)
from surefoot.adapters.langchain.tools import (
    ToolResult,
    as_approved,
    failure_for,
    result_for,
    signals_as_hints,
    stored_form,
)
from surefoot.blocks.foreign import Adapter, ForeignTool, Prices, Prompt, ToolRules
from surefoot.errors import ToolCallError, UsageError
from surefoot.types import Json, Reply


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
        self._last_model: tuple[BaseChatModel, CappedClient] | None = None
        self._turns_to_come: WeakKeyDictionary[object, list[str]] = WeakKeyDictionary()  # By block: see `_left_off`.

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        _check_that_it_is_last(handler)
        if start := self._start_of_pass(request):
            check_thread(request, start, self._adapter.run.record_sync("thread", lambda: start, key="thread"))
        return self._left_off(request, is_start=bool(start)) or handler(self._journaled(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        _check_that_it_is_last(handler)
        if start := self._start_of_pass(request):
            check_thread(request, start, await self._adapter.run.record("thread", lambda: start, key="thread"))
        return self._left_off(request, is_start=bool(start)) or await handler(self._journaled(request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]) -> ToolResult:
        _check_that_it_is_last(handler)
        if request.tool is None:  # LangChain tells the model that there is no such tool.
            return handler(request)
        call = request.tool_call

        def invoke(arguments: Json) -> object:
            approved = as_approved(request, arguments)
            with signals_as_hints():
                return stored_form(approved, handler(approved))

        while True:
            try:
                tool = self._foreign(request.tool)
                key = self._key_of_call(request)
                output = self._adapter.call_sync(tool, call["args"], invoke, call_id=call["id"] or "", key=key)
                return result_for(request, tool, output)
            except ToolCallError as error:
                if failure := failure_for(request, error):
                    return failure

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        _check_that_it_is_last(handler)
        if request.tool is None:
            return await handler(request)
        call = request.tool_call

        async def invoke(arguments: Json) -> object:
            approved = as_approved(request, arguments)
            with signals_as_hints():
                return stored_form(approved, await handler(approved))

        while True:
            try:
                tool = self._foreign(request.tool)
                key = self._key_of_call(request)
                output = await self._adapter.call(tool, call["args"], invoke, call_id=call["id"] or "", key=key)
                return result_for(request, tool, output)
            except ToolCallError as error:
                if failure := failure_for(request, error):
                    return failure

    def _journaled(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        """The request, with a copy of its model whose `invoke` and `ainvoke` are effects of the run."""
        adapter = self._adapter
        client = self._client_for(request.model)
        key = self._key_of_request(request)
        kinds = {tool.get("type", "function") for tool in request.tools if isinstance(tool, dict)}
        if kinds - {"function"} or vars(request.model).get("mcp_servers"):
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
            config = watched_config(config, prompt, adapter.may_stream)
            run_id = adapter.run.run_id

            def send(cap: int) -> Reply:
                return reply_of(client.model.invoke(messages, config, **client.capped(options, cap)), run_id)

            return AIMessage(**adapter.ask_sync(client.described, prompt, send, key=key))

        async def ainvoke(
            messages: Sequence[BaseMessage], config: RunnableConfig | None = None, **options: Any
        ) -> AIMessage:
            prompt = prepare(messages, options)
            config = watched_config(config, prompt, adapter.may_stream)
            run_id = adapter.run.run_id

            async def send(cap: int) -> Reply:
                return reply_of(await client.model.ainvoke(messages, config, **client.capped(options, cap)), run_id)

            return AIMessage(**await adapter.ask(client.described, prompt, send, key=key))

        model = request.model.model_copy()
        vars(model).update(invoke=invoke, ainvoke=ainvoke)
        return request.override(model=model, tools=[self._as_shown(tool) for tool in request.tools])

    def _client_for(self, model: BaseChatModel) -> CappedClient:
        if not isinstance(model, BaseChatModel):
            raise UsageError(
                f"Surefoot cannot see the requests of a {type(model).__name__}. Give the agent the chat model itself, "
                "and use middleware for retries and fallbacks."
            )
        last = self._last_model
        if last is None or last[0] is not model:
            last = self._last_model = (model, CappedClient(model))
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
        if not (place := place_in_thread()):
            return None
        history = request.state["messages"]
        last = last_reply(history)
        task = "" if last and last.tool_calls else task_in(history)
        return self._adapter.next_key(f"{place} after {last and last.id} {uuid.uuid5(uuid.NAMESPACE_OID, task)}")

    def _key_of_call(self, request: ToolCallRequest) -> str | None:
        if not (place := place_in_thread()):
            return None
        state = request.state
        last = last_reply(state["messages"] if isinstance(state, dict) else state.messages)
        call = to_json([request.tool_call[part] for part in ("id", "name", "args")], fallback=str).decode()
        return self._adapter.next_key(f"{place} call {last and last.id} {uuid.uuid5(uuid.NAMESPACE_OID, call)}")

    def _left_off(self, request: ModelRequest[Any], *, is_start: bool) -> ModelResponse[Any] | None:
        """What to answer with if the block runs from the top, and so gives its thread the inputs that it has had."""
        run = self._adapter.run
        if is_start:
            turns = turns_taken(request.state["messages"], run.run_id)
        elif not (turns := self._turns_to_come.get(run, [])):
            return None
        left_off = where_it_left_off(request, run.run_id, turns)
        if left_off:
            self._turns_to_come[run] = turns
        return left_off

    def _start_of_pass(self, request: ModelRequest[Any]) -> Json | None:
        """The thread and the task, if this is the first request with a checkpointer since the block was entered."""
        if not place_in_thread() or self._adapter.next_key("request") != "1 request":
            return None
        configurable = get_config()["configurable"]
        is_nested = "|" in configurable["checkpoint_ns"]
        return {
            "thread": str(configurable["thread_id"]),
            "task": "" if is_nested else task_in(request.state["messages"]),
        }


def _check_that_it_is_last(handler: object) -> None:
    if getattr(handler, "__name__", "") in ("inner_handler", "call_inner"):
        raise UsageError(
            "Put Surefoot() last in middleware=. One that comes after it could repeat or change a call unseen."
        )
