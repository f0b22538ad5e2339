"""Surefoot's guarantees for an agent of the OpenAI Agents SDK: `protect(Agent(...))`."""

import asyncio
import copy
import inspect
from collections.abc import AsyncIterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar, TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_json, to_jsonable_python

from surefoot.blocks.foreign import Adapter, ForeignModel, ForeignTool, Prices, Prompt, ToolOutput, ToolRules, tool_call
from surefoot.errors import ModelRetry, SurefootError, ToolCallError, UsageError, missing_extra
from surefoot.types import Json, Reply, Usage

try:
    import agents
    from agents import Agent, FunctionTool, Handoff, Model, ModelResponse, ModelSettings, RunConfig, RunContextWrapper
    from agents.items import TResponseStreamEvent
    from agents.tool import maybe_invoke_function_tool_failure_error_function, set_function_tool_failure_error_function
    from agents.tool_context import ToolContext
    from openai.types import responses
except ImportError as error:
    raise missing_extra("openai-agents", "surefoot.adapters.openai_agents") from error

__all__ = ["protect"]

AnyAgent = TypeVar("AnyAgent", bound=Agent[Any])
_OpenAIModel = agents.OpenAIChatCompletionsModel | agents.OpenAIResponsesModel
_Block = agents.ToolOutputText | agents.ToolOutputImage | agents.ToolOutputFileContent

_RICH = "openai_agents"  # The key under which a result is stored if it is more than data.
_COUNTS = ("input_tokens", "input_tokens_details", "output_tokens", "output_tokens_details", "total_tokens")
_run_config: ContextVar[RunConfig | None] = ContextVar("surefoot_run_config", default=None)


def protect(agent: AnyAgent, *, tools: Mapping[str, ToolRules] | None = None, prices: Prices | None = None) -> AnyAgent:
    """Make an agent's model calls and tool calls the effects of the `open_run` block that it runs in.

    It changes the agent itself, and gives it back. Each agent that it hands off to or uses as a tool is protected too,
    with the same rules, unless that one has been protected before.

    Args:
        agent: The agent.
        tools: Options of `surefoot.tool` for its other tools, MCP tools included, by name.
        prices: For models that the price table lacks, by name.

    Raises:
        UsageError: If it is protected already. Later: if it runs outside a block, has a tool that is no function tool,
            is run with `RunConfig(model=)`, or has a budget that cannot be kept.
    """
    if not isinstance(agent, Agent):
        raise UsageError(f"protect takes an Agent of the OpenAI Agents SDK, not {agent!r:.80}.")
    if isinstance(agent, _Protected):
        raise UsageError(f"The agent {agent.name} is protected already. Give all its rules to one call of protect.")
    return _protect(agent, Adapter(tools, prices))


def _protect(agent: AnyAgent, adapter: Adapter) -> AnyAgent:
    if not isinstance(agent, _Protected):
        kind = type(agent)
        members = {"surefoot": adapter, "surefoot_tools": {}}  # They are on the class, so that a clone keeps them.
        agent.__class__ = type(kind.__name__, (_Protected, kind), members)
        _wrap_model(agent, adapter)
    return agent


def _wrap_model(agent: Agent[Any], adapter: Adapter) -> None:
    if not isinstance(agent.model, _JournaledModel):
        agent.model_settings = replace(agent.model_settings)  # The defaults that came with a model's name stay.
        agent.model = _JournaledModel(agent.model, adapter)


class _Protected(Agent[Any]):
    """What `protect` adds to an agent's class."""

    surefoot: ClassVar[Adapter]
    surefoot_tools: ClassVar[dict[str, tuple[Json, FunctionTool]]]  # Each with the fields that it was made from.

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[agents.Tool]:
        """The Runner calls this before each turn, so it sees what was added to the agent after `protect`."""
        adapter = self.surefoot
        _ = adapter.run
        _note_run_config()
        _wrap_model(self, adapter)
        for target in self.handoffs:
            if isinstance(target, Handoff):
                _protect_whoever_it_gives(target, adapter)
            else:
                _protect(target, adapter)
        return [self._checked_once(tool) for tool in await super().get_all_tools(run_context)]

    def _checked_once(self, tool: agents.Tool) -> FunctionTool:
        """Copying a tool is slow, since the SDK then rebuilds its schema."""
        known = self.surefoot_tools.get(tool.name)
        if known is None or known[0] != vars(tool):
            known = self.surefoot_tools[tool.name] = (dict(vars(tool)), _checked(tool, self.surefoot))
        return known[1]


