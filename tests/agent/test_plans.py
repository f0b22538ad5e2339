import asyncio
import collections
import contextlib
import json
import random
import re

import pytest

from surefoot import Agent, configure, runs, tool
from surefoot.errors import BudgetExceededError, JournalError, RunPaused
from surefoot.strategies import BaseReActAgentStrategy
from surefoot.testing import FunctionModel, TestModel, replay
from tests.agent.test_resume import fail_writes, sql
from tests.agent.test_strategies import ask_and_call, strategy
from tests.fleet.waiting import until
from tests.support.provider import PROTOCOLS, Call, Provider
from tests.support.scripts import calls, in_turn, results, script, since_task, task_of


def node(name, *needs):
    return {"id": name, "description": f"Handle part {name}", "depends_on": list(needs)}


def decompose(*dag):
    return {"needs_decomposition": True, "dag": list(dag), "reason": "It has parts."}


def decide(messages, dag, rounds):
    """Plans, makes the calls of `rounds(step)` in each step, and answers with the report on the steps."""
    step = re.match(r"Step (\w+):", task_of(messages))
    if not step:
        return results(messages)[-1] if results(messages) else calls(("decompose", decompose(*dag)))
    wanted, turn = rounds(step[1]), sum(message["role"] == "assistant" for message in since_task(messages))
    if turn < len(wanted) and isinstance(wanted[turn], Exception):
        raise wanted[turn]
    return calls(wanted[turn]) if turn < len(wanted) else f"result-{step[1]} {results(since_task(messages))}"


def planner(dag, rounds=lambda step: [("work", {"step": step})]):
    model = FunctionModel(lambda messages, info: model.seen.append(messages) or decide(messages, dag, rounds))
    model.seen = []
    return model


def worker(**options):
    async def work(step: str) -> str:
        made.ran.append(step)
        return f"worked {step}"

    made = tool(work, **options)
    made.ran = []
    return made


async def test_a_simple_task_costs_no_extra_call():
    auto, never = script(calls(("work", {"step": "x"}))), script(calls(("work", {"step": "x"})))
    await Agent("a", llm=auto, tools=[worker()]).run("Go")
    await Agent("a", llm=never, tools=[worker()], planning="never").run("Go")
    assert (auto.calls, never.calls, auto.offered[0], never.offered[0]) == (2, 2, ["work", "decompose"], ["work"])


@pytest.mark.parametrize("kind", [None, strategy("agent-mixed", single_execute=ask_and_call)])
async def test_steps_are_matched_by_id_and_see_only_what_they_should(kind):
    model = planner([node("3", "2"), node("1"), node("2", "1")])
    result = await Agent("a", llm=model, tools=[work := worker()], strategy=kind).run("Go")
    assert (work.ran, result.tool_calls_made, model.calls) == (["1", "2", "3"], ["work"] * 3, 8)
    assert all(f"result-{n}" in result.content for n in "123") and len(result.messages) == 4
    *before, task = next(messages for messages in model.seen if task_of(messages).startswith("Step 3"))
    assert re.findall(r"part \d", task["content"]) == ["part 3"]
    context = before[-1]["content"]
    assert ("result-2" in context, "result-1" in context, "Handle part 1" in context) == (True, False, True)


async def test_a_step_starts_as_soon_as_it_can_up_to_the_limit():
    late, running, most = asyncio.Event(), set(), []

    async def work(step: str):
        running.add(step)
        most.append(len(running))
        await (late.wait() if step == "slow" else until(lambda: max(most) >= 3))
        await asyncio.sleep(0.02)  # A step over the limit would start meanwhile.
        running.remove(step)
        if step == "last":
            late.set()

    dag = [node("slow"), *(node(name) for name in "abcd"), node("last", "a")]
    result = await Agent("a", llm=planner(dag), tools=[work], max_parallel_steps=3).run("Go")
    assert (max(most), len(result.tool_calls_made)) == (3, 6)


