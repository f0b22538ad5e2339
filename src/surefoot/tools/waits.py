"""A result that comes later, and what the journal keeps of it in order to judge the value when it does."""

import json
import sys
from collections import OrderedDict
from contextlib import suppress
from datetime import timedelta
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.errors import PydanticUserError

from surefoot.config import check_id
from surefoot.errors import UsageError
from surefoot.tools.options import check_seconds
from surefoot.tools.signature import explain, list_problems
from surefoot.types import Json

LONGEST_PROMPT = 10_000
_MOST_TYPES = 1000

_types: OrderedDict[str, TypeAdapter[Any]] = OrderedDict()  # Those of this process's latest waits, by `_label`.


class Wait:
    """Return it from a tool or a recorded step, whose result then comes later. The function is not entered again.

    `prompt` is a question for `runs.answer`, and `key` the name under which `runs.signal` brings the value. The value
    has to fit `type`. After `timeout` the run goes on without one, so a `timeout` alone is a timer.
    """

    __slots__ = ("key", "prompt", "schema", "timeout", "type", "type_name")

    def __init__(
        self,
        prompt: str | None = None,
        *,
        type: Any = None,
        key: str | None = None,
        timeout: float | timedelta | None = None,
    ) -> None:
        if prompt is not None and not (isinstance(prompt, str) and prompt.strip() and len(prompt) <= LONGEST_PROMPT):
            raise UsageError(f"A Wait's prompt must be text of 1 to {LONGEST_PROMPT:,} characters.")
        self.prompt = prompt
        self.type = type
        self.key = None if key is None else check_id(key, "A Wait's key")
        self.timeout = check_seconds(timeout, "A Wait's timeout")
        if prompt is None and key is None and self.timeout is None:
            raise UsageError("A Wait needs a prompt for a person, a key for a signal, or a timeout.")
        self.type_name = f"{getattr(type, '__module__', '')}:{getattr(type, '__qualname__', '')}"
        self.schema: Json = {}
        if type is not None:
            try:
                adapter = TypeAdapter(type)
                self.schema = adapter.json_schema()
            except (PydanticUserError, NameError, SyntaxError):
                advice = "Use one such as int, a Literal, a dataclass or a pydantic model."
                raise UsageError(f"A Wait's type must describe JSON data, unlike {type!r:.80}. {advice}") from None
            label = _label(self.type_name, self.schema)
            _types[label] = adapter
            _types.move_to_end(label)
            while len(_types) > _MOST_TYPES:
                _types.popitem(last=False)

    def __repr__(self) -> str:
        given = {name: getattr(self, name) for name in ("prompt", "type", "key", "timeout")}
        return f"Wait({', '.join(f'{name}={value!r}' for name, value in given.items() if value is not None)})"


class Misfit(Exception):
    """Says why a value does not fit a wait's type."""


def fitted(value: object, type_name: str, schema: Json) -> object:
    """The value as its type leaves it, as JSON data. If this process cannot find the type, its schema judges alone."""
    if not schema:
        return value
    if (adapter := _types.get(_label(type_name, schema)) or _by_name(type_name, schema)) is None:
        from jsonschema import Draft202012Validator  # Slow to import, and seldom needed.

        errors = Draft202012Validator(schema).iter_errors(value)
        if faults := [(error.absolute_path, error.message) for error in errors]:
            raise Misfit(list_problems(faults))
        return value
    try:
        return adapter.dump_python(adapter.validate_json(json.dumps(value)), mode="json", by_alias=True)
    except ValidationError as error:
        raise Misfit(explain(error)) from None
    except Exception as error:  # A validator may raise anything.
        raise Misfit(f"{type(error).__name__}: {error}") from None


def _label(type_name: str, schema: Json) -> str:
    return f"{type_name} {schema}"


def _by_name(type_name: str, schema: Json) -> TypeAdapter[Any] | None:
    """The class that stands under that name in a module that is loaded, if it still has that schema."""
    module, _, name = type_name.partition(":")
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    with suppress(PydanticUserError):
        if isinstance(found, type) and (adapter := TypeAdapter(found)).json_schema() == schema:
            return adapter
    return None
