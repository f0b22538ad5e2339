"""A model behind HTTP: sends one request, and reads the reply as it comes."""

import re
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import orjson

from surefoot.errors import ProviderError
from surefoot.models.endpoint import SHORTEST_TIMEOUT, Endpoint, connect_timeout
from surefoot.models.failures import broken, failure, made_safe, provider_words, smaller_cap
from surefoot.models.providers.listeners import Listeners
from surefoot.models.providers.protocol import Protocol
from surefoot.models.providers.reader import UNUSABLE, Reader
from surefoot.models.providers.sse import Events
from surefoot.models.request import Messages, OnText, Request
from surefoot.types import Json, ModelSettings, Reply

if TYPE_CHECKING:
    from surefoot.models.providers.http import Post

MAX_REPLY_BYTES = 16 * 2**20  # Of a whole reply, or of one event.
MAX_STREAM_BYTES = 64 * 2**20
_PADDING = b" \t\r\n\xef\xbb\xbf"  # A byte order mark, and white space that keeps a connection open.
_ABOUT_FIELDS = r"(?i)max_|limit|unknown|unrecogni|unsupported|unexpected|extra|additional"


class Remote:
    """The backend for one protocol at one address. With `direct`, it never goes through a proxy."""

    def __init__(self, protocol: Protocol, at: Endpoint, *, direct: bool = False) -> None:
        self.protocol = protocol
        self._at = at
        self._direct = direct
        self._connect_within = connect_timeout(at.timeout or SHORTEST_TIMEOUT)
        self._urls = {stream: _with_path(at.url, protocol.path(stream)) for stream in (False, True)}
        self._fixed_headers = self._headers(at.key) if isinstance(at.key, str) else None

    def _headers(self, key: str) -> dict[str, str]:
        """The user's own headers replace ours, however they are capitalised."""
        merged = self.protocol.headers(key, self._at.is_token) | self._at.headers
        by_lower_case = {name.lower(): (name, value) for name, value in merged.items()}
        return dict(by_lower_case.values())

    def prepare(
        self, messages: Messages, tools: Sequence[Json], settings: ModelSettings, output: Json | None, stream: bool
    ) -> Request:
        return self.protocol.prepare(messages, tools, settings, output, stream)

    def window(self) -> int | None:
        return None

    def send(self, request: Request, max_tokens: int, on_text: OnText | None) -> Coroutine[Any, Any, Reply]:
        if request.lessons != self.protocol.lessons:
            request = request.prepared_again(self.prepare)
        if isinstance(self._at.key, str):
            return self._send(request, max_tokens, on_text, self._at.key)
        return self._send_with_key_function(request, max_tokens, on_text)

    async def _send_with_key_function(self, request: Request, max_tokens: int, on_text: OnText | None) -> Reply:
        key = await self._at.current_key()
        try:
            return await self._send(request, max_tokens, on_text, key)
        except ProviderError as error:
            # A token can expire on its way, and the user's function then has another.
            if error.status != 401 or (fresh_key := await self._at.current_key()) == key:
                raise
        return await self._send(request, max_tokens, on_text, fresh_key)

    async def _send(self, request: Request, max_tokens: int, on_text: OnText | None, key: str) -> Reply:
        protocol = self.protocol
        timeout = self._at.timeout_for(max_tokens)
        post = _post_class()(protocol.id, self._urls[request.stream], timeout, self._connect_within, self._direct)
        headers = self._headers(key) if self._fixed_headers is None else self._fixed_headers
        reader = protocol.reader(request)
        listeners = Listeners(reader, on_text)
        try:
            await post.send(headers, protocol.body(request, max_tokens))
            try:
                if post.response.status != 200:
                    raise await self._refusal(post, request)
                await self._read_reply(post, reader, listeners, key)
            finally:
                post.close()
            reply = reader.reply()
        except ProviderError as error:
            if post.timed_out and not request.stream:  # The model may only be slow, which a stream would show.
                request.traits.always_stream = True
            made_safe(error, key)
            raise
        if on_text or reply.reasoning:
            await listeners.finish(reply)
        return reply

    async def _read_reply(self, post: "Post", reader: Reader, listeners: Listeners, key: str) -> None:
        """Read a body, whole or as a stream."""
        start = b""
        while not start and (chunk := await post.read()):
            start = chunk.lstrip(_PADDING)
        # Judged by how it starts: servers mislabel streams, and answer a request for one with plain JSON.
        is_whole = start[:1] in (b"{", b"[", b"<")
        if not is_whole and (reader.request.stream or post.response.content_type == "text/event-stream"):
            await self._read_stream(post, start, reader, listeners, key)
            return
        has_all = post.is_at_end() and post.size <= MAX_REPLY_BYTES
        body = start if has_all else await self._read_rest(post, start)
        try:
            reader.whole(reader.parse(body))
        except UNUSABLE as error:
            raise _reading_error(error, reader, body, key) from None

    async def _read_stream(self, post: "Post", chunk: bytes, reader: Reader, listeners: Listeners, key: str) -> None:
        """Read events up to the stream's ending. `chunk` is what has been received so far."""
        events = Events()
        parse = reader.parse
        while True:
            if post.size > MAX_STREAM_BYTES:
                raise self._too_large(MAX_STREAM_BYTES)
            if events.pending > MAX_REPLY_BYTES:
                raise self._too_large(MAX_REPLY_BYTES)
            for data in events.feed(chunk):
                if len(data) < 10 and data.strip() in (b"[DONE]", b""):
                    if data.strip():
                        reader.done()
                else:
                    try:
                        text = reader.event(parse(data))
                    except UNUSABLE as error:
                        raise _reading_error(error, reader, data, key) from None
                    reader.begun = True
                    if (text or reader.reasoning) and (waiting := listeners.pass_on(text)) is not None:
                        await waiting
                if reader.ended and not reader.reads_to_end:
                    await post.drain()
                    return
            if not chunk:
                return
            if reader.progressed:  # Comments, pings and empty deltas keep a connection open, but are not progress.
                reader.progressed = False
                post.restart_timeout()
            chunk = await post.read()

    async def _read_rest(self, post: "Post", start: bytes) -> bytes:
        """The whole body, of which `start` has been read."""
        chunks = [start]
        while post.size <= MAX_REPLY_BYTES:
            if post.is_at_end():
                return b"".join(chunks)
            if (post.response.content_length or 0) > MAX_REPLY_BYTES:
                break
            chunks.append(await post.read())
        raise self._too_large(MAX_REPLY_BYTES)

    def _too_large(self, limit: int) -> ProviderError:
        return broken(self.protocol.id, f"it is larger than the limit of {limit >> 20} MB", retryable=False)

    async def _refusal(self, post: "Post", request: Request) -> ProviderError:
        """The error for a status other than 200. If the protocol can learn from it, it asks for a retry at once."""
        status = post.response.status
        raw = b""
        with suppress(ProviderError):  # The status says enough.
            raw = (await self._read_rest(post, b"")).lstrip(_PADDING)
        try:
            body = orjson.loads(raw)
        except ValueError:
            body = raw[:65536].decode(errors="replace")
        if 300 <= status < 400:
            body = "it redirects, and a key is never sent on to another address. Check the base URL."
        error = failure(self.protocol.id, status, body, post.response.headers)
        error.billed |= status < 300
        if _is_objection(error) and self.protocol.learn(provider_words(error), request):
            self.protocol.lessons += 1
            error.retryable = True
            error.retry_after = 0
        if status == 401:
            error.message += f" (Check {self.protocol.vendor.key_variables[0]} or the api_key that you passed.)"
        return error


