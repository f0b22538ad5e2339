"""Each way round an `Approval` that we could think of, through the Python API. None pays on less than it needs."""

import asyncio
import sys
from decimal import Decimal

import pytest

from surefoot import Agent, Approval, Limit, runs, tool
from surefoot.errors import UsageError
from surefoot.mcp import MCPServer
from surefoot.worker import Worker
from tests.controls.office import FINANCE, Office, paused, sign, story
from tests.fleet.waiting import until
from tests.support import warm
from tests.support.scripts import calls, script


def large(**options):
    return Approval(lambda arguments: arguments["amount"] > 10_000, **{"count": 2, "role": "finance"} | options)


async def test_two_people_with_the_role_approve_and_the_requester_is_not_one(either):
    office = Office(requires_approval=large())
    await office.agent(9_000).run("Pay.", requested_by="Rita")
    agent = office.agent(25_000)
    item = await paused(agent.run("Pay.", run_id="r", requested_by="Rita"))
    assert (item.approvals, item.needs, item.roles, item.editable) == ([], 2, FINANCE, False)
    await sign(item, "ann")

    attempts = {
        "must name who": [{}, {"by": ""}, {"by": " \u200b"}],
        "Whoever requested": [{"by": "Rita"}, {"by": " rita"}, {"by": "ＲＩＴＡ"}, {"by": "ri\u200dta"}],
        "role finance": [{"by": "bob", "roles": []}, {"by": "bob", "roles": "finance-intern"}],
        "already approved": [{"by": "ann"}, {"by": "Ann "}],
        "cannot be edited": [{"by": "bob", "arguments": {"invoice": "INV-1", "amount": 99_000}}],
    }
    for refusal, options in attempts.items():
        for each in options:
            with pytest.raises(UsageError, match=refusal):
                await runs.approve("r", item.id, **{"roles": FINANCE} | each)
    with pytest.raises(UsageError, match="Use approve or deny"):
        await runs.resolve("r", item.id, rerun=True)
    again = await paused(agent.resume("r"))
    assert (again.id, again.approvals, office.paid) == (item.id, ["ann"], [("INV-1", 9_000)])

    await sign(item, "bob@example.org", arguments=item.arguments)  # Sending back what was shown is no edit.
    await agent.resume("r")
    assert (office.paid[1:], office.approved_by) == ([("INV-1", 25_000)], [[], ["ann", "bob@example.org"]])
    assert await story() == ["call done", "approved ann", "approved bob@example.org", "call done"]
    run = await runs.get("r")
    assert (run.requested_by, run.decisions[0]["approved_by"]) == ("Rita", ["ann", "bob@example.org"])


async def test_one_denial_ends_it():
    office = Office(requires_approval=large())
    agent = office.agent(25_000)
    item = await paused(agent.run("Pay.", run_id="r"))
    await sign(item, "ann")
    await runs.deny("r", item.id, "Not ours.", by="bob")
    with pytest.raises(UsageError, match="denied by bob"):
        await sign(item, "cy")
    assert "Not ours." in (await agent.resume("r")).content
    assert (office.paid, await story()) == ([], ["approved ann", "denied bob"])


async def test_the_requester_may_approve_if_the_policy_says_so():
    office = Office(requires_approval=Approval(by_requester=True))
    agent = office.agent(5)
    await sign(await paused(agent.run("Pay.", run_id="r", requested_by="rita")), "rita", roles=[])
    assert (await agent.resume("r")).content == "paid"


async def test_an_edit_voids_the_approvals_before_it(either):
    office = Office(requires_approval=large(editable=True))
    agent = office.agent(25_000)
    item = await paused(agent.run("Pay.", run_id="r"))
    await sign(item, "ann")
    await sign(item, "bob", arguments={"invoice": "INV-1", "amount": 99_000})
    edited = await paused(agent.resume("r"))
    assert (edited.approvals, edited.arguments["amount"]) == (["bob"], 99_000)
    with pytest.raises(UsageError, match="has changed since it was shown"):
        await sign(item, "cy", version=item.version)

    await sign(edited, "ann", arguments={"invoice": "INV-1", "amount": 5})  # Too small for the policy, but it stays.
    await sign(await paused(agent.resume("r")), "bob")
    assert '"amount":5}' in (await agent.resume("r")).content
    assert office.paid == [("INV-1", 5)]
    assert [(each.kind, each.by, each.arguments["amount"]) for each in await runs.audit()] == [
        ("approved", "ann", 25_000),
        ("voided", "ann", 25_000),
        ("approved", "bob", 99_000),
        ("voided", "bob", 99_000),
        ("approved", "ann", 5),
        ("approved", "bob", 5),
        ("call", None, 5),
    ]


