"""Cases in files: a workbook, a table as a spreadsheet saves it, or JSON Lines."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from surefoot.errors import UsageError
from surefoot.evals.case_files.json_lines import cases_in_json
from surefoot.evals.case_files.records import Unreadable
from surefoot.evals.case_files.tables import cases_in_csv
from surefoot.evals.case_files.workbooks import cases_in_workbook
from surefoot.evals.cases import AnyOf, Case
from surefoot.journal.codec import encode, plain
from surefoot.runs.upkeep import write_file
from surefoot.types import Json

LARGEST_FILE = 256 << 20
_WORKBOOKS = (".xlsx", ".xlsm")
_TABLES = (".csv", ".tsv", ".txt")
_JSON = (".jsonl", ".ndjson", ".json")


def load(path: str | os.PathLike[str], *, encoding: str | None = None, sheet: str | None = None) -> list[Case]:
    """The cases in a `.csv`, `.tsv`, `.xlsx` or `.jsonl` file.

    Columns other than the task and the expected value go to `case.data`. `encoding`, such as "cp1252", is for a text
    file that is not UTF-8 or UTF-16. `sheet` names one of a workbook's sheets, if several hold cases.
    Raises UsageError, with the line and the fix, if the file cannot be read or is ambiguous.
    """
    file = Path(path)
    try:
        cases = list(_cases_in(file, encoding, sheet))
        if not cases:
            raise Unreadable("It has no cases.")
    except Unreadable as problem:
        raise UsageError(f"Cannot read the cases in {file}. {problem}") from None
    return cases


def save(cases: Iterable[Case], path: str | os.PathLike[str]) -> None:
    """Write cases to a `.jsonl` file, with their histories and calls. Raises UsageError if one is not JSON data."""
    file = Path(path)
    if file.suffix.lower() != ".jsonl":
        raise UsageError(f"Cases are saved as JSON Lines, since a table cannot hold their calls. Name {file} .jsonl.")
    try:
        data = b"".join(encode(_record_of(case)) + b"\n" for case in cases)
    except (ValueError, AttributeError) as error:
        raise UsageError(f"save takes cases that hold only JSON data: {error}") from None
    write_file(file, data)


def _record_of(case: Case) -> Json:
    defaults = plain(Case(None))
    record = {name: value for name, value in plain(case).items() if name == "task" or value != defaults[name]}
    if isinstance(case.expected, AnyOf):
        record["any_of"] = record.pop("expected")
    return record


def _cases_in(file: Path, encoding: str | None, sheet: str | None) -> Iterable[Case]:
    suffix = file.suffix.lower()
    if suffix not in (*_WORKBOOKS, *_TABLES, *_JSON):
        raise Unreadable("Its name must end in .csv, .tsv, .xlsx or .jsonl. Save a spreadsheet as .xlsx.")
    try:
        if file.stat().st_size > LARGEST_FILE:
            raise Unreadable(f"It is larger than the limit of {LARGEST_FILE >> 20} MB. Split it.")
        data = file.read_bytes()
    except OSError as error:
        raise Unreadable(f"{error.strerror}.") from None
    if suffix in _WORKBOOKS:
        return cases_in_workbook(data, sheet)
    if sheet is not None:
        raise Unreadable("It is not a workbook, so it has no sheets. Leave sheet out.")
    text = _decoded(data, encoding)
    return cases_in_csv(text) if suffix in _TABLES else cases_in_json(text)


def _decoded(data: bytes, encoding: str | None) -> str:
    if data.startswith(b"PK\x03\x04"):
        raise Unreadable("It is a workbook or another zip file, not text. If it is a workbook, name it .xlsx.")
    try:
        text = data.decode(encoding or json.detect_encoding(data))
    except (LookupError, TypeError):
        raise Unreadable(f"There is no encoding {encoding!r}. Give one such as 'cp1252' or 'shift_jis'.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Unreadable(
            f"Line {line} is not {encoding or 'UTF-8'}. Save the file as UTF-8, or name its encoding. Excel in "
            "Western Europe and the Americas uses encoding='cp1252' (--encoding cp1252 on the command line)."
        ) from None
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    fenced = re.fullmatch(r"\s*```\w*(\n.*)\n```\s*", text, re.DOTALL)  # As a chat assistant hands it over.
    return fenced[1] if fenced else text
