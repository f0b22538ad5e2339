"""Cases as JSON: objects one after another, on a line each or not, and lists of them."""

import json
import re
from collections.abc import Iterator
from typing import cast

from pydantic import BaseModel, ValidationError

from surefoot.evals.case_files.records import Unreadable, case_of, column_name
from surefoot.evals.cases import Call, Case
from surefoot.types import Json, Message

_NOT_SPACE = re.compile(r"[^\s\ufeff]")  # Two files, one after the other, may each have a byte-order mark.


class _Extras(BaseModel, defer_build=True):
    """The fields of a Case that only JSON can hold. The agent checks the history, as it does any that it is given."""

    data: Json = {}
    history: list[Json] = []
    files: list[str] = []
    calls: list[Call] = []
    labels: dict[str, str] = {}
    run_id: str | None = None


def cases_in_json(text: str) -> Iterator[Case]:
    """The cases in a text. Raises Unreadable, naming the line."""
    decoder = json.JSONDecoder()
    line = 1
    counted_to = 0
    position = 0
    while found := _NOT_SPACE.search(text, position):
        line += text.count("\n", counted_to, found.start())
        counted_to = found.start()
        try:
            value, position = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            raise Unreadable(f"Line {error.lineno} is not JSON: {error.msg} at column {error.colno}.") from None
        except (RecursionError, ValueError):
            raise Unreadable(f"Line {line} is nested too deeply, or has a number that is too long.") from None
        if isinstance(value, list):
            yield from (_case(item, f"Item {n} of the list on line {line}") for n, item in enumerate(value, 1))
        else:
            yield _case(value, f"Line {line}")


def _case(record: object, where: str) -> Case:
    if not isinstance(record, dict):
        raise Unreadable(f'{where} must be an object such as {{"task": "...", "expected": "..."}}.')
    given = {}
    rest = {}
    for key, value in record.items():
        name = column_name(key)
        if name not in _Extras.model_fields or (name == "data" and not isinstance(value, dict)):
            rest[key] = value
        elif value is not None:
            given[name] = value
    try:
        extras = _Extras.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        raise Unreadable(f"{where} is not a valid case: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None

    case = case_of(rest, where)
    case.data = extras.data | case.data
    case.history = cast(list[Message], extras.history) + case.history
    case.files += extras.files
    case.calls = extras.calls
    case.labels = extras.labels
    case.run_id = extras.run_id
    if case.task in (None, "") and not (case.run_id or case.files):  # A skill's past run may have had no entry.
        raise Unreadable(f"{where} has an empty task. Fill it in, or delete the case.")
    return case
