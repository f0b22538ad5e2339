"""Waiting out a busy provider, keys that expire, and replies that take long."""

import asyncio
import copy
import socket
import threading
import time
from datetime import timedelta

import pytest

from surefoot import Agent, Model, Price, runs
from surefoot.errors import ProviderError, RunCancelledError, UsageError
from surefoot.models.endpoint import Endpoint
from surefoot.models.vendors import VENDORS
from surefoot.testing import TestModel
from tests.models.server import HELLO, KEY, PROVIDERS, SSE, Answer, chunk, events, sse, whole
from tests.support.provider import Provider

BUSY = Answer({"error": {"message": "Overloaded"}}, 503)


async def test_many_runs_ride_out_an_outage_together(server):
    def start():  # Each with a Model of its own.
        return Agent("a", llm=Model("openai/gpt-5.4", base_url=server.url, api_key=KEY)).run("Go")

    server.answers = [BUSY]
    crowd = asyncio.gather(*(start() for _ in range(60)))
    while len(server.seen) < 3:
        await asyncio.sleep(0.01)
    await asyncio.sleep(4)  # Longer than the usual three retries last.
    during, server.answers = len(server.seen), [Answer(whole("openai"))]
    assert {(result.content, result.cost_is_exact) for result in await crowd} == {("Hi", True)}
    assert during < 2 * 60  # By itself each would have asked four times or more.


async def test_the_wait_ends_at_retry_for_and_the_error_says_outage(server):
    began = time.monotonic()
    with pytest.raises(ProviderError, match="Overloaded") as caught:
        await Agent("a", llm=server.model("openai", BUSY, retry_for=timedelta(seconds=0.5))).run("Go")
    assert time.monotonic() - began >= 0.5 and len(server.seen) <= 3 and caught.value.outage
    for retry_for, headers in ((0, {}), (5, {"Retry-After": "10"})):
        server.seen.clear()
        model = server.model(
            f"openai/gpt-{retry_for}", Answer(b"", 429, headers=headers), retry_for=retry_for, price=Price(1, 1)
        )
        with pytest.raises(ProviderError):
            await Agent("a", llm=model).run("Go")
        assert len(server.seen) == 1


async def test_only_a_busy_provider_is_waited_for():
    async def attempts(fault, **options):
        with Provider(faults=lambda request: fault) as provider:
            agent = Agent("a", llm=provider.model(retry_for=3600), cost_budget=50, **options)
            outcome = (await asyncio.gather(agent.run("Go"), return_exceptions=True))[0]
        return len(provider.requests), getattr(outcome, "outage", None)

    async def nobody_there():
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            model = Model("openai/gpt-5.4", base_url=f"http://127.0.0.1:{closed.getsockname()[1]}", retry_for=3600)
            with pytest.raises(ProviderError, match="Cannot reach") as caught:
                await Agent("a", llm=model).run("Go")
        return caught.value.outage

    spare = Agent("spare", llm=TestModel("From the spare."))
    trials = attempts("503", fallback=spare), *map(attempts, ("500", "504", "cut", "quota", "bad-key")), nobody_there()
    assert await asyncio.gather(*trials) == [(4, None), (4, True), (4, True), (4, False), (1, False), (1, False), True]


async def test_a_run_that_waits_can_be_cancelled_and_resumed(server):
    agent = Agent("a", llm=server.model("openai", BUSY, retry_for=3600))
    waiting = asyncio.ensure_future(agent.run("Go", run_id="r"))
    while len(server.seen) < 2:
        await asyncio.sleep(0.01)
    await runs.cancel("r")
    with pytest.raises(RunCancelledError):
        await waiting
    server.answers = [Answer(whole("openai"))]
    result = await agent.resume("r")
    assert (result.content, result.cost_is_exact) == ("Hi", True)


