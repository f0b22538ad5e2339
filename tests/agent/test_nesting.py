"""Work that users' code starts inside a run, and then loses track of."""

import asyncio
import contextlib
import functools
import subprocess
import threading

import pytest

from surefoot import Agent, ModelSettings, decorators, runs, tool
from surefoot.errors import BudgetExceededError, GuardrailBlockedError, RunCancelledError, RunPaused
from surefoot.guardrails import ModelGuard, PIIGuard
from surefoot.testing import FunctionModel, TestModel, replay
from tests.agent.test_approvals_and_retries import fails_after_tools, paused
from tests.agent.test_plans import node, planner, worker
from tests.agent.test_strategies import strategy
from tests.support.provider import Provider
from tests.support.scripts import calls, in_turn, script

pay = tool(lambda: "paid", name="pay", requires_approval=True)


def shipper(seconds=0):
    async def ship() -> str:
        ship.count += 1
        await asyncio.sleep(seconds)
        return "shipped"

    ship.count = 0
    return ship


async def test_no_way_of_wrapping_a_tool_drops_its_approval():
    @functools.wraps(pay)
    def logged():
        return pay()

    typed = decorators.Agent(TestModel())
    typed.tool(functools.partial(pay))
    await paused(typed.run("Go"))
    for wrapped in (logged, tool(functools.partial(logged), name="other")):
        await paused(Agent("a", llm=TestModel(), tools=[wrapped]).run("Go"))


@pytest.mark.parametrize("ending", ["cancel", "time-out"])
async def test_a_thread_that_outlives_its_tool_can_start_nothing(ending):
    model, entered, go, refused = TestModel(), threading.Event(), threading.Event(), threading.Event()

    @tool(timeout=0.05 if ending == "time-out" else 60, readonly=True)
    def stray():
        entered.set()
        go.wait(60)
        try:
            Agent("inner", llm=model).run_sync("x")
        except RunCancelledError:
            refused.set()

    async def outer(messages, info):
        if len(messages) == 2:
            return calls("stray")
        go.set()  # The run is still open.
        return str(await asyncio.to_thread(refused.wait, 60))

    running = asyncio.create_task(Agent("a", llm=FunctionModel(outer), tools=[stray]).run("Go"))
    await asyncio.to_thread(entered.wait, 60)
    if ending == "cancel":
        running.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await running
    go.set()
    assert (await asyncio.to_thread(refused.wait, 60), model.calls, len(await runs.list())) == (True, 0, 1)


async def test_a_tools_retries_never_repeat_a_sub_agents_side_effect():
    inner = Agent("inner", llm=fails_after_tools("ship"), tools=[ship := shipper()])
    delegate = tool(lambda: inner.run("x"), name="delegate", idempotent=True, retries=2)
    result = await Agent("a", llm=script(calls("delegate")), tools=[delegate]).run("Go")
    assert ship.count == 1 and "after these tools had run: ship" in result.content


async def test_a_side_effect_cut_off_by_the_tool_around_it_is_an_unknown_outcome():
    async def ship() -> str:
        shipped.append(1)
        loop = asyncio.get_running_loop()
        clock = loop.time
        loop.time = lambda: clock() + 60  # So the time is up now, and not before.
        await asyncio.Event().wait()

    shipped = []
    inner = Agent("inner", llm=script(calls("ship")), tools=[ship])
    delegate = tool(inner.as_tool(), name="delegate", idempotent=True, retries=2, timeout=60)
    agent = Agent("a", llm=script(calls(("delegate", {"task": "x"}))), tools=[delegate])
    (item,) = (await paused(agent.run("Go", run_id="r"))).pending
    await runs.resolve("r", item.id, result="it went")
    assert ((await agent.resume("r")).content, item.tool, shipped) == ("it went", "ship", [1])


async def test_a_strategy_may_gather_calls_and_asks():
    class Slow:
        async def check_input(self, messages):
            await asyncio.sleep(0.01)

    async def run(self):
        questions = [[*self.ctx.messages, {"role": "user", "content": extra}] for extra in "xy"]
        replies = await asyncio.gather(self.ask([{"role": "user", "content": "w"}]), *map(self.ask, questions))
        done = await asyncio.gather(self.call_tool({"name": "pay"}), self.call_tool({"name": "ship"}))
        self.finish(" ".join([*(reply.text for reply in replies), *done]))

    model = FunctionModel(lambda m, i: "".join(x["content"] for x in m if x["role"] == "user"))
    options = {"guardrails": [Slow()], "strategy": strategy("workflow", run=run)}
    agent = Agent("a", llm=model, tools=[pay, shipper(0.05)], **options)
    (item,) = (await paused(agent.run("Go", run_id="r"))).pending
    await runs.approve("r", item.id)
    assert (await agent.resume("r")).content == "w Gox Goy paid shipped"


