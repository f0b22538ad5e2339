"""A typed answer as JSON data, and back to the same value.

Validating the data again would not do: aliases differ on the way in and out, and a validator that converts (dollars to
cents, say) would convert twice. So the data is stored with the types of its parts, and is put together as it was.
"""

import dataclasses
import enum
import math
import sys
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, SecretStr, TypeAdapter
from pydantic_core import to_jsonable_python

from surefoot.types import Json

_PLAIN = (str, int, bool, type(None))
_COLLECTIONS = (list, tuple, set, frozenset)


def take_apart(value: Any, reply: str) -> tuple[Any, Any]:
    """A value's data and its shape. `reply` is the text that the value was read from.

    A shape is None for plain JSON, and otherwise a type's name with the shapes of its parts.
    """
    kind = type(value)
    if kind in _PLAIN or (kind is float and math.isfinite(value)):
        return value, None
    shape: Json = {"is": _name(kind)}
    if isinstance(value, enum.Enum):
        data, shape["value"] = take_apart(value.value, reply)
    elif (fields := _fields(value)) is not None:
        data = {}
        shapes = {}
        for name, field in fields.items():
            data[name], shapes[name] = take_apart(field, reply)
        shape["fields"] = [shapes[name] for name in sorted(fields)]  # Without the names, which may be personal.
        if isinstance(value, BaseModel):
            shape["set"] = [name in value.model_fields_set for name in sorted(fields)]
        elif kind is dict and not any(shape["fields"]):
            return data, None
    elif isinstance(value, (*_COLLECTIONS, dict)):
        items = [take_apart(item, reply) for item in (value.items() if isinstance(value, dict) else value)]
        data = [item_data for item_data, _ in items]
        shape["items"] = [item_shape for _, item_shape in items]
        if kind is list and not any(shape["items"]):
            return data, None
    elif isinstance(value, SecretStr) and value.get_secret_value() in reply:  # It is stored with the reply anyway.
        data = value.get_secret_value()
    else:
        data = str(value) if kind is float else to_jsonable_python(value, fallback=str)
    return data, shape


def put_together(data: Any, shape: Any, classes: dict[str, type]) -> Any:
    """The value that `take_apart` gave this data and shape for. `classes` are those that `classes_in` found.

    Raises LookupError, TypeError or ValueError if a type is gone or has changed.
    """
    if shape is None:
        return data
    kind = classes.get(shape["is"]) or _imported(shape["is"])
    if "value" in shape and issubclass(kind, enum.Enum):
        return kind(put_together(data, shape["value"], classes))
    if "items" in shape and issubclass(kind, (*_COLLECTIONS, dict)):
        items = [put_together(*pair, classes) for pair in zip(data, shape["items"], strict=True)]
        return kind._make(items) if hasattr(kind, "_make") else kind(items)  # A named tuple has `_make`.
    if "fields" not in shape:
        return TypeAdapter(kind).validate_python(data)
    shapes = dict(zip(sorted(data), shape["fields"], strict=True))
    fields = {name: put_together(field, shapes[name], classes) for name, field in data.items()}
    if issubclass(kind, BaseModel):
        return _model(kind, fields, {name for name, given in zip(shapes, shape["set"], strict=True) if given})
    if dataclasses.is_dataclass(kind):
        made = object.__new__(kind)
        for field in dataclasses.fields(kind):
            object.__setattr__(made, field.name, fields[field.name])
        return made
    return fields


def classes_in(schema: Any) -> Iterator[tuple[str, type]]:
    """The classes that a pydantic core schema names. One defined in a function cannot be found any other way."""
    if isinstance(schema, dict):
        if isinstance(kind := schema.get("cls"), type):
            yield _name(kind), kind
        yield from classes_in([*schema.values()])
    elif isinstance(schema, list | tuple):
        for child in schema:
            yield from classes_in(child)


def _fields(value: Any) -> Json | None:
    """The named parts of a model, a dataclass or a dict with text keys. None for any other value."""
    if isinstance(value, BaseModel):
        private = {name: item for name, item in (value.__pydantic_private__ or {}).items() if type(item) in _PLAIN}
        return dict(value) | private
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return value if isinstance(value, dict) and all(type(key) is str for key in value) else None


def _model(kind: type[BaseModel], fields: Json, given: set[str]) -> BaseModel:
    declared = {name: fields[name] for name in kind.model_fields}
    made = kind.model_construct(given, **declared)
    vars(made).update(declared)  # `model_construct` prefers aliases, and runs `model_post_init`.
    for name in fields.keys() - declared.keys():
        setattr(made, name, fields[name])
    return made


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _imported(name: str) -> Any:
    """A class of a module that is loaded already. What a journal says never causes an import."""
    module, _, path = name.partition(":")
    found: Any = sys.modules[module]
    for step in path.split("."):
        found = vars(found)[step]
    if not isinstance(found, type):
        raise TypeError(f"{name} is not a class.")
    return found
