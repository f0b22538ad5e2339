"""`anyllm/bedrock/<model id>`: Converse requests, sent with the boto3 client that any-llm signs in.

any-llm's own translation is not used. It has no cache breakpoints, leaves cache writes out of the usage, drops signed
reasoning, and reads a stream on the event loop.
"""

import asyncio
import base64
import importlib
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from surefoot.callbacks import resolved
from surefoot.deadlines import Deadline
from surefoot.errors import ProviderError, SurefootError, UsageError
from surefoot.models.endpoint import Endpoint, connect_timeout
from surefoot.models.failures import cut_off, made_safe
from surefoot.models.providers import exact
from surefoot.models.providers.anyllm import aws_failure, open_sdk
from surefoot.models.providers.converse import Converse
from surefoot.models.providers.listeners import Listeners
from surefoot.models.providers.reader import UNUSABLE, Reader
from surefoot.models.request import Messages, OnText, Request
from surefoot.models.vendors import split_anyllm_name
from surefoot.types import Json, ModelSettings, Reply

T = TypeVar("T")

_LARGEST_CAP = 128_000  # boto3 has one time-out for all requests, so it gets that of a reply this long.
_CONNECTIONS = 1024
_NOT_SIGNED = r"Credential|Token|Login|Configuration"  # In the names of botocore's errors that stop a request leaving.


class Bedrock:
    """The backend of one model on Amazon Bedrock."""

    def __init__(self, at: Endpoint) -> None:
        self._at = at
        self._model_id = split_anyllm_name(at.name)[1]
        # Not every model there takes a response format, so an output schema goes into the instructions.
        vendor = replace(at.vendor, cap_field="maxTokens", native_output="never")
        self._protocol = Converse(replace(at, vendor=vendor))
        self._clients: dict[str, Any] = {}  # The boto3 client for the latest key. Making one is slow.

    def prepare(
        self, messages: Messages, tools: Sequence[Json], settings: ModelSettings, output: Json | None, stream: bool
    ) -> Request:
        return self._protocol.prepare(messages, tools, settings, output, stream)

    def window(self) -> int | None:
        return None

    async def send(self, request: Request, max_tokens: int, on_text: OnText | None) -> Reply:
        key = await self._at.current_key()
        client = self._clients.get(key) or await asyncio.to_thread(self._new_client, key)
        converse = client.converse_stream if request.stream else client.converse
        arguments = self._arguments(request, max_tokens)
        reader = self._protocol.reader(request)
        exchange = _Exchange(reader, Listeners(reader, on_text), self._at.timeout_for(max_tokens))
        try:
            return await exchange.run(partial(converse, **arguments))
        except ProviderError as error:
            raise made_safe(reader.as_provider_error(error), key) from None

    def _new_client(self, key: str) -> Any:
        """This blocks, since finding the credentials may take a request."""
        timeout = self._at.timeout_for(_LARGEST_CAP)
        limits = {"connect_timeout": connect_timeout(timeout), "read_timeout": timeout}
        client = open_sdk(self._at, key, max_pool_connections=_CONNECTIONS, **limits).client
        if self._at.headers:
            client.meta.events.register("before-sign", self._add_headers)
        self._clients = {key: client}
        return client

    def _add_headers(self, request: Any, **_: object) -> None:
        for name, value in self._at.headers.items():
            request.headers[name] = value

    def _arguments(self, request: Request, max_tokens: int) -> Json:
        """The request's body as boto3 takes it."""
        arguments: Json = exact.loads(self._protocol.body(request, max_tokens))
        arguments["modelId"] = self._model_id
        arguments["inferenceConfig"]["maxTokens"] = arguments.pop("maxTokens")
        arguments.pop("cache_control", None)  # The user's, which has been turned into breakpoints.
        blocks = [block for message in arguments["messages"] for block in message["content"]]
        for number, block in enumerate(blocks):
            if file := block.get("image") or block.get("document"):
                file["source"]["bytes"] = base64.b64decode(file["source"]["bytes"])
            if document := block.get("document"):
                document["name"] = f"document {number}"  # No two may have the same name.
            if "redactedContent" in (reasoning := block.get("reasoningContent", {})):
                reasoning["redactedContent"] = base64.b64decode(reasoning["redactedContent"])
        return arguments


class _Exchange:
    """One request and its reply. boto3 blocks, so it has a thread of its own."""

    def __init__(self, reader: Reader, listeners: Listeners, timeout: float) -> None:
        self._reader = reader
        self._listeners = listeners
        self._timeout = timeout
        self._id = reader.protocol.id
        self._loop = asyncio.get_running_loop()
        self._deadline = Deadline(timeout)
        self._thread = ThreadPoolExecutor(1, "surefoot-bedrock")

    async def run(self, send: Callable[[], Json]) -> Reply:
        try:
            response = await self._in_thread(send)
            self._reader.response_id = response["ResponseMetadata"].get("RequestId", "")
            if "stream" in response:
                await self._read_stream(response["stream"])
            else:
                self._read(self._reader.whole, response)
        finally:
            self._thread.shutdown(wait=False)
        reply = self._reader.reply()
        await self._listeners.finish(reply)
        return reply

    async def _read_stream(self, stream: Any) -> None:
        events = iter(stream)
        try:
            while event := await self._in_thread(lambda: next(events, None)):
                await resolved(self._listeners.pass_on(self._read(self._reader.event, event)))
                if self._reader.progressed:
                    self._reader.progressed = False
                    self._deadline.restart(self._timeout)
        finally:
            self._thread.submit(_close, stream)  # After any read that is still under way.

    def _read(self, read: Callable[[Json], str | None], data: Json) -> str | None:
        try:
            text = read(data)
        except UNUSABLE as error:
            raise self._reader.as_provider_error(error) from None
        self._reader.begun = True
        return text

    async def _in_thread(self, call: Callable[[], T]) -> T:
        try:
            with self._deadline:
                return await self._loop.run_in_executor(self._thread, call)
        except Exception as error:
            raise self._failure(error) from None  # The cause holds the request's headers.

    def _failure(self, error: Exception) -> SurefootError:
        errors = importlib.import_module("botocore.exceptions")
        if refusal := aws_failure(self._id, error, begun=self._reader.begun):
            return refusal
        if isinstance(error, errors.ConnectionError):
            message = f"Cannot reach {self._id}. Check the connection, the region and the base URL."
            return ProviderError(message, retryable=True, outage=True)
        if isinstance(error, errors.ParamValidationError):
            return UsageError(f"{self._id} does not take this request: {' '.join(str(error).split())[:300]}")
        if re.search(_NOT_SIGNED, type(error).__name__):
            return UsageError(f"Cannot sign in to {self._id}: {error}")
        timed_out = isinstance(error, TimeoutError | errors.ReadTimeoutError)
        return cut_off(self._id, error, self._timeout if timed_out else None)


def _close(stream: Any) -> None:
    with suppress(Exception):
        stream.close()
