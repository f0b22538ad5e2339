"""What budgets and limits cost, and that they hold under load. Run: python -m benchmarks.limits [PART...]

The parts are overhead, counter, reports and load. They need PostgreSQL's server programs.
"""

import asyncio
import os
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from surefoot import Agent, Budget, Limit, Model, Price, runs, tool
from surefoot.journal import open_journal
from surefoot.journal.reading import reports
from surefoot.testing import FunctionModel
from tests.limits.load import run_load
from tests.support.servers import PostgresServer

ACME = {"tenant": "acme"}
STORED = 100_000


@contextmanager
def scripted_server() -> Iterator[Model]:
    command = [sys.executable, str(Path(__file__).with_name("server.py"))]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        yield Model("openai/bench", base_url=server.stdout.readline().strip(), api_key="none", price=Price(3, 15))


async def lookup_a(key: str, size: int) -> str:
    return "x" * size


async def overhead(name: str) -> None:
    """CPU and transactions for a run with five tool rounds, in alternating batches with and without a Budget."""
    db, transactions = (await open_journal()).db, [0]
    transact = db._transact

    def counting(*arguments: object, **keywords: object) -> object:
        transactions[0] += 1
        return transact(*arguments, **keywords)

    db._transact = counting
    with scripted_server() as model:
        choices = {"without": [], "with": [Budget(1_000, per="tenant", period="month")]}
        cpu, made = {key: [] for key in choices}, {key: [] for key in choices}
        for _ in range(40):
            for key, budgets in choices.items():
                agent = Agent("bench", llm=model, tools=[lookup_a], memory=False, budgets=budgets)
                before, transactions[0] = time.process_time(), 0
                for number in range(5):
                    await agent.run(f"id={number} rounds=5 size=200", labels=ACME)
                cpu[key].append((time.process_time() - before) * 200)
                made[key].append(transactions[0] / 5)
    db._transact = transact
    added = statistics.median(b / a for a, b in zip(cpu["without"], cpu["with"], strict=True)) - 1
    figures = (
        f"{key} {statistics.median(cpu[key]):.1f} ms, {statistics.median(made[key]):g} transactions" for key in cpu
    )
    print(f"{name}: a run {'; '.join(figures)}; a Budget adds {added:.1%}")


async def call_for(seconds: float, start: float, is_limited: bool) -> int:
    """Keep 30 runs of ten tool calls going. Returns how many calls were made."""
    made = 0

    @tool(limits=[Limit(10**9, per="tenant", period="day")] if is_limited else [])
    async def pay() -> str:
        nonlocal made
        made += start <= time.time() < start + seconds
        return "paid"

    def think(messages: list, info: dict) -> str | dict:
        return "Done." if messages[-1]["role"] == "tool" else {"tool_calls": [{"name": "pay", "arguments": {}}] * 10}

    async def keep_going() -> None:
        while time.time() < start + seconds:
            await agent.run("Pay.", labels=ACME)

    agent = Agent("bench", llm=FunctionModel(think), tools=[pay], memory=False, planning="never")
    await asyncio.sleep(start - 1 - time.time())
    await asyncio.gather(*(keep_going() for _ in range(30)))
    return made


def counter(seconds: float = 5) -> None:
    for is_limited in (False, True):
        call = f"call_for({seconds}, {time.time() + 8}, {is_limited})"
        code = f"import asyncio; from benchmarks.limits import call_for; print(asyncio.run({call}))"
        children = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) for _ in range(2)]
        rate = sum(int(child.communicate()[0]) for child in children) / seconds
        print(f"PostgreSQL, 2 processes, {'one counter' if is_limited else 'no limit'}: {rate:.0f} tool calls a second")


def fill(path: str) -> None:
    """Runs one a minute into the past, over 10 agents, 3 models, 200 tenants and 20,000 customers, each summed up."""
    chance, now, rows, sums = random.Random(0), time.time(), [], []
    for number in range(STORED):
        run_id, agent, at = f"{chance.getrandbits(96):024x}", f"agent{number % 10}", now - 60 * (STORED - number)
        rows.append((run_id, agent, at, at, at, at))
        labels = (("", ""), ("tenant", f"t{chance.randrange(200)}"), ("customer", f"c{chance.randrange(20_000)}"))
        sums += [(*label, at, run_id, at + 5, agent, f"model{number % 3}") for label in labels]
    with closing(sqlite3.connect(path)) as db, db:
        db.executemany(
            "INSERT INTO runs (id, agent, task, status, epoch, owner, claimed, started, updated, summed, cost) "
            "VALUES (?, ?, '', 'done', 1, '', ?, ?, ?, ?, 0.01)",
            rows,
        )
        db.executemany("INSERT INTO spending VALUES (?, ?, ?, ?, 0, ?, ?, ?, 3, 1e10, 2000, 300, 0, 0)", sums)


async def report_times() -> None:
    journal = await open_journal()
    fill(os.environ["SUREFOOT_DB"])
    assert await runs.cost() == STORED / 100
    cases = {
        "runs.cost()": runs.cost,
        "runs.cost() of a tenant": lambda: runs.cost({"tenant": "t7"}),
        "by agent, model and day": lambda: reports.breakdown(journal, {}),
        "by 200 tenants": lambda: reports.spend_by_label(journal, "tenant", {}),
        "by 20,000 customers": lambda: reports.spend_by_label(journal, "customer", {}),
        "by a tenant's customers": lambda: reports.spend_by_label(journal, "customer", {"tenant": "t7"}),
    }
    for name, case in cases.items():
        times = []
        for _ in range(5):
            before = time.process_time()
            await case()
            times.append(time.process_time() - before)
        print(f"{STORED:,} runs, {name}: {statistics.median(times) * 1000:.0f} ms of CPU")


async def load(name: str, folder: Path, *, faults: bool) -> None:
    outcome = await run_load(folder, 4, 60, kills=6 * faults, lost=0.05 * faults)
    outcome.check()
    assert faults or (outcome.bill >= 0.75 * outcome.budget and abs(outcome.reported - outcome.bill) < 1e-12)
    acme, globex = (max(seconds for _, seconds in outcome.ends[tenant]) for tenant in ("acme", "globex"))
    print(
        f"{name}, 4 x 60 runs, {outcome.kills} kills, {outcome.lost} lost replies: billed ${outcome.bill:.6f} of "
        f"${outcome.budget:g} ({outcome.bill / outcome.budget:.1%}), runs.cost ${outcome.reported:.6f}; "
        f"{len(outcome.refunds)} refunds of {outcome.refunded} under {outcome.daily_limit}; "
        f"slowest run {acme:.1f} s, and of another tenant {globex:.1f} s"
    )


def main(parts: list[str]) -> None:
    with PostgresServer() as postgres, tempfile.TemporaryDirectory() as top:

        def fresh(name: str) -> Path:
            folder = Path(tempfile.mkdtemp(dir=top))
            os.environ["SUREFOOT_DB"] = postgres.schema() if name == "PostgreSQL" else str(folder / "journal.db")
            return folder

        for name in ("SQLite", "PostgreSQL"):
            if "overhead" in parts:
                fresh(name)
                asyncio.run(overhead(name))
            for faults in (False, True) if "load" in parts else ():
                asyncio.run(load(name, fresh(name), faults=faults))
        if "counter" in parts:
            fresh("PostgreSQL")
            counter()
        if "reports" in parts:
            fresh("SQLite")
            asyncio.run(report_times())


if __name__ == "__main__":
    main(sys.argv[1:] or ["overhead", "counter", "reports", "load"])
