"""Typed output: the schema that a model is given, and finding a valid value in what it says."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import SchemaError
from typing_extensions import TypedDict

from surefoot.errors import UsageError
from surefoot.tools.signature import explain, json_schema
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
                    return value["result"] if self.wrapped else value
        raise ValueError(problem or "It holds no complete JSON value.")

    def restore(self, data: Any) -> Any:
        """A stored value as its type. What a validator made may be of another, and then stays plain data."""
        try:
            return self.parse(json.dumps({"result": data} if self.wrapped else data)) if self.adapter else data
        except ValueError:
            return data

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
            schema = schema["$defs"][schema["$ref"].rpartition("/")[2]] | {"$defs": schema["$defs"]}
        if wrapped := "properties" not in schema:
            adapter = TypeAdapter(TypedDict("Result", {"result": kind}))  # type: ignore[operator]
            schema = json_schema(adapter)
    except (PydanticUserError, SchemaError, TypeError, NameError, LookupError) as error:
        reason = str(error).partition("\n")[0].partition(". Set ")[0]
        raise UsageError(f"{kind!r:.80} cannot be an output type: {reason}") from None
    name = re.sub(r"[^A-Za-z0-9_-]", "_", schema.get("title", "Result"))[:64]
    return Output({"name": name, "schema": schema}, adapter, wrapped)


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
