"""An agent with more tools than its model should be shown at once."""

import pytest

from surefoot import Agent, ContextPolicy, ModelSettings, runs, tool
from surefoot.errors import RunPaused
from surefoot.testing import TestModel
from tests.support.many_tools import many_tools
from tests.support.provider import Call
from tests.support.provider_hosted import Hosted
from tests.support.scripts import calls, replayed, results, script

TOOLS = many_tools()


def search(query):
    return calls(("search_tools", {"query": query}))


@pytest.mark.parametrize("count, limit, searches", [(30, 30, False), (31, 30, True), (1, 0, True), (200, None, False)])
async def test_search_is_offered_over_the_limit(count, limit, searches):
    agent = Agent("a", llm=(model := script()), tools=TOOLS[:count], context=ContextPolicy(search_tools_over=limit))
    await agent.run("Go")
    assert model.offered[0] == [*(["search_tools"] if searches else [t.name for t in TOOLS[:count]]), "decompose"]


@pytest.mark.parametrize("separator", ["_", " "])
async def test_every_tool_is_found_first_by_its_name(separator):
    model = script(calls(*[("search_tools", {"query": each.name.replace("_", separator)}) for each in TOOLS]))
    await Agent("a", llm=model, tools=TOOLS).run("Go")
    assert [text.split()[6].strip(",.") for text in results(model.seen[-1])] == [each.name for each in TOOLS]


@pytest.mark.parametrize(
    "query, name",
    [
        ("Cancel shipment S41.", "cancel_shipment"),
        ("Make a copy of campaign K12.", "duplicate_campaign"),
        ("I need invoice N90 as a PDF.", "export_invoice"),
        ("Who changed project P31?", "history_project"),
        ("cancelling shipments", "cancel_shipment"),
        ("HTTP status", "getHTTPStatus"),
        ("creer facture", "facturer"),
        ("天気", "tenki"),
        ("postcode", "locate"),
    ],
)
async def test_a_tool_is_found_by_words(query, name):
    others = [
        tool(lambda: "", name="getHTTPStatus"),
        tool(lambda: "", name="facturer", description="Créer une facture."),
        tool(lambda: "", name="tenki", description="今日の天気を調べる。"),
        tool(lambda postcode: "", name="locate"),
    ]
    await Agent("a", llm=(model := script(search(query))), tools=[*TOOLS, *others]).run(query)
    assert name in model.offered[-1] and len(model.offered[-1]) <= 7


async def test_the_task_decides_among_equal_matches_and_the_rest_are_counted():
    await Agent("a", llm=(model := script(search("contract"))), tools=TOOLS).run("Please lock contract C77.")
    (text,) = results(model.seen[-1])
    assert "tools: lock_contract, " in text and "5 others match too" in text


async def test_a_search_that_finds_nothing_says_so():
    model = script(calls(("search_tools", {"query": "zebra"}), ("search_tools", {"query": ""}), "search_tools"))
    await Agent("a", llm=model, tools=TOOLS).run("Go")
    assert [text[:15] for text in results(model.seen[-1])] == ["No tool matches"] * 2 + ["Error: Invalid "]


async def test_some_tools_are_always_offered():
    always = tool(lambda: "", name="escalate", always_offered=True)
    settings = ModelSettings(tool_choice="get_order")
    model = script()
    await Agent("a", llm=model, tools=[*TOOLS, always], handoffs=[Agent("b")], settings=settings).run("Go")
    assert model.offered[0] == ["get_order", "escalate", "transfer_to_b", "search_tools"]


