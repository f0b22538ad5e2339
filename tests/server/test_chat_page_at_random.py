"""A support lead does random things on the chat page, and the server is killed now and then.

After each thing, a tab that is reloaded shows what the lead's own tab shows, no message is missing, and only the cards
that were under a click are decided. SEEDS=1,2,3 chooses the seeds.
"""

import os
import random
from collections import Counter

import pytest
from playwright.async_api import expect

from surefoot import runs
from tests.fleet.waiting import until
from tests.server import desk
from tests.server.conftest import AUTH, DESK
from tests.server.test_chat_page import button, centre_of, say
from tests.support.browser import open_page

TASKS = ["Echo **Hello**", "slowly", "Refund", "Two refunds", "Ask my size", "fail"]
CARD_AT = """([x, y]) => {
    const { run, id } = document.elementFromPoint(x, y).closest("surefoot-card").card;
    return [run, id];
}"""


class Lead:
    def __init__(self, seed, page, launch, server, client):
        self.random = random.Random(seed)
        self.page, self.launch, self.server, self.client = page, launch, server, client
        self.said = []
        self.clicked = {}  # The verdict that is due, by run and item.
        self.count = 0
        self.done = Counter()  # How often each action was taken and each task sent.

    def choose(self, options):
        """What has been done least is by far the likeliest, so that a short run does everything."""
        (chosen,) = self.random.choices(options, [8 ** -self.done[option] for option in options])
        self.done[chosen] += 1
        return chosen

    async def turns(self):
        status, turns = await self.client.call("/conversations/c/turns")
        return turns if status == 200 else []

    async def is_at_rest(self):
        """Nothing is under way, or else only a slow answer that has come to where it waits."""
        turns = await self.turns()
        running = [turn for turn in turns if turn["status"] == "running"]
        if [turn["text"] for turn in turns] != self.said:
            return False
        if running:
            return "slowly" in running[0]["text"] and "six" in str(running[0]["parts"])
        return all(turn["status"] != "queued" for turn in turns)

    async def possible(self):
        page = self.page
        needs = {
            self.stop: button(page, "Stop"),
            self.edit: button(page, "Edit what you wrote"),
            self.approve: button(page, "Approve"),
            self.withdraw: page.locator("[data-need=approval] .withdraw"),
            self.answer: button(page, "Answer"),
        }
        return [self.send, self.reload, *[action for action, part in needs.items() if await part.count()]]

    async def any_of(self, locator):
        place = self.random.randrange(await locator.count())
        return place, locator.nth(place)

    async def send(self):
        self.count += 1
        self.said.append(f"{self.choose(TASKS)} {self.count}")
        await say(self.page, self.said[-1])

    async def edit(self):
        place, edit = await self.any_of(button(self.page, "Edit what you wrote"))
        await edit.click()
        del self.said[place:]
        await self.send()

    async def stop(self):
        before = await self.turns()
        (running,) = [turn for turn in before if turn["status"] == "running"]
        await button(self.page, "Stop").dblclick()

        async def has_stopped():
            return (await runs.get(running["run_id"])).status == "cancelled"

        await until(has_stopped)
        after = await self.turns()
        changed = [new for old, new in zip(before, after, strict=True) if old["status"] != new["status"] == "cancelled"]
        assert [turn["run_id"] for turn in changed] == [running["run_id"]]
        assert changed[0]["parts"][0]["text"].startswith(running["parts"][0]["text"])

    async def double_click(self, target, verdict):
        await target.scroll_into_view_if_needed()
        await target.hover()
        point = await centre_of(target)
        self.clicked[tuple(await self.page.evaluate(CARD_AT, point))] = verdict
        await self.page.mouse.dblclick(*point, delay=self.random.choice([0, 60]))

    async def approve(self):
        await self.double_click((await self.any_of(button(self.page, "Approve")))[1], "approved")

    async def withdraw(self):
        await self.double_click((await self.any_of(self.page.locator("[data-need=approval] .withdraw")))[1], "denied")

    async def answer(self):
        _, card = await self.any_of(self.page.locator("[data-need=question][data-state=open]"))
        await card.get_by_label("small").check()
        await self.double_click(button(card, "Answer"), "answered")

    async def reload(self):
        await self.page.reload()

    async def kill(self):
        self.server.kill()
        await self.server.wait()
        self.server, _, _ = await self.launch(DESK, *AUTH, port=self.client.url.rpartition(":")[2])

    async def decided(self):
        details = [await runs.get(run.id) for run in await runs.list()]
        return {(run.id, each["id"]): each["verdict"] for run in details for each in run.decisions}

    async def check(self, twin):
        async def has_decided():
            return self.clicked.keys() <= (await self.decided()).keys()

        async def shows_the_same():
            await twin.reload()
            await expect(twin.get_by_label("Message")).to_be_visible()
            return await twin.locator("#log").inner_text() == await self.page.locator("#log").inner_text()

        for condition in (has_decided, self.is_at_rest, shows_the_same):
            await until(condition)
        await expect(self.page.locator(".user")).to_have_text(self.said)
        assert await self.decided() == self.clicked
        assert len(desk.payments()) <= list(self.clicked.values()).count("approved")


@pytest.mark.parametrize("seed", [int(seed) for seed in os.environ.get("SEEDS", "1").split(",")])
async def test_a_reload_shows_what_was_shown_and_a_click_decides_only_its_own_card(launch, seed):
    server, client, _ = await launch(DESK, *AUTH)
    async with open_page(client.url) as page:
        twin = await page.context.new_page()
        await page.set_viewport_size({"width": 380, "height": 800})
        for tab in (twin, page):
            await tab.goto(f"{client.url}/#token=staff&chat=c")
        lead = Lead(seed, page, launch, server, client.as_("staff"))
        kill_at = lead.random.randrange(8, 20)
        for step in range(22):
            action = lead.kill if step == kill_at else lead.choose(await lead.possible())
            await action()
            print(step, action.__name__, lead.said)
            await lead.check(twin)
