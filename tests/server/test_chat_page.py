"""The chat page as a person uses it, in headless Chromium."""

import base64
from datetime import date
from typing import Annotated, Literal

import pytest
from fastapi import FastAPI
from playwright.async_api import expect
from pydantic import BaseModel, Field

from surefoot import Agent, Budget, Wait, runs, tool
from surefoot.errors import BudgetExceededError
from surefoot.server import create_app
from surefoot.testing import FunctionModel
from surefoot.worker import Worker
from tests.fleet.waiting import until
from tests.server import desk
from tests.server.conftest import path_of
from tests.server.desk import SECRET, STORY
from tests.support.browser import open_page
from tests.support.provider import Provider, Say

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
MARKDOWN = """# Your order

| Item | Price |
|---|--:|
| A kettle with a name that is far too long for a phone | 12345678901234567890123456789012345678901234567890 |

```
track --all
```

See [our help](https://help.example/a), ![a picture](https://pictures.example/a.png) and [this](javascript:alert(1)).
"""
PHONE = {"width": 340, "height": 640}


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def app_of(agent):
    return create_app(Worker([agent], grace=0), auth=desk.authenticate)


async def say(page, text):
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")


async def centre_of(locator):
    box = await locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


async def reload_shows_the_same(page):
    shown = await page.locator("#log").inner_text()
    await page.reload()
    await expect(page.locator("#log")).to_have_text(shown, use_inner_text=True)


async def test_a_customer_signs_in_writes_stops_edits_and_finds_the_chat_again(serve):
    (host := FastAPI()).mount("/chat", desk.make_app())
    kim = await serve(host)
    url = kim.url
    kim = kim.at(f"{url}/chat").as_("kim")
    async with open_page(url) as page:
        answers = page.locator(".assistant")
        await page.set_viewport_size(PHONE)
        await page.goto(f"{url}/chat")
        await expect(page.get_by_label("Token")).to_be_focused()
        await page.keyboard.type("k–im\n")
        await expect(page.get_by_role("alert")).to_contain_text("long dash")
        await page.keyboard.type("Bearer kim \n")
        await expect(page.get_by_label("Message")).to_be_focused()

        await page.get_by_label("Message").fill(MARKUP + "x" * 100)
        await button(page, "Send").dblclick()
        await expect(answers).to_have_text([f"You said: {MARKUP}{'x' * 100}"])
        await say(page, f"Echo {MARKDOWN}")
        await expect(answers.get_by_role("heading")).to_have_text("Your order")
        await expect(answers.locator("th, pre")).to_have_text(["Item", "Price", "track --all"])
        await expect(answers.get_by_role("link")).to_have_text(
            ["https://help.example/a", "https://pictures.example/a.png"]
        )
        assert len(await runs.list()) == 2 and await page.locator("#log img, #log b").count() == 0
        assert (
            await page.evaluate("Math.max(document.body.scrollWidth, document.querySelector('main').scrollWidth)")
            <= 340
        )

        # Stop stops only the answer: not a refund that waits, nor the message behind it.
        await say(page, "Refund")
        await expect(page.get_by_role("heading", name="refund is waiting for approval")).to_be_visible()
        await expect(button(page, "Stop")).to_be_hidden()
        assert SECRET not in await page.content() and await button(page, "Approve").count() == 0
        await say(page, "slowly")
        await expect(answers.last).to_contain_text("One two")
        await say(page, "Echo Next")
        await expect(page.get_by_text("Waiting for the answer before it.")).to_be_visible()
        await button(page, "Stop").dblclick()
        await expect(answers.last).to_have_text("Next")
        await expect(page.get_by_text("Stopped.")).to_have_count(1)
        assert len(await runs.pending()) == 1
        await button(page, "Withdraw this request").click()
        await expect(page.get_by_text("refund · withdrawn")).to_be_visible()
        await expect(page.get_by_text("It was turned down.")).to_be_visible()

        await say(page, "fail")
        await expect(page.get_by_text("The run failed.")).to_be_visible()
        await reload_shows_the_same(page)
        desk.beside_journal("mended").touch()
        await button(page, "Try again").click()
        await expect(answers.last).to_contain_text("/ fail")

        # The server takes the message, but its reply is lost. Sending it again starts no second run.
        async def lose_the_reply(route):
            await route.fetch()
            await route.abort()

        count = len(await runs.list())
        await page.route("**/agents/desk/runs", lose_the_reply, times=1)
        png = {"name": "kettle.png", "mimeType": "image/png", "buffer": base64.b64decode(desk.PNG.partition(",")[2])}
        await page.locator("#picker").set_input_files(png)
        await say(page, "Echo Once")
        await expect(page.get_by_label("Message")).to_have_value("Echo Once")
        await page.keyboard.press("Enter")
        await expect(page.locator(".sending")).to_have_count(0)
        await expect(answers.last).to_have_text("Once")
        assert len(await runs.list()) == count + 1

        await button(page, "Edit what you wrote").last.click()
        await say(page, "Echo Twice")
        await expect(answers.last).to_have_text("Twice")
        await expect(page.get_by_text("Once")).to_have_count(0)
        await expect(button(page.locator("#log"), "kettle.png")).to_be_visible()
        assert desk.asked[-1][-1]["content"][1]["image_url"]["url"] == desk.PNG

        # Another client adds a file that is only a link.
        files = [{"url": "https://files.example/kettle.png", "name": "linked.png"}]
        await kim.start("Echo Linked", conversation_id=(await kim.ok("/conversations"))[0]["id"], files=files)
        await page.reload()
        await expect(page.locator("#log .files").get_by_role("link")).to_have_text(files[0]["url"])
        await expect(answers.last).to_have_text("Linked")

        # The token stops being valid. The page asks for another, and keeps the conversation.
        await say(page, "Ask my size")
        await expect(page.get_by_role("heading", name="Which size?")).to_be_visible()
        await page.evaluate("sessionStorage.setItem('token', 'expired')")
        await expect(page.get_by_label("Token")).to_be_focused()
        await page.keyboard.type("kim\n")
        await expect(page.get_by_label("Message")).to_be_focused()

        await button(page, "New chat").click()
        await expect(answers).to_have_count(0)
        await button(page, "Chats 1").click()
        await page.get_by_role("link", name="Needs you").click()
        await page.get_by_label("large").check()
        await page.keyboard.press("Enter")
        await expect(answers.last).to_have_text("A large one it is.")
        await button(page, "Chats").click()
        page.on("dialog", lambda dialog: dialog.accept())
        await page.get_by_role("button", name="Delete").click()
        await expect(answers).to_have_count(0)
        await button(page, "Chats").click()
        await expect(page.get_by_role("dialog", name="Your chats").get_by_role("link")).to_have_count(0)


