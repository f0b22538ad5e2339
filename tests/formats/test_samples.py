"""Each kind of run that a release stored opens, goes on and replays as it did there. See make_samples.py."""

import asyncio
import json
import os
import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest
from temporalio.client import Client

from surefoot import Agent, ModelSettings, evals, runs, tool
from surefoot.errors import RunPaused
from surefoot.temporal import serve, submit
from surefoot.testing import FunctionModel, replay
from tests.formats.agents import QUEUED, SAMPLES, build, chat, skill, sub_agent
from tests.formats.make_samples import answer, decide, going_on, reading, restore
from tests.formats.world import World
from tests.support.servers import TemporalServer, query

pytestmark = pytest.mark.xdist_group("formats")
FOLDER = Path(__file__).parent / "format-1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))
DONE = sorted(path.stem for path in (FOLDER / "exports").iterdir())


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def load(request, tmp_path_factory):
    """A function that puts the samples into a new database, and gives its address."""
    statements = (FOLDER / "journal.sql").read_text(encoding="utf-8")

    def into_new_database():
        if request.param == "sqlite":
            db = str(tmp_path_factory.mktemp("samples") / "journal.db")
        else:
            db = request.getfixturevalue("postgres").schema()
        restore(statements, db)
        return db

    return into_new_database


@pytest.fixture(scope="module")
def loaded_once(load):
    return load()


@pytest.fixture
def shared_journal(loaded_once, db, monkeypatch):
    """For tests that each touch a run of their own."""
    monkeypatch.setenv("SUREFOOT_DB", loaded_once)


@pytest.fixture
def own_journal(load, db, monkeypatch):
    monkeypatch.setenv("SUREFOOT_DB", load())


@pytest.fixture
def world(tmp_path):
    made = World(tmp_path)
    with made.servers:
        yield made


@pytest.fixture(scope="module")
def temporal():
    with TemporalServer() as server:
        yield server


async def history(conversation_id):
    """The texts that the next run of a conversation starts from."""
    agent = Agent("a", llm=FunctionModel(lambda messages, info: json.dumps([m["content"] for m in messages[1:-1]])))
    return json.loads((await agent.run("And now?", conversation_id=conversation_id)).content)


@pytest.mark.parametrize("run_id", EXPECTED)
async def test_a_stored_run_opens_and_goes_on_with_nothing_done_twice(run_id, shared_journal, world, tmp_path):
    expected = EXPECTED[run_id]
    # What a crashed or cancelled run lists as pending is not stored, but up to the release that reads it.
    unstored = {"pending": None} if expected["stored"]["status"] in ("crashed", "cancelled") else {}
    assert await reading(run_id) | unstored == expected["stored"] | unstored
    if "going_on" in expected and run_id not in ("paused-in-a-retry", "killed-in-an-idempotent-tool"):
        outcome = await going_on(run_id, tmp_path)
        if run_id == "edited":  # The model is now told of the edit, and this one repeats what it is told.
            note, outcome["answer"] = outcome["answer"].split("\n")
            assert "A person edited" in note
        assert outcome == expected["going_on"]
        # By now the run may be part one format and part another.
        await runs.export(run_id, tmp_path / "run.jsonl")
        assert_replayed(await replay(build(run_id, world), tmp_path / "run.jsonl"), run_id, world)


async def test_the_stored_runs_go_on_after_a_deploy(own_journal, tmp_path, monkeypatch):
    """Every agent has other instructions, settings, tools and limits than its run was stored with."""

    def deployed(name, instructions="", **options):
        changes = {"settings": ModelSettings(top_p=0.5), "max_turns": 20, "max_parallel_steps": 1}
        tools = [*options.pop("tools", ()), tool(lambda: "Rain.", name="weather")]
        return Agent(name, f"{instructions} Be brief.", tools=tools, **changes | options)

    monkeypatch.setattr("tests.formats.agents.Agent", deployed)

    def acts(outcome):
        return [event for event in outcome["events"] if event.startswith(("pay", "ship", "send"))]

    for run_id, expected in EXPECTED.items():
        if "going_on" in expected:
            wanted = ["pay", "pay"] if run_id == "paused-in-a-retry" else acts(expected["going_on"])
            assert acts(await going_on(run_id, tmp_path)) == wanted, run_id


async def test_a_check_foretells_the_upgrade_and_does_not_make_it(own_journal, world):
    def version():
        db, sql = os.environ["SUREFOOT_DB"], "SELECT value FROM surefoot WHERE name = 'version'"
        if "://" in db:
            return query(db, sql)
        with closing(sqlite3.connect(db)) as reader:
            return reader.execute(sql).fetchall()

    async def verdicts():
        targets = [build("sub-agent", world), build("plan", world)]
        targets += [target.clone(tools=[]) for target in targets]
        return [run for target in targets for run in await runs.check(target)]

    before = await verdicts()
    assert version() == [("1",)] and {run.verdict for run in before} == {"continues", "blocked"}
    await runs.list()
    assert version() == [("3",)] and await verdicts() == before


