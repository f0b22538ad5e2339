"""How quickly the viewer's pages answer with 100,000 runs stored. Run: python benchmarks/viewer.py

The runs are copies of real ones, all within the 30 days that the spending page opens on. They have ten agents, three
models, 20,000 conversations and the labels env (one value), tenant (200) and customer (20,000). 2,000 wait for
approval. A limit has a counter for each run and a budget has one for each customer. The audit has a record
for each run. Two evaluations have 1,000 cases.
"""

import asyncio
import io
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, redirect_stdout, suppress
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import aiohttp
from yarl import URL

from surefoot import Agent, configure, evals, tool
from surefoot.errors import RunPaused
from surefoot.journal import open_journal
from surefoot.journal.controls.audit import AuditRecord
from surefoot.journal.money.counters import key_hash
from surefoot.journal.search import search_text
from surefoot.testing import FunctionModel
from surefoot.viewer import serve

RUNS = 100_000
CASES = 1000
REPEATS = 7
TARGET_MS = 200
GAP = 24  # Seconds between runs.
TASK = "Hello, the kettle that I ordered last week came with a broken lid. Where are my other orders?"

Size = Callable[[Any], int]


def look_up(order: int) -> str:
    return f"Order {order}: " + "one kettle, delivered on Monday. " * 6


@tool(requires_approval=True)
def refund(order: int) -> str:
    return "Refunded."


async def record(name: str, turns: int, called: str = "look_up") -> None:
    """Store a real run of `turns` tool calls. Its agent and its id are both `name`."""

    def think(messages: list, info: dict) -> str | dict:
        done = sum(message["role"] == "tool" for message in messages)
        return "Done." if done == turns else {"tool_calls": [{"name": called, "arguments": {"order": done}}]}

    agent = Agent(name, llm=FunctionModel(think), tools=[look_up, refund], max_turns=turns + 1, planning="never")
    with suppress(RunPaused):
        await agent.run(TASK, run_id=name)


async def evaluate(name: str, wrong_every: int) -> None:
    model = FunctionModel(lambda messages, info: "yes" if int(messages[-1]["content"]) % wrong_every else "no")
    cases = [evals.Case(str(number), "yes") for number in range(CASES)]
    await evals.evaluate(Agent("judged", llm=model, memory=False, planning="never"), cases, name=name)


def multiply(path: Path, secret: bytes) -> None:
    """Of each 100 copies, one has failed and two are paused. One task in ten is not ASCII."""
    statements = [
        f"""CREATE TEMP TABLE n AS WITH RECURSIVE up (i) AS (SELECT {RUNS} UNION ALL SELECT i - 1 FROM up WHERE i > 1)
            SELECT i, printf('%08x%016d', i * 2654435761 % 4294967296, i) AS run, 'agent' || (i % 10) AS who,
            IIF(i % 50 = 1, 'paused', 'short') AS source, {time.time()} - {GAP} * i AS at, 't' || (i % 200) AS tenant,
            'c' || (i * 7919 % 20000) AS customer, '{TASK}' || IIF(i % 10, '', ' Émile') || ' Ticket ' || i AS text
            FROM up""",
        """INSERT INTO runs (id, agent, task, status, epoch, owner, claimed, started, updated, cost, max_cost,
            labels, conversation_id, attention, search_text, summed)
            SELECT run, who, text, IIF(i % 100, status, 'failed'), epoch, owner, claimed, at, at, 0.01, max_cost,
            json_object('env', 'live', 'tenant', tenant, 'customer', customer), 'chat' || (i / 5),
            IIF(i % 500 = 7, 'A side effect failed.', NULL), search_text(text), claimed
            FROM n CROSS JOIN runs ON id = source""",
        """INSERT INTO entries SELECT run, epoch, seq, data FROM (SELECT * FROM n ORDER BY run)
            CROSS JOIN entries ON run_id = source""",
        """INSERT INTO pending (run_id, id, kind, asked, item)
            SELECT run, id, kind, at, item FROM n CROSS JOIN pending ON run_id = source""",
    ]
    for name, value in (("", "''"), ("env", "'live'"), ("tenant", "tenant"), ("customer", "customer")):
        statements += [f"INSERT INTO labels SELECT run, '{name}', {value}, at FROM n"] * bool(name)
        statements.append(
            f"INSERT INTO spending SELECT '{name}', {value}, at, run, 0, at + 5, who, 'model' || (i % 3), 3, "
            "1e6 * (i * 31 % 9973), 2000, 300, 0, 1500 FROM n"
        )
    for kind, key, value in (("limit", "order", "run"), ("budget", "customer", "customer")):
        statements.append(
            f"INSERT INTO counters SELECT key_hash('id', {value}), '{kind}', 'refund', 'for each {key}', "
            f"json_object('{key}', key_hash('{key}', {value})), NULL, '1000', i % 997, '0', '0' FROM n GROUP BY {value}"
        )
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA cache_size = -500000")
        db.create_function("search_text", 1, search_text)
        db.create_function("key_hash", 2, partial(key_hash, secret))
        with db:
            for statement in statements:
                db.execute(statement)
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def size_of(part: str) -> Size:
    return lambda data: len(data[part])


