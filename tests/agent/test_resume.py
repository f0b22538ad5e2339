import asyncio
import collections
import contextlib
import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from surefoot import Agent, RunContext, configure, runs, tool
from surefoot.errors import JournalError, ReplayMismatchError, RunBusyError, RunCancelledError, RunPaused
from surefoot.testing import TestModel
from tests.support import ROOT, warm
from tests.support.provider import Call, Provider
from tests.support.scripts import calls, script

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

LINES = "sum(length(data) - length(replace(data, char(10), '')) + 1)"  # A row has an entry on each line.


def sql(db, statement):
    with contextlib.closing(sqlite3.connect(db, isolation_level=None, timeout=30)) as connection:
        return connection.execute(statement).fetchall()


def fail_writes(db, after):
    """From the journal's side this is a crash: nothing past the nth entry is ever written."""
    when = f"(SELECT {LINES} FROM (SELECT data FROM entries UNION ALL SELECT NEW.data)) > {after}"
    sql(db, f"CREATE TRIGGER crash BEFORE INSERT ON entries WHEN {when} BEGIN SELECT RAISE(ABORT, 'disk is full'); END")


def office(request):
    if "clerk" not in request.tools:
        return f"Clerk: {request.results}" if request.results else [Call("pay", {"n": 3}), Call("look", {"n": 4})]
    if not request.results:
        return [Call("pay", {"n": 1}), Call("clerk", {"task": "Pay kim@example.org"}), Call("look", {"n": 2})]
    return Call("pay", {"n": 5}) if len(request.results) == 3 else f"All: {request.results}"


async def test_a_crash_at_any_write_repeats_no_side_effect_and_no_paid_call(tmp_path):
    async def trial(entry):
        rng, paid = random.Random(entry), collections.Counter()

        async def pay(n: int) -> str:
            await asyncio.sleep(rng.random() / 200)
            paid[n] += 1
            return f"paid {n}"

        @tool(idempotent=True)
        async def look(n: int) -> str:
            await asyncio.sleep(rng.random() / 200)
            return f"saw {n}"

        configure(db=(db := tmp_path / f"{entry}.db"))
        await runs.list()
        fail_writes(db, entry)
        provider.requests.clear()
        clerk = Agent("clerk", llm=provider.model(), tools=[pay, look])
        agent = Agent("boss", llm=provider.model(), tools=[pay, look, clerk.as_tool()], memory=False)
        with contextlib.suppress(JournalError):
            return (await agent.run("Go", run_id="r")).content, None
        sql(db, "DROP TRIGGER crash")
        effects = (await runs.get("r")).effects if await runs.list() else []
        unfinished = sum(effect.kind == "ask" and effect.status == "started" for effect in effects)
        pauses = 0
        while True:
            try:
                result = await agent.run("Go", run_id="r")
                break
            except RunPaused as paused:
                pauses += 1
                for item in paused.pending:
                    n = item.arguments["n"]
                    assert (item.kind, item.tool) == ("unknown_outcome", "pay")
                    await runs.resolve("r", item.id, **({"result": f"paid {n}"} if paid[n] else {"rerun": True}))
        assert paid == {1: 1, 3: 1, 5: 1}, entry
        assert len(provider.requests) <= 5 + unfinished, entry
        assert result.cost_is_exact == (not unfinished)
        assert unfinished or result.total_cost == float(provider.bill), entry
        return result.content, pauses

    with Provider(office) as provider:
        expected, _ = await trial(10**6)
        ((entries,),) = sql(tmp_path / f"{10**6}.db", f"SELECT {LINES} FROM entries")
        outcomes = [await trial(entry) for entry in range(entries)]
    assert entries > 30 and {content for content, _ in outcomes} == {expected}
    assert {pauses for _, pauses in outcomes} == {0, 1}


def desk_command(provider, tmp_path, action):
    return "-m", "tests.support.desk", json.dumps(provider.model_arguments()), str(tmp_path), action


