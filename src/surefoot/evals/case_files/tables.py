"""Cases as a table: a header, perhaps below a title, and a row for each case. Every cell is text."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, zip_longest
from typing import NamedTuple

from surefoot.evals.case_files.records import TASK_NAMES, Unreadable, case_of, column_name
from surefoot.evals.cases import Case, is_chat
from surefoot.types import Json

TITLE_ROWS = 30  # How far down the header may be.
_SEPARATORS = ",;\t|"
_TOTALS = ("total", "totals", "grand total", "sum")


class TableRow(NamedTuple):
    """A row that is not empty, without the empty cells at its end. `number` is its line in the file, from 1."""

    number: int
    cells: list[str]


def row_of(number: int, cells: Iterable[str]) -> TableRow | None:
    """The row with these cells, stripped. None if all are empty."""
    stripped = [cell.strip() for cell in cells]
    while stripped and not stripped[-1]:
        stripped.pop()
    return TableRow(number, stripped) if stripped else None


def header_among(rows: Iterable[TableRow]) -> TableRow | None:
    """The first early row that names the task's column and others. Failing that, the first that names only it."""
    alone = None
    for row in islice(rows, TITLE_ROWS):
        if any(column_name(cell) in TASK_NAMES for cell in row.cells):
            if len(row.cells) > 1:
                return row
            alone = alone or row
    return alone


def cases_below(header: TableRow, rows: Iterable[TableRow], *, unit: str, advice: str = "") -> Iterator[Case]:
    """A case for each row. `unit` is what errors call a row, and `advice` is for one with too many cells."""
    names = [cell.lower() for cell in header.cells]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise Unreadable(f"The header on {unit.lower()} {header.number} has {twice[0]!r} twice. Rename one.")
    rows = list(rows)
    for number, cells in rows:
        where = f"{unit} {number}"
        if [cell.lower().removeprefix("\ufeff") for cell in cells] == names:  # Two files, one after the other.
            continue
        if len(cells) > len(names):
            raise Unreadable(
                f"{where} has {len(cells)} cells, and the header names {len(names)}. Name every column{advice}."
            )
        record: Json = {name: _value(name, cell) for name, cell in zip_longest(names, cells, fillvalue="") if name}
        case = case_of(record, where)
        if not (case.task or case.files):
            raise Unreadable(f"{where} has no task. Fill it in, or delete the row.")
        if number == rows[-1].number and len(rows) > 1 and case.task.lower().rstrip(":") in _TOTALS:
            raise Unreadable(f"{where} looks like a row of totals, not a case. Delete it, or else move it up.")
        case.expected = case.expected or None
        yield case


def _value(column: str, cell: str) -> object:
    """A cell's text. Other tools export a conversation, and the answers that would do, as JSON in a cell."""
    if cell.startswith("[") and column in ("input", "messages", "any_of", "ideal", "target"):
        with suppress(ValueError, RecursionError):
            listed = json.loads(cell)
            if column not in TASK_NAMES or is_chat(listed):
                return listed
    return cell


def cases_in_csv(text: str) -> Iterator[Case]:
    """The cases in a text with commas, semicolons, tabs or bars between its cells. Raises Unreadable."""
    separator, header = _separator_and_header(text)
    lines = text.split("\n", header.number)
    below = "\n" * header.number + "".join(lines[header.number :])  # A title need not be valid CSV.
    advice = f", and put a cell that holds {separator!r} in double quotes"
    return cases_below(header, _rows(below, separator, strict=True), unit="Line", advice=advice)


def _separator_and_header(text: str) -> tuple[str, TableRow]:
    """Find the header, and the separator that makes it widest."""
    headers = {}
    for separator in _SEPARATORS:
        with suppress(Unreadable):
            if header := header_among(_rows(text, separator, strict=False)):
                headers[separator] = header
    if not headers:
        first = text.strip().partition("\n")[0][:100]
        raise Unreadable(f"It needs a header row with a column named task or input, but it starts with {first!r}.")
    widest = max(headers, key=lambda separator: len(headers[separator].cells))
    if len(headers[widest].cells) == 1:  # One column shows no separator, so take one that splits no task.
        for separator, header in headers.items():
            with suppress(Unreadable):
                rows = _rows(text, separator, strict=True)
                if all(len(row.cells) == 1 for row in rows if row.number > header.number):
                    return separator, header
    return widest, headers[widest]


def _rows(text: str, separator: str, *, strict: bool) -> Iterator[TableRow]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if row := row_of(line, cells):
                yield row
            line = reader.line_num + 1
    except csv.Error as error:
        raise Unreadable(
            f'The row that starts on line {line} is broken ({error}). Close each quoted cell, write a " inside one as '
            f'"", and keep cells under {csv.field_size_limit():,} characters.'
        ) from None
