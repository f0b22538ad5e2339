"""How CPU, memory and the journal grow in a long conversation and in a long run. See docs/long-runs.md.

python benchmarks/long_runs.py [conversation]
"""

import asyncio
import sqlite3
import statistics
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from surefoot import Agent, configure, tool
from surefoot.models import client_of
from surefoot.testing import FunctionModel

WINDOW = 32_000  # Tokens.
WORDS = "The parcel left the warehouse on Tuesday, and should arrive by the end of the week. "


def with_window(answer: Callable[[], object]) -> FunctionModel:
    """A scripted model that writes a summary when it is asked for one, and otherwise gives `answer()`."""
    model = FunctionModel(lambda messages, info: answer() if "Summarise" not in messages[0]["content"] else WORDS * 10)
    client_of(model).window = lambda: WINDOW
    return model


async def conversation() -> None:
    agent = Agent("chat", llm=with_window(lambda: WORDS * 12))
    took = []
    for turn in range(1650):
        began = time.process_time()
        await agent.run(f"Message {turn}. {WORDS * 3}", conversation_id="c")
        took.append((time.process_time() - began) * 1000)
    # A turn's cost rises and falls between two summaries, so each figure is the mean of the 100 turns around it.
    for turn in (100, 200, 400, 800, 1600):
        print(f"Turn {turn}: {statistics.mean(took[turn - 50 : turn + 50]):.1f} ms of CPU")


async def long_run(calls: int, folder: Path, *, traces_memory: bool) -> str:
    configure(db=folder / f"{calls}-{traces_memory}.db")
    numbers = iter(range(calls))

    def next_call() -> object:
        number = next(numbers, None)
        return "Done." if number is None else {"tool_calls": [{"name": "fetch", "arguments": {"number": number}}]}

    fetch = tool(lambda number: f"{number} {WORDS * 48}", name="fetch")
    agent = Agent("long", llm=with_window(next_call), tools=[fetch], max_turns=calls + 1, memory=False)
    if traces_memory:
        tracemalloc.start()
    began = time.process_time()
    result = await agent.run("Fetch them all.")
    seconds = time.process_time() - began
    assert len(result.tool_calls_made) == calls
    if traces_memory:
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return f"{peak / calls / 1000:.1f} kB of memory"
    with closing(sqlite3.connect(folder / f"{calls}-False.db")) as db:
        (stored,) = db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
    return f"{seconds * 1000 / calls:.1f} ms of CPU, {stored / calls / 1000:.1f} kB of journal"


async def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        configure(db=Path(name) / "conversation.db")
        await conversation()
        for calls in () if "conversation" in sys.argv else (375, 750, 1500):
            figures = [await long_run(calls, Path(name), traces_memory=traces) for traces in (False, True)]
            print(f"For each of {calls} calls with results of 4 kB:", ", ".join(figures))


asyncio.run(main())
