"""Checking a value against its JSON schema, and saying in plain words why it does not fit."""

import re
from datetime import date, datetime, time, timedelta
from ipaddress import IPv4Address, IPv6Address
from uuid import UUID

from jsonschema import Draft202012Validator, FormatChecker
from jsonschema.exceptions import ValidationError, best_match
from pydantic import AnyUrl, TypeAdapter
from referencing import Registry
from referencing.exceptions import Unresolvable

from surefoot.types import Json

# Each format with the type that a tool would read it as, and what to ask for.
_FORMATS: dict[str, tuple[type, str]] = {
    "date": (date, "a date, such as 2027-03-31"),
    "date-time": (datetime, "a date and a time, such as 2027-03-31T14:30"),
    "time": (time, "a time, such as 14:30"),
    "duration": (timedelta, "a duration, such as 01:30:00 or P2D"),
    "uuid": (UUID, "a UUID"),
    "uri": (AnyUrl, "a whole address, such as https://example.org"),
    "ipv4": (IPv4Address, "an IPv4 address"),
    "ipv6": (IPv6Address, "an IPv6 address"),
}
_SENTENCES = {
    "minimum": "Enter {} or more.",
    "maximum": "Enter {} or less.",
    "exclusiveMinimum": "Enter more than {}.",
    "exclusiveMaximum": "Enter less than {}.",
    "multipleOf": "Enter a multiple of {}.",
    "minLength": "Enter at least {} characters.",
    "maxLength": "Enter at most {} characters.",
    "minItems": "Give at least {}.",
    "maxItems": "Give at most {}.",
    "uniqueItems": "Give each value only once.",
    "pattern": "This is not in the expected format ({}).",
}


def misfit(value: object, schema: Json, root: Json) -> str | None:
    """Why a value does not fit a part of the schema `root`, or None if it does."""
    # An MCP server's schema may refer to a URL. The empty registry fetches nothing.
    validator = Draft202012Validator(root, registry=Registry(), format_checker=_FORMAT_CHECKER)
    try:
        errors = list(validator.evolve(schema=schema).iter_errors(value))
    except (Unresolvable, re.error):  # Only the tool itself can judge this one.
        return None
    return _sentence(errors[0]) if errors else None


def _sentence(error: ValidationError) -> str:
    if error.context:  # Of a union, the branch that has the value's type says most.
        telling = [inner for inner in error.context if inner.validator != "type" or inner.relative_path]
        return _sentence(telling[0] if telling else best_match(error.context))
    keyword = str(error.validator)
    if keyword == "format":
        sentence = f"Enter {_FORMATS[str(error.validator_value)][1]}."
    elif keyword in _SENTENCES:
        sentence = _SENTENCES[keyword].format(error.validator_value)
    else:
        sentence = f"{error.message:.200}."
    place = [str(step + 1) if isinstance(step, int) else step for step in error.absolute_path]
    return f"Item {', '.join(place)}: {sentence}" if place else sentence


class _AsToolsRead(FormatChecker):
    """Judges a format with pydantic, which is what reads a tool's arguments."""

    def __init__(self) -> None:
        super().__init__(formats=())
        for name, (kind, _) in _FORMATS.items():
            self._add(name, kind)

    def _add(self, name: str, kind: type) -> None:
        @self.checks(name, raises=ValueError)
        def is_valid(value: object) -> bool:
            if isinstance(value, str):
                TypeAdapter(kind).validate_python(value)
            return True


_FORMAT_CHECKER = _AsToolsRead()
