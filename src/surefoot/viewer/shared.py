"""The viewer for a team: an ASGI app behind the application's own `auth` function."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from surefoot.callers import Caller, check_auth, identify
from surefoot.config import check_flag
from surefoot.errors import missing_extra
from surefoot.loopback import NOT_JSON, is_json
from surefoot.viewer import routes
from surefoot.viewer.routes import ApiRequest, Response

if TYPE_CHECKING:
    from starlette.applications import Starlette
    from starlette.requests import Request as WebRequest

    Auth = Callable[[WebRequest], Caller | Awaitable[Caller | None] | None]


def create_app(*, auth: Auth, allow_readers: bool = False) -> Starlette:
    """An ASGI app that serves the viewer. Run it by itself, or mount it in another at any path.

    A caller sees only what has all of their labels, and decides under their own name and roles.

    Args:
        auth: The same as the server's: a function, sync or async, from a request to a `Caller`, or to None for a 401.
        allow_readers: Whether to let in callers who may not approve. The viewer shows instructions, tools' arguments
            and their results, so leave this off if `auth` also lets in your customers.

    Raises:
        UsageError: If an argument is of the wrong type, or the extra `server` is not installed.
    """
    check_auth(auth)
    check_flag(allow_readers, "allow_readers")
    try:
        from starlette import applications, responses, routing
    except ImportError:
        raise missing_extra("server", "A viewer that a team shares") from None

    async def handle(request: WebRequest) -> responses.Response:
        response = await _answer(request, auth, allow_readers=allow_readers)
        if isinstance(response.body, str):
            return responses.Response(response.body, response.status, response.headers)
        return responses.StreamingResponse(response.body, response.status, response.headers)

    return applications.Starlette(routes=[routing.Route("/{path:path}", handle, methods=["GET", "POST"])])


async def _answer(request: WebRequest, auth: Auth, *, allow_readers: bool) -> Response:
    path: str = request.path_params["path"]
    if not path.startswith("api/"):  # These need no caller, so that the page can ask for a token.
        return routes.static_file(path)
    caller = await identify(auth, request)
    if caller is None:
        return Response("The request has no valid credentials.", 401)
    if not (caller.can_approve or allow_readers):
        return Response("The viewer is only for callers who may approve.", 403)

    body = bytearray()
    if request.method == "POST":
        if not is_json(request.headers.get("content-type", "")):
            return Response(NOT_JSON, 415)
        async for chunk in request.stream():
            body += chunk
            if len(body) > routes.LARGEST_BODY:
                return Response(f"A request's body may have {routes.LARGEST_BODY:,} bytes at most.", 413)
    name = path.removeprefix("api/")
    return await routes.respond(ApiRequest(caller, request.method, name, request.query_params, bytes(body)))
