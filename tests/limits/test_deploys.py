"""A Limit keeps its count however it is spelled or shared, or else the mistake is refused."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from surefoot import Agent, Limit, configure, runs, tool
from surefoot.errors import RunPaused, UsageError
from tests.cli.conftest import surefoot
from tests.formats.test_format_2 import FOLDER, KEY, REQUESTS, restore
from tests.support.scripts import calls, script

LABELS = {"tenant": "acme", "org": "acme"}


def refund(order: int, amount: Decimal) -> str:
    return "paid"


def credit(order: int, amount: Decimal) -> str:
    return "paid"


def renamed(order_id: int, dollars: Decimal) -> str:
    return "paid"


def desk(*tools, paying=0, name="desk"):
    """It calls each tool once, for order 7."""
    replies = [
        calls((each.name, dict(zip(each.spec["parameters"]["properties"], (7, paying), strict=True)))) for each in tools
    ]
    return Agent(name, llm=script(*replies), tools=list(tools), memory=False)


async def pays(fn, *limits, amount=300, agent="desk", **options):
    made = tool(fn, name="refund", limits=list(limits), **options)
    return (await desk(made, paying=amount, name=agent).run("Go.", labels=LABELS)).content == "paid"


def test_one_unnamed_limit_on_two_tools_is_refused_where_it_is_written():
    tool(refund, limits=[shared := Limit(500, of="amount")])
    with pytest.raises(UsageError, match=r"on both refund and credit. Give it a name="):
        tool(credit, limits=[shared])


async def test_a_tool_under_a_second_name_shares_its_count():
    first = tool(refund, limits=[limit := Limit(500, of="amount")])
    answer = (await desk(first, tool(first, name="refund_again"), paying=450).run("Go.")).content
    assert answer.count("paid") == 1 and await limit.used() == 450


async def test_a_name_that_is_both_a_label_and_a_parameter_is_refused_before_any_request():
    def pay(tenant: str, amount: int) -> str:
        return "paid"

    agent = desk(tool(pay, limits=[Limit(500, of="amount", per="tenant")]))
    with pytest.raises(UsageError, match="both a label of this run and a parameter"):
        await agent.run("Go.", labels=LABELS)
    assert agent.llm.seen == []


@pytest.mark.parametrize(
    ("before", "fn", "after"),
    [
        ({}, refund, {"name": "cap"}),
        ({"name": "cap"}, refund, {}),
        ({}, renamed, {"of": "dollars"}),
        ({"per": ["order", "tenant"]}, renamed, {"of": "dollars", "per": ["order_id", "tenant"]}),
        ({"per": "order", "name": "cap"}, renamed, {"of": "dollars", "per": "order_id", "name": "cap"}),
        ({"per": "order"}, renamed, {"of": "dollars", "per": "order_id", "name": "cap"}),
        ({"name": "old"}, refund, {"name": "new", "formerly": Limit(1, of="amount", period="day", name="old")}),
        ({"per": "tenant"}, refund, {"per": "org", "formerly": Limit(1, of="amount", period="day", per="tenant")}),
    ],
)
async def test_a_rename_keeps_the_count_also_for_old_code_that_still_runs(either, clock, before, fn, after):
    def limit(options):
        return Limit(500, **{"of": "amount", "period": "day"} | options)

    clock(datetime(2027, 1, 4, 12, tzinfo=UTC))
    assert await pays(refund, limit(before))
    tool(fn, name="refund", limits=[new := limit(after)])
    assert await new.used(**{name: LABELS.get(name, 7) for name in new.per}) == 300
    assert not await pays(fn, new)
    assert await pays(fn, limit(after | {"formerly": None}), amount=150)
    assert not await pays(refund, limit(before), amount=100)
    clock(datetime(2027, 1, 5, 12, tzinfo=UTC))
    assert await pays(fn, new, amount=500)


async def test_two_tools_that_come_to_share_a_name_bring_their_counts():
    await desk(*(tool(fn, limits=[Limit(500, of="amount")]) for fn in (refund, credit)), paying=200).run("Go.")
    shared = Limit(500, of="amount", name="payouts")
    agent = desk(*(tool(fn, limits=[shared]) for fn in (refund, credit)), paying=200)
    assert "paid" not in (await agent.run("Go.")).content and await shared.used() == 400


@pytest.mark.parametrize(
    ("after", "advice"),
    [
        ({"name": "new"}, r"formerly=Limit\(\.\.\., per='order', name='cap'\)"),
        ({"per": "org"}, r"formerly=Limit\(\.\.\., per='order', name='cap'\)"),
        ({"per": ["order", "tenant"]}, "leave the old Limit in the list"),
        ({"period": "week"}, "leave the old Limit in the list"),
    ],
)
async def test_any_other_change_is_refused_until_it_is_declared_and_a_check_says_so_first(after, advice):
    before = {"per": "order", "name": "cap"}
    assert await pays(refund, Limit(1, **before))
    with pytest.raises(RunPaused):
        await pays(refund, Limit(2, **before), requires_approval=True)

    agent = desk(tool(refund, limits=[Limit(1, **before | after)]))
    (verdict,) = await runs.check(agent)
    assert verdict.verdict == "blocked" and "new_count=True" in verdict.reason
    with pytest.raises(UsageError, match=advice):
        await agent.run("Go.", labels=LABELS)
    assert agent.llm.seen == []
    assert not await pays(refund, Limit(1, **before | after), Limit(1, **before))
    assert await pays(refund, Limit(1, **before | after, new_count=True))
    assert not await pays(refund, Limit(1, **before | after))


async def test_a_report_shows_the_count_that_was_brought_along_unless_a_new_one_is_asked_for():
    assert await pays(refund, Limit(500, of="amount"))
    assert await pays(refund, Limit(500, of="amount", name="cap"), amount=50)
    assert await pays(refund, Limit(500, of="amount", name="anew", new_count=True))
    rows = json.loads(surefoot("limits", "--json").stdout)
    assert {row["name"]: row["used"] for row in rows} == {"refund": 300, "cap": 350, "anew": 300}


async def test_a_count_of_format_2_is_kept_through_a_rename_in_the_same_deploy(either):
    restore((FOLDER / "journal.sql").read_text(encoding="utf-8"), either)
    configure(encryption_key=KEY)
    tool(renamed, name="refund", limits=[once := Limit(1, per="order_id", name="once")])
    assert await once.used(order_id=REQUESTS["refund"][1]["order"]) == 1


async def test_limits_that_only_look_alike_stay_apart():
    assert await pays(refund, Limit(500, of="amount", name="eu"), agent="eu")
    assert await pays(refund, Limit(500, of="amount", name="us"), agent="us")
    assert await pays(refund, Limit(500, of="amount"), own := Limit(500, of="amount", name="own"))
    assert await own.used() == 300


def test_formerly_may_differ_only_in_names():
    with pytest.raises(UsageError, match="only names may differ"):
        Limit(1, period="day", formerly=Limit(1, period="week"))
    with pytest.raises(UsageError, match="as it was written before"):
        Limit(1, name="new", formerly="old")