@pytest.mark.parametrize("where", ["in the inbox", "in one turn", "in two turns"])
async def test_a_double_click_on_approve_pays_one_refund_and_no_card_moves(kim, staff, where):
    if where == "in one turn":
        await staff.say("Two refunds", conversation_id="c")
    for asker in {"in the inbox": [kim, kim.as_("lee")], "in two turns": [staff, staff]}.get(where, ()):
        await asker.say("Refund", conversation_id="c")
    async with open_page(kim.url) as page:
        await page.set_viewport_size({"width": 700, "height": 1100})
        await page.goto(f"{kim.url}/#token=staff&chat=c")
        if where == "in the inbox":
            await button(page, "Inbox 2").click()
            await expect(page.get_by_text("customer: lee")).to_be_visible()
        await expect(button(page, "Approve")).to_have_count(2)
        first = page.locator("surefoot-card").first
        place = await first.bounding_box()
        point = await centre_of(button(first, "Approve"))
        await page.mouse.click(*point)
        await expect(first).to_contain_text("Approved by sam.")
        await page.mouse.down(click_count=2)
        await page.mouse.up(click_count=2)
        await until(desk.payments)
        if where != "in the inbox":
            await expect(page.get_by_text("refund · done")).to_be_visible()
        await page.mouse.click(*point)  # A third, much later.
        assert await first.bounding_box() == place
        await page.get_by_label("Reason").fill("Too late")
        await page.keyboard.press("Enter")
        await expect(page.locator("surefoot-card").last).to_contain_text("Declined by sam. Too late")
        assert len(desk.payments()) == 1


async def test_a_card_stays_under_the_pointer_while_the_chat_grows_and_news_off_screen_is_noted(kim, staff):
    earlier, _ = await staff.paused("Refund slowly", conversation_id="c")
    for _ in range(6):
        await staff.say("Echo A\n\nlong\n\nanswer", conversation_id="c")
    await staff.paused("Refund", conversation_id="c")
    async with open_page(kim.url) as page:
        await page.set_viewport_size(PHONE)
        await page.goto(f"{kim.url}/#token=staff&chat=c")
        await expect(page.get_by_label("Message")).to_be_focused()
        approve = button(page.locator("surefoot-card").last, "Approve")
        point = await centre_of(approve)
        await page.mouse.move(*point)
        desk.go_on()
        await staff.ok(path_of(earlier), {"verdict": "approve"})
        await staff.say("Echo Below", conversation_id="c")
        await expect(page.get_by_text(STORY)).to_be_attached()
        await expect(page.get_by_text("Below", exact=True)).to_be_attached()
        assert await centre_of(approve) == pytest.approx(point, abs=1)

        await kim.paused("Refund")
        await button(page, "Something new waits for your decision").click()
        await expect(page).to_have_title("(1) desk")
        card = page.get_by_role("dialog").locator("surefoot-card")
        await button(card, "Edit").click()
        await card.get_by_label("Amount").fill("120,50")
        await page.keyboard.press("Enter")
        await expect(card.get_by_label("Amount")).to_have_accessible_description(
            "Enter a whole number, such as 12, with no unit or comma."
        )
        await card.get_by_label("Amount").fill("120")
        await page.keyboard.press("Enter")
        await button(card, "Approve with these").click()
        await expect(card).to_contain_text("120 instead of 250")
        await until(lambda: desk.payments() == ["A1 250", "A1 120"])


