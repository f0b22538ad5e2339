"""The plainest value that a JSON schema allows."""

import math
import re
from contextlib import suppress
from typing import Any

from surefoot.models.tool_schemas import referred_to
from surefoot.types import Json

_FORMATS = {
    "date": "2025-01-01",
    "date-time": "2025-01-01T00:00:00Z",
    "duration": "PT1S",
    "email": "test@example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "ipvanyaddress": "192.0.2.1",
    "time": "00:00:00",
    "uri": "https://example.com/",
    **dict.fromkeys(("uuid", "uuid4"), "00000000-0000-4000-8000-000000000000"),
}
_CATEGORIES = {"CATEGORY_DIGIT": "1", "CATEGORY_SPACE": " "}
_DEEPEST = 30


def sample(schema: Any, root: Json | None = None, depth: int = 0, nth: int = 0) -> Any:
    """Give a plain value that fits `schema`.

    Args:
        schema: A JSON schema, or a part of one.
        root: The whole schema, in which references are looked up.
        depth: How deep in it this part lies.
        nth: Varies the value, so that the items of a set differ.
    """
    if depth > _DEEPEST:
        return None
    if not isinstance(schema, dict):
        return "test"
    root = root or schema

    def inner(part: Any, n: int = nth) -> Any:
        return sample(part, root, depth + 1, n)

    if "$ref" in schema:
        return inner(referred_to(schema, root))
    if "const" in schema:
        return schema["const"]
    if choices := schema.get("enum") or schema.get("examples"):
        return choices[nth % len(choices)]
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        if depth > 3:  # Deep down, prefer a branch that is no reference, so that a recursive type ends.
            return inner(next((branch for branch in branches if "$ref" not in branch), branches[0]))
        return inner(branches[0])
    kind = schema.get("type", "string")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            properties = schema.get("properties", {})
            # These tell a union's members apart.
            tags = [name for name, part in properties.items() if isinstance(part, dict) and "const" in part]
            return {name: inner(properties.get(name)) for name in (*schema.get("required", ()), *tags)}
        case "array":
            items = [inner(part) for part in schema.get("prefixItems", ())]
            return items + [inner(schema.get("items"), n) for n in range(len(items), schema.get("minItems", 0))]
        case "integer" | "number":
            return _number(schema, kind == "integer", nth)
        case "boolean":
            return bool(nth % 2)
        case "null":
            return None
    return _text(schema, nth)


def _text(schema: Json, nth: int) -> str:
    if schema.get("format") in _FORMATS:
        return _FORMATS[schema["format"]]
    if "pattern" in schema:
        with suppress(re.error):  # Pydantic's patterns may use classes such as \p{L}, which Python does not know.
            return _matching(re._parser.parse(schema["pattern"]))  # type: ignore[attr-defined]
    text = f"{nth}test" if nth else "test"
    return text.ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]


def _number(schema: Json, whole: bool, nth: int) -> float:
    low: Any = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf))
    high: Any = schema.get("maximum", schema.get("exclusiveMaximum", math.inf))
    step = schema.get("multipleOf", 1)
    near = math.floor(min(max(1 + nth, low + nth), high) / step) * step
    for value in (near, near + step, near - step):
        excluded = value in (schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum"))
        if low <= value <= high and not excluded:
            return int(value) if whole else value
    return float(low + high) / 2


def _matching(pattern: Any) -> str:
    """A short text that a parsed regular expression matches."""
    text = ""
    for operation, value in pattern:
        match str(operation):
            case "LITERAL":
                text += chr(value)
            case "RANGE":
                text += chr(value[0])
            case "CATEGORY":
                text += _CATEGORIES.get(str(value), "a")
            case "ANY" | "NOT_LITERAL" | "NEGATE":
                text += "a"
            case "IN":
                text += _matching(value[:1])
            case "BRANCH":
                text += _matching(value[1][0])
            case "SUBPATTERN":
                text += _matching(value[3])
            case "MAX_REPEAT" | "MIN_REPEAT":
                text += _matching(value[2]) * value[0]
    return text
