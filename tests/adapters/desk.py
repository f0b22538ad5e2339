"""A payables desk on any of the frameworks. As a program, it is killed inside its payment."""

import asyncio
import base64
import os
import signal
import sys
from pathlib import Path

import pytest

from surefoot import RunContext, open_run, tool
from surefoot.adapters import tool_context
from surefoot.errors import RunPaused
from tests.adapters import frameworks
from tests.support.provider import Call

TASK = "Pay INV-7 to kim@example.org."
PAY = Call("pay", {"invoice": "INV-7", "to": "kim@example.org"})
PICTURE = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def script(*replies):
    """A brain that gives these replies in turn, and then answers with the results."""

    def brain(request):
        turn = sum(message["role"] == "assistant" for message in request.messages)
        return replies[turn] if turn < len(replies) else " | ".join(request.results)

    return brain


class Desk:
    """`pay` is a Surefoot tool with these rules. With `is_native`, it is the framework's, and the adapter has them."""

    def __init__(self, framework, url, ledger, *, is_native=False, dies=False, more=(), instructions="Help.", **rules):
        def transfer(key, invoice, to):
            with ledger.open("a") as file:
                print(key, invoice, to, file=file)
            if dies:
                os.kill(os.getpid(), signal.SIGKILL)
            return f"Paid {to}"

        def pay(invoice: str, to: str) -> str:
            """Pay an invoice."""
            return transfer(tool_context().idempotency_key, invoice, to)

        @tool(name="pay", **rules)
        async def own(ctx: RunContext, invoice: str, to: str) -> str:
            """Pay an invoice."""
            return transfer(ctx.idempotency_key, invoice, to)

        self.ledger = ledger
        tools = [pay if is_native else own, *more]
        self.agent = framework(url, tools, rules={"pay": rules} if is_native else None, instructions=instructions)

    @property
    def lines(self):
        return [line.split(maxsplit=2) for line in self.ledger.read_text().splitlines()] if self.ledger.exists() else []

    @property
    def paid(self):
        return [to for _, _, to in self.lines]

    async def handle(self, run_id="r", task=TASK, email=None, **options):
        async with open_run("payables", run_id=run_id, **options) as run:
            if email:
                run.read(email)
            return await self.agent.run(f"{task}\n\n{email}" if email else task)


async def paused(work):
    with pytest.raises(RunPaused) as raised:
        await work
    (item,) = raised.value.pending
    return item


if __name__ == "__main__":
    name, url, ledger, what = sys.argv[1:]
    rules = {"dies": True} if what == "dies" else {"requires_approval": True}
    asyncio.run(Desk(getattr(frameworks, name), url, Path(ledger), is_native=True, **rules).handle())