async def test_a_customer_is_told_of_a_refund_that_is_paid_out_of_sight(kim, staff):
    above, _ = await kim.paused("Refund", conversation_id="c")
    elsewhere, _ = await kim.paused("Refund my kettle", conversation_id="d")
    await kim.say("Echo " + "Line\n\n" * 40, conversation_id="c")
    async with open_page(kim.url) as page:
        async with page.expect_response("**/conversations?*"):
            await page.goto(f"{kim.url}/#token=kim&chat=c")
        await staff.ok(path_of(above), {"verdict": "approve"})
        await button(page, "refund · done").click()
        await expect(page.locator("surefoot-card")).to_be_in_viewport()
        await staff.ok(path_of(elsewhere), {"verdict": "approve"})
        await button(page, "There is news in “Refund my kettle”").click()
        await expect(page.locator(".user")).to_have_text(["Refund my kettle"])


class Return(BaseModel):
    items: list[Literal["Kettle", "Lid", "Cable"]] = Field(min_length=1)
    day: date
    postcode: Annotated[str, Field(pattern=r"^\d{5}$")]
    remark: str | None = None


async def test_a_question_has_fitting_controls_and_stays_with_its_answer(serve):
    @tool
    def ask() -> Wait:
        """Ask."""
        return Wait("What are you sending back?", type=Return)

    model = FunctionModel(lambda said, _: "Noted." if said[-1]["role"] == "tool" else desk.call("ask"))
    kim = await serve(app_of(Agent("desk", llm=model, tools=[ask])))
    async with open_page(kim.url) as page:
        await page.goto(f"{kim.url}/#token=kim")
        await say(page, "A return")
        await page.get_by_label("Postcode").fill("123")
        await button(page, "Answer").click()
        errors = ["Give at least 1.", "Fill this in.", r"This is not in the expected format (^\d{5}$).", ""]
        await expect(page.locator(".field-error")).to_have_text(errors)
        await expect(page.get_by_label("Kettle")).to_be_focused()
        await page.keyboard.press("Space")
        await page.get_by_label("Cable").check()
        await page.get_by_label("Day").fill("2027-03-31")
        await page.get_by_label("Postcode").fill("01234")
        await page.keyboard.press("Enter")
        await expect(page.get_by_text("Noted.")).to_be_visible()
        await expect(page.locator("dd")).to_have_text(["Kettle, Cable", "2027-03-31", "01234", "None"])
        await reload_shows_the_same(page)


async def test_seven_messages_share_one_stream_and_an_outage_and_a_spent_budget_are_explained(serve):
    is_down = True
    with Provider(
        lambda request: Say("Word", fill=request.task == "Use it up"), faults=lambda _: "503" if is_down else None
    ) as provider:
        model = provider.model("chat")
        agent = Agent("desk", llm=model, budgets=[Budget(0.05, per="tenant", period="month")])
        # A second stream would be refused, and the page would say so.
        kim = await serve(create_app(Worker([agent], grace=0), auth=desk.authenticate, max_open_streams=1))
        async with open_page(kim.url) as page:
            await page.goto(f"{kim.url}/#token=kim")
            for number in range(7):
                await say(page, f"Hello {number}")
            await expect(page.locator(".user")).to_have_text([f"Hello {number}" for number in range(7)])
            await expect(page.get_by_text("cannot be reached just now")).to_be_visible()
            is_down = False
            await expect(page.locator(".assistant")).to_have_count(7)
            await expect(page.locator("#problem")).to_be_empty()

            with pytest.raises(BudgetExceededError):
                await agent.run("Use it up", labels={"tenant": "acme"})
            await say(page, "More " * 2000)
            await expect(page.locator(".ending")).to_contain_text("The budget is spent. It resets on ")


async def test_a_model_that_hangs_gets_a_sentence(kim):
    async with open_page(kim.url) as page:
        await page.clock.install()
        await page.goto(f"{kim.url}/#token=kim")
        await say(page, "slowly")
        await expect(page.locator(".assistant")).to_contain_text("seven")
        await page.clock.run_for(15_000)
        await expect(page.get_by_text("taking longer than usual")).to_be_visible()
        desk.go_on()
        await expect(page.get_by_text("taking longer than usual")).to_be_hidden()


async def test_an_approval_card_spells_out_what_would_not_be_seen(serve):
    model = FunctionModel(lambda *_: desk.call("refund", order="A\u202e1\u2028\x08\xa0 b", amount=1))
    kim = await serve(app_of(Agent("desk", llm=model, tools=[desk.refund])))
    await kim.paused("Go")
    async with open_page(kim.url) as page:
        await page.goto(f"{kim.url}/#token=staff")
        await button(page, "Inbox 1").press("Enter")
        assert "token" not in page.url
        await expect(page.locator("dd").first).to_have_text(r'"A\u202e1\u2028\b\u00a0 b"')