async def test_a_cut_off_idempotent_call_is_listed_as_unknown_until_a_resume_enters_it_again(own_journal, world):
    """Format 1 does not say that it was idempotent."""
    run_id = "killed-in-an-idempotent-tool"
    assert [item.kind for item in (await runs.get(run_id)).pending] == ["unknown_outcome"]
    with pytest.raises(RunPaused, match="approval of pay"):
        await build(run_id, world).resume(run_id, take_over=True)
    assert world.events[0] in EXPECTED[run_id]["going_on"]["events"] and world.events[0].startswith("fetch")


async def test_a_run_paused_in_a_tools_second_attempt_repeats_no_side_effect(own_journal, tmp_path):
    """Release 057ab00 shipped twice here, so what it did is not what to expect."""
    found = await going_on("paused-in-a-retry", tmp_path)
    assert found["answer"] == EXPECTED["paused-in-a-retry"]["going_on"]["answer"]
    events = [event for event in found["events"] if not event.startswith("fetch")]
    assert events == ["ask clerk", "ask desk", "ask desk", "pay", "pay"]


@pytest.mark.parametrize("run_id", DONE)
async def test_a_stored_export_replays(run_id, world):
    assert_replayed(await replay(build(run_id, world), FOLDER / "exports" / f"{run_id}.jsonl"), run_id, world)


def assert_replayed(result, run_id, world):
    def without_addresses(value):  # A replay has stand-ins for them.
        return [word for word in json.dumps(value).split() if "@" not in word]

    said = re.sub(r"A person edited this call.*?\\n", "", json.dumps(answer(result)))
    assert without_addresses(json.loads(said)) == without_addresses(EXPECTED[run_id]["going_on"]["answer"])
    assert world.events + world.mcp_calls() == []


async def test_a_stored_run_is_found_again_by_its_id_and_task(own_journal, world):
    for name in ("given", "skill", "validators"):
        result = await SAMPLES[name].start(world, f"{name}-done")
        assert answer(result) == EXPECTED[f"{name}-done"]["going_on"]["answer"]
    assert world.events == []


async def test_a_stored_run_forks(own_journal, world):
    effects = (await runs.get("sub-agent-done")).effects
    result = await sub_agent(world).fork("sub-agent-done", at=len(effects) - 1)
    assert (result.content, world.events) == (EXPECTED["sub-agent-done"]["going_on"]["answer"], ["ask desk"])


async def test_conversations_go_on_from_their_summary_with_real_values(own_journal, world, tmp_path):
    await runs.delete("short-1")
    await runs.delete("chat-summarising-done")
    assert (await history("short"))[::2] == ["n1@example.org fact-1", "n2@example.org fact-2"]

    await going_on("chat", tmp_path)
    texts = await history("long")
    assert texts[0].startswith("Summary of the earlier messages") and "kim@example.org" in texts[0]
    assert texts.count("fact-pay to lou@example.org") == texts.count("fact-paid") == 1
    assert not any(text and text.startswith("I am kim") for text in texts)


async def test_queued_runs_are_taken_by_a_worker(own_journal, temporal, world, request):
    """The samples have no workflows, so each run is submitted again, which has to match what is stored."""
    client, queue = await Client.connect(temporal.address), request.node.name
    worker = asyncio.create_task(serve([chat(world), skill(world)], address=temporal.address, task_queue=queue))
    try:
        agent, inbox = [
            await submit(client, name, task, run_id=run_id, task_queue=queue, **options)
            for run_id, (name, task, options) in QUEUED.items()
        ]
        words = set((await agent.result()).content.split())
        assert words == {"lou@example.org", "n1@example.org", "n2@example.org", "fact-1", "fact-2", "fact-z"}
        assert (await runs.get("queued-agent")).budget == 2
        while (await runs.get("queued-skill")).status != "paused":
            await asyncio.sleep(0.05)
        await decide("queued-skill")
        assert (await inbox.result()).value == EXPECTED["skill"]["going_on"]["answer"]
    finally:
        worker.cancel()
        with suppress(asyncio.CancelledError):
            await worker
    assert [event for event in world.events if not event.startswith("ask")] == ["note", "ship", "pay", "send"]


async def test_stored_runs_become_cases_that_their_agents_pass(own_journal, world):
    names = ["sub-agent", "skill", "skill-in-a-tool", "plan", "retried-sub-agent", "timed-out", "refusals", "given"]
    cases = {case.run_id: case for case in await evals.from_runs()}
    for name in names:
        report = await evals.evaluate(build(name, world), [cases[f"{name}-done"]], [evals.equals, evals.same_calls])
        assert report.results[0].passed, (name, report.results[0].reason)
    assert [event for event in world.events if not event.startswith("ask")] == []
