"""What a request passes before a route sees it: who it is from, and then the limits on its body."""

import json
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from surefoot.callers import Caller, identify
from surefoot.server.access import Access
from surefoot.server.problems import refusal
from surefoot.server.service import Auth, Service
from surefoot.server.shapes import ErrorBody

DEEPEST = 64


class _LimitedRequest(Request):
    access: Access
    parsed: object = None

    async def stream(self) -> AsyncGenerator[bytes, None]:
        most, size = self.app.state.service.max_request_bytes, 0
        too_large = refusal(413, "too_large", f"A request's body may have {most:,} bytes at most.")
        if int(self.headers.get("content-length", 0)) > most:
            raise too_large
        try:
            async for chunk in super().stream():
                if (size := size + len(chunk)) > most:
                    raise too_large
                yield chunk
        except ClientDisconnect:
            raise refusal(400, "incomplete", "The connection closed before the body was complete.") from None

    async def json(self) -> object:
        return self.parsed


class _GatedRoute(APIRoute):
    """A dependency would not do: FastAPI reads and parses the whole body before it calls one."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def gated(original: Request) -> Response:
            request, service = _LimitedRequest(original.scope, original.receive), original.app.state.service
            assert isinstance(service, Service)
            request.access = Access(service, await _identify(service.auth, request))
            if body := await request.body():
                request.parsed = _parse(body, request.headers.get("content-type", ""))
            await service.start()
            return await handle(request)

        return gated


async def _identify(auth: Auth, request: Request) -> Caller:
    caller = await identify(auth, request)
    if caller is None:
        raise refusal(401, "unauthorized", "The request has no valid credentials.")
    return caller


def _parse(body: bytes, content_type: str) -> object:
    # Another site's page can post a form or plain text with the user's cookies, but not JSON.
    if content_type.partition(";")[0].strip().lower() != "application/json":
        raise refusal(415, "not_json", "Send the body as JSON, with the header Content-Type: application/json.")
    try:
        data = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise refusal(400, "not_json", f"The body is not valid JSON: {error}.") from None
    level = [data]
    for _ in range(DEEPEST + 1):
        if not (nests := [each for each in level if isinstance(each, dict | list)]):
            return json.loads(body)  # orjson is the stricter judge, but it rounds long integers.
        level = [inner for nest in nests for inner in (nest.values() if isinstance(nest, dict) else nest)]
    raise refusal(400, "too_deep", f"A request's JSON may be nested {DEEPEST} levels deep at most.")


async def _access_of(request: Request) -> Access:
    assert isinstance(request, _LimitedRequest)
    return request.access


CallersAccess = Annotated[Access, Depends(_access_of)]


async def _counted_as_stream(request: Request, access: CallersAccess) -> AsyncGenerator[Access, None]:
    """For a route that stays open while a run goes on. FastAPI ends this once the response has been sent."""
    with request.app.state.service.open_stream(access.caller):
        yield access


StreamingAccess = Annotated[Access, Depends(_counted_as_stream)]


def gated_router(tag: str) -> APIRouter:
    refused = {"model": ErrorBody, "description": "`error.type` names the cause."}
    return APIRouter(route_class=_GatedRoute, tags=[tag], responses={"4XX": refused, "5XX": refused})
