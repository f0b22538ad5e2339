"""Budgets shared by runs, judged by the provider's own bill."""

import asyncio
import threading
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from surefoot import Agent, Budget, Limit, Model, ModelSettings, configure, decorators, evals, runs, tool
from surefoot.errors import BudgetExceededError, UnpricedModelError, UsageError
from surefoot.guardrails import GuardrailPipeline, ModelGuard
from surefoot.skills import Skill, StepResult, arun_skill, lm
from surefoot.testing import replay
from surefoot.worker import Worker
from tests.support.provider import Call, Provider, Say

ACME, GLOBEX = {"tenant": "acme"}, {"tenant": "globex"}


def desk(provider, *budgets, **controls):
    return Agent("desk", llm=provider.model(), budgets=list(budgets), memory=False, planning="never", **controls)


async def test_concurrent_runs_use_most_of_a_budget_and_never_more(either):
    budget = Budget(0.2, per="tenant", period="month")
    with Provider(lambda request: "word " * 600) as provider:
        agent = desk(provider, budget)
        ended = await asyncio.gather(*(agent.run("Write.", labels=ACME) for _ in range(25)), return_exceptions=True)
        bill = float(provider.bill)
        await agent.run("Write.", labels=GLOBEX)

    refused = [error for error in ended if isinstance(error, Exception)]
    assert refused and all(isinstance(error, BudgetExceededError) and error.name == "default" for error in refused)
    assert 0.15 <= bill <= 0.2
    assert await budget.used(**ACME) == await runs.cost(labels=ACME) == pytest.approx(bill, abs=1e-12)
    assert await runs.cost() == pytest.approx(float(provider.bill), abs=1e-12)


async def test_a_request_waits_for_others_reservations_and_another_tenant_does_not(either):
    arrived, go = threading.Event(), threading.Event()

    def brain(request):
        if request.task == "slow":
            arrived.set()
            go.wait(60)
        return "Done."

    with Provider(brain) as provider:
        agent = desk(provider, budget := Budget(0.03, per="tenant"), settings=ModelSettings(max_tokens=400))
        slow = [asyncio.create_task(agent.run("slow", labels=ACME)) for _ in range(4)]
        await asyncio.to_thread(arrived.wait, 60)
        await agent.run("quick", labels=GLOBEX)
        assert not any(task.done() for task in slow) and 0.01 < await budget.used(**ACME) <= 0.03
        go.set()
        assert [result.content for result in await asyncio.gather(*slow)] == ["Done."] * 4


@pytest.mark.parametrize("how", ["raised", "next day"])
async def test_a_run_that_a_spent_budget_stopped_is_resumed(either, clock, tmp_path, how):
    def daily(dollars):
        return Budget(dollars, per="tenant", period="day", name="daily", timezone="America/New_York")

    def ping() -> str:
        return "pong"

    clock(datetime(2031, 7, 2, 3, 59, tzinfo=UTC))
    with Provider(lambda request: "Done." if request.results else Say("word " * 500, [Call("ping")])) as provider:
        settings = {"tools": [ping], "settings": ModelSettings(max_tokens=700)}
        await desk(provider, daily(1), **settings).run("Ping.", labels=ACME)
        dollars = await daily(1).used(**ACME) + 0.003
        with pytest.raises(BudgetExceededError, match=r"Budget 'daily'.* a day for each tenant") as raised:
            await desk(provider, daily(dollars), **settings).run("Ping.", labels=ACME, run_id="r")
        error, before = raised.value, float(provider.bill)
        assert (error.name, error.run_id, error.budget, error.spent) == ("daily", "r", dollars, pytest.approx(before))
        assert error.resets_at == datetime(2031, 7, 2, tzinfo=ZoneInfo("America/New_York"))

        await runs.export("r", tmp_path / "r.jsonl")
        with pytest.raises(BudgetExceededError) as replayed:
            await replay(desk(provider, daily(dollars), **settings), tmp_path / "r.jsonl")
        assert (replayed.value.name, replayed.value.resets_at) == (error.name, error.resets_at)

        if how == "next day":
            clock(error.resets_at)
        agent = desk(provider, daily(1 if how == "raised" else 0.04), **settings)
        assert (await agent.resume("r")).content == "Done."
        await runs.export("r", tmp_path / "r.jsonl")
        await replay(agent, tmp_path / "r.jsonl")
    assert await daily(1).used(**ACME) == pytest.approx(float(provider.bill) - before * (how == "next day"))


