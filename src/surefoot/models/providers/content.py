"""Reading the text, files and tool calls of an OpenAI-shaped message. Every protocol starts from that shape."""

from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from surefoot.models.providers import exact
from surefoot.types import Json

AnyMessage = Mapping[str, Any]
Content = str | Sequence[Json] | None  # A message's text, or its parts.

CONTINUE = "Continue."  # Said for the user, where a provider wants the user to speak first and last.
EMPTY = "(empty)"  # Stands for blank content, which providers refuse.


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def content_text(content: Content) -> str:
    """All the text in a message's content."""
    if not content:
        return ""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")


def result_text(content: Content) -> str:
    """The text of a tool's result. Its parts are separate texts, so each gets a line of its own."""
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if part["type"] == "text")
    return content_text(content)


def files_of(content: Content) -> list[Json]:
    """The image and file parts of a message's content."""
    if not isinstance(content, list):
        return []
    return [part for part in content if part["type"] != "text"]


def parts_of(content: Content) -> list[Json]:
    """Content as a list of parts, without the blank ones that providers refuse."""
    if isinstance(content, str):
        return [text_part(content)] if content.strip() else []
    return [part for part in content or () if part["type"] != "text" or part["text"].strip()]


def spoken_parts(message: AnyMessage) -> list[Json]:
    """The parts of a user's or a system message. A user's turn may not be left out, so it is never empty."""
    parts = parts_of(message.get("content"))
    if not parts and message["role"] == "user":
        return [text_part(EMPTY)]
    return parts


def arguments_json(call: Json) -> str:
    """A past call's arguments as JSON text. Unreadable ones become an empty object, since providers refuse them."""
    arguments: str | Json = call["function"].get("arguments") or {}
    if not isinstance(arguments, str):
        arguments = exact.dumps(arguments).decode()
    try:
        return arguments if isinstance(orjson.loads(arguments), dict) else "{}"
    except ValueError:
        return "{}"


def arguments_of(call: Json) -> Json:
    """The same as data."""
    arguments: Json = exact.loads(arguments_json(call).encode())
    return arguments


def thought_hash(block: Json) -> int:
    """Identifies a block of signed reasoning, in any protocol."""
    return hash(str(block.get("signature") or block.get("data") or block.get("encrypted_content")))


def given(fields: Json) -> Json:
    """The fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}
