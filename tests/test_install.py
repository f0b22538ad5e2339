import json
import os
import subprocess
import sys
from urllib.request import Request, urlopen

import pytest

from tests.support import ROOT, need

UV = [sys.executable, "-m", "uv", "--quiet"]
AGENT = "from surefoot import Agent, testing\nagent = Agent('a', llm=testing.TestModel('Installed.'))"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_an_agent_outside_the_checkout(source, tmp_path):
    if source == "wheel":
        subprocess.run([*UV, "build", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    else:
        need((ROOT / ".git").exists(), "this is not a git checkout")
        package = f"git+{ROOT.as_uri()}"
    venv = tmp_path / "venv"
    subprocess.run([*UV, "venv", "--python", sys.executable, venv], check=True, cwd=tmp_path)
    subprocess.run([*UV, "pip", "install", "--python", venv, package], check=True, cwd=tmp_path)
    (tmp_path / "mine.py").write_text(AGENT)
    command = venv / ("Scripts" if os.name == "nt" else "bin") / "surefoot"

    def surefoot(*arguments):
        return subprocess.run([command, *arguments], cwd=tmp_path, capture_output=True, text=True, input="")

    assert surefoot("run", "mine:agent", "Hello").stdout == "Installed.\n"
    without_extra = surefoot("run", "mine:agent", "Hello", "--model", "local/some/model").stderr
    assert "pip install" in without_extra and "xllamacpp" in without_extra and "Traceback" not in without_extra
    assert {"py.typed", "index.html"} <= {path.name for path in venv.rglob("site-packages/surefoot/**/*")}
    if source == "wheel":
        assert "fastapi" in surefoot("serve", "mine:agent").stderr
        subprocess.run([*UV, "pip", "install", "--python", venv, f"{package}[server]"], check=True, cwd=tmp_path)
        check_that_it_serves(command, tmp_path)


def check_that_it_serves(command, folder):
    arguments, env = [command, "serve", "mine:agent", "--port", "0"], os.environ | {"SUREFOOT_TOKEN": "chosen"}
    with subprocess.Popen(arguments, cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            body = json.dumps({"model": "a", "messages": [{"role": "user", "content": "Hello"}]}).encode()
            headers = {"Authorization": "Bearer chosen", "Content-Type": "application/json"}
            answer = json.load(urlopen(Request(f"{url}v1/chat/completions", body, headers)))
            assert answer["choices"][0]["message"]["content"] == "Installed."
            assert b"chat.js" in urlopen(url).read() and urlopen(f"{url}chat.js").status == 200
        finally:
            server.terminate()
