"""An agent whose tool notes each payment in the file that LEDGER names, and the ways that tests run it.

As a script it is a parent that uses the journal, forks a worker and ends. `app` is for a WSGI server.
"""

import asyncio
import multiprocessing
import os
import sys
import time
from pathlib import Path

import psutil

from surefoot import Agent, RunContext
from tests.support.scripts import calls, script


async def pay(ctx: RunContext) -> str:
    with open(os.environ["LEDGER"], "a") as ledger:
        print(ctx.run_id, file=ledger)
    await asyncio.sleep(0)
    return "paid"


def clerk(**options):
    return Agent("clerk", **{"llm": script(calls("pay")), "tools": [pay], "memory": False} | options)


def payments():
    ledger = Path(os.environ["LEDGER"])
    return ledger.read_text().split() if ledger.exists() else []


def journal_handles():
    """This process's open journal files and connections to a server."""
    me = psutil.Process()
    files = [file.path for file in me.open_files() if "journal.db" in file.path]
    ports = [link.raddr.port for link in me.net_connections("tcp") if link.raddr]
    return files + [port for port in ports if f":{port}/" in os.environ["SUREFOOT_DB"]]


def preloaded():
    clerk().run_sync("Pay.", run_id="master")
    assert journal_handles()
    inherited = {}

    def app(environ, start_response):
        handles = inherited.setdefault(os.getpid(), journal_handles())
        clerk().run_sync("Pay.", run_id=environ["QUERY_STRING"])
        start_response("200 OK", [])
        return [f"{os.getpid()} {handles}".encode()]

    return app


def work(parent, begun):
    print(journal_handles(), flush=True)
    clerk().run_sync("Pay.", run_id="0")
    begun.set()
    while os.getppid() == parent:
        time.sleep(0.01)
    for n in range(1, 20):
        clerk().run_sync("Pay.", run_id=str(n))


if __name__ == "__main__":
    clerk().run_sync("Pay.", run_id="parent")
    assert journal_handles()
    begun, parent = multiprocessing.get_context("fork").Event(), os.getpid()
    if os.fork() == 0:  # A `multiprocessing.Process` would keep its parent from ending. It leaves in the same way.
        work(parent, begun)
        os._exit(0)
    begun.wait()
    clerk().run_sync("Pay.", run_id="parent-again")
    sys.exit()
