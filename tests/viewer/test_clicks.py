"""No click in the inbox decides anything but the card that was under it."""

import random

import pytest
from playwright.async_api import expect

from surefoot import Agent, runs, tool
from tests.support.scripts import calls, script
from tests.viewer.conftest import SHARED_LOOP, button, press, update
from tests.viewer.shop import paused

pytestmark = SHARED_LOOP

OPEN = ".pending[data-state=open]"
TOPS = (
    "[...document.querySelectorAll('.pending')].map((card) => Math.round(card.getBoundingClientRect().top + scrollY))"
)
NOTE_WHAT_IS_SENT = """() => {
  const send = SurefootCard.send;
  globalThis.sent = [];
  SurefootCard.send = (choice) => sent[sent.push(send(choice)) - 1];
}"""


@tool(requires_approval=True)
def refund(order: str, note: str):
    return "Refunded."


async def waiting(order, note=""):
    agent = Agent("desk", llm=script(calls(("refund", {"order": order, "note": note}))), tools=[refund], memory=False)
    return (await paused(agent, f"Task {order}", run_id=order, labels={"customer": order})).pending[0]


async def middle_of(target):
    await target.scroll_into_view_if_needed()
    box = await target.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


async def undecided():
    return {item.run_id for item in await runs.pending()}


@pytest.mark.parametrize("width", [1280, 360])
async def test_a_slow_double_click_pays_one_refund(viewer, page, width):
    for order in "ABC":
        await waiting(order)
    await page.set_viewport_size({"width": width, "height": 720})
    await page.goto(f"{viewer.url}#inbox=all")
    place = await middle_of(button(page, "Approve").first)
    tops = await page.evaluate(TOPS)
    await page.mouse.click(*place)
    await expect(page.locator(OPEN)).to_have_count(2)
    await page.mouse.click(*place)  # Neither is counted as a double click by the browser.
    await update(page)
    await page.mouse.click(*place)
    await update(page)
    assert await page.evaluate(TOPS) == tops and await undecided() == {"B", "C"}
    await expect(page.locator(".pending").first).to_contain_text("Approved by")


async def test_an_erased_run_leaves_the_inbox_and_its_own_page(viewer, page):
    for order in "AB":
        await waiting(order, "secret" * (order == "A"))
    await page.goto(f"{viewer.url}#inbox=all")
    other = await page.context.new_page()
    await other.goto(viewer.page_of("A"))
    await expect(button(other, "Approve")).to_be_visible()
    await expect(page.locator(OPEN)).to_have_count(2)
    tops = await page.evaluate(TOPS)
    await runs.erase({"customer": "A"})
    for each, left in ((page, 1), (other, 0)):
        await update(each)
        await expect(button(each, "Approve")).to_have_count(left)
        assert "secret" not in (content := await each.content()) and "Task A" not in content
    assert await page.evaluate(TOPS) == tops


async def test_a_click_just_after_a_card_has_moved_does_nothing(viewer, page):
    for order in "AB":
        await waiting(order)
    await page.goto(f"{viewer.url}#inbox=all")
    await expect(page.locator(OPEN)).to_have_count(2)
    await page.evaluate("performance.now = () => 1e9")  # However slow this machine is, no time passes.
    await runs.hold(reason="Its banner pushes the cards down.")
    await update(page)
    await button(page, "Approve").last.click()
    await update(page)
    assert await undecided() == {"A", "B"}
    await page.evaluate("performance.now = () => 2e9")
    await press(button(page, "Approve").first)
    await expect(page.locator(OPEN)).to_have_count(1)


@pytest.mark.parametrize(("seed", "width"), [(1, 1280), (2, 360)])
async def test_whatever_happens_between_aim_and_click(viewer, page, seed, width):
    """The reader aims at a button, the world changes, and they click, perhaps twice. Then a reload shows the same."""
    dice, orders, ours = random.Random(seed), (f"order-{n}" for n in range(99)), 0
    for _ in range(6):
        await waiting(next(orders), "word " * dice.randrange(40))

    async def change_the_world(aimed_at):
        others = sorted(
            (item for item in await runs.pending() if item.run_id != aimed_at), key=lambda item: item.run_id
        )
        other, holds = dice.choice(others), await runs.holds()
        match dice.choice(["deny", "approve", "erase", "cancel", "hold", "hold"]):
            case "deny":
                await runs.deny(other.run_id, other.id, "A reason so long that the card grows. " * 30)
            case "approve":
                await runs.approve(other.run_id, other.id)
            case "erase":
                await runs.erase({"customer": other.run_id})
            case "cancel":
                await runs.cancel(other.run_id)
            case "hold":
                await (runs.release(holds[0].id) if holds else runs.hold("refund"))
        await waiting(next(orders), "word " * dice.randrange(40))

    await page.set_viewport_size({"width": width, "height": 720})
    await page.goto(f"{viewer.url}#inbox=all")
    await expect(page.locator(OPEN)).to_have_count(6)
    await page.evaluate(NOTE_WHAT_IS_SENT)
    for turn in range(10):
        # However slow this machine is, time passes only while the reader aims.
        await page.evaluate(f"performance.now = () => 1e9 + {turn} * 1000")
        card = page.locator(OPEN).nth(dice.randrange(await page.locator(OPEN).count()))
        aimed_at = (await card.locator(".task-link").inner_text()).removeprefix("Task ")
        place = await middle_of(button(card, dice.choice(["Approve", "Deny"])))
        await page.mouse.move(*place)
        await change_the_world(aimed_at)
        await waiting(next(orders))
        before = await undecided()
        await update(page)
        for _ in range(dice.choice([1, 2])):
            await page.mouse.click(*place)
            await page.evaluate("Promise.all(sent)")
            await update(page)
        decided = before - await undecided()
        assert decided <= {aimed_at}
        ours += len(decided)
    assert ours >= 5  # Most clicks still reach the card that they were meant for.
    shown = await page.locator(f"{OPEN} .task-link").all_inner_texts()
    await page.reload()
    await expect(page.locator(".task-link")).to_have_text(shown)
