"""`local/...` on the real test models. Wording differs between builds, so these assert structure and facts."""

import asyncio
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from typing import Literal

import pytest
from pydantic import BaseModel

from surefoot import Agent, decorators, runs, tool
from surefoot.errors import ContextWindowExceededError, UsageError
from surefoot.models import Model, client_of
from surefoot.models.providers.local.server import fetch, load
from surefoot.types import ModelSettings
from tests.models.local_tasks import GRANITE, SMOL
from tests.support import ROOT

pytestmark = pytest.mark.xdist_group("local")

model = Model(GRANITE)
WEATHER = {"Oslo": "4 degrees and raining", "Paris": "18 degrees and sunny"}
KILLED_AFTER_PAYING = f"""
import os, signal, sys
from surefoot import Agent, tool

@tool
def refund(order_id: str) -> str:
    '''Refund an order.'''
    with open("payments.txt", "a") as payments:
        print(order_id, file=payments)
    return "Refunded $59."

agent = Agent("desk", "You handle refunds.", llm={GRANITE!r}, tools=[refund], planning="never")
if "kill" in sys.argv:  # In the middle of the model's answer.
    agent.on("text")(lambda event: os.kill(os.getpid(), signal.SIGKILL))
print(agent.run_sync("Please refund order A-1042.", run_id="ticket").content)
"""


@tool(readonly=True)
def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return WEATHER[city]


def asking(task):
    return [{"role": "user", "content": task}]


def test_the_quickstart_looks_up_by_a_masked_email_uses_the_result_pauses_and_finishes(same_placeholders):
    command = [sys.executable, ROOT / "examples/quickstart.py"]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    printed = dict(line.partition(": ")[::2] for line in lines)
    assert lines[1] == "Call: find_customer({'email': 'kim@example.org'})"
    assert printed["Paused"].startswith("refund({'customer_id': 'C-2041', 'amount': 35")
    assert printed["Result"] == "Refunded $35.00 to C-2041." and "35" in printed["Answer"]
    assert "[EMAIL_" in printed["Model saw"] and "kim@" not in printed["Model saw"]


async def test_it_makes_two_calls_at_once_and_streams_an_answer_from_both():
    agent = Agent("a", llm=model, tools=[get_weather])
    events = [event async for event in agent.stream("What is the weather in Paris and in Oslo?")]
    result, pieces = events[-1].result, [event.text for event in events if event.type == "text"]
    assert [len(message["tool_calls"]) for message in result.messages if "tool_calls" in message] == [2]
    assert "18" in result.content and "4" in result.content
    assert len(pieces) > 1 and "".join(pieces) == result.content
    assert result.total_tokens > 0 and result.total_cost == 0


async def test_typed_output_follows_a_call():
    class Report(BaseModel):
        degrees: int
        sky: Literal["sun", "rain", "snow"]

    agent = decorators.Agent(model, tools=[get_weather], output_type=Report, planning="never")
    result = await agent.run("What is the weather in Oslo?")
    assert (result.output, result.tool_calls_made) == (Report(degrees=4, sky="rain"), ["get_weather"])


async def test_a_long_string_and_a_long_list_arrive_whole():
    class Copy(BaseModel):
        numbers: list[int]
        sentence: str

    sentence = (
        "The parcel left our warehouse in Leeds on Monday morning, waited for two days at the depot in York, "
        "and reached the customer late on Thursday evening."
    )
    agent = decorators.Agent(model, instructions="Copy the numbers and the sentence exactly.", output_type=Copy)
    result = await agent.run(f"Numbers: 3, 1, 4, 15, 9, 26, 5\nSentence: {sentence}")
    assert result.output == Copy(numbers=[3, 1, 4, 15, 9, 26, 5], sentence=sentence)


async def test_a_run_that_is_killed_in_mid_answer_goes_on_and_pays_once(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-c", KILLED_AFTER_PAYING, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert run("kill").returncode == -signal.SIGKILL
    assert (tmp_path / "payments.txt").read_text() == "A-1042\n"
    resumed = run()
    assert "A-1042" in resumed.stdout or "59" in resumed.stdout, resumed.stderr
    assert (tmp_path / "payments.txt").read_text() == "A-1042\n"
    assert (await runs.get("ticket")).status == "done"


async def test_smollm2_which_has_no_tools_in_its_template_still_answers_and_can_be_made_to_call_one():
    smol = Model(SMOL)
    assert "Paris" in (await smol.ask(asking("What is the capital of France?"), (), ModelSettings(max_tokens=20))).text
    settings = ModelSettings(tool_choice="required", max_tokens=60)
    result = await Agent("a", llm=smol, tools=[get_weather], settings=settings).run("What is the weather in Paris?")
    assert result.tool_calls_made == ["get_weather"] and "18" in result.content


async def test_a_prompt_beyond_the_window_is_refused():
    with pytest.raises(ContextWindowExceededError):
        await model.ask(asking("one two three " * 11_000))
    assert client_of(model).window() == 32_768


async def test_images_are_refused():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    with pytest.raises(UsageError, match="only text"):
        await model.ask([{"role": "user", "content": [image]}])


async def test_cancelling_frees_the_model():
    started, endless = asyncio.Event(), ModelSettings(max_tokens=8000, extra={"ignore_eos": True})
    task = asyncio.create_task(model.ask(asking("Tell a story."), (), endless, lambda text: started.set()))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    server = await load(GRANITE.removeprefix("local/"))
    for _ in range(500):
        [slot] = fetch(f"{server.url}/slots", server.key)
        if not slot["is_processing"]:
            break
        await asyncio.sleep(0.02)
    assert not slot["is_processing"]


async def test_its_port_needs_the_key():
    server = await load(GRANITE.removeprefix("local/"))
    with pytest.raises(urllib.error.HTTPError, match="401") as caught:
        urllib.request.urlopen(f"{server.url}/v1/chat/completions", b"{}")
    caught.value.close()
    assert server.url.startswith("http://127.0.0.1:")


@pytest.mark.parametrize(("vendor", "path"), [("llamacpp", "/v1"), ("openai-responses", "/v1"), ("anthropic", "")])
async def test_three_protocols_hold_a_tool_conversation_with_llama_cpp(vendor, path):
    server = await load(GRANITE.removeprefix("local/"))
    adapter = Model(f"{vendor}/granite", base_url=server.url + path, api_key=server.key)
    settings, pieces = ModelSettings(max_tokens=40, temperature=0), []
    history = asking("What is the weather in Paris?")
    first = await adapter.ask(history, [get_weather], settings)
    [call] = first.tool_calls
    history += [first.message, {"role": "tool", "tool_call_id": call.id, "content": WEATHER["Paris"]}]
    second = await adapter.ask(history, [get_weather], settings, pieces.append)
    assert (call.name, call.arguments) == ("get_weather", {"city": "Paris"}) and "18" in second.text
    assert len(pieces) > 1 and "".join(pieces) == second.text
    assert second.usage.input_tokens > first.usage.input_tokens > 0 and not second.usage.estimated
