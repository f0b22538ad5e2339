"""`surefoot run` and `resume` as a script sees them."""

import base64
import json
import socket
import subprocess

import pytest

from surefoot import runs
from surefoot.cli.task import _why_not_json
from tests.cli.conftest import error_of, ledger, surefoot, surefoot_json, wait_for
from tests.cli.shop import HOSTILE
from tests.support import warm

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


async def test_stdout_holds_only_the_answer(provider):
    provider.faults = [None, "cut"]
    done = surefoot("run", "shop.py:tracker", "Where is A7?")
    (run,) = await runs.list()
    assert done.stdout == "Well, A7 is in Leeds.\n" and not provider.faults
    *progress, footer = done.stderr.splitlines()
    assert progress == ['> track(order="A7")', "noise from a tool", "< track: A7 is in Leeds"]
    assert footer.startswith(f"Run {run.id} done: ~${run.cost:.4f}")


def test_stdin_and_conversations():
    assert surefoot("run", "shop:echo", "--conversation", "c", stdin="\ufeffλ\n".encode()).stdout == "2: λ\n"
    assert (
        surefoot("run", "shop:echo", "Sum", "up", "-", "--conversation", "c", stdin=b"a").stdout == "4: Sum up\n\na\n"
    )
    unread = surefoot("run", "shop:echo", "Hi", stdin=b"a")
    assert unread.stdout == "2: Hi\n" and unread.stderr.startswith("Warning: What is on stdin was not read.")
    assert "no task" in error_of("run", "shop:echo")
    assert "not UTF-8" in error_of("run", "shop:echo", stdin=b"\x89PNG")
    assert surefoot("run", "shop:echo", stdin="λ\r\nμ".encode("utf-16")).stdout == "2: λ\nμ\n"
    assert surefoot_json("run", "shop:echo", stdin=b"a\r\nb\r\n")["output"] == "2: a\nb"


def test_json_is_exact_and_model_and_file_reach_the_provider(provider, folder):
    provider.brain = lambda request: HOSTILE
    (folder / "dot.png").write_bytes(base64.b64decode(PIXEL))
    result = surefoot_json("run", "shop:echo", "Look", "--model", "openai/gpt-4o-mini", "--file", "dot.png")
    (request,) = provider.requests
    assert request.model == "gpt-4o-mini" and PIXEL in json.dumps(request.body)
    assert (result["status"], result["output"], result["total_tokens"]) == ("done", HOSTILE, provider.tokens)


def test_a_missing_key_or_an_unknown_provider_is_one_line():
    assert "Set OPENAI_API_KEY" in error_of("run", "shop:tracker", "Hi")
    assert "anthropic" in error_of("run", "shop:echo", "Hi", "--model", "antropic/claude")


