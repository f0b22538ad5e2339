"""What a run's page and the list say happened, in headless Chromium on both databases."""

import asyncio

import pytest
from playwright.async_api import expect

from surefoot import Agent, open_run, runs, tool
from surefoot.errors import GuardrailBlockedError, ReplayMismatchError, RunPaused
from surefoot.skills import Skill, StepResult, arun_skill, parallel
from surefoot.worker import Worker
from tests.support import warm
from tests.support.scripts import calls, in_turn, script
from tests.viewer.conftest import SHARED_LOOP, button, fits_a_phone, update
from tests.viewer.shop import EMAIL, paused

pytestmark = SHARED_LOOP

ARABIC = "تم الدفع إلى PayPal بنجاح"
KILLED = """
import os
from surefoot import Agent
from surefoot.testing import TestModel

def refund():
    os.kill(os.getpid(), 9)

Agent("desk", llm=TestModel(), tools=[refund], memory=False).run_sync("Refund it.", run_id="killed")
"""
# Whether the first word of the Arabic stands to the right of the last, as it must.
READS_FROM_THE_RIGHT = """(element) => {
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (!texts.nextNode().data.includes("PayPal"));
  const left = (word) => {
    const range = new Range(), at = texts.currentNode.data.indexOf(word);
    range.setStart(texts.currentNode, at);
    range.setEnd(texts.currentNode, at + word.length);
    return range.getBoundingClientRect().left;
  };
  return left("تم") > left("PayPal") && left("PayPal") > left("بنجاح");
}"""


def refunding(paid):
    @tool(requires_approval=True)
    def refund(order: str, amount: float, currency: str = "EUR"):
        paid.append((order, amount, currency))
        return f"Refunded {amount}."

    return refund


def listed(page, task):
    return page.locator("tr", has_text=task).locator(".badge")


async def test_three_decisions_an_edit_and_a_resume_elsewhere(either, viewer, page):
    model = script(calls(*(("refund", {"order": f"00{n}", "amount": 10 * n}) for n in (1, 2, 3))))
    agent = Agent("desk", "Old words.", llm=model, tools=[refunding(paid := [])], memory=False)
    await paused(agent, "Three refunds", run_id="r")
    await paused(agent, "Left alone")
    await page.goto(viewer.page_of("r"))
    first, second, third = (page.locator(".pending", has_text=f"00{n}") for n in (1, 2, 3))
    row = page.locator("details", has_text="001").last
    await row.locator("summary").click()
    await expect(row).to_contain_text("Has not run")
    await button(first, "Approve").press("Enter")
    await expect(page.locator(".decision")).to_have_count(1)

    await button(second, "Edit").press("Enter")
    amount = page.get_by_label("amount")
    for typed, fault in (("12,50", "with no unit or comma"), ("", "Fill this in")):
        await amount.fill(typed)
        await amount.press("Enter")
        await expect(second).to_contain_text(fault)
    await amount.fill("12.5")
    await page.get_by_label("currency").fill("USD")
    await amount.press("Enter")
    await expect(page.locator(".review dd")).to_have_text(['"002"', "12.5 instead of 20", '"USD" instead of "EUR"'])
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(page.locator(".decision", has_text="002")).to_contain_text("amount: 12.5")
    await expect(page.locator(".row[data-kind=tool]", has_text="002")).to_contain_text("amount: 12.5")
    await button(third, "Deny").press("Enter")
    await expect(page.locator(".decision", has_text="003").locator(".badge")).to_have_text("denied")
    await expect(page.locator(".decision", has_text="001").locator(".badge")).to_have_text("approved")
    assert await fits_a_phone(page)
    needs = [run["needs"] for run in (await viewer.get("runs"))["runs"]]
    assert needs == [["approval"] * 3, []]

    await agent.clone(instructions="New words.").resume("r")
    await update(page)
    assert sorted(paid) == [("001", 10, "EUR"), ("002", 12.5, "USD")]
    await expect(row.locator("dd[data-label=result]")).to_have_text("Refunded 10.0.")
    await expect(row.locator("summary")).to_contain_text("→ Refunded 10.0.")
    await expect(row).not_to_contain_text("Has not run")
    await expect(page.locator(".takeover")).to_have_text("New code took over here. What changed: instructions.")
    await expect(page.locator(".takeover + details")).to_contain_text("refund")


async def test_a_run_that_was_killed_inside_a_refund(either, viewer, page):
    assert (await asyncio.to_thread(warm.python, "-c", KILLED)).returncode == -9
    await page.goto(str(viewer.url))
    await expect(listed(page, "Refund it.")).to_have_text(["crashed", "outcome unknown"])
    await expect(page.locator("#waiting")).to_have_text("1")
    await page.get_by_role("link", name="Refund it.").click()
    await expect(page.locator(".pending")).to_contain_text("the money may have gone")

    typed = page.get_by_label("What it returned")
    await typed.fill("12345e678")
    await typed.press("Enter")
    await expect(page.locator(".review dd")).to_have_text('"12345e678"')
    await button(page, "Back").press("Enter")
    await page.get_by_label("JSON").check()
    await typed.press("Enter")
    await expect(page.locator(".refusal")).to_contain_text("No number holds 12345e678 exactly")
    await page.get_by_label("JSON").uncheck()
    await typed.fill("20.10")
    await typed.press("Enter")
    await expect(page.locator(".review dd")).to_have_text('"20.10"')
    assert (await runs.get("killed")).pending
    await button(page, "Store this result").press("Enter")
    await expect(page.locator(".decision")).to_contain_text("20.10")

    def refund():
        raise AssertionError

    assert (await Agent("desk", llm=script(None), tools=[refund], memory=False).resume("killed")).content == "20.10"


