"""Fitting an output schema to what a provider can enforce. Whatever fits the result has the original's shape."""

from functools import lru_cache
from typing import Any

import orjson

from surefoot.models.tool_schemas import referred_to
from surefoot.types import Json

_STRUCTURE = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "$defs"}
_NUMBERS = {"minimum", "maximum", "minItems", "maxItems"}
_ENFORCED = {
    "openai": _STRUCTURE | _NUMBERS | {"exclusiveMinimum", "exclusiveMaximum", "multipleOf", "pattern", "format"},
    "anthropic": _STRUCTURE | {"format"},
    "gemini": _STRUCTURE | _NUMBERS | {"format", "prefixItems"},
}
_FORMATS = ("date-time", "date", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_NOTES = {"title", "description", "discriminator", "$schema", "$id", "$comment"}
_SHAPES = {"allOf", "not", "if", "patternProperties", "prefixItems", "dependentSchemas", "definitions"}
_MAX_DEPTH = 10


class _Unfit(Exception):
    """The schema has a shape that the provider cannot enforce."""


def fit(schema: Json, dialect: str) -> Json | None:
    """The schema in a provider's dialect, or None. Bounds that it cannot enforce move into the description."""
    return _fit(orjson.dumps(schema), dialect)


@lru_cache(256)
def _fit(encoded: bytes, dialect: str) -> Json | None:
    schema = orjson.loads(encoded)
    definitions = schema.get("$defs", {})
    if "$ref" in schema:
        schema = {**referred_to(schema, schema), "$defs": definitions}
    if schema.get("type") != "object" or (dialect != "openai" and _recursive(schema)):
        return None
    if encoded.count(b'":{') > 5000:  # At least the number of properties.
        return None
    try:
        return _node(schema, dialect, 0)
    except _Unfit:
        return None


def _node(node: Any, dialect: str, depth: int) -> Json:
    enforced = _ENFORCED[dialect]
    if not isinstance(node, dict) or depth > _MAX_DEPTH or node.keys() & (_SHAPES - enforced):
        raise _Unfit
    if "$ref" in node:
        bare = {"$ref": node["$ref"]}  # It may have no siblings, so a description goes on a union of one.
        return {"anyOf": [bare], "description": node["description"]} if "description" in node else bare
    node = dict(node)
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if not node.keys() & {"type", "anyOf"} or len(node.get("enum", ())) > 1000:
        raise _Unfit
    if node.get("type") == "array" and not node.keys() & {"items", "prefixItems"}:
        raise _Unfit

    fitted = {key: value for key, value in node.items() if key in enforced and (key != "format" or value in _FORMATS)}
    unenforced = {key: value for key, value in node.items() if key not in fitted and key not in _NOTES}
    hint = orjson.dumps(unenforced).decode() if unenforced else ""
    if description := f"{node.get('description', '')} {hint}".strip():
        fitted["description"] = description
    for key, value in fitted.items():
        if key in ("properties", "$defs"):
            fitted[key] = {name: _node(child, dialect, depth + 1) for name, child in value.items()}
        elif key in ("anyOf", "prefixItems"):
            fitted[key] = [_node(child, dialect, depth) for child in value]
        elif key == "items" or (key == "additionalProperties" and isinstance(value, dict)):
            fitted[key] = _node(value, dialect, depth + 1)
    if node.get("type") == "object" and dialect != "gemini":
        if "properties" not in node or node.get("additionalProperties", False) is not False:
            raise _Unfit  # Its keys are free, and a strict schema must list them.
        fitted["additionalProperties"] = False
        if dialect == "openai":
            fitted["required"] = list(node["properties"])
    return fitted


def _references(node: Any) -> set[str]:
    if isinstance(node, list):
        return set().union(*map(_references, node))
    if not isinstance(node, dict):
        return set()
    own = {node["$ref"].rpartition("/")[2]} if isinstance(node.get("$ref"), str) else set()
    return own | _references(list(node.values()))


def _recursive(schema: Json) -> bool:
    """Whether any definitions are left once those that need no other have been taken away, again and again."""
    needs = {name: _references(node) for name, node in schema.get("$defs", {}).items()}
    while leaves := [name for name, needed in needs.items() if not needed & needs.keys()]:
        for name in leaves:
            del needs[name]
    return bool(needs) or "#" in _references(schema)
