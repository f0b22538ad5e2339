"""Nothing with a side effect starts while a recorded one is unaccounted for."""

import asyncio
import time
from datetime import timedelta

import pytest

from surefoot import Agent, Wait, decorators, runs, tool
from surefoot.errors import ReplayMismatchError, RunPaused, UsageError
from surefoot.skills import Skill, StepResult, arun_skill, lm, parallel, run_skill
from surefoot.strategies import NoActionAgentStrategy
from surefoot.testing import FunctionModel, TestModel
from tests.agent.test_plans import node, planner
from tests.deploys.shop import Answer, Killed, World, begin, settle
from tests.support.scripts import calls, results, script, task_of


async def as_it_stands(run_id="r"):
    run = await runs.get(run_id)
    return run.status, run.pending, run.decisions, run.effects


async def assert_refused(target, match, run_id="r"):
    before = await as_it_stands(run_id)
    (foretold,) = [run for run in await runs.check(target) if run.run_id == run_id]
    with pytest.raises(ReplayMismatchError, match=match) as refused:
        await target.resume(run_id)
    assert (foretold.verdict, foretold.reason) == ("blocked", str(refused.value))
    assert await as_it_stands(run_id) == before
    assert (await runs.get(run_id)).problem == str(refused.value)


def clerk(paid, name="clerk", **options):
    """It pays what its task says at once, and then asks before it mails."""
    pay = tool(lambda what: paid.append(what), name="pay")
    mail = tool(lambda what: paid.append(f"mail {what}"), name="mail", requires_approval=True)

    def answer(messages, info):
        done = len(results(messages))
        return calls((["pay", "mail"][done], {"what": task_of(messages)})) if done < 2 else "Done."

    return Agent(name, llm=FunctionModel(answer), tools=[pay, mail], **options)


def boss(*tools):
    def answer(messages, info):
        has_result = any(not text.startswith("Error") for text in results(messages))
        return "Done." if has_result else calls((info["tools"][0]["name"], {"task": "A"}))

    return Agent("boss", llm=FunctionModel(answer), tools=tools, memory=False)


async def test_a_renamed_sub_agent_is_refused_until_the_rename_is_declared():
    paid = []
    await begin(boss(clerk(paid).as_tool()))
    await assert_refused(boss(clerk(paid, "teller").as_tool()), r"side effect of pay in clerk .*formerly=")
    assert [run.run_id for run in await runs.list(status="paused")] == ["r"]
    assert await runs.prune(timedelta(0)) == 0
    await settle()
    await boss(clerk(paid, "teller", formerly="clerk").as_tool()).resume("r")
    assert (paid, (await runs.get("r")).problem) == (["A", "mail A"], None)


@pytest.mark.parametrize(("then", "now"), [(0, 1), (2, 0)])
async def test_a_wrapper_tool_may_gain_or_lose_retries(then, now):
    def wrapper(retries):
        @tool(idempotent=True, retries=retries)
        async def hand_over(task: str) -> str:
            return (await clerk(paid).run(task)).content

        return boss(hand_over)

    paid = []
    await begin(wrapper(then))
    await settle()
    assert [run.verdict for run in await runs.check(wrapper(now))] == ["continues"]
    await wrapper(now).resume("r")
    assert paid == ["A", "mail A"]


async def test_a_rename_inside_a_tool_of_your_own_is_caught_when_the_tool_is_entered():
    def wrapper(name):
        @tool(idempotent=True)
        async def hand_over(task: str) -> str:
            return (await clerk(paid, name).run(task)).content

        return boss(hand_over)

    paid = []
    await begin(wrapper("clerk"))
    assert "cannot enter" in (await runs.check(wrapper("teller")))[0].reason
    with pytest.raises(ReplayMismatchError, match="pay in clerk"):
        await wrapper("teller").resume("r")
    assert (paid, (await runs.get("r")).status) == (["A"], "paused")


def charge(paid, name="charge", **options):
    return Skill(name, lambda ctx: StepResult(paid.append("charge")), record=True, **options)


