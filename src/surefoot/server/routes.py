"""The server's own routes for runs. An id may hold a slash, so each route stands before those that are its prefix."""

import base64
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from fastapi import Header, Path, Query, Response
from fastapi.responses import RedirectResponse
from pydantic import JsonValue
from sse_starlette import ServerSentEvent

from surefoot import runs
from surefoot.journal import open_journal
from surefoot.journal.following.events import closing_id
from surefoot.loopback import PAGE_HEADERS
from surefoot.server import decisions, starting
from surefoot.server.access import Access
from surefoot.server.conversations.editing import make_way
from surefoot.server.conversations.files import file_of, with_stored_files
from surefoot.server.gate import CallersAccess, MessageRoute, StreamingAccess, gated_router
from surefoot.server.messages import UserMessage
from surefoot.server.problems import invalid
from surefoot.server.retries import Attended
from surefoot.server.shapes import Accepted, IdempotencyKey, Item, NewDecision, NewRun, RunState, Upload
from surefoot.server.starting import RunRequest
from surefoot.server.streams import EVENT_STREAM, EventStream, served_events

router = gated_router("Runs")
message_router = gated_router("Runs", MessageRoute)
_EVENT_ID = r"^[0-9]{0,18}$"


@message_router.post("/agents/{name:path}/runs", status_code=202)
async def start_run(
    name: str, body: NewRun, access: CallersAccess, attendance: Attended, idempotency_key: IdempotencyKey = ""
) -> Accepted:
    """Start a run. It is stored before this answers, and goes on whatever becomes of the connection."""
    own_id = body.run_id or idempotency_key
    asked = RunRequest(
        name,
        access.run_id("run", own_id) if own_id else "",
        await _task_of(access, name, body),
        body.conversation_id,
        body.if_busy,
    )
    starting.check(access, asked)
    if body.replaces is not None and not await access.find(asked.run_id):  # A repeat drops nothing more.
        asked.known_values = await make_way(access, body.conversation_id, body.replaces)
    if own_id:
        await starting.start(access, asked)
        return Accepted(run_id=asked.run_id)
    run_id = await attendance.start(asked, [name, body.model_dump(mode="json")])
    await attendance.note_answer()
    return Accepted(run_id=run_id)


async def _task_of(access: Access, name: str, body: NewRun) -> UserMessage | JsonValue:
    access.check_target(name, converses=bool(body.files) or body.context is not None or body.untrusted is not None)
    if name not in access.agents():
        return body.task
    if not isinstance(body.task, str):
        raise invalid("The task must be text, and not empty.")
    files = [Upload(url=each) if isinstance(each, str) else each for each in body.files]
    untrusted = [body.untrusted] if isinstance(body.untrusted, Upload | str) else body.untrusted
    return await with_stored_files(access, UserMessage(body.task, files, body.context, untrusted))


@router.get("/pending")
async def list_pending(access: CallersAccess) -> list[Item]:
    """All that the caller's visible runs wait for, oldest first."""
    found = await runs.pending(labels=access.caller.labels)
    journal = await open_journal()
    rows = {row.id: row for row in await journal.rows_of({each.run_id for each in found}) if access.sees(row)}
    items = [access.item(each) for each in found if each.run_id in rows]
    if access.caller.can_approve:
        for item in items:
            item.labels = rows[item.run_id].labels
    return items


@router.post("/runs/{run_id:path}/pending/{item}")
async def decide(run_id: str, item: str, body: NewDecision, access: CallersAccess) -> RunState:
    """Decide an item. The run then goes on by itself."""
    row = await access.run(run_id)
    await decisions.decide(access, row, item, body)
    return await access.state(row)


@router.post("/runs/{run_id:path}/cancel")
async def cancel_run(run_id: str, access: CallersAccess) -> RunState:
    """Stop a run. A side effect that is under way finishes and is recorded. A run that has ended stays as it is."""
    row = await access.run(run_id)
    await starting.cancel(access, row)
    return await access.state(row)


@router.post("/runs/{run_id:path}/retry")
async def retry_run(run_id: str, access: CallersAccess) -> RunState:
    """Give a failed run another go. It goes on from where it failed, so it repeats no side effect."""
    row = await access.run(run_id)
    await starting.try_again(access, row)
    return await access.state(row)


@router.get("/runs/{run_id:path}/events", response_class=Response, responses={**EVENT_STREAM, 204: {}})
async def follow_run(
    run_id: str,
    access: StreamingAccess,
    last_event_id: Annotated[str, Header(pattern=_EVENT_ID)] = "",
    after: Annotated[str, Query(pattern=_EVENT_ID, description="For a client that cannot set the header.")] = "",
) -> Response:
    """A run's events, up to `result`, `paused` or `error`. From the id of `paused`, it waits for the run to go on."""
    row = await access.run(run_id)
    seen = int(last_event_id or after or 0)
    if row.status == "done" and seen >= closing_id(row.epoch):
        return Response(status_code=204)  # This is what stops an EventSource from reconnecting.

    async def lines() -> AsyncGenerator[ServerSentEvent, None]:
        async with aclosing(served_events(access, row.id, seen)) as served:
            async for event in served:
                event_id = None if event.id is None else str(event.id)
                yield ServerSentEvent(event.model_dump_json(by_alias=True), id=event_id, sep="\n")

    return EventStream(lines())


@router.get("/runs/{run_id:path}/files/{number}", response_class=Response)
async def get_file(run_id: str, number: Annotated[int, Path(ge=0)], access: CallersAccess) -> Response:
    """A file of the message that started a run, counted from 0."""
    media = (await file_of(access, run_id, number)).media
    if not media.data:
        return RedirectResponse(media.url)
    headers = PAGE_HEADERS | {"Content-Disposition": "attachment"}
    return Response(base64.b64decode(media.data), media_type=media.mime, headers=headers)


@router.get("/runs/{run_id:path}")
async def get_run(run_id: str, access: CallersAccess) -> RunState:
    """How a run stands."""
    return await access.state(await access.run(run_id))
