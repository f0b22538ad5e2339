"""A model behind HTTP: sends one request, and reads the reply as it comes."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import orjson

from surefoot.errors import ProviderError
from surefoot.models.client import OnText
from surefoot.models.endpoint import Endpoint
from surefoot.models.failures import broken, failure, smaller_cap, without_key
from surefoot.models.providers.protocol import Protocol
from surefoot.models.providers.reader import MALFORMED, Reader
from surefoot.models.providers.sse import Events
from surefoot.models.request import Request
from surefoot.types import Json, ModelSettings, Reply, well_formed

if TYPE_CHECKING:
    from surefoot.models.providers.http import Post

MAX_REPLY_BYTES = 16 * 2**20  # Of a whole reply, or of one event.
MAX_STREAM_BYTES = 64 * 2**20
_MAX_MESSAGE = 1000
_ABOUT_FIELDS = r"(?i)max_|limit|unknown|unrecogni|unsupported|unexpected|extra|additional"


class Remote:
    def __init__(self, protocol: Protocol, at: Endpoint, *, direct: bool = False) -> None:
        self.protocol = protocol
        self._direct = direct  # Never through a proxy.
        self._id, self._at = protocol.id, at
        base, _, query = at.url.partition("?")
        paths = (protocol.path(False), protocol.path(True))
        self._urls = [base + path + (query and ("&" if "?" in path else "?") + query) for path in paths]
        self._fixed_headers = self._headers(at.key) if isinstance(at.key, str) else None

    def _headers(self, key: str) -> dict[str, str]:
        own = self.protocol.headers(key, self._at.is_token)
        merged = {"Content-Type": "application/json", "User-Agent": "surefoot", **own, **self._at.headers}
        return dict({name.lower(): (name, value) for name, value in merged.items()}.values())

    def prepare(
        self, messages: Sequence[Any], tools: Sequence[Json], settings: ModelSettings, output: Json | None, stream: bool
    ) -> Request:
        return self.protocol.prepare(messages, tools, settings, output, stream)

    def window(self) -> int | None:
        return None

    async def send(self, request: Request, max_tokens: int, on_text: OnText | None) -> Reply:
        if request.lessons != self.protocol.lessons:
            request = self.prepare(request.messages, request.tools, request.settings, request.output, request.stream)
        key = await self._at.current_key()
        try:
            return await self._send(request, max_tokens, on_text, key)
        except ProviderError as error:
            # A token can expire on its way, and the function then has another.
            if error.status != 401 or (fresh := await self._at.current_key()) == key:
                raise
        return await self._send(request, max_tokens, on_text, fresh)

    async def _send(self, request: Request, max_tokens: int, on_text: OnText | None, key: str) -> Reply:
        from surefoot.models.providers.http import Post  # aiohttp is slow to import.

        reader, body = self.protocol.reader(request), self.protocol.body(request, max_tokens)
        url, headers = self._urls[request.stream], self._fixed_headers or self._headers(key)
        post = Post(self._id, url, headers, body, self._at.timeout_for(max_tokens), self._direct)
        shown = 0
        try:
            async with post:
                if post.response.status != 200:
                    raise _finished(await self._refusal(post, request), None, key)
                chunk = await _start(post)
                # Judged by how it starts: servers mislabel streams, and answer a request for one with plain JSON.
                whole = chunk.startswith(("{", "[", "<"))
                if not whole and (request.stream or post.response.content_type == "text/event-stream"):
                    shown = await self._stream(post, chunk, reader, on_text, key)
                else:
                    _read(reader, reader.whole, await self._rest(post, chunk), key)
        finally:
            if post.timed_out and not request.stream:  # The model may only be slow, which a stream would show.
                request.traits.always_stream = True
        try:
            reply = reader.reply()
        except (ProviderError, *MALFORMED) as error:
            raise _finished(error, reader, key) from None
        if on_text and len(reply.text) > shown and (waiting := on_text(reply.text[shown:])) is not None:
            await waiting
        return reply

    async def _stream(self, post: "Post", chunk: str, reader: Reader, on_text: OnText | None, key: str) -> int:
        """Read events to the stream's ending, and return how many characters were passed on."""
        events, shown = Events(), 0
        while True:
            if post.size > MAX_STREAM_BYTES or events.pending > MAX_REPLY_BYTES:
                raise self._too_large(MAX_STREAM_BYTES if post.size > MAX_STREAM_BYTES else MAX_REPLY_BYTES)
            for data in events.feed(chunk):
                if len(data) < 10 and data.strip() in ("[DONE]", ""):
                    if data.strip():
                        reader.done()
                elif (text := _read(reader, reader.event, data, key)) and on_text:
                    shown += len(text)
                    if (waiting := on_text(text)) is not None:
                        await waiting
                if reader.ended and not reader.reads_to_end:
                    await post.drain()
                    return shown
            if not chunk:
                return shown
            if reader.progressed:  # Comments, pings and empty deltas keep a connection open, but are not progress.
                reader.progressed = False
                post.progressed()
            chunk = await post.read()

    async def _rest(self, post: "Post", chunk: str) -> str:
        chunks = [chunk]
        while max(post.size, post.response.content_length or 0) <= MAX_REPLY_BYTES:
            if not (chunk := await post.read()):
                return "".join(chunks)
            chunks.append(chunk)
        raise self._too_large(MAX_REPLY_BYTES)

    def _too_large(self, limit: int) -> ProviderError:
        return broken(self._id, f"it is larger than the limit of {limit >> 20} MB", retryable=False)

    async def _refusal(self, post: "Post", request: Request) -> ProviderError:
        status, raw = post.response.status, ""
        with suppress(ProviderError):  # The status says enough.
            raw = await self._rest(post, "")
        try:
            body = orjson.loads(raw)
        except ValueError:
            body = well_formed(raw[:65536])
        if 300 <= status < 400:
            body = "it redirects, and a key is never sent on to another address. Check the base URL."
        error = failure(self._id, status, body, post.response.headers)
        error.billed |= status < 300
        if _is_objection(error) and self.protocol.learn(error.message.partition(": ")[2], request):
            self.protocol.lessons += 1
            error.retryable, error.retry_after = True, 0
        if status == 401:
            error.message += f" (Check {self.protocol.vendor.key_variables[0]} or the api_key that you passed.)"
        return error


