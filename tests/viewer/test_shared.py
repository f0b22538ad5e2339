"""The viewer that a team shares, mounted in the server behind the same `auth`; and holds and the audit record."""

import asyncio
import csv
import io
import json
import socket

import aiohttp
import pytest
import pytest_asyncio
import uvicorn
from playwright.async_api import expect

from surefoot import Agent, Budget, Limit, evals, runs, server, tool
from surefoot.server import Caller
from surefoot.viewer import create_app
from surefoot.viewer.routes import ROUTES
from surefoot.worker import Worker
from tests.support.browser import page_in
from tests.support.provider import Call, Provider
from tests.viewer.conftest import SHARED_LOOP, button, fits_a_phone, update
from tests.viewer.shop import paused

pytestmark = SHARED_LOOP

ACME, GLOBEX = {"tenant": "acme"}, {"tenant": "globex"}
CALLERS = {
    "ann": Caller("ann@acme.example", ACME, can_approve=True, roles=["finance"]),
    "customer": Caller("kim", ACME),
    "admin": Caller("admin", can_approve=True),
}


def auth(request):
    return CALLERS.get(request.headers.get("authorization", "").removeprefix("Bearer "))


class Team:
    def __init__(self, origin, session):
        self.origin, self.session = origin, session

    async def ask(self, who, name, body=None, mount="viewer", **query):
        url, headers = f"{self.origin}/{mount}/api/{name}", {"Authorization": f"Bearer {who}"}
        async with self.session.request(
            "POST" if body else "GET", url, params=query, json=body, headers=headers
        ) as sent:
            return sent.status, await sent.text()


@pytest_asyncio.fixture(loop_scope="session")
async def team():
    app = server.create_app(Worker([Agent("unused")]), auth=auth)
    app.mount("/viewer", create_app(auth=auth))
    app.mount("/readers", create_app(auth=auth, allow_readers=True))
    running = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="warning", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(running.serve([listener]))
        async with aiohttp.ClientSession() as session:
            yield Team(f"http://127.0.0.1:{listener.getsockname()[1]}", session)
        running.should_exit = True
        await serving


async def two_tenants():
    """Each has a run that waits, one that was approved, and a hold. All that is Globex's has its name in it."""
    items = {}
    for tenant in ("acme", "globex"):
        limits = [Limit(9, per="tenant"), Limit(9, per=f"{tenant}_user")]
        pay = tool(lambda note: "Paid.", name=f"pay_{tenant}", requires_approval=True, limits=limits)
        labels = {"tenant": tenant, f"{tenant}_user": f"user of {tenant}"}

        def brain(request, tenant=tenant):
            return "Done." if request.results else Call(f"pay_{tenant}", {"note": f"=for {tenant}"})

        with Provider(brain) as provider:
            budgets = [Budget(5, per="tenant")]
            agent = Agent(f"{tenant}-desk", llm=provider.model(name=tenant), tools=[pay], budgets=budgets)
            paid = await paused(agent, f"Paid by {tenant}", run_id=f"{tenant}-paid", labels=labels)
            await runs.approve(paid.run_id, paid.pending[0].id, by=f"boss of {tenant}")
            await agent.resume(paid.run_id)
            items[tenant] = (await paused(agent, f"Task of {tenant}", run_id=tenant, labels=labels)).pending[0].id
            await evals.evaluate(agent, [evals.Case(f"Case of {tenant}", "x")], name=f"of {tenant}")
        await runs.hold("other", labels={"tenant": tenant}, reason=f"Audit at {tenant}", by=tenant)
    return items


