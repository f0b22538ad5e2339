"""A model's Markdown as a tree that the chat page builds its elements from.

The tree has no HTML and no images, so it cannot run a script or make the browser fetch anything. Each link shows
where it goes.
"""

from collections.abc import Iterator
from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pydantic import BaseModel

from surefoot.server.shapes import Omittable

LONGEST = 100_000  # Characters. A longer text is shown as it is.
DEEPEST = 40  # Emphasis can be nested without end.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])


class Element(BaseModel):
    """An HTML element. A child that is a string is text."""

    tag: str
    children: list["Element | str"]
    href: Omittable[str] = None
    start: Omittable[int] = None  # The first number of a list.
    align: Omittable[str] = None  # Of a table's cell.


def rendered(text: str) -> list[Element | str]:
    """The elements for a text. One that is too long or too deeply nested is shown as it is."""
    plain: list[Element | str] = [Element(tag="pre", children=[text])]
    if len(text) > LONGEST:
        return plain
    levels: list[list[Element | str]] = [[]]  # What has been made so far, within each token that is still open.
    opened: list[Token] = []
    for token in _tokens_of(text):
        if token.nesting == 1:
            opened.append(token)
            levels.append([])
        elif token.nesting == -1:
            children = levels.pop()
            levels[-1] += _elements(opened.pop(), children)
        else:
            levels[-1] += _elements(token, [])
        if len(opened) > DEEPEST:
            return plain
    return levels[0]


def _tokens_of(text: str) -> Iterator[Token]:
    """The parser's tokens in one row. It gives those within a line as the children of another."""
    for block in _PARSER.parse(text):
        if block.type == "inline":
            yield from block.children or ()
        else:
            yield block


def _elements(token: Token, children: list[Element | str]) -> list[Element | str]:
    """What a token stands for, given what lies between it and the token that closes it."""
    match token.type:
        case "text":
            return [token.content]
        case "softbreak" | "hardbreak":
            return [Element(tag="br", children=[])]
        case "code_inline":
            return [Element(tag="code", children=[token.content])]
        case "fence" | "code_block":
            return [Element(tag="pre", children=[Element(tag="code", children=[token.content])])]
        case "link_open":
            return _link(children, str(token.attrs["href"]))
        case "image":
            return _link([token.content] if token.content else [], str(token.attrs["src"]))
    if token.hidden:  # Such as the paragraph within an item of a tight list.
        return children
    start = int(token.attrs["start"]) if "start" in token.attrs else None
    alignment = str(token.attrs.get("style", "")).removeprefix("text-align:")
    return [Element(tag=token.tag, children=children, start=start, align=alignment or None)]


def _link(label: list[Element | str], address: str) -> list[Element | str]:
    """Only the address itself can be clicked, and it is spelled out in ASCII. The label is text before it."""
    shown: Element | str = Element(tag="a", href=address, children=[address]) if _is_safe(address) else address
    if label in ([], [address], [address.removeprefix("mailto:")]):
        return [shown]
    return [*label, " (", shown, ")"]


def _is_safe(address: str) -> bool:
    try:
        parts = urlsplit(address)
    except ValueError:
        return False
    if parts.scheme == "mailto":
        return True
    # In https://bank.example@evil.example, what looks like the host is a user's name. An escape would hide it too.
    return parts.scheme in ("http", "https") and bool(parts.netloc) and not set("@%") & set(parts.netloc)
