import asyncio
import json
import math
import random
from fractions import Fraction

import pytest

from surefoot import Agent, Model, ModelSettings, runs
from surefoot.errors import BudgetExceededError, ProviderError, UnpricedModelError
from tests.support.provider import KEY, PROTOCOLS, Call, Provider, Say

CEILING = Fraction(5, 100)
PRICES = [(0.15, 0.6, 0.075, 0.15), (2.5, 10, 1.25, 2.5), (3, 15, 0.3, 3.75)]


def greedy(request):
    return Say("word ", fill=True)


def delegating(worker, times=10):
    def brain(request):
        if "worker" not in request.tools:
            return worker(request)
        return "Done." if request.results else [Call("worker", {"task": f"part {n}"}) for n in range(times)]

    return brain


def team(model, depth=1, **options):
    agent = Agent("worker", llm=model)
    for _ in range(depth - 1):
        agent = Agent("worker", llm=model, tools=[agent.as_tool()])
    return Agent("boss", llm=model, tools=[agent.as_tool()], **{"cost_budget": 0.05} | options)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_an_answer_cut_by_the_budget_raises_with_its_text(protocol, streamed):
    with Provider(greedy) as provider, pytest.raises(BudgetExceededError) as caught:
        agent = Agent("a", llm=provider.model(protocol), cost_budget=0.05)
        [e async for e in agent.stream("Talk")] if streamed else await agent.run("Talk")
    error = caught.value
    assert 0 < provider.bill <= CEILING
    assert (error.spent, error.budget, error.partial[:5]) == (float(provider.bill), 0.05, "word ")


async def test_a_huge_prompt_never_leaves():
    with Provider() as provider, pytest.raises(BudgetExceededError, match="cost_budget"):
        await Agent("a", llm=provider.model(), cost_budget=0.05).run("word " * 80_000)
    assert not provider.requests


@pytest.mark.parametrize("depth", [1, 2])
async def test_greedy_sub_agents_share_the_ceiling(depth):
    with Provider(delegating(greedy, 10 if depth == 1 else 3)) as provider, pytest.raises(BudgetExceededError):
        await team(provider.model(), depth).run("Go")
    assert 0 < provider.bill <= CEILING


@pytest.mark.parametrize("fault", ["lost", "no-usage", "504", "dropped"])
async def test_replies_with_no_bill_count_at_their_worst(fault):
    with Provider(greedy, faults=lambda request: fault) as provider:
        spare = Agent("spare", llm=provider.model())
        with pytest.raises(BudgetExceededError):
            await Agent("a", llm=provider.model(), cost_budget=0.05, retries=5, fallback=spare).run("Talk")
    assert 0 < provider.bill <= CEILING


@pytest.mark.parametrize("how", ["await", "run_sync", "asyncio.run"])
async def test_an_agent_in_a_tool_joins_the_budget_by_itself(how):
    with Provider(delegating(lambda request: "An answer.", 1)) as provider:
        inner = Agent("inner", llm=provider.model())

        async def awaiting(task: str):
            return (await inner.run(task)).content

        def worker(task: str):
            return (inner.run_sync(task) if how == "run_sync" else asyncio.run(inner.run(task))).content

        awaiting.__name__ = "worker"
        outer = Agent("a", llm=provider.model(), tools=[awaiting if how == "await" else worker], cost_budget=0.05)
        result = await outer.run("Go")
        assert (result.total_tokens, result.total_cost) == (provider.tokens, float(provider.bill))
        provider.brain, before = delegating(greedy, 1), provider.bill
        with pytest.raises(BudgetExceededError):
            await outer.run("Go", message_history=[])
    assert provider.bill - before <= CEILING


async def test_a_sub_agents_own_lower_ceiling_holds():
    with Provider(delegating(greedy, 1)) as provider, pytest.raises(BudgetExceededError) as caught:
        worker = Agent("worker", llm=provider.model(), cost_budget=0.02)
        await Agent("boss", llm=provider.model(), tools=[worker.as_tool()]).run("Go")
    assert caught.value.budget == 0.02 and provider.requests[1].cost <= Fraction(2, 100)


async def test_random_trees_of_agents_never_pass_any_ceiling():
    async def trial(seed):
        rng = random.Random(seed)
        ceilings, children = {}, {}

        def brain(request):
            name, dice = request.system.split()[0], random.Random(f"{seed} {request.body}")
            if children[name] and not request.results:
                return [Call(child, {"task": "x" * dice.randrange(3000)}) for child in children[name]]
            return Say("word " * dice.randrange(400), fill=dice.random() < 0.3, delay=dice.random() / 50)

        def build(name, depth):
            ceilings[name] = rng.choice([0.02, 0.05, 0.1, 0.3] + [None] * 3 * bool(depth))
            children[name] = [f"{name}{n}" for n in range(rng.randrange(4 if depth < 2 else 1))]
            tools = [build(child, depth + 1).as_tool() for child in children[name]]
            model = provider.model(rng.choice(PROTOCOLS))
            return Agent(name, name, llm=model, tools=tools, cost_budget=ceilings[name], retries=rng.randrange(2))

        faults = [None] * 8 + ["lost", "no-usage", "cut", "500", "429", "504"]
        with Provider(brain, faults=lambda r: rng.choice(faults), price=rng.choice(PRICES), cache=True) as provider:
            agent = build("a", 0)
            try:
                [e async for e in agent.stream("Go")] if seed % 2 else await agent.run("Go")
                finished = True
            except (BudgetExceededError, ProviderError):
                finished = False
        for name, ceiling in ceilings.items():
            bill = sum(request.cost for request in provider.requests if request.system.startswith(name))
            assert ceiling is None or bill <= Fraction(str(ceiling)), (seed, name)
        return finished

    outcomes = await asyncio.gather(*map(trial, range(40)))
    assert 5 < sum(outcomes) < 35  # The trials cover both endings.


