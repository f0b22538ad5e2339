"""The middleware: LangChain's hooks around each model call and each tool call."""

from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import TracePolicy, omit_payload

from surefoot.adapters.langchain.models import CappedClient, answering_with
from surefoot.adapters.langchain.threads import GraphThread, ModelStep, check_beginning
from surefoot.adapters.langchain.tools import (
    KnownTool,
    ToolAnswer,
    as_approved,
    call_in,
    failure_for,
    result_for,
    signals_as_hints,
    stored_form,
)
from surefoot.blocks.foreign import (
    Adapter,
    ForeignRequest,
    ForeignTool,
    Prices,
    ToolRules,
    in_providers_hands,
    refusal,
    stopping_the_run,
)
from surefoot.errors import ToolCallError, UsageError
from surefoot.types import Json

ModelAnswer = ModelResponse[Any] | ExtendedModelResponse[Any]
AsyncModelHandler = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
AsyncToolHandler = Callable[[ToolCallRequest], Awaitable[ToolAnswer]]


class _NoBlockError(UsageError, GraphBubbleUp):
    """The agent runs outside a block. LangChain's retries and fallbacks let this kind of error through."""


class Surefoot(AgentMiddleware[Any, Any, Any]):
    """Makes an agent's model calls and tool calls the effects of the `open_run` block that it runs in.

    It has to be the last middleware, so that it sees each attempt that the others make.

    Args:
        tools: Options of `surefoot.tool` for the agent's other tools, by name.
        prices: For models that the price table lacks, by name.

    Raises:
        UsageError: When the agent runs outside a block, has a provider's tool, or has a budget that cannot be kept.
    """

    # Around a hook that is an `async def`, LangChain starts a task and goes to a thread twice, even with tracing off.
    # So the async hooks are plain functions that give a coroutine. Their spans end at once, and have nothing to show.
    trace_policy = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)

    def __init__(self, *, tools: Mapping[str, ToolRules] | None = None, prices: Prices | None = None) -> None:
        self._adapter = Adapter(tools, prices)
        self._known_tools: dict[str, KnownTool] = {}
        self._last_client: CappedClient | None = None

    def model(self, chat_model: BaseChatModel) -> BaseChatModel:
        """A copy of a chat model, for other middleware, a node or a tool that asks a model by itself.

        Its `invoke` and `ainvoke` are guarded, within the budget, and served on a resume. Raises UsageError for a
        model that is wrapped, as by `bind`.
        """

        def key_of(prompt: ForeignRequest) -> str | None:
            thread = GraphThread.current(self._adapter)
            return thread.key_of_question(prompt) if thread else None

        return CappedClient(chat_model).journaled(self._adapter, (), key_of, vouches=False)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelAnswer:
        with stopping_the_run():
            thread = self._thread(handler)
            if thread and (today := thread.beginning(request)):
                check_beginning(request, today, self._adapter.run.record_sync("thread", lambda: today, key="thread"))
            step = thread.step_for(request) if thread else ModelStep(request)
            return step.finish(handler(self._request_for(step)))

    def awrap_model_call(
        self, request: ModelRequest[Any], handler: AsyncModelHandler
    ) -> Coroutine[Any, Any, ModelAnswer]:
        return self._ask_model(request, handler)

    async def _ask_model(self, request: ModelRequest[Any], handler: AsyncModelHandler) -> ModelAnswer:
        with stopping_the_run():
            thread = self._thread(handler)
            if thread and (today := thread.beginning(request)):
                check_beginning(request, today, await self._adapter.run.record("thread", lambda: today, key="thread"))
            step = thread.step_for(request) if thread else ModelStep(request)
            return step.finish(await handler(self._request_for(step)))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolAnswer]) -> ToolAnswer:
        thread = self._thread(handler)
        request, tool = self._with_its_tool(request)

        def invoke(arguments: Json) -> object:
            approved = as_approved(request, arguments)
            with signals_as_hints():
                return stored_form(approved, handler(approved))

        while True:  # Once more for each time that the tool has interrupted the graph before.
            key = thread.key_of_call(request) if thread else None
            try:
                return result_for(request, self._adapter.call_sync(tool, call_in(request), invoke, key=key))
            except ToolCallError as error:
                if tool is None:  # LangChain tells the model which tools there are.
                    return handler(request)
                if failure := failure_for(request, error):
                    return failure

    def awrap_tool_call(self, request: ToolCallRequest, handler: AsyncToolHandler) -> Coroutine[Any, Any, ToolAnswer]:
        return self._call_tool(request, handler)

    async def _call_tool(self, request: ToolCallRequest, handler: AsyncToolHandler) -> ToolAnswer:
        thread = self._thread(handler)
        request, tool = self._with_its_tool(request)

        async def invoke(arguments: Json) -> object:
            approved = as_approved(request, arguments)
            with signals_as_hints():
                return stored_form(approved, await handler(approved))

        while True:
            key = thread.key_of_call(request) if thread else None
            try:
                return result_for(request, await self._adapter.call(tool, call_in(request), invoke, key=key))
            except ToolCallError as error:
                if tool is None:
                    return await handler(request)
                if failure := failure_for(request, error):
                    return failure

    def _with_its_tool(self, request: ToolCallRequest) -> tuple[ToolCallRequest, ForeignTool | None]:
        """The request, and the tool that it calls. A thread from before a deploy may call that by a former name."""
        if request.tool is None:
            tools = {tool.name: tool for tool in request.runtime.tools}
            renamed = self._adapter.renamed([self._known(tool).foreign for tool in tools.values()])
            if present_name := renamed.get(request.tool_call["name"]):
                request = replace(request, tool=tools[present_name])
        return request, self._known(request.tool).foreign if request.tool else None

    def _thread(self, handler: object) -> GraphThread | None:
        """The graph's thread, if it has one. This first refuses a hook that is outside a block, or is not the last."""
        try:
            self._adapter.check_that_a_block_is_open()
        except UsageError as error:
            raise _NoBlockError(*error.args) from None
        if getattr(handler, "__name__", "") in ("inner_handler", "call_inner"):
            raise refusal(
                "Put Surefoot() last in middleware=. One that comes after it could repeat or change a call unseen."
            )
        return GraphThread.current(self._adapter)

    def _request_for(self, step: ModelStep) -> ModelRequest[Any]:
        """The request for LangChain to make, with a copy of its model whose calls are effects of the run."""
        request = step.request
        client = self._client_for(request.model)
        if step.repeat:  # LangChain reads a typed answer out of the reply, as it did then.
            return request.override(model=answering_with(request.model, step.repeat.reply))

        offered = []
        shown: list[BaseTool | Json] = []
        for tool in request.tools:
            if isinstance(tool, BaseTool):
                known = self._known(tool)
                offered.append(known.foreign)
                shown.append(known.converted if client.described.can_be_capped else known.shown)
            elif tool.get("type", "function") == "function":
                shown.append(tool)
            else:
                raise refusal(in_providers_hands(f"The provider's own tool {tool['type']}"))
        model = client.journaled(self._adapter, offered, lambda prompt: step.key, vouches=True)
        return request.override(model=model, tools=shown)

    def _client_for(self, model: BaseChatModel) -> CappedClient:
        client = self._last_client
        if client is None or client.given is not model:
            client = self._last_client = CappedClient(model)
        return client

    def _known(self, tool: BaseTool) -> KnownTool:
        known = self._known_tools.get(tool.name)
        if known is None or not known.is_for(tool):
            known = self._known_tools[tool.name] = KnownTool(tool, self._adapter)
        return known
