"""Limits on tools, within one process."""

import asyncio
import decimal
import sys
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator

from surefoot import Agent, Budget, Limit, ModelRetry, Wait, configure, runs, tool
from surefoot.errors import OutcomeUnknown, UsageError
from surefoot.mcp import MCPServer
from surefoot.testing import replay
from tests.controls.office import paused
from tests.fleet.test_postgres import relay
from tests.support.provider import Provider
from tests.support.scripts import calls, script, stored_bytes

ACME = {"tenant": "acme"}
ADDING_SERVER = """
from mcp.server import MCPServer
server = MCPServer("adding")
@server.tool()
def add(b: int, a: int = 1) -> str:
    if a == 3:
        raise RuntimeError("It may have acted.")
    return str(a + b)
server.run()
"""


class Shop:
    """A refund tool, and a ledger of what it has paid. `before` runs first, and may wait or raise."""

    def __init__(self, *limits, before=None, **options):
        self.paid, self.entered = [], asyncio.Event()

        async def refund(order: int, amount: Decimal = Decimal(1)) -> str:
            self.entered.set()
            if before:
                await before(order)
            self.paid.append((order, amount))
            return "paid"

        self.tool = tool(refund, limits=list(limits), **options)

    def agent(self, *replies, **controls):
        """Each reply is a list of orders, or of pairs of an order and an amount."""

        def call(item):
            return self.tool.name, dict(zip(("order", "amount"), item, strict=True)) if type(item) is tuple else {
                "order": item
            }

        model = script(*(calls(*map(call, reply)) for reply in replies))
        return Agent("desk", llm=model, tools=[self.tool], memory=False, planning="never", **controls)

    async def ask(self, *replies, labels=ACME):
        return (await self.agent(*replies).run("Refund.", labels=labels)).content.split(" | ")


async def test_an_order_is_refunded_once_however_the_repeat_comes(either):
    shop = Shop(once := Limit(1, per="order"))
    first = await shop.ask([1042, "1042", 1042.0, 7], ["1042"])
    others = await asyncio.gather(*(shop.ask([1042, 8]) for _ in range(10)))

    assert sorted(order for order, _ in shop.paid) == [7, 8, 1042]
    assert first.count("paid") == 2 and sum(answer.count("paid") for answer in others) == 1
    assert first[-1] == "Error: This call was not made, because it would pass refund's limit of 1 call for each order."
    assert [await once.used(order=order) for order in (1042, "01042", 9)] == [1, 1, 0]

    await once.release(order="1042")
    assert await shop.ask([1042, 7]) == ["paid", first[-1]]


async def test_amounts_add_up_exactly_whatever_the_decimal_context():
    total = Limit(0.3, of="amount")

    @tool(limits=[total])
    def pay(amount: float) -> str:
        return "paid"

    replies = (calls(("pay", {"amount": amount})) for amount in (0.1, 0.2, 1e-9, 0))
    answer = (await Agent("a", llm=script(*replies), tools=[pay]).run("Pay.")).content.split(" | ")
    assert [text == "paid" for text in answer] == [True, True, False, True]
    assert await total.used() == Decimal("0.3")

    shop = Shop(large := Limit(Decimal("10000000000000000000000000000.02"), of="amount"))
    with decimal.localcontext(prec=3):
        await shop.ask([(1, "1e28")], [(2, "0.01")], [(3, "0.01")], [(4, "0.01")])
    assert len(shop.paid) == 3 and await large.used() == large.most


@pytest.mark.parametrize("amount", [-5, "-0.01", "NaN", "Infinity", None, "1e-99", "1e99", True, "five"])
async def test_what_is_no_amount_is_refused_and_makes_no_room(amount):
    total = Limit(100, of="amount", over="approve")

    @tool(limits=[total])
    def pay(amount=None) -> str:
        raise AssertionError("It ran.")

    answer = await Agent("a", llm=script(calls(("pay", {"amount": amount}))), tools=[pay]).run("Pay.")
    assert "must be a finite number" in answer.content and await total.used() == 0


