"""Holds: what they stop, and that nothing is lost or paid twice for it."""

import asyncio
import os
import time
from collections import Counter
from unittest.mock import patch

import pytest

from surefoot import Agent, Approval, Happened, Limit, open_run, runs, tool
from surefoot.errors import OutcomeUnknown, RunPaused, UsageError
from surefoot.journal import open_journal
from surefoot.skills import Skill, StepResult, arun_skill
from surefoot.worker import Worker
from tests.controls import app
from tests.controls.office import Office, paused, sign, story
from tests.fleet.waiting import until
from tests.support import ROOT, warm
from tests.support.scripts import calls, script, stored_bytes

ACME = {"tenant": "acme"}


async def test_a_held_call_keeps_its_approval_and_holds_no_room(either):
    office = Office(requires_approval=Approval(count=2), limits=[once := Limit(1)])
    agent = office.agent(900)
    await sign(await paused(agent.run("Pay.", run_id="r")), "ann", "bob")
    hold = await runs.hold(reason="Call kim@example.org first.", by="olga@example.org")
    assert await runs.holds() == [hold]

    held = await paused(agent.resume("r"))
    assert (held.kind, held.hold_id, held.arguments["amount"]) == ("held", hold.id, 900)
    assert (await paused(agent.resume("r"))).id == held.id == (await runs.pending(kind="held"))[0].id
    with pytest.raises(UsageError, match="goes on once the hold is released"):
        await sign(held, "ann")
    assert (office.paid, await once.used(), await runs.list(needs_attention=True) != []) == ([], 0, True)

    await runs.release(hold.id, by="olga")
    assert (await runs.holds(), await runs.pending()) == ([], [])
    with pytest.raises(UsageError, match="no hold"):
        await runs.release(hold.id)
    assert (await agent.resume("r")).content == "paid"
    assert (office.approved_by, await once.used()) == ([["ann", "bob"]], 1)
    assert (await story())[2:] == ["hold olga@example.org", "release olga", "call done"]


@pytest.mark.parametrize(
    ("filters", "is_held"),
    [
        ({}, True),
        ({"tool": "pay"}, True),
        ({"tool": "transfer"}, True),  # Its former name.
        ({"tool": "refund"}, False),
        ({"agent": "front"}, True),
        ({"agent": "clerk"}, True),
        ({"agent": "old_clerk"}, True),
        ({"agent": "other"}, False),
        ({"labels": ACME}, True),
        ({"labels": {"team": "ap"}}, True),  # Only the sub-agent has it.
        ({"labels": {"tenant": "globex"}}, False),
        ({"tool": "pay", "labels": ACME | {"team": "hr"}}, False),
    ],
    ids=str,
)
async def test_a_hold_stops_what_matches_all_its_filters(filters, is_held):
    office = Office(formerly="transfer", idempotent=True)
    clerk = office.agent(5, name="clerk", formerly="old_clerk")

    @tool(readonly=True)
    async def delegate() -> str:
        return (await clerk.run("Pay.", labels={"team": "ap"})).content

    front = Agent("front", llm=script(calls("delegate")), tools=[delegate])
    hold = await runs.hold(**filters)
    if is_held:
        await paused(front.run("Go.", run_id="r", labels=ACME))
        assert office.paid == []
        await runs.release(hold.id)
    assert (await front.run("Go.", run_id="r", labels=ACME)).content == "paid"
    assert len(office.paid) == 1


async def test_a_call_waits_for_every_hold_and_through_a_cancellation():
    office = Office()
    agent = office.agent(5)
    first, second = await runs.hold(), await runs.hold(tool="pay")
    assert (await paused(agent.run("Pay.", run_id="r"))).hold_id == first.id
    await runs.release(first.id)
    assert (await paused(agent.resume("r"))).hold_id == second.id
    await runs.cancel("r")
    assert (await paused(agent.resume("r"))).hold_id == second.id
    await runs.release(second.id)
    await agent.resume("r")
    assert len(office.paid) == 1


