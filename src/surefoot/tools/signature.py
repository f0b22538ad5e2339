"""From a function's signature and docstring to a JSON schema and a validator."""

import functools
import inspect
import sys
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import Parameter
from types import SimpleNamespace, UnionType
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from surefoot.callbacks import signature_of
from surefoot.errors import UsageError
from surefoot.journal.codec import encode
from surefoot.tools.context import RunContext
from surefoot.tools.descriptions import add_notes, docstring_of, json_schema, split_docstring
from surefoot.types import Json

_SHOWN_PROBLEMS = 8


def explain(error: ValidationError) -> str:
    """A validation error, short enough to send to a model."""
    problems = error.errors(include_url=False, include_input=False, include_context=False)
    return list_problems((problem["loc"], problem["msg"]) for problem in problems)


def list_problems(problems: Iterable[tuple[Sequence[str | int], str]]) -> str:
    """Each is the path to a value, and what is wrong with it."""
    lines = [f"{'.'.join(map(str, path))}: {text}" if path else text for path, text in problems]
    more = len(lines) - _SHOWN_PROBLEMS
    return "; ".join(lines[:_SHOWN_PROBLEMS]) + (f"; and {more} more" if more > 0 else "")


def innermost(fn: Any) -> Any:
    """The function under any partials and decorators."""
    while isinstance(fn := inspect.unwrap(fn), functools.partial):
        fn = fn.func
    return fn


class Signature:
    """What the model is shown of a function, and how its arguments become a call."""

    def __init__(self, fn: Callable[..., Any], name: str, scope: Json, *, method: bool = False) -> None:
        source = innermost(fn)
        hidden: set[str] = set()
        inner = fn
        while isinstance(inner, functools.partial):
            hidden |= inner.keywords.keys()
            inner = inner.func
        parameters = [p for p in signature_of(fn).parameters.values() if p.name not in hidden][int(method) :]
        module = sys.modules.get(getattr(source, "__module__", ""))
        namespace = getattr(source, "__globals__", None) or getattr(module, "__dict__", {})

        self.context: str | None = None
        shown: list[Parameter] = []
        for parameter in parameters:
            if parameter.kind is Parameter.VAR_POSITIONAL:
                raise UsageError(f"The tool {name} takes *{parameter.name}, which a model cannot fill. Use a list.")
            annotation = _resolve(parameter, name, namespace, scope)
            if _is_context(annotation):
                self.context = parameter.name
                continue
            kind = parameter.kind if parameter.kind is Parameter.VAR_KEYWORD else Parameter.KEYWORD_ONLY
            shown.append(parameter.replace(kind=kind, annotation=annotation))
        self._positional = [p.name for p in parameters if p.kind is Parameter.POSITIONAL_ONLY]
        self._hidden = hidden | ({self.context} if self.context else set())

        def collect(**values: Any) -> Json:
            return values

        collect.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
        self._annotations = {p.name: p.annotation for p in shown}
        self.parameters = tuple(self._annotations)
        collect.__annotations__ = self._annotations
        try:
            self._adapter: TypeAdapter[Json] = TypeAdapter(collect)  # type: ignore[arg-type]
            self.schema = json_schema(self._adapter)
        except (PydanticUserError, NameError) as error:
            reason = str(error).partition("\n")[0].partition(". Set ")[0]
            raise UsageError(f"The tool {name} has a parameter that cannot be made from JSON: {reason}") from None
        for parameter in shown:
            add_notes(self.schema["properties"].get(parameter.name, {}), parameter.annotation)
        self.description = split_docstring(docstring_of(source), self.schema)

    def validate(self, arguments: Json) -> Json:
        """The values that the function gets, defaults included. Raises ValueError with a message for the model."""
        if self._hidden and (taken := self._hidden & arguments.keys()):
            raise ValueError(f"{', '.join(sorted(taken))}: not a parameter of this tool")
        try:
            values: Json = self._adapter.validator.validate_json(encode(arguments))
        except ValidationError as error:
            raise ValueError(explain(error)) from None
        return values

    def validate_one(self, name: str, value: object) -> object:
        """What the function would get for one argument. Anything that it would not take is left as it is."""
        try:
            return TypeAdapter(self._annotations[name]).validate_python(value)
        except Exception:  # A validator in a parameter's type may raise anything.
            return value

    def argument(self, values: Mapping[str, object], name: str) -> object:
        """One of a call's validated `values`, as a Limit counts it."""
        return values[name]

    def bind(self, arguments: Json, values: Json, context: Callable[[], RunContext[Any]]) -> tuple[list[Any], Json]:
        """The function's positional and keyword arguments, for a call whose `arguments` were validated as `values`.

        `context` is called only if the function takes one.
        """
        keywords = values | {self.context: context()} if self.context else values
        if not self._positional:
            return [], keywords
        others = {name: value for name, value in keywords.items() if name not in self._positional}
        return [keywords[name] for name in self._positional], others


def _is_context(annotation: object) -> bool:
    """Whether it names RunContext, perhaps with a deps type or `| None`. It may be text that has yet to be resolved."""
    text = getattr(annotation, "__forward_arg__", annotation)
    if isinstance(text, str):
        return text.strip("'\"").partition("[")[0].split(".")[-1] == "RunContext"
    origin = typing.get_origin(annotation) or annotation
    if origin is typing.Union or origin is UnionType:
        return any(_is_context(choice) for choice in typing.get_args(annotation))
    return origin is RunContext


def _resolve(parameter: Parameter, tool: str, namespace: Json, scope: Json) -> Any:
    annotation = parameter.annotation
    if annotation is Parameter.empty:
        return RunContext if parameter.name == "ctx" else Any
    if type(annotation) is type:
        return annotation
    if _is_context(annotation):
        return RunContext  # Its deps type need not be importable.
    holder = SimpleNamespace(__annotations__={"it": annotation})
    try:
        return typing.get_type_hints(holder, namespace, scope, include_extras=True)["it"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise UsageError(
            f"The tool {tool} gives its parameter {parameter.name} the type {annotation}, which is not available when "
            f"the program runs ({error}). Import it at the top of the module, outside TYPE_CHECKING."
        ) from None
