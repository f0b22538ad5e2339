"""Today's hosted models, and ones that have no known name, on a server that applies their rules."""

import asyncio
import itertools
import json
import re

import pytest
from pydantic import BaseModel

from surefoot import Agent, ContextPolicy, File, ModelSettings, decorators, tool
from surefoot.errors import BudgetExceededError, ProviderError, UsageError
from tests.agent.test_streams_and_faults import read
from tests.models.server import HELLO, Answer, whole
from tests.models.test_requests import PDF, PNG, WEATHER, check_with_sdk
from tests.support.provider import PROTOCOLS, Call, Provider
from tests.support.provider_hosted import Hosted

KNOWN = ["openai/gpt-6-sol", "azure/gpt-6-sol", "anthropic/claude-sonnet-5-5", "gemini/gemini-4-carbon"]
UNKNOWN = ["openai/house-next", "azure/desk-next", "anthropic/claude-next", "gemini/gemini-next"]
TASK = "The teapot broke. Send $30 to kim@example.org"
CENTS = itertools.count()
DAG = [{"id": name, "description": f"Refund {name}", "depends_on": []} for name in ("pot", "lid")]


class Receipt(BaseModel):
    amount: float


def bank():
    @tool(requires_approval=lambda arguments: arguments["amount"] > 100)
    def refund(email: str, amount: float) -> str:
        """Pay a customer back."""
        paid.append(email)
        return f"Refunded ${amount:.2f} to {email}. {'Noted. ' * 200}"

    paid = []
    return refund, paid


def clerk(request, rounds=1):
    """Refunds once for each task or step, and plans when it is told to."""
    if request.system.startswith("Summarise"):
        return "Refunds were paid."
    since = max(n for n, message in enumerate(request.messages) if message["role"] == "user")
    done = sum(message["role"] == "tool" for message in request.messages[since:])
    if request.task.startswith("Plan") and not done:
        return Call("decompose", {"needs_decomposition": True, "dag": DAG, "reason": "Two parts."})
    if "refund" in request.tools and done < rounds:
        return Call("refund", {"email": "kim@example.org", "amount": 30 + next(CENTS) % 99 / 100})  # No stall.
    return json.dumps({"amount": 30}) if request.schema or "JSON Schema" in request.system else "Refunded."


async def finish(agent, task, streamed, **options):
    return (await read(agent.stream(task, **options)))[0] if streamed else await agent.run(task, **options)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("id", KNOWN + UNKNOWN)
async def test_the_readmes_agent_finishes(id, streamed):
    refund, paid = bank()
    with Hosted(clerk) as provider:
        model = provider.named(id)

        def desk(instructions="You handle refunds.", **options):
            return Agent("desk", instructions, llm=model, tools=[refund], memory=False, **options)

        assert (await finish(desk(cost_budget=0.05), TASK, streamed)).content == "Refunded."
        assert (await finish(desk(), "Plan the refunds.", streamed)).content == "Refunded."
        typed = decorators.Agent(model, output_type=Receipt, tools=[refund])
        assert (await finish(typed, TASK, streamed)).output == Receipt(amount=30)
        for instructions in ("Be brief.", "Be kind.", "Be kind."):
            assert (await finish(desk(instructions), TASK, streamed, conversation_id="c")).content == "Refunded."
        assert len(paid) == 7

        provider.window = 2000
        provider.brain = lambda request: clerk(request, rounds=99 if len(paid) < 14 else 0)
        only_summaries = ContextPolicy(largest_result=None)
        assert (await finish(desk(context=only_summaries), TASK, streamed)).content == "Refunded."
        assert any(request.system.startswith("Summarise") for request in provider.requests)

        provider.window, provider.brain = 10**6, lambda request: clerk(request, rounds=99)
        assert (await finish(desk(max_turns=2), TASK, streamed)).stop_reason == "max_turns"
    surprises = [said for said in provider.refused if not any(w in said for w in ("bound to", "too long", "exceeds"))]
    assert len(surprises) == (id in UNKNOWN[:2])  # An unknown model is refused once, and a known one never.