async def test_on_every_route_a_caller_sees_and_changes_only_their_labels(either, team):
    items = await two_tenants()
    wide = await runs.hold("other", reason="Fraud at globex")
    _, theirs, _ = await runs.holds()
    asked = set()

    async def ask(who, name, body=None, **query):
        asked.add(("POST" if body else "GET", name))
        return await team.ask(who, name, body, **query)

    keys = {"keys": list(items.items())}
    lists = [(name, None, {}) for name in ("header", "runs", "inbox", "spending", "limits", "audit", "audit.csv")]
    for name, body, query in [*lists, ("spending", None, {"by": "tenant"}), ("cards", keys, {})]:
        status, text = await ask("ann", name, body, **query)
        assert status == 200 and "acme" in text and "globex" not in text, name
        assert "globex" in (await ask("admin", name, body, **query))[1], name
    for name, _, _ in lists[1:]:
        assert await ask("ann", name, **{"label.tenant": "globex"}) == (
            400,
            "Those labels belong to someone else.",
        )
    assert "user of globex" not in (await ask("ann", "spending", by="globex_user"))[1]
    assert json.loads((await ask("ann", "header"))[1])["waiting"] == 1
    for name in ("run", "details", "export"):
        assert (await ask("ann", name, run="acme"))[0] == 200
        status, text = await ask("ann", name, run="globex")
        assert (status, text.replace("globex", "none")) == await ask("ann", name, run="none") and status == 404
    assert await ask("ann", "evaluations") == (200, "[]")
    asked.add(("GET", "evaluation"))
    async with team.session.get(
        f"{team.origin}/viewer/api/evaluation?name=x", headers={"Authorization": "Bearer ann"}
    ) as sent:
        assert sent.status == 403

    assert (await ask("ann", "decide", {"run": "globex", "pending": items["globex"], "action": "approve"}))[0] == 400
    assert [(await ask("ann", "release", {"id": hold.id}))[0] for hold in (theirs, wide)] == [409, 403]
    assert (await ask("ann", "hold", {"labels": GLOBEX}))[0] == 400
    assert (await ask("ann", "hold", {"reason": "Ours"}))[0] == 204
    assert [dict(hold.labels) for hold in await runs.holds()] == [ACME, GLOBEX, {}, ACME]
    assert len(await runs.pending()) == 2
    assert asked == ROUTES.keys()


async def test_who_is_let_in(team):
    for method, name in ROUTES:
        body = {"a": 1} if method == "POST" else None
        assert [(await team.ask(who, name, body))[0] for who in ("nobody", "customer")] == [401, 403]
    items = await two_tenants()
    approval = {"run": "acme", "pending": items["acme"], "action": "approve"}
    assert "Task of acme" in (await team.ask("customer", "inbox", mount="readers"))[1]
    assert "You may not" in (await team.ask("customer", "decide", approval, mount="readers"))[1]
    for name, body in (("hold", {"reason": "x"}), ("release", {"id": (await runs.holds())[0].id})):
        assert (await team.ask("customer", name, body, mount="readers"))[0] == 403
    url, headers = f"{team.origin}/viewer/api/decide", {"Authorization": "Bearer ann"}
    async with team.session.post(url, data=json.dumps(approval), headers=headers) as as_a_form_would:
        assert as_a_form_would.status == 415
    assert (await team.ask("ann", "decide", approval | {"text": "x" * 2**20}))[0] == 413
    assert len(await runs.pending()) == 2
    with pytest.raises(Exception, match="auth must be a function"):
        create_app(auth=None)


async def test_signing_in_deciding_holding_and_auditing(team, browser):
    await two_tenants()
    async with page_in(browser, team.origin) as page:
        await page.goto(f"{team.origin}/viewer#inbox=all")
        for token, then in (("wrong", "was not accepted"), ("ann", "Task of acme")):
            await page.get_by_label("Your token").fill(token)
            await page.keyboard.press("Enter")
            await expect(page.locator("main")).to_contain_text(then)
        await expect(page.locator("#caller")).to_contain_text("ann@acme.example · finance · acme")
        await button(page, "Approve").press("Enter")
        await expect(page.locator(".outcome")).to_have_text("Approved by ann@acme.example.")

        await page.get_by_role("link", name="On hold: calls of other in runs with tenant=acme").click()
        page.on("dialog", lambda dialog: dialog.accept())
        await button(page, "Release").click()
        await expect(page.locator("#holds")).to_be_empty()
        await page.get_by_label("Reason").fill("=1+1")
        await page.keyboard.press("Enter")
        await expect(page.locator("#holds")).to_contain_text("all side effects in runs with tenant=acme · =1+1")
        assert await fits_a_phone(page)

        await page.get_by_role("link", name="Audit").click()
        await expect(page.locator(".event").first).to_have_text("hold")
        await expect(page.locator(".audit tbody tr").nth(2)).to_contain_text("ann@acme.example as finance")
        assert await fits_a_phone(page)
        async with page.expect_download() as download:
            await page.get_by_role("link", name="Download CSV").click()
        text = (await (await download.value).path()).read_text("utf-8-sig")
        *_, approved, released, held = csv.DictReader(io.StringIO(text))
        assert [(row["kind"], row["by"]) for row in (approved, released, held)] == [
            (kind, "ann@acme.example") for kind in ("approved", "release", "hold")
        ]
        assert (approved["roles"], held["reason"]) == ("finance", "'=1+1") and "globex" not in text

        await button(page, "Sign out").click()
        await expect(page.get_by_label("Your token")).to_be_visible()
        await update(page)
