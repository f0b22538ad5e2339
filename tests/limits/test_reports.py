"""What was spent, and what is used of each count, as the library and the command report them."""

import asyncio
import json
import sqlite3
import threading
import time
from contextlib import closing
from datetime import timedelta
from decimal import Decimal

import pytest
from click.testing import CliRunner

from surefoot import Agent, Budget, Limit, runs, tool
from surefoot.cli import main
from surefoot.errors import RunPaused
from tests.support import ROOT, warm
from tests.support.provider import Call, Provider
from tests.support.scripts import stored_bytes


@pytest.fixture
def provider():
    def brain(request):
        return "Done." if request.results else Call("refund", {"order": "ZEBRA-1", "amount": "12.50"})

    with Provider(brain) as provider:
        yield provider


def desk(provider, *budgets, **options):
    def refund(order: str, amount: Decimal) -> str:
        return "paid"

    return Agent("desk", llm=provider.model(), tools=[tool(refund, **options)], budgets=budgets, memory=False)


def bill(requests):
    return pytest.approx(float(sum(request.cost for request in requests)), abs=1e-12)


async def surefoot(*arguments, code=0):
    done = await asyncio.to_thread(CliRunner().invoke, main, arguments)
    assert done.exit_code == code, done.output
    return json.loads(done.stdout) if "--json" in arguments else done.output


async def test_cost_is_right_for_a_run_that_is_under_way_paused_or_resumed(either, provider):
    arrived, go, think = threading.Event(), threading.Event(), provider.brain
    agent, acme = desk(provider, requires_approval=True), {"tenant": "acme"}
    with pytest.raises(RunPaused) as paused:
        await agent.run("Refund.", run_id="r", labels=acme)
    assert await runs.cost(acme) == bill(provider.requests)

    between, provider.brain = time.time(), lambda request: (arrived.set(), go.wait(60), think(request))[-1]
    await runs.approve("r", paused.value.pending[0].id)
    resumed = asyncio.create_task(agent.resume("r"))
    await asyncio.to_thread(arrived.wait, 60)
    assert await runs.cost(acme) == pytest.approx((await runs.get("r")).cost)
    assert (await surefoot("cost", "--json"))["total"]["cost_is_exact"] is False
    go.set()
    await resumed
    assert await runs.cost(acme) == await runs.cost(since=timedelta(hours=1)) == bill(provider.requests)
    assert await runs.cost(acme, since=between) == bill(provider.requests[1:])
    assert await runs.cost({"tenant": "globex"}) == await runs.cost(since=time.time()) == 0


DIES_IN_ITS_THIRD_CALL = """
import itertools, json, os, signal, sys
from surefoot import Agent
from surefoot.models import Model, Price

count = itertools.count(1)

def refund(order: str, amount: float) -> str:
    if next(count) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return "paid"

given = json.loads(sys.argv[1])
model = Model(given["id"], base_url=given["base_url"], api_key=given["api_key"], price=Price(*given["price"]))
Agent("desk", llm=model, tools=[refund]).run_sync("Refund.", run_id="killed")
"""


async def test_a_list_has_all_that_a_killed_run_has_cost(either, provider):
    provider.brain = lambda request: Call("refund", {"order": f"ZEBRA-{len(provider.requests)}", "amount": 5})
    await asyncio.to_thread(warm.python, "-c", DIES_IN_ITS_THIRD_CALL, json.dumps(provider.model_arguments()))
    assert len(provider.requests) == 3
    assert [run.cost for run in await runs.list()] == [bill(provider.requests)]
    await runs.cancel("killed")
    assert [run["cost"] for run in await surefoot("runs", "list", "--json")] == [bill(provider.requests)]


