"""Case files as people save them."""

import csv
import random

import pytest

from surefoot import evals
from surefoot.errors import UsageError
from surefoot.evals import Call, Case

CLEAN = 'task,expected,topic\n"Order 007, please",007,orders\n"Two\nlines; ""quoted""",Zoë,\nHello,,chat\n'
CASES = [
    Case("Order 007, please", "007", data={"topic": "orders"}),
    Case('Two\nlines; "quoted"', "Zoë", data={"topic": ""}),
    Case("Hello", data={"topic": "chat"}),
]
SEMICOLONS = 'task;expected;topic\nOrder 007, please;007;orders\n"Two\nlines; ""quoted""";Zoë;\nHello;;chat\n'
TABS = 'task\texpected\ttopic\nOrder 007, please\t007\torders\n"Two\nlines; ""quoted"""\tZoë\t\nHello\t\tchat\n'


@pytest.fixture
def load(tmp_path):
    def load(content, name="cases.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return evals.load(tmp_path / name)

    return load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        SEMICOLONS,
        TABS.encode("utf-16"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("task,expected,topic", " Task , EXPECTED,Topic,,"),
        '"Support" cases, March;;\n;;\n' + SEMICOLONS,
        "Task\n\n" + CLEAN,
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace("Hello", ",,\n\n  \nHello") + ",,\n",
        CLEAN.replace("Hello", "task,expected,topic\nHello"),
        CLEAN.replace("Zoë,", "Zoë"),
        f"```csv\n{CLEAN}```\n",
        ',task,expected,topic\n0,"Order 007, please",007,orders\n1,"Two\nlines; ""quoted""",Zoë,\n2,Hello,,chat\n',
    ],
)
def test_a_table_as_saved_gives_the_same_cases(load, content):
    assert load(content) == CASES


@pytest.mark.parametrize("content", ['task\n"One, two"\nThree; four\n', 'Task\nOne, two\n"Three; four"\n'])
def test_one_column_shows_no_separator(load, content):
    assert load(content) == [Case("One, two"), Case("Three; four")]


def test_any_table_that_csv_writes_is_read_back(tmp_path):
    rng, awkward = random.Random(3), ',;|\t\n é0"'
    for _ in range(150):
        rows = [[f"a{''.join(rng.choices(awkward, k=5))}z" for _ in range(3)] for _ in range(4)]
        with open(tmp_path / "t.csv", "w", newline="", encoding=rng.choice(["utf-8", "utf-8-sig", "utf-16"])) as file:
            csv.writer(file, delimiter=rng.choice(",;\t")).writerows([["note", "expected", "task"], *rows])
        assert evals.load(tmp_path / "t.csv") == [Case(task, want, data={"note": note}) for note, want, task in rows]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", CLEAN.encode("cp1252"), "Line 4 is not UTF-8"),
        ("c.csv", "Frage,Antwort\nHi,Ho\n", "named task or input, but it starts with 'Frage,Antwort'"),
        ("c.csv", "input,ideal,target\nHi,Ho,Hu\n", "both 'ideal' and 'target'"),
        ("c.jsonl", '{"input": [{"role": "system", "content": "Hi"}]}', "Line 1: The messages hold none from the user"),
        ("c.csv", "task,expected\n", "no cases"),
        ("c.csv", "task,expected\na,1\nb,2\nTotal,3\n", "Line 4 looks like a row of totals"),
        ("c.jsonl", '{"input": [{"role": "human", "content": "Hi"}]}', "Message 1 has the role 'human'"),
        ("c.csv", "Title\ntask,expected\nOne, two,3\n", "Line 3 has 3 cells, and the header names 2"),
        ("c.csv", 'task,expected\nFine,1\n"Open,2\nNext,3\n', "starts on line 3 is broken"),
        ("c.csv", "task,expected\n,2\n", "Line 2 has no task"),
        ("c.csv", "task,Expected,expected\na,b,c\n", "'expected' twice"),
        ("c.xlsx", b"PK\x03\x04", "is damaged or has a password"),
        ("c.csv", b"PK\x03\x04", "name it .xlsx"),
        ("c.xls", b"", "Save a spreadsheet as .xlsx"),
        ("c.jsonl", '{"task": "a"}\n{"task": "b",}\n', "Line 2 is not JSON"),
        ("c.jsonl", '{"task": "a"}\n\n{"text": "b"}\n', """Line 3 has no "task" or "input". It has: 'text'"""),
        ("c.jsonl", '"a"\n', "Line 1 must be an object"),
        ("c.jsonl", '{"task": "a", "calls": [{"name": "x"}]}', "calls.0.tool: Field required"),
        pytest.param("c.jsonl", "[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(load, name, content, message):
    with pytest.raises(UsageError, match=message):
        load(content, name)


def test_json_as_saved_gives_the_same_cases(load):
    expected = [Case("a", "007", data={"Topic": 1}), Case({"order": 7}, 0)]
    one, two = '{"Task": "a", "expected": "007", "Topic": 1}', '{"task": {"order": 7},\r\n "expected": 0}'
    assert load(f"\ufeff{one}\r\n\r\n{two}", "c.jsonl") == load(f"[{one}, {two}]", "c.json") == expected


def test_saved_cases_load_whole(tmp_path):
    history = [{"role": "user", "content": "Hi\u2028"}, {"role": "assistant", "content": None, "tool_calls": []}]
    calls = [Call("refund", {"amount": 5}, "No.", failed=True, decision="denied")]
    full = Case("Pay", False, data={"history": "long"}, history=history, calls=calls, labels={"a": "b"}, run_id="r")
    without_text = [Case(None, 0, run_id="skill"), Case("", "", files=["https://shop.example/a.png"])]
    evals.save([*CASES, full, *without_text], tmp_path / "new" / "c.jsonl")
    assert evals.load(tmp_path / "new" / "c.jsonl") == [*CASES, full, *without_text]
    with pytest.raises(UsageError, match="JSON Lines"):
        evals.save(CASES, tmp_path / "c.csv")
    with pytest.raises(UsageError, match="No such file"):
        evals.load(tmp_path / "c.csv")
