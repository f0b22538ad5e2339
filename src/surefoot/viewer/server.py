"""The viewer's HTTP side: who may ask, and what for."""

import asyncio
import re
import secrets
import webbrowser
from datetime import timedelta
from importlib.resources import files
from typing import Literal

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from surefoot import loopback, runs
from surefoot.config import check_id
from surefoot.errors import SurefootError, UsageError
from surefoot.journal import open_journal
from surefoot.journal.codec import json_or_text
from surefoot.journal.export import export_text
from surefoot.journal.view import RunView
from surefoot.viewer import evaluations, pages
from surefoot.viewer.details import details

_TOKEN = web.AppKey("token", str)
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


async def serve(port: int = 0, open_browser: bool = False) -> None:
    """Serve the viewer on loopback until cancelled, and print its address. Port 0 is any free one."""
    if type(port) is not int or not 0 <= port <= 65535:
        raise UsageError(f"port must be a whole number from 0 to 65535, not {port!r}.")
    await open_journal()
    listener = loopback.listen(port)
    token = secrets.token_urlsafe(24)
    runner = web.AppRunner(_application(token), access_log=None, shutdown_timeout=1)
    with listener:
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


def _application(token: str) -> web.Application:
    app = web.Application(middlewares=[_guard], client_max_size=1 << 20)
    app[_TOKEN] = token
    app.on_response_prepare.append(_add_headers)
    app.router.add_get("/", _static)
    app.router.add_get(r"/{name:[a-z]+\.(css|js|svg)}", _static)
    app.router.add_get("/api/runs", _list)
    app.router.add_get("/api/run", _run)
    app.router.add_get("/api/details", _details)
    app.router.add_get("/api/export", _export)
    app.router.add_post("/api/decide", _decide)
    evaluations.add_routes(app.router)
    return app


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    # The token is no cookie, since a browser sends cookies to every port of a host.
    if objection := loopback.objection("The viewer", request.headers.get("Host", ""), request.headers.get("Origin")):
        raise web.HTTPForbidden(text=objection)
    if not loopback.is_token(request.query.get("token", ""), request.app[_TOKEN]):
        raise web.HTTPForbidden(text="The token is missing or old. Open the whole address that `surefoot ui` printed.")
    try:
        return await handler(request)
    except SurefootError as error:
        return web.Response(status=400 if isinstance(error, UsageError) else 503, text=str(error))
    except ValidationError as error:
        problems = (" ".join([*map(str, problem["loc"]), problem["msg"]]) for problem in error.errors())
        return web.Response(status=400, text="; ".join(problems))


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(loopback.PAGE_HEADERS)


async def _static(request: web.Request) -> web.Response:
    name = request.match_info.get("name", "index.html")
    if not (file := files("surefoot.viewer") / "static" / name).is_file():
        raise web.HTTPNotFound
    text = file.read_text("utf-8").replace("{{token}}", request.app[_TOKEN])
    return web.Response(text=text, content_type=_TYPES[name.partition(".")[2]])


class _Filters(BaseModel):
    agent: str | None = None
    status: str | None = None
    search: str = ""
    hours: float | None = Field(None, gt=0, le=10**6)
    at: FiniteFloat | None = None  # With `after`: the start time and id of the last run of the page before.
    after: str = ""


async def _list(request: web.Request) -> web.Response:
    given = _Filters.model_validate({name: value for name, value in request.query.items() if value})
    since = timedelta(hours=given.hours) if given.hours else None
    after = None if given.at is None else (given.at, check_id(given.after, "after"))
    return web.json_response(await pages.run_list(given.agent, given.status, since, after, given.search.strip()))


async def _run(request: web.Request) -> web.Response:
    journal, run_id = await open_journal(), check_id(request.query.get("run"), "run")
    version = await pages.version(journal, run_id)
    if version and version == request.query.get("seen"):
        return web.Response(status=204)
    return web.json_response(pages.run_page(RunView(await journal.load(run_id))) | {"version": version})


async def _details(request: web.Request) -> web.Response:
    stored = await (await open_journal()).load(request.query.get("run", ""))
    return web.json_response(details(RunView(stored), request.query.get("address", ""), whole="whole" in request.query))


async def _export(request: web.Request) -> web.Response:
    stored = await (await open_journal()).load(request.query.get("run", ""))
    name = re.sub(r"[^A-Za-z0-9_-]", "_", stored.row.id)
    headers = {"Content-Disposition": f'attachment; filename="{name}.jsonl"', "Content-Type": "application/jsonl"}
    return web.Response(body=export_text(stored).encode(), headers=headers)


class _Decision(BaseModel):
    run: str
    pending: str
    action: Literal["approve", "deny", "resolve", "rerun"]
    text: str = ""  # The reason for a denial, or the result of a call that did happen.


async def _decide(request: web.Request) -> web.Response:
    given = _Decision.model_validate_json(await request.read())
    match given.action:
        case "approve":
            await runs.approve(given.run, given.pending)
        case "deny":
            await runs.deny(given.run, given.pending, given.text)
        case "rerun":
            await runs.resolve(given.run, given.pending, rerun=True)
        case "resolve":
            await runs.resolve(given.run, given.pending, json_or_text(given.text))
    return web.Response(status=204)
