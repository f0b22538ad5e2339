"""Code that catches a pause, as a bare `except:` does, cannot pay in another way while the first call waits."""

import asyncio
import math
from contextlib import suppress

import aiohttp
import pytest

from surefoot import Agent, Limit, open_run, runs, tool
from surefoot.errors import RunPaused
from surefoot.kernel import caught_pauses
from surefoot.skills import Skill, StepResult, arun_skill, run_skill
from surefoot.testing import FunctionModel
from tests.controls.office import paused
from tests.doubts.bank import Bank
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

    async def block(self, bank):
        async with open_run("inner") as run:
            return await run.call(self.tool, {"bank": bank})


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
    with pytest.raises(RunPaused) as raised:
        await go()
    (item,) = raised.value.pending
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

    with pytest.raises(RunPaused) as raised:
        async with open_run("desk") as run:
            await asyncio.gather(*(run.call(banks.async_tool, {"bank": bank}) for bank in ("first", "b", "first too")))
    assert (len(raised.value.pending), banks.paid) == (2, ["b"])


async def by_gather(pay, bank):
    (result,) = await asyncio.gather(pay(bank), return_exceptions=True)
    return None if isinstance(result, BaseException) else result


async def by_wait_for(pay, bank):
    with suppress(BaseException):
        return await asyncio.wait_for(pay(bank), 60)


async def by_task_group(pay, bank):
    with suppress(BaseException):
        async with asyncio.TaskGroup() as group:
            task = group.create_task(pay(bank))
        return task.result()


async def by_thread(pay, bank):
    with suppress(BaseException):
        return await asyncio.to_thread(asyncio.run, pay(bank))


def from_other_tasks(catch, pay):
    async def first_or_second():
        return await catch(pay, "first") or await catch(pay, "second")

    async def outer():
        return await asyncio.create_task(first_or_second())  # The code that catches is itself in a task.

    return outer


@pytest.mark.parametrize("catch", [by_gather, by_wait_for, by_task_group, by_thread])
@pytest.mark.parametrize("way", ["async_tool", "async_agent", "async_skill", "block"])
async def test_a_fallback_waits_if_the_pause_was_caught_from_another_task(way, catch):
    banks = Banks()
    agent = desk(from_other_tasks(catch, getattr(banks, way)))

    async def go():
        return (await (agent.resume("r") if await runs.list() else agent.run("Go", run_id="r"))).content

    await check_that_it_pays_once(banks, go)


@pytest.mark.parametrize("catch", [by_gather, by_wait_for, by_task_group, by_thread])
@pytest.mark.parametrize("kind", ["held", "unknown_outcome"])
async def test_a_hold_or_a_doubt_that_is_caught_from_another_task_is_not_paid_by_another_bank(kind, catch):
    with Bank() as bank:

        @tool(limits=[Limit(9)])
        async def first() -> str:
            async with aiohttp.request("POST", f"{bank.url}/504", raise_for_status=True):
                return "paid"

        @tool
        async def second() -> str:
            async with aiohttp.request("POST", f"{bank.url}/200"):
                return "paid"

        async def pay(name):
            agent = Agent(name, llm=script(calls(name)), tools=[first, second], memory=False)
            return await agent.run("Pay")

        if kind == "held":
            await runs.hold(tool="first")
        item = await paused(desk(from_other_tasks(catch, pay)).run("Go"))
    assert (item.kind, bank.paid) == (kind, [] if kind == "held" else ["504"])


async def test_a_step_that_swallows_a_pause_is_not_followed_by_the_next():
    banks = Banks()

    async def first(ctx):
        receipt = await by_gather(banks.async_tool, "first")
        return StepResult(receipt, resolved=bool(receipt))

    second = Skill("second", lambda ctx: StepResult(banks.tool.fn("second")), record=True)

    async def go():
        return (await arun_skill(Skill("pay", steps=[Skill("first", first), second]), "Go", run_id="r")).value

    await check_that_it_pays_once(banks, go)


