"""A tool's name and parameters in a form that every provider takes. MCP servers and pydantic write looser ones."""

import re
from typing import Any

import orjson

from surefoot.types import Json

PORTABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SINGLE = ("items", "additionalProperties")
_REFUSED_AT_THE_TOP = ("anyOf", "oneOf", "allOf", "enum", "not")


def with_portable_characters(name: str) -> str:
    """The name with `_` for each character that some provider refuses. It may still be too long."""
    return re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)


def portable(schema: Json) -> Json:
    """A tool's parameters as one plain object schema, which allows all that the original does.

    A rule that cannot stay where it stood moves into the description.
    """
    root: Json = _mended(schema)
    if "$ref" in root:
        root = referred_to(root, root) | {key: value for key, value in root.items() if key != "$ref"}
    if moved := {key: root.pop(key) for key in _REFUSED_AT_THE_TOP if key in root}:
        for branch in [*moved.get("anyOf", ()), *moved.get("oneOf", ()), *moved.get("allOf", ())]:
            known = root.setdefault("properties", {})
            for name, node in list(referred_to(branch, root).get("properties", {}).items()):
                # A property that the branches define differently may be either.
                known[name] = node if known.get(name, node) == node else {"anyOf": [known[name], node]}
        rules = f"The arguments must also match {orjson.dumps(moved).decode()}"
        root["description"] = f"{root.get('description', '')} {rules}".strip()
    return root | {"type": "object", "properties": root.get("properties", {})}


def referred_to(node: Any, root: Json) -> Json:
    """What a `$ref` within this schema points at, or the node itself if it has none. Empty if it points nowhere."""
    if isinstance(node, dict) and isinstance(pointer := node.get("$ref"), str):
        node = root if pointer.startswith("#") else None
        for step in pointer.split("/")[1:]:
            node = node.get(step) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def _mended(node: Any) -> Any:
    """A copy without the forms of older drafts, which providers refuse."""
    if not isinstance(node, dict):
        return node
    node = {key: value for key, value in node.items() if value is not None or key in ("default", "const")}
    if not isinstance(node.get("required", []), list):  # Draft 3 marks the property itself.
        del node["required"]
    if isinstance(node.get("items"), list):  # Draft 4's way to write a tuple.
        node["prefixItems"] = node.pop("items")
    kind = node.get("type")
    if (kind == "array" or (isinstance(kind, list) and "array" in kind)) and not isinstance(node.get("items"), dict):
        node["items"] = {}
    for key, value in node.items():
        if key in _BY_NAME:
            node[key] = {name: _mended(child) for name, child in value.items()} if isinstance(value, dict) else {}
        elif key in _LISTS and isinstance(value, list):
            node[key] = [_mended(child) for child in value]
        elif key in _SINGLE:
            node[key] = _mended(value)
    return node
