"""No connection, lock or run crosses a fork."""

import asyncio
import gc
import json
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, build_opener

from surefoot import runs
from surefoot.bridge.threads import block_on, in_thread
from tests.journal.helpers import Child, posix, sql
from tests.journal.shop import clerk, payments
from tests.support import ROOT

pytestmark = posix


def test_a_workers_runs_outlive_the_parent_that_forked_it(either):
    # From 3.12 on, Python warns of any fork beside a thread.
    command = [sys.executable, "-W", "ignore:This process:DeprecationWarning", "-m", "tests.journal.shop"]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (said.stdout, said.stderr) == ("[]\n", "")
    ids = ["parent", "0", "parent-again", *map(str, range(1, 20))]
    for run_id in ids:
        clerk().run_sync("Pay.", run_id=run_id)
    assert payments() == ids


def test_the_workers_of_a_preloaded_gunicorn():
    def ask(n):
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/?{n}", timeout=120) as reply:
            return reply.read().decode().split(" ", 1)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, bind = listener.getsockname()[1], f"fd://{listener.fileno()}"
        options = ["--preload", "--workers=2", "--max-requests=5", "--no-control-socket", "--bind", bind]
        command = [sys.executable, "-m", "gunicorn", *options, "tests.journal.shop:preloaded()"]
        server = subprocess.Popen(command, cwd=ROOT, pass_fds=[listener.fileno()])
    try:
        with ThreadPoolExecutor(2) as clients:
            replies = list(clients.map(ask, range(12)))
    finally:
        server.terminate()
        server.wait()
    assert len({pid for pid, _ in replies}) > 2 and {inherited for _, inherited in replies} == {"[]"}
    for n in range(12):
        clerk().run_sync("Pay.", run_id=str(n))
    assert sorted(payments()) == sorted(["master", *map(str, range(12))])


def test_forks_while_another_thread_is_in_the_middle_of_runs(either):
    def keep_running():
        while not enough.is_set():
            done.append(clerk().run_sync("Pay.").trace_id)

    enough, done = threading.Event(), [clerk().run_sync("Pay.").trace_id]
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(keep_running)
        try:
            for _ in range(3):
                done.append(Child(lambda: clerk().run_sync("Pay.").trace_id).result())
        finally:
            enough.set()
        running.result()
    assert sorted(payments()) == sorted(done) == sorted(name for (name,) in sql("SELECT id FROM runs"))
    assert {run.status for run in asyncio.run(runs.list(limit=9999))} == {"done"}


def test_a_fork_inside_a_tool_leaves_the_run_to_the_parent(either):
    def child():
        return clerk().run_sync("Pay.", run_id="own").content, asyncio.run(runs.get("r")).status

    def pay():
        return Child(child).result()

    assert json.loads(clerk(tools=[pay]).run_sync("Pay.", run_id="r").content) == ["paid", "running"]
    assert sql("SELECT id, status, epoch FROM runs ORDER BY id") == [("own", "done", 1), ("r", "done", 1)]


def test_a_child_that_collects_its_copy_of_the_event_loop_leaves_the_parents_working():
    def child():
        clerk().run_sync("Pay.")
        gc.collect()

    def parent():
        clerk().run_sync("Pay.")
        if (pid := os.fork()) == 0:
            child()
            os._exit(0)
        os.waitpid(pid, 0)
        return block_on(in_thread(lambda: time.sleep(0.02) or "woken"))  # No timer is there to wake the loop instead.

    assert Child(parent).result() == "woken"