async def test_claude_loses_only_the_thoughts_that_went_stale():
    refund, _ = bank()
    with Hosted(clerk) as provider:
        model = provider.named("anthropic/claude-opus-5-5")
        for instructions in ("Be brief.", "Be kind.", "Be kind."):
            agent = Agent("desk", instructions, llm=model, tools=[refund])
            events = [event.type async for event in agent.stream(TASK, conversation_id="c")]
            assert "retry" not in events
    thoughts = [sum("signed" in message for message in r.messages) for r in provider.requests if not r.refused]
    assert (thoughts, len(provider.refused)) == ([0, 1, 0, 1, 2, 3], 1)


@pytest.mark.parametrize(
    ("id", "refusal"),
    [
        ("openai/gpt-6-sol", "The encrypted content gAAA...DQ== could not be verified."),
        ("anthropic/claude-opus-5-5", "messages.1.content.0: Invalid `signature` in `thinking` block"),
    ],
)
async def test_a_conversation_goes_on_at_an_account_that_cannot_read_its_reasoning(server, id, refusal):
    tools = [bank()[0]]
    with Hosted(clerk) as provider:
        await Agent("desk", llm=provider.named(id), tools=tools).run(TASK, conversation_id="c")
    answer = whole("anthropic" if "claude" in id else "openai-responses")
    model = server.model(id, Answer({"error": {"message": refusal}}, 400), answer)
    assert (await Agent("desk", llm=model, tools=tools).run("Thanks.", conversation_id="c")).content == "Hi"
    refused, taken = (seen.body.get("input") or seen.body["messages"] for seen in server.seen)
    signed = [bool(re.search("'(signature|encrypted_content)':", str(items))) for items in (refused, taken)]
    assert signed == [True, False] and not any("id" in item for item in taken) and "Refunded $30" in str(taken)


@pytest.mark.parametrize(
    ("name", "tools", "effort", "protocol"),
    [
        ("gpt-4.1", True, None, "chat"),
        ("gpt-5.4-mini", True, None, "chat"),
        ("gpt-5.4-mini", True, "low", "responses"),
        ("gpt-5.6-luna", True, None, "responses"),
        ("gpt-6-sol", False, "high", "chat"),
        ("gpt-6-sol", True, "none", "chat"),
        ("gpt-6-astra", True, "none", "responses"),
    ],
)
@pytest.mark.xdist_group("sdks")
async def test_responses_is_used_only_where_chat_refuses(name, tools, effort, protocol):
    with Hosted() as provider:
        for settings in (ModelSettings(reasoning_effort=effort), ModelSettings(extra={"reasoning_effort": effort})):
            await provider.named(f"openai/{name}").ask(HELLO, [WEATHER] * tools, settings)
    assert [request.protocol for request in provider.requests] == [protocol] * 2
    check_with_sdk("openai" if protocol == "chat" else "openai-responses", provider.requests[0].body)


async def test_a_model_that_only_responses_serves_and_azures_older_address(server):
    refusal = Answer({"error": {"message": "This model is only supported in v1/responses."}}, 404)
    url = f"{server.url}/openai/deployments/desk?api-version=2026-01-01"
    model = server.model("azure/desk", refusal, whole("openai-responses"), base_url=url)
    assert [(await model.ask(HELLO)).text for _ in range(2)] == ["Hi", "Hi"]
    assert [seen.target for seen in server.seen[1:]] == ["/openai/v1/responses"] * 2
    assert "api-key" in server.seen[1].headers


async def test_a_gateway_without_responses_keeps_chat(server):
    model = server.model("openai/gpt-6-sol", Answer("Not Found", 404), whole("openai"))
    assert [(await model.ask(HELLO, [WEATHER])).text for _ in range(2)] == ["Hi", "Hi"]
    assert [seen.target for seen in server.seen] == ["/responses", "/chat/completions", "/chat/completions"]


