"""Sending a message for a chat client that posts its whole thread each time. AG-UI and the AI SDK share this.

The thread is never believed. Only the ids of the user's messages in it are read, to tell a new message from a repeat
and from an edit.
"""

from collections.abc import Sequence
from functools import partial

from surefoot.journal import chats, open_journal
from surefoot.journal.chats import TurnRow
from surefoot.journal.codec import digest
from surefoot.server import starting
from surefoot.server.access import Access, check_client_id
from surefoot.server.conversations.editing import drop_turns
from surefoot.server.conversations.files import file_of, with_stored_files
from surefoot.server.conversations.turns import Outline, message_id_of, outline_of, read_turns
from surefoot.server.messages import UserMessage
from surefoot.server.starting import RunRequest


class ChatThread:
    """One client's conversation with one agent, as it is stored."""

    def __init__(self, access: Access, protocol: str, agent: str, thread_id: str, outline: Outline) -> None:
        self._access = access
        self._protocol = protocol
        self._agent = agent
        self._id = thread_id
        self.outline = outline

    @classmethod
    async def open(cls, access: Access, protocol: str, agent: str, thread_id: str) -> "ChatThread":
        """Read a thread, which may be empty. Raises a Refusal if there is no such agent, or the id is not valid."""
        access.check_target(agent, converses=True)
        return cls(access, protocol, agent, thread_id, await outline_of(access, thread_id))

    def rows(self) -> list[TurnRow]:
        """The turns of this agent whose runs are still stored, oldest first."""
        return [row for row in self.outline.rows if self._access.name_today(row.run.agent) == self._agent]

    async def find(self, message_id: str, message: UserMessage) -> TurnRow | None:
        """The turn that this very message started, if it has been sent before."""
        message = await with_stored_files(self._access, message)
        run_id = self._first_run_id(message_id, message)
        for row in self.outline.rows:
            if row.run.id == run_id:
                return row
            if message_id_of(row) == message_id and await self._has_message(row, message):
                return row
        return None

    async def send(self, message_id: str, message: UserMessage, earlier_ids: Sequence[str]) -> str:
        """Start a turn, or find the one that this message has started. Returns its run's id.

        Args:
            message_id: What the client calls the message.
            message: The message.
            earlier_ids: The ids of the user's messages before it in the client's thread.
        """
        check_client_id(message_id, "A message's id")
        if row := await self.find(message_id, message):
            await starting.try_again(self._access, row.run)
            return row.run.id
        message = await with_stored_files(self._access, message)
        run_id = await self._free_run_id(message_id, message)
        asked = RunRequest(self._agent, run_id, message, self._id, message_id=message_id)
        starting.check(self._access, asked)
        if edited := self._edited_turn(message_id, earlier_ids):
            asked.known_values = await drop_turns(self._access, self.outline, edited.run.id)
        await starting.start(self._access, asked)
        return run_id

    def _edited_turn(self, message_id: str, earlier_ids: Sequence[str]) -> TurnRow | None:
        """The turn whose place a new message takes, if it is an edit."""
        rows = self.outline.rows
        ids = [message_id_of(row) for row in rows]
        if message_id in ids:
            return rows[ids.index(message_id)]
        # Some clients give the edited message a new id. Then it follows an earlier turn than the last.
        kept = set(earlier_ids)
        known = [place for place, each in enumerate(ids) if each in kept]
        left_out = rows[known[-1] + 1 :] if known else []
        # A turn that came by another route is one that the client may never have seen.
        return next((row for row in left_out if row.message_id), None)

    def _first_run_id(self, message_id: str, message: UserMessage) -> str:
        """The id of a message's run. It leaves out the context, which a client that tries again may change."""
        files = [digest(upload.url.encode(), 16) for upload in message.files]
        return self._access.run_id(self._protocol, self._agent, self._id, message_id, message.text, *files)

    async def _free_run_id(self, message_id: str, message: UserMessage) -> str:
        """The id for a new turn. It is not the first if an edit has dropped this very message before."""
        journal = await open_journal()
        run_id = self._first_run_id(message_id, message)
        while await journal.db.read(partial(chats.is_detached, run_id=run_id)):
            run_id = self._access.run_id("after", run_id)
        return run_id

    async def _has_message(self, row: TurnRow, message: UserMessage) -> bool:
        """Whether a turn has this text and these files. That is how a message is known once a thread is reopened."""
        turns = await read_turns(self._access, self.outline, [row.run.id])
        if not turns or turns[0].text != message.text or len(turns[0].files) != len(message.files):
            return False
        for number, upload in enumerate(message.files):
            stored = (await file_of(self._access, row.run.id, number)).media
            if not upload.url.endswith(stored.data or stored.url):
                return False
        return True
