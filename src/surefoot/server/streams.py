"""The one stream of events that all protocols are made from: a run's, as far as the caller may see them."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import partial

from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.sse import SendTimeoutError
from starlette.types import Message, Receive, Scope, Send

from surefoot import events, runs
from surefoot.errors import JournalError
from surefoot.journal import open_journal
from surefoot.journal.following import events as stored_events
from surefoot.server import outcomes
from surefoot.server.access import Access
from surefoot.server.problems import UNAVAILABLE, log
from surefoot.server.shapes import (
    ServedError,
    ServedEvent,
    ServedModelCall,
    ServedPause,
    ServedRetry,
    ServedText,
    ServedToolCall,
    ServedToolReturn,
)

SEND_TIMEOUT = 60.0  # Seconds. A reader that takes nothing for so long is dropped, and can reconnect.
EVENT_STREAM: dict[int | str, dict[str, object]] = {
    200: {"description": "Server-sent events.", "content": {"text/event-stream": {}}}
}


class EventStream(EventSourceResponse):
    """A response of server-sent events. The next is read only once the last is sent, so that none piles up.

    When the server stops, it closes its streams in good order, which some clients would take for the end of the answer.
    Those are given `if_cut_off` as a last event.
    """

    def __init__(
        self,
        lines: AsyncGenerator[ServerSentEvent | str, None],
        *,
        if_cut_off: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(self._through(lines), headers=headers, sep="\n", send_timeout=SEND_TIMEOUT)
        self._if_cut_off = if_cut_off

    async def _through(
        self, lines: AsyncGenerator[ServerSentEvent | str, None]
    ) -> AsyncIterator[ServerSentEvent | str]:
        async with aclosing(lines):
            async for line in lines:
                yield line
                await asyncio.sleep(0)  # Sending does not wait, so a long replay would hold up all other requests.
        self._if_cut_off = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_last_event(message: Message) -> None:
            if self._if_cut_off and message["type"] == "http.response.body" and not message.get("more_body"):
                message["body"] = ServerSentEvent(self._if_cut_off, sep="\n").encode()
            await send(message)

        with suppress(SendTimeoutError):
            await super().__call__(scope, receive, send_with_last_event)


async def served_events(access: Access, run_id: str, after: int) -> AsyncGenerator[ServedEvent, None]:
    """A run's events after the id `after`, as far as the caller may see them.

    It ends with a pause, a result or an error, unless `after` is the id of the result.
    """
    try:
        void = await _void_text(run_id, after)
        async with aclosing(runs.follow(run_id, after)) as followed:
            async for event in followed:
                if event.id not in void and (served := _served(access, event)):
                    served.id = event.id
                    yield served
    except Exception as error:
        if isinstance(error, JournalError) and error.run_id is None:  # It is the reading that failed, not the run.
            log.warning("A stream of run %s was cut off: %s", run_id, error)
            yield ServedError(error=UNAVAILABLE)
        else:
            yield ServedError(error=access.problem(run_id, error))


async def _void_text(run_id: str, after: int) -> set[int]:
    """The ids of text that a retry has since taken back. A client that comes late is spared it."""
    stored = await (await open_journal()).db.read(partial(stored_events.after, run_id=run_id, event_id=after))
    void: set[int] = set()
    unconfirmed: list[int] = []
    for event in (event for event in stored if not event.data.get("scope")):
        if event.data["type"] == "text":
            unconfirmed.append(event.id)
        elif event.data["type"] == "retry":
            void.update(unconfirmed)
            unconfirmed = []
        elif event.data["type"] == "model_call":
            unconfirmed = []
    return void


def _served(access: Access, event: events.Event) -> ServedEvent | None:
    """Only the fields named here leave the server. What a sub-agent or a plan's step writes is a tool's result."""
    shown = access.sees_tools
    match event:
        case events.TextEvent(scope=""):
            return ServedText(text=event.text)
        case events.RetryEvent(scope=""):
            return ServedRetry(reason=event.reason if shown else None)
        case events.ModelCallEvent(scope=""):
            return ServedModelCall()
        case events.ToolCallEvent():
            arguments = event.arguments if shown else None
            return ServedToolCall(scope=event.scope, call_id=event.call_id, tool=event.tool, arguments=arguments)
        case events.ToolReturnEvent():
            returned = ServedToolReturn(scope=event.scope, call_id=event.call_id, tool=event.tool, failed=event.failed)
            returned.result = event.result if shown else None
            return returned
        case events.PausedEvent():
            return ServedPause(pending=[access.item(each) for each in event.pending])
        case events.ResultEvent():
            return outcomes.served_result(event.result)
    return None
