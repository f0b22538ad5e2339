"""What followers get, what is stored for them, and what they cost."""

import asyncio
import json
import random
import sqlite3
from contextlib import closing
from itertools import pairwise

import pytest

from surefoot import Agent, decorators, runs, tool
from surefoot.errors import RunBusyError, SurefootError, UsageError
from surefoot.guardrails import GuardrailPipeline, PIIGuard
from surefoot.guardrails.masking import MaskingFilter
from surefoot.guardrails.scrubbing import scrub
from surefoot.guardrails.vault import Vault
from surefoot.journal import open_journal
from surefoot.skills import Skill, StepResult
from surefoot.testing import FunctionModel, TestModel
from surefoot.worker import Worker
from tests.fleet.test_conformance import Held
from tests.fleet.waiting import reaches
from tests.support.scripts import calls, in_turn, script

PIECES = [
    *["Write", "to", "and", "or", "call", "12", "on", "café", "\n"],
    *["kim@example.org", "+1 415 555 2671", "4111 1111 1111 1111", "DE89 3704 0044 0532 0130 00"],
    *["AKIA" + "Q7W3E5R2T6Y4U2I7", "Bearer " + "a1B2c3D4e5F6g7H8i9J0k1L2"],
    *["password=hunter2xyz host=db.local", "host=db password='correct horse battery'"],
    *[f"host={'cluster-c9akciq32.' * 5}example.com password=hunter2xyz", "postgres://bob:pässwörd99@db.local/x"],
    *['{"first_name": "Zebulon Ash"}', "User(first_name='Al')"],
    "-----BEGIN PRIVATE KEY-----\n" + "QUJDREVGR0hJSktMTU5PUFFSU1RVVldYWVo0\n" * 20 + "-----END PRIVATE KEY-----",
]


@pytest.mark.parametrize("pii", ["pii", PIIGuard(fields=["first_name"]), PIIGuard("redact", fields=["first_name"])])
def test_text_is_masked_in_pieces_as_it_would_be_whole(pii):
    guards, dice = GuardrailPipeline(["secrets", pii]), random.Random(19)
    for _ in range(150):
        text = ", ".join(dice.choices(PIECES, k=6))
        cuts = [0, *sorted(dice.choices(range(len(text)), k=dice.randint(1, 30))), len(text)]
        masking = MaskingFilter(guards, Vault(b"key"))
        pieces = [masking.feed(text[a:b]) for a, b in pairwise(cuts)]
        assert "".join(pieces) + masking.flush() == scrub(guards, Vault(b"key"), text)


async def test_a_name_that_only_a_detector_finds_is_not_stored_in_the_clear(db):
    def find(text):
        return [(at, at + 8, "name")] if (at := text.find("Kim Long")) >= 0 else []

    agent = Agent("a", llm=TestModel("Please ask Kim Long about it."), guardrails=[PIIGuard(detectors=[find])])
    queued = await Worker([agent]).submit(agent, "I am Kim Long.")
    assert "Kim" not in (await runs.get(queued.run_id)).task
    await queued.cancel()
    async with Worker([agent]) as worker:
        events = [event async for event in runs.follow((await worker.submit(agent, "Who?")).run_id)]
    assert "".join(event.text for event in events if event.type == "text") == "Please ask Kim Long about it."
    with closing(sqlite3.connect(db)) as connection:
        assert "Kim" not in str(connection.execute("SELECT * FROM events").fetchall())


async def test_events_that_a_dying_worker_did_not_store_are_made_up_for(db):
    """Whichever of its last events are missing, the next worker's follower ends with each of them once."""
    tools = [tool(lambda: "Seen.", name="look"), tool(lambda: "Paid.", name="pay", requires_approval=True)]
    agent = Agent(
        "a", llm=script(calls("look", text="Let me look first."), calls("pay", text="Now I pay.")), tools=tools
    )
    async with Worker([agent]) as worker:
        for kept in range(10):
            handle = await worker.submit(agent, "Go.")
            *before, paused = [event async for event in runs.follow(handle.run_id)]
            with closing(sqlite3.connect(db, isolation_level=None)) as connection:
                lost = [(handle.run_id, event.id) for event in before[kept:]]
                connection.executemany("DELETE FROM events WHERE run_id = ? AND id = ?", lost)
            await runs.approve(handle.run_id, paused.pending[0].id)
            told = []
            async for event in runs.follow(handle.run_id):
                while event.type == "retry" and told and told[-1].type == "text":
                    told.pop()
                told += [event] * (event.type != "retry")
            assert "".join(e.text for e in told if e.type == "text") == "Let me look first.Now I pay.Seen. | Paid."
            turn = ["model_call", "tool_call", "tool_return"]
            assert [e.type for e in told if e.type != "text"] == [*turn, *turn, "model_call", "result"]


