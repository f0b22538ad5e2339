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

from surefoot.conversation.stored_output import classes_in, put_together, take_apart
from surefoot.errors import UsageError
from surefoot.journal.codec import digest, encode
from surefoot.models.tool_schemas import referred_to
from surefoot.tools.descriptions import add_notes, json_schema
from surefoot.tools.signature import explain
from surefoot.types import Json

MOST_CANDIDATES = 100

_THOUGHT = re.compile(r"\s*<(think|thinking|reasoning)>.*?</\1>", re.DOTALL)
_OPENING = re.compile(r"""\{\s*(?:["'}]|\w+\s*:)|\[\s*(?:[-\d"'{\[\]]|true|false|null)""")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}\[\]]', re.DOTALL)
_FENCED = re.compile(r"```\w*\n(.*)```", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Output:
    """What an answer must be. `spec` is None for plain text."""

    spec: Json | None = None
    adapter: TypeAdapter[Any] | None = None
    wrapped: bool = False  # Providers want an object, so any other type is asked for as {"result": ...}.
    validators: Sequence[Callable[..., Any]] = ()
    has_made_defaults: bool = False  # A default such as a new id differs each time that the text is read.

    def parse(self, text: str) -> Any:
        """Raises ValueError with a message for the model."""
        if self.adapter is None:
            return text
        problem = None
        for candidate in _candidates(text):
            for reading in self._readings(candidate):
                try:
                    value = self.adapter.validate_json(reading)
                except ValidationError as error:
                    if problem is None and error.errors()[0]["type"] != "json_invalid":
                        problem = explain(error)
                else:
                    if self.spec and (keys := _ignored_keys(value, json.loads(reading), self.spec["schema"])):
                        problem = problem or f"None of these keys is in the schema: {', '.join(keys):.200}."
                        continue
                    return value["result"] if self.wrapped else value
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
        """`stored` holds what `dump` gave. Raises ValueError if the answer does not fit this type."""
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
        if wrapped := "properties" not in schema:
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
    if isinstance(schema, dict):
        return schema.get("default_factory", list) not in (list, dict, set) or _has_made_defaults([*schema.values()])
    return isinstance(schema, list | tuple) and any(map(_has_made_defaults, schema))


def _ignored_keys(value: Any, data: Any, schema: Json) -> list[str]:
    """The keys of an object in the reply from which nothing was taken. If all fields are optional, it validates."""
    pairs: Iterable[tuple[Any, Any]] = ()
    if isinstance(value, RootModel):
        pairs = [(value.root, data)]
    elif isinstance(data, list) and isinstance(value, list | tuple):
        pairs = zip(value, data, strict=False)
    elif isinstance(data, dict) and data:
        if isinstance(value, BaseModel):
            declared = type(value).model_fields
            fields = {field.alias or name: getattr(value, name) for name, field in declared.items()}
            is_empty = bool(declared) and not value.model_fields_set
        elif is_dataclass(value):
            fields = {name: getattr(value, name, None) for name in value.__dataclass_fields__}
            objects = [{"properties": fields}, schema, *schema.get("$defs", {}).values()]  # The schema has its aliases.
            is_empty = bool(fields) and not any(data.keys() & node.get("properties", {}).keys() for node in objects)
        else:
            fields, is_empty = value if isinstance(value, dict) else {}, isinstance(value, dict) and not value
        if is_empty:
            return list(data)
        pairs = [(fields[key], item) for key, item in data.items() if key in fields]
    return next(filter(None, (_ignored_keys(*pair, schema) for pair in pairs if isinstance(pair[1], dict | list))), [])


def _candidates(text: str) -> Iterator[str]:
    """Pieces of the text that may be the answer, likeliest first. None is ever a part of a larger value."""
    thought = _THOUGHT.match(text)
    text = text[thought.end() if thought else 0 :].strip()
    yield text
    spans: list[tuple[bool, bool, int, str]] = []
    position = 0
    while len(spans) < MOST_CANDIDATES and (opening := _OPENING.search(text, position)):
        depth, position = 0, len(text)
        for token in _TOKEN.finditer(text, opening.start()):
            depth += (token[0] in "{[") - (token[0] in "}]")
            if not depth:
                position = token.end()
                break
        span = text[opening.start() : position]
        fenced = text[position : position + 20].lstrip().startswith("```")
        spans.append((fenced, not re.fullmatch(r"\[\d+\]", span), position, span))  # "[1]" may be a footnote.
    if spans and position == len(text) and depth:
        return  # It ends inside a value, so anything before that was not the answer.
    yield from (span for *_, span in sorted(spans, reverse=True))
    if not spans:  # A bare scalar, or a choice from an enum.
        bare = fence[1].strip() if (fence := _FENCED.search(text)) else text
        yield from (bare, json.dumps(bare))