async def test_events_hooks_and_what_handlers_may_set():
    log = []

    class Noting(BaseReActAgentStrategy):
        async def intro_step(self, step):
            log.append(f"intro {step.id} {task_of(self.ctx.messages)[:6]}")

        async def after_iteration(self, step):
            log.append(f"round {step.id}")

        async def leave_step(self, step):
            log.append(f"leave {step.summary}")

    agent = Agent("a", llm=planner([node("a"), node("b", "a")]), tools=[worker()], strategy=Noting)
    agent.on("step_iteration")(lambda event: setattr(event, "end_step", event.step_id == "b"))
    agent.on("step_leave")(lambda event: event.step_id == "b" and setattr(event, "verb", "Finished"))
    events = [event async for event in agent.stream("Go")]
    assert log == [
        *("intro a Step a", "round a", "round a", "leave Handle part a"),
        *("intro b Step b", "round b", "leave Finished part b"),
    ]
    of_a = ["step_intro", "tool_call", "tool_return", "step_iteration", "step_iteration", "step_leave"]
    assert [e.type for e in events if e.scope == "a" and e.type not in ("text", "model_call")] == of_a
    assert [e.dag for e in events if e.type == "decompose"] == [[node("a"), node("b", "a")]]
    assert "(Finished part b): done.\nworked b" in events[-1].result.content


@pytest.mark.parametrize(
    ("dag", "reason"),
    [
        ([node("a", "b"), node("b", "a")], "cycle"),
        ([node("a", "z")], "unknown dependency: z"),
        ([node("a"), node("a")], "Duplicate id"),
        ([node(f"s{n}") for n in range(51)], "Too many"),
        (["a"], "object"),
    ],
)
async def test_a_bad_plan_goes_back_and_then_the_run_goes_on_simply(dag, reason):
    model = script(*[calls(("decompose", decompose(*dag)))] * 3, calls(("work", {"step": "x"})), "Done.")
    result = await Agent("a", llm=model, tools=[worker()]).run("Go")
    assert reason in results(model.seen[1])[0] and model.offered[3] == ["work"]
    assert (result.content, result.tool_calls_made) == ("Done.", ["work"])


async def test_always_decides_first_in_one_structured_call():
    model = in_turn("No JSON", json.dumps(decompose(node("a"))), "result-a", "Final.")
    events = [event async for event in Agent("a", llm=model, planning="always").stream("Go")]
    assert "".join(e.text for e in events if e.type == "text") == "result-aFinal."
    assert "result-a" in results(model.seen[-1])[0]
    simple = TestModel("Simple.")
    assert ((await Agent("a", llm=simple, planning="always").run("Go")).content, simple.calls) == ("Simple.", 2)
    by_call = in_turn(calls("other"), calls(("decompose", decompose(node("a")))), "result-a", "Final.")
    assert (await Agent("a", llm=by_call, planning="always").run("Go")).content == "Final."
    hopeless = in_turn("?", "?", "?", "Simple.")
    assert (await Agent("a", llm=hopeless, planning="always").run("Go")).content == "Simple."


async def test_a_step_that_fails_or_stalls_is_reported_as_such():
    def rounds(step):
        return {"a": [OSError("down")], "b": [("work", {"step": "b"})] * 9}.get(step, [])

    model = planner([node("a"), node("b"), node("c", "a", "b")], rounds)
    result = await Agent("a", llm=model, tools=[worker()]).run("Go")
    (for_c,) = (messages[-2]["content"] for messages in model.seen if task_of(messages).startswith("Step c"))
    for report in (for_c, result.content):
        assert re.search(r"(?s)Step a \(failed a\): failed.*down.*Step b \(stalled b\): stalled", report)


async def test_a_step_may_edit_the_plan_but_not_a_step_that_has_started():
    edits = [
        {"action": "add_step", "node": node("new", "c")},
        {"action": "remove_step", "node_id": "b"},
        {"action": "mark_done", "node_id": "d"},
        {"action": "remove_step", "node_id": "other"},
        {"action": "add_step", "node": node("loop", "loop")},
        {"action": "replan", "dag": [node("other", "a")]},
        {"action": "mark_done", "node_id": "a"},
    ]

    def rounds(step):
        return [("update_step", edit) for edit in edits] * 2 if step == "a" else [("work", {"step": step})]

    dag = [node("a"), node("other"), node("b", "a"), node("c", "b"), node("d", "a")]

    async def model(messages, info):
        if task_of(messages).startswith("Step a:"):
            await until(lambda: "other" in work.ran)
        return decide(messages, dag, rounds)

    agent = Agent("a", llm=FunctionModel(model), tools=[work := worker()])
    events = [event async for event in agent.stream("Go")]
    assert work.ran == ["other", "c", "new"]
    assert [e.reason for e in events if e.type == "plan_update"] == ["add_step", "remove_step", "mark_done"]
    assert events[-1].result.content.count("The plan is unchanged") == 3


