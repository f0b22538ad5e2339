"""Reading a call's arguments as the model meant them, by the tool's JSON schema.

Models make two slips often. They write an object or an array as JSON text inside a string, and they write null for a
parameter that they mean to leave out. Each is mended only where the schema does not allow what was written.
"""

import json
from contextlib import suppress
from typing import Any

from surefoot.models.tool_schemas import referred_to
from surefoot.types import Json

_DEEPEST = 32
_TYPE_NAMES = {dict: "object", list: "array", type(None): "null"}


def decoded(arguments: Json, schema: Json) -> Json:
    """A copy of the arguments, with JSON text decoded, and without the nulls that stand for a default."""
    if not any(map(_may_need_mending, arguments.values())):
        return dict(arguments)
    return _mended_object(arguments, _alternatives([schema], schema), schema, 0)


def _may_need_mending(value: object) -> bool:
    if isinstance(value, str):
        return value == "null" or value.lstrip()[:1] in ("{", "[")
    return isinstance(value, dict | list | None)


def _mended(value: object, schemas: list[Any], root: Json, depth: int) -> object:
    """A value that has to match one of `schemas`. References in them are looked up in `root`."""
    if value is None or depth > _DEEPEST or not _may_need_mending(value):
        return value
    alternatives = _alternatives(schemas, root)
    if isinstance(value, str):
        value = _from_json_text(value, alternatives)
    if isinstance(value, dict):
        return _mended_object(value, alternatives, root, depth)
    if isinstance(value, list):
        arrays = [each for each in alternatives if "array" in _types(each)]
        return [_mended(item, [_item(each, n) for each in arrays], root, depth + 1) for n, item in enumerate(value)]
    return value


def _mended_object(given: Json, alternatives: list[Json], root: Json, depth: int) -> Json:
    objects = [each for each in alternatives if "object" in _types(each)]
    mended = {}
    for key, value in given.items():
        if value is None and _is_optional_but_not_nullable(key, objects, root):
            continue
        mended[key] = _mended(value, [_member(each, key) for each in objects], root, depth + 1)
    return mended


def _from_json_text(text: str, alternatives: list[Json]) -> object:
    allowed = {name for each in alternatives for name in _types(each)}
    if "string" not in allowed:
        with suppress(ValueError, RecursionError):
            data = json.loads(text, parse_constant=int)  # `int` refuses NaN.
            if _TYPE_NAMES[type(data)] in allowed:
                return data
    return text


def _is_optional_but_not_nullable(key: str, objects: list[Json], root: Json) -> bool:
    owners = [each for each in objects if key in (each.get("properties") or ())]
    if not owners or any(key in (each.get("required") or ()) for each in owners):
        return False
    return not any(map(_allows_null, _alternatives([_member(each, key) for each in owners], root)))


def _allows_null(schema: Json) -> bool:
    if schema.get("nullable"):  # OpenAPI's way to say it, which some MCP servers pass on.
        return True
    if "type" in schema:
        return "null" in _types(schema)
    return None in schema.get("enum", [schema.get("const")])


def _alternatives(schemas: list[Any], root: Json) -> list[Json]:
    """The schemas that a value may match, with references followed and unions taken apart."""
    alternatives = []
    seen = set()
    waiting = list(schemas)
    while waiting:
        node = referred_to(waiting.pop(), root)
        if node and id(node) in seen:
            continue
        seen.add(id(node))
        unions = [node[key] for key in ("anyOf", "oneOf", "allOf") if isinstance(node.get(key), list)]
        branches = [branch for union in unions for branch in union]
        waiting += branches
        if "type" in node or not branches:
            alternatives.append(node)
    return alternatives


def _types(schema: Json) -> list[str]:
    named = schema.get("type", "string")  # With no type it takes anything, and so takes the text.
    return named if isinstance(named, list) else [named]


def _member(schema: Json, key: str) -> object:
    return (schema.get("properties") or {}).get(key, schema.get("additionalProperties"))


def _item(schema: Json, index: int) -> object:
    first = schema.get("prefixItems") or ()
    return first[index] if index < len(first) else schema.get("items")
