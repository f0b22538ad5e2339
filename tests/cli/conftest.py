import json
import os
import select
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import warm
from tests.support.provider import KEY, Call, Provider

COMMAND = [sys.executable, "-m", "surefoot"]
PATIENCE = 60


@pytest.fixture(autouse=True)
def folder(tmp_path, tmp_path_factory, monkeypatch):
    if sys.dont_write_bytecode:  # Compiling everything anew would double the time of each command.
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))
    for name in ("shop.py", "pipes.py"):
        shutil.copy(Path(__file__).with_name(name), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("PYTHONUTF8", "1")
    monkeypatch.delenv("NO_COLOR", raising=False)
    return tmp_path


@pytest.fixture
def provider(monkeypatch):
    def brain(request):
        if request.results:
            return f"Well, {request.results[-1]}."
        return Call("track", {"order": "A7"}) if "track" in request.tools else Call("tracker", {"task": "Where?"})

    with Provider(brain) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield provider


def surefoot(*arguments, code=0, stdin=b"", cwd=None):
    """Run the real command, with no terminal."""
    done = warm.python("-m", "surefoot", *arguments, stdin=stdin, cwd=cwd)
    assert done.returncode == code, done.stdout + done.stderr
    assert is_inert(done.stdout + done.stderr)
    return done


def surefoot_json(*arguments, **options):
    return json.loads(surefoot(*arguments, "--json", **options).stdout)


def error_of(*arguments, code=2, **options):
    """The one line that a failing command prints."""
    done = surefoot(*arguments, code=code, **options)
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    assert line.startswith("Error: ")
    return line


def is_inert(text):
    return all(character.isprintable() or character in "\n\t" for character in text)


def ledger():
    return Path("ledger").read_text().splitlines() if os.path.exists("ledger") else []


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Terminal:
    """The real command, on a pseudo-terminal that it controls."""

    def __init__(self, *arguments):
        self._master, slave = os.openpty()
        attach = (
            "import os, signal, sys\n"
            "os.login_tty(0)\n"
            "signal.signal(signal.SIGINT, signal.SIG_DFL)\n"  # A shell's background jobs inherit an ignored Ctrl-C.
            "os.execv(sys.argv[1], sys.argv[1:])"
        )
        self.process = subprocess.Popen([sys.executable, "-S", "-c", attach, *COMMAND, *arguments], stdin=slave)
        os.close(slave)
        self._data, self._matched = b"", 0

    @property
    def text(self):
        return self._data.decode(errors="replace").replace("\r\n", "\n")

    def expect(self, text):
        while (at := self.text.find(text, self._matched)) < 0:
            assert self._read(), f"{text!r} is not in {self.text!r}"
        self._matched = at + len(text)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def finish(self):
        while self._read():
            pass
        return self.process.wait(PATIENCE)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    def _read(self):
        assert select.select([self._master], [], [], PATIENCE)[0], f"It is silent after {self.text!r}"
        try:
            data = os.read(self._master, 65536)
        except OSError:  # The other end is closed.
            return False
        self._data += data
        return bool(data)


@pytest.fixture
def terminal():
    if not hasattr(os, "openpty"):
        pytest.skip("There are no pseudo-terminals here.")
    opened = []
    yield lambda *arguments: opened.append(Terminal(*arguments)) or opened[-1]
    for each in opened:
        each.close()
