"""Processes full of concurrent runs that share one tenant's budget and limits, judged from outside the library.

The provider keeps the bill, and the refund tool appends to a plain file. benchmarks/limits.py runs this at full size.
"""

import asyncio
import json
import random
import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from surefoot import Agent, Budget, Limit, Model, ModelSettings, Price, RunContext, runs, tool
from surefoot.errors import BudgetExceededError, ProviderError, RunBusyError, RunPaused
from tests.support import ROOT, warm
from tests.support.provider import Call, Provider, Say

ACME, GLOBEX = {"tenant": "acme"}, {"tenant": "globex"}
BYSTANDERS = 2  # Runs of another tenant, in each process.


@dataclass
class Outcome:
    budget: float
    bill: float  # The provider's, for acme.
    reported: float  # runs.cost
    counted: float  # budget.used
    daily_limit: Decimal
    refunds: list[tuple[int, Decimal]]
    refunded: Decimal  # limit.used
    ends: dict[str, list[tuple[str, float]]]  # For each tenant, how each run ended and after how many seconds.
    kills: int
    lost: int

    def check(self):
        """What holds whatever goes wrong."""
        orders, total = [order for order, _ in self.refunds], sum(amount for _, amount in self.refunds)
        assert self.bill <= self.counted + 1e-12 and self.counted <= self.budget
        assert orders and len(orders) == len(set(orders))
        assert total == self.refunded <= self.daily_limit
        assert {how for how, _ in self.ends["globex"]} == {"done"}
        assert "spent" in {how for how, _ in self.ends["acme"]} <= {"done", "spent"}


def brain(request):
    """Asks for each refund again in the same reply, spelled as a string, and once more in a later turn."""
    tenant, order, amount = request.task.split()
    refunds = [Call("refund", {"order": spelling, "amount": amount}) for spelling in (int(order), order)]
    turn = sum(message["role"] == "assistant" for message in request.messages)
    if tenant == "globex" or turn > 1:
        return Say("word " * 250, delay=0.02)
    return Say("word " * 100, refunds[turn:], delay=0.02)


def rules(size, zone):
    """Each has room for about half of what `size` runs want."""
    budget = Budget(0.05 + 0.005 * size, per="tenant", period="month", timezone=zone)
    return budget, Limit(Decimal(5 * size // 4), of="amount", per="tenant", period="day", timezone=zone)


def desk(job):
    budget, daily = rules(job["size"], job["zone"])

    @tool(limits=[Limit(1, per="order"), daily])
    async def refund(ctx: RunContext, order: int, amount: Decimal) -> str:
        await asyncio.sleep(0.01)
        with open(job["ledger"], "a") as ledger:
            ledger.write(f"{ctx.run_id} {order} {amount}\n")
        await asyncio.sleep(0.01)
        return "paid"

    given = dict(job["model"])
    model = Model(given.pop("id"), **given | {"price": Price(*given["price"])})
    controls = {"budgets": [budget], "settings": ModelSettings(max_tokens=400), "planning": "never"}
    return Agent("desk", llm=model, tools=[refund], memory=False, **controls), budget, daily


async def see_through(agent, job, run_id, labels):
    """Start a run, or go on with it. A cut-off refund is looked up in the ledger, as a person would."""
    chance, started = random.Random(run_id), time.monotonic()
    task = f"{labels['tenant']} {chance.randrange(job['size'] // 2)} {chance.randrange(100, 2000) / 100:.2f}"
    while True:
        try:
            await agent.run(task, run_id=run_id, labels=labels)
            return labels["tenant"], "done", time.monotonic() - started
        except BudgetExceededError:
            return labels["tenant"], "spent", time.monotonic() - started
        except RunPaused as paused:
            happened = any(line.split()[0] == run_id for line in Path(job["ledger"]).read_text().splitlines())
            for item in paused.pending:
                await runs.resolve(run_id, item.id, **{"result": "paid"} if happened else {"rerun": True})
        except (RunBusyError, ProviderError):
            await asyncio.sleep(0.1)


async def work(job):
    agent, name = desk(job)[0], job["name"]
    own = [see_through(agent, job, f"{name}-{n}", ACME) for n in range(job["each"])]
    others = [see_through(agent, job, f"{name}-other-{n}", GLOBEX) for n in range(BYSTANDERS)]
    Path(job["ledger"]).with_name(f"{name}.json").write_text(json.dumps(await asyncio.gather(*own, *others)))


def start(job, number):
    return warm.Process("-m", "tests.limits.load", json.dumps(job | {"name": f"p{number}"}), cwd=ROOT)


async def run_load(folder, processes, each, *, kills=0, lost=0.0, seed=0):
    """SUREFOOT_DB names the journal. `lost` is the share of replies that are billed and never arrive."""
    chance, size, ledger = random.Random(seed), processes * each, folder / "ledger"
    ledger.write_text("")
    zone = "UTC" if 2 < datetime.now(UTC).hour < 21 else "Asia/Tokyo"  # Far from midnight.
    with Provider(
        brain, price=(0.3, 15, 0.3, 0.3), faults=lambda request: "lost" if chance.random() < lost else None
    ) as provider:
        job = {"model": provider.model_arguments(), "ledger": str(ledger), "size": size, "each": each, "zone": zone}
        children, killed = [start(job, number) for number in range(processes)], 0
        moments = sorted(chance.sample(range(2, size), kills))  # As numbers of requests.
        try:
            while alive := [number for number, child in enumerate(children) if child.poll() is None]:
                if killed < kills and len(provider.requests) >= moments[killed] and ledger.stat().st_size:
                    children[number := chance.choice(alive)].kill()
                    children[number].wait()
                    children[number], killed = start(job, number), killed + 1
                await asyncio.sleep(0.005)
        finally:
            for child in children:
                child.kill()
                child.wait()
    assert not any(child.returncode for child in children)
    ends = {"acme": [], "globex": []}
    for number in range(processes):
        for tenant, *end in json.loads((folder / f"p{number}.json").read_text()):
            ends[tenant].append(tuple(end))
    _, budget, daily = desk(job)
    return Outcome(
        budget=budget.dollars,
        bill=float(sum(request.cost for request in provider.requests if request.cost and "acme" in request.task)),
        reported=await runs.cost(labels=ACME),
        counted=await budget.used(**ACME),
        daily_limit=daily.most,
        refunds=[(int(order), Decimal(amount)) for _, order, amount in map(str.split, ledger.read_text().splitlines())],
        refunded=await daily.used(**ACME),
        ends=ends,
        kills=killed,
        lost=sum(request.fault == "lost" for request in provider.requests),
    )


if __name__ == "__main__":
    asyncio.run(work(json.loads(sys.argv[1])))