async def test_a_call_that_one_limit_refuses_uses_none_of_the_others(either):
    shop = Shop(once := Limit(1, per=["tenant", "order"]), daily := Limit(100, of="amount", per="tenant", period="day"))
    assert "limit of 100 in amount a day for each tenant. It resets at" in (await shop.ask([(1, 101)]))[0]
    assert await shop.ask([(1, 100)]) == await shop.ask([(1, 100)], labels={"tenant": "globex"}) == ["paid"]
    assert (await once.used(tenant="acme", order=1), await daily.used(tenant="acme")) == (1, 100)


async def test_a_missing_label_stops_the_run_before_any_request_and_leaves_its_id_free():
    shop = Shop(Limit(5, per="tenant"))
    clerk = shop.agent([1])
    boss = Agent("boss", llm=(model := script()), tools=[clerk.as_tool()])
    for agent in (clerk, boss, Agent("first", llm=model, fallback=clerk)):
        with pytest.raises(UsageError, match=r"A Limit of refund .* labels=\{'tenant': \.\.\.\}"):
            await agent.run("Refund.", run_id="r", labels={"team": "x"})
    with pytest.raises(UsageError, match="looked for 'plan'"):
        await Shop(Limit(lambda labels: {"pro": 5}[labels["plan"]])).ask([1])
    assert not model.seen and not await runs.list()
    assert (await clerk.run("Refund.", run_id="r", labels=ACME)).content == "paid"


async def test_a_call_waits_for_one_under_way_and_runs_if_that_is_given_back(either):
    go, tries = asyncio.Event(), []

    async def fail_first(order):
        tries.append(order)
        if tries == [1]:
            await go.wait()
            raise ModelRetry("The bank is closed.")

    shop = Shop(once := Limit(1, per="order"), before=fail_first)
    first = asyncio.create_task(shop.ask([1]))
    await shop.entered.wait()
    second = asyncio.create_task(shop.ask([1]))
    assert await shop.ask([2]) == ["paid"]
    await once.release(order=1)
    assert not second.done() and await once.used(order=1) == 1
    go.set()
    assert (await first, await second) == (["Error: The bank is closed."], ["paid"])
    assert await once.used(order=1) == 1


@pytest.mark.parametrize(
    ("errors", "used"),
    [([ValueError()] * 3, 1), ([ValueError()], 1), ([ModelRetry("No.")], 0), ([ValueError(), ModelRetry("No.")], 1)],
)
async def test_retries_count_once_and_only_a_call_that_did_nothing_is_given_back(errors, used):
    async def fail(order):
        if left:
            raise left.pop(0)

    left, shop = list(errors), Shop(limit := Limit(5), before=fail, idempotent=True, retries=2)
    await shop.ask([1])
    assert not left and await limit.used() == used


@pytest.mark.parametrize("happened", [True, False])
async def test_an_unknown_outcome_stays_counted_until_a_person_says_otherwise(either, happened):
    async def lose_first(order):
        if lost:
            raise lost.pop()

    lost, shop = [OutcomeUnknown("No reply.")], Shop(once := Limit(1, per="order"), before=lose_first)
    agent = shop.agent([1, 1])  # The second waits for the first, which must not keep it waiting once it is in doubt.
    item = await paused(agent.run("Refund.", run_id="r"))
    assert "limit of 1 call" in (await shop.ask([1]))[0] and await once.used(order=1) == 1

    await runs.resolve("r", item.id, **{"result": "paid"} if happened else {"rerun": True})
    assert await once.used(order=1) == happened
    assert (await agent.resume("r")).content.count("paid") == 1
    assert (len(shop.paid), await once.used(order=1)) == (not happened, 1)


async def test_a_take_over_counts_a_call_once_and_a_replay_not_at_all(either, tmp_path):
    async def hang_first(order):
        if gates:
            await gates.pop().wait()

    gates = [gate := asyncio.Event()]
    shop = Shop(limit := Limit(1), before=hang_first, idempotent=True)
    agent = shop.agent([1])
    replaced = asyncio.create_task(agent.run("Refund.", run_id="r"))
    await shop.entered.wait()
    assert (await agent.resume("r", take_over=True)).content == "paid"
    gate.set()
    await asyncio.gather(replaced, return_exceptions=True)
    assert await limit.used() == 1

    await runs.export("r", tmp_path / "r.jsonl")
    for tools in ("recorded", "live"):
        assert (await replay(agent, tmp_path / "r.jsonl", tools=tools)).content == "paid"
    assert (await agent.resume("r")).content == "paid" and await limit.used() == 1


