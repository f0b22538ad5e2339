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
from surefoot.models.failures import broken, failure, without_key
from surefoot.models.providers.chat import Chat
from surefoot.models.providers.reader import MALFORMED, Reader
from surefoot.models.request import OnText, Request
from surefoot.types import Json, ModelSettings, Reply

_NEVER_RETRY = ("huggingface", "lmstudio", "mistral", "ollama")
_NOT_CONNECTED = r"ConnectError|ConnectTimeout|ConnectorError|ConnectionRefused|EndpointConnection|gaierror"


class AnyLLM:
    def __init__(self, at: Endpoint) -> None:
        if not (match := re.fullmatch(r"([\w-]+)[/:](.+)", at.name)):
            raise UsageError(f"Write anyllm/PROVIDER/NAME, not anyllm/{at.name}.")
        self._provider, self._name, self._at = match[1].lower(), match[2], at
        # Not every provider takes a response format, so an output schema goes into the instructions.
        self._chat = Chat(replace(at, vendor=replace(at.vendor, cap_field="max_tokens", native_output="never")))

    def prepare(
        self, messages: Sequence[Any], tools: Sequence[Json], settings: ModelSettings, output: Json | None, stream: bool
    ) -> Request:
        return self._chat.prepare(messages, tools, settings, output, stream)

    def window(self) -> int | None:
        return None

    async def send(self, request: Request, max_tokens: int, on_text: OnText | None) -> Reply:
        reader, shown = self._chat.reader(request), 0
        async with aclosing(self._parts(request, max_tokens, reader)) as parts:
            async for part in parts:
                try:
                    text = reader.event(part, "delta" if request.stream else "message")
                except MALFORMED:
                    raise broken(self._chat.id, "it does not have the protocol's shape") from None
                # The SDKs hide a stream's own ending, so only a finish reason shows that it was not cut.
                if not request.stream or any(choice.get("finish_reason") for choice in part.get("choices") or ()):
                    reader.ended = True
                if text and on_text:
                    shown += len(text)
                    await resolved(on_text(text))
        if reader.ended:
            reader.done()
        reply = reader.reply()
        if not reply.text and not reply.tool_calls and reply.finish == "stop":
            raise broken(self._chat.id, "it is empty")
        if reply.provider_data and "extra_content" not in reply.provider_data.get("fields", ()):
            reply.provider_data.pop("fields", None)  # Reasoning without a signature: some providers refuse it back.
        if on_text and reply.text[shown:]:
            await resolved(on_text(reply.text[shown:]))
        return reply

    async def _parts(self, request: Request, max_tokens: int, reader: Reader) -> AsyncGenerator[Json, None]:
        """The reply, or each chunk of it. The SDK's client lasts for one attempt, since it is tied to one loop."""
        key, timeout = await self._at.current_key(), self._at.timeout_for(max_tokens)
        client, result, began = await asyncio.to_thread(self._client, key), None, False
        arguments = orjson.loads(self._chat.body(request, max_tokens)) | {"model": self._name}
        if client.TIMEOUT_SUPPORT != "unsupported":
            arguments["timeout"] = timeout
        try:
            result = await asyncio.wait_for(client.acompletion(**arguments), timeout)
            if not request.stream:
                yield result.model_dump(exclude_none=True, warnings=False)
                return
            deadline = time.monotonic() + timeout
            while chunk := await asyncio.wait_for(anext(result, None), deadline - time.monotonic()):
                began = True
                yield chunk.model_dump(exclude_none=True, warnings=False)
                if reader.progressed:  # Empty chunks are not progress.
                    reader.progressed, deadline = False, time.monotonic() + timeout
        except Exception as error:
            raise self._failure(error, began, key) from None  # The cause holds the request's headers.
        finally:
            sdk = getattr(client, "client", None)
            for owner, method in ((result, "aclose"), (getattr(sdk, "aio", None), "aclose"), (sdk, "close")):
                with suppress(Exception):  # Each SDK has some of these.
                    await resolved(getattr(owner, method)())

    def _client(self, key: str) -> Any:
        try:
            import any_llm
        except ImportError as error:
            raise missing_extra("anyllm", self._chat.id) from error
        try:
            provider = any_llm.AnyLLM.get_provider_class(self._provider)
            if provider.MISSING_PACKAGES_ERROR:
                raise ImportError(f'its SDK is missing. Install it: pip install "any-llm-sdk[{self._provider}]"')
            options = self._one_attempt(provider.MAX_RETRIES_SUPPORT != "unsupported")
            if self._at.headers and self._provider in ("gemini", "vertexai"):
                options["http_options"] = {"headers": self._at.headers}
            elif self._at.headers:
                options["default_headers"] = self._at.headers
            return provider(api_key=key or None, api_base=self._at.url or None, unified_exceptions=True, **options)
        except Exception as error:
            raise UsageError(f"Cannot use {self._chat.id}: {error}") from None

    def _one_attempt(self, has_option: bool) -> Json:
        """The options that turn an SDK's own retries off. The budget has reserved for a single attempt."""
        if has_option:
            return {"max_retries": 0}
        if self._provider in ("bedrock", "sagemaker"):
            return {"config": importlib.import_module("botocore.config").Config(retries={"total_max_attempts": 1})}
        if self._provider == "azure":
            return {"retry_total": 0}
        if self._provider in _NEVER_RETRY:
            return {}
        raise ValueError("its SDK may retry outside the budget. If it has a compatible API, use openai/ and base_url.")

    def _failure(self, error: Exception, began: bool, key: str) -> SurefootError:
        from any_llm import exceptions

        id, original = self._chat.id, getattr(error, "original_exception", None) or error
        status = getattr(error, "status_code", None)
        said = (getattr(error, "message", None) or str(error) or type(error).__name__)[:1000]
        misused = isinstance(error, exceptions.UnsupportedParameterError | NotImplementedError)
        if not began and (misused or (isinstance(original, TypeError) and "keyword argument" in said)):
            return UsageError(f"{id} does not take this request: {said}")
        if status or began:
            body = getattr(original, "body", None) or getattr(original, "details", None)
            headers = getattr(getattr(original, "response", None), "headers", None)
            result = failure(id, 200 if began or not status else status, body or said, headers)
            if isinstance(error, exceptions.ContextLengthExceededError) and not result.retryable:
                result = ContextWindowExceededError(result.message, result.status, billed=result.billed)
        elif re.search(_NOT_CONNECTED, _causes(original)):
            result = ProviderError(
                f"Cannot reach {id}. Check the connection and the base URL.", retryable=True, outage=True
            )
        else:
            result = ProviderError(f"{id} gave no complete reply: {said}", retryable=True, billed=True, outage=True)
        result.message = without_key(result.message, key)
        result.args = (result.message,)
        return result


def _causes(error: BaseException | None) -> str:
    return f"{type(error).__name__} {_causes(error.__cause__)}" if error else ""
