"""`surefoot eval`, as CI and a person use it."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from surefoot.cli import main
from tests.cli.conftest import Terminal, is_inert

AGENTS = """
from surefoot import Agent
from surefoot.testing import FunctionModel

def pay() -> str:
    raise SystemExit("It must not run.")

def answer(messages, info):
    task = messages[-1]["content"]
    print("thinking")
    if task == "boom":
        raise KeyError("no reply")
    return {"tool_calls": [{"name": "pay"}]} if task == "pay" else task.upper()

good = Agent("good", llm=FunctionModel(answer), tools=[pay])
mute = Agent("mute", llm=FunctionModel(lambda messages, info: "\\x1b[2J<b>\\ufffe"))

def short(case, outcome):
    return len(outcome.output) < 3
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "voices.py").write_text(AGENTS)
    (tmp_path / "words.csv").write_text("Task;Expected\n" + "".join(f"w{n};W{n}\n" for n in range(12)))
    (tmp_path / "odd.csv").write_text("task,expected\nfine,FINE\nboom,x\npay,x\n\x1b[31m<red>,x\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def surefoot_eval(arguments, code=0):
    done = CliRunner().invoke(main, ["eval", *arguments.split()])
    assert done.exit_code == code, done.output
    assert is_inert(done.output)
    return done


def rows(done):
    return [" ".join(line.split()) for line in done.stdout.splitlines()]


def test_a_change_for_the_worse_fails_against_its_baseline():
    shown = rows(surefoot_eval("voices:good words.csv --name before --repeats 2 --min-pass 100%"))
    assert shown[:5] == ["before", "Pass rate 100.0%", "95% interval 75.8% to 100.0%", "pass^2 100.0%", "Cases 12 x 2"]
    again = surefoot_eval("voices:good words.csv --name before --repeats 2")
    assert "were kept" in again.stderr and "thinking" not in again.output

    done = surefoot_eval("voices:mute words.csv --name after --baseline before", code=1)
    assert {"after before (baseline)", "Pass rate 0.0% 100.0%", "w0 2/2 -> 0/1"} < set(rows(done))
    assert (
        rows(done)[-1]
        == "Worse: 0 of 12 cases got better and 12 got worse, which is unlikely to be chance (p < 0.001)."
    )

    assert "--replace" in surefoot_eval("voices:good words.csv --name after", code=2).stderr
    facts = json.loads(surefoot_eval("voices:good words.csv --name after --replace --baseline before --json").stdout)
    assert (facts["pass_rate"], facts["comparison"]["verdict"], facts["results"][0]["output"]) == (1, "unclear", "W0")


def test_every_way_of_not_passing_is_shown_and_written_as_junit():
    done = surefoot_eval("voices:good odd.csv --junit out/report.xml", code=1)
    assert {"Passed 1", "Failed 1", "Error 1", "Diverged 1", "boom error: KeyError: 'no reply'"} < set(rows(done))
    assert "1 of 4 trials ended in an error" in done.stderr
    (suite,) = ElementTree.parse("out/report.xml").getroot()
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["4", "2", "1"]
    kinds = [[(problem.tag, problem.get("type")) for problem in test] for test in suite]
    assert kinds == [[], [("error", "error")], [("failure", "diverged")], [("failure", "failed")]]

    surefoot_eval("voices:good odd.csv --min-pass 0.25")
    assert "below --min-pass" in surefoot_eval("voices:mute odd.csv --min-pass 0.25 --junit m.xml", code=1).stderr
    assert "<b>" in ElementTree.parse("m.xml").find(".//failure").text
    assert "Passed 10" in rows(surefoot_eval("voices:good words.csv --scorer equals --scorer voices:short"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("none.csv", "No such file"),
        ("words.csv --scorer judge", "evals.judge"),
        ("words.csv --scorer voices:none", "--scorer must name a function"),
        ("words.csv --min-pass 90", "0.9 or 90%"),
        ("words.csv --baseline none", "no evaluation named 'none'"),
        ("words.csv --baseline a --name a", "another evaluation"),
        ("words.csv --replace", "needs --name"),
        ("words.csv --junit words.csv/report.xml", "Cannot write"),
    ],
)
def test_a_mistake_costs_nothing(arguments, message):
    done = surefoot_eval(f"voices:good {arguments}", code=2)
    assert message in done.stderr and "thinking" not in done.output


def test_a_mistake_keeps_the_stored_evaluation_but_not_its_junit_report():
    surefoot_eval("voices:good words.csv --name kept --junit report.xml")
    surefoot_eval("voices:good words.csv --name kept --replace --repeats 1000000", code=2)
    assert "were kept" in surefoot_eval("voices:good words.csv --name kept").stderr
    surefoot_eval("voices:none words.csv --junit report.xml", code=2)
    assert not list(ElementTree.parse("report.xml").getroot())


def test_a_terminal_shows_progress(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    Path("voices.py").write_text(AGENTS.replace('print("thinking")', ""))
    terminal = Terminal("eval", "voices:good", "words.csv")
    try:
        terminal.expect("12 passed")
        terminal.expect("Pass rate")
        assert terminal.finish() == 0
    finally:
        terminal.close()
