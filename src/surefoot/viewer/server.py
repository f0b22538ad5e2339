"""The viewer's HTTP side: who may ask, and what for."""

import asyncio
import re
import secrets
import webbrowser
from importlib.resources import files
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ValidationError

from surefoot import loopback
from surefoot.config import check_id
from surefoot.errors import SurefootError, UsageError
from surefoot.journal import open_journal
from surefoot.journal.reading.export import export_text
from surefoot.journal.reading.view import RunView
from surefoot.viewer import deciding, evaluations, inbox, listing, run_page, spending
from surefoot.viewer.details import details

Query = TypeVar("Query", bound=BaseModel)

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
    app.router.add_get("/api/inbox", _inbox)
    app.router.add_get("/api/waiting", _waiting)
    app.router.add_get("/api/spending", _spending)
    app.router.add_get("/api/limits", _limits)
    app.router.add_get("/api/run", _run)
    app.router.add_get("/api/details", _details)
    app.router.add_get("/api/export", _export)
    app.router.add_post("/api/preview", _preview)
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


def _query(request: web.Request, model: type[Query]) -> Query:
    """Empty values are left out. Each `label.NAME=VALUE` goes into `labels`."""
    given = {name: value for name, value in request.query.items() if value}
    labels = {name.removeprefix("label."): value.strip() for name, value in given.items() if name.startswith("label.")}
    return model.model_validate({**given, "labels": {name: value for name, value in labels.items() if value}})


async def _list(request: web.Request) -> web.Response:
    return web.json_response(await listing.run_list(_query(request, listing.ListQuery)))


async def _inbox(request: web.Request) -> web.Response:
    return web.json_response(await inbox.inbox_page(_query(request, inbox.InboxQuery)))


async def _waiting(request: web.Request) -> web.Response:
    return web.json_response(await inbox.count_waiting())


async def _limits(request: web.Request) -> web.Response:
    return web.json_response(await spending.limits_page(_query(request, spending.SpendingQuery)))


async def _spending(request: web.Request) -> web.Response:
    return web.json_response(await spending.spending_page(_query(request, spending.SpendingQuery)))


async def _run(request: web.Request) -> web.Response:
    journal, run_id = await open_journal(), check_id(request.query.get("run"), "run")
    version = await run_page.version(journal, run_id)
    if version and version == request.query.get("seen"):
        return web.Response(status=204)
    return web.json_response(run_page.run_page(RunView(await journal.load(run_id)), version))


async def _details(request: web.Request) -> web.Response:
    stored = await (await open_journal()).load(request.query.get("run", ""))
    return web.json_response(details(RunView(stored), request.query.get("address", ""), whole="whole" in request.query))


async def _export(request: web.Request) -> web.Response:
    stored = await (await open_journal()).load(request.query.get("run", ""))
    name = re.sub(r"[^A-Za-z0-9_-]", "_", stored.row.id)
    headers = {"Content-Disposition": f'attachment; filename="{name}.jsonl"', "Content-Type": "application/jsonl"}
    return web.Response(body=export_text(stored).encode(), headers=headers)


async def _preview(request: web.Request) -> web.Response:
    return web.json_response(await deciding.preview(deciding.Choice.model_validate_json(await request.read())))


async def _decide(request: web.Request) -> web.Response:
    await deciding.decide(deciding.Choice.model_validate_json(await request.read()))
    return web.Response(status=204)
