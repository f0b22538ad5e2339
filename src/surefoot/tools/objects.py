"""What an object of another library, or of the user's own class, holds.

Libraries are recognised by their methods, so that none is ever imported. Each function here opens one level: what it
returns may hold more such objects.
"""

import dataclasses
import inspect
import io
import logging
import re
from collections import UserString
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from surefoot.models.media import MAX_FILE_BYTES
from surefoot.tools.credentials import is_credential
from surefoot.types import Json

UNKNOWN = object()
_LARGE_ARRAY = 100_000
_DEEPEST_CREDENTIAL = 2  # How many levels of objects within an object are searched for those that its text may quote,
_MOST_SEARCHED = 20  # and how many items of a list.
_EXPORTS = ("_asdict", "to_pylist", "to_dict", "as_dict", "tolist", "to_list", "_repr_png_")


@dataclass(slots=True)
class Pairs:
    """A mapping that is read one item at a time, and whose keys may repeat."""

    items: Iterable[tuple[Any, Any]]


def left_out(value: object, why: str = "it is not data") -> str:
    """The note that the model reads in place of a value."""
    return f"[left out: {type(value).__name__}; {why}]"


def known_contents(value: Any) -> Any:
    """The data of a model, a table, an array, a row or a file. UNKNOWN for anything else."""
    kind = type(value)  # Asking the value itself would be fooled by a `__getattr__` that answers everything.
    if hasattr(kind, "__pydantic_serializer__"):
        return _pydantic_fields(value)
    if hasattr(kind, "__mapper__"):  # SQLAlchemy's rows, which may be dataclasses too.
        return _attributes(value, [*kind.__mapper__.column_attrs.keys(), *vars(value)])
    if dataclasses.is_dataclass(kind):
        return Pairs((field.name, _read(value, field.name)) for field in dataclasses.fields(kind))
    if hasattr(kind, "__attrs_attrs__"):
        return _attributes(value, [field.name for field in kind.__attrs_attrs__])
    if hasattr(kind, "itertuples"):  # pandas.DataFrame
        return _pandas_rows(value)
    if hasattr(kind, "to_frame") and hasattr(kind, "items"):  # pandas.Series
        cells = map(_cell, value)
        return cells if _is_numbered(value.index) else Pairs(zip(value.index, cells, strict=True))
    if hasattr(kind, "iter_rows") and hasattr(kind, "to_dicts"):  # polars.DataFrame
        return value.iter_rows(named=True)
    if hasattr(kind, "collect_schema") and hasattr(kind, "collect"):  # polars.LazyFrame, whose text is only its plan.
        return value.head(_LARGE_ARRAY).collect()
    if hasattr(kind, "__array_interface__") and hasattr(kind, "tolist"):
        return _numpy_items(value)
    if kind.__name__ in ("NAType", "NaTType"):  # The missing values of pandas.
        return None
    if issubclass(kind, io.IOBase):
        return value.getvalue() if isinstance(value, io.BytesIO | io.StringIO) else value.read(MAX_FILE_BYTES + 1)
    if hasattr(kind, "raise_for_status") and hasattr(kind, "content"):  # Its request may hold a key, and stays out.
        return {"status_code": _read(value, "status_code"), "body": _read(value, "content")}
    if hasattr(kind, "itertext") and hasattr(kind, "attrib"):  # An XML element.
        fields = {"tag": value.tag, "attributes": dict(value.attrib), "text": value.text, "children": list(value)}
        return {name: field for name, field in (fields | {"tail": value.tail}).items() if field}
    if hasattr(kind, "getroot") and hasattr(kind, "iterfind"):  # An XML document.
        return value.getroot()
    if hasattr(kind, "toxml"):  # xml.dom
        return value.toxml()
    if hasattr(kind, "get_payload") and hasattr(kind, "is_multipart"):  # An email, whose keys are only its headers.
        return {"headers": Pairs((name, str(text)) for name, text in value.items()), "body": _email_body(value)}
    if hasattr(kind, "prettify"):  # Beautiful Soup.
        return str(value)
    if hasattr(kind, "savefig"):  # matplotlib
        value.savefig(picture := io.BytesIO(), format="png")
        return picture
    if isinstance(value, PurePath | UserString) or hasattr(kind, "isbuiltin"):  # The last is a NumPy dtype.
        return str(value)
    if isinstance(value, re.Match):
        return {"match": value[0], "span": value.span(), "groups": value.groupdict() or value.groups()}
    if hasattr(kind, "__fields_set__"):  # A model of pydantic 1.
        return dict(value)
    if isinstance(value, BaseException):
        return f"{kind.__name__}: {value}"
    for name in _EXPORTS:
        if hasattr(kind, name):
            with suppress(Exception):  # A method of that name that needs arguments, or means something else.
                if type(exported := getattr(value, name)()) is not kind and exported is not None:
                    return exported
    if callable(getattr(kind, "keys", None)) and hasattr(kind, "__getitem__"):  # Such as a sqlite3.Row.
        return Pairs((key, value[key]) for key in value.keys())  # noqa: SIM118
    return UNKNOWN


