"""Runs a Python program to its end in a new process, forked from one that has imported Surefoot and done nothing else.

Importing takes most of a short program's time, and the tests run hundreds. Tests of starting up use `subprocess`.
"""

import atexit
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_STREAMS = ("stdin", "stdout", "stderr")
_idle = []


def python(*arguments, stdin=b"", cwd=None, env=None):
    """Like `subprocess.run` of `python -m MODULE ...` or `python FILE ...`. `env` adds to this process's."""
    parent = _idle.pop() if _idle else _start_parent()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "stdin").write_bytes(stdin)
        job = [[*map(str, arguments)], os.path.abspath(cwd or "."), {**os.environ, **(env or {})}, folder]
        try:
            print(json.dumps(job), file=parent.stdin, flush=True)
            code = int(parent.stdout.readline())
        except BaseException:
            os.killpg(parent.pid, signal.SIGKILL)
            raise
        _idle.append(parent)
        printed = (Path(folder, name).read_bytes().decode() for name in _STREAMS[1:])
        return subprocess.CompletedProcess(arguments, code, *printed)


def _start_parent():
    command, pipe = [sys.executable, "-X", "utf8", __file__], subprocess.PIPE
    parent = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True)
    atexit.register(parent.communicate)
    return parent


def _next_job():
    """Returns only in a child."""
    with open(os.dup(0)) as jobs:  # Not sys.stdin, whose buffer each child would inherit.
        for line in jobs:
            if not (child := os.fork()):
                return json.loads(line)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


def _become(arguments, cwd, env, folder):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, name in enumerate(_STREAMS):
        os.dup2(opened := os.open(Path(folder, name), os.O_RDWR | os.O_CREAT), number)
        os.close(opened)
    if arguments[0] == "-m":
        sys.argv, sys.path[0] = arguments[1:], cwd
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[0] = arguments, str(Path(arguments[0]).resolve().parent)
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    sys.path[0] = ""
    import surefoot.cli
    import surefoot.models.http
    import surefoot.testing  # noqa: F401

    gc.freeze()  # Or each child would go through all of that as it ends.
    _become(*_next_job())
