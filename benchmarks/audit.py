"""What the audit record costs a run, and how long a million records take to check.

Run: python -m benchmarks.audit [PART...]. The parts are cost, which needs valgrind, and million, which needs
PostgreSQL's server programs.
"""

import asyncio
import gc
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.limits import ACME, lookup_a, scripted_server
from surefoot import Agent, runs
from surefoot.journal import open_journal
from surefoot.journal.controls.audit import AuditRecord
from surefoot.journal.db import sqlite
from surefoot.kernel.oversight import Oversight
from tests.support.servers import PostgresServer

RECORDS = 1_000_000
RUNS = 100

# It runs in a process of its own, whose peak of memory is then that of the check.
CHECK = """
import asyncio, re, time
from surefoot import runs

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024

asyncio.run(runs.holds())
before, cpu, began = peak(), time.process_time(), time.monotonic()
head = asyncio.run(runs.verify_audit())
cpu, seconds = time.process_time() - cpu, time.monotonic() - began
print(f"{head.partition('-')[0]} records in {seconds:.1f} s, {cpu:.1f} s of CPU")
print(f"Memory grew by {peak() - before:.0f} MB")
"""


async def count_runs(is_audited: bool) -> None:
    """Under callgrind: count the instructions of some runs with five side effects each, once the code is warm."""
    # Otherwise the disk's speed decides whether a sync goes to a thread, and a full collection may fall on one side.
    sqlite._QUICK_SYNC_ALONE = math.inf
    gc.disable()
    if not is_audited:
        Oversight.records_for = lambda self, entry: []
    with scripted_server() as model:
        agent = Agent("bench", llm=model, tools=[lookup_a], memory=False)
        for state, count in (("on", 10), ("off", RUNS)):
            for number in range(count):
                await agent.run(f"id={number} rounds=5 size=200", labels=ACME)
            subprocess.run(["callgrind_control", "-i", state, str(os.getpid())], check=True, capture_output=True)
    assert len(await runs.audit()) == 5 * (10 + RUNS) * is_audited


def instructions(folder: Path, side: str) -> float:
    output = folder / f"{side}.out"
    callgrind = ["valgrind", "-q", "--tool=callgrind", "--instr-atstart=no", f"--callgrind-out-file={output}"]
    environment = os.environ | {"SUREFOOT_DB": str(folder / f"{side}.db"), "PYTHONHASHSEED": "0"}
    subprocess.run([*callgrind, sys.executable, "-m", "benchmarks.audit", side], env=environment, check=True)
    return int(re.search(r"^totals: (\d+)", output.read_text(), re.MULTILINE)[1]) / RUNS / 1e6


async def fill() -> None:
    journal = await open_journal()
    arguments = {"invoice": "INV-1042", "account": "NW-4471", "amount": "25000.00"}
    record = AuditRecord("call", run_id="0123456789abcdef", tool="pay", arguments=arguments, agent="payables")
    record.labels = ACME
    record.approved_by = ["ann", "bob"]
    for _ in range(RECORDS // 2000):
        await journal.db.write(lambda db: journal.audit.append(db, [record] * 2000), durable=False)


def million(name: str, where: str) -> None:
    os.environ["SUREFOOT_DB"] = where
    began = time.process_time()
    asyncio.run(fill())
    print(f"{name}: written with {time.process_time() - began:.0f} s of CPU", flush=True)
    subprocess.run([sys.executable, "-c", CHECK], check=True)


def main(parts: list[str]) -> None:
    if parts[0] in ("with", "without"):
        asyncio.run(count_runs(parts[0] == "with"))
        return
    with tempfile.TemporaryDirectory() as top:
        if "cost" in parts:
            without, audited = (instructions(Path(top), side) for side in ("without", "with"))
            print(f"A five-round run takes {without:.2f} million instructions without the audit record,")
            print(f"and {audited:.2f} million with it: {audited / without - 1:.1%} more")
        if "million" in parts:
            million("SQLite", str(Path(top, "journal.db")))
            with PostgresServer() as postgres:
                million("PostgreSQL", postgres.schema())


if __name__ == "__main__":
    main(sys.argv[1:] or ["cost", "million"])