async def test_finding_runs_and_seeing_where_each_stands(either, viewer, page):
    desk = Agent("desk", llm=script(calls(("refund", {"order": "A", "amount": 1}))), tools=[refunding([])])
    await paused(desk, "Undecided, for ÉMILE", labels={"tenant": "acme"}, conversation_id="chat 1")
    decided = await paused(desk, f"Settled: write to {EMAIL}", labels={"tenant": "globex"})
    await runs.approve(decided.run_id, decided.pending[0].id)
    await paused(desk, "Stuck on a deploy", run_id="stuck")
    with pytest.raises(ReplayMismatchError):
        await desk.clone(tools=[]).resume("stuck")
    await paused(desk, "Called off", run_id="off")
    await Worker([desk]).submit(desk, "Заказ для ИВАНОВА")

    await page.goto(viewer.page_of("off"))
    await expect(button(page, "Approve")).to_be_visible()
    await runs.cancel("off")
    await update(page)
    await expect(page.locator(".decisions")).to_contain_text("nothing is left to approve")
    await expect(button(page, "Approve")).to_have_count(0)

    await page.get_by_role("link", name="Runs").first.click()
    await expect(listed(page, "Undecided")).to_have_text(["paused", "to approve"])
    await expect(listed(page, "Settled")).to_have_text(["paused", "decided"])
    await expect(listed(page, "Called off")).to_have_text(["cancelled"])
    await expect(listed(page, "Заказ")).to_have_text(["queued"])
    assert await fits_a_phone(page)
    tasks = page.locator("td.what a")
    for field, typed, found in (
        ("Search", "émile", "Undecided"),
        ("Search", "иванов", "Заказ"),
        ("Search", "deploy stuck", "Stuck"),
        ("Search", "emile", "Undecided"),
        ("tenant", "globex ", "Settled"),
        ("Conversation", "chat 1", "Undecided"),
    ):
        await page.get_by_label(field).fill(typed)
        await expect(tasks).to_have_count(1)
        await expect(tasks).to_contain_text([found])
        await page.get_by_label(field).clear()
    await page.get_by_label("Search").fill(EMAIL)
    await expect(page.locator(".empty")).to_contain_text("are masked before a task is stored")
    await page.get_by_label("Search").clear()
    await page.get_by_label("Status").select_option("cannot resume")
    await expect(listed(page, "")).to_have_text(["paused", "cannot resume", "to approve"])
    await tasks.click()
    await expect(page.locator(".problem")).to_contain_text("does not account for the approval of refund")


async def test_what_went_wrong_is_marked_in_its_row(either, viewer, page):
    class HouseStyle:
        def check_output(self, response):
            if "cheap" in response.text:
                raise GuardrailBlockedError("Never call it cheap.")

    @tool(readonly=True)
    def stock():
        raise ConnectionError("The warehouse is not answering.")

    def pay():
        return ARABIC

    def receipt():
        return {"note": ARABIC}

    model = in_turn(calls("stock", "pay", "receipt"), "a dozen", "It is cheap.")
    billing = Agent("billing", llm=model, tools=[stock, pay, receipt])
    triage = Agent("triage", llm=script(calls("transfer_to_billing")), handoffs=[billing], guardrails=[HouseStyle()])
    with pytest.raises(GuardrailBlockedError):
        await triage.run("How many?", run_id="r", response_model=int)
    await page.goto(viewer.page_of("r"))
    await expect(page.locator(".row[data-kind=handoff]")).to_contain_text("transfer_to_billing")
    await expect(page.locator(".row .by")).to_have_text(["for billing"] * 3)
    await expect(page.locator(".row .badge")).to_have_text(["failed", "sent back", "blocked"])
    causes = ["ConnectionError: The warehouse is not", "does not fit", "By the guard HouseStyle"]
    await expect(page.locator(".row .cause")).to_contain_text(causes)
    await expect(page.locator(".failure")).to_contain_text("Never call it cheap.")
    for name in ("pay", "receipt"):
        row = page.locator("details", has=page.locator(".name", has_text=name))
        await row.locator("summary").click()
        for place in ("summary", "dd[data-label=result]"):
            assert await row.locator(place).evaluate(READS_FROM_THE_RIGHT), (name, place)
    assert await fits_a_phone(page)

    def step(name, **options):
        return Skill(name, fn=lambda ctx: StepResult(1), **options)

    both = parallel("both", [step("geo"), step("crm", record=True)])
    total = Skill("total", fn=lambda ctx: {}["amount"])
    with pytest.raises(KeyError):
        await arun_skill(Skill("intake", steps=[step("parse"), both, total, step("never")]), "Go.", run_id="skill")
    await page.goto(viewer.page_of("skill"))
    said = ["In the step intake > total", "KeyError: 'amount'", "surefoot runs resume skill"]
    await expect(page.locator(".failure p")).to_contain_text(said)
    await expect(page.locator(".row .name")).to_have_text(["parse", "both", "geo", "crm", "total"])
    await expect(page.locator(".row[data-status=failed]")).to_contain_text("KeyError: 'amount'")


async def test_a_block_and_a_result_that_was_set_aside(viewer, page):
    with pytest.raises(RunPaused):
        async with open_run("payables", run_id="block") as run:
            await run.call(refunding([]), {"order": "A", "amount": 1})
    await page.goto(viewer.page_of("block"))
    await button(page, "Approve").press("Enter")
    await expect(page.locator(".next")).to_contain_text("when your code enters its open_run block again")

    read = tool(lambda: "word " * 10_000, name="read", readonly=True)
    await Agent("a", llm=script(calls("read")), tools=[read]).run("Go.", run_id="long")
    rows = (await viewer.get("run", run="long"))["rows"]
    assert (len(rows), rows[-1]["name"], rows[-1]["text"]) == (4, "context", "1 result set aside")