async def test_a_renamed_step_is_refused_until_the_rename_is_declared():
    paid = []
    await begin(Skill("order", steps=[charge(paid), clerk(paid).as_skill()]), task="A")
    await settle()
    await assert_refused(Skill("order", steps=[charge(paid, "bill"), clerk(paid).as_skill()]), "side effect of charge")
    await assert_refused(Skill("order", steps=[clerk(paid).as_skill()]), "side effect of charge")
    steps = [charge(paid, "bill", formerly=["invoice", "charge"]), clerk(paid).as_skill()]
    with pytest.raises(UsageError, match='formerly="order"'):
        await Skill("sale", steps=steps).resume("r")
    await Skill("sale", steps=steps, formerly="order").resume("r")
    assert paid == ["charge", "A", "mail A"]


async def test_plain_steps_and_model_steps_may_come_before_recorded_ones():
    paid, model = [], TestModel("billing")
    await begin(Skill("order", steps=[charge(paid), clerk(paid).as_skill()]), task="A")
    await settle()
    sort = Skill("sort", lm(model)(lambda ctx, call: StepResult(call(messages=[{"role": "user", "content": "Hi"}]))))
    after = Skill("after", lambda ctx: StepResult(paid.append("after")))
    new = Skill(
        "order", steps=[Skill("tidy", lambda ctx: StepResult(1)), sort, charge(paid), clerk(paid).as_skill(), after]
    )
    assert ([run.verdict for run in await runs.check(new)], model.calls, paid) == (["continues"], 0, ["charge", "A"])
    await new.resume("r")
    assert paid == ["charge", "A", "mail A", "after"]


async def test_a_loop_that_goes_the_other_way_round_mixes_nothing_up():
    def both(order):
        async def each(ctx):
            return StepResult([(await clerk(paid).run(task)).content for task in order])

        return Skill("loop", each)

    paid = []
    await begin(both("AB"))
    await settle()
    await assert_refused(both("BA"), "pay in clerk")
    with pytest.raises(RunPaused):
        await both("AB").resume("r")
    await settle()
    await both("AB").resume("r")
    assert paid == ["A", "mail A", "B", "mail B"]


async def test_a_step_in_a_loop_is_known_by_what_it_was_given():
    def loop(orders):
        def pay(ctx):
            paid.append(ctx.prev.value)
            return StepResult(None)

        def each(ctx):
            for order in orders:
                pick = Skill("pick", lambda ctx, order=order: StepResult(order))
                run_skill(Skill("one", steps=[pick, Skill("pay", pay, record=True)]), ctx.entry)
                raise Killed
            return StepResult(None)

        return Skill("loop", each)

    paid = []
    await begin(loop("AB"))
    await assert_refused(loop("BA"), "side effect of pay")
    assert paid == ["A"]


async def test_an_approval_is_not_dropped_with_its_tool_or_its_strategy():
    world = World("paused")
    await begin(world.desk())
    await assert_refused(world.desk(tools=[]), "approval of refund")
    await assert_refused(world.desk(strategy=NoActionAgentStrategy), "approval of refund")
    await runs.deny("r", (await runs.get("r")).pending[0].id)
    assert (await world.desk(tools=[]).resume("r")).tool_calls_failed == ["refund"]


@pytest.mark.parametrize("now", ["removed", "idempotent"])
async def test_a_cut_off_call_goes_to_a_person_whatever_has_become_of_its_tool(now):
    world = World("killed")
    await begin(world.desk())
    tools = [tool(lambda to, amount: world.ledger.append("again"), name="refund", idempotent=True)] * (now != "removed")
    with pytest.raises(RunPaused, match="unknown outcome of refund"):
        await world.desk(tools=tools).resume("r")
    await settle()
    await world.desk(tools=tools).resume("r")
    assert len(world.ledger) == 2


async def test_a_bug_in_new_code_does_not_take_a_run_off_the_paused_list():
    world = World("paused")
    await begin(world.desk())
    broken = world.desk(dynamic=[lambda ctx: 1 / 0])
    assert [run.verdict for run in await runs.check(broken)] == ["blocked"]
    with pytest.raises(ZeroDivisionError):
        await broken.resume("r")
    run = await runs.get("r")
    assert (run.status, len(run.pending), run.problem) == ("paused", 1, "ZeroDivisionError: division by zero")


async def test_one_branch_starts_nothing_while_another_is_unaccounted_for():
    def both(name):
        return parallel("both", [clerk(paid, "left").as_skill(), clerk(paid, name).as_skill()])

    paid = []
    await begin(both("right"), task="A")
    await settle()
    await assert_refused(both("wrong"), "pay in right")
    assert paid == ["A", "A"]