@pytest.mark.parametrize("price", PRICES[1:])
@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_tool_loop_gets_to_use_most_of_its_budget(protocol, price):
    def look(n: int) -> str:
        return f"row {n} " * 30

    with Provider(lambda r: Call("look", {"n": len(r.results)}), price=price) as provider:
        with pytest.raises(BudgetExceededError):
            await Agent("a", llm=provider.model(protocol), tools=[look], cost_budget=0.05, max_turns=999).run("Go")
        assert CEILING * 3 / 4 <= provider.bill <= CEILING


@pytest.mark.parametrize("price", PRICES)
async def test_ten_parallel_sub_agents_with_short_answers_all_finish(price):
    with Provider(delegating(lambda request: Say("A short answer.", delay=0.01)), price=price) as provider:
        real = (await team(provider.model(), cost_budget=math.inf).run("Go")).total_cost
        result = await team(provider.model(), cost_budget=max(0.05, 10 * real)).run("Go")
    assert (len(result.tool_calls_made), result.tool_calls_failed) == (10, [])


async def test_a_reply_cut_only_by_its_share_is_asked_for_again():
    with Provider(delegating(lambda request: Say("word " * 1600, delay=0.2), 3)) as provider:
        result = await team(provider.model(), cost_budget=0.22).run("Go")
    assert len(provider.requests) > 5 and not result.tool_calls_failed
    assert all(len(m["content"]) == 8000 for m in result.messages if m["role"] == "tool")
    assert result.total_cost == float(provider.bill) == (await runs.get(result.trace_id)).cost


@pytest.mark.parametrize("price", PRICES)
async def test_a_small_budget_survives_one_lost_reply(price):
    with Provider(faults=["lost"], price=price) as provider:
        result = await Agent("a", llm=provider.model(), cost_budget=0.05).run("Hi")
    assert (result.content, result.cost_is_exact) == ("Hello.", False)


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_with_no_faults_the_cost_is_the_bill(protocol):
    def look(n: int) -> str:
        return "x" * 997

    def brain(request):
        return Call("look", {"n": len(request.results)}) if len(request.results) < 20 else "Done."

    with Provider(brain, cache=True, thinking=True) as provider:
        result = await Agent("a", llm=provider.model(protocol), tools=[look]).run("Go")
    assert (result.total_cost, result.total_tokens, result.cost_is_exact) == (
        float(provider.bill),
        provider.tokens,
        True,
    )


async def test_max_tokens_is_the_cap_when_the_budget_allows():
    with Provider() as provider:
        await Agent("a", llm=provider.model(), settings=ModelSettings(max_tokens=77)).run("x")
    assert provider.requests[0].cap == 77


async def test_an_unpriced_model():
    with Provider(delegating(lambda request: "Hello.", 1)) as provider:
        unpriced = Model("openai/unheard-of", base_url=f"{provider.url}/v1", api_key=KEY)
        with pytest.raises(UnpricedModelError, match="Price"):
            await Agent("a", llm=unpriced, cost_budget=1).run("x")
        assert not provider.requests
        with pytest.raises(UnpricedModelError):
            await Agent("a", llm=provider.model(), tools=[Agent("worker", llm=unpriced)], cost_budget=1).run("x")
        with pytest.warns(UserWarning, match="No price") as warned:
            results = [await Agent("a", llm=unpriced).run("x") for _ in range(2)]
    assert [each.category for each in warned].count(UserWarning) == 1
    assert all(r.total_cost > 0 and not r.cost_is_exact for r in results)


async def test_a_resume_can_raise_the_budget_and_spend_carries_over():
    with Provider(lambda request: "word " * 3000) as provider:
        agent = Agent("a", llm=provider.model(), cost_budget=0.05)
        with pytest.raises(BudgetExceededError):
            await agent.run("Talk", run_id="r")
        for _ in range(5):
            with pytest.raises(BudgetExceededError):
                await agent.resume("r")
        assert provider.bill <= CEILING
        result = await agent.resume("r", cost_budget=1)
    assert (len(result.content), result.total_cost) == (15_000, float(provider.bill))


@pytest.mark.parametrize("budget", [-1, math.nan, "5", True, json])
def test_a_budget_must_be_a_number(budget):
    with pytest.raises(ValueError, match="cost_budget"):
        Agent("a", cost_budget=budget)
