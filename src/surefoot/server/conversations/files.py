"""The files of messages that have been sent. Each is read from its run, so only who sees the run can get it."""

import re
from dataclasses import replace

from surefoot.journal import chats, files, open_journal
from surefoot.journal.db.connection import Connection
from surefoot.models.media import media_of
from surefoot.server.access import Access
from surefoot.server.messages import UserMessage, check_file_count, files_in, message_of
from surefoot.server.problems import refusal
from surefoot.server.shapes import Upload
from surefoot.types import Json

_FILE_PATH = re.compile(r"/(?:.*/)?runs/(?P<run_id>[0-9a-f]+)/files/(?P<number>[0-9]{1,4})")


def file_path(root_path: str, run_id: str, number: int) -> str:
    """Where a client gets a file of a turn's message. `root_path` is where the app is mounted."""
    return f"{root_path}/runs/{run_id}/files/{number}"


async def file_of(access: Access, run_id: str, number: int) -> Json:
    """A file of the message that started a run, as a content part. Raises a 404 unless the caller may see it."""
    row = await access.run(run_id)
    journal = await open_journal()

    def read(db: Connection) -> list[Json]:
        stored = chats.read_for_showing(journal, db, row.id)
        message = message_of(stored) if stored else None
        wanted = files_in(message or {})[number : number + 1]
        files.put_back(db, [{"content": wanted}])
        return wanted

    for file in await journal.db.read(read):
        return file
    raise refusal(404, "not_found", "The run's message has no such file.")


async def with_stored_files(access: Access, message: UserMessage) -> UserMessage:
    """The message with the file itself in place of each `file_path`, by which an edit keeps a file."""
    check_file_count(message, access.service.limits)
    uploads = []
    for upload in message.files:
        if path := _FILE_PATH.fullmatch(upload.url):
            part = await file_of(access, path["run_id"], int(path["number"]))
            upload = Upload(url=media_of(part).url, name=upload.name)
        uploads.append(upload)
    return replace(message, files=uploads)
