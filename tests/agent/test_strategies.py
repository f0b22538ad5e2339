import asyncio
import itertools
from types import SimpleNamespace

import pytest

from surefoot import Agent, runs
from surefoot.errors import BudgetExceededError, RunPaused
from surefoot.guardrails import PIIGuard
from surefoot.strategies import (
    AgentStrategy,
    BaseReActAgentStrategy,
    HybridReActAgentStrategy,
    NoActionAgentStrategy,
    StrategyContext,
    StrategyLikedObject,
)
from surefoot.testing import FunctionModel, TestModel
from surefoot.tools import tool
from tests.support.provider import Call, Provider
from tests.support.scripts import calls, in_turn, results, script


def strategy(category, base=AgentStrategy, **methods):
    return type("Custom", (base,), {"get_category": classmethod(lambda cls: category), **methods})


def look(n: int = 0) -> str:
    return f"<row {n}> & kim@example.org"


async def ask_and_call(self):
    reply = await self.ask()
    for call in reply.tool_calls:
        await self.call_tool(call)
    if not reply.tool_calls:
        self.finish(reply.text)
    return bool(reply.tool_calls)


async def test_a_strategy_that_never_stops_is_bounded_and_still_answers():
    log = []

    async def single_execute(self):
        log.append("round")
        return True

    async def on_post_process(self):
        log.append("post")

    model = TestModel()
    idle = strategy("agent", single_execute=single_execute, on_post_process=on_post_process)
    result = await Agent("a", llm=model, strategy=idle, max_turns=3).run("Go")
    assert (log, model.calls, result.stop_reason) == (["round"] * 3 + ["post"], 1, "max_turns")


@pytest.mark.parametrize(("category", "offered"), [("agent", ["look"]), ("agent-mixed", ["look", "decompose"])])
async def test_a_round_strategy_gets_a_valid_masked_transcript_with_no_code(category, offered):
    with Provider(lambda r: r.results[0] if r.results else Call("look")) as provider:
        agent = Agent("a", llm=provider.model(), tools=[look], strategy=strategy(category, single_execute=ask_and_call))
        result = await agent.run("Go")
    assert (result.content, len(result.messages), provider.requests[0].tools) == (look(), 4, offered)
    assert "kim@" not in provider.requests[1].results[0]


@pytest.mark.parametrize(("category", "expected"), [("workflow", "x/y"), ("rag", "y")])
async def test_only_rag_starts_without_history(category, expected):
    async def run(self):
        self.finish("/".join(m["content"] for m in self.ctx.messages if m["role"] == "user"))

    agent = Agent("a", llm=TestModel(), strategy=strategy(category, run=run))
    await agent.run("x")
    assert (await agent.run("y")).content == expected


async def test_a_workflow_is_bound_by_turns_and_budget():
    async def run(self):
        while True:
            try:
                await self.ask([{"role": "user", "content": "More"}])
            except RuntimeError:
                continue

    with Provider(lambda request: "word " * 100) as provider:
        options = {"llm": provider.model(), "strategy": strategy("workflow", run=run)}
        assert (await Agent("a", max_turns=3, **options).run("Go")).stop_reason == "max_turns"
        assert len(provider.requests) == 4
        provider.requests.clear()
        with pytest.raises(BudgetExceededError):
            await Agent("a", max_turns=999, cost_budget=0.03, **options).run("Go")
    assert provider.bill <= 0.03


async def test_a_workflow_records_asks_for_types_and_calls_tools_itself():
    counter = itertools.count(1)

    async def run(self):
        number = await self.record("ticket", lambda: (next(counter), "kim@example.org"))
        size = (await self.ask([{"role": "user", "content": "Size?"}], tools=[], output_type=int)).output
        await self.call_tool({"name": "pay", "arguments": {"what": f"{number} {size}"}})

    model = in_turn("3", "Paid.")
    pay = tool(lambda what: what, name="pay", requires_approval=True)
    agent = Agent("a", llm=model, tools=[pay], strategy=strategy("workflow", run=run))
    with pytest.raises(RunPaused) as paused:
        await agent.run("Go", run_id="r")
    await runs.approve("r", paused.value.pending[0].id)
    result = await agent.resume("r")
    assert (result.content, results(result.messages)) == ("Paid.", ["[1, 'kim@example.org'] 3"])
    assert [m["role"] for m in model.seen[1]] == ["system", "user", "assistant", "tool"]


async def test_an_edited_message_is_guarded_again():
    async def run(self):
        await self.ask()
        self.ctx.messages[1]["content"] += " for kim@example.org"

    model = in_turn("One.", "Two.")
    await Agent("a", llm=model, strategy=strategy("workflow", run=run)).run("Go")
    assert model.seen[1][1]["content"].startswith("Go for [EMAIL_")


async def test_a_strategys_own_answer_is_validated():
    async def run(self):
        self.finish(self.ctx.messages[-1]["content"])

    agent = Agent("a", llm=TestModel("7"), strategy=strategy("workflow", run=run))
    assert [await agent.run(task, response_model=int) for task in ("5", "five")] == [5, 7]


async def test_a_liked_object_keeps_its_state_and_each_run_its_own_context():
    both = asyncio.Barrier(2)

    async def run(self):
        self.seen.append(self.stream_id)
        await both.wait()
        self.finish(f"{self.ctx.messages[-1]['content']} {self.train_content} {self.config.max_turns}")

    shared = strategy("workflow", StrategyLikedObject, run=run, seen=[])()
    agent = Agent("a", "Rules.", llm=TestModel(), strategy=shared, memory=False)
    answers = await asyncio.gather(agent.run("x"), agent.run("y"))
    assert [answer.content for answer in answers] == ["x Rules. 25", "y Rules. 25"]
    assert shared.seen == [answer.trace_id for answer in answers]