async def test_more_paused_steps_than_may_run_at_once():
    paid = []
    work = tool(lambda step: paid.append(step), name="work", requires_approval=True)
    agent = Agent("a", llm=planner([node(name) for name in "abcde"]), tools=[work], max_parallel_steps=2)
    await begin(agent)
    await settle()
    await agent.resume("r")
    assert sorted(paid) == list("abcde")


@pytest.mark.parametrize("runner", ["async", "sync"])
async def test_parallel_work_that_is_slow_to_reach_its_past_is_not_taken_for_a_change(runner):
    async def one(task, delay):
        await asyncio.sleep(delay)
        return (await clerk(paid).run(task)).content

    def step(delay):
        async def each(ctx):
            return StepResult(await asyncio.gather(one("A", 0), one("B", delay)))

        return Skill("each", each)

    paid = []
    await begin(step(0), task="Go")
    await settle()
    if runner == "sync":
        await asyncio.to_thread(run_skill, step(0.3), "Go", run_id="r")
    else:
        await arun_skill(step(0.3), "Go", run_id="r")
    assert sorted(paid) == ["A", "B", "mail A", "mail B"]


@pytest.mark.parametrize("delays", [(0, 0.08, 0), (0.08, 0, 0), (0, 0, 0.08)])
async def test_parallel_tools_of_your_own_reach_their_past_at_their_own_pace(delays):
    def wrapped(agent, delay):
        async def delegate(task: str):
            await asyncio.sleep(delay)
            return (await agent.run(task)).content

        return tool(delegate, name=agent.name, idempotent=True)

    def calling(name, *tools):
        return Agent(name, llm=script(calls(*((each.name, {"task": "Go."}) for each in tools))), tools=tools)

    paid = []
    pay = tool(lambda task: paid.append(1), name="pay", requires_approval=True)
    first, second = (
        wrapped(calling(f"outer{n}", wrapped(calling(f"inner{n}", pay), delays[n])), delays[n]) for n in range(2)
    )
    late = calling("late", second)
    late.on("tool_call")(lambda event: asyncio.sleep(delays[2]))
    for boss in (calling("boss", first, second), calling("boss", first, late.as_tool())):
        with pytest.raises(RunPaused) as paused:
            await boss.run("Go.")
        for item in paused.value.pending:
            await runs.approve(item.run_id, item.id)
        await boss.resume(paused.value.run_id)
    assert paid == [1] * 4


async def test_code_that_gave_up_on_a_model_call_and_went_on_resumes():
    async def slow(messages, info):
        await asyncio.sleep(60)

    async def impatient(ctx):
        try:
            await asyncio.wait_for(Agent("slow", llm=FunctionModel(slow)).run("Think."), 0.1)
        except TimeoutError:
            return StepResult((await clerk(paid).run("A")).content)

    paid, skill = [], Skill("s", impatient)
    await begin(skill)
    await settle()
    await skill.resume("r")
    assert paid == ["A", "mail A"]


async def test_a_check_lists_only_unfinished_runs_and_calls_no_hook():
    world, heard = World("paused"), []
    agent = world.desk(on_complete=heard.append, on_error=heard.append)
    for run_id in ("done", "cancelled", "first", "second"):
        await begin(agent, run_id)
        await settle(run_id)
        time.sleep(0.002)
    await agent.resume("done")
    await runs.cancel("cancelled")
    await Agent("other", llm=script("Hi.")).run("Hi")
    agent.on("tool_call")(heard.append)
    heard.clear()
    before = len(world.ledger), len(world.requests), await as_it_stands("first")
    assert [run.run_id for run in await runs.check(agent)] == ["first", "second"]
    assert (len(world.ledger), len(world.requests), await as_it_stands("first"), heard) == (*before, [])
    with pytest.raises(UsageError, match="not an agent or a skill"):
        await runs.check("desk")


async def test_a_sub_agent_whose_task_held_a_key_is_known_again_without_it():
    paid = []
    inbox = Skill("inbox", steps=[clerk(paid).as_skill()])
    await begin(inbox, task="Use postgresql://app:hunter2@db/pay")
    await settle()
    await inbox.resume("r")
    assert len(paid) == 2


async def test_a_reworded_task_is_named_as_the_cause():
    def inbox(words):
        async def hand_on(ctx):
            return StepResult((await clerk([]).run(words)).content)

        return Skill("inbox", hand_on)

    await begin(inbox("Pay A"))
    await assert_refused(inbox("Please pay A"), "clerk is now given another task")


