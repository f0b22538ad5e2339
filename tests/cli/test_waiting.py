"""Questions, signals and following, from the command line."""

import asyncio
import json
import runpy

import pytest

from surefoot import runs
from surefoot.errors import UsageError
from surefoot.worker import Worker
from tests.cli import shop
from tests.cli.conftest import is_inert, ledger, surefoot, surefoot_json
from tests.cli.test_terminal import without_our_colours
from tests.fleet.waiting import reaches


def test_a_question_is_asked_at_the_terminal_until_the_answer_fits(terminal):
    session = terminal("run", "shop:asker", "Go")
    session.expect("count asks: How many?")
    session.expect("Answer")
    session.type("a few\n")
    session.expect("did not fit")
    session.expect("Answer")
    session.type("-3\n")
    session.expect("Results: -3")
    assert session.finish() == 0 and ledger() == ["count"] and is_inert(without_our_colours(session.text))


async def test_a_submitted_run_is_followed_listed_answered_and_signalled():
    def commands():
        assert "surefoot runs signal payment-A7 VALUE" in surefoot("runs", "follow", "r1", code=3).stderr
        assert "postcode asks: Which postcode?" in surefoot("runs", "pending", "--label", "tenant=acme").stdout
        (question,) = [item for item in surefoot_json("runs", "pending", "--kind", "input") if item["prompt"]]
        surefoot("runs", "answer", "r1", question["id"], "10115")
        surefoot("runs", "signal", "payment-A7", '{"paid": true}')
        return surefoot("runs", "follow", "r1", "--json").stdout

    async with Worker([shop.waiter]) as worker:
        await worker.submit("waiter", "Go", run_id="r1", labels={"tenant": "acme"})
        events = [json.loads(line) for line in (await asyncio.to_thread(commands)).splitlines()]
    assert {event["result"] for event in events if event["type"] == "tool_return" and event["tool"] == "postcode"} == {
        "10115"
    }
    assert events[-1]["result"]["content"] == 'Results: 10115; {"paid":true}'


TENANTS = """
from surefoot import Agent, Budget, RunContext, tool
from surefoot.testing import TestModel

@tool(requires_approval=True)
def pay(ctx: RunContext):
    print(ctx.deps, file=open("ledger", "a"))

def bank(labels, run_id):
    return f"{labels['tenant']}/{run_id}"

desk = Agent("desk", llm=TestModel(), tools=[pay])
capped = desk.clone(budgets=[Budget(1, per="tenant")])
"""


async def test_the_commands_take_a_workers_deps_factory(folder):
    (folder / "tenants.py").write_text(TENANTS)
    code, deps = runpy.run_path("tenants.py"), ("--deps", "tenants:bank")
    async with Worker([code["desk"]], deps=code["bank"]) as worker:
        paused = await reaches(await worker.submit("desk", "Pay.", run_id="r1", labels={"tenant": "acme"}), "paused")
    await worker.submit("desk", "Pay.", run_id="unlabelled")
    checked = surefoot_json("check", "tenants:capped", "--runs", *deps, code=1)["runs"]
    assert [(run["run_id"], run["verdict"]) for run in checked] == [("r1", "continues"), ("unlabelled", "blocked")]
    await runs.approve("r1", paused.pending[0].id)
    surefoot("runs", "resume", "r1", "tenants:desk", *deps)
    assert ledger() == ["acme/r1"]
    with pytest.raises(UsageError, match="needs tenant and customer"):
        Worker([code["desk"]], deps=lambda tenant, customer: None)
