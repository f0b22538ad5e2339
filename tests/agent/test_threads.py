"""Agents that a tool starts in threads of its own."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from surefoot import Agent, runs, tool
from surefoot.errors import BudgetExceededError, UsageError
from surefoot.skills import Skill, StepResult, run_skill
from surefoot.testing import TestModel
from tests.support.provider import Provider
from tests.support.scripts import calls, script


def with_tool(fn, **options):
    return Agent("boss", llm=script(calls("work")), tools=[tool(fn, name="work")], **options)


async def test_a_pool_that_a_tool_makes_joins_the_run_and_its_budget():
    with Provider(lambda request: "word " * 180) as provider:
        clerk = Agent("clerk", llm=provider.model(), memory=False)

        def work():
            with ThreadPoolExecutor(8) as pool:
                return list(pool.map(clerk.run_sync, [f"Task {n}. " * 300 for n in range(80)]))

        with pytest.raises(BudgetExceededError):
            await with_tool(work, cost_budget=0.05).run("Go", run_id="r")
    (run,) = await runs.list()
    assert 0.01 < provider.bill <= 0.05 and run.cost == pytest.approx(provider.bill)


async def test_a_pool_in_a_skills_step_joins_too():
    def step(ctx):
        with ThreadPoolExecutor(2) as pool:
            return StepResult(len(list(pool.map(Agent("clerk", llm=TestModel(), memory=False).run_sync, "ab"))))

    assert run_skill(Skill("s", step), "x").value == 2
    assert [run.agent for run in await runs.list()] == ["s"]


async def test_the_loops_default_pool_joins_though_it_was_made_before_the_run():
    async def work():
        return (await asyncio.get_running_loop().run_in_executor(None, clerk.run_sync, "Go")).content

    clerk = Agent("clerk", llm=TestModel("Hi."))
    await asyncio.to_thread(int)
    assert (await with_tool(work).run("Go")).content == "Hi."
    assert [run.agent for run in await runs.list()] == ["boss"]


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_plain_thread_is_refused_with_the_fix_until_the_run_has_ended(is_async):
    clerk, found, tried, ended = Agent("clerk", llm=TestModel("Hi.")), [], threading.Event(), threading.Event()

    def stray():
        for start in (lambda: clerk.run_sync("Go"), lambda: run_skill(Skill("s", lambda ctx: StepResult(1)), 0)):
            with pytest.raises(UsageError, match="copy_context"):
                start()
        tried.set()
        ended.wait(60)
        found.append(clerk.run_sync("Go").content)

    def work():
        thread.start()
        return tried.wait(60)

    async def async_work():
        return work()

    thread = threading.Thread(target=stray)
    assert (await with_tool(async_work if is_async else work).run("Go")).content == "true"
    ended.set()
    thread.join()
    assert found == ["Hi."]


async def test_a_pool_that_was_made_elsewhere_is_left_alone():
    with ThreadPoolExecutor(1) as pool:
        await with_tool(lambda: pool.submit(Agent("clerk", llm=TestModel()).run_sync, "Go").result().content).run("Go")
    assert sorted(run.agent for run in await runs.list()) == ["boss", "clerk"]