def desk(*given, **env):
    return warm.Process(*desk_command(*given), cwd=ROOT, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def desk_says(*given, **env):
    return warm.python(*desk_command(*given), cwd=ROOT, env=env).stdout


def refunds(request):
    return f"Done: {request.results[0]}" if request.results else Call("refund", {"order": 7})


def ledger(tmp_path):
    return (tmp_path / "ledger").read_text().splitlines() if (tmp_path / "ledger").exists() else []


@posix
async def test_killed_inside_a_tool_it_pauses_for_a_decision(tmp_path):
    with Provider(refunds) as provider:
        with desk(provider, tmp_path, "run", STOP="in-tool") as child:
            assert child.stdout.readline() == "stopped\n"
            assert (await runs.get("r")).status == "running"
            assert desk_says(provider, tmp_path, "run") == "RunBusyError\n"
            child.kill()
        assert [run.run_id for run in await runs.list(status="crashed")] == ["r"]
        assert desk_says(provider, tmp_path, "run") == "RunPaused\n"
        (item,) = (await runs.get("r")).pending
        await runs.resolve("r", item.id, result="it was paid")
        assert desk_says(provider, tmp_path, "run") == "Done: it was paid\n"
    assert (len(ledger(tmp_path)), len(provider.requests)) == (1, 2)


@posix
async def test_killed_after_a_tool_it_goes_on_and_the_lost_call_stays_charged(tmp_path):
    def brain(request):
        if request.results and len(provider.requests) == 2:
            child.kill()
        return refunds(request)

    with Provider(brain) as provider:
        with desk(provider, tmp_path, "run") as child:
            assert child.wait() == -signal.SIGKILL
        assert desk_says(provider, tmp_path, "run") == "Done: refunded 7\n"
    stored = await runs.get("r")
    assert (len(ledger(tmp_path)), len(provider.requests), stored.cost_is_exact) == (1, 3, False)
    assert sum(effect.spend.charged for effect in stored.effects) >= provider.bill * 10**12


async def test_eight_processes_approve_and_resume_at_once(tmp_path):
    with Provider(refunds) as provider, ExitStack() as started:
        assert desk_says(provider, tmp_path, "run", APPROVAL="1") == "RunPaused\n"
        children = [started.enter_context(desk(provider, tmp_path, "approve", APPROVAL="1")) for _ in range(8)]
        assert [child.stdout.readline() for child in children] == ["ready\n"] * 8
        for child in children:
            print(file=child.stdin, flush=True)
        said = {child.stdout.read() for child in children}
    assert {"Done: refunded 7\n"} <= said <= {"Done: refunded 7\n", "RunBusyError\n"}
    assert (len(ledger(tmp_path)), len(provider.requests)) == (1, 2)


@posix
@pytest.mark.parametrize("where", ["before-tool", "in-tool"])
async def test_a_frozen_owner_that_was_replaced_starts_nothing_new(tmp_path, where):
    with Provider(refunds) as provider:
        with desk(provider, tmp_path, "run", STOP=where, FREEZE="1") as frozen:
            assert frozen.stdout.readline() == "stopped\n"
            frozen.wait_until_frozen()
            said = desk_says(provider, tmp_path, "take-over")
            assert said == ("RunPaused\n" if where == "in-tool" else "Done: refunded 7\n")
            requests = len(provider.requests)
            frozen.send_signal(signal.SIGCONT)
            assert frozen.stdout.read() == "RunBusyError\n"
        assert len(provider.requests) == requests
        # It could still record the call that it had started, which answers the question.
        assert desk_says(provider, tmp_path, "run") == "Done: refunded 7\n"
    assert (len(ledger(tmp_path)), (await runs.get("r")).pending) == (1, [])


def shipping(**options):
    def ship(ctx: RunContext) -> str:
        shipped.append(ctx.idempotency_key)
        return "shipped"

    shipped = []
    return Agent("a", **{"llm": script(calls("ship")), "tools": [ship], "memory": False} | options), shipped


async def test_a_run_id_runs_once():
    done = []
    agent, shipped = shipping(on_complete=done.append)
    outcomes = await asyncio.gather(*(agent.run("Go", run_id="r") for _ in range(5)), return_exceptions=True)
    (first,) = [outcome for outcome in outcomes if not isinstance(outcome, RunBusyError)]
    assert (await agent.run("Go", run_id="r"), len(shipped), len(done)) == (first, 1, 1)
    with pytest.raises(ValueError, match="different task"):
        await agent.run("Stop", run_id="r")
    with pytest.raises(ValueError, match="belongs to the agent a"):
        await Agent("b").resume("r")
    with pytest.raises(ValueError, match="no run 'q'"):
        await agent.resume("q")


async def test_a_time_out_is_an_unknown_outcome_and_each_needs_its_own_decision():
    keys = []

    @tool(timeout=0.02)
    async def ship(ctx: RunContext) -> str:
        keys.append(ctx.idempotency_key)
        await asyncio.sleep(60 if len(keys) < 3 else 0)
        return "shipped"

    agent = Agent("a", llm=script(calls("ship")), tools=[ship])
    for attempt in (1, 2):
        for _ in range(2):
            with pytest.raises(RunPaused) as paused:
                await agent.run("Go", run_id="r")
        assert len(keys) == attempt
        with pytest.raises(ValueError, match="resolve"):
            await runs.approve("r", paused.value.pending[0].id)
        await runs.resolve("r", paused.value.pending[0].id, rerun=True)
    assert ((await agent.resume("r")).content, len(set(keys))) == ("shipped", 1)


@pytest.mark.parametrize("trouble", ["full", "locked"])
async def test_a_tool_does_not_run_if_the_journal_cannot_be_written(db, trouble, monkeypatch):
    monkeypatch.setattr("surefoot.journal.db.sqlite.LOCK_TIMEOUT", 0.2)
    agent, shipped = shipping()
    await runs.list()
    other = sqlite3.connect(db, isolation_level=None)
    agent.on("tool_call")(lambda event: fail_writes(db, 0) if trouble == "full" else other.execute("BEGIN IMMEDIATE"))
    with pytest.raises(JournalError, match=trouble):
        await agent.run("Go", run_id="r")
    assert not shipped
    other.close()
    sql(db, "DROP TRIGGER IF EXISTS crash")
    assert (await shipping()[0].resume("r")).content == "shipped"


async def test_a_failing_handler_does_not_lose_a_tools_result():
    agent, shipped = shipping()
    errors = [RuntimeError("bug")]

    @agent.on("tool_return")
    def flaky(event):
        if errors:
            raise errors.pop()

    with pytest.raises(RuntimeError):
        await agent.run("Go", run_id="r")
    assert ((await agent.resume("r")).content, len(shipped)) == ("shipped", 1)


async def test_a_strict_resume_refuses_changed_code_with_a_diff_and_nothing_is_lost():
    pay = tool(lambda: "paid", name="pay", requires_approval=True)
    with pytest.raises(RunPaused) as paused:
        await Agent("a", "Be kind.", llm=TestModel(), tools=[pay]).run("Go", run_id="r")
    with pytest.raises(ReplayMismatchError, match=r'(?s)-messages\[0\].content: "Be kind.".*\+.*"Be rude."'):
        await Agent("a", "Be rude.", llm=TestModel(), tools=[pay]).resume("r", strict=True)
    assert (stored := await runs.get("r")).status == "paused" and "Be rude" in stored.problem
    await runs.approve("r", paused.value.pending[0].id)
    assert (await Agent("a", "Be kind.", llm=TestModel(), tools=[pay]).resume("r", strict=True)).turns == 2


async def test_cancelling_stops_a_run_until_it_is_resumed():
    entered = asyncio.Event()

    @tool(idempotent=True)
    async def wait() -> str:
        if not entered.is_set():
            entered.set()
            await asyncio.Event().wait()
        return "waited"

    agent = Agent("a", llm=script(calls("wait")), tools=[wait])
    running = asyncio.create_task(agent.run("Go", run_id="r"))
    await entered.wait()
    with pytest.raises(RunBusyError):
        await runs.delete("r")
    await runs.cancel("r")
    for attempt in (running, agent.run("Go", run_id="r")):
        with pytest.raises(RunCancelledError):
            await attempt
    assert ((await runs.get("r")).status, (await agent.resume("r")).content) == ("cancelled", "waited")


async def test_the_journal_grows_linearly(db):
    def look(n: int) -> str:
        return f"{n}".ljust(1000, "x")

    async def size(rounds):
        model = script(*(calls(("look", {"n": n})) for n in range(rounds)), "Done.")
        await Agent("a", llm=model, tools=[look], max_turns=999).run("Go", run_id=f"r{rounds}")
        return sql(db, f"SELECT sum(length(data)) FROM entries WHERE run_id = 'r{rounds}'")[0][0]

    assert 1.9 < await size(400) / await size(200) < 2.2  # Both are long enough for results to be set aside.


async def test_a_newer_journal_is_refused(db, tmp_path):
    await runs.list()
    sql(db, f"VACUUM INTO '{tmp_path / 'newer.db'}'")
    sql(tmp_path / "newer.db", "UPDATE surefoot SET value = '99' WHERE name = 'version'")
    configure(db=tmp_path / "newer.db")
    with pytest.raises(JournalError, match="version 99"):
        await runs.list()


def test_an_exit_inside_a_tool_is_no_cancellation():
    agent = Agent("a", llm=TestModel(), tools=[tool(lambda: sys.exit(1), name="leave")])
    with pytest.raises(SystemExit):
        agent.run_sync("Go", run_id="r")
    with pytest.raises(RunPaused, match="unknown outcome"):
        agent.run_sync("Go", run_id="r")


async def test_a_new_journal_for_each_test_does_not_use_up_file_handles(tmp_path):
    for n in range(20):
        configure(db=tmp_path / f"{n}.db")
        await runs.list()
    assert {Path(file.path).stem for file in psutil.Process().open_files() if str(tmp_path) in file.path} == {
        "19",
        ".19.db",
    }
