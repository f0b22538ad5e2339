"""What the model is given of an MCP tool's result."""

import base64
import json
from contextlib import suppress
from typing import TYPE_CHECKING

from surefoot.tools import File
from surefoot.tools.files import can_be_shown

if TYPE_CHECKING:
    from mcp.types import CallToolResult, ContentBlock

Piece = str | File


def pieces_of(result: "CallToolResult") -> list[Piece]:
    """A result's texts, images and PDFs, followed by its structured content unless the text repeats that."""
    pieces = [_piece(block) for block in result.content]
    data = result.structured_content
    if data is not None and not _repeats(joined_text(pieces), data):
        pieces.append(json.dumps(data, ensure_ascii=False))
    return pieces


def joined_text(pieces: list[Piece]) -> str:
    """The pieces that are text, a line apiece."""
    return "\n".join(piece for piece in pieces if isinstance(piece, str))


def _piece(block: "ContentBlock") -> Piece:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"[link: {block.name}, {block.uri}]"
    if block.type != "resource":
        return _file(block.data, block.mime_type or block.type)
    if hasattr(block.resource, "text"):
        return block.resource.text
    return _file(block.resource.blob, block.resource.mime_type or block.type)


def _file(encoded: str, kind: str) -> Piece:
    """An image or a PDF. Of any other file, such as a sound, the model is only told that there was one."""
    with suppress(ValueError):  # Not base64.
        file = File(base64.b64decode(encoded))
        if can_be_shown(file):
            return file
    return f"[{kind} content left out]"


def _repeats(text: str, data: object) -> bool:
    """Most servers give structured content again as JSON text, or make it by putting the text under one key."""
    if text and isinstance(data, dict) and (list(data) == ["result"] or list(data.values()) == [text]):
        return True
    try:
        return bool(json.loads(text) == data)
    except (ValueError, RecursionError):
        return False
