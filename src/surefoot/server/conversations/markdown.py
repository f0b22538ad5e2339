"""A model's Markdown as a tree that the chat page builds its elements from.

The tree has no HTML and no images, so it cannot run a script or make the browser fetch anything. Each link shows
where it goes.
"""

from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from pydantic import BaseModel

from surefoot.server.shapes import Omittable

LONGEST = 100_000  # Characters. A longer text is shown as it is.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])


class Element(BaseModel):
    """An HTML element. A child that is a string is text."""

    tag: str
    children: list["Element | str"] = []
    href: Omittable[str] = None
    start: Omittable[int] = None  # The first number of a list.
    align: Omittable[str] = None  # Of a table's cell.


def rendered(text: str) -> list[Element | str]:
    """The elements for a text."""
    if len(text) <= LONGEST:
        try:
            return _children(SyntaxTreeNode(_PARSER.parse(text)))
        except RecursionError:  # Emphasis can be nested without end.
            pass
    return [Element(tag="pre", children=[text])]


def _children(node: SyntaxTreeNode, depth: int = 0) -> list[Element | str]:
    if depth > 40:
        raise RecursionError
    return [made for child in node.children for made in _elements(child, depth + 1)]


def _elements(node: SyntaxTreeNode, depth: int) -> list[Element | str]:
    match node.type:
        case "text":
            return [node.content]
        case "softbreak" | "hardbreak":
            return [Element(tag="br")]
        case "code_inline":
            return [Element(tag="code", children=[node.content])]
        case "fence" | "code_block":
            return [Element(tag="pre", children=[Element(tag="code", children=[node.content])])]
        case "link" | "image":
            return _link(_children(node, depth), str(node.attrs.get("href") or node.attrs.get("src") or ""))
    children = _children(node, depth)
    if node.hidden or not node.tag:  # Such as the paragraph within an item of a tight list.
        return children
    start = int(node.attrs["start"]) if "start" in node.attrs else None
    alignment = str(node.attrs.get("style", "")).removeprefix("text-align:")
    return [Element(tag=node.tag, children=children, start=start, align=alignment or None)]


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
