"""Signing in to an MCP server with a token that a function of the user's gives."""

import asyncio
import inspect
import re
from collections.abc import AsyncGenerator

import httpx2

from surefoot.bridge.threads import in_thread
from surefoot.mcp.options import TokenFunction


class TokenAuth(httpx2.Auth):
    """Sends a bearer token. When the server answers 401, it gets a new one and sends the request once more."""

    def __init__(self, get_token: TokenFunction, timeout: float) -> None:
        self._get_token = get_token
        self._timeout = timeout
        self._token: str | None = None
        self._renewing = asyncio.Lock()

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        token = await self._token_other_than(None)
        request.headers["Authorization"] = f"Bearer {token}"
        response = yield request
        if response.status_code == 401:
            request.headers["Authorization"] = f"Bearer {await self._token_other_than(token)}"
            yield request

    async def _token_other_than(self, refused: str | None) -> str:
        """Calls that are refused together share one renewal."""
        async with self._renewing:
            if self._token is None or self._token == refused:
                self._token = await self._new_token()
            return self._token

    async def _new_token(self) -> str:
        """Raises ConnectError, so that the SDK fails only this request, and as one that was never sent."""
        try:
            async with asyncio.timeout(self._timeout):
                token = await in_thread(self._get_token)
                if inspect.isawaitable(token):
                    token = await token
        except Exception as error:  # Its message may quote a secret.
            raise httpx2.ConnectError(f"its auth function raised {type(error).__name__}") from None
        found = re.fullmatch(r"\s*(?:Bearer +)?([!-~]+)\s*", token) if isinstance(token, str) else None
        if found is None:
            raise httpx2.ConnectError("its auth function must return the token as text, on one line")
        return found[1]
