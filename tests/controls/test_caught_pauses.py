"""Code that catches a pause, as a bare `except:` does, cannot pay in another way while the first call waits."""

import asyncio
import math
from contextlib import suppress

import pytest

from surefoot import Agent, open_run, runs, tool
from surefoot.errors import RunPaused
from surefoot.skills import Skill, StepResult, arun_skill, run_skill
from tests.support.scripts import calls, script


class Banks:
    """Ways to pay. Only a payment by the bank called "first" needs approval."""

    def __init__(self):
        self.paid = []

        def pay(bank: str) -> str:
            self.paid.append(bank)
            return f"paid by {bank}"

        async def pay_async(bank: str) -> str:
            return pay(bank)

        rules = {"name": "pay", "requires_approval": lambda arguments: arguments["bank"].startswith("first")}
        self.tool = tool(pay, **rules)
        self.async_tool = tool(pay_async, **rules)

    def _clerk(self, bank):
        return Agent("clerk", llm=script(calls(("pay", {"bank": bank}))), tools=[self.tool], memory=False)

    def _skill(self):
        def paying(ctx):
            return StepResult(self.tool(ctx.entry))

        return Skill("payout", paying)

    def agent(self, bank):
        return self._clerk(bank).run_sync("Pay").content

    async def async_agent(self, bank):
        return (await self._clerk(bank).run("Pay")).content

    def skill(self, bank):
        return run_skill(self._skill(), bank).value

    async def async_skill(self, bank):
        return (await arun_skill(self._skill(), bank)).value


def with_a_fallback(pay, is_async):
    def outer():
        with suppress(BaseException):
            return pay("first")
        return pay("second")

    async def outer_async():
        with suppress(BaseException):
            return await pay("first")
        return await pay("second")

    return outer_async if is_async else outer


def desk(outer):
    outer = tool(outer, name="outer", idempotent=math.inf)
    return Agent("desk", llm=script(calls("outer")), tools=[outer], memory=False)


async def check_that_it_pays_once(banks, go):
    with pytest.raises(RunPaused) as paused:
        await go()
    (item,) = paused.value.pending
    assert banks.paid == []
    await runs.approve("r", item.id)
    assert (await go(), banks.paid) == ("paid by first", ["first"])


WAYS = ["tool", "async_tool", "agent", "async_agent", "skill", "async_skill"]


@pytest.mark.parametrize("way", WAYS)
async def test_a_tools_fallback_waits(way):
    banks = Banks()
    agent = desk(with_a_fallback(getattr(banks, way), way.startswith("async")))

    async def go():
        return (await (agent.resume("r") if await runs.list() else agent.run("Go", run_id="r"))).content

    await check_that_it_pays_once(banks, go)


@pytest.mark.parametrize("way", WAYS)
async def test_a_steps_fallback_waits(way):
    banks = Banks()
    outer = with_a_fallback(getattr(banks, way), way.startswith("async"))

    def step(ctx):
        return StepResult(outer())

    async def async_step(ctx):
        return StepResult(await outer())

    async def go():
        skill = Skill("outer", async_step if way.startswith("async") else step)
        return (await arun_skill(skill, "Go", run_id="r")).value

    await check_that_it_pays_once(banks, go)


@pytest.mark.parametrize("is_async", [True, False])
async def test_a_blocks_fallback_waits(is_async):
    banks = Banks()

    async def block():
        async with open_run("desk", run_id="r") as run:
            return await with_a_fallback(lambda bank: run.call(banks.tool, {"bank": bank}), is_async)()

    def sync_block():
        with open_run("desk", run_id="r") as run:
            return with_a_fallback(lambda bank: run.call_sync(banks.tool, {"bank": bank}), is_async)()

    await check_that_it_pays_once(banks, block if is_async else lambda: asyncio.to_thread(sync_block))


async def test_parallel_calls_go_on_beside_one_that_waits_though_their_task_has_seen_a_pause():
    banks = Banks()
    with pytest.raises(RunPaused):
        async with open_run("desk") as run:
            await run.call(banks.tool, {"bank": "first"})

    with pytest.raises(RunPaused) as paused:
        async with open_run("desk") as run:
            await asyncio.gather(*(run.call(banks.async_tool, {"bank": bank}) for bank in ("first", "b", "first too")))
    assert (len(paused.value.pending), banks.paid) == (2, ["b"])
