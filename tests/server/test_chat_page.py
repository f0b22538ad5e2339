"""The chat page as a person uses it, in headless Chromium."""

from fastapi import FastAPI
from playwright.async_api import expect

from surefoot import Agent, runs
from surefoot.server import create_app
from surefoot.testing import FunctionModel
from surefoot.worker import Worker
from tests.server import desk
from tests.server.desk import SECRET, STORY
from tests.support.browser import open_page

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def say(page, text):
    await expect(page.get_by_label("Message")).to_be_focused()
    await page.keyboard.insert_text(text)
    await page.keyboard.press("Enter")


async def test_a_customer_chats_and_the_staff_approve(serve):
    (host := FastAPI()).mount("/chat", desk.make_app())
    url = (await serve(host)).url
    async with open_page(url) as page:
        answers = page.locator(".assistant")
        await page.set_viewport_size({"width": 340, "height": 640})
        await page.goto(f"{url}/chat")
        await expect(page.get_by_label("Token")).to_be_focused()
        await page.keyboard.type("kim\n")

        await page.get_by_label("Message").fill(MARKUP + "x" * 100)
        await button(page, "Send").dblclick()
        await expect(answers).to_have_text([f"You said: {MARKUP}{'x' * 100}"])
        assert len(await runs.list()) == 1 and await page.locator("#log img, #log b").count() == 0
        assert await page.evaluate("Math.max(...[...document.querySelectorAll('*')].map((n) => n.scrollWidth))") <= 340

        await say(page, "slowly, and stop")
        await expect(answers.last).to_contain_text("One two")
        await page.keyboard.press("Escape")
        await expect(page.get_by_text("Stopped.")).to_be_visible()
        await expect(button(page, "Stop")).to_be_hidden()
        assert (await runs.list())[0].status == "cancelled"

        await say(page, "slowly, and reload")
        await expect(answers).to_have_count(3)
        await page.reload()
        await expect(page.locator(".user").last).to_have_text("slowly, and reload")
        await expect(answers.last).to_contain_text("One two")
        await expect(answers.first).to_contain_text("You said")
        desk.go_on()
        await expect(answers.last).to_have_text(STORY)

        await say(page, "Ask my size")
        await expect(page.get_by_role("heading", name="Which size?")).to_be_visible()
        await page.get_by_label("Your answer").focus()
        await page.keyboard.type("l")
        await page.keyboard.press("Tab")
        await page.keyboard.press("Enter")
        await expect(answers.last).to_have_text("A large one it is.")

        # An answer that does not fit is asked for again, and what was typed is still there.
        await say(page, "Ask about my parcel")
        await page.get_by_label("Size").select_option("small")
        await page.get_by_label("Tags").fill('["x"]')
        await button(page, "Answer").click()
        await expect(page.locator(".card .note")).to_contain_text(["did not fit", "Until"])
        await page.get_by_label("Tags").fill(f"[{10**22 + 1}]")
        await button(page, "Answer").click()
        await expect(answers.last).to_contain_text('{"size":"small","wrapped":null,"tags":[10000000000000000000001]}')

        await say(page, "Refund")
        await expect(page.get_by_text("refund is waiting for approval.")).to_be_visible()
        await page.reload()
        await expect(page.get_by_text("refund is waiting for approval.")).to_be_visible()
        await expect(page.get_by_text("Let me see.")).to_have_count(1)
        assert SECRET not in await page.content() and await button(page, "Approve").count() == 0

        desk.beside_journal("go").unlink()
        await say(page, "slowly, while that waits")
        await expect(answers.last).to_contain_text("One two")
        await button(page, "Stop").dblclick()
        await expect(page.get_by_text("Stopped.")).to_be_visible()

        office = await page.context.new_page()
        await office.goto(f"{url}/chat/#token=staff")
        await office.get_by_text("1 waiting for you").press("Enter")
        assert "token" not in office.url
        await expect(office.locator("dd")).to_have_text(["A1", "250", SECRET])
        await expect(office.get_by_text("customer: kim")).to_be_visible()
        await button(office, "Approve").dblclick()
        await expect(page.get_by_text("That is settled.")).to_be_visible()

        await say(office, "Refund")
        await office.get_by_label("Reason").fill("Too late")
        await office.keyboard.press("Enter")
        await expect(office.locator(".assistant").last).to_have_text("It was turned down.")
        assert desk.payments() == ["A1 250"] and "Too late" in desk.asked[-1][-1]["content"]

        # The server takes the message, but its reply is lost. Sending it again starts no second run.
        async def lose_the_reply(route):
            await route.fetch()
            await route.abort()

        count = len(await runs.list())
        await page.route("**/agents/desk/runs", lose_the_reply, times=1)
        await page.get_by_label("Message").focus()
        await say(page, "Once")
        await expect(page.get_by_role("alert")).to_have_text("The server cannot be reached.")
        await page.keyboard.press("Enter")
        await expect(answers.last).to_contain_text("/ Once")
        assert len(await runs.list()) == count + 1

        # The token stops being valid. The page asks for another, and keeps the conversation.
        await page.evaluate("sessionStorage.setItem('token', 'expired')")
        await say(page, "Hello?")
        await expect(page.get_by_label("Token")).to_be_focused()
        await page.keyboard.type("kim\n")
        await expect(page.get_by_label("Token")).to_be_hidden()
        await expect(answers.last).to_contain_text("/ Once")

        await button(page, "New chat").click()
        await expect(answers).to_have_count(0)
        await say(page, "fail")
        await expect(page.get_by_text("The run failed.")).to_be_visible()


async def test_an_approval_card_spells_out_what_would_not_be_seen(serve):
    model = FunctionModel(lambda *_: desk.call("refund", order="A\u202e1\u2028\x08\xa0 b", amount=1))
    app = create_app(Worker([Agent("desk", llm=model, tools=[desk.refund])]), auth=desk.authenticate)
    await (kim := await serve(app)).paused("Go")
    async with open_page(kim.url) as page:
        await page.goto(f"{kim.url}/#token=staff")
        await page.get_by_text("1 waiting for you").press("Enter")
        await expect(page.locator("dd").first).to_have_text(r"A\u{202e}1\u{2028}\u{8}\u{a0} b")