def _note_run_config() -> None:
    """The Runner shows its RunConfig to no hook before the first request, so it is read from the Runner's frame."""
    frame = inspect.currentframe()
    while frame and not (
        frame.f_globals.get("__package__") == "agents.run_internal" and "run_config" in frame.f_locals
    ):
        frame = frame.f_back
    if frame is None:
        return
    config: RunConfig = frame.f_locals["run_config"]
    if config.model is not None:
        raise UsageError("RunConfig(model=) would go round the budget and the journal. Set the model on the agent.")
    _run_config.set(config)


def _protect_whoever_it_gives(handoff: Handoff[Any, Any], adapter: Adapter) -> None:
    choose = handoff.on_invoke_handoff

    async def choose_and_protect(context: RunContextWrapper[Any], arguments: str) -> Any:
        return _protect(await choose(context, arguments), adapter)

    if getattr(choose, "__code__", None) is not choose_and_protect.__code__:
        handoff.on_invoke_handoff = choose_and_protect


def _checked(tool: agents.Tool, adapter: Adapter) -> FunctionTool:
    """A copy of a tool, each call of which is an effect of the run."""
    if not isinstance(tool, FunctionTool):
        raise UsageError(
            f"Surefoot cannot check the calls of a {type(tool).__name__}, nor hold them to a budget. Use a function "
            "tool or an MCP server instead."
        )
    if sub_agent := tool._agent_instance:
        _protect(sub_agent, adapter)
    foreign = ForeignTool(tool.name, tool.params_json_schema, getattr(tool, "__wrapped__", None), bool(sub_agent))
    # The SDK would turn a time-out into a message for the model, which would then pay again.
    raising = set_function_tool_failure_error_function(copy.copy(tool), None)

    async def on_invoke_tool(context: ToolContext[Any], written: str) -> Any:
        call = tool_call(context.tool_call_id, tool.name, written)

        async def invoke(arguments: Json) -> object:
            context._function_tool_arguments = None  # They were prepared from the arguments before any edit.
            try:
                return _stored(await raising.on_invoke_tool(context, to_json(arguments).decode()))
            except agents.ModelBehaviorError as error:
                if str(error).startswith(f"Invalid JSON input for tool {tool.name}"):
                    raise ModelRetry(error) from None  # It has not run, so no Limit counts it.
                raise

        try:
            if call.error:
                raise ToolCallError(call.error, refused=True)
            return _result(foreign, await adapter.call(foreign, call.arguments, invoke, call_id=call.id))
        except ToolCallError as error:
            return await _told_to_the_model(tool, context, error)
        except SurefootError as error:
            raise _unwrappable(error) from error

    checked = copy.copy(tool)
    checked.on_invoke_tool = on_invoke_tool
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


def _unwrappable(error: SurefootError) -> SurefootError:
    """The same error, as one of the SDK's own too. The Runner would wrap any other in a UserError."""
    kind = type(error)
    if isinstance(error, agents.AgentsException):
        return error
    both = type(kind.__name__, (kind, agents.AgentsException), {"__module__": kind.__module__})
    same: SurefootError = Exception.__new__(both, *error.args)
    vars(same).update(vars(error), run_data=None)
    return same


def _stored(result: object) -> object:
    blocks: Sequence[Any] = result if isinstance(result, list | tuple) else [result]
    if blocks and all(isinstance(block, _Block) for block in blocks):
        return {_RICH: [block.model_dump(mode="json") for block in blocks]}
    return result


def _result(tool: ForeignTool, output: ToolOutput) -> object:
    rich = output.unguarded
    if isinstance(rich, dict) and rich.keys() == {_RICH} and not tool.is_surefoots:
        return _type_adapter(list[_Block]).validate_python(rich[_RICH])
    if output.files:
        return [agents.ToolOutputText(text=output.value), *map(_file, output.files)]
    return output.value