@pytest.mark.parametrize(
    ("id", "effort", "sent", "refusals"),
    [
        ("openai/gpt-6-astra", "minimal", '"low"', 0),
        ("openai/gpt-next", "none", '"low"', 2),
        ("anthropic/claude-haiku-5-5", "none", '"disabled"', 0),
        ("anthropic/claude-sonnet-5-5", "none", '"between_tools"', 0),
        ("anthropic/claude-sonnet-next", "none", '"between_tools"', 1),
        ("anthropic/claude-opus-5-5", "none", '"low"', 0),
        ("anthropic/claude-opus-5-6", "none", '"low"', 0),
        ("anthropic/claude-sonnet-5-6", "none", '"low"', 0),
        ("anthropic/claude-fable-5-2", "none", '"low"', 0),
        ("anthropic/claude-next", "none", '"low"', 1),
        ("gemini/gemini-4-carbon", "minimal", '"LOW"', 0),
        ("gemini/gemini-4-carbon", "xhigh", '"HIGH"', 1),
        ("gemini/gemini-4-neon", "xhigh", '"XHIGH"', 0),
        ("gemini/gemini-3.1-pro-preview", "none", '"LOW"', 0),
        ("gemini/gemini-3.5-flash", "minimal", '"MINIMAL"', 0),
        ("gemini/gemini-next", "none", '"LOW"', 2),
    ],
)
async def test_an_effort_that_a_model_lacks_becomes_the_nearest(id, effort, sent, refusals):
    with Hosted() as provider:
        model = provider.named(id)
        for _ in range(2):
            await model.ask(HELLO, settings=ModelSettings(reasoning_effort=effort))
    assert sent in json.dumps(provider.requests[-1].body) and len(provider.refused) == refusals


async def test_a_refusal_with_no_remedy_is_raised_and_a_misspelt_effort_is_named(server):
    model = server.model("anthropic", Answer({"error": {"message": "Thinking is not supported here."}}, 400))
    with pytest.raises(ProviderError, match="not supported here"):
        await model.ask(HELLO, settings=ModelSettings(reasoning_effort="high"))
    with pytest.raises(UsageError, match="xhigh"):
        await server.model("gemini").ask(HELLO, settings=ModelSettings(reasoning_effort="hihg"))
    assert len(server.seen) == 1


@pytest.mark.parametrize("choice", ["required", "refund"])
@pytest.mark.parametrize("id", ["anthropic/claude-opus-5-5", "anthropic/claude-sonnet-5-6", "anthropic/claude-next"])
async def test_a_call_that_cannot_be_forced_is_asked_for_and_checked(id, choice):
    refund, paid = bank()
    with Hosted(lambda request: clerk(request) if "discarded" in request.task or paid else "No.") as provider:
        agent = Agent("desk", llm=provider.named(id), tools=[refund])
        assert (await agent.run(TASK, settings=ModelSettings(tool_choice=choice))).content == "Refunded."
    assert len(paid) == 1 and "Reply with a call" in provider.requests[-3].task
    assert any("tool_choice" in refusal for refusal in provider.refused) == id.endswith("-next")


async def test_a_cap_above_a_limit_of_tokens_a_minute_is_lowered():
    with Hosted(per_minute=8000) as provider:
        agent = Agent("a", llm=provider.named("groq/openai/gpt-oss-120b"), memory=False)
        for task in ("Hello", "word " * 5000, "Hello"):
            assert (await agent.run(task)).content == "Hello."
        with pytest.raises(ProviderError, match="Limit 8000"):
            await agent.run("word " * 7000)
    caps = [request.cap for request in provider.requests]
    assert caps[:3] == [16384, 4000, 4000] and 1000 < caps[3] < 2000 and caps[4:] == [4000, 4000]


