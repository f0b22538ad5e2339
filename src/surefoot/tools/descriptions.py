"""Bringing all that an author wrote for the model into a JSON schema: docstrings, `Annotated` text and `Field`s."""

import inspect
import re
import typing
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Annotated, Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from surefoot.types import Json

_DEEPEST_TYPE = 8
# The part of a docstring that lists the parameters, in each style.
_SPHINX = re.compile(r"^:(?:param|parameter|arg|argument|key|keyword|type)\b.*(?:\n+[ \t].*)*\n?", re.MULTILINE)
_NUMPY = re.compile(r"^(?:Parameters|Params|Arguments|Args)\n-+\n(?s:.*?)(?=^\w[\w ]*\n-+$|\Z)", re.MULTILINE)
_GOOGLE = re.compile(r"^(?:Args|Arguments|Parameters|Params):[ \t]*(?:\n+[ \t].*)+\n?", re.MULTILINE)


@cache
def _method_names() -> dict[Any, str]:
    """Pydantic works these out anew for each schema, which is a sixth of the time that it takes to make a tool."""
    return {kind: method.__name__ for kind, method in GenerateJsonSchema().build_schema_type_to_method().items()}


class _Schema(GenerateJsonSchema):
    """Pydantic's maker of JSON schemas, without titles and with the notes in `Annotated`."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def build_schema_type_to_method(self) -> dict[Any, Any]:
        return {kind: getattr(self, name) for kind, name in _method_names().items()}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # A title repeats the name, and costs tokens in every request.

    def model_schema(self, schema: Any) -> Json:
        return _with_notes(super().model_schema(schema), schema["cls"])

    def dataclass_schema(self, schema: Any) -> Json:
        return _with_notes(super().dataclass_schema(schema), schema["cls"])

    def typed_dict_schema(self, schema: Any) -> Json:
        return _with_notes(super().typed_dict_schema(schema), schema.get("cls"))


def json_schema(adapter: TypeAdapter[Any]) -> Json:
    """The JSON schema of a type, as a model is shown it."""
    return adapter.json_schema(schema_generator=_Schema)


def add_notes(node: Json, annotation: Any) -> None:
    """Add the text in `Annotated[int, "In cents"]` or `Doc("In cents")`, which pydantic passes over."""
    for note in _notes(annotation, 0):
        _describe(node, note)


def docstring_of(source: object) -> str | None:
    """What an author wrote about a function. For a callable object, that is its class's docstring and `__call__`'s."""
    call = getattr(type(source), "__call__", None)  # noqa: B004
    if not inspect.isfunction(call) or inspect.isclass(source) or "__doc__" in getattr(source, "__dict__", ()):
        return inspect.getdoc(source)
    of_class = inspect.cleandoc(type(source).__doc__ or "")
    if of_class.startswith(f"{type(source).__name__}("):  # A dataclass makes this one up.
        of_class = ""
    of_call = inspect.getdoc(call)
    if of_call == type.__call__.__doc__:  # With none of its own, it inherits "Call self as a function."
        return inspect.getdoc(source)
    return "\n\n".join(filter(None, [of_class, of_call]))


def split_docstring(docstring: str | None, schema: Json) -> str:
    """Move the parameters' descriptions into the schema, and return all the rest."""
    if not docstring or "\n" not in docstring:
        return docstring or ""
    import docstring_parser as parser

    styles = {parser.Style.REST: _SPHINX, parser.Style.NUMPYDOC: _NUMPY, parser.Style.GOOGLE: _GOOGLE}
    for style, section in styles.items():
        if not (listed := section.findall(docstring)):
            continue
        with suppress(parser.ParseError):
            notes = parser.parse("Summary.\n\n" + "".join(listed), style).params
            for note in notes:
                for name in re.findall(r"\w+", note.arg_name):
                    if note.description and name in schema["properties"]:
                        _describe(schema["properties"][name], note.description)
            if notes and not schema.get("additionalProperties"):  # What `**kwargs` takes has no other place.
                return re.sub(r"\n{3,}", "\n\n", section.sub("", docstring)).strip()
    return docstring


def _describe(node: Json, text: str) -> None:
    if text not in (before := node.get("description", "")):
        node["description"] = f"{before}\n{text}" if before else text


def _notes(annotation: Any, depth: int) -> Iterator[str]:
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) is Annotated:
        notes = (getattr(item, "documentation", item) for item in arguments[1:])
        yield from (note for note in notes if isinstance(note, str))
        arguments = arguments[:1]
    elif type(annotation).__name__ == "TypeAliasType":
        arguments = (annotation.__value__,)
    for inner in arguments if depth < _DEEPEST_TYPE else ():
        yield from _notes(inner, depth + 1)


def _with_notes(schema: Json, owner: Any) -> Json:
    hints: Json = {}
    if fields := getattr(owner, "__pydantic_fields__", None):
        for name, field in fields.items():
            shown_as = field.validation_alias if isinstance(field.validation_alias, str) else name
            hints[shown_as] = field.rebuild_annotation()
    else:
        with suppress(NameError, TypeError):  # Pydantic can see local names that are out of reach here.
            hints = typing.get_type_hints(owner, include_extras=True)
    for name, node in schema.get("properties", {}).items():
        add_notes(node, hints.get(name))
    return schema
