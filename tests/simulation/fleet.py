"""The shop's processes: starting, killing and freezing them, and replacing those that have died."""

import signal
import socket
import subprocess
import threading
from dataclasses import dataclass

from tests.simulation.shop.process import NO_JOURNAL
from tests.support import ROOT, warm

PROGRAM = "tests.simulation.shop.process"
IMPORTED = ("tests.simulation.shop.imports",)
WITH_FRAMEWORKS = ("tests.simulation.shop.framework_imports",)


@dataclass
class Member:
    role: str
    process: warm.Process
    is_stopping: bool = False  # It has been killed, or asked to stop.


class Fleet:
    """`kill`, `freeze` and `thaw` may be called in any thread."""

    def __init__(self, settings, plan, database, log_path):
        self.settings = settings
        self.crashes = []  # The processes that ended of their own accord.
        self._plan = plan
        self.imported = WITH_FRAMEWORKS if plan.has_frameworks else IMPORTED
        self._database = database
        self._log_path = log_path
        self._members = {}
        self._lock = threading.RLock()
        self._listeners = {role: socket.create_server(("127.0.0.1", 0)) for role in ("server", "caller")}

    def __enter__(self):
        for role in self._plan.roles:
            self._start(role)
        return self

    def __exit__(self, *exception):
        with self._lock:
            for member in self._members.values():
                member.process.kill()
                member.process.wait()
            self._members.clear()
        for listener in self._listeners.values():
            listener.close()

    def url(self, role):
        return f"http://127.0.0.1:{self._listeners[role].getsockname()[1]}"

    def pids(self, *roles):
        """Of the processes with these roles, or of all."""
        with self._lock:
            return [pid for pid, member in self._members.items() if not roles or member.role in roles]

    def has_died(self, pid):
        with self._lock:
            return pid not in self._members or self._members[pid].process.poll() is not None

    def kill(self, pid):
        self._send(pid, signal.SIGKILL, stops=True)

    def terminate(self, pid):
        self._send(pid, signal.SIGTERM, stops=True)

    def freeze(self, pid):
        self._send(pid, signal.SIGSTOP)

    def thaw(self, pid):
        self._send(pid, signal.SIGCONT)

    def replace_the_dead(self):
        with self._lock:
            for pid in filter(self.has_died, self.pids()):
                member = self._members.pop(pid)
                if not member.is_stopping and member.process.returncode != NO_JOURNAL:
                    self.crashes.append(f"The {member.role} {pid} ended with code {member.process.returncode}.")
                self._start(member.role)

    def _send(self, pid, number, stops=False):
        with self._lock:
            if member := self._members.get(pid):
                member.is_stopping |= stops
                member.process.send_signal(number)

    def _start(self, role):
        env = {"SUREFOOT_DB": self._database.address, **self.settings.as_environment()}
        with self._log_path.open("a") as log:
            files = {"stdin": self._listeners.get(role, subprocess.PIPE), "stdout": log, "stderr": log}
            process = warm.Process(
                "-m", PROGRAM, role, *self._plan.ways_to_pay, cwd=ROOT, env=env, imported=self.imported, **files
            )
        if process.stdin:
            process.stdin.close()
        self._members[process.pid] = Member(role, process)
