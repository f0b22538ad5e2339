"""`local/...` on the real test model. Wording differs between builds, so these assert structure and facts."""

import asyncio
import subprocess
import sys
import urllib.error
import urllib.request

import pytest

from surefoot.errors import ContextWindowExceededError, UsageError
from surefoot.models import Model, client_of
from surefoot.models.providers.local.server import load
from surefoot.types import ModelSettings
from tests.models.local_tasks import NODE, SMOL, TEXT, TOOLS, asking, called, record, typed
from tests.support import ROOT

pytestmark = pytest.mark.xdist_group("local")

model = Model(SMOL)
DECOMPOSE = {"name": "decompose", "description": "Plan the work.", "parameters": record(reason=TEXT)}
REFUND = asking("Please refund order A-1042, it arrived broken.")


def made(reply):
    return [(call.name, call.arguments) for call in reply.tool_calls]


async def test_it_picks_a_tool_and_streams_an_answer_from_the_result():
    pieces, tools = [], [DECOMPOSE, *TOOLS.values()]
    first = await model.ask(REFUND, tools, on_text=pieces.append)
    assert (first.finish, made(first), pieces) == ("tool_calls", [("refund", {"order_id": "A-1042"})], [])
    result = {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": "Refunded $59."}
    second = await model.ask([*REFUND, first.message, result], tools, on_text=pieces.append)
    assert second.finish == "stop" and "59" in second.text
    assert len(pieces) > 1 and "".join(pieces) == second.text
    assert second.usage.output_tokens > 0 and not second.usage.estimated


async def test_feedback_on_an_answer_does_not_repeat_the_call():
    history = [*REFUND, *called("refund", {"order_id": "A-1042"}, "Refunded $59.")]
    history += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Name order A-1042 too."}]
    reply = await model.ask(history, [TOOLS["refund"]], ModelSettings(max_tokens=40))
    assert reply.text and not reply.tool_calls


async def test_a_failed_call_is_not_answered_with_a_made_up_result():
    call, result = called("weather", {"city": "Oslo"}, "Error: ConnectionError: the service is down")
    history = [*asking("What is the weather in Oslo?"), call, result | {"is_error": True}]
    reply = await model.ask(history, settings=ModelSettings(max_tokens=60))
    assert reply.finish == "stop" and reply.text.startswith("Sorry, I could not do that.")


async def test_a_call_with_made_up_arguments_is_dropped_unless_it_is_required():
    tools = [{**TOOLS["add"], "parameters": record(a={"type": "integer", "minimum": 1, "maximum": 9})}]
    free = await model.ask(asking("Hello!"), tools, ModelSettings(max_tokens=40))
    forced = await model.ask(asking("Hello!"), tools, ModelSettings(tool_choice="required"))
    assert free.text and not free.tool_calls
    assert [call.name for call in forced.tool_calls] == ["add"]


async def test_an_id_is_passed_as_the_user_wrote_it():
    tool = {"name": "track_order", "description": "Find out where an order is.", "parameters": record(order_id=TEXT)}
    reply = await model.ask(
        asking("When will my order A-1042 arrive?", "You help customers with their orders."), [tool]
    )
    assert made(reply) == [("track_order", {"order_id": "A-1042"})]  # The model itself writes A1042.


async def test_a_plan_step_calls_its_tool():
    history = asking("Compare the weather in Paris and Oslo.") + called("decompose", {"reason": "two"}, "Accepted.")
    history.append({"role": "user", "content": "Step b: get the weather in Oslo."})
    assert made(await model.ask(history, [DECOMPOSE, TOOLS["get_weather"]])) == [("get_weather", {"city": "Oslo"})]


async def test_typed_output_picks_the_right_label():
    schema = record(category={"$ref": "#/$defs/Team"})
    schema["$defs"] = {"Team": {**TEXT, "enum": ["BILLING", "TECHNICAL", "SHIPPING"]}}
    for text, label in [("My invoice shows the wrong amount.", "BILLING"), ("My parcel is late.", "SHIPPING")]:
        assert await typed(model, asking(text, "Classify the support ticket."), schema) == {"category": label}


async def test_open_ended_typed_output_comes_to_an_end():
    schema = record(needs_decomposition={"type": "boolean"}, dag={"type": "array", "items": NODE}, reason=TEXT)
    plan = await typed(model, asking("What is 2 + 2?", "Decide whether the task needs several steps."), schema)
    assert list(plan) == ["needs_decomposition", "dag", "reason"]


async def test_a_prompt_beyond_the_window_is_refused():
    with pytest.raises(ContextWindowExceededError):
        await typed(model, asking("one two three " * 3000), record(size={"enum": ["small", "large"]}))
    assert client_of(model).window() == 8192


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
    server = await load(SMOL.removeprefix("local/"))
    for _ in range(500):
        [slot] = server.fetch("/slots")
        if not slot["is_processing"]:
            break
        await asyncio.sleep(0.02)
    assert not slot["is_processing"]


async def test_its_port_needs_the_key():
    server = await load(SMOL.removeprefix("local/"))
    with pytest.raises(urllib.error.HTTPError, match="401") as caught:
        urllib.request.urlopen(f"{server.url}/v1/chat/completions", b"{}")
    caught.value.close()
    assert server.url.startswith("http://127.0.0.1:")


@pytest.mark.parametrize(("vendor", "path"), [("llamacpp", "/v1"), ("openai-responses", "/v1"), ("anthropic", "")])
async def test_three_adapters_hold_a_conversation_with_llama_cpp(vendor, path):
    server = await load(SMOL.removeprefix("local/"))
    adapter = Model(f"{vendor}/smol", base_url=server.url + path, api_key=server.key)
    settings, pieces = ModelSettings(max_tokens=16, temperature=0), []
    history = asking("What is the capital of France?")
    first = await adapter.ask(history, settings=settings)
    history += [first.message, {"role": "user", "content": "And what is the capital of Italy?"}]
    second = await adapter.ask(history, settings=settings, on_text=pieces.append)
    assert "Paris" in first.text and "Rome" in second.text
    assert len(pieces) > 1 and "".join(pieces) == second.text
    assert second.usage.input_tokens > first.usage.input_tokens > 0 and not second.usage.estimated


def test_the_quickstart_calls_its_tool_and_answers_from_the_result():
    done = subprocess.run([sys.executable, ROOT / "examples/quickstart.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    printed = {label: text.strip() for label, _, text in (line.partition(":") for line in done.stdout.splitlines())}
    assert printed["Call"] == "track_order({'order_id': '1042'})"
    assert "Friday" in printed["Answer"]
    assert printed["Cost"].startswith("$0.0000") and printed["Run"]
