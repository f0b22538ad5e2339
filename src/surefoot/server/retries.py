"""Telling a request that is posted again from a new one, when the client has given it no id.

An identical request joins the earlier one's run if that one never got its answer, or if the client says that it is a
retry. Otherwise the client means to ask again, and gets a new run.
"""

import os
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from typing import Annotated

from fastapi import Depends, Request

from surefoot.errors import JournalError
from surefoot.journal import answers, open_journal, requests
from surefoot.journal import owner as owners
from surefoot.journal.codec import encode
from surefoot.journal.db.connection import Connection
from surefoot.journal.requests import EarlierRequest
from surefoot.server import ids, starting
from surefoot.server.access import UNFINISHED, Access
from surefoot.server.gate import CallersAccess
from surefoot.server.problems import refusal
from surefoot.server.starting import RunRequest

RETRY_WINDOW = 3600.0  # Seconds after a run has ended in which a retry still joins it.
_RETRY_COUNT = "x-stainless-retry-count"  # OpenAI's clients send it: 0 at first, then 1 and so on.


class Attendance:
    """One request, from its arrival until its client has been answered or has gone."""

    def __init__(self, access: Access, request: Request) -> None:
        self._access = access
        self._request = request
        self._handler = owners.new_owner()
        self._unanswered: str | None = None  # The id of its run, for as long as the client waits.

    async def start(self, asked: RunRequest, content: object) -> str:
        """Start the run, or join that of the request which this one repeats. Returns the run's id.

        Args:
            asked: The run. Its `run_id` is empty if the client gave it none.
            content: JSON data that is the same in a repeat of the request.
        """
        journal = await open_journal()
        caller = ids.caller_key(self._access.caller)
        fingerprint = journal.fingerprint(encode([caller, content]))
        owners.active.add(self._handler)
        if not asked.run_id and (run_id := await self._join(fingerprint)):
            return run_id
        await self._check_connected()  # Or its retry may have got here first, and would not be found.
        asked.run_id = asked.run_id or self._access.run_id(os.urandom(16).hex())
        asked.on_created = partial(
            requests.add, run_id=asked.run_id, caller=caller, fingerprint=fingerprint, handler=self._handler
        )
        self._unanswered = asked.run_id
        await starting.start(self._access, asked)
        return asked.run_id

    async def note_answer(self, text: str = "", outsider: str | None = None) -> None:
        """Call this just before the answer is sent. From then on, the same request is a new one.

        Args:
            text: The answer, by which a history that brings it back is recognised.
            outsider: Where its run had first read an outsider's text, if it had.
        """
        run_id = self._unanswered
        assert run_id
        journal = await open_journal()

        def note(db: Connection) -> None:
            requests.note_answer(db, run_id)
            if text:
                answers.add(db, run_id, [answers.fingerprint(journal.key, self._access.caller.labels, text)], outsider)

        if not await self._request.is_disconnected():
            await journal.db.write(note, durable=False)
            self._unanswered = None

    async def until_client_leaves(self) -> None:
        """Wait until the connection is closed."""
        while (await self._request.receive())["type"] != "http.disconnect":
            pass

    async def leave(self) -> None:
        """Call this once the response has ended. If it had no answer, other processes then see that nobody waits."""
        owners.active.discard(self._handler)
        if self._unanswered:
            note = partial(requests.note_unanswered, run_id=self._unanswered, handler=self._handler)
            with suppress(JournalError):
                await (await open_journal()).db.write(note, durable=False)

    async def _join(self, fingerprint: str) -> str | None:
        """Take over the request that this one repeats, and give its run's id. None if it repeats none."""
        journal = await open_journal()
        # The lock lets a first attempt that this process is still storing get there.
        async with self._access.service.submission_lock(self._access.caller):
            earlier = self._repeated(await journal.db.read(partial(requests.alike, fingerprint=fingerprint)))
            if earlier is None:
                return None
            self._unanswered = earlier.run_id
            take_over = partial(requests.take_over, run_id=earlier.run_id, handler=self._handler)
            await journal.db.write(take_over, durable=False)
        await starting.try_again(self._access, await self._access.run(earlier.run_id))
        return earlier.run_id

    def _repeated(self, alike: list[EarlierRequest]) -> EarlierRequest | None:
        """Which of the identical earlier requests this one repeats, if any."""
        retry_count = self._request.headers.get(_RETRY_COUNT)
        recent = [each for each in alike if each.status in UNFINISHED or time.time() - each.updated < RETRY_WINDOW]
        unanswered = [each for each in recent if not each.was_answered]
        candidates = [each for each in unanswered if not _is_attended(each, says_it_is_new=retry_count == "0")]
        if retry_count not in (None, "0"):  # The answer may have been lost on its way.
            candidates += unanswered + recent
        return candidates[0] if candidates else None

    async def _check_connected(self) -> None:
        if await self._request.is_disconnected():
            raise refusal(400, "incomplete", "The connection closed before the run was stored.")


def _is_attended(earlier: EarlierRequest, *, says_it_is_new: bool) -> bool:
    """Whether a client still waits for its answer. Of a handler on another machine, that cannot be told."""
    last_heard = earlier.asked if says_it_is_new else 0.0
    return owners.is_alive(earlier.handler, earlier.asked, last_heard)


async def _attend(access: CallersAccess, request: Request) -> AsyncGenerator[Attendance, None]:
    attendance = Attendance(access, request)
    try:
        yield attendance
    finally:
        await attendance.leave()


Attended = Annotated[Attendance, Depends(_attend)]
