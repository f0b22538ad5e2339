"""The ceiling, by the server's own bill, wherever that bill differs from the price table."""

import asyncio
import copy
import math
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import pytest
from genai_prices import data_snapshot
from genai_prices.types import ModelPrice

from surefoot import Agent, Budget, Model, ModelSettings, Price, runs
from surefoot.errors import BudgetExceededError, ProviderError, UnpricedModelError
from surefoot.models import client_of, quote_for
from surefoot.types import Usage
from tests.models.server import HELLO, KEY, Answer, whole
from tests.models.test_requests import PNG
from tests.support.provider import Call, Say
from tests.support.provider_hosted import Hosted

PAGE = b"%PDF-1.4\n<< /Type /Page >>"
ROUTED = "openrouter/openai/gpt-5.4-mini"
LONG_CACHE = {"prompt_cache_options": {"ttl": "12h"}}

# The model, the account, the agent's `extra`, its files, a budget for some twenty turns, and whether the cost is exact.
CAUSES = {
    "priority project": ("openai/gpt-6-sol", {"default_tier": "priority"}, None, [], 0.3, True),
    "priority project, on Chat": ("openai/gpt-5.4", {"default_tier": "priority"}, None, [], 0.4, True),
    "priority left to the project": (
        "openai/gpt-6-sol",
        {"default_tier": "priority"},
        {"service_tier": "auto"},
        [],
        0.6,
        True,
    ),
    "priority whatever is asked": (
        "openai/gpt-6-sol",
        {"default_tier": "priority", "only_tier": True},
        None,
        [],
        0.6,
        True,
    ),
    "flex": ("openai/gpt-6-sol", {}, {"service_tier": "flex"}, [], 0.3, True),
    "a dear host first": (ROUTED, {"hosts": [2.8, 1]}, None, [], 0.1, True),
    "only dear hosts": (ROUTED, {"hosts": [13, 2.8]}, None, [], 0.4, True),
    "a limit of the user's own": (
        ROUTED,
        {"hosts": [2]},
        {"provider": {"max_price": {"prompt": 2, "completion": 9}}},
        [],
        0.2,
        True,
    ),
    "a fee for a PDF": (ROUTED, {}, None, [PAGE], 0.2, True),
    "inference in the US": ("anthropic/claude-sonnet-5-5", {"surcharge": 1.1, "cache": True}, None, [], 0.3, True),
    "regional Azure": ("azure/gpt-6-sol", {"surcharge": 1.1}, None, [], 0.4, False),
    "twelve-hour caching": ("openai/gpt-6-sol", {"cache": True}, LONG_CACHE, [], 0.3, True),
    "a full-size image": ("openai/gpt-6-sol", {}, None, [PNG[:99]], 0.5, True),
    "image output": ("gemini/gemini-3.1-flash-image", {}, None, [], 1, True),
}


def look(n: int) -> str:
    return f"row {n} " * 30


@pytest.mark.parametrize("cause", CAUSES)
async def test_the_bill_stays_within_the_ceiling_and_a_loop_uses_most_of_it(cause):
    id, account, extra, files, budget, exact = CAUSES[cause]
    ceiling = Fraction(str(budget))

    async def spend(brain, streamed):
        with Hosted(brain, **account) as provider:
            agent = Agent("a", llm=provider.named(id), tools=[look], cost_budget=budget, max_turns=999, memory=False)
            options = {"files": files, "settings": ModelSettings(extra=extra)}
            with pytest.raises(BudgetExceededError) as caught:
                [event async for event in agent.stream("Go", **options)] if streamed else await agent.run(
                    "Go", **options
                )
        run = await runs.get(caught.value.run_id)
        assert run.cost_is_exact == exact and (not exact or run.cost == pytest.approx(float(provider.bill), abs=1e-9))
        return provider.bill

    def loop(request):
        return Say("word " * 600 if request.cap > 1000 else "", [Call("look", {"n": len(request.results)})])

    assert ceiling * 3 / 4 <= await spend(loop, streamed=False) <= ceiling
    budget, ceiling = budget / 4, ceiling / 4
    assert 0 < await spend(lambda request: Say(fill=True), streamed=True) <= ceiling


@pytest.mark.parametrize("id", ["openai/gpt-6-sol", "openai-responses/gpt-5.4", "azure/gpt-6-sol"])
@pytest.mark.parametrize("extra", [None, {"service_tier": "default"}])
async def test_calls_that_start_at_once_fit_the_budget_though_priority_is_billed_unasked(id, extra):
    with Hosted(lambda request: Say(fill=True, delay=0.05), default_tier="priority", only_tier=True) as provider:
        settings = ModelSettings(max_tokens=8000, extra=extra)
        agent = Agent("a", llm=provider.named(id), settings=settings, budgets=[Budget(1, period="day")], memory=False)
        await asyncio.gather(*(agent.run("Go") for _ in range(12)), return_exceptions=True)
    assert 0.3 < provider.bill <= 1


