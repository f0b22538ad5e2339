"""Bytes in a tool's result: an image or a PDF that the model sees, text, or else their type and size."""

import os
import re
from contextlib import suppress

from surefoot.models.media import MAX_FILE_BYTES, PDF, attachment
from surefoot.types import Json

MOST_FILES = 20
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1a]")


class File:
    """An image or a PDF for a tool to return. A path is read at once, so a temporary file may go afterwards."""

    __slots__ = ("data", "size")

    def __init__(self, path_or_bytes: str | os.PathLike[str] | bytes | bytearray | memoryview) -> None:
        if isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self.data = bytes(path_or_bytes)
            self.size = len(self.data)
        elif isinstance(path_or_bytes, str | os.PathLike):
            with open(path_or_bytes, "rb") as stream:
                self.data = stream.read(MAX_FILE_BYTES + 1)
                self.size = max(len(self.data), os.fstat(stream.fileno()).st_size)
        else:
            raise TypeError(f"File takes a path or bytes, not {type(path_or_bytes).__name__}.")

    def __repr__(self) -> str:
        return f"File({self.size:,} bytes)"


def can_be_shown(file: File) -> bool:
    """Whether a file is an image or a PDF, by its first bytes."""
    return _type_of(file) in (*_IMAGES, PDF)


def _type_of(file: File) -> str | None:
    import filetype  # type: ignore[import-untyped]

    mime: str | None = filetype.guess_mime(file.data)
    return mime


class Attached(str):
    """The text that stands for an attached file in a result's data. It keeps the file, for a second reading."""

    file: File
    part: Json


class Attachments:
    """The images and PDFs of one result, as content parts."""

    def __init__(self) -> None:
        self.parts: list[Json] = []
        self._room = MAX_FILE_BYTES

    def add(self, given: File | bytes | bytearray | memoryview) -> str:
        """Attach it if a model can see it. Returns the text that stands for it in the result."""
        file = given if isinstance(given, File) else File(given)
        mime = _type_of(file)
        if mime in _IMAGES or (mime == PDF and file is given):
            if file.size > self._room or len(self.parts) == MOST_FILES:
                limit = f"a result holds at most {MOST_FILES} files and {MAX_FILE_BYTES >> 20} MB"
                return f"[left out: {mime}, {file.size:,} bytes; {limit}]"
            with suppress(ValueError):  # It only began like one.
                self.parts.append(attachment(file.data))
                self._room -= file.size
                marker = Attached(f"[attachment {len(self.parts)}]")
                marker.file = file
                marker.part = self.parts[-1]
                return marker
        with suppress(UnicodeDecodeError):
            if mime != PDF and not _CONTROL_CHARACTER.search(text := file.data.decode("utf-8-sig")):
                return text
        return f"[left out: binary data, {mime or 'application/octet-stream'}, {file.size:,} bytes]"