async def test_resources_come_from_the_context_and_then_from_the_run():
    async def run(self):
        await self.ask()
        await self.io_stream.send("Working. ")
        self.finish(f"{self.preset.model.id} {self.resp_extra_usage.output_tokens > 0}")

    kind = strategy("workflow", run=run)
    texts = [e.text async for e in Agent("a", llm=TestModel(""), strategy=kind).stream("Go") if e.type == "text"]
    assert texts == ["Working. ", "test/test True"]
    made = kind(StrategyContext(SimpleNamespace(preset="theirs", stream_id="theirs"), preset="mine"))
    assert (made.preset, made.stream_id) == ("mine", "theirs")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (strategy("agent"), "async def single_execute"),
        (strategy("rag", single_execute=ask_and_call), "async def run"),
        (strategy("rag", run=lambda self: None), "async def run"),
        (strategy("agnet"), "agent-mixed"),
        (AgentStrategy, "get_category"),
        (strategy("agent", StrategyLikedObject, single_execute=ask_and_call), "instance"),
    ],
)
def test_an_incomplete_strategy_is_refused_when_the_agent_is_built(bad, message):
    with pytest.raises(ValueError, match=message):
        Agent("a", strategy=bad)


async def test_the_template_methods():
    class Terse(BaseReActAgentStrategy):
        async def _append_tool_result_to_context(self, call, result):
            await super()._append_tool_result_to_context(call, result[:7])

        async def _handle_error_append(self, call, error):
            self.ctx.messages.append({"role": "tool", "tool_call_id": call.id, "content": "No."})

        async def _append_reasoning(self, reply):
            """Leaving the reply out cannot break the transcript."""

    async def answer(kind):
        return (await Agent("a", llm=script(calls("look", "nope")), tools=[look], strategy=kind).run("Go")).content

    assert await answer(Terse) == "<row 0> | No."
    assert (await answer(HybridReActAgentStrategy)).startswith(
        '<tool_result name="look">&lt;row 0&gt; &amp; kim@example.org</tool_result> | <tool_error name="nope">'
    )


async def test_no_action_offers_no_tools():
    model = script("Just text.")
    result = await Agent("a", llm=model, tools=[look], strategy=NoActionAgentStrategy).run("Go")
    assert (result.content, model.offered) == ("Just text.", [[]])


@pytest.mark.parametrize("cycle", [[1], [1, 2], [1, 2, 3]])
async def test_a_stall_is_cancelled_and_the_run_says_so(cycle):
    ran, numbers = [], itertools.cycle(cycle)
    model = FunctionModel(lambda m, info: calls(("t", {"n": next(numbers)})) if info["tools"] else m[-2]["content"])
    agent = Agent("a", llm=model, tools=[tool(lambda n: ran.append(n), name="t")])
    events = [event async for event in agent.stream("Go")]
    result = events[-1].result
    assert (ran, result.stop_reason, "Give up" in result.content) == (cycle * 3, "stall", True)
    assert [(e.tool, e.step_id) for e in events if e.type == "stall"] == [("t", None)]


async def test_polling_that_shows_progress_is_no_stall():
    states = ["10%", "10%", "60%", "60%", "90%", "done"]
    poll = tool(iter(states).__next__, name="poll")
    result = await Agent("a", llm=script(*[calls("poll")] * 6), tools=[poll]).run("Go")
    assert (result.content, result.stop_reason) == (" | ".join(states), "answer")


async def test_what_a_strategy_sends_is_redacted_by_field_too():
    async def run(self):
        await self.io_stream.send('{"first_name": "Zebulon"} kim@example.org')
        await self.io_stream.send("Hi Zebulon")
        self.finish("Done.")

    guard = PIIGuard("redact", fields=["first_name"])
    agent = Agent("a", llm=TestModel(), strategy=strategy("workflow", run=run), guardrails=[guard])
    texts = [event.text async for event in agent.stream("Go") if event.type == "text"]
    assert texts == ['{"first_name": "[REDACTED_FIRST_NAME]"} [REDACTED_EMAIL]', "Hi [REDACTED_FIRST_NAME]", "Done."]


async def test_a_guard_that_blocks_cuts_a_strategys_message_short_and_the_run_goes_on():
    async def run(self):
        await self.io_stream.send("Write to help@example.org today.")
        self.finish("Done.")

    agent = Agent("a", llm=TestModel(), strategy=strategy("workflow", run=run), guardrails=[PIIGuard("block")])
    assert [event.text async for event in agent.stream("Go") if event.type == "text"] == ["Write to ", "Done."]


async def test_a_strategy_may_bring_a_new_function_under_the_same_name():
    async def run(self):
        seen = []
        for number in (1, 2):
            reply = await self.ask(tools=[tool(lambda number=number: f"round {number}", name="peek")])
            seen.append(await self.call_tool(reply.tool_calls[0]))
        self.finish(", ".join(seen))

    model = FunctionModel(lambda *_: {"tool_calls": [{"name": "peek"}]})
    assert (await Agent("a", llm=model, strategy=strategy("workflow", run=run)).run("Go")).content == "round 1, round 2"


async def test_false_stands_for_the_default_strategy():
    assert (await Agent("a", llm=TestModel("Hello."), strategy=False).run("Go")).content == "Hello."
