"""A deploy in real processes: a kill, `surefoot check --runs`, and a resume on the new code."""

import json
import subprocess
import sys

import pytest

from surefoot import runs
from tests.cli.conftest import COMMAND, folder, surefoot, surefoot_json  # noqa: F401

CODE = """
import os, signal
from surefoot import Agent, tool
from surefoot.testing import TestModel

@tool({options})
def pay(amount: int):
    print(amount, file=open("ledger", "a"), flush=True)
    if os.environ.get("DIE"):
        os.kill(os.getpid(), signal.SIGKILL)

desk = Agent("desk", {prompt!r}, llm=TestModel(), tools=[pay])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("journal", ["sqlite", "postgres"])
async def test_a_pipeline_checks_before_it_deploys(journal, tmp_path, monkeypatch, request):
    def version(name, options="", prompt="Be kind."):
        (tmp_path / f"{name}.py").write_text(CODE.format(options=options, prompt=prompt))
        return f"{name}:desk"

    if journal == "postgres":
        monkeypatch.setenv("SUREFOOT_DB", request.getfixturevalue("postgres").schema())
    surefoot("run", version("asks", "requires_approval=True"), "Go", "--run-id", "paused", code=3)
    with monkeypatch.context() as dying:
        dying.setenv("DIE", "1")
        assert subprocess.run([*COMMAND, "run", version("dies"), "Go", "--run-id", "killed"]).returncode == -9
    assert [(item.run_id, item.kind) for item in await runs.pending()] == [
        ("paused", "approval"),
        ("killed", "unknown_outcome"),
    ]

    said = surefoot("check", version("renamed", "name='send'"), "--runs", code=1).stdout
    assert "Run paused: blocked." in said and "Run killed: continues." in said
    (tmp_path / "other.py").write_text(CODE.format(options="", prompt="").replace('"desk"', '"counter"'))
    assert "Runs of desk (paused, killed) are unfinished" in surefoot("check", "other:desk", "--runs").stdout
    new = version("declared", "name='send', formerly='pay'", "Be brief.")
    report = surefoot_json("check", new, "--runs")
    assert report["ok"] and [run["verdict"] for run in report["runs"]] == ["continues"] * 2

    paused, killed = await runs.pending()
    await runs.approve("paused", paused.id)
    await runs.resolve("killed", killed.id, "It went through.")
    for run_id in ("paused", "killed"):
        assert json.loads(surefoot("runs", "resume", run_id, new, "--json").stdout)["status"] == "done"
    assert len((tmp_path / "ledger").read_text().split()) == 2
    assert "New code took over at effect 2: instructions, tools" in surefoot("runs", "show", "paused").stdout