async def test_permissions_and_switches_hold_for_found_tools():
    switch = {"on": True}
    wipe = tool(lambda: "Wiped.", name="wipe_disk")
    flip = tool(lambda: switch.update(on=False), name="flip_breaker", enabled=lambda ctx: switch["on"])
    secret = tool(lambda: "Secret.", name="secret_plan", enabled=lambda ctx: False)
    model = script(
        search("wipe_disk flip_breaker secret_plan"), calls("flip_breaker"), calls("wipe_disk", "secret_plan")
    )
    agent = Agent("a", llm=model, tools=[*TOOLS, wipe, flip, secret], tool_permissions={"deny": ["wipe_disk"]})
    result = await agent.run("Go")
    assert [{"wipe_disk", "flip_breaker", "secret_plan"} & set(names) for names in model.offered] == [
        set(),
        {"flip_breaker"},
        set(),
        set(),
    ]
    assert result.tool_calls_failed == ["wipe_disk", "secret_plan"]


async def test_a_found_tool_waits_for_approval_and_is_still_offered_after_the_resume(either, tmp_path):
    pay = tool(lambda: "Paid.", name="pay_supplier", requires_approval=True)
    model = script(search("pay"), calls("pay_supplier"), "Done.")
    agent = Agent("a", llm=model, tools=[*TOOLS, pay], memory=False)
    with pytest.raises(RunPaused) as paused:
        await agent.run("Go", run_id="r")
    await runs.approve("r", paused.value.pending[0].id)
    assert (await agent.resume("r", strict=True)).tool_calls_made == ["pay_supplier"]
    assert model.offered[2] == model.offered[1]
    assert (
        await replayed(agent.clone(context=ContextPolicy(search_tools_over=None)), "r", tmp_path)
    ).content == "Done."


async def test_a_run_that_was_shown_all_tools_replays_with_them(tmp_path):
    agent = Agent("a", llm=script(), tools=TOOLS, context=ContextPolicy(search_tools_over=None), memory=False)
    result = await agent.run("Go", run_id="r")
    assert (await replayed(agent.clone(context=None), "r", tmp_path)).content == result.content


async def test_a_later_turn_keeps_what_was_found():
    agent = Agent("a", llm=(model := script(search("cancel_order"), "Done.")), tools=TOOLS)
    await agent.run("Go", conversation_id="c")
    await agent.run("Again", conversation_id="c")
    assert model.offered[2] == model.offered[1] and "cancel_order" in model.offered[2]


@pytest.mark.parametrize("name", ["anthropic/claude-sonnet-4-6", "openai/gpt-5.6"])
async def test_finding_a_tool_keeps_the_cache(name):
    steps = [
        Call("search_tools", {"query": "get_order"}),
        Call("get_order", {"id": "7"}),
        Call("search_tools", {"query": "cancel_invoice"}),
        Call("cancel_invoice", {"id": "8"}),
        "Done.",
    ]

    def brain(request):
        step = steps[len(request.results)]
        assert step == "Done." or step.name in request.tools
        return step

    with Hosted(brain, cache=True) as provider:
        await Agent("a", "Be careful. " * 1000, llm=provider.named(name), tools=TOOLS).run("Go")
    requests = provider.requests
    assert len(requests) == 5 and not provider.refused
    assert [now.cached_tokens for now in requests[1:]] == [before.input_tokens for before in requests[:-1]]


async def test_the_test_model_calls_tools_that_it_was_not_shown():
    result = await Agent("a", llm=TestModel(), tools=TOOLS[:40]).run("Go")
    assert (result.tool_calls_made, result.tool_calls_failed) == ([each.name for each in TOOLS[:40]], [])


async def test_a_found_tool_stays_on_offer_when_a_deploy_renames_it():
    pay = tool(lambda: "Paid.", name="pay", requires_approval=True)
    agent = Agent("a", llm=(model := script(search("pay"), calls("pay"), "Done.")), tools=[*TOOLS, pay])
    with pytest.raises(RunPaused) as paused:
        await agent.run("Go", run_id="r")
    await runs.approve("r", paused.value.pending[0].id)
    await agent.clone(tools=[*TOOLS, tool(pay, name="remit", formerly="pay")]).resume("r")
    assert model.offered[-1] == ["search_tools", "decompose", "remit"]
