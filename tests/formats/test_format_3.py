"""What format 3 added to the journal opens, and still holds, in this release.

`python -m tests.formats.test_format_3` makes the samples in format-3/. Never remake them once they are released.
"""

import asyncio
import json
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from surefoot import Agent, Approval, Happened, Limit, RunContext, configure, open_run, runs, tool
from surefoot.cli import main
from surefoot.errors import RunPaused, UsageError
from surefoot.journal.migrations import schema
from surefoot.journal.reading import export
from surefoot.testing import FunctionModel, replay
from surefoot.worker import Worker
from tests.formats import test_cut_off
from tests.formats.make_samples import dump, restore
from tests.support.scripts import calls, results, since_task, task_of

FOLDER = Path(__file__).parent / "format-3"
KEY = "the key of the samples"
ACME = {"tenant": "acme"}
FINANCE = ["finance"]
REQUESTS = {
    "large": ("pay", {"invoice": "large", "amount": 25_000}),
    "small": ("pay", {"invoice": "small", "amount": 20}),
    "held": ("pay", {"invoice": "held", "amount": 20}),
    "restored": ("pay", {"invoice": "restored", "amount": 20}),
    "lost": ("wire", {}),
    "ledger": ("ledger", {}),
}


def obey(messages, info):
    """Makes the call that the task's first word stands for, and answers with the start of its result."""
    if done := results(since_task(messages)):
        return done[-1][:40]
    return calls(REQUESTS[task_of(messages).split()[0]])


class Payables:
    def __init__(self, wired_keys=None):
        """With no `wired_keys`, the bank cannot say what it has received."""
        self.acts = []
        self.limit = Limit(1, per="invoice")
        policy = Approval(when=lambda arguments: arguments["amount"] > 10_000, count=2, role="finance")

        @tool(requires_approval=policy, limits=[self.limit])
        def pay(invoice: str, amount: int) -> str:
            self.acts.append(invoice)
            return f"Paid {amount} to kim@example.org"

        def look_up(ctx, arguments):
            return Happened("Wired.") if ctx.idempotency_key in (wired_keys or ()) else None

        @tool(reconcile=look_up)
        def wire(ctx: RunContext) -> str:
            self.acts.append(ctx.idempotency_key)
            raise TimeoutError

        @tool(readonly=True)
        def ledger() -> str:
            return "row\n" * 9000

        self.pay = pay
        self.agent = Agent("payables", llm=FunctionModel(obey), tools=[pay, wire, ledger], memory=False)

    async def run(self, name, **options):
        with suppress(RunPaused):
            return await self.agent.run(name, **{"run_id": name, "labels": ACME, "requested_by": "rita"} | options)

    async def own_loop(self, *invoices):
        async with open_run("loop", run_id="keyed", labels=ACME) as run:
            for invoice, amount in invoices:
                await run.call(self.pay, {"invoice": invoice, "amount": amount}, key=invoice)


async def item_of(run_id):
    (item,) = (await runs.get(run_id)).pending
    return item


async def make(db):
    configure(db=db, encryption_key=KEY)
    shop = Payables()
    await Worker([shop.agent]).submit(shop.agent, "restored", run_id="restored", labels=ACME)
    await asyncio.to_thread(CliRunner().invoke, main, ["journal", "restored", "--by", "lee"])
    await runs.release((await runs.holds())[0].id, by="lee")
    for name in ("small", "large", "lost", "ledger"):
        await shop.run(name, conversation_id=f"about {name}")
    await runs.approve("large", (await item_of("large")).id, by="ann@example.org", roles=FINANCE)
    with suppress(RunPaused):
        await shop.own_loop(("first", 1), ("second", 11_000))
    await runs.hold(labels={"tenant": "globex"}, reason="Ask lou@example.org", by="olga")
    await shop.run("held", labels={"tenant": "globex"})
    for run_id in ("small", "ledger"):
        await runs.export(run_id, FOLDER / f"{run_id}.jsonl")
    facts = {"audit_head": await runs.verify_audit(), "wired_key": shop.acts[1]}
    (FOLDER / "journal.json").write_text(json.dumps(facts, indent=2) + "\n")
    (FOLDER / "journal.sql").write_text(dump(db), encoding="utf-8")


@pytest.fixture
def facts(either):
    restore((FOLDER / "journal.sql").read_text(encoding="utf-8"), either)
    configure(encryption_key=KEY)
    return json.loads((FOLDER / "journal.json").read_text())


def test_the_newest_format_has_samples_with_the_tables_that_it_has_now():
    def tables(fill):
        with closing(sqlite3.connect(":memory:")) as db:
            fill(db)
            return sorted(db.execute("SELECT name, sql FROM sqlite_master").fetchall())

    assert FOLDER.name == f"format-{schema.VERSION}" == f"format-{export.VERSION}"
    stored = tables(lambda db: db.executescript((FOLDER / "journal.sql").read_text(encoding="utf-8")))
    assert stored == tables(lambda db: schema.create_tables(db, schema.VERSION)), __doc__


async def test_a_policy_and_the_approvals_so_far_hold(facts):
    shop = Payables()
    item = await item_of("large")
    assert (item.approvals, item.needs) == (["ann@example.org"], 2)
    with pytest.raises(UsageError):
        await runs.approve("large", item.id, by="rita", roles=FINANCE)
    await runs.approve("large", item.id, by="bob", roles=FINANCE)
    assert (await shop.agent.resume("large")).content == "Paid 25000 to kim@example.org"
    assert shop.acts == ["large"] and await shop.limit.used(invoice="small") == 1


async def test_a_hold_is_still_on_and_the_audit_record_verifies(facts):
    shop = Payables()
    assert await runs.verify_audit(facts["audit_head"]) == facts["audit_head"]
    (hold,) = await runs.holds()
    assert hold.reason == "Ask lou@example.org" and await shop.run("held", labels=hold.labels) is None
    await runs.release(hold.id)
    await shop.agent.resume("held")
    assert shop.acts == ["held"] and await runs.verify_audit(facts["audit_head"]) != facts["audit_head"]
    assert {"hold", "release", "approved", "call"} <= {record.kind for record in await runs.audit()}


async def test_doubts_keep_their_keys_and_are_announced(facts):
    shop = Payables([facts["wired_key"]])
    assert (await shop.agent.resume("lost")).content == "Wired."
    told = asyncio.Queue()
    async with Worker([shop.agent], notify=told.put):
        waiting = {(await told.get()).run_id for _ in range(4)}
    assert waiting == {"large", "held", "keyed", "restored"}
    assert (await item_of("restored")).kind == "unknown_outcome" and shop.acts == []


async def test_a_run_with_keys_goes_on_from_the_middle(facts):
    shop = Payables()
    for name in ("ann", "bob"):
        await runs.approve("keyed", (await item_of("keyed")).id, by=name, roles=FINANCE)
    await shop.own_loop(("second", 11_000), ("first", 1))
    assert shop.acts == ["second"] and (await runs.get("keyed")).status == "done"


async def test_exports_replay():
    shop = Payables()
    for run_id, tool_name in (("small", "pay"), ("ledger", "ledger")):
        assert (await replay(shop.agent, FOLDER / f"{run_id}.jsonl")).tool_calls_made == [tool_name]
    assert shop.acts == []


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(make(f"{folder}/journal.db"))
        configure(encryption_key=None)
        asyncio.run(test_cut_off.make(FOLDER, f"{folder}/cut-off.db"))
