"""After `runs.erase` the database holds nothing of a customer, and all that it held of the others."""

import asyncio
import random
import re
import sqlite3
import threading
from contextlib import closing

import pytest

from surefoot import Agent, Budget, Limit, Wait, runs, tool
from surefoot.errors import RunBusyError, RunCancelledError, RunPaused, UsageError
from surefoot.skills import Skill, StepResult, arun_skill
from surefoot.testing import FunctionModel
from surefoot.worker import Worker
from tests.journal.helpers import command, everything_stored, load_release_journal, posix, sql
from tests.support.provider import Call, Provider
from tests.support.scripts import calls, task_of

pytestmark = posix
PICTURE = b"\x89PNG\r\n\x1a\n" + b"photo " * 400


def look_up(name: str) -> str:
    return f"{name} is {name}@example.org, of 1 {name} Street"


def answer(messages, info):
    """For the task `tool name`."""
    wanted, name = str(task_of(messages)).split()[:2]
    return f"Done for {name}." if messages[-1]["role"] == "tool" else calls((wanted, {"name": name}))


def desk(*tools):
    return Agent("desk", llm=FunctionModel(answer), tools=[look_up, *tools], memory=False)


def of(name, conversation=None):
    return {"labels": {"tenant": "acme", "customer": name}, "conversation_id": conversation}


async def test_erasing_a_customer_leaves_no_trace_of_any_kind_of_run(either, postgres):
    def refund(name: str) -> str:
        return "refunded"

    def ask(name: str) -> Wait:
        return Wait(prompt=f"Which size, {name}?", key=f"size-{name}")

    def brain(request):
        if request.messages[-1]["role"] == "tool":
            return f"Told {request.results[-1]}"
        wanted, name = request.task.split("::")[1:3]
        return Call(wanted, {"name": name})

    budget = Budget(10, per="customer")
    counted = tool(look_up, limits=[Limit(50, per="name"), Limit(50, per="customer", name="by customer")])
    tools = [counted, tool(refund, requires_approval=True), ask]
    with Provider(brain) as provider:
        agent = Agent("desk", llm=provider.model(), tools=tools, budgets=[budget], memory=False)
        anonymous = Agent("desk", llm=provider.model(), tools=[look_up], memory=False)
        for name in ("zelda", "yorick"):
            task = f"I am {name}, {name}@example.org ::look_up::{name}::"
            await agent.run(task, run_id=f"{name}-old", **of(name, f"{name}-old-chat"))
            await runs.delete(f"{name}-old")  # Its conversation stays, with no run to find it by.
            await anonymous.run(task, run_id=f"{name}-1", conversation_id=f"{name}-chat")  # Before they signed in.
            await agent.run(task, run_id=f"{name}-2", files=[PICTURE + name.encode()], **of(name, f"{name}-chat"))
            await anonymous.fork(f"{name}-1", at=2)
            await agent.fork(f"{name}-2", at=2)
            for pausing in ("refund", "ask"):
                with pytest.raises(RunPaused):
                    await agent.run(task.replace("look_up", pausing), **of(name))
            await runs.signal(f"size-{name}", f"large for {name}")
            async with Worker([agent]) as worker:
                await (await worker.submit(agent, task, **of(name, f"{name}-queue"))).result()
    spent, used = await runs.cost(), await budget.used(customer="zelda")
    yoricks = await runs.list(labels={"customer": "yorick"}), await runs.conversation("yorick-chat")
    assert b"zelda" in everything_stored(postgres) and used > 0

    assert await runs.erase(labels={"tenant": "acme", "customer": "zelda"}) == 7
    stored = everything_stored(postgres)
    assert b"zelda" not in stored and b"yorick@example.org" in stored and len(sql("SELECT id FROM files")) == 1
    assert (await runs.list(labels={"customer": "yorick"}), await runs.conversation("yorick-chat")) == yoricks
    assert len(await runs.list()) == 7 and await runs.conversation("yorick-old-chat")
    assert (await runs.cost(), await budget.used(customer="zelda")) == (pytest.approx(spent), used)
    assert await runs.erase(labels={"customer": "zelda"}) == 0


async def test_runs_that_were_paused_queued_or_under_way_do_not_bring_a_customer_back(either, postgres):
    entered, go_on = threading.Semaphore(0), threading.Event()

    def slow(name: str) -> str:
        entered.release()
        go_on.wait()
        return look_up(name)

    agent = desk(slow, tool(look_up, name="careful", requires_approval=True))
    with pytest.raises(RunPaused) as paused:
        await agent.run("careful zelda", **of("zelda", "c1"))
    async with Worker([agent]) as worker:
        try:
            direct = asyncio.create_task(agent.run("slow zelda", **of("zelda", "c2")))
            left = asyncio.create_task(agent.run("slow zelda", **of("zelda")))
            handles = [await worker.submit(agent, "slow zelda", **of("zelda", "c3")) for _ in range(2)]
            for _ in range(3):
                await asyncio.to_thread(entered.acquire)
            left.cancel()  # Its tool goes on, and would have its result recorded late.
            await asyncio.wait([left])
            assert await runs.erase(labels={"customer": "zelda"}) == 5
        finally:
            go_on.set()
        with pytest.raises(RunCancelledError):
            await direct
        for handle in handles:
            with pytest.raises((RunCancelledError, UsageError)):
                await handle.result()
    with pytest.raises(UsageError, match="no run"):
        await agent.resume(paused.value.run_id)
    assert b"zelda" not in everything_stored(postgres)
    assert await runs.list() == await runs.pending() == await runs.conversation("c2") == []