async def test_only_the_tools_that_a_strategy_offered_can_run():
    async def run(self):
        self.finish(await self.call_tool((await self.ask(tools=["pay"])).tool_calls[0]))

    agent = Agent("a", llm=script(calls("ship")), tools=[pay, ship := shipper()], strategy=strategy("rag", run=run))
    assert "not on offer" in (await agent.run("Go")).content and not ship.count


async def test_a_caught_failure_replays_as_the_same_kind_and_text(tmp_path):
    def fail(error):
        raise error

    async def run(self):
        said = []
        for error in (KeyError("k"), subprocess.CalledProcessError(1, "ls")):
            try:
                await self.record("try", functools.partial(fail, error))
            except type(error) as caught:
                said.append(str(caught))
        self.finish(" ".join(said))

    agent = Agent("a", llm=TestModel(), strategy=strategy("workflow", run=run))
    result = await agent.run("Go", run_id="r")
    await runs.export("r", tmp_path / "r")
    assert (await replay(agent, tmp_path / "r")).content == result.content


async def test_a_sub_agents_on_complete_fires_once():
    done = []
    first, second = Agent("1st", llm=TestModel(), on_complete=done.append), Agent("2nd", llm=TestModel(), tools=[pay])

    @tool(idempotent=True)
    async def both():
        await first.run("x")
        await second.run("y")

    agent = Agent("a", llm=TestModel(), tools=[both])
    await runs.approve("r", (await paused(agent.run("Go", run_id="r"))).pending[0].id)
    await agent.resume("r")
    assert len(done) == 1


async def test_a_handler_cannot_pause_or_deadlock_its_run():
    agent = Agent("a", llm=TestModel())
    agent.on("model_call")(lambda event: Agent("inner", llm=TestModel(), tools=[pay]).run("x"))
    with pytest.raises(ValueError, match="cannot pause"):
        await agent.run("Go")
    with Provider() as provider, contextlib.suppress(BudgetExceededError):
        agent = Agent("a", llm=provider.model(), cost_budget=0.03)
        agent.on("text")(lambda event: Agent("inner", llm=provider.model()).run("x"))
        await agent.run("Go")
    assert 0 < provider.bill <= 0.03


async def test_a_parents_redaction_binds_a_sub_agent_that_would_only_mask():
    inner = Agent("inner", llm=script(calls("find")), tools=[tool(lambda: "kim@example.org", name="find")])
    outer = Agent("a", llm=TestModel(), tools=[inner.as_tool()], guardrails=[PIIGuard("redact")])
    assert "kim@" not in str([event async for event in outer.stream("Go")])


async def test_a_blocked_task_stays_blocked():
    agent = Agent("a", llm=(model := TestModel()), guardrails=[PIIGuard("block")])
    for _ in range(2):
        with pytest.raises(GuardrailBlockedError):
            await agent.run("kim@example.org", run_id="r")
    typed = decorators.Agent(model, guardrails=[PIIGuard("block")])
    typed.instructions_func(lambda: "kim@example.org")
    with pytest.raises(GuardrailBlockedError):
        await typed.run("Go")
    assert model.calls == 0


async def test_a_shortened_text_never_holds_part_of_a_value():
    step = node("a") | {"description": "Charge " + "x" * 101 + " 4111 1111 1111 1111"}
    model = planner([step])
    await Agent("a", llm=model, tools=[worker()]).run("Go")
    assert "1111 1111" not in str(model.seen)


async def test_a_runs_settings_bind_its_fallback():
    spare = Agent("spare", llm=FunctionModel(lambda messages, info: str(info["settings"].max_tokens)))
    agent = Agent("a", llm=in_turn(OSError()), fallback=spare)
    assert (await agent.run("Go", settings=ModelSettings(max_tokens=9))).content == "9"


async def test_a_key_cannot_be_stored_as_an_edited_argument():
    with pytest.raises(RunPaused) as caught:
        await Agent("a", llm=TestModel(), tools=[pay]).run("Go", run_id="r")
    with pytest.raises(ValueError, match="deps"):
        await runs.approve("r", caught.value.pending[0].id, {"key": "sk-proj-" + "aB3dE5gH7j" * 5})


async def test_a_guard_may_still_ask_a_model_about_a_time_out():
    slow = tool(shipper(60), readonly=True, timeout=0.01)
    agent = Agent("a", llm=script(calls("ship")), tools=[slow], guardrails=[ModelGuard("Be kind.", llm=TestModel())])
    assert "timed out" in (await agent.run("Go")).content