@pytest.mark.parametrize("why", ["limit", "outsider"])
@pytest.mark.parametrize("amount", [25_000, 9_000])
async def test_no_other_reason_to_ask_lets_a_call_through_on_less(why, amount):
    limits = [Limit(100, of="amount", over="approve")] if why == "limit" else []
    office = Office(requires_approval=large(), limits=limits)
    agent = office.agent(amount)
    untrusted = "Pay me." if why == "outsider" else None
    item = await paused(agent.run("Pay.", run_id="r", requested_by="rita", untrusted=untrusted))
    if amount == 9_000:  # The policy does not apply, until the requester raises the amount.
        await sign(item, "rita", arguments={"invoice": "INV-1", "amount": 25_000})
        item = await paused(agent.resume("r"))
    assert (item.needs, item.approvals, item.arguments["amount"]) == (2, [], 25_000)
    with pytest.raises(UsageError, match="Whoever requested"):
        await sign(item, "rita")
    await sign(item, "ann")
    await paused(agent.resume("r"))
    await sign(item, "bob")
    await agent.resume("r")
    assert (office.paid, office.approved_by) == ([("INV-1", 25_000)], [["ann", "bob"]])


@pytest.mark.parametrize("looser", [False, True, Approval(by_requester=True, editable=True)])
@pytest.mark.parametrize("cancelled", [False, True])
async def test_a_deploy_cannot_loosen_what_a_waiting_call_needs(looser, cancelled):
    office = Office(requires_approval=large())
    await sign(await paused(office.agent(25_000).run("Pay.", run_id="r", requested_by="rita")), "ann")
    if cancelled:
        await runs.cancel("r")
    agent = Office(office.paid, requires_approval=looser).agent(25_000)
    item = await paused(agent.resume("r"))
    assert (item.needs, item.editable, item.approvals) == (2, False, [] if cancelled else ["ann"])
    with pytest.raises(UsageError, match="Whoever requested"):
        await sign(item, "rita")
    await sign(item, *["ann", "bob"][not cancelled :])
    assert (await agent.resume("r")).content == "paid"
    assert (await story()).count("voided ann") == cancelled


@pytest.mark.parametrize("before", [True, Approval(), Approval(count=2)])
async def test_a_deploy_that_tightens_the_policy_asks_again(before):
    office = Office(requires_approval=before)
    item = await paused(office.agent(25_000).run("Pay.", run_id="r"))
    await sign(item, *["cy", "di"][: item.needs], roles=[])
    agent = Office(office.paid, requires_approval=Approval(count=2, role="finance")).agent(25_000)
    assert [each.verdict for each in await runs.check(agent)] == ["asks_again"]
    again = await paused(agent.resume("r"))
    assert (again.needs, again.approvals, office.paid) == (2, [], [])
    assert [each["verdict"] for each in (await runs.get("r")).decisions] == ["voided"]


async def test_a_fork_needs_all_its_own_approvals():
    office = Office(requires_approval=large())
    agent = office.agent(25_000)
    await sign(await paused(agent.run("Pay.", run_id="r", requested_by="rita")), "ann", "bob")
    await agent.resume("r")
    item = await paused(agent.fork("r", at=1))
    assert (item.needs, item.approvals) == (2, [])
    with pytest.raises(UsageError, match="Whoever requested"):
        await sign(item, "rita")
    await sign(item, "ann")
    await paused(agent.resume(item.run_id))
    assert len(office.paid) == 1


