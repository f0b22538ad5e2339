"""Two approvers, a held call, a doubt and a run that needs attention, in headless Chromium."""

import re

import pytest
from playwright.async_api import expect

from surefoot import Agent, Approval, Happened, RunContext, runs, tool
from surefoot.errors import OutcomeUnknown, RunPaused
from surefoot.testing import FunctionModel
from tests.support.scripts import calls, script
from tests.viewer.conftest import SHARED_LOOP, button, fits_a_phone, update
from tests.viewer.shop import paused

pytestmark = SHARED_LOOP


def paying(paid, **rules):
    def pay(invoice: str):
        paid.append(invoice)
        return "Paid."

    return Agent("payables", llm=script(calls(("pay", {"invoice": "INV-7"}))), tools=[tool(pay, **rules)], memory=False)


@pytest.mark.parametrize("viewer", [{"by": "ann@example.org", "roles": ["finance"]}], indirect=True)
async def test_two_approvers_and_a_hold(viewer, page):
    agent = paying(paid := [], requires_approval=Approval(count=2, role="finance"))
    await paused(agent, "Pay it.", run_id="r", requested_by="rita")
    await page.goto(f"{viewer.url}#inbox=all")
    card = page.locator(".waiting-card")
    await expect(card).to_contain_text(re.compile("2.*finance"))
    await expect(page.locator(".caption")).to_contain_text("requested by rita")
    await button(card, "Approve").press("Enter")
    await expect(card).to_contain_text(re.compile("ann@example.org.*1.*finance"))
    await expect(button(card, "Approve")).to_have_count(0)
    with pytest.raises(RunPaused) as pause:
        await agent.resume("r")

    await runs.approve("r", pause.value.pending[0].id, by="bo", roles=["finance"])
    hold = await runs.hold("pay", reason="Suspected fraud")
    with pytest.raises(RunPaused):
        await agent.resume("r")
    await page.goto(str(viewer.url))
    await expect(page.locator("tbody .badge")).to_have_text(["paused", "on hold"])
    await page.get_by_role("link", name="Pay it.").click()
    await expect(page.locator(".pending")).to_contain_text("Suspected fraud")
    await expect(page.locator(".decision")).to_contain_text("by ann@example.org and bo")
    assert paid == []

    await runs.release(hold.id)
    await agent.resume("r")
    await page.get_by_role("link", name="Audit").click()
    await expect(page.locator(".event")).to_have_text(["call done", "release", "hold", "approved", "approved"])
    await expect(page.locator(".people").first).to_have_text("approved by ann@example.org, borequested by rita")
    assert paid == ["INV-7"]


@pytest.mark.parametrize(
    ("viewer", "why"), [({"by": "rita", "roles": ["finance"]}, "You asked"), ({}, "role")], indirect=["viewer"]
)
async def test_no_way_round_a_policy(viewer, why):
    pause = await paused(paying([], requires_approval=Approval(role="finance")), "Pay it.", requested_by="Rita")
    for action in ("approve", "edit"):
        choice = {"run": pause.run_id, "pending": pause.pending[0].id, "action": action, "is_confirmed": True}
        assert why in (await viewer.post("decide", choice))["card"]["objection"]
    assert (await runs.get(pause.run_id)).pending[0].approvals == []


async def test_a_doubt_shows_its_key_what_was_tried_and_the_next_try(viewer, page):
    keys, answers = [], [None, Happened("Receipt 9")]

    @tool(reconcile=lambda ctx, arguments: answers.pop(0))
    def pay(ctx: RunContext):
        keys.append(ctx.idempotency_key)
        raise OutcomeUnknown("The line went dead.")

    def ship():
        raise OutcomeUnknown("So did this one.")

    agent = Agent("a", llm=script(calls("pay", "ship")), tools=[pay, ship])
    await paused(agent, "Go.", run_id="r")
    await page.goto(f"{viewer.url}#inbox=all")
    of_pay, of_ship = (page.locator(".waiting-card", has_text=text) for text in ("went dead", "So did"))
    await expect(of_pay).to_contain_text(keys[0])
    await expect(of_pay.locator(".tried li")).to_contain_text(["The line went dead.", "reconcile"])
    await expect(of_pay).to_contain_text("tried again")
    await expect(of_ship).to_contain_text("Only a person can settle it")
    assert await fits_a_phone(page)
    with pytest.raises(RunPaused):
        await agent.resume("r")
    await update(page)
    await expect(page.locator(".outcome")).to_have_text("It happened, says reconcile.")


async def test_a_done_run_in_which_something_went_wrong_is_marked_and_found(either, viewer, page):
    @tool(requires_approval=True)
    def refund():
        raise ValueError("The card has expired.")

    refused = Agent("a", llm=script(calls("refund")), tools=[refund])
    pause = await paused(refused, "Refused")
    await runs.approve(pause.run_id, pause.pending[0].id)
    await refused.resume(pause.run_id)
    look = tool(lambda n: n, name="look", readonly=True)
    endless = FunctionModel(lambda messages, info: calls(("look", {"n": len(messages)})))
    await Agent("a", llm=endless, tools=[look], max_turns=2).run("Endless")
    await paying([]).run("Fine")

    await page.goto(str(viewer.url))
    await expect(page.locator("td.state [data-status=done]")).to_have_count(1)
    await page.get_by_label("Status").select_option("needs attention")
    await expect(page.locator("td.what")).to_have_text(["Endlessneeds attention", "Refusedneeds attention"])
    await page.get_by_role("link", name="Refused").click()
    await expect(page.locator(".attention")).to_contain_text("refund")
