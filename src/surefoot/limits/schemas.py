"""Limits on a tool that has a JSON schema but no signature, such as an MCP server's."""

from collections.abc import Mapping
from functools import partial

from surefoot.limits.limit import LimitedTool
from surefoot.limits.values import as_number
from surefoot.types import Json


def limited_by_schema(name: str, formerly: tuple[str, ...], schema: Json) -> LimitedTool:
    """The tool checks its own arguments, so all that is known of what it gets is the schema's defaults and numbers."""
    fields = {name: field if isinstance(field, dict) else {} for name, field in schema.get("properties", {}).items()}

    def argument(values: Mapping[str, object], name: str) -> object:
        return _as_schema_says(fields, name, values.get(name, fields[name].get("default")))

    return LimitedTool(name, formerly, tuple(fields), partial(_as_schema_says, fields), argument)


def _as_schema_says(fields: dict[str, Json], name: str, value: object) -> object:
    field = fields.get(name, {})
    types = [choice.get("type") for choice in (field, *field.get("anyOf", ())) if isinstance(choice, dict)]
    kinds = {kind for each in types for kind in (each if isinstance(each, list) else [each])}
    number = as_number(value) if kinds & {"integer", "number"} else None
    return value if number is None else number
