"""A model behind HTTP: sends one request, and reads the reply as it comes."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import orjson

from surefoot.errors import ProviderError
from surefoot.models.endpoint import Endpoint
from surefoot.models.failures import broken, failure, made_safe, provider_words, smaller_cap
from surefoot.models.providers.listeners import Listeners
from surefoot.models.providers.protocol import Protocol
from surefoot.models.providers.reader import MALFORMED, Reader
from surefoot.models.providers.sse import Events
from surefoot.models.request import Messages, OnText, Request
from surefoot.types import Json, ModelSettings, Reply, well_formed

if TYPE_CHECKING:
    from surefoot.models.providers.http import Post

MAX_REPLY_BYTES = 16 * 2**20  # Of a whole reply, or of one event.
MAX_STREAM_BYTES = 64 * 2**20
_ABOUT_FIELDS = r"(?i)max_|limit|unknown|unrecogni|unsupported|unexpected|extra|additional"


class Remote:
    """The backend for one protocol at one address. With `direct`, it never goes through a proxy."""

    def __init__(self, protocol: Protocol, at: Endpoint, *, direct: bool = False) -> None:
        self.protocol = protocol
        self._at = at
        self._direct = direct
        self._urls = {stream: _with_path(at.url, protocol.path(stream)) for stream in (False, True)}
        self._fixed_headers = self._headers(at.key) if isinstance(at.key, str) else None

    def _headers(self, key: str) -> dict[str, str]:
        """The user's own headers replace ours, however they are capitalised."""
        own = self.protocol.headers(key, self._at.is_token)
        merged = {"Content-Type": "application/json", "User-Agent": "surefoot", **own, **self._at.headers}
        by_lower_case = {name.lower(): (name, value) for name, value in merged.items()}
        return dict(by_lower_case.values())

    def prepare(
        self, messages: Messages, tools: Sequence[Json], settings: ModelSettings, output: Json | None, stream: bool
    ) -> Request:
        return self.protocol.prepare(messages, tools, settings, output, stream)

    def window(self) -> int | None:
        return None

    async def send(self, request: Request, max_tokens: int, on_text: OnText | None) -> Reply:
        if request.lessons != self.protocol.lessons:
            request = request.prepared_again(self.prepare)
        key = await self._at.current_key()
        try:
            return await self._send(request, max_tokens, on_text, key)
        except ProviderError as error:
            # A token can expire on its way, and the user's function then has another.
            if error.status != 401 or (fresh_key := await self._at.current_key()) == key:
                raise
        return await self._send(request, max_tokens, on_text, fresh_key)

    async def _send(self, request: Request, max_tokens: int, on_text: OnText | None, key: str) -> Reply:
        from surefoot.models.providers.http import Post  # aiohttp is slow to import.

        reader = self.protocol.reader(request)
        listeners = Listeners(reader, on_text)
        post = Post(
            self.protocol.id,
            self._urls[request.stream],
            self._fixed_headers or self._headers(key),
            self.protocol.body(request, max_tokens),
            self._at.timeout_for(max_tokens),
            self._direct,
        )
        try:
            async with post:
                if post.response.status != 200:
                    raise made_safe(await self._refusal(post, request), key)
                start = await _first_text(post)
                # Judged by how it starts: servers mislabel streams, and answer a request for one with plain JSON.
                is_whole = start.startswith(("{", "[", "<"))
                if not is_whole and (request.stream or post.response.content_type == "text/event-stream"):
                    await self._read_stream(post, start, reader, listeners, key)
                else:
                    _read(reader, reader.whole, await self._read_rest(post, start), key)
        finally:
            if post.timed_out and not request.stream:  # The model may only be slow, which a stream would show.
                request.traits.always_stream = True
        try:
            reply = reader.reply()
        except (ProviderError, *MALFORMED) as error:
            raise _reading_error(error, reader, key) from None
        await listeners.finish(reply)
        return reply

    async def _read_stream(self, post: "Post", chunk: str, reader: Reader, listeners: Listeners, key: str) -> None:
        """Read events up to the stream's ending. `chunk` is what has been received so far."""
        events = Events()
        on_reasoning = reader.request.on_reasoning
        while True:
            if post.size > MAX_STREAM_BYTES:
                raise self._too_large(MAX_STREAM_BYTES)
            if events.pending > MAX_REPLY_BYTES:
                raise self._too_large(MAX_REPLY_BYTES)
            for data in events.feed(chunk):
                if len(data) < 10 and data.strip() in ("[DONE]", ""):
                    if data.strip():
                        reader.done()
                else:
                    text = _read(reader, reader.event, data, key)
                    if on_reasoning:
                        await listeners.pass_reasoning()
                    if text and (waiting := listeners.pass_text(text)) is not None:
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

    async def _read_rest(self, post: "Post", start: str) -> str:
        chunks = [start]
        while max(post.size, post.response.content_length or 0) <= MAX_REPLY_BYTES:
            chunk = await post.read()
            if not chunk:
                return "".join(chunks)
            chunks.append(chunk)
        raise self._too_large(MAX_REPLY_BYTES)

    def _too_large(self, limit: int) -> ProviderError:
        return broken(self.protocol.id, f"it is larger than the limit of {limit >> 20} MB", retryable=False)

    async def _refusal(self, post: "Post", request: Request) -> ProviderError:
        """The error for a status other than 200. If the protocol can learn from it, it asks for a retry at once."""
        status = post.response.status
        raw = ""
        with suppress(ProviderError):  # The status says enough.
            raw = await self._read_rest(post, "")
        try:
            body = orjson.loads(raw)
        except ValueError:
            body = well_formed(raw[:65536])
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


class UnknownRemote(Remote):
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


def _read(reader: Reader, read: Callable[[Json], str | None], data: str, key: str) -> str | None:
    """Parse a body or an event, and give it to `read`, which is one of the reader's methods."""
    try:
        text = read(reader.parse(data.encode(errors="surrogateescape")))
    except orjson.JSONDecodeError:
        start = ascii(well_formed(data[:1000]).replace(key or "\0", "***").strip()[:80])
        raise _reading_error(broken(reader.protocol.id, f"it is not readable JSON: {start}"), reader, key) from None
    except (ProviderError, *MALFORMED) as error:
        raise _reading_error(error, reader, key) from None
    reader.begun = True
    return text


def _reading_error(error: Exception, reader: Reader, key: str) -> ProviderError:
    """The error for a reply that could not be read, with whatever usage is known."""
    if not isinstance(error, ProviderError):
        error = broken(reader.protocol.id, f"it does not have the protocol's shape ({type(error).__name__})")
    if reader.usage and reader.usage.input_tokens:
        error.usage = reader.usage
    return made_safe(error, key)


async def _first_text(post: "Post") -> str:
    """The first text of a body, after the white space that some servers send to keep a connection open."""
    while (text := await post.read()).isspace():
        pass
    return text.lstrip()