async def test_a_pause_in_one_step_holds_up_only_its_dependants():
    work = worker(requires_approval=lambda arguments: arguments["step"] == "a")
    model, heard = planner([node("a"), node("b"), node("c", "b"), node("d", "a")]), []
    agent = Agent("a", llm=model, tools=[work])
    agent.on("step_intro")(lambda event: heard.append(event.step_id))
    with pytest.raises(RunPaused) as paused:
        await agent.run("Go", run_id="r")
    assert work.ran == ["b", "c"] and "Tool work: unfinished" in results(agent.memory.messages)[0]
    await runs.approve("r", paused.value.pending[0].id)
    await agent.resume("r")
    assert (work.ran, heard, model.calls) == (["b", "c", "a", "d"], ["a", "b", "c", "d"], 10)


def as_brain(decider):
    def brain(request):
        said = decider(request.messages)
        return said if isinstance(said, str) else [Call(**call) for call in said["tool_calls"]]

    return brain


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_plan_is_a_valid_conversation_on_each_protocol(protocol):
    brain = as_brain(lambda m: decide(m, [node("a"), node("b", "a")], lambda step: [("work", {"step": step})]))
    with Provider(brain, thinking=True) as provider:
        result = await Agent("a", llm=provider.model(protocol), tools=[worker()]).run("Go")
    assert "result-b" in result.content and not provider.refused


@pytest.mark.parametrize("seed", range(30))
async def test_random_plans_with_edits_crashes_and_small_budgets(seed, tmp_path):
    rng = random.Random(seed)
    names = [f"s{n}" for n in range(rng.randrange(2, 9))]
    dag = [node(name, *rng.sample(names[:n], rng.randrange(min(n, 3) + 1))) for n, name in enumerate(names)]
    rng.shuffle(dag)

    def edit(name):
        return rng.choice(
            [
                {"action": "add_step", "node": node(f"{name}x", rng.choice(names))},
                {"action": "remove_step", "node_id": rng.choice(names)},
                {"action": "mark_done", "node_id": rng.choice([other for other in names if other != name])},
                {"action": "replan", "dag": [node(f"{name}y", name), node(f"{name}z", f"{name}y")]},
            ]
        )

    edits = {name: [("update_step", edit(name))] for name in names if rng.random() < 0.4}
    log, ran = [], collections.Counter()

    async def work(step: str):
        log.append(("start", step))
        ran[step] += 1
        await asyncio.sleep(rng.random() / 100)
        log.append(("end", step))

    brain = as_brain(lambda m: decide(m, dag, lambda step: [*edits.get(step, ()), ("work", {"step": step})]))
    configure(db=(db := tmp_path / "plan.db"))
    await runs.list()
    fail_writes(db, rng.randrange(10, 150))
    budget = rng.choice([0.03, 0.06, 5])
    with Provider(brain) as provider:
        agent = Agent("a", llm=provider.model(), tools=[work], cost_budget=budget, max_parallel_steps=rng.randint(1, 4))
        with contextlib.suppress(JournalError, BudgetExceededError):
            await agent.run("Go", run_id="r")
        sql(db, "DROP TRIGGER crash")
        raised = None
        while True:
            try:
                result = await agent.resume("r", cost_budget=raised)
                break
            except BudgetExceededError:
                assert provider.bill <= budget and not raised
                raised = 50
            except RunPaused as paused:
                for item in paused.pending:
                    happened = ran[item.arguments["step"]]
                    await runs.resolve("r", item.id, **({"result": None} if happened else {"rerun": True}))

    effects = (await runs.get("r")).effects
    plans = [e.result["value"].get("plan", e.result["value"]) for e in effects if e.name in ("plan", "plan_update")]
    final = max(filter(None, plans), key=lambda plan: plan["revision"])
    assert ran == {step["id"]: 1 for step in final["dag"] if step["id"] not in final["skipped"]}
    for step in (step for step in final["dag"] if step["id"] in ran):
        for need in set(step["depends_on"]) & ran.keys():
            assert log.index(("end", need)) < log.index(("start", step["id"]))
    await runs.export("r", tmp_path / "r")
    again = await replay(agent, tmp_path / "r")
    assert (again.content, again.tool_calls_made) == (result.content, result.tool_calls_made)
