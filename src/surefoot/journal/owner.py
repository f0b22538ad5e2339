"""Who is working on a run, and whether they are still alive.

An owner is one attempt of one process at a run. Its name has three words: the machine, the process id, and a random
part, which on Linux ends with when that process was started.
"""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from surefoot.journal.db.connection import Connection

LEASE = 30.0  # An owner on another machine counts as dead after this many silent seconds.
NOBODY = ""  # The owner of a run that was given up before its end could be written.
_AFTER_A_STEP = 5.0  # Living owners have all written again this many seconds after the clock was set.

active: set[str] = set()  # The owners in this process.


def new_owner() -> str:
    """A name for a new owner in this process."""
    pid = os.getpid()
    return f"{_machine()} {pid} {os.urandom(6).hex()}/{_own_birth(pid)}"


def is_alive(owner: str, claimed: float, updated: float) -> bool:
    """Whether an owner may still be working. It took the run at `claimed`, and last wrote at `updated`."""
    if owner == NOBODY:
        return False
    machine, pid, rest = owner.rsplit(" ", 2)
    if machine != _machine():
        return silence_since(updated) < LEASE
    if int(pid) == os.getpid():
        return owner in active
    import psutil

    birth = rest.partition("/")[2]
    try:
        process = psutil.Process(int(pid))
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        # A process that was born later has only inherited the id.
        if birth:
            return _birth(int(pid)) == birth
        return process.create_time() <= claimed + 2  # That is good to about a second.
    except psutil.NoSuchProcess:
        return False
    except psutil.Error:
        return silence_since(updated) < LEASE


def quick_look() -> Callable[[str, float, float], bool]:
    """`is_alive` for many owners at one moment. It asks the system only once about each living process."""
    living: set[tuple[str, str, str]] = set()

    def is_alive_now(owner: str, claimed: float, updated: float) -> bool:
        if owner == NOBODY:
            return False
        machine, pid, rest = owner.rsplit(" ", 2)
        process = (machine, pid, rest.partition("/")[2])
        if process in living:
            return True
        answer = is_alive(owner, claimed, updated)
        if answer and machine == _machine() and int(pid) != os.getpid():  # Other owners are judged one by one.
            living.add(process)
        return answer

    return is_alive_now


def runs_under_way(db: Connection) -> list[str]:
    """The ids of the runs whose owners are alive. It works on a journal of any format."""
    rows = db.execute("SELECT id, owner, claimed, updated FROM runs WHERE status = 'running' ORDER BY id").fetchall()
    return [run_id for run_id, owner, claimed, updated in rows if is_alive(owner, claimed, updated)]


def silence_since(moment: float) -> float:
    """How many seconds have passed since an owner wrote at `moment`. Compare leases with this.

    A step of the clock, or the machine's sleep, does not count until living owners have had time to write again.
    """
    return time.time() - moment - _clock.recent_step()


def start_of_lease() -> float:
    """The moment since which an owner must have written, if it is not to count as silent."""
    return time.time() - LEASE - _clock.recent_step()


class _Clock:
    """Notices when the time of day jumps ahead of the monotonic clock."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()
        self._step = 0.0
        self._noticed_at = 0.0

    def recent_step(self) -> float:
        now = time.monotonic()
        offset = time.time() - now
        if offset - self._offset > 1:
            self._step = offset - self._offset
            self._noticed_at = now
        elif offset - self._offset < -1 or now - self._noticed_at > _AFTER_A_STEP:
            self._step = 0.0
        self._offset = offset
        return self._step


_clock = _Clock()


@cache
def _machine() -> str:
    """Names the set of processes whose ids mean the same as ours: containers on one host differ."""
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return f"{socket.gethostname()}|{namespace}"


def _birth(pid: int) -> str:
    """In which boot, and how many ticks into it, Linux started a process. Empty on other systems.

    The time of day that Linux gives for it moves whenever the clock is set.
    """
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot, open(f"/proc/{pid}/stat", "rb") as status:
            after_name = status.read().rpartition(b")")[2].split()
            return f"{boot.read(6)}{int(after_name[19]):x}"
    except (OSError, IndexError):
        return ""


_own_birth = cache(_birth)