def test_a_server_that_is_down_is_one_line(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://{address}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        assert address in error_of("run", "shop:tracker", "Hi", code=1)


def test_a_wrong_target_lists_the_right_ones():
    line = error_of("run", "shop:trakcer", "Hi")
    assert "shop:tracker (agent)" in line and "shop:typed (agent)" in line and "shop:refund " not in line


def test_a_warning_is_one_line(provider):
    provider.brain = lambda request: "Hello."
    warning, _ = surefoot("run", "shop:echo", "Hi", "--model", "openai/unheard-of").stderr.splitlines()
    assert warning.startswith("Warning: No price is known for openai/unheard-of")


def test_a_bug_in_the_users_code_keeps_its_traceback(folder):
    (folder / "bug.py").write_text("from shop import *\nagent = Agent('a', llm=FunctionModel(lambda *_: {}[HOSTILE]))")
    done = surefoot("run", "bug:agent", "Hi", code=1)
    assert 'bug.py", line 2' in done.stderr.splitlines()[1]
    assert "KeyError" in done.stderr and "surefoot runs resume" in done.stderr


async def test_resume_remembers_target_deps_budget_and_folder(folder):
    assert "--deps" in error_of("run", "shop:typed", "Pay")
    paused = surefoot_json("run", "shop.py:typed", "Pay", "--deps", "shop:open_bank", "--budget", "0.25", code=3)
    assert paused["status"] == "paused" and not ledger()
    await runs.approve(paused["run_id"], paused["pending"][0]["id"])
    (folder / "elsewhere").mkdir()
    done = surefoot("runs", "resume", paused["run_id"][:6], cwd="elsewhere")
    assert json.loads(done.stdout) == {"text": "café \u202e"} and ledger() == ["pay north"]
    assert (await runs.get(paused["run_id"])).budget == 0.25


def test_a_run_out_of_money_goes_on_with_more_and_keeps_its_model(provider):
    arguments = ("--model", "openai/gpt-4o", "--budget", "0.0001", "--run-id", "poor")
    stopped = surefoot("run", "shop:tracker", "Where?", *arguments, code=1)
    assert stopped.stderr.splitlines()[-1] == "To go on: surefoot runs resume poor --budget DOLLARS"
    assert not provider.requests
    assert surefoot_json("runs", "resume", "poor", "--budget", "1")["output"] == "Well, A7 is in Leeds."
    assert [request.model for request in provider.requests] == ["gpt-4o", "gpt-4o"]


@pytest.mark.parametrize(
    ("decision", "answer", "shipments"),
    [(["--result", "left at noon"], "left at noon", 1), (["--rerun"], "shipped", 2)],
)
def test_after_a_kill_a_person_settles_the_outcome(folder, decision, answer, shipments):
    (folder / "hold").touch()
    with warm.Process("-m", "surefoot", "run", "shop:shipper", "Go", "--run-id", "job", stdin=subprocess.PIPE) as child:
        try:
            wait_for(ledger)
            if shipments == 1:
                assert "--take-over" in error_of("runs", "resume", "job", code=1)
        finally:
            child.kill()
    (folder / "hold").unlink()
    assert "surefoot runs resolve job " in surefoot("runs", "resume", "job", code=3).stderr
    surefoot("runs", "resolve", "job", *decision)
    assert surefoot("runs", "resume", "job").stdout == f"Results: {answer}\n"
    assert ledger() == ["ship"] * shipments


def test_a_skill_takes_json_and_gives_json():
    done = surefoot("run", "pipes:sums", stdin=b'{"x": 20}')
    assert json.loads(done.stdout) == {"sum": 41} and done.stderr.startswith("Step double: 40\n")
    warned = surefoot("run", "pipes:sums", stdin=b'{"x": 20,}', code=1).stderr
    assert "Warning: The task is not valid JSON" in warned and "trailing comma" in warned
    assert "@lm" in error_of("run", "pipes:sums", "Hi", "--model", "openai/gpt-4o")


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ('```json\n{"x": 20}\n```', "code fence"),
        ('{"x": 20,\n}', "trailing comma at line"),
        ("[1, 2,]", "trailing comma"),
        ("{'x': 20}", "other quotes"),
        ("{“x”: 20}", "other quotes"),
        ('// Input\n{"x": 20}', "comment"),
        ('{"x": True}', "Python's True"),
        ('{"x": 1}\n{"x": 2}', "second value"),
        ('{"x": NaN}', "NaN"),
        ("""'{"x": 20}'""", "quotes around"),
        ('{"x": "a', "Unterminated string"),
        ("[urgent] Add them.", None),
        ("[1] is the source.", None),
    ],
)
def test_an_entry_that_is_nearly_json_gets_a_warning_with_the_cause(entry, cause):
    found = _why_not_json(entry)
    assert cause in found if cause else found is None


def test_a_skill_keeps_to_its_budget_and_resumes(provider):
    provider.brain = lambda request: request.task.upper()
    stopped = surefoot_json("run", "pipes:asks", "hello", "--budget", "0", code=1)
    assert stopped["error"].startswith("BudgetExceededError") and not provider.requests
    assert surefoot("runs", "resume", stopped["run_id"], "--budget", "1").stdout == "HELLO\n"
