"""What the worker processes of the tests and the benchmark serve. Side effects are noted in the working folder."""

import asyncio
import json
import os
import signal
from pathlib import Path

from surefoot import Agent, Model, Price, RunContext, Wait, tool
from surefoot.testing import FunctionModel
from tests.fleet.app import charge, note, ship
from tests.support.scripts import calls, since_task, task_of


@tool(requires_approval=True)
def refund(ctx: RunContext):
    note(ctx, "refund")


@tool(requires_approval=True, approval_timeout=1)
def rush(ctx: RunContext):
    note(ctx, "rush")


def nap(ctx: RunContext):
    note(ctx, "nap")
    return Wait(timeout=1)


@tool(readonly=True)
async def look():
    """Waits for as long as there is a file named `stuck`."""
    while Path("stuck").exists():
        await asyncio.sleep(0.02)


@tool(readonly=True)
def explode():
    os.kill(os.getpid(), signal.SIGKILL)


@tool(readonly=True)
async def smoulder():
    await asyncio.sleep(3.3)
    explode()


def fatal_deps():
    explode()


async def tell(notice):
    """Notes each notice in the ledger, or hangs for as long as there is a file named `deaf`."""
    Path("ringing").touch()
    while Path("deaf").exists():
        await asyncio.sleep(0.02)
    with open("ledger", "a") as ledger:
        ledger.write(f"{notice.run_id} {notice.kind} {notice.pending and notice.pending.kind}\n")


async def brain(messages, info):
    """Calls the tools that the task names, one in each turn. Then it lists the conversation's tasks."""
    await asyncio.sleep(float(os.environ.get("THINKING", "0.02")))
    left = task_of(messages).split()[sum(message["role"] == "tool" for message in since_task(messages)) :]
    return calls(left[0]) if left else ", ".join(m["content"] for m in messages if m["role"] == "user")


shop = Agent("shop", llm=FunctionModel(brain), tools=[charge, ship, refund, rush, nap, look, explode, smoulder])
front = Agent("front", llm=FunctionModel(brain), tools=[charge], handoffs=[shop])

if arguments := json.loads(os.environ.get("STREAMING_MODEL", "{}")):
    model = Model(arguments.pop("id"), **arguments | {"price": Price(*arguments["price"])})
    writer = Agent("writer", llm=model, tools=[ship])
