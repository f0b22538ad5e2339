"""The memory and time of a large stored evaluation.

    python benchmarks/evals.py [CASES ...]

Each size runs in a process of its own, with a new journal on disk and the default guards. A trial is two replies from a
scripted model and one recorded tool result, and its answer has 200 characters.
"""

import asyncio
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from surefoot import Agent, configure, evals
from surefoot.testing import FunctionModel


def refund(order: str) -> str:
    raise AssertionError("An evaluation must not run this.")


def reply(messages, info):
    if messages[-1]["role"] == "tool":
        return f"{messages[-1]['content']} Thank you for your patience".ljust(200, ".")
    return {"tool_calls": [{"name": "refund", "arguments": {"order": messages[-1]["content"].split()[-1]}}]}


def case(order):
    done = f"Refunded {order}."
    return evals.Case(f"Please refund {order}", done, calls=[evals.Call("refund", {"order": order}, done)])


async def measure(count, folder):
    configure(db=folder / "journal.db")
    agent, cases = Agent("desk", llm=FunctionModel(reply), tools=[refund]), [case(f"A{n}") for n in range(count)]
    began = time.process_time()
    report = await evals.evaluate(agent, cases, [evals.contains, evals.same_calls], name="large")
    cpu = time.process_time() - began
    assert report.pass_rate == 1, report
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    stored = sum(file.stat().st_size for file in folder.iterdir()) / 2**20
    print(f"{count:8,}{peak:18.0f}{1000 * cpu / count:20.1f}{stored:14.0f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        with tempfile.TemporaryDirectory() as scratch:
            asyncio.run(measure(int(sys.argv[2]), Path(scratch)))
    else:
        print(f"{'Cases':>8}{'Peak memory, MB':>18}{'CPU per trial, ms':>20}{'Journal, MB':>14}", flush=True)
        for size in sys.argv[1:] or ["200", "2000", "20000"]:
            subprocess.run([sys.executable, __file__, "--one", size], check=True)
