"""Putting the app together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from importlib.resources import files

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from surefoot.config import check_count
from surefoot.errors import JournalError, UsageError
from surefoot.journal import open_journal
from surefoot.loopback import PAGE_HEADERS
from surefoot.server import agui, ai_sdk, openai_chat, problems, routes
from surefoot.server.service import Auth, Service
from surefoot.worker import Worker
from surefoot.worker.worker import has_failed

_public = APIRouter()  # These need no caller, and show nothing of any run.


def create_app(
    worker: Worker,
    *,
    auth: Auth,
    show_tools: bool = False,
    max_open_runs: int = 100,
    max_open_streams: int = 200,
    max_request_bytes: int = 1 << 20,
) -> FastAPI:
    """An ASGI app that serves the worker's agents and skills. It enters the worker if nobody has.

    `auth(request)`, sync or async, gives a `Caller`, or None for a 401. Tools' arguments and results, and the text of
    errors, go only to a caller with `can_approve`, unless `show_tools`. The open runs and streams are each caller's.
    """
    if not isinstance(worker, Worker):
        raise UsageError(f"create_app takes a Worker, as in create_app(Worker([agent]), ...), not {worker!r:.80}.")
    if not callable(auth):
        raise UsageError(f"auth must be a function from a request to a Caller or None, not {auth!r:.80}.")
    if not isinstance(show_tools, bool):
        raise UsageError(f"show_tools must be True or False, not {show_tools!r:.80}.")
    service = Service(
        worker,
        auth,
        show_tools,
        check_count(max_open_runs, "max_open_runs"),
        check_count(max_open_streams, "max_open_streams"),
        check_count(max_request_bytes, "max_request_bytes"),
    )

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await service.start()
        try:
            yield
        finally:
            await service.stop()

    # FastAPI's own pages for the schema load their scripts from another site.
    app = FastAPI(title="Surefoot", version=version("surefoot"), lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.service = service
    for router in (routes.router, agui.router, ai_sdk.router, openai_chat.router, _public):
        app.include_router(router)
    for kind in (problems.Refusal, RequestValidationError, HTTPException, JournalError, Exception):
        app.add_exception_handler(kind, problems.respond)
    return app


@_public.get("/healthz")
async def check_health(request: Request) -> dict[str, str]:
    """503 if the journal cannot be read, or the worker has failed."""
    service: Service = request.app.state.service
    await service.start()
    if has_failed(service.worker):
        raise problems.refusal(503, "unavailable", "The worker has failed, and takes no more runs. Its log says why.")
    await (await open_journal()).db.read(lambda db: db.execute("SELECT 1 FROM runs LIMIT 1").fetchone())
    return {"status": "ok"}


def _serve_file(path: str, name: str, media_type: str) -> None:
    async def send() -> Response:
        content = (files("surefoot.server") / "static" / name).read_bytes()
        return Response(content, media_type=media_type, headers=PAGE_HEADERS)

    _public.add_api_route(path, send, include_in_schema=False)


_serve_file("/", "chat.html", "text/html")
_serve_file("/chat.css", "chat.css", "text/css")
_serve_file("/chat.js", "chat.js", "text/javascript")
_serve_file("/cards.js", "cards.js", "text/javascript")
_serve_file("/icon.svg", "icon.svg", "image/svg+xml")