def _file(url: str) -> _Block:
    if url.startswith("data:image/"):
        return agents.ToolOutputImage(image_url=url)
    return agents.ToolOutputFileContent(file_data=url, filename="document.pdf")


class _JournaledModel(Model):
    """A model whose every request is an effect of the run."""

    def __init__(self, given: Model | str | None, adapter: Adapter) -> None:
        self._given = _without_retries(given) if isinstance(given, Model) else given
        self._adapter = adapter

    async def get_response(
        self, system_instructions: str | None, input: Any, model_settings: ModelSettings, *rest: Any, **named: Any
    ) -> ModelResponse:
        model = self._model()
        prompt = self._prompt(system_instructions, input, model_settings, *rest, **named)

        sent: list[tuple[object, ModelResponse]] = []

        async def send(cap: int) -> Reply:
            settings = replace(model_settings, max_tokens=cap)
            response = await model.get_response(system_instructions, _mended(input), settings, *rest, **named)
            reply = _reply(response.output, response.usage, response.response_id)
            sent.append((reply.provider_data, response))
            return reply

        native = await self._adapter.ask(_described(model), prompt, send)
        if sent and sent[-1][0] == native:  # It is live, and no guard has changed it.
            return sent[-1][1]
        recorded = _response(native)
        counts = recorded.usage.model_dump() if recorded.usage else {}
        return ModelResponse(recorded.output, agents.Usage(requests=1, **counts), recorded.id or None)

    async def stream_response(
        self, system_instructions: str | None, input: Any, model_settings: ModelSettings, *rest: Any, **named: Any
    ) -> AsyncIterator[TResponseStreamEvent]:
        """Events pass on as they come. The last one lets the Runner act, so it waits until the reply is recorded."""
        model = self._model()
        prompt = self._prompt(system_instructions, input, model_settings, *rest, **named)
        may_stream = self._adapter.may_stream
        events: asyncio.Queue[TResponseStreamEvent | None] = asyncio.Queue()

        async def send(cap: int) -> Reply:
            settings = replace(model_settings, max_tokens=cap, include_usage=True)
            ended = None
            async for event in model.stream_response(system_instructions, _mended(input), settings, *rest, **named):
                if isinstance(event, responses.ResponseCompletedEvent):
                    ended = event.response
                elif isinstance(event, responses.ResponseIncompleteEvent):
                    raise agents.ModelBehaviorError(f"The reply is incomplete: {event.response.incomplete_details}")
                elif may_stream:
                    prompt.has_shown_text = True
                    events.put_nowait(event)
            if ended is None:
                raise agents.ModelBehaviorError("The model's stream ended without a response.")
            return _reply(ended.output, ended.usage, ended.id)

        asking = asyncio.create_task(self._adapter.ask(_described(model), prompt, send))
        asking.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            response = _response(await asking)
        finally:
            if asking.cancel():
                await asyncio.wait([asking])
        if not prompt.has_shown_text:
            for event in _as_events(response):
                yield event
        yield responses.ResponseCompletedEvent(type="response.completed", response=response, sequence_number=0)

    def _model(self) -> Model:
        if isinstance(self._given, Model):
            return self._given
        if (config := _run_config.get()) is None:
            raise UsageError("Run a protected agent with the Runner, or give it a Model in place of a model's name.")
        return _without_retries(config.model_provider.get_model(self._given))

    def _prompt(
        self,
        instructions: str | None,
        items: str | Sequence[Json],
        settings: ModelSettings,
        tools: Sequence[FunctionTool],
        output_schema: agents.AgentOutputSchemaBase | None,
        handoffs: Sequence[Handoff[Any, Any]],
        tracing: object,
        **kept_by_provider: object,
    ) -> Prompt:
        prompt = Prompt(settings.max_tokens, {**(settings.extra_args or {}), "extra_body": settings.extra_body})
        prompt.is_measurable = not any(kept_by_provider.values())
        self._adapter.offer(prompt, [vars(tool)["surefoot"] for tool in tools])
        for tool in tools:
            prompt.add_tool(tool.name, tool.description, tool.params_json_schema)
        for handoff in handoffs:
            prompt.add_tool(handoff.tool_name, handoff.tool_description, handoff.input_json_schema)
        if output_schema and not output_schema.is_plain_text():
            prompt.output = {"name": output_schema.name(), "schema": output_schema.json_schema()}
        if instructions:
            prompt.add("system", instructions)
        for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
            _add_item(prompt, item)
        return prompt


