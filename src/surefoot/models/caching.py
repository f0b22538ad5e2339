"""Telling a model's client which parts of a request are the same in every run, and which vary.

A provider caches the start of a prompt, so what varies has to come last. These marks are attributes of a `Sealed`, and
no part of its JSON: a marked message or tool is journaled, compared and replayed exactly as an unmarked one.
"""

from collections.abc import Mapping
from typing import Any

from surefoot.types import Json, Sealed


def mark_static_instructions(instructions: Sealed, static_text: str) -> None:
    """Note that the system message `instructions` starts with `static_text`, and that the rest varies by run.

    An unmarked system message counts as static throughout.
    """
    content: str = instructions["content"]
    dynamic_text = content.removeprefix(static_text)
    if dynamic_text != content and static_text.strip() and dynamic_text.strip():
        instructions.halves = (Sealed(role="system", content=static_text), Sealed(role="system", content=dynamic_text))


def occasional_tool(spec: Json, *, found_by: str = "") -> Sealed:
    """A copy of a tool's spec, marked as one that only some requests offer. It goes behind the tools that all offer.

    `found_by` is the id of the tool call, such as a search, whose result brought the tool in. A protocol that allows it
    then defines the tool at that result, so that all before it stays cached. Claude is shown the definitions in place
    of that result's text.

    Keep the copy and offer it again in later requests, so that it is encoded only once.
    """
    marked = Sealed(spec)
    marked.found_by = found_by
    return marked


def is_occasional(spec: Mapping[str, Any]) -> bool:
    """Whether only some requests offer this tool."""
    return hasattr(spec, "found_by")


def finder_of(spec: Mapping[str, Any]) -> str:
    """The id of the call that brought this tool in, or an empty string."""
    return getattr(spec, "found_by", "")
