"""The server's own routes."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from fastapi import Header, Query, Response
from sse_starlette import ServerSentEvent

from surefoot.journal.following.events import closing_id
from surefoot.server import outcomes
from surefoot.server.access import UNDER_WAY
from surefoot.server.gate import CallersAccess, StreamingAccess, gated_router
from surefoot.server.shapes import Accepted, ChatMessage, Decision, Item, NewRun, OpenRun, RunState
from surefoot.server.streams import EVENT_STREAM, EventStream, served_events

router = gated_router("Runs")
_EVENT_ID = r"^[0-9]{0,18}$"


@router.post("/agents/{name}/runs", status_code=202)
async def start_run(name: str, body: NewRun, access: CallersAccess) -> Accepted:
    """The run is stored before this answers, and goes on whatever becomes of the connection."""
    run_id = None if body.run_id is None else access.run_id("run", body.run_id)
    started = await access.start(name, body.task, run_id, conversation=body.conversation_id, if_busy=body.if_busy)
    return Accepted(run_id=started)


@router.get("/runs/{run_id}")
async def get_run(run_id: str, access: CallersAccess) -> RunState:
    return await access.state(await access.run(run_id))


@router.post("/runs/{run_id}/cancel")
async def cancel_run(run_id: str, access: CallersAccess) -> RunState:
    """A side effect that is under way finishes and is recorded. A run that has ended stays as it is."""
    await access.cancel(row := await access.run(run_id))
    return await access.state(row)


@router.get("/runs/{run_id}/events", response_class=Response, responses={**EVENT_STREAM, 204: {}})
async def follow_run(
    run_id: str,
    access: StreamingAccess,
    last_event_id: Annotated[str, Header(pattern=_EVENT_ID)] = "",
    after: Annotated[str, Query(pattern=_EVENT_ID, description="For a client that cannot set the header.")] = "",
) -> Response:
    """Ends with `result`, `paused` or `error`. From the id of `paused`, it waits for the run to go on."""
    row, seen = await access.run(run_id), int(last_event_id or after or 0)
    if row.status == "done" and seen >= closing_id(row.epoch):
        return Response(status_code=204)  # This is what stops an EventSource from reconnecting.

    async def lines() -> AsyncGenerator[ServerSentEvent, None]:
        async with aclosing(served_events(access, row.id, seen)) as served:
            async for event in served:
                event_id = None if event.id is None else str(event.id)
                yield ServerSentEvent(event.model_dump_json(by_alias=True), id=event_id, sep="\n")

    return EventStream(lines())


@router.get("/pending")
async def list_pending(access: CallersAccess) -> list[Item]:
    return await access.pending()


@router.post("/runs/{run_id}/pending/{item}")
async def decide(run_id: str, item: str, body: Decision, access: CallersAccess) -> RunState:
    """The run then goes on by itself."""
    await access.decide(row := await access.run(run_id), item, body)
    return await access.state(row)


@router.get("/conversations/{conversation_id}")
async def get_conversation(conversation_id: str, access: CallersAccess) -> list[ChatMessage]:
    """The messages of its runs that have ended or paused."""
    return await access.messages(conversation_id)


@router.get("/conversations/{conversation_id}/runs")
async def list_open_runs(conversation_id: str, access: CallersAccess) -> list[OpenRun]:
    """Its runs that are queued, running or paused, oldest first: what a page follows again after a reload."""
    rows = [row for row in reversed(await access.runs_in(conversation_id)) if row.status in (*UNDER_WAY, "paused")]
    return [OpenRun(run_id=row.id, status=row.state(), task=await outcomes.task_of(row)) for row in rows]
