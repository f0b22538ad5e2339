"""A call's arguments as the tool will really get them, in a form that a person can read."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass

from pydantic import BaseModel, TypeAdapter

from surefoot.journal.codec import as_text, comparable
from surefoot.limits.values import as_number
from surefoot.tools.tool import Tool, mechanics_of
from surefoot.types import Json


def as_it_will_run(tool: Tool, arguments: Json) -> Json:
    """The arguments as the tool's validators leave them, with its defaults. Raises if they do not fit the tool.

    A value keeps its spelling where that means the same, as 12.5 does for a Decimal. A default that is made anew each
    time, such as an id, is left out.
    """
    validate = mechanics_of(tool).validate
    return _fields_shown(arguments, validate(arguments), validate(arguments))


def altered_by_validators(tool: Tool, arguments: Json, expected: Json) -> Json:
    """Those of the values that the tool would get which are not as `expected`. More defaults do not count."""
    will_run = as_it_will_run(tool, arguments)
    return {name: value for name, value in will_run.items() if not _means(expected.get(name, value), value)}


def _fields_shown(given: Json, values: Mapping[str, object], again: Mapping[str, object]) -> Json:
    """`again` are the values of a second validation, which tell what is made anew each time."""
    shown = {}
    for name, value in values.items():
        if name in given:
            shown[name] = _shown(given[name], value, again.get(name))
        elif (data := comparable(value)) == comparable(again.get(name)):
            shown[name] = data
    return shown


def _shown(given: object, value: object, again: object) -> object:
    if isinstance(given, dict) and (parts := _fields_of(value, given)) is not None:
        return _fields_shown(given, parts, _fields_of(again, given) or {})
    are_lists = isinstance(given, list) and isinstance(value, list | tuple) and isinstance(again, list | tuple)
    if are_lists and len(given) == len(value) == len(again):  # type: ignore[arg-type]
        return list(map(_shown, given, value, again))  # type: ignore[call-overload]
    if given == value:
        return given
    if type(value) in (str, int, float, bool, type(None)):
        return value
    data = comparable(value)
    has_no_data = data == f"<{type(value).__name__}>"
    return given if has_no_data or _is_spelling_of(given, value) else data


def _fields_of(value: object, given: Json) -> Json | None:
    """The parts of a model, a dataclass or a mapping, under the names that the call has for them."""
    if isinstance(value, BaseModel):
        aliases = {name: field.alias for name, field in type(value).model_fields.items() if field.alias}
        return {name if name in given else aliases.get(name, name): part for name, part in value}
    if is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    if isinstance(value, Mapping):
        return {as_text(comparable(key)): part for key, part in value.items()}
    return None


def _is_spelling_of(given: object, value: object) -> bool:
    try:
        return bool(TypeAdapter(type(value)).validate_python(given) == value)
    except Exception:  # The type may be one that pydantic does not know, and comparing may raise anything.
        return False


def _means(expected: object, value: object) -> bool:
    if isinstance(expected, dict) and isinstance(value, dict):
        return all(name in value and _means(part, value[name]) for name, part in expected.items())
    if isinstance(expected, list) and isinstance(value, list):
        return len(expected) == len(value) and all(map(_means, expected, value))
    if isinstance(expected, str) and isinstance(value, int | float):
        return as_number(expected) == as_number(value)
    return expected == value