async def test_erasing_a_conversation_takes_its_runs_and_their_forks(either, postgres):
    agent = desk()
    for name in ("zelda", "yorick"):
        await agent.run(f"look_up {name}", run_id=name, **of("same", f"chat of {name}"))
    fork = await agent.fork("zelda", at=2)
    await agent.fork(fork.trace_id, at=2)
    await runs.delete(fork.trace_id)
    assert await runs.erase(labels={"customer": "other"}, conversation_id="chat of zelda") == 0
    assert await runs.conversation("chat of zelda")
    assert command("runs", "erase", "--conversation", "chat of zelda") == (0, "Erased 2 runs.\n")
    assert b"zelda" not in everything_stored(postgres) and [run.id for run in await runs.list()] == ["yorick"]


async def test_another_customers_run_in_the_same_conversation_goes_on_without_what_was_erased(either, postgres):
    agent = desk(tool(look_up, name="careful", requires_approval=True))
    await agent.run("look_up zelda", **of("zelda", "shared"))
    with pytest.raises(RunPaused) as paused:
        await agent.run("careful yorick", run_id="r", **of("yorick", "shared"))
    assert await runs.erase(labels={"customer": "zelda"}) == 1
    await runs.approve("r", paused.value.pending[0].id)
    result = await agent.resume("r")
    assert result.content == "Done for yorick." and "(erased)" in str(result.messages)
    assert b"zelda" not in everything_stored(postgres)


async def test_a_run_that_works_for_many_customers_goes_once_it_has_ended(either, postgres):
    agent = desk(tool(look_up, name="careful", requires_approval=True))

    async def each_customer(ctx):
        for name, wanted in ctx.entry.items():
            await agent.run(f"{wanted} {name}", **of(name, f"{name}-chat"))
        return StepResult("Done.")

    nightly = Skill("nightly", each_customer)
    await arun_skill(nightly, {"zelda": "look_up"}, run_id="ended")
    await arun_skill(nightly, {"yorick": "look_up"}, run_id="another's")
    with pytest.raises(RunPaused):
        await arun_skill(nightly, {"zelda": "look_up", "yorick": "careful"}, run_id="paused")
    with pytest.raises(RunBusyError, match="these runs: paused"):
        await runs.erase(labels={"customer": "zelda"})
    assert {run.id for run in await runs.list()} == {"another's", "paused"}
    await runs.cancel("paused")
    assert await runs.erase(labels={"tenant": "acme", "customer": "zelda"}) == 1
    assert b"zelda" not in everything_stored(postgres) and await runs.conversation("yorick-chat")


async def test_no_copy_of_a_row_stays_in_the_unused_space_of_a_page(db):
    """SQLite overwrites a row that is deleted, but not the copies that it left behind as it moved between pages."""
    await runs.list()
    rng, names = random.Random(1), [f"customer-{n:03}" for n in range(300)]
    rows = [(name, seq, "x" * rng.randrange(500)) for seq in range(20) for name in rng.sample(names, 300)]
    with closing(sqlite3.connect(db)) as other, other:
        other.execute("PRAGMA secure_delete = ON")
        other.executemany("INSERT INTO entries VALUES (?, 1, ?, ?)", rows)
        other.executemany("DELETE FROM entries WHERE run_id = ?", [(name,) for name in names[:250]])
    sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def traces():
        return set(re.findall(rb"customer-\d{3}", everything_stored())) - {name.encode() for name in names[250:]}

    assert traces()
    await runs.erase(labels={"customer": "anyone"})
    assert not traces()


async def test_a_conversation_of_the_first_release_can_be_erased(either, postgres):
    load_release_journal()
    names = [name for (name,) in sql("SELECT DISTINCT id FROM conversations")]
    assert sum([await runs.erase(conversation_id=name) for name in names]) > len(names) > 0
    assert sql("SELECT * FROM exchanges") == sql("SELECT * FROM vault WHERE holder NOT LIKE 'run %'") == []


async def test_so_can_one_that_a_sub_agent_held_in_the_first_release(either, postgres):
    load_release_journal()
    copy = "SELECT 'inner', 'chat 2/@night clerk/', 1, messages FROM conversations WHERE exchange = 'short-1 '"
    sql(f"INSERT INTO conversations {copy}")
    assert await runs.erase(conversation_id="inner") == 1
    assert "chat" not in [run.id for run in await runs.list()]


@pytest.mark.parametrize("given", [{}, {"labels": {}}, {"labels": {"customer": None}}, {"conversation_id": ""}])
async def test_erase_has_to_be_told_what_to_erase(given):
    await desk().run("look_up zelda")
    with pytest.raises(UsageError):
        await runs.erase(**given)
    assert command("runs", "erase")[0] == 2 and len(await runs.list()) == 1
