"""Who is working on a run, and whether they are still alive."""

import os
import socket
import time
from contextlib import suppress
from functools import cache

LEASE = 30.0  # An owner on another machine counts as dead after this many silent seconds.
NOBODY = ""  # The owner of a run that was given up before its end could be written.

active: set[str] = set()  # The owners in this process.


@cache
def _machine() -> str:
    """Names the set of processes whose ids mean the same as ours: containers on one host differ."""
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return f"{socket.gethostname()}|{namespace}"


def new_owner() -> str:
    return f"{_machine()} {os.getpid()} {os.urandom(6).hex()}"


def is_alive(owner: str, claimed: float, updated: float) -> bool:
    if owner == NOBODY:
        return False
    machine, pid, _ = owner.rsplit(" ", 2)
    if machine != _machine():
        return time.time() - updated < LEASE
    if int(pid) == os.getpid():
        return owner in active
    import psutil

    try:
        process = psutil.Process(int(pid))
        # A process born after the claim has only inherited the id. Birth times are good to about a second.
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() <= claimed + 2
    except psutil.NoSuchProcess:
        return False
    except psutil.Error:
        return time.time() - updated < LEASE