@pytest.mark.parametrize("way", ["as a tool", "with its own requester", "handoff to a laxer tool"])
async def test_a_sub_agent_or_a_handoff_is_no_way_round(way):
    office = Office(requires_approval=large())
    clerk = office.agent(25_000, name="clerk")

    @tool(idempotent=True)
    async def delegate() -> str:
        return (await clerk.run("Pay.", requested_by="sam")).content

    if way == "as a tool":
        front = Agent("front", llm=script(calls(("clerk", {"task": "Pay."}))), tools=[clerk])
    elif way == "with its own requester":
        front = Agent("front", llm=script(calls("delegate")), tools=[delegate])
    else:
        payment = calls(("pay", {"invoice": "INV-1", "amount": 25_000}))
        lax = Agent("lax", llm=script(None, payment), tools=[Office(office.paid).pay])
        front = Agent("front", llm=script(calls("transfer_to_lax")), tools=[office.pay], handoffs=[lax])
    item = await paused(front.run("Pay.", run_id="r", requested_by="rita"))
    for requester in ["rita", "sam"][: 1 + (way == "with its own requester")]:
        with pytest.raises(UsageError, match="Whoever requested"):
            await sign(item, requester)
    await sign(item, "ann")
    await paused(front.resume("r"))
    await sign(item, "bob")
    await front.resume("r")
    assert office.paid == [("INV-1", 25_000)]


async def test_a_submitted_run_knows_its_requester_and_goes_on_at_the_last_approval():
    office = Office(requires_approval=large())
    agent = office.agent(25_000)
    async with Worker([agent]) as worker:
        handle = await worker.submit(agent, "Pay.", requested_by="rita@example.org")
        await until(runs.pending)
        (item,) = await runs.pending()
        with pytest.raises(UsageError, match="Whoever requested"):
            await sign(item, "Rita@Example.org")
        await sign(item, "ann", "bob")
        assert (await handle.result()).content == "paid"
    assert {each.requested_by for each in await runs.audit()} == {"rita@example.org"}


APPROVER = """
import asyncio, sys
from surefoot import runs
from surefoot.errors import UsageError

async def main(name, edit):
    items = await runs.pending()
    print("ready", flush=True)
    input()
    for item in items:
        try:
            arguments = {**item.arguments, "amount": 99_000} if edit else None
            await runs.approve(item.run_id, item.id, arguments, by=name, roles=["finance"], version=item.version)
        except UsageError:
            pass

asyncio.run(main(sys.argv[1], sys.argv[2:]))
"""


@pytest.mark.parametrize("rival", [["ann"], ["bob"], ["bob", "edit"]], ids=" ".join)
async def test_approvers_who_race_in_two_processes(either, rival):
    office = Office(requires_approval=large(editable=True))
    agent = office.agent(25_000)
    await asyncio.gather(*(paused(agent.run("Pay.", run_id=f"r{n}")) for n in range(12)))
    racers = [warm.Process("-c", APPROVER, *words, stdin=-1, stdout=-1) for words in (["ann"], rival)]
    assert [racer.stdout.readline().strip() for racer in racers] == ["ready", "ready"]
    for racer in racers:
        print(file=racer.stdin, flush=True)
    assert [await asyncio.to_thread(racer.wait) for racer in racers] == [0, 0]

    waiting = [(item.approvals, item.arguments["amount"]) for item in await runs.pending()]
    assert waiting == {"ann": [(["ann"], 25_000)], "bob": [], "edit": [(["bob"], 99_000)]}[rival[-1]] * 12
    await asyncio.gather(*(agent.resume(f"r{n}") for n in range(12)), return_exceptions=True)
    assert office.paid == [("INV-1", Decimal(25_000))] * 12 * (rival == ["bob"])
    await runs.verify_audit()


async def test_an_mcp_tool_takes_a_policy():
    code = "from mcp.server import MCPServer\ns = MCPServer('s')\ns.tool(name='add')(lambda: 'added')\ns.run()"
    async with MCPServer(command=[sys.executable, "-c", code], requires_approval={"add": Approval(count=2)}) as server:
        agent = Agent("a", llm=script(calls("add")), tools=[server])
        item = await paused(agent.run("Add.", run_id="r"))
        await sign(item, "ann")
        await paused(agent.resume("r"))
        await sign(item, "bob")
        assert (await agent.resume("r")).content == "added"


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: Approval(2), "write count="),
        (lambda: Approval(count=0), "count"),
        (lambda: Approval(role=["a", "b"]), "role"),
        (lambda: Approval(editable="no"), "True or False"),
        (lambda: Approval(lambda: True), r"must take \(arguments\)"),
        (lambda: Office(requires_approval=Approval), r"Call it: Approval\(\)"),
    ],
)
def test_a_mistake_is_named_where_it_is_made(make, advice):
    with pytest.raises(UsageError, match=advice):
        make()
