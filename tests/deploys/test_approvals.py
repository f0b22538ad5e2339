"""What was approved is what runs."""

import asyncio
import uuid
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from surefoot import Agent, Limit, runs, tool
from surefoot.errors import RunPaused, UsageError
from surefoot.guardrails import PIIGuard
from surefoot.skills import Skill, run_skill
from surefoot.steering import guide, proceed, steer_before_tool
from surefoot.testing import capture_run_messages
from tests.deploys.shop import begin, settle
from tests.deploys.test_accounts import assert_refused
from tests.support.scripts import calls, replayed, script


def desk(refund, *requested, **options):
    model = script(calls(*[("refund", arguments) for arguments in requested or [{"amount": 40}]]))
    return Agent("desk", llm=model, tools=[tool(refund, name="refund", requires_approval=True)], **options)


async def asked_again(agent):
    (foretold,) = await runs.check(agent)
    with pytest.raises(RunPaused) as paused:
        await agent.resume("r")
    (item,) = paused.value.pending
    assert (foretold.verdict, foretold.reason) == ("asks_again", item.reason)
    assert [listed.id for listed in await runs.pending()] == [item.id]
    return item


@pytest.mark.parametrize("decided", [True, False])
async def test_a_tool_that_gains_a_default_is_asked_about_again(decided):
    paid = []

    def in_euros(amount: int, currency: str = "EUR"):
        paid.append((amount, currency))

    await begin(desk(lambda amount: paid.append(amount)))
    if decided:
        await settle()
    item = await asked_again(desk(in_euros))
    assert (item.arguments, paid) == ({"amount": 40, "currency": "EUR"}, []) and 'currency="EUR"' in item.reason
    await settle()
    await desk(in_euros).resume("r")
    assert paid == [(40, "EUR")]


async def test_after_a_rollback_the_first_approval_applies_again():
    paid = []
    await begin(old := desk(lambda amount: paid.append(amount)))
    await settle()
    await asked_again(desk(lambda amount, currency="EUR": None))
    await old.resume("r")
    assert (paid, await runs.pending()) == ([40], [])


async def test_a_validator_or_a_nested_default_that_changes_the_values_asks_again():
    class Old(BaseModel):
        amount: int

    class Country(Old):
        country: str = "US"

    class Cents(Old):
        def model_post_init(self, context):
            self.amount *= 100

    def version(kind):
        def refund(money: kind):
            raise AssertionError("It must not run.")

        return desk(refund, {"money": {"amount": 40}})

    await begin(version(Old))
    await settle()
    assert '"country":"US"' in (await asked_again(version(Country))).reason
    assert "4000" in (await asked_again(version(Cents))).reason


async def test_an_argument_that_a_person_edited_away_is_covered_at_its_default():
    await begin(desk(lambda amount, currency="USD": None, {"amount": 40, "currency": "GBP"}))
    await runs.approve("r", (await runs.pending())[0].id, arguments={"amount": 30})
    item = await asked_again(desk(lambda amount, currency="EUR": None))
    assert item.arguments == {"amount": 30, "currency": "EUR"}


async def test_a_default_that_is_made_anew_each_time_does_not_ask_for_ever():
    def refund(amount: Decimal, key: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)]):
        return f"paid {amount}"

    await begin(desk(refund))
    await settle()
    assert (await desk(refund).resume("r")).content == "paid 40"


async def test_an_approved_call_that_no_longer_fits_its_tool_is_not_dropped():
    await begin(desk(lambda amount: None))
    await settle()
    await assert_refused(desk(lambda amount, currency: None), "no longer fit refund")


async def test_rules_are_applied_again_and_see_what_the_other_approved_call_did():
    paid = []

    async def refund(order: str, amount: int):
        await asyncio.sleep(0.01)
        paid.append(order)
        return "paid"

    @steer_before_tool
    def one_for_each_order(name, arguments, ctx):
        return guide("That order has had its refund.") if arguments["order"] in paid else proceed()

    agent = desk(refund, {"order": "A1", "amount": 40}, {"order": "A1", "amount": 41}, steering=[one_for_each_order])
    await begin(agent)
    assert len(await runs.pending()) == 2
    await settle()
    assert ((await agent.resume("r")).content, paid) == ("paid | Error: That order has had its refund.", ["A1"])


