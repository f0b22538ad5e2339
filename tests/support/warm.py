"""Runs a Python program in a new process, forked from one that has imported Surefoot and done nothing else.

Importing takes most of a short program's time, and the tests run hundreds. Tests of starting up use `subprocess`.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import warnings
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import psutil

_IMPORTED = (
    *(f"surefoot.cli.{name}" for name in ("check", "controls", "deciding", "evaluating", "serving", "stored")),
    "surefoot.models.providers.http",
    "surefoot.testing",
    "surefoot.worker.fleet",
    "psycopg",
    "pytest",
)
_starting = threading.Lock()


class Process:
    """Like `subprocess.Popen` of `python ARGUMENTS`, with text in its pipes. `env` adds to this process's.

    The arguments are `-m MODULE`, `-c CODE` or a file, and then the program's own. `-W error` may come first.
    `imported` names the modules that it need not import.
    """

    def __init__(self, *arguments, cwd=None, env=None, stdin=None, stdout=None, stderr=None, imported=_IMPORTED):
        self.stdin = self.stdout = self.stderr = self.returncode = None
        self._link, theirs = socket.socketpair()
        with ExitStack() as passed:
            descriptors = [passed.enter_context(theirs).fileno()]
            for number, (name, given) in enumerate({"stdin": stdin, "stdout": stdout, "stderr": stderr}.items()):
                if given == subprocess.PIPE:
                    read, write = os.pipe()
                    ours, given = (read, write) if number else (write, read)
                    setattr(self, name, os.fdopen(ours, "r" if number else "w", encoding="utf-8"))
                    passed.callback(os.close, given)
                descriptors.append(number if given is None else given if isinstance(given, int) else given.fileno())
            with _starting:
                socket.send_fds(_parent(imported), [b"."], descriptors)
        job = [[*map(str, arguments)], os.path.abspath(cwd or "."), {**os.environ, **(env or {})}]
        self._link.sendall(json.dumps(job).encode())
        self._link.shutdown(socket.SHUT_WR)
        self.pid = _receive(self._link)

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._link], [], [], timeout)[0]:
            with self._link:
                self.returncode = _receive(self._link)
        return self.returncode

    def wait(self):
        return self.poll(timeout=None)

    def wait_until_frozen(self):
        while psutil.Process(self.pid).status() != psutil.STATUS_STOPPED:
            assert self.poll(0.01) is None

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, failed, *_):
        if failed:
            self.kill()
        for pipe in filter(None, (self.stdin, self.stdout, self.stderr)):
            pipe.close()
        self.wait()


def python(*arguments, stdin=b"", cwd=None, env=None):
    """Like `subprocess.run`, for a `Process`."""
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        os.pwrite(given.fileno(), stdin, 0)
        with Process(*arguments, cwd=cwd, env=env, stdin=given, stdout=out, stderr=errors) as process:
            process.wait()
        printed = (os.pread(file.fileno(), 2**26, 0).decode() for file in (out, errors))
        return subprocess.CompletedProcess(arguments, process.returncode, *printed)


def _receive(link):
    return int(link.recv(12, socket.MSG_WAITALL))


@cache
def _parent(imported):
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-X", "utf8", __file__, str(theirs.fileno()), *imported]
        parent = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=[theirs.fileno()])
    atexit.register(parent.communicate)
    atexit.register(ours.close)
    return ours


def _next_job():
    """Returns only in the new process. One in between waits for that, and reports its id and its exit code."""
    with socket.socket(fileno=int(sys.argv[1])) as jobs:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while (descriptors := socket.recv_fds(jobs, 1, 4)[1]) and os.fork():
            for descriptor in descriptors:
                os.close(descriptor)
    if not descriptors:
        os._exit(0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with socket.socket(fileno=descriptors[0]) as link, link.makefile("rb") as said:
        job, child = json.load(said), os.fork()
        for number, descriptor in enumerate(descriptors[1:]):
            if not child:
                os.dup2(descriptor, number)
            os.close(descriptor)
        if not child:
            return job
        link.sendall(b"%12d" % child)
        link.sendall(b"%12d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        os._exit(0)


def _become(arguments, cwd, env):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[1:1] = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    if arguments[0] == "-W":
        warnings.simplefilter(arguments[1])
        arguments = arguments[2:]
    if arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        sys.modules["__main__"] = main = type(sys)("__main__")
        exec(arguments[1], vars(main))
    elif arguments[0] == "-m":
        sys.argv, sys.path[0] = arguments[1:], cwd
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[0] = arguments, str(Path(arguments[0]).resolve().parent)
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    sys.path[0] = ""
    gc.disable()
    for name in sys.argv[2:]:
        importlib.import_module(name)
    gc.freeze()  # Or each child would go through all of that as it ends.
    gc.enable()
    _become(*_next_job())
