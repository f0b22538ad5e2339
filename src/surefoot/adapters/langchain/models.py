"""LangChain's chat models and messages, as an adapter describes and sends them."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, merge_configs
from langgraph.constants import TAG_NOSTREAM
from pydantic import BaseModel
from pydantic_core import to_json

from surefoot.adapters.langchain.threads import RUN_ID
from surefoot.adapters.langchain.unseen import seen_by_the_adapter
from surefoot.blocks.foreign import (
    Adapter,
    ForeignModel,
    ForeignRequest,
    ForeignTool,
    in_providers_hands,
    refusal,
    reply_with,
    tool_call,
)
from surefoot.types import Billing, Json, Reply, ToolCall, Usage

KeyOf = Callable[[ForeignRequest], str | None]  # Gives a request its key, if the graph has a checkpointer.

_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_SDK_CLIENTS = {"root_client": "client", "root_async_client": "async_client"}  # Of ChatOpenAI, each with its shortcut.


class CappedClient:
    """A chat model, as Surefoot sends requests through it: with its SDK's retries off, and a cap on its output."""

    def __init__(self, given: BaseChatModel) -> None:
        if not isinstance(given, BaseChatModel):
            raise refusal(
                f"Surefoot cannot see the requests of a {type(given).__name__}. Give the agent the chat model itself, "
                "and use middleware for retries and fallbacks."
            )
        if vars(given).get("mcp_servers"):
            raise refusal(in_providers_hands("A server in the model's mcp_servers"))
        self.given = given
        packages = {kind.__module__.partition(".")[0] for kind in type(given).__mro__}
        self._model = given.model_copy()
        self._own_cap: int | None = getattr(given, "max_tokens", None)
        fields = vars(self._model)
        for name in ("invoke", "ainvoke"):  # The given model has these if it comes from `journaled` itself.
            fields.pop(name, None)
        if "langchain_openai" in packages:
            for root, shortcut in _SDK_CLIENTS.items():
                if fields.get(root):
                    fields[root] = fields[root].with_options(max_retries=0)
                    fields[shortcut] = fields[root].chat.completions
            fields["stream_usage"] = True
            fields["max_tokens"] = None  # On the Responses API it would overrule that of the request.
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

    def journaled(
        self, adapter: Adapter, offered: Sequence[ForeignTool], key_of: KeyOf, *, vouches: bool
    ) -> BaseChatModel:
        """A copy of the model whose `invoke` and `ainvoke` are effects of the run."""

        def prepare(
            given: LanguageModelInput, config: RunnableConfig | None, options: Json
        ) -> tuple[ForeignRequest, RunnableConfig]:
            prompt = self._prompt(self.given._convert_input(given).to_messages(), options)
            prompt.vouches = vouches
            adapter.offer(prompt, offered)
            return prompt, _watched_config(config, prompt, adapter)

        def invoke(given: LanguageModelInput, config: RunnableConfig | None = None, **options: Any) -> AIMessage:
            prompt, config = prepare(given, config, options)
            run_id = adapter.run.run_id

            def send(cap: int) -> Reply:
                with seen_by_the_adapter():
                    return _reply_of(self._model.invoke(given, config, **self._capped(options, cap)), run_id)

            return AIMessage(**adapter.ask_sync(self.described, prompt, send, key=key_of(prompt)))

        async def ainvoke(given: LanguageModelInput, config: RunnableConfig | None = None, **options: Any) -> AIMessage:
            prompt, config = prepare(given, config, options)
            run_id = adapter.run.run_id

            async def send(cap: int) -> Reply:
                with seen_by_the_adapter():
                    return _reply_of(await self._model.ainvoke(given, config, **self._capped(options, cap)), run_id)

            return AIMessage(**await adapter.ask(self.described, prompt, send, key=key_of(prompt)))

        return _with_methods(self.given, invoke, ainvoke)

    def _capped(self, options: Json, cap: int) -> Json:
        """The options of a request, with this cap on its output in place of any other."""
        if not self.described.can_be_capped:
            return options
        return {**{name: value for name, value in options.items() if name not in _CAPS}, "max_tokens": cap}

    def _prompt(self, messages: Sequence[BaseMessage], options: Json) -> ForeignRequest:
        """Describe a request. `options` are those that LangChain has bound to the model, such as its tools."""
        settings = self._own_settings | options
        caps = [settings.pop(name, None) for name in _CAPS]
        prompt = ForeignRequest(next(filter(None, caps), self._own_cap), settings)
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


