"""What `surefoot serve` runs."""

import os
import secrets
import signal

import uvicorn
from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from surefoot import loopback
from surefoot.callers import Caller
from surefoot.errors import UsageError
from surefoot.server import problems
from surefoot.server.app import create_app
from surefoot.server.service import Auth
from surefoot.worker import Worker

KEEP_ALIVE = 75  # Seconds. Longer than proxies and clients keep an idle connection, so none is closed as they use it.
LAST_REQUESTS = 5  # Seconds that requests have to end after a SIGTERM. Streams are closed at once.


async def serve(worker: Worker, host: str, port: int, auth: Auth | None) -> None:
    """Serve until SIGTERM or SIGINT, and then hand the runs over. With no `auth`, only this machine may call."""
    app: ASGIApp
    made_up_token = None  # Only this one is printed.
    if auth:
        app = create_app(worker, auth=auth)
    elif not loopback.is_loopback(host):
        raise UsageError(f"Without --auth the server listens only on 127.0.0.1. Give --auth to listen on {host}.")
    else:
        token = _chosen_token()
        if not token:
            made_up_token = secrets.token_urlsafe(24)
            token = made_up_token
        app = _OnlyLoopback(create_app(worker, auth=_bearer(token)))
    with loopback.listen(port, host) as listener:
        config = uvicorn.Config(
            app,
            lifespan="off",
            log_level="warning",
            timeout_graceful_shutdown=LAST_REQUESTS,
            timeout_keep_alive=KEEP_ALIVE,
        )
        server = uvicorn.Server(config)
        # Uvicorn raises the signal again once it has stopped, which by default would end the process too soon.
        signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
        async with worker:
            _announce(host, listener.getsockname()[1], made_up_token)
            await server.serve([listener])


def _announce(host: str, port: int, token: str | None) -> None:
    name = f"[{host}]" if ":" in host else host
    fragment = f"#token={token}" if token else ""
    print(f"Surefoot server: http://{name}:{port}/{fragment}", flush=True)
    if token:
        print(f"Authorization: Bearer {token}", flush=True)


def _chosen_token() -> str:
    token = os.environ.get("SUREFOOT_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise UsageError("SUREFOOT_TOKEN must be printable ASCII, since it is sent in a header.")
    return token


def _bearer(token: str) -> Auth:
    async def authenticate(request: Request) -> Caller | None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_owner = scheme.lower() == "bearer" and loopback.is_token(given.strip(), token)
        return Caller("owner", can_approve=True) if is_owner else None

    return authenticate


class _OnlyLoopback:
    """Refuses the requests that another site's page has a browser make."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            request = Request(scope)
            headers = request.headers
            if reason := loopback.objection("The server", headers.get("host", ""), headers.get("origin")):
                app = await problems.respond(request, problems.refusal(403, "forbidden", reason))
        await app(scope, receive, send)
