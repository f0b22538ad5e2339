"""Typed output: the schema that a model is given, and finding a valid value in what it says."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter, ValidationError
from pydantic_core import SchemaError
from typing_extensions import TypedDict

from surefoot.conversation.candidates import candidates_in
from surefoot.conversation.stored_output import classes_in, put_together, take_apart
from surefoot.errors import UsageError
from surefoot.journal.codec import digest, encode
from surefoot.models.tool_schemas import referred_to
from surefoot.tools.descriptions import add_notes, json_schema
from surefoot.tools.signature import explain
from surefoot.types import Json


@dataclass(frozen=True, slots=True)
class Output:
    """The type that an answer must have, with the validators that it must pass. `output_for` makes one."""

    spec: Json | None = None  # The name and the schema that the model is given. None for plain text.
    adapter: TypeAdapter[Any] | None = None
    wrapped: bool = False  # Providers want an object, so any other type is asked for as {"result": ...}.
    validators: Sequence[Callable[..., Any]] = ()
    has_made_defaults: bool = False  # A default such as a new id differs each time that the text is read.

    def parse(self, text: str) -> Any:
        """The value that a reply's text holds. Raises ValueError, with a message for the model, if there is none."""
        if self.adapter is None:
            return text
        problem = None  # That of the likeliest candidate.
        for candidate in candidates_in(text):
            for reading in self._readings(candidate):
                try:
                    value = self.adapter.validate_json(reading)
                except ValidationError as error:
                    if problem is None and error.errors()[0]["type"] != "json_invalid":
                        problem = explain(error)
                    continue
                ignored = _ignored_keys(value, json.loads(reading), self.spec["schema"]) if self.spec else []
                if not ignored:
                    return value["result"] if self.wrapped else value
                problem = problem or f"None of these keys is in the schema: {', '.join(ignored):.200}."
        raise ValueError(problem or "It holds no complete JSON value.")

    def dump(self, value: Any, text: str) -> Json:
        """The fields to store beside the answer's text, for `restore`. `output` holds data that must be masked."""
        if not (self.validators or self.has_made_defaults):
            return {}
        data, shape = take_apart(value, text)
        return {
            "output": data,
            "output_shape": {"of": self._fingerprint(), "shape": shape, "validated": bool(self.validators)},
        }

    def restore(self, stored: Mapping[str, Any], text: str) -> Any:
        """A stored answer's value, from its text and what `dump` gave. Raises ValueError if it no longer fits."""
        kept = stored.get("output_shape")
        if kept and kept["of"] == self._fingerprint():
            with suppress(LookupError, TypeError, ValueError):  # A class has changed since.
                classes = dict(classes_in(self.adapter.core_schema)) if self.adapter else {}
                return put_together(stored["output"], kept["shape"], classes)
        if "output" not in stored or (kept and not kept["validated"]):
            return self.parse(text)
        # What a validator made may be of another type, and then stays plain data.
        with suppress(ValueError):
            if self.adapter:
                data = json.dumps({"result": stored["output"]} if self.wrapped else stored["output"])
                value = self.adapter.validate_json(data, by_alias=True, by_name=True)
                return value["result"] if self.wrapped else value
        return stored["output"]

    def _fingerprint(self) -> str:
        return digest(encode(self.spec))

    def _readings(self, candidate: str) -> Iterator[str]:
        """The candidate itself, then with the wrapper that the model left out or the quotes that it added."""
        try:
            value = json.loads(candidate)
        except (ValueError, RecursionError):
            return
        has_wrapper = isinstance(value, dict) and value.keys() == {"result"}
        if has_wrapper or not self.wrapped:
            yield candidate
        if self.wrapped:
            yield f'{{"result":{candidate}}}'
        inner = value["result"] if has_wrapper and self.wrapped else value
        if isinstance(inner, str) and inner.lstrip()[:1] in ("{", "["):
            yield from self._readings(inner)


TEXT = Output()


def output_for(kind: Any) -> Output:
    """The Output for a type. None stands for text. Raises UsageError if pydantic cannot validate that type."""
    if kind is None or kind is str:
        return TEXT
    try:
        hash(kind)
    except TypeError:
        return _build.__wrapped__(kind, "")
    return _build(kind, repr(kind))


@lru_cache(maxsize=256)
def _build(kind: Any, spelling: str) -> Output:
    """`spelling` keeps `A | B` and `B | A` apart in the cache."""
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(kind)
        schema = json_schema(adapter)
        if "$ref" in schema:  # A recursive model.
            schema = referred_to(schema, schema) | {"$defs": schema["$defs"]}
        wrapped = "properties" not in schema
        if wrapped:
            adapter = TypeAdapter(TypedDict("Result", {"result": kind}))  # type: ignore[operator]
            schema = json_schema(adapter)
    except (PydanticUserError, SchemaError, TypeError, NameError, LookupError) as error:
        reason = str(error).partition("\n")[0].partition(". Set ")[0]
        raise UsageError(f"{kind!r:.80} cannot be an output type: {reason}") from None
    if not wrapped:
        add_notes(schema, kind)
    name = re.sub(r"[^A-Za-z0-9_-]", "_", schema.get("title", "Result"))[:64]
    return Output(
        {"name": name, "schema": schema}, adapter, wrapped, has_made_defaults=_has_made_defaults(adapter.core_schema)
    )


def _has_made_defaults(schema: Any) -> bool:
    """Whether a pydantic core schema has a `default_factory` that may give something else each time."""
    if isinstance(schema, dict):
        return schema.get("default_factory", list) not in (list, dict, set) or _has_made_defaults([*schema.values()])
    return isinstance(schema, list | tuple) and any(map(_has_made_defaults, schema))


def _ignored_keys(value: Any, data: Any, schema: Json) -> list[str]:
    """The keys of the first object in `data` from which its `value` has taken nothing.

    If all of a type's fields are optional, any object validates. One with only unknown keys is no answer, though.
    """
    pairs: Iterable[tuple[Any, Any]] = ()
    if isinstance(value, RootModel):
        pairs = [(value.root, data)]
    elif isinstance(data, list) and isinstance(value, list | tuple):
        pairs = zip(value, data, strict=False)
    elif isinstance(data, dict) and data:
        if _took_nothing(value, data, schema):
            return list(data)
        fields = _fields_by_key(value)
        pairs = [(fields[key], item) for key, item in data.items() if key in fields]
    for inner_value, inner_data in pairs:
        if isinstance(inner_data, dict | list) and (keys := _ignored_keys(inner_value, inner_data, schema)):
            return keys
    return []


def _took_nothing(value: Any, data: Json, schema: Json) -> bool:
    if isinstance(value, BaseModel):
        return bool(type(value).model_fields) and not value.model_fields_set
    if is_dataclass(value):
        known = set(value.__dataclass_fields__)
        for node in (schema, *schema.get("$defs", {}).values()):  # Only the schema has a dataclass's aliases.
            known.update(node.get("properties", {}))
        return bool(value.__dataclass_fields__) and known.isdisjoint(data)
    return isinstance(value, dict) and not value


def _fields_by_key(value: Any) -> Json:
    """The parts of a validated object, by the keys that they had in the reply."""
    if isinstance(value, BaseModel):
        return {field.alias or name: getattr(value, name) for name, field in type(value).model_fields.items()}
    if is_dataclass(value):
        return {name: getattr(value, name, None) for name in value.__dataclass_fields__}
    return value if isinstance(value, dict) else {}