@pytest.mark.parametrize("runner", ["sync", "async"])
async def test_a_step_that_has_lost_record_is_still_not_done_twice(runner):
    paid = []

    def inbox(record):
        charge = Skill("charge", lambda ctx: StepResult(paid.append("charge")), record=record)
        namesake = Skill("charge", lambda ctx: StepResult("plain"))
        return Skill("inbox", steps=[charge, parallel("both", [namesake, clerk(paid).as_skill()])])

    await begin(inbox(True), task="A")
    await settle()
    assert [run.verdict for run in await runs.check(inbox(False))] == ["continues"]
    sync = asyncio.to_thread(run_skill, inbox(False), "A", run_id="r") if runner == "sync" else None
    assert (await (sync or inbox(False).resume("r"))).value["charge"] == "plain"
    assert paid == ["charge", "A", "mail A"]


async def test_an_answer_is_not_dropped_with_the_strategy_that_waited_for_it():
    def desk(**options):
        return Agent(
            "desk", llm=script(calls("ask")), tools=[tool(lambda: Wait(prompt="Size?"), name="ask")], **options
        )

    await begin(desk())
    await runs.answer("r", (await runs.pending())[0].id, "L")
    await assert_refused(desk(strategy=NoActionAgentStrategy), "the wait of ask")
    assert (await desk().resume("r")).content == "L"


async def test_what_a_validator_has_started_is_accounted_for_too():
    paid = []

    def desk(*names, **options):
        agent = decorators.Agent(script("Done."), name="desk")

        @agent.output_validator
        async def book(ctx, output):
            await clerk(paid, *names, **options).run("A")
            return output

        return agent

    await begin(desk())
    await settle()
    await assert_refused(desk("teller"), "side effect of pay in clerk")
    await desk("teller", formerly="clerk").resume("r")
    assert paid == ["A", "mail A"]


async def test_an_agent_that_had_answered_may_get_an_output_type():
    paid, model = [], FunctionModel(lambda messages, info: '{"note": "A"}' if info["output_schema"] else "Plain.")

    def inbox(**options):
        async def both(ctx):
            first = await decorators.Agent(model, name="sorter", **options).run("Sort.")
            await clerk(paid).run("A")
            return StepResult(first.output)

        return Skill("inbox", both)

    await begin(inbox())
    await settle()
    assert [run.verdict for run in await runs.check(inbox(output_type=Answer))] == ["continues"]
    assert (await inbox(output_type=Answer).resume("r")).value == Answer(note="A") and paid == ["A", "mail A"]


async def test_questions_that_come_in_another_order_keep_their_answers():
    def inbox(orders):
        @lm(FunctionModel(lambda messages, info: task_of(messages).upper()))
        async def rate(ctx, call):
            return StepResult({order: await call(messages=[{"role": "user", "content": order}]) for order in orders})

        last = Skill("last", lambda ctx: ctx.trace["rate"])
        return Skill("inbox", steps=[Skill("rate", rate), clerk([]).as_skill(), last])

    await begin(inbox("abc"))
    await settle()
    assert (await inbox("cab").resume("r")).value == {"a": "A", "b": "B", "c": "C"}


async def test_a_strict_resume_takes_no_other_model():
    await begin(clerk([]))
    with pytest.raises(ReplayMismatchError, match="test/function"):
        await clerk([]).clone(llm=TestModel()).resume("r", strict=True)


async def test_a_call_beside_a_tool_that_waits_for_a_person_waits_too_and_is_not_refused():
    paid = []

    async def book():
        return (await clerk(paid).run("A")).content

    ship = tool(lambda: paid.append("ship"), name="ship", requires_approval=True)
    desk = Agent("desk", llm=script(calls("book", "ship")), tools=[book, ship])
    await begin(desk)
    for item in await runs.pending(kind="approval"):
        await runs.approve("r", item.id)
    assert [run.verdict for run in await runs.check(desk)] == ["continues"]
    with pytest.raises(RunPaused) as paused:
        await desk.resume("r")
    (question,) = paused.value.pending
    assert (question.kind, paid) == ("unknown_outcome", ["A"])
    await runs.resolve("r", question.id, rerun=True)
    await desk.resume("r")
    assert sorted(paid) == ["A", "mail A", "ship"]
