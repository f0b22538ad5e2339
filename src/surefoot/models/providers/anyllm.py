"""`anyllm/<provider>/<name>`: the long tail of providers, through any-llm, which gives each the shape of Chat."""

import asyncio
import importlib
import re
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

import orjson

from surefoot.callbacks import resolved
from surefoot.errors import ContextWindowExceededError, ProviderError, SurefootError, UsageError, missing_extra
from surefoot.models.endpoint import Endpoint
from surefoot.models.failures import broken, failure, made_safe
from surefoot.models.providers.chat import Chat
from surefoot.models.providers.listeners import Listeners
from surefoot.models.providers.reader import UNUSABLE, Reader
from surefoot.models.request import Messages, OnText, Request
from surefoot.models.vendors import split_anyllm_name
from surefoot.types import Json, ModelSettings, Reply

_NEVER_RETRY = ("huggingface", "lmstudio", "mistral", "ollama")
_THROUGH_BOTO3 = ("bedrock", "sagemaker")
_NOT_CONNECTED = r"ConnectError|ConnectTimeout|ConnectorError|ConnectionRefused|EndpointConnection|gaierror"
# An error inside one of AWS's streams has no status of its own.
_AWS_STREAM_STATUSES = {"throttlingexception": 429, "validationexception": 400, "serviceunavailableexception": 503}


class AnyLLM:
    """The backend of one model behind any-llm."""

    def __init__(self, at: Endpoint) -> None:
        self._at = at
        self._name = split_anyllm_name(at.name)[1]
        # Not every provider takes a response format, so an output schema goes into the instructions.
        self._chat = Chat(replace(at, vendor=replace(at.vendor, cap_field="max_tokens", native_output="never")))

    def prepare(
        self, messages: Messages, tools: Sequence[Json], settings: ModelSettings, output: Json | None, stream: bool
    ) -> Request:
        return self._chat.prepare(messages, tools, settings, output, stream)

    def window(self) -> int | None:
        return None

    async def send(self, request: Request, max_tokens: int, on_text: OnText | None) -> Reply:
        reader = self._chat.reader(request)
        listeners = Listeners(reader, on_text)
        key = await self._at.current_key()
        async with aclosing(self._chunks(request, max_tokens, reader, key)) as chunks:
            async for chunk in chunks:
                try:
                    text = _read_chunk(reader, chunk)
                except UNUSABLE as error:
                    raise made_safe(reader.as_provider_error(error), key) from None
                await resolved(listeners.pass_on(text))
        if reader.ended:
            reader.done()
        reply = reader.reply()
        if not reply.text and not reply.tool_calls and reply.finish == "stop":
            raise reader.as_provider_error(broken(self._chat.id, "it is empty"))
        if reply.provider_data and "extra_content" not in reply.provider_data.get("fields", ()):
            reply.provider_data.pop("fields", None)  # Reasoning without a signature: some providers refuse it back.
        await listeners.finish(reply)
        return reply

    async def _chunks(self, request: Request, max_tokens: int, reader: Reader, key: str) -> AsyncGenerator[Json, None]:
        """The reply, or each chunk of it. The SDK's client lasts for one attempt, since it is tied to one loop."""
        timeout = self._at.timeout_for(max_tokens)
        sdk = await asyncio.to_thread(open_sdk, self._at, key)
        arguments = orjson.loads(self._chat.body(request, max_tokens)) | {"model": self._name}
        if sdk.TIMEOUT_SUPPORT != "unsupported":
            arguments["timeout"] = timeout
        result = None
        has_begun = False
        try:
            result = await asyncio.wait_for(sdk.acompletion(**arguments), timeout)
            if not request.stream:
                yield result.model_dump(exclude_none=True, warnings=False)
                return
            deadline = time.monotonic() + timeout
            while chunk := await asyncio.wait_for(anext(result, None), deadline - time.monotonic()):
                has_begun = True
                yield chunk.model_dump(exclude_none=True, warnings=False)
                if reader.progressed:  # Empty chunks are not progress.
                    reader.progressed = False
                    deadline = time.monotonic() + timeout
        except Exception as error:
            raise self._failure(error, has_begun, key) from None  # The cause holds the request's headers.
        finally:
            client = getattr(sdk, "client", None)
            for owner, method in ((result, "aclose"), (getattr(client, "aio", None), "aclose"), (client, "close")):
                with suppress(Exception):  # Each SDK has some of these.
                    await resolved(getattr(owner, method)())

    def _failure(self, error: Exception, has_begun: bool, key: str) -> SurefootError:
        from any_llm import exceptions

        id = self._chat.id
        original = getattr(error, "original_exception", None) or error
        status = getattr(error, "status_code", None)
        said = (getattr(error, "message", None) or str(error) or type(error).__name__)[:1000]
        is_unsupported = isinstance(error, exceptions.UnsupportedParameterError | NotImplementedError)
        is_unknown_argument = isinstance(original, TypeError) and "keyword argument" in said
        if not has_begun and (is_unsupported or is_unknown_argument):
            return UsageError(f"{id} does not take this request: {said}")

        if refusal := aws_failure(id, original, begun=has_begun):
            result = refusal
        elif status or has_begun:
            body = getattr(original, "body", None) or getattr(original, "details", None)
            headers = getattr(getattr(original, "response", None), "headers", None)
            result = failure(id, 200 if has_begun or not status else status, body or said, headers)
            if isinstance(error, exceptions.ContextLengthExceededError) and not result.retryable:
                result = ContextWindowExceededError(result.message, result.status, billed=result.billed)
        elif re.search(_NOT_CONNECTED, _names_of_causes(original)):
            message = f"Cannot reach {id}. Check the connection and the base URL."
            result = ProviderError(message, retryable=True, outage=True)
        else:
            result = ProviderError(f"{id} gave no complete reply: {said}", retryable=True, billed=True, outage=True)
        return made_safe(result, key)


