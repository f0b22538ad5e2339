"""The block itself: values, errors, keys, threads and loops."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest

from surefoot import Agent, Happened, Limit, ModelRetry, RunContext, Wait, open_run, runs, tool
from surefoot.errors import ReplayMismatchError, RunBusyError, RunCancelledError, RunPaused, ToolCallError, UsageError
from surefoot.skills import Skill, StepResult, run_skill
from surefoot.testing import TestModel
from tests.support.scripts import calls, script

HELLO = [{"role": "user", "content": "Hello"}]


def counting(name="pay", fails=None, **options):
    """A tool, and the list of the amounts that it has been called with."""
    made = []

    async def pay(amount: int = 0, to: str = ""):
        made.append(amount)
        if fails:
            raise fails
        return len(made)

    return tool(pay, name=name, **options), made


async def paused(work):
    with pytest.raises(RunPaused) as raised:
        await work
    return raised.value.pending


@dataclass
class Account:
    owner: str
    password: str


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"to": 'Kim "K" <kim@example.org>', "card": 4242424242424242, "n": [1, None]}, None),
        ('{"looks": "like JSON"}', None),
        ("007", None),
        ("", None),
        (None, None),
        (10**30, None),
        ((date(2027, 1, 2), Decimal("1.10")), ["2027-01-02", "1.10"]),
        (Account("kim", "hunter2"), {"owner": "kim", "password": "[left out: a credential]"}),
    ],
)
async def test_a_value_is_the_same_live_and_served(value, expected):
    for _ in range(2):
        async with open_run("a", run_id="r") as run:
            assert await run.call(tool(lambda: value, name="get")) == (expected or value)


async def test_a_function_gets_validated_arguments_and_deps_and_a_record_is_made_once():
    def book(ctx: RunContext, day: date, price: Decimal):
        return f"{ctx.deps} {day:%A} {price!r}"

    numbers = itertools.count()
    for _ in range(2):
        async with open_run("a", run_id="r", deps="db") as run:
            assert await run.record("number", lambda: next(numbers)) == 0
            assert (
                await run.call(book, {"day": date(2027, 1, 2), "price": Decimal("1.10")})
                == "db Saturday Decimal('1.10')"
            )


@pytest.mark.parametrize(
    ("fails", "arguments", "refused", "text"),
    [
        (KeyError("x"), {}, False, "KeyError"),
        (ModelRetry("No."), {}, False, "No."),
        (None, {"amount": "x"}, True, "amount"),
    ],
)
async def test_a_failure_says_whether_the_tool_ran(fails, arguments, refused, text):
    pay, made = counting(fails=fails)
    for _ in range(2):
        with pytest.raises(ToolCallError, match=text) as raised:
            async with open_run("a", run_id="r") as run:
                await run.call(pay, arguments)
        assert (raised.value.refused, raised.value.run_id, len(made)) == (refused, "r", not refused)


async def test_a_denial_an_edit_and_a_wait():
    pay, made = counting(requires_approval=True)
    ask = tool(lambda: Wait("How many?", type=int), name="ask")

    async def block():
        async with open_run("a", run_id="r") as run:
            work = (run.call(pay, {"amount": 1}), run.call(pay, {"amount": 2}), run.call(ask))
            return await asyncio.gather(*work, return_exceptions=True)

    first, second, question = await paused(block())
    await runs.deny("r", first.id, "Too much.")
    await runs.approve("r", second.id, {"amount": 5})
    await runs.answer("r", question.id, 3)
    denied, *values = await block()
    assert (denied.refused, "Too much." in str(denied), values, made) == (True, True, [1, 3], [5])


async def test_a_finished_run_refuses_anything_new():
    pay, made = counting()
    async with open_run("a", run_id="r") as run:
        await run.call(pay, key="one")
    for new in (lambda: run.call(pay, key="two"), lambda: run.call(pay), lambda: run.ask(TestModel(), HELLO)):
        with pytest.raises(ReplayMismatchError, match="has finished"):
            async with open_run("a", run_id="r") as run:
                await new()
    with pytest.raises(RunCancelledError, match="has been left"):
        await run.call(pay, key="three")
    assert (len(made), (await runs.get("r")).status) == (1, "done")


async def test_without_keys_a_side_effect_cannot_be_skipped():
    pay, made = counting()
    with pytest.raises(ZeroDivisionError):
        async with open_run("a", run_id="r") as run:
            await run.call(pay, {"amount": 1}) / 0
    with pytest.raises(ReplayMismatchError, match="side effect of pay"):
        async with open_run("a", run_id="r") as run:
            await run.call(pay, {"amount": 2})
    assert made == [1]


async def test_keys_may_come_in_any_order_or_be_left_out(either):
    (pay, made), (approved, _), model = counting(), counting("sign", requires_approval=True), TestModel()
    steps = {
        "a": lambda run: run.call(pay, {"amount": 1}, key="a"),
        "b": lambda run: run.call(pay, {"amount": "2"}, key="b"),
        "B": lambda run: run.call(pay, {"to": "", "amount": 2}, key="b"),
        "m": lambda run: run.ask(model, HELLO, key="m"),
        "M": lambda run: run.ask(model, [{"role": "user", "content": "Reworded"}], key="m"),
        "x": lambda run: run.call(approved, key="x"),
        "y": lambda run: run.call(approved, key="y"),
    }

    async def block(order):
        async with open_run("a", run_id="r") as run:
            for name in order:
                await steps[name](run)

    await paused(block("amaax"))
    await paused(block("bBy"))
    await paused(block("BMax"))
    assert (made, model.calls, len(await runs.pending())) == ([1, 2], 1, 2)
    await block("")
    assert ((await runs.get("r")).status, await runs.pending()) == ("done", [])


async def test_a_key_is_one_calls():
    (pay, made), (ship, _) = counting(), counting("ship")
    others = [
        lambda run: run.call(pay, {"amount": 2}, key="k"),
        lambda run: run.call(ship, {"amount": 1}, key="k"),
        lambda run: run.ask(TestModel(), HELLO, key="k"),
        lambda run: run.record("today", date.today, key="k"),
    ]
    for comes_first in (True, False):
        for other in others:
            with pytest.raises(UsageError, match="key 'k' has been used"):
                async with open_run("a", run_id="r") as run:
                    if comes_first:
                        assert (
                            await asyncio.gather(*(run.call(pay, {"amount": 1}, key="k") for _ in range(3))) == [1] * 3
                        )
                    await other(run)
    assert made == [1]


@pytest.mark.parametrize("has_paused", [False, True], ids=["a new doubt", "an earlier pass's"])
async def test_a_look_up_that_is_broken_off_leaves_no_call_waiting_for_it(has_paused):
    is_looking = asyncio.Event()

    async def look_up(ctx, arguments):
        is_looking.set()
        await asyncio.Event().wait()

    pay, made = counting()
    lost, _ = counting("lost", fails=TimeoutError())
    if has_paused:
        with pytest.raises(RunPaused):
            async with open_run("a", run_id="r") as run:
                await run.call(lost, key="first")

    with pytest.raises(RunPaused) as raised:
        async with open_run("a", run_id="r") as run:
            first = asyncio.create_task(run.call(tool(lost, reconcile=look_up), key="first"))
            await is_looking.wait()
            first.cancel()
            await run.call(pay, key="second")
    assert ([item.tool for item in raised.value.pending], made) == (["lost"], [])


async def test_no_side_effect_starts_while_another_is_in_doubt(either):
    (lost, _), (pay, made), (look, seen) = counting(fails=TimeoutError()), counting(), counting("look", readonly=True)
    inner = Agent("inner", llm=script(calls("pay")), tools=[pay])

    async def block(*work):
        async with open_run("a", run_id="r") as run:
            await asyncio.gather(*(each(run) for each in work))

    (doubt,) = await paused(block(lambda run: run.call(lost, key="first")))
    for work in ([], [lambda run: run.call(pay, key="second"), lambda run: run.call(look, key="look")]):
        assert await paused(block(*work)) == [doubt]
    assert await paused(block(lambda run: inner.run("Pay."))) == [doubt]
    assert (made, seen) == ([], [0])

    async def slowly(ctx, arguments):
        await asyncio.sleep(0.1)
        assert made == []
        return Happened(1)

    await block(
        lambda run: run.call(pay, key="second"), lambda run: run.call(tool(lost, reconcile=slowly), key="first")
    )
    assert (made, (await runs.get("r")).status) == ([0], "done")


async def test_a_loop_that_resumes_in_the_middle_need_not_say_again_what_it_has_read():
    pay, made = counting(targets=["to"])
    directory = tool(lambda: {"email": "lee@example.org"}, name="directory", readonly=True)
    with pytest.raises(ZeroDivisionError):
        async with open_run("a", run_id="r") as run:
            run.read("Pay kim@example.org", trusted=True)
            run.read("Pay eve@example.net")
            await run.call(directory, key="directory")
            raise ZeroDivisionError
    with pytest.raises(RunPaused) as raised:
        async with open_run("a", run_id="r") as run:
            for to in ("kim@example.org", "lee@example.org", "eve@example.net"):
                await run.call(pay, {"to": to}, key=to)
    assert (len(made), raised.value.pending[0].arguments["to"]) == (2, "eve@example.net")


async def test_a_cancelled_call_is_not_made_again_under_its_key():
    entered = []

    async def pay():
        entered.append(1)
        await asyncio.Event().wait()

    with pytest.raises(RunPaused, match="unknown outcome"):
        async with open_run("a", run_id="r") as run:
            first = asyncio.create_task(run.call(pay, key="k"))
            while not entered:
                await asyncio.sleep(0.01)
            first.cancel()
            await run.call(pay, key="k")
    assert entered == [1]


async def test_a_run_has_one_owner_and_a_cancellation_reaches_its_block():
    entered = asyncio.Event()

    async def block(**options):
        async with open_run("a", run_id="r", **options):
            if not options:
                entered.set()
                await asyncio.Event().wait()

    task = asyncio.create_task(block())
    await entered.wait()
    with pytest.raises(RunBusyError):
        await block()
    await runs.cancel("r")
    for work in (task, block()):
        with pytest.raises(RunCancelledError):
            await work
    await block(resume=True)
    assert (await runs.get("r")).status == "done"


def test_sync_code_from_any_thread_and_any_loop():
    (pay, made), (sign, _) = counting(), counting("sign", requires_approval=True)

    async def where():
        return threading.get_ident()

    def block():
        with open_run("a", run_id="r") as run, ThreadPoolExecutor() as pool:
            run.read("Hello", trusted=True)
            list(pool.map(lambda n: run.call_sync(pay, {"amount": n}, key=str(n)), range(4)))
            assert asyncio.run(run.call(where)) == threading.get_ident()
            assert Agent("inner", llm=TestModel()).run_sync("Hi").trace_id == "r"
            run.call_sync(sign)
            return run.ask_sync(TestModel("Hi."), HELLO).text, run.record_sync("day", lambda: date(2027, 1, 2))

    with pytest.raises(RunPaused) as raised:
        block()
    asyncio.run(runs.approve("r", raised.value.pending[0].id))
    assert (block(), sorted(made)) == (("Hi.", "2027-01-02"), [0, 1, 2, 3])


def test_a_block_joins_a_sync_step_or_a_tool_and_a_swallowed_pause_still_pauses():
    sign, made = counting("sign", requires_approval=True)

    def work():
        with open_run("inner") as run:
            try:
                return run.call_sync(sign)
            except BaseException:
                return "swallowed"

    skill = Skill("s", lambda ctx: StepResult(work()))
    agent = Agent("a", llm=script(calls("work")), tools=[tool(work, idempotent=True)])
    for run_id, start in (
        ("s", lambda: run_skill(skill, 0, run_id="s")),
        ("a", lambda: agent.run_sync("Go", run_id="a")),
    ):
        with pytest.raises(RunPaused) as raised:
            start()
        asyncio.run(runs.approve(run_id, raised.value.pending[0].id))
        assert "swallowed" not in str(start())
    assert (len(made), len(asyncio.run(runs.list()))) == (2, 2)


async def test_a_tool_may_use_the_run_that_called_it():
    (pay, made), (sign, _) = counting(), counting("sign", requires_approval=True)

    async def block():
        async with open_run("a", run_id="r") as run:
            await run.call(tool(lambda: run.call(pay), name="outer"))
            await run.call(sign)

    (item,) = await paused(block())
    await runs.approve("r", item.id)
    await block()
    assert made == [0]


@pytest.mark.parametrize("rule", [{"requires_approval": True}, {"limits": [Limit(1)]}])
async def test_a_tool_with_rules_cannot_be_called_round_them(rule):
    pay, made = counting(**rule)

    async def in_a_block(ctx=None):
        async with open_run("a"):
            await pay()

    for call in (pay, in_a_block, lambda: asyncio.to_thread(run_skill, Skill("s", in_a_block), 0)):
        with pytest.raises(UsageError, match=r"run\.call\(pay.*pay\.fn"):
            await call()
    await pay.fn()
    assert len(made) == 1


@pytest.mark.parametrize(
    "slip",
    [
        lambda run: run.call("pay"),
        lambda run: run.call(counting()[0], ["amount"]),
        lambda run: run.call(counting()[0], {"amount": object()}),
        lambda run: run.call(counting()[0], key=7),
        lambda run: run.call_sync(counting()[0]),
        lambda run: run.ask(TestModel(), "Hello"),
        lambda run: run.ask(TestModel(), HELLO, settings={"seed": 1}),
        lambda run: run.record("today", date.today()),
        lambda run: run.read(b"bytes"),
        lambda run: run.read("text", trusted="no"),
    ],
)
async def test_a_slip_is_a_usage_error(slip):
    with pytest.raises(UsageError):
        async with open_run("a") as run:
            await slip(run)


async def test_an_id_belongs_to_one_name_and_one_set_of_labels():
    async with open_run("a", run_id="r", labels={"tenant": "acme"}):
        pass
    for name, labels in (("b", None), ("a", {"tenant": "globex"})):
        with pytest.raises(UsageError):
            async with open_run(name, run_id="r", labels=labels):
                pass
    with pytest.raises(UsageError, match="belongs to the block a"):
        await Agent("a", llm=TestModel()).resume("r")


@pytest.mark.parametrize("way", ["skill", "block"])
def test_a_loop_is_resumed_though_some_of_its_rounds_have_recorded_nothing(way):
    pay, paid = counting(requires_approval=lambda arguments: arguments["amount"] > 100)

    async def refund(ctx):
        return StepResult(ctx.entry and await pay(ctx.entry))

    def in_a_block(amount):
        with open_run("refund") as inner:
            return amount and inner.call_sync(pay, {"amount": amount})

    def batch():
        with open_run("batch", run_id="r"):
            for amount in (0, 5, 0, 0, 500, 7):
                run_skill(Skill("refund", refund), amount) if way == "skill" else in_a_block(amount)

    with pytest.raises(RunPaused) as raised:
        batch()
    asyncio.run(runs.approve("r", raised.value.pending[0].id))
    batch()
    assert paid == [5, 500, 7]