def cases() -> dict[str, tuple[str, dict[str, object], Size, int]]:
    """Each with its page, its query, and how much the answer must hold."""
    lists = {
        "list": ({}, 50),
        "list, 90,000 runs back": ({"at": time.time() - 90_000 * GAP, "after": "x"}, 50),
        "list by a rare agent": ({"agent": "long"}, 1),
        "list by status": ({"status": "paused"}, 50),
        "list by age": ({"hours": 1}, 50),
        "list by agent and status, no match": ({"agent": "agent1", "status": "failed"}, 0),
        "list of runs that cannot resume": ({"status": "cannot resume"}, 0),
        "list of runs that need attention": ({"status": "needs attention"}, 50),
        "list by conversation": ({"conversation": "chat77"}, 5),
        "list by a label of 5 runs": ({"label.customer": "c7"}, 5),
        "list by a label of 500 runs": ({"label.tenant": "t7"}, 50),
        "list by a label of all runs": ({"label.env": "live"}, 50),
        "search, common words": ({"search": "emile kettle"}, 50),
        "search, the oldest run": ({"search": "ticket 99998"}, 1),
        "search, no match": ({"search": "иванов"}, 0),
    }
    return {
        **{name: ("runs", query, size_of("runs"), size) for name, (query, size) in lists.items()},
        "inbox": ("inbox", {}, size_of("items"), 50),
        "inbox by a label of all runs": ("inbox", {"label.env": "live"}, size_of("items"), 50),
        "inbox, search with no match": ("inbox", {"search": "иванов"}, size_of("items"), 0),
        "header, with the inbox's count": ("header", {}, itemgetter("waiting"), RUNS // 50 + 1),
        "audit": ("audit", {}, size_of("records"), 50),
        "audit of a label of 5 runs": ("audit", {"label.customer": "c7"}, size_of("records"), 5),
        "spending by day, agent and model": ("spending", {}, size_of("days"), 30),
        "the same, of one tenant": ("spending", {"label.tenant": "t7"}, size_of("models"), 3),
        "the same, of a label of all runs": ("spending", {"label.env": "live"}, size_of("models"), 3),
        "spending by 200 tenants": ("spending", {"by": "tenant"}, size_of("values"), 27),
        "spending by 20,000 customers": ("spending", {"by": "customer"}, size_of("values"), 27),
        "the same, of one tenant's": ("spending", {"by": "customer", "label.tenant": "t7"}, size_of("values"), 26),
        "the same, of a label that all have": (
            "spending",
            {"by": "customer", "label.env": "live"},
            size_of("values"),
            26,
        ),
        "budgets and limits": ("limits", {}, size_of("gauges"), 20),
        "the same, of one customer": ("limits", {"label.customer": "c7"}, size_of("gauges"), 1),
        "run, 5 calls": ("run", {"run": "short"}, size_of("rows"), 5),
        "run, 2,001 calls": ("run", {"run": "long"}, size_of("rows"), 2001),
        "one of its rows, opened": ("details", {"run": "long", "address": "2001"}, size_of("blocks"), 3),
        "evaluations": ("evaluations", {}, len, 2),
        "one evaluation": ("evaluation", {"name": "after"}, size_of("cases"), 50),
        "two side by side": ("evaluation", {"name": "after", "baseline": "before"}, size_of("cases"), 50),
    }


async def add_audit_records() -> None:
    journal = await open_journal()
    records = [
        AuditRecord(
            "call", run_id=f"run{i}", tool="refund", arguments={"order": i}, labels={"customer": f"c{i % 20000}"}
        )
        for i in range(RUNS)
    ]
    await journal.db.write(lambda db: journal.audit.append(db, records))


async def fill(path: Path) -> None:
    await record("short", 2)
    await record("long", 1000)
    await record("paused", 1, "refund")
    await evaluate("before", 5)
    await evaluate("after", 7)
    multiply(path, (await open_journal()).key)
    await add_audit_records()


async def timings() -> dict[str, tuple[float, float]]:
    with redirect_stdout(io.StringIO()) as printed:
        serving = asyncio.create_task(serve())
        while not printed.getvalue() and not serving.done():
            await asyncio.sleep(0.01)
    url, found = URL(printed.getvalue().split()[-1]), {}
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        for name, (page, query, size, expected) in cases().items():
            elapsed, used = [], []
            for _ in range(REPEATS):
                start, cpu = time.perf_counter(), time.process_time()
                async with session.get(url.with_path(f"/api/{page}").with_query({**url.query, **query})) as response:
                    data = await response.json()
                elapsed.append(time.perf_counter() - start)
                used.append(time.process_time() - cpu)
            assert size(data) == expected, (name, size(data))
            found[name] = (statistics.median(elapsed) * 1000, statistics.median(used) * 1000)
    serving.cancel()
    with suppress(asyncio.CancelledError):
        await serving
    return found


def measure() -> dict[str, tuple[float, float]]:
    """The median milliseconds from request to parsed answer over HTTP, by the clock and in CPU time, for each case."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        configure(db=(path := Path(folder, "journal.db")))
        try:
            asyncio.run(fill(path))
            return asyncio.run(timings())
        finally:
            configure(db=None)


if __name__ == "__main__":
    print(f"{f'Viewer with {RUNS:,} runs':38}{'clock':>10}{'CPU':>10}")
    for case, (clock, cpu) in measure().items():
        print(f"{case:38}{clock:7.1f} ms{cpu:7.1f} ms{f'  over {TARGET_MS} ms' * (cpu > TARGET_MS)}")
