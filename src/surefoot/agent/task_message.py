"""The user's message that a run starts from: the task, its files, and what came with it from an outsider."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from surefoot.errors import UsageError
from surefoot.guardrails.outsiders import marked, shown_after
from surefoot.models import attachment
from surefoot.models.media import MAX_FILE_BYTES
from surefoot.tools.files import File, can_be_shown
from surefoot.types import Message

LONGEST_TASK = 10_000_000  # Characters. No model's window holds as many.

Attachment = Path | bytes | str
Untrusted = str | Path | bytes | File | Sequence[str | Path | bytes | File]


def task_message(task: str, files: Attachment | Sequence[Attachment], untrusted: Untrusted | None) -> Message:
    """The message for a task. Any `untrusted` but None, even an empty one, marks it as holding an outsider's text.

    Raises UsageError if a file cannot be used, or the text is too long.
    """
    attached: list[Attachment] = []
    if files:
        attached += [files] if isinstance(files, Path | bytes | str) else files
    text = task
    mark = None
    if untrusted is not None:
        outsiders_texts, outsiders_files = _texts_and_files(untrusted)
        attached += outsiders_files
        text, mark = shown_after(task, outsiders_texts, has_files=bool(attached))
    if len(text) > LONGEST_TASK:
        raise UsageError(f"The task has {len(text):,} characters, and the limit is {LONGEST_TASK:,}. Split it up.")

    content: Any = text
    if attached:
        content = [{"type": "text", "text": text}] if text else []
        content += map(attachment, attached)
    message: Message = {"role": "user", "content": content}
    return marked(message, mark) if mark else message


def _texts_and_files(untrusted: object) -> tuple[list[str], list[bytes]]:
    """An outsider's texts, those in files included; and their images and PDFs."""
    texts = []
    files = []
    for part in untrusted if isinstance(untrusted, list | tuple) else [untrusted]:
        if isinstance(part, str):
            texts.append(part)
            continue
        file = _read(part)
        if can_be_shown(file):
            files.append(file.data)
            continue
        try:
            texts.append(file.data.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise UsageError("A file in untrusted must be UTF-8 text, a PDF, or a PNG, JPEG, GIF or WebP.") from None
    return texts, files


def _read(part: object) -> File:
    if not isinstance(part, File | os.PathLike | bytes | bytearray):
        raise UsageError(f"untrusted takes an outsider's text, a Path or bytes, or a list of those, not {part!r:.80}.")
    try:
        file = part if isinstance(part, File) else File(part)
    except OSError as error:
        raise UsageError(f"Cannot read {part!s}: {error.strerror}.") from None
    if file.size > MAX_FILE_BYTES:
        raise UsageError(f"A file in untrusted is over the limit of {MAX_FILE_BYTES >> 20} MB.")
    return file
