"""How long `runs.check` takes on 1,000 paused runs, each of which has shipped an order and waits to refund it.

python benchmarks/deploys.py
"""

import asyncio
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from surefoot import Agent, configure, runs, tool
from surefoot.errors import RunPaused
from surefoot.testing import FunctionModel

RUNS = 1000


def answer(messages: list[dict], info: dict) -> dict:
    name = "refund" if messages[-1]["role"] == "tool" else "ship"
    return {"tool_calls": [{"name": name, "arguments": {"order": 7}}]}


async def act(order: int) -> str:
    return "Done."


def desk(instructions: str, refund: str = "refund") -> Agent:
    tools = [tool(act, name="ship"), tool(act, name=refund, requires_approval=True)]
    return Agent("desk", instructions, llm=FunctionModel(answer), tools=tools, memory=False)


async def main() -> None:
    old = desk("Be kind.")
    for number in range(RUNS):
        with suppress(RunPaused):
            await old.run(f"Refund customer{number}@example.org")
    for change, new in {"a new prompt": desk("Be brief."), "a renamed tool": desk("Be kind.", "pay_back")}.items():
        wall, cpu = time.perf_counter(), time.process_time()
        verdicts = Counter(run.verdict for run in await runs.check(new))
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(f"With {change}: {dict(verdicts)} in {wall:.1f} s ({cpu:.1f} s of CPU)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        configure(db=Path(folder, "journal.db"))
        asyncio.run(main())
