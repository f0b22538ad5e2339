"""What a journal has to do, asked of both databases through the public API."""

import asyncio
import random
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from surefoot import Agent, runs, tool
from surefoot.errors import JournalError, RunBusyError, RunCancelledError, RunPaused, UsageError
from surefoot.testing import FunctionModel, TestModel, replay
from tests.support import warm
from tests.support.servers import query

pytestmark = pytest.mark.xdist_group("fleet")


@pytest.fixture(autouse=True, params=["sqlite", "postgres"])
def sql(request, db):
    """Choose the journal, and give a way to look at its tables."""
    if request.param == "postgres":
        url = request.getfixturevalue("url")
        return lambda statement: query(url, statement)

    def ask(statement):
        with closing(sqlite3.connect(db, isolation_level=None)) as connection:
            return connection.execute(statement).fetchall()

    return ask


def agent_with(*tools, **controls):
    return Agent("clerk", llm=TestModel(), tools=tools, memory=False, **controls)


def parrot():
    say = FunctionModel(lambda messages, info: "|".join(m["content"] for m in messages if m["role"] == "user"))
    return Agent("parrot", llm=say, memory=False)


def child(code):
    return warm.python("-W", "error", "-c", code)


class Held:
    """An agent whose first tool call waits for `release`, and which then calls a second tool."""

    def __init__(self, **controls):
        self.entered, self.release, self.done = asyncio.Event(), asyncio.Event(), []

        async def first():
            self.entered.set()
            await self.release.wait()
            self.done.append("first")

        def second():
            self.done.append("second")

        def brain(messages, info):
            turn = sum(message["role"] == "tool" for message in messages)
            return {"tool_calls": [{"name": ["first", "second"][turn]}]} if turn < 2 else "Done."

        self.agent = Agent("held", llm=FunctionModel(brain), tools=[first, second], memory=False, **controls)

    async def start(self):
        task = asyncio.create_task(self.agent.run("Go.", run_id="r"))
        await self.entered.wait()
        return task


async def test_a_run_id_runs_once_however_many_ask_at_once():
    paid = []
    agent = agent_with(tool(lambda: paid.append(1), name="pay"))
    outcomes = await asyncio.gather(*(agent.run("Pay.", run_id="r") for _ in range(20)), return_exceptions=True)
    assert all(isinstance(outcome, RunBusyError) or outcome.content == "Test response" for outcome in outcomes)
    assert (await agent.run("Pay.", run_id="r")).tool_calls_made == ["pay"]
    assert paid == [1]
    with pytest.raises(UsageError, match="different task"):
        await agent.run("Pay more.", run_id="r")


async def test_concurrent_runs_keep_apart_and_are_listed():
    agent = parrot()
    await asyncio.gather(*(agent.run(f"Task {n}", run_id=f"r{n}") for n in range(100)))
    assert [(await runs.get(f"r{n}")).answer for n in range(100)] == [f"Task {n}" for n in range(100)]
    listed = await runs.list(agent="parrot", status="done", since=timedelta(hours=1), limit=500)
    assert len(listed) == 100 and listed == sorted(listed, key=lambda run: run.started_at, reverse=True)
    assert await runs.list(limit=3) == listed[:3]
    assert await runs.list(agent="other") == await runs.list(status="paused") == []


async def test_any_text_comes_back_as_it_went_in():
    rng, agent = random.Random(1), parrot()
    pieces = ["\0", "'", "\\", "%s", "%", "?", ";", "--", "$$", "\uffff", "\uffff0", "😀", "\n", "\\u0000", "é", '"']
    for n in range(25):
        text, name = "".join(rng.choices(pieces, k=12)), f"{n}'; ?%s\\ 😀"
        await agent.run(text, run_id=name, conversation_id=name)
        assert (await runs.get(name)).answer == text
        assert (await agent.run("more", conversation_id=name)).content == f"{text}|more"


async def test_of_racing_decisions_one_stands_and_of_racing_resumes_one_acts():
    paid = []
    agent = agent_with(tool(lambda: paid.append(1), name="pay", requires_approval=True))
    with pytest.raises(RunPaused) as paused:
        await agent.run("Pay.", run_id="r")
    (item,) = paused.value.pending
    assert (await runs.get("r")).pending == [item]
    race = await asyncio.gather(runs.approve("r", item.id), runs.deny("r", item.id), return_exceptions=True)
    assert sorted(type(outcome).__name__ for outcome in race) == ["NoneType", "UsageError"]
    await asyncio.gather(*(agent.resume("r") for _ in range(8)), return_exceptions=True)
    assert (await runs.get("r")).status == "done"
    assert paid == ([1] if race[0] is None else [])


