"""Reading a call's arguments by the tool's JSON schema.

Models make two slips often. They write an object or an array as JSON text inside a string, and they write null for a
parameter that they mean to leave out. Each is mended only where the schema does not allow what was written.

Some tools are known only by their schemas, such as an MCP server's or another framework's. Whoever runs such a tool
turns "false" into False and "7" into 7, and fills in defaults. That is done here first, since a rule that judged what
the model wrote could let through a call that it was meant to stop.
"""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from surefoot.limits.values import DIGITS, as_number
from surefoot.tools import schemas
from surefoot.tools.context import RunContext
from surefoot.types import Json, copied

_DEEPEST = 32
_TYPE_NAMES = {dict: "object", list: "array", type(None): "null"}
_NUMERIC = {"integer", "number"}
# The spellings that pydantic takes for a boolean.
_BOOLEANS = {
    **dict.fromkeys(("1", "on", "t", "true", "y", "yes"), True),
    **dict.fromkeys(("0", "off", "f", "false", "n", "no"), False),
}


def decoded(arguments: Json, schema: Json) -> Json:
    """A copy of the arguments, with JSON text decoded, and without the nulls that stand for a default."""
    for value in arguments.values():
        if _may_need_mending(value):
            return _ArgumentReader(schema).arguments(arguments)
    return dict(arguments)


@dataclass(frozen=True, slots=True)
class SchemaSignature:
    """Stands in for the `Signature` of a function that checks its own arguments, and gets them as keywords."""

    schema: Json
    context: str | None = None  # Set if it takes a RunContext, as its one positional argument.

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters."""
        objects = schemas.alternatives([self.schema], self.schema)
        return tuple({name: None for each in objects for name in schemas.fields_of(each)})

    def validate(self, arguments: Json) -> Json:
        """The values that the tool will work with. What does not fit is left for the tool to refuse."""
        return _ArgumentReader(self.schema, converts=True, fills_in_defaults=True).arguments(arguments)

    def validate_one(self, name: str, value: object) -> object:
        """One argument as a Limit counts it. Where a number is allowed, "7.0" and 7 are the same, even as text."""
        nodes = schemas.of_member(schemas.alternatives([self.schema], self.schema), name)
        allowed = schemas.types_of(schemas.alternatives(nodes, self.schema))
        number = as_number(value) if allowed & _NUMERIC else None
        return value if number is None else number

    def argument(self, values: Mapping[str, object], name: str) -> object:
        """One of a call's validated `values`, as a Limit counts it."""
        return self.validate_one(name, values.get(name))

    def bind(self, arguments: Json, values: Json, context: Callable[[], RunContext[Any]]) -> tuple[list[Any], Json]:
        """The function's positional and keyword arguments. They lack the defaults, which the tool fills in itself."""
        keywords = _ArgumentReader(self.schema, converts=True).arguments(arguments)
        return [context()] if self.context else [], keywords


@dataclass(frozen=True, slots=True)
class _ArgumentReader:
    """Goes through a call's arguments and their schema together. It always mends the two slips."""

    root: Json  # The whole schema, in which references are looked up.
    converts: bool = False  # Whether numbers and booleans that are spelled otherwise become such.
    fills_in_defaults: bool = False

    def arguments(self, given: Json) -> Json:
        return self._object(given, [self.root], 0)

    def _value(self, value: object, nodes: list[Any], depth: int) -> object:
        """A value that has to match one of the schemas in `nodes`."""
        if value is None or depth > _DEEPEST or not (self.converts or _may_need_mending(value)):
            return value
        if not isinstance(value, dict | list):
            allowed = schemas.types_of(schemas.alternatives(nodes, self.root))
            if "string" not in allowed:
                value = _from_json_text(value, allowed) if _may_need_mending(value) else _converted(value, allowed)
        if isinstance(value, dict):
            return self._object(value, nodes, depth)
        if isinstance(value, list):
            arrays = schemas.of_type("array", schemas.alternatives(nodes, self.root))
            return [self._value(item, schemas.of_item(arrays, n), depth + 1) for n, item in enumerate(value)]
        return value

    def _object(self, given: Json, nodes: list[Any], depth: int) -> Json:
        objects = schemas.of_type("object", schemas.alternatives(nodes, self.root, given))
        read = {}
        for key, value in given.items():
            if value is not None or not self._is_optional_but_not_nullable(key, objects):
                read[key] = self._value(value, schemas.of_member(objects, key), depth + 1)
        if self.fills_in_defaults:
            for key, default in schemas.defaults(objects, self.root).items():
                read.setdefault(key, copied(default))
        return read

    def _is_optional_but_not_nullable(self, key: str, objects: list[Json]) -> bool:
        is_declared = any(key in schemas.fields_of(each) for each in objects)
        if not is_declared or any(key in (each.get("required") or ()) for each in objects):
            return False
        return not any(map(schemas.allows_null, schemas.alternatives(schemas.of_member(objects, key), self.root)))


def _may_need_mending(value: object) -> bool:
    if isinstance(value, str):
        return value == "null" or value.lstrip()[:1] in ("{", "[")
    return value is None or isinstance(value, (dict, list))


def _from_json_text(text: object, allowed: set[str]) -> object:
    with suppress(ValueError, RecursionError):
        data = json.loads(str(text), parse_constant=int)  # `int` refuses NaN.
        if _TYPE_NAMES[type(data)] in allowed:
            return data
    return text


def _converted(value: object, allowed: set[str]) -> object:
    """A text as the number or the boolean that it spells, and 0 or 1 as a boolean, where only such are allowed."""
    if isinstance(value, str) and allowed & _NUMERIC:
        number = as_number(value)
        if number is not None and number.is_finite() and number.adjusted() < DIGITS:
            if number == int(number):
                return int(number)
            return float(number) if "number" in allowed else value
    if "boolean" in allowed and (isinstance(value, str) or not allowed & _NUMERIC):
        return _BOOLEANS.get(str(value).lower(), value)
    return value