async def test_a_429_that_no_wait_can_end_is_not_waited_for(server):
    def too_large(tokens):
        return Answer({"error": {"message": f"Request too large (TPM): Limit 30000, Requested {tokens}."}}, 429)

    agent = Agent("a", llm=server.model("openai", too_large(36_384), whole("openai"), too_large(99_000)))
    await agent.run("Go")
    with pytest.raises(ProviderError, match="too large") as caught:
        await agent.run("Go")
    assert [seen.body["max_completion_tokens"] for seen in server.seen] == [16_384, 10_000, 15_000]
    assert not caught.value.outage


@pytest.mark.parametrize(
    ("id", "reasons", "attempts"),
    [
        ("openai/gpt-5.4", ["paused"], 1),
        ("openai/gpt-6-sol", ["max_messages", "steered", "reasoning_deadline_exceeded"], 1),
        ("anthropic/claude-sonnet-5-5", ["compaction", "something_else"], 1),
        ("anthropic/claude-sonnet-5-5", ["schema_enforcement_failed", "pause_turn"], 4),
        ("gemini/gemini-4-neon", ["CONTINUATION", "ESCALATION", "PUP_LIMITED_DISABLED", "NO_IMAGE", "IMAGE_OTHER"], 1),
    ],
)
async def test_an_unlisted_ending_is_no_answer_and_its_calls_never_run(id, reasons, attempts):
    refund, paid = bank()

    async def trial(reason, streamed):
        with Hosted(clerk, ending=lambda request: reason) as provider:
            agent = Agent("desk", llm=provider.named(id), tools=[refund])
            with pytest.raises(ProviderError, match=reason) as caught:
                await finish(agent, TASK, streamed)
        assert len(provider.requests) == attempts and caught.value.usage and not caught.value.outage

    await asyncio.gather(*(trial(reason, streamed) for reason in reasons for streamed in (False, True)))
    assert paid == []


def scan(page: int):
    return [f"Page {page}", File(PNG[:99]), File(PDF)]


def looker(request):
    return "Seen." if request.results else [Call("scan", {"page": 1}), Call("scan", {"page": 2})]


@pytest.mark.parametrize(("protocol", "name"), [*((p, "fake") for p in PROTOCOLS), ("gemini", "gemini-2.5-flash")])
@pytest.mark.xdist_group("sdks")
async def test_a_tools_images_and_pdfs_reach_the_model(protocol, name):
    with Provider(looker) as provider:
        agent = Agent("a", llm=provider.model(protocol, name), tools=[scan])
        assert (await agent.run("Look")).content == "Seen."
    last = provider.requests[-1]
    holders = [(message["role"], message["media"]) for message in last.messages if message.get("media")]
    assert holders == ([("user", 4)] if protocol == "chat" or name != "fake" else [("tool", 2)] * 2)
    assert [result[:6] for result in last.results] == ["Page 1", "Page 2"] and not provider.refused
    check_with_sdk({"chat": "openai", "responses": "openai-responses"}.get(protocol, protocol), last.body)


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_tools_files_are_reserved_for(protocol):
    with Provider(looker) as provider, pytest.raises(BudgetExceededError):
        await Agent("a", llm=provider.model(protocol), tools=[scan], cost_budget=0.25).run("Look")
    assert len(provider.requests) == 1  # Two images and four pages could cost $0.30.


async def test_a_model_that_reads_only_text_is_told_of_a_tools_files(server):
    refusal = Answer({"error": {"message": "messages[3]: unknown variant `image_url`, expected `text`"}}, 400)
    calling = whole("openai", "", [("c1", "scan", {"page": 1})])
    model = server.model("deepseek/deepseek-v4-flash", calling, refusal, whole("openai"))
    assert (await Agent("a", llm=model, tools=[scan]).run("Look")).content == "Hi"
    assert b"cannot read" in server.seen[2].raw and b"base64" not in server.seen[2].raw
