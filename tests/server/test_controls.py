"""Approval policies, holds and the audit record, as callers meet them."""

import sqlite3
from contextlib import closing

import pytest
from playwright.async_api import expect

from surefoot import Agent, Approval, runs, tool
from surefoot.server import Caller, create_app
from surefoot.testing import FunctionModel
from surefoot.worker import Worker
from tests.fleet.waiting import until
from tests.server import desk
from tests.server.conftest import ag_ui, ai_sdk, completion, path_of
from tests.server.test_access import approved_part
from tests.server.test_chat_page import button
from tests.support.browser import open_page

ACME = {"tenant": "acme"}
CALLERS = {name: Caller(name, ACME, can_approve=True, roles=["finance"]) for name in ("rita", "ann", "bob")} | {
    "sam": Caller("sam", ACME, can_approve=True),
    "kim": Caller("kim", ACME | {"customer": "kim"}),
    "root": Caller("root", can_approve=True),
}
APPROVE = {"verdict": "approve"}


@pytest.fixture
def paid():
    return []


@pytest.fixture
async def rita(serve, paid):
    @tool(requires_approval=Approval(count=2, role="finance", editable=True))
    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        return "Paid."

    model = FunctionModel(lambda said, _: "Done." if said[-1]["role"] == "tool" else desk.call("pay", amount=25_000))
    worker = Worker([Agent("desk", llm=model, tools=[pay])])
    app = create_app(worker, auth=lambda request: CALLERS.get(request.headers.get("authorization", "")[7:]))
    return (await serve(app)).as_("rita")


async def test_the_requester_comes_from_auth_on_every_route_and_cannot_approve(rita):
    await rita.say("Pay")
    await rita.ok("/agents/desk/ag-ui", ag_ui("Pay", "a"))
    await rita.ok("/agents/desk/ai-sdk", ai_sdk("Pay", "b"))
    await rita.ok("/v1/chat/completions", completion("Pay"))
    items = await rita.ok("/pending")
    for item in items:
        pause = f"{item['run_id']}.1.{item['id']}"
        resume = [{"interruptId": pause, "status": "resolved", "payload": {"approved": True}}]
        for who in ("rita", "sam"):
            for path, body in [
                (path_of(item), APPROVE),
                ("/agents/desk/ag-ui", ag_ui(resume=resume)),
                ("/agents/desk/ai-sdk", {"id": "b", "messages": [approved_part(pause)]}),
            ]:
                assert await rita.as_(who).refused(path, body) == (403, "forbidden")
            reply = await rita.as_(who).ok(
                "/cards", {"run": item["run_id"], "pending": item["id"], "action": "approve"}
            )
            assert reply["problem"] == reply["card"]["objection"]
    assert [item.approvals for item in await runs.pending()] == [[]] * 4


async def test_two_people_approve_what_they_saw_and_a_hold_keeps_the_approval(each_journal, rita, paid):
    ann, bob, root = map(rita.as_, ("ann", "bob", "root"))
    events = await rita.ok("/agents/desk/ag-ui", ag_ui("Pay"))
    (interrupt,) = events[-1]["outcome"]["interrupts"]
    item = interrupt["metadata"]["surefoot"]
    for _ in range(2):
        (now,) = (await ann.ok(path_of(item), APPROVE))["pending"]
        assert (now["approvals"], now["needs"], now["roles"]) == (["ann"], 2, ["finance"])
    (now,) = (await bob.ok(path_of(item), APPROVE | {"arguments": {"amount": 99_000}}))["pending"]
    assert (now["approvals"], now["arguments"]) == (["bob"], {"amount": 99_000})

    assert [len((await rita.as_(who).ok("/cards"))["waiting"]) for who in ("ann", "bob", "sam")] == [1, 0, 0]

    # Ann's clients still show 25,000.
    resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}}]
    assert await ann.refused("/agents/desk/ag-ui", ag_ui(resume=resume)) == (422, "invalid_request")
    assert await ann.refused(path_of(item), APPROVE | {"version": item["version"]}) == (422, "invalid_request")

    own, wider = [await client.ok("/holds", {"tool": "pay", "reason": "Fraud?"}) for client in (bob, root)]
    assert (own["labels"], own["by"], await root.ok("/holds")) == (ACME, "bob", [own, wider])
    assert await ann.ok("/holds") == [own, wider | {"reason": "", "by": None}]  # It may be about other tenants.
    assert await ann.refused("/audit?label=tenant") == (422, "invalid_request")
    assert await ann.refused("/audit?label=tenant=other") == (403, "forbidden")
    await ann.ok(path_of(item), APPROVE | {"version": now["version"]})
    (held,) = (await rita.events(item["run_id"]))[-1]["pending"]
    assert (held["kind"], held["can_decide"], paid) == ("held", False, [])
    assert await ann.refused(path_of(held), APPROVE) == (422, "invalid_request")
    assert await ann.refused(f"/holds/{wider['id']}", method="DELETE") == (403, "forbidden")
    for client, hold in ((ann, own), (root, wider)):
        await client.ok(f"/holds/{hold['id']}", method="DELETE")

    async def is_done():
        return (await rita.ok(f"/runs/{item['run_id']}"))["status"] == "done"

    await until(is_done)
    records = (await ann.ok("/audit"))["records"]
    assert paid == [99_000] and records[-1]["requested_by"] == "rita"
    assert [f"{record['kind']} {record['by']}" for record in records] == [
        *("approved ann", "voided ann", "approved bob", "hold bob", "approved ann", "release ann", "call None")
    ]
    page = await ann.ok("/audit?limit=5")
    assert (await ann.ok(f"/audit?before={page['before']}"))["records"] + page["records"] == records
    assert (await root.ok("/audit/verify"))["head"] == await runs.verify_audit()


async def test_a_changed_audit_record_is_named(rita, db):
    root = rita.as_("root")
    await root.ok("/holds", {})
    with closing(sqlite3.connect(db)) as journal, journal:
        journal.execute("UPDATE audit SET at = at + 1")
    assert await root.refused("/audit/verify") == (409, "not_verified")


async def test_a_card_shows_who_has_approved_and_who_is_still_needed(rita, paid):
    item, _ = await rita.paused("Pay", conversation_id="c")
    async with open_page(rita.url) as page:
        card = page.locator("surefoot-card")
        await page.goto(f"{rita.url}/#token=rita&chat=c")
        await expect(card).to_contain_text("It needs 2 people with the role finance.You asked for this")
        await expect(card.get_by_role("button")).to_have_text(["Deny", "Withdraw this request"])

        await page.goto(f"{rita.url}/#token=ann")
        await button(page, "Inbox 1").click()
        await button(card, "Approve").dblclick()
        await expect(card).to_contain_text("Approved by ann. It needs 1 more person with the role finance.")
        await expect(button(card, "Approve")).to_have_count(0)
        await rita.as_("bob").ok(path_of(item), APPROVE)
        await expect(card).to_contain_text("Approved by ann and bob.")
        await until(lambda: paid)