async def test_a_model_is_not_told_of_a_pause_as_if_it_were_a_failure():
    """Its reply would be recorded, and be served once the first bank has paid."""
    banks = Banks()

    def model(messages, info):
        return "Done" if "paid" in messages[-1]["content"] else "Try the second"

    async def go():
        async with open_run("desk", run_id="r") as run:
            receipt = await by_gather(lambda bank: run.call(banks.tool, {"bank": bank}), "first")
            reply = await run.ask(FunctionModel(model), [{"role": "user", "content": f"Result: {receipt}"}])
            return receipt if reply.text == "Done" else await run.call(banks.tool, {"bank": "second"})

    await check_that_it_pays_once(banks, go)


async def test_a_task_group_lets_the_other_calls_finish():
    paid = []

    async def slow():
        await asyncio.sleep(0.05)
        paid.append("slow")

    async def block():
        async with open_run("desk") as run, asyncio.TaskGroup() as group:
            group.create_task(run.call(Banks().tool, {"bank": "first"}))
            group.create_task(run.call(slow))

    assert ((await paused(block())).kind, paid) == ("approval", ["slow"])


async def test_a_batch_that_takes_turns_goes_on_beside_a_call_that_waits():
    banks = Banks()
    turns = asyncio.Semaphore(2)

    async def block():
        async with open_run("desk") as run:

            async def pay(bank):
                async with turns:
                    await run.call(banks.async_tool, {"bank": bank})

            await asyncio.gather(*map(pay, ["first", *"abcde"]), return_exceptions=True)

    await paused(block())
    assert banks.paid == [*"abcde"]


@pytest.mark.parametrize("way", ["call", "async_tool", "async_agent", "async_skill"])
async def test_a_recorded_call_goes_on_though_it_comes_after_a_pause(way):
    """Parallel work may be slower on a resume than it was the first time."""
    banks = Banks()

    async def block(is_slow):
        async with open_run("desk", run_id="r") as run:

            async def pay_all():
                pay = (lambda bank: run.call(banks.tool, {"bank": bank})) if way == "call" else getattr(banks, way)
                if is_slow:
                    await by_gather(pay, "first")
                    await pay("first too")
                else:
                    await asyncio.gather(pay("first"), pay("first too"), return_exceptions=True)

            await run.call(tool(pay_all, idempotent=math.inf))

    with pytest.raises(RunPaused) as both:
        await block(is_slow=False)
    (later,) = [item for item in both.value.pending if item.arguments["bank"] == "first too"]
    await runs.approve("r", later.id)
    assert (await paused(block(is_slow=True))).arguments == {"bank": "first"}
    assert banks.paid == ["first too"]


@pytest.fixture
def is_kept_back(monkeypatch):
    """An event that is set once a pause waits for parallel calls."""
    event = asyncio.Event()
    until_quiet = caught_pauses._until_quiet

    async def noting_it(calls):
        event.set()
        await until_quiet(calls)

    monkeypatch.setattr(caught_pauses, "_until_quiet", noting_it)
    return event


@pytest.mark.parametrize("falls_back", [False, True])
async def test_a_call_that_is_given_up_while_its_pause_is_kept_back_pauses_the_run(falls_back, is_kept_back):
    banks = Banks()
    has_given_up = asyncio.Event()

    async def report():
        await has_given_up.wait()

    async def pay_or_give_up(run):
        first = asyncio.create_task(run.call(banks.tool, {"bank": "first"}, key="first"))
        if has_given_up.is_set():
            return await first
        await is_kept_back.wait()
        first.cancel()
        has_given_up.set()
        if falls_back:
            return await run.call(banks.tool, {"bank": "second"}, key="second")
        await asyncio.wait([first])
        raise TimeoutError  # As `wait_for` does.

    async def go():
        async with open_run("desk", run_id="r") as run:
            slow = asyncio.create_task(run.call(report, key="report"))
            try:
                return await pay_or_give_up(run)
            finally:
                await slow

    await check_that_it_pays_once(banks, go)
