"""Images and PDFs: making content parts of them, and bounding the tokens that they cost."""

import base64
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from surefoot.errors import UsageError
from surefoot.models.families import Traits
from surefoot.types import Json

MAX_FILE_BYTES = 20 * 2**20
IMAGE_TOKENS = 16_384
FULL_SIZE_IMAGE_TOKENS = 36_000
_TILED_IMAGE_TOKENS = 1445  # Eight tiles: the most that a model with an `image_scale` makes of a picture.
PAGE_TOKENS = 12_000  # A page is billed as its text and a picture of it.
UNKNOWN_TOKENS = 10**18  # Stands for input that cannot be measured, until the client puts the window in its place.

PDF = "application/pdf"
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF.{4}WEBP",
    PDF: rb".{0,1019}%PDF-",
}


class Media(NamedTuple):
    """An image or file part taken apart. `data` is base64, and empty if the provider has to fetch `url`."""

    is_image: bool
    url: str
    mime: str
    data: str
    filename: str


def attachment(file: Path | bytes | str) -> Json:
    """The content part for an image or a PDF. A string is a URL for the provider, and is never read as a path."""
    if isinstance(file, str):
        if file[:8].lower().startswith(("http://", "https://")):
            return _part(file, urlsplit(file).path.lower().endswith(".pdf"))
        if not (match := re.match(r"data:[^,]*;base64,", file)):
            raise UsageError(f"{file[:80]!r} is not an http(s) or base64 data URL. For a local file, pass a Path.")
        data = _decode(file[match.end() :])
    elif isinstance(file, Path):
        try:
            with file.open("rb") as stream:
                data = stream.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    elif isinstance(file, bytes | bytearray):
        data = bytes(file)
    else:
        raise UsageError(f"A file must be a Path, bytes or a URL, not {type(file).__name__}.")
    name = str(file) if isinstance(file, Path) else "The file"
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{name} is over the limit of {MAX_FILE_BYTES >> 20} MB. Shrink it or pass a URL.")
    for mime, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return _part(f"data:{mime};base64,{base64.b64encode(data).decode()}", mime == PDF)
    raise UsageError(f"{name} is not a PNG, JPEG, GIF, WebP or PDF. Put text in the task itself.")


def _part(url: str, is_pdf: bool) -> Json:
    if is_pdf:  # The real name stays here: it may be personal, and no guard reads it.
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}


def _decode(text: str) -> bytes:
    try:
        return base64.b64decode(text)
    except ValueError:
        raise UsageError("A data URL does not hold valid base64.") from None


def media_of(part: Json) -> Media:
    """Take an `image_url` or `file` part apart. Raises UsageError for any other."""
    is_image = part["type"] == "image_url"
    if not is_image and part["type"] != "file":
        raise UsageError(f"Unknown content part {part['type']!r}. Use text, image_url or file.")
    url = part["image_url"]["url"] if is_image else part["file"]["file_data"]
    filename = "" if is_image else part["file"].get("filename", "document.pdf")
    if url.startswith("data:"):
        head, _, data = url.partition(",")
        return Media(is_image, url, head[5:].partition(";")[0], data, filename)
    suffix = urlsplit(url).path.lower().rpartition(".")[2]
    mime = f"image/{suffix}" if f"image/{suffix}" in _SIGNATURES else "image/jpeg"
    return Media(is_image, url, mime if is_image else PDF, "", filename)


def token_bound(part: Json, traits: Traits) -> int:
    """No fewer than the tokens that an image or file part is billed as."""
    media = media_of(part)
    scaled = _TILED_IMAGE_TOKENS * traits.image_scale if traits.image_scale > 1 else 0
    if not media.is_image:
        return _pages(_decode(media.data)) * (PAGE_TOKENS + scaled) or UNKNOWN_TOKENS
    detail = part["image_url"].get("detail")
    return scaled or (FULL_SIZE_IMAGE_TOKENS if detail in ("auto", "original") else IMAGE_TOKENS)


def _pages(pdf: bytes) -> int:
    """At least the number of pages, or 0 if it cannot be told."""
    objects = [pdf]
    room = MAX_FILE_BYTES  # For what its compressed object streams unpack to.
    for header in re.finditer(rb"/ObjStm\b.{0,300}?stream\r?\n", pdf, re.DOTALL):
        unpacked = b""
        with suppress(zlib.error):
            unpacked = zlib.decompressobj().decompress(pdf[header.end() : header.end() + 2**20], room)
        room -= len(unpacked)
        if not unpacked or room <= 0 or len(objects) > 1000:
            return 0
        objects.append(unpacked)
    text = b" ".join(objects)
    pages = len(re.findall(rb"/Type\s*/Page\b", text))
    stated_counts = map(int, re.findall(rb"/Count\s+(\d{1,9})", text))
    return max([pages, *stated_counts]) if pages else 0