async def test_a_call_belongs_to_the_period_in_which_it_started(waits_for_room, either, clock):
    go = asyncio.Event()

    async def slow(order):
        if order == 1:
            await go.wait()
            raise ModelRetry("No such order.")

    shop = Shop(daily := Limit(1, period="day", timezone="Asia/Kolkata"), before=slow)
    clock(late := datetime(2031, 3, 1, 18, 29, 59, tzinfo=UTC))
    first = asyncio.create_task(shop.ask([1]))
    await shop.entered.wait()
    waiting = asyncio.create_task(shop.ask([2]))
    await waits_for_room.wait()
    assert not waiting.done()

    clock(datetime(2031, 3, 1, 18, 30, tzinfo=UTC))
    assert await waiting == ["paid"]
    go.set()
    await first
    assert await daily.used() == 1  # What the first gave back went to its own day.
    assert "It resets at 2031-03-03 00:00+05:30." in (await shop.ask([3]))[0]
    clock(late)
    assert await daily.used() == 0


async def test_raising_a_limit_keeps_its_count():
    async def by_plan(labels):
        return {"acme": 3}[labels["tenant"]]

    assert (await Shop(Limit(2, per="tenant")).ask([1, 2, 3])).count("paid") == 2
    assert (await Shop(raised := Limit(by_plan, per="tenant")).ask([3, 4])).count("paid") == 1
    assert await raised.used(tenant="acme") == 3


async def test_a_person_may_approve_a_call_over_the_limit_but_not_over_another(either):
    soft, hard = Limit(100, of="amount", over="approve"), Limit(200, of="amount")
    shop = Shop(soft, hard)
    await shop.ask([(1, "90.50")])
    assert "limit of 200" in (await shop.ask([(9, 500)]))[0]  # Nobody is asked about what could not run.
    agents = {name: shop.agent([(2, 60)]) for name in ("a", "b", "denied")}
    items = {name: await paused(agent.run("Refund.", run_id=name)) for name, agent in agents.items()}
    assert (
        items["a"].reason
        == "This call goes over refund's limit of 100 in amount: 90.50 is used, and 60 more makes 150.50."
    )
    assert await soft.used() == Decimal("90.50")

    await runs.approve("a", items["a"].id)
    await runs.approve("b", items["b"].id)
    await runs.deny("denied", items["denied"].id)
    answers = [(await agent.resume(name)).content for name, agent in agents.items()]
    assert answers[0] == "paid" and "limit of 200" in answers[1] and "denied" in answers[2]
    assert await soft.used() == await hard.used() == Decimal("150.50")


async def test_an_approval_that_showed_no_figures_does_not_lift_a_limit():
    shop = Shop(Limit(100, of="amount", over="approve"), requires_approval=lambda arguments: arguments["order"] != 2)
    agent = shop.agent([(1, 60)])
    plain = await paused(agent.run("Refund.", run_id="r"))
    await runs.approve("r", plain.id)
    await shop.ask([(2, 60)])

    again = await paused(agent.resume("r"))
    assert plain.reason is None and "60 is used" in again.reason
    await runs.approve("r", again.id)
    assert (await agent.resume("r")).content == "paid"

    both = await paused(agent.run("Refund.", run_id="both"))  # One question covers the tool's rule and the limit.
    await runs.approve("both", both.id, arguments={"order": 1, "amount": 5})
    assert (await agent.resume("both")).content.endswith("paid") and shop.paid[-1] == (1, 5)


async def test_a_limit_follows_a_rename_even_after_formerly_is_taken_away(either):
    def named(name, *formerly):
        return Shop(Limit(1, per="order"), name=name, formerly=formerly)

    assert await named("refund").ask([1]) == ["paid"]
    assert (await named("pay_back", "refund").ask([1, 2])).count("paid") == 1
    assert (await named("refund").ask([2, 3])).count("paid") == 1  # A process that still runs the old code.
    for shop in (named("pay_back"), named("repay", "pay_back")):
        await shop.ask([1, 2, 3])
        assert not shop.paid and await shop.tool.limits[0].used(order=3) == 1
    assert await named("unrelated").ask([1]) == ["paid"]


