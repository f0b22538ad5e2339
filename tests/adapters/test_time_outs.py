"""A payment that a framework stops waiting for, while it goes on."""

import asyncio
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context

import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import ToolMessage

from surefoot import Happened, NotHappened, open_run, runs
from surefoot.adapters import langchain
from surefoot.adapters.pydantic_ai import Surefoot
from surefoot.errors import RunPaused, UsageError
from tests.adapters.desk import PAY, TASK, paused
from tests.adapters.frameworks import PRICES, THREE, LangChain, PydanticAI
from tests.doubts.bank import Bank
from tests.support.provider import Call


class SlowPayer:
    """Its first payment reaches the bank only once it is let go."""

    def __init__(self, bank):
        self.has_begun = threading.Event()
        self.may_go = threading.Event()

        def pay(invoice: str, to: str) -> str:
            """Pay an invoice."""
            if not self.has_begun.is_set():
                self.has_begun.set()
                self.may_go.wait(60)
            with urllib.request.urlopen(f"{bank.url}/200", b"{}", timeout=60):
                return "Paid."

        def look_up(ctx, arguments):
            return Happened("Paid.") if bank.paid else NotHappened()

        self.bank = bank
        self.pay = pay
        self.look_up = {"reconcile": look_up, "reconcile_after": 0}


@pytest.fixture
def payer(provider):
    provider.brain = lambda request: "Paid." if "Paid." in request.results else PAY  # It tries until it has paid.
    with Bank() as bank:
        payer = SlowPayer(bank)
        yield payer
        payer.may_go.set()


async def handle(work):
    async with open_run("desk", run_id="r"):
        return await work(TASK)


async def check_that_the_thread_is_waited_for(payer, work):
    for _ in range(2):  # The look-up finds nothing, and is not believed.
        assert (await paused(handle(work))).kind == "unknown_outcome"
    assert payer.bank.paid == []
    payer.may_go.set()
    while (await runs.get("r")).status != "done":
        with suppress(RunPaused):
            await handle(work)
        await asyncio.sleep(0.01)
    assert payer.bank.paid == ["200"]


@pytest.mark.parametrize("framework", THREE)
async def test_a_look_up_is_not_believed_while_the_frameworks_thread_goes_on(framework, payer, provider):
    agent = framework(provider.url, [payer.pay], rules={"pay": {"timeout": 0.05, **payer.look_up}})
    await check_that_the_thread_is_waited_for(payer, agent.run)


@pytest.mark.parametrize("has_look_up", [True, False])
@pytest.mark.parametrize("is_the_tools", [True, False])
async def test_the_same_holds_for_pydantic_ais_own_time_out(is_the_tools, has_look_up, payer, provider):
    agent = pydantic_ai.Agent(
        PydanticAI.model(None, provider.url, "fake"),
        tools=[pydantic_ai.Tool(payer.pay, timeout=0.05 if is_the_tools else None)],
        tool_timeout=None if is_the_tools else 0.05,
        capabilities=[Surefoot(tools={"pay": payer.look_up if has_look_up else {}}, prices=PRICES)],
    )
    await check_that_the_thread_is_waited_for(payer, agent.run)


async def until_it_has_begun(payer, work):
    """Like a time-out that ends just as the first payment is under way."""
    is_first = not payer.has_begun.is_set()
    task = asyncio.ensure_future(work)
    if not is_first:
        return await task
    await asyncio.to_thread(payer.has_begun.wait, 60)
    task.cancel()
    await asyncio.wait([task])
    payer.may_go.set()
    raise TimeoutError


def timed_out(request):
    return ToolMessage("Timed out. Try again.", tool_call_id=request.tool_call["id"], status="error")


def graph_with(payer, provider, *middleware):
    model = LangChain.model(None, provider.url, "fake")
    return create_agent(model, [payer.pay], middleware=[*middleware, langchain.Surefoot(prices=PRICES)])


def in_async_middleware(payer, provider):
    @wrap_tool_call
    async def impatient(request, handler):
        with suppress(TimeoutError):
            return await until_it_has_begun(payer, handler(request))
        return timed_out(request)

    graph = graph_with(payer, provider, impatient)
    return lambda task: graph.ainvoke({"messages": [task]})


def in_sync_middleware(payer, provider):
    @wrap_tool_call
    def impatient(request, handler):
        if payer.has_begun.is_set():
            return handler(request)
        pool = ThreadPoolExecutor()
        pool.submit(copy_context().run, handler, request)
        pool.shutdown(wait=False)
        payer.has_begun.wait(60)
        return timed_out(request)

    graph = graph_with(payer, provider, impatient)

    async def work(task):
        try:
            return await asyncio.to_thread(graph.invoke, {"messages": [task]})
        finally:
            payer.may_go.set()

    return work


def around_the_agent(payer, provider):
    agent = PydanticAI(provider.url, [payer.pay])

    async def work(task):
        with suppress(TimeoutError):
            return await until_it_has_begun(payer, agent.run(task))
        return await agent.run(task)

    return work


@pytest.mark.parametrize("time_out", [in_async_middleware, in_sync_middleware, around_the_agent])
async def test_a_time_out_around_the_adapter_stops_the_run_before_the_model_is_told(time_out, payer, provider):
    work = time_out(payer, provider)
    with pytest.raises(UsageError, match="stopped waiting for the call of pay"):
        await handle(work)
    await handle(work)
    assert payer.bank.paid == ["200"] and (await runs.get("r")).status == "done"


async def test_the_blocks_own_fallback_is_stopped_too(payer, provider):
    agent = PydanticAI(provider.url, [payer.pay])
    with pytest.raises(UsageError, match="stopped waiting for the call of pay"):
        async with open_run("desk") as run:
            with suppress(TimeoutError):
                await until_it_has_begun(payer, agent.run(TASK))
            await run.call(payer.pay, {"invoice": "INV-7", "to": "another bank"})
    assert payer.bank.paid == ["200"]


async def test_a_time_out_around_a_sub_agent_is_not_recorded_as_its_failure(payer, provider):
    def brain(request):
        if "Paid." in request.results:
            return "Paid."
        return Call("clerk", {}) if "clerk" in request.tools else PAY

    provider.brain = brain
    inner = PydanticAI(provider.url, [payer.pay])

    async def clerk() -> str:
        """Have the invoice paid."""
        return await until_it_has_begun(payer, inner.run(TASK))

    outer = PydanticAI(provider.url, [clerk], rules={"clerk": {"runs_agent": True}})
    with pytest.raises(UsageError, match="stopped waiting for the call of pay"):
        await handle(outer.run)
    assert await handle(outer.run) == "Paid." and payer.bank.paid == ["200"]
