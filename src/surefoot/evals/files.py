"""Cases in files: a table as a spreadsheet saves it, or JSON Lines."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from surefoot.errors import UsageError
from surefoot.evals.cases import Call, Case
from surefoot.journal.codec import encode, plain
from surefoot.runs.upkeep import write_file
from surefoot.types import Json

LARGEST_FILE = 256 << 20
TITLE_ROWS = 30  # How far down the header may be.
_SEPARATORS = ",;\t|"
_SPACE = re.compile(r"\s*")


class _Unreadable(Exception):
    """What is wrong with a file, without its name."""


class _Fields(BaseModel, defer_build=True, extra="forbid"):
    """A Case as JSON. The agent checks the history's messages, as it does any that it is given."""

    task: Any
    expected: Any = None
    data: Json = {}
    history: list[Json] = []
    files: list[str] = []
    calls: list[Call] = []
    labels: dict[str, str] = {}
    run_id: str | None = None


def load(path: str | os.PathLike[str]) -> list[Case]:
    """The cases in a `.csv`, `.tsv` or `.jsonl` file. Columns other than `task` and `expected` go to `case.data`."""
    file = Path(path)
    readers = {".csv": _from_table, ".tsv": _from_table, ".txt": _from_table, ".jsonl": _from_json, ".json": _from_json}
    try:
        if file.suffix.lower() not in readers:
            raise _Unreadable("Its name must end in .csv, .tsv or .jsonl. Save a spreadsheet as CSV UTF-8.")
        if not (cases := list(readers[file.suffix.lower()](_text(file)))):
            raise _Unreadable("It has no cases.")
    except _Unreadable as problem:
        raise UsageError(f"Cannot read the cases in {file}. {problem}") from None
    return cases


def save(cases: Iterable[Case], path: str | os.PathLike[str]) -> None:
    """Write cases as JSON Lines, with their histories and calls."""
    file = Path(path)
    if file.suffix.lower() != ".jsonl":
        raise UsageError(f"Cases are saved as JSON Lines, since a table cannot hold their calls. Name {file} .jsonl.")
    try:
        data = b"".join(encode(_without_defaults(case)) + b"\n" for case in cases)
    except (ValueError, AttributeError) as error:
        raise UsageError(f"save takes cases that hold only JSON data: {error}") from None
    write_file(file, data)


def _without_defaults(case: Case) -> Json:
    defaults = plain(Case(None))
    return {name: value for name, value in plain(case).items() if name == "task" or value != defaults[name]}


def _text(file: Path) -> str:
    try:
        if file.stat().st_size > LARGEST_FILE:
            raise _Unreadable(f"It is larger than the limit of {LARGEST_FILE >> 20} MB. Split it.")
        data = file.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise _Unreadable(f"{error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _Unreadable(f"Line {line} is not UTF-8. Save the file as UTF-8 (in Excel, as CSV UTF-8).") from None
    text = re.sub(r"\r\n?", "\n", text)
    fenced = re.fullmatch(r"\s*```\w*(\n.*)\n```\s*", text, re.DOTALL)  # As a chat assistant hands it over.
    return fenced[1] if fenced else text


def _rows(text: str, separator: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line that it starts on, and without empty cells at its end."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise _Unreadable(
            f'The row that starts on line {line} is broken ({error}). Close each quoted cell, write a " inside one as '
            f'"", and keep cells under {csv.field_size_limit():,} characters.'
        ) from None


def _header(text: str) -> tuple[str, int, list[str]]:
    """The separator, the header's line and its names. The header is the widest early row with a `task` cell."""
    found = []
    for separator in _SEPARATORS:
        with suppress(_Unreadable):
            for line, cells in islice(_rows(text, separator, strict=False), TITLE_ROWS):
                if "task" in (names := [cell.lower() for cell in cells]):
                    found.append((separator, line, names))
                    if len(names) > 1:
                        break
    if not found:
        first = text.strip().partition("\n")[0][:100]
        raise _Unreadable(f"It needs a header row with a column named task, but it starts with {first!r}.")
    widest = max(found, key=lambda header: len(header[2]))
    if len(widest[2]) == 1:  # One column shows no separator, so take one that splits no task.
        for header in found:
            with suppress(_Unreadable):
                if all(len(cells) == 1 for line, cells in _rows(text, header[0], strict=True) if line > header[1]):
                    return header
    return widest


def _from_table(text: str) -> Iterator[Case]:
    separator, header_line, names = _header(text)
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise _Unreadable(f"The header on line {header_line} has {twice[0]!r} twice. Rename one.")
    below = "\n" * header_line + "".join(text.split("\n", header_line)[header_line:])  # A title need not be valid CSV.
    for line, cells in _rows(below, separator, strict=True):
        if [cell.lower() for cell in cells] == names:  # Two files, one after the other.
            continue
        if len(cells) > len(names):
            raise _Unreadable(
                f"Line {line} has {len(cells)} cells, and the header names {len(names)}. "
                f"Name every column, and put a cell that holds {separator!r} in double quotes."
            )
        row = {name: cell for name, cell in zip_longest(names, cells, fillvalue="") if name}
        if not row["task"]:
            raise _Unreadable(f"Line {line} has no task. Fill it in, or delete the row.")
        yield Case(row.pop("task"), row.pop("expected", "") or None, data=row)


def _from_json(text: str) -> Iterator[Case]:
    """Takes objects one after another, on a line each or not, and lists of them."""
    decoder, start, line, counted = json.JSONDecoder(), 0, 1, 0
    while (start := _SPACE.match(text, start).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, start = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise _Unreadable(f"Line {error.lineno} is not JSON: {error.msg} at column {error.colno}.") from None
        except (RecursionError, ValueError):
            raise _Unreadable(f"Line {line} is nested too deeply, or has a number that is too long.") from None
        if isinstance(value, list):
            yield from (_case(item, f"Item {n} of the list on line {line}") for n, item in enumerate(value, 1))
        else:
            yield _case(value, f"Line {line}")


def _case(value: Any, where: str) -> Case:
    if not isinstance(value, dict):
        raise _Unreadable(f'{where} must be an object such as {{"task": "...", "expected": "..."}}.')
    given = {name.strip().lower(): item for name, item in value.items() if name.strip().lower() in _Fields.model_fields}
    others = {name: item for name, item in value.items() if name.strip().lower() not in _Fields.model_fields}
    if "task" not in given:
        raise _Unreadable(f'{where} has no "task". It has: {", ".join(map(repr, value)):.200}.')
    if given["task"] in (None, "") and not (given.get("run_id") or given.get("files")):  # A skill may have no entry.
        raise _Unreadable(f"{where} has an empty task. Fill it in, or delete the case.")
    if not isinstance(given.get("data", {}), dict):
        others["data"] = given.pop("data")
    try:
        fields = _Fields.model_validate({k: v for k, v in given.items() if v is not None or k == "task"})
    except ValidationError as error:
        first = error.errors()[0]
        raise _Unreadable(f"{where} is not a valid case: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
    fields.data |= others
    return Case(**dict(fields))