async def test_a_skills_recorded_step_is_held_and_audited():
    sent = []

    def send(ctx):
        sent.append(ctx.entry)
        return StepResult(value="sent")

    skill = Skill("mail", steps=[Skill("send", fn=send, record=True)])
    hold = await runs.hold(agent="mail")
    assert (await paused(arun_skill(skill, "hello", run_id="r", requested_by="rita"))).tool == "send"
    await runs.release(hold.id)
    await arun_skill(skill, "hello", run_id="r")
    (record,) = await runs.audit(tool="send")
    assert (sent, record.outcome, record.arguments["entry"], record.requested_by) == (
        ["hello"],
        "done",
        "hello",
        "rita",
    )


async def test_a_forks_step_can_be_approved_but_not_edited():
    skill = Skill("mail", steps=[Skill("send", fn=lambda ctx: StepResult(value="sent"), record=True)])
    agent = Agent("a", llm=script(calls(("mail", {"entry": "hello"}))), tools=[skill.as_tool()])
    await agent.run("Go.", run_id="r")
    item = await paused(agent.fork("r", at=1))
    with pytest.raises(UsageError, match="cannot be edited"):
        await sign(item, "ann", arguments=item.arguments | {"entry": "goodbye"})
    assert not item.editable


async def test_a_block_on_open_run_is_held_and_audited_and_may_be_edited():
    office = Office(requires_approval=True)

    async def block():
        async with open_run("payables", run_id="r") as run:
            return await run.call(office.pay, {"invoice": "INV-1", "amount": 900}, key="pay")

    await sign(await paused(block()), "ann", arguments={"invoice": "INV-1", "amount": 437})
    hold = await runs.hold(agent="payables", by="olga")
    assert (await paused(block())).arguments["amount"] == 437
    await runs.release(hold.id, by="olga")
    assert [await block(), await block()] == ["paid", "paid"] and office.paid == [("INV-1", 437)]
    assert await story() == ["approved ann", "hold olga", "release olga", "call done"]


async def test_a_repeat_under_the_same_key_is_held_and_a_look_up_is_not():
    holds, attempts, answers = [], [], [None]

    async def pay() -> str:
        attempts.append(1)
        holds.append(await runs.hold(by="olga"))
        raise OutcomeUnknown("No word.")

    options = {"idempotent": True, "reconcile": lambda ctx, arguments: answers.pop()}
    agent = Agent("a", llm=script(calls("pay")), tools=[tool(pay, **options)])
    with patch("surefoot.runs.holding.SETTLING_TIME", 0), pytest.raises(RunPaused):
        await agent.run("Pay.", run_id="r")
    assert {item.kind for item in await runs.pending()} == {"held", "unknown_outcome"}
    answers.append(Happened("paid"))
    assert ((await agent.resume("r")).content, attempts, await runs.pending()) == ("paid", [1], [])
    assert await story() == ["hold olga", "call in_doubt", "resolved reconcile happened", "call done"]


async def test_a_doubt_whose_repeat_was_held_stays_listed_after_the_release(either):
    holds = []

    async def pay() -> str:
        if holds:
            return "paid"
        holds.append(await runs.hold(by="olga"))
        raise OutcomeUnknown("No word.")

    agent = Agent("a", llm=script(calls("pay")), tools=[tool(pay, idempotent=True)])
    with patch("surefoot.runs.holding.SETTLING_TIME", 0), pytest.raises(RunPaused):
        await agent.run("Pay.", run_id="r")
    await runs.release(holds[0].id)
    (doubt,) = (await runs.get("r")).pending
    assert (doubt.kind, await runs.pending()) == ("unknown_outcome", [doubt])
    assert ((await agent.resume("r")).content, await runs.pending()) == ("paid", [])


async def test_a_hold_waits_for_a_call_that_has_just_started_and_lets_it_finish():
    entered, go = asyncio.Event(), asyncio.Event()

    async def slow() -> str:
        entered.set()
        await go.wait()
        return "paid"

    run = asyncio.create_task(Agent("a", llm=script(calls("slow")), tools=[slow]).run("Go."))
    await entered.wait()
    holding = asyncio.create_task(runs.hold())
    await until(runs.holds)
    go.set()
    await holding
    assert await story(tool="slow") == ["call done"] and (await run).content == "paid"


