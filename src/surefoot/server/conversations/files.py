"""The files of messages that have been sent. Each is read from its run, so only who sees the run can get it."""

import re
from dataclasses import replace
from typing import NamedTuple

from surefoot.guardrails.outsiders import mark_of
from surefoot.journal import chats, files, open_journal
from surefoot.journal.db.connection import Connection
from surefoot.models.media import Media, media_of
from surefoot.server.access import Access
from surefoot.server.messages import UserMessage, check_file_count, files_in, message_of
from surefoot.server.problems import refusal
from surefoot.server.shapes import Upload

_FILE_PATH = re.compile(r"/(?:.*/)?runs/(?P<run_id>[0-9a-f]+)/files/(?P<number>[0-9]{1,4})")


def file_path(root_path: str, run_id: str, number: int) -> str:
    """Where a client gets a file of a turn's message. `root_path` is where the app is mounted."""
    return f"{root_path}/runs/{run_id}/files/{number}"


class StoredFile(NamedTuple):
    """A file of the message that started a run."""

    media: Media
    is_untrusted: bool  # That message came with an outsider's text or files, so this may be one of them.


async def file_of(access: Access, run_id: str, number: int) -> StoredFile:
    """A file of a run's message, counted from 0. Raises a 404 unless the caller may see it."""
    row = await access.run(run_id)
    journal = await open_journal()

    def read(db: Connection) -> StoredFile | None:
        stored = chats.read_for_showing(journal, db, row.id)
        message = message_of(stored) if stored else None
        parts = files_in(message or {})[number : number + 1]
        if not (message and parts):
            return None
        files.put_back(db, [{"content": parts}])
        return StoredFile(media_of(parts[0]), is_untrusted=mark_of(message).get("by") == "user and outsider")

    found = await journal.db.read(read)
    if found is None:
        raise refusal(404, "not_found", "The run's message has no such file.")
    return found


async def with_stored_files(access: Access, message: UserMessage) -> UserMessage:
    """The message with the file itself in place of each `file_path`, by which an edit keeps a file.

    A file that was an outsider's stays so.
    """
    check_file_count(message, access.service.limits)
    uploads = []
    untrusted = message.untrusted
    for upload in message.files:
        if path := _FILE_PATH.fullmatch(upload.url):
            stored = await file_of(access, path["run_id"], int(path["number"]))
            upload = Upload(url=stored.media.url, name=upload.name)
            if stored.is_untrusted:
                untrusted = untrusted or []  # Even an empty list marks the whole message.
        uploads.append(upload)
    return replace(message, files=uploads, untrusted=untrusted)
