"""A loop on `open_run`, from the top or with keys. As a program, it is killed inside its payment."""

import asyncio
import os
import signal
import sys
from pathlib import Path

from surefoot import Limit, open_run, tool
from surefoot.errors import ToolCallError
from tests.support.scripts import calls, script

TASK = "Pay INV-7 to kim@example.org."


class Payables:
    def __init__(self, ledger, *, keys, to="kim@example.org", dies=False, **options):
        def pay(invoice: str, to: str) -> dict:
            with ledger.open("a") as file:
                print(invoice, to, file=file)
            if dies:
                os.kill(os.getpid(), signal.SIGKILL)
            return {"receipt": 1, "to": to}

        self.ledger, self.keys = ledger, keys
        self.pay = tool(pay, limits=[Limit(1, per="invoice")], targets=["to"], **options)
        self.model = script(calls(("pay", {"invoice": "INV-7", "to": to})))

    @property
    def paid(self):
        return self.ledger.read_text().splitlines() if self.ledger.exists() else []

    async def handle(self, run_id="r", email=None, **options):
        async with open_run("payables", run_id=run_id, **options) as run:
            run.read(TASK, trusted=True)
            if email:
                run.read(email)
            messages = [{"role": "user", "content": f"{TASK} {email}"}]
            while True:
                key = self.keys and f"turn {len(messages)}"
                reply = await run.ask(self.model, messages, tools=[self.pay], key=key or None)
                if not reply.tool_calls:
                    return reply.text
                messages.append(reply.message)
                for call in reply.tool_calls:
                    try:
                        result = await run.call(self.pay, call.arguments, key=(key and f"{key} call") or None)
                    except ToolCallError as error:
                        result = f"refused={error.refused}: {error}"
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})


if __name__ == "__main__":
    asyncio.run(Payables(Path(sys.argv[1]), keys=sys.argv[2] == "True", dies=True).handle())
