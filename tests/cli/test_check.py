"""`surefoot check`, the two servers, and what is said when an extra is missing."""

import re
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

from tests.cli.conftest import COMMAND, surefoot, surefoot_json


def test_a_sound_agent_passes_without_a_request(provider, db):
    assert surefoot("check", "shop:boss").stdout == "No problems in agent boss, agent tracker.\n"
    assert not provider.connections and not db.exists()


def test_problems_are_found_in_fallbacks_sub_agents_and_skills():
    report = surefoot_json("check", "pipes:messy", code=1)
    expected = [
        ("agent spare", "No price is known for openai/unheard-of"),
        ("agent spare", "GEMINI_API_KEY"),
        ("skill typo", "'duoble'"),
        ("skill typo", "OPENAI_API_KEY"),
        ("agent picky", "ANTHROPIC_API_KEY"),
        ("agent picky", "refuses the parameter name 'maß'"),
        ("agent ruled", "boook"),
    ]
    assert [problem["where"] for problem in report["problems"]] == [where for where, _ in expected]
    assert all(said in problem["message"] for problem, (_, said) in zip(report["problems"], expected, strict=True))


def test_a_missing_extra_gives_the_command_that_installs_it(folder, monkeypatch):
    hidden = dict.fromkeys(["temporalio", "xllamacpp", "psycopg"])
    (folder / "sitecustomize.py").write_text(f"import sys\nsys.modules.update({hidden})")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    install = f"{sys.executable} -m pip install "

    def refusal(*arguments):
        done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)  # Started anew, to import anew.
        assert done.returncode and "Traceback" not in done.stderr
        return done.stdout + done.stderr

    said = refusal("worker", "shop:echo")
    assert f'{install}"temporalio' in said and "Without --embedded" in said
    for command in (("run", "shop:echo", "Hi"), ("check", "shop:echo")):
        said = refusal(*command, "--model", "local/some.gguf")
        assert install in said and '"xllamacpp' in said
    monkeypatch.setenv("SUREFOOT_DB", "postgresql:///unused?host=" + str(folder))
    assert f'{install}"psycopg' in refusal("runs", "list")


def test_ui_serves_until_ctrl_c(terminal):
    session = terminal("ui", "--no-open", "--by", "ann", "--role", "finance")
    session.expect("token=")
    session.expect("\n")
    url, opener = re.search(r"http://\S+", session.text)[0], build_opener(ProxyHandler({}))
    with opener.open(url) as page, opener.open(url.replace("/?", "/api/header?")) as header:
        assert b"<html" in page.read() and b'"name": "ann", "roles": ["finance"]' in header.read()
    session.type("\x03")
    assert session.finish() == 130 and "Traceback" not in session.text