class BothCapsRemote(Remote):
    """A Chat server that may silently ignore either cap field. It gets both, unless it turns out to take only one."""

    async def send(self, request: Request, max_tokens: int, on_text: OnText | None) -> Reply:
        sent_both = self.protocol.both_caps
        try:
            return await super().send(request, max_tokens, on_text)
        except ProviderError as error:
            if not sent_both or not _is_about_fields(error) or smaller_cap(error, max_tokens):
                raise
        self.protocol.both_caps = False  # That may be the cause, and a refusal costs nothing.
        try:
            return await super().send(request, max_tokens, on_text)
        except ProviderError as error:  # If it is refused again, the cause was another.
            self.protocol.both_caps = self.protocol.cap_field == "max_tokens" and error.status != 200
            raise


def _with_path(base_url: str, path: str) -> str:
    """The base URL with a path added. Either may have a query."""
    base, _, query = base_url.partition("?")
    if not query:
        return base + path
    return f"{base}{path}{'&' if '?' in path else '?'}{query}"


def _is_objection(error: ProviderError) -> bool:
    """Whether the server objects to something in the request, other than its length."""
    return error.status in (400, 422) and type(error) is ProviderError and not error.retryable


def _is_about_fields(error: ProviderError) -> bool:
    if not _is_objection(error) or "v1/responses" in error.message:
        return False
    return re.search(_ABOUT_FIELDS, error.message) is not None


def _reading_error(error: Exception, reader: Reader, data: bytes, key: str) -> ProviderError:
    """The error for a body or an event that could not be read."""
    if isinstance(error, orjson.JSONDecodeError):
        # The key goes first, since cutting the text short could leave a part of it.
        start = data[:1000].decode(errors="replace").replace(key or "\0", "***").strip()[:80]
        error = broken(reader.protocol.id, f"it is not readable JSON: {start!a}")
    return reader.as_provider_error(error)


@cache
def _post_class() -> "type[Post]":
    from surefoot.models.providers.http import Post  # aiohttp is slow to import.

    return Post
