"""A payments office: one tool, an agent that calls it, and a ledger of what was paid."""

import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest

from surefoot import Agent, RunContext, runs, tool
from surefoot.errors import RunPaused
from tests.support.scripts import calls, script
from tests.support.servers import query

FINANCE = ["finance"]


class Office:
    """A new Office on the same `paid` list stands for a deploy."""

    def __init__(self, paid=None, **options):
        self.paid = [] if paid is None else paid
        self.approved_by = []

        async def pay(ctx: RunContext, invoice: str, amount: Decimal) -> str:
            self.paid.append((invoice, amount))
            self.approved_by.append(ctx.approved_by)
            return "paid"

        self.pay = tool(pay, **options)

    def agent(self, *amounts, name="payables", **options):
        """It pays each amount, all in one reply."""
        reply = calls(*(("pay", {"invoice": f"INV-{n}", "amount": amount}) for n, amount in enumerate(amounts, 1)))
        return Agent(name, llm=script(reply), tools=[self.pay], memory=False, planning="never", **options)


async def pending_of(work):
    with pytest.raises(RunPaused) as raised:
        await work
    assert raised.value.pending == (await runs.get(raised.value.run_id)).pending
    return raised.value.pending


async def paused(work):
    (item,) = await pending_of(work)
    return item


async def sign(item, *names, roles=FINANCE, **options):
    for name in names:
        await runs.approve(item.run_id, item.id, by=name, roles=roles, **options)


async def story(**filters):
    """The audit record in short."""
    return [" ".join(filter(None, (each.kind, each.by, each.outcome))) for each in await runs.audit(**filters)]


def sql(where, statement):
    """Go behind Surefoot's back."""
    if where.startswith("postgres"):
        return query(where, statement)
    with closing(sqlite3.connect(where)) as db, db:
        return db.execute(statement).fetchall()