async def test_a_call_that_was_slow_to_begin_looks_at_the_holds_again(monkeypatch):
    """The disk takes so long to sync the start that `hold` gives up waiting for the call."""
    monkeypatch.setattr("surefoot.runs.holding.SETTLING_TIME", 0.02)
    monkeypatch.setattr("surefoot.kernel.oversight.SETTLING_TIME", 0.02)
    database = (await open_journal()).db
    sync, holds = database.sync, []

    async def slow_sync(**options):
        monkeypatch.setattr(database, "sync", sync)
        holds.append(await runs.hold())

    office = Office(limits=[once := Limit(1)])
    agent = office.agent(5)
    agent.on("tool_call")(lambda event: holds or monkeypatch.setattr(database, "sync", slow_sync))
    await office.agent().run("Let the journal learn of the Limit.")
    assert (await paused(agent.run("Pay.", run_id="r"))).kind == "held"
    assert (office.paid, await once.used()) == ([], 0)
    await runs.release(holds[0].id)
    assert (await agent.resume("r")).content == "paid"


async def test_a_hold_adds_no_commit_to_a_run(monkeypatch):
    database = (await open_journal()).db
    commits, commit = [], database.commit
    monkeypatch.setattr(database, "commit", lambda work: (commits.append(1), commit(work))[1])
    monkeypatch.setattr("surefoot.journal.writing.commits.HEARTBEAT", 600)  # A slow run would renew its lease.

    async def commits_of_a_run():
        commits.clear()
        await Office().agent(5).run("Pay.")
        return len(commits)

    without = await commits_of_a_run()
    await runs.hold(tool="refund")
    assert await commits_of_a_run() == without == 4  # Two requests, the call, and the end.


async def test_four_workers_begin_nothing_once_hold_has_returned_and_pay_all_once_after_release(either, tmp_path):
    def ledger():
        file = tmp_path / "ledger"
        return [line.split() for line in file.read_text().splitlines()] if file.exists() else []

    async def statuses():
        return {run.status for run in await runs.list(limit=1000)}

    submitter = Worker([app.payables])
    handles = []

    async def submit(count):
        for tenant in ["acme", "acme", "globex"] * count:
            handles.append(await submitter.submit(app.payables, "Pay.", labels={"tenant": tenant}))

    command = ["-m", "surefoot", "worker", "tests.controls.app:payables", "--embedded", "--concurrency", "4"]
    env = {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    await submit(20)
    with (tmp_path / "log").open("w") as log:
        workers = [warm.Process(*command, cwd=tmp_path, env=env, stderr=log) for _ in range(4)]
    try:
        await until(lambda: len(ledger()) >= 10)
        hold = await runs.hold(labels=ACME)
        returned = time.monotonic()
        await submit(2)

        async def are_all_held_or_done():
            return await statuses() == {"paused", "done"}

        await until(are_all_held_or_done)
        assert {tenant for _, _, tenant, entered in ledger() if float(entered) > returned} == {"globex"}
        assert len(await runs.pending(ACME, "held")) == len(await runs.list(status="paused", limit=1000)) >= 4
        await runs.release(hold.id)
        await asyncio.gather(*(handle.result() for handle in handles))
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    expected = {(handle.run_id, str(part)): 1 for handle in handles for part in range(3)}
    assert Counter((run_id, part) for run_id, part, *_ in ledger()) == expected
    assert len(await runs.audit(tool="pay")) == len(expected)
    await runs.verify_audit()


async def test_a_holds_personal_data_is_encrypted(db, monkeypatch):
    monkeypatch.setenv("SUREFOOT_ENCRYPTION_KEY", "a rather secret key")
    hold = await runs.hold(reason="Ask kim@example.org.", by="olga@example.org")
    assert await runs.holds() == [hold] and b"example.org" not in stored_bytes(db)


@pytest.mark.parametrize("wrong", [{"tool": ""}, {"tool": print}, {"agent": 7}, {"labels": "acme"}, {"reason": None}])
async def test_a_filter_that_is_none_of_its_kind_holds_nothing(wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        await runs.hold(**wrong)
    assert await runs.holds() == []
