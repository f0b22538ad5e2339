"""What the worker processes of the tests serve. They note their side effects in a file in the test's folder."""

import asyncio
import json
import os
from pathlib import Path

from surefoot import Agent, Model, Price, RunContext, tool
from surefoot.testing import FunctionModel


def note(ctx, what):
    with open("ledger", "a") as ledger:
        ledger.write(f"{ctx.run_id} {what} {os.getpid()}\n")


async def charge(ctx: RunContext):
    """Has its effect, then waits for as long as there is a file named `hold`."""
    note(ctx, "charge")
    await asyncio.sleep(0.05)
    while Path("hold").exists():
        await asyncio.sleep(0.05)


def ship(ctx: RunContext):
    note(ctx, "ship")
    return f"Parcel {ctx.idempotency_key}"


@tool(requires_approval=True)
def refund(ctx: RunContext):
    note(ctx, f"refund-{ctx.deps}")


async def brain(messages, info):
    """Calls the tools that the task names, one in each turn."""
    await asyncio.sleep(0.05)
    named = next(m["content"] for m in messages if m["role"] == "user").split()
    left = named[sum(m["role"] == "tool" for m in messages) :]
    return {"tool_calls": [{"name": left[0]}]} if left else "Done."


def deps():
    return os.getpid()


shop = Agent("shop", llm=FunctionModel(brain), tools=[charge, ship, refund])

if paid := json.loads(os.environ.get("PAID_MODEL", "{}")):
    model = Model(paid.pop("id"), **paid | {"price": Price(*paid["price"])})
    spender = Agent("spender", llm=model, tools=[ship], cost_budget=0.2, max_turns=100)
