"""The viewer as a person uses it, in headless Chromium."""

import asyncio

from playwright.async_api import expect

from surefoot import Agent, runs, tool
from surefoot.testing import TestModel, replay
from tests.support.scripts import calls, script
from tests.viewer.conftest import SHARED_LOOP, button, fits_a_phone, update
from tests.viewer.shop import EMAIL, paused, support

pytestmark = SHARED_LOOP
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>bold</b>'


async def test_approving_the_refund_of_a_planned_run(viewer, page):
    await page.goto(str(viewer.url))
    await expect(page.get_by_text("No runs yet")).to_be_visible()
    agent = support(paid := [])
    run_id = (await paused(agent)).run_id
    await page.get_by_role("link", name="The kettle in order 1042").click()

    await expect(page.locator(".node .badge")).to_have_text(["done", "done", "paused", "not started"])
    order, policy, refund, reply = [await node.bounding_box() for node in await page.locator(".node").all()]
    assert order["x"] == policy["x"] < refund["x"] < reply["x"]
    assert abs(order["y"] - policy["y"]) > order["height"]
    await expect(page.locator(".row[data-kind=agent]")).to_contain_text("returns")
    await expect(page.locator(".figures")).to_contain_text("$0.00 of $5.00")
    await expect(page.locator(".arguments dd")).to_have_text(["1042", "49.9", f'"{EMAIL}"'])
    await page.locator(".node").first.click()
    await expect(page.locator("details[open]")).to_contain_text("one kettle, $49.90")
    assert await fits_a_phone(page)

    await button(page, "Approve").press("Enter")
    await expect(page.locator(".decisions")).to_contain_text("The run goes on when it is resumed")
    await expect(page.locator(".waiting-card")).to_be_focused()
    await expect(page.locator(".waiting-card")).to_contain_text("[EMAIL_")
    assert EMAIL not in await page.content()
    assert paid == []

    await agent.resume(run_id)
    await update(page)
    assert paid == [(1042, 49.9, EMAIL)]
    await expect(page.locator("h1 .badge")).to_have_text("done")
    await expect(page.locator(".node .badge")).to_have_text(["done"] * 4)
    await expect(page.locator("[data-key=answer]")).to_contain_text("Your request is settled.")
    async with page.expect_download() as download:
        await page.get_by_role("link", name="Export").click()
    assert (await replay(agent, await (await download.value).path())).content == "Your request is settled."


async def test_markup_stays_text(viewer, page):
    @tool(requires_approval=True)
    def post(text: str):
        raise AssertionError

    def fetch():
        return MARKUP

    dag = [{"id": MARKUP, "description": MARKUP, "depends_on": []}]
    plan = ("decompose", {"needs_decomposition": True, "dag": dag, "reason": ""})
    model = script(calls("fetch"), calls(plan), calls(("post", {"text": MARKUP}), text=MARKUP))
    tags = {"labels": {"tenant": MARKUP}, "conversation_id": MARKUP}
    await paused(Agent("a", MARKUP, llm=model, tools=[fetch, post]), MARKUP, run_id=f"../{MARKUP}&#?", **tags)
    for place, holder in (("spending=label&by=tenant", "tbody a"), ("inbox=all", ".chip bdi"), ("", "td.labels")):
        await page.goto(f"{viewer.url}#{place}")
        await expect(page.locator(holder).first).to_have_text(MARKUP)
        await expect(page.locator("main").locator("img, script, b")).to_have_count(0)
    await page.get_by_role("link", name=MARKUP).click()
    await expect(page.locator(".node strong")).to_have_text(MARKUP)
    await page.locator(".row[data-kind=tool]").first.click()
    await page.get_by_text("The conversation").click()
    await expect(page.locator("dd[data-label=result]")).to_have_text(MARKUP)
    await expect(page.locator("dd[data-label=system]")).to_contain_text(MARKUP)
    await expect(page.locator("main").locator("img, script, b")).to_have_count(0)
    await expect(page).to_have_title("a (paused) · Surefoot")