def _read_chunk(reader: Reader, chunk: Json) -> str | None:
    """Read a whole reply, or one chunk of a stream. Gives the visible text that a chunk adds."""
    if not reader.request.stream:
        reader.whole(chunk)
        return None
    text = reader.event(chunk)
    # The SDKs hide a stream's own ending, so only a finish reason shows that it was not cut.
    if any(choice.get("finish_reason") for choice in chunk.get("choices") or ()):
        reader.ended = True
    return text


def open_sdk(at: Endpoint, key: str, **boto3_options: object) -> Any:
    """any-llm's object for the model's provider, signed in, and with its SDK's own retries turned off. This blocks."""
    try:
        import any_llm
    except ImportError as error:
        raise missing_extra("anyllm", at.id) from error
    name = split_anyllm_name(at.name)[0]
    try:
        provider = any_llm.AnyLLM.get_provider_class(name)
        if provider.MISSING_PACKAGES_ERROR:
            raise ImportError(f'its SDK is missing. Install it: pip install "any-llm-sdk[{name}]"')
        options = _no_retries(name, provider.MAX_RETRIES_SUPPORT != "unsupported", boto3_options)
        if at.headers and name in ("gemini", "vertexai"):
            options["http_options"] = {"headers": at.headers}
        elif at.headers and name != "bedrock":
            options["default_headers"] = at.headers
        return provider(api_key=key or None, api_base=at.url or None, unified_exceptions=True, **options)
    except Exception as error:
        raise UsageError(f"Cannot use {at.id}: {error}") from None


def _no_retries(provider: str, has_option: bool, boto3_options: Json) -> Json:
    """The options that turn an SDK's own retries off. The budget has reserved for a single attempt."""
    if provider in _THROUGH_BOTO3:
        config = importlib.import_module("botocore.config").Config
        return {"config": config(retries={"total_max_attempts": 1}, **boto3_options)}
    if has_option:
        return {"max_retries": 0}
    if provider == "azure":
        return {"retry_total": 0}
    if provider in _NEVER_RETRY:
        return {}
    raise ValueError("its SDK may retry outside the budget. If it has a compatible API, use openai/ and base_url.")


def aws_failure(model: str, error: BaseException, *, begun: bool) -> ProviderError | None:
    """The error for one of botocore's that holds an answer from AWS. None for any other exception."""
    response = getattr(error, "response", None)
    if not isinstance(response, dict) or "Error" not in response:
        return None
    code = response["Error"].get("Code") or ""
    metadata = response.get("ResponseMetadata", {})
    status = metadata.get("HTTPStatusCode", 200)
    body = {"message": response["Error"].get("Message") or code, "status_code": _AWS_STREAM_STATUSES.get(code.lower())}
    result = failure(model, status, body, metadata.get("HTTPHeaders"), begun=begun)
    if code in ("ModelTimeoutException", "ModelErrorException"):  # The model had started on the request.
        result.billed = True
    return result


def _names_of_causes(error: BaseException | None) -> str:
    return f"{type(error).__name__} {_names_of_causes(error.__cause__)}" if error else ""