def _without_retries(model: Model) -> Model:
    if not isinstance(model, _OpenAIModel):
        return model
    once = copy.copy(model)
    vars(once)["_client"] = vars(model)["_client"].with_options(max_retries=0)
    return once


def _mended(items: Any) -> Any:
    """The input without a task that stands between a call and its result, which no provider takes.

    A session has that after a resume: it has kept the calls of the earlier pass, and is given the task again.
    """
    if isinstance(items, str):
        return items
    unanswered = set()
    kept = []
    for item in items:
        if item.get("type") == "function_call":
            unanswered.add(item["call_id"])
        elif item.get("type") == "function_call_output":
            unanswered.discard(item["call_id"])
        if not (unanswered and item.get("role") == "user" and item in kept):
            kept.append(item)
    return kept


def _described(model: Model) -> ForeignModel:
    name = str(getattr(model, "model", type(model).__name__))
    if isinstance(model, _OpenAIModel):
        return ForeignModel("openai", name, str(vars(model)["_client"].base_url))
    provider, _, rest = name.partition("/")
    return ForeignModel(provider if rest else "unknown", rest or name, can_be_capped=False)


def _add_item(prompt: Prompt, item: Json) -> None:
    kind = item.get("type", "message")
    if kind == "function_call":
        prompt.add("assistant", "", calls=[tool_call(item["call_id"], item["name"], item["arguments"])])
    elif kind in ("message", "function_call_output"):
        content = item.get("content") or item.get("output") or ""
        parts = [{"text": content}] if isinstance(content, str) else content
        texts = [part.get("text") or part.get("refusal") or "" for part in parts]
        images = sum(part.get("type") == "input_image" for part in parts)
        documents = sum(part.get("type") in ("input_file", "input_audio") for part in parts)
        role = item.get("role", "tool").replace("developer", "system")
        prompt.add(role, "\n".join(texts), call_id=item.get("call_id", ""), images=images, documents=documents)
    else:
        prompt.reasoning_bytes += len(to_json(item, fallback=str))
        prompt.is_measurable &= kind == "reasoning"


def _reply(
    output: Sequence[Any], used: agents.Usage | responses.ResponseUsage | None, response_id: str | None
) -> Reply:
    native: Json = {
        "id": response_id or "",
        "output": [item.model_dump(mode="json", exclude_unset=True) for item in output],
    }
    usage = Usage()
    if used:
        details = used.input_tokens_details
        usage = Usage(used.input_tokens, used.output_tokens, details.cached_tokens, details.cache_write_tokens or 0)
        native["usage"] = {name: to_jsonable_python(getattr(used, name)) for name in _COUNTS}
    calls = [tool_call(item.call_id, item.name, item.arguments) for item in output if item.type == "function_call"]
    text = "".join(agents.ItemHelpers.extract_text(item) or "" for item in output)
    return Reply(text, calls, "tool_calls" if calls else "stop", usage, native)


def _response(native: Json) -> responses.Response:
    """A recorded reply. The SDK's `construct` builds the nested types, and takes whatever a provider sent."""
    return responses.Response.construct(**native, object="response", status="completed")


def _as_events(response: responses.Response) -> list[TResponseStreamEvent]:
    """A whole reply as a stream would have told it."""
    events: list[TResponseStreamEvent] = []
    for index, item in enumerate(response.output):
        place: Json = {"output_index": index, "sequence_number": 0}
        if text := agents.ItemHelpers.extract_text(item):
            delta: Json = {"delta": text, "item_id": item.id, "content_index": 0, "logprobs": []}
            events.append(responses.ResponseTextDeltaEvent(type="response.output_text.delta", **delta, **place))
        events.append(responses.ResponseOutputItemDoneEvent(type="response.output_item.done", item=item, **place))
    return events


@cache
def _type_adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
