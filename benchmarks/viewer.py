"""How quickly the viewer answers with 100,000 runs stored. Run: python benchmarks/viewer.py"""

import asyncio
import io
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing, redirect_stdout, suppress
from pathlib import Path

import aiohttp
from yarl import URL

from surefoot import Agent, configure
from surefoot.journal.store import RUN_COLUMNS
from surefoot.testing import FunctionModel
from surefoot.viewer import serve

RUNS = 100_000
REPEATS = 15


def look_up(order: int) -> str:
    return f"Order {order}: " + "one kettle, delivered on Monday. " * 6


async def record(name: str, turns: int) -> None:
    """Store a real run of `turns` tool calls. Its agent and its id are both `name`."""

    def think(messages: list, info: dict) -> str | dict:
        done = sum(message["role"] == "tool" for message in messages)
        return "Done." if done == turns else {"tool_calls": [{"name": "look_up", "arguments": {"order": done}}]}

    agent = Agent(name, "Help.", llm=FunctionModel(think), tools=[look_up], max_turns=turns + 1, planning="never")
    await agent.run("Where are my orders?", run_id=name)


def multiply(path: Path, copies: int) -> None:
    """Copy the short run with all its entries, one a minute into the past, over ten agents. One in 100 has failed."""
    with closing(sqlite3.connect(path)) as db, db:
        numbers = f"WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {copies})"
        db.execute(
            f"{numbers} INSERT INTO runs ({RUN_COLUMNS}) "
            "SELECT printf('copy%06d', i), 'agent' || (i % 10), task || ' Ticket ' || i, "
            "IIF(i % 100, 'done', 'failed'), epoch, owner, claimed, started - 60 * i, updated - 60 * i, cost, "
            "cost_budget FROM n, runs WHERE id = 'short'"
        )
        db.execute(
            f"{numbers} INSERT INTO entries SELECT printf('copy%06d', i), epoch, seq, data "
            "FROM n CROSS JOIN entries WHERE run_id = 'short'"
        )


async def timings(path: Path) -> dict[str, float]:
    await record("short", 2)
    await record("long", 500)
    multiply(path, RUNS - 2)
    with redirect_stdout(io.StringIO()) as printed:
        serving = asyncio.create_task(serve())
        while not printed.getvalue() and not serving.done():
            await asyncio.sleep(0.01)
    url = URL(printed.getvalue().split()[-1])
    cases = {
        "list": ("runs", {}, 50),
        "list, 90,000 runs back": ("runs", {"at": time.time() - 90_000 * 60, "after": "x"}, 50),
        "list by a rare agent": ("runs", {"agent": "long"}, 1),
        "list by agent and status": ("runs", {"agent": "agent0", "status": "failed"}, 50),
        "list by agent and status, no match": ("runs", {"agent": "agent1", "status": "failed"}, 0),
        "search that reads every run": ("runs", {"search": "ticket 99998"}, 1),
        "run page, 5 calls": ("run", {"run": "copy050001"}, 5),
        "run page, 1,001 calls": ("run", {"run": "long"}, 1001),
    }
    found = {}
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        for name, (page, query, expected) in cases.items():
            times = []
            for _ in range(REPEATS):
                start = time.perf_counter()
                async with session.get(url.with_path(f"/api/{page}").with_query({**url.query, **query})) as response:
                    data = await response.json()
                times.append((time.perf_counter() - start) * 1000)
            assert len(data["runs" if page == "runs" else "rows"]) == expected, name
            found[name] = statistics.median(times)
    serving.cancel()
    with suppress(asyncio.CancelledError):
        await serving
    return found


def measure() -> dict[str, float]:
    """The median milliseconds from request to parsed answer, over HTTP, for each case."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        configure(db=(path := Path(folder, "journal.db")))
        try:
            return asyncio.run(timings(path))
        finally:
            configure(db=None)


if __name__ == "__main__":
    print(f"{f'Viewer with {RUNS:,} runs':36}{'median':>10}")
    for case, milliseconds in measure().items():
        print(f"{case:36}{milliseconds:7.1f} ms")
