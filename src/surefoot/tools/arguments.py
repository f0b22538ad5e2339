"""Models often write an object or an array as JSON text inside a string. This decodes it where no string is allowed."""

import json
from contextlib import suppress
from typing import Any

from surefoot.models.tool_schemas import referred_to
from surefoot.types import Json

_DEEPEST = 32
_KINDS = {dict: "object", list: "array", type(None): "null"}


def decoded(arguments: Json, schema: Json) -> Json:
    """The arguments as the model meant them. Those given are not changed."""
    if not any(map(_may_hold_json_text, arguments.values())):
        return dict(arguments)
    result: Json = _decoded(arguments, [schema], schema, 0)
    return result


def _may_hold_json_text(value: object) -> bool:
    if isinstance(value, str):
        return value == "null" or value.lstrip()[:1] in ("{", "[")
    return isinstance(value, dict | list)


def _decoded(value: Any, schemas: list[Any], root: Json, depth: int) -> Any:
    if depth > _DEEPEST or not _may_hold_json_text(value):
        return value
    choices = _choices(schemas, root)
    if isinstance(value, str):
        allowed = {kind for choice in choices for kind in _kinds(choice)}
        if "string" not in allowed:
            with suppress(ValueError, RecursionError):
                if _KINDS[type(data := json.loads(value, parse_constant=int))] in allowed:  # `int` refuses NaN.
                    value = data
    if isinstance(value, dict):
        objects = [choice for choice in choices if "object" in _kinds(choice)]
        return {key: _decoded(item, [_member(c, key) for c in objects], root, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        arrays = [choice for choice in choices if "array" in _kinds(choice)]
        return [_decoded(item, [_item(c, n) for c in arrays], root, depth + 1) for n, item in enumerate(value)]
    return value


def _choices(schemas: list[Any], root: Json) -> list[Json]:
    """The alternatives that a value may match, with references followed and unions taken apart."""
    choices, seen, waiting = [], set(), list(schemas)
    while waiting:
        node = referred_to(waiting.pop(), root)
        if node and id(node) in seen:
            continue
        seen.add(id(node))
        branches = [b for key in ("anyOf", "oneOf", "allOf") if isinstance(node.get(key), list) for b in node[key]]
        waiting += branches
        if "type" in node or not branches:
            choices.append(node)
    return choices


def _kinds(choice: Json) -> list[Any]:
    kind = choice.get("type", "string")  # With no type it takes anything, and so takes the text.
    return kind if isinstance(kind, list) else [kind]


def _member(schema: Json, key: str) -> Any:
    return (schema.get("properties") or {}).get(key, schema.get("additionalProperties"))


def _item(schema: Json, index: int) -> Any:
    first = schema.get("prefixItems") or ()
    return first[index] if index < len(first) else schema.get("items")
