import json
import runpy

import pytest

from surefoot import Agent, runs, tool
from surefoot.testing import FunctionModel, replay
from tests.support import ROOT, warm


def test_the_refund_waits_survives_a_kill_and_is_paid_once(tmp_path):
    def run(*arguments):
        return warm.python(ROOT / "examples/refund.py", *arguments, cwd=tmp_path)

    assert run().stdout.startswith("Waiting for approval: refund")
    assert not (tmp_path / "payments.txt").exists()
    assert abs(run("approve").returncode) == 9
    assert run().stdout == "Refunded $250.00 for order 1042. Payments made: 1.\n"


async def test_the_rag_strategy_finds_the_right_passage(tmp_path):
    (notes := tmp_path / "notes").mkdir()
    (notes / "bees.txt").write_text("Bees dance to give directions.\n\nA queen lives for five years.")
    (notes / "owls.txt").write_text("Owls hunt at night.")
    librarian = runpy.run_path(str(ROOT / "examples/folder_rag.py"))["librarian"]
    agent = librarian(notes, FunctionModel(lambda messages, info: messages[1]["content"]))
    result = await agent.run('How long do "queens" live?')
    assert result.content == "Passages:\n\n[bees.txt]\nA queen lives for five years."
    assert "nothing" in (await agent.run("Zebras?")).content
    (notes / "bees.txt").unlink()
    await runs.export(result.trace_id, tmp_path / "run.jsonl")
    assert (await replay(agent, tmp_path / "run.jsonl")).content == result.content


@pytest.mark.xdist_group("local")
async def test_the_real_local_model_makes_a_valid_plan_or_goes_on_simply():
    weather = tool(lambda city: f"It is 18 degrees in {city}.", name="weather", description="Get a city's weather.")
    agent = Agent("a", llm="local/ibm-granite/granite-4.0-350m", tools=[weather], planning="always")
    events = [event async for event in agent.stream("What is the weather in Oslo?")]
    planned = {node["id"] for event in events if event.type == "decompose" for node in event.dag}
    assert {event.step_id for event in events if event.type == "step_leave"} == planned
    stored = await runs.get(events[-1].run_id)
    assert stored.effects[0].request["output"]["name"] == "decompose" and stored.status == "done"
    assert "weather" in events[-1].result.tool_calls_made, json.dumps(events[-1].result.messages)
