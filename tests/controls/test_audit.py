"""The audit record: what is in it, that any change to it is found, and that upkeep is not taken for one."""

import asyncio
import csv
import io
import re
import threading
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from surefoot import Agent, Approval, Limit, Wait, configure, runs, tool
from surefoot.errors import JournalError, OutcomeUnknown, UsageError
from surefoot.journal import open_journal
from surefoot.journal.controls.chain import AuditRow
from surefoot.runs.auditing import audit_csv
from tests.cli.conftest import surefoot
from tests.controls.office import Office, paused, pending_of, sign, sql, story
from tests.support.scripts import calls, script, stored_bytes


async def pay_for(customer, **options):
    """Three records: two approvals and the call."""
    office = Office(requires_approval=Approval(count=2))
    reply = calls(("pay", {"invoice": f"{customer}-invoice for {customer}@example.org", "amount": 5}))
    agent = Agent("payables", llm=script(reply), tools=[office.pay], memory=False)
    options = {"run_id": f"{customer}-run", "labels": {"customer": customer}} | options
    item = await paused(agent.run("Pay.", requested_by=f"{customer}@example.org", **options))
    await sign(item, "ann", "bob@example.org")
    await agent.resume(item.run_id)


async def test_a_record_says_who_did_what_with_masked_arguments(either):
    began = datetime.now(UTC)
    await pay_for("walrus")
    between = datetime.now(UTC)
    await pay_for("o_ter")
    ann, bob, call = await runs.audit(labels={"customer": "walrus"})
    assert (ann.kind, ann.by, ann.roles, bob.by) == ("approved", "ann", ["finance"], "bob@example.org")
    assert (call.kind, call.outcome, call.tool, call.run_id) == ("call", "done", "pay", "walrus-run")
    assert (call.approved_by, call.requested_by) == (["ann", "bob@example.org"], "walrus@example.org")
    assert re.fullmatch(r"walrus-invoice for \[EMAIL_\w+\]", call.arguments["invoice"])
    assert began <= ann.at <= bob.at <= call.at <= between and ann.effect == call.effect

    everything = await runs.audit()
    assert await runs.audit(since=between) == everything[3:] == await runs.audit(limit=3, tool="pay")
    assert await runs.audit(limit=2, before=everything[3].id) == [bob, call]
    for customer in ("WALRUS", "w_lrus", "%"):
        assert await runs.audit(labels={"customer": customer}) == []
    assert await runs.audit(tool="refund") == []


async def test_each_outcome_has_one_record_and_a_look_up_has_none():
    errors = [OutcomeUnknown("No word."), OutcomeUnknown("No word."), KeyError()]

    def pay() -> str:
        raise errors.pop(0)

    tools = [pay, tool(lambda: 1, name="look", readonly=True), tool(lambda: Wait(prompt="Sure?"), name="ask")]
    agent = Agent("a", llm=script(calls("look", "pay"), calls("pay"), calls("ask")), tools=tools)
    await runs.resolve("r", (await paused(agent.run("Go.", run_id="r"))).id, rerun=True, by="ann")
    await runs.resolve("r", (await paused(agent.resume("r"))).id, result="Paid.", by="bob")
    await runs.answer("r", (await paused(agent.resume("r"))).id, "Yes.")
    await agent.resume("r")
    await agent.resume("r")
    assert await story() == [
        *("call in_doubt", "resolved ann did_not_happen", "call in_doubt", "resolved bob happened", "call done"),
        *("call failed", "call done"),
    ]


async def test_a_doubt_that_nobody_settles_is_on_record_once_with_its_approver(either):
    @tool(requires_approval=True)
    def pay(amount: int) -> str:
        raise OutcomeUnknown("No word.")

    agent = Agent("a", llm=script(calls(("pay", {"amount": 5}))), tools=[pay])
    await runs.approve("r", (await paused(agent.run("Go.", run_id="r"))).id, by="ann")
    for _ in range(2):
        await paused(agent.resume("r"))
    await runs.cancel("r")
    approval, doubt = await runs.audit()
    assert (doubt.kind, doubt.outcome, doubt.effect) == ("call", "in_doubt", approval.effect)
    assert (doubt.arguments, doubt.approved_by) == ({"amount": 5}, ["ann"])


async def test_a_time_out_a_cancellation_and_a_released_limit_are_recorded():
    office = Office(requires_approval=True, approval_timeout=0.001, limits=[once := Limit(1, per="invoice")])
    agent = office.agent(5)
    with pytest.raises(Exception, match="paused"):
        await agent.run("Pay.", run_id="late")
    await asyncio.sleep(0.002)
    await agent.resume("late")

    agent = Office(requires_approval=True, limits=[once]).agent(5)
    await sign(await paused(agent.run("Pay.", run_id="r")), "ann")
    await runs.cancel("r")
    await runs.cancel("r")
    await sign(await paused(agent.resume("r")), "bob")
    await agent.resume("r")
    await once.release(invoice="INV-1", by="cy")
    assert await story() == [
        *("denied the time-out", "approved ann", "voided ann", "approved bob", "call done", "limit cy released")
    ]
    assert [each["verdict"] for each in (await runs.get("r")).decisions] == ["voided", "approved"]