async def test_updates_keep_what_is_typed_and_open_and_decisions_reach_the_run(viewer, page):
    done = []

    @tool(requires_approval=True)
    def pay(amount: int):
        done.append(amount)
        return "paid"

    agent = Agent("a", "", llm=script(calls(*(("pay", {"amount": n}) for n in range(4)))), tools=[pay])
    pause = await paused(agent, "Pay.")
    await page.goto(viewer.page_of(pause.run_id))
    await page.locator(".row").first.click()
    reason = page.locator(f"[data-key*='{pause.pending[1].id}'] input")
    await reason.fill("Too mu")

    await runs.approve(pause.run_id, pause.pending[0].id, by="noor@example.org")
    await expect(page.locator(".decisions")).to_contain_text("by noor@example.org")
    await expect(reason).to_be_focused()
    await expect(page.locator("details[open] dd[data-label=user]")).to_have_text("Pay.")
    await page.keyboard.type("ch\n")
    await expect(page.locator(".decisions")).to_contain_text("2 calls still to decide")

    await button(page, "Deny").first.press("Enter")
    await expect(button(page, "Approve")).to_have_count(1)
    await button(page, "Approve").press("Enter")
    await expect(page.locator(".decisions")).to_contain_text("All is decided")
    assert "denied this call. Too much |" in (await agent.resume(pause.run_id)).content
    assert sorted(done) == [0, 3]
    await update(page)
    await expect(page.locator(".row .badge[data-status=denied]")).to_have_count(2)

    await runs.delete(pause.run_id)
    await update(page)
    await expect(page.locator("#problem")).to_contain_text("There is no run")


async def test_resolving_unknown_outcomes(viewer, page):
    started = []

    @tool(timeout=0.05)
    async def ship(order: int):
        started.append(order)
        if started.count(order) == 1:
            await asyncio.Event().wait()
        return "shipped"

    agent = Agent("a", "", llm=script(calls(("ship", {"order": 1}), ("ship", {"order": 2}))), tools=[ship])
    run_id = (await paused(agent, "Ship.")).run_id
    await page.goto(viewer.page_of(run_id))
    first = page.locator(".pending", has=page.locator("dd", has_text="1"))
    await first.get_by_label("What it returned").fill('{"parcel": 12345678901234567890}')
    await first.get_by_label("JSON").check()
    await button(first, "It happened").press("Enter")
    await button(first, "Store this result").press("Enter")
    await expect(page.locator(".pending[data-state=open]")).to_have_count(1)
    await button(page, "It did not happen").press("Enter")
    await button(page, "Run it again").press("Enter")
    await expect(page.locator(".decisions")).to_contain_text("All is decided")
    assert (await agent.resume(run_id)).content == '{"parcel":12345678901234567890} | shipped'
    assert sorted(started) == [1, 2, 2]


async def test_filters_pages_and_long_runs(either, viewer, page):
    def ping(n: int):
        return n

    long = Agent("rare", "Ping.", llm=script(calls(*(("ping", {"n": n}) for n in range(310)))), tools=[ping])
    await long.run("A long one")
    for n in range(52):
        await Agent("common", "", llm=TestModel()).run(f"Ticket {n}")
    await page.goto(str(viewer.url))
    tasks = page.locator("td.what")
    await expect(tasks).to_have_count(50)
    await tasks.nth(40).get_by_role("link").scroll_into_view_if_needed()
    place = await tasks.nth(40).bounding_box()
    await tasks.nth(40).get_by_role("link").click()
    await expect(page.locator(".task")).to_have_text("Ticket 11")
    await page.go_back()
    await expect(tasks.nth(40).get_by_role("link")).to_be_focused()
    assert await tasks.nth(40).bounding_box() == place and await page.evaluate("scrollY") > 500

    await page.get_by_role("link", name="Older").click()
    await expect(tasks).to_have_text(["Ticket 1", "Ticket 0", "A long one"])
    await page.get_by_label("Search").press_sequentially("51 tick")
    await expect(tasks).to_have_text(["Ticket 51"])
    await page.get_by_label("Agent").select_option("rare")
    await expect(page.get_by_text("No runs match")).to_be_visible()
    await page.get_by_label("Search").clear()
    await expect(tasks).to_have_text(["A long one"])

    await page.get_by_role("link", name="A long one").press("Enter")
    await expect(page.locator(".row")).to_have_count(300)
    await button(page, "Show more (12 rows left)").click()
    await page.locator(".row").last.press("Enter")
    await button(page, "Show the 2 earlier messages").click()
    await expect(page.locator("dd[data-label=user]")).to_have_text("A long one")
    await page.go_back()
    await expect(page.get_by_label("Agent")).to_have_value("rare")
    await expect(tasks).to_have_text(["A long one"])