async def test_tools_share_a_limit_by_name_and_keys_are_as_validated(db):
    @tool(limits=[shared := Limit(100, of="total", per="code", name="payouts")], readonly=True)
    def credit(code: Annotated[str, AfterValidator(str.upper)], total: int) -> str:
        return "paid"

    @tool(limits=[Limit(100, of="amount", per="code", name="payouts")])
    def refund(code: str, amount: float) -> str:
        return "paid"

    replies = calls(("credit", {"code": "zebra", "total": 60})), calls(("refund", {"code": "ZEBRA", "amount": 40.5}))
    result = await Agent("a", llm=script(*replies), tools=[credit, refund]).run("Pay.", run_id="r")
    assert result.content.startswith("paid | Error") and "the limit 'payouts' of 100" in result.content

    await runs.delete("r")
    assert await shared.used(code="Zebra") == 60 and b"zebra" not in stored_bytes(db).lower()


async def test_a_call_inside_a_limited_tool_does_not_wait_for_that_tool():
    shop = Shop(Limit(1, name="one at all"))
    outer = tool(shop.agent([1]).as_tool(), limits=[Limit(1, name="one at all")])
    result = await Agent("boss", llm=script(calls(("desk", {"task": "Refund."}))), tools=[outer]).run("Go.")
    assert "the limit 'one at all'" in result.content and not shop.paid


async def test_a_cancelled_run_leaves_counted_only_what_had_started(either, waits_for_room):
    shop = Shop(limit := Limit(1), before=lambda order: asyncio.Event().wait())
    under_way = asyncio.create_task(shop.ask([1]))
    await shop.entered.wait()
    waiting = asyncio.create_task(shop.ask([2]))
    await waits_for_room.wait()
    for task in (waiting, under_way):
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
    assert await limit.used() == 1 and "limit of 1 call" in (await shop.ask([3]))[0]


async def test_a_call_that_waits_for_an_answer_is_counted_once_and_a_fork_is_counted_too():
    @tool(limits=[limit := Limit(2)], readonly=True)
    def ask_size() -> Wait:
        return Wait(prompt="Which size?")

    agent = Agent("a", llm=script(calls("ask_size")), tools=[ask_size], memory=False)
    item = await paused(agent.run("Ask.", run_id="r"))
    await runs.answer("r", item.id, "large")
    assert (await agent.resume("r")).content == "large" and await limit.used() == 1
    await paused(agent.fork("r", at=1))
    assert "limit of 2 calls" in (await agent.run("Ask.")).content


async def test_a_commit_that_is_sent_twice_counts_once(postgres):
    async def refuse_two(order):
        if order == 2:
            raise ModelRetry("No such order.")

    def every_other_commit(data):
        commits.extend([data] * (b"COMMIT\0" in data))
        return b"COMMIT\0" in data and len(commits) % 2 == 1

    commits, shop = [], Shop(limit := Limit(10, of="amount"), before=refuse_two)
    async with relay(postgres, postgres.schema(), every_other_commit) as url:
        configure(db=url)
        with Provider() as provider:
            await Agent("a", llm=provider.model(), budgets=[budget := Budget(1)]).run("Go.")
        assert (await shop.ask([(1, 4)], [(2, 5)], [(3, 6)])).count("paid") == 2
        assert await limit.used() == 10 and await budget.used() == await runs.cost() == float(provider.bill)


async def test_an_mcp_tool_is_limited_by_its_own_name():
    once = Limit(1, per="a")
    command = [sys.executable, "-c", ADDING_SERVER]
    server = MCPServer(command=command, prefix="m_", limits={"add": [once]})
    assert await once.used(a=1) == 0
    model = script(*(calls(("m_add", {"b": 2} | a)) for a in ({}, {"a": "01"}, {"a": 2}, {"a": 3})))
    answer = (await Agent("a", llm=model, tools=[server]).run("Add.")).content.split(" | ")
    assert (answer[0], answer[2]) == ("3", "4") and "limit of 1 call for each a" in answer[1]
    assert answer[3].startswith("Error") and await once.used(a=1) == await once.used(a=3) == 1
