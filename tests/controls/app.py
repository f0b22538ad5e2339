"""What the worker processes of test_holds.py serve. The ledger is a file in the working folder."""

import time
from pathlib import Path

from surefoot import Agent, RunContext, tool
from tests.support.scripts import calls, script


@tool
def pay(ctx: RunContext, part: int) -> str:
    entered = time.monotonic()  # All the processes of one machine share this clock.
    with Path("ledger").open("a") as ledger:
        ledger.write(f"{ctx.run_id} {part} {ctx.labels['tenant']} {entered}\n")
    return "paid"


payables = Agent("payables", llm=script(*(calls(("pay", {"part": n})) for n in range(3))), tools=[pay], memory=False)
