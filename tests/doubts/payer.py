"""A process that pays into a file, and stops itself with the signal that it is given, before or after it has paid."""

import signal
import sys
from pathlib import Path

from surefoot import Agent, Happened, NotHappened, RunContext, tool
from tests.support.scripts import calls, script


def desk(ledger, stop=None, **options):
    def look_up(ctx, arguments):
        return Happened("found") if ledger.exists() and ctx.idempotency_key in ledger.read_text() else NotHappened()

    def pay(ctx: RunContext) -> str:
        if stop and stop.startswith("before"):
            signal.raise_signal(getattr(signal, stop.split()[1]))
        with ledger.open("a") as file:
            print(ctx.idempotency_key, file=file)
        if stop and stop.startswith("after"):
            signal.raise_signal(getattr(signal, stop.split()[1]))
        return "paid"

    made = tool(pay, **{"reconcile": look_up, **options})
    return Agent("desk", llm=script(calls("pay")), tools=[made], memory=False)


if __name__ == "__main__":
    desk(Path(sys.argv[1]), sys.argv[2], idempotent=sys.argv[3:] == ["idempotent"]).run_sync("Pay.", run_id="r")