async def test_a_follower_gets_a_typed_answer_as_it_is_written(monkeypatch):
    monkeypatch.setattr("surefoot.conversation.followers.COALESCE", 0)
    people = ["Ann", "kim@example.org", "Lou"]
    agent = decorators.Agent(
        in_turn('{"result": [7]}', json.dumps({"result": people})), name="a", output_type=list[str]
    )
    agent.on("text")(lambda event: asyncio.sleep(0.005))
    async with Worker([agent]) as worker:
        handle = await worker.submit(agent, "Who?")
        events = [event async for event in runs.follow(handle.run_id)]
    drafts = [event.output for event in events if event.type == "partial"]
    assert drafts[-1] == people == events[-1].result.output and 0 < len(drafts[-2]) < 3
    for n, event in enumerate(events):
        assert [later async for later in runs.follow(handle.run_id, event.id)] == events[n + 1 :]


async def test_a_plans_events_come_once_across_a_pause():
    dag = [
        {"id": "a", "description": "Pay.", "depends_on": []},
        {"id": "b", "description": "Rest.", "depends_on": ["a"]},
    ]

    def brain(messages, info):
        if any(each["name"] == "decompose" for each in info["tools"]) and len(messages) == 2:
            return calls(("decompose", {"dag": dag, "reason": "Two parts."}))
        return calls("pay") if not paid and messages[-1]["role"] == "user" else "Done."

    paid = []
    agent = Agent(
        "a", llm=FunctionModel(brain), tools=[tool(lambda: paid.append(1), name="pay", requires_approval=True)]
    )
    async with Worker([agent]) as worker:
        handle = await worker.submit(agent, "Go.")
        await runs.approve(handle.run_id, (await reaches(handle, "paused")).pending[0].id)
        kinds = [event.type async for event in runs.follow(handle.run_id)]
    assert [kinds.count(kind) for kind in ("decompose", "step_intro", "step_leave")] == [1, 2, 2]


async def test_followers_share_their_reads_and_leaving_does_not_stop_the_run(monkeypatch):
    held, journal, reads = Held(), await open_journal(), []

    async def follow(run_id):
        return [event.type async for event in runs.follow(run_id)]

    async with Worker([held.agent]) as worker:
        handles = [await worker.submit(held.agent, "Go.") for _ in range(10)]
        leaver, *followers = [asyncio.create_task(follow(handle.run_id)) for handle in handles * 20]
        await held.entered.wait()
        read = journal.db.read
        monkeypatch.setattr(journal.db, "read", lambda work: reads.append(1) or read(work))
        await asyncio.sleep(0.3)
        assert len(reads) < len(followers) / 2
        leaver.cancel()
        held.release.set()
        assert {kinds[-1] for kinds in await asyncio.gather(*followers)} == {"result"}


async def test_mistakes_are_refused_and_store_nothing():
    agent, skill = Agent("a", llm=TestModel()), Skill("s", fn=lambda ctx: StepResult(1))
    worker = Worker([agent, skill])
    for target, task, options, words in [
        (Agent("other"), "Go.", {}, "It has: a, s"),
        (agent, 7, {}, "must be text"),
        (skill, "Go.", {"conversation_id": "c"}, "is a skill"),
        (agent, "Go.", {"if_busy": "wait"}, "if_busy"),
        (agent, "Go.", {"labels": {"tenant": 7}}, "label"),
    ]:
        with pytest.raises(UsageError, match=words):
            await worker.submit(target, task, **options)
    with pytest.raises(TypeError, match="deps"):
        await worker.submit(agent, "Go.", deps=1)
    await worker.submit(agent, "Go.", conversation_id="c", run_id="r")
    await worker.submit(agent, "Go.", conversation_id="c", run_id="r", if_busy="reject")  # A repeat is not a second.
    with pytest.raises(RunBusyError):
        await worker.submit(agent, "Again.", conversation_id="c", if_busy="reject")
    assert [run.id for run in await runs.list()] == ["r"]
    for run_id, after, words in [("absent", None, "no run"), ("r", "soon", "after must be")]:
        with pytest.raises(UsageError, match=words):
            await anext(runs.follow(run_id, after))
    with pytest.raises(UsageError, match="task_queue"):
        Worker([agent], task_queue="orders")
    async with worker:
        with pytest.raises(UsageError, match="already running"):
            await worker.__aenter__()
        assert (await worker.handle("r").result()).content == "Test response"


async def test_a_run_that_keeps_exiting_does_not_spin(monkeypatch):
    monkeypatch.setattr("surefoot.worker.runner.AFTER_A_CUT", 0)
    exits = []

    @tool(readonly=True)
    async def leave():
        exits.append(1)
        raise SystemExit

    async with Worker([agent := Agent("a", llm=TestModel(), tools=[leave])]) as worker:
        with pytest.raises(SurefootError, match="set aside"):
            await (await worker.submit(agent, "Go.")).result()
    assert len(exits) == 6  # The first pass made progress.


async def test_the_id_of_a_run_that_was_not_submitted_is_refused_clearly():
    agent = Agent("desk", llm=TestModel())
    await agent.run("Hello.", run_id="taken")
    with pytest.raises(UsageError, match="Use a new run_id"):
        await Worker([agent]).submit(agent, "Hello.", run_id="taken")
