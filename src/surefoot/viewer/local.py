"""The viewer for one person: it listens on loopback, and lets in whoever has the address that it prints."""

import asyncio
import secrets
import webbrowser
from collections.abc import Collection
from functools import partial

from aiohttp import web

from surefoot import loopback
from surefoot.callers import Caller
from surefoot.errors import UsageError
from surefoot.journal import open_journal
from surefoot.journal.controls.people import name_or_user
from surefoot.viewer import routes
from surefoot.viewer.routes import ApiRequest, Response


async def serve(
    port: int = 0, open_browser: bool = False, *, by: str | None = None, roles: Collection[str] = ()
) -> None:
    """Serve the viewer on this machine until cancelled, and print its address.

    Args:
        port: 0 is any free one.
        open_browser: Whether to open the address in the system's browser.
        by: The name under which decisions and holds are recorded. It defaults to the system's user.
        roles: Those that this person approves with.

    Raises:
        UsageError: If the port cannot be used.
    """
    if type(port) is not int or not 0 <= port <= 65535:
        raise UsageError(f"port must be a whole number from 0 to 65535, not {port!r}.")
    caller = Caller(name_or_user(by) or "owner", can_approve=True, roles=roles)
    await open_journal()
    token = secrets.token_urlsafe(24)
    app = web.Application(client_max_size=routes.LARGEST_BODY)
    app.router.add_route("*", "/{path:.*}", partial(_handle, token, caller))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    with loopback.listen(port) as listener:
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
            print(f"Surefoot viewer: {url}", flush=True)
            if open_browser:
                await asyncio.to_thread(webbrowser.open, url)
            await asyncio.Event().wait()
        finally:
            await runner.cleanup()


async def _handle(token: str, caller: Caller, request: web.Request) -> web.StreamResponse:
    response = await _answer(token, caller, request)
    if isinstance(response.body, str):
        return web.Response(body=response.body.encode(), status=response.status, headers=response.headers)
    stream = web.StreamResponse(headers=response.headers)
    await stream.prepare(request)
    async for piece in response.body:
        await stream.write(piece.encode())
    return stream


async def _answer(token: str, caller: Caller, request: web.Request) -> Response:
    if objection := loopback.objection("The viewer", request.headers.get("Host", ""), request.headers.get("Origin")):
        return Response(objection, 403)
    # The token is no cookie, since a browser sends cookies to every port of a host.
    if not loopback.is_token(request.query.get("token", ""), token):
        return Response("The token is missing or old. Open the whole address that `surefoot ui` printed.", 403)
    path = request.match_info["path"]
    if not path.startswith("api/"):
        return routes.static_file(path, token)
    name = path.removeprefix("api/")
    return await routes.respond(ApiRequest(caller, request.method, name, request.query, await request.read()))