async def test_a_request_under_way_at_the_end_of_a_period_is_settled_in_that_period(clock):
    def brain(request):
        clock(datetime(2031, 2, 1, tzinfo=UTC))
        return "Done."

    clock(january := datetime(2031, 1, 31, 23, 59, 59, tzinfo=UTC))
    with Provider(brain) as provider:
        await desk(provider, budget := Budget(1, period="month")).run("Go.")
    assert await budget.used() == 0
    clock(january)
    assert await budget.used() == pytest.approx(float(provider.bill))


async def test_a_lost_reply_stays_counted_at_its_worst_case_and_a_refusal_is_free(either):
    with Provider(faults=["500", "lost"]) as provider:
        agent = desk(provider, budget := Budget(1), settings=ModelSettings(max_tokens=1000))
        await agent.run("Go.")
    assert 0.015 + 0.006 < await budget.used() < 0.025 and await runs.cost() < 0.001


async def test_an_answer_that_the_budget_cuts_short_names_the_budget():
    with Provider(lambda request: Say("word ", fill=True)) as provider, pytest.raises(BudgetExceededError) as raised:
        await desk(provider, Budget(0.05, name="small")).run("Go on for ever.")
    assert raised.value.name == "small" and raised.value.partial.startswith("word") and provider.bill <= 0.05


async def test_a_reply_cut_only_by_others_reservations_is_asked_for_again():
    arrived, go = threading.Event(), threading.Event()

    def brain(request):
        if request.task == "slow":
            arrived.set()
            go.wait(60)
        if request.task != "long":
            return "Done."
        go.set()
        return "word " * 1600

    with Provider(brain) as provider:
        agent = desk(provider, budget := Budget(0.12))
        await agent.run("first")  # Each would take half of an unused budget.
        slow = asyncio.create_task(agent.run("slow"))
        await asyncio.to_thread(arrived.wait, 60)
        result = await agent.run("long")
        await slow
    cut, whole = provider.requests[2:]
    assert cut.cap < 2000 < whole.cap and result.content.split() == ["word"] * 1600
    assert result.total_cost == pytest.approx(float(cut.cost + whole.cost))
    assert await budget.used() == pytest.approx(float(provider.bill))


async def test_everything_beneath_an_agent_spends_from_its_budgets():
    def brain(request):
        if "clerk" in request.tools and not request.results:
            return Call("clerk", {"task": "Look."})
        return '{"violates_policy": false}' if request.schema else "Done."

    team, own, everyone = Budget(0.03, per="tenant", name="team"), Budget(1, name="own"), Budget(1)
    configure(budgets=[everyone])
    with Provider(brain, faults=["bad-key"]) as provider:
        clerk = decorators.Agent(provider.model(name="small"), name="clerk", budgets=[own, team])
        guards = GuardrailPipeline([ModelGuard("Is it polite?", llm=provider.model(name="judge"))])
        second = Agent("second", llm=provider.model(), tools=[clerk.as_tool()], guardrails=guards, planning="never")
        assert (await desk(provider, team, fallback=second).run("Go.", labels=ACME)).content == "Done."

    assert {request.model for request in provider.requests} == {"fake", "small", "judge"}
    assert await team.used(**ACME) == await everyone.used() == pytest.approx(float(provider.bill))
    assert await own.used() == pytest.approx(float(sum(r.cost for r in provider.requests if r.model == "small")))


