"""The viewer's routes, apart from any web framework."""

import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from surefoot import cards, loopback
from surefoot.callers import Caller
from surefoot.errors import SurefootError, UsageError
from surefoot.journal.reading.export import export_text
from surefoot.viewer import audit, details, evaluations, header, holds, inbox, listing, run_page, spending, waiting
from surefoot.viewer.access import ViewerRefusal, load_run

LARGEST_BODY = 1 << 20

Given = TypeVar("Given", bound=BaseModel)

_SHARED_WITH_THE_CHAT_PAGE = ("cards.js", "cards.css")


@dataclass(frozen=True, slots=True)
class ApiRequest:
    """A request to `api/NAME`, from a caller who has been let in."""

    caller: Caller
    method: str
    name: str
    query: Mapping[str, str]
    body: bytes

    def given(self, model: type[Given]) -> Given:
        """The body of a POST, or else the query. Each `label.NAME=VALUE` in a query goes into `labels`."""
        if self.method == "POST":
            return model.model_validate_json(self.body)
        filled_in = {name: value for name, value in self.query.items() if value.strip()}
        labels = {name.removeprefix("label."): v.strip() for name, v in filled_in.items() if name.startswith("label.")}
        return model.model_validate({**filled_in, "labels": labels})


@dataclass(frozen=True, slots=True)
class Response:
    """What to send. A body that may be large comes in pieces."""

    body: str | AsyncIterator[str] = ""
    status: int = 200
    content_type: str = "text/plain"
    file_name: str | None = field(default=None, kw_only=True)  # It is a download, to be saved under this name.

    @property
    def headers(self) -> dict[str, str]:
        headers = {**loopback.PAGE_HEADERS, "Content-Type": f"{self.content_type}; charset=utf-8"}
        if self.file_name:
            headers["Content-Disposition"] = f'attachment; filename="{self.file_name}"'
        return headers


Route = Callable[[ApiRequest], Awaitable[Response]]


def _data(page: Callable[[Caller, Given], Awaitable[object]], model: type[Given]) -> Route:
    """The route for a function that gives a page's data, or None if the page has nothing new."""

    async def route(request: ApiRequest) -> Response:
        data = await page(request.caller, request.given(model))
        if data is None:
            return Response(status=204)
        return Response(json.dumps(data, default=to_jsonable_python), content_type="application/json")

    return route


async def _export(request: ApiRequest) -> Response:
    stored = await load_run(request.caller, request.query.get("run", ""))
    name = re.sub(r"[^A-Za-z0-9_-]", "_", stored.row.id)
    return Response(export_text(stored), content_type="application/jsonl", file_name=f"{name}.jsonl")


async def _audit_csv(request: ApiRequest) -> Response:
    pieces = audit.csv_pieces(request.caller, request.given(audit.AuditQuery))
    return Response(pieces, content_type="text/csv", file_name="audit.csv")


class _Nothing(BaseModel):
    """The query of a page that takes none."""


async def _header(caller: Caller, _: _Nothing) -> header.Header:
    return await header.header(caller)


async def _evaluations(caller: Caller, _: _Nothing) -> list[evaluations.ShownEvaluation]:
    return await evaluations.evaluation_list(caller)


ROUTES: dict[tuple[str, str], Route] = {
    ("GET", "header"): _data(_header, _Nothing),
    ("GET", "runs"): _data(listing.run_list, listing.ListQuery),
    ("GET", "run"): _data(run_page.run_page, run_page.RunQuery),
    ("GET", "details"): _data(details.details, details.DetailsQuery),
    ("GET", "export"): _export,
    ("GET", "inbox"): _data(inbox.inbox_page, inbox.InboxQuery),
    ("GET", "spending"): _data(spending.spending_page, spending.SpendingQuery),
    ("GET", "limits"): _data(spending.limits_page, spending.SpendingQuery),
    ("GET", "evaluations"): _data(_evaluations, _Nothing),
    ("GET", "evaluation"): _data(evaluations.evaluation_page, evaluations.EvaluationQuery),
    ("GET", "audit"): _data(audit.audit_page, audit.AuditQuery),
    ("GET", "audit.csv"): _audit_csv,
    ("POST", "cards"): _data(waiting.cards_now, waiting.CardsQuery),
    ("POST", "decide"): _data(waiting.decide, cards.Choice),
    ("POST", "hold"): _data(holds.put_on, holds.HoldForm),
    ("POST", "release"): _data(holds.release, holds.Release),
}


async def respond(request: ApiRequest) -> Response:
    """The answer to a request. What is wrong with one becomes a status and a sentence."""
    route = ROUTES.get((request.method, request.name))
    if route is None:
        return Response("There is no such page.", 404)
    try:
        return await route(request)
    except ViewerRefusal as refusal:
        return Response(str(refusal), refusal.status)
    except SurefootError as error:
        return Response(str(error), 400 if isinstance(error, UsageError) else 503)
    except ValidationError as error:
        problems = (" ".join([*map(str, problem["loc"]), problem["msg"]]) for problem in error.errors())
        return Response("; ".join(problems), 400)


def static_file(name: str, token: str = "") -> Response:
    """The page, whose name is "", or one of its files. None holds any data. The page asks for them with `token`."""
    name = name or "index.html"
    file = files("surefoot.viewer") / "static" / name
    if name in _SHARED_WITH_THE_CHAT_PAGE:
        text = cards.static_file(name)
    elif re.fullmatch(r"[a-z]{1,20}\.(html|css|js|svg)", name) and file.is_file():
        text = file.read_text("utf-8").replace("{{query}}", f"?token={token}" if token else "")
    else:
        return Response("There is no such page.", 404)
    return Response(text, content_type=loopback.MEDIA_TYPES[name.partition(".")[2]])