class UnknownRemote(Remote):
    """A Chat server that may silently ignore either cap field. It gets both, unless it turns out to take only one."""

    async def send(self, request: Request, max_tokens: int, on_text: OnText | None) -> Reply:
        both = self.protocol.both_caps
        try:
            return await super().send(request, max_tokens, on_text)
        except ProviderError as error:
            about_fields = (
                _is_objection(error) and re.search(_ABOUT_FIELDS, error.message) and "v1/responses" not in error.message
            )
            if not both or not about_fields or smaller_cap(error, max_tokens):
                raise
        self.protocol.both_caps = False  # That may be the cause, and a refusal costs nothing.
        try:
            return await super().send(request, max_tokens, on_text)
        except ProviderError as error:
            self.protocol.both_caps = self.protocol.cap_field == "max_tokens" and error.status != 200
            raise


def _is_objection(error: ProviderError) -> bool:
    """Whether the server objects to something in the request, other than its length."""
    return error.status in (400, 422) and type(error) is ProviderError and not error.retryable


def _read(reader: Reader, read: Callable[[Json], str | None], data: str, key: str) -> str | None:
    try:
        text = read(reader.parse(data.encode(errors="surrogateescape")))
    except orjson.JSONDecodeError:
        start = ascii(well_formed(data[:_MAX_MESSAGE]).replace(key or "\0", "***").strip()[:80])
        raise _finished(broken(reader.protocol.id, f"it is not readable JSON: {start}"), reader, key) from None
    except (ProviderError, *MALFORMED) as error:
        raise _finished(error, reader, key) from None
    reader.begun = True
    return text


def _finished(error: Exception, reader: Reader | None, key: str) -> ProviderError:
    """The error as it leaves: short, without the key, and with whatever usage is known."""
    if not isinstance(error, ProviderError):
        assert reader
        error = broken(reader.protocol.id, f"it does not have the protocol's shape ({type(error).__name__})")
    error.message = without_key(error.message, key)[:_MAX_MESSAGE]
    error.args = (error.message,)
    if reader and reader.usage and reader.usage.input_tokens:
        error.usage = reader.usage
    return error


async def _start(post: "Post") -> str:
    """The first text of a body, after the white space that some servers send to keep a connection open."""
    while (text := await post.read()).isspace():
        pass
    return text.lstrip()
