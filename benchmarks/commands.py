"""The CPU time of whole commands, start-up included, with 100,000 runs stored. Run: python benchmarks/commands.py

The journal is that of viewer.py. Each figure is the lower of two, since the first go may have to compile modules.
"""

import asyncio
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import viewer

from surefoot import configure

# It stands for the code of a tenth of the runs, of which 2,000 wait for approval.
AGENT = """
from surefoot import Agent, tool
from surefoot.testing import TestModel

@tool(requires_approval=True)
def refund(order: int) -> str:
    return "Refunded."

agent = Agent("agent1", llm=TestModel("yes", call_tools=[]), tools=[refund], planning="never")
"""
COMMANDS = [
    "--help",
    "runs list",
    "runs list --label env=live",
    "runs list --needs-attention",
    "runs show long",
    "runs export long",
    "runs pending",
    "cost",
    "cost --by customer",
    "limits",
    "holds",
    "audit --limit 50",
    "audit",
    "audit --csv",
    "audit --verify",
    "run shop:agent Hello",
    "check shop:agent",
    "check shop:agent --runs",
    "eval shop:agent 100.csv",
    "eval shop:agent 1000.csv",
]


def cpu_of(command: str, folder: Path) -> float:
    """The seconds of CPU time that a command takes."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    words = [sys.executable, "-m", "surefoot", *command.split()]
    subprocess.run(words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(folder: Path, journal: Path) -> None:
    os.environ["SUREFOOT_DB"] = str(journal)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    (folder / "shop.py").write_text(AGENT)
    for count in (100, 1000):
        (folder / f"{count}.csv").write_text("task,expected\n" + "".join(f"Order {n}?,yes\n" for n in range(count)))
    for command in COMMANDS:
        print(f"{command:36}{min(cpu_of(command, folder) for _ in range(2)):6.2f} s", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        path = Path(name, "journal.db")
        configure(db=path)
        asyncio.run(viewer.fill(path))
        measure(Path(name), path)