def plain_contents(value: Any) -> Any:
    """Any other object's public attributes, its items and the text that its class gives it. UNKNOWN if it has none."""
    kind: Any = type(value)
    if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value) or inspect.isawaitable(value):
        return UNKNOWN
    if isinstance(value, logging.Logger):  # Its attributes lead to every other logger.
        return UNKNOWN
    stored = _stored_names(value)
    # A property is read only if it fronts a stored value. Any other might do work, such as a request.
    fronted = [name.rpartition("__")[2].lstrip("_") for name in stored if name.startswith("_")]
    fields = _attributes(value, [*stored, *(n for n in fronted if isinstance(getattr(kind, n, None), property))])
    text = _text(str, value) if kind.__str__ is not object.__str__ else None
    if _gives_away_a_credential(text, value, stored):
        text = None
    if isinstance(value, Iterable):
        if not fields:
            return iter(value)
        if not any(isinstance(field, list | tuple | dict) and field for field in fields.values()):
            fields["items"] = iter(value)
    if text is not None:
        return {"__str__": text} | fields if fields else text
    if not fields and (printed := _text(repr, value)) and not printed.startswith("<"):
        if _gives_away_a_credential(printed, value, stored):
            return UNKNOWN
        return left_out(value, f"it has no public data, and prints as {printed}")
    return fields or UNKNOWN


def _gives_away_a_credential(text: str | None, value: object, attributes: list[str]) -> bool:
    """Whether the text that an object prints as holds a credential: its own, or one of an object within it."""
    return text is not None and any(each in text for each in _credentials_of(value, attributes, _DEEPEST_CREDENTIAL))


def _credentials_of(value: object, attributes: Iterable[str], depth: int) -> Iterator[str]:
    for name in attributes:
        field = _read(value, name)
        if isinstance(field, str) and field and is_credential(name):
            yield field
        elif depth and not (callable(field) or inspect.ismodule(field)):
            for inner in field[:_MOST_SEARCHED] if isinstance(field, list | tuple) else [field]:
                with suppress(Exception):  # Such as a proxy that cannot be looked into.
                    yield from _credentials_of(inner, _stored_names(inner), depth - 1)


def _stored_names(value: Any) -> list[str]:
    """The attributes that an object stores, in its `__dict__` or in slots."""
    members = (member for base in type(value).__mro__ for member in vars(base).items())
    slots = [name for name, member in members if inspect.ismemberdescriptor(member)]
    return [*getattr(value, "__dict__", ()), *(name for name in slots if hasattr(value, name))]


def _text(convert: Callable[[object], str], value: object) -> str | None:
    with suppress(Exception):
        return convert(value)
    return None


def _attributes(value: object, names: Iterable[str]) -> Json:
    public = (name for name in dict.fromkeys(names) if not name.startswith("_"))
    found = {name: _read(value, name) for name in public}
    return {name: field for name, field in found.items() if not (inspect.isroutine(field) or inspect.isclass(field))}


def _read(value: object, name: str) -> Any:
    try:
        return getattr(value, name)
    except Exception as error:  # Such as a column of a row whose session has closed. The tool itself has succeeded.
        return f"[left out: reading it raised {type(error).__name__}]"


def _pydantic_fields(model: Any) -> Any:
    dump: Callable[..., Any] = model.__pydantic_serializer__.to_python
    if not any(isinstance(field, Iterator) for field in getattr(model, "__dict__", {}).values()):
        with suppress(ValueError, TypeError):  # A field holds something that pydantic cannot write, such as an array.
            return dump(model, mode="json", by_alias=True, warnings=False)
    return dump(model, by_alias=True, warnings=False)


def _email_body(message: Any) -> Any:
    if message.is_multipart():
        return message.get_payload()
    data = message.get_payload(decode=True)
    with suppress(LookupError):  # A character set that Python does not know.
        if data and message.get_content_maintype() == "text":
            return data.decode(message.get_content_charset("utf-8"), "replace")
    return data


def _pandas_rows(frame: Any) -> Iterator[Pairs]:
    index = frame.index
    index_names = [] if _is_numbered(index) else index.names
    labels = ["index" if name is None else name for name in index_names]
    names = [*labels, *frame.columns]
    for label, *cells in frame.itertuples(name=None):
        row = [*(label if len(labels) > 1 else [label] * len(labels)), *cells]
        yield Pairs(zip(names, map(_cell, row), strict=True))


def _is_numbered(index: Any) -> bool:
    """Whether a pandas index only counts the rows from zero."""
    return list(index.names) == [None] and all(type(label) is int and label == n for n, label in enumerate(index))


def _cell(value: Any) -> Any:
    return None if isinstance(value, float) and value != value else value  # In pandas, NaN means missing.


def _numpy_items(array: Any) -> Any:
    if names := array.dtype.names:
        return iter(array) if array.ndim else {name: array[name] for name in names}
    if array.size > _LARGE_ARRAY:  # A row at a time, since most of it will be cut.
        return iter(array.__array__() if hasattr(array, "A1") else array)  # A matrix's rows are matrices again.
    if array.dtype.kind in "Mm" or array.dtype.char in "gG":  # Times would become bare integers; long floats stay.
        array = array.astype(str)
    return array.tolist()
