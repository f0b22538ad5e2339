"""What a request passes before a route sees it: who it is from, and then the limits on its body."""

import json
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect
from starlette.routing import PARAM_REGEX, Match
from starlette.types import Scope

from surefoot.callers import identify
from surefoot.loopback import NOT_JSON, is_json
from surefoot.server.access import Access
from surefoot.server.problems import refusal
from surefoot.server.service import RequestLimits, Service
from surefoot.server.shapes import ErrorBody

DEEPEST = 64


class _LimitedRequest(Request):
    """A request whose body is refused as soon as it has more than `most_bytes`."""

    most_bytes: int
    access: Access
    parsed: object = None

    async def stream(self) -> AsyncGenerator[bytes, None]:
        too_large = refusal(413, "too_large", f"This request's body may have {self.most_bytes:,} bytes at most.")
        if int(self.headers.get("content-length", 0)) > self.most_bytes:
            raise too_large
        size = 0
        try:
            async for chunk in super().stream():
                size += len(chunk)
                if size > self.most_bytes:
                    raise too_large
                yield chunk
        except ClientDisconnect:
            raise refusal(400, "incomplete", "The connection closed before the body was complete.") from None

    async def json(self) -> object:
        return self.parsed


class GatedRoute(APIRoute):
    """A route that needs a caller. A dependency would not do: FastAPI parses the whole body before it calls one."""

    def most_bytes(self, limits: RequestLimits) -> int:
        """How large a request's body may be."""
        return limits.max_request_bytes

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        """Match only if the route's fixed parts stand in the path as it was sent.

        Starlette unescapes the path first, so it would take the id `a%2Fevents` for the route `/events` of the id `a`.
        """
        as_sent = scope.get("raw_path") or scope["path"].encode()
        fixed_parts = PARAM_REGEX.sub(" ", self.path).encode().split()
        if not all(part in as_sent for part in fixed_parts):
            return Match.NONE, {}
        return super().matches(scope)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def gated(original: Request) -> Response:
            service: Service = original.app.state.service
            request = _LimitedRequest(original.scope, original.receive)
            request.most_bytes = self.most_bytes(service.limits)
            caller = await identify(service.auth, request)
            if caller is None:
                raise refusal(401, "unauthorized", "The request has no valid credentials.")
            request.access = Access(service, caller)
            if body := await request.body():
                request.parsed = _parse(body, request.headers.get("content-type", ""))
            await service.start()
            return await handle(request)

        return gated


class MessageRoute(GatedRoute):
    """A route that takes a message with its files."""

    def most_bytes(self, limits: RequestLimits) -> int:
        return super().most_bytes(limits) + limits.max_file_bytes * 4 // 3  # Base64 is a third longer.


class ThreadRoute(MessageRoute):
    """A route whose clients send all the earlier messages with each new one."""

    def most_bytes(self, limits: RequestLimits) -> int:
        return super().most_bytes(limits) + limits.max_history_bytes


def _parse(body: bytes, content_type: str) -> object:
    if not is_json(content_type):
        raise refusal(415, "not_json", NOT_JSON)
    try:
        data = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise refusal(400, "not_json", f"The body is not valid JSON: {error}.") from None
    # orjson is the stricter judge and the quicker, but it makes a float of an integer that is too long for 64 bits.
    huge = [each for each in _values_in(data) if type(each) is float and abs(each) >= 2**63]
    return json.loads(body) if huge else data


def _values_in(data: object) -> Iterator[object]:
    """JSON data and all that it holds. Raises a 400 if it is nested too deeply."""
    level = [data]
    for _ in range(DEEPEST + 1):
        yield from level
        containers = [each for each in level if type(each) is dict or type(each) is list]
        if not containers:
            return
        level = []
        for container in containers:
            level += container.values() if type(container) is dict else container
    raise refusal(400, "too_deep", f"A request's JSON may be nested {DEEPEST} levels deep at most.")


async def _access_of(request: Request) -> Access:
    assert isinstance(request, _LimitedRequest)
    return request.access


CallersAccess = Annotated[Access, Depends(_access_of)]


async def _counted_as_stream(access: CallersAccess) -> AsyncGenerator[Access, None]:
    """For a route that stays open while a run goes on. FastAPI ends this once the response has been sent."""
    with access.service.open_stream(access.caller):
        yield access


StreamingAccess = Annotated[Access, Depends(_counted_as_stream)]


def gated_router(tag: str, route_class: type[GatedRoute] = GatedRoute) -> APIRouter:
    """A router whose routes need a caller, and may ask for `CallersAccess` or `StreamingAccess`."""
    refused = {"model": ErrorBody, "description": "`error.type` names the cause."}
    return APIRouter(route_class=route_class, tags=[tag], responses={"4XX": refused, "5XX": refused})