async def test_a_rule_cannot_change_what_a_person_has_approved():
    agent = desk(lambda amount: f"paid {amount}")
    agent.on("tool_call")(lambda event: event.arguments.update(amount=event.arguments["amount"] * 2))
    await begin(agent)
    await settle()
    assert (await agent.resume("r")).content == "paid 80"


@pytest.mark.parametrize("approved", [False, True])
async def test_a_cancellation_voids_an_approval(approved):
    paid = []
    await begin(agent := desk(lambda amount: paid.append(amount)))
    (item,) = await runs.pending()
    if approved:
        await settle()
    await runs.cancel("r")
    with pytest.raises(UsageError, match="cancelled"):
        await runs.approve("r", item.id)
    assert (await runs.pending(), (await runs.get("r")).pending) == ([], [])
    with pytest.raises(RunPaused):
        await agent.resume("r")
    with pytest.raises(UsageError, match="cancelled"):
        await runs.approve("r", item.id)
    assert paid == []
    await settle()
    await agent.resume("r")
    assert paid == [40]


async def test_a_call_that_holds_a_password_runs_after_a_pause_as_it_would_have_without(tmp_path):
    written = []
    agent = desk(lambda text: written.append(text), {"text": "DB=postgresql://app:hunter2@db/pay"})
    await begin(agent)
    await settle()
    await agent.resume("r")
    assert written == ["DB=postgresql://app:hunter2@db/pay"]
    await replayed(agent, "r", tmp_path)


@pytest.mark.parametrize("before", [False, None])
async def test_a_guard_that_redacts_from_now_on_does_not_touch_an_approved_call(before):
    paid, asked = [], {"to": "kim@example.org"}
    await begin(desk(lambda to: paid.append(to), asked, guardrails=before))
    await settle()
    stricter = desk(lambda to: paid.append(to), asked, guardrails=[PIIGuard(action="redact")])
    assert [run.verdict for run in await runs.check(stricter)] == ["continues"]
    with capture_run_messages() as sent:
        await stricter.resume("r")
    assert paid == ["kim@example.org"] and ("kim@" in str(sent)) == (before is None)


async def test_a_check_foretells_what_new_limits_and_permissions_make_of_an_approved_call():
    def limited(over, **options):
        limits = [Limit(10, of="amount", over=over)]
        paying = tool(lambda amount: None, name="pay", formerly="refund", requires_approval=True, limits=limits)
        return Agent("desk", llm=script(), tools=[paying], **options)

    await begin(desk(lambda amount: None))
    await settle()
    for agent, why in [
        (limited("deny"), "limit of 10"),
        (limited("approve", tool_permissions={"deny": ["pay"]}), "not permitted"),
    ]:
        (foretold,) = await runs.check(agent)
        assert foretold.verdict == "continues" and why in foretold.reason
    assert "40 more" in (await asked_again(limited("approve"))).reason


def test_a_former_name_cannot_be_another_tools_or_steps():
    old = tool(lambda: None, name="refund_v1", formerly="refund")
    for other in (tool(lambda: None, name="refund"), tool(lambda: None, name="refund_v2", formerly="refund")):
        for tools in ([old, other], [other, old]):
            with pytest.raises(UsageError, match="both go by the name refund,"):
                Agent("desk", tools=tools)
    with pytest.raises(UsageError, match="both go by the name pay,"):
        run_skill(Skill("inbox", steps=[Skill("pay", print), Skill("pay_v1", print, formerly="pay")]), "A")


async def test_an_approval_does_not_pass_to_the_first_agents_tool_when_a_handoff_is_removed():
    paid, model = [], script(calls("transfer_to_billing"), calls("refund"))
    paying = tool(lambda: paid.append("billing"), name="refund", requires_approval=True)
    own = tool(lambda: paid.append("triage"), name="refund")
    triage = Agent("triage", llm=model, tools=[own], handoffs=[Agent("billing", llm=model, tools=[paying])])
    await begin(triage)
    await settle()
    await assert_refused(triage.clone(handoffs=[]), "the handoff to billing")
    await triage.resume("r")
    assert paid == ["billing"]