def answering_with(model: BaseChatModel, reply: AIMessage) -> BaseChatModel:
    """A copy of the model that sends nothing, and gives this reply."""

    async def ainvoke(*arguments: object, **options: object) -> AIMessage:
        return reply

    return _with_methods(model, lambda *arguments, **options: reply, ainvoke)


def _with_methods(model: BaseChatModel, invoke: Callable[..., object], ainvoke: Callable[..., object]) -> BaseChatModel:
    """A copy of the same class, since LangChain looks at that to choose how it asks for a typed answer."""
    copy = model.model_copy()
    vars(copy).update(invoke=invoke, ainvoke=ainvoke)
    return copy


def _add_message(prompt: ForeignRequest, message: BaseMessage) -> None:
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
    files = [{**block, "id": None} for block in blocks]  # LangChain gives a file a new id each time.
    images = [file for file in files if "image" in str(file.get("type"))]
    documents = [file for file in files if file not in images]
    if isinstance(message, SystemMessage):
        role = "system"
    elif isinstance(message, ToolMessage) or message.additional_kwargs.get("lc_source"):  # As a model's summary has.
        role = "tool"
    else:
        role = "user"
    call_id = message.tool_call_id if isinstance(message, ToolMessage) else ""
    prompt.add(role, text, call_id=call_id, images=images, documents=documents)


def _calls(message: AIMessage) -> list[ToolCall]:
    listed: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    return [tool_call(call["id"] or "", call["name"] or "", call["args"]) for call in listed]


def _reply_of(message: AIMessage, run_id: str) -> Reply:
    """A message that has just come, with an id and the mark of its run, so that a thread can be recognised."""
    used: Mapping[str, Any] = message.usage_metadata or {}
    details = used.get("input_token_details", {})
    long_writes = details.get("ephemeral_1h_input_tokens") or 0
    writes = details.get("cache_creation") or long_writes + (details.get("ephemeral_5m_input_tokens") or 0)
    usage = Usage(used.get("input_tokens", 0), used.get("output_tokens", 0), details.get("cache_read") or 0, writes)
    usage.billing = Billing(message.response_metadata.get("service_tier") or "", long_cache_tokens=long_writes or None)
    native = message.model_dump(mode="json", exclude={"type"}, fallback=str)
    native["id"] = message.id or str(uuid.uuid4())
    native["response_metadata"][RUN_ID] = run_id
    return reply_with(str(message.text), _calls(message), usage, native)


def _watched_config(config: RunnableConfig | None, prompt: ForeignRequest, adapter: Adapter) -> RunnableConfig:
    """The config for a request, in which the prompt learns when a streamed reply begins to show."""
    if not (config and "callbacks" in config):
        config = ensure_config(config)
    if not getattr(config.get("callbacks"), "handlers", True):  # Nobody listens.
        return config
    if not adapter.may_stream:
        return {**config, "tags": [*config.get("tags", ()), TAG_NOSTREAM]}
    return merge_configs(config, {"callbacks": [_FirstToken(prompt)]})


class _FirstToken(BaseCallbackHandler):
    """Tells a prompt that its reply has begun to stream."""

    run_inline = True

    def __init__(self, prompt: ForeignRequest) -> None:
        self._prompt = prompt

    def on_llm_new_token(self, *arguments: Any, **options: Any) -> None:
        self._prompt.has_shown_text = True