async def test_a_process_that_dies_in_a_tool_leaves_an_unknown_outcome():
    died = child(
        "import os, surefoot, surefoot.testing as t\n"
        "def pay(): os._exit(9)\n"
        "surefoot.Agent('clerk', llm=t.TestModel(), tools=[pay], memory=False).run_sync('Pay.', run_id='r')"
    )
    assert died.returncode == 9 and (await runs.get("r")).status == "crashed"
    paid = []

    def pay():
        paid.append(1)

    with pytest.raises(RunPaused) as paused:
        await agent_with(pay).resume("r")
    await runs.resolve("r", paused.value.pending[0].id, result="Paid.")
    assert (await agent_with(pay).resume("r")).content == "Test response" and not paid


async def test_a_replaced_owner_records_its_call_and_starts_nothing():
    held = Held()
    old = await held.start()
    with pytest.raises(RunBusyError):
        await held.agent.resume("r")
    with pytest.raises(RunPaused):
        await held.agent.resume("r", take_over=True)
    held.release.set()
    with pytest.raises(RunBusyError):
        await old
    assert held.done == ["first"]
    assert (await held.agent.resume("r")).content == "Done." and held.done == ["first", "second"]


async def test_cancelling_shuts_the_owner_out():
    held = Held()
    running = await held.start()
    await runs.cancel("r")
    held.release.set()
    with pytest.raises(RunCancelledError):
        await running
    assert "second" not in held.done and (await runs.get("r")).status == "cancelled"


async def test_a_conversation_loses_none_of_its_concurrent_turns():
    agent = parrot()
    await agent.run("I am kim@example.org", conversation_id="c")
    await asyncio.gather(*(agent.run(str(n), conversation_id="c") for n in range(10)))
    first, *middle, last = (await agent.run("end", conversation_id="c")).content.split("|")
    assert (first, sorted(middle), last) == ("I am kim@example.org", list("0123456789"), "end")


async def test_deleting_leaves_no_row(sql):
    for name in "abc":
        await parrot().run("I am kim@example.org", run_id=name, conversation_id="c")
    assert "kim@" not in str([sql(f"SELECT * FROM {table}") for table in ("runs", "entries", "exchanges")])
    assert "kim@" in str(sql("SELECT * FROM vault"))
    await runs.delete("a")
    assert await runs.prune(timedelta(days=1)) == 0 and await runs.prune(timedelta(0)) == 2
    await runs.delete_conversation("c")
    conversation = ("exchanges", "conversation_versions", "conversation_runs", "conversation_labels")
    assert not any(sql(f"SELECT * FROM {name}") for name in ("runs", "entries", "pending", "vault", *conversation))


async def test_a_run_can_be_exported_replayed_and_forked(tmp_path):
    agent = parrot()
    result = await agent.run("Hello.")
    await runs.export(result.trace_id, tmp_path / "run.jsonl")
    assert (await replay(agent, tmp_path / "run.jsonl")).content == "Hello."
    fork = await agent.fork(result.trace_id, at=1)
    assert fork.content == "Hello." and fork.trace_id != result.trace_id


async def test_processes_that_start_together_share_one_schema_and_key_and_exit_quietly(sql):
    code = (
        "import surefoot, surefoot.testing as t\n"
        "surefoot.Agent('a', llm=t.TestModel()).run_sync('I am kim@example.org')"
    )
    ended = await asyncio.gather(*(asyncio.to_thread(child, code) for _ in range(3)))
    assert [(process.returncode, process.stderr) for process in ended] == [(0, "")] * 3
    assert len(sql("SELECT * FROM runs")) == 3 and len(sql("SELECT DISTINCT placeholder FROM vault")) == 1


async def test_a_newer_journal_is_refused(sql):
    sql("CREATE TABLE surefoot (name TEXT PRIMARY KEY, value TEXT NOT NULL)")
    sql("INSERT INTO surefoot VALUES ('version', '999')")
    with pytest.raises(JournalError, match="Upgrade Surefoot"):
        await runs.list()
