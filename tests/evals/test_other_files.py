"""Cases in workbooks, in Windows code pages, and as other tools write them."""

import datetime
import json

import pytest

from surefoot import Agent, evals
from surefoot.errors import UsageError
from surefoot.evals import AnyOf, Case
from surefoot.testing import FunctionModel

CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Hello"},
    {"role": "user", "content": "2+2?"},
]


def lines(path, *records):
    path.write_text("\n".join(map(json.dumps, records)))
    return evals.load(path)


async def test_cases_of_other_tools_load_and_run(tmp_path):
    cases = lines(
        tmp_path / "c.jsonl",
        {"input": CHAT, "ideal": ["4", "four"]},
        {"input": "2+2?", "target": ["4"], "id": 7},
        {"messages": [*CHAT, {"role": "assistant", "content": "4"}]},
        {"question": "2+2?", "answer": "4"},
        {"task": CHAT, "expected": "4", "answer": "5"},
    )
    assert cases[:4] == [
        Case("2+2?", ["4", "four"], history=CHAT[:3]),
        Case("2+2?", "4", data={"id": 7}),
        Case("2+2?", "4", history=CHAT[:3]),
        Case("2+2?", "4"),
    ]
    evals.save(cases, tmp_path / "again.jsonl")
    again = evals.load(tmp_path / "again.jsonl")
    assert again == cases and isinstance(again[0].expected, AnyOf)

    model = FunctionModel(lambda messages, info: f"4, after {messages[-2]['content']}")
    report = await evals.evaluate(Agent("a", "nothing", llm=model), again)
    assert report.pass_rate == 1
    assert [trial.outcome.output.endswith("Hello") for trial in report.results] == [True, False, True, False, True]


def test_a_table_may_hold_messages(tmp_path):
    cell = json.dumps(CHAT).replace('"', '""')
    (tmp_path / "c.csv").write_text(f'Input,Expected Output\n"{cell}",4\n[1],[2]\n')
    assert evals.load(tmp_path / "c.csv") == [Case("2+2?", "4", history=CHAT[:3]), Case("[1]", "[2]")]


@pytest.mark.parametrize(("word", "encoding"), [("Zoë’s €5", "cp1252"), ("Łukasz", "cp1250"), ("東京", "cp932")])
def test_the_message_names_encoding_which_works(tmp_path, word, encoding):
    (path := tmp_path / "c.csv").write_bytes(f"task;expected\r\n{word};007\r\n".encode(encoding))
    with pytest.raises(UsageError, match=r"Line 2 is not UTF-8.*encoding="):
        evals.load(path)
    assert evals.load(path, encoding=encoding) == [Case(word, "007")]
    with pytest.raises(UsageError, match="no encoding 'excel'"):
        evals.load(path, encoding="excel")


@pytest.fixture
def workbook():
    import openpyxl

    made = openpyxl.Workbook()
    made.active.append(["Support cases"])
    made.active.append([])
    made.active.append(["Task", "Expected"])
    return made


def loaded(workbook, folder, **options):
    workbook.save(folder / "c.xlsx")
    return evals.load(folder / "c.xlsx", **options)


SHOWN = [
    ("007", "General", "007"),
    (7, "000", "007"),
    (7.0, "General", "7"),
    (0, "General", "0"),
    (0.1 + 0.2, "General", "0.3"),
    (1e-7, "General", "0.0000001"),
    (12.5, "0.00", "12.50"),
    (-1234.5, '"$"#,##0.00_);[Red]("$"#,##0.00)', "-$1,234.50"),
    (1234.5, "#,##0.00\\ [$€-407]", "1,234.50 €"),
    (0.125, "0.0%", "12.5%"),
    (42, '"INV-"0000', "INV-0042"),
    (12345678, "00000\\-0000", "01234-5678"),
    (12345, "0.00E+00", "12345"),
    (False, "General", "FALSE"),
    (datetime.date(2027, 2, 1), "mm-dd-yy", "2027-02-01"),
    (datetime.time(9, 30), "h:mm", "09:30"),
    ("a_x000D_\nb", "General", "a\nb"),
]


def test_a_cell_is_read_as_the_sheet_shows_it(workbook, tmp_path):
    for value, number_format, _ in SHOWN:
        workbook.active.append(["t", value])
        workbook.active.cell(workbook.active.max_row, 2).number_format = number_format
    assert [case.expected for case in loaded(workbook, tmp_path)] == [shown for _, _, shown in SHOWN]


def test_merged_cells_and_several_sheets(workbook, tmp_path):
    workbook.active.append(["a", "yes"])
    workbook.active.append(["b"])
    workbook.active.merge_cells("B4:B5")
    workbook.create_sheet("Notes", 0).append(["Read me"])
    assert loaded(workbook, tmp_path) == [Case("a", "yes"), Case("b", "yes")]
    more = workbook.create_sheet("More")
    more.append(["input"])
    more.append(["c"])
    with pytest.raises(UsageError, match=r"Several sheets hold cases: Sheet, More.*sheet="):
        loaded(workbook, tmp_path)
    assert loaded(workbook, tmp_path, sheet="More") == [Case("c")]


@pytest.mark.parametrize(
    ("value", "message"),
    [("=1+1", "formula in B4 has no result"), ("#N/A", "B4 holds the error"), (10**17, "15 digits")],
)
def test_a_cell_with_no_true_value_is_refused(workbook, tmp_path, value, message):
    workbook.active.append(["t", value])
    with pytest.raises(UsageError, match=message):
        loaded(workbook, tmp_path)
