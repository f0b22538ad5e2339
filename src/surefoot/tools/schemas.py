"""Questions to a tool's JSON schema: what may a value be, and which schemas do its parts have?

A schema may come from anybody's server, so nothing here relies on its being well formed.
"""

from typing import Any

from surefoot.models.tool_schemas import referred_to
from surefoot.types import Json

_COMBINING = frozenset({"$ref", "allOf", "anyOf", "oneOf"})


def alternatives(nodes: list[Any], root: Json, given: Json | None = None) -> list[Json]:
    """The plain schemas that `nodes` come to, once references are followed and anyOf, oneOf and allOf taken apart.

    References are looked up in `root`. If the value is the object `given`, each union yields only the branch that it
    fits best. A part that merely narrows another, such as {"minimum": 0}, is left out.
    """
    if len(nodes) == 1 and isinstance(nodes[0], dict) and _COMBINING.isdisjoint(nodes[0]):
        return list(nodes)  # Most schemas are plain already.
    found = []
    seen = set()
    waiting = [(node, False) for node in reversed(nodes)]  # Each with whether it narrows another.
    while waiting:
        node, narrows = waiting.pop()
        if not isinstance(node, dict):
            node = {}
        elif id(node) in seen:
            continue
        else:
            seen.add(id(node))
        has_type = _has_type(node)
        parts = [(part, True) for part in _listed(node, "allOf")]
        if "$ref" in node:
            parts.append((referred_to(node, root), narrows or has_type))
        for union in (_listed(node, "anyOf"), _listed(node, "oneOf")):
            if given is not None and len(union) > 1:
                union = [max(union, key=lambda branch: _fit(given, branch, root))]
            parts += [(branch, narrows or has_type) for branch in union]
        waiting += reversed(parts)
        if has_type or not (parts or narrows):
            found.append(node)
    return found or [{}]


def types_of(plain: list[Json]) -> set[str]:
    """The names of the types that these `alternatives` allow. One that allows anything counts as allowing text."""
    names: set[str] = set()
    for schema in plain:
        named = schema.get("type", "object" if "properties" in schema else "string")
        names.update(map(str, named if isinstance(named, list) else [named]))
    return names


def of_type(name: str, plain: list[Json]) -> list[Json]:
    """Those of the `alternatives` that allow this type."""
    return [schema for schema in plain if name in types_of([schema])]


def fields_of(schema: Json) -> Json:
    """The schemas of the fields that one of the `alternatives` declares, by key."""
    fields = schema.get("properties")
    return fields if isinstance(fields, dict) else {}


def allows_null(schema: Json) -> bool:
    """Whether one of the `alternatives` allows null."""
    if schema.get("nullable"):  # OpenAPI's way to say it, which some MCP servers pass on.
        return True
    if "type" in schema:
        return "null" in types_of([schema])
    return None in schema.get("enum", [schema.get("const")])


def of_member(objects: list[Json], key: str) -> list[Any]:
    """The schemas of what stands under a key, in an object that has these `alternatives`."""
    declared = [fields[key] for fields in map(fields_of, objects) if key in fields]
    if len(declared) > 1:  # One part of an object may give a field its type, and another only a bound.
        return [{"allOf": declared}]
    return declared or [each.get("additionalProperties") for each in objects]


def of_item(arrays: list[Json], index: int) -> list[Any]:
    """The schemas of what stands at an index, in an array that has these `alternatives`."""
    found = []
    for schema in arrays:
        first = _listed(schema, "prefixItems")
        found.append(first[index] if index < len(first) else schema.get("items"))
    return found


def defaults(objects: list[Json], root: Json) -> Json:
    """The defaults of an object that has these `alternatives`, by key."""
    found: Json = {}
    for schema in objects:
        for key, field in fields_of(schema).items():
            for each in (field, *_listed(field, "allOf"), *alternatives([field], root)):
                if isinstance(each, dict) and "default" in each:
                    found.setdefault(key, each["default"])
    return found


def _fit(given: Json, branch: object, root: Json) -> tuple[bool, int, int]:
    """How well an object fits a branch of a union. Higher is better."""
    objects = of_type("object", alternatives([branch], root))
    faults = 0
    known = set()
    for schema in objects:
        faults += sum(key not in given for key in map(str, _listed(schema, "required")))
        for key, field in fields_of(schema).items():
            if key in given:
                known.add(key)
                faults += _rules_out(referred_to(field, root), given[key])
    return bool(objects), -faults, len(known)


def _rules_out(schema: Json, value: object) -> bool:
    """Whether a schema lists its values, as a union's tag does, and this is none of them."""
    choices = [schema["const"]] if "const" in schema else _listed(schema, "enum")
    return bool(choices) and value not in choices


def _has_type(schema: Json) -> bool:
    return "type" in schema or "properties" in schema


def _listed(schema: object, keyword: str) -> list[Any]:
    found = schema.get(keyword) if isinstance(schema, dict) else None
    return found if isinstance(found, list) else []
