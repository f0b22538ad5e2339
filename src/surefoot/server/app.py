"""Putting the app together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from importlib.resources import files

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from surefoot.callers import check_auth
from surefoot.config import check_count, check_flag
from surefoot.errors import JournalError, UsageError
from surefoot.journal import open_journal
from surefoot.loopback import MEDIA_TYPES, PAGE_HEADERS
from surefoot.server import controls, inbox, problems, routes
from surefoot.server.conversations import routes as conversations
from surefoot.server.protocols import agui, ai_sdk, openai_chat
from surefoot.server.service import Auth, RequestLimits, Service
from surefoot.worker import Worker
from surefoot.worker.worker import has_failed

_public = APIRouter()  # These need no caller, and show nothing of any run.
_ROUTERS = [
    routes.message_router,
    routes.router,
    conversations.router,
    inbox.router,
    controls.router,
    agui.router,
    ai_sdk.router,
    openai_chat.router,
    _public,
]


def create_app(
    worker: Worker,
    *,
    auth: Auth,
    show_tools: bool = False,
    max_open_runs: int = 100,
    max_open_streams: int = 200,
    max_request_bytes: int = 1 << 20,
    max_files: int = 10,
    max_file_bytes: int = 20 << 20,
    max_history_bytes: int = 64 << 20,
) -> FastAPI:
    """An ASGI app that serves the worker's agents and skills. It enters the worker if nobody has.

    Args:
        worker: Has the agents and skills, and carries their runs on.
        auth: A function, sync or async, from a request to its `Caller`, or to None for a 401.
        show_tools: Show tools' arguments and results, and the text of errors, even to callers who may not approve.
        max_open_runs: How many runs one caller may have queued or running.
        max_open_streams: How many streams one caller may have open in this process.
        max_request_bytes: The size of a request, not counting files or earlier messages.
        max_files: How many files a message may have.
        max_file_bytes: The size of all the files of one message.
        max_history_bytes: The size of the earlier messages that a chat client sends along with a new one.

    Raises:
        UsageError: If an argument is not of its kind.
    """
    if not isinstance(worker, Worker):
        raise UsageError(f"create_app takes a Worker, as in create_app(Worker([agent]), ...), not {worker!r:.80}.")
    check_auth(auth)
    check_flag(show_tools, "show_tools")
    limits = RequestLimits(
        check_count(max_open_runs, "max_open_runs"),
        check_count(max_open_streams, "max_open_streams"),
        check_count(max_request_bytes, "max_request_bytes"),
        check_count(max_files, "max_files", 0),
        check_count(max_file_bytes, "max_file_bytes", 0),
        check_count(max_history_bytes, "max_history_bytes", 0),
    )
    service = Service(worker, auth, show_tools, limits)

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
    for router in _ROUTERS:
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
    journal = await open_journal()
    await journal.rows_of(["healthz"])
    return {"status": "ok"}


def _serve_files_of(package: str) -> None:
    """Add a route for each file in a package's folder `static`. The chat page is at the root."""
    for file in (files(package) / "static").iterdir():
        path = "/" if file.name == "chat.html" else f"/{file.name}"
        if media_type := MEDIA_TYPES.get(file.name.rpartition(".")[2]):
            _serve(path, file.read_bytes(), media_type)


def _serve(path: str, content: bytes, media_type: str) -> None:
    async def send() -> Response:
        return Response(content, media_type=media_type, headers=PAGE_HEADERS)

    _public.add_api_route(path, send, include_in_schema=False)


_serve_files_of("surefoot.server")
_serve_files_of("surefoot.cards")
