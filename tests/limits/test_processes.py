"""Budgets and limits over several processes, some of which are killed."""

import asyncio
import signal

from surefoot import Agent, Budget, Limit, runs, tool
from tests.limits.load import run_load
from tests.support import ROOT, warm
from tests.support.scripts import calls, script

DIES_IN_THE_TOOL = """
import os, signal
from tests.limits.test_processes import desk
desk(lambda: os.kill(os.getpid(), signal.SIGKILL)).run_sync("Refund.", run_id="killed")
"""


def desk(pay):
    @tool(limits=[Limit(1, per="order")])
    def refund(order: int) -> str:
        pay()
        return "paid"

    return Agent("desk", llm=script(calls(("refund", {"order": 1}))), tools=[refund], budgets=[Budget(1)], memory=False)


async def test_lost_replies_and_kills_pass_no_budget_and_no_limit(either, tmp_path):
    outcome = await run_load(tmp_path, processes=2, each=15, kills=1, lost=0.05, seed=1)
    outcome.check()
    assert outcome.kills == 1 and outcome.counted > 0.75 * outcome.budget


async def test_a_frozen_process_holds_others_up_only_for_its_lease(monkeypatch, waits_for_room):
    code = DIES_IN_THE_TOOL.replace("SIGKILL", "SIGSTOP")
    with warm.Process("-c", code, cwd=ROOT) as child:
        try:
            await asyncio.to_thread(child.wait_until_frozen)
            waiting = asyncio.create_task(desk(lambda: None).run("Refund."))
            await waits_for_room.wait()
            assert not waiting.done()
            monkeypatch.setattr("surefoot.journal.owner.LEASE", 0.1)
            assert "limit of 1 call" in (await waiting).content
        finally:
            child.kill()


async def test_a_call_cut_off_by_a_kill_stays_counted_and_holds_nobody_up():
    child = await asyncio.to_thread(warm.python, "-c", DIES_IN_THE_TOOL, cwd=ROOT)
    assert child.returncode == -signal.SIGKILL
    paid = []
    agent = desk(lambda: paid.append(1))
    assert "limit of 1 call for each order" in (await agent.run("Refund.")).content

    (item,) = await runs.pending()
    await runs.resolve("killed", item.id, rerun=True)
    assert (await agent.run("Refund.")).content == "paid"  # Another run got there first, so the rerun is refused.
    assert "limit of 1 call" in (await agent.resume("killed")).content and paid == [1]
