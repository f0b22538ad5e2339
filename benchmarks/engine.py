"""What only Surefoot is measured on: a parallel plan, memory over many runs, and a crowd of runs at once.

python benchmarks/engine.py
"""

import asyncio
import gc
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from worker import Bench

from surefoot import Agent, configure
from surefoot.testing import FunctionModel

# step: (seconds that its tool takes, the steps that it depends on)
PLAN = {
    "a": (0.10, ""), "b": (0.45, ""), "c": (0.20, ""), "d": (0.40, "a"), "e": (0.10, "b"), "f": (0.15, "c"),
    "g": (0.35, "f"), "h": (0.10, "d"), "i": (0.30, "e"), "j": (0.25, "h"), "k": (0.10, "g"), "l": (0.15, "ijk"),
}  # fmt: skip


def critical_path(step: str) -> float:
    seconds, needs = PLAN[step]
    return seconds + max(map(critical_path, needs), default=0)


def planner(messages: list[dict], info: dict) -> str | dict:
    if messages[-1]["role"] == "tool":
        return "Done."
    if step := re.match(r"Step (\w):", messages[-1]["content"]):
        return {"tool_calls": [{"name": "work", "arguments": {"step": step[1]}}]}
    dag = [{"id": name, "description": f"Do {name}", "depends_on": list(needs)} for name, (_, needs) in PLAN.items()]
    return {"tool_calls": [{"name": "decompose", "arguments": {"needs_decomposition": True, "dag": dag}}]}


async def plan() -> str:
    async def work(step: str) -> None:
        await asyncio.sleep(PLAN[step][0])

    agent, times = Agent("plan", llm=FunctionModel(planner), tools=[work], memory=False), []
    for _ in range(5):
        start = time.perf_counter()
        assert len((await agent.run("Go")).tool_calls_made) == len(PLAN)
        times.append(time.perf_counter() - start)
    taken, least = statistics.median(times), max(map(critical_path, PLAN))
    return f"A 12-step plan: {taken:.3f} s, {taken / least:.2f} times its critical path of {least:.2f} s"


async def soak(bench: Bench) -> str:
    sizes = []
    for _ in range(10):
        for _ in range(100):
            await asyncio.gather(*(bench.ask(1) for _ in range(20)))
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    return f"Memory after 2,000, 10,000 and 20,000 runs: {sizes[0]:.1f}, {sizes[4]:.1f} and {sizes[9]:.1f} MB"


async def crowd(bench: Bench) -> str:
    start = time.perf_counter()
    await asyncio.gather(*(bench.ask(2, latency=0.2) for _ in range(10_000)))
    seconds, size = time.perf_counter() - start, psutil.Process().memory_info().rss / 2**20
    return f"10,000 runs at once, with a limit of 1,024 file handles: all right in {seconds:.1f} s, {size:.0f} MB"


async def main(url: str) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    bench = Bench("surefoot", url, quick=False)
    bench.workload = "loop"
    bench.agent = bench.new_agent()
    for measurement in (plan(), soak(bench), crowd(bench)):
        print(await measurement, flush=True)


if __name__ == "__main__":
    command, pipe = [sys.executable, Path(__file__).with_name("server.py")], subprocess.PIPE
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as server,
    ):
        configure(db=Path(folder, "journal.db"))
        asyncio.run(main(server.stdout.readline().strip()))