async def test_what_deleted_runs_spent_stays_without_their_names(either, provider, db):
    budget = Budget(1, per="customer")
    agent = desk(provider, budget, limits=[limit := Limit(9, per=["customer", "order"])])
    for run_id, customer in {"walrus-run": "narwhal", "other": "c2", "kept": "c2"}.items():
        await agent.run("Refund.", run_id=run_id, labels={"tenant": "acme", "customer": customer})
    await runs.delete("other")
    await runs.delete("walrus-run")
    assert b"narwhal" not in stored_bytes(db) and b"walrus" not in stored_bytes(db)
    await agent.run("Refund.", run_id="other", labels={"tenant": "globex", "customer": "c3"})

    first = bill(provider.requests[:2])
    assert await runs.cost({"tenant": "acme"}) == bill(provider.requests[:6])
    assert await runs.cost({"tenant": "acme", "customer": "narwhal"}) == first
    assert await budget.used(customer="narwhal") == first and await limit.used(customer="c2", order="ZEBRA-1") == 2
    report = await surefoot("cost", "--by", "customer", "--label", "tenant=acme", "--json")
    assert [(row["customer"], row["calls"]) for row in report["by_customer"]] == [("c2", 4), ("(deleted runs)", 2)]

    await runs.prune(timedelta(0))
    assert await runs.cost() == bill(provider.requests) and await budget.used(customer="narwhal") == first


async def test_the_commands_take_labels_and_show_what_is_used(either, provider, tmp_path, monkeypatch):
    limits = [Limit(1, per="order"), Limit(500, of="amount", per="tenant", period="day")]
    agent = desk(provider, Budget(200, per="tenant", period="month"), limits=limits)
    monkeypatch.setattr("surefoot.cli.running.load", lambda target: agent)
    assert "No Budget or Limit" in await surefoot("limits")
    assert "no such label" in await surefoot("run", "desk", "Refund.", code=2)
    assert "NAME=VALUE" in await surefoot("run", "desk", "Refund.", "--label", "acme", code=2)
    for tenant in ("acme", "a=b"):
        await surefoot("run", "desk", "Refund.", "--label", f"tenant={tenant}", "--label", "team=red")
    await desk(provider).run("Refund.")

    listed = await surefoot("runs", "list", "--label", "tenant=a=b", "--json")
    assert [run["labels"] for run in listed] == [{"tenant": "a=b", "team": "red"}]
    report = await surefoot("cost", "--by", "tenant", "--json")
    assert {row["tenant"]: row["calls"] for row in report["by_tenant"]} == {"acme": 2, "a=b": 2, "(no label)": 2}
    assert report["total"]["cost"] == bill(provider.requests)
    assert (await surefoot("cost", "--label", "tenant=acme", "--json"))["by_agent"][0]["cost"] == bill(
        provider.requests[:2]
    )
    assert (await surefoot("cost", "--by", "model", "--json"))["by_model"][0]["calls"] == 6

    budget, daily = await surefoot("limits", "--label", "tenant=acme", "--json")
    assert (budget["used"], budget["most"], budget["keys"]) == (bill(provider.requests[:2]), 200, {"tenant": "acme"})
    assert (daily["name"], daily["counts"], daily["used"]) == ("refund", "amount a day for each tenant", 12.5)
    shown = await surefoot("limits", "--limit", "1")
    assert "tenant=acme" in shown and "order=#" in shown and "has 1 more" in shown
    assert "order=ZEBRA-1" in await surefoot("limits", "--label", "order=ZEBRA-1")


async def test_a_format_1_journal_is_summed_up_as_it_is_opened(db):
    with closing(sqlite3.connect(db)) as connection:
        connection.executescript((ROOT / "tests/formats/format-1/journal.sql").read_text(encoding="utf-8"))
    details = [await runs.get(run.run_id) for run in await runs.list(limit=1000)]
    asked = [e for run in details for e in run.effects if e.kind == "ask" and e.attempts and not e.inherited]
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute("DELETE FROM entries")  # So the answer can come only from the sums.
    total = (await surefoot("cost", "--json"))["total"]
    assert total["calls"] == len(asked) and total["cost"] == pytest.approx(sum(run.cost for run in details)) != 0