@pytest.mark.parametrize("how", ["cancelled", "erased"])
async def test_a_side_effect_that_ends_after_its_run_has_its_record(how):
    entered, go = threading.Event(), threading.Event()

    def pay(whom: str) -> str:
        entered.set()
        go.wait(60)
        return "paid"

    agent = Agent("a", llm=script(calls(("pay", {"whom": "walrus"}))), tools=[pay])
    run = asyncio.create_task(agent.run("Go.", labels={"customer": "c1"}))
    await asyncio.to_thread(entered.wait, 60)
    if how == "cancelled":
        run.cancel()
        await asyncio.wait([run])
    else:
        await runs.erase({"customer": "c1"})
    go.set()
    await asyncio.gather(run, return_exceptions=True)
    while "call done" not in await story():
        await asyncio.sleep(0.01)
    expected = (
        [("in_doubt", {"whom": "walrus"}), ("done", {"whom": "walrus"})] if how == "cancelled" else [("done", None)]
    )
    assert [(record.outcome, record.arguments) for record in await runs.audit()] == expected
    await runs.verify_audit()


def changes():
    """Each is statements that tamper with six records, and the first record that they touch."""
    numbers = {"lane": "7", "position": "77", "at": "at + 1"}
    for column in AuditRow._fields:
        value = numbers.get(column, f"COALESCE({column}, '') || ' '")
        yield [f"UPDATE audit SET {column} = {value} WHERE position = 4"], "7-4|0-77|0-4"
    yield ["UPDATE audit SET facts = replace(facts, 'ann', 'eve')"], "0-1"
    yield ["UPDATE vault SET value = 'eve@example.org' WHERE holder = 'audit 0-2'"], "0-2"
    yield ["DELETE FROM vault WHERE holder = 'audit 0-5'"], "0-5"
    for position in (1, 3, 6):
        yield [f"DELETE FROM audit WHERE position = {position}"], f"0-{position}"
    yield ["DELETE FROM audit"], "0-1"
    yield ["DELETE FROM audit_lanes"], "0-1"
    cut_back = "UPDATE audit_lanes SET length = 5, state = (SELECT link FROM audit WHERE position = 5)"
    yield ["DELETE FROM audit WHERE position = 6", cut_back], "0-6"
    swap = [f"UPDATE audit SET position = {new} WHERE position = {old}" for old, new in ((2, 9), (3, 2), (9, 3))]
    yield swap, "0-2"
    blank = "run_id = NULL, conversation_id = NULL, labels = NULL, details = NULL"
    yield [f"UPDATE audit SET {blank}, erased = link || link WHERE position = 3"], "0-3"
    yield [f"INSERT INTO audit SELECT 0, 7, {', '.join(AuditRow._fields[2:])} FROM audit WHERE position = 1"], "0-7"


async def test_any_change_removal_or_reordering_is_found(either):
    await pay_for("walrus")
    await pay_for("otter")
    head = await runs.verify_audit()
    tables = ("audit", "audit_lanes", "vault")
    for table in tables:
        sql(either, f"CREATE TABLE kept_{table} AS SELECT * FROM {table}")
    for statements, first in changes():
        for statement in statements:
            sql(either, statement)
        with pytest.raises(JournalError, match=f"record ({first}) "):
            await runs.verify_audit()
        for table in tables:
            sql(either, f"DELETE FROM {table}")
            sql(either, f"INSERT INTO {table} SELECT * FROM kept_{table}")
        assert await runs.verify_audit(head) == head


async def test_an_earlier_head_shows_a_record_that_was_dropped_or_written_anew(either):
    empty = await runs.verify_audit()
    await pay_for("walrus")
    head = await runs.verify_audit(empty)
    await pay_for("otter")
    assert await runs.verify_audit(head) not in (head, empty)

    sql(either, "DELETE FROM audit")
    sql(either, "DELETE FROM audit_lanes")
    sql(either, "DELETE FROM vault")
    with pytest.raises(JournalError, match="record 0-1 was there at that head"):
        await runs.verify_audit(head)
    await pay_for("seal")
    await runs.verify_audit()
    with pytest.raises(JournalError, match="rewritten"):
        await runs.verify_audit(head)
    with pytest.raises(UsageError, match="head must be"):
        await runs.verify_audit("yesterday")


async def test_a_payment_is_still_recorded_after_tampering(either):
    await pay_for("walrus")
    sql(either, "UPDATE audit_lanes SET length = 1")
    await pay_for("otter")
    assert len(await runs.audit()) == 6