async def test_plan_steps_and_skills_spend_from_a_budget():
    def brain(request):
        if "decompose" not in request.tools or request.results:
            return "Done."
        steps = [{"id": name, "description": f"Do {name}", "depends_on": []} for name in "abc"]
        return Call("decompose", {"needs_decomposition": True, "dag": steps, "reason": "It has parts."})

    configure(budgets=[budget := Budget(0.05, per="tenant")])
    with Provider(brain) as provider:

        @lm(provider.model())
        async def classify(ctx, call):
            return StepResult(await call(messages=[{"role": "user", "content": ctx.entry}]))

        await Agent("planner", llm=provider.model(), tools=[Agent("unused").as_tool()]).run("Go.", labels=ACME)
        assert sum(request.task.startswith("Step") for request in provider.requests) == 3
        await arun_skill(Skill("route", classify), "Hello.", labels=ACME)
        with pytest.raises(UsageError, match="no such label"):
            await arun_skill(Skill("route", classify), "Hello.")
    assert await budget.used(**ACME) == await runs.cost(ACME) == pytest.approx(float(provider.bill))


async def test_a_check_and_an_evaluation_use_nothing_up():
    @tool(limits=[limit := Limit(1, per="tenant")], readonly=True)
    def look() -> str:
        return "seen"

    with Provider(lambda request: request.results[0] if request.results else Call("look")) as provider:
        agent = desk(provider, budget := Budget(0, per="tenant"), tools=[look])
        with pytest.raises(BudgetExceededError):
            await agent.run("Look.", labels=ACME)
        assert [run.verdict for run in await runs.check(agent)] == ["continues"]
        (blocked,) = await runs.check(desk(provider, Budget(1, per="team")))
        assert blocked.verdict == "blocked" and "for each team" in blocked.reason

        cases = [evals.Case("Look.", "seen"), evals.Case("Look again.", "seen", labels=ACME)]
        assert (await evals.evaluate(agent, cases, scorers=[evals.equals], repeats=2)).pass_rate == 1
    assert await budget.used(**ACME) == await limit.used(**ACME) == await runs.cost(ACME) == 0
    assert await runs.cost() == pytest.approx(float(provider.bill))


async def test_a_text_handler_that_asks_a_model_does_not_wait_for_its_own_reply():
    with Provider() as provider:
        agent = desk(provider, Budget(0.013), settings=ModelSettings(max_tokens=100))

        @agent.on("text")
        async def translate(event):
            await desk(provider).run("Translate.")

        with pytest.raises(BudgetExceededError):
            await agent.run("Go.")


async def test_a_budget_needs_its_label_and_a_price():
    with Provider() as provider:
        with pytest.raises(UsageError, match=r"Budget 'default' is counted for each tenant"):
            await desk(provider, Budget(1, per="tenant")).run("Go.")
        with pytest.raises(UsageError, match="no such label"):
            await Worker([agent := desk(provider, Budget(1, per="tenant"))]).submit(agent, "Go.")
        unpriced = Model("openai/in-house", base_url=f"{provider.url}/v1", api_key="k")
        with pytest.raises(UnpricedModelError):
            await Agent("a", llm=unpriced, budgets=[Budget(1)]).run("Go.")
    assert not provider.requests


async def test_replies_that_are_stopped_count_at_what_they_were_billed(either):
    arrived, go = threading.Semaphore(0), threading.Event()

    def brain(request):
        arrived.release()
        go.wait(60)
        return "A short answer."

    with Provider(brain) as provider:
        agent = desk(provider, budget := Budget(8, per="tenant"))
        asking = [asyncio.create_task(agent.run("Write.", labels=ACME)) for _ in range(16)]
        for _ in asking:
            assert await asyncio.to_thread(arrived.acquire, timeout=60)
        for task in asking:
            task.cancel()
        await asyncio.wait(asking)
        assert await budget.used(**ACME) > 1  # For now, each counts at its worst case.
        go.set()
        async with asyncio.timeout(60):
            while await budget.used(**ACME) > 0.01:
                await asyncio.sleep(0.02)

    assert await budget.used(**ACME) == await runs.cost(labels=ACME) == pytest.approx(float(provider.bill), abs=1e-12)
    stopped = await runs.list()
    assert {run.status for run in stopped} == {"cancelled"}
    assert sum([(await runs.get(run.id)).cost for run in stopped]) == pytest.approx(float(provider.bill), abs=1e-12)
