"""One POST, over one aiohttp session for each event loop. Imported with the first request."""

import asyncio
import atexit
import codecs
import io
import os
import ssl
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from surefoot.errors import ProviderError, UsageError
from surefoot.models.vendors import first_set

_NETWORK = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)  # OSError covers TimeoutError.


class _Pool:
    """A loop's connections. Calls beyond the limit wait for a slot before their time starts to run."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.slots = asyncio.Semaphore(_connection_limit())
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
        )
        self.closer = self._closer()

    async def _closer(self) -> AsyncGenerator[None, None]:
        # A loop closes its unfinished async generators as it shuts down: the only hook that asyncio offers.
        try:
            yield
        finally:
            _pools.pop(self.loop, None)
            await self.session.close()

    def close_from_outside(self) -> None:
        with suppress(Exception):
            if self.loop.is_running():
                asyncio.run_coroutine_threadsafe(self.session.close(), self.loop).result(1)
            elif not self.loop.is_closed():
                self.loop.run_until_complete(self.closer.aclose())
            else:
                self.closer.aclose().send(None)  # With its loop gone, closing has nothing to wait for.


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}


async def _new_pool(loop: asyncio.AbstractEventLoop) -> _Pool:
    for abandoned in [pool for pool in list(_pools.values()) if pool.loop.is_closed()]:
        abandoned.close_from_outside()
    atexit.unregister(_close_all)
    atexit.register(_close_all)
    pool = _Pool(loop)
    _pools[loop] = pool
    await anext(pool.closer)
    return pool


def _close_all() -> None:
    for pool in list(_pools.values()):
        pool.close_from_outside()


def _connection_limit() -> int:
    try:
        import resource
    except ImportError:
        return 1024
    handles = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 1024 if handles < 0 else min(1024, max(handles - 256, handles // 2))


@lru_cache(256)
def _target(address: str, direct: bool) -> tuple[URL, dict[str, Any]]:
    """The URL, and the proxy and certificates that the environment gives it."""
    url = URL(address)
    proxies = {} if direct else getproxies()
    options: dict[str, Any] = {"allow_redirects": False}
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if proxy and not proxy_bypass(f"{url.host}:{url.port}") and not proxy_bypass(url.host or ""):
        if "://" not in proxy:
            proxy = f"http://{proxy}"
        if not proxy.startswith(("http://", "https://")):
            raise UsageError(
                f"Only http:// and https:// proxies work. Change the proxy, or add {url.host} to NO_PROXY."
            )
        options["proxy"] = URL(proxy)
    if url.scheme == "https":
        file = first_set(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))
        options["ssl"] = _certificates(file or None, os.environ.get("SSL_CERT_DIR") or None)
    return url, options


@lru_cache(8)
def _certificates(file: str | None, folder: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=file, capath=folder)
    except OSError as error:
        raise UsageError(f"Cannot load the CA certificates in {file or folder}: {error.strerror}.") from None


@lru_cache(8)
def _connect_timeout(timeout: float) -> aiohttp.ClientTimeout:
    # Shorter than the whole, so that a connection that was never made is not taken for a stall and billed.
    return aiohttp.ClientTimeout(total=None, connect=min(timeout * 0.8, 30))


class Post:
    """One HTTP request, which `async with` sends. Whatever the network does wrong becomes a ProviderError."""

    response: aiohttp.ClientResponse
    timed_out = False
    size = 0  # Bytes of the body so far.

    def __init__(
        self, model: str, url: str, headers: dict[str, str], body: bytes, timeout: float, direct: bool
    ) -> None:
        self._model = model
        self._headers = headers
        self._body = body
        self._timeout = timeout
        self._url, self._options = _target(url, direct)
        self._loop = asyncio.get_running_loop()
        self._status: int | None = None
        utf8 = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape")  # The JSON reader refuses bad bytes.
        self._decoder = io.IncrementalNewlineDecoder(utf8, translate=True)

    async def __aenter__(self) -> "Post":
        pool = _pools.get(self._loop) or await _new_pool(self._loop)
        self._pool = pool
        await pool.slots.acquire()
        try:
            self.restart_timeout()
            async with asyncio.timeout_at(self._deadline):
                self.response = await pool.session.post(
                    self._url,
                    data=self._body if len(self._body) < 2**20 else io.BytesIO(self._body),
                    headers=self._headers,
                    timeout=_connect_timeout(self._timeout),
                    **self._options,
                )
        except BaseException as error:
            pool.slots.release()
            if isinstance(error, _NETWORK):
                raise self._failure(error) from None  # The cause holds the request's headers.
            raise
        self._status = self.response.status
        return self

    async def __aexit__(self, *_: object) -> None:
        self.response.release()  # This closes a connection that was not read to its end.
        self._pool.slots.release()

    def restart_timeout(self) -> None:
        self._deadline = self._loop.time() + self._timeout

    async def read(self) -> str:
        """The next text, in which every line ends in a line feed. It is empty at the end."""
        while True:
            chunk = await self._next_bytes()
            self.size += len(chunk)
            text = self._decoder.decode(chunk, final=not chunk)
            if text or not chunk:
                return text

    async def _next_bytes(self) -> bytes:
        content = self.response.content
        try:
            if (chunk := content.read_nowait()) or content.at_eof():
                return chunk
            async with asyncio.timeout_at(self._deadline):
                return await content.readany()
        except _NETWORK as error:
            raise self._failure(error) from None

    async def drain(self) -> None:
        """Wait a moment for the end of a body that has said everything, so that its connection can be used again."""
        self._deadline = self._loop.time() + 0.25
        with suppress(ProviderError):
            while await self._next_bytes() and self._loop.time() < self._deadline:
                pass

    def _failure(self, error: BaseException) -> ProviderError:
        where = f"{self._url.origin()}{' through the proxy' if 'proxy' in self._options else ''}"
        start = f"Cannot reach {self._model} at {where}"
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return ProviderError(f"{start}: its certificate is not trusted. Name your CA's file in SSL_CERT_FILE.")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            message = f"{start}: the proxy answered {error.status}. Check HTTPS_PROXY and NO_PROXY."
            return ProviderError(message, retryable=error.status >= 500, outage=error.status >= 500)
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.InvalidURL):
            return ProviderError(
                f"{start}. Check that the server is running and the base URL is right.", retryable=True, outage=True
            )
        if isinstance(error, TimeoutError):
            self.timed_out = True
            message = f"{self._model} timed out: no progress in {self._timeout:g} s. Model(timeout=...) allows more."
        else:
            message = f"The connection to {self._model} broke before the reply was complete ({type(error).__name__})."
        return ProviderError(message, self._status, retryable=True, billed=True, outage=True)
