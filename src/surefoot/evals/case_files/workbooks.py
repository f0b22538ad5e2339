"""Cases in an Excel workbook. A cell is read as the sheet shows it, so a 7 that is formatted as 007 is "007"."""

from __future__ import annotations

import datetime
import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Decimal
from typing import TYPE_CHECKING

from surefoot.errors import missing_extra
from surefoot.evals.case_files.records import Unreadable
from surefoot.evals.case_files.tables import TableRow, cases_below, header_among, row_of
from surefoot.evals.cases import Case

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.cell import Cell
    from openpyxl.worksheet.worksheet import Worksheet

LARGEST_UNPACKED = 64 << 20
MOST_CELLS = 2_000_000
_EXACT_DIGITS = 15  # Excel keeps no more of a number.
_LITERAL = r'(?:"[^"]*"|\\.|\[\$[^\]]*\]|[^0#?"\\\[])*'
_NUMBER_FORMAT = re.compile(
    rf"(?P<before>{_LITERAL})(?P<whole>[#0,]*0|#[#,]*|0[-0 \\/]*0)(?:\.(?P<part>0*#*))?(?P<after>{_LITERAL})"
)


def cases_in_workbook(data: bytes, sheet_name: str | None) -> Iterator[Case]:
    """The cases on the sheet of that name, or else on the only visible sheet that has a header."""
    workbook = _opened(data, with_formulas=False)
    names = [sheet.title for sheet in workbook.worksheets]
    if sheet_name is not None and sheet_name not in names:
        raise Unreadable(f"It has no sheet {sheet_name!r}. It has: {', '.join(names)}.")
    visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    candidates = visible if sheet_name is None else [workbook[sheet_name]]
    headers = {sheet.title: header for sheet in candidates if (header := header_among(_texts(sheet)))}
    if not headers:
        raise Unreadable("It needs a header row with a column named task or input.")
    if len(headers) > 1:
        raise Unreadable(
            f"Several sheets hold cases: {', '.join(headers)}. Choose one with sheet= (--sheet on the command line)."
        )
    ((name, header),) = headers.items()
    formulas = _opened(data, with_formulas=True)[name]
    return cases_below(header, _rows_below(header, workbook[name], formulas), unit="Row")


def _opened(data: bytes, *, with_formulas: bool) -> Workbook:
    try:
        import openpyxl
    except ImportError:
        raise missing_extra("xlsx", "Reading a workbook") from None
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST_UNPACKED:
                raise Unreadable(f"Unpacked, it is over the limit of {LARGEST_UNPACKED >> 20} MB. Save it as CSV.")
        with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions, which are not read.
            return openpyxl.load_workbook(io.BytesIO(data), data_only=not with_formulas, keep_links=False)
    except Unreadable:
        raise
    except Exception as error:  # A damaged file can fail in the zip, in the XML or in any part of openpyxl.
        raise Unreadable(
            f"It is not an .xlsx workbook, or is damaged or has a password ({error}). Save it again as .xlsx."
        ) from None


def _cells(sheet: Worksheet) -> Iterator[tuple[Cell, ...]]:
    if sheet.max_row * sheet.max_column > MOST_CELLS:
        raise Unreadable(
            f"The sheet {sheet.title} reaches to {sheet.dimensions.partition(':')[2]}, which is over the limit of "
            f"{MOST_CELLS:,} cells. Delete its empty rows and columns, or save it as CSV."
        )
    return sheet.iter_rows()  # type: ignore[return-value]


def _texts(sheet: Worksheet) -> Iterator[TableRow]:
    """The rows with only their texts, which is enough to find a header."""
    for number, cells in enumerate(_cells(sheet), 1):
        if row := row_of(number, ("" if cell.value is None else str(cell.value) for cell in cells)):
            yield row


def _rows_below(header: TableRow, sheet: Worksheet, formulas: Worksheet) -> Iterator[TableRow]:
    # A cell that is merged with those below it stands for each of their rows.
    merged_from: dict[int, dict[int, int]] = defaultdict(dict)
    for area in sheet.merged_cells.ranges:
        for number in range(area.min_row + 1, area.max_row + 1) if area.min_row > header.number else ():
            merged_from[number][area.min_col] = area.min_row
    for number, cells in enumerate(_cells(sheet), 1):
        if number <= header.number:
            continue
        texts = []
        for column in range(1, len(cells) + 1):
            place = (merged_from[number].get(column, number), column)
            texts.append(_shown(sheet.cell(*place), is_formula=formulas.cell(*place).data_type == "f"))  # type: ignore[arg-type]
        if row := row_of(number, texts):
            yield row


def _shown(cell: Cell, *, is_formula: bool) -> str:
    """A cell's value as text. Dates and times are in ISO form, since how they are shown depends on the reader."""
    value = cell.value
    if value is None:
        if is_formula and cell.data_type == "n":  # A formula whose result is an empty text has another type.
            raise Unreadable(f"The formula in {cell.coordinate} has no result. Open the workbook, and save it again.")
        return ""
    if cell.data_type == "e":
        raise Unreadable(f"The cell {cell.coordinate} holds the error {value!s}. Mend it, or delete the row.")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, cell.number_format, cell.coordinate)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, datetime.datetime | datetime.time):
        return str(value) if value.second or "s" in cell.number_format.lower() else str(value)[:-3]
    from openpyxl.utils.escape import unescape

    return re.sub(r"\r\n?", "\n", unescape(str(value)))


def _number(value: float, number_format: str, coordinate: str) -> str:
    """A number with the zeros, decimals, separators and units of its format, unless that is an unusual one."""
    if abs(value) >= 10**_EXACT_DIGITS:
        raise Unreadable(
            f"The cell {coordinate} holds a number of over {_EXACT_DIGITS} digits, whose last digits Excel does not "
            "keep. Format the cell as text, and type it again."
        )
    number = Decimal(f"{value:.{_EXACT_DIGITS}g}")
    without_layout = re.sub(r"[_*].|\[[^$\]]*\]", "", number_format.partition(";")[0])  # Padding and colours.
    parts = _NUMBER_FORMAT.fullmatch(without_layout)
    if parts is None:
        return f"{number:f}"
    if "%" in re.sub(r'"[^"]*"|\\.', "", without_layout):
        number *= 100
    digits = _digits(abs(number), parts["whole"], parts["part"] or "")
    return "-" * (number < 0) + _literal(parts["before"]) + digits + _literal(parts["after"])


def _digits(number: Decimal, whole_format: str, part_format: str) -> str:
    """The digits for a format's two halves. In those, 0 is a digit that is always shown, and # one that may be."""
    rounded = number.quantize(Decimal(10) ** -len(part_format), ROUND_HALF_UP)
    whole, _, part = f"{rounded:f}".partition(".")
    part = part.rstrip("0").ljust(part_format.count("0"), "0")
    whole = f"{int(whole):,}" if "," in whole_format else whole.zfill(whole_format.count("0"))
    if groups := re.findall(r"([- /]+)(0+)", whole_format.replace("\\", "")):  # As in 00000-0000.
        end = len(whole)
        for gap, zeros in reversed(groups):
            end -= len(zeros)
            whole = whole[:end] + gap + whole[end:]
    return f"{whole}.{part}" if part else whole


def _literal(text: str) -> str:
    """The fixed text of a format: `"kg"`, `\\-`, or a currency such as `[$€-407]`."""
    return re.sub(r'\[\$([^-\]]*)[^\]]*\]|"([^"]*)"|\\(.)', lambda match: "".join(match.groups("")), text)
