"""`anyllm/bedrock/...`, through the real boto3 against a mock."""

import base64
import os
import socket

import pytest

from surefoot import Agent, Model, ModelSettings, runs, tool
from surefoot.errors import ContextWindowExceededError, ModelRefusalError, ProviderError, UsageError
from surefoot.models import attachment
from tests.models.test_requests import PNG
from tests.support.provider_bedrock import Bedrock, blocks_in

pytestmark = pytest.mark.xdist_group("sdks")

CLAUDE = "anyllm/bedrock/us.anthropic.claude-sonnet-4-6"
NOVA = "anyllm/bedrock/amazon.nova-lite-v1:0"
RATES = {"inputTokens": 3.3, "outputTokens": 16.5, "cacheReadInputTokens": 0.33, "cacheWriteInputTokens": 4.125}
HELLO = [{"role": "user", "content": "Hello"}]
THOUGHTS = [
    {"reasoningContent": {"reasoningText": {"text": "I should count.", "signature": "signed"}}},
    {"reasoningContent": {"redactedContent": base64.b64encode(b"\xffhidden").decode()}},
]
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(autouse=True)
def account(monkeypatch, tmp_path):
    """Made-up credentials, and no other place for boto3 to look for any."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))


@tool(readonly=True)
def stock(item: str) -> int:
    """Count an item."""
    return 42


def hello(body):
    return [{"text": "Hello to you too."}]


def call(body):
    return {"toolUse": {"toolUseId": f"t{len(body['messages'])}", "name": "stock", "input": {"item": "lamp"}}}


def counting(body):
    results = blocks_in(body, "toolResult")
    return [{"text": f"We have {results[0]['content'][0]['text']}."}] if results else [*THOUGHTS, call(body)]


def bill(bedrock):
    return sum(usage[name] * rate for usage in bedrock.usages for name, rate in RATES.items()) / 10**6


async def failure(model, stream=False):
    with pytest.raises(ProviderError) as caught:
        await model.ask(HELLO, on_text=[].append if stream else None)
    return caught.value


@streamed_or_not
async def test_a_tool_loop_keeps_its_reasoning_shares_its_cache_and_knows_its_bill(stream):
    with Bedrock(counting) as bedrock:
        model = Model(CLAUDE, base_url=bedrock.url, headers={"X-Team": "red"})
        agent = Agent("a", "Mind the shop. " * 1000, llm=model, tools=[stock], memory=False)
        pieces = []
        if stream:
            agent.on("text")(lambda event: pieces.append(event.text))
        results = [await agent.run(task) for task in ("How many lamps?", "And now?")]
    assert [(result.content, result.tool_calls_made) for result in results] == [("We have 42.", ["stock"])] * 2
    assert not stream or (len(pieces) > 2 and "".join(pieces) == "We have 42." * 2)
    assert bedrock.requests[1].body["messages"][1]["content"][:2] == THOUGHTS
    assert [usage["cacheReadInputTokens"] > 3750 for usage in bedrock.usages] == [False, True, True, True]
    assert sum(result.total_cost for result in results) == pytest.approx(bill(bedrock))
    headers = bedrock.requests[0].headers
    assert headers["authorization"].startswith("AWS4-HMAC-SHA256") and headers["x-team"] == "red"


async def test_a_throttle_is_waited_out_and_costs_nothing():
    with Bedrock(hello, faults=["ThrottlingException"]) as bedrock:
        result = await Agent("a", llm=Model(CLAUDE, base_url=bedrock.url)).run("Hello")
    assert len(bedrock.requests) == 2
    assert (result.total_cost, result.cost_is_exact) == (pytest.approx(bill(bedrock)), True)


async def test_a_refusal_is_final_and_costs_nothing():
    with Bedrock(hello, faults=["AccessDeniedException"]) as bedrock, pytest.raises(ProviderError) as caught:
        await Agent("a", llm=Model(CLAUDE, base_url=bedrock.url)).run("Hello", run_id="r")
    assert (caught.value.status, caught.value.outage, len(bedrock.requests)) == (403, False, 1)
    assert "don't have access" in str(caught.value) and (await runs.get("r")).cost == 0


async def test_what_may_have_been_billed_is_counted_and_is_no_answer():
    faults = ["ModelTimeoutException", "stream:ThrottlingException", "cut", "malformed_tool_use"]
    with Bedrock(hello, faults=[*faults, "guardrail_intervened"]) as bedrock:
        model = Model(CLAUDE, base_url=bedrock.url)
        errors = [await failure(model, stream=True) for _ in faults]
        with pytest.raises(ModelRefusalError):
            await Agent("a", llm=model).run("Hello")
    assert [(error.retryable, error.billed) for error in errors] == [(True, True)] * 4
    assert len(bedrock.requests) == 5


async def test_a_full_window_is_recognised_and_the_history_is_summarised():
    history = [{"role": role, "content": f"{role} words " * 200} for role in ["user", "assistant"] * 4]
    with Bedrock(hello, window=4500) as bedrock:
        model = Model(CLAUDE, base_url=bedrock.url)
        with pytest.raises(ContextWindowExceededError) as caught:
            await model.ask(history + HELLO)
        result = await Agent("a", llm=model).run("Hello", message_history=history)
    assert not caught.value.billed and result.content == "Hello to you too."
    assert set(bedrock.refused) == {"Input is too long for requested model."}


async def test_the_last_turn_has_no_tools_and_still_shows_the_results():
    def tireless(body):
        return [call(body)] if "toolConfig" in body else [{"text": " ".join(blocks_in(body, "text"))}]

    with Bedrock(tireless) as bedrock:
        agent = Agent("a", llm=Model(NOVA, base_url=bedrock.url), tools=[stock], max_turns=2)
        result = await agent.run("How many lamps?")
    assert (result.stop_reason, bedrock.refused) == ("max_turns", [])
    assert result.content.count("42") == result.content.count('stock with {"item":"lamp"}') == 2


async def test_files_and_settings_arrive_and_mistakes_are_named():
    pdf = b"%PDF-1.4\n<< /Type /Page >>"
    content = [attachment(file) for file in (PNG, pdf, pdf)]
    settings = ModelSettings(tool_choice="stock", temperature=0.5, extra={"requestMetadata": {"team": "red"}})
    with Bedrock(lambda body: [call(body)]) as bedrock:
        model = Model(NOVA, base_url=bedrock.url)
        await model.ask([{"role": "user", "content": content}], [stock], settings)
        with pytest.raises(UsageError, match="only Claude"):
            await model.ask(HELLO, settings=ModelSettings(reasoning_effort="high"))
        with pytest.raises(UsageError, match="no_such_field"):
            await model.ask(HELLO, settings=ModelSettings(extra={"no_such_field": 1}))
        with pytest.raises(UsageError, match="Bearer authorization requires an HTTPS"):
            await Model(NOVA, base_url=bedrock.url, api_key="a-bedrock-key").ask(HELLO)
    [request] = bedrock.requests
    assert base64.b64decode(blocks_in(request.body, "image")[0]["source"]["bytes"]) == PNG
    assert request.body["toolConfig"]["toolChoice"] == {"tool": {"name": "stock"}}
    assert (request.body["inferenceConfig"]["temperature"], request.body["requestMetadata"]) == (0.5, {"team": "red"})


async def test_a_cap_that_is_too_large_for_the_model_is_lowered():
    with Bedrock(hello, max_cap=5000) as bedrock:
        await Agent("a", llm=Model(NOVA, base_url=bedrock.url)).run("Hello")
    assert [request.body["inferenceConfig"]["maxTokens"] for request in bedrock.requests] == [16_384, 5000]


async def test_a_server_that_is_down_costs_nothing():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        error = await failure(Model(CLAUDE, base_url=f"http://127.0.0.1:{closed.getsockname()[1]}"))
    assert "Cannot reach" in str(error) and error.outage and not error.billed
