"""The SDK's model requests as effects of a run."""

import asyncio
import copy
from collections.abc import AsyncIterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import agents
from agents import FunctionTool, Handoff, Model, ModelResponse, ModelSettings, RunConfig
from agents.items import TResponseStreamEvent
from openai.types import responses
from pydantic_core import to_json, to_jsonable_python

from surefoot.blocks.foreign import Adapter, ForeignModel, ForeignRequest, refusal, reply_with, tool_call
from surefoot.types import Json, Reply, Usage

_OpenAIModel = agents.OpenAIChatCompletionsModel | agents.OpenAIResponsesModel
_COUNTS = ("input_tokens", "input_tokens_details", "output_tokens", "output_tokens_details", "total_tokens")
# That of the Runner which is running the agent. It says who provides a model that is only named.
current_config: ContextVar[RunConfig | None] = ContextVar("surefoot_run_config", default=None)


class ProtectedModel(Model):
    """A model whose every request is an effect of the run."""

    def __init__(self, given: Model | str | None, adapter: Adapter) -> None:
        self._given = _without_retries(given) if isinstance(given, Model) else given
        self._adapter = adapter

    async def get_response(
        self, system_instructions: str | None, input: Any, model_settings: ModelSettings, *rest: Any, **named: Any
    ) -> ModelResponse:
        model = self._model()
        prompt = self._prompt(system_instructions, input, model_settings, *rest, **named)
        sent: list[tuple[object, ModelResponse]] = []  # Each attempt's reply, as data and as it came.

        async def send(cap: int) -> Reply:
            settings = replace(model_settings, max_tokens=cap)
            response = await model.get_response(
                system_instructions, _without_a_repeated_task(input), settings, *rest, **named
            )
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
            async for event in model.stream_response(
                system_instructions, _without_a_repeated_task(input), settings, *rest, **named
            ):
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
        if (config := current_config.get()) is None:
            raise refusal("Run a protected agent with the Runner, or give it a Model in place of a model's name.")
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
    ) -> ForeignRequest:
        prompt = ForeignRequest(settings.max_tokens, {**(settings.extra_args or {}), "extra_body": settings.extra_body})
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


def _without_a_repeated_task(items: Any) -> Any:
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


def _add_item(prompt: ForeignRequest, item: Json) -> None:
    kind = item.get("type", "message")
    if kind == "function_call":
        prompt.add("assistant", "", calls=[tool_call(item["call_id"], item["name"], item["arguments"])])
    elif kind in ("message", "function_call_output"):
        content = item.get("content") or item.get("output") or ""
        parts = [{"text": content}] if isinstance(content, str) else content
        texts = [part.get("text") or part.get("refusal") or "" for part in parts]
        images = [part for part in parts if part.get("type") == "input_image"]
        documents = [part for part in parts if part.get("type") in ("input_file", "input_audio")]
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
    return reply_with(text, calls, usage, native)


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