@pytest.mark.parametrize(("tiers", "rates"), [("dd", [2, 1, 1]), ("pd", [2, 2, 2]), ("dp", [2, 1, 2])])
async def test_the_dearer_tier_is_reserved_until_a_reply_shows_the_usual_one(server, tiers, rates):
    replies = [whole("openai") | {"service_tier": {"d": "default", "p": "priority"}[tier]} for tier in tiers]
    model = server.model("openai/gpt-5.4-mini", *replies)
    client, reserved = client_of(model), []
    for _ in rates:
        request = client.prepare(HELLO, (), ModelSettings(), None, False)
        reserved.append(quote_for(client, request, 100, budget_is_chosen=True).rate / 4_500_000)
        await Agent("a", llm=model).run("Go")
    assert reserved == rates


async def test_what_has_no_bound_is_refused_under_a_budget_that_the_user_set(server):
    for id, options, why in [
        ("openrouter/x-ai/grok-4.7", {}, "not held to the output cap"),
        (ROUTED, {"files": ["https://example.org/a.pdf"]}, "pages cannot be counted"),
        (ROUTED, {"settings": ModelSettings(extra={"provider": None})}, "any price"),
    ]:
        model = server.model(id, whole("openai"))
        with pytest.raises(UnpricedModelError, match=why):
            await Agent("a", llm=model, cost_budget=50).run("Go", **options)
        assert not server.seen
    model = server.model("openai/grok-4.7", whole("openai"), price=Price(2, 6))
    with pytest.raises(UnpricedModelError, match=r"math\.inf"):
        await Agent("a", llm=model, cost_budget=1).run("Go")
    with pytest.warns(UserWarning, match="output cap"):
        assert (await Agent("a", llm=model, cost_budget=math.inf).run("Go")).content == "Hi"


@pytest.mark.parametrize(
    ("id", "usage", "cost", "exact"),
    [
        (ROUTED, {"cost": 0.25}, 0.25, True),
        (ROUTED, {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 0.21, True),
        (ROUTED, {}, 40.5e-6, False),
        (ROUTED, {"cost": -1}, 40.5e-6, False),
        ("openai/gpt-5.4-mini", {"cost": 7}, 40.5e-6, True),
    ],
)
async def test_a_stated_cost_is_believed_only_from_openrouter(server, id, usage, cost, exact):
    reply = whole("openai")
    reply["usage"] |= usage
    result = await Agent("a", llm=server.model(id, reply)).run("Go")
    assert (result.total_cost, result.cost_is_exact) == (pytest.approx(cost), exact)


async def test_no_host_at_any_fair_price_is_an_error():
    with Hosted(hosts=[100]) as provider, pytest.raises(ProviderError, match="max price"):
        await Agent("a", llm=provider.named(ROUTED)).run("Go")
    assert (len(provider.requests), provider.bill) == (5, 0)


async def test_a_server_that_refuses_the_tier_is_priced_by_its_replies(server):
    refusal = Answer({"error": {"message": "Unrecognized request argument supplied: service_tier"}}, 400)
    model = server.model("openai/gpt-5.4-mini", refusal, whole("openai") | {"service_tier": "priority"})
    result = await Agent("a", llm=model).run("Go")
    assert ["service_tier" in seen.body for seen in server.seen] == [True, False]
    assert (result.total_cost, result.cost_is_exact) == (pytest.approx(81e-6), True)


async def test_a_dearer_tier_beside_the_users_own_price_is_an_estimate(server):
    model = server.model("openai", whole("openai") | {"service_tier": "priority"}, price=Price(1, 10))
    unasked = await Agent("a", llm=model).run("Go")
    asked = await Agent("a", llm=model).run("Go", settings=ModelSettings(extra={"service_tier": "priority"}))
    assert [(r.total_cost, r.cost_is_exact) for r in (unasked, asked)] == [(2e-4, False), (1e-4, True)]


def test_a_regional_address_of_openai_costs_a_tenth_more():
    def cost(url):
        client = client_of(Model("openai/gpt-6-sol", base_url=url, api_key=KEY))
        for _ in range(2):  # The first bill shows the tier.
            request = client.prepare(HELLO, (), ModelSettings(), None, False)
            quote = quote_for(client, request, 0, budget_is_chosen=True)
            bill = quote.bill(Usage(1, 1), 0).cost - quote.bill(Usage(1, 0), 0).cost
        return quote.rate, bill

    assert cost("https://api.openai.com/v1") == (10**7, 10**7)
    assert cost("https://eu.api.openai.com/v1") == (11 * 10**6, 11 * 10**6)


async def test_a_model_follows_the_table_that_the_application_keeps(server):
    agent = Agent("a", llm=server.model("openai/gpt-5.4-mini", whole("openai")), memory=False)
    provider, entry = data_snapshot.get_snapshot().find_provider_model("gpt-5.4-mini", None, "openai", None)
    costs = [(await agent.run("Go")).total_cost]
    try:
        for rate in (1, 2):
            changed = copy.copy(provider)
            changed.models = [replace(entry, prices=ModelPrice(input_mtok=Decimal(rate), output_mtok=Decimal(rate)))]
            data_snapshot.set_custom_snapshot(data_snapshot.DataSnapshot([changed], from_auto_update=True))
            costs.append((await agent.run("Go")).total_cost)
    finally:
        data_snapshot.set_custom_snapshot(None)
    assert costs == pytest.approx([40.5e-6, 37e-6, 74e-6])