async def test_a_stream_that_opens_with_overloaded_is_free(server):
    overloaded = sse({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
    model = server.model("anthropic", overloaded, sse(*events("anthropic")))
    *_, last = [event async for event in Agent("a", llm=model).stream("Go")]
    assert (last.result.content, last.result.cost_is_exact) == ("Hi", True)


@pytest.mark.parametrize("value", [-1, "30", True, float("nan"), None])
def test_a_bad_retry_for(value):
    with pytest.raises(UsageError, match="retry_for"):
        Model("openai/gpt-5.4", retry_for=value)


@pytest.mark.parametrize("provider", [*PROVIDERS, "azure"])
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_key_function_is_asked_for_each_request(server, provider, is_async):
    tokens = (f"token-number-{n}" for n in range(9))

    async def later():
        return next(tokens)

    expired = Answer({"error": {"message": "token-number-2 and token-number-3 have expired"}}, 401)
    reply = whole("openai" if provider == "azure" else provider)
    model = server.model(provider, expired, reply, expired, api_key=later if is_async else lambda: next(tokens))
    assert (await model.ask(HELLO)).text == "Hi"
    with pytest.raises(ProviderError) as caught:
        await model.ask(HELLO)
    header, scheme = ("x-goog-api-key", "") if provider == "gemini" else ("authorization", "Bearer ")
    assert [seen.headers[header] for seen in server.seen] == [f"{scheme}token-number-{n}" for n in range(4)]
    assert "token-number-3" not in str(caught.value)


async def test_a_key_function_that_fails_costs_nothing(server):
    outcomes = iter([RuntimeError("secret"), KEY, None])

    def key():
        if isinstance(outcome := next(outcomes), Exception):
            raise outcome
        return outcome

    agent = Agent("a", llm=server.model("openai", whole("openai"), api_key=key))
    seen = [event async for event in agent.stream("Go")]
    assert "RuntimeError" in repr(seen[0]) and "secret" not in repr(seen[0]) and seen[-1].result.cost_is_exact
    with pytest.raises(UsageError, match="not NoneType"):
        await agent.run("Go")


async def test_a_copy_of_a_model_shares_its_credential(server):
    class Credential:
        def __init__(self):
            self.lock = threading.Lock()

        def token(self):
            return KEY

    model = server.model("openai", whole("openai"), api_key=Credential().token)
    await model.ask(HELLO)
    assert (await copy.deepcopy(model).ask(HELLO)).text == "Hi"


async def test_the_vendors_other_variables(server, monkeypatch):
    for name in ("ANTHROPIC_AUTH_TOKEN", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, name.lower())
    assert Model("auto").id.startswith("anthropic/")
    await server.model("anthropic", whole("anthropic"), api_key=None).ask(HELLO)
    await server.model("anthropic", whole("anthropic")).ask(HELLO)
    await server.model("openai", whole("openai")).ask(HELLO)
    await server.model("groq", whole("openai")).ask(HELLO)
    token, key, openai, groq = (seen.headers for seen in server.seen)
    assert (token["authorization"], "x-api-key" in token) == ("Bearer anthropic_auth_token", False)
    assert (key["x-api-key"], "authorization" in key) == (KEY, False)
    assert (openai["openai-organization"], openai["openai-project"]) == ("openai_org_id", "openai_project_id")
    assert "openai-project" not in groq


def test_the_default_time_allows_for_the_whole_cap():
    at = Endpoint(VENDORS["anthropic"], "claude-opus-5-5")
    assert at.timeout_for(100) == 300 and at.timeout_for(16_384) >= 600 and at.timeout_for(128_000) >= 3600


async def test_a_reply_too_slow_to_wait_for_whole_is_streamed_from_then_on(server):
    slow = Answer(tuple(part for piece in sse(*events("openai", "a " * 12)).body for part in (0.1, piece)), 200, SSE)
    agent = Agent("a", llm=server.model("openai", Answer(status=0, then="stall"), slow, timeout=1))
    assert (await agent.run("Go")).content == "a " * 12
    server.answers = [sse(*events("openai"))]
    assert (await agent.run("Go")).cost_is_exact
    assert [seen.body.get("stream") for seen in server.seen] == [None, True, True]


IDLE = {
    "openai": [chunk(), chunk(content=""), chunk(role="assistant", reasoning_content=""), {"choices": []}],
    "openai-responses": [{"type": "keepalive"}, {"type": "response.output_text.delta", "delta": ""}],
    "anthropic": [
        {"type": "ping"},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": ""}},
    ],
    "gemini": [{"usageMetadata": {"promptTokenCount": 3}}, {"candidates": [{"content": {"parts": [{"text": ""}]}}]}],
}


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_stream_of_nothing_times_out(server, provider):
    pieces = [part for piece in sse(*IDLE[provider] * 9000).body for part in (piece, 0.02)]  # Minutes of them.
    with pytest.raises(ProviderError, match="timed out"):
        await server.model(provider, Answer(tuple(pieces), 200, SSE), timeout=0.2).ask(HELLO, on_text=print)
