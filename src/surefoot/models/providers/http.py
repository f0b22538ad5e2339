"""One POST, over one aiohttp session for each event loop. Imported with the first request."""

import asyncio
import atexit
import io
import os
import ssl
from collections.abc import AsyncGenerator
from contextlib import suppress
from contextvars import Context
from functools import lru_cache
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp import hdrs
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from surefoot.deadlines import Deadline
from surefoot.errors import ProviderError, UsageError
from surefoot.models.endpoint import SHORTEST_TIMEOUT, connect_timeout
from surefoot.models.failures import cut_off
from surefoot.models.vendors import first_set

_USUAL_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=connect_timeout(SHORTEST_TIMEOUT))
_NETWORK = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)  # OSError covers TimeoutError.
_NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.InvalidURL,
)


class _Connector(aiohttp.TCPConnector):
    """Opens each connection in an empty context.

    A socket holds the context variables of the code that opened it for as long as it is open. Those lead to a whole
    run, with its transcript and its real values, and a connection in the pool can outlive that run by days.
    """

    async def _create_connection(self, *arguments: Any, **keywords: Any) -> ResponseHandler:
        opening = asyncio.create_task(super()._create_connection(*arguments, **keywords), context=Context())
        try:
            return await opening
        except asyncio.CancelledError:
            if opening.done() and not opening.cancelled() and not opening.exception():  # It came too late to stop it.
                opening.result().close()
            raise


class _Pool:
    """A loop's connections. Calls beyond the limit wait for a slot before their time starts to run."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.slots = asyncio.Semaphore(_connection_limit())
        self.session = aiohttp.ClientSession(
            connector=_Connector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=_USUAL_TIMEOUT,
            headers={hdrs.CONTENT_TYPE: "application/json", hdrs.USER_AGENT: "surefoot"},  # A request's own win.
        )
        self.closer = self._closer()

    async def _closer(self) -> AsyncGenerator[None, None]:
        # A loop closes its unfinished async generators as it shuts down: the only hook that asyncio offers.
        try:
            yield
        finally:
            if _pools.get(self.loop) is self:  # In a forked child it is not.
                del _pools[self.loop]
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


def _leave_pools_to_parent() -> None:
    """In a forked child, forget the parent's connections. Closing one here would break it for the parent."""
    if _pools:
        import ctypes

        # Collecting a session closes it too, so these are kept even from the collection at the interpreter's exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(_pools.values())))
        _pools.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_pools_to_parent)


def _connection_limit() -> int:
    try:
        import resource
    except ImportError:
        return 1024
    handles = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 1024 if handles < 0 else min(1024, max(handles - 256, handles // 2))


@lru_cache(256)
def _target(address: str, direct: bool, connect_within: float) -> tuple[URL, dict[str, Any]]:
    """The URL and aiohttp's options for it. The environment's proxy and certificates are kept while they work."""
    url = URL(address)
    proxies = {} if direct else getproxies()
    options: dict[str, Any] = {"allow_redirects": False}
    if connect_within != _USUAL_TIMEOUT.connect:  # Each option adds to the cost of every request.
        options["timeout"] = aiohttp.ClientTimeout(total=None, connect=connect_within)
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


class Post:
    """One HTTP request: `send` it, `read` its reply, and `close` it. A fault of the network becomes a ProviderError."""

    __slots__ = ("_deadline", "_model", "_options", "_pool", "_timeout", "_url", "response", "size", "timed_out")
    response: aiohttp.ClientResponse

    def __init__(self, model: str, url: str, timeout: float, connect_within: float, direct: bool) -> None:
        """`timeout` is how long the server may make no progress. With `direct`, no proxy is used."""
        self._model = model
        self._timeout = timeout
        self._url, self._options = _target(url, direct, connect_within)
        self.size = 0  # Bytes of the reply's body so far.
        self.timed_out = False

    async def send(self, headers: dict[str, str], body: bytes) -> None:
        """Send the request, and wait for the head of the reply. If this raises, there is nothing to close."""
        loop = asyncio.get_running_loop()
        pool = _pools.get(loop) or await _new_pool(loop)
        self._pool = pool
        await pool.slots.acquire()
        try:
            self._deadline = Deadline(self._timeout)
            with self._deadline:
                data = body if len(body) < 2**20 else io.BytesIO(body)
                self.response = await pool.session.post(self._url, data=data, headers=headers, **self._options)
        except BaseException as error:
            pool.slots.release()
            if isinstance(error, _NETWORK):
                raise self._failure(error, None) from None  # The cause holds the request's headers.
            raise

    def close(self) -> None:
        if not self.response.closed:  # aiohttp itself takes a connection back once the whole body has come.
            self.response.release()
        self._pool.slots.release()

    def restart_timeout(self) -> None:
        self._deadline.restart(self._timeout)

    def is_at_end(self) -> bool:
        """Whether all of the body has been read."""
        return self.response.content.at_eof()

    async def read(self) -> bytes:
        """The next bytes of the body. They are empty at its end."""
        content = self.response.content
        try:
            chunk = content.read_nowait()
            if not chunk and not content.at_eof():
                with self._deadline:
                    chunk = await content.readany()
        except _NETWORK as error:
            raise self._failure(error, self.response.status) from None
        self.size += len(chunk)
        return chunk

    async def drain(self) -> None:
        """Wait a moment for the end of a body that has said everything, so that its connection can be used again."""
        if self.response.closed:
            return
        self._deadline.restart(0.25)
        loop = self._pool.loop
        with suppress(ProviderError):
            while await self.read() and loop.time() < self._deadline.when:
                pass

    def _failure(self, error: BaseException, status: int | None) -> ProviderError:
        if isinstance(error, _NEVER_SENT):
            _target.cache_clear()  # The user may now mend a variable, as the error advises.
            return self._never_sent(error)
        self.timed_out = isinstance(error, TimeoutError)
        return cut_off(self._model, error, self._timeout if self.timed_out else None, status)

    def _never_sent(self, error: BaseException) -> ProviderError:
        where = f"{self._url.origin()}{' through the proxy' if 'proxy' in self._options else ''}"
        start = f"Cannot reach {self._model} at {where}"
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return ProviderError(f"{start}: its certificate is not trusted. Name your CA's file in SSL_CERT_FILE.")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            message = f"{start}: the proxy answered {error.status}. Check HTTPS_PROXY and NO_PROXY."
            return ProviderError(message, retryable=error.status >= 500, outage=error.status >= 500)
        message = f"{start}. Check that the server is running and the base URL is right."
        return ProviderError(message, retryable=True, outage=True)