@pytest.mark.parametrize("is_pruned", [False, True])
@pytest.mark.parametrize("by", [{"labels": {"customer": "walrus"}}, {"conversation_id": "walrus-chat"}], ids=str)
async def test_records_outlive_prune_and_an_erasure_blanks_a_customers_part(either, db, is_pruned, by):
    await pay_for("walrus", conversation_id="walrus-chat")
    await pay_for("otter")
    head = await runs.verify_audit()
    before = await runs.audit()
    if is_pruned:
        assert await runs.prune(timedelta(0)) == 2
        assert await runs.audit() == before
    await runs.erase(**by)

    after = await runs.audit()
    assert after[3:] == before[3:] and await runs.verify_audit(head) == head
    assert [(each.erased, each.kind, each.by, each.arguments, each.requested_by) for each in after[:3]] == [
        (True, each.kind, each.by, None, None) for each in before[:3]
    ]
    assert "walrus" not in repr(after) and b"walrus" not in stored_bytes(db)


async def test_a_customer_who_approved_their_own_call_is_erased_too(db):
    agent = Office(requires_approval=True).agent(5)
    await sign(await paused(agent.run("Pay.", run_id="r", labels={"c": "1"}, requested_by="walrus")), "walrus")
    await agent.resume("r")
    assert await story() == ["approved walrus", "call done"]
    await runs.erase({"c": "1"})
    await runs.verify_audit()
    assert await story() == ["approved", "call done"] and b"walrus" not in stored_bytes(db)


async def test_a_new_key_is_no_change(either, db, monkeypatch):
    await pay_for("walrus")
    head = await runs.verify_audit()
    before = await runs.audit()
    first, second = "the first secret key", "the second secret key"
    for keys in (first, f"{second},{first}"):
        monkeypatch.setenv("SUREFOOT_ENCRYPTION_KEY", keys)
        surefoot("rekey")
    configure(encryption_key=second)
    assert await runs.verify_audit(head) == head and await runs.audit() == before
    assert b"example.org" not in stored_bytes(db)


async def test_commits_do_not_wait_for_each_others_records(postgres, monkeypatch):
    monkeypatch.setenv("SUREFOOT_DB", url := postgres.schema())
    await pay_for("walrus")
    head = await runs.verify_audit()
    with psycopg.connect(url) as slow:
        slow.execute("SELECT * FROM audit_lanes FOR UPDATE")  # As a commit does that has added a record.
        await pay_for("otter")
    await pay_for("seal")
    records = await runs.audit()
    assert [each.id for each in records] == ["0-1", "0-2", "0-3", "1-1", "1-2", "1-3", "0-4", "0-5", "0-6"]
    assert await runs.audit(limit=4, before="0-5") == records[3:7]
    head = await runs.verify_audit(head)
    sql(url, "DELETE FROM audit WHERE lane = 1; DELETE FROM audit_lanes WHERE lane = 1")
    with pytest.raises(JournalError, match="record 1-1 "):
        await runs.verify_audit(head)


async def test_a_commit_with_an_outcome_and_a_voided_approval_keeps_the_chain_whole(either):
    agent = Office(requires_approval=True).agent(5, 6)
    good, bad = await pending_of(agent.run("Pay.", run_id="r"))
    await sign(good, "ann")
    await sign(bad, "ann", arguments={"amount": "abc"})
    await paused(agent.resume("r"))
    assert sorted((await story())[2:]) == ["call done", "voided ann"] and await runs.verify_audit()


async def test_a_commit_that_is_sent_twice_adds_its_records_once(monkeypatch):
    database = (await open_journal()).db
    commit = database.commit
    monkeypatch.setattr(database, "commit", lambda work: (commit(work), commit(work))[1])
    await pay_for("walrus")
    await runs.release((await runs.hold(by="olga")).id, by="olga")
    assert await story() == ["approved ann", "approved bob@example.org", "call done", "hold olga", "release olga"]


async def test_long_records_are_read_a_page_at_a_time(monkeypatch):
    monkeypatch.setattr("surefoot.journal.reading.audit.PAGE", 2)
    monkeypatch.setattr("surefoot.runs.auditing.PAGE", 2)
    monkeypatch.setattr("surefoot.runs.auditing._CHUNK", 100)
    await Office().agent(*range(7)).run("Pay.", labels={"c": "1"})
    assert [each.id for each in await runs.audit(limit=5)] == ["0-3", "0-4", "0-5", "0-6", "0-7"]
    assert "".join([text async for text in audit_csv()]).count("\n") == 8
    await runs.erase({"c": "1"})
    assert [each.erased for each in await runs.audit()] == [True] * 7 and (await runs.verify_audit()).startswith("7-")


@pytest.mark.parametrize("separator", [",", ";", "\t"])
async def test_no_cell_of_the_csv_can_become_a_formula(separator):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", "  =1", "\uff1d1", 'a";=1;"', "a\t=1", "a\n=1", 'x",=1,"']
    for text in texts:
        await runs.hold(reason=text, by=text)
    await runs.hold(reason="Søren said no", tool="=tool", labels={"a": ";=1"})
    text = "".join([piece async for piece in audit_csv()]).removeprefix("\ufeff")
    cells = [cell for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator) for cell in row]
    assert [cell for cell in cells if cell.strip('" \t\r\n').startswith(("=", "+", "-", "@", "\uff1d"))] == []
    rows = list(csv.DictReader(io.StringIO(text, newline="")))
    assert (len(rows), rows[0]["reason"], rows[-1]["reason"]) == (len(texts) + 1, "'=1+1", "Søren said no")
