"""The arguments of a tool that is known only by its schema, such as an MCP server's or another framework's.

Whoever runs such a tool turns "false" into False and "7" into 7, and fills in defaults. A rule that judged what the
model wrote could let through a call that it was meant to stop.
"""

from contextlib import suppress

from pydantic_core import SchemaValidator, ValidationError, core_schema

from surefoot.types import Json

_CONVERTERS = {
    "integer": SchemaValidator(core_schema.int_schema()),
    "number": SchemaValidator(core_schema.float_schema(allow_inf_nan=False)),
    "boolean": SchemaValidator(core_schema.bool_schema()),
}


def as_read_by(schema: Json, arguments: Json, *, with_defaults: bool) -> Json:
    """The arguments, with numbers and booleans converted. What does not fit is left for the tool to refuse."""
    values = _converted(arguments, schema, schema.get("$defs", {}), with_defaults)
    assert isinstance(values, dict)
    return values


def _converted(value: object, schema: object, definitions: Json, with_defaults: bool) -> object:
    choices = _choices(schema, definitions)
    if isinstance(value, dict):
        shapes = [choice["properties"] for choice in choices if "properties" in choice]
        fields = shapes[0] if len(shapes) == 1 else {}
        given = {name: _converted(item, fields.get(name), definitions, with_defaults) for name, item in value.items()}
        return _defaults(fields) | given if with_defaults else given
    if isinstance(value, list):
        shapes = [choice["items"] for choice in choices if "items" in choice]
        items = shapes[0] if len(shapes) == 1 else None
        return [_converted(item, items, definitions, with_defaults) for item in value]
    kinds = [choice.get("type") for choice in choices if choice.get("type") != "null"]
    if isinstance(value, str) and len(kinds) == 1 and (converter := _CONVERTERS.get(str(kinds[0]))):
        with suppress(ValidationError):
            return converter.validate_python(value)
    return value


def _choices(schema: object, definitions: Json) -> list[Json]:
    """The schemas that a value may fit, with their references looked up."""
    if not isinstance(schema, dict):
        return []
    listed = [choice for choice in schema.get("anyOf", [schema]) if isinstance(choice, dict)]
    found = [definitions.get(choice.get("$ref", "").removeprefix("#/$defs/"), choice) for choice in listed]
    return [choice for choice in found if isinstance(choice, dict)]


def _defaults(fields: Json) -> Json:
    return {name: field["default"] for name, field in fields.items() if isinstance(field, dict) and "default" in field}
