"""pydantic-ai's model requests as effects of a run."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from pydantic_ai import RunContext, exceptions, messages
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings, merge_model_settings
from pydantic_core import to_json, to_jsonable_python

from surefoot.blocks.foreign import (
    Adapter,
    ForeignModel,
    ForeignRequest,
    ForeignTool,
    Send,
    in_providers_hands,
    refusal,
    reply_with,
    tool_call,
)
from surefoot.errors import ProviderError
from surefoot.types import Billing, Json, Reply, ToolCall, Usage


class JournaledModel(WrapperModel):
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
        raise refusal("A provider's own compaction cannot be held to a budget. Use a history processor instead.")

    async def _ask(self, prompt: ForeignRequest, send: Send) -> messages.ModelResponse:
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
    ) -> ForeignRequest:
        settings = dict(merge_model_settings(self.settings, given) or {})
        if parameters.native_tools or settings.get("openai_native_tools"):
            raise refusal(in_providers_hands("A native tool"))
        prompt = ForeignRequest(settings.pop("max_tokens", None), settings)  # type: ignore[arg-type]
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


def _calls(response: messages.ModelResponse) -> list[ToolCall]:
    return [tool_call(call.tool_call_id, call.tool_name, call.args) for call in response.tool_calls]


def _add_response(prompt: ForeignRequest, response: messages.ModelResponse) -> None:
    prompt.add("assistant", response.text or "", calls=_calls(response))
    for part in response.parts:
        if not isinstance(part, messages.TextPart | messages.ToolCallPart):
            prompt.reasoning_bytes += len(to_json(part, bytes_mode="base64", fallback=str))


def _add_part(prompt: ForeignRequest, part: messages.ModelRequestPart) -> None:
    if isinstance(part, messages.SystemPromptPart):
        prompt.add("system", part.content)
    elif isinstance(part, messages.UserPromptPart):
        items = [part.content] if isinstance(part.content, str) else part.content
        texts = [item if isinstance(item, str) else getattr(item, "content", "") for item in items]
        prompt.add("user", "\n".join(filter(None, texts)), **_files_among(items))
    elif isinstance(part, messages.ToolReturnPart):
        prompt.add("tool", part.model_response_str(), call_id=part.tool_call_id, **_files_among(part.files))
    else:  # pydantic-ai's own feedback and notes. They may quote the model, so they are not the user's words.
        fields = to_jsonable_python(part, exclude={"timestamp"}, bytes_mode="base64", fallback=str)
        prompt.add("tool", to_json(fields).decode(), call_id=fields.get("tool_call_id") or "")


def _files_among(items: Sequence[object]) -> Json:
    files = [item for item in items if not isinstance(item, str | messages.TextContent | messages.CachePoint)]
    images = [file for file in files if isinstance(file, messages.ImageUrl) or getattr(file, "is_image", False)]
    return {"images": images, "documents": [file for file in files if file not in images]}


def _reply(response: messages.ModelResponse) -> Reply:
    used = response.usage
    usage = Usage(used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens)
    tier = (response.provider_details or {}).get("service_tier")
    usage.billing = Billing(tier or "", long_cache_tokens=used.cache_write_1h_tokens or None)
    if response.state != "complete":  # The provider goes on billing for what was not read.
        usage = Usage()
    (native,) = messages.ModelMessagesTypeAdapter.dump_python([response], mode="json", exclude_none=True)
    return reply_with(response.text or "", _calls(response), usage, native)
